"""Cuts a tree by the shape of its branches (Langfelder, Zhang and Horvath 2008)."""

import math
from dataclasses import dataclass, field

import numpy as np

from genekin.errors import InputError
from genekin.kernel.distances import Distances
from genekin.kernel.trees import get_leaf_order
from genekin.runtime.arrays import Floats, IntArray
from genekin.runtime.parallel import stop_if_asked

_MAX_RELATIVE_SCATTERS = (0.64, 0.73, 0.82, 0.91, 0.95)
"""By `deep_split`: the maximum core scatter, on a scale from the reference to the cut height."""
_REFERENCE_QUANTILE = 0.05
_DEFAULT_RELATIVE_HEIGHT = 0.99


@dataclass(eq=False)
class _Branch:
    """A subtree. It is basic if it has no `candidates`, and otherwise composite."""

    rows: list[int]
    """Of a basic branch: its rows, in the order in which they joined."""
    size: int
    candidates: list["_Branch"] = field(default_factory=list)
    """Of a composite branch: the basic branches below it that qualified as clusters."""
    attach_height: float | None = None
    is_absorbed: bool = False
    label: int = -1


@dataclass(frozen=True)
class _Criteria:
    """The conditions under which a basic branch is a cluster."""

    distances: Distances
    min_size: int
    reference_height: float
    max_scatter: float
    min_gap: float

    def has_cluster_shape(self, branch: _Branch, attach_height: float) -> bool:
        """Return whether the core of `branch` is tight, and far enough below `attach_height`."""
        base_size = self.min_size / 2 + 1
        core = branch.rows[: int(base_size + math.sqrt(max(branch.size - base_size, 0)))]
        scatter = self.distances.compute_submatrix(core).sum() / (len(core) * (len(core) - 1))
        return bool(scatter < self.max_scatter and attach_height - scatter > self.min_gap)

    def should_absorb(self, branch: _Branch, height: float) -> bool:
        """Return whether `branch` is basic, and fails as a cluster when it merges at `height`."""
        return not branch.candidates and (
            branch.size < self.min_size
            or height < self.reference_height
            or not self.has_cluster_shape(branch, height)
        )


@dataclass
class _Branches:
    """The result of applying a tree's merges."""

    basic: list[_Branch] = field(default_factory=list)
    """All basic branches, in order of creation."""
    unassigned: dict[_Branch, list[int]] = field(default_factory=dict)
    """The rows that joined each composite branch."""


def cut_dynamic(
    tree: Floats,
    distances: Distances,
    *,
    min_size: int = 20,
    deep_split: int = 2,
    max_height: float | None = None,
    assign_remaining: bool = True,
) -> IntArray:
    """Apply the dynamic hybrid cut, which selects a height for each branch.

    A branch is a cluster if it has enough rows, its core (the rows that joined first) is tight, and
    the core lies well below the height at which the branch joins the rest.

    Parameters
    ----------
    tree : ndarray, shape (row_count - 1, 4)
        A linkage matrix.
    distances : Distances
        The distances from which `tree` was built.
    min_size : int, default 20
        The minimum number of rows in a cluster.
    deep_split : int, default 2
        From 0 to 4. Higher values give more and smaller clusters.
    max_height : float, optional
        Merges above it are ignored. By default, 99% of the way from the 5th percentile of the
        merge heights to their maximum.
    assign_remaining : bool, default True
        Whether the other rows below `max_height` join the nearest cluster on their branch.

    Returns
    -------
    ndarray of int, shape (row_count,)
        The labels, with -1 for a row in no cluster.

    Raises
    ------
    InputError
        If `tree` is invalid or does not match `distances`, or a parameter is out of range.
    """
    row_count = len(get_leaf_order(tree))
    if row_count != distances.row_count:
        raise InputError(
            f"tree has {row_count} leaves, but distances has {distances.row_count} rows"
        )
    if min_size < 2 or deep_split not in range(len(_MAX_RELATIVE_SCATTERS)):
        raise InputError(
            f"min_size must be at least 2 and deep_split 0 to 4, got {min_size} and {deep_split}"
        )
    labels = np.full(row_count, -1)
    if row_count <= min_size:
        return labels
    heights = _compute_monotonic_heights(tree)
    reference = np.sort(heights)[max(round(len(heights) * _REFERENCE_QUANTILE), 1) - 1]
    if max_height is None:
        max_height = reference + _DEFAULT_RELATIVE_HEIGHT * (heights.max() - reference)
    cut_height = min(max_height, float(heights.max()))
    relative_scatter, height_range = _MAX_RELATIVE_SCATTERS[deep_split], cut_height - reference
    criteria = _Criteria(
        distances,
        min_size,
        reference,
        max_scatter=reference + relative_scatter * height_range,
        min_gap=0.75 * (1 - relative_scatter) * height_range,
    )
    branches = _build_branches(tree, heights, cut_height, criteria)
    cluster_count = 0
    for branch in branches.basic:
        attach_height = cut_height if branch.attach_height is None else branch.attach_height
        if (
            not branch.is_absorbed
            and branch.size >= min_size
            and criteria.has_cluster_shape(branch, attach_height)
        ):
            labels[branch.rows] = branch.label = cluster_count
            cluster_count += 1
    if assign_remaining and cluster_count and branches.unassigned:
        groups = _group_small_branches(labels, branches, criteria)
        _assign_remaining_rows(labels, groups, branches, distances, cut_height)
    return labels


