import numpy as np
import pytest
from numpy.testing import assert_equal
from scipy.spatial.distance import squareform

import genekin as gk
import oracles
from genekin import kernel
from oracles import FOUR_GENES, add_missing_values, is_same_partition, make_blobs


def run_naive_cast(similarities, threshold):
    labels, is_unassigned = np.full(len(similarities), -1), np.ones(len(similarities), bool)
    while is_unassigned.any():
        is_member = np.zeros(len(similarities), bool)
        is_member[
            np.where(
                is_unassigned, (similarities[:, is_unassigned] >= threshold).sum(axis=1), -1
            ).argmax()
        ] = True
        previous = None
        while not np.array_equal(previous, is_member):
            previous = is_member.copy()
            while (
                a := np.where(is_unassigned & ~is_member, similarities @ is_member, -np.inf)
            ).max() >= threshold * sum(is_member):
                is_member[a.argmax()] = True
            while (
                a := np.where(is_member, similarities @ is_member, np.inf)
            ).min() < threshold * sum(is_member):
                is_member[a.argmin()] = False
        labels[is_member], is_unassigned = labels.max() + 1, is_unassigned & ~is_member
    return labels


def clean_naively(similarities, labels):
    labels = labels.copy()
    for _ in range(100):
        previous = labels.copy()
        for row, current_label in enumerate(previous):
            sums, sizes = np.bincount(labels, similarities[row]), np.bincount(labels)
            if sizes[current_label] > 1:
                sums[current_label], sizes[current_label] = (
                    sums[current_label] - similarities[row, row],
                    sizes[current_label] - 1,
                )
                means = sums / sizes
                labels[row] = (
                    means.argmax() if means.max() > means[current_label] + 1e-12 else current_label
                )
        if np.array_equal(previous, labels):
            break
    return labels


def test_worked_example_from_similarities():
    distances = kernel.Distances.from_condensed(1 - np.array([9, 6, 1, 1, 8, 7, 7, 9, 9, 9]) / 10)
    labels, converged = distances.fit_cast(1 - 0.55, max_clusters=5)
    assert converged and labels.tolist() == [1, 0, 0, 0, 0]
    assert distances.refine_labels(labels)[0].tolist() == [1, 1, 0, 0, 0]
    assert distances.fit_cast(1 - 0.55, max_clusters=1) is None


@pytest.mark.parametrize(
    ("threshold", "expected"),
    [(-0.5, [0, 0, 0, 0]), (0.05, [0, 0, 1, 1]), (0.5, [0, 1, 2, 2]), (0.8, [0, 1, 2, 3])],
)
def test_worked_example_from_profiles(threshold, expected):
    assert is_same_partition(
        gk.cluster(FOUR_GENES, "cast", threshold=threshold, clean=False).labels, expected
    )


@pytest.mark.parametrize("threshold", [0.05, 0.45, 0.75])
@pytest.mark.parametrize(
    ("metric", "missing_fraction"),
    [("pearson", 0), ("pearson", 0.03), ("abs_cosine", 0), ("euclidean", 0)],
)
def test_equals_a_naive_cast(metric, missing_fraction, threshold):
    x = oracles.sort_canonically(
        add_missing_values(make_blobs(330, 11, k=6, noise=2), missing_fraction)
    )
    d = squareform(gk.distances(x, metric))
    similarities = 1 - (d / d.max() if metric == "euclidean" else d)
    uncleaned = run_naive_cast(similarities, threshold)
    for clean, expected in (False, uncleaned), (True, clean_naively(similarities, uncleaned)):
        result = gk.cluster(x, "cast", metric=metric, threshold=threshold, clean=clean)
        assert is_same_partition(result.labels, expected)
        assert result.k == uncleaned.max() + 1


@pytest.mark.parametrize("threshold", [0.2, 0.6, 0.85])
def test_quantized_path_equals_stored_distances_at_any_thread_count(threshold):
    """This row count triggers parallel execution, candidate removal and cache eviction."""
    x = make_blobs(3100, 101, k=9, noise=0.6)[:, : 101 if threshold > 0.8 else 12]
    x[::7] = np.random.default_rng(0).normal(size=x[::7].shape)
    x = oracles.sort_canonically(x)
    stored_distances = kernel.Distances.from_condensed(gk.distances(x, "pearson"))
    expected = stored_distances.refine_labels(stored_distances.fit_cast(1 - threshold, len(x))[0])[
        0
    ]
    for threads in 1, 3:
        result = gk.cluster(x, "cast", threshold=threshold, threads=threads)
        assert is_same_partition(result.labels, expected)


def test_proportional_rows_cocluster_at_the_maximum_threshold():
    x = make_blobs(5, 8).repeat(30, axis=0) * np.linspace(1, 2, 150)[:, None]
    assert is_same_partition(gk.cluster(x, "cast", threshold=1).labels, np.arange(150) // 30)


@pytest.mark.parametrize("metric", ["pearson", "euclidean"])
def test_requested_k_reports_a_threshold_that_reproduces_the_labels(metric):
    x = make_blobs(200, 10, k=5, noise=1.5)
    result = gk.cluster(x, "cast", metric=metric, k=[1, 3, 5, 12])
    for k in 1, 3, 5, 12:
        repeated = gk.cluster(x, "cast", metric=metric, threshold=result.at(k).threshold)
        assert result.at(k).exact and repeated.k == k
        assert_equal(repeated.labels, result.at(k).labels)


def test_unattainable_k_warns_and_returns_the_nearest_k():
    x = np.eye(4)[np.arange(20) % 4]
    with pytest.warns(gk.GenekinWarning, match="k = 6 cannot be fitted by this method"):
        result = gk.cluster(x, "cast", k=6)
    assert (result.k, result.labels.max(), result.exact) == (4, 4, False)
    assert len(gk.validate(result, "fom").query("k == 4")) == 5


def test_rows_with_undefined_correlation_are_excluded():
    x = make_blobs(30, 8)
    x[0], x[1, :4], x[2, 4:] = 1, oracles.NA, oracles.NA
    for settings in {"k": 4}, {"threshold": 0.5}:
        assert np.flatnonzero(gk.cluster(x, "cast", **settings).labels == 0).tolist() == [0, 2]


@pytest.mark.parametrize("seed", [7, 16])
def test_a_requested_k_prefers_a_threshold_without_near_empty_clusters(seed, monkeypatch):
    x = make_blobs(200, 8, seed, k=6)
    result = gk.cluster(x, "cast", k=6)
    assert result.exact and result.sizes.min() >= 10
    assert_equal(gk.cluster(x, "cast", threshold=result.threshold).labels, result.labels)
    monkeypatch.setattr("genekin_plugins.algorithms.cast._MAX_STEPS", 0)
    assert gk.cluster(x, "cast", k=6).sizes.min() <= 3
