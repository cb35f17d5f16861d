"""Builds a dataset from a raw table whose header, data rows and sample columns are known."""

import fnmatch
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
import pandas as pd
from pydantic import BeforeValidator

from genekin.plugin import (
    Dataset,
    FieldKind,
    Floats,
    InputError,
    IntArray,
    OrientationOptions,
    RawTable,
    Settings,
    build_typed_frame,
    cached_property,
    format_count,
    format_list,
    format_unknown_name,
    make_names_unique,
)

_MONTH = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_DATE = re.compile(
    rf"(?i)\d{{1,2}}[-. ] ?({_MONTH})(-\d+)?|(?=...-)({_MONTH})-0\d"
    r"|\d{4}-\d\d-\d\d|\d\d?[/.]\d\d?[/.]\d{4}"
)


def _wrap_in_list(value: object) -> object:
    return [value] if isinstance(value, str | int) else value


class MatrixOptions(Settings):
    id: str | int | None = None
    """The column of gene ids: its heading, or its number from 1."""
    columns: Annotated[tuple[str | int, ...], BeforeValidator(_wrap_in_list, list[str] | str)] = ()
    """The samples' columns: headings, numbers, patterns such as `WT*`, or ranges `first..last`."""
    decimal: Literal["point", "comma"] | None = None
    """The decimal mark. By default it is detected from the numbers."""


class TableOptions(MatrixOptions, OrientationOptions):
    header: bool | None = None
    """Whether the table's first line names the columns. By default it is detected."""


