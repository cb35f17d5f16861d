"""Over-partitions the rows, and merges round components while BIC improves."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from genekin import kernel
from genekin.plugin import Floats, IntArray
from genekin_plugins.algorithms.density import compute_squared_distances
from genekin_plugins.algorithms.verdict.space import Space

# Each component's variance is shrunk towards the pooled variance by this many rows.
_PRIOR_ROWS = 5
_EM_STEPS = 4
_LLOYD_STEPS = 5
_MIN_SIZE = 1.5
_MIN_FREEDOM, _MAX_FREEDOM = 3, 1000
# BIC prices a component as if it had at least this many rows, plus this many log(row count) for
# its weight and for the search that found it.
MIN_PRICED_ROWS, _SEARCH_PENALTY = 20, 1.5
_LOOKAHEAD = 3
# A row with a lower membership is ignored when a component's axis is estimated.
_MIN_MEMBERSHIP = 0.02
# Sums of squares are computed in float32, which is twice as fast, if the k-means pieces retain at
# least this fraction of the variance. Tighter components would be lost to cancellation.
_MIN_FLOAT32_VARIANCE = 0.02


@dataclass(frozen=True)
class Mixture:
    """Spherical Student's t components, and a background of noise or outliers."""

    memberships: Floats
    """Components x rows. The last component is the background."""
    log_densities: Floats
    """Components x rows, including the log of each component's weight."""
    precisions: Floats
    """Each row's expected precision, relative to its component's."""
    bic: float
    """The log likelihood less half of BIC's penalty, up to a constant."""
    dtype: np.dtype
    """The floating-point type that was precise enough for the fit."""

    @property
    def component_count(self) -> int:
        return len(self.memberships) - 1


class Moments(NamedTuple):
    sizes: Floats
    weights: Floats
    """The summed precisions of each component's rows."""
    centres: Floats
    scatters: Floats
    """The weighted sums of squares about the centers."""
    pooled_variance: float


class Components(NamedTuple):
    sizes: Floats
    distances: Floats
    """Components x rows: the squared Mahalanobis distances."""
    normalizers: Floats
    """Twice the log of each component's normalizing constant."""
    penalty: float
    """BIC's penalty for all components."""


def drop_empty_components(memberships: Floats) -> Floats:
    is_retained = np.append(memberships[:-1].sum(axis=1) >= _MIN_SIZE, True)
    return memberships if is_retained.all() else memberships[is_retained]


