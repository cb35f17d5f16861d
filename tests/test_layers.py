"""Plaid, Bayesian plaid, factor layers and the consensus score."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import betaln, logsumexp

import genekin as gk
from genekin import kernel
from genekin.clustering.ordering import compute_column_order, compute_row_order


def compute_consensus_score(result, **known_layers):
    return gk.validate(result, "consensus", **known_layers)["value"].item()


def cluster_planted_layers(algorithm, height, seed_count=10, missing=0, **settings):
    datasets = (
        gk.simulate("planted_layers", height=height, missing=missing, seed=s)
        for s in range(seed_count)
    )
    return [gk.cluster(data, algorithm, **settings) for data in datasets]


def test_plaid_effects_match_worked_example():
    plaid = kernel.Plaid.fit_background([[4, 6, 5], [6, 9, 6]])
    ((mean, rows, columns),) = plaid.effects
    assert_allclose([mean, *rows, *columns], [6, -1, 1, -1, 1.5, -0.5])
    assert (plaid.residuals**2).sum() == pytest.approx(1)


@pytest.mark.parametrize("form", list(itertools.product([False, True], repeat=2)))
def test_backfitting_reaches_least_squares_on_the_observed_values(form):
    rng = np.random.default_rng(0)
    x = np.where(rng.random((21, 11)) < 0.15, np.nan, rng.normal(size=(21, 11)))
    layers = [(np.arange(2, 12), np.arange(5)), (np.arange(9, 18), np.arange(3, 9))]
    terms, indices = [], np.indices(x.shape)
    for rows, columns in [(range(21), range(11)), *layers]:
        inside = np.isin(indices[0], rows) & np.isin(indices[1], columns)
        terms.append(inside)
        for axis, members in itertools.compress(enumerate((rows, columns)), form):
            terms += [inside & (indices[axis] == index) for index in members]
    is_observed = ~np.isnan(x)
    design = np.array([term[is_observed] for term in terms], float).T
    expected = x[is_observed] - design @ np.linalg.lstsq(design, x[is_observed], rcond=None)[0]
    actual = kernel.Plaid.fit_background(x, form, form).add_layers(layers, 2000).residuals
    assert_allclose(actual[is_observed], expected, atol=1e-8)
    assert_array_equal(np.isnan(actual), ~is_observed)


def test_consensus_score_matches_worked_example_and_scikit_learn():
    base, wider, disjoint = ([0, 1], [0, 1]), ([0, 1, 2], [0, 1]), ([7, 8], [5])
    assert kernel.compute_consensus_score([base], [disjoint, wider]) == pytest.approx(1 / 3)
    assert (kernel.compute_consensus_score([], [base]), kernel.compute_consensus_score([], [])) == (
        0,
        1,
    )
    from sklearn.metrics import consensus_score

    masks = np.random.default_rng(0).random((2, 2, 4, 12)) < 0.5
    layers = [
        [list(map(np.flatnonzero, layer)) for layer in zip(*layer_masks, strict=True)]
        for layer_masks in masks
    ]
    assert kernel.compute_consensus_score(*layers) == pytest.approx(
        consensus_score(*map(tuple, masks))
    )


@pytest.mark.slow
@pytest.mark.parametrize("height", [2, 3, 5])
def test_bayesian_plaid_finds_the_planted_layers(height):
    assert (
        np.mean(
            [
                compute_consensus_score(result)
                for result in cluster_planted_layers("bayesian_plaid", height)
            ]
        )
        >= 0.8
    )


@pytest.mark.parametrize("height", [3, 10])
def test_plaid_finds_the_planted_layers(height):
    results = cluster_planted_layers("plaid", height, 6)
    assert [result.k for result in results] == [3] * 6
    assert np.mean([compute_consensus_score(result) for result in results]) > 0.93


def test_plaid_keeps_a_layer_whose_sample_effects_have_both_signs():
    x = np.random.default_rng(0).normal(size=(200, 30))
    x[:30, :8] += [5, 4, 5, 4, -4, -5, -4, -5]
    (layer,) = gk.cluster(x, "plaid").layers
    assert_array_equal(layer.rows, range(30))
    assert_array_equal(layer.columns, range(8))


def test_layers_are_recovered_with_missing_values():
    assert (
        compute_consensus_score(cluster_planted_layers("bayesian_plaid", 3, 1, missing=0.2)[0])
        > 0.9
    )
    assert (
        np.mean(
            [
                compute_consensus_score(result)
                for result in cluster_planted_layers("plaid", 5, missing=0.1)
            ]
        )
        > 0.9
    )


@pytest.mark.parametrize("algorithm", ["plaid", "bayesian_plaid"])
def test_noise_has_no_layer(algorithm):
    assert sum(result.k == 0 for result in cluster_planted_layers(algorithm, 0)) >= 9


def test_permutation_test_rejects_noise_layers_when_release_is_zero():
    published = {"release": 0, "refine": False}
    assert all(r.k for r in cluster_planted_layers("plaid", 0, 3, shuffles=0, **published))
    assert sum(r.k == 0 for r in cluster_planted_layers("plaid", 0, 20, **published)) >= 16


@pytest.mark.parametrize("algorithm", ["plaid", "bayesian_plaid"])
@pytest.mark.parametrize("form", ["constant", "gene", "sample", "sum"])
def test_each_form_recovers_its_effects(algorithm, form):
    rng = np.random.default_rng(1)
    x = rng.normal(scale=0.3, size=(200, 30))
    genes = rng.normal(size=30) * (form in ("gene", "sum")) * 0.7
    samples = rng.normal(size=6) * (form in ("sample", "sum")) * 0.7
    x[50:80, 4:10] += 8 + np.add.outer(genes - genes.mean(), samples - samples.mean())
    result = gk.cluster(x, algorithm, form=form, max_layers=1)
    assert_array_equal(result.layers[0].rows, range(50, 80))
    assert_array_equal(result.layers[0].columns, range(4, 10))
    assert result.tables["layers"]["mean"].item() == pytest.approx(8, abs=0.2)
    for axis_name, truth in ("genes", genes), ("samples", samples):
        assert_allclose(
            result.tables[f"layer_{axis_name}"]["effect"], truth - truth.mean(), atol=0.45
        )


def test_explicit_settings_override_the_preset():
    settings = cluster_planted_layers("plaid", 3, 1, preset="biclust", Starts=2)[0].settings
    assert (settings["release"], settings["starts"], settings["shuffles"]) == (0.7, 2, 3)
    assert not settings["refine"]


@pytest.mark.slow
@pytest.mark.parametrize("form", [(False, False), (True, False), (False, True)])
def test_membership_probabilities_match_enumeration(form):
    """Enumerate all membership vectors, and integrate the two variances over a grid.

    A set and its complement are about equally likely, so pairwise probabilities are compared.
    """
    from scipy.linalg import null_space

    x = np.array([[2.5, 2.0, 0.1], [1.9, np.nan, -0.4], [0.2, -0.3, 0.3], [-1.0, 0.5, 0.2]])
    is_observed, indices = ~np.isnan(x), np.indices(x.shape)
    rows, columns = (
        np.eye(n)[index[is_observed]] for n, index in zip(x.shape, indices, strict=True)
    )
    contrasts = null_space(np.hstack([rows, columns]).T)
    z, grid = contrasts.T @ x[is_observed], np.exp(np.linspace(-6, 6, 40))
    noise, effect_variance = grid[:, None, None, None], grid[:, None, None]
    prior = (-np.log(noise) - 0.5 / noise - 2 * np.log(effect_variance) - 0.25 / effect_variance)[
        ..., 0, 0
    ]
    states, log_weights = np.array(list(itertools.product([0, 1], repeat=7))), []
    for state in states:
        inside = (rows @ state[:4]) * (columns @ state[4:])
        effect_design = contrasts.T @ (
            inside[:, None] * (rows * form[0] if form[0] else columns * form[1])
        )
        mean = contrasts.T @ inside
        covariances = (
            noise * np.eye(len(z))
            + effect_variance * (effect_design @ effect_design.T)
            + 9 * np.outer(mean, mean)
        )
        fits = -(np.linalg.slogdet(covariances)[1] + np.linalg.inv(covariances) @ z @ z) / 2
        membership_log_prior = sum(
            betaln(1 + s.sum(), 1 + len(s) - s.sum()) for s in (state[:4], state[4:])
        )
        log_weights.append(logsumexp(fits + prior) + membership_log_prior)
    expected = (np.exp(log_weights - logsumexp(log_weights)) * states[:, :4].T) @ states[:, :4]
    starts = [([(np.arange(1, 3), np.arange(2))], seed) for seed in range(20_000)]
    probabilities = np.array(
        [
            c.probabilities[0][0]
            for c in kernel.Plaid.fit_background(x, form).sample_chains(starts, 150, 1)
        ]
    )
    pairs = np.triu_indices(4, 1)
    assert np.ptp(expected[pairs]) > 0.05
    assert_allclose(
        (probabilities.T @ probabilities / len(starts))[pairs], expected[pairs], atol=0.012
    )


@pytest.mark.parametrize("missing", [0, 0.2])
@pytest.mark.parametrize("rank", [0, 3])
def test_factor_layers_recover_the_rank(rank, missing):
    rng = np.random.default_rng(rank)
    signal = rng.normal(size=(300, rank)) @ rng.normal(size=(rank, 24)) + rng.normal(size=(300, 1))
    x = np.where(rng.random(signal.shape) < missing, np.nan, signal + rng.normal(size=signal.shape))
    result = gk.cluster(x, "factor_layers")
    tables = {name: t.iloc[:, 1:].to_numpy(float) for name, t in result.tables.items()}
    assert result.rank == result.k == rank
    assert tables["ranks"][rank] > 0.8
    background = result.grand_mean + tables["gene_effects"] + tables["sample_effects"].T
    error = background + tables["gene_loadings"] @ tables["sample_scores"].T - signal
    assert math.sqrt((error**2).mean()) < 0.45 / math.sqrt(1 - missing) + missing / 4


@pytest.mark.parametrize("missing", [0, 0.1])
@pytest.mark.parametrize("rank", [0, 2])
def test_unequal_noise_variances_add_no_factor_layers(rank, missing):
    rng = np.random.default_rng(rank)
    sds = np.outer(rng.lognormal(0, 0.4, 300), np.geomspace(0.5, 3, 24))
    x = rng.normal(rng.normal(size=(300, rank)) @ rng.normal(size=(rank, 24)), sds)
    x[rng.random(x.shape) < missing] = np.nan
    assert gk.cluster(x, "factor_layers", sweeps=60).rank == rank
    assert gk.cluster(x, "factor_layers", sweeps=60, variances="common").rank > rank


@pytest.mark.parametrize("sample_count", [4, 6, 9])
def test_factor_layers_do_not_fit_the_noise_of_few_samples(sample_count):
    rng = np.random.default_rng(0)
    x = rng.normal(np.outer(rng.normal(size=300), 2 * (np.arange(sample_count) % 2)))
    result = gk.cluster(x, "factor_layers", sweeps=100)
    assert result.rank == 1
    assert result.tables["trace"]["noise_sd"].median() == pytest.approx(1, abs=0.15)


def test_gene_is_labeled_with_its_strongest_layer():
    x = np.random.default_rng(0).normal(scale=0.5, size=(200, 40))
    x[:40, :8] += 3
    x[30:60, 20:28] -= 6
    result = gk.cluster(x, "bayesian_plaid")
    assert_array_equal(result.labels, [2] * 30 + [1] * 30 + [0] * 140)
    assert (result.memberships[30:40] > 0.99).all()
    assert_array_equal(result.assignments["nearest"][30:40], 2)
    # Each layer is contiguous in the heat map.
    for layer in result.layers:
        for order, members in zip(
            (compute_row_order(result), compute_column_order(result)), layer, strict=True
        ):
            assert np.ptp(np.flatnonzero(np.isin(order, members))) == len(members) - 1


@pytest.mark.slow
def test_a_run_stores_layers_and_scores_them_against_files(write_file, run_cli, tmp_path):
    frame = gk.simulate("planted_layers", height=4).to_frame()
    frame.to_csv("x.tsv", sep="\t")
    write_file(
        "sets.gmt",
        "\t".join(["first", "", *frame.index[:40]]) + "\nall\t\t" + "\t".join(frame.index),
    )
    layers = (
        "data: x.tsv\ncluster: {b: {algorithm: bayesian_plaid}, f: {algorithm: factor_layers}}\n"
    )
    write_file("a.yaml", layers + "validate: [enrichment: {gene_sets: sets.gmt}]")
    assert run_cli("run", "a.yaml")[0] == 0
    result = gk.load("results")["b"]
    enriched = result.tables["enrichment"].query("q < 1e-30")
    assert (enriched["term"].tolist(), enriched["overlap"].tolist()) == (["first"], [40])
    assert (tmp_path / "results/b/bayesian_plaid_layers.png").exists()
    files = {
        axis_name: f"results/b/tables/layer_{axis_name}.tsv" for axis_name in ("genes", "samples")
    }
    assert compute_consensus_score(result, **files) == 1
    known_layers = {
        "genes": {"a": list(frame.index[:40])},
        "samples": {"A": list(frame.columns[:5])},
    }
    assert compute_consensus_score(result, **known_layers) == pytest.approx(0.5 / 3)
    with pytest.raises(gk.InputError, match="only one of them for a"):
        compute_consensus_score(result, genes=known_layers["genes"])

    write_file("b.yaml", layers + "validate: [silhouette, consensus]")
    status, _, stderr = run_cli("check", "b.yaml")
    assert status == 2
    assert "silhouette needs a partition" in stderr and "consensus needs known layers" in stderr


def test_run_with_no_layer_is_stored_completely(tmp_path):
    names = "plaid", "bayesian_plaid", "factor_layers"
    config = {
        "data": {"simulate": {"design": "planted_layers", "height": 0}},
        "cluster": {name: {"algorithm": name} for name in names},
        "validate": ["consensus"],
    }
    assert not gk.run(config, tmp_path).failures
    for result in gk.load(tmp_path).values():
        assert (result.k, result.layers, len(result.tables["layer_genes"])) == (0, [], 0)
    assert not pd.read_csv(tmp_path / "clusters.tsv", sep="\t")[list(names)].any(axis=None)


@pytest.mark.parametrize("missing_fraction", [0, 0.2])
def test_noise_variance_draw_matches_the_residuals_of_the_last_sweep(missing_fraction):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(900, 45))
    layers = [[np.arange(400), np.arange(20)], [np.arange(300, 600), np.arange(10, 30)]]
    for height, layer in zip([9, -7], layers, strict=True):
        x[np.ix_(*layer)] += height
    x[rng.random(x.shape) < missing_fraction] = np.nan
    model = kernel.Plaid.fit_background(x).add_layers(layers[:1], 5)
    (chain,) = model.sample_chains([(layers[1:], 1)], 30, 1)
    for effects, members in zip(chain.effects, [[range(900), range(45)], *layers], strict=True):
        values = effects.mean + np.add.outer(effects.rows, effects.columns)
        x[np.ix_(*members)] -= values[np.ix_(*members)]
    assert chain.variances[-1] == pytest.approx(np.nanmean(x**2), rel=0.03)
    assert chain.variances[-1] == pytest.approx(1, rel=0.05)
