"""Dunn's index, connectivity, stability and the gap statistic."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

import genekin as gk
from genekin.plugin import Algorithm, Fit
from genekin.runtime import seeds
from oracles import SIX_ROWS, add_missing_values, compute_scores, make_blobs, read_r_reference
from test_plugins import create_plugin_module


def create_algorithm_module(fit):
    return create_plugin_module(Algorithm("mine", fit, missing=True))


def test_indices_match_worked_example():
    result = gk.cluster(SIX_ROWS, "hierarchical", k=2)
    assert compute_scores(result, "dunn") == pytest.approx({"dunn": 0.805076}, abs=1e-6)
    assert compute_scores(result, "connectivity", neighbours=2) == {"connectivity": 1}
    expected = {"apn": 0.296296, "ad": 5.146683, "adm": 2.929624}
    assert compute_scores(result, "stability", resamples=0) == pytest.approx(expected, abs=1e-6)
    assert_allclose(
        np.exp(gk.validate(result, "gap", table="gap")["log_w"]), [170.833333, 62.666667]
    )


@pytest.mark.parametrize("linkage", ["average", "complete"])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "correlation"])
def test_every_measure_equals_clvalid(linkage, metric):
    x = read_r_reference("complete")
    result = gk.cluster(
        x,
        "hierarchical",
        linkage=linkage,
        metric=metric.replace("correlation", "pearson"),
        k="2..6",
    )
    expected = read_r_reference("clvalid").query("metric == @metric and linkage == @linkage")
    assert len(expected) == 35
    for _, row in expected.iterrows():
        actual = compute_scores(result, "stability", row.k, resamples=0)
        for validator in "fom", "dunn", "connectivity", "silhouette":
            actual |= compute_scores(result, validator, row.k)
        actual["fom"] /= x.shape[1]
        assert actual[row.measure.lower()] == pytest.approx(row.value, abs=1e-10), row


@pytest.mark.parametrize("missing_fraction", [0, 0.05])
def test_internal_measures_support_ties_and_unassigned_rows(install_plugins, missing_fraction):
    install_plugins(
        create_algorithm_module(
            lambda data, settings, k, rng: Fit(np.arange(600) % 7 % (k + 1) - 1)
        )
    )
    x = add_missing_values(make_blobs(600, 8).round(), missing_fraction)
    result = gk.cluster(x, "mine", k=[2, 5])
    for k in result.ks:
        used = result.at(k).labels > 0
        labels, d = result.at(k).labels[used], squareform(gk.distances(x[used], "manhattan"))
        same = labels[:, None] == labels
        dunn = compute_scores(result, "dunn", k, metric="manhattan")["dunn"]
        assert dunn == pytest.approx(d[~same].min() / d[same].max())
        np.fill_diagonal(d, np.inf)
        is_separated = labels[d.argsort(kind="stable")[:, :10]] != labels[:, None]
        actual = compute_scores(result, "connectivity", k, metric="manhattan")["connectivity"]
        assert actual == pytest.approx((is_separated / np.arange(1, 11)).sum())


def test_undefined_scores_are_nan_with_a_reason():
    for k, validator in (1, "dunn"), (6, "dunn"), (6, "gap"):
        with pytest.warns(gk.GenekinWarning, match="undefined"):
            assert np.isnan(
                compute_scores(gk.cluster(SIX_ROWS, "hierarchical", k=k), validator)[validator]
            )
    with pytest.warns(gk.GenekinWarning, match="same k"):
        assert np.isnan(
            compute_scores(gk.cluster(SIX_ROWS, "hierarchical", height=7), "gap")["gap"]
        )


def test_stability_with_missing_values_equals_a_naive_implementation():
    x = add_missing_values(make_blobs(50, 6, noise=2), 0.06)
    result, d = gk.cluster(x, "hierarchical", linkage="complete", k=3), squareform(gk.distances(x))
    expected = []
    for column in range(6):
        refit = gk.cluster(np.delete(x, column, axis=1), "hierarchical", linkage="complete", k=3)
        for old_label, new_label in zip(result.labels, refit.labels, strict=True):
            a, b = result.labels == old_label, refit.labels == new_label
            shift = np.linalg.norm(np.nanmean(x[a], axis=0) - np.nanmean(x[b], axis=0))
            expected.append([1 - (a & b).sum() / a.sum(), d[np.ix_(a, b)].mean(), shift])
    assert_allclose(
        list(compute_scores(result, "stability", resamples=0).values()), np.mean(expected, axis=0)
    )


def test_bootstrap_jaccard_equals_a_naive_implementation():
    x = make_blobs(60, 4, noise=1.5)
    result, best = gk.cluster(x, "hierarchical", linkage="ward", k=6), []
    for resample_index in range(20):
        rows = np.unique(
            seeds.create_generator(1, "validate", "stability", resample_index).integers(60, size=60)
        )
        resampled_labels = hierarchy.fcluster(hierarchy.linkage(x[rows], "ward"), 6, "maxclust")
        sets = [set(rows[resampled_labels == c]) for c in range(1, 7)]
        original_sets = [set(rows[result.labels[rows] == c]) for c in range(1, 7)]
        best.append(
            [max(len(a & b) / len(a | b) for b in sets) if a else np.nan for a in original_sets]
        )
    table = gk.validate(result, "stability", resamples=20, table="stability_clusters")
    assert_allclose(table["jaccard"], np.nanmean(best, axis=0))
    assert_allclose(table["dissolved"], np.less_equal(best, 0.5).sum(0) / np.isfinite(best).sum(0))


def test_bootstrap_distinguishes_a_true_cluster_from_partitioned_noise():
    x = np.random.default_rng(0).normal(size=(240, 5))
    x[:40] = 0.1 * x[:40] + 9
    result = gk.cluster(x, "kmeans", k=5)
    jaccards = gk.validate(result, "stability", table="stability_clusters").set_index("cluster")[
        "jaccard"
    ]
    assert jaccards.pop(result.labels[0]) == 1 and jaccards.max() < 0.75


def test_leave_one_column_out_validators_reuse_refits(install_plugins):
    calls = itertools.count()

    def fit(data, settings, k, rng):
        next(calls)
        return Fit(np.arange(len(data.values)) % k)

    install_plugins(create_algorithm_module(fit))
    result = gk.cluster(make_blobs(30, 5), "mine", k=[2, 3])
    gk.validate(result, "fom"), gk.validate(result, "stability", resamples=0), result.k
    assert next(calls) == 2 * (1 + 5)


@pytest.mark.parametrize("missing_fraction", [0, 0.05])
@pytest.mark.parametrize("true_k", [1, 3, 4])
def test_gap_statistic_recovers_the_cluster_count(true_k, missing_fraction):
    x = add_missing_values(make_blobs(160, 6, k=true_k, noise=0.5), missing_fraction)
    assert gk.cluster(x, "kmeans", k="1..7", starts=3, choose="gap").k == true_k


def test_gap_reference_is_uniform_along_the_principal_axes():
    """Each of k equal pieces of a uniform segment of length L has the variance (L / k)^2 / 12."""
    x = np.linspace(0, 1, 2000)[:, None] ** 2 * [3, 4] + 100
    result = gk.cluster(x, "kmeans", k=[2, 3], starts=1)
    table = gk.validate(result, "gap", references=40, table="gap")
    assert_allclose(table["reference_log_w"], np.log(2000 * (5 / table["k"]) ** 2 / 12), atol=0.012)
    assert_allclose(table["gap_se"], np.sqrt(0.8 / 2000), rtol=0.35)


def test_gap_statistic_warns_when_one_cluster_is_best():
    with pytest.warns(gk.GenekinWarning, match="stop at k = 1"):
        gk.validate(
            gk.cluster(make_blobs(100, 4, k=1), "hierarchical", linkage="ward", k="2..4"), "gap"
        )
