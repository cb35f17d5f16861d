"""Remove the differences between declared batches, which would otherwise form modules."""

from dataclasses import replace

import numpy as np
import pandas as pd

from genekin.plugin import IntArray, Matrix, build_design, freeze_array
from genekin_plugins.algorithms.wgcna.settings import Wgcna

_ROUNDING_TOLERANCE = 1e-12


def get_batches(data: Matrix, settings: Wgcna) -> IntArray:
    """Return each column's batch; all 0 if none applies. Merged replicates may span batches."""
    if settings.within_batches and "group" not in data.columns.fields:
        return build_design(data.columns).batch
    return np.zeros(data.shape[1], int)


def center_within_batches(data: Matrix, settings: Wgcna) -> Matrix:
    """Subtract each gene's batch means or, for a robust metric, its batch medians."""
    batches = get_batches(data, settings)
    if not batches.any():
        return data
    groups = pd.DataFrame(data.values.T).groupby(batches)
    centres = (groups.mean() if settings.metric == "pearson" else groups.median()).to_numpy()
    centres = centres[batches].T
    residuals = np.subtract(data.values, centres, order="C")
    residuals[np.abs(residuals) <= _ROUNDING_TOLERANCE * np.abs(centres)] = 0
    return replace(data, storage=freeze_array(residuals))


def count_effective_samples(data: Matrix, settings: Wgcna) -> IntArray:
    """Return each gene's observed values, less one for each of its batches after the first."""
    batches, is_observed = get_batches(data, settings), ~np.isnan(data.values)
    batch_counts = sum(is_observed[:, batches == batch].any(axis=1) for batch in np.unique(batches))
    return np.asarray(is_observed.sum(axis=1) - batch_counts + 1)
