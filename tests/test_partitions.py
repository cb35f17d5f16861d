import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.cluster import KMeans

import genekin as gk
from genekin import kernel
from oracles import NA, SIX_ROWS, add_missing_values, is_same_partition, make_blobs


def test_lloyd_matches_worked_example():
    fit = kernel.fit_kmeans_from_centres(SIX_ROWS, SIX_ROWS[:2])
    assert_array_equal(fit.labels, [0, 0, 1, 0, 1, 1])
    assert_allclose(fit.centres, [[10 / 3, 11 / 3, 2], [20 / 3, 6, 8]])
    assert fit.wcss == pytest.approx(92)
    assert gk.cluster(SIX_ROWS, "kmeans", k=2, centres=SIX_ROWS[:2].tolist()).wcss == pytest.approx(
        92
    )
    assert gk.cluster(SIX_ROWS, "kmeans", k=1).wcss == pytest.approx(170.833333)


@pytest.mark.parametrize("init", ["kmeans++", "average", "ward"])
def test_every_initialization_reaches_the_worked_optimum(init):
    result = gk.cluster(SIX_ROWS, "kmeans", k=2, init=init)
    assert is_same_partition(result.labels, [0, 0, 0, 1, 1, 1])
    assert result.wcss == pytest.approx(62.666667)
    assert result.converged


@pytest.mark.parametrize("seed", range(4))
def test_kmeans_reaches_the_enumerated_optimum(seed):
    x = make_blobs(8, 2, seed)
    labellings = (np.array(labels) for labels in itertools.product(range(3), repeat=7))
    minimum = min(
        sum(((part - part.mean(axis=0)) ** 2).sum() for part in parts if len(part))
        for labels in labellings
        for parts in [[x[np.append(labels, 0) == c] for c in range(3)]]
    )
    assert gk.cluster(x, "kmeans", k=3, starts=30).wcss == pytest.approx(minimum)


@pytest.mark.parametrize(
    ("row_count", "column_count", "k"), [(300, 3, 5), (5000, 20, 37), (2100, 90, 9)]
)
def test_kmeans_equals_scikit_learn_from_the_same_centres(row_count, column_count, k):
    x = make_blobs(row_count, column_count, noise=3)
    reference = KMeans(k, init=x[:k], n_init=1, tol=0).fit(x)
    fit = kernel.fit_kmeans_from_centres(x, x[:k])
    assert_array_equal(fit.labels, reference.labels_)
    assert fit.wcss == pytest.approx(reference.inertia_)


@pytest.mark.parametrize("missing_fraction", [0, 0.2])
@pytest.mark.parametrize("rounded", [False, True])
def test_kmeans_converges_to_a_fixed_point_on_observed_values(missing_fraction, rounded):
    x = make_blobs(2500, 9, noise=2)
    x = add_missing_values(x.round() if rounded else x, missing_fraction)
    result = gk.cluster(x, "kmeans", k=7)
    centres = np.array([np.nanmean(x[result.labels == c], axis=0) for c in range(1, 8)])
    costs = np.nansum((x[:, None] - centres) ** 2, axis=2)
    assert_allclose(costs[np.arange(len(x)), result.labels - 1], costs.min(axis=1))
    assert result.wcss == pytest.approx(costs.min(axis=1).sum())


@pytest.mark.parametrize("spherical", [False, True])
def test_sum_of_squares_is_nonincreasing_with_missing_values(spherical):
    x = kernel.normalize_rows(make_blobs(400, 8, noise=3), centre=True)
    initial_centres, x = x[:6], add_missing_values(x, 0.2)
    fits = [
        kernel.fit_kmeans_from_centres(x, initial_centres, max_iterations=n, spherical=spherical)
        for n in range(1, 15)
    ]
    assert (np.diff([fit.wcss for fit in fits]) <= 1e-10).all()
    assert fits[-1].wcss < fits[0].wcss


def test_pearson_kmeans_assigns_rows_to_the_most_correlated_centre():
    rng = np.random.default_rng(0)
    x = make_blobs(500, 10, noise=2) * rng.uniform(0.1, 50, (500, 1)) + rng.normal(0, 100, (500, 1))
    labels = gk.cluster(x, "kmeans", k=5, metric="pearson").labels
    z_scores = (x - x.mean(axis=1, keepdims=True)) / x.std(axis=1, keepdims=True)
    centres = [z_scores[labels == c].mean(axis=0) for c in range(1, 6)]
    assert_array_equal(np.corrcoef(x, centres)[:500, 500:].argmax(axis=1) + 1, labels)


def test_pearson_kmeans_accepts_missing_values_and_excludes_a_constant_row():
    x = add_missing_values(make_blobs(200, 16, noise=0.5), 0.15)
    x[0] = 3
    labels = gk.cluster(x, "kmeans", k=4, metric="pearson").labels
    assert labels[0] == 0
    assert is_same_partition(labels[1:], np.arange(1, 200) % 4)


def test_small_differences_are_accurate_at_offset_1e8():
    x = 1e8 + 0.01 * make_blobs(400, 6, noise=0.3)
    without_offset, with_offset = gk.cluster(x - 1e8, "kmeans", k=4), gk.cluster(x, "kmeans", k=4)
    assert is_same_partition(with_offset.labels, np.arange(400) % 4)
    assert with_offset.wcss == pytest.approx(without_offset.wcss)


def test_an_empty_cluster_gets_the_farthest_row():
    fit = kernel.fit_kmeans_from_centres([[0.0], [1], [2], [10]], [[1.0], [500]])
    assert_array_equal(fit.labels, [0, 0, 0, 1])


def test_identical_rows_are_never_split():
    x = np.tile(SIX_ROWS[:4], (10, 1))
    with pytest.raises(gk.InputError, match="distinct rows"):
        gk.cluster(x, "kmeans", k=6)
    result = gk.cluster(x, "kmeans", k=range(3, 7))
    assert result.ks == [3, 4]
    assert is_same_partition(result.at(4).labels, np.arange(40) % 4)


def test_nonconvergence_is_reported():
    result = gk.cluster(make_blobs(500, 5, noise=5), "kmeans", k=9, max_iterations=2)
    assert not result.converged
    assert "max_iterations" in result.notes[0]


@pytest.mark.parametrize("algorithm", ["kmeans", "hierarchical", "random"])
def test_empty_row_is_excluded_and_k_is_limited_to_retained_rows(algorithm):
    x = np.vstack([SIX_ROWS, [NA] * 3])
    result = gk.cluster(x, algorithm, k=6)
    assert sorted(result.labels[:6]) == [1, 2, 3, 4, 5, 6]
    assert (result.labels[6], result.reasons[6]) == (0, "no values")
    with pytest.raises(gk.InputError, match="k = 7 is more than the 6 genes"):
        gk.cluster(x, algorithm, k=7)


def test_random_labels_are_uniform_and_determined_by_the_seed():
    x = make_blobs(4000, 3)
    first, repeated, other = (gk.cluster(x, "random", k=4, seed=seed) for seed in (1, 1, 2))
    assert_allclose(first.sizes, 1000, atol=120)
    assert_array_equal(first.labels, repeated.labels)
    assert not is_same_partition(first.labels, other.labels)
