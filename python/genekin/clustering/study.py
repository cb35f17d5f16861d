"""Implements `Study`: a validator's access to a result and to refits."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from genekin import kernel
from genekin.clustering.analysis import Analysis
from genekin.clustering.task_runner import TaskRunner
from genekin.contract.fit import Fit, NoFit
from genekin.contract.metrics import DEFAULT_METRIC
from genekin.contract.study import Refit
from genekin.data.dataset import Dataset, Matrix
from genekin.errors import InputError
from genekin.inputs.preprocessing import replay_without_columns
from genekin.runtime import dependencies, seeds
from genekin.runtime.arrays import Floats, IntArray, StringArray, freeze_array
from genekin.runtime.locks import cached_property

T = TypeVar("T")
R = TypeVar("R")

_MAX_CACHED_LABELS = 50_000_000


@dataclass(frozen=True, eq=False)
class AnalysisStudy:
    """The implementation of `Study`, whose members are documented there."""

    data: Matrix
    """The rows that were clustered."""
    fits: Mapping[int, Fit]
    """By k. Label `c` is the cluster that users know as `c + 1`."""
    dataset: Dataset
    _analysis: Callable[[], Analysis]
    metric: str = DEFAULT_METRIC
    """The analysis's own metric, if it has one."""
    _refits: dict[str | None, tuple[Refit, set[dependencies.Dependency]]] = field(
        default_factory=dict
    )
    """The cached refits on all rows, by the hash of their columns, shared between validators."""

    @property
    def classes(self) -> StringArray | None:
        """The known class of each row; empty where it has none."""
        return self.data.rows.get("class")

    @property
    def settings(self) -> dict[str, Any]:
        """The analysis in config form."""
        return self._analysis().dump(Path.cwd())

    @property
    def finds_k(self) -> bool:
        """Whether a refit determines its own number of clusters."""
        return not (self._analysis().ks or self._analysis().algorithm.k_policy.explores)

    @cached_property
    def observed(self) -> Floats:
        """The values, with NaN for those that were imputed."""
        return self.data.observed

    def rng(self, *task: str | int) -> np.random.Generator:
        """Return a random generator that is the same for every analysis of the run."""
        return seeds.create_generator(self._analysis().seed, "validate", *task)

    def folds(self, most: int | None = None) -> list[IntArray]:
        """Return the groups of columns to leave out in turn, each with its replicates."""
        groups = self.data.columns.find_experiment_groups()
        if most is not None and groups.max() >= most:
            groups = pd.factorize(groups[np.argsort(self._ranks)])[0][self._ranks] % most
        order = np.argsort(groups, kind="stable")
        return np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)

    @cached_property
    def _ranks(self) -> IntArray:
        """Each column's rank by content, so that folds and seeds ignore the column order."""
        values, names = self.data.values, self.data.columns.ids.astype(str)
        # Rounded, since reordering the columns changes the last digits of a row's mean.
        extremes = [np.frexp(extreme.reduce(values)) for extreme in (np.fmin, np.fmax)]
        keys = [np.ldexp(mantissas.round(9), exponent) for mantissas, exponent in extremes]
        return np.argsort(np.lexsort((names, *keys)))

    def map(self, work: Callable[[T], R], items: Sequence[T], label: str) -> list[R]:
        """Run tasks that refit, on the run's threads or cluster, with a progress bar."""
        return self._task_runner.map(work, items, label, self._refit_bytes)

    @cached_property
    def _task_runner(self) -> TaskRunner:
        return TaskRunner(self.dataset, self.data)

    @property
    def _refit_bytes(self) -> float:
        """The bytes for one refit. A loaded result may lack its algorithm, and cannot refit."""
        try:
            return self._analysis().estimate_memory(self.data).bytes
        except InputError:
            return self.data.values.nbytes

    def refit(self, rows: IntArray | None = None, columns: IntArray | None = None) -> Refit:
        """Cluster these indices of `data` again. Rows may repeat.

        Steps that mix columns are replayed without the other columns, so those cannot leak.
        """
        rows = None if rows is None else np.asarray(rows)
        columns = None if columns is None else np.asarray(columns)
        ranks = None if columns is None else np.sort(self._ranks[columns])
        fold = [None if part is None else _hash_indices(part) for part in (rows, ranks)]
        if rows is not None:
            return self._fit(fold, rows, columns)
        key = None if columns is None else _hash_indices(columns)
        if key in self._refits:
            dependencies.record_dependency(*self._refits[key][1])
            return _copy_refit(self._refits[key][0])
        with dependencies.track_dependencies() as refit_dependencies:
            refit = self._fit(fold, None, columns)
        label_count = sum(draws.size + draws.shape[1] for draws in refit.draws.values())
        if label_count * (len(self._refits) + 1) <= _MAX_CACHED_LABELS:
            self._refits[key] = _copy_refit(refit), refit_dependencies
        return refit

    def refit_on(self, values: Floats, *task: str | int) -> Refit:
        """Cluster other values of the same shape, with no preprocessing. `task` seeds the fit."""
        return self._fit(list(task), None, None, np.array(values, np.float64, order="C"))

    def _fit(
        self,
        fold: object,
        rows: IntArray | None,
        columns: IntArray | None,
        values: Floats | None = None,
    ) -> Refit:
        analysis = self._analysis()
        if analysis.algorithm.follows:
            reason = "clusters that were split or merged by their numbers cannot be fitted again"
            return Refit({}, {}, dict.fromkeys(self.fits, reason))
        if not self.finds_k:
            analysis = replace(analysis, ks=tuple(self.fits))
        try:
            raw_fits = self._task_runner.run_by_k(
                _refit_subset, analysis, fold, rows, columns, values
            )
        except InputError as error:
            return Refit({}, {}, dict.fromkeys(self.fits, str(error)))
        fits = dict(zip(self.fits, raw_fits, strict=True))
        fitted = {k: fit for k, fit in fits.items() if isinstance(fit, Fit)}
        return Refit(
            {k: fit.labels for k, fit in fitted.items()},
            {k: fit.labels[None] if fit.draws is None else fit.draws for k, fit in fitted.items()},
            {k: fit.reason for k, fit in fits.items() if isinstance(fit, NoFit)},
        )

    def part(self, rows: IntArray | None, columns: IntArray | None) -> Matrix:
        """Return the matrix that `refit` clusters, without rows that a replayed step excludes."""
        return _select_subset(self.dataset, self.data, rows, columns)


