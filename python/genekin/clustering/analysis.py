"""Parses an analysis (an algorithm, its settings and its k), and fits it to a matrix."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from genekin.clustering.canonical_rows import find_canonical_order, restore_row_order
from genekin.clustering.labels import count_clusters, validate_fit
from genekin.clustering.memory_remedies import select_remedy
from genekin.contract.declarations import Algorithm, Measure, Metric, Validator
from genekin.contract.fit import Fit, NoFit
from genekin.contract.invocation import invoke_plugin
from genekin.contract.metrics import (
    exclude_incomparable_rows,
    exclude_unusable_rows,
    find_unusable_rows,
    require_accepted,
)
from genekin.contract.registry import get_registry
from genekin.contract.settings import (
    ErrorCollector,
    Settings,
    attribute_errors_to,
    dump_settings,
    parse_settings,
    split_keys,
)
from genekin.data.dataset import Axis, Matrix
from genekin.data.matrix import permute_rows
from genekin.data.weights import apply_column_weights
from genekin.errors import InputError, format_count, format_list, format_unknown_name
from genekin.kernel import UndefinedDistanceError
from genekin.runtime import memory, seeds
from genekin.runtime.arrays import IntArray
from genekin.runtime.memory import Need

MAX_K_COUNT = 1000
# Measured: the copies of the matrix in a fit and its refits, and the bytes of a row at each k.
_MATRIX_COPIES, _BYTES_PER_ROW_AND_K = 5, 60
# The kernel's buffers of fixed size, and the ids, labels and orders of a row or a column.
_BUFFER_BYTES, _BYTES_PER_ID = 20e6, 200
ANALYSIS_KEYS = ("algorithm", "k", "choose")


@dataclass(frozen=True)
class Analysis:
    """An algorithm with validated settings, which can be fitted to any matrix."""

    algorithm: Algorithm
    settings: Settings
    ks: tuple[int, ...]
    """In ascending order; empty if the algorithm determines k."""
    choose: str | None
    axis: Axis
    seed: int

    @classmethod
    def parse(cls, entry: object, axis: Axis, seed: int, directory: Path | None = None) -> Self:
        """Parse the mapping of `algorithm`, `k`, `choose` and the algorithm's settings."""
        common_keys, raw_settings = split_keys(
            entry if isinstance(entry, Mapping) else {}, ANALYSIS_KEYS
        )
        if common_keys.get("algorithm") is None:
            raise InputError(
                "expected settings with the key `algorithm`, as in {algorithm: kmeans, k: 5}"
                + (f", but the keys are {format_list(raw_settings)}" if raw_settings else "")
            )
        with attribute_errors_to("algorithm"):
            algorithm, adopted_settings = _resolve_algorithm(common_keys["algorithm"])
        raw_settings = {**adopted_settings, **raw_settings}
        errors = ErrorCollector()
        with errors.capture_errors():
            settings = parse_settings(
                algorithm.settings, raw_settings, directory, extra_keys=ANALYSIS_KEYS
            )
        with errors.capture_errors("k"):
            ks = _resolve_ks(algorithm, common_keys.get("k"), raw_settings)
        choose = (
            None if common_keys.get("choose") is None else str(common_keys["choose"]).casefold()
        )
        with errors.capture_errors("choose"):
            if choose is not None:
                find_measure(algorithm, choose)
        errors.raise_if_any()
        if algorithm.criterion and choose in [measure.name for measure in algorithm.measures]:
            settings = settings.model_copy(update={algorithm.criterion: choose})
        return cls(algorithm, settings, ks, choose, axis, seed)

    def dump(self, directory: Path, files: list[Path] | None = None) -> dict[str, Any]:
        """Return the mapping that `parse` accepts, with all defaults."""
        common_keys = {
            "algorithm": self.algorithm.name,
            "k": format_ks(self.ks),
            "choose": self.choose,
        }
        return common_keys | dump_settings(self.settings, directory, files)

    @property
    def metric(self) -> str | None:
        return getattr(self.settings, "metric", None)

    @property
    def parent_name(self) -> str | None:
        """The name of the analysis that this one derives from, if any."""
        return getattr(self.settings, "of", None) if self.algorithm.follows else None

    @property
    def criterion(self) -> str | None:
        """The algorithm's own measure for k, if it has one."""
        if self.algorithm.criterion:
            return str(getattr(self.settings, self.algorithm.criterion))
        return next((measure.name for measure in self.algorithm.measures), None)

    @property
    def k_source(self) -> str:
        """A phrase on what determines the number of clusters when `ks` is empty."""
        setting = self.algorithm.k_policy.alternative_setting
        is_set = setting and getattr(self.settings, setting) is not None
        return f"set by the {setting}" if is_set else "found by the method"

    def select_usable_rows(self, data: Matrix) -> Matrix:
        """Return the rows that can be clustered. The others are excluded, each with its reason."""
        data = data if self.algorithm.sparse else data.densify()
        if self.algorithm.weighted:
            with attribute_errors_to("weights"):
                data = apply_column_weights(data, getattr(self.settings, "weights", None))
        reasons = dict(find_unusable_rows(data, self.metric))
        if self.algorithm.unusable:
            with invoke_plugin(self.algorithm):
                reasons |= self.algorithm.unusable(data, self.settings)
        usable = exclude_unusable_rows(data, reasons)
        if not usable.shape[0]:
            reason_text = format_list(reason for reason, rows in reasons.items() if rows.any())
            raise InputError(f"none of the {self.axis} can be clustered ({reason_text})")
        require_accepted(self.algorithm, usable)
        if self.metric:
            require_accepted(get_registry().get(Metric, self.metric), usable)
        if self.algorithm.check:
            with invoke_plugin(self.algorithm):
                self.algorithm.check(usable, self.settings)
        return usable

    def require_rows(self, data: Matrix) -> None:
        if (
            self.ks
            and self.ks[-1] > data.shape[0]
            and self.ks != self.algorithm.k_policy.default_ks
        ):
            rows = format_count(data.shape[0], self.axis.removesuffix("s"))
            raise InputError(f"k = {self.ks[-1]} is more than the {rows} to cluster. Lower k.")

    def fit(self, data: Matrix, fold: object = None) -> tuple[Matrix, list[Fit | NoFit]]:
        """Return the usable rows and their validated fit at each k. `fold` seeds a refit."""
        return self.fit_comparable_rows(
            self.select_usable_rows(data), lambda rows: self.fit_usable_rows(rows, fold)
        )

    def fit_comparable_rows(
        self, data: Matrix, fit_rows: Callable[[Matrix], list[Fit | NoFit]]
    ) -> tuple[Matrix, list[Fit | NoFit]]:
        """Call `fit_rows`; if a distance is undefined, retry without the incomparable rows."""
        try:
            return data, fit_rows(data)
        except UndefinedDistanceError:
            if self.metric is None:
                raise
            data = exclude_incomparable_rows(data, self.metric)
            return data, fit_rows(data)

    def estimate_memory(self, data: Matrix, *extra_needs: Need) -> Need:
        """Return the memory for a fit plus `extra_needs`, with the largest part's remedy."""
        parts = [*self._list_memory_needs(data), *extra_needs]
        return Need(sum(part.bytes for part in parts), max(parts).remedy)

    def _list_memory_needs(self, data: Matrix) -> list[Need]:
        """Return the parts of a fit's memory. The first is for the copies of the matrix."""
        row_count, column_count = data.shape
        matrix_bytes = sum(array.nbytes for array in (data.storage, *data.cells.values()))
        # Samples are clustered in a transposed copy.
        copy_count = _MATRIX_COPIES + (self.axis == "samples")
        parts = [
            Need(copy_count * matrix_bytes + _BYTES_PER_ID * column_count),
            Need(_BUFFER_BYTES + _BYTES_PER_ID * row_count),
            Need(_BYTES_PER_ROW_AND_K * row_count * len(self.ks)),
        ]
        if len(self.ks) > 1:
            parts[-1] = Need(parts[-1].bytes, "Try fewer values of k.")
        if self.algorithm.memory:
            with invoke_plugin(self.algorithm):
                parts.append(Need(*self.algorithm.memory(data, self.settings, self.ks)))
        if self.metric and not get_registry().get(Metric, self.metric).lazy:
            remedy = f"The metric {self.metric} stores every distance: keep fewer rows."
            parts.append(Need(4 * row_count**2, remedy))
        return parts

    def require_memory(
        self, data: Matrix, *extra_needs: Need, available_bytes: float | None = None
    ) -> float:
        """Return the required bytes, or raise if they exceed `available_bytes`."""
        parts = [*self._list_memory_needs(data), *extra_needs]
        required_bytes = sum(part.bytes for part in parts)
        rows = format_count(data.shape[0], self.axis.removesuffix("s"))
        memory.require_bytes(
            required_bytes,
            f"{self.algorithm.name} on {rows}",
            lambda available: select_remedy(parts, data, parts[0], available),
            available_bytes,
        )
        return required_bytes

    def finish_fits(self, data: Matrix, fits: Sequence[Fit]) -> Sequence[Fit]:
        """Add the parts that a result's fits need and its refits omit."""
        if self.algorithm.finish is None:
            return fits
        with invoke_plugin(self.algorithm):
            finished = self.algorithm.finish(data, self.settings, fits)
            return [validate_fit(fit, data.shape) for fit, _ in zip(finished, fits, strict=True)]

    def fit_usable_rows(self, data: Matrix, fold: object) -> list[Fit | NoFit]:
        """Return the validated fit at each k. All rows of `data` must be usable."""
        self.require_memory(data)
        feasible_ks: list[int | None] = [k for k in self.ks if k <= data.shape[0]]
        infeasible = [NoFit("k exceeds the number of rows")] * (len(self.ks) - len(feasible_ks))
        fit = self._fit_sorted if self.algorithm.sort_rows else self._fit
        return [*fit(data, feasible_ks if self.ks else [None], fold), *infeasible]

    def _fit_sorted(self, data: Matrix, ks: list[int | None], fold: object) -> list[Fit | NoFit]:
        order = find_canonical_order(data, self.metric)
        return restore_row_order(self._fit(permute_rows(data, order), ks, fold), order)

    def _fit(self, data: Matrix, ks: list[int | None], fold: object) -> list[Fit | NoFit]:
        algorithm = self.algorithm

        def create_rng(k: int | None) -> np.random.Generator:
            return seeds.create_generator(self.seed, algorithm.name, k and int(k), fold)

        with invoke_plugin(algorithm):
            fits: Any
            if algorithm.k_policy.is_batched and ks:
                fits = algorithm.fit(data, self.settings, list(ks), create_rng)
            else:
                fits = [algorithm.fit(data, self.settings, k, create_rng(k)) for k in ks]
            if len(fits) != len(ks) and not (algorithm.k_policy.explores and ks == [None] and fits):
                raise ValueError(f"it returned {len(fits)} fits for {len(ks)} values of k")
            requested_ks = ks if len(ks) == len(fits) else [None] * len(fits)
            return [
                fit if isinstance(fit, NoFit) else validate_fit(fit, data.shape, k)
                for fit, k in zip(fits, requested_ks, strict=True)
            ]


