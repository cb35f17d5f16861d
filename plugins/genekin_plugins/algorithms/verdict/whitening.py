"""Finds coordinates in which clusters that share one elongated shape are round.

Continuous programs, such as proliferation or tumor purity, stretch all subtypes of a cohort in the
same directions. Round components then tile each subtype, or span several.
"""

import math
from dataclasses import replace

import numpy as np
import pandas as pd

from genekin import kernel
from genekin.plugin import Floats, IntArray
from genekin_plugins.algorithms.mcmc import centre_columns
from genekin_plugins.algorithms.verdict.mixture import Mixture, fit_mixture
from genekin_plugins.algorithms.verdict.space import Space, build_space

# With fewer rows for each dimension or cluster, some direction shows a valley by chance.
_MIN_ROW_RATIO = 8
# Spare components tile the large clusters, and so leave others free for the rare ones.
_COMPONENT_COUNTS = 2, 3, 4, 5, 7, 10, 14
_START_COUNT, _EM_ITERATIONS = 4, 40
_ITERATION_COUNT = 2
_MAX_PIECE_COUNT = 64
_MIN_RELATIVE_VARIANCE = 1e-4


def compute_whitening(points: Floats, labels: IntArray) -> Floats:
    """Return the matrix of determinant 1 that makes the covariance within clusters spherical."""
    residuals = points - kernel.compute_cluster_means(points, labels)[labels]
    variances, axes = np.linalg.eigh(residuals.T @ residuals)
    scales = variances.clip(_MIN_RELATIVE_VARIANCE * variances[-1] + 1e-300) ** -0.5
    whitening: Floats = axes * (scales / np.exp(np.log(scales).mean())) @ axes.T
    return whitening


def fit_tied_mixture(points: Floats, max_k: int, seed: int) -> IntArray:
    """Return the labels of the Gaussian mixture with one shared covariance that has the best BIC.

    EM starts from k-means on the sphered rows, where strong continuous variation has no advantage.
    """
    row_count, dimension = points.shape
    sphered = (points - points.mean(axis=0)) @ compute_whitening(points, np.zeros(row_count, int))
    rows = kernel.MixtureRows.prepare_dense(
        sphered, np.eye(dimension), np.zeros(sphered.shape, bool)
    )
    starts = [(np.zeros(row_count, int), 1)]
    for start in range(_START_COUNT):
        seeds = {k: seed + start * max_k + k for k in _COMPONENT_COUNTS if k <= max_k}
        fits = kernel.fit_kmeans(sphered, seeds, starts=3, max_iterations=_EM_ITERATIONS)
        starts += [(fit.labels, k) for k, fit in fits.items() if fit]
    model = kernel.CovarianceModel("EEE")
    jobs = [(rows.initialize_mixture(labels, k), model) for labels, k in starts]
    mixtures = kernel.advance_mixtures(jobs, _EM_ITERATIONS)
    bics = [
        -math.inf
        if mixture.failure
        else 2 * mixture.loglik - k * (dimension + 1) * math.log(row_count)
        for mixture, (_, k) in zip(mixtures, starts, strict=True)
    ]
    if max(bics) == -math.inf:
        return starts[0][0]
    labels = mixtures[int(np.argmax(bics))].compute_memberships().argmax(axis=1)
    return np.unique(labels, return_inverse=True)[1]


def _label_rows(mixture: Mixture) -> IntArray:
    """Return each row's likeliest component other than the background, numbered without gaps."""
    logs = mixture.log_densities[: max(mixture.component_count, 1)]
    return np.unique(logs.argmax(axis=0), return_inverse=True)[1]


def _can_whiten(space: Space) -> bool:
    row_count, dimension = space.points.shape
    is_full_rank = space.flat_variance is None and space.dimension == dimension
    return is_full_rank and dimension <= row_count / _MIN_ROW_RATIO


def _standardize_columns(values: Floats) -> Floats:
    """Return the columns that vary, each with SD 1.

    Noisy columns otherwise raise the threshold for principal components above the weak ones.
    """
    centred = centre_columns(values)
    ranges = np.ptp(centred, axis=0)
    # Dividing by the ranges first prevents underflow in the squares.
    scaled = centred[:, ranges > 0] / ranges[ranges > 0]
    return np.asarray(scaled / scaled.std(axis=0))


def find_whitened_space(values: Floats, space: Space, seed: int) -> Space | None:
    """Return the whitened space, if a shared covariance has a better BIC than round components.

    It alternates between whitening and fitting, from two partitions: the round components find
    rare clusters, and the tied mixture finds weak ones. If `space` holds principal components of
    `values`, it is replaced by those of the standardized columns.
    """
    if not _can_whiten(space):
        return None
    if space.whitened is not None:
        standardized = build_space(_standardize_columns(values), np.random.default_rng(seed))
        space = standardized if _can_whiten(standardized) else space
    row_count, dimension = space.points.shape
    if dimension < 2:
        return None
    piece_count = min(2 * math.isqrt(row_count), _MAX_PIECE_COUNT)
    round_fit, best_space = fit_mixture(space, piece_count, seed), None
    # The determinant is 1, so the likelihoods compare without a Jacobian.
    best_bic = round_fit.bic + (dimension * (dimension + 1) / 2 - 1) * math.log(row_count) / 2
    max_k = min(2 * dimension, row_count // _MIN_ROW_RATIO)
    fitted_partitions: set[bytes] = set()
    for labels in _label_rows(round_fit), fit_tied_mixture(space.points, max_k, seed):
        for _ in range(_ITERATION_COUNT):
            if (partition := pd.factorize(labels)[0].tobytes()) in fitted_partitions:
                break
            fitted_partitions.add(partition)
            whitened = replace(space, points=space.points @ compute_whitening(space.points, labels))
            mixture = fit_mixture(whitened, piece_count, seed)
            if mixture.bic > best_bic and mixture.component_count <= row_count / _MIN_ROW_RATIO:
                best_space, best_bic = whitened, mixture.bic
            labels = _label_rows(mixture)
    return best_space and replace(best_space, is_round_by_construction=True)
