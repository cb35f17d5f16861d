"""Matches the rows of a matrix to the genes of an annotation."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from genekin.plugin import InputError, IntArray, StringArray, format_count, format_list
from genekin_plugins.validators.annotation.sets import GeneSets, normalize_id
from genekin_plugins.validators.annotation.tables import find_id_column

# Matched genes as a fraction of the matrix's or the annotation's genes, whichever are fewer.
_MIN_OVERLAP, _WARNING_OVERLAP = 0.1, 0.5
_REMEDY = "Set `mapping` to a table of both id types, or `id_column` to a column of the matrix."


@dataclass(frozen=True)
class RowLabels:
    """The labels of a matrix's rows. It is hashable, so that a match can be cached."""

    ids: tuple[str, ...]
    keys: tuple[str, ...]
    """The lookup key of each row, used directly or through a mapping table."""
    symbols: tuple[str, ...] | None
    matches_symbols: bool

    @property
    def fallback_keys(self) -> tuple[str, ...]:
        """The keys for rows whose primary key matches no gene; empty if there is no fallback."""
        return self.symbols if self.symbols and self.matches_symbols else ()


@dataclass(frozen=True, eq=False)
class MatchedAnnotation:
    """An annotation restricted to the genes that match a row. Genes and terms are 0-indexed."""

    genes: IntArray
    """The gene index of each row, or -1 if it is unmatched."""
    ids: StringArray
    """For each gene, the id of its first row."""
    symbols: StringArray | None
    """For each gene, the symbol of its first row, or else that row's id."""
    terms: StringArray
    names: StringArray
    members: IntArray
    """The gene indices of all terms, concatenated."""
    starts: IntArray
    """The offset of each term in `members`, followed by the length of `members`."""
    notes: Sequence[str]

    @property
    def matched_fraction(self) -> float:
        return float(np.mean(self.genes >= 0))


def _build_normalizer(
    matrix_ids: Iterable[str], annotation_ids: Iterable[str]
) -> Callable[[str], str]:
    """Return an id normalizer that preserves case differences which both id lists contain.

    For example, the fly genes `dl` and `Dl` remain distinct.
    """
    spellings = defaultdict(set)
    for name in set(matrix_ids) & set(annotation_ids):
        spellings[name.casefold()].add(name)
    case_sensitive_ids = {name for names in spellings.values() if len(names) > 1 for name in names}
    return (
        (lambda name: f" {name}" if name in case_sensitive_ids else normalize_id(name))
        if case_sensitive_ids
        else normalize_id
    )


