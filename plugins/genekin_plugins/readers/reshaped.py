"""Reads the generic tables that do not have a gene in each row and a sample in each column."""

from functools import lru_cache

import numpy as np

from genekin.plugin import ColumnTable, Dataset, FieldKind, format_list, reshape_table
from genekin_plugins.readers.matrix import Layout, TableOptions, exclude_empty_samples
from genekin_plugins.readers.summary_rows import exclude_summary_rows, is_summary_id


def read_reshaped(layout: Layout, options: TableOptions) -> Dataset | None:
    """Return the dataset of a long or transposed table, or `None` for any other."""
    raw_table, rows = layout.raw_table, layout.rows
    kind_counts = raw_table.count_kinds(rows)
    number_counts = kind_counts[FieldKind.NUMBER :].sum(axis=0)
    text_counts = kind_counts[FieldKind.TEXT]
    table = ColumnTable(
        raw_table.name,
        layout.headings,
        is_numeric=(number_counts >= text_counts) & (number_counts > 0),
        is_empty=number_counts + text_counts == 0,
        row_count=len(rows),
        get_column=lru_cache(maxsize=4)(lambda column: raw_table.get_text(rows, column)[:, 0]),
        get_values=lambda columns: layout.parse_values(columns, options),
        get_frame=lambda indices, columns: raw_table.to_frame(
            rows[indices], columns, layout.get_names(columns)
        ),
    )
    data = reshape_table(table, options.transpose, *layout.find_requested_columns(options))
    if data is None:
        return None
    is_total = np.array([is_summary_id(name) for name in data.columns.ids])
    if is_total.any() and not is_total.all():
        note = f"excluded summaries that are not samples: {format_list(data.columns.ids[is_total])}"
        data = data.with_notes(note).without_columns(is_total, "a summary, not a sample")
    return exclude_summary_rows(exclude_empty_samples(data, raw_table.name))
