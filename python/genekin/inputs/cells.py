"""Recognizes single cells, and whether they are the rows of a matrix."""

from dataclasses import replace
from typing import Any

import numpy as np

from genekin.data.dataset import Axis, Dataset
from genekin.data.scale import Scale
from genekin.errors import InputError
from genekin.inputs.cell_sparsity import has_cell_sparsity
from genekin.inputs.scale_inference import infer_scale
from genekin.runtime.arrays import freeze_array

# No cohort has more samples than this, and the mixture of `auto` is slow for more.
_MAX_COHORT_SIZE = 5000
# A panel of well-expressed genes has few dropouts, but no bulk library has as few counts.
_MIN_SHALLOW_CELL_COUNT, _MAX_SHALLOW_TOTAL, _MIN_SHALLOW_ZEROS = 100, 30_000, 0.1
# From this size on, an embedding is clustered better through its graph than by round components.
_MIN_EMBEDDED_CELL_COUNT = 2500
_MAX_INSPECTED_SAMPLE_COUNT = 500
# The standard deviation of log totals is about 0.5 between cells, and 2 to 3 between genes.
_MIN_GENE_DISPERSION, _MIN_SUSPECT_DISPERSION, _DECISIVE_DISPERSION_RATIO = 1.0, 0.3, 2.0


def is_single_cell(data: Dataset, axis: Axis = "samples", scale: Scale | None = None) -> bool:
    """Return whether the samples are cells: by their dropouts, their depth or their number.

    Whether the values are stored as a sparse matrix has no influence.

    Parameters
    ----------
    data : Dataset
        Raw or preprocessed. The earliest state that it retains is inspected.
    axis : {"genes", "samples"}, default "samples"
        The clustered axis. For `genes`, only dropouts are evidence.
    scale : str, optional
        The value type of raw `data`. By default it is inferred.

    Returns
    -------
    bool
    """
    # After `pca`, `unmixed` has components, and only `unreduced` has genes.
    data = (data.unreduced if data.components else data.unmixed or data.unreduced) or data
    if scale != "embedding" and data.scale != "embedding" and has_cell_sparsity(data):
        return True
    sample_count = data.shape[1]
    if axis == "genes" or sample_count < _MIN_SHALLOW_CELL_COUNT:
        return False
    scale = scale or infer_scale(data)
    if scale == "embedding":
        return sample_count >= _MIN_EMBEDDED_CELL_COUNT and not data.has_missing_values
    if sample_count > _MAX_COHORT_SIZE:
        return True
    return _is_shallow(data, scale) or _has_scaled_dropouts(data)


def _is_shallow(data: Dataset, scale: Scale) -> bool:
    """Return whether the values are small counts, or the log2(1 + x) that a step took of those."""
    if scale == "log" and any(step.effect == "log2" for step in data.steps):
        sample = data.subsample_columns(_MAX_INSPECTED_SAMPLE_COUNT).densify()
        data = replace(sample, storage=freeze_array(np.exp2(sample.values) - 1))
    elif scale != "counts":
        return False
    totals, detected_counts = data.compute_sample_totals()
    zero_fraction = 1 - np.median(detected_counts) / data.shape[0]
    return bool(np.median(totals) <= _MAX_SHALLOW_TOTAL and zero_fraction >= _MIN_SHALLOW_ZEROS)


def _has_scaled_dropouts(data: Dataset) -> bool:
    """Return whether an AnnData has centered genes, whose dropouts are ties at their minima."""
    if data.default_axis != "samples" or data.has_missing_values:
        return False
    sample = data.subsample_columns(_MAX_INSPECTED_SAMPLE_COUNT).densify()
    minima = sample.values.min(axis=1, keepdims=True)
    if np.median(minima) >= 0:
        return False
    return has_cell_sparsity(replace(sample, storage=freeze_array(sample.values - minima)))


def detect_cells_in_rows(magnitudes: Any) -> bool | None:
    """Decide the orientation from the totals, which differ far more between genes than cells.

    Parameters
    ----------
    magnitudes : ndarray or scipy.sparse matrix
        Non-negative values.

    Returns
    -------
    bool or None
        Whether the rows are the cells; `None` if the totals allow both orientations.
    """

    def compute_dispersion(axis: int) -> float:
        totals = np.ravel(magnitudes.sum(axis=axis)).astype(np.float64)
        totals = totals[np.isfinite(totals) & (totals > 0)]
        return float(np.log(totals).std()) if len(totals) else 0.0

    row_dispersion, column_dispersion = compute_dispersion(1), compute_dispersion(0)
    if column_dispersion <= max(row_dispersion, _MIN_SUSPECT_DISPERSION):
        return False
    if column_dispersion >= max(_DECISIVE_DISPERSION_RATIO * row_dispersion, _MIN_GENE_DISPERSION):
        return True
    return None


def reject_cells_in_rows(data: Dataset) -> None:
    """Raise if `data`, whose format does not fix the orientation, has the totals of a transpose."""
    if data.default_axis == "samples" or data.shape[0] < _MIN_SHALLOW_CELL_COUNT:
        return
    if not has_cell_sparsity(data):
        return
    sample = data.subsample_columns(_MAX_INSPECTED_SAMPLE_COUNT)
    if detect_cells_in_rows(sample.values if sample.sparse is None else sample.sparse.to_csr().T):
        raise InputError(
            f"{data.source or 'the matrix'} may have cells in its {data.shape[0]:,} rows and genes "
            f"in its {data.shape[1]:,} columns: the totals vary far more between the columns. If "
            "so, set `transpose: true` (--transpose). If the rows are genes, set "
            "`transpose: false` (--no-transpose)."
        )
