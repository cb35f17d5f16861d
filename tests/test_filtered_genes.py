"""Genes that a filter excludes stay in cluster 0, and get their nearest cluster."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist
from scipy.stats import zscore

import genekin as gk
from oracles import make_blobs

pytestmark = pytest.mark.filterwarnings("ignore::genekin.GenekinWarning")

FILTER = {"filter": {"top_variable": 60}}


@pytest.fixture
def log_values():
    """60 variable genes, then 40 flat ones."""
    return 8 + make_blobs(100, 8, noise=0.3) * np.where(np.arange(100) < 60, 1, 0.05)[:, None]


@pytest.mark.parametrize(
    ("metric", "scipy_metric"), [("euclidean", "euclidean"), ("pearson", "correlation")]
)
@pytest.mark.parametrize(
    "steps", [["log2", FILTER, "standardize"], ["log2", "center", FILTER, "standardize"]]
)
def test_filtered_genes_get_the_cluster_with_the_nearest_mean(
    log_values, steps, metric, scipy_metric
):
    result = gk.cluster(
        gk.preprocess(2**log_values, *steps), "hierarchical", k="2..5", metric=metric
    )
    for k in result.ks:
        distances = cdist(
            zscore(log_values[60:], axis=1, ddof=1), result.at(k).profiles, scipy_metric
        )
        filtered = result.at(k).assignments[60:]
        assert_array_equal(filtered["nearest"], distances.argmin(axis=1) + 1)
        assert not filtered["cluster"].any() and filtered["confidence"].isna().all()


def test_genes_without_a_usable_profile_have_no_nearest_cluster(log_values):
    log_values[97, 0], log_values[98], log_values[99], log_values[3, 2] = np.nan, 8, np.nan, np.nan
    result = gk.cluster(gk.preprocess(log_values, FILTER, "impute", "standardize"), "kmeans", k=4)
    expected = np.append(result.labels[np.arange(60, 98) % 4], [0, 0])
    assert_array_equal(result.assignments["nearest"][60:], expected)


def test_a_gene_that_a_later_step_rejects_affects_no_other(log_values):
    values = 2**log_values
    values[99] = -np.arange(8)
    data = gk.preprocess(values, {"filter": {"min_variance": 1000}}, "log2", "standardize")
    nearest = gk.cluster(data, "kmeans", k=4).assignments["nearest"]
    assert nearest[60:99].all() and nearest[99] == 0


def test_the_steps_are_replayed_only_when_assignments_are_requested(log_values, monkeypatch):
    replays = []
    monkeypatch.setattr("genekin.clustering.filtered_genes.replay_without_filters", replays.append)
    result = gk.cluster(gk.preprocess(log_values, FILTER), "kmeans", k=4)
    assert result.labels.any() and result.uncertainty.size and not replays
    assert len(result.assignments) == len(result.assignments) and len(replays) == 1


def test_stored_and_loaded_results_have_the_nearest_clusters(log_values, write_file):
    write_file(
        "m.tsv",
        pd.DataFrame(log_values, columns=list("abcdefgh")).rename("g{}".format).to_csv(sep="\t"),
    )
    config = {
        "data": {"matrix": "m.tsv"},
        "preprocess": [FILTER, "standardize"],
        "cluster": {"main": {"algorithm": "kmeans", "k": 4}},
    }
    result = gk.run(config, out="out")["main"]
    expected = result.labels[np.arange(60, 100) % 4]
    loaded = gk.load("out")["main"]
    stored = pd.read_csv("out/main/assignments.tsv", sep="\t")
    for table in result.assignments, stored, loaded.assignments:
        assert_array_equal(table["nearest"][60:], expected)
    assert loaded.merge(1, 2).assignments["nearest"].all()


def test_auto_gives_flat_counts_their_nearest_cluster():
    rng, names = np.random.default_rng(0), [f"s{index}" for index in range(18)]
    log_means = np.full((300, 6), 7.0)
    log_means[:120] += make_blobs(120, 6, noise=0.05)
    counts = pd.DataFrame(rng.poisson(2 ** log_means.repeat(3, axis=1)), columns=names)
    result = gk.auto(counts, samples=pd.DataFrame({"time": np.arange(18) // 3}, names))
    filtered = result.assignments[result.reasons != ""]
    assert len(filtered) > 100 and filtered["nearest"].all() and not filtered["cluster"].any()
