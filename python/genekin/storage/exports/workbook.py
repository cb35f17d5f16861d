"""An Excel workbook for a paper's supplement. Text is always written as text."""

import io
import re
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime
from itertools import filterfalse
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from genekin.clustering.result import Result, get_fitted_analysis
from genekin.data.dataset import Dataset
from genekin.data.symbol_column import SYMBOL_COLUMN, add_symbol_column
from genekin.errors import format_count, format_list
from genekin.storage.exports import worksheet_xml
from genekin.storage.exports.worksheet_xml import MAX_TEXT_LENGTH
from genekin.storage.redaction import strip_directories
from genekin.storage.result_directory import build_cluster_table

FORMAT = "xlsx"

# Excel's limits for rows and columns, and a limit on a table's values that bounds the write time.
_MAX_ROWS, _MAX_COLUMNS, _MAX_TABLE_VALUES = 1_048_575, 16_384, 200_000
# The limit for samples is lower, since longer lists are of cells and are rarely read in Excel.
_MAX_ASSIGNMENT_VALUES = {"genes": 2_000_000, "samples": 50_000}
_MAX_NAME_LENGTH = 31


class _WorksheetSpec(NamedTuple):
    """A table that is built only if its shape is within the limits."""

    title: str
    shape: tuple[int, int]
    build_table: Callable[[], pd.DataFrame]
    max_size: int = _MAX_TABLE_VALUES


def write_workbook(
    path: Path,
    results: Mapping[str, Result],
    scores: pd.DataFrame | None = None,
    methods: str = "",
) -> None:
    import xlsxwriter

    buffer, tables = io.BytesIO(), {}
    with xlsxwriter.Workbook(buffer, {"in_memory": True}) as workbook:
        # With the present time in it, no two runs would give the same file.
        workbook.set_properties({"created": datetime(2000, 1, 1, tzinfo=UTC)})
        styles = {
            "heading": workbook.add_format({"bold": True, "bottom": 1}),
            "text": workbook.add_format({"num_format": "@"}),
            "prose": workbook.add_format({"text_wrap": True, "valign": "top"}),
        }
        about = workbook.add_worksheet("About")
        lines = [
            (name, str(result.verdict or f"k = {result.k}: {result.choice.reason}"))
            for name, result in results.items()
        ]
        lines += [("Methods", methods)] * bool(methods)
        used_names = {"about", "history"}
        for title, (height, width), build_table, max_size in _list_worksheets(results, scores):
            if height > _MAX_ROWS or width > _MAX_COLUMNS or height * width > max_size:
                lines.append((title, f"Omitted, since it has {height:,} x {width:,} values."))
            elif height:
                table = tables[len(workbook.worksheets())] = build_table()
                _prepare_worksheet(
                    workbook.add_worksheet(_choose_worksheet_name(title, used_names)), table, styles
                )
                lines += [(title, message) for message in _describe_truncation(table)]
        about.set_column(0, 0, 24, styles["prose"])
        about.set_column(1, 1, 110, styles["prose"])
        for row, line in enumerate(strip_directories(lines)):
            for column, text in enumerate(line):
                about.write_string(row, column, text)
    worksheet_xml.write_package(path, buffer.getvalue(), tables)