def _resolve_algorithm(name_or_object: object) -> tuple[Algorithm, Mapping[str, Any]]:
    """Return the algorithm for a name, or for an adopted object, and the implied settings."""
    if isinstance(name_or_object, Algorithm):
        raise InputError(
            f"call gk.register on the algorithm, then pass its name, {name_or_object.name!r}"
        )
    for algorithm in (
        [] if isinstance(name_or_object, str) else get_registry().list_plugins(Algorithm)
    ):
        if algorithm.adopts:
            with invoke_plugin(algorithm):
                if (settings := algorithm.adopts(name_or_object)) is not None:
                    return algorithm, settings
    return get_registry().get(Algorithm, name_or_object), {}


def check_analysis(analysis: Mapping[str, Any]) -> Analysis:
    """Validate an analysis for `labels_by`, without any data.

    Parameters
    ----------
    analysis : mapping
        An analysis as in a config: `algorithm`, `k` and the algorithm's settings.

    Returns
    -------
    Analysis
        The parsed analysis, with the attributes `settings`, `ks` and `metric`.

    Raises
    ------
    InputError
        If a key or a value is invalid, or if the algorithm needs a parent result.
    """
    parsed = Analysis.parse(analysis, "genes", 0)
    if parsed.algorithm.follows:
        raise InputError(f"{parsed.algorithm.name} needs a parent result, and cannot be used here")
    return parsed


