"""Finds the nearest neighbors of rows, exactly or to a measured recall."""

from typing import NamedTuple

from numpy.typing import ArrayLike

from genekin import _core
from genekin.errors import InputError
from genekin.kernel.conversion import translate_kernel_errors
from genekin.kernel.distances import Distances
from genekin.runtime.arrays import Floats, IntArray
from genekin.runtime.parallel import get_thread_pool

# Up to this many rows, an exact search takes a few hundredths of a second.
_MAX_EXACT_ROWS = 5000


class Neighbors(NamedTuple):
    """The nearest other rows of each query, nearest first. The lowest index wins a tie."""

    indices: IntArray
    """Shape (query_count, neighbor_count). Padded with -1 where too few distances are defined."""
    distances: Floats
    """The distance to each neighbor, in double precision. Padded with infinity."""
    recall: float
    """The fraction of true neighbors, measured on a random sample; 1 for an exact search."""


def find_neighbors(
    rows: ArrayLike | Distances,
    neighbor_count: int = 15,
    *,
    min_recall: float = 0.95,
    seed: int = 0,
    reference_count: int | None = None,
) -> Neighbors:
    """Find the nearest neighbors of each row.

    The search is approximate only for more than 5,000 complete rows under `euclidean`, `pearson` or
    `cosine`. Other metrics, and rows with missing values, compare all pairs.

    Parameters
    ----------
    rows : array_like of shape (row_count, column_count), or Distances
        An array is compared by Euclidean distance. For another metric, pass
        `Distances.between(values, metric)`.
    neighbor_count : int, default 15
        The number of neighbors of each row, excluding the row itself.
    min_recall : float, default 0.95
        The required fraction of true neighbors. At 1, the search is exact.
    seed : int, default 0
        The random seed of an approximate search.
    reference_count : int, optional
        If given, the first `reference_count` rows are the candidates, and the others the queries.

    Returns
    -------
    Neighbors
        The indices, the distances and the measured recall.

    Raises
    ------
    InputError
        If `neighbor_count`, `min_recall` or `reference_count` is out of range.

    Examples
    --------
    >>> find_neighbors([[0.0], [1.0], [5.0]], 1).indices.tolist()
    [[1], [0], [1]]
    """
    source = rows if isinstance(rows, Distances) else Distances.between(rows, "euclidean")
    if not isinstance(rows, Distances) and source._source[0].ndim != 2:
        raise InputError(f"rows must have 2 dimensions, got shape {source._source[0].shape}")
    candidate_count = source.row_count - 1 if reference_count is None else reference_count
    if not 1 <= neighbor_count <= candidate_count:
        raise InputError(
            "neighbor_count must be from 1 to the number of candidate rows, "
            f"{candidate_count:,}, got {neighbor_count:,}"
        )
    if not 0 < min_recall <= 1:
        raise InputError(f"min_recall must be above 0 and at most 1, got {min_recall}")
    with translate_kernel_errors():
        indices, distances, recall = _core.find_neighbors(
            get_thread_pool(),
            source._source,
            neighbor_count,
            reference_count,
            min_recall if source.row_count > _MAX_EXACT_ROWS else 1.0,
            seed,
        )
    shape = (-1, neighbor_count)
    return Neighbors(indices.reshape(shape), distances.reshape(shape), recall)
