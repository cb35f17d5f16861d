import pickle
from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn import cluster, mixture
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import genekin as gk
from genekin.contract.declarations import Algorithm
from genekin.contract.registry import get_registry
from genekin.estimators import Clusterer
from test_edge_cases import SETTINGS

TRUTH = np.arange(150) % 3
X = np.random.default_rng(0).normal(8 * np.eye(3, 4)[TRUTH])

CHECKS_THAT_SET_K = {
    "check_clustering",
    "check_dont_overwrite_parameters",
    "check_fit2d_predict1d",
    "check_methods_sample_order_invariance",
    "check_methods_subset_invariance",
}
# docs/python.md gives the reason for each.
EXCEPTIONS = dict.fromkeys(
    ["bayesian_plaid", "crc", "factor_layers", "ica", "plaid"], CHECKS_THAT_SET_K
) | {
    "gaussian_mixture": {"check_estimator_sparse_array", "check_estimator_sparse_matrix"},
    "random": {"check_clustering"},
    "two_way": {"check_clustering"},
}
UNCHECKED = {"differential", "merge", "responsive_genes", "split", "stepminer", "wgcna"}


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted({*get_registry().list_names(Algorithm)} - UNCHECKED))
def test_clusterer_passes_check_estimator(name):
    settings = {"metric": "euclidean"} if name == "cast" else SETTINGS.get(name, [{}])[0]
    checks = check_estimator(Clusterer(name, **settings), on_fail=None, on_skip=None)
    failed = {
        check["check_name"]: check["exception"] for check in checks if check["status"] == "failed"
    }
    assert set(failed) <= EXCEPTIONS.get(name, set()), failed
    assert len(checks) > 35


def test_stepminer_is_a_picklable_estimator():
    rows = np.random.default_rng(0).normal(np.repeat([[0, 9], [9, 0]] * 5, 4, axis=1))
    labels = pickle.loads(pickle.dumps(Clusterer("stepminer").fit(rows))).labels_
    assert adjusted_rand_score([0, 1] * 5, labels) == 1


def test_clusterer_works_in_a_pipeline_and_a_grid_search():
    clusterer = Clusterer("gaussian_mixture", models="VVV")
    pipeline = make_pipeline(StandardScaler(), PCA(2), clusterer)
    labels = pipeline.fit_predict(X)
    assert (adjusted_rand_score(TRUTH, labels), set(labels)) == (1, {0, 1, 2})
    unpickled = pickle.loads(pickle.dumps(pipeline))
    assert_array_equal(unpickled.predict(X[::-1]), labels[::-1])
    assert_array_equal(unpickled.predict_proba(X).argmax(axis=1), labels)
    assert_allclose(unpickled.predict_proba(X).sum(axis=1), 1)

    grid = {"clusterer__n_clusters": [2, 3, 6], "clusterer__models": [["EII"], ["VVV"]]}
    search = GridSearchCV(pipeline, grid, scoring="adjusted_rand_score", cv=2).fit(X, TRUTH)
    assert search.best_params_["clusterer__n_clusters"] == 3


def test_an_estimator_has_only_the_methods_of_its_algorithm():
    def check_prediction_methods(name):
        return [hasattr(Clusterer(name), method) for method in ("predict", "predict_proba")]

    assert check_prediction_methods("hierarchical") == [False, False]
    assert check_prediction_methods("kmeans") == [True, False]
    assert check_prediction_methods("gaussian_mixture") == [True, True]


@pytest.mark.parametrize(
    ("name", "metric"),
    [*product(["kmeans", "som"], ["euclidean", "pearson"]), ("kmedians", None)],
)
def test_predict_assigns_the_nearest_centre(name, metric):
    fitted = Clusterer(name, 4, **{"metric": metric} if metric else {}).fit(X)
    new_rows = np.random.default_rng(1).normal(2, 4, (300, 4))
    scipy_metric = {"pearson": "correlation", None: "cityblock"}.get(metric, metric)
    centres = fitted.result_.centres
    if metric == "pearson":
        new_points = (
            (new_rows - new_rows.mean(1, keepdims=True)) / new_rows.std(1, keepdims=True) / 2
        )
        expected = cdist(new_points, centres).argmin(axis=1)
    else:
        expected = cdist(new_rows, centres, scipy_metric).argmin(axis=1)
    assert_array_equal(fitted.predict(new_rows), expected)
    assert_array_equal(fitted.predict(X), fitted.labels_)


