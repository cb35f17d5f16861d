"""Measures the density between the centers of clusters."""

import numpy as np

from genekin import kernel
from genekin.plugin import Floats, IntArray

# The SD of the Gaussian kernel, as a fraction of the distance between two centers.
_BANDWIDTH = 0.12


def compute_squared_distances(centres: Floats) -> Floats:
    gram = centres @ centres.T
    squares: Floats = (np.add.outer(gram.diagonal(), gram.diagonal()) - 2 * gram).clip(0)
    return squares


def measure_valleys(points: Floats, labels: IntArray) -> Floats:
    """Return, for each pair of clusters, the density between them over that at their centers.

    The rows of both are projected on the line through the centers, and each cluster has the same
    weight. Uniform rows give 1, and well separated clusters 0. A row is left out of its own
    center, since in many dimensions that alone would open a gap.
    """
    centres, sizes = kernel.compute_cluster_means(points, labels), np.bincount(labels)
    residuals = points - centres[labels]
    squares = np.einsum("ij,ij->i", residuals, residuals)[:, None]
    products = residuals @ centres.T
    products -= np.take_along_axis(products, labels[:, None], axis=1)
    shift = 1 / (sizes - 1).clip(1)[labels, None]
    lengths = compute_squared_distances(centres)[labels] + shift * (2 * products + shift * squares)
    positions = (1 + shift) * (products + shift * squares) / lengths.clip(1e-300)
    # The trough lies nearer to the tighter cluster.
    variances = kernel.compute_cluster_means(squares, labels)[:, 0]
    sds = np.sqrt((sizes * variances + 5 * squares.mean()) / (sizes + 5)) + 1e-150
    troughs = sds[:, None] / np.add.outer(sds, sds)

    def estimate_density(offsets: Floats) -> Floats:
        return kernel.compute_cluster_means(
            np.exp(-0.5 * (offsets / _BANDWIDTH).clip(-8, 8) ** 2), labels
        )

    ratios = estimate_density(positions - troughs[labels]) / estimate_density(positions)
    valleys: Floats = ratios + ratios.T
    np.fill_diagonal(valleys, 0)
    return valleys
