"""Cluster the rows' nearest-neighbor graph with the Leiden algorithm."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field

from genekin import kernel
from genekin.plugin import (
    Algorithm,
    Fit,
    Floats,
    IntArray,
    Matrix,
    MetricName,
    Need,
    NoFit,
    Settings,
    distances,
)
from genekin.plugin import Dataset as Dataset
from genekin.plugin import InputError as InputError
from genekin.plugin import is_precomputed as is_precomputed
from genekin_plugins.algorithms.kmeans import reject_k_above_distinct_rows
from genekin_plugins.algorithms.leiden.merging import merge_communities
from genekin_plugins.algorithms.leiden.resolution_search import ResolutionSearch

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_DEFAULT_RESOLUTION, _DEFAULT_NEIGHBOR_COUNT = 0.3, 15
# Identical rows are within this distance under every built-in metric, despite rounding.
_MAX_DUPLICATE_DISTANCE = 1e-12
# A neighbor takes 12 bytes in the search, 16 in the graph and up to 24 in its aggregations.
_BYTES_PER_NEIGHBOR, _BYTES_PER_ROW = 44, 150


class Leiden(Settings):
    metric: MetricName = "euclidean"
    """The distance by which neighbors are found."""
    neighbors: int | None = Field(None, ge=1, le=1000)
    """The number of nearest neighbors of each row. By default 15, or the square root of the row
    count if that is lower."""
    resolution: float | None = Field(None, ge=0, le=1e9)
    """Instead of k: higher values give more clusters. With neither, it is 0.3, and adjacent
    communities are then merged unless a valley in the density separates them."""


def fit(
    data: Matrix,
    settings: Leiden,
    ks: Sequence[int | None],
    rng_for: Callable[[int | None], np.random.Generator],
) -> list[Fit | NoFit]:
    if len(data.values) == 1:
        return [Fit(np.zeros(1, np.int32)) for _ in ks]
    # All k share one graph and one seed, so a fit does not depend on the other requested k.
    seed = int(rng_for(None).integers(2**63))
    neighbor_count = _get_neighbor_count(settings, len(data.values))
    graph, node_of_row, recall = _build_graph(data, settings.metric, neighbor_count, seed)
    node_count = int(node_of_row.max()) + 1
    merged = graph if node_count == len(node_of_row) else kernel.aggregate_graph(graph, node_of_row)
    search = ResolutionSearch(merged, seed)

    def fit_single_k(k: int | None) -> Fit | NoFit:
        if k is None:
            resolution = _DEFAULT_RESOLUTION if settings.resolution is None else settings.resolution
            node_labels = kernel.run_leiden(merged, resolution, seed).labels
        elif k > node_count:
            return reject_k_above_distinct_rows(k)
        else:
            node_labels, resolution = search.find_partition(k)
        labels, notes = node_labels[node_of_row], []
        if k is None and settings.resolution is None:
            labels = merge_communities(data, settings.metric, graph, labels)
        if k is not None and (component_count := labels.max() + 1) > k:
            labels = _join_components(data, settings.metric, graph, labels, k)
            notes = [
                f"the neighbor graph has {component_count:,} disconnected components, so the "
                "nearest were joined by average linkage"
            ] * (k > 1)
        internal_degrees, degrees = kernel.compute_node_degrees(graph, labels)
        cluster_fractions = np.bincount(labels, degrees) / degrees.sum()
        modularity = internal_degrees.sum() / degrees.sum() - np.sum(cluster_fractions**2)
        return Fit(
            labels,
            confidence=internal_degrees / degrees,
            scores={"modularity": float(modularity)},
            details={"resolution": resolution, "neighbors": neighbor_count, "recall": recall},
            notes=notes,
        )

    return [fit_single_k(k) for k in ks]


def _get_neighbor_count(settings: Leiden, row_count: int) -> int:
    # With few rows, 15 neighbors would join every row to most others.
    default_count = min(_DEFAULT_NEIGHBOR_COUNT, math.isqrt(row_count))
    return max(1, min(settings.neighbors or default_count, row_count - 1))


def _build_graph(
    data: Matrix, metric: str, neighbor_count: int, seed: int
) -> tuple["csr_array", IntArray, float]:
    """Return the graph of the rows, each row's index among the distinct rows, and the recall."""
    indices, neighbor_distances, recall = kernel.find_neighbors(
        distances(data, metric), neighbor_count, seed=seed
    )
    if len(isolated_rows := np.flatnonzero(indices[:, 0] < 0)):
        row = int(isolated_rows[0])
        raise kernel.UndefinedDistanceError(
            f"row {row} has no defined distance to another row", [row, int(row == 0)]
        )
    node_of_row = _index_distinct_rows(data.values, neighbor_distances[:, 0])
    del neighbor_distances
    return kernel.build_neighbor_graph(indices), node_of_row, recall


