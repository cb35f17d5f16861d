"""Infers the value type of a dataset, and the meaning of its zeros."""

import numpy as np

from genekin.data.dataset import Dataset
from genekin.data.scale import (
    Scale,
    has_component_names,
    infer_cell_scale,
    infer_value_scale,
)
from genekin.data.zeros import has_missing_zeros
from genekin.inputs.cell_sparsity import has_cell_sparsity
from genekin.runtime.arrays import Floats, cache_by_identity

# The value type of a larger matrix of cells is inferred from about this many of its values.
_MAX_INFERENCE_VALUE_COUNT = 1_000_000
_MIN_INFERENCE_CELL_COUNT = 50
_MAX_DENSIFIED_VALUE_COUNT = 20_000_000

_infer_value_scale_once = cache_by_identity(infer_value_scale)


def infer_scale(data: Dataset) -> Scale:
    """Return the value type that the reader or a step recorded, or else infer it.

    Parameters
    ----------
    data : Dataset
        Raw or preprocessed values.

    Returns
    -------
    Scale
        Such as `"counts"` or `"log"`.
    """
    if data.scale:
        return data.scale
    # Names decide for the embeddings that are not orthogonal, such as UMAP. No gene has such a
    # name, but a sample may, so columns must also be signed and nearly uncorrelated.
    if has_component_names(data.genes):
        return "embedding"
    if has_cell_sparsity(data):
        cell_count = max(_MIN_INFERENCE_CELL_COUNT, _MAX_INFERENCE_VALUE_COUNT // data.shape[0])
        return infer_cell_scale(data.subsample_columns(cell_count).densify().values)
    values = _sample_dense_values(data)
    if has_component_names(data.columns.ids) and _has_independent_columns(values):
        return "embedding"
    return _infer_value_scale_once(values)


def _sample_dense_values(data: Dataset) -> Floats:
    """Return the values; of sparse data too large to densify cheaply, only some samples'."""
    if data.sparse is None:
        return data.values
    sample_count = max(_MIN_INFERENCE_CELL_COUNT, _MAX_DENSIFIED_VALUE_COUNT // data.shape[0])
    return data.subsample_columns(sample_count).densify().values


def _has_independent_columns(values: Floats) -> bool:
    if not (values < 0).any() or not (np.ptp(values, axis=0) > 0).all():
        return False
    correlations = np.atleast_2d(np.corrcoef(values.T))
    return values.shape[1] <= 3 or bool(np.median(np.abs(correlations)) < 0.3)


def should_mask_zeros(data: Dataset, scale: Scale) -> bool:
    """Return whether `data` are abundances whose zeros mean "not measured".

    Parameters
    ----------
    data : Dataset
        The values.
    scale : Scale
        Their type.

    Returns
    -------
    bool
    """
    return (
        scale in ("linear", "log")
        and not has_cell_sparsity(data)
        and has_missing_zeros(_sample_dense_values(data), is_log=scale == "log")
    )
