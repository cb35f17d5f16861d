"""`predict` on arrays, which record no preprocessing steps."""

import numpy as np
import pytest

import genekin as gk


@pytest.mark.parametrize("steps", [["log2"], ["log2", "standardize"]])
def test_predict_rejects_an_array_that_lacks_the_fitted_steps(steps):
    raw = np.random.default_rng(0).lognormal(5, 1, (200, 6))
    data = gk.preprocess(raw, *steps)
    result = gk.cluster(data, "kmeans", k=3)
    np.testing.assert_array_equal(result.predict(data.values[:20]).labels, result.labels[:20])
    with pytest.raises(gk.InputError, match=r"log2.*seem to lack"):
        result.predict(raw[:20])