@dataclass(frozen=True)
class Layout:
    """A raw table with its headings and data rows identified."""

    raw_table: RawTable
    rows: IntArray
    """Indices of the rows that hold genes."""
    headings: list[str]
    """One heading for each column of `raw_table`."""
    header_sheet: pd.DataFrame | None = None
    """The sample annotations in a stacked header, indexed by column."""
    null_annotations: tuple[str, ...] = ()
    """The format's markers for a missing gene annotation."""

    @cached_property
    def _columns_by_heading(self) -> tuple[dict[str, list[int]], dict[str, list[int]]]:
        """Column indices by the exact heading, and by the case-folded heading."""
        exact, folded = defaultdict(list), defaultdict(list)
        for column, heading in enumerate(self.headings):
            exact[heading].append(column)
            folded[heading.casefold()].append(column)
        return dict(exact), dict(folded)

    def find_columns(self, selector: str | int, option: str) -> list[int]:
        """Return the columns that match `selector`: a heading, a number, a range or a pattern."""
        name, (exact, folded) = str(selector), self._columns_by_heading
        if isinstance(selector, str) and (
            columns := exact.get(name) or folded.get(name.casefold())
        ):
            return columns
        if name.isdecimal() and len(name) < 10 and 1 <= int(name) <= len(self.headings):
            return [int(name) - 1]
        first, dots, last = name.partition("..")
        if dots and first and last:
            span = range(
                self.find_columns(first.strip(), option)[0],
                self.find_columns(last.strip(), option)[-1] + 1,
            )
            if span:
                return list(span)
        if matches := [key for key in folded if fnmatch.fnmatchcase(key, name.casefold())]:
            return sorted(column for key in matches for column in folded[key])
        raise InputError(
            f"{option}: {self.raw_table.name} has an "
            f"{format_unknown_name('column', name, filter(None, self.headings))}"
        )

    def find_requested_columns(self, options: MatrixOptions) -> tuple[int | None, list[int]]:
        """Return the id column and the sample columns that `options` name."""
        samples = [
            c for selector in options.columns for c in self.find_columns(selector, "columns")
        ]
        id_column = None if options.id is None else self.find_columns(options.id, "id")[0]
        return id_column, [c for c in dict.fromkeys(samples) if c != id_column]

    def build_dataset(
        self,
        id_column: int | None,
        samples: Sequence[int],
        options: MatrixOptions,
        sheet: pd.DataFrame | None = None,
    ) -> Dataset:
        """Build the dataset. Other non-empty columns are annotations; `sheet` is by column."""
        raw_table, rows = self.raw_table, self.rows
        requested_id, requested_columns = self.find_requested_columns(options)
        id_column = id_column if requested_id is None else requested_id
        columns = np.array([c for c in requested_columns or samples if c != id_column], int)
        if not len(rows) or not len(columns):
            raise InputError(
                f"{raw_table.name} has no {'column of numbers' if len(rows) else 'rows of data'}"
            )
        values = self.parse_values(columns, options)

        used_columns = np.flatnonzero(raw_table.count_kinds(rows)[FieldKind.BLANK] < len(rows))
        annotation_columns = np.setdiff1d(
            used_columns, [*columns, -1 if id_column is None else id_column]
        )
        annotation_text = raw_table.get_text(rows, annotation_columns)
        for marker in self.null_annotations:
            annotation_text[annotation_text == marker] = ""
        annotations = build_typed_frame(annotation_text, self.get_names(annotation_columns))
        ids, notes = self._read_ids(id_column)
        names = make_names_unique(self.get_names(columns))
        if renamed := [
            name
            for name, original in zip(names, self.get_names(columns), strict=True)
            if name != original
        ]:
            notes.append(
                f"sample names repeat, so the later ones were numbered: {format_list(renamed)}"
            )
        sheet = self.header_sheet if sheet is None else sheet
        sheet = None if sheet is None else sheet.reindex(columns).reset_index(drop=True)
        try:
            data = Dataset.of(values, ids, names, annotations=annotations, sheet=sheet, copy=False)
        except InputError as error:
            raise InputError(f"{raw_table.name}: {error}") from None
        return exclude_empty_samples(
            data.with_notes(*notes, *_describe_dates(ids, annotations)), raw_table.name
        )

    def parse_values(self, columns: IntArray, options: MatrixOptions) -> Floats:
        return self.raw_table.parse_numbers(
            self.rows, columns, self._detect_decimal_mark(columns, options.decimal)
        )

    def build_sample_sheet(self, rows: IntArray) -> pd.DataFrame:
        """Transpose the sample annotation `rows`, each named by its first field, into a sheet."""
        text = self.raw_table.get_text(rows, range(len(self.headings)))
        # Above the ids and the annotations, such a row holds only filler.
        text[:, 1:][np.isin(text[:, 1:], ["na", *self.null_annotations])] = ""
        return build_typed_frame(text[:, 1:].T, list(text[:, 0])).set_axis(
            range(1, len(self.headings))
        )

    def get_names(self, columns: Iterable[int]) -> list[str]:
        """Return the headings of `columns`, with `V` and its number for an unnamed one."""
        return [self.headings[c] or f"V{c + 1}" for c in columns]

    def _read_ids(self, column: int | None) -> tuple[list[str], list[str]]:
        if column is None:
            return [str(n + 1) for n in range(len(self.rows))], [
                "there is no column of ids, so the rows are numbered from 1"
            ]
        ids: list[str] = self.raw_table.get_text(self.rows, column)[:, 0].tolist()
        blank_indices = [index for index, name in enumerate(ids) if not name] if "" in ids else []
        for index in blank_indices:
            ids[index] = f"(line {self.raw_table.lines[self.rows[index]]})"
        notes = [
            f"rows with no id are named by their line: {format_list(ids[i] for i in blank_indices)}"
        ]
        return ids, notes if blank_indices else []

    def _detect_decimal_mark(self, columns: IntArray, requested: str | None) -> Literal[".", ","]:
        """Return the decimal mark. Raise `InputError` for a field that is invalid with it."""
        kind_counts = self.raw_table.count_kinds(self.rows)[:, columns].sum(axis=1).tolist()

        def describe_first(*field_kinds: FieldKind) -> str:
            kinds = self.raw_table.kinds[self.rows][:, columns]
            r, c = np.argwhere(np.isin(kinds, field_kinds))[0]
            row, column = self.rows[r], columns[c]
            gene = self.raw_table.get_text(row, 0)[0, 0]
            return (
                f"{self.raw_table.format_location(row)} ({gene}), column "
                f"{self.get_names(columns)[c]!r}: "
                f"{self.raw_table.get_text(row, column)[0, 0]!r}"
            )

        if kind_counts[FieldKind.TEXT]:
            raise InputError(
                f"{describe_first(FieldKind.TEXT)} is not a number "
                f"({format_count(kind_counts[FieldKind.TEXT], 'such field')}). "
                "Correct it, or write NA if it is missing. If the column is not a sample, list the "
                "samples in the option `columns`."
            )
        is_comma = requested == "comma" or (
            requested is None and kind_counts[FieldKind.COMMA] > kind_counts[FieldKind.POINT]
        )
        if (
            requested is None
            and not kind_counts[FieldKind.COMMA]
            and not kind_counts[FieldKind.POINT]
        ):
            # In a semicolon-separated file, a point among integers may be a thousands separator.
            may_be_grouped = (
                self.raw_table.separator == ";"
                and kind_counts[FieldKind.POINT_OR_THOUSANDS]
                and kind_counts[FieldKind.NUMBER]
            )
            # With thousands separators, numbers below 1,000 have no mark. With three fixed
            # decimals, every number has one.
            is_comma = (
                bool(kind_counts[FieldKind.COMMA_OR_THOUSANDS])
                and self.raw_table.separator == ";"
                and not kind_counts[FieldKind.NUMBER]
            )
            if may_be_grouped or (
                kind_counts[FieldKind.COMMA_OR_THOUSANDS]
                and not is_comma
                and not self._has_grouped_thousands(columns)
            ):
                raise InputError(
                    f"{describe_first(FieldKind.POINT_OR_THOUSANDS, FieldKind.COMMA_OR_THOUSANDS)}"
                    " may "
                    "have decimals or thousands. Set the option `decimal` to point or comma."
                )
        if kind_counts[other_mark := FieldKind.POINT if is_comma else FieldKind.COMMA]:
            raise InputError(
                f"{describe_first(other_mark)} does not have the decimal "
                f"{'comma' if is_comma else 'point'} of the other numbers. Use only one mark."
            )
        return "," if is_comma else "."

    def _has_grouped_thousands(self, columns: IntArray) -> bool:
        """Return whether `1,234` is a count: the integers without a comma are all below 1,000."""
        kinds = self.raw_table.kinds[self.rows][:, columns]
        integers = self.raw_table.parse_numbers(self.rows, columns, ".")[kinds == FieldKind.NUMBER]
        return (
            self.raw_table.separator != ";"
            and (integers >= 100).any()
            and bool((np.abs(integers) < 1000).all())
        )


