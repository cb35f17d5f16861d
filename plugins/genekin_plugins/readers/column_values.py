"""Compares a numeric column's values with those of the samples.

Samples of one experiment share a support, and abundances correlate in rank. A shallow or degraded
sample differs in scale and in its number of zeros, so neither counts as evidence.
"""

import enum
from dataclasses import dataclass
from itertools import compress
from typing import Literal, Self

import numpy as np
import pandas as pd

from genekin.plugin import FieldKind, Floats, cached_property, select_evenly_spaced
from genekin_plugins.readers.matrix import Layout

MIN_ROWS = 20
"""With fewer rows, a difference in support can occur at random."""
_MAX_ROWS = 1000
_MAX_REFERENCE_COLUMNS = 48
_MAX_CODE_LEVELS = 50
_MAX_VALUES = 200_000
_MAX_GROUPED_COLUMNS = 64


class Evidence(enum.Enum):
    """What a column's values say about it."""

    SAMPLE = enum.auto()
    """It has the samples' support, and their ranks or their distribution."""
    NONE = enum.auto()
    AMBIGUOUS = enum.auto()
    """It shares neither ranks nor distribution with them, as a failed sample might."""
    OTHER_QUANTITY = enum.auto()
    """It shares no ranks with them, and has another support or far larger values."""
    STATISTIC = enum.auto()
    """No sample has such values: it is a code or a probability."""


@dataclass(frozen=True)
class ColumnValues:
    """One column in a subset of the rows. NaN is a missing value."""

    values: Floats

    @cached_property
    def observed(self) -> Floats:
        return self.values[np.isfinite(self.values)]

    @cached_property
    def level_count(self) -> int:
        return len(np.unique(self.observed))

    @cached_property
    def ranks(self) -> Floats:
        """Centered ranks, with 0 for a missing value."""
        ranks = pd.Series(self.values).rank()
        return np.asarray((ranks - ranks.mean()).fillna(0), np.float64)

    @cached_property
    def quantiles(self) -> Floats:
        """The 10th, 50th and 90th percentile."""
        return np.asarray(np.quantile(self.observed, [0.1, 0.5, 0.9]), np.float64)

    @cached_property
    def has_negatives(self) -> bool:
        return bool((self.observed < 0).any())

    @cached_property
    def is_integer(self) -> bool:
        return bool((self.observed == np.round(self.observed)).all())

    @cached_property
    def is_signed(self) -> bool:
        return self.get_fraction(-np.inf, 0) > 0.1

    @cached_property
    def is_probability(self) -> bool:
        """Whether the values fill [0, 1] up to a limit, as opposed to being merely small."""
        if self.is_integer or self.observed.min() < 0 or self.observed.max() > 1:
            return False
        return self.get_fraction(0.8, np.inf) > 0.03 or self.get_fraction(0, 1e-4) > 0.1

    def get_fraction(self, low: float, high: float) -> float:
        """Return the fraction of the observed values that are strictly between the bounds."""
        value_count = np.count_nonzero((self.observed > low) & (self.observed < high))
        return value_count / max(len(self.observed), 1)

    def correlate(self, ranks: Floats) -> float:
        """Return the rank correlation with centered `ranks`, or 0 if either is constant."""
        norm = np.linalg.norm(self.ranks) * np.linalg.norm(ranks)
        return float(self.ranks @ ranks / norm) if norm else 0.0


def read_columns(layout: Layout, columns: list[int]) -> dict[int, ColumnValues]:
    """Read evenly spaced rows of `columns`."""
    values = _read_values(layout, columns, _MAX_ROWS)
    return dict(zip(columns, map(ColumnValues, np.ascontiguousarray(values.T)), strict=True))


def _read_values(layout: Layout, columns: list[int], max_rows: int) -> Floats:
    rows = select_evenly_spaced(layout.rows, max_rows)
    kinds = layout.raw_table.kinds[rows[:, None], columns]
    has_commas = (kinds == FieldKind.COMMA).sum() > (kinds == FieldKind.POINT).sum()
    decimal: Literal[".", ","] = "," if has_commas else "."
    values = layout.raw_table.parse_numbers(rows, np.array(columns, int), decimal)
    values[~(np.abs(values) < 1e100)] = np.nan
    return values


