"""Decides which clusters of a batch and of the reference are the same cell type.

A type can respond to a batch in its own way, and then forms one cluster in each batch. Two types
that each occur in only one batch do the same. Unrelated types differ in their markers. For related
ones, the other pairs of clusters show how large a type's own response is.
"""

import numpy as np

from genekin.plugin import BoolArray, Floats, IntArray
from genekin_plugins.transforms.align_batches.outlier_genes import (
    MAX_OUTLIER_SCORE,
    compute_outlier_score,
)
from genekin_plugins.transforms.align_batches.profiles import GeneMeans, sum_marker_losses

MAX_MARKER_LOSS = 0.25
"""The midpoint between the same type and an unrelated one."""
# The limit on a pair's own difference, as a multiple of what the other pairs predict.
_MAX_RATIO = 2.5
_MATCHING_ROUNDS = 3


def _pair_mutual_nearest(differences: Floats, losses: Floats) -> IntArray:
    """Return the pairs that share their markers, and are mutually nearest after their mean shift.

    The search starts from the pair with the lowest loss. A start from all cells fails where most
    types occur in only one batch.
    """
    pairs = np.argwhere(losses == losses.min())[:1]
    is_eligible = losses <= MAX_MARKER_LOSS
    if not is_eligible.any():
        return pairs[:0]
    for _ in range(_MATCHING_ROUNDS):
        residuals = differences - differences[tuple(pairs.T)].mean(axis=0)
        distances = np.where(is_eligible, (residuals**2).sum(axis=2), np.inf)
        pairs = np.argwhere(
            (np.arange(len(losses))[:, None] == distances.argmin(axis=0))
            & (np.arange(losses.shape[1]) == distances.argmin(axis=1)[:, None])
            & is_eligible
        )
    return pairs


def _measure_distance_excesses(shifts: Floats) -> Floats:
    """Return each row's squared deviation from the other rows, over its limit."""
    excesses = np.zeros(len(shifts))
    for index in range(len(shifts) if len(shifts) > 2 else 0):
        others = np.delete(shifts, index, axis=0)
        variance = others.var(axis=0, ddof=1).sum() * (1 + 1 / len(others))
        deviation = ((shifts[index] - others.mean(axis=0)) ** 2).sum()
        excesses[index] = deviation / max(_MAX_RATIO * variance, 1e-150)
    return excesses


def _find_outlying_pairs(genes: GeneMeans, pairs: IntArray) -> BoolArray:
    """Return the mask of the `pairs`, of rows of `genes`, whose outlier score is too high."""
    scores = np.array(
        [
            compute_outlier_score(genes, pair, np.delete(pairs, index, axis=0).T.tolist())
            for index, pair in enumerate(pairs.tolist())
        ]
    )
    # The lower median, since half of the other pairs may be false too.
    typical_scores = np.array(
        [np.quantile(np.delete(scores, i), 0.5, method="lower") for i in range(len(scores))]
    )
    return np.asarray(scores > (_MAX_RATIO * typical_scores).clip(MAX_OUTLIER_SCORE))


def match_clusters(
    centres: Floats, genes: GeneMeans | None, batch_cluster_count: int
) -> tuple[IntArray, Floats]:
    """Return the pairs of a cluster of the batch and one of the reference that are one type.

    The first `batch_cluster_count` rows of `centres` and `genes` are the batch's clusters, and the
    others the reference's. Each side is numbered from 0. There must be at least 3 rows. The second
    result is each pair's marker loss.
    """
    profiles = centres if genes is None else genes.profiles
    batch, reference = np.split(profiles, [batch_cluster_count])
    losses = sum_marker_losses(batch, reference) + sum_marker_losses(reference, batch).T
    differences = centres[batch_cluster_count:] - centres[:batch_cluster_count, None]
    losses /= len(profiles) - 2
    pairs = _pair_mutual_nearest(differences, losses)
    # One round only: the scores vary widely if each type has its own response, as to a treatment,
    # and backward elimination would then drop all pairs but one.
    if genes is not None and len(pairs) > 1:
        pairs = pairs[~_find_outlying_pairs(genes, pairs + np.array([0, batch_cluster_count]))]
    # Backward elimination, since one false pair inflates the variance of the others.
    while (excesses := _measure_distance_excesses(differences[tuple(pairs.T)])).max(initial=0) > 1:
        pairs = np.delete(pairs, excesses.argmax(), axis=0)
    return pairs, losses[tuple(pairs.T)]
