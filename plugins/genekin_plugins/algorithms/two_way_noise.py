"""Estimates the noise of `two_way` from the residuals of short chains."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from genekin import kernel
from genekin.plugin import Floats, IntArray, run_all
from genekin_plugins.algorithms.additive import CanonicalMatrix
from genekin_plugins.algorithms.noise_weights import (
    MEDIAN_WEIGHT,
    MIN_DIFFERENCE,
    center_matrix,
    fit_weights,
    initialize_weights,
)

_ScaleGrid = list[tuple[float, float, float]]

_PILOT_COUNT, _PILOT_SWEEPS = 2, 12
# The degrees of freedom of Student's t. Lighter tails than the last create no clusters.
_TAIL_DFS = np.array([1.5, 2, 3, 4, 6, 8])
_MAX_TAIL_SAMPLE_SIZE, _SCALE_ITERATIONS = 20_000, 10
# The weights absorb part of the tails, so the two are estimated in alternation.
_ALTERNATION_COUNT = 3
# The floor of a gene's variance, relative to the ninth decile of the genes' residual variances.
_MIN_RELATIVE_VARIANCE = 0.05
# In units of the t scale. Values that are winsorized here are too frequent and too small
# to form clusters.
_MAX_RESIDUAL = 3.5


class _NoiseFit(NamedTuple):
    weights: list[IntArray]
    """The genes' and the samples' inverse residual variances."""
    labels: list[IntArray]
    interaction: Floats


class _Tails(NamedTuple):
    """Student's t distribution. `width` is its scale times the root of `df`."""

    df: float
    width: float

    def compute_deviances(self, residuals: Floats) -> Floats:
        """Return -2 times the log density of each residual, relative to that of 0."""
        deviances: Floats = (self.df + 1) * np.log1p((residuals / self.width) ** 2)
        return deviances


def dither_constant_genes(matrix: CanonicalMatrix, seed: int) -> Floats:
    """Return the residuals, with noise that raises the variance of constant genes to a floor.

    Unexpressed genes have no noise at any weight. If they are many, the common variance would
    vanish, and the noise of the other genes would be fitted with clusters.
    """
    floor = _MIN_RELATIVE_VARIANCE * np.quantile(np.nanvar(matrix.residuals, axis=1), 0.9)
    sds = np.sqrt((floor - np.nanvar(matrix.values, axis=1)).clip(0))
    if not sds.any():
        return matrix.residuals
    noise = np.random.default_rng(seed).normal(size=matrix.residuals.shape) * sds[:, None]
    return center_matrix(matrix.residuals + noise)


def estimate_noise(
    values: Floats, grid: _ScaleGrid, schedule: kernel.Schedule
) -> tuple[Floats, list[IntArray]]:
    """Return `values` with any heavy-tailed noise winsorized, and the weights of each axis.

    `values` has genes in rows, and no gene or sample effects. It is returned unchanged if its
    residuals are Gaussian.
    """
    initial_weights = initialize_weights(values, np.random.default_rng(schedule.seed))
    fit = _run_pilot_chains(values, initial_weights, grid, schedule)
    residuals = _standardize_residuals(values, fit)
    if (tails := _fit_tails(residuals)) is None:
        return values, fit.weights
    # A cluster that fits an outlier leaves it no residual, and so inflates its sample's weight.
    weights = [fit.weights[0], np.minimum(fit.weights[1], initial_weights[1])]
    fit = _remove_outlier_clusters(values, fit._replace(weights=weights), tails, grid)
    fit = _run_pilot_chains(*_winsorize_residuals(values, fit, grid), grid, schedule)
    return _winsorize_residuals(values, fit, grid)


def _run_pilot_chains(
    values: Floats,
    initial_weights: list[IntArray],
    grid: _ScaleGrid,
    schedule: kernel.Schedule,
) -> _NoiseFit:
    """Alternate short chains with estimating the weights from their residuals."""
    pilot = replace(schedule, chains=1, sweeps=_PILOT_SWEEPS, burn_in=None)

    def refine_weights(weights: list[IntArray]) -> tuple[float, _NoiseFit]:
        for _ in range(_PILOT_COUNT):
            model = kernel.TwoWayModel(values, grid, *weights)
            chains = model.sample_chains(pilot)
            labels = [axis_chains.best_labels[0] for axis_chains in chains]
            log_posterior = chains[0].best_log_posteriors[0] + _score_noise(values, weights)
            interaction = model.estimate_interaction(*labels).values
            df_fractions = _compute_df_fractions(labels, weights, grid)
            weights = fit_weights(values - interaction, weights, df_fractions)
        return log_posterior, _NoiseFit(weights, labels, interaction)

    # The first start can take several responses in one sample for noise. The second lets clusters
    # fit a noisy sample.
    gene_weights, sample_weights = initial_weights
    starts = [initial_weights]
    if (sample_weights != MEDIAN_WEIGHT).any():
        starts.append([gene_weights, np.full_like(sample_weights, MEDIAN_WEIGHT)])
    return max(run_all(refine_weights, starts, "pilot chains"), key=lambda fit: fit[0])[1]


