"""Reads gene sets from generic tables, inferring each column's role from its content."""

import re
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from genekin.plugin import (
    BoolArray,
    FieldKind,
    Floats,
    InputError,
    RawTable,
    Source,
    StringArray,
    format_count,
    format_unknown_name,
    read_matrix,
)
from genekin_plugins.validators.annotation.sets import GO_ID, GeneSets, normalize_id

_TERM_HEADER = re.compile(
    r"(go|term|(gene.?)?set|pathway|gs|tf|(transcription.?)?factor|regulator|source|layer)"
    r"(.?(id|name|symbol|term))?s?",
    re.IGNORECASE,
)
_GENE_HEADER = re.compile(r"(gene|target|symbol|id|orf)s?(\b|_)", re.IGNORECASE)
_P_VALUE_HEADER = re.compile(r"p(.?val(ue)?)?", re.IGNORECASE)
_RELATION = (
    r"(enables|involved_in|part_of|located_in|is_active_in|(contributes|colocalizes|acts)_\w+)"
)
# As in gene2go (`NOT enables`), GPAD and QuickGO (`NOT|enables`), and HPO (`NOT`).
_NEGATION = re.compile(rf"NOT([ |_:,]+\S+)?|\S+\|NOT|(?i:not[ |_]+{_RELATION})")
_MAX_QUALIFIER_COUNT = 60
# Title lines may precede the header.
_MAX_HEADER_ROWS = 10
_DEFAULT_CUTOFF = 0.001


def find_id_column(
    text: StringArray, known_ids: Collection[str], candidates: Collection[int]
) -> int:
    """Return the candidate column with the most distinct ids in `known_ids`; the last on a tie."""
    return max(
        candidates,
        key=lambda c: (sum(normalize_id(value) in known_ids for value in set(text[:, c])), c),
    )


def _find_negations(column: StringArray, known_ids: Collection[str]) -> list[str]:
    """Return the values that negate an annotation, if `column` contains qualifiers."""
    values = set(column)
    if len(values) > _MAX_QUALIFIER_COUNT:
        return []
    return [
        value
        for value in values
        if _NEGATION.fullmatch(value) and normalize_id(value) not in known_ids
    ]


