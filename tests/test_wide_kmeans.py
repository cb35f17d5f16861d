"""Tests k-means on matrices with many more columns than rows."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import genekin as gk


def compute_wcss(x, labels):
    return sum(((x[labels == c] - x[labels == c].mean(axis=0)) ** 2).sum() for c in set(labels))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("offset", [0, 1e6])
def test_wide_fit_reaches_the_enumerated_optimum(seed, offset):
    x = np.random.default_rng(seed).normal(size=(9, 600)) + offset
    x[1], x[2] = x[0], offset
    labellings = (np.array([0, *rest]) for rest in itertools.product(range(2), repeat=8))
    expected = min(compute_wcss(x, labels) for labels in labellings)
    result = gk.cluster(x, "kmeans", k=2, starts=30)
    assert_allclose([result.wcss, compute_wcss(x, result.labels)], expected, rtol=1e-9)
    assert_allclose(result.centres[0], x[result.labels == 1].mean(axis=0))


def test_wide_fit_is_independent_of_row_order_and_other_k():
    rng = np.random.default_rng(0)
    x, order = rng.normal(size=(60, 500)), rng.permutation(60)
    labels = gk.cluster(x, "kmeans", k=4).labels
    assert_array_equal(gk.cluster(x, "kmeans", k=[3, 4, 5]).at(4).labels, labels)
    assert gk.score(gk.cluster(x[order], "kmeans", k=4).labels, labels[order])["adjusted_rand"] == 1


@pytest.mark.parametrize("scale", [1e-80, 1, 1e80])
def test_wide_fit_counts_the_distinct_rows(scale):
    x = scale * np.random.default_rng(0).normal(size=(3, 500))[np.arange(12) % 3]
    assert gk.score(gk.cluster(x, "kmeans", k=3).labels, np.arange(12) % 3)["adjusted_rand"] == 1
    with pytest.raises(gk.InputError, match="distinct rows"):
        gk.cluster(x, "kmeans", k=4)


def test_wide_fit_separates_groups_beside_a_distant_outlier():
    rng, classes = np.random.default_rng(0), np.append(np.arange(40) % 4, 4)
    x = rng.normal(size=(5, 800))[classes] + rng.normal(size=(41, 800))
    x[-1] *= 1e9
    assert gk.score(gk.cluster(x, "kmeans", k=5).labels, classes)["adjusted_rand"] == 1
