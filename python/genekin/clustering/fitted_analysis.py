"""Fits an analysis at every k, and stores the fits and the values derived from them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar, cast

import numpy as np
import pandas as pd

from genekin.clustering.analysis import Analysis
from genekin.clustering.confidence import AssignmentConfidence, compute_confidence
from genekin.clustering.filtered_genes import find_nearest_clusters
from genekin.clustering.labels import count_clusters, renumber_fit
from genekin.clustering.study import AnalysisStudy
from genekin.clustering.task_runner import TaskRunner
from genekin.clustering.validation import Choice, Validation, find_deciding_validation, select_k
from genekin.contract.fit import Assessment, Fit, NoFit
from genekin.contract.invocation import invoke_plugin
from genekin.contract.metrics import DEFAULT_METRIC, is_precomputed, list_metric_warnings
from genekin.contract.study import Study
from genekin.data.axis_metadata import describe_exclusions
from genekin.data.dataset import Axis, Dataset, Matrix
from genekin.errors import InputError
from genekin.runtime import parallel
from genekin.runtime.arrays import IntArray

T = TypeVar("T")

# These contain thread state and refits, and are rebuilt on demand after unpickling.
_TRANSIENT_KEYS = ("study", "task_runner")


@dataclass(eq=False)
class AssessmentCache:
    """The validators' assessments of one fitted analysis. `gk.validate` writes only here."""

    assessments: dict[tuple[str, str], Assessment] = field(default_factory=dict)
    """By the validator's name and its settings as JSON."""
    validators: list[str] = field(default_factory=list)
    """The names of those that `gk.validate` has run, whose figures `gk.plot` can draw."""
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    """Their tables, each from its last use."""


@dataclass(frozen=True, eq=False)
class FittedAnalysis:
    """An analysis's fits at every k. What derives from them is computed on first use."""

    dataset: Dataset
    matrix: Matrix
    fits: Mapping[int, Fit]
    axis: Axis
    seed: int
    settings: Mapping[str, Any]
    """The analysis in config form, with paths relative to `directory`."""
    directory: Path
    notes: Sequence[str] = ()
    deciding: Validation | None = None
    """The validator whose measure `choose` names."""
    threads: int | None = None
    """The user's thread limit, which also applies to the lazy properties."""
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    """From the validators and comparisons of a run."""
    validators: Sequence[str] = ()
    """The names of a run's validators that succeeded."""
    decisions: Sequence[str] = ()
    """The recipe's decisions, each with its reason."""
    is_precomputed: bool = False
    """Whether `matrix` contains distances instead of profiles."""
    diagnostic_tables: Sequence[str] = ()
    """The names of the fits' tables that only serve to check them."""
    derived: dict[str, Any] = field(default_factory=dict)
    """The values of the lazy properties, by name. A loaded analysis starts with those that need a
    plugin. Copies share it, since none changes the fits."""
    cache: AssessmentCache = field(default_factory=AssessmentCache)

    def __getstate__(self) -> dict[str, Any]:
        derived = {
            name: value for name, value in self.derived.items() if name not in _TRANSIENT_KEYS
        }
        return {**vars(self), "derived": derived}

    def _derive_value(self, name: str, compute: Callable[[], T]) -> T:
        if name not in self.derived:
            self.derived[name] = compute()
        return cast(T, self.derived[name])

    def _derive_on_threads(self, name: str, compute: Callable[[], T]) -> T:
        def compute_on_threads() -> T:
            with parallel.configure_execution(self.threads):
                return compute()

        return self._derive_value(name, compute_on_threads)

    @property
    def analysis(self) -> Analysis:
        return self._derive_value(
            "analysis", lambda: Analysis.parse(self.settings, self.axis, self.seed, self.directory)
        )

    @property
    def metric(self) -> str:
        return str(self.settings.get("metric") or DEFAULT_METRIC)

    @property
    def study(self) -> Study:
        return self._derive_value(
            "study",
            lambda: AnalysisStudy(
                self.matrix, self.fits, self.dataset, lambda: self.analysis, self.metric
            ),
        )

    @property
    def choice(self) -> Choice:
        """The selected k. It is lazy, so that `Result.at` triggers no refit."""
        return self._derive_on_threads(
            "choice", lambda: select_k(self.analysis, self.fits, self.deciding, self.assess)
        )

    @property
    def confidence_by_k(self) -> dict[int, AssignmentConfidence]:
        def compute_tuples() -> dict[int, tuple[Any, ...]]:
            by_k = compute_confidence(self.matrix, self.fits, self.metric)
            return {k: tuple(arrays) for k, arrays in by_k.items()}

        def compute() -> dict[int, AssignmentConfidence]:
            by_k = self._task_runner.compute_cached(
                compute_tuples, "confidence", self.metric, self.fits
            )
            return {k: AssignmentConfidence(*arrays) for k, arrays in by_k.items()}

        return self._derive_on_threads("confidence", compute)

    @property
    def filtered_nearest(self) -> dict[int, IntArray]:
        """By k, for each input row that a filter excluded: the nearest label. Otherwise -1."""
        return self._derive_on_threads(
            "filtered_nearest",
            lambda: find_nearest_clusters(self.dataset, self.matrix, self.fits, self.metric),
        )

    @property
    def _task_runner(self) -> TaskRunner:
        return self._derive_value("task_runner", lambda: TaskRunner(self.dataset, self.matrix))

    def assess(self, validation: Validation) -> Assessment:
        """Return a validator's assessment, from the cache if it has run with these settings."""
        overlapping = any(fit.layers for fit in self.fits.values())
        validation.require_accepted(self.matrix, self.axis, self.metric, overlapping=overlapping)
        key = (validation.plugin.name, validation.settings.model_dump_json())
        if key not in self.cache.assessments:
            # A loaded result may lack its algorithm, and is never in a run.
            task_key = key[0], validation.settings, self.derived.get("analysis"), self.fits
            compute = partial(validation.assess, self.study)
            self.cache.assessments[key] = self._task_runner.compute_cached(compute, *task_key)
        return self.cache.assessments[key]

    def assess_for_figures(self, validation: Validation) -> Assessment:
        """Return a validator's assessment, and make its figures available to `gk.plot`."""
        assessment = self.assess(validation)
        if validation.plugin.name not in self.cache.validators:
            self.cache.validators.append(validation.plugin.name)
        self.cache.tables |= assessment.tables
        return assessment

    def with_validation(self, validation: Validation) -> Self:
        """Return a copy that includes a validator's tables and warnings."""
        assessment, name = self.assess(validation), validation.plugin.name
        return replace(
            self,
            tables={**self.tables, **assessment.tables},
            notes=[*self.notes, *(f"{name}: {note}" for note in assessment.notes)],
            validators=list(dict.fromkeys([*self.validators, name])),
        )


