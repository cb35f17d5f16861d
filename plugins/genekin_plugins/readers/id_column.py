"""Finds the column of gene ids in a generic table."""

import re

import numpy as np

from genekin.plugin import BoolArray, FieldKind, InputError, select_evenly_spaced
from genekin_plugins.readers import headings as vocabulary
from genekin_plugins.readers.column_values import MIN_ROWS, is_enumeration
from genekin_plugins.readers.matrix import Layout

NUMBER_LIST = re.compile(r"[-+\d.eE]*([;|] ?[-+\d.eE]*)+")
"""Several numbers in one field, such as exon starts or peptide ids."""
_CHROMOSOME_NAME = re.compile(r"(?i)chr\w+")
_MAX_ROWS = 5000
_MAX_CANDIDATES = 50


def find_interval(layout: Layout, columns: list[int]) -> list[int]:
    """Return the first three columns if they are a BED file's chromosome, start and end."""
    if len(columns) < 4:
        return []
    raw_table, rows = layout.raw_table, layout.rows
    if not (raw_table.kinds[rows[:, None], columns[1:3]] == FieldKind.NUMBER).all():
        return []
    if not (
        vocabulary.is_chromosome(layout.headings[columns[0]])
        or _matches_majority(_CHROMOSOME_NAME, _get_fields(layout, columns[0]))
    ):
        return []
    starts, ends = raw_table.parse_numbers(rows, np.array(columns[1:3]), ".").T
    return columns[:3] if (starts <= ends).all() else []


def find_id_column(
    layout: Layout, columns: list[int], is_text: BoolArray, is_integer: BoolArray
) -> tuple[int | None, int | None]:
    """Return the column of ids, and a column before it that only numbers the rows.

    `is_text` and `is_integer` describe every column of the table.
    """
    first, heading = columns[0], layout.headings[columns[0]]
    fields = _get_fields(layout, first)
    alternative = _find_distinct_column(layout, columns[1:], is_text, is_integer)
    if vocabulary.is_chromosome(heading) or find_interval(layout, columns):
        return (first, None) if alternative is None else (alternative, None)
    if is_text[first]:
        is_category = 2 * len(set(fields)) <= len(fields)
        is_description = (
            alternative is not None
            and _is_prose(fields)
            and not _is_prose(_get_fields(layout, alternative))
        )
        is_annotation = (is_category or is_description) and not vocabulary.is_gene_id(heading)
        if is_annotation or _is_number_lists(fields):
            return (first if alternative is None else alternative), None
        return first, None

    is_unnamed = not heading and any(layout.headings)
    is_row_number = is_integer[first] and (
        vocabulary.is_row_number(heading)
        or (is_enumeration(layout, first) and (len(fields) >= MIN_ROWS or fields[0] in ("0", "1")))
    )
    # The row numbers of a filtered table are not consecutive, but still ascend.
    if is_integer[first] and alternative is not None and not vocabulary.is_gene_id(heading):
        numbers = layout.raw_table.parse_numbers(layout.rows, np.array([first]), ".")[:, 0]
        is_ascending = len(numbers) >= MIN_ROWS and (np.diff(numbers) > 0).all()
        is_row_number |= is_ascending and is_text[alternative]
    text_columns = [c for c in columns[1:] if is_text[c]]
    is_before_text = text_columns[:1] == columns[1:2] != []
    if alternative is not None and (
        is_row_number or (is_unnamed and is_integer[first] and is_before_text)
    ):
        return alternative, first
    if is_row_number and is_before_text and vocabulary.is_gene_id(layout.headings[columns[1]]):
        return columns[1], first
    is_distinct = len(set(fields)) > 0.9 * len(fields)
    if is_unnamed or vocabulary.is_identifier(heading) or (is_row_number and len(fields) > 2):
        return first, None
    if is_before_text and (alternative is None or (is_integer[first] and is_distinct)):
        return first, None
    if alternative is not None:
        return alternative, None
    if is_integer[first] and is_distinct and len(columns) > 1:
        if not is_integer[columns[1:]].all():
            return first, None
        if not text_columns:
            raise InputError(
                f"{layout.raw_table.name}: the first column may hold numeric ids, or a sample. "
                "Name the ids' column in the option `id`, or the samples' in `columns`."
            )
    return (text_columns[0] if text_columns else None), None


def _find_distinct_column(
    layout: Layout, columns: list[int], is_text: BoolArray, is_integer: BoolArray
) -> int | None:
    """Return the first column that distinguishes the rows, preferring ids to descriptions."""
    text_columns = [c for c in columns if is_text[c]][:_MAX_CANDIDATES]
    numeric_ids = [
        c
        for c in columns[:_MAX_CANDIDATES]
        if is_integer[c] and not is_text[c] and vocabulary.is_gene_id(layout.headings[c])
    ]
    scores = {}
    for column in text_columns + numeric_ids:
        fields = _get_fields(layout, column)
        distinct_fraction = len(set(fields) - {""}) / len(fields)
        if distinct_fraction > 0.5 and not _is_number_lists(fields):
            scores[column] = not _is_prose(fields), distinct_fraction > 0.9, -column
    return max(scores, key=scores.__getitem__, default=None)


def _get_fields(layout: Layout, column: int) -> list[str]:
    rows = select_evenly_spaced(layout.rows, _MAX_ROWS)
    return list(layout.raw_table.get_text(rows, column)[:, 0])


def _is_number_lists(fields: list[str]) -> bool:
    return _matches_majority(NUMBER_LIST, fields)


def _matches_majority(pattern: re.Pattern[str], fields: list[str]) -> bool:
    return 2 * len(list(filter(pattern.fullmatch, fields))) > len(fields)


def _is_prose(fields: list[str]) -> bool:
    return 2 * sum(field.count(" ") > 1 for field in fields) > len(fields)
