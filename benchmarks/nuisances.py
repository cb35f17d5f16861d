"""Scores `gk.auto` on counts with a nuisance that the sample sheet does not call a batch.

Usage: python benchmarks/nuisances.py FIRST_SEED SEED_COUNT

Each data set is analyzed with the nuisance column, and without it.
"""

import sys
import warnings

import numpy as np
import pandas as pd

import genekin as gk

GENE_COUNT, CLUSTER_SIZE = 5000, 120


def draw_counts(log_effects, rng):
    """Return negative binomial counts, with gene-specific dispersions and unequal depths."""
    baseline = 2 ** rng.normal(6, 2, (GENE_COUNT, 1))
    means = baseline * 2 ** (log_effects + rng.normal(0, 0.3, log_effects.shape[1]))
    dispersions = (0.02 + 1 / (baseline + 3)) * rng.lognormal(0, 0.5, (GENE_COUNT, 1))
    counts = rng.poisson(rng.gamma(1 / dispersions, means * dispersions))
    return pd.DataFrame(counts).add_prefix("s").add_prefix("g", axis=0)


def simulate_conditions(rng, heading):
    """Three conditions and three response shapes. The measurement rises with the condition."""
    levels = np.repeat([0, 1, 2], 10)
    measurement = rng.normal(0, 1, 30) + 0.7 * levels
    classes = np.zeros(GENE_COUNT, int)
    classes[: 3 * CLUSTER_SIZE] = np.repeat([1, 2, 3], CLUSTER_SIZE)
    effects = np.array([[0, 0, 0], [0, 1, 2], [0, -1, -2], [0, 2, 0]], float)[classes][:, levels]
    effects[-2000:] += rng.normal(0, 0.3, (2000, 1)) * measurement
    return effects, {"condition": [f"c{level}" for level in levels], heading: measurement}, classes


def simulate_cohort(rng, heading):
    """Three subtypes in two batches, and a nuisance that is independent of both."""
    classes, batches, levels = (rng.integers(0, count, 90) for count in (3, 2, 2))
    effects = rng.normal(0, 0.5, (GENE_COUNT, 90)) + rng.normal(0, 0.5, (GENE_COUNT, 1)) * batches
    effects[: 3 * CLUSTER_SIZE] += 1.3 * (np.repeat([0, 1, 2], CLUSTER_SIZE)[:, None] == classes)
    if heading == "sex":
        effects[-12:] += 9 * levels - 5
        column = np.where(levels, "male", "female")
    else:
        column = levels if heading == "platform" else 8 - 4 * levels + rng.normal(0, 0.5, 90)
        effects += rng.normal(0, 0.3, (GENE_COUNT, 1)) * (column - column.mean()) / column.std()
    return effects, {"batch": batches, heading: column}, classes


def score_run(counts, sheet, classes, axis):
    """Return the adjusted Rand index, or NaN if the run stops."""
    try:
        result = gk.auto(counts, samples=sheet, axis=axis)
    except gk.InputError:
        return np.nan
    return gk.score(result.labels, classes)["adjusted_rand"]


def main(first_seed, seed_count):
    warnings.simplefilter("ignore", gk.GenekinWarning)
    print("| Clustered | Column | Stopped | Mean ARI | Without the column |\n|---|---|---|---|---|")
    for axis, simulate, headings in (
        ("genes", simulate_conditions, ("age", "score")),
        ("samples", simulate_cohort, ("platform", "RIN", "sex")),
    ):
        for heading in headings:
            scores = []
            for seed in range(first_seed, first_seed + seed_count):
                rng = np.random.default_rng(seed)
                effects, columns, classes = simulate(rng, heading)
                counts = draw_counts(effects, rng)
                sheet = pd.DataFrame({"sample": counts.columns, **columns})
                sheets = sheet, sheet.drop(columns=heading)
                scores.append([score_run(counts, each, classes, axis) for each in sheets])
            table = pd.DataFrame(scores)
            means = " | ".join(f"{mean:.2f}" for mean in table.mean())
            print(f"| {axis} | `{heading}` | {table[0].isna().sum()} | {means} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