def _copy_refit(refit: Refit) -> Refit:
    """Return a copy that shares no array, several times faster than `copy.deepcopy`."""
    return Refit(
        {k: labels.copy() for k, labels in refit.labels.items()},
        {k: draws.copy() for k, draws in refit.draws.items()},
        dict(refit.failures),
    )


def _refit_subset(
    dataset: Dataset,
    data: Matrix,
    analysis: Analysis,
    fold: object,
    rows: IntArray | None,
    columns: IntArray | None,
    values: Floats | None,
) -> list[Fit | NoFit]:
    """Refit, as a task. The fits have only labels and draws, for each requested row."""
    requested_rows = (
        data.rows.retained_indices if rows is None else data.rows.retained_indices[rows]
    )
    if values is not None:
        data = replace(data, storage=freeze_array(values))
    part, fits = analysis.fit(_select_subset(dataset, data, rows, columns), fold)
    # Exclusion depends on a row's values, so its repeats are all excluded or all retained.
    is_fitted = (
        None
        if len(part.values) == len(requested_rows)
        else np.isin(requested_rows, part.rows.retained_indices)
    )

    def expand_labels(labels: IntArray) -> IntArray:
        if is_fitted is None:
            return labels
        expanded = np.full((*labels.shape[:-1], len(requested_rows)), -1, np.int32)
        expanded[..., is_fitted] = labels
        return expanded

    def strip_fit(fit: Fit) -> Fit:
        draws = None if fit.draws is None else expand_labels(np.asarray(fit.draws))
        return Fit(expand_labels(fit.labels), draws=draws)

    return [fit if isinstance(fit, NoFit) else strip_fit(fit) for fit in fits]


def _select_subset(
    dataset: Dataset, data: Matrix, rows: IntArray | None, columns: IntArray | None
) -> Matrix:
    if columns is None:
        return data.take(rows)
    if not len(columns):
        raise InputError("no column is left to cluster on")
    replayed = replay_without_columns(
        dataset, data.axis, np.delete(data.columns.retained_indices, columns)
    )
    if replayed is None:
        return _center_again(data.take(rows, columns), data)
    requested_rows = (
        data.rows.retained_indices if rows is None else data.rows.retained_indices[rows]
    )
    row_indices = np.full(replayed.rows.size, -1)
    row_indices[replayed.rows.retained_indices] = np.arange(len(replayed.values))
    is_retained = np.isin(replayed.columns.retained_indices, data.columns.retained_indices)
    return _center_again(
        replayed.take(row_indices[requested_rows][row_indices[requested_rows] >= 0], is_retained),
        data,
    )


def _is_centered(values: Floats) -> bool:
    """Return whether nearly all rows sum to 0, up to the rounding in a file."""
    filled = np.where(np.isnan(values), 0, values)
    sums, magnitudes = np.einsum("ij->i", filled), np.einsum("ij->i", np.abs(filled, out=filled))
    return bool(np.sum(np.abs(sums) <= 0.01 * magnitudes) > 0.9 * len(values))


def _center_again(part: Matrix, whole: Matrix) -> Matrix:
    """Center and scale `part` like the rows of `whole`, if no step has done so.

    A row that sums to 0 would otherwise reveal the columns that `part` leaves out.
    """
    if part.shape[1] < 2 or not _is_centered(whole.values) or _is_centered(part.values):
        return part
    values = part.values - kernel.compute_column_means(part.values.T)[:, None]
    sds = np.sqrt(kernel.compute_column_means(whole.values.T**2))
    if np.mean(np.abs(sds - np.median(sds)) <= 0.02 * sds) > 0.9:
        part_sds = np.sqrt(kernel.compute_column_means(values.T**2))[:, None]
        values *= np.median(sds) / np.where(part_sds > 0, part_sds, 1)
    return replace(part, storage=freeze_array(values))


def _hash_indices(indices: IntArray) -> str:
    return hashlib.blake2b(indices.astype("<i8").tobytes(), digest_size=8).hexdigest()
