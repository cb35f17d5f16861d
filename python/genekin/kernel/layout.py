"""Lays out a nearest-neighbor graph in the plane."""

import numpy as np
from numpy.typing import ArrayLike

from genekin import _core
from genekin.errors import InputError
from genekin.kernel.conversion import as_labels, translate_kernel_errors
from genekin.runtime.arrays import Floats
from genekin.runtime.parallel import get_thread_pool


def compute_layout(
    neighbor_indices: ArrayLike, initial_points: ArrayLike, epoch_count: int = 200
) -> Floats:
    """Move points in the plane so that neighbors are close, with an objective like UMAP's.

    The result is deterministic. Distances between separate groups carry no information.

    Parameters
    ----------
    neighbor_indices : array_like of int, shape (row_count, neighbor_count)
        Each row's neighbors, as from `find_neighbors`; -1 is ignored.
    initial_points : array_like, shape (row_count, 2)
        The starting coordinates, such as two principal components scaled to a range of about 20.
    epoch_count : int, default 200
        The number of passes over the edges.

    Returns
    -------
    ndarray, shape (row_count, 2)
        The coordinates.

    Raises
    ------
    InputError
        If the shapes do not match, or an index is out of range.
    """
    indices, points = as_labels(neighbor_indices), np.ascontiguousarray(initial_points, np.float32)
    if indices.ndim != 2 or points.shape != (len(indices), 2):
        raise InputError(
            "neighbor_indices must be a matrix, and initial_points must have two columns and as "
            f"many rows; got shapes {indices.shape} and {points.shape}"
        )
    with translate_kernel_errors():
        layout = _core.optimize_layout(get_thread_pool(), points, indices, epoch_count)
    return layout.astype(np.float64)
