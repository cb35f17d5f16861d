"""Determines whether a method stores a distance matrix, and estimates its memory."""

import math
from typing import Literal

from genekin import _core
from genekin.kernel.copying import PermutedRows, has_missing_values
from genekin.kernel.trees import Linkage
from genekin.runtime import memory
from genekin.runtime.arrays import Floats

# Up to this many rows, the distance matrix fits the CPU cache and gives the fastest linkage.
_MAX_SMALL_TREE_ROWS = 500


def estimate_distance_memory(row_count: int, matrix_count: float = 1) -> memory.Need:
    """Estimate the memory for condensed distance matrices.

    Parameters
    ----------
    row_count : int
        The number of rows.
    matrix_count : float, default 1
        The number of matrices in memory at once.

    Returns
    -------
    Need
        The required bytes, and a remedy for the error message.
    """
    return memory.Need(
        8 * matrix_count * math.comb(row_count, 2),
        "Keep fewer rows, or use a method that stores no distances: kmeans, cast or, with no "
        "missing values and no optimal order, ward or single linkage on euclidean, or average or "
        "single linkage on pearson, cosine or bicor.",
    )


def requires_distance_matrix(
    rows: Floats | PermutedRows, metric: str, method: Linkage | Literal["eisen"]
) -> bool:
    """Return whether `Distances.build_linkage` allocates a condensed distance matrix.

    Parameters
    ----------
    rows : ndarray, shape (row_count, column_count)
        The values to cluster.
    metric : str
        A metric of `Distances.between`.
    method : str
        A linkage method, as `check_linkage` returns it.

    Returns
    -------
    bool
        False if the tree is built directly from the rows.
    """
    if method == "eisen" or len(rows) <= max(_MAX_SMALL_TREE_ROWS, rows.shape[1]):
        return True
    metric = "cosine" if metric == "bicor" else metric
    return not _core.needs_no_matrix(metric, method) or has_missing_values(rows)
