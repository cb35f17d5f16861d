"""Gaussian mixtures with missing values, rank-deficient data and block covariances."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, stats
from sklearn.metrics import adjusted_rand_score

import genekin as gk
from oracles import (
    NA,
    add_missing_values,
    fit_mixture,
    get_covariances,
    is_same_partition,
    make_blobs,
)

BLOCKS = [0, 1, 0, 1, 2, 2]


def generate_correlated_blobs(row_count=240, column_count=6, seed=0, noise=1.0):
    mixing = np.eye(column_count) + 0.3 * np.random.default_rng(seed).normal(
        size=(column_count, column_count)
    )
    return make_blobs(row_count, column_count, seed, k=3, noise=noise) @ mixing


def standardize_rows(x):
    return gk.preprocess(x, "standardize").values


def add_dependent_column(x):
    return np.c_[x[:, :-1], x[:, 0] + 2 * x[:, 1]]


# Each case has a transform of the rows, and the directions in which they then have zero variance.
CASES = {
    "missing": (lambda x: add_missing_values(x, 0.15), []),
    "standardized": (standardize_rows, [[1] * 6]),
    "standardized with missing": (
        lambda x: standardize_rows(add_missing_values(x, 0.1)),
        [[1] * 6],
    ),
    "missing after standardizing": (
        lambda x: add_missing_values(standardize_rows(x), 0.1),
        [[1] * 6],
    ),
    "a sum": (lambda x: add_missing_values(add_dependent_column(x), 0.1), [[1, 2, 0, 0, 0, -1]]),
}


def compute_naive_log_likelihood(x, null_directions, weights, means, covariances):
    """Evaluate the density of each row in an orthonormal basis of its observed subspace."""
    total, is_missing = 0, np.isnan(x)
    for pattern in np.unique(is_missing, axis=0):
        unknown = np.vstack([np.eye(6)[pattern], *null_directions, np.zeros(6)])
        basis, rows = (
            linalg.null_space(unknown),
            np.nan_to_num(x[(is_missing == pattern).all(axis=1)]),
        )
        if basis.size:
            parts = zip(weights, means @ basis, basis.T @ covariances @ basis, strict=True)
            total += np.log(
                sum(w * stats.multivariate_normal(m, s).pdf(rows @ basis) for w, m, s in parts)
            ).sum()
    return total


def test_fit_with_missing_values_matches_worked_example():
    result = fit_mixture(
        [(1, 2), (2, 1), (3, 5), (4, 4), (5, NA), (6, NA)], "VVV", k=1, tolerance=1e-15
    )
    assert_allclose(result.means, [[3.5, 4]], atol=1e-5)
    assert_allclose(
        result.covariances.ravel()[[0, 1, 3]], [2.916667, 2.916667, 4.166667], atol=1e-5
    )
    assert result.loglik == pytest.approx(-17.846997, abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(
    "model", ["VII", "VEI", "VVI", "EEE", "VVE", "VEV", "VVV", "VVV in blocks"]
)
def test_the_fit_is_a_maximum_of_the_observed_likelihood(case, model):
    transform, null_directions = CASES[case]
    x, blocks = transform(generate_correlated_blobs()), BLOCKS if "blocks" in model else None
    result = fit_mixture(x, model[:3], k=2, blocks=blocks, init="ward", tolerance=1e-11)
    x, weights, means, shapes = (
        x[result.used],
        result.weights,
        result.means,
        get_covariances(result),
    )
    assert result.dimensions == 6 - len(null_directions)
    assert result.loglik == pytest.approx(
        compute_naive_log_likelihood(x, null_directions, weights, means, shapes)
    )
    rng = np.random.default_rng(0)
    # A perturbation that satisfies the constraints of each model.
    stretch = rng.normal(size=6 if model in ("VEI", "VVI", "VVV", "VVV in blocks") else 1)
    shift = rng.normal(size=means.shape)
    for step in 3e-3, -3e-3:
        stretched = shapes * np.outer(1 + step * stretch, 1 + step * stretch)
        assert (
            compute_naive_log_likelihood(x, null_directions, weights, means + step * shift, shapes)
            < result.loglik
        )
        assert (
            compute_naive_log_likelihood(x, null_directions, weights, means, stretched)
            < result.loglik
        )


@pytest.mark.slow
@pytest.mark.parametrize("outliers", ["none", "noise", "t"])
@pytest.mark.parametrize("case", ["complete", *CASES])
def test_log_likelihood_is_nondecreasing(case, outliers):
    x = (
        CASES[case][0](generate_correlated_blobs(400, noise=2))
        if case in CASES
        else generate_correlated_blobs(400, noise=2)
    )
    for model in fit_mixture(x, k=1).tables["bic"]["model"]:
        result = fit_mixture(x, model, k=3, outliers=outliers, tolerance=1e-8, max_iterations=60)
        trace = result.tables["trace"]["loglik"]
        assert len(trace) > 3 and np.diff(trace).min() > -1e-8, model


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("noise", [1, 2])
def test_ten_percent_missing_loses_only_the_information_of_those_values(noise, seed):
    """If clusters overlap, the missing values lower even the true model's ARI by over 0.05."""
    x, truth = generate_correlated_blobs(600, 10, seed, noise), np.arange(600) % 3
    incomplete_values = add_missing_values(x, 0.1, seed)
    complete, incomplete = (
        fit_mixture(v, "EII VVI EEE VVV", k="1..5") for v in (x, incomplete_values)
    )
    assert incomplete.labels.all() and incomplete.k == 3
    reference = complete if noise == 1 else complete.predict(incomplete_values)
    assert (
        adjusted_rand_score(truth, incomplete.labels)
        > adjusted_rand_score(truth, reference.labels) - 0.05
    )