def labels_by(data: Matrix, analysis: Mapping[str, Any], seed: int) -> dict[int, IntArray]:
    """Cluster the rows of a matrix with another algorithm.

    Parameters
    ----------
    data : Matrix
        The rows to cluster.
    analysis : mapping
        An analysis as in a config, such as `{"algorithm": "kmeans", "k": 3}`.
    seed : int
        The random seed.

    Returns
    -------
    dict of int to ndarray of int, shape (row_count,)
        The labels by k, counted from 0, with -1 for an unusable or unassigned row. If the algorithm
        determines k, that k is the first key.

    Raises
    ------
    InputError
        If `analysis` is invalid, or if no k can be fitted.
    """
    parsed = replace(check_analysis(analysis), axis=data.axis, seed=seed)
    used, fits = parsed.fit(data)
    is_used, labels_by_k = np.isin(data.rows.retained_indices, used.rows.retained_indices), {}
    for k, fit in zip(parsed.ks or [0] * len(fits), fits, strict=True):
        if isinstance(fit, Fit):
            labels_by_k[k or count_clusters(fit)] = labels = np.full(len(is_used), -1)
            labels[is_used] = fit.labels
    if not labels_by_k:
        raise InputError(next(fit.reason for fit in fits if isinstance(fit, NoFit)))
    return dict(labels_by_k)


