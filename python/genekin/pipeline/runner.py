"""Runs a config: read, preprocess, fit, validate, choose, write."""

import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from genekin import _core
from genekin.clustering import task_runner
from genekin.clustering.fitted_analysis import check_preconditions
from genekin.clustering.result import Result, get_fitted_analysis
from genekin.contract.declarations import Reader
from genekin.contract.figure_options import resolve_genes
from genekin.contract.registry import get_registry
from genekin.contract.settings import ErrorCollector, format_relative_path
from genekin.data.dataset import Dataset
from genekin.errors import InputError, emit_warnings
from genekin.inputs.default_axis import reject_ambiguous_axis
from genekin.inputs.design.roles import reject_control_without_conditions
from genekin.inputs.input_checks import reject_distance_matrix
from genekin.pipeline import custom_figures, methods_text
from genekin.pipeline.config import Config, add_source_locations
from genekin.pipeline.execution import PreparedData, execute_analyses, preprocess_for_analyses
from genekin.pipeline.provenance import collect_provenance, list_citations, resolve_step_settings
from genekin.pipeline.run_log import RunLog
from genekin.pipeline.stopped_run import commit_quality_on_swap
from genekin.report.figure_writer import FigureWriter, open_report_writer
from genekin.runtime import memory, parallel
from genekin.runtime.serialization import compute_digest
from genekin.storage import analysis_io, exports, result_directory, transaction
from genekin.storage.exports import workbook
from genekin.storage.result_directory import Run

if TYPE_CHECKING:
    from genekin.clustering.dask_executor import DaskExecutor


def run(
    config: "str | os.PathLike[str] | Mapping[str, Any]",
    out: "str | os.PathLike[str]" = "results",
    *,
    overrides: Sequence[str] = (),
    threads: int | None = None,
    client: Any = None,
    fresh: bool = False,
    report: bool | None = None,
) -> Run:
    """Run a config and write its result directory.

    A failed analysis is listed in the run's `failures`, and the others are still written.

    Parameters
    ----------
    config : path or mapping
        A YAML file, or a mapping with the same structure.
    out : path, default "results"
        The result directory. Only the files of a previous run in it are replaced. If that result
        differs, it is kept in the subdirectory that `Run.previous_path` names.
    overrides : sequence of str, optional
        Config overrides in the syntax of `--set`, such as `"data.matrix=other.tsv"`.
    threads : int, optional
        The maximum thread count. By default, all that the process may use.
    client : distributed.Client or str, optional
        A Dask client, or a scheduler's address, to run the fits on.
    fresh : bool, default False
        Whether to recompute everything, instead of using the tasks cached in `out`.
    report : bool, optional
        Whether to write the report, its figures and the workbook, besides the tables. By default,
        the config's `report`, which defaults to true.

    Returns
    -------
    Run
        A mapping from each analysis's name to its `Result`.

    Raises
    ------
    InputError
        If the config or the data are invalid, or if every analysis rejects its input.
    PluginError
        If no analysis succeeds and a plugin is the cause.
    ClusterError
        If the Dask cluster fails.

    Examples
    --------
    >>> import tempfile
    >>> import genekin as gk
    >>> config = {
    ...     "data": {"simulate": "five_curves"},
    ...     "cluster": {"five": {"algorithm": "kmeans", "k": 5}},
    ... }
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     print(gk.run(config, directory)["five"].k, gk.reproduce(directory).identical)
    5 True
    """
    with parallel.configure_execution(threads):
        completed_run = execute_config(
            Config.load(config, overrides).with_report(report),
            Path(out),
            client=client,
            fresh=fresh,
        )
    emit_warnings(completed_run.messages)
    return completed_run


def prepare_run(
    config: Config,
    data: Dataset | None = None,
    available_bytes: float | None = None,
    preprocessed: Dataset | None = None,
) -> tuple[PreparedData, dict[str, float]]:
    """Read and preprocess the data, and reject any analysis that cannot be fitted to them.

    Also return each analysis's required bytes, which must not exceed `available_bytes` (by default,
    the memory available to this process).
    """
    data, required_bytes = data or config.data.load(config.scope.seed), {}
    if not config.scope.is_axis_specified:
        reject_ambiguous_axis(data)
    if not config.has_precomputed_metric:
        reject_distance_matrix(data)
    reject_control_without_conditions(data)
    with add_source_locations(config.document):
        prepared, errors = preprocess_for_analyses(config, data, preprocessed), ErrorCollector()
        matrices = {
            name: prepared.by_analysis[name].orient_by_axis(config.scope.axis)
            for name in config.analyses
        }
        for name, analysis in config.analyses.items():
            with errors.capture_errors("cluster", name):
                prepared.by_analysis[name].require_clusterable(config.scope.axis)
                usable, deciding = check_preconditions(matrices[name], analysis, config.validations)
                validator_needs = (
                    v.estimate_memory(usable, analysis.ks)
                    for v in [*config.validations, deciding]
                    if v
                )
                max_requirement = max(validator_needs, default=memory.Need(0))
                required_bytes[name] = analysis.require_memory(
                    usable, max_requirement, available_bytes=available_bytes
                )
        for index, validation in enumerate(config.validations):
            with errors.capture_errors("validate", index):
                for name, analysis in config.analyses.items():
                    validation.require_accepted(
                        matrices[name],
                        analysis.axis,
                        analysis.metric,
                        overlapping=analysis.algorithm.overlapping,
                        dataset=prepared.by_analysis[name],
                    )
        for name, figure in config.figures.items():
            with errors.capture_errors("figures", name):
                analysis_name = figure.analysis or next(iter(config.analyses))
                resolve_genes(prepared.by_analysis[analysis_name].rows, figure)
        errors.raise_if_any()
    _require_output_memory(prepared.shared, writes_report=config.writes_report)
    return prepared, required_bytes


