"""Takes logs of linear values, and variance-stabilizing logs of counts."""

from dataclasses import replace

import numpy as np

from genekin.data.dataset import Dataset
from genekin.inputs.normalization import (
    NormalizationMethod,
    normalize_samples,
    record_read_counts,
    reject_negative_counts,
)
from genekin.runtime.arrays import Floats

_MIN_DISPERSION = 0.01
# The estimate includes the response, which dominates in a gene list. Above this limit the implied
# pseudocount, 1 / (4 a), would be under one read, and 0 and 1 read would differ like a response.
_MAX_DISPERSION = 0.25


def shift_values(values: Floats, floor: float | None = None, pseudocount: float = 0.0) -> Floats:
    """Apply a floor, then add a pseudocount.

    Parameters
    ----------
    values : ndarray
        Linear values.
    floor : float, optional
        Smaller values are set to this minimum.
    pseudocount : float, default 0
        The constant to add.

    Returns
    -------
    ndarray
        A new array of the same shape.
    """
    return (values if floor is None else np.maximum(values, floor)) + pseudocount


def take_log2(data: Dataset, positive_values: Floats | None = None) -> Dataset:
    """Replace the values of `data` by the log2 of `positive_values`.

    Parameters
    ----------
    data : Dataset
        The linear data.
    positive_values : ndarray, shape (gene_count, sample_count), optional
        Its values after `shift_values`. By default its values plus 1, which keeps sparse data
        sparse.

    Returns
    -------
    Dataset
        The logs, with `scale` set to `"log"`.
    """
    if positive_values is None:
        if data.sparse is not None:
            return replace(data, storage=data.sparse.take_log(), scale="log")
        positive_values = data.values + 1
    logged = data.with_values(
        np.log2(positive_values), slope=lambda: 1 / (positive_values * np.log(2))
    )
    return replace(logged, scale="log")


def stabilize_counts(
    data: Dataset, method: NormalizationMethod = "stable_genes", dispersion: float | None = None
) -> Dataset:
    """Divide counts by size factors, and take a variance-stabilizing log2.

    Parameters
    ----------
    data : Dataset
        Counts, which may be fractional. They are not divided again if `data.normalized`.
    method : {"stable_genes", "median", "residual", "depth", "none"}
        The estimator of the size factors.
    dispersion : float, optional
        The a in variance = mean + a mean^2. By default it is estimated.

    Returns
    -------
    Dataset
        With `cells["read_counts"]` and the sample field `size_factor`.
    """
    reject_negative_counts(data)
    if not (data.normalized and "read_counts" in data.cells):
        if data.normalized or method == "none":
            data = record_read_counts(data, np.ones(data.shape[1]))
        else:
            data = normalize_samples(data, "counts", method)
    scaled, factors = data.values, data.columns.fields["size_factor"][data.columns.retained_indices]
    a = dispersion or _estimate_dispersion(scaled, factors)
    # The integral of 1 / sqrt(variance), scaled and shifted to approach log2 for large counts.
    logs = 2 * np.arcsinh(np.sqrt(a * scaled)) / np.log(2) - np.log2(4 * a)

    def compute_slope() -> Floats:
        # The derivative at 0 is infinite, but a mean count of 0 has an SD of 0.
        inverse = np.log(2) * np.sqrt(scaled * (scaled + 1 / a))
        return np.asarray(1 / np.where(inverse > 0, inverse, np.inf))

    return replace(data.with_values(logs, slope=compute_slope), scale="log", normalized=True)


def _estimate_dispersion(scaled: Floats, factors: Floats) -> float:
    """Return the median of the genes' moment estimates, among the better expressed half."""
    scaled = scaled[(~np.isnan(scaled)).sum(axis=1) > 1]
    scaled = scaled[np.nansum(scaled, axis=1) > 0]
    if not len(scaled):
        return _MIN_DISPERSION
    means = np.nanmean(scaled, axis=1)
    is_high = means >= np.median(means)
    means, variances = means[is_high], np.nanvar(scaled[is_high], axis=1, ddof=1)
    # A sample variance's median lies below its mean, by about this factor (Wilson and Hilferty).
    variances /= (1 - 2 / (9 * (scaled.shape[1] - 1))) ** 3
    with np.errstate(over="ignore"):  # a vanishing mean gives -inf, which the minimum replaces
        estimates = (variances / means - np.mean(1 / factors)) / means
    return float(np.median(estimates).clip(_MIN_DISPERSION, _MAX_DISPERSION))
