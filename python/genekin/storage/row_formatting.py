"""Formats columns of text and numbers as rows of UTF-8, in the kernel."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from genekin import _core
from genekin.runtime.arrays import Floats
from genekin.runtime.parallel import get_thread_pool

# The allocator reuses the memory of blocks of this size, instead of mapping new pages.
_ENTRIES_PER_BLOCK = 1 << 17


class MatrixColumns(NamedTuple):
    """Tab-separated numbers, in the fewest digits that round-trip."""

    values: Floats
    missing_marker: str = "NA"


Column: TypeAlias = list[str] | NDArray[np.int64] | Floats | MatrixColumns
"""A vector of floats is formatted as by `repr`, with an empty string for NaN."""


def concatenate_columns(columns: Sequence[Column | str], row_count: int) -> Iterator[bytes]:
    """Yield blocks of rows, each the concatenation of its entries. A string is in every row."""
    width = sum(c.values.shape[1] if isinstance(c, MatrixColumns) else 1 for c in columns)
    block_size = _ENTRIES_PER_BLOCK // width + 1
    for start in range(0, row_count, block_size):
        rows = slice(start, min(start + block_size, row_count))
        block = [_select_rows(column, rows) for column in columns]
        yield _core.format_rows(get_thread_pool(), block, rows.stop - start)


def _select_rows(column: Column | str, rows: slice) -> Column | str:
    if isinstance(column, MatrixColumns):
        return column._replace(values=np.ascontiguousarray(column.values[rows], np.float64))
    if isinstance(column, np.ndarray):
        return np.require(column[rows], requirements=["C_CONTIGUOUS", "ALIGNED"])
    return column if isinstance(column, str) else column[rows]


def format_lines(*columns: Column) -> Iterator[bytes]:
    """Yield blocks of tab-separated lines, each of which ends in LF."""
    (row_count,) = {len(c.values if isinstance(c, MatrixColumns) else c) for c in columns}
    separated: list[Column | str] = [part for column in columns for part in ("\t", column)]
    return concatenate_columns([*separated[1:], "\n"], row_count)


def format_strings(column: Column) -> list[str]:
    """Return the text of each row of a numeric `column`."""
    return b"".join(format_lines(column)).decode().split("\n")[:-1]
