"""Merges adjacent communities that have no valley in the density between them.

At a fixed resolution, modularity cuts any cluster whose graph has a long diameter: one of few
columns, or of many rows. Only distances are used, so every metric is supported.
"""

from functools import cache
from heapq import nlargest
from typing import TYPE_CHECKING

import numpy as np

from genekin import kernel
from genekin.plugin import Floats, IntArray, Matrix, select_evenly_spaced, stop_if_asked
from genekin_plugins.algorithms.consensus.resampling import compute_squared_distances
from genekin_plugins.algorithms.density import measure_valleys
from genekin_plugins.algorithms.merging.valleys import MAX_SEPARATING_VALLEY

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_MAX_SAMPLE_SIZE = 200
# The test of each community against this many adjacent ones keeps the time linear in their number.
_MAX_TESTED_NEIGHBORS = 3
# Geodesic distances are measured from this many rows of each side, through this many neighbors.
_LANDMARK_COUNT, _GEODESIC_NEIGHBOR_COUNT = 16, 10


def merge_communities(data: Matrix, metric: str, graph: "csr_array", labels: IntArray) -> IntArray:
    """Return `labels` with adjacent groups merged, along the heaviest edges first.

    Each test compares the groups merged so far. A test of the original communities would chain two
    clusters through a community that lies in the valley between them.
    """
    pairs = _list_adjacent_pairs(kernel.aggregate_graph(graph, labels))
    groups = np.arange(labels.max() + 1)

    @cache
    def is_separated(*community_sets: tuple[int, ...]) -> bool:
        first, second = (
            select_evenly_spaced(np.flatnonzero(np.isin(labels, communities)), _MAX_SAMPLE_SIZE)
            for communities in community_sets
        )
        return _has_valley(data, metric, first, second)

    has_merged = True
    while has_merged:
        has_merged = False
        for pair in pairs:
            stop_if_asked()
            first, second = sorted(groups[list(pair)])
            community_sets = (tuple(np.flatnonzero(groups == group)) for group in (first, second))
            if first != second and not is_separated(*community_sets):
                groups[groups == second], has_merged = first, True
    return np.unique(groups, return_inverse=True)[1][labels]


def _list_adjacent_pairs(graph: "csr_array") -> list[tuple[int, int]]:
    """Return the pairs of nodes that each node's heaviest edges connect, by descending weight."""
    weights: dict[tuple[int, int], float] = {}
    for node in range(graph.shape[0]):
        entries = slice(*graph.indptr[node : node + 2])
        edges = zip(graph.data[entries].tolist(), graph.indices[entries].tolist(), strict=True)
        heaviest = nlargest(_MAX_TESTED_NEIGHBORS, (edge for edge in edges if edge[1] != node))
        weights |= {(min(node, other), max(node, other)): weight for weight, other in heaviest}
    return sorted(weights, key=lambda pair: -weights[pair])


def _has_valley(data: Matrix, metric: str, first: IntArray, second: IntArray) -> bool:
    """Return whether a valley separates the rows `first` and `second`, on every route tested.

    The straight line between two parts of a curved cluster leaves the cluster. Geodesic distances
    follow the curve (Tenenbaum, de Silva and Langford 2000).
    """
    rows = np.sort(np.concatenate([first, second]))
    sides = np.isin(rows, second).astype(np.int32)
    squares = compute_squared_distances(data.take(rows), metric)
    squares /= squares.max() or 1
    if _measure_valley(squares, sides, np.arange(len(rows))) > MAX_SEPARATING_VALLEY:
        return False
    landmarks = np.concatenate(
        [select_evenly_spaced(np.flatnonzero(sides == side), _LANDMARK_COUNT) for side in (0, 1)]
    )
    geodesics = _compute_geodesic_distances(squares, landmarks)
    if np.isinf(geodesics).any():
        return True
    return _measure_valley(geodesics**2, sides, landmarks) <= MAX_SEPARATING_VALLEY


def _compute_geodesic_distances(squares: Floats, landmarks: IntArray) -> Floats:
    """Return rows x landmarks: the shortest paths in the neighbor graph of squared distances."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import dijkstra

    count = min(_GEODESIC_NEIGHBOR_COUNT, len(squares) - 1)
    radii = np.partition(squares, count, axis=1)[:, count, None]
    sources, targets = np.nonzero(squares <= radii)
    lengths = np.sqrt(squares[sources, targets].clip(0))
    graph = csr_array((lengths, (sources, targets)), shape=squares.shape)
    return np.asarray(dijkstra(graph, directed=False, indices=landmarks).T)


def _measure_valley(squares: Floats, sides: IntArray, landmarks: IntArray) -> float:
    """Return the valley between `sides`, from each row's squared distances to the `landmarks`."""
    # The difference between a row's mean squared distances to the two sides is linear in its
    # projection on the line through their centers. The row itself is excluded from its side.
    is_member = sides[landmarks, None] == [0, 1]
    counts = np.tile(is_member.sum(axis=0), (len(sides), 1))
    counts[landmarks] -= is_member
    means = squares @ is_member / counts.clip(1)
    return float(measure_valleys(np.diff(means, axis=1), sides)[0, 1])