class SphericalModel:
    """The parts of the EM algorithm that depend only on the rows."""

    def __init__(self, space: Space, dtype: np.dtype) -> None:
        self.dimension = space.dimension
        self.on_sphere = space.flat_variance is not None and self.dimension < space.points.shape[1]
        centred = space.points - space.points.mean(axis=0)
        squares = np.einsum("ij,ij->i", centred, centred)
        # One product with these gives all sufficient statistics, and another all distances.
        self.features = np.column_stack([centred, squares, np.ones(len(centred))]).astype(dtype)
        # Among duplicate rows, a lower variance would turn rounding errors into negative distances.
        self.min_variance = (1e-4 if dtype == np.float32 else 1e-10) * max(squares.mean(), 1e-10)
        if space.flat_variance is None:
            variance = 2 * squares.mean() / self.dimension
        else:
            variance, squares = space.flat_variance, (space.points**2).sum(axis=1)
        self.background = -(squares / variance + self.normalize(np.array(variance))) / 2

    def normalize(self, variances: Floats) -> Floats:
        """Return twice the log of a Gaussian's normalizing constant, less that of variance 1.

        On the unit sphere, the second term makes it approximate von Mises and Fisher's.
        """
        curvature = self.on_sphere * np.log1p(self.dimension * variances)
        logs: Floats = self.dimension * np.log(variances) + curvature
        return logs

    def compute_moments(self, memberships: Floats, precisions: Floats) -> Moments:
        """Return the components' moments, with each row weighted by its relative precision."""
        row_weights = np.multiply(memberships[:-1], precisions, dtype=self.features.dtype)
        sums = (row_weights @ self.features).astype(float)
        sizes, weights = memberships[:-1].sum(axis=1).astype(float), sums[:, -1]
        centres = sums[:, :-2] / weights[:, None]
        scatters = (sums[:, -2] - weights * (centres**2).sum(axis=1)).clip(0)
        pooled = scatters.sum() / max((sizes - 1).sum(), 1) / self.dimension
        return Moments(sizes, weights, centres, scatters, max(pooled, self.min_variance))

    def compute_axes(
        self, memberships: Floats, precisions: Floats, centres: Floats
    ) -> tuple[Floats, Floats]:
        """Return each component's sum of squares along its first principal axis, and that axis."""
        matrices = np.empty((len(centres), centres.shape[1], centres.shape[1]))
        for index, centre in enumerate(centres):
            rows = np.flatnonzero(memberships[index] > _MIN_MEMBERSHIP)
            residuals = self.features.take(rows, axis=0)[:, :-2] - centre
            matrices[index] = (
                residuals.T * (memberships[index, rows] * precisions[rows])
            ) @ residuals
        eigenvalues, eigenvectors = np.linalg.eigh(matrices)
        return eigenvalues[:, -1], eigenvectors[:, :, -1]

    def shrink_variances(self, sizes: Floats, scatters: Floats, pooled: float) -> Floats:
        """Return the variances, given the sums of squares per dimension in `scatters`."""
        return (scatters + _PRIOR_ROWS * pooled) / (sizes - 1 + _PRIOR_ROWS)

    def estimate_freedom(self, distances: Floats, memberships: Floats) -> float:
        """Return t's degrees of freedom, from the variance of the log squared distances.

        That variance is trigamma(dimension / 2) + trigamma(freedom / 2).
        """
        from scipy.special import zeta

        logs, weights = np.log(distances.clip(1e-3)), memberships / memberships.sum()
        variance = weights @ (logs - weights @ logs) ** 2
        # zeta(2, x) is trigamma(x), without the overhead of polygamma.
        excess = max(variance - zeta(2, self.dimension / 2), 2 / _MAX_FREEDOM)
        return max(1 + 2 / float(excess), _MIN_FREEDOM)

    def compute_distances(self, centres: Floats, variances: Floats) -> Floats:
        """Return components x rows: the squared distances to `centres`, divided by `variances`."""
        factors = np.column_stack([-2 * centres, np.ones(len(centres)), (centres**2).sum(axis=1)])
        factors = (factors / variances[:, None]).astype(self.features.dtype)
        return np.asarray(factors @ self.features.T)

    def fit_components(self, memberships: Floats, precisions: Floats) -> Components:
        """Run the M step."""
        sizes, _, centres, scatters, pooled = self.compute_moments(memberships, precisions)
        variances = self.shrink_variances(sizes, scatters / self.dimension, pooled)
        distances = self.compute_distances(centres, variances)
        penalty = self.compute_penalties(sizes).sum()
        return Components(sizes, distances, self.normalize(variances), penalty)

    def run_em(self, memberships: Floats, precisions: Floats) -> Mixture:
        """Run EM, dropping the components that have lost their rows."""
        dimension, row_count, dtype = self.dimension, len(precisions), self.features.dtype
        for _ in range(_EM_STEPS):
            memberships = drop_empty_components(memberships)
            if len(memberships) == 1:
                bic = self.background.sum() + row_count * np.log(row_count)
                return Mixture(
                    np.ones((1, row_count)), self.background[None], precisions, bic, dtype
                )
            sizes, distances, normalizers, penalty = self.fit_components(memberships, precisions)
            member_weights = memberships[:-1].sum(axis=0)
            member_distances = np.einsum(
                "ij,ij->j", memberships[:-1], distances
            ) / member_weights.clip(1e-30)
            freedom = self.estimate_freedom(member_distances, member_weights)
            power = (freedom + dimension) / 2
            constant = (
                math.lgamma(power)
                - math.lgamma(freedom / 2)
                - dimension / 2 * math.log(freedom / 2)
                + power * math.log(freedom)
            )
            offsets = constant + np.log(sizes) - normalizers / 2
            background = self.background + np.log(max(row_count - sizes.sum(), 0.1))
            logs, memberships, precisions, log_likelihood = kernel.compute_t_expectation(
                distances, offsets, background, freedom, power
            )
        return Mixture(memberships, logs, precisions, log_likelihood - penalty / 2, dtype)

    def score_mixture(self, mixture: Mixture) -> float:
        """Return the criterion that merging maximizes."""
        return mixture.bic

    def compute_penalties(self, sizes: Floats) -> Floats:
        """A center and a variance are known as well as the component's size allows."""
        penalties: Floats = (self.dimension + 1) * np.log(sizes.clip(MIN_PRICED_ROWS))
        return penalties + _SEARCH_PENALTY * math.log(len(self.features))

    def compute_deviances(self, sizes: Floats, scatters: Floats, pooled: float) -> Floats:
        """Return -2 x the log posterior in one dimension, whose sums of squares are `scatters`."""
        ratios = self.shrink_variances(sizes, scatters, pooled) / pooled
        deviances: Floats = (sizes - 1 + _PRIOR_ROWS) * np.log(ratios)
        return deviances + sizes * (1 + math.log(pooled)) - 1

    def score_components(self, sizes: Floats, scatters: Floats, pooled: float) -> Floats:
        """Return each component's term of BIC / 2."""
        deviances = self.dimension * self.compute_deviances(
            sizes, scatters / self.dimension, pooled
        )
        scores: Floats = sizes * np.log(sizes) - (deviances + self.compute_penalties(sizes)) / 2
        return scores

    def score_pairs(self, memberships: Floats, precisions: Floats) -> tuple[Floats, Floats]:
        """Return the `score_components` of each component, and of the union of each pair."""
        moments = self.compute_moments(memberships, precisions)
        sizes, pooled = moments.sizes, moments.pooled_variance
        pair_scatters = np.add.outer(moments.scatters, moments.scatters)
        pair_scatters += compute_between_scatters(moments)
        return (
            self.score_components(sizes, moments.scatters, pooled),
            self.score_components(np.add.outer(sizes, sizes), pair_scatters, pooled),
        )

    def score_merges(self, memberships: Floats, precisions: Floats) -> Floats:
        """Return the gain in BIC / 2 from merging each pair of components.

        It is the change in EM's lower bound on the log likelihood, plus the penalty saved.
        """
        sizes = memberships[:-1].sum(axis=1).astype(float)
        gains = np.full((len(memberships),) * 2, -np.inf)
        component_scores, gains[:-1, :-1] = self.score_pairs(memberships, precisions)
        gains[:-1, :-1] -= np.add.outer(component_scores, component_scores)
        noise_size = max(memberships[-1].sum(), 0.1)
        gains[-1, :-1] = gains[:-1, -1] = (
            memberships[:-1]
            @ (self.background - self.dimension / 2 * (np.log(precisions) + 1 - precisions))
            + (sizes + noise_size) * np.log(sizes + noise_size)
            - noise_size * np.log(noise_size)
            - component_scores
        )
        gains -= self.estimate_lost_entropies(memberships)
        np.fill_diagonal(gains, -np.inf)
        return gains

    def estimate_lost_entropies(self, memberships: Floats) -> Floats:
        """Return the entropy of the memberships that merging each pair of components would lose.

        It is exact for each component and the one that it overlaps most. For other pairs it is an
        upper bound, 2 log(2) sqrt(p q) for a row with memberships p and q.
        """
        roots = np.sqrt(memberships)
        entropies: Floats = 2 * np.log(2) * (roots @ roots.T).astype(float)
        np.fill_diagonal(entropies, 0)
        indices, partners = np.arange(len(roots)), entropies.argmax(axis=1)
        merged = memberships + memberships[partners]
        entropy, joint = (-np.einsum("ij,ij->i", p, np.log(p)) for p in (memberships, merged))
        entropies[indices, partners] = entropies[partners, indices] = (
            entropy + entropy[partners] - joint
        )
        return entropies