def fit_analysis(
    dataset: Dataset,
    analysis: Analysis,
    validations: Sequence[Validation] = (),
    parent: tuple[FittedAnalysis, int] | None = None,
    *,
    directory: Path | None = None,
    threads: int | None = None,
    decisions: Sequence[str] = (),
) -> FittedAnalysis:
    """Fit `analysis` to `dataset` at every k.

    `validations` may contain the settings of the validator that computes `choose`. `parent` is the
    fitted analysis that a split or a merge derives from, and its k. The recorded paths are relative
    to `directory`, by default the working directory.
    """
    candidates = dataset.require_clusterable(analysis.axis).orient_by_axis(analysis.axis)
    if analysis.algorithm.follows:
        candidates, analysis = _inherit_from_parent(parent, analysis)
    usable, deciding = check_preconditions(candidates, analysis, validations)
    matrix, raw_fits = analysis.fit_comparable_rows(
        usable, partial(_run_fit_tasks, dataset, analysis)
    )
    notes = describe_exclusions(candidates.rows, matrix.rows, analysis.axis.removesuffix("s"))
    notes += list_metric_warnings(matrix, analysis.metric)
    fits, failures = _index_fits_by_k(analysis, raw_fits)
    derived: dict[str, Any] = {"analysis": analysis}
    if not analysis.ks and len(fits) > 1:
        derived["choice"] = Choice(count_clusters(cast(Fit, raw_fits[0])), analysis.k_source, {})
    finished = list(fits.values())
    if analysis.algorithm.finish:
        finished = TaskRunner(dataset, matrix).run_task(_finish_fits, analysis, finished)
    for k, fit in zip(fits, finished, strict=True):
        with invoke_plugin(analysis.algorithm):
            fits[k] = renumber_fit(fit, matrix, profiles=not is_precomputed(analysis.metric))
        fits[k] = _name_excluded_samples(fits[k], dataset)
        notes += fit.notes
        # An ordered fit, such as a map, numbers and reports its empty clusters itself.
        if k in analysis.ks and not (fit.ordered or fit.layers or fit.verdict):
            fits[k] = replace(fits[k], k=k)
            notes += _describe_empty_clusters(fits[k].labels, k)
    directory = directory or Path.cwd()
    return FittedAnalysis(
        dataset,
        matrix,
        fits,
        analysis.axis,
        analysis.seed,
        analysis.dump(directory),
        directory,
        list(dict.fromkeys(notes + failures)),
        deciding,
        threads,
        decisions=decisions,
        is_precomputed=is_precomputed(analysis.metric),
        diagnostic_tables=analysis.algorithm.diagnostic_tables,
        derived=derived,
    )