def exclude_empty_samples(data: Dataset, file_name: str) -> Dataset:
    is_empty = np.isnan(data.values[0])
    is_empty[is_empty] = np.isnan(data.values[:, is_empty]).all(axis=0)
    if is_empty.all():
        raise InputError(f"{file_name} has no numbers: every value of its samples is missing")
    if is_empty.any():
        names = format_list(data.columns.ids[is_empty])
        data = data.with_notes(
            f"excluded {format_count(int(is_empty.sum()), 'column')} with no values: {names}"
        )
    return data.without_columns(is_empty, "no values")


def _describe_dates(ids: Sequence[str], annotations: pd.DataFrame) -> list[str]:
    """Return notes on symbols, such as SEPT2, converted to dates. Ignore a column of dates."""
    notes = []
    columns = {
        "the ids": ids,
        **{f"column {n!r}": list(c) for n, c in annotations.items() if c.dtype.kind == "O"},
    }
    for location, texts in columns.items():
        dates = list(filter(_DATE.fullmatch, texts))
        if 0 < 2 * len(dates) <= len(texts):
            notes.append(
                f"{format_count(len(dates), 'date')} among {location} may be gene symbols that a "
                f"spreadsheet converted, such as SEPT2: {format_list(dates)}. They are not changed"
            )
    return notes
