"""Finds the clusters of droplets that each hold a cell of two other clusters."""

import numpy as np

from genekin import kernel
from genekin.plugin import BoolArray, Floats, IntArray
from genekin_plugins.algorithms.density import compute_squared_distances

# Both are fractions of the distance between the parents. On a log scale, the sum of two types lies
# about 0.25 from their midpoint, and an unrelated type about 0.87.
_MAX_POSITION_ERROR, _MAX_DISTANCE_FROM_LINE = 0.25, 0.35
# Doublets have the sum of their parents' depths. A cell state between two types has about half.
_MIN_DEPTH_RATIO = 0.75
# The fraction of doublets among all droplets that the size of a cluster may imply.
_MAX_DOUBLET_RATE = 0.3


def find_doublets(points: Floats, labels: IntArray, log_depths: Floats) -> BoolArray:
    """Return the mask of the rows whose cluster is the sum of two others, its parents.

    Such a cluster lies between the parents, has their combined depth, and is as small as random
    pairing predicts. Equal `log_depths` therefore give no doublets.
    """
    sizes = np.bincount(labels)
    squares = compute_squared_distances(kernel.compute_cluster_means(points, labels))
    depths = np.exp(np.bincount(labels, log_depths) / sizes)
    first, second = np.triu_indices(len(sizes), 1)
    # The arrays below have a row for each cluster, and a column for each pair of parents.
    parent_squares = squares[first, second].clip(1e-300)
    positions = 0.5 + (squares[:, first] - squares[:, second]) / (2 * parent_squares)
    line_squares = squares[:, first] / parent_squares - positions**2
    max_sizes = _MAX_DOUBLET_RATE * 2 * sizes[first] * sizes[second] / len(labels)
    is_sum = (
        (np.abs(positions - 0.5) <= _MAX_POSITION_ERROR)
        & (line_squares <= _MAX_DISTANCE_FROM_LINE**2)
        & (depths[:, None] >= _MIN_DEPTH_RATIO * (depths[first] + depths[second]))
        & (depths[:, None] > np.maximum(depths[first], depths[second]))
        & (sizes[:, None] <= max_sizes)
    )
    return np.asarray(is_sum.any(axis=1)[labels])
