"""Infers the value type of a matrix from its structure."""

import re
from collections.abc import Collection
from typing import Literal

import numpy as np

from genekin.data.zeros import has_missing_zeros, sample_rows
from genekin.runtime.arrays import Floats

Scale = Literal[
    "counts", "linear", "linear with negatives", "log", "signed log", "standardized", "embedding"
]
"""The value type of a matrix."""
LINEAR_SCALES: tuple[Scale, ...] = ("counts", "linear", "linear with negatives")
"""The value types that are not yet log-transformed."""

SCALE_DESCRIPTIONS: dict[Scale, str] = {
    "counts": "counts of reads, whole or estimated",
    "linear": "linear intensities, abundances or plain ratios",
    "linear with negatives": "linear intensities, some negative after background subtraction",
    "log": "logged intensities or abundances",
    "signed log": "signed log ratios, or centered logs",
    "standardized": "standardized: each gene at mean 0 and SD 1",
    "embedding": "an embedding, such as principal components",
}
"""A phrase for each value type, for messages."""

# No instrument reports 2^64, so a larger value is no log in any usual base.
_MAX_LOG = 64
# No log ratio reaches a billion-fold.
_MAX_LOG_RATIO = 30
# The log2 of a million, which is the largest usual total of a normalized cell.
_MAX_CELL_LOG = 20
_MAX_COMPONENT_COUNT = 1024
_MIN_BIN_SIZE = 10
_COMPONENT_NAME = re.compile(
    r"(x_\w+?|pca?|umap|t-?sne|dim|comp(onent)?|factor|latent|lsi|harmony|scvi|[di]c)[ _.-]?\d+",
    re.IGNORECASE,
)


def infer_value_scale(values: Floats) -> Scale:
    """Infer the value type from the signs, the skewness and the mean-variance relation.

    Parameters
    ----------
    values : ndarray, shape (gene_count, sample_count)
        NaN is a missing value.

    Returns
    -------
    Scale
        A key of `SCALE_DESCRIPTIONS`.
    """
    rows = sample_rows(values)
    rows = rows[(~np.isnan(rows)).sum(axis=1) >= min(2, rows.shape[1])]
    observed = rows[~np.isnan(rows)]
    if not observed.any():
        return "linear"
    if observed.min() < 0:
        return "embedding" if _is_orthogonal(values) else _classify_signed(rows, observed)
    positive = observed[observed > 0]
    integer_fraction = float(np.mean(positive % 1 == 0))
    if np.quantile(positive, 0.999) <= _MAX_LOG and not _is_linear(
        rows, positive, integer_fraction
    ):
        return "log"
    return "counts" if _is_counts(rows, observed, integer_fraction) else "linear"


def infer_cell_scale(values: Floats) -> Scale:
    """Infer the value type of non-negative `values` of single cells, which are mostly zeros."""
    positive = values[values > 0]
    if not len(positive) or (integer_fraction := np.mean(positive % 1 == 0)) == 1:
        return "counts"
    # log2(1 + x) of a count of 1 or 3 is an integer too.
    if positive.max() <= _MAX_CELL_LOG and np.allclose(powers := np.exp2(positive), powers.round()):
        return "log"
    # Corrections for ambient RNA or multiple mapping leave many of the counts integers.
    if integer_fraction > 0.5:
        return "counts"
    if positive.max() <= _MAX_CELL_LOG and not _has_equal_totals(values):
        return "log"
    return "linear"


def _has_equal_totals(values: Floats) -> bool:
    """Return whether several samples were scaled to the same total, which logs never keep."""
    totals = np.nansum(values, axis=0)
    totals = totals[totals > 0]
    return len(totals) > 1 and bool(np.ptp(totals) < 1e-3 * totals.max())


def has_component_names(names: Collection[str]) -> bool:
    """Return whether all `names` are numbered components, such as `UMAP_1` or `X_pca_7`."""
    return all(_COMPONENT_NAME.fullmatch(name) for name in names)


def _is_orthogonal(values: Floats) -> bool:
    """Return whether the rows, or the columns, are far less correlated than independent vectors."""
    vectors = values if len(values) < values.shape[1] else values.T
    vector_count, length = vectors.shape
    if not 2 <= vector_count <= _MAX_COMPONENT_COUNT or length < 10:
        return False
    products = vectors @ vectors.T
    norms = np.sqrt(np.diag(products))
    if not (norms > 0).all():
        return False
    cosines = (products / norms / norms[:, None])[np.triu_indices(vector_count, 1)]
    # Cosines of independent vectors have an SD of 1 / sqrt(length). With at most 3 vectors, the
    # mean is noisy, so the threshold is stricter.
    return bool(np.sqrt(length * np.mean(cosines**2)) < (0.2 if vector_count > 3 else 0.01))


