"""Finds the header and the data rows of a generic table, skipping titles and footnotes."""

import re
from dataclasses import replace

import numpy as np

from genekin.plugin import (
    AxisMetadata,
    BoolArray,
    Dataset,
    FieldKind,
    InputError,
    IntArray,
    RawTable,
    format_count,
    format_list,
)
from genekin_plugins.readers import headings as vocabulary
from genekin_plugins.readers.columns import classify_columns
from genekin_plugins.readers.id_column import find_interval
from genekin_plugins.readers.matrix import Layout, TableOptions
from genekin_plugins.readers.quantifiers import reject_quantifier_file
from genekin_plugins.readers.reshaped import read_reshaped
from genekin_plugins.readers.stacked_header import find_header_rows, merge_header_rows
from genekin_plugins.readers.summary_rows import exclude_summary_rows
from genekin_plugins.readers.trailing_ids import has_trailing_ids

_MAX_FACTOR_ROWS = 30


def read_table(raw_table: RawTable, options: TableOptions) -> Dataset:
    if not options.columns:
        reject_quantifier_file(raw_table)
    layout, notes = find_layout(raw_table, options)
    if reshaped := read_reshaped(layout, options):
        return reshaped.with_notes(*notes)
    id_column, samples, column_notes = classify_columns(layout, options)
    data = layout.build_dataset(id_column, samples, options).with_notes(*notes, *column_notes)
    if options.id is None and id_column is not None:
        data = _name_intervals(data, layout, id_column)
    return exclude_summary_rows(data)


def _name_intervals(data: Dataset, layout: Layout, id_column: int) -> Dataset:
    """Name the rows of a BED file without a column of names `chromosome:start-end`."""
    columns = list(range(id_column, min(id_column + 4, len(layout.headings))))
    if not (interval := find_interval(layout, columns)):
        return data
    fields = layout.raw_table.get_text(layout.rows, interval)
    names = AxisMetadata.from_ids(
        f"{chromosome}:{start}-{end}" for chromosome, start, end in fields
    ).names
    return replace(data, rows=replace(data.rows, names=names))


