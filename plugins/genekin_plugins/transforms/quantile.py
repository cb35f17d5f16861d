"""Gives every sample the same distribution of values."""

from dataclasses import replace

import numpy as np

from genekin.plugin import Dataset, Floats, Settings, Transform, run_all


def normalize_quantiles(data: Dataset, _: Settings) -> Dataset:
    """Map each sample onto the mean of the sorted samples.

    Tied values get the value at their mean rank. The quantiles of a sample with missing values are
    interpolated to the full length.
    """
    grid = np.linspace(0, 1, data.shape[0])
    # A sample is contiguous here, and is overwritten with its result.
    normalized = data.values.T.copy()
    observed_columns = [column for column in normalized if not np.isnan(column).all()]
    samples = run_all(lambda column: _SortedSample(column, grid), observed_columns, "quantiles")
    target = sum(sample.quantiles for sample in samples) / max(len(samples), 1)
    run_all(lambda sample: sample.assign_quantiles(np.asarray(target)), samples, "quantiles")
    # The mapping has no useful derivative, so replicate standard deviations are not propagated.
    return replace(data.with_values(normalized.T), normalized=True)


class _SortedSample:
    """A sample's observed values in ascending order, with their quantile levels from 0 to 1."""

    def __init__(self, column: Floats, grid: Floats) -> None:
        self.column, self.grid = column, grid
        count = np.count_nonzero(~np.isnan(column))
        self.order = np.argsort(column)[:count]
        self.values = self.quantiles = column[self.order]
        self.levels = grid
        if count < len(grid):
            self.levels = np.linspace(0, 1, count) if count > 1 else np.array([0.5])
            self.quantiles = np.interp(grid, self.levels, self.values)

    def assign_quantiles(self, target: Floats) -> None:
        """Overwrite the observed values with `target` at their levels."""
        starts = np.flatnonzero(np.append(True, self.values[1:] != self.values[:-1]))
        if len(starts) < len(self.grid):
            lengths = np.diff(starts, append=len(self.values))
            mean_levels = (self.levels[starts] + self.levels[starts + lengths - 1]) / 2
            target = np.interp(mean_levels, self.grid, target).repeat(lengths)
        self.column[self.order] = target


PLUGIN = Transform(
    "quantile",
    normalize_quantiles,
    title="quantile normalization",
    summary="Quantile normalization: gives every sample the same distribution.",
    cite=["Bolstad, Irizarry, Åstrand and Speed 2003, Bioinformatics 19:185"],
)
