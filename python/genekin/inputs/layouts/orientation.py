"""Detects and reads tables that have a sample in each row and a gene in each column."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from genekin.contract.settings import Settings
from genekin.data.dataset import Dataset
from genekin.data.id_types import (
    GeneEvidence,
    are_sample_ids,
    is_gene_accession,
    is_gene_heading,
    is_sample_heading,
    normalize_heading,
    rate_gene_evidence,
)
from genekin.data.raw_table import make_names_unique
from genekin.data.role_names import get_role_of_heading
from genekin.errors import InputError, format_list
from genekin.inputs.layouts.column_table import ColumnTable
from genekin.runtime.arrays import IntArray

# Sample metadata are within this many columns of either end of the table.
_MAX_METADATA_COLUMN_COUNT = 100
_UPPER_CASE_COVARIATES = ("AGE", "SEX", "RIN", "BMI", "TIME", "DAY", "BATCH", "OS", "PFS")
_COVARIATE = re.compile(
    r"(.+_)?(age|sex|gender|rin|bmi|weight|stage|grade|class|label|cluster|status|outcome|response"
    r"|survival|event|purity|score|size|depth|type|subtype|target|index|id|unnamed)(_.+)?|y"
)


class OrientationOptions(Settings):
    """A reader whose settings include these applies `transpose` itself."""

    transpose: bool | None = None
    """Whether the samples are in rows. By default, whether the headings are gene ids."""


def has_samples_in_rows(table: ColumnTable, id_column: int | None = None) -> bool:
    """Return whether the ids of `table` show that its rows are samples.

    Parameters
    ----------
    table : ColumnTable
        The table to test.
    id_column : int, optional
        The column of row ids, if the user named it.

    Raises
    ------
    InputError
        If there is evidence of samples in rows, but not enough.
    """
    id_column = _find_id_column(table) if id_column is None else id_column
    headings = [
        table.headings[c] for c in np.flatnonzero(table.is_numeric).tolist() if c != id_column
    ]
    if len(headings) < 2 or not any(headings):
        return False
    heading_evidence = rate_gene_evidence(headings)
    is_wide = len(headings) > table.row_count
    if not heading_evidence and (not is_wide or are_sample_ids(headings)):
        return False
    id_heading = "" if id_column is None else table.headings[id_column]
    row_ids = [] if id_column is None else list(table.get_labels(id_column))
    # In a compendium of knockouts, or a table of distances, both axes have gene ids.
    if rate_gene_evidence(row_ids) >= max(heading_evidence, GeneEvidence.WEAK):
        return False
    if are_sample_ids(row_ids):
        return True
    if heading_evidence == GeneEvidence.STRONG and is_wide:
        return True
    if is_gene_heading(id_heading) or set(row_ids) == set(headings):
        return False
    columns_suggest_genes = heading_evidence == GeneEvidence.STRONG or (
        heading_evidence and is_wide
    )
    rows_suggest_samples = is_sample_heading(id_heading) or (
        _are_serial_samples(row_ids) and not _are_serial_samples(headings)
    )
    if columns_suggest_genes and rows_suggest_samples:
        return True
    if not columns_suggest_genes and not (rows_suggest_samples and is_wide):
        return False
    raise InputError(
        f"{table.name} may have samples in rows "
        f"({format_list(row_ids, 3) or 'with no ids'}) and genes "
        f"in columns ({format_list(headings, 3)}). If so, set "
        "`transpose: true` (--transpose). If the "
        "rows are genes, set `transpose: false` (--no-transpose)."
    )


def _are_serial_samples(names: Sequence[str]) -> bool:
    """Return whether `names` are like s1, s2, ..., which is too short a prefix to be proof."""
    return len(names) > 0 and all(re.fullmatch(r"[sS]_?\d+", name) for name in names)


def read_samples_in_rows(
    table: ColumnTable, id_column: int | None = None, gene_columns: Sequence[int] = ()
) -> Dataset:
    """Return the dataset of a table whose rows are samples.

    Parameters
    ----------
    table : ColumnTable
        Its columns other than the ids and the genes become the sample sheet.
    id_column : int, optional
        The column of sample names. By default it is detected.
    gene_columns : sequence of int, optional
        By default, the numeric columns that are not sample metadata.
    """
    id_column = _find_id_column(table) if id_column is None else id_column
    columns = np.flatnonzero(~table.is_empty | np.array(table.headings, bool))
    columns = columns[columns != id_column]
    genes = np.array(gene_columns, int) if gene_columns else _find_gene_columns(table, columns)
    if not len(genes):
        raise InputError(f"{table.name} has no column of expression values to transpose")
    metadata = np.setdiff1d(columns, genes)
    metadata = metadata[~table.is_empty[metadata]]
    rows = np.arange(table.row_count)
    raw_names = list(map(str, rows + 1) if id_column is None else table.get_labels(id_column))
    names = make_names_unique([name or f"(row {row + 1})" for row, name in enumerate(raw_names)])
    data = Dataset.of(
        table.get_values(genes).T,
        [table.headings[column] or f"V{column + 1}" for column in genes],
        names,
        sheet=table.get_frame(rows, metadata) if len(metadata) else None,
    )
    notes = []
    if renamed := [new for new, old in zip(names, raw_names, strict=True) if new != old]:
        notes.append(f"sample names that repeat or are blank were numbered: {format_list(renamed)}")
    numeric_metadata = [table.headings[c] for c in metadata[table.is_numeric[metadata]]]
    if any(numeric_metadata) and not gene_columns:
        notes.append(
            "these numeric columns describe the samples, and are not genes: "
            f"{format_list(filter(None, numeric_metadata), 12)}"
        )
    return data.with_notes(*notes)


def transpose_dataset(data: Dataset) -> Dataset:
    """Return `data` with the genes and the samples exchanged, together with their metadata."""
    matrix = data.orient_by_axis("samples")
    storage = matrix.storage
    if data.sparse is not None:
        storage = data.sparse.from_matrix(data.sparse.to_csr().T)
    return replace(
        data, storage=storage, cells=matrix.cells, rows=matrix.rows, columns=matrix.columns
    )


def _find_id_column(table: ColumnTable) -> int | None:
    """Return the column that best names the rows: distinct values first, then by its heading."""
    used = np.flatnonzero(~table.is_empty)
    ranks = {}
    for column in _get_outer_columns(used).tolist():
        heading, is_text = table.headings[column], not table.is_numeric[column]
        is_named = is_sample_heading(heading) or normalize_heading(heading) in ("id", "name")
        is_first = column == used[0]
        is_index = is_first and (is_gene_heading(heading) or (not heading and any(table.headings)))
        # A numeric column such as `sample_1` holds values, so only the first few can hold ids.
        if is_text or is_index or (is_named and column <= used[0] + 1):
            labels = table.get_labels(column, slice(5000))
            if (is_distinct := len(set(labels)) == len(labels)) or is_first:
                is_row_number = not is_text and not heading
                ranks[column] = is_distinct, not is_row_number, is_named or is_first
    return max(ranks, key=ranks.__getitem__, default=None)


def _get_outer_columns(columns: IntArray) -> IntArray:
    return np.union1d(columns[:_MAX_METADATA_COLUMN_COUNT], columns[-_MAX_METADATA_COLUMN_COUNT:])


def _find_gene_columns(table: ColumnTable, columns: IntArray) -> IntArray:
    """Return the numeric `columns`, without the covariates that are before or after the genes."""
    numeric = columns[(table.is_numeric | table.is_empty)[columns]]
    headings = [table.headings[column] for column in numeric]
    accession_fraction = sum(map(is_gene_accession, headings)) / max(len(headings), 1)
    is_upper_case = 2 * sum(map(_is_upper_case, headings)) > len(headings)
    text_columns = np.setdiff1d(columns, numeric)
    # The blocks of metadata extend to the innermost text column near each end.
    block_size = min(_MAX_METADATA_COLUMN_COUNT, len(columns) // 4)
    leading_end = max(np.intersect1d(text_columns, columns[:block_size]), default=-1)
    trailing = np.intersect1d(text_columns, columns[len(columns) - block_size :])
    trailing_start = min(trailing, default=len(table.headings))

    def is_metadata(column: int) -> bool:
        heading = table.headings[column]
        if is_gene_accession(heading):
            return False
        if accession_fraction > 0.9 or not heading or not leading_end < column < trailing_start:
            return True
        if _is_upper_case(heading):
            # KIT and RAT1 are symbols, unlike cBioPortal's OS_MONTHS.
            is_phrase = bool(re.fullmatch(r"[A-Z]+(_[A-Z]+)+", heading))
            return heading in _UPPER_CASE_COVARIATES or is_phrase
        is_word = not re.search(r"\d", heading)
        return ((is_upper_case or accession_fraction > 0.5) and is_word) or _is_covariate(heading)

    start, stop = 0, len(numeric)
    while start < stop and is_metadata(numeric[start]):
        start += 1
    while start < stop and is_metadata(numeric[stop - 1]):
        stop -= 1
    return numeric[start:stop]


def _is_upper_case(heading: str) -> bool:
    return heading.replace("orf", "").isupper()


def _is_covariate(heading: str) -> bool:
    # A digit marks a symbol, such as Rep15; `Kit` is a symbol as well.
    is_role = heading != "Kit" and not re.search(r"\d", heading) and get_role_of_heading(heading)
    return bool(is_role or _COVARIATE.fullmatch(normalize_heading(heading)))
