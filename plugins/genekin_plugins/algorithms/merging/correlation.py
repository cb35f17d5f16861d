"""Merges the clusters into which `crc` and `imm` cut a group whose columns are correlated.

Their models take each column as independent evidence. A continuous program that moves many genes
together therefore gives a cluster for each part of its range.
"""

import numpy as np

from genekin import kernel
from genekin.plugin import Floats, IntArray
from genekin_plugins.algorithms.density import measure_valleys
from genekin_plugins.algorithms.merging.valleys import merge_by_valley
from genekin_plugins.algorithms.noise_spectrum import (
    find_significant_axes,
    has_correlated_residuals,
)

MIN_ROWS = 16
"""Fewer rows cannot show whether their scores are continuous or clustered."""

MAX_DISTANT_VALLEY = 0.1
"""The valley between two Gaussians that are about 6 SDs apart."""


def has_separated_clusters(points: Floats, labels: IntArray) -> bool:
    """Return whether the density falls to nearly 0 between each pair of clusters."""
    return bool(measure_valleys(points, labels).max() <= MAX_DISTANT_VALLEY)


def merge_correlated_clusters(values: Floats, labels: IntArray) -> IntArray:
    """Return `labels` merged by their valleys, after removing the correlation within clusters."""
    points = np.nan_to_num(values - kernel.compute_column_means(values))
    if len(points) < MIN_ROWS or not labels.max() or not has_correlated_residuals(points, labels):
        return labels
    significant_axes = find_significant_axes(points)
    residuals = points - kernel.compute_cluster_means(points, labels)[labels]
    shape = len(points) - int(labels.max()) - 1, points.shape[1]
    _, singular_values, axes = np.linalg.svd(residuals, full_matrices=False)
    edge = np.median(singular_values[: min(shape)]) * kernel.compute_noise_edge(shape) ** 0.5
    is_program = singular_values > edge
    # Without noise, the edge is 0, and removing the programs would leave nothing to compare.
    reductions = (1 - edge / singular_values[is_program]) * (edge > 1e-9 * singular_values[0])
    points -= (points @ axes[is_program].T * reductions) @ axes[is_program]
    # The noise of many columns fills even a wide gap between small clusters.
    if len(significant_axes) and has_separated_clusters(points @ significant_axes.T, labels):
        return labels
    return merge_by_valley(points, labels)
