"""The fields of a delimited file or a worksheet, before its header and columns are identified."""

import enum
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from genekin import _core
from genekin.data.escaping import unescape_formula
from genekin.errors import InputError
from genekin.runtime import memory
from genekin.runtime.arrays import BoolArray, Floats, IntArray, StringArray, freeze_array
from genekin.runtime.locks import cached_property
from genekin.runtime.parallel import get_thread_pool

MISSING_VALUE_TOKENS = ("NA", "N/A", "NaN", "-NaN", "<NA>", "null", "None", "-", ".", "?")
"""The tokens that denote a missing value, in any letter case."""
_SPREADSHEET_ERRORS = (
    *("#N/A", "#NUM!", "#DIV/0!", "#VALUE!", "#NULL!", "#REF!", "#NAME?", "#SPILL!", "#CALC!"),
    *("#GETTING_DATA", "#BLOCKED!", "#UNKNOWN!", "#FIELD!", "#CONNECT!", "#BUSY!", "#PYTHON!"),
)

_MAX_SNIFFED_LINES = 300
_MAX_SNIFFED_CHARACTERS = 2**20
# NumPy's loops over short rows are slow, so a narrower table is stored and counted by column.
_MAX_NARROW_COLUMNS = 16
_CANONICAL_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?|-?\d(\.\d+)?[eE][-+]\d+")


class FieldKind(enum.IntEnum):
    """The type of a field. Every value from `NUMBER` on is numeric."""

    BLANK = 0
    """An empty field."""
    MISSING = 1
    """A token such as NA, or a spreadsheet error."""
    TEXT = 2
    """Any other field that is not numeric."""
    NUMBER = 3
    """A number without separators: 12."""
    POINT = 4
    """A number with a decimal point: 1.5 or 1,234.5."""
    COMMA = 5
    """A number with a decimal comma: 1,5 or 1.234,5."""
    POINT_OR_THOUSANDS = 6
    """A number whose point is ambiguous: 1.234."""
    COMMA_OR_THOUSANDS = 7
    """A number whose comma is ambiguous: 1,234."""


