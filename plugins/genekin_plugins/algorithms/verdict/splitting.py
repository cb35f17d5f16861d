"""Recovers the clusters that merging has lost to another component or to the background."""

import math

import numpy as np

from genekin.plugin import Floats
from genekin_plugins.algorithms.density import compute_squared_distances
from genekin_plugins.algorithms.verdict.mixture import (
    Mixture,
    SphericalModel,
    drop_empty_components,
)

# EM has converged if a run raises BIC / 2 by less than this.
_TOLERANCE = 0.5
_MAX_EM_RUNS = 5
# Smaller components are not bisected, because EM would drop one of the halves.
_MIN_SPLIT_SIZE = 8
# The search in the background is quadratic in its rows, so it uses a sample of at most this many.
_MAX_BACKGROUND_ROWS = 1000


def _run_em_to_convergence(model: SphericalModel, mixture: Mixture) -> Mixture:
    for _ in range(_MAX_EM_RUNS):
        previous_bic, mixture = mixture.bic, model.run_em(mixture.memberships, mixture.precisions)
        if mixture.bic - previous_bic < _TOLERANCE:
            break
    return mixture


def _split_component(model: SphericalModel, mixture: Mixture) -> Floats | None:
    """Return memberships with one component split in two, or `None` if EM drops a half.

    All components are bisected across their first principal axes and fitted together. The pair of
    halves that would gain the least from merging then replaces its component.
    """
    memberships, precisions = drop_empty_components(mixture.memberships), mixture.precisions
    centres = model.compute_moments(memberships, precisions).centres
    axes = model.compute_axes(memberships, precisions, centres)[1]
    is_positive = axes @ model.features[:, :-2].T > (axes * centres).sum(axis=1)[:, None]
    indices = np.flatnonzero(memberships[:-1].sum(axis=1) >= _MIN_SPLIT_SIZE)
    if not len(indices):
        return None
    halves = memberships[indices] * is_positive[indices]
    remainders = memberships.copy()
    remainders[indices] -= halves
    bisected = model.run_em(np.vstack([halves, remainders]).clip(1e-30), precisions)
    if bisected.component_count != len(centres) + len(indices):
        return None
    first, second = np.arange(len(indices)), len(indices) + indices
    scores, union_scores = model.score_pairs(bisected.memberships, bisected.precisions)
    entropies = model.estimate_lost_entropies(bisected.memberships)[first, second]
    # An infinite entropy only forbids merging, and says nothing about the gain from a split.
    gains = scores[first] + scores[second] + np.nan_to_num(entropies, posinf=0)
    best = int((gains - union_scores[first, second]).argmax())
    pair = bisected.memberships[[first[best], second[best]]]
    pair *= memberships[indices[best]] / pair.sum(axis=0).clip(1e-30)
    return np.vstack([pair, np.delete(memberships, indices[best], axis=0)])


def _split_background(model: SphericalModel, mixture: Mixture) -> Floats | None:
    """Return memberships with a new component at the densest rows of the background, if any."""
    rows = np.flatnonzero(mixture.memberships[-1] > 0.5)
    if len(rows) <= _MIN_SPLIT_SIZE:
        return None
    rows = rows[:: math.ceil(len(rows) / _MAX_BACKGROUND_ROWS)]
    points = model.features[rows, :-2].astype(float)
    squares = compute_squared_distances(points)
    neighbours = np.argpartition(squares, _MIN_SPLIT_SIZE, axis=1)[:, :_MIN_SPLIT_SIZE]
    densest = np.take_along_axis(squares, neighbours, axis=1).sum(axis=1).argmin()
    is_moved = np.isin(np.arange(len(model.features)), rows[neighbours[densest]])
    return np.vstack([is_moved, mixture.memberships * ~is_moved])


def _fit_best_split(model: SphericalModel, mixture: Mixture) -> Mixture | None:
    """Return the best fit with one more component, or `None` if EM retains no such component."""
    starts = _split_component(model, mixture), _split_background(model, mixture)
    fits = [
        _run_em_to_convergence(model, model.run_em(start.clip(1e-30), mixture.precisions))
        for start in starts
        if start is not None
    ]
    fits = [fit for fit in fits if fit.component_count > mixture.component_count]
    return max(fits, key=model.score_mixture, default=None)


def split_components(
    model: SphericalModel, mixture: Mixture, min_gain: float
) -> tuple[Mixture, float]:
    """Return `mixture` after the splits that raise `model.score_mixture` by over `min_gain`.

    Also returns the gain in BIC / 2 of the best split that was rejected.
    """
    while split := _fit_best_split(model, mixture):
        if model.score_mixture(split) <= model.score_mixture(mixture) + min_gain:
            return mixture, split.bic - mixture.bic
        mixture = split
    return mixture, -math.inf
