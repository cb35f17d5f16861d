"""Weights genes by their probability of being in a cluster, given their expression level.

Well-expressed genes pass a test or reach a high AUC more easily, as long genes reach significance
in Young et al. 2010, Genome Biology 11:R14. Without weights, ribosomal sets are always enriched.
"""

from typing import TYPE_CHECKING

import numpy as np

from genekin.plugin import LINEAR_SCALES, Dataset, Floats, IntArray, infer_scale

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_MIN_MEMBERS_PER_BIN, _MAX_BIN_COUNT = 20, 20
_BIAS_ALPHA = 0.01
"""The significance level at which membership counts as dependent on the level."""


def measure_expression_levels(expression: Dataset, member_indices: IntArray) -> Floats | None:
    """Return the mean log value of each input gene; NaN for those that `expression` lacks.

    Return `None` if the means vary less than the clustered genes, whose input indices are
    `member_indices`, vary between samples. Such means, as of log ratios or standardized rows,
    reflect the response rather than the expression level.
    """
    if expression.sparse is not None:
        return expression.rows.expand_to_input(expression.sparse.gene_moments.means, np.nan)
    values = expression.values
    if infer_scale(expression) in LINEAR_SCALES:
        values = np.log2(values.clip(values.min(initial=1, where=values > 0) / 2))
    value_counts = (~np.isnan(values)).sum(axis=1).clip(1)
    means = np.nansum(values, axis=1) / value_counts
    variances = np.nansum((values - means[:, None]) ** 2, axis=1) / (value_counts - 1).clip(1)
    is_member = np.isin(expression.rows.retained_indices, member_indices)
    if not is_member.any() or means.var() <= variances[is_member].mean():
        return None
    return expression.rows.expand_to_input(means, np.nan)


def weigh_genes(clusters: "csr_array", levels: Floats, *, assume_bias: bool) -> Floats:
    """Return genes x clusters: the fraction of the genes with similar `levels` that are members.

    `clusters` is the clusters x genes indicator matrix. Without `assume_bias`, all weights are 1
    unless membership depends significantly on the level. If the clusters are groups of levels, as
    with Euclidean distances of uncentered rows, only membership of any cluster can be a bias.
    """
    from scipy.sparse import csr_array, vstack
    from scipy.stats import rankdata

    ranks, shape = rankdata(levels) / len(levels), clusters.shape[::-1]
    is_member = clusters.sum(axis=0) > 0
    if not assume_bias:
        union = csr_array(is_member[None].astype(np.int32))
        clusters = union if _are_clusters_separated_by_level(clusters, ranks) else clusters
        if not _is_membership_biased(vstack([clusters, union]), ranks):
            return np.ones(shape)
    member_ranks = np.sort(ranks[is_member])
    bin_size = max(_MIN_MEMBERS_PER_BIN, len(member_ranks) // _MAX_BIN_COUNT)
    edges = member_ranks[bin_size : len(member_ranks) - bin_size + 1 : bin_size]
    bins = np.unique(np.searchsorted(edges, ranks, side="right"), return_inverse=True)[1]
    bin_sizes = np.bincount(bins)
    fractions = (clusters @ np.eye(len(bin_sizes))[bins]) / bin_sizes
    return np.broadcast_to(fractions.T[bins], shape)


def _are_clusters_separated_by_level(clusters: "csr_array", ranks: Floats) -> bool:
    """Return whether the clusters explain most of the variance of their members' `ranks`."""
    deviations = ranks - ranks[clusters.indices].mean()
    explained = ((clusters @ deviations) ** 2 / clusters.sum(axis=1).clip(1)).sum()
    return bool(2 * explained > (deviations[clusters.indices] ** 2).sum())


def _is_membership_biased(clusters: "csr_array", ranks: Floats) -> bool:
    """Return whether any cluster's `ranks` differ from a random sample's, in mean or variance.

    The sums of two orthonormal polynomials give a chi-squared statistic with 2 degrees of freedom.
    The significance level has Bonferroni's correction.
    """
    polynomials = np.linalg.qr(np.vander(ranks, 3, increasing=True))[0][:, 1:]
    fractions = clusters.sum(axis=1) / len(ranks)
    is_tested = (fractions > 0) & (fractions < 1)
    sum_squares = ((clusters @ polynomials) ** 2).sum(axis=1)
    statistics = sum_squares[is_tested] / (fractions * (1 - fractions))[is_tested]
    return bool((statistics > 2 * np.log(len(fractions) / _BIAS_ALPHA)).any())
