"""Split the columns into one time course per condition."""

import re
from dataclasses import dataclass

import numpy as np

from genekin.plugin import (
    AxisMetadata,
    Floats,
    InputError,
    IntArray,
    Matrix,
    format_list,
    read_times,
)
from genekin_plugins.algorithms.stepminer.settings import StepMiner

MIN_POINTS = 4
_MAX_TIMES = 1000
# As in `2h_rep1`, and in the `2h (2)` that a repeated header becomes.
_REPLICATE_SUFFIX = re.compile(r"( \(\d+\)|[ _.-]*(replicate|rep|r)[ _.]?\d+)$", re.IGNORECASE)


@dataclass(frozen=True)
class Series:
    condition: str
    columns: IntArray
    times: Floats
    """The times of `columns`, in ascending order."""

    def get_measurements(self, data: Matrix, settings: StepMiner) -> tuple[Floats, Floats]:
        """Return the measurements, without imputed values, and their times.

        A fit depends only on the count, mean and standard deviation of the replicates, so merged
        replicates are expanded to synthetic ones with the same statistics. The permutation null
        would need the real replicates, so it uses the means.
        """
        uses_all_columns = np.array_equal(self.columns, np.arange(data.shape[1]))
        values = data.observed if uses_all_columns else data.observed[:, self.columns]
        if "counts" not in data.cells or settings.null_model == "permutation":
            return values, self.times
        counts, sds = (data.cells[name][:, self.columns] for name in ("counts", "spread"))
        max_counts = counts.max(axis=0).clip(1)
        source_columns = np.arange(len(max_counts)).repeat(max_counts)
        replicate_indices, replicate_counts = (
            np.concatenate([np.arange(n) for n in max_counts]),
            counts[:, source_columns],
        )
        # Evenly spaced about the mean, at a sample SD of 1.
        offsets = (replicate_indices - (replicate_counts - 1) / 2) / np.sqrt(
            np.maximum(replicate_counts * (replicate_counts + 1), 1) / 12
        )
        synthetic = values[:, source_columns] + np.nan_to_num(sds[:, source_columns]) * offsets
        return np.where(replicate_indices < replicate_counts, synthetic, np.nan), self.times[
            source_columns
        ]


def split_into_series(data: Matrix, settings: StepMiner) -> list[Series]:
    """Return each condition's series; raise InputError if none can be fitted."""
    conditions = data.columns.get("condition")
    conditions = np.full(data.shape[1], "", object) if conditions is None else conditions
    times, courses = _resolve_times(data.columns, settings), []
    for name in sorted(set(conditions)):
        column_indices = np.flatnonzero(conditions == name)
        series_times = (
            np.arange(1.0, len(column_indices) + 1) if times is None else times[column_indices]
        )
        order = np.lexsort((data.columns.ids[column_indices].astype(str), series_times))
        courses.append(Series(name, column_indices[order], series_times[order]))
    counts = data.cells.get("counts", np.ones((1, data.shape[1]))).max(axis=0)
    if not any(counts[s.columns].sum() >= MIN_POINTS and np.ptp(s.times) for s in courses):
        scope = "in a condition" if len(courses) > 1 else "in all"
        raise InputError(
            f"stepminer needs at least {MIN_POINTS} samples at two or more times {scope}. "
            + (
                "If the conditions form one time course, set `condition: none`."
                * (len(courses) > 1)
            )
        )
    if max(len(set(s.times)) for s in courses) > _MAX_TIMES:
        raise InputError(f"stepminer takes at most {_MAX_TIMES:,} times in a condition")
    return courses


def _resolve_times(columns: AxisMetadata, settings: StepMiner) -> Floats | None:
    """Return each column's time, or None if the columns are successive times."""
    setting = settings.times
    if isinstance(setting, tuple):
        if len(setting) != columns.size:
            raise InputError(f"times: there are {len(setting)} values for {columns.size} columns")
        return np.array(setting)[columns.retained_indices]
    if setting is None and (sheet_times := columns.get("time")) is not None:
        return sheet_times
    if setting or columns.names is None:
        return None
    try:
        return read_times(
            [_REPLICATE_SUFFIX.sub("", name) for name in columns.ids], short_prefixes=False
        )
    except InputError:
        raise InputError(
            "stepminer needs times, and the columns "
            f"({format_list(columns.ids, 3)}) have none. Give "
            "a sample sheet with a `time` column or, if they are successive times, set "
            "`times: in_order`."
        ) from None
