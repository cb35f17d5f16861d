"""Finds the communities of a neighbor graph, and the partitions that joining them gives."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from genekin import kernel
from genekin.plugin import AxisMetadata, BoolArray, Floats, IntArray, cached_property
from genekin_plugins.algorithms.communities.joining import Join, join_communities, select_groups
from genekin_plugins.algorithms.communities.rare_groups import find_rare_groups
from genekin_plugins.algorithms.communities.trajectories import join_segments
from genekin_plugins.algorithms.density import measure_valleys
from genekin_plugins.algorithms.verdict.levels import find_families
from genekin_plugins.algorithms.verdict.mixture import merge_best_pairs

MAX_VALLEY = 0.75
# Join scores. The default is in the middle of the range that suits labeled cells: docs/cells.md.
_DEFAULT_SCORE = 0.25
_FINE_SCORE, _COARSE_SCORE = 3 * _DEFAULT_SCORE, _DEFAULT_SCORE / 10
_ROWS_PER_NEIGHBOR, _MIN_NEIGHBORS = 5, 3
_MAX_VALLEY_ROWS_PER_COMMUNITY = 1000
_MIN_DEPTH_RANGE = 0.01


@dataclass(frozen=True, eq=False)
class CommunityHierarchy:
    """Leiden's communities. A partition is given as the group of each community."""

    points: Floats
    graph: Any
    labels: IntArray
    joins: list[Join]
    is_rare: BoolArray
    """The mask of the communities that `find_rare_groups` separated."""

    @cached_property
    def sample(self) -> IntArray:
        """The rows that estimate the valleys: evenly spaced, and few of a large community."""
        strides = -(-np.bincount(self.labels) // _MAX_VALLEY_ROWS_PER_COMMUNITY)
        order = np.argsort(self.labels, kind="stable")
        sorted_labels = self.labels[order]
        ranks = np.arange(len(order)) - np.searchsorted(sorted_labels, sorted_labels)
        return np.asarray(order[ranks % strides[sorted_labels] == 0])

    @cached_property
    def score_cut(self) -> IntArray:
        """The groups that differ by more than depth or a detail, also without a valley."""
        return select_groups(self.joins, _DEFAULT_SCORE)

    @cached_property
    def clusters(self) -> IntArray:
        """The groups of `score_cut` that valleys in the density separate."""
        groups = self._join_without_valley(self.score_cut)
        valleys = self._measure_valleys(groups)
        return join_segments(self.points, groups[self.labels], valleys)[groups]

    @cached_property
    def default_cut(self) -> IntArray:
        return self.clusters if self.clusters.max() else self.score_cut

    def _measure_valleys(self, groups: IntArray) -> Floats:
        # A rare group has passed the test of a gap, and has too few rows for a density.
        is_common = np.bincount(groups, ~self.is_rare) > 0
        valleys = measure_valleys(self.points[self.sample], groups[self.labels[self.sample]])
        return valleys * np.outer(is_common, is_common)

    def _join_without_valley(self, groups: IntArray) -> IntArray:
        while groups.max():
            merged = merge_best_pairs(self._measure_valleys(groups) - MAX_VALLEY, mutual=True)
            if merged is None:
                break
            groups = merged[groups]
        return groups

    def list_levels(self) -> dict[int, IntArray]:
        """Return the supported partitions by k, from coarse to fine."""
        default_k = int(self.default_cut.max()) + 1
        if not self.clusters.max():
            return {default_k: self.default_cut}
        centres = kernel.compute_cluster_means(self.points, self.clusters[self.labels])
        coarser = [family[self.clusters] for family in find_families(centres)]
        coarser.insert(0, select_groups(self.joins, _COARSE_SCORE))
        finer = self._join_without_valley(select_groups(self.joins, _FINE_SCORE))
        levels = {int(groups.max()) + 1: groups for groups in coarser}
        levels = {k: groups for k, groups in levels.items() if 1 < k < default_k}
        if finer.max() >= default_k:
            levels[int(finer.max()) + 1] = finer
        return dict(sorted((levels | {default_k: self.clusters}).items()))


def get_log_depths(cells: AxisMetadata) -> Floats:
    """Return the log of the total counts or, if those were equalized before, of the genes."""
    for field in "depth", "detected_genes":
        depths = cells.get(field)
        if depths is not None and np.ptp(depths) > _MIN_DEPTH_RANGE * depths.max():
            return np.asarray(np.log1p(depths))
    return np.zeros(len(cells.ids))


def find_communities(
    points: Floats, log_depths: Floats, max_neighbor_count: int, seed: int
) -> CommunityHierarchy:
    """Run Leiden at resolution 1, which cuts finer than most cell types, and score the joins."""
    neighbor_count = min(max_neighbor_count, max(len(points) // _ROWS_PER_NEIGHBOR, _MIN_NEIGHBORS))
    neighbors = kernel.find_neighbors(points, neighbor_count, seed=seed).indices
    graph = kernel.build_neighbor_graph(neighbors)
    labels = kernel.run_leiden(graph, 1, seed).labels
    joins, community_count = join_communities(points, graph, labels, log_depths), labels.max() + 1
    rare_groups = find_rare_groups(points, neighbors, select_groups(joins, _DEFAULT_SCORE)[labels])
    if not rare_groups:
        return CommunityHierarchy(points, graph, labels, joins, np.zeros(community_count, bool))
    for label, rows in enumerate(rare_groups, community_count):
        # The rest of a community that mostly consists of the group would be left as a fragment.
        is_covered = 2 * np.bincount(labels[rows], minlength=label) > np.bincount(
            labels, minlength=label
        )
        labels = np.where(is_covered[labels], label, labels)
        labels[rows] = label
    used_labels, labels = np.unique(labels, return_inverse=True)
    is_rare = used_labels >= community_count
    joins = join_communities(points, graph, labels, log_depths, is_rare)
    return CommunityHierarchy(points, graph, labels, joins, is_rare)
