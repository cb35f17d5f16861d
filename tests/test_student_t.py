"""Compares the E-step of Student's t components with its formulas in double precision."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp

from genekin import InputError
from genekin.kernel import compute_t_expectation


@pytest.mark.parametrize(("k", "row_count"), [(1, 1), (3, 256), (17, 701)])
def test_expectation_matches_the_formulas(k, row_count):
    rng, freedom, power = np.random.default_rng(k), 5.0, 7.5
    distances = 10 ** rng.uniform(-3, 9, (k, row_count))
    distances[0], offsets = rng.uniform(0, 50, row_count), rng.normal(size=k)
    background = rng.normal(-25, 5, row_count)
    logs = np.vstack([offsets[:, None] - power * np.log(freedom + distances), background])
    memberships = np.exp(logs - logsumexp(logs, axis=0))
    scatters = (memberships[:-1] * (freedom + distances)).sum(axis=0)
    actual = compute_t_expectation(distances, offsets, background, freedom, power)
    assert_allclose(actual.log_densities, logs, rtol=1e-6)
    assert_allclose(actual.memberships, memberships, rtol=1e-4, atol=1e-25)
    assert actual.memberships.min() > 0
    assert_allclose(actual.precisions, 2 * power * memberships[:-1].sum(axis=0) / scatters, 1e-4)
    assert actual.log_likelihood == pytest.approx(logsumexp(logs, axis=0).sum(), rel=1e-6)


def test_mismatched_shapes_are_rejected():
    with pytest.raises(InputError, match="one row for each offset"):
        compute_t_expectation(np.ones((2, 5)), np.ones(3), np.ones(5), 5, 7)