def is_enumeration(layout: Layout, column: int) -> bool:
    """Whether the column numbers the rows in any order: distinct integers with few omitted."""
    if not (layout.raw_table.kinds[layout.rows, column] == FieldKind.NUMBER).all():
        return False
    values = layout.raw_table.parse_numbers(layout.rows, np.array([column]), ".")[:, 0]
    is_dense = values.min() >= 0 and values.max() <= 1.5 * len(values)
    return bool(is_dense and len(np.unique(values)) == len(values) and (values % 1 == 0).all())


@dataclass(frozen=True)
class Reference:
    """The columns that are most likely samples, to compare other columns with."""

    columns: list[ColumnValues]

    @classmethod
    def read(cls, layout: Layout, columns: list[int]) -> Self:
        subset = select_evenly_spaced(np.array(columns), _MAX_REFERENCE_COLUMNS).tolist()
        return cls([c for c in read_columns(layout, subset).values() if c.level_count > 1])

    @cached_property
    def ranks(self) -> Floats:
        ranks: Floats = np.sum([column.ranks for column in self.columns], axis=0)
        return ranks

    @cached_property
    def correlation(self) -> float:
        """Median rank correlation of a column with the sum of the others."""
        return float(np.median([c.correlate(self.ranks - c.ranks) for c in self.columns]))

    @cached_property
    def quantiles(self) -> Floats:
        """One row for each column."""
        return np.array([column.quantiles for column in self.columns])

    @cached_property
    def is_homogeneous(self) -> bool:
        """Whether the columns measure one thing, unlike the features of a general data table."""
        overlaps = [self._has_similar_distribution(column) for column in self.columns]
        return self.correlation > 0.5 or float(np.mean(overlaps)) > 0.8

    def get_column_fraction(self, attribute: str) -> float:
        """Return the fraction of the columns for which a `ColumnValues` predicate holds."""
        return float(np.mean([getattr(column, attribute) for column in self.columns]))

    def is_correlated(self, column: ColumnValues) -> bool:
        return column.correlate(self.ranks) > 0.5 * max(self.correlation, 0.6)

    def assess(self, column: ColumnValues) -> Evidence:
        """Return what the values of `column` say about whether it is a sample."""
        if not self.columns or not column.level_count:
            return Evidence.NONE
        is_similar = self._has_similar_distribution(column)
        has_other_sign = self._has_other_sign(column)
        is_integer_table = self.get_column_fraction("is_integer") > 0.5
        has_other_type = column.is_integer != is_integer_table
        has_same_support = not has_other_sign and not has_other_type
        if len(column.observed) < MIN_ROWS:
            return Evidence.SAMPLE if is_similar and has_same_support else Evidence.NONE
        if self.correlation > 0.6 and self.is_correlated(column):
            return Evidence.SAMPLE if has_same_support else Evidence.NONE
        is_depleted = column.get_fraction(0, np.inf) < 0.7 and not column.has_negatives
        if self.is_homogeneous and column.level_count > 1 and not is_depleted:
            is_probability_table = self.get_column_fraction("is_probability") >= 0.5
            if self._is_code(column) or (column.is_probability and not is_probability_table):
                return Evidence.STATISTIC
            if not has_same_support and not is_similar:
                return Evidence.OTHER_QUANTITY
            if not is_similar and not self._has_similar_shape(column):
                is_larger = np.median(column.observed) > np.median(self.quantiles[:, 2])
                return Evidence.OTHER_QUANTITY if is_larger else Evidence.AMBIGUOUS
        is_sample = is_similar and has_same_support and self.correlation <= 0.6
        return Evidence.SAMPLE if is_sample else Evidence.NONE

    def _is_code(self, column: ColumnValues) -> bool:
        """Whether it has a few integer levels, where the samples have many values."""
        max_levels = min(_MAX_CODE_LEVELS, np.median([c.level_count for c in self.columns]) / 4)
        # Counts at a low depth have few levels too, but then they include zeros and a tail.
        is_balanced = np.quantile(column.observed, 0.97) == column.observed.max()
        is_decimal = self.get_column_fraction("is_integer") < 0.5
        return (
            column.is_integer and column.level_count <= max_levels and (is_decimal or is_balanced)
        )

    def _has_other_sign(self, column: ColumnValues) -> bool:
        if column.is_signed:
            return self.get_column_fraction("has_negatives") < 0.5
        return not column.has_negatives and self.get_column_fraction("is_signed") > 0.6

    def _has_similar_distribution(self, column: ColumnValues) -> bool:
        """Compare the median and the interdecile range with those of a typical column."""
        low, median, high = column.quantiles
        typical_low, _, typical_high = np.median(self.quantiles, axis=0)
        typical_range = typical_high - typical_low
        return bool(
            typical_low <= median <= typical_high
            and typical_range / 4 <= high - low <= 4 * typical_range
        )

    def _has_similar_shape(self, column: ColumnValues) -> bool:
        """Compare distributions at any depth, which multiplies linear values and shifts logs."""
        low, median, high = column.quantiles
        typical_low, typical_median, typical_high = np.median(self.quantiles, axis=0)
        if typical_low < 0 < typical_high:
            # A contrast without a response has the center of the others, and any smaller variance.
            return bool(typical_low <= median <= typical_high)
        if typical_median > 0 and typical_high - typical_median > 2 * (
            typical_median - typical_low
        ):
            return bool(median > 0 and high / median > (typical_high / typical_median) ** 0.4)
        typical_range = typical_high - typical_low
        return bool(typical_range / 4 <= high - low <= 4 * typical_range)


