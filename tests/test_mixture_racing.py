"""Test that suspending the trailing fits of a mixture grid leaves its best fits unchanged."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

from genekin import kernel
from genekin_plugins.algorithms.gaussian_mixture import grid
from genekin_plugins.algorithms.gaussian_mixture.racing import Race, Run
from oracles import add_missing_values, fit_mixture, make_blobs


def simulate_concentric_clusters():
    """Return two clusters that differ only in covariance, so that EM starts near a saddle point."""
    rng = np.random.default_rng(0)
    roots = np.eye(12) + 0.15 * rng.normal(size=(2, 12, 12))
    return np.vstack(rng.normal(size=(2, 300, 12)) @ roots)


@pytest.mark.slow
@pytest.mark.parametrize("criterion", ["bic", "icl"])
@pytest.mark.parametrize(
    "x",
    [add_missing_values(make_blobs(600, 14, k=3, noise=2), 0.05), simulate_concentric_clusters()],
    ids=["missing", "concentric"],
)
def test_suspension_preserves_the_best_score_at_each_k(monkeypatch, x, criterion):
    settings = {"models": "VII EEE VEE EEV VVV", "k": [2, 5], "criterion": criterion}
    expected = fit_mixture(x, **settings).tables["bic"]
    monkeypatch.setattr(grid, "_MIN_RACING_SIZE", 0)
    actual = fit_mixture(x, **settings).tables["bic"]
    assert expected.dropna(subset="bic")["converged"].all()
    assert not actual.dropna(subset="bic")["converged"].all()
    best = actual.loc[actual.groupby("k")[criterion].idxmax()]
    assert best["converged"].all()
    assert_allclose(best[criterion], expected.groupby("k")[criterion].max(), rtol=1e-4)
    one_k = fit_mixture(x, **settings | {"k": 5}, threads=1).tables["bic"]
    assert_equal(one_k["bic"].to_numpy(), actual.query("k == 5")["bic"].to_numpy())


def test_suspended_fit_resumes_when_the_leader_fails():
    x = make_blobs(300, 3, k=1)
    x[:30] = 1
    rows = kernel.MixtureRows.prepare_dense(x, np.eye(3), np.zeros(x.shape, bool))
    initial_fit = rows.initialize_mixture(np.linalg.norm(x - 1, axis=1) < 1.5, 2)
    collapsing = Run(2, kernel.CovarianceModel("VVV"), penalty=0, can_suspend=True)
    trailing = Run(2, kernel.CovarianceModel("EEE", tolerance=1e-9), penalty=1e6, can_suspend=True)
    race = Race(len(x), "bic")
    fits = race.advance_fits({collapsing: initial_fit, trailing: initial_fit}, 10_000, [])
    assert fits[collapsing].failure and fits[collapsing].iterations > 3
    assert fits[trailing].converged
    suspended = race.advance_fits({trailing: initial_fit}, 10_000, [(2, 0), (3, math.inf)])
    assert suspended[trailing].iterations == 3 < fits[trailing].iterations


@pytest.mark.parametrize(
    ("row_count", "settings", "expected_size"),
    [
        (2001, {"models": "EII"}, 1000),
        (2000, {"models": "EII"}, 2000),
        (2001, {"models": "EII VII"}, 2000),
        (2001, {"models": "EII", "init": "mclust"}, 2000),
    ],
)
def test_only_a_single_model_on_many_rows_gets_smaller_trees(
    monkeypatch, row_count, settings, expected_size
):
    build_tree, sizes = kernel.build_model_based_tree, []

    def record_size(rows):
        sizes.append(len(rows))
        return build_tree(rows)

    monkeypatch.setattr(kernel, "build_model_based_tree", record_size)
    fit_mixture(make_blobs(row_count, 3, k=3), k=3, **settings)
    assert sizes == [expected_size]
