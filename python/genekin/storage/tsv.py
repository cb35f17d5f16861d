"""Tab-separated tables that read back exactly."""

import itertools
import operator
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from genekin.data.escaping import escape_formula, unescape_formula
from genekin.data.raw_table import RawTable
from genekin.runtime.arrays import STORED_DTYPES, Floats
from genekin.storage.row_formatting import Column, MatrixColumns, format_lines

_ROWS_PER_BLOCK = 1 << 15
_QUOTED_CHARACTERS = '"\t\n\r'
# Every text that `escape_formula` changes has one of these characters.
_FORMULA_CHARACTERS = "=@(|!"
# From 3.1, pandas always reads floats exactly, and deprecates the option.
_PANDAS_VERSION = tuple(map(int, pd.__version__.split(".")[:2]))
_EXACT_FLOAT_OPTIONS: dict[str, Any] = (
    {"float_precision": "round_trip"} if _PANDAS_VERSION < (3, 1) else {}
)


def _format_field(value: object) -> str:
    text = escape_formula(str(value))
    return '"' + text.replace('"', '""') + '"' if re.search(r'["\t\n\r]', text) else text


def _format_plain_text(values: list[Any]) -> list[str] | None:
    """Return `values` with formulas escaped; None if one is not a string, or needs quotes."""
    try:
        text = "".join(values)
    except TypeError:
        return None
    if any(character in text for character in _QUOTED_CHARACTERS + "\0"):
        return None
    return list(map(escape_formula, values)) if may_contain_formula(text) else values


def may_contain_formula(text: str) -> bool:
    """Return False only if `escape_formula` changes no substring of `text`."""
    return any(character in text for character in _FORMULA_CHARACTERS)


def convert_column(column: "pd.Series[Any]") -> Column | None:
    """Return what formats as `DataFrame.to_csv` would write `column`; None if it is unsupported."""
    if column.dtype.kind == "O":
        return _format_plain_text(column.tolist())
    if not isinstance(column.dtype, np.dtype):
        return None
    if column.dtype.kind == "b":
        fields: list[str] = np.array(["False", "True"], object)[column.to_numpy(np.intp)].tolist()
        return fields
    if np.can_cast(column.dtype, np.int64):
        return column.to_numpy(np.int64)
    return column.to_numpy() if column.dtype == np.float64 else None


def _format_block(table: pd.DataFrame) -> Iterable[bytes]:
    """Return the lines of `table`, from the kernel if it supports all columns."""
    columns = [c for _, column in table.items() if (c := convert_column(column)) is not None]
    # `to_csv` quotes the empty field of a single column.
    if 1 < len(columns) == table.shape[1]:
        return format_lines(*columns)
    text = _convert_text(table, escape_formula).to_csv(
        sep="\t", header=False, index=False, lineterminator="\n"
    )
    return [text.encode()]


def _convert_text(table: pd.DataFrame, convert: Callable[[str], str]) -> pd.DataFrame:
    """Return `table` with `convert` applied to each string. Unchanged columns are shared."""
    table = table.copy(deep=False)
    for index, dtype in enumerate(table.dtypes):
        if dtype.kind == "O":
            values = table.iloc[:, index].tolist()
            converted = [convert(value) if isinstance(value, str) else value for value in values]
            if any(map(operator.is_not, values, converted)):
                column = pd.Series(converted, table.index, object if dtype == "category" else dtype)
                table.isetitem(index, column)  # type: ignore[arg-type]
    return table


def write_matrix(
    path: Path,
    index_heading: str,
    rows: Iterable[object],
    columns: Iterable[object],
    values: Floats,
) -> None:
    """Write `values` with row and column names. A missing value is `NA`."""
    headings, names = _format_fields([index_heading, *columns]), _format_fields(list(rows))
    lines = format_lines(names, MatrixColumns(values))
    write_lines(path, itertools.chain(["\t".join(headings)], lines))


def _format_fields(values: list[Any]) -> list[str]:
    return _format_plain_text(values) or list(map(_format_field, values))


def write_lines(path: Path, lines: Iterable[str | bytes], mode: Literal["w", "x"] = "w") -> None:
    """Write each string as UTF-8, followed by LF, and each block of `format_lines` as it is."""
    with path.open(mode + "b") as file:
        file.writelines(line if isinstance(line, bytes) else f"{line}\n".encode() for line in lines)


def read_matrix(path: Path) -> Floats:
    table = RawTable.from_text(path.read_text("utf-8"), path.name, "\t")
    row_count, column_count = table.kinds.shape
    return table.parse_numbers(np.arange(1, row_count), np.arange(1, column_count), ".")


def write_table(path: Path, table: pd.DataFrame) -> dict[str, str]:
    """Write `table`, and return its dtypes for `read_table`. A missing value is empty."""
    header = [escape_formula(str(name)) for name in table.columns]
    with path.open("wb") as file:
        empty = table.iloc[:0]
        file.write(empty.to_csv(sep="\t", header=header, index=False, lineterminator="\n").encode())
        for start in range(0, len(table), _ROWS_PER_BLOCK):
            file.writelines(_format_block(table.iloc[start : start + _ROWS_PER_BLOCK]))
    types = {
        str(name): STORED_DTYPES.get(column.dtype.kind, "str") for name, column in table.items()
    }
    for name, column in table.items():
        if types[str(name)] in ("bool", "int64") and column.hasnans:
            types[str(name)] = "boolean" if column.dtype.kind == "b" else "Int64"
    return types


def read_table(path: Path, types: Mapping[str, str], *, is_escaped: bool) -> pd.DataFrame:
    """Read a table of `write_table`. `is_escaped` is false for result format 1."""
    if not types:
        return pd.DataFrame()
    table: pd.DataFrame = pd.read_csv(
        path,
        sep="\t",
        header=0,
        names=list(types),
        dtype=dict(types),
        keep_default_na=False,
        na_values={name: [""] for name, kind in types.items() if kind != "str"},
        skip_blank_lines=False,
        **_EXACT_FLOAT_OPTIONS,
    )
    return _convert_text(table, unescape_formula) if is_escaped else table
