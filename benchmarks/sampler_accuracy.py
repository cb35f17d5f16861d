"""Measures how often `crc` and `imm` find the subtypes of samples under continuous programs.

Usage: python benchmarks/sampler_accuracy.py SEED [COHORT_DIRECTORY] [--published]

COHORT_DIRECTORY has a NAME.tsv.gz and a NAME.labels.tsv for each public cohort.
"""

import argparse
import itertools
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import genekin as gk

GENE_COUNT, MAX_GENE_COUNT = 400, 500
PUBLISHED_SETTINGS = {"crc": {"merge": False}, "imm": {"covariance": "diagonal"}}
# Each distribution has a variance of about 1.
SAMPLER_BY_DISTRIBUTION = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "exponential": lambda rng, shape: rng.exponential(size=shape),
    "log-normal": lambda rng, shape: rng.lognormal(size=shape) / 2.16,
    "beta(5, 1.2)": lambda rng, shape: rng.beta(5, 1.2, shape) / 0.147,
    "t(3)": lambda rng, shape: rng.standard_t(3, shape) / 1.73,
}
COHORT_SETTINGS = (
    {},
    {"samples": 60, "k": 3},
    {"fold_change": 1.8},
    {"k": 1},
    {"k": 1, "samples": 60},
    {"samples": 250, "k": 6},
)


def simulate_samples(rng, labels, distribution, program_count, loading_sd):
    """Return samples by genes, as subtype means plus programs plus unit noise, and `labels`."""
    means = rng.normal(0, 0.8, (labels.max() + 1, GENE_COUNT))[labels]
    activities = SAMPLER_BY_DISTRIBUTION[distribution](rng, (len(labels), program_count))
    loadings = rng.normal(0, loading_sd, (program_count, GENE_COUNT))
    return rng.normal(means + activities @ loadings), labels


def simulate_normal_programs(rng, loading_sd):
    for k, sample_count, _ in itertools.product((1, 3, 5), (60, 120), range(3)):
        yield simulate_samples(rng, rng.integers(k, size=sample_count), "normal", 4, loading_sd)


def simulate_distributions(rng, build_labels):
    """Yield two data sets for each distribution and sample count, with 1 to 4 programs."""
    cases = itertools.product(SAMPLER_BY_DISTRIBUTION, (30, 60, 120, 200), (0.3, 0.6))
    for distribution, sample_count, loading_sd in cases:
        labels = build_labels(np.arange(sample_count))
        yield simulate_samples(rng, labels, distribution, rng.integers(1, 5), loading_sd)


def simulate_small_subtypes(rng):
    for k, size, _ in itertools.product((4, 5, 6, 8), (4, 5, 6), range(3)):
        yield simulate_samples(rng, np.arange(k * size) % k, "normal", 3, 0.6)


def select_variable_genes(values):
    return values[:, np.argsort(-values.var(axis=0))[:MAX_GENE_COUNT]]


def simulate_cohorts(seed):
    for settings, offset in itertools.product(COHORT_SETTINGS, range(2)):
        data = gk.simulate("cohort", genes=2000, batch_sd=0, seed=seed + offset, **settings)
        counts = np.asarray(data.values, float)
        depths = counts.sum(axis=0)
        values = np.log2(1 + counts / depths * depths.mean()).T
        yield select_variable_genes(values), pd.factorize(np.asarray(data.columns.get("class")))[0]


def read_cohorts(directory):
    for path in sorted(directory.glob("*.labels.tsv")):
        classes = pd.read_csv(path, sep="\t", index_col=0).iloc[:, 0]
        matrix_path = path.with_name(path.name.replace(".labels.tsv", ".tsv.gz"))
        table = pd.read_csv(matrix_path, sep="\t", index_col=0)
        values = table[classes.index.astype(str)].dropna().to_numpy(float).T
        if values.max() > 100:
            values = np.log2(values.clip(1))
        values = values - values.mean(axis=1, keepdims=True)
        yield select_variable_genes(values), pd.factorize(classes)[0]


def score_algorithm(datasets, algorithm, settings):
    """Return a table cell: the runs with the true k, the mean k and the mean ARI."""
    scores = []
    for values, expected in datasets:
        result = gk.cluster(values, algorithm, chains=2, sweeps=20, **settings)
        ari = gk.score(result.labels, expected)["adjusted_rand"]
        scores.append((result.k == expected.max() + 1, result.k, ari))
    is_correct, ks, aris = np.transpose(scores)
    return f"{is_correct.sum():.0f}, {ks.mean():.1f}, {aris.mean():.2f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seed", type=int)
    parser.add_argument("cohort_directory", type=Path, nargs="?")
    parser.add_argument("--published", action="store_true", help="run the published models")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    rng = np.random.default_rng(arguments.seed)
    datasets_by_name = {
        "Moderate normal programs": simulate_normal_programs(rng, 0.3),
        "Strong normal programs": simulate_normal_programs(rng, 0.6),
        "One group": simulate_distributions(rng, np.zeros_like),
        "2 to 5 subtypes": simulate_distributions(rng, lambda rows: rows % rng.integers(2, 6)),
        "A subtype of 3 samples": simulate_distributions(rng, lambda rows: (rows < 3).astype(int)),
        "Subtypes of 4 to 6 samples": simulate_small_subtypes(rng),
        "Simulated cohorts": simulate_cohorts(arguments.seed),
    }
    if arguments.cohort_directory:
        datasets_by_name["Public cohorts"] = read_cohorts(arguments.cohort_directory)
    print("| Data | Runs | crc: runs with the true k, mean k, mean ARI | imm |")
    for name, generator in datasets_by_name.items():
        datasets = list(generator)
        cells = [
            score_algorithm(datasets, algorithm, settings if arguments.published else {})
            for algorithm, settings in PUBLISHED_SETTINGS.items()
        ]
        print(f"| {name} | {len(datasets)} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