def estimate_output_memory(data: Dataset, *, writes_report: bool = True) -> float:
    """Return the bytes required for the tables, figures and report. The constants are measured."""
    dense_bytes = data.values.nbytes if data.sparse is None else 0
    id_count = data.get_input_axis("genes").size + data.get_input_axis("samples").size
    return 50e6 + 100e6 * writes_report + 3 * dense_bytes + 600 * id_count


def _require_output_memory(data: Dataset, *, writes_report: bool) -> None:
    def build_remedy(available_bytes: float) -> str:
        tables_fit = estimate_output_memory(data, writes_report=False) < available_bytes
        return "Set `report: false` (--no-report)." if tables_fit else memory.LARGE_FILE_REMEDY

    required_bytes = estimate_output_memory(data, writes_report=writes_report)
    memory.require_bytes(required_bytes, "writing the results", build_remedy)


def execute_config(
    config: Config,
    output_directory: Path,
    raw: Dataset | None = None,
    decisions: Sequence[str] = (),
    *,
    client: object = None,
    fresh: bool = False,
    preprocessed: Dataset | None = None,
    figure_writer: FigureWriter | None = None,
) -> Run:
    """Run `config`.

    A recipe passes its `raw` and `preprocessed` data, its `decisions`, and the `figure_writer` that
    it opened before planning.
    """
    log, versions, start_time = RunLog(), task_runner.DependencyChecksums(), datetime.now(UTC)
    resolved_config, files = config.dump(output_directory)
    with (
        commit_quality_on_swap(output_directory, files, writes_report=config.writes_report),
        transaction.lock_directory(
            output_directory, files, config.document.path
        ) as locked_directory,
        connect_executor(client, versions) as executor,
        nullcontext(figure_writer)
        if figure_writer
        else open_report_writer(writes_report=config.writes_report) as figure_writer,
    ):
        locked_directory.require_no_conflicts(
            result_directory.list_top_level_names(config.analyses)
        )
        inputs = {
            format_relative_path(path, output_directory): versions.hash_file(path) for path in files
        }
        with log.measure_time("data"):
            raw = raw or config.data.load(config.scope.seed)
            if raw.sparse is not None and isinstance(reader := config.data.plugin, Reader):
                # The task cache then need not hash the matrix, besides its files.
                origin = inputs, resolved_config["data"], versions((reader.kind, reader.name))
                raw.sparse.source.input_checksum = compute_digest(origin)
            worker_bytes = executor.min_worker_bytes if executor else None
            prepared, _ = prepare_run(config, raw, worker_bytes, preprocessed)
            del raw  # dense input may be as large as the preprocessed data
        data = prepared.shared
        cache = task_runner.create_cache(
            data, output_directory.absolute() / result_directory.TASKS, versions, fresh=fresh
        )
        context = task_runner.ExecutionContext(
            data, versions, cache, executor, prepared.by_analysis
        )
        results, scores = execute_analyses(
            config, prepared, context, output_directory, log, decisions
        )
        changed_files = [
            p
            for p in files
            if versions.hash_file(p) != inputs[format_relative_path(p, output_directory)]
        ]
        record = {
            **build_record(config, resolved_config, versions, start_time, log),
            "inputs": inputs,
            "decisions": list(decisions),
            "warnings": [
                *get_registry().load_errors,
                *(
                    f"{path.name} was changed during the run. Run it again"
                    for path in changed_files
                ),
                *prepared.list_notes(),
                *collect_notes(results),
            ],
            "reused_tasks": len(cache.reused - cache.written) if cache else 0,
        }
        completed_run = commit_run(
            config,
            Run(output_directory, results, scores, data, resolved_config, record, prepared.quality),
            locked_directory,
            log,
            figure_writer,
        )
        if cache:
            cache.prune()
    return completed_run


