"""Tests k-means on matrices that are large enough for online passes, and the 16-bit search."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import genekin as gk
from genekin import kernel
from oracles import is_same_partition

ROW_COUNT, COLUMN_COUNT, K = 12_000, 63, 60
TOLERANCE = 0.02


def simulate_rows(separation, sizes=(ROW_COUNT // K,) * K, seed=0):
    rng, labels = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    centres = separation * rng.normal(size=(len(sizes), COLUMN_COUNT))
    return centres[labels] + rng.normal(size=(len(labels), COLUMN_COUNT)), labels


def fit_kmeans(x, k=K, seed=0, tolerance=TOLERANCE, **settings):
    return kernel.fit_kmeans(x, {k: seed}, tolerance=tolerance, **{"starts": 1} | settings)[k]


@pytest.mark.parametrize("spherical", [False, True])
def test_online_fit_has_nearest_labels_and_no_higher_wcss_than_lloyd(spherical):
    x = simulate_rows(0.3)[0]
    x = kernel.normalize_rows(x, centre=True) if spherical else x
    fit, lloyd = (fit_kmeans(x, tolerance=t, spherical=spherical) for t in (TOLERANCE, 0))
    costs = cdist(x, fit.centres, "sqeuclidean")
    assert_array_equal(fit.labels, costs.argmin(axis=1))
    assert fit.wcss == pytest.approx(costs.min(axis=1).sum(), rel=1e-12)
    assert fit.converged
    assert fit.iterations < lloyd.iterations
    assert fit.wcss < 1.001 * lloyd.wcss
    if spherical:
        assert_allclose(np.linalg.norm(fit.centres, axis=1), 1)


@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1e8, 1), (0, 1e-100), (0, 1e90)])
def test_separated_clusters_reach_the_exact_fixed_point(offset, scale):
    x, labels = simulate_rows(3)
    fit = fit_kmeans(x * scale + offset)
    assert is_same_partition(fit.labels, labels)
    means = [x[fit.labels == c].mean(axis=0) for c in range(K)]
    assert_allclose((fit.centres - offset) / scale, means, atol=1e-7)


@pytest.mark.parametrize("seed", range(3))
def test_clusters_too_small_for_the_seeding_sample_are_found(seed):
    x, labels = simulate_rows(5, [240] * 50 + [3] * 10, seed)
    assert is_same_partition(fit_kmeans(x, seed=seed).labels, labels)


def test_result_ignores_thread_count_and_row_order():
    x = simulate_rows(0.3)[0]
    order = np.random.default_rng(0).permutation(len(x))
    first = gk.cluster(x, "kmeans", k=K, starts=3, threads=1)
    second = gk.cluster(x[order], "kmeans", k=K, starts=3, threads=3)
    assert_array_equal(first.labels[order], second.labels)
    assert_array_equal(first.centres, second.centres)


def test_more_starts_lower_the_wcss():
    x = simulate_rows(0.3)[0]
    gains = [fit_kmeans(x, seed=s).wcss - fit_kmeans(x, seed=s, starts=4).wcss for s in range(3)]
    assert min(gains) >= 0
    assert max(gains) > 0


@pytest.mark.parametrize("obstacle", ["missing values", "an extreme outlier", "few rows"])
def test_lloyd_runs_where_online_passes_do_not_apply(obstacle):
    x = simulate_rows(3)[0]
    x = x[::2] if obstacle == "few rows" else x
    x[0, 0] = {"missing values": np.nan, "an extreme outlier": 1e5}.get(obstacle, 0)
    assert_array_equal(fit_kmeans(x).centres, fit_kmeans(x, tolerance=0).centres)


def test_duplicate_rows_leave_no_cluster_empty():
    x = simulate_rows(1)[0]
    x[100:] = 0
    assert np.bincount(fit_kmeans(x).labels, minlength=K).all()
    x[K - 2 :] = 0
    assert fit_kmeans(x) is None


def test_iteration_limit_is_reported_and_labels_are_nearest():
    x = simulate_rows(0.3)[0]
    fit = fit_kmeans(x, max_iterations=2)
    assert (fit.iterations, fit.converged) == (2, False)
    assert_array_equal(fit.labels, cdist(x, fit.centres).argmin(axis=1))


@pytest.mark.parametrize("column_count", [1, 2, 7, 50, 301])
@pytest.mark.parametrize("k", [1, 3, 17, 100])
def test_nearest_centres_are_exact_near_bisectors(column_count, k):
    rng = np.random.default_rng(column_count + k)
    centres = rng.normal(size=(k, column_count))
    first, second = centres[rng.integers(k, size=(2, 2000))]
    offsets = rng.normal(size=(2000, 1)) * 10 ** rng.uniform(-9, 3, (2000, 1))
    x = (first + second) / 2 + offsets * (first - second)
    distances = cdist(x, centres, "sqeuclidean")
    chosen = distances[np.arange(len(x)), kernel.find_nearest_centres(x, centres)]
    assert_allclose(chosen, distances.min(axis=1), rtol=1e-13)


# With this tolerance, the sample has its minimum size of 50,000 rows.
LARGE_ROW_COUNT, LARGE_K = 210_000, 20


def simulate_large_rows(separation, rare_size=0, seed=0):
    rng, labels = np.random.default_rng(seed), np.arange(LARGE_ROW_COUNT) % (LARGE_K - 1)
    labels[:rare_size] = LARGE_K - 1
    centres = separation * rng.normal(size=(LARGE_K, 8))
    centres[-1] += 500
    return centres[labels] + rng.normal(size=(LARGE_ROW_COUNT, 8)), labels


@pytest.mark.parametrize("starts", [1, 2])
def test_sampled_fit_has_nearest_labels_and_ignores_threads_and_row_order(starts):
    x = simulate_large_rows(1)[0]
    order = np.random.default_rng(0).permutation(len(x))
    first = gk.cluster(x, "kmeans", k=LARGE_K, starts=starts, threads=1)
    second = gk.cluster(x[order], "kmeans", k=LARGE_K, starts=starts, threads=3)
    assert_array_equal(first.labels[order], second.labels)
    assert_array_equal(first.centres, second.centres)
    assert first.wcss == second.wcss
    costs = cdist(x, first.centres, "sqeuclidean")
    assert_array_equal(first.labels - 1, costs.argmin(axis=1))
    assert first.wcss == pytest.approx(costs.min(axis=1).sum(), rel=1e-12)
    means_wcss = ((x - first.profiles.to_numpy()[first.labels - 1]) ** 2).sum()
    assert first.wcss < (1 + TOLERANCE / 10) * means_wcss


@pytest.mark.parametrize("rare_size", [1, 3, 40])
def test_clusters_too_small_for_the_training_sample_get_their_exact_mean(rare_size):
    x, labels = simulate_large_rows(1, rare_size)
    # The sample has every fourth or fifth row from the first, so it lacks the rows 1 to 3.
    x, labels = np.roll(x, 1, axis=0), np.roll(labels, 1)
    fit, is_rare = fit_kmeans(x, LARGE_K), labels == LARGE_K - 1
    assert_array_equal(fit.labels == fit.labels[1], is_rare)
    assert_allclose(fit.centres[fit.labels[1]], x[is_rare].mean(axis=0), rtol=1e-12)


def test_values_outside_the_training_sample_are_checked():
    x = simulate_large_rows(5)[0]
    x[1, 0] = np.nan
    fit, lloyd = (fit_kmeans(x, LARGE_K, tolerance=t, max_iterations=3) for t in (TOLERANCE, 0))
    assert_array_equal(fit.centres, lloyd.centres)
    x[1, 0] = np.inf
    with pytest.raises(gk.InputError, match="infinite"):
        fit_kmeans(x, LARGE_K)
