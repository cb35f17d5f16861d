"""Run the cluster affinity search technique (CAST), at a threshold or for a requested k."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
from pydantic import Field

from genekin.plugin import (
    Algorithm,
    Fit,
    InputError,
    IntArray,
    Matrix,
    MetricName,
    Need,
    Settings,
    distances,
    is_correlation,
)

_MAX_BISECTIONS, _GRID_SIZE = 40, 100
# A cluster is near-empty below this row count, or this fraction of the mean cluster size.
_MIN_SIZE, _MIN_SIZE_FRACTION = 3, 0.1
_STEPS_IN_RANGE, _MAX_STEPS, _MAX_COUNT_DIFFERENCE = 100, 25, 1


class Cast(Settings):
    metric: MetricName = "pearson"
    """A correlation is used as the similarity. Any other distance d is converted to 1 - d / max
    d."""
    threshold: float | None = Field(None, ge=-1, le=1)
    """Instead of k: the minimum mean similarity of a row to its cluster."""
    clean: bool = True
    """Finally reassigns each row to its most similar cluster."""


def fit(data: Matrix, settings: Cast, ks: Sequence[int | None], _: object) -> list[Fit]:
    row_distances, row_count = distances(data, settings.metric), len(data.values)
    uses_correlation = is_correlation(settings.metric)
    needs_search = settings.threshold is None
    max_distance = 1.0
    if needs_search or not uses_correlation:
        max_distance = float(row_distances.compute_extremes(np.zeros(row_count))[0, 1])
    distance_scale = 1.0 if uses_correlation else max_distance or 1.0
    # One cluster is always attainable, so a count above twice the requested k is never nearest.
    max_cluster_count = 2 * max(filter(None, ks), default=row_count)
    if needs_search:
        row_distances = row_distances.cache_if_expensive()

    @cache
    def grow_clusters(threshold: float) -> tuple[IntArray, bool] | None:
        return row_distances.fit_cast((1 - threshold) * distance_scale, max_cluster_count)

    def count_clusters(threshold: float) -> int:
        partition = grow_clusters(threshold)
        return max_cluster_count + 1 if partition is None else int(partition[0].max()) + 1

    @cache
    def clean_clusters(threshold: float) -> tuple[IntArray, bool] | None:
        if (partition := grow_clusters(threshold)) is None:
            return None
        return row_distances.refine_labels(partition[0]) if settings.clean else (partition[0], True)

    def get_sizes(threshold: float) -> IntArray | None:
        partition = clean_clusters(threshold)
        return None if partition is None else np.bincount(partition[0])

    def fit_single_k(k: int | None) -> Fit:
        threshold = settings.threshold
        if k:
            min_threshold = 1 - max_distance / distance_scale
            threshold = _search_threshold(count_clusters, k, min_threshold)
            if count_clusters(threshold) == k:
                threshold = _avoid_small_clusters(get_sizes, threshold, min_threshold)
        assert threshold is not None
        grown, cleaned = grow_clusters(threshold), clean_clusters(threshold)
        if grown is None or cleaned is None:
            raise InputError(f"no threshold gives as few as {max_cluster_count} clusters. Raise k.")
        return _build_fit(cleaned[0], grown[1], cleaned[1], threshold, k)

    return [fit_single_k(k) for k in ks]


def _search_threshold(
    count_clusters: Callable[[float], int], k: int, min_threshold: float
) -> float:
    """Return the threshold whose cluster count is nearest to k.

    Ties go to fewer clusters, then to the higher threshold. The count tends to increase with the
    threshold, but is not monotonic and skips some values.
    """
    low, high, candidates = min_threshold, 1.0, []
    for _ in range(_MAX_BISECTIONS):
        candidates.append(middle := (low + high) / 2)
        if count_clusters(middle) == k:
            return middle
        low, high = (middle, high) if count_clusters(middle) < k else (low, middle)
    candidates += np.linspace(min_threshold, 1, _GRID_SIZE).tolist()
    return min(candidates, key=lambda t: (abs(count_clusters(t) - k), count_clusters(t), -t))


def _avoid_small_clusters(
    get_sizes: Callable[[float], IntArray | None], threshold: float, min_threshold: float
) -> float:
    """Return a threshold with the same k and no near-empty cluster, if one is near `threshold`.

    The search steps outwards in both directions, while the cluster count stays near k. If each
    threshold has a near-empty cluster, it returns the one whose smallest cluster is largest.
    """
    sizes = get_sizes(threshold)
    assert sizes is not None
    k, best_size, best_threshold = len(sizes), sizes.min(), threshold
    min_size = min(max(_MIN_SIZE, _MIN_SIZE_FRACTION * sizes.mean()), sizes.sum() // k)
    directions = [1, -1]
    for offset in (1 - min_threshold) * np.arange(1, _MAX_STEPS + 1) / _STEPS_IN_RANGE:
        for direction in list(directions):
            if best_size >= min_size:
                return best_threshold
            candidate = float(threshold + direction * offset)
            sizes = get_sizes(candidate) if min_threshold <= candidate <= 1 else None
            if sizes is None or abs(len(sizes) - k) > _MAX_COUNT_DIFFERENCE:
                directions.remove(direction)
            elif len(sizes) == k and sizes.min() > best_size:
                best_size, best_threshold = sizes.min(), candidate
    return best_threshold


def _build_fit(
    labels: IntArray,
    growth_converged: bool,
    cleaning_converged: bool,
    threshold: float,
    requested_k: int | None,
) -> Fit:
    k, notes = int(labels.max()) + 1, []
    if not growth_converged:
        notes.append("a cluster was closed before its members at the threshold had converged")
    if not cleaning_converged:
        notes.append("the final cleaning did not converge in 100 passes")
    details: dict[str, object] = {"threshold": threshold, "exact": requested_k in (None, k)}
    return Fit(labels, k=k, details=details, notes=notes)


PLUGIN = Algorithm(
    "cast",
    fit,
    Cast,
    instead_of_k="threshold",
    every_k=True,
    missing=True,
    sort_rows=True,
    # The search keeps the labels at each threshold that it tries.
    memory=lambda data, *_: Need(2 * data.values.nbytes + 1500 * data.shape[0]),
    title="CAST",
    summary="Grows clusters one at a time from rows whose mean similarity passes a threshold.",
    cite=["Ben-Dor, Shamir and Yakhini 1999, Journal of Computational Biology 6:281"],
)
