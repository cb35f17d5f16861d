"""`gk.score` against scikit-learn, and the per-row arrays of a fit."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn import metrics

import genekin as gk
from genekin.contract.registry import get_registry
from genekin.plugin import Algorithm, Fit
from oracles import compute_scores

ORACLES = {
    "adjusted_rand": metrics.adjusted_rand_score,
    "rand": metrics.rand_score,
    "nmi": metrics.normalized_mutual_info_score,
    "ami": metrics.adjusted_mutual_info_score,
}


def assert_matches_oracle(scores, labels, classes):
    expected = {name: oracle(classes, labels) for name, oracle in ORACLES.items()}
    assert {name: scores[name] for name in ORACLES} == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("row_count", [5, 40, 1000, 30_000])
@pytest.mark.parametrize(("class_count", "k"), [(1, 1), (1, 3), (2, 2), (3, 30), (25, 4)])
def test_scores_match_scikit_learn(row_count, class_count, k):
    rng = np.random.default_rng(row_count)
    classes = rng.choice(class_count, row_count, p=rng.dirichlet(np.ones(class_count)))
    labels = np.where(rng.random(row_count) < 0.6, classes % k, rng.integers(k, size=row_count)) - 1
    assert_matches_oracle(gk.score(labels, [f"c{c}" for c in classes]), labels, classes)


def test_missing_labels_are_singletons_and_missing_classes_are_not_scored():
    classes = ["a", "a", "a", "b", "b", "b", None, ""]
    for labels, options in [
        (["x", "x", None, np.nan, "y", "y", "x", "y"], {}),
        (pd.array([1, 1, None, None, 2, 2, 1, 2], "Int64"), {}),
        (pd.Categorical([1, 1, None, None, 2, 2, 1, 2], categories=[5, 2, 1]), {}),
        ([0, 0, -1, -1, 1, 1, 0, 1], {"unassigned": -1}),
    ]:
        assert_matches_oracle(gk.score(labels, classes, **options), [0, 0, 1, 2, 3, 3], classes[:6])
    assert gk.score([None] * 4, list("aabb"))["ami"] == 0


def test_series_are_aligned_by_index():
    classes = pd.Series(list("aabbc"), list("vwxyz"))
    assert gk.score(pd.Series([1, 2, 1, 2], list("yvxw")), classes)["ami"] == 1
    with pytest.warns(gk.GenekinWarning, match="lacks 1 of the 5 ids"):
        assert gk.score({"y": 1, "v": 2, "x": 1, "w": 2, "other": 2}, classes)["ami"] == 1


def test_result_has_the_scores_of_the_agreement_validator():
    data = gk.preprocess(gk.simulate("five_curves"), {"filter": {"top_variable": 300}})
    result = gk.cluster(data, "kmeans", k=4)
    expected = compute_scores(result, "agreement")
    assert (result.labels == 0).any() and {"nmi", "ami"} <= set(expected)
    raw = gk.simulate("five_curves")
    classes = pd.Series(raw.classes, raw.genes)
    for argument in None, classes.iloc[::-1], classes.reset_index(drop=True), list(classes):
        assert gk.score(result, argument) == pytest.approx(dict(expected))


def test_result_without_ids_is_aligned_by_position():
    result = gk.cluster([[5, 1, 0], [6, 1, 0], [0, 1, 5], [0, 2, 6]], "kmeans", k=2)
    assert gk.score(result, pd.Series(list("abab"), [0, 2, 1, 3]))["nmi"] == 1
    assert gk.score(result, dict(zip(result.ids, "aabb", strict=True)))["nmi"] == 1


@pytest.mark.parametrize(
    ("labels", "classes", "message"),
    [
        ([1, 2], [1, 2, 3], "labels has 2 rows, but classes has 3"),
        (np.ones((2, 2)), [1, 2], "one-dimensional"),
        ([[1], [2]], [1, 2], "hashable"),
        ([1, 2], None, "`classes` is required"),
        ([1, 2], ["a", None], "at least 2 rows"),
        (pd.Series([1, 2]), pd.Series([1, 2], ["a", "b"]), "share no id"),
        ({"a": 1, "b": 2}, pd.Series([1, 2, 1], list("aab")), "duplicate id 'a'"),
    ],
)
def test_invalid_arguments_are_rejected(labels, classes, message):
    with pytest.raises(gk.InputError, match=message):
        gk.score(labels, classes)


@pytest.mark.parametrize("sort_rows", [False, True])
def test_row_values_follow_their_rows(sort_rows, write_file, monkeypatch):
    def fit(data, settings, k, rng):
        row_values = {"first_value": data.values[:, 0], "embedding": data.values[:, :2]}
        return Fit(np.arange(len(data.values)) % k, row_values=row_values)

    monkeypatch.setattr("genekin.report.page.write_report", lambda *_: None)
    write_file("m.tsv", "id\ta\tb\tc\ng1\t9\t1\t2\ng2\t1\t1\t1\ng3\t3\t8\t1\ng4\t5\t0\t20\n")
    config = {
        "data": "m.tsv",
        "preprocess": [{"filter": {"top_variable": 3}}],
        "cluster": {"a": {"algorithm": "per_row", "k": 2}},
    }
    with get_registry().override_plugin(Algorithm("per_row", fit, sort_rows=sort_rows)):
        run = gk.run(config)
    for result in run["a"], gk.load("results")["a"]:
        assert_array_equal(result.first_value, [9, np.nan, 3, 5])
        assert_array_equal(result.row_values["embedding"], [[9, 1], [np.nan] * 2, [3, 8], [5, 0]])
    table = pd.read_csv("results/a/row_values.tsv", sep="\t")
    assert list(table.columns) == ["id", "first_value"] and len(table) == 4


@pytest.mark.parametrize("row_values", [{"a": [1.0]}, {"a": ["x"] * 3}, {"id": [1, 2, 3]}])
def test_invalid_row_values_are_attributed_to_the_plugin(row_values):
    plugin = Algorithm("per_row", lambda *_: Fit(np.zeros(3, int), row_values=row_values))
    with get_registry().override_plugin(plugin), pytest.raises(gk.PluginError, match="row_values"):
        gk.cluster(np.eye(3), "per_row", k=1)