def match_annotation(
    labels: RowLabels, sets: GeneSets, mapping: StringArray | None, source_name: str
) -> MatchedAnnotation:
    """Return the annotation of the rows that match a gene of `sets`."""
    keys, fallback_keys = labels.keys, labels.fallback_keys
    spellings = np.array(sorted(set().union(*sets.members.values())), object)
    if not len(spellings):
        raise InputError(
            f"{source_name} assigns no gene to a set or factor. Check the file, or `format` "
            "(`gene_sets_format` in auto)."
        )
    aliases = (name for tier in sets.aliases for name, _ in tier)
    normalize = _build_normalizer([*keys, *fallback_keys], [*spellings, *aliases])
    gene_indices, normalized_ids = pd.factorize(
        np.array([normalize(name) for name in spellings], object)
    )
    lookup = {name: index for index, name in enumerate(normalized_ids)}
    index_by_spelling = dict(zip(spellings, gene_indices.tolist(), strict=True))
    for tier in sets.aliases:
        lookup = (
            _build_unambiguous_lookup(
                (normalize(name), index_by_spelling.get(gene, -1)) for name, gene in tier if name
            )
            | lookup
        )
    normalized_keys = [normalize(key) for key in keys]
    if mapping is not None:
        lookup |= _build_unambiguous_lookup(
            _apply_mapping_table(mapping, normalized_keys, lookup, normalize)
        )
    row_genes = np.array([lookup.get(key, -1) for key in normalized_keys])
    symbol_match_count = 0
    if fallback_keys:
        by_symbol = np.array(
            [lookup.get(normalize(key), -1) if key else -1 for key in fallback_keys]
        )
        # A gene that another row matches by id is not this row's gene.
        uses_symbol = (row_genes < 0) & (by_symbol >= 0) & ~np.isin(by_symbol, row_genes)
        row_genes = np.where(uses_symbol, by_symbol, row_genes)
        symbol_match_count = int(uses_symbol.sum())

    matched_genes, first_rows = np.unique(row_genes, return_index=True)
    matched_genes, first_rows = matched_genes[matched_genes >= 0], first_rows[matched_genes >= 0]
    overlap = len(matched_genes) / min(len(set(normalized_keys)), len(normalized_ids))
    matched_row_count = int((row_genes >= 0).sum())
    summary = (
        f"{matched_row_count:,} of {format_count(len(keys), 'row')} "
        f"({matched_row_count / len(keys):.0%}) match a gene of {source_name}"
    )
    if overlap < _WARNING_OVERLAP:
        unmatched_keys = format_list(
            key for key, index in zip(keys, row_genes, strict=True) if index < 0
        )
        unmatched_genes = format_list(spellings[~np.isin(gene_indices, matched_genes)])
        summary = (
            f"only {summary}. Unmatched in the matrix: {unmatched_keys}. "
            f"In {source_name}: {unmatched_genes}. {_REMEDY}"
        )
    if overlap < _MIN_OVERLAP:
        raise InputError(summary)
    notes = [summary.removesuffix("."), *sets.notes]
    if symbol_match_count:
        notes.insert(1, f"{format_count(symbol_match_count, 'row')} matched by gene symbol")
    if matched_row_count > len(matched_genes):
        notes.append(
            f"those rows map to {format_count(len(matched_genes), 'gene')}, each counted once"
        )

    compact_indices = np.full(len(normalized_ids) + 1, -1)
    compact_indices[matched_genes] = np.arange(len(matched_genes))
    gene_by_spelling = dict(zip(spellings, compact_indices[gene_indices].tolist(), strict=True))
    members = {
        term: np.fromiter(set(map(gene_by_spelling.__getitem__, genes)) - {-1}, np.int32)
        for term, genes in sorted(sets.members.items())
    }
    members = {term: genes for term, genes in members.items() if len(genes)}
    ids = np.array(labels.ids, object)[first_rows]
    symbols = None if labels.symbols is None else np.array(labels.symbols, object)[first_rows]
    return MatchedAnnotation(
        compact_indices[row_genes],
        ids,
        None if symbols is None else np.where(symbols == "", ids, symbols),
        np.array(list(members), object),
        np.array([sets.names.get(term, "") for term in members], object),
        np.concatenate(list(members.values())),
        np.cumsum([0, *map(len, members.values())]),
        notes,
    )


def _build_unambiguous_lookup(pairs: Iterable[tuple[str, int]]) -> dict[str, int]:
    """Map each name to its gene index, or to -1 if the name is ambiguous."""
    lookup: dict[str, int] = {}
    for name, gene in pairs:
        lookup[name] = gene if lookup.get(name, gene) == gene else -1
    return lookup


def _apply_mapping_table(
    table: StringArray,
    normalized_keys: Iterable[str],
    lookup: dict[str, int],
    normalize: Callable[[str], str],
) -> Iterable[tuple[str, int]]:
    """Return (key, gene index) pairs from the columns that best match the keys and `lookup`."""
    if table.shape[1] < 2:
        raise InputError(
            "mapping: the table needs a column of matrix ids and a column of annotation ids"
        )
    columns = range(table.shape[1])
    source_column = find_id_column(
        table, {name.strip().casefold() for name in normalized_keys}, columns
    )
    known_ids = {name.strip().casefold() for name in lookup}
    target_column = find_id_column(
        table, known_ids, [column for column in columns if column != source_column]
    )
    pairs = (
        (normalize(matrix_id), lookup.get(normalize(annotation_id), -1))
        for matrix_id, annotation_id in table[:, [source_column, target_column]]
    )
    return ((name, gene) for name, gene in pairs if name and gene >= 0)
