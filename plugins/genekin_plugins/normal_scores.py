"""Replace values by the normal quantiles of their ranks."""

import numpy as np
import pandas as pd

from genekin.plugin import Floats


def compute_normal_scores(values: Floats) -> Floats:
    """Return the normal scores within each row. Ties share their mean rank, and NaN stays NaN."""
    from scipy.special import ndtri

    ranks = pd.DataFrame(values).rank(axis=1).to_numpy()
    return np.asarray(ndtri((ranks - 0.5) / (~np.isnan(values)).sum(axis=1, keepdims=True)))
