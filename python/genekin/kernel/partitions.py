"""Fits centroid-based methods, and computes statistics of partitions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from genekin import _core
from genekin.kernel.conversion import as_floats, as_labels, translate_kernel_errors
from genekin.kernel.copying import split_permutation
from genekin.runtime.arrays import Floats, IntArray
from genekin.runtime.parallel import get_thread_pool, stop_if_asked

# About 0.1 s of work between checks for cancellation.
_VALUES_PER_BATCH = 10_000_000


class Centroids(NamedTuple):
    """A solution of k-means or k-medians."""

    labels: IntArray
    """The cluster of each row."""
    centres: Floats
    """The center of each cluster."""
    wcss: float
    """The sum of the distances from the rows to their centers, over the observed values: squared
    Euclidean for k-means, and Manhattan for k-medians.
    """
    iterations: int
    """The number of completed iterations."""
    converged: bool
    """Whether the fit converged within `max_iterations`."""


def fit_kmeans(
    values: ArrayLike,
    seeds: dict[int, int],
    *,
    starts: int = 10,
    max_iterations: int = 300,
    spherical: bool = False,
    tolerance: float = 0,
) -> dict[int, Centroids | None]:
    """Fit k-means from greedy k-means++ initializations, for several k.

    Parameters
    ----------
    values : array_like, shape (row_count, column_count)
        The rows, with NaN for missing values.
    seeds : dict of int to int
        The random seed for each k to fit.
    starts : int, default 10
        The number of initializations for each k.
    max_iterations : int, default 300
        The maximum number of iterations of each initialization.
    spherical : bool, default False
        Whether to constrain the centers to length 1.
    tolerance : float, default 0
        If positive, a large matrix without missing values is fitted by online passes, until their
        estimated remaining gain is below both this fraction of the WCSS and 2k / row_count. Each
        row then has its nearest center, but a center is only close to the mean of its rows.
        A very large matrix is trained on a sample, whose size is inversely proportional to this
        value. Otherwise Lloyd's iteration runs to a fixed point.

    Returns
    -------
    dict of int to Centroids or None
        The best fit for each k, or None if k exceeds the number of distinct rows.
    """
    with translate_kernel_errors():
        settings = starts, spherical, max_iterations, tolerance
        rows, order = split_permutation(values)
        fits = _core.fit_kmeans(get_thread_pool(), rows, order, list(seeds.items()), settings)
    return {k: Centroids(*fit) if fit else None for k, fit in zip(seeds, fits, strict=True)}


def fit_kmeans_from_centres(
    values: ArrayLike, centres: ArrayLike, *, max_iterations: int = 300, spherical: bool = False
) -> Centroids | None:
    """Run Lloyd's iteration from the specified centers.

    Parameters
    ----------
    values : array_like, shape (row_count, column_count)
        The rows, with NaN for missing values.
    centres : array_like, shape (k, column_count)
        The initial centers.
    max_iterations, spherical
        As in `fit_kmeans`.

    Returns
    -------
    Centroids or None
        The fit, or None if k exceeds the number of distinct rows.
    """
    with translate_kernel_errors():
        rows, initial_centres = as_floats(values), as_floats(centres)
        fit = _core.fit_kmeans_from_centres(
            get_thread_pool(), rows, initial_centres, spherical, max_iterations
        )
    return Centroids(*fit) if fit else None


def fit_kmeans_subsets(
    squared_distances: Floats,
    subsets: IntArray,
    ks: Sequence[int],
    seed: int,
    *,
    starts: int = 1,
    max_iterations: int = 300,
) -> IntArray:
    """Run k-means on many subsets of the same rows, by Hartigan's moves from greedy k-means++.

    Parameters
    ----------
    squared_distances : ndarray, shape (row_count, row_count)
        Squared Euclidean distances. The time does not depend on the number of columns.
    subsets : ndarray of int, shape (subset_count, subset_size)
        The row indices of each subset.
    ks : sequence of int
        The numbers of clusters, each at most `subset_size`.
    seed : int
        The random seed. Each subset and k has a separate stream.
    starts, max_iterations : int
        The number of initializations of each fit, and the maximum passes over the rows in each.

    Returns
    -------
    ndarray of int, shape (subset_count, len(ks), row_count)
        Labels, with -1 for a row outside the subset.
    """
    distances, settings = as_floats(squared_distances), (starts, max_iterations, seed)
    with translate_kernel_errors():
        labels = _core.fit_kmeans_subsets(
            get_thread_pool(), distances, as_labels(subsets), list(ks), settings
        )
    return labels.reshape(len(subsets), len(ks), -1)


def fit_kmedians(
    values: ArrayLike, k: int, seed: int, *, starts: int = 10, max_iterations: int = 300
) -> Centroids | None:
    """Fit k-medians.

    Parameters
    ----------
    values : array_like, shape (row_count, column_count)
        The rows, with NaN for missing values.
    k : int
        The number of clusters.
    seed : int
        The random seed.
    starts, max_iterations : int
        As in `fit_kmeans`.

    Returns
    -------
    Centroids or None
        The best fit, or None if `k` exceeds the number of distinct rows.
    """
    with translate_kernel_errors():
        fit = _core.fit_kmedians(
            get_thread_pool(), as_floats(values), k, seed, starts, max_iterations
        )
    return Centroids(*fit) if fit else None


def find_nearest_centres(
    values: ArrayLike, centres: ArrayLike, *, manhattan: bool = False
) -> IntArray:
    """Find each row's nearest center, over its observed values.

    Parameters
    ----------
    values : array_like, shape (row_count, column_count)
        The rows, with NaN for missing values.
    centres : array_like, shape (k, column_count)
        The centers.
    manhattan : bool, default False
        Whether to use the Manhattan distance instead of the Euclidean.

    Returns
    -------
    ndarray of int, shape (row_count,)
        The center indices; the lowest on a tie.
    """
    with translate_kernel_errors():
        return _core.assign_nearest_centres(
            get_thread_pool(), as_floats(values), as_floats(centres), manhattan
        )


def train_map(
    values: ArrayLike,
    prototypes: ArrayLike,
    grid: tuple[int, int],
    radii: Floats,
    *,
    gaussian: bool = True,
    online: tuple[IntArray, Floats] | None = None,
) -> tuple[IntArray, Floats]:
    """Train a self-organizing map.

    Parameters
    ----------
    values : array_like, shape (row_count, column_count)
        The rows, with NaN for missing values.
    prototypes : array_like, shape (node_count, column_count)
        The initial prototypes.
    grid : tuple of two ints
        The shape of the grid of nodes.
    radii : ndarray
        The neighborhood radius in each batch epoch or, with `online`, in each step.
    gaussian : bool, default True
        Whether the neighborhood function is Gaussian, instead of a bubble.
    online : tuple of (ndarray of int, ndarray), optional
        The row index and the learning rate of each online step.

    Returns
    -------
    labels : ndarray of int, shape (row_count,)
        The node of each row.
    prototypes : ndarray, shape (node_count, column_count)
        The trained prototypes.
    """
    steps = online and (online[0].tolist(), online[1].tolist())
    with translate_kernel_errors():
        rows, initial_prototypes = as_floats(values), as_floats(prototypes)
        return _core.train_som(
            get_thread_pool(), rows, initial_prototypes, (*grid, gaussian), radii.tolist(), steps
        )


def compute_cluster_means(values: ArrayLike, labels: ArrayLike, k: int | None = None) -> Floats:
    """Compute the mean row of each cluster.

    Parameters
    ----------
    values : array_like, shape (row_count, column_count)
        The rows, with NaN for missing values.
    labels : array_like of int, shape (row_count,)
        The cluster of each row.
    k : int, optional
        The number of clusters; by default the highest label plus 1.

    Returns
    -------
    ndarray, shape (k, column_count)
        The means; NaN where a cluster has no value in a column.

    Raises
    ------
    InputError
        If `labels` has the wrong length, or a label is not below `k`.
    """
    row_labels = as_labels(labels)
    with translate_kernel_errors():
        k = int(row_labels.max()) + 1 if k is None else k
        return _core.compute_cluster_means(get_thread_pool(), as_floats(values), row_labels, k)


def compute_column_means(values: Floats) -> Floats:
    """Compute the mean of the observed values in each column.

    Parameters
    ----------
    values : ndarray, shape (row_count, column_count)
        The rows, with NaN for missing values.

    Returns
    -------
    ndarray, shape (column_count,)
        The means; NaN for a column with no values.
    """
    means: Floats = compute_cluster_means(values, np.zeros(len(values)), 1)[0]
    return means


class Scatter(NamedTuple):
    """The dispersion about the cluster means. Arrays have shape (labelling_count, column_count)."""

    rows: Floats
    """The number of rows that have both a value and a cluster."""
    clusters: Floats
    """The number of clusters that have such a row."""
    squares: Floats
    """The sum of the squared residuals."""
    absolute: Floats
    """The sum of the absolute residuals."""
    ranges: Floats
    """The sum of the clusters' ranges."""
    separation: Floats
    """The range of the cluster means."""


def compute_scatter(values: Floats, labellings: ArrayLike) -> Scatter:
    """Compute the within-cluster dispersion of each column under each labeling.

    Parameters
    ----------
    values : ndarray, shape (row_count, column_count)
        The rows, with NaN for missing values.
    labellings : array_like of int, shape (labelling_count, row_count)
        One or more labelings of the rows.

    Returns
    -------
    Scatter
        The statistics of each labeling and column.
    """
    labels = as_labels(np.atleast_2d(labellings))
    with translate_kernel_errors():
        columns = as_floats(values.T)
        batch_size = _VALUES_PER_BATCH // max(values.size, 1) + 1
        batches = []
        for start in range(0, len(labels), batch_size):
            stop_if_asked()
            batches.append(_core.compute_scatter(columns, labels[start : start + batch_size]))
    statistics = np.concatenate(batches)
    return Scatter(*statistics.T.reshape(len(Scatter._fields), len(labels), values.shape[1]))