def _index_distinct_rows(values: Floats, nearest_distances: Floats) -> IntArray:
    """Give identical rows one index, so that no partition can separate them."""
    first_copies = np.arange(len(values))
    candidates = np.flatnonzero(nearest_distances <= _MAX_DUPLICATE_DISTANCE)
    # As bytes, so that a row is one sort key. Adding 0.0 turns -0.0 into 0.0.
    keys = np.add(values[candidates], 0.0, order="C").view(f"V{values[0].nbytes}").ravel()
    _, first_indices, inverse = np.unique(keys, return_index=True, return_inverse=True)
    first_copies[candidates] = candidates[first_indices[inverse]]
    node_indices: IntArray = np.cumsum(first_copies == np.arange(len(values)), dtype=np.int32) - 1
    return node_indices[first_copies]


def _join_components(
    data: Matrix, metric: str, graph: "csr_array", labels: IntArray, k: int
) -> IntArray:
    """Reduce the components in `labels` to k, by average linkage of their highest-degree rows."""
    order = np.argsort(-graph.sum(axis=1), kind="stable")
    representatives = np.sort(order[np.unique(labels[order], return_index=True)[1]])
    row_distances = distances(data.take(representatives), metric).with_undefined_as_largest()
    cluster_of_component = np.empty(len(representatives), np.int32)
    cluster_of_component[labels[representatives]] = kernel.cut_tree(
        row_distances.build_linkage("average"), k
    )
    return cluster_of_component[labels]


def predict(data: Matrix, settings: Leiden, fitted: Fit, training_data: Matrix) -> Fit:
    """Assign each row by a vote of its nearest training rows; the j-th has a weight of 1 / j."""
    if is_precomputed(settings.metric):
        raise InputError("leiden cannot assign new rows with `metric: precomputed`")
    combined = Dataset.of(np.vstack([training_data.values, data.values]))
    shared_cells = training_data.cells.keys() & data.cells.keys()
    cells = {
        name: np.vstack([training_data.cells[name], data.cells[name]]) for name in shared_cells
    }
    indices, neighbor_distances, _ = kernel.find_neighbors(
        distances(replace(combined, cells=cells), settings.metric),
        _get_neighbor_count(settings, len(training_data.values)),
        min_recall=1,
        reference_count=len(training_data.values),
    )
    neighbor_labels = np.where(indices >= 0, fitted.labels[indices], -1)
    weights = (indices >= 0) / np.arange(1, indices.shape[1] + 1)
    votes = np.column_stack(
        [(weights * (neighbor_labels == column[:, None])).sum(1) for column in neighbor_labels.T]
    )
    # A copy of a training row gets that row's label.
    best_neighbors = np.where(neighbor_distances[:, 0] == 0, 0, votes.argmax(axis=1))
    rows, totals = np.arange(len(votes)), weights.sum(axis=1)
    confidence = votes[rows, best_neighbors] / np.where(totals > 0, totals, np.nan)
    return Fit(neighbor_labels[rows, best_neighbors], confidence=confidence)


def estimate_memory(data: Matrix, settings: Leiden, _: Sequence[int]) -> Need:
    row_count = len(data.values)
    row_bytes = _BYTES_PER_ROW + _BYTES_PER_NEIGHBOR * _get_neighbor_count(settings, row_count)
    return Need(row_count * row_bytes, "Lower `neighbors`, or keep fewer rows.")


PLUGIN = Algorithm(
    "leiden",
    fit,
    Leiden,
    k="optional",
    instead_of_k="resolution",
    every_k=True,
    each_k_alone=True,
    missing=True,
    sort_rows=True,
    memory=estimate_memory,
    predict=predict,
    needs_training_data=True,
    title="Leiden",
    summary="Finds communities in the graph of nearest neighbors; suits many rows, such as cells.",
    cite=["Traag, Waltman and van Eck 2019, Scientific Reports 9:5233"],
)
