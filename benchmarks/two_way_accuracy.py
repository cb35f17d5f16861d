"""Scores `two_way` and `factor_layers` on matrices that violate their published assumptions.

Usage: python benchmarks/two_way_accuracy.py FIRST_SEED SEED_COUNT
"""

import itertools
import sys
import warnings

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import cross_val_predict

import genekin as gk

GENE_COUNT, SAMPLE_COUNT, GENE_CLUSTER_COUNT, SAMPLE_CLUSTER_COUNT = 1000, 32, 6, 5
CASES = (
    "noise",
    "noise, unequal samples",
    "noise, heavy tails",
    "blocks",
    "blocks, unequal samples",
    "blocks, heavy tails",
    "blocks, amplitudes",
    "blocks, programs",
    "blocks, weak",
)
SHAPES = (1000, 32), (400, 12), (2000, 20), (300, 60)


def simulate_matrix(case, rng):
    """Return a matrix, its genes' classes and the rank of its signal."""
    classes = rng.integers(GENE_CLUSTER_COUNT, size=GENE_COUNT)
    profiles = rng.normal(size=(GENE_CLUSTER_COUNT, SAMPLE_CLUSTER_COUNT))
    profiles = profiles[:, np.arange(SAMPLE_COUNT) % SAMPLE_CLUSTER_COUNT]
    if case.startswith("noise"):
        classes, profiles = classes * 0, profiles[:1] * 0
    signal = profiles[classes] * (0.55 if "weak" in case else 1)
    if "amplitudes" in case:
        signal *= rng.lognormal(0, 0.3, (GENE_COUNT, 1))
    if "programs" in case:
        signal += rng.normal(0, 0.3, (GENE_COUNT, 4)) @ rng.normal(size=(4, SAMPLE_COUNT))
    shape = signal.shape
    noise = rng.standard_t(3, shape) / 1.4 if "tails" in case else rng.normal(size=shape)
    noise *= rng.lognormal(0, 0.4, (GENE_COUNT, 1))
    if "samples" in case:
        noise *= rng.lognormal(0, 0.5, SAMPLE_COUNT)
    rank = np.linalg.matrix_rank(signal - signal.mean(axis=1, keepdims=True))
    return signal + noise, classes, rank


def simulate_heavy_tails(rng, shape, df, responder_count=0):
    """Return t noise in which the first `responder_count` genes rise by 10 in one sample."""
    values = rng.standard_t(df, shape) / 1.3 * rng.lognormal(0, 0.4, (shape[0], 1))
    values[:responder_count, 0] += 10
    return values


def simulate_continuum(rng, shape, distribution, program_count):
    """Return programs in four sample clusters, whose gene loadings are continuous, plus noise."""
    loadings = getattr(rng, distribution)(size=(shape[0], program_count))
    activities = rng.normal(0, 1.5, (program_count, 4))[:, np.arange(shape[1]) % 4]
    noise = rng.normal(size=shape) * rng.lognormal(0, 0.4, (shape[0], 1))
    return loadings / loadings.std() @ activities + noise


def print_shape_table(seeds):
    """Print how many runs give the expected result, with the seeds cycling through `SHAPES`."""

    def cluster_each(simulate, *argument_lists):
        for seed, *arguments in itertools.product(seeds, *argument_lists):
            values = simulate(np.random.default_rng(seed), SHAPES[seed % len(SHAPES)], *arguments)
            yield gk.cluster(values, "two_way", chains=1, sweeps=20)

    def print_row(name, expected, matches):
        print(f"| {name} | {expected} | {sum(matches)} of {len(matches)} |", flush=True)

    print("\n| Data | Expected | Runs |\n|---|---|---|")
    nulls = cluster_each(simulate_heavy_tails, (1.5, 2, 2.5, 3))
    print_row("t noise", "One cluster", [result.k == 1 for result in nulls])
    responses = cluster_each(simulate_heavy_tails, (3, 5), [30])
    print_row("t noise, 30 responding genes", "Two clusters", [each.k == 2 for each in responses])
    for distribution in "normal", "exponential", "lognormal", "uniform":
        results = cluster_each(simulate_continuum, [distribution], (1, 2))
        matches = [any("no separate groups" in note for note in each.notes) for each in results]
        print_row(f"Continuum, {distribution}", "Reported as a continuum", matches)


def score_oracle(data_sets):
    """Return the mean ARI of a cross-validated classifier that is given the classes."""
    scores = []
    for values, classes, _ in data_sets:
        if classes.any():
            centred = (values - values.mean(axis=1, keepdims=True))[:, 1:]
            predicted = cross_val_predict(LinearDiscriminantAnalysis(), centred, classes)
            scores.append(gk.score(predicted, classes)["adjusted_rand"])
    return f"{np.mean(scores):.2f}" if scores else ""


def score_partitions(data_sets, **settings):
    """Return the range of k and the mean ARI, as a table cell."""
    ks, scores = [], []
    for values, classes, _ in data_sets:
        result = gk.cluster(values, "two_way", chains=1, sweeps=20, **settings)
        ks.append(result.k)
        scores.append(gk.score(result.labels, classes)["adjusted_rand"])
    return f"{min(ks)} to {max(ks)}; {np.mean(scores):.2f}"


def count_excess_ranks(data_sets, **settings):
    """Return the number of runs of `factor_layers` that exceed the true rank, as a table cell."""
    settings |= {"chains": 1, "sweeps": 60, "max_layers": 12}
    ranks = [gk.cluster(values, "factor_layers", **settings).rank for values, *_ in data_sets]
    return str(np.greater(ranks, [rank for *_, rank in data_sets]).sum())


def main(first_seed, seed_count):
    warnings.simplefilter("ignore", gk.GenekinWarning)
    print("| Data | `two_way`, published | `two_way` | Oracle | Factors, published | Factors |")
    print("|---|---|---|---|---|---|")
    seeds = range(first_seed, first_seed + seed_count)
    for case in CASES:
        data_sets = [simulate_matrix(case, np.random.default_rng(seed)) for seed in seeds]
        cells = (
            case.capitalize(),
            score_partitions(data_sets, variances="common", merge=False),
            score_partitions(data_sets),
            score_oracle(data_sets),
            count_excess_ranks(data_sets, variances="common"),
            count_excess_ranks(data_sets),
        )
        print(f"| {' | '.join(cells)} |", flush=True)
    print_shape_table(seeds)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
