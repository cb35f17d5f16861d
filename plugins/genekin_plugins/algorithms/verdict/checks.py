"""The checks that a partition must pass to be called distinct."""

from collections.abc import Callable

import numpy as np

from genekin import kernel
from genekin.plugin import Check, Floats, IntArray
from genekin_plugins.algorithms.density import compute_squared_distances, measure_valleys
from genekin_plugins.algorithms.verdict.proposals import Proposal
from genekin_plugins.algorithms.verdict.space import Space, compute_principal_axes
from genekin_plugins.algorithms.verdict.valleys import (
    MAX_DISTINCT_VALLEY,
    VALLEY_MEANING,
    bound_valleys,
    compute_typical_valley,
)

_MIN_Z, _MIN_STABILITY, _MAX_EDGE, _MIN_PATTERN = 3, 0.7, 0.25, 1.1
_MAX_Z = 1000
# A row with a higher probability of being noise is no possible member of a cluster.
_MAX_NOISE_PROBABILITY = 0.9
_MAX_OPPOSITE_CORRELATION = -0.9
# The references hold about this many rows in all: few rows need many, and make them cheap.
_REFERENCE_ROWS = 6000
_HALVINGS = 5
_SIGN_FLIPS = 5
# Clusters may be segments of a gradient if this fraction of their scatter lies along its path.
_MIN_PATH_FRACTION = 0.4
_LLOYD_STEPS = 20


def check_pattern(space: Space) -> Check:
    meaning = "The strongest shared pattern, relative to that of randomized data"
    return Check("pattern", meaning, float(space.pattern), _MIN_PATTERN, "at least")


def check_local_pattern(space: Space, piece_count: int, rng: np.random.Generator) -> Check:
    """Compare the k-means scatter of the rows with that of copies with random signs.

    Many clusters in few columns point in all directions, so they raise no eigenvalue.
    """
    points, is_centred = space.points, bool(np.abs(space.points.sum(axis=1)).max() < 1e-3)
    copies = [points * rng.choice([-1, 1], points.shape) for _ in range(_SIGN_FLIPS)]
    if space.flat_variance is None:
        # Random signs would find a pattern in independent columns that are skewed or discrete.
        copies.append(rng.permuted(points, axis=0))
    else:
        copies = [np.nan_to_num(kernel.normalize_rows(copy, centre=is_centred)) for copy in copies]
    scatter = _compute_kmeans_scatter(points, piece_count, 1, rng)
    null_scatter = min(_compute_kmeans_scatter(copy, piece_count, 1, rng) for copy in copies)
    meaning = "The scatter around k-means centers in randomized data, relative to that in the data"
    return Check("pattern", meaning, null_scatter / max(scatter, 1e-9), _MIN_PATTERN, "at least")


def check_valley(valley: float) -> Check:
    return Check("valley", VALLEY_MEANING, valley, MAX_DISTINCT_VALLEY, "at most")


def check_separation(
    points: Floats, proposal: Proposal, check_any_pattern: Callable[[], Check], *, has_noise: bool
) -> list[Check]:
    """Return the check `valley`, and `edge` if it applies.

    Excluding the rows between two groups as noise would make a valley in any data. If many rows
    could be either members or noise, the valleys are therefore measured again with those rows.
    Standardizing also makes true peaks without clusters: two opposite ones of a continuous factor,
    and one for each column of heavy-tailed noise, which has no pattern. There, `edge` decides.
    """
    valley, is_member, edge_checks = proposal.valley, proposal.is_member, []
    if has_noise and not is_member.all():
        is_ambiguous = np.abs(proposal.background - 0.5) < _MAX_NOISE_PROBABILITY - 0.5
        edge, labels = float(is_ambiguous.sum() / is_member.sum()), proposal.labels
        if (
            edge <= _MAX_EDGE
            or _are_opposite(points[is_member], labels[is_member])
            or not check_any_pattern().passed
        ):
            meaning = "The rows that could be either members or noise, relative to the members"
            edge_checks = [Check("edge", meaning, edge, _MAX_EDGE, "at most")]
        else:
            rows = is_member | is_ambiguous
            valleys = bound_valleys(measure_valleys(points[rows], labels[rows]), labels[rows])
            valley = max(valley, compute_typical_valley(valleys, labels[rows]))
    return [check_valley(valley), *edge_checks]


def _are_opposite(points: Floats, labels: IntArray) -> bool:
    """Return whether most rows are in a cluster whose center is the negative of another's."""
    directions = kernel.normalize_rows(kernel.compute_cluster_means(points, labels), centre=False)
    correlations = (directions @ directions.T).min(axis=1)
    return bool(np.median(correlations[labels]) < _MAX_OPPOSITE_CORRELATION)


def _compute_kmeans_scatter(
    points: Floats, k: int, start_count: int, rng: np.random.Generator
) -> float:
    seeds = {k: int(rng.integers(2**63))}
    fit = kernel.fit_kmeans(points, seeds, starts=start_count, max_iterations=_LLOYD_STEPS)[k]
    return fit.wcss if fit else 0


