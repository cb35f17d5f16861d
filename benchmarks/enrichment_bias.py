"""Measures how often `enrichment` reports gene sets that depend only on the expression level.

Usage: python benchmarks/enrichment_bias.py [DATASET_COUNT] [FIRST_SEED]
"""

import sys
import warnings
from dataclasses import replace

import numpy as np
from scipy.special import ndtri
from scipy.stats import rankdata

import genekin as gk

NULL_SET_COUNT = 200
# It leaves a median count of about 20, at which the power of a test depends on the level.
READ_FRACTION = 0.1
PROFILE_STEPS = "replicates", "standardize"
LOG_STEPS = "counts", "remove_batch"
STEPS_BY_NAME = {
    "max_fdr": ("counts", {"filter": {"max_fdr": 0.05}}, "remove_batch", *PROFILE_STEPS),
    "top_variable": (*LOG_STEPS, {"filter": {"top_variable": 500}}, *PROFILE_STEPS),
    "min_fold_change": (*LOG_STEPS, {"filter": {"min_fold_change": 3}}, *PROFILE_STEPS),
    "min_variance, raw counts": ({"filter": {"min_variance": 100}}, *LOG_STEPS, *PROFILE_STEPS),
    "no filter": (*LOG_STEPS, *PROFILE_STEPS),
}


def draw_null_sets(data, rng):
    """Return sets whose members are e times as likely for each SD of higher, or lower, mean."""
    normal_scores = ndtri(rankdata(np.nanmean(data.values, axis=1)) / (data.shape[0] + 1))
    gene_sets = {}
    for index in range(NULL_SET_COUNT):
        weights = np.exp(normal_scores * (-1) ** index)
        size = rng.integers(30, 300)
        gene_sets[f"null{index}"] = list(
            rng.choice(data.genes, size, replace=False, p=weights / weights.sum())
        )
    return gene_sets


def draw_true_sets(data, rng):
    """Return a set for each class: up to 30 of its genes, and 50 random genes."""
    classes = data.rows.get("class")
    return {
        f"true_{name}": [
            *rng.permutation(data.genes[classes == name])[:30],
            *rng.choice(data.genes, 50, replace=False),
        ]
        for name in sorted(set(classes) - {""})
    }


def list_enriched_sets(result, gene_sets):
    table = gk.validate(result, "enrichment", table="enrichment", gene_sets=gene_sets)
    return set(table["term"][(table["q"] <= 0.05) & (table["k"] == result.k)])


def main(dataset_count=5, first_seed=0):
    warnings.simplefilter("ignore")
    rates = {name: [] for name in ("auto", *STEPS_BY_NAME)}
    for seed in range(first_seed, first_seed + dataset_count):
        rng = np.random.default_rng(seed)
        data = gk.simulate("time_course", genes=5000, changed=0.3, fold_change=2, seed=seed)
        counts = rng.binomial(data.values.astype(int), READ_FRACTION)
        data = replace(data, storage=counts.astype(float))
        null_sets, true_sets = draw_null_sets(data, rng), draw_true_sets(data, rng)
        annotated = {"all": list(data.genes)}
        for name, values in rates.items():
            if name == "auto":
                result = gk.auto(data)
            else:
                result = gk.cluster(gk.preprocess(data, *STEPS_BY_NAME[name]), "kmeans", k=6)
            false_count = len(list_enriched_sets(result, null_sets | annotated))
            enriched = list_enriched_sets(result, true_sets | annotated)
            true_fraction = len(enriched & set(true_sets)) / len(true_sets)
            values.append((false_count / NULL_SET_COUNT, false_count > 0, true_fraction))
    print("| Analysis | Null sets enriched | Runs with any | True sets enriched |")
    for name, values in rates.items():
        print(f"| {name} |", " | ".join(f"{value:.1%}" for value in np.mean(values, axis=0)), "|")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