@dataclass(frozen=True, eq=False)
class RawTable:
    """Rows of fields, stripped of whitespace. Empty lines are omitted, and short rows are padded.

    Create one with `from_text` or `from_rows`.
    """

    name: str
    """The name of the file, for messages."""
    kinds: NDArray[np.uint8]
    """The `FieldKind` of each field."""
    lines: IntArray
    """Each row's line in the file, or its row in the worksheet."""
    lengths: IntArray
    """Each row's number of fields, before padding."""
    separator: str
    """The field separator; empty for a worksheet."""
    _grid: _core.TextTable

    @classmethod
    def from_text(
        cls, text: str, name: str, separator: str | None = None, first_line: int = 1
    ) -> Self:
        """Split delimited text into fields.

        Parameters
        ----------
        text : str
            Lines that end in LF.
        name : str
            The name of the file, for messages.
        separator : str, optional
            By default it is detected. A space means any run of spaces and tabs.
        first_line : int, default 1
            The line of the file at which `text` starts.

        Returns
        -------
        RawTable

        Raises
        ------
        InputError
            If a quotation mark is not closed, or the table does not fit in memory.
        """
        separator = separator or _detect_separator(text, name)
        text = text.replace("\t", " ") if separator == " " else text
        # Rust aborts if an allocation fails. A field takes an offset, a kind and a number twice.
        step = 1009 if len(text) > 10**7 else 101 if len(text) > 10**6 else 1
        sample = text[::step]
        required_bytes = 2 * len(text) + step * (
            25 * sample.count(separator) + 300 * sample.count("\n")
        )
        memory.require_memory(
            memory.Need(required_bytes, memory.LARGE_FILE_REMEDY), f"reading {name}"
        )
        try:
            grid = _core.TextTable.parse(get_thread_pool(), text, ord(separator))
        except _core.KernelError as error:
            raise InputError(
                f"{name}, line {error.args[1][0] + first_line - 1}: a field starts with a "
                "quotation mark that is not closed, so it includes the following rows. "
                "Close it or remove it."
            ) from None
        return cls._from_grid(grid, name, separator, first_line)

    @classmethod
    def from_rows(cls, rows: Sequence[Sequence[str | float]], name: str) -> Self:
        """Create a table from the values of a worksheet.

        Parameters
        ----------
        rows : sequence of sequence of str or float
            The rows, which may differ in length.
        name : str
            The name of the file, for messages.

        Returns
        -------
        RawTable

        Raises
        ------
        InputError
            If one row is far longer than the others.
        """
        return cls._from_grid(_core.TextTable(rows), name, "", 1)

    @classmethod
    def _from_grid(cls, grid: _core.TextTable, name: str, separator: str, first_line: int) -> Self:
        lines, lengths = grid.get_line_numbers() + first_line - 1, grid.get_field_counts()
        column_count = int(lengths.max(initial=1))
        if column_count * len(lines) > 10**7 + 20 * lengths.sum():
            line = lines[lengths.argmax()]
            raise InputError(
                f"{name}, line {line}: it has {column_count:,} fields, far more than the others"
            )
        kinds = grid.classify_fields(
            get_thread_pool(), column_count, [*MISSING_VALUE_TOKENS, *_SPREADSHEET_ERRORS]
        )
        if column_count <= _MAX_NARROW_COLUMNS:
            kinds = np.asfortranarray(kinds)
        return cls(name, kinds, lines, lengths, separator, grid)

    @cached_property
    def is_filled(self) -> BoolArray:
        """Read-only mask of the fields that are not blank."""
        is_filled: BoolArray = self.kinds != FieldKind.BLANK.value
        return freeze_array(is_filled)

    def count_kinds(self, rows: IntArray) -> IntArray:
        """Count the fields of each kind in each column.

        Parameters
        ----------
        rows : ndarray of int
            The indices of the rows to count.

        Returns
        -------
        ndarray of int, shape (len(FieldKind), column_count)
            Indexed by `FieldKind`.
        """
        indices = np.ascontiguousarray(rows, np.int64)
        if (key := indices.tobytes()) not in self._kind_counts:
            if self.kinds.flags.f_contiguous:
                by_column = [
                    np.bincount(c[indices], minlength=len(FieldKind)) for c in self.kinds.T
                ]
                counts: IntArray = np.column_stack(by_column)
            else:
                counts = _core.TextTable.count_kinds(get_thread_pool(), self.kinds, indices)
            self._kind_counts[key] = freeze_array(counts)
        return self._kind_counts[key]

    @cached_property
    def _kind_counts(self) -> dict[bytes, IntArray]:
        return {}

    def format_location(self, row: int) -> str:
        """Format the file name and the line of a row, for a message.

        Parameters
        ----------
        row : int
            The row index.

        Returns
        -------
        str
        """
        return f"{self.name}, {'line' if self.separator else 'row'} {self.lines[row]}"

    def get_text(self, rows: ArrayLike, columns: ArrayLike) -> StringArray:
        """Return the selected fields as strings.

        Parameters
        ----------
        rows, columns : array_like of int
            The indices to select.

        Returns
        -------
        ndarray of str, shape (len(rows), len(columns))
        """
        row_list, column_list = np.ravel(rows).tolist(), np.ravel(columns).tolist()
        fields = np.array(self._get_fields(row_list, column_list), object)
        return fields.reshape(len(row_list), len(column_list))

    def get_all_text(self) -> StringArray:
        """Return all fields as strings.

        Returns
        -------
        ndarray of str
            With the shape of `kinds`.
        """
        return self.get_text(range(len(self.kinds)), range(self.kinds.shape[1]))

    def get_row(self, row: int) -> list[str]:
        """Return the fields of one row as strings.

        Parameters
        ----------
        row : int
            The row index.

        Returns
        -------
        list of str
        """
        return self._get_fields([row], list(range(self.kinds.shape[1])))

    def _get_fields(self, rows: list[int], columns: list[int]) -> list[str]:
        """Return the fields by row. Only delimited text escapes formulas; a worksheet does not."""
        fields = self._grid.get_fields(rows, columns)
        has_escapes = self.separator and "'" in "".join(fields)
        return list(map(unescape_formula, fields)) if has_escapes else fields

    def parse_numbers(
        self, rows: IntArray, columns: IntArray, decimal: Literal[".", ","]
    ) -> Floats:
        """Parse the selected fields as numbers.

        Parameters
        ----------
        rows, columns : ndarray of int
            The indices to select.
        decimal : {".", ","}
            The decimal separator.

        Returns
        -------
        ndarray, shape (len(rows), len(columns))
            NaN for a field that is not numeric.
        """
        return self._grid.parse_numbers(get_thread_pool(), rows.tolist(), columns.tolist(), decimal)

    def to_frame(self, rows: IntArray, columns: IntArray, names: Sequence[str]) -> pd.DataFrame:
        """Return the selected fields as a data frame, typed as by `build_typed_frame`.

        Parameters
        ----------
        rows, columns : ndarray of int
            The indices to select.
        names : sequence of str
            The column names.

        Returns
        -------
        DataFrame
        """
        return build_typed_frame(self.get_text(rows, columns), names)


