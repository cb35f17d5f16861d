"""Fit multiplicative layers, each the outer product of gene loadings and sample scores."""

from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from pydantic import Field

from genekin import kernel
from genekin.plugin import Algorithm, Fit, Floats, IntArray, Matrix, Need, run_all, stop_if_asked
from genekin_plugins.algorithms.additive import AXIS_NOUNS, CanonicalMatrix, check_two_way_shape
from genekin_plugins.algorithms.layers.factor_noise import estimate_factor_weights
from genekin_plugins.algorithms.layers.figure import draw_layers
from genekin_plugins.algorithms.layers.results import (
    FittedLayer,
    build_layered_fit,
    warn_if_at_limit,
)
from genekin_plugins.algorithms.mcmc import ChainSettings, Traces, draw_trace, scale_to_unit_rms
from genekin_plugins.algorithms.noise_weights import center_matrix

# A member's loading is at least this many standard errors from 0.
_MIN_Z = 3
_MAX_VARIMAX_ITERATIONS = 500


class FactorLayers(ChainSettings):
    max_layers: int = Field(8, ge=1, le=200)
    """The maximum rank. The prior shrinks unneeded layers to 0."""
    background: bool = True
    """Removes the gene and sample means first."""
    rotation: Literal["varimax", "none"] = "varimax"
    """The data identify only the sum of the layers. `varimax` gives each layer few genes; `none`
    keeps the singular vectors."""
    variances: Literal["separate", "common"] = "separate"
    """The noise variance: `separate` for each gene and sample, or `common` to all, as published."""
    chains: int = Field(2, ge=1, le=100)
    """The number of independent chains."""
    sweeps: int = Field(400, ge=8)
    """The number of sweeps per chain. A sweep updates every gene and sample once."""


class _Chain(NamedTuple):
    product: Floats
    """The posterior mean of loadings x scores."""
    ranks: IntArray
    variances: Floats


def fit(data: Matrix, settings: FactorLayers, k: None, rng: np.random.Generator) -> Fit:
    matrix = CanonicalMatrix.from_matrix(data)
    values = matrix.residuals if settings.background else matrix.values
    # At the full rank, the layers would fit the noise exactly. Centering removes one dimension.
    max_rank = min(settings.max_layers, max(min(values.shape) - 1 - settings.background, 1))
    weights = [np.ones(size) for size in values.shape]
    if settings.variances == "separate" and not matrix.is_additive:
        estimates = estimate_factor_weights(matrix.residuals, max_rank, rng)
        # The mean relative variance is 1 on each axis, so `noise_sd` is the root mean variance.
        weights = [estimate * np.mean(1 / estimate) for estimate in estimates]
        values = center_matrix(values, weights) if settings.background else values
    root_weights = np.sqrt(weights[0]), np.sqrt(weights[1])
    values, scale = scale_to_unit_rms(values * np.outer(*root_weights))
    left, singular, right = _compute_svd(np.nan_to_num(values), max_rank)
    initial_factors = left * singular / np.sqrt(values.shape[1]), right * np.sqrt(values.shape[1])
    chains = run_all(
        lambda chain_rng: _sample_chain(values, weights, initial_factors, settings, chain_rng),
        rng.spawn(settings.chains),
        "chains",
    )
    ranks = np.array([chain.ranks for chain in chains])
    sds = np.sqrt([chain.variances for chain in chains]) * scale
    rank_counts = np.bincount(ranks[:, -settings.retained_sweeps :].ravel(), minlength=max_rank + 1)
    rank, noise_sd = int(rank_counts.argmax()), float(sds[:, -settings.retained_sweeps :].mean())
    product = np.mean([chain.product for chain in chains], axis=0) * scale / np.outer(*root_weights)
    if settings.background:
        product = center_matrix(product)
    left, singular, right = _compute_svd(product, rank)

    left, right = left * singular / np.sqrt(len(right)), right * np.sqrt(len(right))
    if settings.rotation == "varimax" and rank:
        rotation = _find_varimax_rotation(left)
        left, right = left @ rotation, right @ rotation
        # Centering shifts the non-members away from 0. The background absorbs the correction.
        left, right = (
            factor - np.median(factor, axis=0) * settings.background for factor in (left, right)
        )
    layers = []
    for u, v in zip(left.T, right.T, strict=True):
        # The sample that is farthest from 0 is positive.
        sign, norm = np.sign(v[np.abs(v).argmax()]), float(np.linalg.norm(u) * np.linalg.norm(v))
        u *= sign
        v *= sign
        gene_errors = noise_sd / np.sqrt(weights[0] * (weights[1] @ v**2))
        sample_errors = noise_sd / np.sqrt(weights[1] * (weights[0] @ u**2))
        members = [_select_members(u, gene_errors), _select_members(v, sample_errors)]
        member_factors = u[members[0]], v[members[1]]
        details = {"loading": member_factors[0] * matrix.scale}, {"score": member_factors[1]}
        layers.append(
            FittedLayer(members, np.outer(*member_factors), {"norm": norm * matrix.scale}, details)
        )
    remainder = matrix.values - left @ right.T
    background = kernel.Plaid.fit_background(remainder, background=(settings.background,) * 2)
    effects = background.effects[0]
    if not settings.background:
        effects = effects._replace(mean=0.0)
    residuals = background.residuals if settings.background else remainder
    result = build_layered_fit(matrix, layers, effects, residuals, by_size=False)
    tables = {
        f"{noun}_{name}": matrix.build_table(
            axis, {f"layer_{c}": factor for c, factor in enumerate(factors.T, 1)}
        )
        for axis, (noun, name, factors) in enumerate(
            zip(AXIS_NOUNS, ("loadings", "scores"), (left * matrix.scale, right), strict=True)
        )
    }
    tables["ranks"] = pd.DataFrame(
        {"rank": range(max_rank + 1), "probability": rank_counts / rank_counts.sum()}
    )
    result = replace(
        result,
        details={**result.details, "rank": rank, "singular_values": list(singular * matrix.scale)},
        tables={**result.tables, **tables},
        notes=[*result.notes, *warn_if_at_limit(rank, settings.max_layers, "max_layers")],
    )
    return Traces(
        {"rank": ranks, "noise_sd": sds * matrix.scale}, settings.retained_sweeps
    ).add_diagnostics(result)


