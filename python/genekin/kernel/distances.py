"""Computes distances between rows, and runs the methods that need only distances."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Self, cast

import numpy as np
from numpy.typing import ArrayLike

from genekin import _core
from genekin.errors import InputError
from genekin.kernel.conversion import as_floats, as_labels, translate_kernel_errors
from genekin.kernel.copying import PermutedRows, split_permutation
from genekin.kernel.distance_memory import estimate_distance_memory, requires_distance_matrix
from genekin.kernel.trees import Linkage
from genekin.runtime import memory
from genekin.runtime.arrays import BoolArray, Floats, IntArray
from genekin.runtime.parallel import get_thread_pool

# The distances of this many rows take 16 MB. With more columns, lookup beats recomputation.
_MAX_CACHED_ROWS, _MAX_CHEAP_COLUMNS = 2000, 200


class SilhouetteStatistics(NamedTuple):
    """The terms of each row's silhouette. All arrays have shape (labelling_count, row_count)."""

    within_distances: Floats
    """The mean distance to the other rows of its cluster; NaN for a singleton or unassigned row."""
    neighbour_distances: Floats
    """The minimum mean distance to another cluster; NaN if there is no other cluster."""
    neighbour_labels: IntArray
    """The label of that nearest other cluster, or -1."""

    @property
    def silhouettes(self) -> Floats:
        """Rousseeuw's (1987) widths: 0 for a singleton, or where both distances are 0."""
        larger = np.maximum(self.within_distances, self.neighbour_distances)
        widths: Floats = np.zeros_like(larger)
        return np.divide(
            self.neighbour_distances - self.within_distances, larger, out=widths, where=larger > 0
        )


class Medoids(NamedTuple):
    """A k-medoids solution."""

    labels: IntArray
    """The cluster of each row."""
    rows: list[int]
    """The row index of each cluster's medoid."""
    cost: float
    """The sum of the rows' distances to their medoids."""


