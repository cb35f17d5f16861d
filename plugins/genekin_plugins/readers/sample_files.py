"""Merges one file for each sample, from HTSeq, STAR, Salmon and others, into a matrix."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from genekin.plugin import (
    Dataset,
    FieldKind,
    Floats,
    InputError,
    Need,
    Reader,
    Settings,
    Source,
    format_count,
    format_list,
    format_unknown_name,
    match_ids,
    require_memory,
    run_all,
)
from genekin_plugins.readers import quantifiers
from genekin_plugins.readers.file_selection import (
    PATTERN_REMEDY,
    identify_format,
    select_files,
    split_text,
)
from genekin_plugins.readers.matrix import Layout, MatrixOptions
from genekin_plugins.readers.quantifiers import STRANDS, Quantifier
from genekin_plugins.readers.sample_names import derive_sample_names, get_relative_paths
from genekin_plugins.readers.summary_rows import exclude_summary_rows, is_summary_id

# A stranded protocol puts over 90% of the reads on one strand, and an unstranded one about 50%.
_MIN_STRANDED_FRACTION = 0.8
_MIN_SHARED_ID_FRACTION = 0.9


class SampleFilesOptions(Settings):
    strand: Literal["unstranded", "forward", "reverse"] | None = None
    """Which of STAR's three columns to read. By default, the one that the counts indicate."""
    measure: str | None = None
    """The heading of the values, such as `TPM`. By default, that of the counts."""
    decimal: Literal["point", "comma"] | None = None
    """The decimal mark. By default it is detected from the numbers."""


@dataclass(frozen=True, eq=False)
class _SampleTable:
    quantifier: Quantifier
    ids: pd.Index
    values: Floats
    """One column, or one for each of `STRANDS`."""
    measure: str
    annotations: pd.DataFrame | None


def read_files(sources: Sequence[Source], options: SampleFilesOptions) -> Dataset:
    """Return a dataset with a column for each of `sources`, joined by gene id."""
    paths = [source.path for source in sources]
    file_names = [path.as_posix() for path in get_relative_paths(paths)]
    tables = [_read_sample(sources[0], file_names[0], options, None)]
    require_memory(
        Need(
            3 * tables[0].values.nbytes * len(sources), "Give fewer files, or use a larger machine."
        ),
        "merging the samples' files",
    )
    first, notes = tables[0], []
    tables += run_all(
        lambda index: _read_sample(sources[index], file_names[index], options, first),
        range(1, len(sources)),
        "files",
    )
    column, measure = 0, first.measure
    if first.values.shape[1] > 1:
        strand = options.strand or _infer_strand(tables, file_names)
        column, measure = STRANDS.index(strand), f"the {strand} counts"
    elif options.strand:
        raise InputError(f"strand: {file_names[0]} has no column for each strand. Remove `strand`.")
    ids, values = _join_by_id(tables, column, file_names)
    notes.append(
        f"merged {format_count(len(sources), f'{first.quantifier.name} file')}, reading {measure}"
    )
    if incomplete_count := int(np.isnan(values).any(axis=1).sum()):
        notes.append(f"some files have no value for {format_count(incomplete_count, 'gene')}")
    annotations = first.annotations
    data = Dataset.of(
        values,
        ids,
        derive_sample_names(paths),
        annotations=None if annotations is None else annotations.reindex(range(len(ids))),
        sheet=pd.DataFrame({"file": file_names}, dtype=object),
        copy=False,
    )
    return exclude_summary_rows(data.with_notes(*notes))


def _read_sample(
    source: Source, file_name: str, options: SampleFilesOptions, first: _SampleTable | None
) -> _SampleTable:
    raw_table = split_text(text := source.text(), file_name)
    quantifier, header_row = identify_format(raw_table) or (None, None)
    if quantifier is None or (first and quantifier is not first.quantifier):
        expected = f"a {first.quantifier.name} file like the others" if first else "a count file"
        raise InputError(
            f"{file_name} is {'not ' + expected if raw_table.is_filled.any() else 'empty'}. "
            f"Replace it, or remove it. {PATTERN_REMEDY}"
        )
    headings = (
        [""] * raw_table.kinds.shape[1] if header_row is None else raw_table.get_row(header_row)
    )
    used_columns = np.flatnonzero(raw_table.is_filled.any(axis=0))
    field_counts = raw_table.is_filled.sum(axis=1)
    rows = np.flatnonzero(field_counts)
    rows = rows[rows > (-1 if header_row is None else header_row)]
    id_column = int(used_columns[0])
    if quantifier.headings:
        id_column = _find_column(headings, quantifier.headings[0], file_name)
    ids = raw_table.get_text(rows, id_column)[:, 0]
    # Comments, a line of units, a title and R's one-field header have no id and number together.
    has_number = raw_table.kinds.max(axis=1)[rows] >= FieldKind.NUMBER.value
    is_title = (np.cumsum(has_number) == 0) & (field_counts[rows] == 1)
    is_title &= raw_table.lengths[rows] == 1
    is_data = ~is_title & (raw_table.is_filled[rows, id_column] | has_number)
    if "#" in text:
        is_data &= ids.astype("U1") != "#"
    rows, ids = rows[is_data], ids[is_data]
    if not len(rows):
        raise InputError(f"{file_name} has a header but no genes. Replace it, or remove it.")
    columns = _find_value_columns(quantifier, headings, used_columns[-1], options, file_name)
    is_blank = raw_table.kinds[:, columns].min(axis=1)[rows] == FieldKind.BLANK.value
    for row, name in zip(rows[is_blank], ids[is_blank], strict=True):
        if not is_summary_id(name):
            raise InputError(
                f"{raw_table.format_location(row)} ({name}) has no value. "
                "If the file is truncated, replace it. Write NA for a missing value."
            )
    values = Layout(raw_table, rows, headings).parse_values(
        np.array(columns), MatrixOptions(decimal=options.decimal)
    )
    measure = repr(headings[columns[0]]) if options.measure or quantifier.measure else "the values"
    if first:
        # Sharing the index keeps one copy of the ids in memory.
        index = first.ids if np.array_equal(first.ids, ids) else pd.Index(ids, dtype=object)
        return _SampleTable(quantifier, index, values, measure, None)
    names = list(match_ids(quantifier.annotations, headings).values())
    annotation_columns = [headings.index(name) for name in names]
    if quantifier is quantifiers.ID_AND_VALUE:
        annotation_columns = used_columns[1:-1].tolist()
        names = [headings[c] or f"V{c + 1}" for c in annotation_columns]
    annotations = raw_table.to_frame(rows, np.array(annotation_columns, int), names)
    return _SampleTable(quantifier, pd.Index(ids, dtype=object), values, measure, annotations)


