"""Runs a benchmark config and writes its directory."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pandas as pd

from genekin import _core
from genekin.clustering.task_runner import DependencyChecksums
from genekin.contract.declarations import Plugin
from genekin.contract.registry import get_registry
from genekin.contract.settings import format_relative_path
from genekin.errors import emit_warnings
from genekin.pipeline.benchmarking.config import BenchmarkConfig
from genekin.pipeline.benchmarking.execution import DatasetStore, FitKey, create_cache, run_fits
from genekin.pipeline.benchmarking.fitting import FitRecord
from genekin.pipeline.benchmarking.ranking import rank_analyses
from genekin.pipeline.provenance import describe_environment
from genekin.pipeline.runner import connect_executor
from genekin.runtime import parallel
from genekin.storage import result_directory, transaction, tsv
from genekin.storage.result_directory import REPORT

_FILE_NAMES = ("scores.tsv", "ranking.tsv", result_directory.CONFIG, result_directory.RECORD)


@dataclass(frozen=True, eq=False, repr=False)
class Benchmark:
    """The outcome of `benchmark`."""

    path: Path
    """The output directory."""
    scores: pd.DataFrame
    """The long table of scores.tsv: a row for each data set, analysis, seed and measure."""
    fits: pd.DataFrame
    """The same data with a row for each fit, and a column for each measure."""
    ranking: pd.DataFrame
    """A row for each analysis, best first."""
    record: dict[str, Any]
    """The contents of run.json."""
    previous_path: Path | None = None
    """The new location of the different result that this one replaced, if there was one."""

    @property
    def failures(self) -> pd.DataFrame:
        """`dataset`, `analysis`, `seed` and `error` for each fit or validator that failed."""
        failed = self.scores[self.scores["error"] != ""]
        return failed[[*FitKey._fields, "error"]].reset_index(drop=True)

    def __repr__(self) -> str:
        columns = ["rank", "analysis", "mean_rank", "mean_score", "failed_fits"]
        return f"<Benchmark in {self.path}>\n{self.ranking[columns].to_string(index=False)}"


def benchmark(
    config: "str | os.PathLike[str] | Mapping[str, Any]",
    out: "str | os.PathLike[str]" = "benchmark_results",
    *,
    overrides: Sequence[str] = (),
    threads: int | None = None,
    client: Any = None,
    fresh: bool = False,
) -> Benchmark:
    """Fit every analysis to every data set with every seed, and rank the analyses.

    A fit that fails is a row with its error, and ranks last.

    Parameters
    ----------
    config : path or mapping
        A YAML file with the sections `datasets` and `cluster`, or a mapping with that structure.
        In a mapping, a data set may also be a `Dataset`, or a function from a seed to one.
    out : path, default "benchmark_results"
        The directory for the tables, the report and the cached fits.
    overrides : sequence of str, optional
        Config overrides in the syntax of `--set`, such as `"seeds=1..10"`.
    threads : int, optional
        The maximum number of concurrent fits. By default, the number of available cores.
    client : distributed.Client or str, optional
        A Dask client, or a scheduler's address, to run the fits on.
    fresh : bool, default False
        Whether to recompute everything, instead of using the fits cached in `out`.

    Returns
    -------
    Benchmark
        It has the data frames `scores`, `fits`, `ranking` and `failures`.

    Raises
    ------
    InputError
        If the config or a data set is invalid.
    ClusterError
        If the Dask cluster fails.

    Examples
    --------
    >>> import tempfile
    >>> import genekin as gk
    >>> config = {
    ...     "datasets": {"curves": {"simulate": "five_curves"}},
    ...     "cluster": {name: {"algorithm": name, "k": True} for name in ("random", "kmeans")},
    ... }
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     gk.benchmark(config, directory).ranking["analysis"].tolist()
    ['kmeans', 'random']
    """
    with parallel.configure_execution(threads):
        completed = execute_benchmark(
            BenchmarkConfig.load(config, overrides), Path(out), client=client, fresh=fresh
        )
    emit_warnings([*completed.record["warnings"], *summarize_failures(completed)])
    emit_warnings(
        [f"the previous result is kept in {path}"] if (path := completed.previous_path) else []
    )
    return completed


def summarize_failures(completed: Benchmark) -> list[str]:
    """Return a message for each analysis that has failures."""
    return [
        f"{name} failed in {len(rows.drop_duplicates(list(FitKey._fields))):,} of "
        f"{(completed.fits['analysis'] == name).sum():,} fits, first on "
        f"{rows['dataset'].iloc[0]}: {rows['error'].iloc[0]}"
        for name, rows in completed.failures.groupby("analysis", sort=False)
    ]


def execute_benchmark(
    config: BenchmarkConfig, output_directory: Path, *, client: object = None, fresh: bool = False
) -> Benchmark:
    versions, start_time = DependencyChecksums(), datetime.now(UTC)
    resolved_config, files = config.dump(output_directory)
    with (
        transaction.lock_directory(output_directory, files, config.document.path) as locked,
        connect_executor(client, versions) as executor,
    ):
        locked.require_no_conflicts([*_FILE_NAMES, *[REPORT] * config.settings.report])
        inputs = {format_relative_path(p, output_directory): versions.hash_file(p) for p in files}
        store = DatasetStore(config)
        cache_directory = output_directory.absolute() / result_directory.TASKS
        cache = create_cache(cache_directory, versions, fresh=fresh)
        records, reused_count = run_fits(config, store, cache, versions, executor)
        scores, fits = _build_tables(records, config.measure.name)
        groups = {name: spec.group for name, spec in config.datasets.items()}
        record = {
            "format": result_directory.FORMAT,
            result_directory.BENCHMARK_MARKER: True,
            "genekin": _core.__version__,
            "started": start_time.isoformat(timespec="seconds"),
            "inputs": inputs,
            "config": resolved_config,
            "datasets": store.summaries,
            **describe_environment(_list_plugins(config), versions),
            "warnings": [*get_registry().load_errors, *store.notes],
            "reused_fits": reused_count,
        }
        ranking = rank_analyses(fits, config.measure, groups)
        completed = Benchmark(output_directory, scores, fits, ranking, record)
        with locked.stage_and_commit() as staging:
            tsv.write_table(staging / "scores.tsv", scores)
            tsv.write_table(staging / "ranking.tsv", ranking)
            result_directory.write_config(resolved_config, (), staging)
            if config.settings.report:
                _write_report(completed, config, records, staging / REPORT)
            result_directory.write_record(record, staging)
            completed = replace(completed, previous_path=locked.stage_previous_result())
        if cache:
            cache.prune()
    return completed


def _list_plugins(config: BenchmarkConfig) -> list[Plugin]:
    plugins: list[Plugin] = [s.plugin for spec in config.datasets.values() for s in spec.steps]
    for method in config.methods.values():
        plugins += [method.recipe[0]] if method.recipe else []
        plugins += [step.plugin for step in method.steps]
        plugins += [method.analysis.algorithm] if method.analysis else []
    return plugins + [validation.plugin for validation in config.validations]


def _build_tables(
    records: Mapping[FitKey, FitRecord], rank_measure: str
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the long and the wide table. Every fit has a row for `rank_measure`."""
    long_rows, wide_rows = [], []
    for key, record in records.items():
        identity = key._asdict() | {"k": record.k, "verdict": record.verdict}
        costs = {
            "cpu_seconds": round(record.cpu_seconds, 6),
            "peak_memory_mb": round(record.peak_bytes / 1e6, 3),
            "preprocess_cpu_seconds": round(record.preprocess_cpu_seconds, 6),
        }
        scores = {rank_measure: math.nan} | record.scores
        entries = [(measure, value, record.error) for measure, value in scores.items()]
        entries += [(name, math.nan, error) for name, error in record.validator_errors.items()]
        long_rows += [
            identity
            | {"measure": measure, "value": value}
            | costs
            | {"error": " ".join(error.split())}
            for measure, value, error in entries
        ]
        other_columns = identity | costs | {"error": record.error}
        wide_rows.append(other_columns | scores | other_columns)
    types = {"k": "Int64"}
    return pd.DataFrame(long_rows).astype(types), pd.DataFrame(wide_rows).astype(types)


def _write_report(
    completed: Benchmark, config: BenchmarkConfig, records: Mapping[FitKey, FitRecord], path: Path
) -> None:
    from genekin.report.benchmark import render_benchmark

    notes = [(key.analysis, note) for key, record in records.items() for note in record.notes]
    html = render_benchmark(
        completed.ranking,
        completed.fits,
        completed.failures,
        notes,
        config.measure,
        completed.record,
    )
    path.write_text(html, "utf-8", newline="\n")
