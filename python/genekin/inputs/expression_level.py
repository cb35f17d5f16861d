"""Decides which excluded genes are expressed, and so count in the background of enrichment."""

from dataclasses import replace

import numpy as np

from genekin.data.dataset import Dataset
from genekin.inputs.cell_sparsity import has_cell_sparsity
from genekin.inputs.scale_inference import infer_scale
from genekin.runtime.arrays import BoolArray, Floats

# The same minimum count as in `auto` and in the gene tests.
_MIN_COUNT = 10


def unmark_weak_genes(before: Dataset, after: Dataset) -> Dataset:
    """Return `after`, in which no weak gene that the step excluded from `before` is expressed.

    The levels are those of `before.expression`, so an earlier centering step does not hide them.
    """
    is_marked = after.rows.fields.get("is_expressed")
    if is_marked is None or after.components:
        return after
    is_new = is_marked & ~before.rows.fields.get("is_expressed", np.False_)
    if not is_new.any():
        return after
    genes = before.expression.rows
    is_retained = np.isin(genes.retained_indices, after.rows.retained_indices)
    is_weak = genes.expand_to_input(~_find_expressed_genes(before.expression, is_retained), False)
    rows = after.rows.with_fields({"is_expressed": is_marked & ~(is_new & is_weak)})
    return replace(after, rows=rows)


def _find_expressed_genes(data: Dataset, is_retained: BoolArray) -> BoolArray:
    """Return the mask of the genes that are not too weak to be compared with the retained ones.

    A weak gene never reaches the lowest value of a retained gene, or it has too few counts.
    """
    if data.sparse is not None or has_cell_sparsity(data) or not is_retained.any():
        return np.ones(data.shape[0], bool)
    scale = infer_scale(data)
    if scale == "counts" or "read_counts" in data.cells:
        counts = data.cells.get("read_counts", data.values)
        return _find_genes_at_level(data, counts, _MIN_COUNT, is_retained)
    if scale in ("signed log", "standardized", "embedding"):
        return np.ones(data.shape[0], bool)
    maxima = np.fmax.reduce(data.values, axis=1)
    is_expressed: BoolArray = maxima >= np.fmin.reduce(data.values[is_retained], axis=None)
    if np.fmin.reduce(data.values, axis=None) == 0:
        # A TPM of 1 is the usual limit, and log2(1 + x) maps it to itself.
        is_expressed &= _find_genes_at_level(data, data.values, 1, is_retained)
    return is_expressed


def _find_genes_at_level(
    data: Dataset, values: Floats, min_level: float, is_retained: BoolArray
) -> BoolArray:
    """Return which genes reach `min_level` in as many samples as the smallest group has.

    The limit is lowered to the level of 95% of the retained genes, if theirs is lower.
    """
    sample_count = int(np.bincount(data.columns.find_experiment_groups()).min())
    levels = np.partition(np.nan_to_num(values[is_retained]), -sample_count)[:, -sample_count]
    limit = min(min_level, np.quantile(levels, 0.05))
    return np.asarray((values >= limit).sum(axis=1) >= sample_count * (limit > 0))