def _list_worksheets(
    results: Mapping[str, Result], scores: pd.DataFrame | None
) -> Iterator[_WorksheetSpec]:
    first, clusters = next(iter(results.values())), build_cluster_table(results)
    rows, data = get_fitted_analysis(first).matrix.rows, first.data
    parts = [clusters.iloc[:, :1], *([] if rows.table is None else [rows.table])]
    for name, result in results.items():
        assignments = result.assignments.drop(columns=["id", SYMBOL_COLUMN], errors="ignore")
        parts.append(assignments.add_prefix(f"{name} ") if len(results) > 1 else assignments)
    parts.append(clusters[["note"]])
    if rows.table is not None:
        # An annotation such as `cluster` must not be mistaken for the result's column.
        result_headings = {heading for part in (parts[0], *parts[2:]) for heading in part.columns}
        parts[1] = rows.table.rename(columns={name: f"{name} (input)" for name in result_headings})
    yield _WorksheetSpec(
        first.axis.capitalize(),
        (len(clusters), sum(part.shape[1] for part in parts)),
        lambda: pd.concat([part.reset_index(drop=True) for part in parts], axis=1),
        _MAX_ASSIGNMENT_VALUES[first.axis],
    )
    for name, result in results.items():
        suffix = f" {name}" * (len(results) > 1)
        profiles = result.profiles
        if result.axis == "genes":
            profiles.insert(0, "size", result.sizes, allow_duplicates=True)
        means = profiles if result.axis == "genes" else profiles.T.rename_axis("id")
        yield _wrap_table(f"Profiles{suffix}", _reset_index(means, data))
        for title, table in result.tables.items():
            if "k" in table and "cluster" in table:
                table = table[table["k"] == result.k]
            if title not in get_fitted_analysis(result).diagnostic_tables:
                heading = title.capitalize().replace("_", " ") + suffix
                yield _wrap_table(heading, table, 2 * _MAX_TABLE_VALUES)
    if scores is not None:
        yield _wrap_table("Scores", scores)
    if first.axis == "genes" and data.samples.shape[1]:
        yield _wrap_table("Samples", data.samples.reset_index(allow_duplicates=True))
    if data.scale != "embedding":
        label_count = 1 if data.rows.symbols is None else 2
        shape = data.shape[0], data.shape[1] + label_count
        yield _WorksheetSpec("Values", shape, lambda: _reset_index(data.to_frame(), data))


def _wrap_table(
    title: str, table: pd.DataFrame, max_size: int = _MAX_TABLE_VALUES
) -> _WorksheetSpec:
    return _WorksheetSpec(title, table.shape, lambda: table, max_size)


def _reset_index(values: pd.DataFrame, data: Dataset) -> pd.DataFrame:
    """Return `values` after its index and any symbols, which a wide worksheet would hide last."""
    labels = add_symbol_column(values.index.to_frame(index=False), data)
    return pd.concat([labels, values.reset_index(drop=True)], axis=1)


def _choose_worksheet_name(title: str, used_names: set[str]) -> str:
    name = stem = re.sub(r"[\[\]:*?/\\']", "_", title)[:_MAX_NAME_LENGTH]
    while name.casefold() in used_names:
        name = f"{stem[: _MAX_NAME_LENGTH - 5]} {len(used_names)}"
        stem = stem[:-1]
    used_names.add(name.casefold())
    return name


def _describe_truncation(table: pd.DataFrame) -> Iterator[str]:
    """Yield a message for each column with text that is longer than Excel allows."""
    for name, column in table.items():
        values = [name, *(column.tolist() if column.dtype.kind == "O" else ())]
        rows = [row for row, value in enumerate(values, 1) if len(str(value)) > MAX_TEXT_LENGTH]
        if rows:
            yield (
                f"In the column {str(name)[:100]}, text was truncated to Excel's limit of "
                f"{MAX_TEXT_LENGTH:,} characters in {format_count(len(rows), 'row')}: "
                f"{format_list(rows)}."
            )


def _prepare_worksheet(worksheet: Any, table: pd.DataFrame, styles: Mapping[str, Any]) -> None:
    """Write everything except the data rows."""
    for column, (name, values) in enumerate(table.items()):
        worksheet.write_string(0, column, str(name), styles["heading"])
        texts = [str(name)]
        if not worksheet_xml.is_finite_column(values):
            cell_values = worksheet_xml.list_cell_values(values)
            texts += map(str, filterfalse(worksheet_xml.is_finite_number, cell_values))
        worksheet.set_column(column, column, min(max(max(map(len, texts)) + 3, 10), 50))
    worksheet_xml.write_placeholder(worksheet, table, styles["text"])
    worksheet.freeze_panes(1, 1)
    worksheet.autofilter(0, 0, len(table), table.shape[1] - 1)
