import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform
from sklearn import metrics

import genekin as gk
import oracles
from genekin import kernel
from genekin.kernel import compute_pair_scores
from oracles import SIX_ROWS, add_missing_values, compute_scores, make_blobs


def test_figure_of_merit_matches_worked_example():
    expected = {
        "fom": [3.214550, 3.415650, 3.605551],
        "fom_2norm": [2.624669, 2.788867, 2.943920],
        "fom_1norm": [2.444444, 2.444444, 2.666667],
        "fom_range": [6, 6.5, 7],
        "fom_ratio": [0.733333, 1.047619, 1.333333],
    }
    result = gk.cluster(SIX_ROWS, "hierarchical", k=2)
    columns, totals = gk.validate(result, "fom", table="fom_columns"), compute_scores(result, "fom")
    for form, values in expected.items():
        assert_allclose(columns[form], values, atol=1e-6)
        assert totals[form] == pytest.approx(sum(values), abs=1e-5)


def compute_naive_fom(scored, drop_fold, folds, k):
    """Run average linkage on `drop_fold(fold)`, and score the observed values of `scored`."""
    total = 0
    for fold in folds:
        tree = hierarchy.linkage(oracles.compute_distances(drop_fold(fold), "euclidean"), "average")
        labels = hierarchy.cut_tree(tree, k)[:, 0]
        for column in fold:
            values = pd.Series(scored[:, column]).dropna()
            groups = values.groupby(labels[values.index])
            squares = ((values - groups.transform("mean")) ** 2).sum()
            total += np.sqrt(squares / (len(values) - groups.ngroups))
    return total


@pytest.mark.parametrize("steps", [[], ["standardize"], ["impute"], ["impute", "center"]])
def test_figure_of_merit_replays_the_steps_and_scores_observed_values(steps):
    x = add_missing_values(make_blobs(40, 7), 0.08)
    data = gk.preprocess(x, *steps)
    expected = compute_naive_fom(
        np.where(np.isnan(x), np.nan, data.values),
        lambda fold: gk.preprocess(np.delete(x, fold, axis=1), *steps).values,
        np.arange(7)[:, None],
        k=5,
    )
    result = gk.cluster(data, "hierarchical", k=[3, 5])
    assert compute_scores(result, "fom", 5)["fom"] == pytest.approx(expected)


def test_figure_of_merit_leaves_out_replicates_together():
    frame = pd.DataFrame(make_blobs(30, 6), columns=list("abcdef"))
    data = gk.read(frame, samples=pd.DataFrame({"condition": list("xyzxyz")}, frame.columns))
    x = data.values
    expected = compute_naive_fom(
        x, lambda fold: np.delete(x, fold, axis=1), [[0, 3], [1, 4], [2, 5]], k=3
    )
    assert compute_scores(gk.cluster(data, "hierarchical", k=3), "fom")["fom"] == pytest.approx(
        expected
    )


@pytest.mark.parametrize("seed", range(3))
def test_kmeans_does_not_beat_random_on_standardized_noise(seed):
    data = gk.preprocess(np.random.default_rng(seed).normal(size=(1000, 4)), "standardize")
    kmeans, random = (
        gk.validate(gk.cluster(data, name, k=range(2, 11)), "fom").query("measure == 'fom'")[
            "value"
        ]
        for name in ("kmeans", "random")
    )
    assert_allclose(kmeans, random, rtol=0.03)


def test_the_random_control_is_flat_at_the_columns_sd():
    x = make_blobs(300, 5)
    table = gk.validate(gk.cluster(x, "random", k=[2, 10, 50]), "fom").query("measure == 'fom'")
    assert_allclose(table["value"], x.std(axis=0, ddof=1).sum(), rtol=0.005)


@pytest.mark.parametrize(("x", "k"), [(SIX_ROWS, 6), (SIX_ROWS[:, :1], 2)])
def test_an_undefined_figure_of_merit_is_nan_with_a_reason(x, k):
    result = gk.cluster(x, "hierarchical", k=k)
    with pytest.warns(gk.GenekinWarning, match="undefined"):
        assert np.isnan(compute_scores(result, "fom")["fom"])


