"""Classifies the columns of a generic table as ids, annotations or samples."""

import numpy as np

from genekin.plugin import BoolArray, FieldKind, InputError, format_list
from genekin_plugins.readers import headings as vocabulary
from genekin_plugins.readers.column_values import (
    MIN_ROWS,
    Evidence,
    Reference,
    read_columns,
)
from genekin_plugins.readers.id_column import NUMBER_LIST, find_id_column, find_interval
from genekin_plugins.readers.matrix import Layout, MatrixOptions
from genekin_plugins.readers.sample_columns import find_patterned, select_samples

_MAX_LEADING_CODES = 32


def classify_columns(
    layout: Layout, options: MatrixOptions
) -> tuple[int | None, list[int], list[str]]:
    """Return the id column, the sample columns, and notes on that choice."""
    headings, kind_counts = layout.headings, layout.raw_table.count_kinds(layout.rows)
    number_counts = kind_counts[FieldKind.NUMBER :].sum(axis=0)
    text_counts = kind_counts[FieldKind.TEXT]
    is_integer = (kind_counts[FieldKind.NUMBER] == number_counts) & (number_counts > 0)
    is_text, is_used = text_counts > number_counts, kind_counts[FieldKind.BLANK] < len(layout.rows)
    id_column, requested = layout.find_requested_columns(options)
    is_candidate = is_used | np.array([bool(heading) for heading in headings])
    is_candidate[requested] = False
    columns = np.flatnonzero(is_candidate).tolist()
    used_columns = [c for c in columns if is_used[c]] or columns
    row_numbers = None
    if id_column is None and columns:
        id_column, row_numbers = find_id_column(layout, used_columns, is_text, is_integer)
    if requested:
        return id_column, requested, []

    annotations, ambiguous_columns = vocabulary.classify_headings(dict(enumerate(headings)))
    interval = find_interval(layout, used_columns)
    columns = [c for c in columns if c not in (id_column, row_numbers, *interval)]
    annotations |= _find_list_columns(
        layout, [c for c in columns if number_counts[c] and text_counts[c]]
    )
    numeric = [c for c in columns if number_counts[c] and not is_text[c]]
    annotations |= find_spacers(layout, numeric)
    samples = select_samples(layout, numeric, annotations, ambiguous_columns)
    if not samples:
        raise _make_no_samples_error(layout, [headings[c] for c in columns if number_counts[c]])
    samples = _drop_leading_codes(layout, samples, is_integer, is_text)

    # A column with no values is an empty sample, except before the first sample.
    empty = {c for c in columns if not number_counts[c] and not is_text[c]} - annotations
    selected = set(samples)
    adjacent = selected | empty
    selected |= {
        c
        for c in empty
        if c > samples[0]
        or c + 1 in adjacent
        or kind_counts[FieldKind.MISSING, c] == len(layout.rows)
    }
    # Text among the samples that is partly numbers is a damaged sample: reading it names the field.
    selected |= {
        c
        for c in set(columns) - annotations - ambiguous_columns
        if c > samples[0] - 2 and is_text[c] and 4 * number_counts[c] >= text_counts[c]
    }
    excluded = [c for c in numeric if c not in selected]
    return id_column, sorted(selected), describe_annotations(layout, excluded)


def describe_annotations(layout: Layout, columns: list[int]) -> list[str]:
    """Return a note that lists the numeric `columns`, which were not taken as samples."""
    names = [name for name in layout.get_names(columns) if not vocabulary.is_gene_property(name)]
    note = (
        f"took these columns of numbers as annotations: {format_list(names, 12)}. "
        "The option `columns` overrides that"
    )
    return [note] if names else []


def find_spacers(layout: Layout, columns: list[int]) -> set[int]:
    """Return the unnamed, constant columns that separate groups of named ones."""
    unnamed = [c for c in columns if not layout.headings[c]]
    if 2 * len(unnamed) > len(columns) or len(layout.rows) < 2:
        return set()
    return {
        c for c in unnamed if len(set(layout.raw_table.get_text(layout.rows, c)[:, 0]) - {""}) == 1
    }


def _find_list_columns(layout: Layout, mixed_columns: list[int]) -> set[int]:
    """Return the columns whose text is lists of numbers, such as exon starts or peptide ids."""
    list_columns = set()
    for column in mixed_columns:
        rows = layout.rows[layout.raw_table.kinds[layout.rows, column] == FieldKind.TEXT][:100]
        # A single such field is more likely a typing error in a sample.
        is_frequent = len(rows) > 1 and len(rows) >= min(100, 0.05 * len(layout.rows))
        if is_frequent and all(
            map(NUMBER_LIST.fullmatch, layout.raw_table.get_text(rows, column)[:, 0])
        ):
            list_columns.add(column)
    return list_columns


def _drop_leading_codes(
    layout: Layout, samples: list[int], is_integer: BoolArray, is_text: BoolArray
) -> list[int]:
    """Integers to the left of a text annotation are codes, unless they resemble the samples."""
    text_columns = np.flatnonzero(is_text[: samples[-1]])
    leading = [c for c in samples[:-2] if len(text_columns) and c < text_columns[-1]]
    if not leading or len(layout.rows) < MIN_ROWS or len(leading) > _MAX_LEADING_CODES:
        return samples
    reference = Reference.read(layout, samples[len(leading) :])
    patterned = find_patterned(layout, samples)
    codes = {
        column
        for column, values in read_columns(layout, leading).items()
        if is_integer[column]
        and column not in patterned
        and reference.assess(values) is not Evidence.SAMPLE
    }
    return [c for c in samples if c not in codes]


def _make_no_samples_error(layout: Layout, numeric_headings: list[str]) -> InputError:
    name, headings = layout.raw_table.name, format_list(numeric_headings)
    words = [word for heading in numeric_headings for word in (heading, *heading.split("_"))]
    if any(map(vocabulary.is_statistic, words)):
        return InputError(
            f"{name} looks like a table of test results ({headings}), not of expression. "
            "Give the matrix of counts or intensities, or name columns in the option `columns`."
        )
    detail = f" Its numbers are in {headings}, which look like annotations." if headings else ""
    return InputError(
        f"{name} has no column of expression values.{detail} Name them in the option `columns`."
    )
