"""Reads the Broad Institute's GCT 1.2 and 1.3 matrices, and its CLS class files."""

import re
from collections.abc import Iterable

import numpy as np

from genekin.plugin import Dataset, InputError, Reader, Source, format_list
from genekin_plugins.readers.delimited import split_tab_format
from genekin_plugins.readers.layout import check_row_lengths
from genekin_plugins.readers.matrix import Layout, MatrixOptions

# cmapPy writes -666 for a missing annotation.
_NULL_ANNOTATIONS = ("-666", "-666.0")


class ClassLabels(list[str]):
    """The class of each sample, with notes on how the file was interpreted."""

    def __init__(self, labels: Iterable[str], notes: Iterable[str] = ()) -> None:
        super().__init__(labels)
        self.notes = tuple(notes)


def read_gct(source: Source, options: MatrixOptions) -> Dataset:
    raw_table = split_tab_format(source)
    rows = np.flatnonzero(raw_table.is_filled.any(axis=1))
    sizes = " ".join(raw_table.get_row(rows[1])).split() if len(rows) > 2 else []
    if len(sizes) not in (2, 4) or not all(size.isdecimal() for size in sizes):
        raise InputError(
            f"{source.name}: the second line of a GCT file must give its numbers of "
            "genes and samples"
        )
    # Version 1.2 always has one annotation column, Description, and no annotation rows.
    gene_count, sample_count, gene_field_count, sample_field_count = [*map(int, sizes), 1, 0][:4]
    layout = Layout(
        raw_table,
        rows[3 + sample_field_count :],
        raw_table.get_row(rows[2]),
        null_annotations=_NULL_ANNOTATIONS,
    )
    actual_sample_count = int(np.flatnonzero(raw_table.is_filled[rows[2]])[-1]) - gene_field_count
    if (len(layout.rows), actual_sample_count) != (gene_count, sample_count) or not gene_count:
        raise InputError(
            f"{raw_table.format_location(rows[1])} announces {gene_count:,} genes and "
            f"{sample_count:,} samples, but the file has {len(layout.rows):,} and "
            f"{actual_sample_count:,}. If it is not truncated, correct that line."
        )
    check_row_lengths(layout)
    columns = range(1 + gene_field_count, 1 + gene_field_count + sample_count)
    return layout.build_dataset(
        0, columns, options, layout.build_sample_sheet(rows[3 : 3 + sample_field_count])
    )


def read_classes(source: Source) -> ClassLabels:
    """Read a CLS file. Labels are line 2's names, their indices, or words in order of use."""
    lines = [line.strip() for line in source.text().splitlines() if line.strip()]
    counts = lines[0].split() if lines else []
    if len(lines) < 3 or len(counts) < 2 or not (counts[0] + counts[1]).isdecimal():
        raise InputError(
            f"{source.name} is not a categorical CLS file: it needs the counts, the class names, "
            "then a label for each sample"
        )
    names, labels = lines[1].removeprefix("#").split(), " ".join(lines[2:]).split()
    if len(labels) != int(counts[0]):
        raise InputError(
            f"{source.name} announces {counts[0]} samples, but has {len(labels)} labels"
        )
    if len(names) != int(counts[1]):
        raise InputError(
            f"{source.name} announces {counts[1]} classes, but line 2 names {len(names)}: "
            f"{format_list(names)}. Correct the count, or remove the spaces within names."
        )
    distinct_labels = list(dict.fromkeys(labels))
    if set(distinct_labels) <= set(names):
        return ClassLabels(labels)
    if len(distinct_labels) > len(names):
        raise InputError(
            f"{source.name} names {len(names)} classes, but uses {format_list(distinct_labels)}"
        )
    by_appearance = dict(zip(distinct_labels, names, strict=False))
    by_index = {str(index): name for index, name in enumerate(names)}
    if not set(distinct_labels) <= set(by_index):
        return ClassLabels(by_appearance[label] for label in labels)
    notes = [
        f"{source.name}: took label {label} as {by_index[label]!r}, counting the names from 0 as "
        f"GenePattern does. GSEA assigns names in order of appearance, and would take it as "
        f"{name!r}. Write the names in line 3 to select either"
        for label, name in by_appearance.items()
        if by_index[label] != name
    ]
    return ClassLabels((by_index[label] for label in labels), notes[:1])


GCT = Reader(
    "gct",
    read_gct,
    MatrixOptions,
    recognises=lambda source: bool(re.match(r'\s*"?#1\.[23]\b', source.head)),
    summary="GCT 1.2 and 1.3, with their gene and sample annotations.",
)
CLS = Reader(
    "cls",
    None,
    recognises=lambda source: (
        source.suffix == ".cls" or bool(re.match(r"\d+[ \t]+\d+[ \t]+1\s*\n#", source.head))
    ),
    sample_classes=read_classes,
    summary="The classes of a GCT file's samples, in order. Give it as `classes`.",
)