@dataclass(frozen=True)
class AnnotationTable:
    """The lines with more than one field. They may start with titles and a header."""

    name: str
    text: StringArray
    columns: list[int]
    """The indices of the non-empty columns, except row numbers and qualifiers."""
    known_ids: Collection[str]
    is_negated: BoolArray
    """For each line, whether a qualifier says that its gene is not in its set."""

    @classmethod
    def from_raw_table(cls, raw_table: RawTable, known_ids: Collection[str]) -> "AnnotationTable":
        rows = np.flatnonzero(raw_table.is_filled.sum(axis=1) > 1)
        if not len(rows):
            raise InputError(
                f"{raw_table.name} needs a column of genes and one of their sets or factors"
            )
        text, is_missing = (
            raw_table.get_all_text()[rows],
            raw_table.kinds[rows] == FieldKind.MISSING,
        )
        text[is_missing] = [
            value if normalize_id(value) in known_ids else "" for value in text[is_missing]
        ]
        columns = np.flatnonzero((text != "").any(axis=0)).tolist()
        if (
            len(columns) > 2
            and len(rows) > 2
            and (np.diff(_parse_numbers(text[-20:, columns[0]][1:])) == 1).all()
        ):
            columns.pop(0)
            if (
                raw_table.lengths[rows[0]] < raw_table.lengths[rows[-1]]
            ):  # R writes no header for them
                text[0] = np.roll(text[0], 1)
        is_negated = np.zeros(len(text), bool)
        for column in columns[:] if len(columns) > 2 else ():
            if negations := _find_negations(text[:, column], known_ids):
                is_negated |= np.isin(text[:, column], negations)
                columns.remove(column)
        return cls(raw_table.name, text, columns, known_ids, is_negated)

    def find_headers(self, pattern: re.Pattern[str]) -> dict[int, int]:
        """Map each column whose header matches `pattern` to the index of the header row.

        The search stops at the first data row, because TF and SET are also gene symbols.
        """
        for row_index, row in enumerate(self.text[:_MAX_HEADER_ROWS]):
            has_gene = any(normalize_id(value) in self.known_ids for value in row)
            if has_gene and not any(map(_GENE_HEADER.match, row)):
                break
            if header_rows := {c: row_index for c in self.columns if pattern.fullmatch(row[c])}:
                return header_rows
        return {}

    def infer_columns(self, term_column: str | None) -> tuple[int, int, int]:
        """Return the indices of the gene column, the term column and the first data row."""
        term_pattern = term_column and re.compile(re.escape(term_column), re.IGNORECASE)
        header_rows = self.find_headers(term_pattern or _TERM_HEADER)
        if term_pattern and not header_rows:
            raise InputError(
                f"{self.name} has an {format_unknown_name('column', term_column, self.text[0])}"
            )
        if len(self.columns) < 2:
            raise InputError(f"{self.name} has no column of sets or factors")
        candidates = [c for c in self.columns if c not in header_rows] or self.columns
        gene_column = find_id_column(self.text, self.known_ids, candidates)
        lower_half = self.text[len(self.text) // 2 :]

        def rank_term_column(column: int) -> tuple[bool, ...]:
            values = lower_half[:, column]
            has_one_gene_per_value = len(
                set(zip(values, lower_half[:, gene_column], strict=True))
            ) == len(set(values))
            is_numeric = not np.isnan(_parse_numbers(values[:50])).any()
            has_go_ids = any(map(GO_ID.match, values[:50]))
            return (
                bool(term_pattern) and column not in header_rows,
                not has_go_ids,
                column not in header_rows,
                is_numeric,
                has_one_gene_per_value,
            )

        term_column_index = min((c for c in self.columns if c != gene_column), key=rank_term_column)
        return gene_column, term_column_index, header_rows.get(term_column_index, -1) + 1

    def has_gmt_layout(self) -> bool:
        """Return whether each line has a unique name, a description and then several genes."""
        column_has_genes = (
            any(normalize_id(value) in self.known_ids for value in values)
            for values in self.text.T[2:]
        )
        return len(set(self.text[:, 0])) == len(self.text) and sum(column_has_genes) > 1

    def has_gmx_layout(self) -> bool:
        """Return whether each column is a list of genes. In a table of pairs, the terms repeat."""
        lists = ([value for value in self.text[1:, c] if value] for c in self.columns)
        return all(
            len(set(values)) > 0.9 * len(values)
            and any(normalize_id(value) in self.known_ids for value in values)
            for values in lists
        )


def parse_pairs(
    table: AnnotationTable, term_column: str | None, cutoff: float | None, *, has_p_values: bool
) -> GeneSets:
    """Parse a gene and a term from each line, filtered by p-value if `has_p_values`."""
    (gene_column, term_index, first_row), sets = table.infer_columns(term_column), GeneSets()
    text = table.text[first_row:][~table.is_negated[first_row:]]
    if negated_count := int(table.is_negated[first_row:].sum()):
        sets.notes.append(
            f"dropped {format_count(negated_count, 'line')} of {table.name} marked NOT"
        )
    if len(table.columns) > 2 and (not first_row or len(table.find_headers(_TERM_HEADER)) > 1):
        sets.notes.append(
            f"{table.name} was read with genes in column {gene_column + 1} and sets in "
            f"{term_index + 1}"
        )
    if has_p_values and (p_value_headers := table.find_headers(_P_VALUE_HEADER)):
        p_values = _parse_numbers(text[:, min(p_value_headers)])
        # Large p-values show that the table has not been filtered yet.
        if cutoff is not None or (p_values > 0.05).any():
            text = text[p_values <= (cutoff := cutoff or _DEFAULT_CUTOFF)]
            sets.notes.append(f"{len(text):,} lines of {table.name} have p of at most {cutoff:g}")
    elif cutoff is not None:
        raise InputError(f"cutoff: {table.name} has no column `p` to apply it to")
    for gene, value in text[:, [gene_column, term_index]].tolist():
        # topGO lists a gene's terms in one field.
        terms = [term.upper() for term in GO_ID.findall(value)] if GO_ID.match(value) else [value]
        for term in filter(None, terms) if gene else ():
            sets.members[term].add(gene)
    for column in (c for c in table.columns if c not in (gene_column, term_index)):
        name_pairs = set(zip(text[:, term_index], text[:, column], strict=True))
        if len(name_pairs) == len(dict(name_pairs)) == len(set(text[:, column])):
            sets.names = dict(name_pairs)
            break
    return sets


def _parse_numbers(fields: StringArray) -> Floats:
    text = pd.Series(fields, dtype=object).str.replace(",", ".")
    return pd.to_numeric(text, errors="coerce").to_numpy(float)


def is_numeric_matrix(raw_table: RawTable) -> bool:
    """Return whether several columns are numeric, and they outnumber the text columns."""
    number_counts = (raw_table.kinds >= FieldKind.NUMBER).sum(axis=0)
    text_counts = (raw_table.kinds == FieldKind.TEXT).sum(axis=0)
    numeric_column_count = int((number_counts > text_counts).sum())
    return len(number_counts) > 2 and numeric_column_count > max(
        1, int((text_counts > number_counts).sum())
    )


def read_binding_matrix(
    source: Source, known_ids: Collection[str], cutoff: float | None
) -> GeneSets:
    """Read a matrix of p-values or of 0 and 1, with the genes in its rows or its columns."""
    data = read_matrix(source)
    if len(invalid_indices := np.argwhere((data.values < 0) | (data.values > 1))):
        raise InputError(
            f"{source.name} must contain p-values, but "
            f"{data.describe_value(*invalid_indices[0])}. If it is "
            "a list of factors and targets, set `format: table`."
        )
    if np.isin(data.values[~np.isnan(data.values)], (0, 1)).all():
        is_bound, rule = data.values == 1, "are 1, in a matrix of 0 and 1"
    else:
        cutoff = cutoff or _DEFAULT_CUTOFF
        is_bound, rule = data.values <= cutoff, f"have p of at most {cutoff:g}"
    axis_ids = data.rows.ids, data.columns.ids
    match_counts = [sum(normalize_id(name) in known_ids for name in ids) for ids in axis_ids]
    (genes, factors), is_bound = (
        (axis_ids, is_bound.T) if match_counts[0] >= match_counts[1] else (axis_ids[::-1], is_bound)
    )
    sets = GeneSets(notes=[f"{is_bound.sum():,} values of {source.name} {rule}"])
    for factor, mask in zip(factors, is_bound, strict=True):
        sets.members[factor].update(genes[mask])
    return sets
