"""Two-way mixtures, compared with a dense Gaussian model independent of the kernel."""

import itertools
import math
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import null_space
from scipy.special import logsumexp
from sklearn.metrics import adjusted_rand_score

import genekin as gk
from exact_posteriors import canonicalize_labels, enumerate_partitions
from genekin import kernel
from genekin_plugins.algorithms.merging.mixture import merge_by_mixture
from genekin_plugins.algorithms.two_way import build_scale_grid

FORMS = "gene", "sample", "sum", "block"
Y = np.array([[5, 6, 1, 2], [7, 7, 3, 2], [1, 2, 4, 6], [2, 2, 6, 5]], float)
HALVES = 0, 0, 1, 1


def build_projections(rows, columns):
    """Return the projections onto the gene, sample and block subspaces of a row-major matrix."""

    def build_between_and_within(labels):
        same = np.equal.outer(labels, labels)
        means = same / same.sum(axis=1)
        return means - 1 / len(labels), np.eye(len(labels)) - means

    (a, not_a), (b, not_b) = build_between_and_within(rows), build_between_and_within(columns)
    return np.array([np.kron(a, not_b), np.kron(not_a, b), np.kron(a, b)])


def compute_log_likelihood(y, rows, columns, grid):
    """Return the log-likelihood of the observed contrasts, free of row and column effects."""
    is_observed = ~np.isnan(y.ravel())
    design = np.hstack(
        [np.eye(n)[index.ravel()] for n, index in zip(y.shape, np.indices(y.shape), strict=True)]
    )
    contrasts = null_space(design[is_observed].T)
    z, parts = (
        contrasts.T @ y.ravel()[is_observed],
        contrasts.T
        @ build_projections(rows, columns)[:, is_observed][..., is_observed]
        @ contrasts,
    )
    covariances = np.eye(len(z)) + np.tensordot(grid, parts, 1)
    squares = np.linalg.inv(covariances) @ z @ z
    log_weights = -(np.linalg.slogdet(covariances)[1] + len(z) * np.log(squares / (z @ z))) / 2
    return logsumexp(log_weights) - math.log(len(grid))


def compute_exact_posterior(y, form, grid):
    axes = [enumerate_partitions(item_count) for item_count in y.shape]
    axes = [
        axes[0][:1] if form == "sample" else axes[0],
        axes[1][:1] if form == "gene" else axes[1],
    ]
    log_weights = {
        partition_pair: compute_log_likelihood(y, *partition_pair, grid)
        + sum(
            math.lgamma(size)
            for axis_labels in partition_pair
            for size in Counter(axis_labels).values()
        )
        for partition_pair in itertools.product(*axes)
    }
    total = logsumexp(list(log_weights.values()))
    return {
        partition_pair: math.exp(value - total) for partition_pair, value in log_weights.items()
    }


def compute_total_variation(y, form, adapt=False, **moves):
    grid = build_scale_grid(form, y.shape, adapt=adapt)[:: 40 if form == "sum" else 1]
    schedule = kernel.Schedule(1, 2, 60_000, 2000, thin=1, **{"proposals": 2, **moves})
    rows, columns = (
        axis_chains.draws.labels
        for axis_chains in kernel.TwoWayModel(y, grid).sample_chains(schedule)
    )
    states, counts = np.unique(np.hstack([rows, columns]), axis=0, return_counts=True)
    frequencies = Counter()
    for state, draw_count in zip(states.tolist(), counts, strict=True):
        frequencies[canonicalize_labels(state[: len(y)]), canonicalize_labels(state[len(y) :])] += (
            draw_count / len(rows)
        )
    return (
        sum(
            abs(frequencies[partition_pair] - probability)
            for partition_pair, probability in compute_exact_posterior(y, form, grid).items()
        )
        / 2
    )


