"""The kernel's samplers, and its summaries of draws. Geweke's test is among the Rust tests."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal
from scipy import signal, stats
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform
from sklearn.metrics import mutual_info_score

import exact_posteriors
import genekin as gk
from genekin import kernel
from oracles import NA

FOUR_ROWS = np.array([(-1.2, -0.8), (-1, -1.1), (0.9, 1.2), (1.1, 0.7)])
# The clusters overlap, so that the posterior is not concentrated on one partition.
SEVEN_ROWS = np.array(
    [
        (-1.6, -0.9, 0.4),
        (-1.1, -1.4, 0.9),
        (1.3, 1.7, -0.8),
        (1.8, 0.9, -1.2),
        (0.2, -0.3, 2.1),
        (-0.6, 1.5, 1.1),
        (2.4, -1.9, 0.1),
    ]
)
LONG_SCHEDULE = kernel.Schedule(1, chains=2, sweeps=100_100, burn_in=100, thin=1, proposals=2)
MOVES = {
    "gibbs": {"proposals": 0},
    "split-merge": {"gibbs_moves": False, "proposals": 10},
    "both": {},
}


def create_crp_model(x, **settings):
    return kernel.ChineseRestaurantModel(x, **{"shrinkage": 1, "shape": 0.5} | settings)


def assert_matches_exact_posterior(sample, exact, schedule):
    """Also check that a wrong prior fails. Independent draws have total variation <= 0.02."""
    assert exact_posteriors.compute_total_variation(sample(schedule).draws.labels, exact) < 0.03
    wrong_prior_schedule = replace(schedule, concentration=1.2)
    assert (
        exact_posteriors.compute_total_variation(sample(wrong_prior_schedule).draws.labels, exact)
        > 0.04
    )


def test_exact_posterior_matches_worked_example():
    exact, total = exact_posteriors.compute_posterior(
        4, lambda rows: exact_posteriors.compute_log_marginal(FOUR_ROWS[list(rows)])
    )
    assert total - math.lgamma(5) == pytest.approx(-15.492694, abs=1e-6)
    assert sum(probability for p, probability in exact.items() if p[1] == 0) == pytest.approx(
        0.711834, 1e-6
    )
    x = np.array([(2, -2, 1), (-2, 2, -1), (0, 2, -2.0)])
    exact, _ = exact_posteriors.compute_posterior(
        3, exact_posteriors.build_variant_marginal(x, [(0, 1), (1, 2)], [1, -1])
    )
    assert_allclose([exact[0, 0, 0], exact[0, 1, 2]], [0.596545, 0.062889], atol=1e-6)


def test_memberships_match_worked_example():
    assignment = create_crp_model(FOUR_ROWS).summarize_partition(
        np.array([0, 0, 1, 1]), np.zeros(4, int)
    )
    assert_allclose(assignment.memberships[0], [0.572441, 0.254283], atol=1e-6)
    assert_allclose(
        [assignment.tightness[0], *assignment.distances], [0.597512, 0.949450], atol=1e-6
    )


@pytest.mark.parametrize("moves", MOVES)
@pytest.mark.parametrize("has_missing_values", [False, True])
def test_crc_matches_enumeration(moves, has_missing_values):
    x = SEVEN_ROWS.copy()
    if has_missing_values:
        x[[0, 2, 2, 4, 6], [1, 0, 2, 2, 0]] = NA
    exact, _ = exact_posteriors.compute_posterior(
        7, lambda rows: exact_posteriors.compute_log_marginal(x[list(rows)])
    )
    assert_matches_exact_posterior(
        create_crp_model(x).sample_chains, exact, replace(LONG_SCHEDULE, **MOVES[moves])
    )


@pytest.mark.parametrize(
    ("windows", "signs"),
    [([(0, 1, 2)], [1, -1]), ([(0, 1), (1, 2)], [1]), ([(0, 1), (1, 2)], [1, -1])],
)
def test_crc_with_variants_matches_enumeration(windows, signs):
    exact, _ = exact_posteriors.compute_posterior(
        7, exact_posteriors.build_variant_marginal(SEVEN_ROWS, windows, signs)
    )
    model = create_crp_model(SEVEN_ROWS, windows=windows, inversion=len(signs) == 2)
    assert_matches_exact_posterior(model.sample_chains, exact, LONG_SCHEDULE)


def test_crc_with_variants_and_missing_values_matches_enumeration():
    x, windows = SEVEN_ROWS[:4].copy(), [[0, 1], [1, 2]]
    x[[0, 2, 3], [0, 1, 2]] = NA

    def compute_log_marginal(rows):
        log_densities = []
        for variant_indices in np.ndindex(*[4] * len(rows)):
            windowed = [
                (-1) ** v * x[row, windows[v // 2]]
                for row, v in zip(rows, variant_indices, strict=True)
            ]
            outside_window = [
                x[row, 2 - v // 2 * 2] for row, v in zip(rows, variant_indices, strict=True)
            ]
            log_densities.append(
                exact_posteriors.compute_log_marginal(windowed)
                + exact_posteriors.compute_log_marginal(outside_window)
            )
        return math.log(np.exp(log_densities).mean())

    model = create_crp_model(x, windows=windows, inversion=True)
    assert_matches_exact_posterior(
        model.sample_chains,
        exact_posteriors.compute_posterior(4, compute_log_marginal)[0],
        LONG_SCHEDULE,
    )


@pytest.mark.slow
@pytest.mark.parametrize("moves", MOVES)
def test_shared_covariance_matches_enumeration(moves):
    """Given a partition, the rows have a matrix t distribution."""
    x, shrinkage, df, variance = SEVEN_ROWS[:6], 0.7, 5, 0.8
    log_weights = {}
    for partition in exact_posteriors.enumerate_partitions(len(x)):
        row_covariance = np.eye(len(x)) + np.equal.outer(partition, partition) / shrinkage
        scatter = df * variance * np.eye(3) + x.T @ np.linalg.solve(row_covariance, x)
        log_weights[partition] = (
            sum(map(math.lgamma, np.bincount(partition)))
            - 3 / 2 * np.linalg.slogdet(row_covariance)[1]
            - (len(x) + df) / 2 * np.linalg.slogdet(scatter)[1]
            + 3 * df / 2 * math.log(variance)
        )
    total = sum(map(math.exp, log_weights.values()))
    exact = {partition: math.exp(value) / total for partition, value in log_weights.items()}
    sample = partial(
        kernel.sample_shared_covariance,
        x,
        shrinkage=shrinkage,
        prior_df=df,
        prior_variance=variance,
    )
    schedule = replace(LONG_SCHEDULE, sweeps=20_100, **MOVES[moves])
    assert_matches_exact_posterior(sample, exact, schedule)
    chains = sample(replace(schedule, sweeps=500))
    assert chains.best_log_posteriors.max() == pytest.approx(max(log_weights.values()))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"initial_labels": [[0, 1]]}, "initial label"),
        ({"initial_labels": [[0, 1, 2, 4]]}, "initial label"),
        ({"prior_variance": 0}, "above 0"),
        ({"shrinkage": 0}, "shrinkage"),
    ],
)
def test_shared_covariance_rejects_invalid_arguments(settings, message):
    prior = {"shrinkage": 1, "prior_df": 4, "prior_variance": 1}
    with pytest.raises(gk.InputError, match=message):
        kernel.sample_shared_covariance(FOUR_ROWS, kernel.Schedule(1), **prior | settings)


def test_crc_grows_beyond_its_initial_cluster_capacity():
    """Entirely missing rows follow the prior, whose mean here is 14 clusters."""
    schedule = kernel.Schedule(1, 2, 20_000, start=1, concentration=10)
    chains = create_crp_model(np.full((30, 1), NA)).sample_chains(schedule)
    assert chains.clusters[:, 100:].mean() == pytest.approx(
        (10 / np.arange(10, 40)).sum(), rel=0.01
    )


def test_the_log_posterior_is_that_of_the_observed_values():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3, 60))[np.arange(20) % 3] + 0.3 * rng.normal(size=(20, 60))
    x[rng.random(x.shape) < 0.1] = NA
    chains = create_crp_model(x, shrinkage=0.5, shape=2).sample_chains(
        kernel.Schedule(1, 1, 20, concentration=2)
    )
    labels = chains.best_labels[0]
    expected = sum(
        math.log(2)
        + math.lgamma((labels == c).sum())
        + exact_posteriors.compute_log_marginal(x[labels == c], 0.5, 2)
        for c in set(labels)
    )
    assert chains.best_log_posteriors[0] == pytest.approx(expected, rel=1e-10)


def test_dendrogram_merges_the_closest_pair():
    rng = np.random.default_rng(1)
    x, labels = rng.normal(size=(24, 5)) + np.arange(24)[:, None] % 3, np.arange(24) % 8
    groups = {c: np.flatnonzero(labels == c) for c in range(8)}

    def compute_distance(pair):
        a, b = (groups[c] for c in pair)
        return (
            exact_posteriors.compute_log_marginal(x[a])
            + exact_posteriors.compute_log_marginal(x[b])
            - exact_posteriors.compute_log_marginal(x[[*a, *b]])
        )

    for node, merge in enumerate(
        create_crp_model(x).summarize_partition(labels, np.zeros(24, int)).dendrogram, 8
    ):
        pair = min(((a, b) for a in groups for b in groups if a < b), key=compute_distance)
        assert_allclose(merge[:3], [*pair, compute_distance(pair)], atol=1e-9)
        groups[node] = np.concatenate([groups.pop(c) for c in pair])


@pytest.mark.slow
@pytest.mark.parametrize("moves", MOVES)
def test_a_model_written_in_python_matches_enumeration(moves):
    counts = [0, 1, 5, 9]

    def compute_log_marginal(rows):
        """Poisson counts with an exponential prior on the rate, omitting the factorial terms."""
        total = sum(counts[row] for row in rows)
        return math.lgamma(total + 1) - (total + 1) * math.log(len(rows) + 0.2) + math.log(0.2)

    schedule = replace(
        LONG_SCHEDULE, sweeps=8000, **MOVES[moves] | {"proposals": 2 * (moves != "gibbs")}
    )
    exact, _ = exact_posteriors.compute_posterior(4, compute_log_marginal)
    assert_matches_exact_posterior(
        lambda s: kernel.sample_partitions(compute_log_marginal, 4, s), exact, schedule
    )


def test_errors_in_a_python_model_propagate():
    with pytest.raises(ZeroDivisionError):
        kernel.sample_partitions(lambda rows: 1 // (len(rows) - 1), 5, kernel.Schedule(1))
    with pytest.raises(ValueError, match="is NaN"):
        kernel.sample_partitions(lambda rows: math.nan, 5, kernel.Schedule(1))
    with pytest.raises(gk.InputError, match="yields no draws"):
        kernel.sample_partitions(len, 5, kernel.Schedule(1, sweeps=5, burn_in=5))


def test_draw_summaries_match_worked_example():
    draws = kernel.Draws(np.array([[0, 0, 1, 1], [0, 0, 1, 1], [0, 0, 0, 1], [0, 1, 2, 2]]))
    assert_equal(squareform(draws.pairwise(), checks=False), [0.75, 0.25, 0, 0.25, 0, 0.75])
    losses = [
        draws.compute_expected_loss(c, loss) for c in draws.labels[::3] for loss in kernel.LOSSES
    ]
    assert_allclose(losses, [1, 0.422180, 1.5, 0.672180], atol=1e-6)
    assert_equal(kernel.cut_at_height(draws.build_tree(np.zeros((4, 1))), 0.999), [0, 0, 1, 1])


def generate_noisy_draws(seed, row_count, draw_count=40, k=3, noise_fraction=0.3):
    rng = np.random.default_rng(seed)
    return np.where(
        rng.random((draw_count, row_count)) < noise_fraction,
        rng.integers(k + 1, size=(draw_count, row_count)),
        np.arange(row_count) % k,
    )


@pytest.mark.parametrize("seed", range(6))
def test_point_estimates_minimize_the_loss_over_all_partitions(seed):
    labels = generate_noisy_draws(seed, 6, noise_fraction=0.1 * seed + 0.2)
    draws, coclustering = kernel.Draws(labels), (labels[:, None] == labels[:, :, None]).mean(axis=0)
    assert_allclose(draws.pairwise(), coclustering)
    assert_allclose(draws.pairwise(np.array([5, 2])), coclustering[np.ix_([5, 2], [5, 2])])
    for loss in kernel.LOSSES:
        minimum = min(
            draws.compute_expected_loss(p, loss) for p in exact_posteriors.enumerate_partitions(6)
        )
        assert draws.compute_expected_loss(draws.estimate(loss), loss) == pytest.approx(minimum)
    candidate = labels[0]
    binder = np.abs((candidate[:, None] == candidate) - coclustering).sum() / 2
    nats = [
        stats.entropy(np.bincount(candidate))
        + stats.entropy(np.bincount(d))
        - 2 * mutual_info_score(candidate, d)
        for d in labels
    ]
    actual = [draws.compute_expected_loss(candidate, loss) for loss in kernel.LOSSES]
    assert_allclose(actual, [binder, np.mean(nats) / math.log(2)])
    classes = np.arange(6) % 3
    assert_allclose(draws.compute_affinities(classes), coclustering @ np.eye(3)[classes] / 2)


def test_estimates_from_diffuse_draws_have_few_clusters():
    draws = kernel.Draws(np.random.default_rng(0).integers(5, size=(50, 3000)))
    assert draws.estimate("binder").max() < 13
    assert draws.estimate("vi").max() == 0


def test_the_tree_is_complete_linkage_and_then_ward():
    rng = np.random.default_rng(0)
    # Four groups that never co-cluster; within a group, co-clustering fractions rarely tie.
    groups = np.repeat(range(4), [4, 9, 6, 5])
    probabilities = rng.random(24)
    draws = kernel.Draws(2 * groups + (rng.random((50_000, 24)) < probabilities))
    profiles = np.array([[0.0], [1], [5], [2.2]])[groups]
    tree = draws.build_tree(profiles - profiles.mean())
    expected = hierarchy.complete(squareform(1 - draws.pairwise()))
    assert_allclose(hierarchy.cophenet(tree), hierarchy.cophenet(expected))
    for k in 2, 3:
        ward = hierarchy.fcluster(hierarchy.ward(profiles), k, "maxclust")
        assert exact_posteriors.canonicalize_labels(
            kernel.cut_tree(tree, k)
        ) == exact_posteriors.canonicalize_labels(ward)


def test_tree_from_a_row_subset_preserves_small_clusters():
    groups = np.r_[np.arange(995) % 3, 3, 3, 3, 4, 4]
    draws = kernel.Draws(2 * groups + (np.random.default_rng(0).random((60, 1000)) < 0.2))
    tree = draws.build_tree(np.zeros((1000, 1)), exact_rows=40)
    assert hierarchy.is_valid_linkage(tree) and hierarchy.is_monotonic(tree)
    assert_equal(kernel.cut_at_height(tree, 0.999), groups)


def test_split_rhat_matches_worked_example_and_edge_cases():
    assert kernel.split_rhat([[1, 2, 3, 4], [3, 4, 5, 6]]) == pytest.approx(2.415229)
    assert kernel.split_rhat([[2] * 6, [2] * 6]) == 1
    assert kernel.split_rhat([[2] * 6, [3] * 6]) == math.inf
    assert math.isnan(kernel.split_rhat([[1, 2, 3]]))


@pytest.mark.parametrize("rho", [0, 0.5, 0.9])
def test_effective_size_matches_the_ar1_formula(rho):
    noise = np.random.default_rng(0).normal(size=(4, 50_000))
    actual = kernel.effective_size(signal.lfilter([1], [1, -rho], noise))
    assert actual == pytest.approx(noise.size * (1 - rho) / (1 + rho), rel=0.1)