def _compute_z(scatter: float, null_scatters: list[float]) -> float:
    """Return by how many SDs the log of `scatter` is below those of `null_scatters`."""
    logs = np.log(np.clip([scatter, *null_scatters], 1e-20, None))
    z = float(np.clip((logs[1:].mean() - logs[0]) / max(logs[1:].std(), 1e-9), -_MAX_Z, _MAX_Z))
    # Among few rows the scatter has a long lower tail, so every reference must be beaten too.
    return z if logs[0] < logs[1:].min() else min(z, 0.95 * _MIN_Z)


def _measure_path(centres: Floats, residuals: Floats, labels: IntArray) -> tuple[float, float]:
    """Return the length of the centers' minimum spanning tree, and the scatter along it.

    That scatter is the sum of squares of `residuals` towards the nearest other center.
    """
    length = kernel.Distances.between(centres, "euclidean").build_linkage("single")[:, 2].sum()
    squares = compute_squared_distances(centres) + np.diag(np.full(len(centres), np.inf))
    directions = kernel.normalize_rows(centres[squares.argmin(axis=1)] - centres, centre=False)
    offsets = np.einsum("ij,ij->i", residuals, np.nan_to_num(directions)[labels])
    return float(length), float(offsets @ offsets)


def check_tightness(points: Floats, labels: IntArray, rng: np.random.Generator) -> Check:
    """Compare the scatter in clusters with that of k-means on one Gaussian of equal covariance.

    Clusters that are stretched towards each other must also beat k-means on an even gradient.
    k-means cuts that reference at its widest chance gaps, as the search did in the data.
    """
    row_count, k = len(points), int(labels.max()) + 1
    squares = compute_principal_axes(points - points.mean(axis=0))[0]
    reference_count = max(_REFERENCE_ROWS // max(row_count, 15), 8)
    start_count = min(1 + reference_count // 20, 5)

    def simulate_gaussian_scatter() -> float:
        scores = rng.standard_normal((row_count, len(squares)))
        scores -= scores.mean(axis=0)
        variances, axes = compute_principal_axes(scores)
        reference = scores @ (axes.T / np.sqrt(variances) @ axes * np.sqrt(squares))
        return _compute_kmeans_scatter(reference, k, start_count, rng) / float(squares.sum())

    def simulate_gradient_scatter() -> float:
        seeds = {k: int(rng.integers(2**63))}
        fit = kernel.fit_kmeans(rng.random((row_count, 1)), seeds, starts=start_count)[k]
        return fit.wcss / np.ptp(fit.centres) ** 2 if fit else 0

    centres = kernel.compute_cluster_means(points, labels)
    residuals = points - centres[labels]
    scatter = float(np.vdot(residuals, residuals))
    z = _compute_z(
        scatter / squares.sum(), [simulate_gaussian_scatter() for _ in range(reference_count)]
    )
    path_length, path_scatter = _measure_path(centres, residuals, labels)
    if z >= _MIN_Z and path_scatter > _MIN_PATH_FRACTION * scatter:
        null_scatters = [simulate_gradient_scatter() for _ in range(reference_count)]
        z = min(z, _compute_z(path_scatter / path_length**2, null_scatters))
    meaning = "How much tighter the clusters are than in similar data without clusters, in SDs"
    return Check("z", meaning, z, _MIN_Z, "at least")


def check_stability(
    points: Floats, labels: IntArray, rng: np.random.Generator
) -> tuple[Check, Floats]:
    """Refit halves of the rows by k-means from one random member of each cluster.

    Also returns each cluster's mean best Jaccard index with a cluster of a refit.
    """
    k, agreements, jaccards = int(labels.max()) + 1, [], []
    for _ in range(_HALVINGS):
        # Halved within each cluster, or a small one would often be absent from a half.
        order, refits = np.lexsort((rng.random(len(labels)), labels)), []
        for half in order[::2], order[1::2]:
            starts = points[half[np.unique(labels[half], return_index=True)[1]]]
            fit = kernel.fit_kmeans_from_centres(points[half], starts, max_iterations=_LLOYD_STEPS)
            refits.append(kernel.find_nearest_centres(points, fit.centres if fit else starts))
            jaccards.append(compute_best_jaccards(labels, refits[-1], k))
        agreements.append(kernel.compute_pair_scores(*refits)["adjusted_rand"])
    meaning = "The agreement between the clusters of two halves of the data"
    check = Check("stability", meaning, float(np.mean(agreements)), _MIN_STABILITY, "at least")
    return check, np.mean(jaccards, axis=0)


def compute_best_jaccards(labels: IntArray, refit_labels: IntArray, k: int) -> Floats:
    """Return the best Jaccard index of each of the `k` clusters with a cluster of a refit."""
    refit_k = int(refit_labels.max()) + 1
    shared = np.bincount(labels * refit_k + refit_labels, minlength=k * refit_k).reshape(k, -1)
    union = shared.sum(axis=0) + shared.sum(axis=1)[:, None] - shared
    return np.asarray((shared / union.clip(1)).max(axis=1))