def _select_members(loadings: Floats, standard_errors: Floats) -> IntArray:
    """Return the indices whose squared loading is over half the mean and above the noise level."""
    ratios = loadings**2 / np.maximum(0.5 * np.mean(loadings**2), (_MIN_Z * standard_errors) ** 2)
    return np.flatnonzero(ratios >= min(1, ratios.max()))


def _find_varimax_rotation(loadings: Floats) -> Floats:
    """Maximize the variance of the squared loadings (Kaiser 1958); order layers by norm."""
    rotation = np.eye(loadings.shape[1])
    for _ in range(_MAX_VARIMAX_ITERATIONS):
        rotated, previous = loadings @ rotation, rotation
        squares = rotated**2
        left, _, right = np.linalg.svd(loadings.T @ (rotated * (squares - squares.mean(axis=0))))
        rotation = left @ right
        if np.abs(rotation - previous).max() < 1e-7:
            break
    return rotation[:, np.argsort(-np.linalg.norm(loadings @ rotation, axis=0))]


def _compute_svd(values: Floats, rank: int) -> tuple[Floats, Floats, Floats]:
    left, singular, right = np.linalg.svd(values, full_matrices=False)
    return left[:, :rank], singular[:rank], right[:rank].T


def _sample_chain(
    values: Floats,
    weights: list[Floats],
    initial_factors: tuple[Floats, Floats],
    settings: FactorLayers,
    rng: np.random.Generator,
) -> _Chain:
    """Run one Gibbs chain on `values`, which are multiplied by the roots of the `weights`.

    Priors: scores are N(0, 1), loadings N(0, t), t is IG(1, 1/1000) and the variance IG(1, 1/2).
    """
    (loadings, scores), (gene_count, sample_count) = initial_factors, values.shape
    missing_indices, imputed = np.nonzero(np.isnan(values)), np.nan_to_num(values)
    mean_directions = [np.sqrt(line_weights / line_weights.sum()) for line_weights in weights]
    degrees_of_freedom = (gene_count - settings.background) * (sample_count - settings.background)
    noise_edge, total_squares = (
        np.sqrt(gene_count) + np.sqrt(sample_count),
        float(np.vdot(imputed, imputed)),
    )
    residual_squares = total_squares - np.vdot(loadings.T @ loadings, scores.T @ scores)
    ranks, variances, buffered_draws, product = [], [], [], np.zeros(values.shape)

    def draw_factors(projected: Floats, fixed_factors: Floats, prior_precision: Floats) -> Floats:
        root = np.linalg.inv(
            np.linalg.cholesky(
                fixed_factors.T @ fixed_factors / variance + np.diag(prior_precision)
            )
        )
        whitened: Floats = projected @ (root.T / variance) + rng.standard_normal(projected.shape)
        return whitened @ root

    for sweep in range(settings.sweeps):
        stop_if_asked()
        variance = (1 + max(residual_squares, 0)) / 2 / rng.gamma(1 + degrees_of_freedom / 2)
        if len(missing_indices[0]):
            fitted = np.einsum("ij,ij->i", loadings[missing_indices[0]], scores[missing_indices[1]])
            imputed[missing_indices] = fitted + rng.normal(0, np.sqrt(variance), len(fitted))
            if settings.background:
                for lines, direction in zip((imputed, imputed.T), mean_directions, strict=True):
                    lines -= np.outer(direction, direction @ lines)
            total_squares = float(np.vdot(imputed, imputed))
        scatter = 1e-3 + np.einsum("ij,ij->j", loadings, loadings) / 2
        loadings = draw_factors(
            imputed @ scores, scores, rng.gamma(1 + gene_count / 2, 1 / scatter)
        )
        projected = imputed.T @ loadings
        scores = draw_factors(projected, loadings, np.ones(len(scatter)))
        squares = (loadings.T @ loadings) @ (scores.T @ scores)
        residual_squares = total_squares - 2 * np.vdot(projected, scores) + np.trace(squares)
        # Pure noise has no singular value above this edge.
        ranks.append(np.count_nonzero(np.linalg.eigvals(squares).real > variance * noise_edge**2))
        variances.append(variance)
        if sweep >= settings.sweeps - settings.retained_sweeps:
            buffered_draws.append((loadings, scores))
        if len(buffered_draws) == 16 or (sweep + 1 == settings.sweeps and buffered_draws):
            product += (
                np.hstack([b for b, _ in buffered_draws])
                @ np.hstack([a for _, a in buffered_draws]).T
            )
            buffered_draws.clear()
    return _Chain(product / settings.retained_sweeps, np.array(ranks), np.array(variances))


PLUGIN = Algorithm(
    "factor_layers",
    fit,
    FactorLayers,
    k="never",
    missing=True,
    overlapping=True,
    check=check_two_way_shape,
    diagnostic_tables=("trace",),
    figures={"layers": draw_layers, "trace": draw_trace},
    memory=lambda data, settings, _: Need((12 + 2 * settings.chains) * data.values.nbytes),
    soft=True,
    title="a Bayesian factor model",
    summary="Overlapping layers that are a loading for each gene times a score for each sample.",
    cite=["MacKay and Miskin 2001, Latent variable models for gene expression data"],
)
