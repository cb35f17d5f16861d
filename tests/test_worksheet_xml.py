"""Compares the worksheet serializer with XlsxWriter's own output, through two readers."""

import io
import math

import numpy as np
import openpyxl
import pandas as pd
import pytest
import xlsxwriter

from genekin.storage.exports import worksheet_xml

TEXTS = ["a<b>&c", " padded ", "=1+1", "007", "β\n δ", "bell\a", "_x0041_", "", None]
TABLE = pd.DataFrame(
    {
        "text": TEXTS,
        "float": [0.5, -1e-300, 1e22, np.nan, 0, 3, 1e-5, 2.25, -7],
        "infinite": [np.inf, -np.inf, np.nan, *range(6)],
        "integer": range(-4, 5),
        "boolean": [True, False, True] * 3,
        "nullable": pd.array([1, None, 3] * 3, "Int64"),
        "single": np.arange(9, dtype=np.float32) / 4,
        "mixed": [1, "x", 2.5, True, None, "y", 0, False, None],
    }
)


def write_workbook(path, *, uses_serializer):
    with xlsxwriter.Workbook(buffer := io.BytesIO(), {"in_memory": True}) as workbook:
        workbook.add_worksheet("first")
        worksheet, style = workbook.add_worksheet("table"), workbook.add_format({"num_format": "@"})
        worksheet.write_row(0, 0, TABLE.columns)
        if uses_serializer:
            worksheet_xml.write_placeholder(worksheet, TABLE, style)
        for column, name in enumerate([] if uses_serializer else TABLE):
            for row, value in enumerate(TABLE[name].tolist(), 1):
                if pd.isna(value) or value == "":
                    continue
                if isinstance(value, str) or math.isinf(value):
                    worksheet.write_string(row, column, str(value), style)
                else:
                    worksheet.write(row, column, value)
    worksheet_xml.write_package(path, buffer.getvalue(), {1: TABLE} if uses_serializer else {})
    return path


def read_values(path):
    return pd.read_excel(
        path, "table", header=None, na_filter=False, engine="calamine"
    ).values.tolist()


def read_cell_types(path):
    rows = openpyxl.load_workbook(path)["table"].iter_rows()
    return [[(cell.data_type, cell.number_format) for cell in row] for row in rows]


@pytest.mark.parametrize("read_workbook", [read_values, read_cell_types])
def test_cells_equal_those_of_xlsxwriter(tmp_path, read_workbook):
    actual = read_workbook(write_workbook(tmp_path / "actual.xlsx", uses_serializer=True))
    expected = read_workbook(write_workbook(tmp_path / "expected.xlsx", uses_serializer=False))
    assert len(actual) == len(TABLE) + 1
    assert actual == expected