def _detect_separator(text: str, name: str) -> str:
    """Return the separator that gives the most lines the same number of fields.

    A list inside a field may yield more numbers than the true separator, but it does not split the
    header, and its length varies. Numbers therefore only break ties.
    """
    lines = _get_leading_lines(text)
    excerpt = "\n".join(lines)
    scores, number_counts, text_counts = {}, {}, {}
    for separator in "\t;,| ":
        if separator not in excerpt or _leaves_tabs_in_fields(lines, separator):
            continue
        try:
            table = RawTable.from_text(excerpt, name, separator)
        except InputError:
            # The excerpt may end inside quotes. If the error is real, the full text reports it.
            table = RawTable.from_text(excerpt.replace('"', ""), name, separator)
        field_counts = table.is_filled.sum(axis=1)
        is_split, line_count = field_counts > 1, np.count_nonzero(field_counts)
        if not 2 * is_split.sum() >= line_count > 0:
            continue
        numbers_per_line = (table.kinds >= FieldKind.NUMBER).sum(axis=1)
        shortfall = np.bincount(table.lengths[is_split]).argmax() - table.lengths
        is_short_header = (shortfall == 1) & (numbers_per_line == 0)
        regular_count = int((is_split & ((shortfall == 0) | is_short_header)).sum())
        number_counts[separator] = int(numbers_per_line.sum())
        text_counts[separator] = int((table.kinds == FieldKind.TEXT).sum())
        is_table = regular_count == line_count or 2 * number_counts[separator] >= line_count
        scores[separator] = is_table, regular_count, number_counts[separator]
    best = max((s for s in scores if s != " "), key=scores.__getitem__, default=None)
    # One number on a line may be only the end of a name, such as `day 1`.
    if " " in scores and (
        best is None
        or (
            number_counts[" "] > max(number_counts[best], len(lines))
            and text_counts[" "] < text_counts[best]
            and scores[" "] >= scores[best]
        )
    ):
        return " "
    return best or "\t"


def _get_leading_lines(text: str) -> list[str]:
    """Return complete, non-empty lines from the start, without comments if there are others."""
    lines: list[str] = []
    comments: list[str] = []
    for match in re.finditer(r"[^\n]+", text):
        (comments if match[0].startswith("#") else lines).append(match[0])
        is_long = len(lines) >= 3 and match.end() > _MAX_SNIFFED_CHARACTERS
        if is_long or len(lines) == _MAX_SNIFFED_LINES or len(comments) > 100 * _MAX_SNIFFED_LINES:
            break
    return lines or comments[:_MAX_SNIFFED_LINES]


def _leaves_tabs_in_fields(lines: list[str], separator: str) -> bool:
    """Return whether most lines would keep a tab inside a field. Fields hold lists, not tabs."""
    if separator.isspace():
        return False
    inner_tab = re.compile(rf"[^{separator}\s] *\t\s*[^{separator}\s]")
    return 2 * sum("\t" in line and bool(inner_tab.search(line)) for line in lines) > len(lines)


def build_typed_frame(text: StringArray, names: Sequence[str]) -> pd.DataFrame:
    """Build a data frame in which the columns of numbers are numeric.

    Codes such as 007 and 2310009E13 stay strings.

    Parameters
    ----------
    text : ndarray of str, shape (row_count, column_count)
        The fields.
    names : sequence of str
        The column names. Duplicates are numbered.

    Returns
    -------
    DataFrame
    """
    columns = {
        name: _convert_column(column)
        for name, column in zip(make_names_unique(names), text.T, strict=True)
    }
    return pd.DataFrame(columns, index=pd.RangeIndex(len(text)))


def _convert_column(text: StringArray) -> pd.Series:
    is_missing = (text == "") | (text == "NA")
    if is_missing.all() or not all(map(_CANONICAL_NUMBER.fullmatch, text[~is_missing])):
        return pd.Series(text, dtype=object)
    values = np.where(is_missing, "nan", text).astype(float)
    is_integer = (np.abs(values) < 2**53).all() and (values % 1 == 0).all()
    return pd.Series(values.astype(np.int64) if is_integer else values)


def make_names_unique(names: Sequence[str]) -> list[str]:
    """Append a number to each repeated name.

    Parameters
    ----------
    names : sequence of str
        The names.

    Returns
    -------
    list of str
        Such as `WT`, `WT (2)`.
    """
    used_names, counts, distinct = set(names), dict[str, int](), []
    for name in names:
        candidate = name
        while name in counts and candidate in used_names:
            counts[name] += 1
            candidate = f"{name} ({counts[name]})"
        counts.setdefault(name, 1)
        used_names.add(candidate)
        distinct.append(candidate)
    return distinct
