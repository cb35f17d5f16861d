"""Reads Excel and OpenDocument workbooks."""

import datetime
import io
import zipfile
import zlib
from typing import Any
from xml.etree import ElementTree
from xml.parsers import expat

from genekin.plugin import (
    LARGE_FILE_REMEDY,
    MAX_FILE_BYTES,
    Dataset,
    FieldKind,
    InputError,
    Need,
    RawTable,
    Reader,
    Source,
    format_list,
    format_unknown_name,
    match_ids,
    require_memory,
)
from genekin_plugins.readers.layout import read_table
from genekin_plugins.readers.matrix import TableOptions
from genekin_plugins.readers.worksheet_extent import (
    check_extent,
    measure_ods_worksheets,
    measure_xlsx_worksheet,
)

# A value takes about 35 bytes as XML, 14 in an .xls file, and 150 while it is converted.
_MEMORY_PER_XML_BYTE, _MEMORY_PER_BINARY_BYTE = 4, 10
_ZIP_SIGNATURE, _XLS_SIGNATURE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


class ExcelOptions(TableOptions):
    sheet: str | int | None = None
    """The worksheet's name or number from 1. By default, the visible one with the most numbers."""


def _format_value(value: object) -> str:
    if isinstance(value, datetime.timedelta):
        return f"{value.total_seconds():.0f}s"
    return str(value)


def _convert_row(row: list[Any]) -> list[str | float]:
    """Return `row` with text for each value that is not a float."""
    if set(map(type, row)) <= {str, float}:
        return row
    return [value if type(value) is float else _format_value(value) for value in row]


def _select_worksheets(workbook: Any, source: Source, requested: str | int | None) -> list[str]:
    """Return the name of the requested worksheet, or else the names of the visible ones."""
    from python_calamine import SheetVisibleEnum

    names: list[str] = workbook.sheet_names
    if requested is None:
        metadata = workbook.sheets_metadata
        return [sheet.name for sheet in metadata if sheet.visible == SheetVisibleEnum.Visible]
    by_number = {str(number): name for number, name in enumerate(names, 1)}
    by_name = match_ids([requested], names) if isinstance(requested, str) else {}
    if name := by_name.get(str(requested)) or by_number.get(str(requested)):
        return [name]
    raise InputError(
        f"sheet: {source.name} has an {format_unknown_name('worksheet', requested, names)}"
    )


def _load_worksheets(source: Source, requested: str | int | None) -> dict[str, RawTable]:
    import python_calamine

    content = source.read()
    archive = zipfile.ZipFile(io.BytesIO(content)) if content.startswith(_ZIP_SIGNATURE) else None
    byte_count = sum(member.file_size for member in archive.infolist()) if archive else len(content)
    if byte_count > MAX_FILE_BYTES:
        raise InputError(f"{source.name} holds more than the limit of {MAX_FILE_BYTES >> 30} GiB")
    required_bytes = byte_count * (_MEMORY_PER_XML_BYTE if archive else _MEMORY_PER_BINARY_BYTE)
    require_memory(Need(required_bytes, LARGE_FILE_REMEDY), f"reading {source.name}")
    if archive and "content.xml" in archive.namelist():
        # calamine loads every worksheet of an .ods file when it opens it.
        for name, extent in measure_ods_worksheets(archive.open("content.xml")).items():
            check_extent(f"{source.name} (sheet {name})", *extent, byte_count)
    workbook = python_calamine.load_workbook(io.BytesIO(content))
    worksheets = {}
    for name in _select_worksheets(workbook, source, requested):
        label = f"{source.name} (sheet {name})"
        if archive:
            check_extent(label, *measure_xlsx_worksheet(archive, name), byte_count)
        worksheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
        if worksheet.end is not None:
            check_extent(label, worksheet.end[0] + 1, worksheet.end[1] + 1, byte_count)
            rows = list(map(_convert_row, worksheet.to_python(skip_empty_area=False)))
            worksheets[name] = RawTable.from_rows(rows, label)
    return worksheets


def _read_worksheets(source: Source, requested: str | int | None) -> dict[str, RawTable]:
    from python_calamine import CalamineError

    try:
        worksheets = _load_worksheets(source, requested)
    except InputError:
        raise
    # A damaged archive can also give zipfile a negative offset, a bad name, an unknown version or
    # compression method, or an encryption flag.
    except (
        CalamineError,
        zipfile.BadZipFile,
        zlib.error,
        ElementTree.ParseError,
        expat.ExpatError,
        EOFError,
        KeyError,
        OSError,
        RuntimeError,
        ValueError,
    ) as error:
        raise InputError(
            f"{source.name} cannot be read as a workbook ({error}). Save it again as "
            ".xlsx, or as text."
        ) from None
    if not worksheets:
        hint = " in a visible worksheet. Name a hidden one in `sheet`." if requested is None else ""
        raise InputError(f"{source.name} has no values{hint}")
    return worksheets


def read_workbook(source: Source, options: ExcelOptions) -> Dataset:
    worksheets = _read_worksheets(source, options.sheet)
    number_counts = {
        name: int((raw_table.kinds >= FieldKind.NUMBER).sum())
        for name, raw_table in worksheets.items()
    }
    largest = max(number_counts, key=number_counts.__getitem__)
    if (
        len(
            candidates := [
                name
                for name in number_counts
                if 0 < number_counts[largest] <= 2 * number_counts[name]
            ]
        )
        > 1
    ):
        raise InputError(
            f"{source.name} has tables in the worksheets "
            f"{format_list(candidates)}. Name one in the "
            "option `sheet`."
        )
    data = read_table(worksheets[largest], options)
    if len(worksheets) == 1:
        return data
    return data.with_notes(f"read the worksheet {largest!r}, of {format_list(worksheets)}")


PLUGIN = Reader(
    "excel",
    read_workbook,
    ExcelOptions,
    recognises=lambda source: source.read(4) in (_ZIP_SIGNATURE, _XLS_SIGNATURE),
    cells=lambda source: max(
        _read_worksheets(source, None).values(),
        key=lambda raw_table: int(raw_table.is_filled.sum()),
    ),
    summary="A worksheet of an .xlsx, .xls or .ods workbook, with genes in rows.",
)
