"""Detects and pivots long tables, which have a row for each gene in each sample.

A table is long if one column (the gene) and a set of others (the sample key) are crossed: the
values of each repeat, and their pairs do not. A column that is constant within each sample
describes the samples, one that is constant within each gene is an annotation, and a numeric column
that is neither holds the values.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from genekin.data.dataset import Dataset
from genekin.data.id_types import (
    are_sample_ids,
    is_gene_heading,
    is_sample_heading,
    normalize_heading,
    rate_gene_evidence,
)
from genekin.data.raw_table import make_names_unique
from genekin.data.role_names import get_role_of_heading
from genekin.errors import InputError, format_count, format_list
from genekin.inputs.layouts.column_table import ColumnTable
from genekin.runtime.arrays import IntArray
from genekin.runtime.memory import LARGE_FILE_REMEDY, Need, require_memory

# A table with more numeric columns than this is a matrix.
_MAX_NUMERIC_COLUMN_COUNT = 60
_MIN_REPEAT_RATIO = 1.5
_MIN_DENSITY = 0.75
_MIN_EXPECTED_COLLISION_COUNT = 10
_MEASURE_HEADING = re.compile(
    r"((raw|norm|normali[sz]ed|expected|est|log2?)_?)?"
    r"(counts?|numreads|reads|tpm|cpm|[fr]pkm|expr|expression|value|intensity|abundance|c[tq])"
)


@dataclass(frozen=True, eq=False)
class _Factor:
    """One or more columns, as a code for each row. Codes follow the order of first appearance."""

    columns: tuple[int, ...]
    codes: IntArray
    first_rows: IntArray

    @property
    def level_count(self) -> int:
        return len(self.first_rows)

    def combine(self, other: "_Factor") -> "_Factor":
        return _factorize_column(
            self.columns + other.columns, self.codes * other.level_count + other.codes
        )

    def determines(self, other: "_Factor") -> bool:
        """Return whether `other` is constant within each level."""
        return bool((other.codes[self.first_rows][self.codes] == other.codes).all())


def _factorize_column(columns: tuple[int, ...], values: np.ndarray) -> _Factor:
    codes = pd.factorize(values, use_na_sentinel=False)[0].astype(np.int64)
    first_rows = np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))
    return _Factor(columns, codes, first_rows)


def read_long_table(
    table: ColumnTable, id_column: int | None = None, value_column: int | None = None
) -> Dataset | None:
    """Return the pivoted dataset, or `None` if `table` is not long.

    Parameters
    ----------
    table : ColumnTable
        The table to test.
    id_column, value_column : int, optional
        The columns of gene ids and of values. By default they are detected.

    Raises
    ------
    InputError
        If the table is long, but the genes or the values may be either of several columns.
    """
    if not _may_be_long(table):
        return None
    factors = {
        column: _factorize_column((column,), table.get_column(column))
        for column in np.flatnonzero(~table.is_empty).tolist()
        if not _is_row_number(table, column)
    }
    keys = {c: f for c, f in factors.items() if c != value_column and _has_repeats(f)}
    evidence = {c: _rate_gene_column(table, factor) for c, factor in keys.items()}
    # A numeric column holds gene ids only if its heading or the user says so.
    candidates = [c for c in keys if not table.is_numeric[c] or evidence[c] > 0]
    candidates.sort(key=lambda c: (evidence[c], keys[c].level_count), reverse=True)
    for column in candidates if id_column is None else {id_column} & set(keys):
        genes = keys[column]
        if (samples := _find_sample_key(table, genes, list(keys.values()))) is None:
            continue
        varying = [
            c for c, f in factors.items() if not genes.determines(f) and not samples.determines(f)
        ]
        measures = [c for c in varying if table.is_numeric[c]]
        if value_column is None:
            value_column = _choose_measure(table, samples, measures)
        if value_column is None:
            return None
        sample_evidence = evidence[samples.columns[0]]
        if id_column is None and len(samples.columns) == 1 and evidence[column] == sample_evidence:
            _require_more_genes(table, genes, samples)
        return _pivot_table(table, genes, samples, value_column, factors)
    return None


def _may_be_long(table: ColumnTable) -> bool:
    """Reject an ordinary matrix from its headings and one column."""
    if table.row_count < 4 or not 0 < table.is_numeric.sum() <= _MAX_NUMERIC_COLUMN_COUNT:
        return False
    if (~table.is_empty).sum() < 3:
        return False
    if any(map(is_sample_heading, table.headings)):
        return True
    is_text = ~table.is_numeric & ~table.is_empty
    for column in np.flatnonzero(~table.is_empty).tolist():
        heading = table.headings[column]
        if (is_text[column] and (heading or not any(table.headings))) or is_gene_heading(heading):
            return _has_repeats(_factorize_column((column,), table.get_column(column)))
    return False


def _has_repeats(factor: _Factor) -> bool:
    return 1 < factor.level_count <= len(factor.codes) / _MIN_REPEAT_RATIO


def _is_row_number(table: ColumnTable, column: int) -> bool:
    """Return whether this is an index that R or pandas wrote before the other columns."""
    heading = table.headings[column]
    is_unnamed = re.fullmatch(r"|X|V1|\.\.\.1|Unnamed: 0|index|row", heading) and any(
        table.headings
    )
    if column or not is_unnamed:
        return False
    return len(pd.unique(table.get_column(column))) == table.row_count


def _rate_gene_column(table: ColumnTable, factor: _Factor) -> int:
    """Return a positive score for evidence of genes, and a negative one for that of samples."""
    (column,) = factor.columns
    heading = table.headings[column]
    score = 2 * is_gene_heading(heading)
    score -= 2 * bool(is_sample_heading(heading) or get_role_of_heading(heading))
    if not table.is_numeric[column]:
        labels = list(table.get_labels(column, factor.first_rows))
        score += rate_gene_evidence(labels) - 2 * are_sample_ids(labels)
    return score


def _find_sample_key(table: ColumnTable, genes: _Factor, keys: Sequence[_Factor]) -> _Factor | None:
    """Return the column, or else the combination of columns, that is crossed with `genes`."""

    def rank_key(key: _Factor) -> tuple[bool, bool, bool]:
        heading = table.headings[key.columns[0]]
        is_numeric = bool(table.is_numeric[key.columns[0]])
        return is_numeric, not is_sample_heading(heading), not get_role_of_heading(heading)

    keys = [
        key
        for key in sorted(keys, key=rank_key)
        if not genes.determines(key)
        and not _MEASURE_HEADING.fullmatch(normalize_heading(table.headings[key.columns[0]]))
    ]
    for key in keys:
        if _are_crossed(genes, key):
            return key
    # A factor of the design, unlike a column of values, adds no more samples than a gene has rows.
    max_sample_count = _MIN_REPEAT_RATIO * np.bincount(genes.codes).max()
    combination = None
    for key in keys:
        extended = key if combination is None else combination.combine(key)
        previous_count = 1 if combination is None else combination.level_count
        if previous_count < extended.level_count <= max_sample_count and _has_repeats(extended):
            combination = extended
            if _are_crossed(genes, combination):
                return combination
    # Technical replicates repeat every pair, so only the headings show that the table is long.
    if is_gene_heading(table.headings[genes.columns[0]]):
        for key in keys:
            grid_size = genes.level_count * key.level_count
            is_dense = genes.combine(key).level_count >= _MIN_DENSITY * grid_size
            if is_dense and is_sample_heading(table.headings[key.columns[0]]):
                return key
    return None


def _are_crossed(genes: _Factor, samples: _Factor) -> bool:
    """Return whether the pairs repeat far less often than those of independent columns would."""
    row_count, grid_size = len(genes.codes), genes.level_count * samples.level_count
    pair_count = genes.combine(samples).level_count
    collision_count = row_count - pair_count
    if not collision_count and pair_count >= _MIN_DENSITY * grid_size:
        return True
    expected_count = row_count - grid_size * -np.expm1(-row_count / grid_size)
    if expected_count < _MIN_EXPECTED_COLLISION_COUNT:
        return False
    # A gene symbol that names two genes repeats its pairs in every sample.
    return bool(collision_count <= min(0.3 * expected_count, 0.1 * row_count))


def _choose_measure(table: ColumnTable, samples: _Factor, measures: Sequence[int]) -> int | None:
    """Return the column of values, or `None` if `measures` are the samples of a matrix."""
    if len(measures) == 1:
        return measures[0]
    headings = [table.headings[column] for column in measures]
    is_long = any(is_sample_heading(table.headings[c]) for c in samples.columns) or any(
        _MEASURE_HEADING.fullmatch(normalize_heading(heading)) for heading in headings
    )
    if not measures or (len(measures) > 2 and not is_long):
        return None
    raise InputError(
        f"{table.name} is a long table, with a row for each gene and "
        f"{_format_headings(table, samples)}, and has several columns of values: "
        f"{format_list(headings, 12)}. Name one in the option "
        "`columns`, or drop the others. If each "
        "of them is a sample, name them all there, or set `transpose: false`."
    )


def _require_more_genes(table: ColumnTable, genes: _Factor, samples: _Factor) -> None:
    # In a list of pairwise distances, both columns have the same ids.
    gene_ids, sample_ids = (
        set(table.get_labels(f.columns[0], f.first_rows)) for f in (genes, samples)
    )
    if genes.level_count < 3 * samples.level_count and gene_ids != sample_ids:
        raise InputError(
            f"{table.name} is a long table whose genes may be in {_format_headings(table, genes)} "
            f"or in {_format_headings(table, samples)}. Name their column in the option `id`, or "
            "give it the heading `gene`."
        )


def _format_headings(table: ColumnTable, factor: _Factor) -> str:
    return format_list(repr(table.headings[c] or f"V{c + 1}") for c in sorted(factor.columns))


def _pivot_table(
    table: ColumnTable,
    genes: _Factor,
    samples: _Factor,
    value_column: int,
    factors: dict[int, _Factor],
) -> Dataset:
    others = {c: f for c, f in factors.items() if c not in (*genes.columns, value_column)}
    is_named_by_column = len(samples.columns) == 1 and not get_role_of_heading(
        table.headings[samples.columns[0]]
    )
    sheet_columns = [c for c, factor in others.items() if samples.determines(factor)]
    note = (
        f"pivoted a long table: the genes are in {_format_headings(table, genes)}, the samples in "
        f"{_format_headings(table, samples)} and the values in {table.headings[value_column]!r}"
    )
    id_column = genes.columns[0]
    genes = _split_repeated_genes(genes, samples, others)
    annotation_columns = [
        c for c, factor in others.items() if c not in sheet_columns and genes.determines(factor)
    ]
    shape = genes.level_count, samples.level_count
    require_memory(Need(16 * shape[0] * shape[1], LARGE_FILE_REMEDY), f"pivoting {table.name}")
    values = np.full(shape, np.nan)
    values[genes.codes, samples.codes] = table.get_values(np.array([value_column]))[:, 0]
    name_parts = [table.get_labels(c, samples.first_rows) for c in sorted(samples.columns)]
    if len(blank := np.flatnonzero((np.array(name_parts) == "").all(axis=0))):
        (gene_id,) = table.get_labels(id_column, samples.first_rows[blank])
        raise InputError(
            f"{table.name} has a row ({gene_id}) with no sample in "
            f"{_format_headings(table, samples)}. Fill it in, or remove the row."
        )
    unused = set(others) - {*sheet_columns, *annotation_columns}
    if is_named_by_column:
        sheet_columns.remove(samples.columns[0])
    data = Dataset.of(
        values,
        table.get_labels(id_column, genes.first_rows),
        make_names_unique(["_".join(parts) for parts in zip(*name_parts, strict=True)]),
        annotations=table.get_frame(genes.first_rows, np.array(annotation_columns, int)),
        sheet=table.get_frame(samples.first_rows, np.array(sheet_columns, int)),
        copy=False,
    ).with_notes(note)
    if unused:
        headings = format_list(table.headings[column] for column in sorted(unused))
        data = data.with_notes(f"ignored columns that vary within genes and samples: {headings}")
    if absent_count := values.size - table.row_count:
        data = data.with_notes(
            f"{format_count(absent_count, 'pair')} of a gene and a "
            "sample had no row. Those values are "
            "missing"
        )
    return data


def _split_repeated_genes(genes: _Factor, samples: _Factor, others: dict[int, _Factor]) -> _Factor:
    """Give an id that repeats within a sample one matrix row for each of its occurrences."""
    pairs = genes.combine(samples)
    if pairs.level_count == len(pairs.codes):
        return genes
    # A second id column, such as the probe of a symbol, distinguishes the occurrences in any order.
    for factor in others.values():
        is_finer = _has_repeats(factor) and factor.determines(genes)
        if is_finer and factor.combine(samples).level_count == len(pairs.codes):
            return factor
    occurrences = pd.Series(pairs.codes).groupby(pairs.codes).cumcount().to_numpy()
    return genes.combine(_factorize_column((), occurrences))
