"""Measures the false-positive rate and power of `gk.sample_qc` on simulated experiments.

Usage: python benchmarks/sample_quality.py [DATASETS_PER_ROW] [FIRST_SEED]
"""

import itertools
import sys

import numpy as np
import pandas as pd

import genekin as gk

GENE_COUNT = 2000
DESIGNS = "plain", "batches", "subjects", "low counts", "hidden factors", "time course"


def simulate_experiment(seed, design, replicate_count, has_effects, defect=None):
    """Return negative-binomial counts with their sample sheet, and the defective samples' ids."""
    rng = np.random.default_rng(seed)
    group_count = 8 if design == "time course" else rng.integers(2, 4)
    groups = np.repeat(range(group_count), replicate_count)
    replicates = np.tile(range(replicate_count), group_count)
    ids = np.array([f"s{index}" for index in range(len(groups))])

    def draw_effects(level_count, fraction, sd):
        is_affected = rng.random((GENE_COUNT, 1)) < fraction
        return rng.normal(0, sd, (GENE_COUNT, level_count)) * is_affected

    logs = rng.normal(2 if design == "low counts" else 7, 2, (GENE_COUNT, 1))
    logs = logs + rng.normal(0, 0.5, len(groups))
    sample_sheet = pd.DataFrame({"sample": ids, "condition": [f"c{group}" for group in groups]})
    if has_effects:
        logs += draw_effects(group_count, rng.uniform(0.05, 0.3), 1.5)[:, groups]
    if design == "batches":
        batches = (replicates + groups) % 2
        logs += draw_effects(2, 0.5, 1)[:, batches]
        sample_sheet["batch"] = [f"b{batch}" for batch in batches]
    elif design == "subjects":
        logs += draw_effects(replicate_count, 1, 0.8)[:, replicates]
        sample_sheet["subject"] = [f"p{subject}" for subject in replicates]
    elif design == "hidden factors":
        logs += draw_effects(3, 0.3, 0.3) @ rng.normal(size=(3, len(groups)))
        logs[:10] += 6 * rng.integers(2, size=len(groups))
    elif design == "time course":
        sample_sheet = sample_sheet.assign(
            condition=np.where(groups < 4, "wt", "mutant"), time=groups % 4
        )
    defective = [rng.integers(replicate_count)] if defect else []
    if defect == "noisy":
        logs[:, defective] += draw_effects(1, 1, 2)
    elif defect == "degraded":
        logs[:, defective] += 3 * np.sign(draw_effects(1, 0.4, 1))
    elif defect == "shallow":
        logs[:, defective] += np.log2(0.01)
    elif defect == "swap":
        defective.append(defective[0] + replicate_count)
        logs[:, defective] = logs[:, defective[::-1]]
    dispersion = rng.uniform(0.01, 0.1)
    counts = rng.poisson(rng.gamma(1 / dispersion, 2**logs * dispersion))
    return gk.read(pd.DataFrame(counts, columns=ids), samples=sample_sheet), set(ids[defective])


def list_flagged(data):
    table = gk.sample_qc(data)
    return set(table["id"][table["flag"] != ""])


def main(dataset_count=100, first_seed=0):
    scenarios = {
        "flagged, no effects": (False, None),
        "flagged, with effects": (True, None),
        **{
            f"{defect} found": (True, defect) for defect in ("noisy", "degraded", "shallow", "swap")
        },
    }
    seeds = itertools.count(first_seed)
    print("| Design |", " | ".join(scenarios), "| swap among the flagged |")
    for design in DESIGNS:
        fractions = []
        for has_effects, defect in scenarios.values():
            # With two replicates per group, the swapped pair is not identifiable.
            sizes = itertools.cycle(range(3 if defect == "swap" else 2, 7))
            detections, inclusions = [], []
            for size in itertools.islice(sizes, dataset_count):
                data, defective = simulate_experiment(
                    next(seeds), design, size, has_effects, defect
                )
                flagged = list_flagged(data)
                detections.append(flagged == defective if defect else bool(flagged))
                inclusions.append(flagged >= defective)
            fractions.append(f"{np.mean(detections):.1%}")
        # The last scenario is the swap.
        fractions.append(f"{np.mean(inclusions):.1%}")
        print(f"| {design} |", " | ".join(fractions), "|", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
