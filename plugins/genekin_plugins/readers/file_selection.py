"""Selects the per-sample count files among the files of a directory or a pattern."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from genekin.plugin import (
    FieldKind,
    InputError,
    RawTable,
    Source,
    format_list,
)
from genekin_plugins.readers import quantifiers
from genekin_plugins.readers.quantifiers import Quantifier
from genekin_plugins.readers.tenx import select_matrices

_IGNORED_SUFFIXES = (".summary", ".log", ".json", ".html", ".md", ".bam", ".bai", ".fastq", ".fq")
PATTERN_REMEDY = "Select the samples' files with a pattern, such as 'counts/*.txt'."


def select_files(sources: Sequence[Source]) -> list[Source]:
    """Return the per-sample count files among `sources`, without the tools' logs and summaries."""
    heads = {source: _split_head(source) for source in sources}
    groups: dict[Quantifier, list[Source]] = {}
    for source, raw_table in heads.items():
        if raw_table and (identified := identify_format(raw_table)):
            groups.setdefault(identified[0], []).append(source)
    # A pipeline's other tables, such as library sizes, may also have an id and a value.
    if len(groups) > 1:
        groups.pop(quantifiers.ID_AND_VALUE, None)
    if quantifiers.RSEM_GENES in groups:
        groups.pop(quantifiers.RSEM_ISOFORMS, None)
    if len(groups) > 1:
        examples = (f"{tool.name} ({group[0].name})" for tool, group in groups.items())
        raise InputError(
            f"the files are of several tools: {format_list(examples)}. {PATTERN_REMEDY}"
        )
    # The name files and the analyses beside a matrix of cells may also have an id and a value.
    if not groups or (quantifiers.ID_AND_VALUE in groups and select_matrices(sources)):
        return []
    ((quantifier, selected),) = groups.items()
    if quantifier is quantifiers.SALMON:
        selected = [s for s in selected if ".genes." in s.name] or selected
    if quantifier is quantifiers.ID_AND_VALUE:
        selected = _drop_unrelated_tables(
            {s: raw_table for s in selected if (raw_table := heads[s])}
        )
    return _add_unrecognized_samples(selected, sources)


def _add_unrecognized_samples(
    selected: Sequence[Source], sources: Sequence[Source]
) -> list[Source]:
    """Add the unrecognized files that are samples too, so that reading them reports the error.

    Such a file has the same name ending. If that is only an extension, it must also be empty, be
    binary, or have a similar number of lines.
    """
    ending = _get_common_ending([source.name for source in selected])
    is_specific = not re.fullmatch(r"(\.(txt|tsv|csv|tab))?(\.gz)?", ending)
    selected_set, line_count = set(selected), selected[0].head.count("\n")

    def is_sample(source: Source) -> bool:
        if not ending or not source.name.endswith(ending):
            return False
        return is_specific or not source.head.strip() or 2 * source.head.count("\n") > line_count

    return [source for source in sources if source in selected_set or is_sample(source)]


def _split_head(source: Source) -> RawTable | None:
    """Return the complete lines at the start of a text file."""
    if source.suffix in _IGNORED_SUFFIXES or not source.head.strip():
        return None
    try:
        return split_text(source.head.rpartition("\n")[0] or source.head, source.name)
    except InputError:
        return None


def split_text(text: str, name: str) -> RawTable:
    # The tools write tabs, and featureCounts has semicolons within its fields.
    return RawTable.from_text(text, name, "\t" if "\t" in text[: 1 << 14] else None)


def identify_format(raw_table: RawTable) -> tuple[Quantifier, int | None] | None:
    """Return the format of a per-sample file and its header row, or `None` if it is not one."""
    if identified := quantifiers.identify_quantifier(raw_table):
        return identified
    if not quantifiers.has_single_value_column(raw_table):
        return None
    is_number = raw_table.kinds >= FieldKind.NUMBER
    value_column = np.flatnonzero(is_number.any(axis=0))[-1]
    top_rows = np.flatnonzero(
        raw_table.is_filled[: is_number[:, value_column].argmax(), value_column]
    )
    # A first field with a digit is a gene id, so its text is an invalid value and not a heading.
    header_rows = [
        row
        for row in top_rows.tolist()
        if raw_table.kinds[row, value_column] == FieldKind.TEXT
        and not re.search(r"\d", raw_table.get_row(row)[0])
    ]
    return quantifiers.ID_AND_VALUE, header_rows[-1] if header_rows else None


def _drop_unrelated_tables(heads: dict[Source, RawTable]) -> list[Source]:
    """Drop a table, such as a sample sheet, that shares neither ids nor its name's ending."""
    ids = {source: set(raw_table.get_all_text()[1:, 0]) for source, raw_table in heads.items()}
    file_counts = Counter(name for names in ids.values() for name in names)
    related = [s.name for s in heads if any(file_counts[name] > 1 for name in ids[s])]
    ending = _get_common_ending(related) if related else ""
    return [source for source in heads if source.name.endswith(ending)]


def _get_common_ending(names: Sequence[str]) -> str:
    """Return the longest common suffix that is a whole name or starts at a delimiter."""
    starts = [0, *(delimiter.start() for delimiter in re.finditer(r"[._]", names[0]))]
    endings = (names[0][start:] for start in starts)
    return next((end for end in endings if all(name.endswith(end) for name in names)), "")
