"""Resolves a header that is one field short, above rows that end in text.

Either the ids are in an unnamed last column, or the first column holds R's row names and the last
heading belongs to a text annotation. The two readings assign different headings to every column.
"""

import re

import numpy as np

from genekin.plugin import FieldKind, InputError, IntArray, RawTable
from genekin_plugins.readers import headings as vocabulary
from genekin_plugins.readers.column_values import MIN_ROWS, Reference, is_enumeration, read_columns
from genekin_plugins.readers.matrix import Layout

# Samples with a higher rank correlation are abundances, which another sample would correlate with.
_MIN_SAMPLE_CORRELATION = 0.6


def has_trailing_ids(
    raw_table: RawTable, rows: IntArray, headings: list[str], id_option: str | int | None
) -> bool:
    """Return whether the column after the last of `headings` holds the ids.

    Raises InputError if the table allows both readings and `id_option` selects neither.
    """
    last_column = len(headings)
    first_kinds, last_kinds = raw_table.kinds[rows[:, None], [0, last_column]].T
    if np.mean(last_kinds == FieldKind.TEXT) <= 0.5 or str(id_option) == "1":
        return False
    first_count, last_count = (len(set(f)) for f in raw_table.get_text(rows, [0, last_column]).T)
    is_last_categorical = 2 * last_count <= len(rows)
    if np.mean(first_kinds == FieldKind.TEXT) > 0.5:
        return 2 * first_count <= len(rows) and not is_last_categorical
    if first_count < len(rows) or (first_kinds < FieldKind.TEXT).any():
        return True  # Row names are distinct, and never missing.
    if vocabulary.is_identifier(headings[-1]):
        return False
    templates = [re.sub(r"\d+", "0", heading) for heading in headings]
    if (first_kinds > FieldKind.NUMBER).any() or templates[-1] in templates[:-1]:
        return True
    if is_last_categorical:
        return False
    if (is_sample := _is_first_column_a_sample(Layout(raw_table, rows, headings))) is not None:
        return is_sample
    if id_option is not None:
        return str(id_option) == str(last_column + 1)
    first_row = raw_table.get_row(rows[0])
    raise InputError(
        f"{raw_table.name}: the header has one field fewer than the rows, so column 1 "
        f"({first_row[0]}, ...) is either the sample {headings[0]!r} or numeric row names. "
        f"If it is a sample and the ids are last ({first_row[last_column]}, ...), set the option "
        f"`id` to {last_column + 1}. If it holds the ids, set `id` to 1."
    )


def _is_first_column_a_sample(layout: Layout) -> bool | None:
    """Compare a first column of distinct integers with the others. `None` if inconclusive."""
    kinds = layout.raw_table.kinds[layout.rows, : len(layout.headings)]
    if is_enumeration(layout, 0):
        return False
    is_numeric = (kinds >= FieldKind.NUMBER).mean(axis=0) > 0.5
    samples = (np.flatnonzero(is_numeric[1:]) + 1).tolist()
    if samples and (kinds[:, samples] > FieldKind.NUMBER).mean() > 0.5:
        return False
    if len(layout.rows) < MIN_ROWS or not samples:
        return None
    column, reference = read_columns(layout, [0])[0], Reference.read(layout, samples)
    is_ascending = (np.diff(column.values) > 0).all()
    if not reference.columns:
        return None
    if reference.is_correlated(column):
        # The row numbers of a filtered table that was sorted by expression also correlate.
        return None if is_ascending else True
    return False if is_ascending or reference.correlation > _MIN_SAMPLE_CORRELATION else None