def build_record(
    config: Config,
    resolved_config: Mapping[str, Any],
    versions: task_runner.DependencyChecksums,
    start_time: datetime,
    log: RunLog,
) -> dict[str, Any]:
    """Return the record of a run without input files, decisions, warnings or reused tasks."""
    return {
        "format": result_directory.FORMAT,
        "genekin": _core.__version__,
        "started": start_time.isoformat(timespec="seconds"),
        "seed": config.scope.seed,
        "axis": config.scope.axis,
        "inputs": {},
        "config": resolved_config,
        "decisions": [],
        **collect_provenance(config, versions),
        "warnings": [],
        "failures": log.failures,
        "timings": log.timings,
        "reused_tasks": 0,
    }


def commit_run(
    config: Config,
    run: Run,
    locked_directory: transaction.LockedDirectory,
    log: RunLog,
    figure_writer: FigureWriter,
) -> Run:
    """Write all files of `run` in one transaction, which also keeps a result that it replaces."""
    with locked_directory.stage_and_commit() as staging, ExitStack() as exit_stack:
        exit_stack.callback(figure_writer.cancel_figures)
        run, figure_specs = _write_analyses(run, staging, log), None
        if config.writes_report:
            from genekin.report import page  # deferred, since it imports matplotlib

            with log.record_failure("report"):
                figure_specs = page.queue_figures(run, staging, log.record_failure, figure_writer)
        _write_run_tables(config, run, staging, log)
        exit_stack.enter_context(transaction.flush_in_background(staging))
        _write_documents(config, run, staging, log)
        if figure_specs is not None:
            with log.record_failure("report"):
                page.write_report(run, staging, log.record_failure, figure_writer, figure_specs)
        figure_writer.cancel_figures()  # those of a failed report
        result_directory.write_manifest(run, staging)
        return replace(run, previous_path=locked_directory.stage_previous_result())


def connect_executor(
    client: object, versions: task_runner.DependencyChecksums
) -> "AbstractContextManager[DaskExecutor | None]":
    """Return a context with the Dask executor for `client`, or with None if there is no client."""
    if client is None:
        return nullcontext()
    try:
        from genekin.clustering import dask_executor
    except ImportError as error:
        raise InputError(
            f"a scheduler needs Dask ({error}). In genekin's source directory, run: "
            'pip install ".[dask]"'
        ) from None
    return dask_executor.connect_executor(client, versions)


def write_tables(config: Config, run: Run, directory: Path, log: RunLog) -> Run:
    """Write the files that `genekin reproduce` compares. Drop an analysis that cannot be stored."""
    run = _write_analyses(run, directory, log)
    _write_run_tables(config, run, directory, log)
    return run


def _write_analyses(run: Run, directory: Path, log: RunLog) -> Run:
    """Write each analysis's directory, and return `run` without those that cannot be stored."""
    results = {}
    for name, result in run.items():
        with log.record_failure(f"{name}/tables"):
            analysis_io.write_analysis(get_fitted_analysis(result), directory / name)
            results[name] = result
        if name not in results:
            log.failures[name] = log.failures.pop(f"{name}/tables")
            shutil.rmtree(directory / name, ignore_errors=True)
    log.require_results(results)
    scores = run.scores[run.scores["analysis"].isin(results)].reset_index(drop=True)
    return replace(run, results=results, scores=scores)


def _write_run_tables(config: Config, run: Run, directory: Path, log: RunLog) -> None:
    """Write the top-level tables, the data and the exports."""
    with log.measure_time("tables"):
        result_directory.write_run_tables(run, directory)
    for name, result in run.items():
        with log.record_failure(f"{name}/export"):
            exports.write_exports(
                result, directory / name / "export", name, config.formats, with_workbook=False
            )


def _write_documents(config: Config, run: Run, directory: Path, log: RunLog) -> None:
    """Write the methods paragraph, the workbook and the config's figures."""
    config = resolve_step_settings(config, run)
    run.record["citations"] = list_citations(config)
    paragraph = run.record["methods"] = methods_text.build_paragraph(config, run)
    if config.writes_report if config.formats == "auto" else workbook.FORMAT in config.formats:
        with log.record_failure(result_directory.WORKBOOK):
            workbook.write_workbook(
                directory / result_directory.WORKBOOK, run.results, run.scores, paragraph
            )
    if config.figures:
        custom_figures.write_figures(config.figures, run, directory, log)


def collect_notes(results: Mapping[str, Result]) -> list[str]:
    """Return each distinct warning, prefixed with the names of the analyses that emitted it."""
    names_by_note: dict[str, list[str]] = {}
    for name, result in results.items():
        for note in result.notes:
            names_by_note.setdefault(note, []).append(name)
    return [f"{', '.join(names)}: {note}" for note, names in names_by_note.items()]
