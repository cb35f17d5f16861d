"""Recognizes the pattern of zeros that single cells have."""

import numpy as np

from genekin.data.dataset import Dataset
from genekin.runtime.arrays import IntArray

_MIN_CELL_COUNT = 50
# A ubiquitous gene is detected in this fraction of the samples.
_MIN_UBIQUITOUS_DETECTION = 0.95
# Of the detected genes, under 3% are ubiquitous in cells, and a quarter or more in bulk samples.
_MAX_UBIQUITOUS_FRACTION = 0.1
# Signed values are recognized in this many rows, without a pass over the matrix.
_NEGATIVE_PROBE_ROW_COUNT = 100
_MIN_ZERO_FRACTION = 0.3
_MAX_SAMPLED_CELL_COUNT = 2000


def has_cell_sparsity(data: Dataset) -> bool:
    """Return whether the zeros of `data` are distributed as in single cells.

    It requires at least 50 samples, no negative value and, among the detected genes, 30% zeros
    and under 10% that are detected in nearly every sample. The storage has no influence.

    Parameters
    ----------
    data : Dataset
        Counts, linear values or logs, with genes in rows.

    Returns
    -------
    bool
    """
    if data.shape[1] < _MIN_CELL_COUNT or data.components:
        return False
    sample = data.subsample_columns(_MAX_SAMPLED_CELL_COUNT)
    detected_counts: IntArray
    if sample.sparse is not None:
        detected_counts = sample.sparse.gene_moments.detected_counts
    elif (sample.values[:_NEGATIVE_PROBE_ROW_COUNT] < 0).any():
        return False
    else:
        # A missing value is no evidence of a dropout.
        detected_counts = np.count_nonzero(sample.values, axis=1)
    fractions = detected_counts[detected_counts > 0] / sample.shape[1]
    return bool(
        len(fractions)
        and 1 - fractions.mean() >= _MIN_ZERO_FRACTION
        and np.mean(fractions >= _MIN_UBIQUITOUS_DETECTION) < _MAX_UBIQUITOUS_FRACTION
        and not sample.find_outside(0, np.inf)
    )
