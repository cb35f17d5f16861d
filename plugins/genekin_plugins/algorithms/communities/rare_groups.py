"""Finds separated groups with fewer rows than each row has neighbors.

Most edges of such a group lead out of it, so Leiden and the joins assign it to a large cluster.
Those edges are not mutual, since the rows of that cluster have nearer neighbors.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from genekin.plugin import Floats, IntArray, select_evenly_spaced

# The gap test has false positives for groups of three rows.
_MIN_GROUP_SIZE = 4
_MIN_CANDIDATE_SIZE = 3
# The minimum ratio of two distances from the adjacent cluster's center, along the group's
# direction: that of the group's nearest row over that of the cluster's farthest row.
_MIN_SEPARATION_RATIO = 2
# A cluster extends to at least this many median absolute deviations, which is 2.7 SDs.
_MIN_EXTENT_RATIO = 4
_MAX_CLUSTER_SAMPLE_SIZE = 3000


class _ClusterSample(NamedTuple):
    rows: IntArray
    centre: Floats
    offsets: Floats
    """The rows' points, less `centre`."""
    scatter: Floats


def find_rare_groups(points: Floats, neighbors: IntArray, labels: IntArray) -> list[IntArray]:
    """Return the rows of each small group that a gap separates from the adjacent cluster.

    `neighbors` has the indices of each row's nearest rows, and `labels` the clusters.
    """

    @cache
    def sample_cluster(label: int) -> _ClusterSample:
        rows = select_evenly_spaced(np.flatnonzero(labels == label), _MAX_CLUSTER_SAMPLE_SIZE)
        is_sampled[rows] = True
        offsets = points[rows] - (centre := points[rows].mean(axis=0))
        return _ClusterSample(rows, centre, offsets, offsets.T @ offsets)

    groups, is_sampled = [], np.zeros(len(points), bool)
    for candidate in _list_small_components(neighbors):
        adjacent_rows = np.array(
            sorted({*neighbors[candidate].ravel().tolist()} - {*candidate.tolist()})
        )
        label = int(np.bincount(labels[adjacent_rows]).argmax())
        sample, adjacent_labels = sample_cluster(label), labels[adjacent_rows]
        # The candidate may lack some rows of its group, but those are among its neighbors.
        is_added = np.where(
            adjacent_labels == label,
            ~is_sampled[adjacent_rows],
            (adjacent_labels[:, None] == labels[candidate]).any(axis=1),
        )
        removed_rows = candidate[(labels[candidate] == label) & is_sampled[candidate]]
        rows, positions = _project_rows(
            points, candidate, sample, adjacent_rows[is_added], removed_rows
        )
        count = min(neighbors.shape[1] + 1, len(positions))
        order = np.flatnonzero(positions >= np.partition(positions, -count)[-count])
        order = order[np.argsort(-positions[order], kind="stable")][:count]
        descending = positions[order[_MIN_GROUP_SIZE - 1 :]]
        # In a small cluster, the next row can be near the center without any gap.
        min_extent = _MIN_EXTENT_RATIO * np.median(np.abs(positions[len(candidate) :]))
        is_separated = descending[:-1] > _MIN_SEPARATION_RATIO * descending[1:].clip(min_extent)
        if is_separated.any():
            groups.append(rows[order[: _MIN_GROUP_SIZE + np.flatnonzero(is_separated)[-1]]])
    return groups


def _list_small_components(neighbors: IntArray) -> list[IntArray]:
    """Return the components of the graph of mutual neighbors that fit in one neighborhood."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components

    row_count, neighbor_count = neighbors.shape
    offsets = np.arange(row_count + 1) * neighbor_count
    entries = np.ones(neighbors.size, bool), np.sort(neighbors).ravel(), offsets
    directed = csr_array(entries, shape=(row_count, row_count))
    components = connected_components(directed.multiply(directed.T), directed=False)[1]
    sizes = np.bincount(components)
    rows = np.flatnonzero(((sizes >= _MIN_CANDIDATE_SIZE) & (sizes <= neighbor_count))[components])
    return [rows[components[rows] == component] for component in np.unique(components[rows])]


def _project_rows(
    points: Floats,
    candidate: IntArray,
    sample: _ClusterSample,
    added_rows: IntArray,
    removed_rows: IntArray,
) -> tuple[IntArray, Floats]:
    """Return `candidate` and the other rows, and their positions on the discriminant axis.

    The other rows are those of `sample`, with `added_rows` and without `removed_rows`.

    Each candidate is left out of its own axis, since in many dimensions it would open a gap by
    itself. The axis is Fisher's, which avoids the directions in which the other rows are elongated,
    such as that of depth. Their covariance is shrunk halfway to a sphere.
    """
    added, removed = points[added_rows] - sample.centre, points[removed_rows] - sample.centre
    count = len(sample.rows) + len(added) - len(removed)
    mean = (added.sum(axis=0) - removed.sum(axis=0)) / count
    scatter = sample.scatter + added.T @ added - removed.T @ removed - count * np.outer(mean, mean)
    scatter += np.eye(len(scatter)) * (max(scatter.diagonal().mean(), 0) or 1)
    offsets = points[candidate] - sample.centre - mean
    totals = offsets.sum(axis=0) - np.vstack([offsets, np.zeros(len(scatter))])
    axes = np.linalg.solve(scatter, totals.T).T
    axes /= np.linalg.norm(axes, axis=1, keepdims=True).clip(1e-300)
    is_retained = np.ones(len(sample.rows), bool)
    is_retained[np.searchsorted(sample.rows, removed_rows)] = False
    others = np.concatenate([(sample.offsets @ axes[-1])[is_retained], added @ axes[-1]])
    return (
        np.concatenate([candidate, sample.rows[is_retained], added_rows]),
        np.concatenate([(offsets * axes[:-1]).sum(axis=1), others - mean @ axes[-1]]),
    )
