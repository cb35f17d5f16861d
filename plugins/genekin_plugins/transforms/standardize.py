"""Scales each gene to mean 0 and standard deviation 1, so that only its profile matters."""

from dataclasses import replace

import numpy as np

from genekin import kernel
from genekin.plugin import Dataset, Floats, Settings, Transform


class StandardizeSettings(Settings):
    center: bool = True
    """With `false`, each gene is only divided by its root mean square, so that differences from a
    control keep their zero."""


def _scale_to_unit_magnitude(data: Dataset) -> Dataset:
    is_zero = np.count_nonzero(np.abs(data.values) > 0, axis=1) == 0
    data = data.without_rows(is_zero, "all zero or missing, so it cannot be scaled")
    if is_zero.all():
        return data
    scores = kernel.normalize_rows(data.values, centre=False)
    scores *= np.sqrt((~np.isnan(scores)).sum(axis=1, keepdims=True))
    factors = np.nanmax(np.abs(scores), axis=1) / np.nanmax(np.abs(data.values), axis=1)
    return data.with_values(scores, slope=lambda: factors[:, None])


def standardize_genes(data: Dataset, settings: StandardizeSettings) -> Dataset:
    if not settings.center:
        return _scale_to_unit_magnitude(data)
    counts = data.shape[1] - np.isnan(data.values).sum(axis=1)
    if (counts < 2).any():
        data = data.without_rows(counts == 0, "no values")
        data = data.without_rows(
            counts[counts > 0] == 1, "only one value, so it cannot be standardized"
        )
        counts = counts[counts > 1]
    if not len(counts):
        return data
    is_constant = kernel.find_degenerate_rows(data.values, centre=True)
    data = data.without_rows(
        is_constant, "constant, so it cannot be standardized", is_expressed=True
    )
    if is_constant.all():
        return data
    if data.shape[1] == 2:
        data = data.with_notes(
            "with two samples every gene becomes one of two profiles, even in pure noise"
        )
    # The sample standard deviation, with divisor n - 1, as in R's scale().
    scores = kernel.normalize_rows(data.values, centre=True)
    scores *= np.sqrt(counts[~is_constant, None] - 1)

    def compute_slope() -> Floats:
        # A ratio of ranges, because the squares in a standard deviation could underflow.
        scaled_ranges, input_ranges = (
            np.nanmax(x, axis=1) - np.nanmin(x, axis=1) for x in (scores, data.values)
        )
        return np.asarray(scaled_ranges / np.maximum(input_ranges, 1e-300))[:, None]

    return replace(data.with_values(scores, slope=compute_slope), scale="standardized")


PLUGIN = Transform(
    "standardize",
    standardize_genes,
    StandardizeSettings,
    mixes=("samples",),
    effect="standardized",
    matrix_copies=2,
    title="standardization of each gene",
    summary="Scales each gene to mean 0 and standard deviation 1. Constant genes are excluded.",
)