@pytest.mark.parametrize(
    ("form", "expected_log_likelihood", "probability"),
    [
        ("gene", 3.853237, 0.662343),
        ("sample", 3.853237, 0.653723),
        ("block", 8.215887, 0.420635),
        ("sum", 5.118098, 0.086122),
    ],
)
def test_posterior_matches_worked_example(form, expected_log_likelihood, probability):
    grid, single_cluster = build_scale_grid(form, Y.shape, adapt=False), (0,) * 4
    partition_pair = (
        single_cluster if form == "sample" else HALVES,
        single_cluster if form == "gene" else HALVES,
    )
    assert compute_exact_posterior(Y, form, grid)[partition_pair] == pytest.approx(
        probability, abs=1e-6
    )
    actual = kernel.TwoWayModel(Y, grid).estimate_interaction(*map(np.array, partition_pair))
    assert actual.log_likelihood == pytest.approx(expected_log_likelihood, abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("case", ["plain", "adapting", "missing", "split_merge", "gibbs"])
def test_draws_match_enumeration(form, case):
    y = Y.copy()
    if case == "missing":
        y[0, 1] = y[2, 2] = np.nan
    moves = {"split_merge": {"gibbs_moves": False, "proposals": 4}, "gibbs": {"proposals": 0}}
    assert compute_total_variation(y, form, case == "adapting", **moves.get(case, {})) < 0.03


def test_enumeration_detects_a_wrong_prior():
    assert compute_total_variation(Y, "sum", concentration=1.2) > 0.04


def compute_adjusted_rands(data, result):
    truths = data.classes, data.samples["class"]
    actual = result.gene_labels, result.sample_labels
    return [adjusted_rand_score(*pair) for pair in zip(truths, actual, strict=True)]


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("missing", [0, 0.1])
def test_clusters_are_found_and_noise_has_none(form, missing):
    data = gk.simulate("two_way", form=form, tau=5, missing=missing)
    result = gk.cluster(data, "two_way", form=form)
    assert min(compute_adjusted_rands(data, result)) >= 0.98
    assert result.noise_sd == pytest.approx(1, abs=0.05)
    noise = gk.cluster(gk.simulate("two_way", tau=0, missing=missing), "two_way", form=form)
    assert (noise.gene_clusters, noise.sample_clusters) == (1, 1)


@pytest.mark.parametrize("axis", ["genes", "samples"])
def test_blocks_are_recovered_when_one_axis_has_no_clusters(axis):
    rng, truth = np.random.default_rng(0), np.arange(1500) % 30
    x = 0.7 * rng.normal(size=(30, 60))[truth] + rng.normal(size=(1500, 60))
    result = gk.cluster(x if axis == "genes" else x.T, "two_way", axis=axis, sweeps=60)
    assert adjusted_rand_score(truth, result.labels) > 0.8


def test_effects_reconstruct_the_data_up_to_noise():
    data = gk.simulate("two_way", form="sum", tau=4)
    result = gk.cluster(data, "two_way", form="sum")
    tables = {name: t.drop(columns="id", errors="ignore") for name, t in result.tables.items()}
    genes, samples = result.labels - 1, result.sample_labels - 1
    blocks = tables["block_effects"].pivot(index="gene_cluster", columns="sample_cluster")
    fitted = (
        result.grand_mean
        + tables["gene_effects"].to_numpy()
        + tables["sample_effects"].to_numpy().T
        + tables["gene_cluster_effects"].to_numpy().T[genes]
        + tables["sample_cluster_effects"].to_numpy()[:, samples]
        + blocks.to_numpy()[np.ix_(genes, samples)]
    )
    assert 0.9 < (data.values - fitted).std() < 1
    assert_allclose(tables["gene_effects"]["effect"], data.values.mean(axis=1) - data.values.mean())
    assert_array_equal(result.memberships.argmax(axis=1), genes)
    coclustering = tables["column_pairs"]["probability"].to_numpy().reshape(24, 24)
    assert_allclose(coclustering, np.equal.outer(samples, samples), atol=0.05)


def test_k_merges_by_wards_rule():
    from scipy.cluster.hierarchy import fcluster, linkage

    data = gk.simulate("two_way", form="gene", tau=3, gene_clusters=7)
    result = gk.cluster(data, "two_way", form="gene", k=[3, 7, 9], choose="silhouette")
    assert result.ks == [3, 7]
    centred = data.to_frame().sub(data.values.mean(axis=1), axis=0)
    tree = linkage(centred.groupby(data.classes).transform("mean"), "ward")
    assert adjusted_rand_score(fcluster(tree, 3, "maxclust"), result.at(3).labels) == 1


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["two_way", "plaid", "bayesian_plaid", "factor_layers"])
def test_result_is_invariant_to_order_scale_axis_and_threads(algorithm):
    frame = gk.simulate("planted_layers", missing=0.02).to_frame()
    permuted = frame.sample(frac=1, random_state=1).sample(frac=1, axis=1, random_state=2) * 1e-30

    def find_groups(data, **options):
        result = gk.cluster(data, algorithm, **options)
        if algorithm == "two_way":
            axes = (data.index, result.gene_labels), (data.columns, result.sample_labels)
            return {
                frozenset(ids[axis_labels == c])
                for ids, axis_labels in axes
                for c in set(axis_labels)
            }
        direction = -1 if result.axis == "samples" else 1
        layers = (list(layer)[::direction] for layer in result.layers)
        return {frozenset([*data.index[rows], *data.columns[columns]]) for rows, columns in layers}

    expected = find_groups(frame, threads=1)
    assert len(expected) > 1
    assert find_groups(permuted) == expected
    assert find_groups(frame, axis="samples") == expected


