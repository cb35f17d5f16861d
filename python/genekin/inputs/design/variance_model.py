"""How the genes' variances depend on their means: precision weights and empirical Bayes priors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from genekin.inputs.design.factors import build_indicators
from genekin.inputs.design.linear_model import Term, fit_factors
from genekin.runtime.arrays import Floats, IntArray

_GENES_PER_KNOT, _MAX_KNOT_COUNT = 200, 8
# The prior is itself an estimate, so it never counts as exact.
_MAX_PRIOR_DF = 200
_PSEUDOCOUNT = 0.5
_GROUP_VARIANCE_ITERATIONS = 10


class VariancePrior(NamedTuple):
    """A scaled inverse chi-squared distribution of the genes' true variances."""

    df: float
    variances: Floats
    """Its scale at each gene's mean."""


def fit_trend(x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Return the knots and the heights of a least-squares linear spline, for `np.interp`.

    The knots are quantiles of `x`, and their number grows with the number of points.
    """
    knot_count = min(_MAX_KNOT_COUNT, len(x) // _GENES_PER_KNOT + 1)
    knots = np.unique(np.quantile(x, np.linspace(0.005, 0.995, knot_count)))
    basis = np.array([np.interp(x, knots, unit) for unit in np.eye(len(knots))])
    return knots, np.linalg.lstsq(basis @ basis.T, basis @ y, rcond=1e-10)[0]


def select_informative(residual_sum: Floats, residual_df: Floats) -> IntArray:
    """Return the indices of the genes whose residuals are more than rounding errors."""
    is_positive = (residual_df > 0) & (residual_sum > 0)
    if not is_positive.any():
        return np.flatnonzero(is_positive)
    typical_sum = np.quantile(residual_sum[is_positive], 0.9)
    return np.flatnonzero(is_positive & (residual_sum > 1e-12 * typical_sum))


def fit_variance_prior(residual_sum: Floats, residual_df: Floats, means: Floats) -> VariancePrior:
    """Match the moments of the log variances about their trend (Smyth 2004, section 6.2).

    Parameters
    ----------
    residual_sum, residual_df : ndarray, shape (gene_count,)
        Each gene's residual sum of squares, and its degrees of freedom.
    means : ndarray, shape (gene_count,)
        The covariate of the trend. Constant values give no trend.

    Returns
    -------
    VariancePrior
        `df`, the prior's degrees of freedom, and `variances`, its scale for each gene.
    """
    from scipy.special import digamma, polygamma

    genes = select_informative(residual_sum, residual_df)
    if len(genes) < 2:
        pooled = residual_sum.sum() / max(residual_df.sum(), 1)
        return VariancePrior(1e-6, np.full(len(means), pooled))
    half_dfs, inverse = np.unique(residual_df[genes] / 2, return_inverse=True)
    logs = np.log(residual_sum[genes] / 2) - digamma(half_dfs)[inverse]
    knots, heights = fit_trend(means[genes], logs)
    trend = np.interp(means, knots, heights)
    log_variance = ((logs - trend[genes]) ** 2).sum() / (len(genes) - len(knots))
    excess = log_variance - polygamma(1, half_dfs)[inverse].mean()
    grid = np.geomspace(min(_MAX_PRIOR_DF, residual_df[genes].sum()) / 2, 0.05, 200)
    half_df = float(np.interp(excess, polygamma(1, grid), grid))
    return VariancePrior(2 * half_df, np.exp(trend + digamma(half_df)) / half_df)


def fit_majority_prior(residual_sum: Floats, residual_df: Floats, means: Floats) -> VariancePrior:
    """Estimate the prior from the flat majority, where the sums include the genes' responses.

    Responses only raise a variance, so the fit uses the median and a lower quantile, and is
    repeated without the genes that lie far above it.
    """
    from scipy.special import fdtr, fdtri

    genes = select_informative(residual_sum, residual_df)
    if len(genes) < 2:
        return fit_variance_prior(residual_sum, residual_df, means)
    logs, typical_df = (
        np.log(residual_sum[genes] / residual_df[genes]),
        np.median(residual_df[genes]),
    )
    prior_dfs, probabilities = np.geomspace(_MAX_PRIOR_DF, 1, 40), np.array([0.1, 0.5, 0.75])
    is_flat, retained_fraction = np.ones(len(genes), bool), 1.0
    for _ in range(8):
        knots, heights = fit_trend(means[genes][is_flat], logs[is_flat])
        deviations = logs - np.interp(means[genes], knots, heights)
        observed = np.quantile(deviations[is_flat], probabilities)
        expected = np.log(fdtri(typical_df, prior_dfs[:, None], retained_fraction * probabilities))
        best = np.argmin(np.abs(np.ptp(expected, axis=1) - np.ptp(observed)))
        offset, retained_fraction = observed[1] - expected[best, 1], 0.95
        ratios = np.exp(deviations - offset)
        is_flat = fdtr(residual_df[genes], prior_dfs[best], ratios) <= retained_fraction
    return VariancePrior(float(prior_dfs[best]), np.exp(np.interp(means, knots, heights) + offset))


def estimate_group_variances(squared_residuals: Floats, groups: IntArray) -> Floats:
    """Return each group's variance, as a multiple that all genes share of the pooled variance.

    Dividing by a gene's own variance bounds its influence, but pulls the ratios toward 1. At the
    fixed point of the iteration that bias vanishes. A group of one sample gets 1.
    """
    dfs = np.bincount(groups) - 1
    sums = np.nan_to_num(squared_residuals) @ build_indicators(groups)
    gene_dfs = ((~np.isnan(squared_residuals)) @ build_indicators(groups) - 1).clip(0)
    variances = np.ones(len(dfs))
    for _ in range(_GROUP_VARIANCE_ITERATIONS):
        scaled = sums / variances
        pooled = scaled.sum(axis=1) / gene_dfs.sum(axis=1).clip(1)
        genes = select_informative(pooled, gene_dfs.sum(axis=1))
        observed = (scaled[genes] / pooled[genes, None]).sum(axis=0)
        expected = gene_dfs[genes].sum(axis=0)
        variances *= np.divide(observed, expected, np.ones(len(dfs)), where=observed * expected > 0)
    return np.where(dfs > 0, variances / np.average(variances, weights=dfs), 1.0)


def compute_log_counts(counts: Floats, size_factors: Floats) -> Floats:
    """Return the log2 of the normalized counts. Unlike a stabilized log it keeps fold changes."""
    logs: Floats = np.log2(counts + _PSEUDOCOUNT)
    logs -= np.log2(size_factors)
    return logs


def compute_precision_weights(
    logs: Floats, means: Floats, size_factors: Floats, factors: Sequence[Term]
) -> Floats | None:
    """Return each log count's precision, from the trend of the variance at its fitted count.

    This is the method of Law et al. (2014), Genome Biology 15:R29. `None` if there is no trend.
    """
    fit, log_depths = fit_factors(logs, factors), np.log2(size_factors)
    genes = select_informative(fit.residual_sum, fit.residual_df)
    if len(genes) < 2:
        return None
    log_variances = np.log(fit.residual_sum[genes] / fit.residual_df[genes])
    knots, heights = fit_trend(means[genes] + log_depths.mean(), log_variances)
    # Counts near 0 seem precise only because they are bounded, so precision never falls with count.
    heights = np.maximum.accumulate(heights[::-1])[::-1]
    fitted_counts = fit.predict(factors)
    fitted_counts += log_depths
    weights: Floats = np.interp(fitted_counts, knots, np.exp(heights.min() - heights))
    return weights
