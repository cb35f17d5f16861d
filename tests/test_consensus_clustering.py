"""Consensus clustering: against a naive oracle, on planted groups and on data without clusters."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform
from scipy.stats import zscore

import genekin as gk
from genekin import kernel
from genekin_plugins.algorithms.consensus.reference import NullModel
from genekin_plugins.algorithms.consensus.subgroups import split_separated_groups
from oracles import add_missing_values, is_same_partition, make_blobs


def run_consensus(values, **settings):
    return gk.cluster(values, "consensus_clustering", **({"resamples": 20} | settings))


def draw_correlated_gaussian(row_count, column_count, seed):
    rng = np.random.default_rng(seed)
    factors = rng.normal(size=(row_count, 3)) * [2, 1, 0.7]
    return factors @ rng.normal(size=(3, column_count)) + rng.normal(size=(row_count, column_count))


def compute_naive_consensus(draws):
    consensus = np.eye(draws.shape[1])
    for i, j in itertools.permutations(range(draws.shape[1]), 2):
        together = [labels[i] == labels[j] for labels in draws if labels[i] and labels[j]]
        consensus[i, j] = sum(together) / max(len(together), 1)
    return consensus


def compute_wcss(values, labels):
    return sum(
        ((values[labels == c] - values[labels == c].mean(0)) ** 2).sum() for c in set(labels)
    )


@pytest.mark.parametrize("by", ["kmeans", "hierarchical"])
def test_the_summaries_equal_a_naive_computation(by):
    result = run_consensus(make_blobs(30, 4, noise=2), k=3, by=by, references=0)
    draws, labels = result.draws, result.labels
    assert draws.shape == (20, 30) and ((draws > 0).sum(axis=1) == 24).all()
    expected = compute_naive_consensus(draws)
    assert_allclose(result.pairwise(), expected)
    pairs = squareform(expected, checks=False)
    assert 0 < result.pac == pytest.approx(np.mean((pairs > 0.1) & (pairs <= 0.9)))
    cdf = result.tables["consensus_cdf"]
    assert_allclose(cdf["cdf"], [np.mean(pairs <= x) for x in cdf["consensus"]])
    assert is_same_partition(
        labels, hierarchy.fcluster(hierarchy.average(1 - pairs), 3, "maxclust")
    )
    np.fill_diagonal(expected, np.nan)
    for row, cluster, value in result.tables["item_consensus"].itertuples(index=False):
        members = pd.Series(expected[int(row), labels == cluster])
        assert value == pytest.approx(members.mean(), nan_ok=True)
    for cluster, size, value in result.tables["cluster_consensus"].itertuples(index=False):
        block = pd.Series(expected[np.ix_(labels == cluster, labels == cluster)].ravel())
        assert size**2 == len(block) and value == pytest.approx(block.mean(), nan_ok=True)


def test_each_resample_is_clustered_by_the_requested_algorithm():
    values = make_blobs(30, 6, noise=2)
    by = {"algorithm": "hierarchical", "linkage": "complete"}
    for labels in run_consensus(values, k=4, by=by, metric="pearson", references=0).draws:
        tree = hierarchy.complete(pdist(values[labels > 0], "correlation"))
        assert is_same_partition(labels[labels > 0], hierarchy.fcluster(tree, 4, "maxclust"))


def test_no_single_move_improves_kmeans_on_a_subset():
    values = make_blobs(25, 3, noise=2).round()
    subsets = np.array([np.random.default_rng(seed).permutation(25)[:19] for seed in range(4)])
    fits = kernel.fit_kmeans_subsets(squareform(pdist(values)) ** 2, subsets, [1, 2, 5], seed=1)
    for subset, by_k in zip(subsets, fits, strict=True):
        for k, labels in zip([1, 2, 5], by_k, strict=True):
            assert set(np.flatnonzero(labels >= 0)) == set(subset)
            assert set(labels[subset]) == set(range(k))
            cost = compute_wcss(values[subset], labels[subset])
            for row, target in itertools.product(subset, range(k)):
                permuted = np.where(np.arange(25) == row, target, labels)
                assert compute_wcss(values[subset], permuted[subset]) > cost - 1e-9


@pytest.mark.parametrize(("k", "size"), [(2, 15), (3, 3), (5, 12)])
def test_planted_groups_of_samples_are_distinct(k, size):
    values = make_blobs(k * size, 300, k=k, noise=2.5).T
    result = gk.cluster(values, "consensus_clustering", axis="samples")
    assert (result.verdict.structure, result.verdict.k, result.k) == ("distinct", k, k)
    assert is_same_partition(result.labels, np.arange(k * size) % k)


@pytest.mark.parametrize("k", [None, "2..6"])
@pytest.mark.parametrize("sizes", [(50, 20, 10), (60, 10, 10), (40, 20, 10, 6), (70, 8)])
def test_small_groups_beside_a_large_one_are_not_merged(sizes, k):
    rng, classes = np.random.default_rng(len(sizes)), np.repeat(range(len(sizes)), sizes)
    values = rng.normal(0, 0.6, (len(sizes), 200))[classes] + rng.normal(size=(len(classes), 200))
    result = run_consensus(values, k=k)
    assert (result.verdict.structure, result.verdict.k) == ("distinct", len(sizes))
    assert is_same_partition(result.labels, classes)


@pytest.mark.parametrize("seed", [1, 2])
def test_a_gradient_beside_a_distant_group_is_one_cluster(seed):
    rng, classes = np.random.default_rng(seed), np.repeat([0, 1], [100, 50])
    values = rng.normal(size=(150, 5))
    values[:, 0] += 20 * classes
    values[:100, 1] += rng.uniform(0, 20, 100)
    result = run_consensus(values)
    assert result.verdict.structure == "distinct" and is_same_partition(result.labels, classes)


def test_a_rare_cluster_is_found_beyond_the_rows_of_the_comparison(monkeypatch):
    monkeypatch.setattr("genekin_plugins.algorithms.consensus.reference._MAX_TEST_ROWS", 40)
    values, classes = np.random.default_rng(0).normal(size=(600, 7)), np.arange(600) < 4
    values[:, 0] += 40 * classes
    result = run_consensus(values)
    assert result.verdict.structure == "distinct" and is_same_partition(result.labels, classes)


@pytest.mark.parametrize("k", [1, 3])
def test_heavy_tails_neither_create_nor_hide_clusters(k):
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(48, 200)) / np.sqrt(rng.chisquare(4, (48, 1)))
    verdict = run_consensus(rng.normal(size=(k, 200))[np.arange(48) % k] + noise).verdict
    assert (verdict.structure == "noise") == (k == 1)


@pytest.mark.parametrize(("resample_count", "label_count"), [(9, 4), (255, 1), (300, 4), (9, 200)])
def test_the_consensus_kernel_equals_a_naive_computation(resample_count, label_count):
    labels = np.random.default_rng(0).integers(-1, label_count, (resample_count, 70))
    labels[:, :2] = label_count - 1
    is_present = (labels[:, :20, None] >= 0) & (labels[:, None] >= 0)
    matches = is_present & (labels[:, :20, None] == labels[:, None])
    expected = matches.sum(axis=0) / is_present.sum(axis=0).clip(1)
    assert_array_equal(kernel.compute_consensus(labels[:, :20], labels), expected)


def test_the_search_for_subgroups_does_not_split_a_gradient():
    rng, classes = np.random.default_rng(0), np.repeat([0, 1], 60)
    values = rng.normal(size=(120, 20))
    values[:, 0] += 40 * classes
    values[:60, 1] += rng.uniform(0, 15, 60)
    assert is_same_partition(split_separated_groups(values, 0 * classes, 10, rng), classes)


@pytest.mark.parametrize(
    "settings",
    [
        {"k": "2..5", "metric": "pearson"},
        {"k": "3..5", "column_fraction": 0.8, "resamples": 8},
        {"by": {"algorithm": "cast", "threshold": 0.6}, "resamples": 5},
    ],
)
def test_planted_genes_with_missing_values_and_a_constant_row(settings):
    values = np.vstack(
        [add_missing_values(make_blobs(60, 20, noise=0.5), 0.03), np.full(20, np.nan)]
    )
    with pytest.warns(gk.GenekinWarning, match="no values"):
        result = run_consensus(values, references=19, **settings)
    assert result.k == result.verdict.k == 4 and result.labels[60] == 0
    assert is_same_partition(result.labels[:60], np.arange(60) % 4)


def test_rows_beyond_the_consensus_matrix_join_their_cluster(monkeypatch):
    monkeypatch.setattr("genekin_plugins.algorithms.consensus.MAX_MATRIX_ROWS", 30)
    monkeypatch.setattr("genekin_plugins.algorithms.consensus.resampling.MAX_MATRIX_ROWS", 30)
    monkeypatch.setattr("genekin_plugins.algorithms.consensus.matrix.MAX_MATRIX_ROWS", 30)
    monkeypatch.setattr("genekin_plugins.algorithms.consensus.reference._MAX_TEST_ROWS", 50)
    result = run_consensus(make_blobs(200, 10, noise=0.5), k="3..5")
    assert result.tree is None and result.verdict.structure == "distinct"
    assert is_same_partition(result.labels, np.arange(200) % 4)


NULL_DATA = {
    "noise": lambda seed: np.random.default_rng(seed).normal(size=(30, 200)),
    "correlated genes": lambda seed: draw_correlated_gaussian(30, 200, seed),
    "standardized": lambda seed: zscore(draw_correlated_gaussian(60, 5, seed), axis=1),
}


@pytest.mark.parametrize("name", NULL_DATA)
def test_null_data_have_no_clusters(name):
    results = [run_consensus(NULL_DATA[name](seed), seed=seed) for seed in range(10)]
    unclustered = [result for result in results if result.verdict.structure == "noise"]
    assert len(unclustered) >= 8
    assert all(result.k == 0 and not result.labels.any() for result in unclustered)
    assert unclustered[0].at(3).labels.max() == 3


@pytest.mark.parametrize("shape", [(12, 40), (50, 4)])
@pytest.mark.parametrize("distribution", ["gaussian", "uniform"])
def test_a_reference_has_the_mean_and_covariance_of_the_data(shape, distribution):
    values = 3 + draw_correlated_gaussian(*shape, seed=0)
    null = NullModel.fit(values)
    reference = null.convert_to_values(null.draw_scores(np.random.default_rng(0), distribution))
    assert_allclose(reference.mean(axis=0), values.mean(axis=0))
    assert_allclose(np.cov(reference.T), np.cov(values.T), atol=1e-9)
    assert abs(np.corrcoef(pdist(reference), pdist(values))[0, 1]) < 0.5


def test_result_is_invariant_to_threads_row_order_and_column_order():
    values = make_blobs(40, 60, noise=6)
    first = run_consensus(values, k="2..4", threads=1)
    second = run_consensus(values[::-1, ::-1], k="2..4", threads=3)
    assert_allclose(first.tables["consensus_by_k"], second.tables["consensus_by_k"])
    assert_array_equal(first.pairwise(), second.pairwise().iloc[::-1, ::-1])


def test_a_stored_result_has_the_consensus_matrix_and_its_figures(tmp_path):
    simulation = {"design": "blobs", "genes": 40, "k": 3}
    analysis = {"algorithm": "consensus_clustering", "k": "2..4", "resamples": 20}
    config = {"data": {"simulate": simulation}, "cluster": {"main": analysis}}
    result = gk.run(config, out=tmp_path / "out")["main"]
    loaded = gk.load(tmp_path / "out")["main"]
    assert loaded.verdict.summary == "3 distinct clusters."
    assert_array_equal(loaded.at(4).pairwise(), result.at(4).pairwise())
    for name in "pairwise.tsv", "pairwise.png", "consensus_clustering_cdf.png":
        assert (tmp_path / "out" / "main" / name).is_file()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"by": {"algorithm": "kmeans", "k": 3}}, "not inside `by`"),
        ({"by": "kmaens"}, "kmeans"),
        ({"references": 5}, "at least 19"),
        ({"k": 10}, "no resample of 8 genes"),
    ],
)
def test_invalid_settings_are_rejected(settings, message):
    with pytest.raises(gk.InputError, match=message):
        run_consensus(make_blobs(10, 4), **settings)


@pytest.mark.slow
@pytest.mark.parametrize(("group_count", "rare_count", "distance"), [(1, 4, 30), (2, 5, 12)])
def test_a_few_distant_rows_are_a_distinct_cluster(group_count, rare_count, distance):
    classes = np.arange(600) % group_count
    values = np.random.default_rng(0).normal(size=(600, 7))
    values[rare_count:, 1] += 8 * classes[rare_count:]
    values[:rare_count, 0] += distance
    classes[:rare_count] = group_count
    result = gk.cluster(values, "consensus_clustering", seed=0)
    assert (result.verdict.structure, result.k) == ("distinct", group_count + 1)
    assert gk.score(result.labels, classes)["adjusted_rand"] > 0.99
