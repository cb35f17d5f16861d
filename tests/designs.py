"""Simulated experiments with a known design."""

import numpy as np
import pandas as pd

import genekin as gk


def simulate_counts(log2_effects, seed=0, levels=(6, 11), dispersion=0.02):
    """Return negative-binomial counts around random levels, for genes x samples `log2_effects`."""
    rng = np.random.default_rng([seed, 1])
    means = 2 ** (rng.uniform(*levels, (len(log2_effects), 1)) + log2_effects)
    return rng.poisson(rng.gamma(1 / dispersion, means * dispersion))


def plant_effects(pattern, size=2, count=50, gene_count=1000):
    """Return effects under which the first `count` genes rise with `pattern`, and as many fall."""
    signs = np.repeat([1, -1, 0], [count, count, gene_count - 2 * count])
    return size * np.outer(signs, pattern)


def draw_level_effects(codes, sd, seed=0, gene_count=1000):
    """Return a random effect of each level of a factor on each gene."""
    return np.random.default_rng([seed, 2]).normal(0, sd, (gene_count, max(codes) + 1))[:, codes]


def build_frames(values, **columns):
    """Return the matrix and its sample sheet as data frames."""
    matrix = pd.DataFrame(values).add_prefix("s").add_prefix("g", axis=0).rename_axis("id")
    return matrix, pd.DataFrame(columns, index=matrix.columns.rename("sample"))


def read_experiment(values, options=None, **columns):
    matrix, sample_sheet = build_frames(values, **columns)
    return gk.read(matrix, samples=sample_sheet, **(options or {}))
