"""Measures the agreement between two partitions, or between two sets of layers."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from genekin import _core
from genekin.kernel.conversion import as_labels, translate_kernel_errors
from genekin.kernel.layers import Members
from genekin.runtime.arrays import Floats


def compute_pair_scores(classes: ArrayLike, labels: ArrayLike) -> dict[str, float]:
    """Compute the adjusted Rand, Rand and Jaccard indices, and the four pair counts.

    Parameters
    ----------
    classes : array_like of int, shape (row_count,)
        The known class of every row, from 0.
    labels : array_like of int, shape (row_count,)
        The cluster labels. A row with a negative label counts as a singleton cluster.

    Returns
    -------
    dict of str to float
        `adjusted_rand`, `rand`, `jaccard`, `true_positives`, `false_negatives`, `false_positives`
        and `true_negatives`.

    Raises
    ------
    InputError
        If the lengths differ.
    """
    class_codes, cluster_labels = as_labels(classes), as_labels(labels)
    with translate_kernel_errors():
        same_both = _core.count_coclustered_pairs(cluster_labels, class_codes)
        same_class = _core.count_coclustered_pairs(class_codes, class_codes)
        same_cluster = _core.count_coclustered_pairs(cluster_labels, cluster_labels.clip(0))
    pair_count = math.comb(len(cluster_labels), 2)
    same_either = same_class + same_cluster - same_both
    # Hubert and Arabie 1985, with both sides of the fraction multiplied by 2 * total.
    expected = 2 * same_class * same_cluster
    denominator = (same_class + same_cluster) * pair_count - expected
    return {
        "adjusted_rand": (2 * same_both * pair_count - expected) / denominator
        if denominator
        else 1.0,
        "rand": (pair_count - same_either + same_both) / pair_count if pair_count else 1.0,
        "jaccard": same_both / same_either if same_either else 1.0,
        "true_positives": same_both,
        "false_negatives": same_class - same_both,
        "false_positives": same_cluster - same_both,
        "true_negatives": pair_count - same_either,
    }


def compute_layer_overlaps(first: Sequence[Members], second: Sequence[Members]) -> Floats:
    """Compute the Jaccard index of the matrix elements of each pair of layers.

    Parameters
    ----------
    first, second : sequence of Members
        Two sets of layers, each layer as its row indices and column indices.

    Returns
    -------
    ndarray, shape (len(first), len(second))
        The Jaccard indices.
    """
    from scipy.sparse import csr_array

    layers, first_count = [*first, *second], len(first)
    intersections, element_counts = np.ones((first_count, len(second))), np.ones(len(layers))
    if not intersections.size:
        return intersections
    for axis_members in zip(*layers, strict=True):
        members = [np.unique(np.asarray(indices, int)) for indices in axis_members]
        sizes, all_indices = [len(indices) for indices in members], np.concatenate(members)
        shape = len(layers), all_indices.max(initial=0) + 1
        indicators = csr_array(
            (np.ones(len(all_indices)), all_indices, np.cumsum([0, *sizes])), shape
        )
        intersections *= (indicators[:first_count] @ indicators[first_count:].T).toarray()
        element_counts *= sizes
    overlaps: Floats = intersections / (
        element_counts[:first_count, None] + element_counts[first_count:] - intersections
    ).clip(1)
    return overlaps


def compute_consensus_score(first: Sequence[Members], second: Sequence[Members]) -> float:
    """Compute the consensus score of two sets of layers (Hochreiter et al. 2010).

    Parameters
    ----------
    first, second : sequence of Members
        Two sets of layers, each layer as its row indices and column indices.

    Returns
    -------
    float
        The sum of the Jaccard indices under the best one-to-one matching, divided by the larger
        layer count. It is 1 if both sets are empty.
    """
    from scipy.optimize import linear_sum_assignment

    overlaps = compute_layer_overlaps(first, second)
    total = overlaps[linear_sum_assignment(overlaps, maximize=True)].sum()
    return float(total / max(overlaps.shape)) if max(overlaps.shape) else 1.0
