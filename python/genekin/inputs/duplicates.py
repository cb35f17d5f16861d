"""Handles duplicate gene ids."""

from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd

from genekin.data.axis_metadata import AxisMetadata
from genekin.data.dataset import Dataset
from genekin.data.sparse import SparseValues
from genekin.errors import InputError, format_count, format_list
from genekin.runtime.arrays import Floats, IntArray, freeze_array

Duplicates = Literal["keep", "mean", "sum", "first", "error"]


def resolve_duplicate_ids(data: Dataset, rule: Duplicates) -> Dataset:
    """Apply `rule` to duplicate ids. Except with `keep`, the input then has one row per id."""
    if data.rows.names is None:
        return data
    ids = pd.Index(data.genes)
    if ids.is_unique:
        return data
    duplicate_ids = ids[ids.duplicated()].unique()
    verb = "is" if len(duplicate_ids) == 1 else "are"
    subject = format_count(len(duplicate_ids), "gene id")
    message = f"{subject} {verb} repeated ({format_list(duplicate_ids)})"
    if rule == "error":
        raise InputError(f"{data.source}: {message}. Set `duplicates` to keep, mean, sum or first.")
    if rule == "keep":
        return data.with_notes(
            f"{message}. Each row is kept; `duplicates: mean`, sum or first merges them"
        )
    storage: Floats | SparseValues
    if rule == "first":
        first_rows = data.take(~ids.duplicated())
        storage = first_rows.sparse or first_rows.values
    elif data.sparse is not None:
        storage = _merge_sparse_genes(data.sparse, pd.factorize(ids)[0], rule)
    else:
        groups = pd.DataFrame(data.values).groupby(ids.to_numpy(), sort=False)
        values = (groups.mean() if rule == "mean" else groups.sum(min_count=1)).to_numpy()
        storage = freeze_array(np.ascontiguousarray(values))

    input_rows = data.rows
    is_retained = np.ones(input_rows.size, bool)
    is_retained[input_rows.retained_indices[ids.duplicated()]] = False
    table = (
        None if input_rows.table is None else input_rows.table[is_retained].reset_index(drop=True)
    )
    retained_indices = freeze_array(
        (np.cumsum(is_retained) - 1)[input_rows.retained_indices[~ids.duplicated()]]
    )
    rows = AxisMetadata(
        int(is_retained.sum()),
        retained_indices,
        freeze_array(input_rows.input_ids[is_retained]),
        table,
    )
    rows = rows.with_fields({name: field[is_retained] for name, field in input_rows.fields.items()})
    merged = replace(data, storage=storage, rows=rows)
    return merged.require_finite_values().with_notes(f"{message}. The {rule} of their rows is used")


def _merge_sparse_genes(values: SparseValues, groups: IntArray, rule: Duplicates) -> SparseValues:
    """Return the sum or the mean of the genes in each of `groups`."""
    from scipy.sparse import csr_array

    indicators = csr_array((np.ones(len(groups)), (np.arange(len(groups)), groups)))
    merged = values.to_csr() @ indicators
    merged.sort_indices()
    if rule == "mean":
        merged.data /= np.bincount(groups)[merged.indices]
    return SparseValues.from_matrix(merged)
