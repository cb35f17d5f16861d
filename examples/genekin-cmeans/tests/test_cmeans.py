import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import genekin as gk
from genekin.testing import check_plugin, example_data

DATA = gk.preprocess(example_data(), "log2", "standardize")


def test_plugin_conforms_to_contract():
    check_plugin("cmeans")


@pytest.mark.parametrize("m", [1.25, 2, 3])
def test_fit_satisfies_bezdek_equations(m):
    result, rows = gk.cluster(DATA, "cmeans", k=3, m=m), DATA.values
    distances = [[math.dist(row, centre) for centre in result.centres] for row in rows]
    expected_memberships = [
        [1 / sum((d / other) ** (2 / (m - 1)) for other in row) for d in row] for row in distances
    ]
    assert_allclose(result.memberships, expected_memberships)
    expected_centres = [
        np.average(rows, axis=0, weights=column**m) for column in result.memberships.T
    ]
    assert_allclose(result.centres, expected_centres, atol=1e-4)
    assert len(set(zip(result.labels, DATA.classes, strict=True))) == 3


def test_default_fuzzifier_finds_no_clusters_in_noise():
    noise = gk.preprocess(np.random.default_rng(0).normal(size=(1000, 10)), "standardize")
    assert gk.cluster(noise, "cmeans", k=4).memberships.max() < 0.35
    assert gk.cluster(noise, "cmeans", k=4, m=1.1).memberships.max() > 0.9


def test_row_at_centre_has_membership_one_and_equidistant_row_is_unassigned():
    result = gk.cluster([[0, 0], [0, 0], [4, 0], [4, 0]], "cmeans", k=2, core=0.6)
    assert result.memberships.max(axis=1).tolist() == [1, 1, 1, 1]
    assert result.predict([[2, 1], [4, 0]]).labels.tolist() == [0, result.labels[2]]