def _compute_monotonic_heights(tree: Floats) -> Floats:
    """Return each merge's maximum height in its subtree, which removes centroid inversions."""
    heights = [-math.inf] * (len(tree) + 1)
    for left, right, height, _ in tree.tolist():
        heights.append(max(height, heights[int(left)], heights[int(right)]))
    return np.array(heights[len(tree) + 1 :])


def _build_branches(
    tree: Floats, heights: Floats, cut_height: float, criteria: _Criteria
) -> _Branches:
    """Apply the merges up to `cut_height`. Two branches stay distinct if both qualify."""
    row_count, branches = len(tree) + 1, _Branches()
    branch_by_node: dict[int, _Branch] = {}
    children = np.sort(tree[:, :2].astype(int), axis=1).tolist()
    for node, ((left, right), height) in enumerate(
        zip(children, heights.tolist(), strict=True), row_count
    ):
        if height > cut_height:
            continue
        stop_if_asked()
        if right < row_count:
            branch = _Branch([left, right], 2)
            branches.basic.append(branch)
        elif left < row_count:
            branch = branch_by_node.pop(right)
            _add_rows(branch, [left], branches)
        else:
            pair = branch_by_node.pop(left), branch_by_node.pop(right)
            branch = _merge_branches(pair, height, criteria, branches)
        branch_by_node[node] = branch
    return branches


def _add_rows(branch: _Branch, rows: list[int], branches: _Branches) -> None:
    branch.size += len(rows)
    if branch.candidates:
        branches.unassigned.setdefault(branch, []).extend(rows)
    else:
        branch.rows += rows


def _merge_branches(
    pair: tuple[_Branch, _Branch], height: float, criteria: _Criteria, branches: _Branches
) -> _Branch:
    smaller, larger = sorted(pair, key=lambda branch: branch.size)
    for source, target in (smaller, larger), (larger, smaller):
        if criteria.should_absorb(source, height):
            source.is_absorbed, source.attach_height = True, height
            _add_rows(target, source.rows, branches)
            return target
    smaller.attach_height = larger.attach_height = height
    candidates = [*(smaller.candidates or [smaller]), *(larger.candidates or [larger])]
    return _Branch([], smaller.size + larger.size, candidates)


def _group_small_branches(labels: IntArray, branches: _Branches, criteria: _Criteria) -> IntArray:
    """Return a group number per row, shared within a branch that failed only by its size."""
    groups = np.arange(len(labels))
    for group, branch in enumerate(branches.basic, len(labels)):
        if (
            labels[branch.rows[0]] < 0
            and branch.attach_height is not None
            and criteria.has_cluster_shape(branch, branch.attach_height)
        ):
            groups[branch.rows] = group
    return groups


def _assign_remaining_rows(
    labels: IntArray, groups: IntArray, branches: _Branches, distances: Distances, cut_height: float
) -> None:
    """Add each unassigned row or group to the cluster on its branch at the lowest mean distance."""
    (mean_distances,) = distances.compute_mean_distances(labels)
    members, sizes = np.flatnonzero(labels >= 0), np.bincount(labels[labels >= 0])
    diameters = np.zeros(len(sizes))
    np.maximum.at(diameters, labels[members], mean_distances[members, labels[members]])
    max_distances = np.maximum(diameters * sizes / (sizes - 1), cut_height)
    for branch, row_list in branches.unassigned.items():
        rows = np.array(row_list)
        clusters = np.array([candidate.label for candidate in branch.candidates])
        candidate_distances = mean_distances[np.ix_(rows, clusters)]
        _, group_indices, counts = np.unique(groups[rows], return_inverse=True, return_counts=True)
        sums = np.zeros((len(counts), len(clusters)))
        np.add.at(sums, group_indices, candidate_distances)
        candidate_distances = (sums / counts[:, None])[group_indices]
        nearest = clusters[candidate_distances.argmin(axis=1)]
        labels[rows] = np.where(
            candidate_distances.min(axis=1) < max_distances[nearest], nearest, -1
        )
