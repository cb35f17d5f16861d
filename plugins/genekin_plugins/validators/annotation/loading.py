"""Loads the annotation that a validator's settings specify, and matches it to a matrix."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from genekin.plugin import (
    Axis,
    AxisMetadata,
    InputError,
    InputFile,
    Settings,
    Source,
    format_unknown_name,
    match_ids,
    read_raw_table,
)
from genekin_plugins.validators.annotation import sets as gene_sets
from genekin_plugins.validators.annotation.matching import (
    MatchedAnnotation,
    RowLabels,
    match_annotation,
)
from genekin_plugins.validators.annotation.ontology import propagate_annotations
from genekin_plugins.validators.annotation.sets import GO_ID, GeneSets, normalize_id
from genekin_plugins.validators.annotation.tables import (
    AnnotationTable,
    is_numeric_matrix,
    parse_pairs,
    read_binding_matrix,
)

AnnotationFormat = Literal["gmt", "gmx", "gaf", "sgd", "table", "matrix"]
Aspect = Literal["biological_process", "molecular_function", "cellular_component"]
GeneSetSource = InputFile | dict[str, tuple[str, ...]]
"""A file path, or a mapping from each set name to its genes."""


class MatchingSettings(Settings):
    mapping: InputFile | None = None
    """A table that maps the matrix's ids, in one column, to the annotation's ids, in another."""
    id_column: str | None = None
    """A column of the matrix file to match on, instead of the ids and the gene symbols."""
    format: AnnotationFormat | None = None
    """The annotation file's format. By default it is inferred from the file name and content."""
    term_column: str | None = None
    """The header of the table column with the sets or factors. By default it is inferred."""


@dataclass(frozen=True)
class AnnotationRequest:
    """The arguments for loading an annotation. It is the cache key, so a file is read once."""

    source: Path | tuple[tuple[str, tuple[str, ...]], ...]
    mapping: Path | None
    format: str | None
    term_column: str | None
    ontology: Path | None = None
    aspect: str | None = None
    has_p_values: bool = False
    cutoff: float | None = None

    @classmethod
    def from_settings(
        cls, annotation: Path | Mapping[str, tuple[str, ...]], settings: MatchingSettings
    ) -> "AnnotationRequest":
        source = annotation if isinstance(annotation, Path) else tuple(annotation.items())
        return cls(source, settings.mapping, settings.format, settings.term_column)

    def match_rows(self, rows: AxisMetadata, id_column: str | None) -> MatchedAnnotation:
        paths = [
            path for path in (self.source, self.mapping, self.ontology) if isinstance(path, Path)
        ]
        file_versions = tuple((stat.st_mtime_ns, stat.st_size) for stat in map(Path.stat, paths))
        ids = keys = tuple(rows.ids.tolist())
        symbols = (
            None if rows.symbols is None else tuple(rows.symbols[rows.retained_indices].tolist())
        )
        if id_column is not None:
            table = rows.to_frame("id")
            if not (column_matches := match_ids([id_column], table.columns)):
                raise InputError(
                    "id_column: the matrix has an "
                    f"{format_unknown_name('column', id_column, table.columns)}"
                )
            column = table[column_matches[id_column]].convert_dtypes().astype("string").fillna("")
            keys = tuple(column.tolist())
        return _load_annotation(
            self, RowLabels(ids, keys, symbols, id_column is None), file_versions
        )


def require_genes(axis: Axis, validator_name: str) -> None:
    if axis != "genes":
        raise InputError(f"{validator_name} requires clusters of genes, but `axis` is {axis!r}")


@functools.lru_cache(4)
def _load_annotation(request: AnnotationRequest, labels: RowLabels, _: object) -> MatchedAnnotation:
    mapping = read_raw_table(Source(request.mapping)).get_all_text() if request.mapping else None
    if isinstance(request.source, Path):
        mapped_ids = () if mapping is None else mapping.flat
        known_ids = {
            normalize_id(key) for key in (*labels.keys, *labels.fallback_keys, *mapped_ids) if key
        }
        sets = _read_gene_sets(Source(request.source), request, known_ids)
        source_name = request.source.name
    else:
        sets, source_name = GeneSets.from_mapping(dict(request.source)), "the given sets"
    sets = sets.filter_terms(lambda term: term not in gene_sets.GO_ROOTS)
    if request.ontology:
        sets = propagate_annotations(sets, Source(request.ontology))
    if request.aspect:
        aspect_code = gene_sets.ASPECTS[request.aspect]
        if aspect_code not in sets.aspects.values():
            raise InputError(
                f"aspect: {source_name} has no term in {request.aspect}. Set `ontology` to an OBO "
                "file."
            )
        aspects = sets.aspects
        sets = sets.filter_terms(lambda term: aspects.get(term) == aspect_code)
    return match_annotation(labels, sets, mapping, source_name)


def _read_gene_sets(source: Source, request: AnnotationRequest, known_ids: set[str]) -> GeneSets:
    format_ = request.format or _detect_format(source)
    if format_ == "gaf":
        return gene_sets.parse_gaf(source)
    if format_ == "gmt" and source.head:
        return gene_sets.parse_gmt(fields for _, fields in gene_sets.split_lines(source))
    is_gmx_file = source.suffix == ".gmx"
    if format_ == "gmx" and is_gmx_file and source.head:
        return gene_sets.parse_gmx(
            gene_sets.split_lines(source), source.name, known_ids, is_strict=True
        )
    raw_table = read_raw_table(source)
    if format_ == "matrix" or (
        not format_ and request.has_p_values and is_numeric_matrix(raw_table)
    ):
        return read_binding_matrix(source, known_ids, request.cutoff)
    text = raw_table.get_all_text()
    if format_ == "sgd" or (not format_ and len(text) and gene_sets.is_slim_row(text[-1].tolist())):
        return gene_sets.parse_slim(text.tolist())
    if format_ == "gmt":
        return gene_sets.parse_gmt(text.tolist())
    rows = zip(raw_table.lines.tolist(), map(list, text), strict=True)
    if format_ == "gmx":
        return gene_sets.parse_gmx(rows, source.name, known_ids, is_strict=False)
    table = AnnotationTable.from_raw_table(raw_table, known_ids)
    if not format_ and not request.has_p_values and table.has_gmx_layout():
        return gene_sets.parse_gmx(rows, source.name, known_ids, is_strict=False)
    if not format_ and table.has_gmt_layout():
        return gene_sets.parse_gmt(text.tolist())
    return parse_pairs(
        table, request.term_column, request.cutoff, has_p_values=request.has_p_values
    )


def _detect_format(source: Source) -> str | None:
    first_line = source.head.lstrip('" \n').partition("\n")[0]
    fields = first_line.split("\t")
    if first_line.startswith("!gaf") or (len(fields) >= 15 and GO_ID.fullmatch(fields[4])):
        return "gaf"
    return {".gmt": "gmt", ".gmx": "gmx", ".gaf": "gaf"}.get(source.suffix)
