"""Joins graph communities that are parts of one cluster, from the least distinct pair on."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from genekin import kernel
from genekin.plugin import BoolArray, Floats, IntArray

# Communities that were cut along the depth gradient understate its slope, by up to this factor.
_MAX_SLOPE_FACTOR = 2
# A pair differs only in depth if that leaves less than this fraction of its squared distance.
_MAX_DEPTH_RESIDUAL = 0.1
_TINY = 1e-150


@dataclass(frozen=True)
class Join:
    """One state of the sequence of joins."""

    score: float
    """The lowest score of the joins that led to it; infinite before the first."""
    groups: IntArray
    """Each community's group, numbered from 0."""


@dataclass(frozen=True)
class _Sums:
    """The sufficient statistics of each group. `x` is the log depth and `z` a row."""

    weights: Floats
    """Groups x groups: the total weight of the edges between them."""
    moments: Floats
    """Groups x 4: the sums of 1, x, x^2 and |z|^2."""
    z: Floats
    xz: Floats

    def combine(self, groups: IntArray) -> Self:
        indicator = np.eye(groups.max() + 1)[groups].T
        return type(self)(
            indicator @ self.weights @ indicator.T,
            *(indicator @ sums for sums in (self.moments, self.z, self.xz)),
        )


def _sum_communities(points: Floats, graph: Any, labels: IntArray, log_depths: Floats) -> _Sums:
    from scipy.sparse import csr_array

    def build_indicator(weights: Floats) -> Any:
        return csr_array((weights, labels, np.arange(len(labels) + 1))).T

    ones = np.ones(len(labels))
    indicator = build_indicator(ones)
    squares = np.einsum("ij,ij->i", points, points)
    return _Sums(
        kernel.aggregate_graph(graph, labels).toarray().astype(float),
        indicator @ np.column_stack([ones, log_depths, log_depths**2, squares]),
        indicator @ points,
        build_indicator(log_depths) @ points,
    )


def _score_pairs(sums: _Sums, between_variance: float, is_rare: BoolArray) -> Floats:
    """Return contact * (within / distance^2) * (between / distance^2), in the lower triangle.

    `contact` is the fraction of the smaller group's edge weight that leads to the other. The two
    ratios compare the distance of the centers with the variance within the pair, and with
    `between_variance`. Unlike modularity, the score does not depend on the group sizes.
    """
    sizes, x, xx, zz = sums.moments.T
    centres, mean_x = sums.z / sizes[:, None], x / sizes
    variances = zz / sizes - (centres**2).sum(axis=1)
    centred_xx, centred_xz = xx - x * mean_x, sums.xz - x[:, None] * centres
    first, second = np.tril_indices(len(sizes), -1)
    differences = centres[first] - centres[second]
    # Analysis of covariance: the slope within the two groups predicts the effect of their depths.
    factors = (mean_x[first] - mean_x[second]) / (centred_xx[first] + centred_xx[second] + 1e-9)
    predicted = (centred_xz[first] + centred_xz[second]) * factors[:, None]
    multiples = (predicted * differences).sum(axis=1) / ((predicted**2).sum(axis=1) + _TINY)
    residuals = differences - multiples.clip(0, _MAX_SLOPE_FACTOR)[:, None] * predicted
    distances = (residuals**2).sum(axis=1)
    volumes = sums.weights.sum(axis=1) + _TINY
    contacts = sums.weights[first, second] / np.minimum(volumes[first], volumes[second])
    contacts[is_rare[first] | is_rare[second]] = 0
    variance_products = (variances[first] + variances[second]) / 2 * between_variance
    scores = np.full((len(sizes), len(sizes)), -1.0)
    scores[first, second] = np.where(
        distances <= _MAX_DEPTH_RESIDUAL * (differences**2).sum(axis=1),
        np.inf,
        contacts * variance_products / (distances**2 + _TINY),
    )
    return scores


def join_communities(
    points: Floats,
    graph: Any,
    labels: IntArray,
    log_depths: Floats,
    is_rare: BoolArray | None = None,
) -> list[Join]:
    """Return the groups before the first join and after each, until no two groups touch.

    `points` must be centered and of the order of 1. `log_depths` is constant if depth is unknown.
    The communities in the mask `is_rare` are joined only if they differ in nothing but depth.
    """
    sums = _sum_communities(points, graph, labels, log_depths - log_depths.mean())
    centres = kernel.compute_cluster_means(points, labels)
    between_variance = float(np.average((centres**2).sum(axis=1), weights=np.bincount(labels)))
    joins = [Join(np.inf, np.arange(len(centres)))]
    is_rare = np.zeros(len(centres), bool) if is_rare is None else is_rare
    while (scores := _score_pairs(sums, between_variance, is_rare)).max() > 0:
        source, target = np.unravel_index(scores.argmax(), scores.shape)
        indices = np.arange(len(scores))
        merged = np.where(indices == source, target, indices - (indices > source))
        sums, is_rare = sums.combine(merged), np.bincount(merged, ~is_rare) == 0
        joins.append(Join(min(scores.max(), joins[-1].score), merged[joins[-1].groups]))
    return joins


def select_groups(joins: list[Join], min_score: float) -> IntArray:
    """Return each community's group after all joins that score at least `min_score`."""
    return [join for join in joins if join.score >= min_score][-1].groups