@pytest.mark.parametrize("decimals", [1, 2, 4, 15])
def test_standardized_rows_are_fitted_in_their_subspace(decimals):
    x = standardize_rows(generate_correlated_blobs(300, 8)).round(decimals)
    with pytest.warns(gk.GenekinWarning, match="7 dimensions remaining of 8"):
        result = fit_mixture(x, "EII EEE VEV VVV", k="1..4", init="ward", tolerance=1e-9)
    projected = fit_mixture(
        x @ linalg.null_space(np.ones((1, 8))),
        "EII EEE VEV VVV",
        k="1..4",
        init="ward",
        tolerance=1e-9,
    )
    actual, expected = (r.tables["bic"].query("k <= 3") for r in (result, projected))
    assert_allclose(actual[["df", "bic"]], expected[["df", "bic"]], rtol=1e-5)
    assert_allclose(
        result.at(3).means,
        (result.at(3).memberships.T @ x) / result.at(3).memberships.sum(0)[:, None],
        atol=0.01,
    )


@pytest.mark.parametrize(
    ("transform", "dimensions"),
    [
        (lambda x: x, 30),
        (lambda x: x.round(), 30),
        (lambda x: x * np.logspace(-5, 5, 30), 30),
        (lambda x: add_missing_values(x, 0.2), 30),
        (lambda x: x + 30 * x[:, :1], 30),
        (lambda x: x[:31], 30),
        (lambda x: add_missing_values(standardize_rows(x), 0.2), 29),
        (lambda x: standardize_rows(add_missing_values(x, 0.2)).round(2), 29),
        (lambda x: gk.preprocess(add_missing_values(x, 0.02), "standardize", "impute"), 29),
        (lambda x: gk.preprocess(add_missing_values(x, 0.01), "standardize", "impute").values, 29),
        (lambda x: standardize_rows(x)[:20], 29),
        (lambda x: standardize_rows(x).astype(np.float32), 29),
        (lambda x: 100 * np.exp(x / 4) / np.exp(x / 4).sum(axis=1, keepdims=True), 29),
        (lambda x: x - x[:, :1], 29),
        (lambda x: add_dependent_column(x).round(2), 29),
        (lambda x: np.c_[standardize_rows(x[:, :12]), standardize_rows(x[:, 12:])].round(3), 28),
        (lambda x: x[:, :3] @ make_blobs(3, 30), 3),
        (lambda x: x[:, :1] * [1, 2], 1),
    ],
)
def test_data_rank_is_detected(transform, dimensions):
    assert (
        fit_mixture(transform(generate_correlated_blobs(300, 30)), "VVI", k=2).dimensions
        == dimensions
    )


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("blocks", [None, BLOCKS])
def test_result_is_invariant_to_column_order(case, blocks):
    x, order = CASES[case][0](generate_correlated_blobs(noise=1.5)), [4, 2, 5, 0, 3, 1]
    result = fit_mixture(x, k="1..3", blocks=blocks)
    other = fit_mixture(x[:, order], k="1..3", blocks=blocks and [blocks[j] for j in order])
    assert (result.model, result.k) == (other.model, other.k)
    assert is_same_partition(result.labels, other.labels)
    assert_allclose(result.tables["bic"]["bic"], other.tables["bic"]["bic"], rtol=1e-6)


