"""Test the fast paths of the mixture kernel against naive implementations."""

from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from genekin import kernel


def compute_group_cost(rows, alpha):
    covariance = np.cov(rows.T, bias=True) if len(rows) > 1 else np.zeros((1, 1))
    determinant = np.linalg.det(covariance) if len(rows) > rows.shape[1] else 0
    return len(rows) * np.log(determinant + np.trace(covariance) + alpha / len(rows))


@pytest.mark.parametrize("column_count", [2, 5, 70])
def test_model_based_tree_equals_greedy_merging(column_count):
    x = np.random.default_rng(column_count).normal(size=(19, column_count))
    alpha, groups = (x**2).mean(), {index: [index] for index in range(len(x))}
    for node, merge in enumerate(kernel.build_model_based_tree(x), len(x)):
        costs = {key: compute_group_cost(x[rows], alpha) for key, rows in groups.items()}
        increase, a, b = min(
            (compute_group_cost(x[groups[a] + groups[b]], alpha) - costs[a] - costs[b], a, b)
            for a, b in combinations(groups, 2)
        )
        assert_allclose([*sorted(merge[:2]), merge[2]], [a, b, increase], atol=1e-10)
        groups[node] = groups.pop(a) + groups.pop(b)


@pytest.mark.parametrize("separation", [1, 30, 1e6])
@pytest.mark.parametrize("next_model", ["EEE", "VVV"])
def test_m_step_after_tied_iterations_equals_weighted_scatter(separation, next_model):
    rng, labels = np.random.default_rng(0), np.arange(300) % 3
    x = rng.normal(size=(300, 5)) + separation * rng.normal(size=(3, 5))[labels]
    x -= x.mean(axis=0)
    rows = kernel.MixtureRows.prepare_dense(x, np.eye(5), np.zeros(x.shape, bool))
    tied_model = kernel.CovarianceModel("EEE")
    (tied_fit,) = kernel.advance_mixtures([(rows.initialize_mixture(labels, 3), tied_model)], 1)
    (next_fit,) = kernel.advance_mixtures([(tied_fit, kernel.CovarianceModel(next_model))], 2)
    memberships = tied_fit.compute_memberships()
    expected = np.array([np.cov(x.T, aweights=weights, bias=True) for weights in memberships.T])
    if next_model == "EEE":
        expected[:] = np.average(expected, axis=0, weights=memberships.sum(axis=0))
    assert_allclose(next_fit.get_components().covariances, expected, atol=1e-9)


@pytest.mark.parametrize("k", [1, 5, 9])
def test_em_iteration_equals_conditional_gaussians_at_every_missing_count(k):
    rng, column_count = np.random.default_rng(k), 21
    # Row i has i missing values, modulo the column count.
    missing_counts = np.arange(2 * column_count)[:, None] % column_count
    is_missing = rng.permuted(np.arange(column_count) < missing_counts, axis=1)
    x = np.where(is_missing, 0, rng.normal(size=is_missing.shape))
    roots = np.eye(column_count) + 0.1 * rng.normal(size=(k, column_count, column_count))
    means, covariances = 0.1 * rng.normal(size=(k, column_count)), roots @ roots.swapaxes(1, 2)
    rows = kernel.MixtureRows.prepare_dense(x, np.eye(column_count), is_missing)
    fit = rows.evaluate_components(kernel.Components(np.full(k, 1 / k), means, covariances))

    scores, completed = np.empty((len(x), k)), np.empty((len(x), k, column_count))
    conditional_covariances = np.empty((len(x), *covariances.shape))
    for i, c in np.ndindex(scores.shape):
        observed, covariance = ~is_missing[i], covariances[c]
        block, residual = covariance[np.ix_(observed, observed)], (x[i] - means[c])[observed]
        scores[i, c] = stats.multivariate_normal.logpdf(residual, cov=block) - np.log(k)
        slopes = np.linalg.solve(block, covariance[observed])
        completed[i, c] = means[c] + residual @ slopes
        conditional_covariances[i, c] = covariance - covariance[:, observed] @ slopes
    assert fit.loglik == pytest.approx(special.logsumexp(scores, axis=1).sum(), rel=1e-11)

    memberships = special.softmax(scores, axis=1)
    expected_means = np.einsum("ic,icj->cj", memberships / memberships.sum(axis=0), completed)
    residuals = completed - expected_means
    products = conditional_covariances + residuals[..., None] * residuals[..., None, :]
    (next_fit,) = kernel.advance_mixtures([(fit, kernel.CovarianceModel("EEE"))], 1)
    actual = next_fit.get_components()
    assert_allclose(actual.means, expected_means, atol=1e-9)
    expected_covariance = np.einsum("ic,icjl->jl", memberships, products) / len(x)
    assert_allclose(actual.covariances[0], expected_covariance, atol=1e-9)


@pytest.mark.parametrize("column_count", [7, 45])
@pytest.mark.parametrize("min_log_scale", [0, -4])
def test_eev_m_step_equals_pooled_eigenvalues(column_count, min_log_scale):
    rng, labels = np.random.default_rng(0), np.arange(400) % 2
    x = rng.normal(size=(400, column_count)) * np.logspace(min_log_scale, 0, column_count)
    rows = kernel.MixtureRows.prepare_dense(x, np.eye(column_count), np.zeros(x.shape, bool))
    job = rows.initialize_mixture(labels, 2), kernel.CovarianceModel("EEV")
    (fit,) = kernel.advance_mixtures([job], 1)
    eigenvalues, vectors = np.linalg.eigh([np.cov(x[labels == c].T, bias=True) for c in (0, 1)])
    expected = vectors * eigenvalues.mean(axis=0) @ vectors.swapaxes(1, 2)
    scales = np.outer(x.std(axis=0), x.std(axis=0))
    assert_allclose(fit.get_components().covariances / scales, expected / scales, atol=1e-5)