@pytest.mark.parametrize("algorithm", ["two_way", "plaid", "bayesian_plaid", "factor_layers"])
def test_degenerate_matrices_give_valid_results_or_input_error(algorithm):
    rng = np.random.default_rng(0)
    additive = np.add.outer(rng.normal(size=20), rng.normal(size=6))
    for x in additive, np.ones((5, 4)), np.zeros((2, 2)):
        result = gk.cluster(x, algorithm)
        assert result.k == (algorithm == "two_way")
        assert "explain every value" in result.notes[0]
    exact_block = np.pad(np.ones((8, 3)), [(0, 22), (0, 7)])
    labels = gk.cluster(exact_block, algorithm).labels
    assert adjusted_rand_score(exact_block[:, 0], labels) == 1
    for shape in (2, 2), (2, 9), (9, 2), (3, 50):
        assert len(gk.cluster(rng.normal(size=shape), algorithm).assignments) == shape[0]
    incomplete = pd.DataFrame(gk.simulate("planted_layers").values, copy=True)
    incomplete.iloc[7], incomplete[3] = np.nan, np.nan
    result = gk.cluster(incomplete, algorithm)
    assert result.reasons[7] and "excluded 1 sample with no value: 3" in result.notes
    with pytest.raises(gk.InputError, match="at least two genes and two samples"):
        gk.cluster(rng.normal(size=(9, 1)), algorithm)


@pytest.mark.parametrize("form", FORMS)
def test_weighted_draws_match_enumeration(form):
    y, weights = np.random.default_rng(1).normal(size=(4, 3)), np.array([1, 5, 2, 9])
    grid = build_scale_grid(form, y.shape, adapt=False)
    model = kernel.TwoWayModel(y, grid, weights, [4, 1, 3])
    root_weights = np.sqrt(np.outer(weights, [4, 1, 3])).ravel()

    def project_means(rows, columns):
        design = np.kron(np.eye(4)[list(rows)], np.eye(3)[list(columns)]) * root_weights[:, None]
        return design @ np.linalg.pinv(design)

    def project_interaction(rows, columns):
        margins = project_means(rows, [0] * 3) + project_means([0] * 4, columns)
        return project_means(rows, columns) - margins + project_means([0] * 4, [0] * 3)

    z = project_interaction(range(4), range(3)) @ (root_weights * y.ravel())
    log_weights = {}
    for rows, columns in compute_exact_posterior(y, form, grid):
        block = project_interaction(rows, columns)
        parts = project_interaction(rows, range(3)), project_interaction(range(4), columns)
        covariance = np.eye(12) + np.tensordot(grid[0], [*(p - block for p in parts), block], 1)
        ratio = z @ np.linalg.solve(covariance, z) / (z @ z)
        expected = -(np.linalg.slogdet(covariance)[1] + 6 * np.log(ratio)) / 2
        actual = model.estimate_interaction(np.array(rows), np.array(columns))
        assert actual.log_likelihood == pytest.approx(expected, abs=1e-9)
        sizes = [*Counter(rows).values(), *Counter(columns).values()]
        log_weights[rows, columns] = expected + sum(map(math.lgamma, sizes))
    chains = model.sample_chains(kernel.Schedule(1, 2, 10_000, 500, thin=1, proposals=2))
    draws = [map(canonicalize_labels, axis_chains.draws.labels.tolist()) for axis_chains in chains]
    counts, total = Counter(zip(*draws, strict=True)), logsumexp(list(log_weights.values()))
    errors = [
        counts[key] / counts.total() - np.exp(log - total) for key, log in log_weights.items()
    ]
    assert np.abs(errors).sum() / 2 < 0.04


@pytest.mark.parametrize("form", ["gene", "block"])
@pytest.mark.parametrize("cluster_count", [1, 3])
def test_noisy_genes_form_no_clusters(form, cluster_count):
    rng, classes = np.random.default_rng(0), np.arange(150) % cluster_count
    values = 4 * np.eye(3)[classes][:, np.arange(24) % 3] * (cluster_count > 1)
    values += rng.normal(size=values.shape) * rng.lognormal(0, 0.6, (150, 1))
    settings = {"form": form, "chains": 1, "sweeps": 40}
    assert adjusted_rand_score(classes, gk.cluster(values, "two_way", **settings).labels) > 0.95
    assert gk.cluster(values, "two_way", variances="common", **settings).k > cluster_count


@pytest.mark.parametrize("missing_fraction", [0, 0.05])
@pytest.mark.parametrize("form", FORMS)
def test_noisy_samples_create_no_clusters(form, missing_fraction):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(400, 12)) * np.geomspace(0.5, 4, 12) * rng.lognormal(0, 0.3, (400, 1))
    values[rng.random(values.shape) < missing_fraction] = np.nan
    result = gk.cluster(values, "two_way", form=form, chains=1, sweeps=20)
    assert (result.gene_clusters, result.sample_clusters) == (1, 1)
    assert result.noise_sd == pytest.approx(np.nanstd(values), rel=0.1)


