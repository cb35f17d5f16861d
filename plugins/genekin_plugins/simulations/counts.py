"""The parts that the simulations of RNA-seq counts share."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from genekin.plugin import BoolArray, Floats

_UNEXPRESSED_FRACTION = 0.15
_RANDOM_SET_COUNT = 40
# The probability that a class's set lists one of its genes. As many other genes are added.
_SET_COVERAGE = 0.4
_MAX_SET_MEMBER_COUNT = 100


def draw_baselines(gene_count: int, rng: np.random.Generator) -> tuple[Floats, BoolArray]:
    """Return each gene's log2 mean count, and the mask of the genes that are expressed."""
    is_expressed = rng.random(gene_count) >= _UNEXPRESSED_FRACTION
    means = np.where(is_expressed, 8, -1)
    return rng.normal(means, 2.2), is_expressed


def draw_effects(
    shape: tuple[int, int], fraction: float, sd: float, rng: np.random.Generator
) -> Floats:
    """Return effects that are normal with probability `fraction`, and otherwise 0."""
    return (rng.random(shape) < fraction) * rng.normal(0, sd, shape)


def draw_bulk_counts(
    log2_means: Floats, dispersion: float, depth_sd: float, rng: np.random.Generator
) -> Floats:
    """Return negative-binomial counts, with a depth per column and a dispersion per row."""
    gene_count, sample_count = log2_means.shape
    means = 2**log2_means * rng.lognormal(0, depth_sd, sample_count)
    dispersions = dispersion * rng.lognormal(0, 0.5, (gene_count, 1))
    return rng.poisson(rng.gamma(1 / dispersions, means * dispersions)).astype(np.float64)


def draw_gene_sets(
    class_masks: Mapping[str, BoolArray], gene_count: int, rng: np.random.Generator
) -> pd.DataFrame:
    """Return the annotation `gene_sets`: an enriched set for each mask, and random sets."""
    set_masks = {}
    for name, mask in class_masks.items():
        member_count = min(_SET_COVERAGE * mask.sum(), _MAX_SET_MEMBER_COUNT)
        probabilities = member_count / np.where(mask, mask.sum(), gene_count)
        set_masks[name] = rng.random(gene_count) < probabilities
    for number in range(1, _RANDOM_SET_COUNT + 1):
        set_masks[f"random_set_{number}"] = rng.random(gene_count) < rng.uniform(0.002, 0.02)
    names, memberships = np.array([*set_masks]), np.column_stack([*set_masks.values()])
    return pd.DataFrame({"gene_sets": [";".join(names[row]) for row in memberships]})