@pytest.mark.parametrize(("name", "power"), [("kmeans", 2), ("som", 2), ("kmedians", 1)])
@pytest.mark.parametrize("scale", [1e-60, 1.0, 1e60])
def test_predict_with_missing_values_and_ties_is_independent_of_batch_size(name, power, scale):
    rng = np.random.default_rng(2)
    result = gk.cluster(rng.integers(4, size=(40, 5)) * scale, name, k=30)
    new_rows = rng.integers(-2, 6, size=(3000, 5)) * scale
    new_rows[:1000, 1:][rng.random((1000, 4)) < 0.3] = np.nan
    distances = np.nansum(np.abs(new_rows[:, None] - result.centres) ** power, axis=2)
    labels = result.predict(new_rows).labels
    assert_allclose(distances[np.arange(3000), labels - 1], distances.min(axis=1), rtol=1e-12)
    for row in 0, 1, 2999:
        assert result.predict(new_rows[[row]]).labels[0] == labels[row]


def test_excluded_row_has_label_minus_one():
    frame = pd.DataFrame(np.vstack([X, [1] * 4]), columns=list("abcd"))
    fitted = clone(Clusterer("hierarchical", 3, metric="pearson")).fit(frame)
    assert (fitted.labels_[-1], adjusted_rand_score(TRUTH, fitted.labels_[:-1])) == (-1, 1)
    with pytest.raises(gk.InputError, match="calls this `n_clusters`"):
        Clusterer(k=3).fit(X)
    with pytest.raises(gk.InputError, match="linkage"):
        Clusterer("hierarchical", 3, linkge="ward").fit(X)


def test_config_selects_a_scikit_learn_clusterer_by_name(write_file, run_cli):
    write_file("m.csv", pd.DataFrame(X, columns=list("abcd")).rename("g{}".format).to_csv())
    analyses = """
      dense: {algorithm: sklearn, estimator: dbscan, params: {eps: 1.5, min_samples: 4}}
      ward: {algorithm: sklearn, estimator: AgglomerativeClustering, k: 2..5}
    """
    config = write_file("c.yaml", f"data: m.csv\nvalidate: fom\ncluster:{analyses}")
    assert run_cli("run", config)[0] == 0
    run, expected = gk.load("results"), cluster.DBSCAN(1.5, min_samples=4).fit_predict(X)
    assert (expected < 0).any()
    assert_array_equal(run["dense"].labels == 0, expected < 0)
    assert adjusted_rand_score(expected, run["dense"].labels) == 1
    assert adjusted_rand_score(TRUTH, run["ward"].labels) == 1
    assert gk.reproduce("results").identical


def test_estimator_object_is_cloned_and_seeded():
    estimator = cluster.KMeans(5, n_init=1)
    first, second = (gk.cluster(X, estimator, seed=seed) for seed in (1, 2))
    assert first.k == 5 and not hasattr(estimator, "labels_")
    assert_array_equal(first.labels, gk.cluster(X, estimator, seed=1, threads=1).labels)
    assert (first.labels != second.labels).any()

    soft = gk.cluster(X, make_pipeline(PCA(2), mixture.GaussianMixture(n_init=3)), k=range(2, 6))
    assert adjusted_rand_score(TRUTH, soft.labels) == 1
    assert_array_equal(soft.memberships.argmax(axis=1) + 1, soft.labels)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"estimator": "os.system"}, "unknown clusterer"),
        ({"estimator": "DBSCAN", "params": {"epz": 1}}, "eps"),
        ({"estimator": "DBSCAN", "params": {"eps": -1}}, "DBSCAN: The 'eps'"),
        ({"estimator": "DBSCAN", "k": 3}, "Remove `k`"),
        ({"estimator": "OPTICS", "params": {"memory": "."}}, "pickles"),
        ({"estimator": cluster.KMeans}, "an object with fit_predict"),
    ],
)
def test_invalid_estimator_settings_raise_input_error(settings, message):
    with pytest.raises(gk.InputError, match=message):
        gk.cluster(X, "sklearn", **settings)
