"""The verdict on discrete values, repeated rows, and counts of marker genes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

import genekin as gk
from discrete_accuracy import NOISE_SIMULATORS, cluster_values, simulate_clusters, simulate_markers
from genekin.plugin import infer_scale


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("steps", [[], ["standardize"]])
@pytest.mark.parametrize("kind", NOISE_SIMULATORS)
def test_noise_with_duplicate_rows_has_no_clusters(kind, steps, rng):
    values = NOISE_SIMULATORS[kind](rng, (400, 4))
    assert cluster_values(values, steps).verdict.structure == "noise"


@pytest.mark.parametrize("steps", [[], ["standardize"]])
@pytest.mark.parametrize("kind", ["rounded", "log counts", "repeated"])
def test_clusters_with_duplicate_rows_are_recovered(kind, steps, rng):
    values, classes = simulate_clusters(rng, kind, (400, 4))
    result = cluster_values(values, steps)
    assert result.k == 4
    assert adjusted_rand_score(classes, result.labels) > 0.99


@pytest.mark.parametrize("pattern_count", [3, 15])
def test_copies_of_exact_patterns_are_clusters(pattern_count, rng):
    patterns = rng.normal(size=(pattern_count, 5)).round(1)
    classes = np.arange(300) % pattern_count
    assert adjusted_rand_score(classes, cluster_values(patterns[classes]).labels) == 1


def test_identical_rows_have_one_label_in_any_row_order(rng):
    classes = rng.integers(3, size=400)
    values = (np.arange(6) // 2 == classes[:, None]) ^ (rng.random((400, 6)) < 0.1)
    result, order = cluster_values(values), rng.permutation(400)
    codes = values @ 2 ** np.arange(6)
    assert result.k > 1
    assert len(set(zip(codes, result.labels, strict=True))) == len(set(codes))
    assert_array_equal(cluster_values(values[order]).labels, result.labels[order])


def test_separate_clusters_of_overlapping_parts_are_distinct(rng):
    classes = np.arange(900) % 3
    offsets = 3 * np.array([[0, 0], [1, 0], [0, 1], [1, 1]])[rng.integers(4, size=900)]
    values = rng.normal(40 * np.array([[0, 0], [1, 0.3], [0.4, 1]])[classes] + offsets)
    result = cluster_values(values)
    assert (result.verdict.structure, result.k) == ("distinct", 3)


@pytest.mark.parametrize("replicate_count", [1, 2])
def test_marker_genes_are_clustered_by_tissue(replicate_count, rng):
    counts, sheet, classes = simulate_markers(rng, 6, replicate_count, 30, 400)
    result = gk.auto(counts, samples=sheet)
    assert result.k == 6
    assert result.used.mean() > 0.9
    assert adjusted_rand_score(classes[result.used], result.labels[result.used]) > 0.95


def test_zeros_of_marker_genes_are_counts(rng):
    is_high = np.arange(4) == rng.integers(4, size=(1000, 1))
    counts = rng.poisson(np.where(is_high, rng.lognormal(4.5, 1.2, (1000, 1)), 1))
    assert infer_scale(gk.preprocess(counts)) == "counts"


def test_response_does_not_inflate_the_dispersion(rng):
    counts = simulate_markers(rng, 4, 1, 200)[0]
    assert_allclose(
        gk.preprocess(counts, "counts").values,
        gk.preprocess(counts, {"counts": {"dispersion": 0.25}}).values,
    )


def test_identical_standardized_genes_are_one_cluster():
    result = cluster_values(np.outer(np.arange(1, 9), [0, 1, 3, 2]), ["standardize"])
    assert result.k == result.verdict.k == 1