def test_agreement_matches_worked_example():
    table = np.array([[1, 1, 0], [1, 2, 1], [0, 0, 4]])
    classes, labels = (np.repeat(index.ravel(), table.ravel()) for index in np.indices((3, 3)))
    data = gk.read(labels[:, None].astype(float), classes=list(classes))
    expected = {"adjusted_rand": 0.312573, "rand": 0.711111, "jaccard": 7 / 20}
    expected |= {"true_positives": 7, "false_negatives": 6}
    expected |= {"false_positives": 7, "true_negatives": 25}
    expected["nmi"] = metrics.normalized_mutual_info_score(classes, labels)
    expected["ami"] = metrics.adjusted_mutual_info_score(classes, labels)
    actual = compute_scores(gk.cluster(data, "kmeans", k=3), "agreement")
    assert actual == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("row_count", [2, 50, 300_000])
def test_adjusted_rand_equals_scikit_learn_with_unassigned_rows_as_singletons(row_count):
    rng = np.random.default_rng(row_count)
    classes = rng.integers(2, size=row_count)
    labels = np.where(rng.random(row_count) < 0.7, classes, rng.integers(-1, 3, row_count))
    singleton_labels = np.where(labels < 0, 10 + np.arange(row_count), labels)
    expected = metrics.adjusted_rand_score(classes, singleton_labels)
    assert compute_pair_scores(classes, labels)["adjusted_rand"] == pytest.approx(expected)


def test_agreement_drops_and_counts_unlabelled_rows():
    result = gk.cluster(gk.read(SIX_ROWS, classes=["a", "a", None, "b", "b", "NA"]), "kmeans", k=2)
    with pytest.warns(gk.GenekinWarning, match="2 rows of 6"):
        assert compute_scores(result, "agreement")["adjusted_rand"] == 1
    with pytest.raises(gk.InputError, match="needs known classes"):
        gk.validate(gk.cluster(SIX_ROWS, "kmeans", k=2), "agreement")


def test_silhouette_matches_worked_example():
    result = gk.cluster(SIX_ROWS, "hierarchical", k=2)
    expected = [0.542271, 0.601898, 0.172003, 0.259464, 0.386670, 0.569323]
    assert_allclose(result.assignments["confidence"], expected, atol=1e-6)
    assert compute_scores(result, "silhouette")["silhouette"] == pytest.approx(0.421938, abs=1e-6)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "pearson"])
@pytest.mark.parametrize("missing_fraction", [0, 0.03])
def test_silhouette_equals_scikit_learn(metric, missing_fraction):
    x = add_missing_values(1e8 + 0.01 * make_blobs(700, 12, noise=2), missing_fraction)
    result = gk.cluster(x, "hierarchical", metric=metric, k=[2, 9, 300])
    square = squareform(gk.distances(x - 1e8, metric))
    for k in result.ks:
        expected = metrics.silhouette_score(square, result.at(k).labels, metric="precomputed")
        assert compute_scores(result, "silhouette", k)["silhouette"] == pytest.approx(expected)


def test_silhouette_statistics_support_a_reference_subset():
    x, labels, sample = make_blobs(600, 4), np.arange(600) % 3, list(range(0, 600, 7))
    actual = kernel.Distances.between(x, "euclidean").compute_silhouettes(labels, sample)
    square = squareform(gk.distances(x))
    np.fill_diagonal(square, np.nan)
    same = labels[:, None] == labels[sample]
    assert_allclose(
        actual.within_distances[0], np.nanmean(np.where(same, square[:, sample], np.nan), axis=1)
    )


def test_silhouette_of_one_cluster_is_nan_with_a_reason():
    with pytest.warns(gk.GenekinWarning, match="one cluster"):
        assert np.isnan(
            compute_scores(gk.cluster(SIX_ROWS, "kmeans", k=1), "silhouette")["silhouette"]
        )
