"""Builds neighbor graphs, and finds their communities with the Leiden algorithm.

A graph is a symmetric SciPy sparse matrix with non-negative weights, which are used in single
precision. A node's degree is its row sum, so a self-loop counts once.
"""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from genekin import _core
from genekin.errors import InputError
from genekin.kernel.conversion import as_labels, translate_kernel_errors
from genekin.runtime.arrays import Floats, IntArray
from genekin.runtime.parallel import get_thread_pool

if TYPE_CHECKING:
    from scipy.sparse import csr_array, sparray


class Communities(NamedTuple):
    """A partition of a graph into connected communities."""

    labels: IntArray
    """Each node's community. Communities are numbered from 0, in order of their first node."""
    modularity: float
    """The modularity at the requested resolution."""


def build_neighbor_graph(indices: ArrayLike) -> "csr_array":
    """Build the symmetric nearest-neighbor graph, weighted by shared neighbors.

    Two rows are joined if either is a neighbor of the other. The weight is the Jaccard index of
    their neighborhoods, each of which includes its own row.

    Parameters
    ----------
    indices : array_like of int, shape (row_count, neighbor_count)
        Each row's neighbors, as from `find_neighbors`; -1 is ignored.

    Returns
    -------
    scipy.sparse.csr_array, shape (row_count, row_count)
        Weights in single precision, with sorted indices and an empty diagonal.

    Raises
    ------
    InputError
        If an index is out of range, is repeated in its row, or is that of its own row.
    """
    neighbors = as_labels(indices)
    if neighbors.ndim != 2:
        raise InputError(f"indices must have 2 dimensions, got shape {neighbors.shape}")
    with translate_kernel_errors():
        return _from_csr_arrays(_core.build_neighbor_graph(get_thread_pool(), neighbors))


def run_leiden(
    graph: "sparray",
    resolution: float = 1.0,
    seed: int = 0,
    initial_labels: ArrayLike | None = None,
    *,
    max_iterations: int = 30,
    tolerance: float = 1e-4,
) -> Communities:
    """Maximize modularity with the Leiden algorithm (Traag, Waltman and van Eck 2019).

    Parameters
    ----------
    graph : sparse matrix, shape (node_count, node_count)
        Symmetric, non-negative weights. Self-loops are allowed.
    resolution : float, default 1
        The weight of the null model. Higher values give more communities; 0 gives the connected
        components.
    seed : int, default 0
        The random seed. The result does not depend on the thread count.
    initial_labels : array_like of int, shape (node_count,), optional
        The partition to start from, with labels below `node_count`. By default, singletons.
    max_iterations : int, default 30
        The maximum number of iterations, each of which starts from the previous partition.
    tolerance : float, default 0.0001
        The iterations stop once one raises the modularity by at most this fraction.

    Returns
    -------
    Communities
        The labels and their modularity. Every community is connected.

    Raises
    ------
    InputError
        If `graph` is not symmetric, a weight is negative, or an argument is out of range.

    Examples
    --------
    >>> graph = build_neighbor_graph([[1, 2], [0, 2], [0, 1], [4, 5], [3, 5], [3, 4]])
    >>> labels, modularity = run_leiden(graph)
    >>> labels.tolist(), modularity
    ([0, 0, 0, 1, 1, 1], 0.5)
    """
    labels = None if initial_labels is None else as_labels(initial_labels)
    stopping = (max(max_iterations, 0), tolerance)
    with translate_kernel_errors():
        return Communities(
            *_core.run_leiden(
                get_thread_pool(), _to_csr_arrays(graph), labels, resolution, seed, stopping
            )
        )


def aggregate_graph(graph: "sparray", labels: ArrayLike) -> "csr_array":
    """Merge the nodes of each label into one node, whose self-loop is their internal weight.

    A partition of the result has the same modularity as the partition of `graph` that it induces.

    Parameters
    ----------
    graph : sparse matrix, shape (node_count, node_count)
        Symmetric, non-negative weights.
    labels : array_like of int, shape (node_count,)
        Each node's index in the result, below `node_count`.

    Returns
    -------
    scipy.sparse.csr_array, shape (label_count, label_count)
        The summed weights.
    """
    with translate_kernel_errors():
        return _from_csr_arrays(
            _core.aggregate_graph(get_thread_pool(), _to_csr_arrays(graph), as_labels(labels))
        )


def compute_node_degrees(graph: "sparray", labels: ArrayLike) -> tuple[Floats, Floats]:
    """Sum each node's edge weights, within its community and in total.

    Parameters
    ----------
    graph : sparse matrix, shape (node_count, node_count)
        Symmetric, non-negative weights.
    labels : array_like of int, shape (node_count,)
        Each node's community, below `node_count`.

    Returns
    -------
    internal_degrees, degrees : ndarray, shape (node_count,)
        The weight of the edges to nodes of the same label, and of all edges.
    """
    with translate_kernel_errors():
        return _core.compute_node_degrees(
            get_thread_pool(), _to_csr_arrays(graph), as_labels(labels)
        )


def _to_csr_arrays(graph: Any) -> "_core.CsrArrays":
    from scipy.sparse import csr_array

    matrix = csr_array(graph)
    if matrix.shape != (matrix.shape[0],) * 2:
        raise InputError(f"graph must be a square matrix, got shape {matrix.shape}")
    if matrix.nnz >= 2**31:
        raise InputError(f"graph must have fewer than 2^31 entries, got {matrix.nnz:,}")
    weights = np.require(matrix.data, np.float32, ["C_CONTIGUOUS", "ALIGNED"])
    return weights, as_labels(matrix.indices), as_labels(matrix.indptr)


def _from_csr_arrays(arrays: "_core.CsrArrays") -> "csr_array":
    from scipy.sparse import csr_array

    return csr_array(arrays, shape=(len(arrays[2]) - 1,) * 2)
