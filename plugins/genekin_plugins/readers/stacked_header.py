"""Reads a header of several rows: groups above names, or factors and types below them."""

import re
from dataclasses import replace

import numpy as np

from genekin.plugin import (
    BoolArray,
    FieldKind,
    InputError,
    IntArray,
    RawTable,
    StringArray,
    build_typed_frame,
)
from genekin_plugins.readers import headings as vocabulary
from genekin_plugins.readers.matrix import Layout

_MAX_HEADER_ROWS = 30
# Orange's second and third header rows, and the labels of a row of units.
_COLUMN_TYPE = re.compile(r"(?i)c|d|s|t|continuous|discrete|string|time|text|basket")
_COLUMN_ROLE = re.compile(r"(?i)c|m|i|w|class|meta|ignore|weight")
_UNITS_LABEL = re.compile(r"(?i)units?|types?|measure")


def find_header_rows(
    raw_table: RawTable, header: int, rows: IntArray, is_numeric: BoolArray
) -> tuple[list[int], IntArray]:
    """Return all rows of the header around row `header`, and the `rows` that remain below it."""
    label_column, value_columns = _find_label_column(raw_table, header, rows, is_numeric)
    if len(value_columns) < 2:
        return [header], rows
    names = raw_table.get_text(header, value_columns)[0]
    is_incomplete = len(set(names) - {""}) < len(names)
    header_rows = [header]
    for row in range(header - 1, max(header - _MAX_HEADER_ROWS, 0) - 1, -1):
        label, is_filled = (
            raw_table.get_text(row, label_column)[0, 0],
            raw_table.is_filled[row, value_columns],
        )
        is_adjacent = raw_table.lines[row + 1] - raw_table.lines[row] == 1
        is_full_width = raw_table.lengths[row] > value_columns[len(value_columns) // 2]
        is_factor = bool(label) and _is_evenly_spaced(is_filled)
        if label.startswith("#") or not is_adjacent or not is_full_width:
            break
        if is_factor or (is_incomplete and is_filled.sum() > 1):
            header_rows.insert(0, row)
        elif not is_incomplete:
            break

    id_shapes = set(map(_get_shape, raw_table.get_text(rows[-50:], label_column)[:, 0][1:]))
    extra_row_count = 0
    for row in rows[: min(_MAX_HEADER_ROWS, len(rows) - 1)].tolist():
        label, fields = (
            raw_table.get_text(row, label_column)[0, 0],
            raw_table.get_text(row, value_columns)[0],
        )
        kinds = raw_table.kinds[row, value_columns]
        if _is_type_row(raw_table, row, value_columns, is_after_type_row=extra_row_count > 0):
            is_header = True
        elif not (kinds >= FieldKind.TEXT).any():
            # pandas writes the name of the index on a row of its own.
            is_header = len(header_rows) + extra_row_count > 1 and vocabulary.is_identifier(label)
        elif (kinds >= FieldKind.NUMBER).any():
            # Unlabeled replicate numbers or times: each recurs, and they complete the names.
            levels = raw_table.get_text([header, row], value_columns)
            _fill_merged_fields(levels)
            is_complete = _count_distinct(levels) == len(fields) >= 2 * len(set(fields))
            is_subheading = not label and not extra_row_count and is_incomplete and is_complete
            is_header = is_subheading or vocabulary.is_sample_factor(label)
        else:
            # A gene can have words for values too, such as `n.d.` in every sample.
            is_gene = "0" in _get_shape(label) and _get_shape(label) in id_shapes
            is_varied = len(set(fields) - {""}) > 1 and not is_gene
            is_header = is_varied if label else is_incomplete
            # A repeated unit or measure, beside the heading of the ids.
            is_header |= (" " in label or vocabulary.is_identifier(label)) and not is_gene
            is_header |= vocabulary.is_sample_factor(label) or bool(_UNITS_LABEL.fullmatch(label))
        if not is_header:
            break
        extra_row_count += 1
    return header_rows + rows[:extra_row_count].tolist(), rows[extra_row_count:]


def _find_label_column(
    raw_table: RawTable, header: int, rows: IntArray, is_numeric: BoolArray
) -> tuple[int, IntArray]:
    """Return the column whose header fields label their rows, and the numeric columns besides.

    It is the first column, unless that is a sample: it holds decimals, or shares its heading with
    another numeric column. Then it is the first text column, or else the labels are blank.
    """
    kinds, numeric_columns = raw_table.kinds[rows[-50:]], np.flatnonzero(is_numeric)
    label_column = first = int(np.argmax((kinds != FieldKind.BLANK).any(axis=0)))
    has_shared_heading = is_numeric[first] and any(
        raw_table.kinds[row, first] == FieldKind.TEXT
        and raw_table.get_row(row).count(raw_table.get_row(row)[first]) > 1
        for row in (header, rows[0])
    )
    if has_shared_heading or (kinds[:, first] > FieldKind.NUMBER).mean() > 0.5:
        is_text = (kinds == FieldKind.TEXT).mean(axis=0) > 0.5
        label_column = int(np.argmax(is_text)) if is_text.any() else len(is_numeric)
    return label_column, np.setdiff1d(numeric_columns, [label_column])


def _get_shape(name: str) -> str:
    return re.sub(r"\d+", "0", name)


def _is_type_row(
    raw_table: RawTable, row: int, value_columns: IntArray, *, is_after_type_row: bool
) -> bool:
    if is_after_type_row and all(map(_COLUMN_ROLE.fullmatch, filter(None, raw_table.get_row(row)))):
        return True
    types = set(raw_table.get_text(row, value_columns)[0])
    return bool(types & {"c", "continuous"}) and all(map(_COLUMN_TYPE.fullmatch, types))


def merge_header_rows(
    layout: Layout, header: int, header_rows: list[int], is_numeric: BoolArray
) -> Layout:
    """Return `layout` with names from as many rows as are needed to make them distinct.

    Each labeled row other than the one of names becomes a column of the sample sheet.
    """
    raw_table, headings = layout.raw_table, list(layout.headings)
    label_column, value_columns = _find_label_column(raw_table, header, layout.rows, is_numeric)
    header_rows = [
        row
        for row in header_rows
        if row == header or not _is_type_row(raw_table, row, value_columns, is_after_type_row=True)
    ]
    text = raw_table.get_text(header_rows, range(len(headings)))
    labels, levels = (
        list(raw_table.get_text(header_rows, label_column)[:, 0]),
        text[:, value_columns],
    )
    name_level = header_rows.index(header)
    is_named = _count_distinct(levels[[name_level]]) == len(value_columns) and all(
        levels[name_level]
    )
    if not _fill_merged_fields(levels):
        raise InputError(
            f"{raw_table.format_location(header_rows[0])}: the group names in the header do not "
            "show which columns each group spans. Repeat each group's name above all its columns."
        )
    name_levels = [name_level]
    if not is_named:
        for level in range(len(levels)):
            extended = sorted({*name_levels, level})
            if _count_distinct(levels[extended]) > _count_distinct(levels[name_levels]):
                name_levels = extended
        for column, parts in zip(value_columns, levels[name_levels].T, strict=True):
            headings[column] = " ".join(dict.fromkeys(filter(None, parts)))
    for column in np.flatnonzero(~np.isin(np.arange(len(headings)), value_columns)):
        parts = list(filter(None, text[:, column]))
        identifiers = filter(vocabulary.is_identifier, parts)
        headings[column] = next(identifiers, headings[column] or "".join(parts[-1:]))

    factors = [
        level
        for level, label in enumerate(labels)
        if label
        and _count_distinct(levels[[level]]) > 1
        and not (is_named and level == name_level)
        and not vocabulary.is_identifier(label)
    ]
    if (
        factors
        and label_column < len(is_numeric)
        and not is_numeric[label_column]
        and not vocabulary.is_identifier(headings[label_column])
    ):
        headings[label_column] = ""  # This field labels a header row, not the id column.
    sheet = build_typed_frame(levels[factors].T, [labels[level] for level in factors])
    sheet = sheet.set_axis(value_columns)
    return replace(layout, headings=headings, header_sheet=sheet if factors else None)


def _count_distinct(levels: StringArray) -> int:
    return len(set(zip(*levels, strict=True)))


def _fill_merged_fields(levels: StringArray) -> bool:
    """Repeat a group's name across its blank fields, as far as a lower row names those columns.

    Return `False` if the columns of the groups cannot be determined.
    """
    for level in range(len(levels) - 1):
        is_named_below = (levels[level + 1 :] != "").any(axis=0)
        if not _left_align_group_names(levels[level], levels[-1]):
            return False
        for index in np.flatnonzero((levels[level] == "") & is_named_below):
            if index and is_named_below[index - 1]:
                levels[level, index] = levels[level, index - 1]
    return True


def _left_align_group_names(names: StringArray, subheadings: StringArray) -> bool:
    """Move centered or right-aligned group `names` to their groups' first columns, in place.

    A blank first field shows such an alignment, unless that column belongs to no group. Return
    `False` if two names are above one sequence of distinct `subheadings`.
    """
    indices = np.flatnonzero(names != "")
    if len(indices) < 2 or indices[0] == 0 or vocabulary.classify_headings({0: subheadings[0]})[0]:
        return True
    if (set(subheadings[: indices[0]]) - {""}).isdisjoint(subheadings[indices[0] :]):
        if not _is_evenly_spaced(names != "") or len(set(subheadings)) < len(subheadings):
            return True
        starts = indices - indices[0]
    elif indices[-1] == len(names) - 1:
        starts = np.array([0, *(indices[:-1] + 1)])
    else:
        starts = _find_sequence_starts(subheadings)[indices]
        if len(set(starts)) < len(starts):
            return False
    group_names = names[indices]
    names[indices] = ""
    names[starts] = group_names
    return True


def _is_evenly_spaced(is_filled: BoolArray) -> bool:
    """Return whether the filled fields can name two or more groups of equal width."""
    indices = np.flatnonzero(is_filled)
    return len(indices) > 1 and bool((np.diff(indices) * len(indices) == len(is_filled)).all())


def _find_sequence_starts(subheadings: StringArray) -> IntArray:
    """Return for each column the start of its sequence, which ends before a subheading repeats."""
    starts, seen = np.zeros(len(subheadings), int), set[str]()
    for index, subheading in enumerate(subheadings):
        if subheading in seen:
            starts[index:], seen = index, set()
        seen.add(subheading)
    return starts