def test_one_block_equals_full_and_singleton_blocks_equal_diagonal():
    x = generate_correlated_blobs()
    for full, diagonal in ("EEE", "EEI"), ("VEE", "VEI"), ("EVV", "EVI"), ("VVV", "VVI"):
        for blocks, equivalent_model in ([0] * 6, full), (range(6), diagonal):
            actual, expected = (
                fit_mixture(x, full, k=3, blocks=list(blocks)),
                fit_mixture(x, equivalent_model, k=3),
            )
            assert (actual.df, actual.bic) == (expected.df, pytest.approx(expected.bic))


def test_sample_sheet_blocks_improve_bic_on_block_diagonal_data():
    x = np.c_[
        generate_correlated_blobs(600, 3), generate_correlated_blobs(600, 3, seed=1)
    ] + 5 * make_blobs(600, 6, 2, k=3, noise=0)
    frame = pd.DataFrame(x, columns=list("abcdef"))
    data = gk.read(frame, samples=pd.DataFrame({"Series": list("yyyxxx")}, list("fedcba")))
    result = fit_mixture(data, k=3, blocks="series")
    assert (result.model, result.df) == ("EEE", 2 + 18 + 12) and result.bic > fit_mixture(
        data, k=3
    ).bic
    assert not result.covariances[:, :3, 3:].any() and result.covariances[:, :3, :3].all()


@pytest.mark.parametrize(
    ("blocks", "entries"), [([0] * 6, 15), ([0, 0, 0, 1, 1, 1], 11), (BLOCKS, 9)]
)
def test_parameter_count_includes_only_identifiable_covariance_entries(blocks, entries):
    assert (
        fit_mixture(standardize_rows(generate_correlated_blobs()), "VVV", k=1, blocks=blocks).df
        == 5 + entries
    )


def test_one_extreme_value_does_not_reduce_the_detected_rank():
    x = np.random.default_rng(0).normal(size=(200, 5))
    x[7, 2] = 99_999
    assert gk.cluster(x, "gaussian_mixture", k=1, models=["EII"]).dimensions == 5


@pytest.mark.filterwarnings("ignore:.*did not converge")
@pytest.mark.parametrize("seed", [47, 135])
def test_one_extreme_value_does_not_overflow_covariances(seed):
    x = add_missing_values(np.random.default_rng(seed).normal(size=(19, 8)), 0.15)
    x[3, 2] = 1e100
    settings = {"prior": True, "max_iterations": 30, "models": ["VVV", "EEE", "EVV"]}
    result = gk.cluster(x, "gaussian_mixture", k=range(1, 6), **settings)
    assert all(np.isfinite(result.at(k).covariances).all() for k in result.ks)