def find_measure(algorithm: Algorithm, name: str) -> tuple[Measure, Validator | None]:
    """Return the measure `name` and its validator, or None for an algorithm's own measure."""
    measures: dict[str, tuple[Measure, Validator | None]] = {
        measure.name: (measure, validator)
        for validator in get_registry().list_plugins(Validator)
        for measure in validator.measures
    }
    measures |= {measure.name: (measure, None) for measure in algorithm.measures}
    if name not in measures:
        raise InputError(format_unknown_name("measure", name, sorted(measures)))
    return measures[name]


def _resolve_ks(
    algorithm: Algorithm, raw_k: object, settings: Mapping[Any, Any]
) -> tuple[int, ...]:
    alternative = algorithm.k_policy.alternative_setting
    if any(
        str(key).casefold() == alternative and value is not None for key, value in settings.items()
    ):
        if raw_k is not None:
            raise InputError(f"`{alternative}` decides the number of clusters. Remove it, or `k`.")
        return ()
    if raw_k is None:
        if algorithm.k_policy.requires_k:
            raise InputError(
                f"{algorithm.name} needs a number of clusters, such as `k: 5`, "
                "or several to choose from, such as `k: 2..10`"
                + (f", or else the setting `{alternative}`" if alternative else "")
            )
        return algorithm.k_policy.default_ks
    if not algorithm.k_policy.accepts_k:
        raise InputError(f"{algorithm.name} finds the number of clusters itself. Remove `k`.")
    return parse_ks(raw_k)


def parse_ks(raw_k: object) -> tuple[int, ...]:
    """Parse `5`, `2..10`, or an iterable of those, into sorted distinct values."""
    error = InputError(
        f"expected a positive integer, an ascending range such as 2..10, or a list, not {raw_k!r}"
    )
    parts = raw_k.split(",") if isinstance(raw_k, str) else raw_k
    ks: set[int] = set()
    for part in (
        parts if isinstance(parts, Iterable) and not isinstance(parts, Mapping) else [parts]
    ):
        if isinstance(part, int | np.integer) and not isinstance(part, bool):
            first = last = int(part)
        elif match := re.fullmatch(r"\s*(\d{1,18})\s*(?:\.\.\s*(\d{1,18})\s*)?", str(part)):
            first, last = int(match[1]), int(match[2] or match[1])
        else:
            raise error
        if not 1 <= first <= last:
            raise error
        ks.update(range(first, min(last, first + MAX_K_COUNT) + 1))
        if len(ks) > MAX_K_COUNT:
            raise InputError(
                f"an analysis may try at most {MAX_K_COUNT:,} values of k. List fewer."
            )
    if not ks:
        raise error
    return tuple(sorted(ks))


def format_ks(ks: tuple[int, ...]) -> int | str | list[int] | None:
    if len(ks) < 2:
        return ks[0] if ks else None
    return f"{ks[0]}..{ks[-1]}" if ks[-1] - ks[0] + 1 == len(ks) else list(ks)
