"""Partitions from coarse to fine: of distinct clusters, and of a continuum."""

import math
from collections.abc import Iterable

import numpy as np

from genekin import kernel
from genekin.plugin import Floats, IntArray

# Families of clusters are a level if they are this much farther apart than their members.
_MIN_GAP_RATIO = 1.5
# The resolution of modularity at the coarsest level of a continuum, and its factor per level.
_COARSE_RESOLUTION = 0.5
_RESOLUTION_STEP = 3
_MAX_NEIGHBOURS = 20
_LLOYD_STEPS = 50


def fit_kmeans(points: Floats, ks: Iterable[int], seed: int) -> dict[int, IntArray]:
    """Return the labels at each of `ks` that the distinct rows allow."""
    # Restarts matter most among few rows, where they are cheap.
    starts = int(np.clip(10_000 // len(points), 2, 30))
    seeds = {k: seed + k for k in ks if k <= len(points)}
    fits = kernel.fit_kmeans(points, seeds, starts=starts, max_iterations=_LLOYD_STEPS)
    return {k: fit.labels for k, fit in fits.items() if fit}


def find_best_silhouette(points: Floats, seed: int) -> IntArray | None:
    """Return the k-means cut with the best silhouette, of those with no cluster of one row."""
    cuts = fit_kmeans(points, range(2, len(points) // 2 + 1), seed).values()
    candidates = [cut for cut in cuts if np.bincount(cut).min() > 1]
    if not candidates:
        return None
    silhouettes = (
        kernel.Distances.between(points, "euclidean").compute_silhouettes(candidates).silhouettes
    )
    return candidates[int(silhouettes.mean(axis=1).argmax())]


def find_families(centres: Floats) -> list[IntArray]:
    """Return the coarser groupings of `centres` that a clear gap supports, from coarse to fine."""
    if len(centres) < 3:
        return []
    tree = kernel.Distances.between(centres, "euclidean").build_linkage("single")
    gaps = np.flatnonzero(tree[1:, 2] >= _MIN_GAP_RATIO * tree[:-1, 2])
    return [kernel.cut_tree(tree, len(centres) - 1 - int(gap)) for gap in gaps[::-1]]


def build_graph(points: Floats) -> IntArray:
    """Return each row's nearest neighbors, about the square root of the row count of them."""
    neighbour_count = min(math.isqrt(len(points)), _MAX_NEIGHBOURS)
    return kernel.Distances.between(points, "euclidean").find_neighbours(neighbour_count)


def cut_continuum(points: Floats, neighbours: IntArray, max_k: int, seed: int) -> list[IntArray]:
    """Return the k-means cuts with the best modularity at rising resolutions, up to `max_k`.

    Modularity (Reichardt and Bornholdt 2006) is the fraction of the graph's edges within clusters,
    less the resolution times the fraction that chance gives.
    """
    ks = [*range(2, 13), *(round(12 * 1.3**step) for step in range(1, 12))]
    cuts = list(fit_kmeans(points, [k for k in ks if k <= max_k], seed).values())
    degrees = np.bincount(neighbours.ravel(), minlength=len(points)) + neighbours.shape[1]
    observed = np.array([np.mean(cut[neighbours] == cut[:, None]) for cut in cuts])
    expected = np.array([np.sum((np.bincount(cut, degrees) / degrees.sum()) ** 2) for cut in cuts])
    resolutions = _COARSE_RESOLUTION * _RESOLUTION_STEP ** np.arange(3)[:, None]
    return [cuts[index] for index in np.unique((observed - resolutions * expected).argmax(axis=1))]