def compute_between_scatters(moments: Moments) -> Floats:
    """Return the sum of squares that merging each pair of components adds."""
    weights = np.outer(moments.weights, moments.weights)
    weights /= np.add.outer(moments.weights, moments.weights)
    return weights * compute_squared_distances(moments.centres)


def merge_best_pairs(gains: Floats, *, mutual: bool = False) -> IntArray | None:
    """Return each item's index after merging items with their best partners, each at most once.

    With `mutual`, both must be each other's best. The merged item takes the later position.
    `None` means that no gain is positive.
    """
    partners, best_gains = gains.argmax(axis=1), gains.max(axis=1)
    targets, is_merged = np.arange(len(gains)), np.zeros(len(gains), bool)
    for index in np.argsort(-best_gains, kind="stable")[: np.sum(best_gains > 0)]:
        pair = [index, partners[index]]
        if not is_merged[pair].any() and (not mutual or partners[pair[1]] == index):
            targets[pair], is_merged[pair] = max(pair), True
    return np.unique(targets, return_inverse=True)[1] if is_merged.any() else None


def sum_by_group(memberships: Floats, groups: IntArray) -> Floats:
    summed: Floats = (np.arange(groups.max() + 1)[:, None] == groups) @ memberships
    return summed


def _cut_pieces(points: Floats, piece_count: int, seed: int) -> kernel.Centroids:
    """Return a rough k-means fit, with fewer pieces if there are fewer distinct rows."""
    fit = kernel.fit_kmeans(points, {piece_count: seed}, starts=1, max_iterations=_LLOYD_STEPS)
    return fit[piece_count] or _cut_pieces(
        points, len(np.unique(points, axis=0)[: piece_count - 1]), seed
    )


