"""Decides the clustered axis of a small experiment in a format that is meant for single cells."""

import numpy as np

from genekin.data.dataset import Dataset
from genekin.errors import InputError, format_count
from genekin.inputs.cells import is_single_cell

_MAX_BULK_SAMPLE_COUNT, _MIN_GENES_PER_SAMPLE = 100, 10
# Most values of a cell are dropouts, which are tied at the gene's minimum on any scale.
_MAX_BULK_TIE_FRACTION = 0.5


def _has_ambiguous_axis(data: Dataset) -> bool:
    """Return whether `data` defaults to samples, but has the shape of a bulk experiment."""
    max_sample_count = min(_MAX_BULK_SAMPLE_COUNT, data.rows.size / _MIN_GENES_PER_SAMPLE)
    return (
        data.default_axis == "samples"
        and not data.components
        and "class" not in data.columns.fields
        and data.columns.size <= max_sample_count
        and not is_single_cell(data, "samples")
    )


def is_bulk_in_cell_format(data: Dataset) -> bool:
    """Return whether `data` defaults to samples, but has the shape and values of bulk samples."""
    if not _has_ambiguous_axis(data):
        return False
    values = data.densify().values
    tie_counts = (values == np.fmin.reduce(values, axis=1)[:, None]).sum(axis=1)
    variable_counts = tie_counts[(tie_counts > 0) & (tie_counts < data.shape[1])]
    # Every gene has one minimum, which is no tie.
    max_tie_count = _MAX_BULK_TIE_FRACTION * (data.shape[1] - 1) * len(variable_counts)
    return bool((variable_counts - 1).sum() < max_tie_count)


def reject_ambiguous_axis(data: object) -> None:
    """Raise if the format of `data` implies clusters of samples, and its shape those of genes."""
    if isinstance(data, Dataset) and _has_ambiguous_axis(data):
        raise InputError(
            f"{data.source or 'the matrix'} is in a format for single cells, but has only "
            f"{format_count(data.columns.size, 'sample')}, like a bulk experiment. To cluster the "
            "genes, set `axis: genes` (--axis genes). To cluster the samples, set `axis: samples` "
            "(--axis samples)."
        )
