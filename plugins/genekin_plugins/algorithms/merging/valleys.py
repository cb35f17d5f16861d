"""Merges the clusters of a fit that no valley in the density separates."""

import numpy as np

from genekin.plugin import Floats, IntArray
from genekin_plugins.algorithms.density import measure_valleys

MAX_SEPARATING_VALLEY = 0.7
"""The valley is 1 in uniform rows, and about 0.7 between two Gaussians that are 3 SDs apart."""


def merge_label_pair(labels: IntArray, target: int, source: int) -> IntArray:
    """Return consecutive labels in which cluster `source` is part of cluster `target`."""
    return np.unique(np.where(labels == source, target, labels), return_inverse=True)[1]


def merge_by_valley(points: Floats, labels: IntArray) -> IntArray:
    """Return `labels` after merging each pair without a valley, the shallowest first."""
    while labels.max():
        valleys = measure_valleys(points, labels)
        if valleys.max() <= MAX_SEPARATING_VALLEY:
            break
        first, second = np.unravel_index(valleys.argmax(), valleys.shape)
        labels = merge_label_pair(labels, int(first), int(second))
    return labels
