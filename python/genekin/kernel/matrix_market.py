"""Parses the entries of a Matrix Market file."""

import numpy as np
from numpy.typing import NDArray

from genekin import _core
from genekin.runtime.arrays import Floats
from genekin.runtime.parallel import get_thread_pool


def parse_matrix_entries(
    text: bytes, shape: tuple[int, int] | None, *, has_values: bool
) -> tuple[NDArray[np.int32], NDArray[np.int32], Floats, int, bool]:
    """Parse lines of a row number, a column number and a value, up to the first invalid line.

    Unlike `scipy.io.mmread`, this rejects a field with trailing characters, and reads `1e+05` in
    a file of integers as 100,000.

    Parameters
    ----------
    text : bytes
        Whole lines. Blank ones, and those that start with `%`, are skipped.
    shape : (int, int) or None
        The largest row number and column number; `None` if the lines have only values.
    has_values : bool
        If false, the lines have no third field, and every value is 1.

    Returns
    -------
    rows, columns : ndarray of int32
        The indices, counted from 0. They are empty if `shape` is `None`.
    values : ndarray
        The value of each entry.
    line_count : int
        The number of lines before the first invalid one.
    has_invalid_line : bool
        Whether there is an invalid line.
    """
    return _core.parse_matrix_entries(get_thread_pool(), text, shape, has_values)
