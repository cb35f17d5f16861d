"""A plugin's per-cluster parameters and empty clusters, after renumbering."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import genekin as gk
from genekin.contract.registry import discover_plugins
from genekin.plugin import Algorithm, Fit

# The profiles peak in reverse order, so that labels 0, 1, 2 become clusters 3, 2, 1.
VALUES = np.repeat(np.eye(3)[::-1] * 9, 5, axis=0)
LABELS = np.repeat([0, 1, 2], 5)


@pytest.fixture
def cluster_with_fit():
    def run(fit, k):
        gk.register(Algorithm("fixed", lambda data, settings, k, rng: fit))
        return gk.cluster(VALUES, "fixed", k=k)

    yield run
    discover_plugins.cache_clear()


def test_a_symmetric_parameter_is_renumbered_along_both_axes(cluster_with_fit):
    between = np.array([[0.0, 1, 2], [1, 0, 3], [2, 3, 0]])
    result = cluster_with_fit(Fit(LABELS, parameters={"between": between}), 3)
    assert_array_equal(result.between, [[0, 3, 2], [3, 0, 1], [2, 1, 0]])


def test_cluster_axes_overrides_the_default(cluster_with_fit):
    directed = np.arange(9.0).reshape(3, 3)
    parameters = {"flow": directed, "means": directed, "symmetric": np.eye(3)}
    fit = Fit(LABELS, parameters=parameters, cluster_axes={"flow": 2, "symmetric": 1})
    result = cluster_with_fit(fit, 3)
    assert_array_equal(result.flow, directed[::-1, ::-1])
    assert_array_equal(result.means, directed[::-1])
    assert_array_equal(result.symmetric, np.eye(3)[::-1])


@pytest.mark.parametrize("seed", range(6))
def test_coincidentally_symmetric_centres_keep_their_columns(seed):
    result = gk.cluster(VALUES, "kmeans", k=3, seed=seed)
    assert_allclose(result.centres, result.profiles)


def test_an_empty_cluster_has_a_size_and_a_warning(cluster_with_fit):
    with pytest.warns(gk.GenekinWarning, match="at k = 4, 1 of the clusters is empty"):
        result = cluster_with_fit(Fit(LABELS), 4)
    assert result.sizes.tolist() == [5, 5, 5, 0]
    assert len(result.profiles) == result.k == 4
