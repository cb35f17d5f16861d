"""Reads GEO's series matrices, and its SOFT files of DataSets and of whole series."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from genekin.plugin import (
    Dataset,
    InputError,
    Reader,
    Source,
    build_typed_frame,
    format_list,
    format_unknown_name,
    match_ids,
)
from genekin_plugins.readers.delimited import split_unquoted
from genekin_plugins.readers.layout import check_row_lengths
from genekin_plugins.readers.matrix import Layout, MatrixOptions, exclude_empty_samples

_RETAINED_FIELDS = re.compile(
    r"title|source_name_ch\d|organism_ch1|description|platform_id|label_ch2"
)


class SoftOptions(MatrixOptions):
    platform: str | None = None
    """The GPL accession whose samples to read, in a series that has several."""


def _split_table(text: str, name: str, first_line: int) -> Layout:
    raw_table = split_unquoted(text, name, first_line)
    rows = np.flatnonzero(raw_table.is_filled.any(axis=1))
    return Layout(raw_table, rows[1:], raw_table.get_row(rows[0]) if len(rows) else [])


def _build_dataset(
    layout: Layout, options: MatrixOptions, sheet: Mapping[str, Mapping[str, str]]
) -> Dataset:
    """Build the dataset from the columns named GSM, or else from all but the first."""
    check_row_lengths(layout)
    named_columns = [c for c, heading in enumerate(layout.headings) if heading]
    samples = [c for c in named_columns if layout.headings[c].startswith("GSM")] or named_columns[
        1:
    ]
    return layout.build_dataset(
        0, samples, options, _build_sample_sheet([sheet.get(name, {}) for name in layout.headings])
    )


def _build_sample_sheet(samples: Sequence[Mapping[str, str]]) -> pd.DataFrame:
    table = pd.DataFrame(list(samples), dtype=object)
    return build_typed_frame(table.where(table.notna(), "").to_numpy(), list(table.columns))


def _parse_sample_fields(attributes: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Return a sample's fields by name. A characteristic `tissue: liver` is a separate field."""
    fields = defaultdict(list)
    for key, value in attributes:
        key = key.removeprefix("sample_")
        if channel := re.fullmatch(r"characteristics_(ch\d)", key):
            name, colon, rest = value.partition(":")
            key, value = (name.strip(), rest.strip()) if colon else ("characteristics", value)
            key += "" if channel[1] == "ch1" else f" ({channel[1]})"
        elif not _RETAINED_FIELDS.fullmatch(key):
            continue
        if value:
            fields[key.removesuffix("_ch1")].append(value)
    return {key: "; ".join(values) for key, values in fields.items()}


def _make_empty_table_error(source: Source, text: str) -> InputError:
    files = [
        url.rpartition("/")[2]
        for url in re.findall(r'(?m)^!Series_supplementary_file[\s="]+([^\s"]+)', text)
    ]
    return InputError(
        f"{source.name} describes its samples, but its table of values is empty. That is usual for "
        "RNA-seq: the counts are in the supplementary files on the series' GEO page"
        + (f" ({format_list(files)})" if files else "")
        + ", or in NCBI's own count matrix there. Download those and give them as the matrix."
    )


def _make_truncation_error(source: Source) -> InputError:
    return InputError(f"{source.name} is truncated: a table has no end marker. Download it again.")


def read_series_matrix(source: Source, options: MatrixOptions) -> Dataset:
    text = source.text()
    preamble, begin, rest = text.partition("!series_matrix_table_begin")
    body, end, _ = rest.partition("!series_matrix_table_end")
    if not begin or not end:
        raise _make_truncation_error(source)
    layout = _split_table(body, source.name, preamble.count("\n") + 1)
    if not len(layout.rows):
        raise _make_empty_table_error(source, preamble)
    sample_lines = split_unquoted("\n".join(re.findall(r"(?m)^!Sample_.*", preamble)), source.name)
    rows = [sample_lines.get_row(r) for r in range(len(sample_lines.lines))]
    accessions = next((row for row in rows if row[0] == "!Sample_geo_accession"), layout.headings)
    sheet = {
        accession: _parse_sample_fields(
            (row[0][1:].lower(), row[c]) for row in rows if c < len(row)
        )
        for c, accession in enumerate(accessions)
        if c
    }
    return _build_dataset(layout, options, sheet)


@dataclass
class _Entity:
    """A `^KIND = name` block of a SOFT file."""

    kind: str
    name: str
    attributes: list[tuple[str, str]] = field(default_factory=list)
    table: tuple[str, int] | None = None
    """The text of its table, and the number of the table's first line."""

    def get_attribute(self, key: str) -> str:
        return next((value for name, value in self.attributes if name == f"{self.kind}_{key}"), "")

    def parse_table(self, source: Source) -> Layout:
        text, line = self.table or ("", 1)
        return _split_table(text, source.name, line)


