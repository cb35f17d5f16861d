"""Measures worksheets before they are loaded.

calamine allocates the whole rectangle up to the last used cell, and aborts the process if that
fails. One stray cell can make the rectangle of a 5 KB workbook take gigabytes.
"""

import posixpath
import re
import string
import zipfile
from typing import IO
from xml.etree import ElementTree
from xml.parsers import expat

import numpy as np

from genekin.plugin import InputError

_MAX_SPARSE_CELLS = 5_000_000
# A lower bound for a used cell in every format, so that no dense worksheet exceeds the limit.
_MIN_BYTES_PER_CELL = 4
_CHUNK_BYTES = 2**22
# A self-closing cell has only a style, and calamine skips it.
_XLSX_USED_CELL = re.compile(rb'r="(?<=\sr=")([A-Z]{1,3}+\d++)"[^<>]*+(?<!/)>')


def check_extent(name: str, row_count: int, column_count: int, workbook_bytes: int) -> None:
    """Raise InputError if the used range of the worksheet `name` exceeds the limit."""
    max_cells = max(_MAX_SPARSE_CELLS, workbook_bytes // _MIN_BYTES_PER_CELL)
    if row_count * column_count > max_cells:
        raise InputError(
            f"{name} extends to row {row_count:,} and column {column_count:,}, over the limit of "
            f"{max_cells:,} cells. Delete the stray cells outside the table (Ctrl+End selects the "
            "last), or copy the table to a new workbook."
        )


def measure_xlsx_worksheet(archive: zipfile.ZipFile, worksheet: str) -> tuple[int, int]:
    """Return the last used row and column, or zeros if the archive is no .xlsx workbook."""
    member = _find_xlsx_member(archive, worksheet)
    if member is None:
        return 0, 0
    row_count, column_count, remainder = 0, 0, b""
    with archive.open(member) as stream:
        while chunk := stream.read(_CHUNK_BYTES):
            complete, bracket, remainder = (remainder + chunk).rpartition(b">")
            if references := _XLSX_USED_CELL.findall(complete + bracket):
                # No row number of the format has more than 7 digits, so 20 bytes lose nothing.
                cells = np.array(references, "S20")
                digits = _find_largest(np.char.lstrip(cells, string.ascii_uppercase.encode()))
                letters = _find_largest(np.char.rstrip(cells, string.digits.encode()))
                column = sum(26**i * (c - ord("A") + 1) for i, c in enumerate(letters[::-1]))
                row_count, column_count = max(row_count, int(digits)), max(column_count, column)
    return row_count, column_count


def _find_largest(numerals: np.ndarray) -> bytes:
    """Return the numeral with the largest value: the last in order among the longest."""
    lengths = np.char.str_len(numerals)
    return bytes(numerals[np.argmax(np.where(lengths == lengths.max(), numerals, b""))])


def _find_xlsx_member(archive: zipfile.ZipFile, worksheet: str) -> str | None:
    index_members = "xl/workbook.xml", "xl/_rels/workbook.xml.rels"
    if not set(index_members) <= set(archive.namelist()):
        return None
    workbook, relationships = (ElementTree.fromstring(archive.read(m)) for m in index_members)
    targets = {element.get("Id"): element.get("Target", "") for element in relationships}
    for element in workbook.iterfind(".//{*}sheet"):
        for key, value in element.items():
            if element.get("name") == worksheet and key.endswith("}id"):
                return posixpath.join("/xl", targets[value]).lstrip("/")
    return None


def measure_ods_worksheets(content: IO[bytes]) -> dict[str, tuple[int, int]]:
    """Return the last used row and column of each worksheet in an .ods file's content.xml."""
    extents: dict[str, tuple[int, int]] = {}
    worksheet, row, column = "", 0, 0

    def visit_element(tag: str, attributes: dict[str, str]) -> None:
        nonlocal worksheet, row, column
        if tag == "table:table":
            worksheet, row = attributes.get("table:name", ""), 0
        elif tag == "table:table-row":
            row, column = row + int(attributes.get("table:number-rows-repeated", 1)), 0
        elif tag in ("table:table-cell", "table:covered-table-cell"):
            column += int(attributes.get("table:number-columns-repeated", 1))
            if "office:value-type" in attributes:
                extents[worksheet] = row, max(column, extents.get(worksheet, (0, 0))[1])

    parser = expat.ParserCreate()
    parser.StartElementHandler = visit_element
    parser.ParseFile(content)
    return extents
