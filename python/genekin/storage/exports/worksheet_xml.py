"""Serializes the data rows of a worksheet as SpreadsheetML (ECMA-376, part 1, section 18.3).

XlsxWriter makes about ten Python calls per cell. So it writes only the package, the styles and the
header rows, and the data rows are formatted by column and inserted into its output.
"""

import io
import math
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from genekin.storage import tsv
from genekin.storage.row_formatting import Column, concatenate_columns, format_strings

MAX_TEXT_LENGTH = 32_767
"""Excel's limit on the number of characters in a cell."""

_COMPRESSION_LEVEL = 3
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
# Excel decodes `_xHHHH_` as a character, so the underscore of a literal one is escaped too.
_SPECIAL_CHARACTERS = re.compile("[&<>\0-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def write_placeholder(worksheet: Any, table: pd.DataFrame, text_style: Any) -> None:
    """Write the last cell as blank, so that XlsxWriter records the extent and `text_style`."""
    worksheet.write_blank(len(table), table.shape[1] - 1, None, text_style)


def write_package(path: Path, template: bytes, tables: Mapping[int, pd.DataFrame]) -> None:
    """Write the workbook `template`, with each placeholder replaced by the rows of its table.

    The keys of `tables` are worksheet indices, counted from 0.
    """
    tables_by_part = {f"xl/worksheets/sheet{index + 1}.xml": t for index, t in tables.items()}
    with zipfile.ZipFile(io.BytesIO(template)) as source, zipfile.ZipFile(path, "w") as target:
        for part in source.infolist():
            content = source.read(part)
            if (table := tables_by_part.get(part.filename)) is not None:
                content = _insert_rows(content.decode(), table)
            target.writestr(part, content, zipfile.ZIP_DEFLATED, _COMPRESSION_LEVEL)


def _insert_rows(worksheet_xml: str, table: pd.DataFrame) -> bytes:
    from xlsxwriter.utility import xl_col_to_name

    start, end = worksheet_xml.index("</row>") + len("</row>"), worksheet_xml.index("</sheetData>")
    [text_style_index] = re.findall(r'<c r="\w+" s="(\d+)"', worksheet_xml[start:end])
    row_numbers = list(map(str, range(2, len(table) + 2)))
    parts: list[Column | str] = ['<row r="', row_numbers, '">']
    for index, (_, values) in enumerate(table.items()):
        parts += _format_cells(values, xl_col_to_name(index), row_numbers, text_style_index)
    rows = concatenate_columns([*parts, "</row>"], len(table))
    return b"".join([worksheet_xml[:start].encode(), *rows, worksheet_xml[end:].encode()])


def _format_cells(
    values: "pd.Series[Any]", column_name: str, row_numbers: list[str], text_style_index: str
) -> list[Column | str]:
    """Return the parts of the `c` element of each of `values`. A missing value has no element."""

    def format_content(value: object) -> str:
        if not isinstance(value, str):
            if isinstance(value, bool):
                return f' t="b"><v>{value:d}</v>'
            if is_finite_number(value):
                return f"><v>{value}</v>"
        if not (text := str(value)[:MAX_TEXT_LENGTH]):
            return ""
        attribute = "" if text == text.strip() else ' xml:space="preserve"'
        text = _SPECIAL_CHARACTERS.sub(_escape_character, text)
        return f' s="{text_style_index}" t="inlineStr"><is><t{attribute}>{text}</t></is>'

    if is_finite_column(values) and (numbers := tsv.convert_column(values)) is not None:
        if not values.hasnans:
            return [f'<c r="{column_name}', row_numbers, '"><v>', numbers, "</v></c>"]
        contents = [field and f"><v>{field}</v>" for field in format_strings(numbers)]
    else:
        contents = list(map(format_content, list_cell_values(values)))
    cells = [
        content and f'<c r="{column_name}{number}"{content}</c>'
        for number, content in zip(row_numbers, contents, strict=True)
    ]
    return [cells]


def _escape_character(match: re.Match[str]) -> str:
    return _ENTITIES.get(match[0]) or f"_x{ord(match[0]):04X}_"


def is_finite_number(value: object) -> bool:
    return isinstance(value, (int, float)) and math.isfinite(value)


def is_finite_column(values: "pd.Series[Any]") -> bool:
    """Return whether `values` have a numeric NumPy dtype, and none is infinite."""
    is_numeric = isinstance(values.dtype, np.dtype) and values.dtype.kind in "iuf"
    return is_numeric and not np.isinf(values.to_numpy()).any()


def list_cell_values(values: "pd.Series[Any]") -> list[object]:
    """Return `values` as Python objects, with an empty string for a missing value."""
    return values.astype(object).where(values.notna(), "").tolist()