@dataclass(frozen=True, eq=False)
class Distances:
    """The pairwise distances between rows, computed on demand.

    Create an instance with `between`, `from_weighted_columns` or `from_condensed`.

    Examples
    --------
    >>> Distances.between([[0, 0], [3, 4], [0, 1]], "manhattan").to_condensed().tolist()
    [7.0, 1.0, 6.0]
    """

    row_count: int
    """The number of rows."""
    _operands: "_core.Source | tuple[PermutedRows, str]"
    _fills_undefined: bool = False

    @property
    def _source(self) -> "_core.Source":
        """`_operands`, with any deferred copy made."""
        return cast("_core.Source", (np.asarray(self._operands[0]), *self._operands[1:]))

    @classmethod
    def between(cls, values: ArrayLike, metric: str, weights: ArrayLike | None = None) -> Self:
        """Create the distances between the rows of a matrix.

        Parameters
        ----------
        values : array_like, shape (row_count, column_count)
            The rows, with NaN for missing values.
        metric : str
            `euclidean`, `manhattan`, `pearson`, `cosine`, `abs_pearson`, `abs_cosine`, `spearman`,
            `kendall` or `bicor`.
        weights : array_like, shape (row_count, column_count), optional
            The reciprocal of each value's error. Only for `euclidean` and `pearson`.

        Returns
        -------
        Distances
            No distance is computed yet, so invalid arguments raise an error on first use.
        """
        if isinstance(values, PermutedRows) and weights is None:
            return cls(len(values), (PermutedRows(as_floats(values.source), values.order), metric))
        rows = as_floats(values)
        return cls(
            len(rows), (rows, metric) if weights is None else (rows, metric, as_floats(weights))
        )

    @classmethod
    def from_weighted_columns(cls, values: ArrayLike, metric: str, weights: ArrayLike) -> Self:
        """Create distances in which a column of weight 2 counts as two columns.

        Parameters
        ----------
        values : array_like, shape (row_count, column_count)
            The rows, with NaN for missing values.
        metric : str
            A metric of `between`, except `spearman`, `kendall` and `bicor`.
        weights : array_like, shape (column_count,)
            The column weights. Columns of weight 0 are ignored.

        Returns
        -------
        Distances
            The weighted distances.
        """
        has_weight = as_floats(weights) > 0
        rows, weights = as_floats(as_floats(values)[:, has_weight]), as_floats(weights)[has_weight]
        if np.isnan(rows).any():
            return cls(len(rows), (rows, metric, weights))
        # Complete rows can be rescaled once, which enables the unweighted fast paths.
        if metric.endswith("pearson"):
            rows -= rows[:, :1].copy()
            rows -= np.average(rows, axis=1, weights=weights, keepdims=True)
        rows *= weights if metric == "manhattan" else np.sqrt(weights)
        return cls.between(rows, metric.replace("pearson", "cosine"))

    @classmethod
    def from_condensed(cls, condensed: ArrayLike) -> Self:
        """Wrap a condensed distance matrix.

        Parameters
        ----------
        condensed : array_like, shape (pair_count,)
            The distances, in the order of SciPy's `pdist`.

        Returns
        -------
        Distances
            The same distances.

        Raises
        ------
        InputError
            If the shape is not that of a condensed matrix.
        """
        values = as_floats(condensed)
        row_count = (1 + math.isqrt(1 + 8 * values.size)) // 2
        if values.shape != (math.comb(row_count, 2),):
            raise InputError(f"an array of shape {values.shape} is not a condensed distance matrix")
        return cls(row_count, (values, row_count))

    def to_square(self) -> Floats:
        """Compute the square distance matrix.

        Returns
        -------
        ndarray, shape (row_count, row_count)
            A new symmetric matrix, with 0 on the diagonal.

        Raises
        ------
        InputError
            If the matrix exceeds the available memory.
        """
        memory.require_memory(
            estimate_distance_memory(self.row_count, 4.25),
            f"a square matrix of {self.row_count:,} rows",
        )
        upper = np.zeros((self.row_count, self.row_count))
        upper[~np.tri(self.row_count, dtype=bool)] = self.to_condensed()
        return upper + upper.T

    def compute_rows(self, rows: Iterable[int]) -> Floats:
        """Compute the distances from some rows to all rows.

        Parameters
        ----------
        rows : iterable of int
            The row indices.

        Returns
        -------
        ndarray, shape (len(rows), row_count)
            NaN for an undefined distance.
        """
        with translate_kernel_errors():
            values = _core.compute_distance_rows(get_thread_pool(), self._source, list(rows))
        return values.reshape(-1, self.row_count)

    def compute_submatrix(self, rows: ArrayLike, targets: ArrayLike | None = None) -> Floats:
        """Compute the distances between two sets of rows.

        Parameters
        ----------
        rows : array_like of int
            The row indices.
        targets : array_like of int, optional
            The other row indices; by default `rows`.

        Returns
        -------
        ndarray, shape (len(rows), len(targets))
            NaN for an undefined distance.
        """
        rows = np.asarray(rows, np.int64)
        targets = rows if targets is None else np.asarray(targets, np.int64)
        values = self._source[0]
        if values.ndim == 1:
            first, second = np.minimum.outer(rows, targets), np.maximum.outer(rows, targets)
            indices = first * (2 * self.row_count - first - 3) // 2 + second - 1
            return np.where(first == second, 0, values[indices] if len(values) else 0.0)
        selection, indices = np.unique(np.append(rows, targets), return_inverse=True)
        # The row values and any weights per value are the two-dimensional parts.
        source: Any = tuple(
            np.asarray(part)[selection] if np.ndim(part) == 2 else part for part in self._source
        )
        subset = replace(self, row_count=len(selection), _operands=source)
        return subset.compute_rows(indices[: len(rows)])[:, indices[len(rows) :]]

    def to_condensed(self, *, copy: bool = True) -> Floats:
        """Compute the condensed distance matrix.

        Parameters
        ----------
        copy : bool, default True
            If false, a stored matrix is returned itself, and must not be modified.

        Returns
        -------
        ndarray, shape (pair_count,)
            The distances of all pairs `i < j`, in the order of SciPy's `pdist`.

        Raises
        ------
        InputError
            If the matrix exceeds the available memory.
        """
        values, order = split_permutation(self._operands[0])
        if not (copy or self._fills_undefined) and values.ndim == 1:
            return values
        source = cast("_core.Source", (values, *self._operands[1:]))
        distances = self._allocate_condensed()
        with translate_kernel_errors():
            _core.fill_condensed(get_thread_pool(), source, order, distances)
        if self._fills_undefined:
            distances[np.isnan(distances)] = np.fmax.reduce(distances, initial=0)
        return distances

    def cache_if_expensive(self) -> Self:
        """Precompute the distances if they are expensive to compute and small enough to store.

        Returns
        -------
        Distances
            The same distances, for repeated use.
        """
        rows = self._source[0]
        is_expensive = rows.ndim == 2 and (
            rows.shape[1] > _MAX_CHEAP_COLUMNS or np.isnan(rows).any()
        )
        if is_expensive and self.row_count <= _MAX_CACHED_ROWS:
            return self.from_condensed(self.to_condensed())
        return self

    def with_undefined_as_largest(self) -> Self:
        """Replace undefined distances by the largest defined one.

        Returns
        -------
        Distances
            A copy. The replacement applies only to the distance matrices and the trees.
        """
        return replace(self, _fills_undefined=True)

    def _allocate_condensed(self, matrix_count: int = 1) -> Floats:
        pair_count = matrix_count * math.comb(self.row_count, 2)
        memory.require_memory(
            estimate_distance_memory(self.row_count, matrix_count),
            f"a matrix of distances of {self.row_count:,} rows",
        )
        # NumPy requests huge pages, which makes the first write ten times faster.
        return np.empty(pair_count)

    def build_linkage(self, method: Linkage | Literal["eisen"]) -> Floats:
        """Build an agglomerative tree.

        Parameters
        ----------
        method : str
            One of `LINKAGES`, or `eisen`, which requires rows and a correlation metric.

        Returns
        -------
        ndarray, shape (row_count - 1, 4)
            A linkage matrix in SciPy's format.

        Raises
        ------
        InputError
            If a distance is undefined, or the distance matrix exceeds the available memory.
        """
        with translate_kernel_errors():
            match self._operands:
                case (rows, str(metric), *column_weights) if method == "eisen":
                    weights = (
                        column_weights[0].tolist() if column_weights else [1.0] * rows.shape[1]
                    )
                    return _core.linkage_from_mean_profiles(
                        get_thread_pool(), as_floats(rows), metric, weights, self.to_condensed()
                    )
                case (rows, str(metric)) if not (
                    self._fills_undefined or requires_distance_matrix(rows, metric, method)
                ):
                    values = as_floats(rows)
                    if metric == "bicor":
                        values = _core.compute_biweight_rows(get_thread_pool(), values)
                        metric = "cosine"
                    return _core.linkage_from_rows(get_thread_pool(), values, metric, method)
            return _core.linkage_from_condensed(
                get_thread_pool(), self.to_condensed(), self.row_count, method
            )

    def build_divisive_tree(self) -> Floats:
        """Build a divisive tree with DIANA.

        Returns
        -------
        ndarray, shape (row_count - 1, 4)
            A linkage matrix whose heights are the cluster diameters.

        Raises
        ------
        InputError
            If a distance is undefined, or the distance matrix exceeds the available memory.
        """
        with translate_kernel_errors():
            return _core.build_divisive_tree(get_thread_pool(), self.to_condensed(), self.row_count)

    def order_leaves(self, tree: Floats) -> Floats:
        """Flip a tree's branches to minimize the sum of the distances between adjacent leaves.

        Parameters
        ----------
        tree : ndarray, shape (row_count - 1, 4)
            A linkage matrix of these rows.

        Returns
        -------
        ndarray, shape (row_count - 1, 4)
            The reordered linkage matrix.

        Raises
        ------
        InputError
            If `tree` is invalid, or two distance matrices exceed the available memory.
        """
        source = (self.to_condensed(), self.row_count) if self._fills_undefined else self._source
        with translate_kernel_errors():
            return _core.order_leaves(
                get_thread_pool(), source, as_floats(tree), self._allocate_condensed(2)
            )

    def fit_medoids(self, k: int, seed: int, *, starts: int = 5) -> Medoids | None:
        """Fit k-medoids.

        Parameters
        ----------
        k : int
            The number of clusters.
        seed : int
            The random seed.
        starts : int, default 5
            The number of initializations.

        Returns
        -------
        Medoids or None
            The fit of lowest cost, or None if `k` exceeds the number of distinct rows.
        """
        with translate_kernel_errors():
            fit = _core.fit_kmedoids(get_thread_pool(), self._source, k, seed, starts)
        return Medoids(*fit) if fit else None

    def fit_cast(
        self, distance_threshold: float, max_clusters: int
    ) -> tuple[IntArray, bool] | None:
        """Run CAST, without its final cleaning step (`refine_labels`).

        Parameters
        ----------
        distance_threshold : float
            The maximum mean distance from a row to its cluster.
        max_clusters : int
            The maximum number of clusters.

        Returns
        -------
        tuple of (ndarray of int, bool), or None
            The labels and whether they converged, or None if there are more than `max_clusters`
            clusters.
        """
        with translate_kernel_errors():
            return _core.grow_cast_clusters(
                get_thread_pool(), self._source, distance_threshold, max_clusters
            )

    def refine_labels(self, labels: ArrayLike) -> tuple[IntArray, bool]:
        """Repeatedly move each row to the cluster at the minimum mean distance.

        Parameters
        ----------
        labels : array_like of int, shape (row_count,)
            The initial labels.

        Returns
        -------
        labels : ndarray of int, shape (row_count,)
            The refined labels.
        converged : bool
            Whether the rows stopped moving.
        """
        with translate_kernel_errors():
            return _core.clean_cast_clusters(get_thread_pool(), self._source, as_labels(labels))

    def find_neighbours(self, neighbour_count: int) -> IntArray:
        """Find the nearest other rows of each row.

        Parameters
        ----------
        neighbour_count : int
            The number of neighbors of each row.

        Returns
        -------
        ndarray of int, shape (row_count, neighbour_count)
            Row indices by ascending distance, the lowest index first on a tie. Padded with -1 where
            too few distances are defined.
        """
        with translate_kernel_errors():
            indices, _, _ = _core.find_neighbors(
                get_thread_pool(), self._source, neighbour_count, None, min_recall=1.0, seed=0
            )
        return indices.reshape(-1, neighbour_count)

    def compute_extremes(self, labellings: ArrayLike) -> Floats:
        """Compute the minimum distance between clusters and the maximum within a cluster.

        Parameters
        ----------
        labellings : array_like of int, shape (labelling_count, row_count)
            One or more labelings of the rows.

        Returns
        -------
        ndarray, shape (labelling_count, 2)
            The minimum and the maximum for each labeling.
        """
        labels = as_labels(np.atleast_2d(labellings))
        with translate_kernel_errors():
            return np.array(_core.compute_dunn_extremes(get_thread_pool(), self._source, labels))

    def compute_mean_distances(self, labellings: ArrayLike) -> list[Floats]:
        """Compute the mean distance from each row to each cluster.

        Parameters
        ----------
        labellings : array_like of int, shape (labelling_count, row_count)
            One or more labelings of the rows.

        Returns
        -------
        list of ndarray, shape (row_count, cluster_count)
            One array for each labeling. The means include a row's distance of 0 to itself.
        """
        labels = as_labels(np.atleast_2d(labellings))
        with translate_kernel_errors():
            means = _core.compute_mean_distances(get_thread_pool(), self._source, labels).reshape(
                self.row_count, -1
            )
        return np.split(means, np.cumsum(labels.max(axis=1) + 1)[:-1], axis=1)

    def find_incomparable_rows(self, priority: IntArray) -> BoolArray:
        """Select rows to exclude so that all remaining distances are defined.

        The row with the most undefined distances is excluded, repeatedly.

        Parameters
        ----------
        priority : ndarray of int, shape (row_count,)
            On a tie, the row with the highest value is excluded.

        Returns
        -------
        ndarray of bool, shape (row_count,)
            The mask of the rows to exclude.
        """
        with translate_kernel_errors():
            rows = _core.find_incomparable_rows(get_thread_pool(), self._source, priority.tolist())
        return np.isin(np.arange(self.row_count), rows)

    def compute_silhouettes(
        self, labellings: ArrayLike, sample: Sequence[int] | None = None
    ) -> SilhouetteStatistics:
        """Compute the silhouette statistics of several labelings in one pass.

        Parameters
        ----------
        labellings : array_like of int, shape (labelling_count, row_count)
            One or more labelings of the rows.
        sample : sequence of int, optional
            Ascending row indices. If given, only the distances to these rows are averaged.

        Returns
        -------
        SilhouetteStatistics
            The statistics of every row.
        """
        labels = as_labels(np.atleast_2d(labellings))
        with translate_kernel_errors():
            within_distances, neighbour_distances, neighbour_labels = (
                _core.compute_silhouette_statistics(get_thread_pool(), self._source, labels, sample)
            )
        return SilhouetteStatistics(within_distances.T, neighbour_distances.T, neighbour_labels.T)
