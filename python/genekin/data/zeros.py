"""Decides what the zeros and the smallest values of a matrix mean, before a log is taken."""

import numpy as np

from genekin import kernel
from genekin.runtime.arrays import BoolArray, Floats

_MAX_SAMPLED_VALUES = 1_000_000
# A measured intensity next to a true zero is never this large.
_MIN_DISTANT_INTENSITY = 1000
_MAX_SCATTERED_FRACTION = 0.25
# Above this maximum, 1 is small against the range, as it is for TPM and intensities.
_MIN_RANGE_FOR_UNIT_PSEUDOCOUNT = 100


def sample_rows(values: Floats) -> Floats:
    """Return rows with about a million values, evenly spaced by total and so in any row order."""
    step = values.size // _MAX_SAMPLED_VALUES + 1
    return values if step == 1 else values[np.argsort(np.nansum(values, axis=1))[::step]]


def has_missing_zeros(values: Floats, *, is_log: bool) -> bool:
    """Return whether the zeros in `values` mean "not measured".

    True zeros are the lower end of a continuum: they occur in the weakest genes, beside small
    values. Missing ones lie far below all other values, or are scattered over strong genes too.
    """
    rows = sample_rows(values)
    rows = rows[(rows > 0).sum(axis=1) > 1]
    is_zero = rows == 0
    if (rows < 0).any() or not is_zero.any():
        return False
    positive = np.where(is_zero, np.nan, rows)
    adjacent = np.nanquantile(positive[is_zero.any(axis=1)], 0.01)
    if is_log:
        lower, upper = np.nanquantile(positive, [0.01, 0.99])
        sd = np.median(np.nanstd(positive, axis=1, ddof=1))
        # Logs of small counts also start well above 0, but with many ties.
        is_tied = np.mean(rows[rows > 0] <= lower) > 0.05
        if not is_tied and adjacent > max(8 * sd, 0.75 * (upper - lower)):
            return True
    elif adjacent >= _MIN_DISTANT_INTENSITY:
        return True
    if not max(20 / is_zero.size, 0.005) < is_zero.mean() < _MAX_SCATTERED_FRACTION:
        return False
    # A marker gene is strong in one sample, but its true zeros lie beside small values.
    row_minima = np.nanmin(positive, axis=1)
    weak, median, strong = np.quantile(row_minima, [0.1, 0.5, 0.9])
    return bool(
        (median > 6 * sd if is_log else strong > 5 * weak)
        and is_zero[row_minima > median].sum() > 0.3 * is_zero.sum()
        and _is_scattered(is_zero)
    )


def _is_scattered(is_zero: BoolArray) -> bool:
    """Return whether the zeros are independent. An unexpressed gene is 0 in several samples."""
    indicators = is_zero[:, is_zero.any(axis=0) & ~is_zero.all(axis=0)]
    if indicators.shape[1] < 0.75 * is_zero.shape[1]:
        return False
    scores = (indicators - indicators.mean(axis=0)) / indicators.std(axis=0)
    max_noise_norm = np.sqrt(max(scores.shape) * kernel.compute_noise_edge(scores.shape))
    return bool(np.linalg.norm(scores, 2) < 1.2 * max_noise_norm)


def choose_log_settings(values: Floats) -> dict[str, float]:
    """Choose the settings of the step `log2` for linear values.

    Parameters
    ----------
    values : ndarray, shape (gene_count, sample_count)
        NaN is a missing value.

    Returns
    -------
    dict of str to float
        A `floor`, a `pseudocount`, or nothing if neither is needed.
    """
    observed = sample_rows(values)
    observed, low = observed[~np.isnan(observed)], np.fmin.reduce(values, axis=None)
    if low < 0:
        # Where nothing is expressed, the noise is as large above 0 as below.
        return {"floor": _round_to_one_digit(np.median(-values[values < 0]))}
    above = observed[observed > low]
    if not len(above):
        return {"pseudocount": 1.0} if low == 0 else {}
    # `low` is treated as zero if it is orders of magnitude below most values. The threshold is
    # looser if it is repeated.
    is_repeated = np.mean(observed == low) > 0.005
    if low > (1e-2 * np.median(above) if is_repeated else 1e-5 * np.quantile(above, 0.9)):
        return {}
    if above.max() > _MIN_RANGE_FOR_UNIT_PSEUDOCOUNT:
        return {"pseudocount": 1.0} if low < 1 else {}
    above = above[above >= 1e-5 * np.quantile(above, 0.9)]
    return {"pseudocount": _round_to_one_digit(np.quantile(above, 0.1))}


def _round_to_one_digit(value: float | np.floating) -> float:
    return float(f"{value:.1g}")
