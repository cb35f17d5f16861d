"""Merges the clusters into which `two_way` divides groups whose effects vary continuously.

The model gives all genes of a cluster the same effects. A group whose genes differ in amplitude, or
follow a continuous program too, therefore becomes many clusters.
"""

import numpy as np

from genekin import kernel
from genekin.plugin import Floats, IntArray
from genekin_plugins.algorithms.merging.mixture import (
    MAX_COMPONENT_COUNT,
    compute_scores,
    merge_by_mixture,
)
from genekin_plugins.algorithms.merging.tails import merge_into_modes
from genekin_plugins.algorithms.merging.unimodal import merge_unimodal_pairs, whiten_within_clusters

# With more modes than this fraction of the clusters, the model fits, and it separates overlapping
# clusters better than their density does.
_MAX_MODE_FRACTION = 0.5
# Modes that explain less of what the clusters explain are outliers, or groups that overlap.
_MIN_EXPLAINED_FRACTION = 0.5
# The other genes may be outliers beside the continuum.
_MIN_CONTINUUM_FRACTION = 0.9


def merge_gene_clusters(
    residuals: Floats,
    sample_weights: IntArray,
    gene_labels: IntArray,
    sample_labels: IntArray | None,
) -> tuple[IntArray, list[str]]:
    """Return the groups that the clusters divide, and a warning if the genes may be a continuum.

    `residuals` has genes in rows, and no gene or sample effects. `sample_labels` are those of the
    block form.
    """
    if sample_labels is None:
        sample_labels = np.arange(len(sample_weights))
    points = _average_columns(residuals, sample_weights, sample_labels)
    modes = merge_into_modes(points, gene_labels)
    mode_count, cluster_count = modes.max() + 1, gene_labels.max() + 1
    if mode_count >= _MAX_MODE_FRACTION * cluster_count:
        return gene_labels, []
    # The valleys also merge groups that overlap, which a mixture can separate.
    is_within_limit = mode_count < _MAX_MODE_FRACTION * MAX_COMPONENT_COUNT
    groups = merge_by_mixture(points, gene_labels) if is_within_limit else modes
    mode_squares, cluster_squares = (
        np.bincount(labels) @ (kernel.compute_cluster_means(points, labels) ** 2).sum(axis=1)
        for labels in (modes, gene_labels)
    )
    if mode_squares >= _MIN_EXPLAINED_FRACTION * cluster_squares:
        return groups, []
    if groups.max() < gene_labels.max() and _is_continuum(points, groups):
        return gene_labels, [
            f"the {cluster_count} gene clusters divide a continuum, and are no separate groups. "
            "Set k to get fewer"
        ]
    return groups, [f"the {groups.max() + 1} gene clusters overlap, and may divide a continuum"]


def _is_continuum(points: Floats, groups: IntArray) -> bool:
    """Return whether nearly all rows are in groups that together fit a unimodal distribution."""
    scores = compute_scores(points, groups)
    labels = merge_unimodal_pairs(lambda labels: whiten_within_clusters(scores, labels, 1), groups)
    return bool(np.bincount(labels).max() >= _MIN_CONTINUUM_FRACTION * len(labels))


def _average_columns(values: Floats, weights: IntArray, labels: IntArray) -> Floats:
    """Return the centered rows' means in each cluster of columns, with equal noise variances."""
    totals = np.bincount(labels, weights)
    observed_weights = np.where(np.isnan(values), np.nan, weights).T
    means = kernel.compute_cluster_means(values.T * observed_weights, labels)
    means = np.nan_to_num(means / kernel.compute_cluster_means(observed_weights, labels)).T
    means -= (means @ totals / totals.sum())[:, None]
    return np.ascontiguousarray(means * np.sqrt(totals / weights.mean()))