def _remove_outlier_clusters(
    values: Floats, fit: _NoiseFit, tails: _Tails, grid: _ScaleGrid
) -> _NoiseFit:
    """Merge each gene cluster into the nearest larger one, if BIC under `tails` favors that."""
    from scipy.special import betaln

    gene_labels, sample_labels = fit.labels
    root_weights = _compute_root_weights(fit.weights)
    profiles = kernel.compute_cluster_means(fit.interaction, gene_labels)
    sizes = np.bincount(gene_labels)
    effect_count = values.shape[1] - 1 if grid[0][0] else sample_labels.max()
    targets, order = np.arange(len(sizes)), np.argsort(-sizes, kind="stable")
    for rank, source in enumerate(order[1:], 1):
        larger = np.unique(targets[order[:rank]])
        target = larger[(np.abs(profiles[larger] - profiles[source]) @ fit.weights[1]).argmin()]
        is_member = gene_labels == source
        residuals = values[is_member] - profiles[[source, target], None]
        # An outlier would shift a gene's mean.
        residuals -= np.nanmedian(residuals, axis=2, keepdims=True)
        deviances = tails.compute_deviances(residuals * root_weights[is_member])
        gains = np.nan_to_num(deviances[1] - deviances[0])
        # The Chinese restaurant prior's odds for the split are a beta function.
        penalty = effect_count * np.log(values.size) - 2 * betaln(sizes[source], sizes[target])
        # A single value is no evidence of a cluster, however extreme it is.
        if gains.sum() - gains.max() < penalty:
            targets[source] = target
    merged_labels = targets[gene_labels]
    labels = [np.unique(merged_labels, return_inverse=True)[1], sample_labels]
    return _NoiseFit(fit.weights, labels, profiles[merged_labels])


def _winsorize_residuals(
    values: Floats, fit: _NoiseFit, grid: _ScaleGrid
) -> tuple[Floats, list[IntArray]]:
    """Return `values` with the extreme residuals clipped, and the weights of the new residuals.

    Shrinking moderate residuals too would bias every chain toward the partition of `fit`.
    """
    winsorized = values
    for _ in range(_ALTERNATION_COUNT):
        # The main effects come from the winsorized values, since an outlier would shift them.
        root_weights = _compute_root_weights(fit.weights)
        residuals = _standardize_residuals(winsorized, fit) + (values - winsorized) * root_weights
        if (tails := _fit_tails(residuals)) is None:
            break
        limit = _MAX_RESIDUAL * tails.width / np.sqrt(tails.df)
        winsorized = values + (residuals.clip(-limit, limit) - residuals) / root_weights
        df_fractions = _compute_df_fractions(fit.labels, fit.weights, grid)
        weights = fit_weights(winsorized - fit.interaction, fit.weights, df_fractions)
        fit = fit._replace(weights=weights)
    return winsorized, fit.weights


def _standardize_residuals(values: Floats, fit: _NoiseFit) -> Floats:
    return center_matrix(values - fit.interaction, fit.weights) * _compute_root_weights(fit.weights)


def _compute_root_weights(weights: list[IntArray]) -> Floats:
    root_weights: Floats = np.outer(np.sqrt(weights[0]), np.sqrt(weights[1])) / MEDIAN_WEIGHT
    return root_weights


def _fit_tails(residuals: Floats) -> _Tails | None:
    """Return the maximum likelihood t distribution, or `None` if BIC favors a Gaussian."""
    from scipy.special import betaln

    # The residuals of an exact fit would give the likelihood a pole at a scale of 0.
    squares = residuals[np.abs(residuals) > MIN_DIFFERENCE] ** 2
    if not len(squares):
        return None
    # Evenly spaced quantiles represent the tails better than a random subsample.
    stride = len(squares) // _MAX_TAIL_SAMPLE_SIZE + 1
    squares = np.sort(squares)[stride // 2 :: stride]
    dfs = _TAIL_DFS[:, None]
    variances = np.full(dfs.shape, np.median(squares))
    for _ in range(_SCALE_ITERATIONS):
        variances = (squares * (dfs + 1) / (dfs + squares / variances)).mean(axis=1, keepdims=True)
    widths = np.sqrt(dfs * variances)
    log_densities = -(dfs + 1) / 2 * np.log1p(squares / widths**2) - np.log(widths)
    log_likelihoods = (log_densities - betaln(dfs / 2, 0.5)).sum(axis=1)
    gaussian = -len(squares) / 2 * (np.log(2 * np.pi * squares.mean()) + 1)
    if 2 * (log_likelihoods.max() - gaussian) <= np.log(len(squares)):
        return None
    best_index = log_likelihoods.argmax()
    return _Tails(_TAIL_DFS[best_index], widths[best_index, 0])


def _compute_df_fractions(
    labels: list[IntArray], weights: list[IntArray], grid: _ScaleGrid
) -> list[Floats]:
    """Return the fraction of each gene's and sample's degrees of freedom that the clusters leave.

    The interaction has four orthogonal parts: within or between the clusters of each axis. The
    blocks fit the part between both, and each other term of `grid` one of the mixed parts.
    """
    fractions = []
    for axis, (line_weights, line_labels) in enumerate(zip(weights, labels, strict=True)):
        leverages = line_weights / np.bincount(line_labels, line_weights)[line_labels]
        within = (1 - leverages) / (1 - line_weights / line_weights.sum())
        other_between = labels[1 - axis].max() / (len(labels[1 - axis]) - 1)
        fractions.append(
            within * (1 - other_between)
            + within * other_between * (grid[0][axis] == 0)
            + (1 - within) * (1 - other_between) * (grid[0][1 - axis] == 0)
        )
    return fractions


def _score_noise(values: Floats, weights: list[IntArray]) -> float:
    """Return the restricted log likelihood without clusters: the sampler's reference."""
    gene_df, sample_df = (size - 1 for size in values.shape)
    squares = weights[0] @ np.nan_to_num(center_matrix(values, weights)) ** 2 @ weights[1]
    gene_term, sample_term = (np.log(each).sum() - np.log(each.sum()) for each in weights)
    log_determinant = sample_df * gene_term + gene_df * sample_term
    return float(log_determinant - gene_df * sample_df * np.log(squares)) / 2