def _classify_signed(rows: Floats, observed: Floats) -> Scale:
    if rows.shape[1] > 2:
        means, sds = np.nanmean(rows, axis=1), np.nanstd(rows, axis=1, ddof=1)
        tolerance = 0.03 + 1 / rows.shape[1]  # for an SD with divisor n
        if np.mean((np.abs(means) < 0.02) & (np.abs(sds - 1) < tolerance)) > 0.9:
            return "standardized"
    lower, median, upper = np.quantile(observed, [0.001, 0.5, 0.999])
    negative_fraction = np.mean(observed < 0)
    # Background subtraction leaves a short negative tail. Symmetric values are never logged.
    is_skewed = upper - median > 3 * (median - lower)
    if (upper > _MAX_LOG_RATIO and is_skewed) or (upper > _MAX_LOG and -lower < upper / 3):
        return "linear with negatives"
    return "signed log" if negative_fraction > 0.25 else "log"


def _is_linear(rows: Floats, positive: Floats, integer_fraction: float) -> bool:
    """Distinguish linear values from logs, where their magnitude allows both."""
    lower, median, upper = np.quantile(positive, [0.01, 0.5, 0.99])
    is_skewed = bool(upper - median > 3 * (median - lower) and upper > 8 * lower)
    means, variances = _compute_moments(rows)
    if integer_fraction == 1:
        # Rounded logs vary far less than Poisson counts do.
        return not len(means) or bool((rows == 0).any() or np.median(variances / means) > 0.3)
    if len(means) < 4 * _MIN_BIN_SIZE:
        return is_skewed
    if np.mean(rows == 0) < 0.05 and 0.5 < median < 2:
        # Unlogged ratios lie around 1 in every gene, and are more symmetric as logs.
        logs = np.log(np.where(rows > 0, rows, np.nan)[(rows > 0).sum(axis=1) > 1])
        is_centered = np.nanmean(logs, axis=1).std() < 2 * np.nanstd(logs, axis=1).mean()
        if is_centered and upper - median > 1.5 * (median - lower):
            return True
    # The SD of linear values is about proportional to their mean. That of logs levels off.
    middle, high = slice(len(means) // 2, 3 * len(means) // 4), slice(9 * len(means) // 10, None)
    mean_ratio = np.median(means[high]) / np.median(means[middle])
    sd_ratio = np.sqrt(np.median(variances[high]) / np.median(variances[middle]))
    return is_skewed and bool(sd_ratio > mean_ratio**0.6)


def _is_counts(rows: Floats, observed: Floats, integer_fraction: float) -> bool:
    """Distinguish counts from other non-negative linear values."""
    if has_missing_zeros(rows, is_log=False):
        return False
    # Rounding to one decimal makes a tenth of any values integers.
    is_discrete, has_zeros = integer_fraction > 0.25, observed.min() == 0
    if is_discrete and has_zeros:
        return True
    is_clipped = not has_zeros and np.mean(observed == observed.min()) > 0.02
    fractions_of_reads = np.sum((observed > 0) & (observed < 0.4))
    if is_clipped or fractions_of_reads > np.sum((observed >= 0.4) & (observed < 1.6)):
        return False
    totals = np.nansum(rows, axis=0)
    means, variances = _compute_moments(rows[:, totals > 0] * (totals.mean() / totals[totals > 0]))
    if len(means) < 4 * _MIN_BIN_SIZE:
        return False
    # Counts have variance = b mean + a mean^2 with b near 1, and in other units b is arbitrary.
    a = np.median((variances / means**2)[3 * len(means) // 4 :])
    low = slice(max(_MIN_BIN_SIZE, len(means) // 10))
    b, low_mean = np.median((variances / means - a * means)[low]), np.median(means[low])
    is_measurable = a * low_mean < 3 and (has_zeros or is_discrete or low_mean > 3)
    return bool(is_measurable and 0.5 < b < 2)


def _compute_moments(rows: Floats) -> tuple[Floats, Floats]:
    """Return the means and the variances of the rows that vary, by increasing mean."""
    rows = rows[(~np.isnan(rows)).sum(axis=1) > 1]
    if not len(rows):
        return np.empty(0), np.empty(0)
    means, variances = np.nanmean(rows, axis=1), np.nanvar(rows, axis=1, ddof=1)
    order = np.lexsort((variances, means))
    order = order[(variances[order] > 0) & (means[order] > 1e-100)]
    return means[order], variances[order]
