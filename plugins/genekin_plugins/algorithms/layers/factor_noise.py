"""Estimates the noise of `factor_layers` from the residuals of principal components."""

import numpy as np

from genekin import kernel
from genekin.plugin import Floats, IntArray
from genekin_plugins.algorithms.noise_weights import center_matrix, fit_weights, initialize_weights

_REFINEMENT_COUNT, _IMPUTATION_COUNT = 2, 4


def estimate_factor_weights(
    values: Floats, max_rank: int, rng: np.random.Generator
) -> list[IntArray]:
    """Return the inverse variances that up to `max_rank` principal components above noise leave.

    `values` has genes in rows, and no gene or sample effects.
    """
    is_missing, dfs = np.isnan(values), [size - 1 for size in values.shape]
    edge = kernel.compute_noise_edge(dfs, "median")
    weights, fitted = initialize_weights(values, rng), np.zeros(values.shape)
    for _ in range(_REFINEMENT_COUNT):
        roots = np.outer(*map(np.sqrt, weights))
        for _ in range(_IMPUTATION_COUNT if is_missing.any() else 1):
            imputed = np.where(is_missing, fitted, values)
            scaled = center_matrix(imputed, weights) * roots
            left, singular, right = np.linalg.svd(scaled, full_matrices=False)
            rank = min((singular**2 > edge * np.median(singular[: min(dfs)] ** 2)).sum(), max_rank)
            left, right = left[:, :rank], right[:rank].T
            fitted = imputed - (scaled - left * singular[:rank] @ right.T) / roots
        df_fractions = [
            (1 - (vectors**2).sum(axis=1) / (1 - each / each.sum())) * (1 - rank / other_df)
            for vectors, each, other_df in zip((left, right), weights, dfs[::-1], strict=True)
        ]
        weights = fit_weights(values - fitted, weights, df_fractions)
    return weights
