"""Tells the principal components of correlated columns from those of noise."""

from collections.abc import Sequence

import numpy as np

from genekin import kernel
from genekin.plugin import Floats, IntArray
from genekin_plugins.algorithms.verdict.space import compute_principal_axes

# Below this multiple of the edge of noise, a singular value is no evidence of correlation.
_MIN_EDGE_RATIO = 1.1
_WEIGHTING_ROUNDS = 2
# A noise variance counts as at least this fraction of the median, which bounds its weight.
_MIN_NOISE_RATIO = 0.25


def _estimate_noise_edge(singular_values: Floats, shape: Sequence[int]) -> float:
    """Return the largest singular value of noise, estimated from the median one."""
    edge_ratio = kernel.compute_noise_edge(shape, "median") ** 0.5
    return float(np.median(singular_values[: min(shape)]) * edge_ratio)


def compute_singular_values(points: Floats) -> Floats:
    gram = points @ points.T if len(points) < points.shape[1] else points.T @ points
    singular_values: Floats = np.sqrt(np.linalg.eigvalsh(gram)[::-1].clip(0))
    return singular_values


def has_correlated_residuals(points: Floats, labels: IntArray) -> bool:
    """Return whether the columns of `points` are correlated within the clusters."""
    shape = len(points) - int(labels.max()) - 1, points.shape[1]
    if not min(shape):
        return False
    residuals = points - kernel.compute_cluster_means(points, labels)[labels]
    singular_values = compute_singular_values(residuals)
    return bool(singular_values[0] > _MIN_EDGE_RATIO * _estimate_noise_edge(singular_values, shape))


def _compute_noise_norms(noise_squares: Floats, total_squares: Floats) -> Floats:
    floor = max(_MIN_NOISE_RATIO * np.median(noise_squares), 1e-9 * total_squares.max())
    norms: Floats = np.sqrt(noise_squares.clip(floor))
    return norms


def _estimate_unique_squares(points: Floats) -> Floats:
    """Return each row's residual sum of squares in a ridge regression on the other rows.

    This is 1 / (G + ridge I)^-1 - ridge on the diagonal, for the rows' Gram matrix G.
    """
    squares, axes = compute_principal_axes(points)
    ridge = np.median(squares)
    leverages = (points @ axes.T) ** 2 @ (1 / (squares + ridge))
    unique_squares: Floats = ridge * leverages / (1 - leverages).clip(1e-12)
    return unique_squares


def equalize_column_noise(points: Floats) -> Floats:
    """Return `points` with each column divided by its norm outside the significant axes.

    After standardization, a column with a strong program has less noise than the others. The
    Marchenko-Pastur edge assumes equal noise.
    """
    axes = find_significant_axes(points)
    noise_squares = ((points - points @ axes.T @ axes) ** 2).sum(axis=0)
    return points / _compute_noise_norms(noise_squares, (points**2).sum(axis=0))


def find_significant_axes(points: Floats, min_edge_ratio: float = _MIN_EDGE_RATIO) -> Floats:
    """Return, in rows, the principal axes above the noise, with rows weighted by their noise.

    An axis needs a singular value above `min_edge_ratio` times the largest one of noise.
    Unweighted, a noisy row would get an axis of its own, and then a cluster.
    """
    total_squares, noise_squares = (points**2).sum(axis=1), _estimate_unique_squares(points)
    for _ in range(_WEIGHTING_ROUNDS):
        noise_norms = _compute_noise_norms(noise_squares, total_squares)
        squares, axes = compute_principal_axes(points / noise_norms[:, None])
        singular_values = np.sqrt(np.pad(squares, (0, len(points))))
        edge = _estimate_noise_edge(singular_values, (len(points) - 1, points.shape[1]))
        signal_count = (singular_values > _MIN_EDGE_RATIO * edge).sum()
        score_squares = (points @ axes[:signal_count].T) ** 2
        # The axes absorb this fraction of a row's noise. Uncorrected, a row that dominates an axis
        # would get more weight, and dominate it further.
        leverages = score_squares @ (1 / squares[:signal_count]) / noise_norms**2
        residual_squares = total_squares - score_squares.sum(axis=1)
        noise_squares = (residual_squares / (1 - leverages).clip(1e-9)).clip(0, total_squares)
    return axes[: (singular_values > min_edge_ratio * edge).sum()]
