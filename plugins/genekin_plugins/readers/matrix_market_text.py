"""Parses the text of a Matrix Market file into a sparse matrix."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from genekin import kernel
from genekin.plugin import (
    LARGE_FILE_REMEDY,
    Floats,
    InputError,
    Need,
    Source,
    require_memory,
)

MAX_AXIS_LENGTH = 20_000_000
"""The maximum number of rows, and of columns. A Visium HD slide has 11 million bins."""

_BANNER = re.compile(
    r"%%?matrixmarket\s+matrix\s+(?:(coordinate)\s+(pattern|real|double|(?:unsigned-)?integer)"
    r"|array\s+(?:real|double|(?:unsigned-)?integer))\s+(general|symmetric)"
)
_REMEDY = "Write or download the file again."
_BLOCK_BYTES = 2**22
_MAX_HEADER_BYTES = 2**22
_MAX_DEFLATE_RATIO = 1032
_MIN_LINE_BYTES = 2
_BYTES_PER_ID = 150


@dataclass(frozen=True)
class Header:
    shape: tuple[int, int]
    entry_count: int
    """The number of lines with an entry."""
    has_indices: bool
    has_values: bool
    is_symmetric: bool
    is_from_cell_ranger: bool
    line_count: int
    byte_count: int


def read_header(source: Source) -> Header:
    """Parse the banner and the size line, and reject sizes that exceed the file or the memory."""
    raw_lines = source.read(_MAX_HEADER_BYTES).split(b"\n")
    lines = (line.removeprefix(codecs.BOM_UTF8).decode("latin_1").strip() for line in raw_lines)
    banner, is_from_cell_ranger, line_count, size_line = None, False, 0, ""
    for line_count, line in enumerate(lines, 1):
        if line and banner is None and not (banner := _BANNER.fullmatch(line.lower())):
            raise InputError(
                f"{source.name}, line {line_count}: expected a banner of real numbers, such as "
                "`%%MatrixMarket matrix coordinate integer general`, in ASCII with LF or CRLF "
                "line endings. Use the original file, not one that was saved from a spreadsheet."
            )
        is_from_cell_ranger |= line.startswith("%metadata_json")
        if line and not line.startswith("%"):
            size_line = line
            break
    size_count = 3 if banner and banner[1] else 2
    if not banner or not re.fullmatch(r"\s+".join([r"[0-9]{1,18}"] * size_count), size_line):
        raise InputError(
            f"{source.name}, line {line_count}: expected the numbers of rows, columns and "
            f"entries. {_REMEDY}"
        )
    row_count, column_count, *counts = map(int, size_line.split())
    is_symmetric = banner[3] == "symmetric"
    declaration = f"{source.name}, line {line_count} declares {row_count:,} x {column_count:,}"
    if not 0 < min(row_count, column_count) <= max(row_count, column_count) <= MAX_AXIS_LENGTH:
        raise InputError(f"{declaration} values. Each axis may have 1 to {MAX_AXIS_LENGTH:,}.")
    if is_symmetric and row_count != column_count:
        raise InputError(f"{declaration} values, which cannot be symmetric. {_REMEDY}")
    array_size = row_count * (row_count + 1) // 2 if is_symmetric else row_count * column_count
    entry_count = counts[0] if counts else array_size
    max_bytes = source.path.stat().st_size * (_MAX_DEFLATE_RATIO if source.is_gzipped else 1)
    if _MIN_LINE_BYTES * entry_count > max_bytes:
        raise InputError(
            f"{declaration} values with {entry_count:,} entries, which a file of its size cannot "
            f"hold. It is truncated. {_REMEDY}"
        )
    # The two indices and the value of an entry coexist with its compressed form.
    value_bytes = 8 if re.search("real|double", banner[0]) else 4
    required_bytes = (12 + 2 * value_bytes) * entry_count * (4 if is_symmetric else 1)
    required_bytes += _BYTES_PER_ID * (row_count + column_count)
    require_memory(Need(required_bytes, LARGE_FILE_REMEDY), f"reading {source.name}")
    return Header(
        (row_count, column_count),
        entry_count,
        has_indices=bool(banner[1]),
        has_values=banner[2] != "pattern",
        is_symmetric=is_symmetric,
        is_from_cell_ranger=is_from_cell_ranger,
        line_count=line_count,
        byte_count=sum(len(line) + 1 for line in raw_lines[:line_count]),
    )


def _iterate_blocks(source: Source, header: Header) -> Iterator[bytes]:
    """Yield the lines after the header, in blocks."""
    # Allow long lines, but do not inflate an unbounded amount of padding.
    remaining_bytes = _BLOCK_BYTES + 256 * header.entry_count
    with source.open() as stream:
        stream.read(header.byte_count)
        while block := stream.read(_BLOCK_BYTES) + stream.readline(_BLOCK_BYTES):
            if (remaining_bytes := remaining_bytes - len(block)) < 0:
                raise _build_count_error(source, header, "far more text than that")
            yield block


def _build_count_error(source: Source, header: Header, actual: str) -> InputError:
    return InputError(
        f"{source.name} declares {header.entry_count:,} entries in line {header.line_count}, "
        f"but has {actual}. {_REMEDY}"
    )


def read_entries(source: Source, header: Header) -> tuple[Any, int]:
    """Return the matrix as CSC, and the number of entries that repeat a coordinate."""
    from scipy import sparse

    shape = header.shape if header.has_indices else None
    rows, columns = (np.empty(header.entry_count, np.int32) for _ in range(2))
    values: Any = np.empty(header.entry_count, np.float32)
    start, line_number = 0, header.line_count + 1
    for block in _iterate_blocks(source, header):
        block_rows, block_columns, block_values, line_count, has_invalid_line = (
            kernel.parse_matrix_entries(block, shape, has_values=header.has_values)
        )
        line_number += line_count
        if has_invalid_line:
            text = block.split(b"\n", line_count + 1)[line_count][:60].decode("latin_1").strip()
            fields = [f"a row from 1 to {header.shape[0]}, a column from 1 to {header.shape[1]}"]
            fields = fields * header.has_indices + ["a number"] * header.has_values
            raise InputError(
                f"{source.name}, line {line_number}: expected {' and '.join(fields)}, "
                f"not {text!r}. {_REMEDY}"
            )
        if (stop := start + len(block_values)) > header.entry_count:
            raise _build_count_error(source, header, "more")
        if header.has_indices:
            rows[start:stop], columns[start:stop] = block_rows, block_columns
        if values.dtype == np.float32 and not _is_exact_in_float32(block_values):
            previous, values = values, np.empty(header.entry_count)
            values[:start] = previous[:start]
            del previous
        values[start:stop], start = block_values, stop
    if start < header.entry_count:
        raise _build_count_error(source, header, f"only {start:,}, so it is truncated")
    if not header.has_indices:
        # An array lists its columns in turn; a symmetric one, only from the diagonal down.
        is_listed = np.ones(header.shape[::-1], bool)
        is_listed = np.triu(is_listed) if header.is_symmetric else is_listed
        is_listed[is_listed] = is_nonzero = values != 0
        values = values[is_nonzero]
        columns, rows = (indices.astype(np.int32) for indices in np.nonzero(is_listed))
    if header.is_symmetric:
        mask = rows != columns
        rows, columns = np.append(rows, columns[mask]), np.append(columns, rows[mask])
        values = np.append(values, values[mask])
    matrix = sparse.coo_array((values, (rows, columns)), header.shape).tocsc()
    return matrix, len(values) - matrix.nnz


def _is_exact_in_float32(values: Floats) -> bool:
    with np.errstate(over="ignore"):
        return bool((values.astype(np.float32) == values).all())