def _describe_empty_clusters(labels: IntArray, k: int) -> list[str]:
    empty_count = k - np.count_nonzero(np.bincount(labels + 1)[1:])
    verb = "is" if empty_count == 1 else "are"
    return [f"at k = {k}, {empty_count} of the clusters {verb} empty"] if empty_count > 0 else []


def _name_excluded_samples(fit: Fit, dataset: Dataset) -> Fit:
    """Return `fit` with the samples that were excluded for their quality in its headline."""
    sentences = dataset.quality and dataset.quality.describe_exclusions(dataset.columns)
    if not fit.verdict or not sentences:
        return fit
    return replace(fit, verdict=replace(fit.verdict, summary=f"{fit.verdict.summary} {sentences}"))


def _run_fit_tasks(dataset: Dataset, analysis: Analysis, matrix: Matrix) -> list[Fit | NoFit]:
    """Fit each k in a separate task, unless the algorithm fits all k in one batch."""
    runner = TaskRunner(dataset, matrix)
    is_task_per_k = analysis.ks and not analysis.algorithm.k_policy.is_batched
    parts = [replace(analysis, ks=(k,)) for k in analysis.ks] if is_task_per_k else [analysis]
    fits_by_task = runner.map(partial(runner.run_by_k, _fit_matrix), parts, "fits", None)
    return [fit for fits in fits_by_task for fit in fits]


def _fit_matrix(_: Dataset, matrix: Matrix, analysis: Analysis) -> list[Fit | NoFit]:
    """Fit `matrix`, as a task. Drop `draws`, which only refits use."""
    fits = analysis.fit_usable_rows(matrix, None)
    return [replace(fit, draws=None) if isinstance(fit, Fit) else fit for fit in fits]


def _finish_fits(_: Dataset, matrix: Matrix, analysis: Analysis, fits: list[Fit]) -> list[Fit]:
    """Call the algorithm's `finish`, as a task."""
    return list(analysis.finish_fits(matrix, fits))


def _inherit_from_parent(
    parent: tuple[FittedAnalysis, int] | None, analysis: Analysis
) -> tuple[Matrix, Analysis]:
    """Return the parent's rows with its labels, and the analysis with its metric."""
    name = analysis.algorithm.name
    if parent is None:
        raise InputError(f"{name} needs a parent result. Use result.split or result.merge.")
    fitted, k = parent
    if fitted.fits[k].layers:
        raise InputError(f"{name} needs a partition, and cannot be applied to overlapping layers")
    matrix = fitted.matrix
    rows = matrix.rows.with_fields(
        {"earlier": matrix.rows.expand_to_input(fitted.fits[k].labels, -1)}
    )
    # The column weights are a setting of the parent analysis, and are not inherited.
    fields = {name: field for name, field in matrix.columns.fields.items() if name != "weight"}
    if analysis.metric is None:
        settings = analysis.settings.model_copy(update={"metric": fitted.metric})
        analysis = replace(analysis, settings=settings)
    return replace(matrix, rows=rows, columns=replace(matrix.columns, fields=fields)), analysis


def _index_fits_by_k(
    analysis: Analysis, raw_fits: Sequence[Fit | NoFit]
) -> tuple[dict[int, Fit], list[str]]:
    """Return the fits by their number of clusters, and a warning for each k that failed."""
    fits, failures = {}, []
    for requested_k, fit in zip(analysis.ks or [None] * len(raw_fits), raw_fits, strict=True):
        if isinstance(fit, NoFit):
            failures.append(
                f"no fit at k = {requested_k}: {fit.reason}" if requested_k else fit.reason
            )
            continue
        k = fit.k or requested_k or count_clusters(fit)
        if requested_k and k != requested_k:
            failures.append(
                f"k = {requested_k} cannot be fitted by this method; the nearest is {k}"
            )
        if k == requested_k or k not in fits:
            fits[k] = fit
    if not fits:
        raise InputError(failures[0])
    return dict(sorted(fits.items())), failures


def check_preconditions(
    data: Matrix, analysis: Analysis, validations: Sequence[Validation]
) -> tuple[Matrix, Validation | None]:
    """Reject an analysis that cannot succeed. Return the usable rows and the validator for k."""
    usable = analysis.select_usable_rows(data)
    analysis.require_rows(usable)
    deciding = find_deciding_validation(analysis, validations)
    if deciding:
        deciding.require_accepted(
            usable, analysis.axis, analysis.metric, overlapping=analysis.algorithm.overlapping
        )
    return usable, deciding