def classify_supports(layout: Layout, columns: list[int]) -> tuple[set[int], set[int]]:
    """Return the `columns` that are within [0, 1] and those that are signed, from a few rows."""
    values = _read_values(layout, columns, max(MIN_ROWS, min(200, _MAX_VALUES // len(columns))))
    is_in_unit_interval = ((values < 0) | (values > 1)).sum(axis=0) == 0
    is_signed = (values < 0).sum(axis=0) > 0.1 * np.isfinite(values).sum(axis=0)
    return set(compress(columns, is_in_unit_interval)), set(compress(columns, is_signed))


def find_aggregates(layout: Layout, tested: list[int], samples: list[int]) -> set[int]:
    """Return the `tested` columns that are computed from the other columns of `samples`."""
    if not tested:
        return set()
    columns = sorted({*tested, *samples})
    values = _read_values(layout, columns, max(2 * MIN_ROWS, _MAX_VALUES // len(columns)))
    is_sample, column_array = np.isin(columns, samples), np.array(columns)
    values = values[np.isfinite(values[:, is_sample]).all(axis=1)]
    values = values[np.argsort(-np.ptp(values[:, is_sample], axis=1))[: 2 * MIN_ROWS]]
    if len(values) < MIN_ROWS:
        return set()
    return {
        column
        for column in tested
        if _is_aggregate(
            values[:, column_array == column], values[:, is_sample & (column_array != column)]
        )
    }


def _is_aggregate(target: Floats, matrix: Floats) -> bool:
    """Whether the column `target` is a mean or sum of adjacent columns, or a summary of all."""
    column_count = matrix.shape[1]
    if column_count < 2 or (np.isclose(target, matrix, 1e-3).mean(axis=0) > 0.9).any():
        return False
    starts, ends = np.array([0]), np.array([column_count])
    if column_count <= _MAX_GROUPED_COLUMNS:
        starts, ends = np.triu_indices(column_count + 1, 2)
    cumulative = np.cumsum(np.pad(matrix, [(0, 0), (1, 0)]), axis=1)
    sums = cumulative[:, ends] - cumulative[:, starts]
    # The residual is rounding if it is far below the distance to a single one of the columns.
    tolerance = 0.1 * np.abs(target - matrix[:, starts])
    for aggregates in sums, sums / (ends - starts):
        if ((np.abs(target - aggregates) < tolerance).mean(axis=0) >= 0.85).any():
            return True
    summaries = [np.median(matrix, 1), matrix.min(1), matrix.max(1)]
    summaries += [function(matrix, 1, ddof=d) for function in (np.std, np.var) for d in (0, 1)]
    return any(np.allclose(target[:, 0], s, 1e-3, 0.006 * s.std()) for s in summaries)
