"""Fits, validates and compares all the analyses of a config."""

import threading
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from genekin.clustering import task_runner
from genekin.clustering.comparison import VERSUS, compare_results
from genekin.clustering.fitted_analysis import FittedAnalysis, fit_analysis
from genekin.clustering.result import Result, get_fitted_analysis
from genekin.clustering.validation import Validation, build_score_table
from genekin.contract.settings import attribute_errors_to
from genekin.data.dataset import Dataset
from genekin.data.sample_quality import SampleQuality
from genekin.errors import InputError
from genekin.inputs.preprocessing import Preprocessing
from genekin.inputs.quality.assessment import assess_samples, find_assessment_obstacle
from genekin.pipeline.config import Config
from genekin.pipeline.run_log import RunLog
from genekin.runtime import memory, parallel
from genekin.storage import result_directory

SCORE_COLUMNS = list(result_directory.SCORE_TYPES)
_MAX_CONCURRENT_ANALYSES = 16


@dataclass(frozen=True)
class PreparedData:
    """The preprocessed data of a config."""

    shared: Dataset
    """After the config's `preprocess`."""
    by_analysis: Mapping[str, Dataset]
    """`shared`, except for an analysis with its own `preprocess` and those derived from it."""
    quality: SampleQuality | None = None

    def list_notes(self) -> list[str]:
        """Return the warnings of the shared data, then the additional ones of each analysis."""
        return [
            *self.shared.notes,
            *(self.quality.list_warnings(self.shared.columns) if self.quality else []),
            *(
                f"{name}: {note}"
                for name, data in self.by_analysis.items()
                for note in data.notes
                if note not in self.shared.notes
            ),
        ]


def preprocess_for_analyses(
    config: Config, raw: Dataset, preprocessed: Dataset | None = None
) -> PreparedData:
    """Apply the config's steps, and each analysis's own. Equal leading steps are applied once.

    `preprocessed` is the result of the config's steps, if a recipe has computed it.
    """

    def count_common_steps(steps: Sequence[Preprocessing]) -> int:
        pairs = zip(steps, config.steps, strict=False)
        return [*(first == second for first, second in pairs), False].index(False)

    common_counts = {name: count_common_steps(s) for name, s in config.steps_by_analysis.items()}
    shared, branch_points = raw, {0: raw}
    required_count = max(common_counts.values(), default=0) if preprocessed else len(config.steps)
    for index, step in enumerate(config.steps[:required_count]):
        with attribute_errors_to("preprocess", index):
            shared = step.apply(shared)
        if index + 1 in common_counts.values():
            branch_points[index + 1] = shared
    shared = preprocessed or shared
    by_analysis: dict[str, Dataset] = {}
    for name, analysis in config.analyses.items():
        by_analysis[name] = by_analysis[analysis.parent_name] if analysis.parent_name else shared
        if name in common_counts:
            by_analysis[name] = branch_points[start := common_counts[name]]
            for index, step in enumerate(config.steps_by_analysis[name][start:], start):
                with attribute_errors_to("cluster", name, "preprocess", index):
                    by_analysis[name] = step.apply(by_analysis[name])
    return PreparedData(shared, by_analysis, shared.quality or _assess_raw_samples(config, raw))


def _assess_raw_samples(config: Config, raw: Dataset) -> SampleQuality | None:
    if config.has_precomputed_metric or find_assessment_obstacle(raw):
        return None
    return assess_samples(raw)


def execute_analyses(
    config: Config,
    prepared: PreparedData,
    context: task_runner.ExecutionContext,
    output_directory: Path,
    log: RunLog,
    decisions: Sequence[str] = (),
) -> tuple[dict[str, Result], pd.DataFrame]:
    """Return the results that succeeded and their scores, with the tasks run in `context`."""
    executor = context.executor
    with (
        executor.share_dataset(prepared.shared) if executor else nullcontext(),
        task_runner.use_context(context),
    ):
        # Only concurrent analyses submit enough tasks to saturate a Dask cluster.
        return _fit_analyses(
            config, prepared, output_directory, log, decisions, is_concurrent=bool(executor)
        )


