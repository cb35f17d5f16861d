"""Gaussian mixtures on complete, full-rank data: worked examples, mclust, and the interface."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_equal
from scipy import stats
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

import genekin as gk
from oracles import (
    NINE_POINTS,
    fit_mixture,
    get_covariances,
    is_same_partition,
    make_blobs,
    read_r_reference,
)

# Both covariances after one M-step as (s11, s12, s22), and the log-likelihood on iris when
# initialized from the species.
EXPECTED = {
    "EII": ([3.2778, 0, 3.2778] * 2, -401.8036),
    "VII": ([1.875, 0, 1.875, 4.4, 0, 4.4], -384.3170),
    "EEI": ([1.6667, 0, 4.8889] * 2, -361.4285),
    "VEI": ([1.0903, 0, 2.9291, 2.2655, 0, 6.0866], -339.4711),
    "EVI": ([2.0043, 0, 4.0085, 1.5372, 0, 5.2265], -340.0898),
    "VVI": ([1.25, 0, 2.5, 2, 0, 6.8], -306.8754),
    "EEE": ([1.6667, 0.2222, 4.8889] * 2, -256.3541),
    "VEE": ([0.9657, 0.4325, 2.5054, 2.6163, 1.1719, 6.7882], -237.5609),
    "EVE": ([2.0731, -0.0403, 3.8749, 1.5267, -0.0836, 5.2654], -234.1405),
    "VVE": ([1.1338, 1.1768, 2.6162, 3.9889, 0.6527, 4.8111], -214.0534),
    "EEV": ([2.3854, 1.7848, 4.1702, 1.3419, -0.4840, 5.2137], -214.8510),
    "VEV": ([1.1879, 0.9804, 2.1683, 1.7788, -0.7692, 7.9328], -186.0740),
    "EVV": ([2.5770, 2.5770, 5.1541, 1.4165, -0.4249, 4.8160], -205.5369),
    "VVV": ([1.25, 1.25, 2.5, 2, -0.6, 6.8], -180.1859),
}
IRIS = gk.read(load_iris().data, classes=load_iris().target)


@pytest.mark.parametrize("model", EXPECTED)
def test_m_step_and_log_likelihood_match_worked_example(model):
    step = fit_mixture(NINE_POINTS, model, k=2, init=[1] * 4 + [2] * 5, max_iterations=1)
    actual = get_covariances(step)[np.argsort(step.means[:, 0])]
    assert_allclose(actual[:, [0, 0, 1], [0, 1, 1]].ravel(), EXPECTED[model][0], atol=7e-4)
    assert fit_mixture(IRIS, model, k=3, init="classes").loglik == pytest.approx(
        EXPECTED[model][1], abs=1e-4
    )


@pytest.mark.parametrize(("model", "expected"), [("E", [3.142857] * 2), ("V", [0.666667, 5])])
def test_univariate_m_step_matches_worked_example(model, expected):
    x = np.array([[1, 2, 3, 10, 12, 14, 16]]).T
    step = fit_mixture(x, model, k=2, init=[1, 1, 1, 2, 2, 2, 2], max_iterations=1)
    assert_allclose(sorted(step.variances.ravel()), expected, atol=1e-6)


def test_iris_selects_as_mclust_does():
    result = fit_mixture(IRIS, init="mclust")
    assert (result.model, result.k, result.choice.reason) == ("VEV", 2, "the highest BIC")
    best = result.tables["bic"].nlargest(3, "bic")
    assert best[["model", "k"]].to_numpy().tolist() == [["VEV", 2], ["VEV", 3], ["VVV", 2]]
    assert_allclose(best["bic"], [-561.7285, -562.5522, -574.0178], atol=2e-4)
    assert adjusted_rand_score(IRIS.classes, result.at(3).labels) == pytest.approx(0.9039, abs=1e-4)


@pytest.mark.parametrize("case", ["tree", "one_column", "wide"])
def test_bic_grid_equals_mclust_with_the_same_initialization(case):
    x, expected = (
        read_r_reference("mixture").to_numpy(),
        read_r_reference("mclust_bic").query("case == @case"),
    )
    x = {"tree": x, "one_column": x[:, 1:2], "wide": x.T}[case]
    result = fit_mixture(
        x, list(expected["model"].unique()), k=expected["k"].unique(), init="mclust"
    )
    merged = expected.merge(result.tables["bic"], on=["model", "k"]).query("model != 'VVE'")
    assert len(merged) == len(expected.query("model != 'VVE'"))
    assert_allclose(merged["bic_y"], merged["bic_x"], rtol=2e-5)


@pytest.mark.parametrize("case", ["noise", "prior"])
def test_noise_and_the_prior_equal_mclust(case):
    labels, settings = np.repeat([1, 2, 3], [90, 60, 50]), {"prior": True}
    if case == "noise":
        labels[19::20], settings = 0, {"outliers": "noise"}
    for _, row in read_r_reference("mclust_loglik").query("case == @case").iterrows():
        result = fit_mixture(
            read_r_reference("mixture"), row.model, k=3, init=labels, tolerance=1e-12, **settings
        )
        assert result.loglik == pytest.approx(row.loglik, rel=1e-7), row.model


@pytest.mark.parametrize(
    ("model", "kind"), [("VVV", "full"), ("EEE", "tied"), ("VVI", "diag"), ("VII", "spherical")]
)
@pytest.mark.parametrize("column_count", [3, 8, 37])
def test_an_iteration_equals_scikit_learn(model, kind, column_count):
    x = make_blobs(2500, column_count, k=3, noise=2 * column_count**0.5)
    result, next_result = (
        fit_mixture(x, model, k=3, init="kmeans", tolerance=0, max_iterations=n) for n in (5, 6)
    )
    full = np.linalg.inv(get_covariances(result))
    precisions = {
        "full": full,
        "tied": full[0],
        "diag": 1 / result.variances,
        "spherical": full[:, 0, 0],
    }
    reference = GaussianMixture(
        3, covariance_type=kind, reg_covar=0, max_iter=1, init_params="random"
    )
    reference.set_params(
        weights_init=result.weights, means_init=result.means, precisions_init=precisions[kind]
    )
    with pytest.warns(ConvergenceWarning):
        reference.fit(x)
    assert result.loglik == pytest.approx(reference.lower_bound_ * len(x), rel=1e-12)
    assert next_result.bic == pytest.approx(-reference.bic(x), rel=1e-12)
    assert_allclose(
        np.sort(next_result.memberships), np.sort(reference.predict_proba(x)), atol=1e-10
    )


def test_icl_can_choose_the_model_and_k():
    x = np.vstack(
        [
            make_blobs(400, 2, k=1),
            make_blobs(400, 2, k=1) + np.array([2.6, 0]),
            make_blobs(99, 2, k=1) + 20,
        ]
    )
    by_bic, by_icl = (fit_mixture(x, "EII VVV", k="1..4", choose=name) for name in ("bic", "icl"))
    assert (by_bic.k, by_icl.k, fit_mixture(x, "EII VVV", k="1..4", criterion="icl").k) == (3, 2, 2)
    table = by_icl.tables["bic"]
    assert [by_icl.at(k).icl for k in by_icl.ks] == table.groupby("k")["icl"].max().tolist()
    assert by_bic.icl == pytest.approx(by_bic.bic + 2 * np.log(1 - by_bic.uncertainty).sum())


def test_default_initialization_has_best_bic_and_ignores_seed_threads_and_order():
    x = make_blobs(2400, 4, k=5, noise=1.5) @ np.triu(np.ones((4, 4)))
    settings = {"models": "VII EEE VEV", "k": [3, 6]}
    result = fit_mixture(x, **settings)
    for init in "mclust", "ward":
        assert result.bic >= fit_mixture(x, **settings, init=init).bic
    repeated = fit_mixture(x, **settings, seed=9, threads=1)
    assert_equal(repeated.memberships, result.memberships)
    order = np.random.default_rng(0).permutation(len(x))
    shuffled = fit_mixture(x[order][:, ::-1], **settings)
    assert is_same_partition(shuffled.labels, result.labels[order])
    assert fit_mixture(x, "VII EEE VEV", k=6).bic == result.at(6).bic


@pytest.mark.parametrize(("offset", "scale"), [(1e8, 0.01), (0, 1e-60), (0, 1e60)])
def test_log_likelihood_is_accurate_at_extreme_offsets_and_scales(offset, scale):
    x = make_blobs(200, 3, k=3, noise=0.5)
    baseline, rescaled = (
        fit_mixture(v, k=3, tolerance=1e-11).tables["bic"] for v in (x, offset + scale * x)
    )
    assert_allclose(rescaled["loglik"] + x.size * np.log(scale), baseline["loglik"], atol=0.01)


def test_collapsed_component_is_never_selected_and_has_a_reason():
    x = make_blobs(180, 3, k=2)
    x[:30] = x[0]
    result = fit_mixture(x)
    table = result.tables["bic"]
    assert len(table) == 126 and (table["bic"].isna() == (table["reason"] != "")).all()
    assert table["reason"].str.contains("collapsed").any()
    for k in result.ks:
        assert np.linalg.eigvalsh(get_covariances(result.at(k))).min() > 1e-10
    assert not fit_mixture(x, prior=True).tables["bic"]["reason"].str.contains("collapsed").any()


def test_fewer_rows_than_columns_allow_only_diagonal_models():
    x = make_blobs(7, 300, k=2)
    result = fit_mixture(x)
    assert result.tables["bic"]["model"].nunique() == 6 and max(result.ks) < 7
    assert is_same_partition(result.at(2).labels, np.arange(7) % 2)
    with pytest.raises(gk.InputError, match="more rows than columns"):
        fit_mixture(x, "VVV", k=2)


def generate_blobs_with_outliers():
    x = 5 * np.eye(3)[np.arange(400) % 3] + make_blobs(400, 3, k=1, noise=0.5)
    x[:30] = np.random.default_rng(0).uniform(-25, 25, (30, 3))
    return x


def test_noise_component_absorbs_outliers():
    result = fit_mixture(generate_blobs_with_outliers(), "EII VVV", k="1..6", outliers="noise")
    assert (result.model, result.k) == ("EII", 3) and result.df == 2 + 9 + 1 + 2
    assert adjusted_rand_score(result.labels[30:], np.arange(370) % 3) > 0.98
    assert not result.labels[:30].any() and result.noise_weight == pytest.approx(0.075, abs=0.005)


def test_t_components_are_at_a_maximum_of_the_t_likelihood():
    x = generate_blobs_with_outliers()
    result = fit_mixture(x, "VVV", k=3, outliers="t", init=np.arange(400) % 3 + 1, tolerance=1e-13)

    def compute_log_likelihood(means, shapes):
        parts = zip(result.weights, means, shapes, strict=True)
        return np.log(sum(w * stats.multivariate_t(m, s, 4).pdf(x) for w, m, s in parts)).sum()

    assert result.loglik == pytest.approx(compute_log_likelihood(result.means, result.covariances))
    for step in 1e-3, -1e-3:
        assert compute_log_likelihood(result.means + step, result.covariances) < result.loglik
        assert compute_log_likelihood(result.means, result.covariances * (1 + step)) < result.loglik


@pytest.mark.parametrize("outliers", ["none", "t"])
def test_heavy_tails_need_no_extra_clusters_under_t(outliers):
    x = (
        np.random.default_rng(1).standard_t(3, (900, 1)) * [1, 1]
        + make_blobs(900, 2, k=2, noise=0) * 9
    )
    x[:, 1] += np.random.default_rng(2).standard_t(3, 900)
    assert (fit_mixture(x, "EEE VVV", k="1..5", outliers=outliers).k == 2) == (outliers == "t")


@pytest.mark.slow
@pytest.mark.parametrize("models", ["VVI", "VEV"])
@pytest.mark.parametrize("outliers", ["none", "noise", "t"])
def test_new_rows_are_assigned_by_a_stored_model(write_file, tmp_path, models, outliers):
    frame = pd.DataFrame(
        np.c_[generate_blobs_with_outliers(), make_blobs(400, 2), np.ones(400)],
        columns=list("abcdef"),
    )
    frame.iloc[::9, 1] = np.nan
    frame.rename("g{}".format).to_csv(write_file("x.csv", ""))
    analysis = {
        "algorithm": "gaussian_mixture",
        "models": models,
        "k": "2..3",
        "outliers": outliers,
    }
    config = {"data": "x.csv", "preprocess": ["standardize"], "cluster": {"m": analysis}}
    run = gk.run(config, tmp_path / "out")
    result = gk.load(tmp_path / "out")["m"].at(2)
    assert not run.failures and (tmp_path / "out/m/gaussian_mixture_bic.png").is_file()
    assert_equal(result.parameters, run["m"].at(2).parameters)
    prediction = result.predict(gk.preprocess(frame[list("fedcba")], "standardize"))
    assert_allclose(prediction.memberships, result.memberships, atol=1e-8)
    assert prediction.loglik == pytest.approx(result.loglik)
    small_prediction = result.predict([result.data.values[77], [np.nan] * 6])
    assert (
        small_prediction.labels.tolist() == [result.labels[77], 0]
        and small_prediction.reasons[1] == "no values"
    )
    with pytest.raises(gk.InputError, match=r"after the steps \[standardize\]"):
        result.predict(gk.read("x.csv"))


def test_invalid_prediction_raises_input_error():
    frame = pd.DataFrame(make_blobs(50, 3), columns=list("abc"))
    for result, new_rows, message in (
        (gk.cluster(frame, "hierarchical", k=2), frame, "fits no model"),
        (fit_mixture(frame, k=2), frame[["a", "b"]], "lack c"),
        (fit_mixture(frame, k=2), np.ones((2, 4)), "has 3 columns"),
    ):
        with pytest.raises(gk.InputError, match=message):
            result.predict(new_rows)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"models": ["VVW"]}, "Did you mean 'VV"),
        ({"models": "E"}, "for one column"),
        ({"init": "classes"}, "no known classes"),
        ({"init": [1, 2]}, "2 labels for the input's 9"),
        ({"init": [1, 2, 3] * 3}, "Set k to 3"),
        ({"blocks": "batch"}, "unknown column"),
        ({"blocks": [1, 1], "models": "EEV"}, "does not support `blocks`"),
    ],
)
def test_invalid_settings_raise_input_error(settings, message):
    with pytest.raises(gk.InputError, match=message):
        gk.cluster(NINE_POINTS, "gaussian_mixture", k=2, **settings)


def test_model_aliases_resolve_and_identical_rows_are_rejected():
    assert fit_mixture(IRIS, ["ei", "VI", "Diagonal"], k=1).settings["models"] == [
        "EII",
        "VII",
        "VVI",
    ]
    with pytest.raises(gk.InputError, match="all rows are identical"):
        fit_mixture(np.ones((20, 3)))
