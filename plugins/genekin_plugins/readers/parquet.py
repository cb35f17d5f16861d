"""Reads Apache Parquet tables, whose columns the generic table reader then classifies."""

from typing import Any

from numpy.typing import NDArray

from genekin.plugin import (
    LARGE_FILE_REMEDY,
    MAX_FILE_BYTES,
    Dataset,
    InputError,
    Need,
    RawTable,
    Reader,
    Source,
    TypedTable,
    format_list,
    require_memory,
)
from genekin_plugins.readers.layout import read_table
from genekin_plugins.readers.matrix import TableOptions

_MAGIC = b"PAR1"
_BYTES_PER_VALUE = 40
"""The peak for one value: in the file, in Arrow, in its column and in the matrix."""


def read_parquet_table(source: Source) -> RawTable:
    try:
        import pyarrow as pa
        from pyarrow import parquet
    except ImportError:
        raise InputError(
            f"reading {source.name} needs pyarrow. Install it: pip install pyarrow"
        ) from None
    try:
        file = parquet.ParquetFile(pa.BufferReader(source.read()))
        _check_size(source, file.metadata)
        table = _move_index_first(file.read())
        if nested := [field.name for field in table.schema if pa.types.is_nested(field.type)]:
            raise InputError(
                f"{source.name} has lists or structs in {format_list(nested)}. Save it with one "
                "number or string in each field."
            )
        columns = list(map(_convert_column, table.columns))
    except InputError:
        raise
    except (pa.ArrowException, OSError, ValueError, KeyError) as error:
        raise InputError(
            f"{source.name} cannot be read as Parquet ({error}). Save it again."
        ) from None
    if not columns:
        raise InputError(f"{source.name} has no columns. Save it again.")
    return TypedTable.from_columns(table.column_names, columns, source.name)


def _convert_column(column: Any) -> NDArray[Any]:
    """Return numbers with NaN for a null, or else strings with a blank for a null."""
    import pyarrow as pa

    is_number = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
    array: NDArray[Any] = (column if is_number else column.cast("string").fill_null("")).to_numpy()
    return array


def _check_size(source: Source, metadata: Any) -> None:
    """Compression lets a small file declare a table that exceeds the memory."""
    value_count = metadata.num_rows * metadata.num_columns
    if 8 * value_count > MAX_FILE_BYTES:
        raise InputError(
            f"{source.name} has {metadata.num_rows:,} x {metadata.num_columns:,} values, over the "
            f"limit of {MAX_FILE_BYTES >> 30} GiB. Save a subset of its rows or columns."
        )
    require_memory(
        Need(_BYTES_PER_VALUE * value_count, LARGE_FILE_REMEDY), f"reading {source.name}"
    )


def _move_index_first(table: Any) -> Any:
    """pandas stores the index after the columns, and names an unnamed one `__index_level_0__`."""
    names = table.column_names
    index_columns = (table.schema.pandas_metadata or {}).get("index_columns", [])
    order = sorted(range(len(names)), key=lambda column: names[column] not in index_columns)
    headings = ["" if names[c].startswith("__index_level_") else names[c] for c in order]
    table = table.select(order).rename_columns(headings)
    # Consecutive integers, which may be the ids, are stored only as a range in the metadata.
    for index in index_columns:
        if isinstance(index, dict) and (index["name"] or index["start"]):
            ids = range(index["start"], index["stop"], index["step"])
            if len(ids) == len(table):
                table = table.add_column(0, str(index["name"] or ""), [list(ids)])
    return table


def read_parquet(source: Source, options: TableOptions) -> Dataset:
    # Parquet has column names and typed numbers, so `header` and `decimal` are fixed.
    fixed_options = options.model_copy(update={"header": True, "decimal": "point"})
    return read_table(read_parquet_table(source), fixed_options)


PLUGIN = Reader(
    "parquet",
    read_parquet,
    TableOptions,
    recognises=lambda source: source.read(5)[:4] == _MAGIC and source.read(5)[4:] < b" ",
    cells=read_parquet_table,
    summary="A Parquet table, in any layout that a generic table may have. It needs pyarrow.",
)
