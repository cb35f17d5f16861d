"""Type aliases and utilities for NumPy arrays."""

import weakref
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
"""An array of float64."""
IntArray: TypeAlias = NDArray[np.integer[Any]]
"""An array of any integer dtype."""
BoolArray: TypeAlias = NDArray[np.bool_]
"""A boolean mask."""
StringArray: TypeAlias = NDArray[np.object_]
"""An object array of `str`."""

STORED_DTYPES = {"b": "bool", "i": "int64", "u": "int64", "f": "float64"}
"""The dtype name under which a column is stored, by NumPy kind code."""

T = TypeVar("T")
ArrayT = TypeVar("ArrayT", bound=NDArray[Any])


def cache_by_identity(function: Callable[[Floats], T]) -> Callable[[Floats], T]:
    """Cache the result of `function` for each read-only array, until that array is freed."""
    results: dict[int, T] = {}

    def call_with_cache(array: Floats) -> T:
        if array.flags.writeable:
            return function(array)
        if (key := id(array)) not in results:
            results[key] = function(array)
            weakref.finalize(array, results.pop, key, None)
        return results[key]

    return call_with_cache


def freeze_array(array: ArrayT) -> ArrayT:
    """Make an array read-only, in place.

    Parameters
    ----------
    array : ndarray
        An array that the caller owns.

    Returns
    -------
    ndarray
        `array` itself.
    """
    array.flags.writeable = False
    return array


def select_evenly_spaced(indices: IntArray, max_count: int) -> IntArray:
    """Select evenly spaced elements, from the first to the last.

    Parameters
    ----------
    indices : ndarray of int
        The elements to select from.
    max_count : int
        The maximum number of elements to return.

    Returns
    -------
    ndarray of int
        The selected elements, in their original order.
    """
    offsets = np.linspace(0, len(indices) - 1, min(max_count, len(indices)))
    return indices.take(offsets.round().astype(int))
