"""Estimates the noise variances of the genes and the samples, as weights for two-way models."""

from collections.abc import Sequence

import numpy as np

from genekin.plugin import Floats, IntArray, fit_variance_prior

MEDIAN_WEIGHT = 1024
"""The kernel takes integer weights. This median gives them a resolution of 0.1%."""

MIN_DIFFERENCE = 1e-9
"""Smaller differences are rounding error, since the residuals have a variance of 1."""

# The weights of each axis depend on those of the other.
_ALTERNATION_COUNT = 4
# The variances of three centered samples could fit any covariance, and would absorb the signal.
_MIN_SAMPLE_COUNT = 4
_MAX_PAIR_COUNT, _PAIRS_PER_GENE = 4000, 4
# A constant gene has no noise, and with an unbounded weight it would fix its cluster's effects.
_MAX_WEIGHT_RATIO = 32


def center_matrix(values: Floats, weights: Sequence[IntArray | Floats] | None = None) -> Floats:
    """Subtract the weighted means of the rows, and then of the columns. NaN stays NaN."""
    weights = weights or [np.ones(size) for size in values.shape]
    is_observed = np.isfinite(values)
    filled = np.where(is_observed, values, 0.0)
    gene_weights, sample_weights = (np.asarray(each, float) for each in weights)
    gene_means = filled @ sample_weights / (is_observed @ sample_weights)
    sample_sums = gene_weights @ filled - (gene_weights * gene_means) @ is_observed
    centred: Floats = values - gene_means[:, None] - sample_sums / (gene_weights @ is_observed)
    return centred


def initialize_weights(values: Floats, rng: np.random.Generator) -> list[IntArray]:
    """Return weights from the variances without any structure.

    With equal weights, a model would fit a noisy gene or sample, which then leaves no residuals.
    """
    weights: list[IntArray] = [np.full(size, MEDIAN_WEIGHT, np.int32) for size in values.shape]
    weights = fit_weights(values, weights, [np.ones(size) for size in values.shape])
    if values.shape[1] >= _MIN_SAMPLE_COUNT:
        weights[1] = _estimate_mode_weights(values, weights, rng)
    return weights


def _estimate_mode_weights(
    values: Floats, weights: list[IntArray], rng: np.random.Generator
) -> IntArray:
    """Return the samples' weights from the first quartile of the differences between genes.

    That is the scale Qn of Rousseeuw and Croux (1993). Unlike the variance, it hardly rises in a
    sample in which a group of genes responds.
    """
    centred = center_matrix(values, weights)
    pair_count = min(_MAX_PAIR_COUNT, _PAIRS_PER_GENE * len(values))
    first, second = rng.integers(len(values), size=(2, pair_count))
    differences = np.abs(centred[first] - centred[second])
    is_valid = differences > MIN_DIFFERENCE
    variances = (1 / weights[0][first] + 1 / weights[0][second])[:, None]
    squares = np.sort(np.where(is_valid, differences**2 / variances, np.inf), axis=0)
    quartiles = np.take_along_axis(squares, is_valid.sum(axis=0)[None] // 4, axis=0)[0]
    dfs = np.minimum(np.isfinite(values).sum(axis=0) - 1.0, is_valid.sum(axis=0) / _PAIRS_PER_GENE)
    return _compute_weights(np.nan_to_num(quartiles, posinf=0) * dfs, dfs)


def fit_weights(
    residuals: Floats, weights: list[IntArray], df_fractions: list[Floats]
) -> list[IntArray]:
    """Return `weights` after fitting them and the main effects to `residuals`, axis by axis."""
    weights, is_observed = list(weights), np.isfinite(residuals)
    dfs = [(is_observed.sum(axis=1 - axis) - 1) * df_fractions[axis] for axis in (0, 1)]
    axis_count = 2 if residuals.shape[1] >= _MIN_SAMPLE_COUNT else 1
    for _ in range(_ALTERNATION_COUNT):
        residuals = center_matrix(residuals, weights)
        squares = np.where(is_observed, residuals**2, 0.0)
        # The weighted mean of an axis takes most from the line with the largest weight.
        retained = [1 - line_weights / line_weights.sum() for line_weights in weights]
        for axis, lines in enumerate((squares, squares.T)[:axis_count]):
            sums = lines @ (weights[1 - axis] / MEDIAN_WEIGHT)
            weights[axis] = _compute_weights(sums, dfs[axis] * retained[axis])
    return weights


def _compute_weights(residual_sums: Floats, dfs: Floats) -> IntArray:
    """Return the inverse variances after empirical Bayes shrinkage, as integers."""
    dfs = np.where(dfs >= 1, dfs, 0)
    residual_sums = np.where(dfs > 0, residual_sums, 0)
    prior = fit_variance_prior(residual_sums, dfs, np.zeros(len(dfs)))
    variances = ((residual_sums + prior.df * prior.variances) / (dfs + prior.df)).clip(1e-100)
    ratios = (np.median(variances) / variances).clip(max=_MAX_WEIGHT_RATIO)
    return np.asarray(np.ceil(MEDIAN_WEIGHT * ratios - 0.5).clip(1), np.int32)
