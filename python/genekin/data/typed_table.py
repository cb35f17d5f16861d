"""A `RawTable` whose numeric columns are arrays, as in a binary file, and are never parsed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from genekin.data.raw_table import FieldKind, RawTable
from genekin.runtime.arrays import Floats, IntArray
from genekin.runtime.parallel import run_all

# Columns that are transposed together fill whole cache lines of the result.
_BLOCK_COLUMNS = 32


@dataclass(frozen=True, eq=False)
class TypedTable(RawTable):
    """A header row above columns of text or of numbers. Create one with `from_columns`."""

    _header: RawTable
    _text: RawTable
    """The columns of text, without the header."""
    _text_indices: Mapping[int, int]
    """For each column of text, its index in `_text`."""
    _columns: Sequence[NDArray[Any]]

    @classmethod
    def from_columns(
        cls, headings: Sequence[str], columns: Sequence[NDArray[Any]], name: str
    ) -> Self:
        """Create a table from the columns of a binary file.

        Parameters
        ----------
        headings : sequence of str
            The first row.
        columns : sequence of ndarray
            Of equal length. Each has numbers, with NaN for a blank, or `str` objects.
        name : str
            The name of the file, for messages.

        Returns
        -------
        TypedTable
        """
        row_count = 1 + len(columns[0])
        text_columns = [index for index, column in enumerate(columns) if column.dtype == object]
        text_indices = {column: index for index, column in enumerate(text_columns)}
        header = RawTable.from_rows([headings], name)
        text = RawTable.from_rows(list(zip(*(columns[c] for c in text_columns), strict=True)), name)
        kinds_by_column = [
            text.kinds[:, text_indices[index]]
            if index in text_indices
            else _classify_numbers(column)
            for index, column in enumerate(columns if row_count > 1 else ())
        ]
        kinds = np.vstack([header.kinds, *[np.transpose(kinds_by_column)] * (row_count > 1)])
        lines, lengths = np.arange(1, row_count + 1), np.full(row_count, len(columns))
        fields = name, np.ascontiguousarray(kinds), lines, lengths, "", text._grid
        return cls(*fields, header, text, text_indices, columns)

    def _get_fields(self, rows: list[int], columns: list[int]) -> list[str]:
        indices = np.array(rows, int) - 1
        is_data = indices >= 0
        fields = np.empty((len(rows), len(columns)), object)
        fields[~is_data] = self._header.get_text(0, columns)
        for index, column in enumerate(columns if is_data.any() else ()):
            if column in self._text_indices:
                text = self._text.get_text(indices[is_data], self._text_indices[column])
                fields[is_data, index] = text[:, 0]
            else:
                numbers = self._columns[column][indices[is_data]].astype(str).tolist()
                fields[is_data, index] = [
                    "" if n == "nan" else n.removesuffix(".0") for n in numbers
                ]
        return list(fields.ravel())

    def parse_numbers(
        self, rows: IntArray, columns: IntArray, decimal: Literal[".", ","]
    ) -> Floats:
        """Return the selected fields as numbers.

        Parameters
        ----------
        rows, columns : ndarray of int
            The indices to select.
        decimal : {".", ","}
            The decimal separator of the text columns.

        Returns
        -------
        ndarray, shape (len(rows), len(columns))
            NaN for a field that is not numeric.
        """
        indices = np.maximum(rows - 1, 0)
        is_range = len(rows) > 0 and (np.diff(indices) == 1).all()
        selection = slice(indices[0], indices[-1] + 1) if is_range else indices

        def get_numbers(column: int) -> NDArray[Any]:
            if column not in self._text_indices:
                return self._columns[column][selection]
            text_column = np.array([self._text_indices[column]])
            return self._text.parse_numbers(indices, text_column, decimal)[:, 0]

        def fill_block(start: int) -> None:
            block = slice(start, start + _BLOCK_COLUMNS)
            values[:, block] = np.transpose(list(map(get_numbers, columns[block].tolist())))

        values = np.empty((len(rows), len(columns)))
        run_all(fill_block, range(0, len(columns) if rows.any() else 0, _BLOCK_COLUMNS), "columns")
        values[rows == 0] = self._header.parse_numbers(np.zeros(1, int), columns, decimal)
        return values


def _classify_numbers(numbers: NDArray[Any]) -> NDArray[np.uint8]:
    kinds = np.full(len(numbers), FieldKind.NUMBER.value, np.uint8)
    if numbers.dtype.kind == "f":
        kinds[numbers != np.rint(numbers)] = FieldKind.POINT
        kinds[np.isnan(numbers)] = FieldKind.BLANK
    return kinds
