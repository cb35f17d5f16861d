"""The verdict on elongated clusters, tiny groups, gradients, and clusters among flat rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import squareform
from sklearn.metrics import adjusted_rand_score

import genekin as gk
from genekin_plugins.algorithms.verdict.checks import check_tightness
from genekin_plugins.algorithms.verdict.elongation import fit_elongated_mixture
from genekin_plugins.algorithms.verdict.mixture import SphericalModel, fit_mixture
from genekin_plugins.algorithms.verdict.space import build_space
from genekin_plugins.algorithms.verdict.splitting import split_components
from genekin_plugins.algorithms.verdict.valleys import find_bottleneck, merge_tail_clusters


@pytest.mark.parametrize(("k", "column_count"), [(3, 6), (3, 20), (8, 20)])
def test_elongated_clusters_are_counted(k, column_count):
    data = gk.simulate("blobs", k=k, samples=column_count, separation=6, layout="elongated", seed=1)
    result = gk.cluster(data, "auto")
    assert result.k == k
    assert adjusted_rand_score(data.classes, result.labels) > 0.9


@pytest.mark.parametrize(("k", "column_count", "seed"), [(3, 20, 100_091), (5, 20, 100_276)])
def test_standardized_elongated_clusters_are_not_split(k, column_count, seed):
    settings = {"k": k, "samples": column_count, "separation": 6, "layout": "elongated"}
    data = gk.simulate("blobs", seed=seed, **settings)
    result = gk.cluster(gk.preprocess(data, "standardize"), "auto")
    assert (result.verdict.structure, result.k) == ("distinct", k)


def test_crossing_clusters_are_the_parts_of_a_continuum():
    rng, classes = np.random.default_rng(0), np.arange(600) % 2
    values = rng.normal(size=(600, 6)) * (1 + 4 * np.eye(6)[classes]) + 4 * np.eye(6)[1 - classes]
    result = gk.cluster(values @ np.linalg.qr(rng.normal(size=(6, 6)))[0], "auto")
    assert (result.verdict.structure, result.k) == ("continuum", 2)
    assert adjusted_rand_score(classes, result.labels) > 0.6


def test_the_bottleneck_is_the_last_merge_of_single_linkage():
    condensed = np.random.default_rng(0).random(45)
    expected = 1 - linkage(1 - condensed, "single")[-1, 2]
    assert find_bottleneck(squareform(condensed)) == pytest.approx(expected)


@pytest.mark.parametrize("seed", [100_330, 200_400])
def test_a_ring_is_a_continuum(seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(600, 6))
    values += 3 * np.sin(2 * np.pi * (rng.random((600, 1)) + np.arange(6) / 6))
    assert gk.cluster(values, "auto").verdict.structure == "continuum"


@pytest.mark.parametrize(("distance", "expected"), [(3.3, "borderline"), (10, "clear")])
def test_one_overlapping_pair_makes_the_verdict_borderline(distance, expected):
    rng, centres = np.random.default_rng(0), 12 * np.eye(8)[:6]
    centres[5] = centres[4] + distance * np.eye(8)[5]
    values = centres[np.arange(900) % 6] + rng.normal(size=(900, 8))
    verdict = gk.cluster(values, "auto").verdict
    assert (verdict.structure, verdict.k, verdict.sure) == ("distinct", 6, expected)


def test_an_elongated_component_has_the_sample_covariance():
    rng = np.random.default_rng(0)
    space = build_space(rng.normal(size=(2000, 5)) * [4, 1, 1, 1, 1], rng)
    spherical = fit_mixture(space, 20, 0)
    mixture, shapes = fit_elongated_mixture(space, spherical)
    assert (spherical.component_count > 2, mixture.component_count) == (True, 1)
    actual, expected = shapes.compute_covariance(0), np.cov(space.points.T)
    assert_allclose(actual, expected, rtol=0.1, atol=0.15 * expected.diagonal().min())


@pytest.mark.parametrize(("offset", "expected"), [(3, [0, 0]), (8, [0, 1])])
def test_a_tiny_group_is_absorbed_only_within_the_tail_of_a_cluster(offset, expected):
    rng, labels = np.random.default_rng(0), np.repeat([0, 1], [300, 5])
    points = rng.normal(size=(305, 6))
    points[300:] = 0.3 * points[300:] + offset * np.eye(6)[0]
    assert_array_equal(merge_tail_clusters(points, labels), expected)


def test_a_tiny_tight_distant_group_is_a_cluster():
    rng, classes = np.random.default_rng(0), np.repeat(range(3), [300, 300, 5])
    result = gk.cluster(10 * np.eye(8)[classes] + rng.normal(size=(605, 8)), "auto")
    assert adjusted_rand_score(classes, result.labels) == 1


@pytest.mark.slow
@pytest.mark.parametrize("seed", [4, 10])
def test_false_positives_form_no_condition_response(seed):
    result = gk.auto(gk.simulate("time_course", genes=4000, seed=seed))
    verdict = result.related["condition_response"].verdict
    assert (verdict.structure, verdict.k) == ("distinct", 5)


def test_tightness_rejects_the_best_cut_of_a_gradient_but_not_two_clusters():
    rng, passed_count = np.random.default_rng(0), 0
    for _ in range(30):
        points = rng.random((200, 1))
        labels = gk.kernel.fit_kmeans(points, {2: 0})[2].labels
        passed_count += check_tightness(points, labels, rng).passed
    assert passed_count <= 2
    labels = np.arange(200) % 2
    assert check_tightness((5 * labels + rng.normal(size=200))[:, None], labels, rng).passed


def test_clusters_in_all_directions_among_flat_rows_are_not_noise():
    data = gk.simulate("blobs", k=12, samples=6, separation=6, flat=0.5, seed=100_170)
    result = gk.cluster(gk.preprocess(data, "standardize"), "auto")
    assert result.verdict.structure == "distinct"
    # At 25 rows a cluster, BIC cannot tell the closest pairs from single clusters.
    assert result.k == 12 or (result.verdict.sure == "borderline" and abs(result.k - 12) == 1)


def test_raw_clusters_in_all_directions_are_not_noise():
    data = gk.simulate("blobs", k=12, samples=6, separation=4, seed=700_028)
    assert gk.cluster(data, "auto").k == 12


@pytest.mark.parametrize(("k", "column_count", "seed"), [(3, 6, 700_167), (2, 20, 700_178)])
def test_clusters_among_flat_rows_are_distinct(k, column_count, seed):
    data = gk.simulate("blobs", k=k, samples=column_count, separation=6, flat=0.5, seed=seed)
    result = gk.cluster(gk.preprocess(data, "standardize"), "auto")
    assert (result.verdict.structure, result.k) == ("distinct", k)


def test_one_neighbour_of_a_large_cluster_does_not_decide_the_valley():
    data = gk.simulate("blobs", k=8, samples=6, separation=6, flat=0.5, seed=700_347)
    result = gk.cluster(data, "auto")
    assert (result.verdict.structure, result.k) == ("distinct", 9)


def test_standardized_heavy_tailed_noise_is_noise():
    values = np.random.default_rng(700_013).standard_t(3, (600, 20))
    assert gk.cluster(gk.preprocess(values, "standardize"), "auto").verdict.structure == "noise"


def test_a_standardized_factor_is_not_two_distinct_clusters():
    rng = np.random.default_rng(100_041)
    values = rng.normal(size=(600, 6)) + rng.normal(size=(600, 1)) @ rng.normal(size=(1, 6))
    assert gk.cluster(gk.preprocess(values, "standardize"), "auto").verdict.structure == "continuum"


@pytest.mark.parametrize("seed", [0, 1])
def test_a_ring_among_flat_rows_is_a_continuum(seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(600, 20))
    values[:300] += 3 * np.sin(2 * np.pi * (rng.random((300, 1)) + np.arange(20) / 20))
    assert gk.cluster(gk.preprocess(values, "standardize"), "auto").verdict.structure == "continuum"


def test_splitting_separates_merged_clusters_and_no_others():
    rng, classes = np.random.default_rng(0), np.repeat(range(4), [200, 20, 100, 100])
    space = build_space(6 * np.eye(6)[classes] + rng.normal(size=(420, 6)), rng)
    classes, model = classes[space.row_order], SphericalModel(space, np.dtype(float))
    memberships = (np.arange(3)[:, None] == classes // 2) + 1e-6
    merged = model.run_em(memberships, np.ones(420))
    split, rejected_gain = split_components(model, merged, 0)
    assert (merged.component_count, split.component_count) == (2, 4)
    assert adjusted_rand_score(classes, split.memberships.argmax(axis=0)) > 0.98
    assert rejected_gain < 0


def test_a_pair_without_a_valley_is_a_runner_up():
    data = gk.simulate("blobs", k=3, samples=20, separation=4, seed=700_227)
    verdict = gk.cluster(gk.preprocess(data, "standardize"), "auto").verdict
    assert (verdict.k, verdict.sure, verdict.runners_up) == (2, "borderline", [3])