def find_layout(raw_table: RawTable, options: TableOptions) -> tuple[Layout, list[str]]:
    """Return the headings and the rows of data, and notes on the lines that were skipped."""
    rows: IntArray = np.flatnonzero(raw_table.is_filled.any(axis=1))
    if raw_table.kinds.max(initial=0) < FieldKind.NUMBER:
        raise InputError(
            f"{raw_table.name} has no numbers. It needs a row for each gene: its id, then its "
            "values."
        )
    # Use the lower rows, which contain no title.
    lower_rows = rows[min(len(rows) // 2, 50) :]
    kind_counts = raw_table.count_kinds(lower_rows)
    is_numeric = kind_counts[FieldKind.NUMBER :].sum(axis=0) > kind_counts[FieldKind.TEXT]
    if not is_numeric.any():
        is_numeric = raw_table.kinds.max(axis=0) >= FieldKind.NUMBER
    header, rows = _split_header(raw_table, rows, is_numeric, options.header)
    header_rows: list[int] = []
    if header is not None and len(rows):
        header_rows, rows = find_header_rows(raw_table, header, rows, is_numeric)
    rows, notes = _drop_text_lines(raw_table, rows, is_numeric, header)
    if not len(rows):
        raise InputError(f"{raw_table.name} has a header but no rows of data")
    if header is None:
        if options.header is None:
            notes.append("there is no header, so the columns are named by their numbers")
        layout = Layout(raw_table, rows, [""] * raw_table.kinds.shape[1])
    elif len(header_rows) > 1 and raw_table.lengths[header] >= np.median(raw_table.lengths[rows]):
        layout = Layout(raw_table, rows, raw_table.get_row(header))
        layout = merge_header_rows(layout, header, header_rows, is_numeric)
    else:
        layout = Layout(raw_table, rows, _align_headings(raw_table, header, rows, options.id))
    check_row_lengths(layout)
    return layout, notes


def _split_header(
    raw_table: RawTable, rows: IntArray, is_numeric: BoolArray, has_header: bool | None
) -> tuple[int | None, IntArray]:
    """Return the index of the header row, if there is one, and the rows below it."""
    top_rows = rows[:1000]
    kinds = raw_table.kinds[top_rows]
    is_filled, is_number, is_text = (
        kinds != FieldKind.BLANK,
        kinds >= FieldKind.NUMBER,
        kinds == FieldKind.TEXT,
    )
    # A title or a `key: value` line fills few of the table's columns; R's header lacks just one.
    typical_width = np.median(is_filled[len(top_rows) // 2 :].sum(axis=1))
    is_wide = (is_filled.sum(axis=1) >= min(typical_width - 1, 0.6 * typical_width + 0.5)) & (
        is_filled.sum(axis=1) >= min(2, typical_width - 1)
    )
    if typical_width <= 3:
        is_wide &= (
            (is_filled.sum(axis=1) >= typical_width)
            | ~is_filled[:, 0]
            | (np.roll(is_number.any(axis=1), -1))
        )
    is_data = is_number[:, is_numeric].sum(axis=1) > is_text[:, is_numeric].sum(axis=1)
    # A row such as `time 0 2 4` has numbers, but belongs to the header.
    labels = raw_table.get_text(top_rows[:_MAX_FACTOR_ROWS], int(np.argmax(is_filled[-1])))[:, 0]
    is_data[: len(labels)] &= [not vocabulary.is_sample_factor(label) for label in labels]
    first_data = int(np.argmax(is_data & is_wide))
    candidates = np.flatnonzero(is_wide[:first_data] & ~is_data[:first_data]).tolist()
    if has_header is False:
        return None, rows[first_data:]

    def score_header(index: int) -> tuple[bool, int, bool, bool, int]:
        """Rank a candidate header. The best is the line with the most distinct names.

        A line that ties with it, but has numbers, is the first gene with a non-numeric field.
        """
        row = raw_table.get_row(top_rows[index])
        names = {
            field for field, is_sample in zip(row, is_numeric, strict=True) if is_sample and field
        }
        is_short = raw_table.lengths[top_rows[index]] + 1 == raw_table.lengths[top_rows[first_data]]
        has_id_heading, has_no_numbers = (
            vocabulary.is_identifier(row[0]),
            not is_number[index].any(),
        )
        return (
            not row[0].startswith("#"),
            len(names) + is_short,
            has_id_heading,
            has_no_numbers,
            index,
        )

    # A header of times is all numbers. It follows any lines of text, as a first gene would.
    is_numeric_header = _is_header(
        raw_table,
        top_rows[first_data],
        rows[first_data + 1 :],
        is_numeric,
        has_text_header=bool(candidates),
    )
    if is_numeric_header or (not candidates and has_header):
        return int(top_rows[first_data]), rows[first_data + 1 :]
    if candidates:
        header = max(candidates, key=score_header)
        return int(top_rows[header]), rows[header + 1 :]
    if is_numeric_header is None:
        raise InputError(
            f"{raw_table.format_location(top_rows[first_data])} may be "
            "a header of times, or the first gene. "
            "Set the option `header` to true or false."
        )
    return None, rows[first_data:]


def _is_header(
    raw_table: RawTable,
    row: int,
    lower_rows: IntArray,
    is_numeric: BoolArray,
    *,
    has_text_header: bool,
) -> bool | None:
    """Whether a line of mostly numbers names the columns; `None` if that is ambiguous.

    `has_text_header` requires stronger evidence, since another row could be the header.
    """
    if not len(lower_rows):
        return False
    lower_rows = lower_rows[:200]
    used_columns = np.flatnonzero(raw_table.is_filled[lower_rows].any(axis=0))
    first_field, ids = (
        raw_table.get_row(row)[used_columns[0]],
        raw_table.get_text(lower_rows, used_columns[0])[:, 0],
    )
    if vocabulary.is_identifier(first_field) and not any(map(vocabulary.is_identifier, ids)):
        return True
    if has_text_header:
        return False
    kinds = raw_table.kinds[row]
    is_short = (
        raw_table.lengths[lower_rows] == raw_table.lengths[row] + 1
    ).all() and raw_table.is_filled[lower_rows, raw_table.lengths[row]].any()
    if not first_field or is_short or (kinds[is_numeric] == FieldKind.TEXT).any():
        return True
    if (
        not re.search(r"\d", first_field)
        and len(ids) >= 5
        and all(re.search(r"\d", name) for name in ids)
    ):
        return True
    columns = np.flatnonzero(is_numeric & (kinds >= FieldKind.NUMBER))
    values = raw_table.parse_numbers(
        np.array([row]), columns, "," if FieldKind.COMMA in kinds else "."
    )[0]
    is_integer_below = raw_table.kinds[lower_rows][:, columns] == FieldKind.NUMBER
    if (
        kinds[columns] == FieldKind.NUMBER
    ).all() and is_integer_below.sum() < 0.2 * is_integer_below.size:
        return True if values.any() else None
    return (
        None
        if len(values) > 1 and (np.diff(values) >= 0).all() and 0 <= values[0] < values[-1]
        else False
    )


def _to_slice(rows: IntArray) -> IntArray | slice:
    """Return consecutive `rows` as a slice, which selects them without a copy."""
    is_range = len(rows) > 0 and (np.diff(rows) == 1).all()
    return slice(rows[0], rows[-1] + 1) if is_range else rows


def _drop_text_lines(
    raw_table: RawTable, rows: IntArray, is_numeric: BoolArray, header: int | None
) -> tuple[IntArray, list[str]]:
    """Drop comments, footnotes and a line of units. A lone id is a gene with no values."""
    kinds = raw_table.kinds[_to_slice(rows)]
    # Only the rows without a number in the first numeric column need a search of the others.
    has_values = kinds[:, is_numeric.argmax()] >= FieldKind.NUMBER
    has_values[~has_values] = ((kinds[~has_values] >= FieldKind.NUMBER) & is_numeric).any(axis=1)
    value_rows = np.flatnonzero(has_values)
    first, last = (value_rows[0], value_rows[-1]) if len(value_rows) else (0, len(rows))
    column_count = np.flatnonzero(is_numeric)[-1] + 1
    first_column = np.argmax(kinds.max(axis=0, initial=0) != FieldKind.BLANK)
    # What follows an empty line below the last gene is no longer the table.
    breaks = np.flatnonzero(np.diff(raw_table.lines[rows[last:]]) > 1)
    is_double_spaced = len(rows) > 2 and np.median(np.diff(raw_table.lines[rows])) > 1
    end = last + breaks[0] + 1 if len(breaks) and not is_double_spaced else len(rows)
    is_text_line, is_comment = np.zeros((2, len(rows)), bool)
    for index in np.flatnonzero(~has_values):
        row = raw_table.get_row(rows[index])
        is_comment[index] = row[0].startswith("#") and not row[0].endswith(("?", "!"))
        is_unit_row = index < first and not row[first_column] and header is not None
        if is_unit_row or not (kinds[index, is_numeric] == FieldKind.MISSING).all():
            is_prose = " " in row[first_column] or raw_table.lengths[rows[index]] < column_count
            is_text_line[index] = is_unit_row or index >= end or (index > last and is_prose)
    notes = []
    if (is_text_line := is_text_line & ~is_comment).any():
        quoted = (
            f"{raw_table.lines[r]} ({' '.join(filter(None, raw_table.get_row(r)))[:40]})"
            for r in rows[is_text_line]
        )
        notes.append(
            f"skipped {format_count(int(is_text_line.sum()), 'line')} of text around the data: "
            f"{format_list(quoted, 3)}"
        )
    return rows[~is_text_line & ~is_comment], notes


def _align_headings(
    raw_table: RawTable, header: int, rows: IntArray, id_option: str | int | None
) -> list[str]:
    headings = raw_table.get_row(header)
    named_count = int(np.flatnonzero(raw_table.is_filled[header])[-1]) + 1
    filled_counts = len(rows) - raw_table.count_kinds(rows)[FieldKind.BLANK]
    unnamed_value_count = filled_counts[named_count] if named_count < len(filled_counts) else 0
    if unnamed_value_count and has_trailing_ids(raw_table, rows, headings[:named_count], id_option):
        return headings
    # R writes no heading for its row names. Saved by a spreadsheet, the last heading is empty.
    first_heading = headings[int(np.argmax(filled_counts > 0))]
    is_r_style = (
        raw_table.lengths[header] == named_count
        or not vocabulary.is_identifier(first_heading)
        or _has_row_numbers(raw_table, rows)
    )
    if (
        first_heading
        and 2 * unnamed_value_count > len(rows) * (raw_table.lengths[header] > named_count)
        and is_r_style
    ):
        are_rows_longer = np.mean(raw_table.lengths[rows] > named_count) > 0.5
        if are_rows_longer and not (
            vocabulary.is_identifier(first_heading) and not _has_row_numbers(raw_table, rows)
        ):
            return ["", *headings[:-1]]
        if are_rows_longer and raw_table.lengths[header] == named_count:
            raise InputError(
                f"{raw_table.format_location(header)}: the header names "
                f"{named_count} columns, but the rows "
                "have more. Add the missing heading."
            )
    # The opposite error: the headings are shifted right, so that `class` is above a sample.
    if (
        not headings[0]
        and named_count > 3
        and not filled_counts[named_count - 1]
        and vocabulary.is_class(headings[2])
    ):
        is_integer = (raw_table.kinds[rows][:, 1:3] == FieldKind.NUMBER).all(axis=0)
        if is_integer[0] and not is_integer[1]:
            return [*headings[1:], ""]
    return headings


def _has_row_numbers(raw_table: RawTable, rows: IntArray) -> bool:
    """Whether the rows start with a number and then text, as R's numbered rows with ids do."""
    kinds = raw_table.kinds[rows][:, :2]
    return bool(
        (kinds[:, 0] == FieldKind.NUMBER).all() and np.mean(kinds[:, -1] == FieldKind.TEXT) > 0.5
    )


def check_row_lengths(layout: Layout) -> None:
    """Raise InputError for a row with too many or too few fields, whose values are misaligned."""
    raw_table, rows = layout.raw_table, layout.rows
    if not raw_table.separator:
        return
    is_filled, lengths = raw_table.is_filled[_to_slice(rows)], raw_table.lengths[rows]
    named_count = max((c + 1 for c, heading in enumerate(layout.headings) if heading), default=0)
    ends, is_short = np.full(len(rows), is_filled.shape[1]), ~is_filled[:, -1]
    ends[is_short] -= np.argmax(is_filled[is_short, ::-1], axis=1)
    column_count = max(named_count, int(np.median(ends)))
    min_length = min(column_count, int(ends.max()))
    # Some programs trim the empty fields at the end of a line. Then no line ends in one.
    has_inner_blanks = np.count_nonzero(is_filled) < ends.sum()
    is_trimmed = has_inner_blanks and (ends == lengths).all() and raw_table.separator != " "
    is_misaligned = (ends > column_count) | ((lengths < min_length) & (ends > 1) & (not is_trimmed))
    if is_misaligned.any():
        index = int(np.argmax(is_misaligned))
        raise InputError(
            f"{raw_table.format_location(rows[index])} ({raw_table.get_row(rows[index])[0]}) has "
            f"{format_count(ends[index], 'field')}, but the table has {column_count} columns. "
            "Write NA for a missing value, and put quotation marks around text that holds the "
            "separator."
        )
