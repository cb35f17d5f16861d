"""Copies matrices on all threads, defers copies, and tracks which matrices are complete."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from genekin import _core
from genekin.kernel.conversion import as_floats, as_labels
from genekin.runtime.arrays import BoolArray, Floats, IntArray, freeze_array
from genekin.runtime.locks import cached_property
from genekin.runtime.parallel import get_thread_pool

MemoryOrder = Literal["C", "F"]

_MIN_PARALLEL_COPY_SIZE = 1 << 19
# By id: the read-only results of `copy_matrix` that have no missing value.
_complete_matrices: "weakref.WeakValueDictionary[int, Floats]" = weakref.WeakValueDictionary()


@dataclass(frozen=True, eq=False)
class PermutedRows:
    """The array `source[order]`, which is copied only when NumPy converts it.

    `fit_kmeans` and `Distances.between` read it in place where they can.

    Parameters
    ----------
    source : ndarray, shape (row_count, column_count)
        The rows. They must not be modified afterwards.
    order : ndarray of int, shape (row_count,)
        A permutation of the row indices.

    Examples
    --------
    >>> np.asarray(PermutedRows(np.array([[1.0], [2.0]]), np.array([1, 0]))).tolist()
    [[2.0], [1.0]]
    """

    source: Floats
    """The rows in their original order."""
    order: IntArray
    """The index in `source` of each row."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the array."""
        return self.source.shape

    @property
    def nbytes(self) -> int:
        """The size of the array in bytes."""
        return self.source.nbytes

    def __len__(self) -> int:
        return len(self.source)

    @cached_property
    def _values(self) -> Floats:
        return freeze_array(take_rows(self.source, self.order))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._values, dtype) if copy else np.asarray(self._values, dtype)


def map_rows(
    transform: Callable[[Floats], Floats], values: Floats | PermutedRows
) -> Floats | PermutedRows:
    """Transform each row of a matrix, without forcing a deferred copy.

    Parameters
    ----------
    transform : callable
        Maps a matrix to a matrix, treating each row independently.
    values : ndarray or PermutedRows, shape (row_count, column_count)
        The rows.

    Returns
    -------
    ndarray or PermutedRows
        The same type as `values`.
    """
    if isinstance(values, PermutedRows):
        return PermutedRows(transform(values.source), values.order)
    return transform(values)


def split_permutation(values: ArrayLike) -> tuple[Floats, IntArray | None]:
    """Return the kernel's arguments for `values`: a matrix, and its row order or None."""
    if isinstance(values, PermutedRows):
        return as_floats(values.source), as_labels(values.order)
    return as_floats(values), None


def copy_matrix(values: Floats, order: MemoryOrder = "C") -> tuple[Floats, bool]:
    """Return a read-only copy in `order`, and whether a magnitude exceeds `MAX_ABS_VALUE`."""
    is_column_major = _is_column_major(values)
    source = as_floats(values.T if is_column_major else values)
    copy = np.empty(values.shape, order=order)
    target = copy.T if order == "F" else copy
    transposes = is_column_major != (order == "F") and copy.size > 0
    has_missing, has_excessive = _core.copy_matrix(get_thread_pool(), source, target, transposes)
    if not has_missing:
        _complete_matrices[id(copy)] = copy
    return freeze_array(copy), has_excessive


def make_contiguous(array: NDArray[Any]) -> NDArray[Any]:
    """Return `array` if it is C-contiguous, and otherwise a copy, which may be read-only."""
    is_large = array.ndim == 2 and array.size >= _MIN_PARALLEL_COPY_SIZE
    if is_large and array.dtype == np.float64 and _is_column_major(array):
        return copy_matrix(array)[0]
    return np.ascontiguousarray(array)


def _is_column_major(array: NDArray[Any]) -> bool:
    return array.flags.f_contiguous and not array.flags.c_contiguous


def is_known_complete(values: Floats | PermutedRows) -> bool:
    """Return whether `values` is part of a result of `copy_matrix` that has no missing value."""
    array = values.source if isinstance(values, PermutedRows) else values
    owner = array.base if isinstance(array.base, np.ndarray) else array
    return id(owner) in _complete_matrices and not owner.flags.writeable


def has_missing_values(values: Floats | PermutedRows) -> bool:
    """Return whether any value is NaN."""
    array = values.source if isinstance(values, PermutedRows) else values
    return not is_known_complete(array) and bool(np.isnan(array).any())


def take_rows(array: NDArray[Any], rows: IntArray | BoolArray) -> NDArray[Any]:
    """Return `array[rows]`. A large matrix of floats is copied on all threads."""
    is_float_matrix = array.ndim == 2 and array.dtype == np.float64 and array.flags.c_contiguous
    if array.size < _MIN_PARALLEL_COPY_SIZE or not is_float_matrix:
        return array[rows]
    indices = as_labels(np.arange(len(array), dtype=np.int32)[rows])
    selection = np.empty((len(indices), array.shape[1]))
    _core.take_rows(get_thread_pool(), as_floats(array), indices, selection)
    return selection