@pytest.mark.parametrize(("form", "missing_fraction"), [("block", 0), ("block", 0.05), ("sum", 0)])
def test_heavy_tails_create_no_clusters(form, missing_fraction):
    rng = np.random.default_rng(0)
    values = rng.standard_t(2, (300, 40))
    values[rng.random(values.shape) < missing_fraction] = np.nan
    result = gk.cluster(values, "two_way", form=form, chains=1, sweeps=20)
    assert (result.gene_clusters, result.sample_clusters) == (1, 1)


@pytest.mark.parametrize("constant_sd", [0, 0.003])
def test_many_constant_genes_create_no_clusters(constant_sd):
    sds = np.repeat([1, constant_sd], [240, 560])[:, None]
    values = np.random.default_rng(0).normal(0, sds, (800, 8))
    assert gk.cluster(values, "two_way", chains=1, sweeps=20).k == 1


def test_small_cluster_is_separated_from_heavy_tails():
    values, responds = np.random.default_rng(0).standard_t(3, (300, 40)), np.arange(300) < 15
    values[responds, 0] += 15
    result = gk.cluster(values, "two_way", chains=1, sweeps=20)
    assert (result.gene_clusters, result.sample_clusters) == (2, 2)
    assert adjusted_rand_score(responds, result.labels) > 0.9
    assert np.ptp(result.tables["block_effects"]["effect"]) == pytest.approx(15, rel=0.15)


def test_response_in_one_sample_is_not_taken_for_noise():
    rng, responds = np.random.default_rng(0), np.arange(400) % 3 == 0
    values = rng.normal(size=(400, 12))
    values[responds, 0] += 8
    values[:, 1] *= values[:, 0].std()
    result = gk.cluster(values, "two_way", chains=1, sweeps=20)
    assert adjusted_rand_score(responds, result.labels) > 0.95
    assert adjusted_rand_score(np.arange(12) == 0, result.sample_labels) == 1


@pytest.mark.parametrize("sample_count", [3, 8])
def test_opposite_responses_in_one_sample_are_found(sample_count):
    rng, classes = np.random.default_rng(0), np.arange(300) % 3
    values = rng.normal(6 * np.outer(classes, np.arange(sample_count) == 1))
    result = gk.cluster(values, "two_way", chains=1, sweeps=20)
    assert adjusted_rand_score(classes, result.labels) > 0.9


def test_mixture_merging_retains_overlapping_groups_and_absorbs_outliers():
    rng, classes = np.random.default_rng(0), np.arange(900) % 3
    points = rng.standard_t(6, (900, 3)) * [6, 1, 1] + np.outer(classes, [0, 5, 0])
    pieces = 4 * classes + np.digitize(points[:, 0], [-4, 0, 4])
    pieces[points[:, 2].argmax()] = 12
    merged = merge_by_mixture(points, pieces)
    assert merged.max() == 2
    assert adjusted_rand_score(classes, merged) > 0.9
    assert not merge_by_mixture(points[classes == 0], pieces[classes == 0].clip(max=3)).any()


@pytest.mark.parametrize("axis", ["genes", "samples"])
def test_groups_with_continuous_amplitudes_and_programs_are_not_divided(axis):
    rng, genes, samples = np.random.default_rng(0), np.arange(900) % 3, np.arange(30) % 3
    x = 3 * np.eye(3)[np.ix_(genes, samples)] * rng.lognormal(0, 0.3, (900, 1))
    x += rng.normal(0, 0.3, (900, 2)) @ rng.normal(size=(2, 30)) + rng.normal(size=x.shape)
    settings = {"chains": 1, "sweeps": 20, "axis": axis}
    result = gk.cluster(x, "two_way", **settings)
    assert (result.gene_clusters, result.sample_clusters) == (3, 3)
    assert adjusted_rand_score(result.gene_labels, genes) > 0.95
    assert adjusted_rand_score(result.sample_labels, samples) == 1
    assert gk.cluster(x, "two_way", merge=False, **settings).gene_clusters > 6


@pytest.mark.parametrize("distribution", ["normal", "exponential", "lognormal"])
def test_clusters_of_a_continuum_are_retained_and_reported(distribution):
    rng = np.random.default_rng(0)
    x = rng.normal(getattr(rng, distribution)(size=(900, 3)).repeat(10, axis=1))
    result = gk.cluster(x, "two_way", chains=1, sweeps=20)
    assert result.k > 6
    assert any(f"the {result.k} gene clusters divide a continuum" in note for note in result.notes)
