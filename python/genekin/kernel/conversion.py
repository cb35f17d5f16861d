"""Converts arguments to the Rust extension's types, and its errors to genekin's."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from numpy.typing import ArrayLike

from genekin import _core
from genekin.errors import InputError
from genekin.runtime.arrays import Floats, IntArray


class UndefinedDistanceError(InputError):
    """A distance that a method requires is NaN, infinite or negative.

    Parameters
    ----------
    message : str
        The error message.
    rows : sequence of int
        The indices of the two rows, also available as the attribute `rows`.
    """

    def __init__(self, message: str, rows: Sequence[int]) -> None:
        super().__init__(message)
        self.rows = rows

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """Support pickling, so that a Dask worker can return the error."""
        return type(self), (str(self), self.rows)


@contextmanager
def translate_kernel_errors() -> Iterator[None]:
    """Re-raise a `_core.KernelError` as `UndefinedDistanceError` or `InputError`."""
    try:
        yield
    except _core.KernelError as error:
        message, rows = error.args
        raise (UndefinedDistanceError(message, rows) if rows else InputError(message)) from None


def as_floats(values: ArrayLike) -> Floats:
    """Return `values` as an aligned, C-contiguous float64 array, copying only if necessary."""
    return np.require(values, np.float64, ["C_CONTIGUOUS", "ALIGNED"])


def as_labels(labels: ArrayLike) -> IntArray:
    """Return `labels` as an aligned, C-contiguous int32 array, copying only if necessary."""
    return np.require(labels, np.int32, ["C_CONTIGUOUS", "ALIGNED"])
