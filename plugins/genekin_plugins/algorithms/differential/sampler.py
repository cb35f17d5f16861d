"""Sample the hierarchical model by Gibbs sampling, on differences scaled to variance 1.

A gene's difference is N(d, c v), and its variance v is IG(a, b). Its effect d is N(m, t w), where
the multiplier w is 1 for most genes. m is flat, t is IG(1, 1/10), and a and b are exponential.
"""

import math
from typing import NamedTuple

import numpy as np

from genekin.plugin import Floats, stop_if_asked

# The multipliers w and their Dirichlet weights. Large ones prevent shrinkage of large effects.
VARIANCE_MULTIPLIERS = np.array([1.0, 10.0, 100.0, 1000.0])
_DIRICHLET_WEIGHTS = np.array([10, 0.3, 0.3, 0.3])
_SHAPE_MEAN, _SHAPE_STEPS = 10, 5
_STEP_SIZES = np.array([5, 40])
_MIN_VARIANCE = 1e-24


class Chain(NamedTuple):
    effects: Floats
    """Draws x genes, in single precision."""
    traces: dict[str, list[float]]


def sample_chain(
    differences: Floats,
    squares: Floats,
    residual_dfs: Floats,
    c: Floats,
    multipliers: Floats,
    retention_mask: list[bool],
    rng: np.random.Generator,
) -> Chain:
    """Run one chain, storing a draw at each sweep where `retention_mask` is true."""
    gene_count = len(differences)
    half_dfs = (residual_dfs + 1) / 2
    half_dfs = half_dfs[0] if np.ptp(half_dfs) == 0 else half_dfs
    pooled_variance = max(squares.sum() / residual_dfs.sum(), _MIN_VARIANCE)
    variances = (2 * pooled_variance + squares) / (2 + residual_dfs)
    m, t, a = 0.0, rng.uniform(0.1, 1), rng.uniform(2, 8)
    w, weights = np.ones(gene_count), _DIRICHLET_WEIGHTS[: len(multipliers)]
    proportions = weights / weights.sum()
    chain = Chain(
        np.empty((sum(retention_mask), gene_count), np.float32), {"effect_sd": [], "noise_sd": []}
    )
    draws = iter(chain.effects)
    for is_retained in retention_mask:
        stop_if_asked()
        error_variances = c * variances
        # w, t and m are drawn with the effects integrated out.
        if len(multipliers) > 1:
            components = _draw_components(
                differences - m, t * multipliers[:, None] + error_variances, proportions, rng
            )
            proportions = rng.dirichlet(
                weights + np.bincount(components, minlength=len(multipliers))
            )
            w = multipliers[components]
        t = _update_effect_variance(t, differences - m, w, error_variances, rng)
        precisions = 1 / (t * w + error_variances)
        m = rng.normal(precisions @ differences / precisions.sum(), precisions.sum() ** -0.5)
        shrinkage, centred = t * w * precisions, differences - m
        offsets = shrinkage * centred + np.sqrt(shrinkage * error_variances) * rng.standard_normal(
            gene_count
        )
        t = (0.1 + offsets @ (offsets / w) / 2) / rng.gamma(1 + gene_count / 2)

        a, b = _draw_hyperparameters(a, variances, pooled_variance, rng)
        scatter = (squares + (centred - offsets) ** 2 / c) / 2
        # Given similar variances, the conditional distribution of b is narrow, which slows mixing.
        # So b and all variances are first rescaled jointly.
        factor = (scatter / variances).sum() / rng.gamma((residual_dfs.sum() + gene_count) / 2 - 1)
        b *= factor if (factor - 1) * b / pooled_variance < rng.exponential() else 1
        variances = ((b + scatter) / rng.standard_gamma(a + half_dfs, gene_count)).clip(
            _MIN_VARIANCE
        )
        chain.traces["effect_sd"].append(offsets.std())
        chain.traces["noise_sd"].append(np.sqrt(variances).mean())
        if is_retained:
            next(draws)[:] = m + offsets
    return chain


def _draw_components(
    centred: Floats, variances: Floats, proportions: Floats, rng: np.random.Generator
) -> np.ndarray:
    # Relative to the largest multiplier, whose exponent is the largest.
    exponents = centred**2 / variances
    likelihoods = np.exp((exponents[-1] - exponents).clip(-1400) / 2) / np.sqrt(variances)
    totals = np.cumsum(likelihoods * (proportions[:, None] + 1e-300), axis=0)
    components: np.ndarray = (rng.random(len(centred)) * totals[-1] > totals[:-1]).sum(axis=0)
    return components


def _update_effect_variance(
    t: float, centred: Floats, w: Floats, error_variances: Floats, rng: np.random.Generator
) -> float:
    """Take a short and a long Metropolis step on log t, since Gibbs mixes slowly at a small t."""

    def compute_log_target(t: float) -> float:
        variances = t * w + error_variances
        return float(
            -(np.log(variances) + centred**2 / variances).sum() / 2 - math.log(t) - 0.1 / t
        )

    current = compute_log_target(t)
    for step in rng.normal(0, _STEP_SIZES / math.sqrt(len(centred))).clip(-3, 3):
        if (value := compute_log_target(t * math.exp(step))) - current > -rng.exponential():
            t, current = t * math.exp(step), value
    return t


def _draw_hyperparameters(
    a: float, variances: Floats, pooled_variance: float, rng: np.random.Generator
) -> tuple[float, float]:
    """Update a by a random walk on its log, with b integrated out; then draw b."""
    gene_count, log_sum = len(variances), np.log(variances).sum()
    rate = 1 / pooled_variance + (1 / variances).sum()

    def compute_log_target(a: float) -> float:
        log_likelihood = (
            math.lgamma(1 + gene_count * a)
            - gene_count * (a * math.log(rate) + math.lgamma(a))
            - a * log_sum
        )
        return float(log_likelihood - a / _SHAPE_MEAN + math.log(a))

    for _ in range(_SHAPE_STEPS):
        proposed = a * math.exp(rng.normal(0, 3 / math.sqrt(gene_count)))
        a = (
            proposed
            if compute_log_target(proposed) - compute_log_target(a) > -rng.exponential()
            else a
        )
    return a, rng.gamma(1 + gene_count * a) / rate
