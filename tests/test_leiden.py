"""Tests the algorithm `leiden` through the public API."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import genekin as gk
from genekin import kernel
from oracles import is_same_partition


def generate_blobs(row_count=600, cluster_count=4, separation=3, column_count=12):
    rng = np.random.default_rng(0)
    classes = np.arange(row_count) % cluster_count
    centres = separation * rng.normal(size=(cluster_count, column_count))
    return centres[classes] + rng.normal(size=(row_count, column_count)), classes


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "pearson", "spearman", "precomputed"])
@pytest.mark.parametrize("k", [None, 4])
def test_separated_clusters_are_recovered(metric, k):
    values, classes = generate_blobs(300)
    data = cdist(values, values) if metric == "precomputed" else values
    assert is_same_partition(gk.cluster(data, "leiden", k=k, metric=metric).labels, classes)


def test_few_samples_are_clustered():
    values, classes = generate_blobs(12, 3, column_count=500)
    assert is_same_partition(gk.cluster(values.T, "leiden", axis="samples").labels, classes)


def test_default_resolution_does_not_split_one_gaussian():
    values, _ = generate_blobs(2000, 1, column_count=20)
    assert gk.cluster(values, "leiden").k == 1
    assert gk.cluster(values, "leiden", resolution=1.5).k > 3


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "precomputed"])
@pytest.mark.parametrize(("cluster_count", "column_count"), [(1, 2), (1, 4), (3, 2)])
def test_default_merges_the_parts_of_a_cluster(cluster_count, column_count, metric):
    values, classes = generate_blobs(900, cluster_count, 0, column_count)
    values[:, 0] += 12 * classes
    data = cdist(values, values) if metric == "precomputed" else values
    assert is_same_partition(gk.cluster(data, "leiden", metric=metric).labels, classes)
    assert gk.cluster(data, "leiden", metric=metric, resolution=0.3).k > cluster_count


def test_default_does_not_chain_touching_clusters():
    values, classes = generate_blobs(3000, 4, 0, 2)
    values += 4.5 * np.column_stack([classes % 2, classes // 2])
    result = gk.cluster(values, "leiden")
    assert result.k == 4 and gk.score(result, classes)["adjusted_rand"] > 0.75


@pytest.mark.parametrize("separation", [0, 1, 5])
def test_each_k_is_reached_with_one_neighbor_search(separation, monkeypatch):
    calls, find_neighbors = [], kernel.find_neighbors

    def record_call(*arguments, **options):
        calls.append(arguments)
        return find_neighbors(*arguments, **options)

    monkeypatch.setattr(kernel, "find_neighbors", record_call)
    ks = [*range(1, 13), 40, 299, 300]
    result = gk.cluster(generate_blobs(300, separation=separation)[0], "leiden", k=ks)
    assert [len(set(result.at(k).labels)) for k in ks] == ks
    assert len(calls) == 1


def test_nearest_components_are_joined_below_their_count():
    classes = np.arange(240) % 4
    noise = np.random.default_rng(0).normal(size=(240, 10))
    result = gk.cluster(noise + np.array([0, 100, 10, 110])[classes, None], "leiden", k=2)
    assert is_same_partition(result.labels, classes % 2)
    assert "4 disconnected components" in " ".join(result.notes)


def test_identical_rows_share_a_cluster():
    values = np.repeat(generate_blobs(20)[0], 5, axis=0)
    for options in ({"k": 13}, {"resolution": 1000}):
        assert (np.ptp(gk.cluster(values, "leiden", **options).labels.reshape(20, 5), 1) == 0).all()
    with pytest.raises(gk.InputError, match="distinct"):
        gk.cluster(values, "leiden", k=21)


def test_incomparable_row_is_excluded():
    values, classes = generate_blobs(200)
    values[0, 1:], values[1:, 0] = np.nan, np.nan
    labels = gk.cluster(values, "leiden").labels
    assert labels[0] <= 0
    assert is_same_partition(labels[1:], classes[1:])


def test_confidence_is_low_at_the_boundary():
    values = np.random.default_rng(0).normal(size=(800, 4))
    values[:, 0] += np.tile([-2, 2], 400)
    confidence = gk.cluster(values, "leiden", k=2).assignments["confidence"].to_numpy()
    margins = np.abs(values[:, 0])
    assert confidence[margins < 0.3].mean() < 0.9 < 0.99 < confidence[margins > 2].mean()


def test_new_rows_follow_a_non_convex_cluster():
    rng, classes = np.random.default_rng(0), np.arange(1400) % 2
    angles = rng.uniform(0, 2 * np.pi, 1400)
    radii = 1 + 2 * classes + rng.normal(0, 0.1, 1400)
    values = radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
    result = gk.cluster(values[:1000], "leiden", k=2)
    labels = np.append(result.labels, result.predict(values[1000:]).labels)
    assert is_same_partition(labels, classes)


def test_k_and_resolution_are_exclusive():
    with pytest.raises(gk.InputError, match="resolution"):
        gk.cluster(generate_blobs(40)[0], "leiden", k=2, resolution=1)


@pytest.mark.parametrize("seed", range(2))
def test_concentric_rings_are_one_cluster_each_by_default(seed):
    rng, classes = np.random.default_rng(seed), np.arange(1200) % 2
    positions = (10 + 15 * classes) * np.exp(2j * np.pi * rng.random(len(classes)))
    labels = gk.cluster(rng.normal(np.c_[positions.real, positions.imag]), "leiden").labels
    assert gk.score(labels, classes)["adjusted_rand"] == 1
