"""Scores genes by the residual of their variance over its trend in the mean."""

import numpy as np

from genekin.plugin import Floats

_MAX_BIN_COUNT = 100
_MIN_BIN_SIZE = 50


def compute_trend_residuals(means: Floats, variances: Floats) -> Floats:
    """Return each gene's variance less the trend at its mean; -inf for a constant gene.

    The trend interpolates the medians of bins of genes, and is constant above the last bin. If
    the means approach 0 from above, as those of logged counts do, it passes through the origin.
    """
    residuals, is_varying = np.full(len(means), -np.inf), variances > 0
    if not is_varying.any():
        return residuals
    means, variances = means[is_varying], variances[is_varying]
    order = np.lexsort((variances, means))
    bins = np.split(order, _find_bin_starts(means[order]))
    knot_means = np.array([np.median(means[genes]) for genes in bins])
    knot_variances = np.array([np.median(variances[genes]) for genes in bins])
    if 0 < means.min() < knot_means[0] / 2:
        knot_means, knot_variances = np.append(0, knot_means), np.append(0, knot_variances)
    residuals[is_varying] = variances - np.interp(means, knot_means, knot_variances)
    return residuals


def _find_bin_starts(sorted_means: Floats) -> list[int]:
    """Return the start indices of all bins but the first. Bins are narrower at low means."""
    roots = np.sqrt(sorted_means - sorted_means[0])
    edges = np.linspace(0, roots[-1], _MAX_BIN_COUNT + 1)[1:-1]
    starts, stop = [], len(roots)
    for start in np.searchsorted(roots, edges)[::-1].tolist():
        if min(stop - start, start) >= _MIN_BIN_SIZE:
            starts.append(stop := start)
    return starts[::-1]
