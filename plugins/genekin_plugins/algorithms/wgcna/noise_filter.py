"""Remove the modules and the genes whose memberships are attainable by chance."""

import numpy as np

from genekin import kernel
from genekin.plugin import BoolArray, Floats, IntArray
from genekin_plugins.algorithms.wgcna.eigengenes import (
    EigengeneCache,
    compute_z_scores,
    list_modules,
)
from genekin_plugins.algorithms.wgcna.settings import Wgcna

_NOISE_MARGIN = 3.0
"""In standard errors: how far a module's mean membership must exceed the best expected in noise."""


def remove_noise(eigengenes: EigengeneCache, labels: IntArray, settings: Wgcna) -> IntArray:
    """Return `labels`, with -1 for the removed modules and genes."""
    side_count = 2 if settings.network == "unsigned" else 1
    sample_counts = eigengenes.sample_counts
    z_scores = compute_z_scores(eigengenes.compute_memberships(labels), sample_counts[:, None])
    module_z_scores = z_scores / _estimate_null_sds(eigengenes, labels)
    is_module = [
        _exceeds_noise(
            module_z_scores[rows, label], side_count * len(labels), sample_counts[rows].mean()
        )
        for label, rows in enumerate(list_modules(labels))
    ]
    is_member = np.append(is_module, False)[labels]
    if is_member.any():
        is_member &= _find_related_genes(z_scores[:, is_module], is_member, side_count)
    return np.where(is_member, labels, -1)


def _estimate_null_sds(eigengenes: EigengeneCache, labels: IntArray) -> Floats:
    """Return the SD of an unrelated gene's z with each eigengene, and at least 1.

    It exceeds 1 if the eigengene follows the samples in which all genes vary most.
    """
    squares = kernel.normalize_rows(eigengenes.values, centre=True) ** 2
    variances = np.nanmedian(np.where(np.isnan(squares).all(axis=0), 0, squares), axis=0)
    weights = np.nan_to_num(eigengenes.compute_profiles(labels)) ** 2
    ratios = weights @ variances / (weights.sum(axis=1) * variances.mean()).clip(1e-300)
    null_sds: Floats = np.sqrt(ratios.clip(1))
    return null_sds


def _find_related_genes(z_scores: Floats, is_member: BoolArray, side_count: int) -> BoolArray:
    """Return whether each gene's highest z has a local false discovery rate below the limit.

    `z_scores` has a column per module. The limit is 0.5, which minimizes the misclassified genes,
    or the fraction of related genes if that is higher. So where few genes are unrelated, the
    modules stay close to R's.
    """
    from scipy.special import ndtr

    gene_count, module_count = z_scores.shape
    # Storey's estimate: half of the unrelated genes are below the null median of the highest |z|.
    quantiles = (1 - 2 * ndtr(-np.abs(z_scores).max(axis=1))) ** module_count
    unrelated_count = min(2 * np.count_nonzero(quantiles < 0.5), gene_count)
    max_local_fdr = max(0.5, 1 - unrelated_count / gene_count)
    highest = z_scores.max(axis=1)
    thresholds = np.sort(highest[highest >= highest[is_member].min()])[::-1]
    false_counts = unrelated_count * (1 - (1 - side_count * ndtr(-thresholds)) ** module_count)
    # At the maximum, the slope of `false_counts`, which is the local rate, crosses the limit.
    gains = max_local_fdr * np.arange(len(thresholds)) - false_counts
    return np.asarray(highest >= thresholds[gains.argmax()])


def _exceeds_noise(z_scores: Floats, test_count: int, sample_count: float) -> bool:
    """Return whether, for some s, the mean of the top s `z_scores` exceeds the best in noise.

    By Gordon's inequality, the expected maximum over all profiles and all sets of s noise genes is
    at most the mean of the top s of `test_count` normal variables, plus sqrt(dimension / s).
    """
    from scipy.special import ndtri

    sizes = np.arange(1, len(z_scores) + 1)
    fractions = sizes / test_count
    selection_bias = np.exp(-0.5 * ndtri(fractions) ** 2) / np.sqrt(2 * np.pi) / fractions
    limits = selection_bias + (np.sqrt(sample_count - 1) + _NOISE_MARGIN) / np.sqrt(sizes)
    means = np.cumsum(np.sort(z_scores)[::-1]) / sizes
    return bool((means > limits)[len(sizes) // 3 :].any())