def score_pieces(points: Floats, piece_count: int, seed: int) -> float:
    """Return the mean silhouette of a rough k-means fit, by the distances to its centers."""
    centres = _cut_pieces(points, piece_count, seed).centres
    squares = (points**2).sum(axis=1)[:, None] - 2 * points @ centres.T + (centres**2).sum(axis=1)
    nearest, second = np.partition(squares.clip(1e-30), 1, axis=1)[:, :2].T
    return float(1 - np.sqrt(nearest / second).mean())


def fit_mixture(space: Space, piece_count: int, seed: int) -> Mixture:
    """Start from `piece_count` k-means clusters, and alternate EM with merging."""
    fit = _cut_pieces(space.points, piece_count, seed)
    is_diffuse = fit.wcss > _MIN_FLOAT32_VARIANCE * len(fit.labels) * space.points.var(axis=0).sum()
    model = SphericalModel(space, np.dtype(np.float32 if is_diffuse else float))
    # A piece of one row is dropped, so two of them that are nearest to each other start as one.
    squares = compute_squared_distances(fit.centres) + np.diag(np.full(len(fit.centres), np.inf))
    is_single, partners = np.bincount(fit.labels) == 1, squares.argmin(axis=1)
    indices = np.arange(len(partners))
    targets = np.where(is_single & is_single[partners], np.minimum(indices, partners), indices)
    pieces = indices[:, None] == targets[fit.labels]
    # Outliers are rare, but any fraction of standardized rows can be noise. Halving the memberships
    # of a tiny piece would drop it before the first E step.
    is_large = np.bincount(fit.labels)[fit.labels] > 2 * _MIN_SIZE
    background = np.where(is_large & (space.flat_variance is not None), 0.5, 0.1)
    mixture = model.run_em(
        np.vstack([(1 - background) * pieces, background]), np.ones(len(fit.labels))
    )
    return merge_components(model, mixture)


def merge_components(model: SphericalModel, mixture: Mixture) -> Mixture:
    """Alternate EM with merging, and return the mixture with the best `model.score_mixture`."""
    best, best_score, min_merges = mixture, model.score_mixture(mixture), 1
    # EM can gain more after a merge than the bound shows. So the best merges are tried even at a
    # loss: twice as many after each success, and one at a time near the optimum.
    while mixture.component_count > max(best.component_count - _LOOKAHEAD, 0):
        memberships = drop_empty_components(mixture.memberships)
        if len(memberships) == 1:
            break
        gains = model.score_merges(memberships, mixture.precisions)
        ranked = np.sort(gains.max(axis=1))[::-1]
        threshold = min(ranked[min(min_merges, len(ranked)) - 1] - 1e-6, 0)
        groups = merge_best_pairs(gains - threshold)
        assert groups is not None
        mixture = model.run_em(sum_by_group(memberships, groups), mixture.precisions)
        if (score := model.score_mixture(mixture)) >= best_score:
            best, best_score = mixture, score
            min_merges = min(2 * min_merges, mixture.component_count // 2) or 1
        elif min_merges > 1:
            mixture, min_merges = best, 1
    return model.run_em(best.memberships, best.precisions)
