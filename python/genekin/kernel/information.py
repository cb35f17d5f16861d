"""Measures the mutual information of two partitions."""

import math

import numpy as np
from numpy.typing import ArrayLike

from genekin.errors import InputError
from genekin.kernel.conversion import as_labels
from genekin.runtime.arrays import IntArray
from genekin.runtime.parallel import stop_if_asked

# By Bernstein's inequality, a hypergeometric count is farther than 8 standard deviations plus 20
# from its mean with a probability below 1e-12.
_WINDOW_DEVIATIONS, _WINDOW_MARGIN = 8, 20


def compute_information_scores(classes: ArrayLike, labels: ArrayLike) -> dict[str, float]:
    """Compute the normalized and the adjusted mutual information (Vinh, Epps and Bailey 2010).

    Both are normalized by the arithmetic mean of the two entropies, as in scikit-learn.

    Parameters
    ----------
    classes : array_like of int, shape (row_count,)
        The known class of every row, from 0.
    labels : array_like of int, shape (row_count,)
        The cluster labels. A row with a negative label counts as a singleton cluster.

    Returns
    -------
    dict of str to float
        `nmi` and `ami`. Both are 1 for equal partitions.

    Raises
    ------
    InputError
        If the lengths differ.
    """
    class_codes, cluster_codes = _encode_partition(classes), _encode_partition(labels)
    row_count = len(class_codes)
    if len(cluster_codes) != row_count:
        raise InputError(f"classes has {row_count:,} rows, but labels has {len(cluster_codes):,}")
    class_sizes, cluster_sizes = np.bincount(class_codes), np.bincount(cluster_codes)
    joint_sizes = np.unique(class_codes * len(cluster_sizes) + cluster_codes, return_counts=True)[1]
    if len(joint_sizes) == len(class_sizes) == len(cluster_sizes):
        return {"nmi": 1.0, "ami": 1.0}
    if min(len(class_sizes), len(cluster_sizes)) == 1:
        return {"nmi": 0.0, "ami": 0.0}
    mean_entropy = (_compute_entropy(class_sizes) + _compute_entropy(cluster_sizes)) / 2
    information = max(2 * mean_entropy - _compute_entropy(joint_sizes), 0.0)
    # Every permutation of singletons has the same mutual information.
    has_only_singletons = max(len(class_sizes), len(cluster_sizes)) == row_count
    expected = (
        information
        if has_only_singletons
        else _compute_expected_information(class_sizes, cluster_sizes)
    )
    return {
        "nmi": information / mean_entropy,
        "ami": (information - expected) / (mean_entropy - expected),
    }


def _encode_partition(labels: ArrayLike) -> IntArray:
    """Return consecutive codes from 0, with a separate code for each row with a negative label."""
    codes = np.array(as_labels(labels), np.int64)
    is_assigned = codes >= 0
    distinct, codes[is_assigned] = np.unique(codes[is_assigned], return_inverse=True)
    codes[~is_assigned] = len(distinct) + np.arange(np.count_nonzero(~is_assigned))
    return codes


def _compute_entropy(sizes: IntArray) -> float:
    # The sum over distinct sizes does not depend on the order of the clusters.
    distinct_sizes, repeats = np.unique(sizes, return_counts=True)
    fractions = distinct_sizes / sizes.sum()
    return -math.fsum(repeats * fractions * np.log(fractions))


def _compute_expected_information(class_sizes: IntArray, cluster_sizes: IntArray) -> float:
    """Return the mean mutual information over all permutations of the rows.

    The overlap of a class and a cluster is hypergeometric. Its distribution depends only on their
    sizes, and n rows have fewer than sqrt(2 n) distinct sizes.
    """
    row_count, terms = float(class_sizes.sum()), []
    distinct_sizes, cluster_repeats = np.unique(cluster_sizes, return_counts=True)
    sizes = distinct_sizes[:, None].astype(float)
    for class_size, class_repeats in zip(*np.unique(class_sizes, return_counts=True), strict=True):
        stop_if_asked()
        means = class_size * sizes / row_count
        radii = _WINDOW_DEVIATIONS * np.sqrt(means) + _WINDOW_MARGIN
        lower = np.maximum(np.floor(means - radii), np.maximum(class_size + sizes - row_count, 0))
        upper = np.minimum(np.ceil(means + radii), np.minimum(class_size, sizes))
        overlaps = lower + np.arange(int((upper - lower).max()) + 1)
        # P(overlap) / P(overlap - 1), which avoids the cancellation of large log-factorials.
        ratios = (class_size - overlaps + 1) * (sizes - overlaps + 1) * (overlaps <= upper)
        ratios /= np.maximum(overlaps * (row_count - class_size - sizes + overlaps), 1)
        ratios[:, 0] = 1
        with np.errstate(divide="ignore"):
            log_weights = np.log(ratios).cumsum(axis=1)
        weights = np.exp(log_weights - log_weights.max(axis=1, keepdims=True))
        contributions = overlaps * np.log(np.maximum(overlaps, 1) / means)
        expectations = (weights * contributions).sum(axis=1) / weights.sum(axis=1)
        terms.append(class_repeats * math.fsum(cluster_repeats * expectations))
    return math.fsum(terms) / row_count
