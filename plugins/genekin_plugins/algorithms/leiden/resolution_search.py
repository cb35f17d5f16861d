"""Searches for the resolution at which Leiden gives k communities."""

import math
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from genekin import kernel
from genekin.plugin import IntArray

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# The search runs on a fine partition that has at least this many communities for each cluster.
_MIN_FINE_COMMUNITIES_PER_CLUSTER = 3
_FIRST_FINE_RESOLUTION, _FINE_RESOLUTION_FACTOR = 2.0, 4.0
_MIN_RESOLUTION, _BISECTION_COUNT = 1e-12, 12


class ResolutionSearch:
    """Partitions one graph at several k, which share their fine partitions."""

    def __init__(self, graph: "csr_array", seed: int) -> None:
        self._graph, self._seed = graph, seed
        self._fine_partitions: dict[float, tuple[IntArray, csr_array]] = {}

    def find_partition(self, k: int) -> tuple[IntArray, float]:
        """Return the labels of k connected communities, and their resolution.

        If the graph has more than k connected components, it returns those, at resolution 0.
        """
        fine_labels, coarse_graph, max_resolution = self._get_fine_partition(k)
        components = kernel.run_leiden(coarse_graph, 0, self._seed).labels
        if components.max() + 1 >= k:
            return components[fine_labels], 0.0
        coarse_labels, resolution = _bisect_resolution(coarse_graph, k, max_resolution, self._seed)
        labels = coarse_labels[fine_labels]
        # Single nodes can still move across the boundaries of the fine communities.
        refined_labels = kernel.run_leiden(self._graph, resolution, self._seed, labels).labels
        if refined_labels.max() + 1 >= k:
            labels = refined_labels
        return _merge_adjacent_communities(self._graph, labels, k, resolution), resolution

    def _get_fine_partition(self, k: int) -> tuple[IntArray, "csr_array", float]:
        """Return the labels, aggregated graph and resolution of a partition much finer than k."""
        min_count = min(_MIN_FINE_COMMUNITIES_PER_CLUSTER * k, self._graph.shape[0])
        resolution = _FIRST_FINE_RESOLUTION
        while True:
            if resolution not in self._fine_partitions:
                labels, _ = kernel.run_leiden(self._graph, resolution, self._seed, max_iterations=1)
                coarse_graph = kernel.aggregate_graph(self._graph, labels)
                self._fine_partitions[resolution] = labels, coarse_graph
            labels, coarse_graph = self._fine_partitions[resolution]
            if coarse_graph.shape[0] >= min_count:
                return labels, coarse_graph, resolution
            resolution *= _FINE_RESOLUTION_FACTOR


def _bisect_resolution(
    graph: "csr_array", k: int, max_resolution: float, seed: int
) -> tuple[IntArray, float]:
    """Return the partition in the middle of the resolutions that give k, on a logarithmic scale.

    If the community count skips k, it returns the first partition with more communities.
    """

    @cache
    def compute_labels(resolution: float) -> IntArray:
        if resolution == max_resolution:
            return np.arange(graph.shape[0], dtype=np.int32)
        return kernel.run_leiden(graph, resolution, seed).labels

    def find_min_resolution(min_count: int) -> float:
        low, high = _MIN_RESOLUTION, max_resolution
        for _ in range(_BISECTION_COUNT):
            middle = math.sqrt(low * high)
            reaches_min_count = compute_labels(middle).max() + 1 >= min_count
            low, high = (low, middle) if reaches_min_count else (middle, high)
        return high

    lower_end = find_min_resolution(k)
    middle = math.sqrt(lower_end * find_min_resolution(k + 1))
    # The count is not strictly monotonic in the resolution.
    resolution = middle if compute_labels(middle).max() + 1 == k else lower_end
    return compute_labels(resolution), resolution


def _merge_adjacent_communities(
    graph: "csr_array", labels: IntArray, k: int, resolution: float
) -> IntArray:
    """Merge the adjacent pair that loses the least modularity, until k communities remain."""
    merged_labels = labels
    for community_count in range(labels.max() + 1, k, -1):
        graph = kernel.aggregate_graph(graph, merged_labels)
        edges, degrees = graph.tocoo(), graph.sum(axis=1, dtype=float)
        gains = edges.data - resolution * degrees[edges.row] * degrees[edges.col] / degrees.sum()
        best_edge = np.argmax(np.where(edges.row < edges.col, gains, -np.inf))
        retained, removed = edges.row[best_edge], edges.col[best_edge]
        merged_labels = np.arange(community_count, dtype=np.int32)
        merged_labels[removed] = retained
        merged_labels[removed + 1 :] -= 1
        labels = merged_labels[labels]
    return labels
