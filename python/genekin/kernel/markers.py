"""Compares each cluster of samples with the other samples, gene by gene."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from genekin import _core
from genekin.errors import InputError
from genekin.kernel.conversion import as_floats, as_labels, translate_kernel_errors
from genekin.runtime.arrays import Floats
from genekin.runtime.parallel import get_thread_pool


class MarkerScores(NamedTuple):
    """Arrays of clusters x genes, over the observed values. NaN means that there is none."""

    auc: Floats
    """The probability that a value in the cluster exceeds one outside it. A tie counts half."""
    means: Floats
    """The mean in the cluster."""
    rest_means: Floats
    """The mean of all other samples."""
    detection_rates: Floats
    """The fraction of the cluster's values that are above 0."""
    rest_detection_rates: Floats
    """The fraction of the other samples' values that are above 0."""


def score_markers(values: Any, labellings: Sequence[ArrayLike]) -> Iterator[MarkerScores]:
    """Score each gene as a marker of each cluster, against all other samples.

    Each gene is ranked once for all labelings, in time proportional to its nonzero values.

    Parameters
    ----------
    values : array_like of shape (gene_count, sample_count), or SparseValues
        The `storage` of a `Dataset`. NaN is a missing value.
    labellings : sequence of array_like of int, shape (sample_count,)
        Each sample's cluster, from 0. A sample with -1 is only among the other samples.

    Returns
    -------
    iterator of MarkerScores
        One for each labeling, with a row for each label up to its largest.

    Raises
    ------
    InputError
        If the shapes do not match, or a label is below -1.

    Examples
    --------
    >>> [scores] = score_markers([[0, 0, 0, 3], [2, 1, 0, 0]], [[0, 0, 1, 1]])
    >>> scores.auc.tolist()
    [[0.25, 1.0], [0.75, 0.0]]
    """
    labels = as_labels(labellings)  # type: ignore[arg-type]
    if labels.ndim != 2 or not labels.size:
        raise InputError(f"labellings must be a non-empty matrix, got shape {labels.shape}")
    if not hasattr(values, "gene_map") and (values := as_floats(values)).ndim != 2:
        raise InputError(f"values must have 2 dimensions, got shape {values.shape}")
    cluster_counts = labels.max(axis=1, initial=-1) + 1
    with translate_kernel_errors():
        flat_sums = _core.sum_genes_by_cluster(
            get_thread_pool(), values, labels, cluster_counts.tolist()
        )
    sums = flat_sums.reshape(-1, cluster_counts.sum() + 1, 4).T
    parts = np.split(sums, cluster_counts.cumsum(), axis=1)
    return (_derive_scores(cluster_sums, parts[-1]) for cluster_sums in parts[:-1])


def _derive_scores(cluster_sums: Floats, total_sums: Floats) -> MarkerScores:
    sizes, positive_counts, value_sums, rank_sums = cluster_sums
    rest_sizes, rest_positive_counts, rest_value_sums = total_sums[:3] - cluster_sums[:3]
    sizes, rest_sizes = (np.where(counts > 0, counts, np.nan) for counts in (sizes, rest_sizes))
    return MarkerScores(
        (rank_sums - sizes * (sizes + 1) / 2) / (sizes * rest_sizes),
        value_sums / sizes,
        rest_value_sums / rest_sizes,
        positive_counts / sizes,
        rest_positive_counts / rest_sizes,
    )