def _find_column(headings: list[str], heading: str, file_name: str) -> int:
    if not (matches := match_ids([heading], headings)):
        raise InputError(
            f"{file_name} has an {format_unknown_name('column', heading, filter(None, headings))}"
        )
    return headings.index(matches[heading])


def _find_value_columns(
    quantifier: Quantifier,
    headings: list[str],
    last: int,
    options: SampleFilesOptions,
    file_name: str,
) -> list[int]:
    if measure := options.measure or quantifier.measure:
        return [_find_column(headings, measure, file_name)]
    if quantifier is quantifiers.STAR:
        return [1, 2, 3]
    if quantifier is quantifiers.GDC_STAR:
        return [_find_column(headings, name, file_name) for name in quantifier.headings[1:]]
    if quantifier is quantifiers.FEATURE_COUNTS:
        after_length = headings[_find_column(headings, "Length", file_name) + 1 :]
        if not any(after_length):
            raise InputError(f"{file_name} has no column of counts after Length. Replace it.")
        if len(samples := [h for h in after_length if re.search(r"(?i)\.[bs]am$", h)]) > 1:
            raise InputError(
                f"{file_name} has {len(samples)} samples, not one. Give that file alone, or a "
                "pattern that matches only the files of one sample each."
            )
    return [int(last)]


def _infer_strand(tables: Sequence[_SampleTable], file_names: Sequence[str]) -> str:
    """Return the strand whose column has nearly all the reads in every sample."""
    examples: dict[str, str] = {}
    summary_ids = list(filter(is_summary_id, tables[0].ids))
    for table, file_name in zip(tables, file_names, strict=True):
        is_gene = ~table.ids.isin(summary_ids)
        forward_count, reverse_count = np.nansum(table.values[is_gene, 1:], axis=0)
        if total_count := forward_count + reverse_count:
            fraction = forward_count / total_count
            is_stranded = max(fraction, 1 - fraction) >= _MIN_STRANDED_FRACTION
            strand = ("forward" if fraction > 0.5 else "reverse") if is_stranded else "unstranded"
            examples.setdefault(strand, f"{file_name} is {strand} ({fraction:.0%} forward)")
    if len(examples) > 1:
        raise InputError(
            f"the samples differ in strandedness: {format_list(examples.values())}. Set the option "
            "`strand` to forward or reverse if they had one protocol, or else to unstranded."
        )
    return next(iter(examples), "unstranded")


def _join_by_id(
    tables: Sequence[_SampleTable], column: int, file_names: Sequence[str]
) -> tuple[pd.Index, Floats]:
    """Return the union of the ids, and the values. Repeats of an id are paired in order."""
    if all(table.ids is tables[0].ids for table in tables):
        return tables[0].ids, np.array([table.values[:, column] for table in tables]).T.copy()
    keys = [
        pd.MultiIndex.from_arrays([t.ids, t.ids.to_series().groupby(level=0).cumcount().to_numpy()])
        for t in tables
    ]
    union = keys[0].append(keys[1:]).unique()
    shortest = min(range(len(keys)), key=lambda index: len(keys[index]))
    if len(keys[shortest]) < _MIN_SHARED_ID_FRACTION * len(union):
        absent = union[~union.isin(keys[shortest])].get_level_values(0)
        raise InputError(
            f"{file_names[shortest]} lacks {len(absent):,} of the {len(union):,} ids that the "
            f"files have: {format_list(absent)}. Count every sample with the same annotation, and "
            f"replace a truncated file. {PATTERN_REMEDY}"
        )
    values = np.full((len(union), len(tables)), np.nan)
    for index, (table, key) in enumerate(zip(tables, keys, strict=True)):
        values[union.get_indexer(key), index] = table.values[:, column]
    return union.get_level_values(0), values


PLUGIN = Reader(
    "sample_files",
    lambda source, options: read_files([source], options),
    SampleFilesOptions,
    select_files=select_files,
    read_files=read_files,
    summary="A file for each sample, from HTSeq, STAR, Salmon, kallisto, RSEM or featureCounts.",
)
