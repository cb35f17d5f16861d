"""Reads the tables of Cluster 3.0 and TreeView: PCL, and CDT, which adds tree node ids."""

import re

import numpy as np

from genekin.plugin import Dataset, FieldKind, InputError, IntArray, RawTable, Reader, Source
from genekin_plugins.readers.columns import describe_annotations, find_spacers
from genekin_plugins.readers.delimited import split_tab_format
from genekin_plugins.readers.layout import check_row_lengths
from genekin_plugins.readers.matrix import Layout, MatrixOptions

_MAX_ANNOTATION_ROWS = 50


def read_pcl(source: Source, options: MatrixOptions) -> Dataset:
    raw_table = split_tab_format(source)
    field_counts = raw_table.is_filled.sum(axis=1)
    if not (field_counts > 1).any():
        raise InputError(f"{source.name} has no table")
    header_row = int(np.argmax(field_counts > 1))
    headings, rows = raw_table.get_row(header_row), np.flatnonzero(field_counts)
    rows = rows[rows > header_row]
    id_column = int(headings[0].upper() == "GID")
    first_sample = _count_annotation_columns(raw_table, rows, headings, id_column)
    first_gene = _count_annotation_rows(raw_table, rows, first_sample)
    layout = Layout(raw_table, rows[first_gene:], headings)
    if len(layout.rows):
        check_row_lengths(layout)
    is_used = raw_table.is_filled[layout.rows].sum(axis=0) > 0
    columns = [c for c in range(first_sample, len(headings)) if headings[c] or is_used[c]]
    spacers = set() if options.columns else find_spacers(layout, columns)
    samples = [c for c in columns if c not in spacers]
    data = layout.build_dataset(
        id_column, samples, options, layout.build_sample_sheet(rows[:first_gene])
    )
    return data.with_notes(*describe_annotations(layout, sorted(spacers)))


def _count_annotation_columns(
    raw_table: RawTable, rows: IntArray, headings: list[str], id_column: int
) -> int:
    """Count the columns up to GWEIGHT, as TreeView does. A later NAME counts if it has text."""
    keywords = {id_column: ""} | {
        c: heading
        for c, heading in enumerate(map(str.upper, headings))
        if heading in ("GWEIGHT", "GORDER")
        or (
            heading == "NAME" and (c == id_column + 1 or FieldKind.TEXT in raw_table.kinds[rows, c])
        )
    }
    return max(keywords) + 1


def _count_annotation_rows(raw_table: RawTable, rows: IntArray, first_sample: int) -> int:
    """Count the rows down to EWEIGHT, which TreeView treats as annotations.

    AID is also a gene symbol. The annotation row is above EWEIGHT, or has no numbers.
    """
    top_rows = rows[:_MAX_ANNOTATION_ROWS]
    labels = [label.upper() for label in raw_table.get_text(top_rows, 0)[:, 0]]
    kinds = raw_table.kinds[top_rows, first_sample:]
    is_text = (kinds == FieldKind.TEXT).any(axis=1) & ~(kinds >= FieldKind.NUMBER).any(axis=1)
    return max(
        (
            index + 1
            for index, label in enumerate(labels)
            if label in ("EWEIGHT", "EORDER") or (label == "AID" and is_text[index])
        ),
        default=0,
    )


def _is_pcl(source: Source) -> bool:
    signature = (
        r'(?im)\A[^\n]*[\t,;]"?G(WEIGHT|ORDER)\b|^"?(EWEIGHT|EORDER)\b|\AGID[\t,;].*\nAID[\t,;]'
    )
    return bool(re.search(signature, source.head)) or (
        source.suffix in (".pcl", ".cdt") and bool(source.head)
    )


PLUGIN = Reader(
    "pcl",
    read_pcl,
    MatrixOptions,
    recognises=_is_pcl,
    summary="PCL and CDT, of Cluster 3.0 and TreeView. GWEIGHT and EWEIGHT become annotations.",
)
