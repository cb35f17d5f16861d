"""Scores the verdict on discrete values, on repeated rows, and on counts of marker genes.

Usage: python benchmarks/discrete_accuracy.py SEED
"""

import sys
import warnings

import numpy as np
import pandas as pd

import genekin as gk

SHAPES = [(100, 5), (600, 4), (600, 6), (1200, 8)]
CLUSTER_COUNT = 4
NOISE_SIMULATORS = {
    "binary": lambda rng, shape: rng.integers(2, size=shape),
    "three levels": lambda rng, shape: rng.integers(3, size=shape),
    "log counts": lambda rng, shape: np.log2(1 + rng.poisson(1, shape)),
    "rounded": lambda rng, shape: rng.normal(size=shape).round(),
    "repeated": lambda rng, shape: repeat_rows(rng, rng.normal(size=shape)),
}


def repeat_rows(rng, values):
    """Return each row twice on average."""
    return values.repeat(rng.geometric(0.5, len(values)), axis=0)


def simulate_clusters(rng, kind, shape):
    """Return values and classes. Each cluster is high in one column."""
    classes = rng.integers(CLUSTER_COUNT, size=shape[0])
    is_high = np.arange(shape[1]) == classes[:, None]
    if kind == "rounded":
        return rng.normal(5 * is_high, 0.5).round(), classes
    if kind == "log counts":
        return np.log2(1 + rng.poisson(np.where(is_high, 50, 0.2))), classes
    table = repeat_rows(rng, np.column_stack([rng.normal(5 * is_high, 0.5), classes]))
    return table[:, :-1], table[:, -1].astype(int)


def simulate_markers(rng, tissue_count, replicate_count, fold_change, gene_count=1000):
    """Return counts, a sample sheet and classes. Each gene is high in one tissue."""
    classes = rng.integers(tissue_count, size=gene_count)
    tissues = np.repeat(np.arange(tissue_count), replicate_count)
    means = rng.lognormal(4.5, 1.2, (gene_count, 1)) * rng.lognormal(0, 0.2, len(tissues))
    means /= np.where(tissues == classes[:, None], 1, fold_change)
    counts = pd.DataFrame(rng.poisson(rng.gamma(20, means / 20))).add_prefix("s")
    sheet = pd.DataFrame({"sample": counts.columns, "condition": [f"t{i}" for i in tissues]})
    return counts, sheet, classes


def cluster_values(values, steps=()):
    return gk.cluster(gk.preprocess(values.astype(float), *steps), "auto")


def score_result(result, classes):
    """Return whether the verdict is right, and the ARI with unassigned rows as one cluster."""
    is_right = result.verdict.structure == "distinct" and result.k == len(set(classes))
    return is_right, gk.score(result.labels, classes)["adjusted_rand"]


def format_scores(scores):
    is_right, aris = np.transpose(scores)
    return f"{is_right.sum():.0f} of {len(scores)} right, mean ARI {aris.mean():.2f}"


def main(seed):
    warnings.simplefilter("ignore")
    rng = np.random.default_rng(seed)
    for steps in [], ["standardize"]:
        structures = [
            cluster_values(simulate(rng, shape), steps).verdict.structure
            for simulate in NOISE_SIMULATORS.values()
            for shape in SHAPES
        ]
        print(steps, f"noise: {structures.count('noise')} of {len(structures)} right")
        for kind in "rounded", "log counts", "repeated":
            data_sets = [simulate_clusters(rng, kind, shape) for shape in SHAPES * 2]
            scores = [
                score_result(cluster_values(values, steps), classes)
                for values, classes in data_sets
            ]
            print(steps, f"{kind}: {format_scores(scores)}")
    for replicate_count in 1, 2, 3:
        scores, stop_count = [], 0
        for tissue_count, fold_change in [(4, 30), (4, 200), (6, 30), (6, 200)] * 2:
            counts, sheet, classes = simulate_markers(
                rng, tissue_count, replicate_count, fold_change
            )
            try:
                scores.append(score_result(gk.auto(counts, samples=sheet), classes))
            except gk.InputError:
                stop_count += 1
        print(f"markers, {replicate_count} replicates: {format_scores(scores)}; {stop_count} stop")


if __name__ == "__main__":
    main(int(sys.argv[1]))