def _fit_analyses(
    config: Config,
    prepared: PreparedData,
    output_directory: Path,
    log: RunLog,
    decisions: Sequence[str],
    *,
    is_concurrent: bool,
) -> tuple[dict[str, Result], pd.DataFrame]:
    results: dict[str, Result] = {}
    finished_events = {name: threading.Event() for name in config.analyses}

    def fit_by_name(name: str) -> FittedAnalysis:
        analysis = config.analyses[name]
        while analysis.parent_name and not finished_events[analysis.parent_name].wait(
            parallel.POLL_SECONDS
        ):
            parallel.stop_if_asked()
        if analysis.parent_name and analysis.parent_name not in results:
            raise InputError(f"its parent analysis {analysis.parent_name} failed")
        parent = results.get(analysis.parent_name or "")
        fitted = fit_analysis(
            prepared.by_analysis[name],
            analysis,
            config.validations,
            (get_fitted_analysis(parent), parent.k) if parent else None,
            directory=output_directory,
            decisions=decisions,
        )
        fitted.choice, fitted.confidence_by_k  # noqa: B018 - computed here, where a failure is caught
        return fitted

    def run_analysis(name: str) -> list[pd.DataFrame]:
        try:
            with log.record_failure(name):
                fitted, tables = _run_validators(name, fit_by_name(name), config.validations, log)
                results[name] = Result(fitted)
                return tables
            return []
        finally:
            finished_events[name].set()

    names = list(config.analyses)
    max_concurrent = (
        memory.count_concurrent_tasks(8 * prepared.shared.storage.nbytes, _MAX_CONCURRENT_ANALYSES)
        if is_concurrent
        else 1
    )
    scores = [
        table
        for tables in parallel.run_on_threads(run_analysis, names, "analyses", max_concurrent)
        for table in tables
    ]
    results = {name: results[name] for name in names if name in results}
    log.failures = dict(sorted(log.failures.items(), key=lambda f: names.index(f[0].split("/")[0])))
    log.require_results(results)
    for first, second in config.pairs:
        if first in results and second in results:
            with log.record_failure(f"{first}/{VERSUS}{second}"):
                scores.append(_compare_analyses(first, second, results))
    return results, pd.concat(scores, ignore_index=True)


def _run_validators(
    name: str, fitted: FittedAnalysis, validations: Sequence[Validation], log: RunLog
) -> tuple[FittedAnalysis, list[pd.DataFrame]]:
    """Return `fitted` with the validators' assessments, and the algorithm's and their scores."""
    tables = [build_algorithm_scores(name, fitted)]
    for validation in validations:
        with log.record_failure(f"{name}/{validation.plugin.name}"):
            fitted = fitted.with_validation(validation)
            if scores := fitted.assess(validation).scores:
                tables.append(label_scores(scores, name, validation.plugin.name))
    return fitted, tables


def build_algorithm_scores(name: str, fitted: FittedAnalysis) -> pd.DataFrame:
    """Return the rows of scores.tsv that the algorithm of the analysis `name` provides."""
    scores = {
        k: {"clustered": Result(fitted, k).share_clustered, **fit.scores}
        for k, fit in fitted.fits.items()
    }
    return label_scores(scores, name, Result(fitted).algorithm)


def label_scores(
    scores: Mapping[int, Mapping[str, float]], analysis: str, validator: str
) -> pd.DataFrame:
    """Convert scores by k and measure to rows of scores.tsv."""
    return build_score_table(scores).assign(analysis=analysis, validator=validator)[SCORE_COLUMNS]


def _compare_analyses(first: str, second: str, results: dict[str, Result]) -> pd.DataFrame:
    """Replace the result `first` by one with the table of overlaps, and return the score."""
    comparison, fitted = (
        compare_results(results[first], results[second]),
        get_fitted_analysis(results[first]),
    )
    name = f"{VERSUS}{second}"
    results[first] = Result(replace(fitted, tables={**fitted.tables, name: comparison.overlaps}))
    row = first, results[first].k, "compare", name, comparison.adjusted_rand
    return pd.DataFrame([row], columns=SCORE_COLUMNS)
