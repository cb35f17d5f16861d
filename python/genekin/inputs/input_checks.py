"""Rejects matrices that can be read, but are not expression profiles to cluster."""

import numpy as np

from genekin.data.dataset import Dataset
from genekin.data.id_matching import match_ids
from genekin.errors import InputError
from genekin.runtime.arrays import Floats

# In a smaller matrix, the pattern of a distance matrix can occur at random.
_MIN_DISTANCE_ROW_COUNT = 5
_RELATIVE_TOLERANCE = 1e-6

DISTANCE_MATRIX_MESSAGE = (
    "is square and symmetric with 0 on its diagonal, so it holds distances and not expression "
    "values. To cluster by them, use `algorithm: hierarchical` or `kmedoids` with "
    '`metric: precomputed` in a config, or gk.cluster(data, "hierarchical", metric="precomputed")'
)


def reject_single_sample(data: Dataset) -> None:
    """Raise `InputError` if `data` has only one sample."""
    if data.shape[1] == 1:
        raise InputError(
            f"{data.source or 'the matrix'} has one sample ({data.columns.ids[0]}), and clustering "
            "needs several. Give a table with a column for each sample; or, if each sample has "
            "its own file, their directory or a pattern such as 'counts/*.txt'."
        )


def reject_distance_matrix(data: Dataset) -> None:
    """Raise `InputError` if `data` holds the distances between its rows."""
    if is_distance_matrix(data):
        raise InputError(f"{data.source or 'the matrix'} {DISTANCE_MATRIX_MESSAGE}.")


def is_distance_matrix(data: Dataset) -> bool:
    """Return whether `data` is a symmetric or triangular matrix of distances."""
    row_count, column_count = data.shape[0], data.columns.size
    if row_count != column_count or row_count < _MIN_DISTANCE_ROW_COUNT:
        return False
    # About a quarter or more of a triangular distance matrix is nonzero.
    if (
        data.sparse is not None
        and 5 * data.sparse.gene_moments.detected_counts.sum() < row_count**2
    ):
        return False
    # A column that was excluded as empty is the last of a triangle without its diagonal.
    square: Floats = data.values
    if len(data.columns.retained_indices) < column_count:
        square = data.columns.expand_to_input(square.T, np.nan).T
    row_ids, column_ids = data.genes, data.columns.input_ids
    if len(matches := match_ids(row_ids, column_ids)) == row_count:
        indices = {name: index for index, name in enumerate(column_ids)}
        order = [indices[matches[name]] for name in row_ids]
    else:
        order = list(range(row_count))
    tolerance = _RELATIVE_TOLERANCE * np.fmax.reduce(square, axis=None, initial=0)
    if not tolerance or (np.abs(square[np.arange(row_count), order]) > tolerance).any():
        return False
    square = np.nan_to_num(square[:, order], copy=False)
    is_upper = ~np.tri(row_count, dtype=bool)
    upper, lower = square[is_upper], square.T[is_upper]
    distances = np.maximum(upper, lower)
    if square.min() < -tolerance or np.mean(distances > tolerance) <= 0.5:
        return False
    return bool(not upper.any() or not lower.any() or np.abs(upper - lower).max() <= tolerance)