def _parse_entities(source: Source, text: str) -> Iterator[_Entity]:
    line = 1
    for block in re.split(r"\n(?=\^)", text):
        preamble, *rest = re.split(r"\n!\w+_table_begin", block, maxsplit=1)
        pairs = [
            (key.lower(), value.strip())
            for key, value in re.findall(r"(?m)^[!^](\w+) *= *(.*)", preamble)
        ]
        if pairs:
            entity = _Entity(*pairs[0], pairs[1:])
            if rest:
                body, *trailer = re.split(r"\n!\w+_table_end", rest[0], maxsplit=1)
                if not trailer:
                    raise _make_truncation_error(source)
                entity.table = body, line + preamble.count("\n") + 1
            yield entity
        line += block.count("\n") + 1


def read_soft(source: Source, options: SoftOptions) -> Dataset:
    text = source.text()
    entities = list(_parse_entities(source, text))
    if dataset := next(
        (entity for entity in entities if entity.kind == "dataset" and entity.table), None
    ):
        sheet: dict[str, dict[str, str]] = defaultdict(dict)
        for accession, title in re.findall(r"(?m)^#(GSM\d+) = (?:Value for GSM\d+: )?(.*)", text):
            sheet[accession]["title"] = title.strip()
        for subset in (entity for entity in entities if entity.kind == "subset"):
            for accession in subset.get_attribute("sample_id").split(","):
                sheet[accession.strip()][subset.get_attribute("type")] = subset.get_attribute(
                    "description"
                )
        if len((layout := dataset.parse_table(source)).rows):
            return _build_dataset(layout, options, sheet)
    samples = [
        entity
        for entity in entities
        if entity.kind == "sample" and entity.table and "\n" in entity.table[0].strip()
    ]
    if not samples:
        raise _make_empty_table_error(source, text)
    platforms = list(dict.fromkeys(sample.get_attribute("platform_id") for sample in samples))
    if options.platform is None and len(platforms) > 1:
        raise InputError(
            f"{source.name} has samples on {format_list(platforms)}. "
            "Name one in the option `platform`."
        )
    platform = (options.platform or platforms[0]).upper()
    if platform not in platforms:
        raise InputError(
            f"platform: {source.name} has an {format_unknown_name('platform', platform, platforms)}"
        )
    probes = next(
        (
            entity.parse_table(source)
            for entity in entities
            if (entity.kind, entity.name) == ("platform", platform) and entity.table
        ),
        None,
    )
    platform_samples = [
        sample for sample in samples if sample.get_attribute("platform_id") == platform
    ]
    probe_ids = [] if probes is None else list(probes.raw_table.get_text(probes.rows, 0)[:, 0])
    data = _join_samples(source, platform_samples, probe_ids, options)
    return data if probes is None else _add_annotations(data, probes)


def _join_samples(
    source: Source, samples: list[_Entity], probe_ids: list[str], options: SoftOptions
) -> Dataset:
    """Join the samples' tables by probe id, which GEO matches in any letter case.

    An id is spelled as in `probe_ids`, the platform's, or else as in the first sample that has it.
    """
    if options.id is not None or options.columns:
        raise InputError(
            "the options `id` and `columns` do not apply to a family file. Use the step `select`."
        )
    columns, known_ids = {}, dict.fromkeys(probe_ids)
    for sample in samples:
        layout = sample.parse_table(source)
        ids = layout.raw_table.get_text(layout.rows, 0)[:, 0].tolist()
        if "VALUE" not in layout.headings or len(set(ids)) < len(ids):
            raise InputError(
                f"{source.name}: the table of {sample.name} needs distinct ids and a column VALUE"
            )
        if not all(name in known_ids for name in ids):
            spellings = match_ids(ids, known_ids)
            ids = [spellings.get(name, name) for name in ids]
            known_ids.update(dict.fromkeys(ids))
        columns[sample.name] = pd.Series(
            layout.parse_values(np.array([layout.headings.index("VALUE")]), options)[:, 0], ids
        )
    table = pd.concat(columns, axis=1, sort=False)
    sheet = _build_sample_sheet([_parse_sample_fields(sample.attributes) for sample in samples])
    return exclude_empty_samples(
        Dataset.of(table, table.index, table.columns, sheet=sheet), source.name
    )


def _add_annotations(data: Dataset, probes: Layout) -> Dataset:
    table = probes.raw_table.to_frame(
        probes.rows, np.arange(1, len(probes.headings)), probes.headings[1:]
    )
    table = table.set_axis(probes.raw_table.get_text(probes.rows, 0)[:, 0])
    table = table[~table.index.duplicated()].reindex(data.genes).reset_index(drop=True)
    return replace(data, rows=replace(data.rows, table=table))


SERIES_MATRIX = Reader(
    "series_matrix",
    read_series_matrix,
    MatrixOptions,
    recognises=lambda source: source.head.lstrip().startswith(
        ("!Series_", "!Sample_", "!series_matrix")
    ),
    summary="A GEO series matrix, with its samples' characteristics.",
)
SOFT = Reader(
    "soft",
    read_soft,
    SoftOptions,
    recognises=lambda source: bool(re.match(r"\s*\^[A-Za-z]+ *=", source.head)),
    summary="A GEO SOFT file of a DataSet or a series, with its sample annotations.",
)
