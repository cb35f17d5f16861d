"""Size factors that scale samples to equal depth."""

import numpy as np

from genekin.data.dataset import Dataset
from genekin.runtime.arrays import Floats


def compute_depth_factors(totals: Floats, depth: float | None) -> Floats:
    """Return `totals` relative to `depth`, by default their median. An empty sample gets 1."""
    if not (is_positive := totals > 0).any():
        return np.ones(len(totals))
    return np.where(is_positive, totals / (depth or np.median(totals[is_positive])), 1)


def get_target_depth(data: Dataset) -> float | None:
    """Return the total to which a step scaled the samples, or `None` if none did."""
    samples = data.get_input_axis("samples")
    totals, factors = samples.get("depth"), samples.get("size_factor")
    return None if totals is None or factors is None else float((totals / factors).max())
