"""Least-squares fits of additive factors to every gene, with weights and missing values."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from genekin.inputs.design.factors import build_indicators
from genekin.runtime import parallel
from genekin.runtime.arrays import Floats, IntArray

# Genes are fitted in blocks whose intermediate arrays have about this many elements.
_BLOCK_ELEMENTS = 1 << 17
_PIVOT_TOLERANCE = 1e-9

Term = NDArray[Any]
"""A factor's integer level codes, or a covariate's floating-point values."""


class FactorFit(NamedTuple):
    """The fit of value = the sum of one effect of each factor. The first axis is the genes."""

    effects: list[Floats]
    """Genes x levels for each factor, or genes x 1 slopes for a covariate. It is one solution: only
    estimable contrasts are unique."""
    residual_sum: Floats
    """The weighted sum of squared residuals."""
    residual_df: Floats
    """The number of observed values less the rank of their model."""

    def predict(self, factors: Sequence[Term], start: int = 0) -> Floats:
        """Return the genes x samples sum of the fitted effects of `factors[start:]`."""
        terms = (
            effects * term if _is_covariate(term) else effects[:, term]
            for effects, term in zip(self.effects[start:], factors[start:], strict=True)
        )
        return sum(terms, next(terms))


def _is_covariate(term: Term) -> bool:
    return term.dtype.kind == "f"


def fit_factors(
    values: Floats, factors: Sequence[Term], weights: Floats | None = None
) -> FactorFit:
    """Fit additive factors to each row of `values`.

    The factor with the most levels is absorbed by centering in its levels (Frisch-Waugh-Lovell),
    so a design with hundreds of subjects costs no more than one with a few.

    Parameters
    ----------
    values : ndarray, shape (gene_count, sample_count)
        NaN is a missing value.
    factors : sequence of ndarray, shape (sample_count,)
        Each factor's integer level codes, from 0. A factor with one level is an intercept. An array
        of floats is a covariate, which has a slope. At least one must be a factor.
    weights : ndarray, shape (gene_count, sample_count), optional
        The values' precisions.

    Returns
    -------
    FactorFit
    """
    model = _AbsorbedModel(factors)
    block_size = max(1, _BLOCK_ELEMENTS // model.elements_per_gene)
    blocks = []
    for start in range(0, len(values), block_size):
        parallel.stop_if_asked()
        rows = slice(start, start + block_size)
        blocks.append(model.fit(values[rows], None if weights is None else weights[rows]))
    absorbed_effects, coefficients, residual_sum, residual_df = map(
        np.concatenate, zip(*blocks, strict=True)
    )
    effects, offset = [], 0
    for index, codes in enumerate(factors):
        if index == model.absorbed_index:
            effects.append(absorbed_effects)
            continue
        end = offset + _build_columns(codes).shape[1]
        reference_level = np.zeros((len(values), 0 if _is_covariate(codes) else 1))
        effects.append(np.hstack([reference_level, coefficients[:, offset:end]]))
        offset = end
    return FactorFit(effects, residual_sum, residual_df)


def _build_columns(term: Term) -> Floats:
    """Return the term's columns of a model matrix that has an intercept."""
    if _is_covariate(term):
        return term[:, None]
    return build_indicators(term)[:, 1:]


class _AbsorbedModel:
    """The model matrices, split into the absorbed factor and the terms of the others."""

    def __init__(self, factors: Sequence[Term]) -> None:
        max_codes = [-1 if _is_covariate(term) else term.max() for term in factors]
        self.absorbed_index = int(np.argmax(max_codes))
        self.codes = factors[self.absorbed_index]
        self.indicators = build_indicators(self.codes)
        others = [codes for index, codes in enumerate(factors) if index != self.absorbed_index]
        self.terms = np.hstack([self.indicators[:, :0], *map(_build_columns, others)])
        (sample_count, level_count), term_count = self.indicators.shape, self.terms.shape[1]
        self.elements_per_gene = max(sample_count, level_count * term_count, term_count**2)

    def fit(self, values: Floats, weights: Floats | None) -> tuple[Floats, Floats, Floats, Floats]:
        """Return the absorbed effects, the terms' coefficients, the residual sums and their df."""
        is_missing = np.isnan(values)
        observed_count = np.full(len(values), float(values.shape[1]))
        if is_missing.any():
            values = np.where(is_missing, 0, values)
            weights = np.where(is_missing, 0, 1.0 if weights is None else weights)
            observed_count -= is_missing.sum(axis=1)
        elif weights is None:
            # One row of weights applies to all genes, which then share one decomposition.
            weights = np.ones((1, values.shape[1]))
        totals = weights @ self.indicators
        inverse_totals = np.divide(1, totals, out=np.zeros_like(totals), where=totals > 0)
        effects = (weights * values) @ self.indicators * inverse_totals
        residuals = values - effects[:, self.codes]
        rank, coefficients = (totals > 0).sum(axis=1), np.zeros((len(values), 0))
        if self.terms.shape[1]:
            cross = self._sum_products(weights, self.indicators)
            term_means = cross * inverse_totals[:, :, None]
            gram = self._sum_products(weights, self.terms)
            scales = np.einsum("gii->gi", gram).copy()
            gram -= cross.transpose(0, 2, 1) @ term_means
            coefficients, term_rank = _solve_semidefinite(
                gram, (weights * residuals) @ self.terms, scales
            )
            shifts = (term_means @ coefficients[:, :, None])[:, :, 0]
            residuals += shifts[:, self.codes] - coefficients @ self.terms.T
            effects, rank = effects - shifts, rank + term_rank
        residual_sum = np.einsum("gs,gs->g", weights * residuals, residuals)
        return effects, coefficients, residual_sum, observed_count - rank

    def _sum_products(self, weights: Floats, left: Floats) -> Floats:
        """Return left' diag(w) terms for each row w of `weights`."""
        products = np.empty((len(weights), left.shape[1], self.terms.shape[1]))
        for index, term in enumerate(self.terms.T):
            samples = np.flatnonzero(term)
            products[:, :, index] = weights[:, samples] @ (left[samples] * term[samples, None])
        return products


def _solve_semidefinite(gram: Floats, right: Floats, scales: Floats) -> tuple[Floats, IntArray]:
    """Solve each gene's normal equations by elimination, and return the ranks too.

    A term whose pivot vanishes beside its entry in `scales` is aliased, and gets 0.
    """
    # With the genes on the last axis, every operation runs over contiguous memory.
    gram, solution = gram.transpose(1, 2, 0).copy(), right.T.copy()
    inverse_pivots = np.zeros(gram.shape[1:])
    for index in range(len(gram)):
        pivot, rest = gram[index, index], slice(index + 1, None)
        np.divide(
            1, pivot, inverse_pivots[index], where=pivot > _PIVOT_TOLERANCE * scales[:, index]
        )
        multipliers = gram[index, rest] * inverse_pivots[index]
        gram[rest, rest] -= multipliers[:, None] * gram[index, rest]
        solution[rest] -= multipliers * solution[index]
    for index in reversed(range(len(gram))):
        rest = slice(index + 1, None)
        solution[index] -= (gram[index, rest] * solution[rest]).sum(axis=0)
        solution[index] *= inverse_pivots[index]
    return solution.T, (inverse_pivots > 0).sum(axis=0)
