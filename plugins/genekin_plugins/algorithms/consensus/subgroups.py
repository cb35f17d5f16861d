"""Finds the separated groups within and across the clusters of a cut.

A cut that merges small groups beside a large one is as stable as the true one, so stability alone
selects too low a k. The cuts of a gradient are stable too, and give too high a k.
"""

import numpy as np

from genekin import kernel
from genekin.plugin import BoolArray, Floats, IntArray, select_evenly_spaced
from genekin_plugins.algorithms.consensus.settings import SIGNIFICANCE_LEVEL
from genekin_plugins.algorithms.density import measure_valleys
from genekin_plugins.algorithms.verdict.valleys import MAX_DEEP_VALLEY, join_components

MIN_GROUP_SIZE = 3
# A cut explains 0.75 of the variance of an even gradient, and 0.81 of that of a projected circle.
_MIN_EXPLAINED_FRACTION = 0.83
_MAX_AXIS_ROWS, _MAX_NULL_ROWS, _NULL_DRAW_COUNT = 500, 100, 2000


def split_separated_groups(
    values: Floats, labels: IntArray, max_k: int, rng: np.random.Generator
) -> IntArray:
    """Return `labels` with each cluster split, recursively, at a gap in its first component."""
    labels, label = labels.copy(), 0
    while label <= labels.max() < max_k - 1:
        rows = np.flatnonzero(labels == label)
        is_upper = _split_modes(values[rows], SIGNIFICANCE_LEVEL / (labels.max() + 1), rng)
        if is_upper is None:
            label += 1
        else:
            labels[rows[is_upper]] = labels.max() + 1
    return labels


def merge_unseparated_clusters(values: Floats, labels: IntArray) -> IntArray:
    """Return `labels` with the parts of a gradient or of one group merged."""
    return join_components(values, labels, values.shape[1])[0][labels] if labels.max() else labels


def has_deep_valleys(values: Floats, labels: IntArray) -> bool:
    """Return whether a deep valley separates each pair of clusters, and none is a few outliers."""
    return bool(
        labels.max() > 0
        and np.bincount(labels).min() >= MIN_GROUP_SIZE
        and measure_valleys(values, labels).max() <= MAX_DEEP_VALLEY
    )


def separates_groups(labels: IntArray, groups: IntArray) -> bool:
    """Return whether each of `groups` has its majority in a different cluster of `labels`."""
    majorities = {np.bincount(labels[groups == group]).argmax() for group in np.unique(groups)}
    return len(majorities) == int(groups.max()) + 1


def _split_modes(values: Floats, level: float, rng: np.random.Generator) -> BoolArray | None:
    """Return the mask of one side of a gap; `None` if uniform scores are as bimodal at `level`."""
    if len(values) < 2 * MIN_GROUP_SIZE or not np.ptp(values, axis=0).any():
        return None
    centred = values - values.mean(axis=0)
    subset = centred[select_evenly_spaced(np.arange(len(values)), _MAX_AXIS_ROWS)]
    is_wide = subset.shape[1] > len(subset)
    vector = kernel.gram_eigendecomposition(subset, of_rows=is_wide)[1][:, -1]
    scores = centred @ (vector @ subset if is_wide else vector)
    sorted_scores = np.sort(scores)
    explained = _compute_explained_fractions(sorted_scores)
    size = int(explained.argmax()) + 1
    if explained.max() < _MIN_EXPLAINED_FRACTION or min(size, len(scores) - size) < MIN_GROUP_SIZE:
        return None
    draws = np.sort(rng.random((_NULL_DRAW_COUNT, min(len(scores), _MAX_NULL_ROWS))))
    if np.mean(_compute_explained_fractions(draws).max(axis=1) >= explained.max()) > level:
        return None
    return np.asarray(scores >= sorted_scores[size])


def _compute_explained_fractions(sorted_scores: Floats) -> Floats:
    """Return the fraction of the variance that each cut of the last axis explains."""
    centred = sorted_scores - sorted_scores.mean(axis=-1, keepdims=True)
    count = centred.shape[-1]
    sizes = np.arange(1, count)
    between = centred.cumsum(axis=-1)[..., :-1] ** 2 * count / (sizes * (count - sizes))
    return np.asarray(between / (centred**2).sum(axis=-1, keepdims=True).clip(1e-300))
