"""Merges the clusters that lie in the tail of a larger one.

`measure_valleys` gives two clusters the same weight, so a tail can show a valley although the
density of the rows falls all the way.
"""

import numpy as np

from genekin import kernel
from genekin.plugin import Floats, IntArray
from genekin_plugins.algorithms.merging.valleys import (
    MAX_SEPARATING_VALLEY,
    merge_by_valley,
    merge_label_pair,
)

# Both are fractions of the distance from the larger cluster's center to the smaller one's.
_BANDWIDTH, _POSITIONS = 0.12, np.linspace(0.5, 1, 6)


def merge_into_modes(points: Floats, labels: IntArray) -> IntArray:
    """Return `labels` after merging each cluster that is no separate mode of the density."""
    labels = merge_by_valley(points, labels)
    while pair := _find_tail(points, labels):
        labels = merge_label_pair(labels, target=pair[1], source=pair[0])
    return labels


def _find_tail(points: Floats, labels: IntArray) -> tuple[int, int] | None:
    """Return the smallest cluster with no dip in the density toward a larger one, and that one."""
    centres = kernel.compute_cluster_means(points, labels)
    order = np.argsort(np.bincount(labels), kind="stable")
    for rank, small in enumerate(order[:-1]):
        larger = order[rank + 1 :]
        squared_distances = ((centres - centres[small]) ** 2).sum(axis=1).clip(1e-300)
        for large in larger[squared_distances[larger].argsort()]:
            rows = points[(labels == small) | (labels == large)] - centres[large]
            positions = rows @ (centres[small] - centres[large]) / squared_distances[large]
            offsets = (positions[:, None] - _POSITIONS) / _BANDWIDTH
            densities = np.exp(-0.5 * offsets.clip(-8, 8) ** 2).sum(axis=0)
            if densities.min() > MAX_SEPARATING_VALLEY * densities[-1]:
                return int(small), int(large)
    return None
