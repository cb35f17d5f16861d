"""Trim, reassign and merge modules by their eigengenes."""

import numpy as np

from genekin import kernel
from genekin.plugin import Floats, IntArray
from genekin_plugins.algorithms.wgcna.eigengenes import EigengeneCache, compute_z_scores
from genekin_plugins.algorithms.wgcna.noise_filter import remove_noise
from genekin_plugins.algorithms.wgcna.settings import Wgcna


def refine_modules(
    eigengenes: EigengeneCache, labels: IntArray, settings: Wgcna
) -> tuple[IntArray, IntArray]:
    """Return the final labels, and the labels before merging."""
    if labels.max() < 0:
        return labels, labels
    memberships = eigengenes.compute_memberships(labels)
    labels = _trim_modules(labels, memberships, settings)
    unmerged = _reassign_genes(labels, memberships, eigengenes.values.shape[1], settings)
    labels = _merge_modules(eigengenes, unmerged, settings)
    if settings.noise_filter and labels.max() >= 0:
        labels = remove_noise(eigengenes, labels, settings)
        labels = _renumber_labels(_drop_small_modules(labels, settings.min_size))
    return labels, unmerged


def _drop_small_modules(labels: IntArray, min_size: int) -> IntArray:
    return np.where(np.bincount(labels + 1)[labels + 1] >= min_size, labels, -1)


def _renumber_labels(labels: IntArray) -> IntArray:
    """Return consecutive labels from 0, with -1 unchanged."""
    return np.unique(np.append(labels, -1), return_inverse=True)[1][:-1] - 1


def _trim_modules(labels: IntArray, memberships: Floats, settings: Wgcna) -> IntArray:
    kme = memberships[np.arange(len(labels)), labels]
    core_sizes = np.bincount(labels + 1, kme > settings.min_core_membership)[labels + 1]
    is_retained = (core_sizes >= settings.min_size / 3) & (kme >= settings.min_membership)
    return _drop_small_modules(np.where(is_retained, labels, -1), settings.min_size)


def _reassign_genes(
    labels: IntArray, memberships: Floats, sample_count: int, settings: Wgcna
) -> IntArray:
    from scipy.special import ndtr

    exists = np.isin(np.arange(memberships.shape[1]), labels)
    best = np.where(exists, memberships, -np.inf).argmax(axis=1)
    current_p, best_p = (
        ndtr(-np.abs(compute_z_scores(memberships[np.arange(len(labels)), columns], sample_count)))
        for columns in (labels, best)
    )
    should_move = (labels >= 0) & (best_p < settings.reassign_p_ratio * current_p)
    labels = _drop_small_modules(np.where(should_move, best, labels), settings.min_size)
    return _renumber_labels(labels)


def _merge_modules(eigengenes: EigengeneCache, labels: IntArray, settings: Wgcna) -> IntArray:
    """Cut the average-linkage tree of the eigengenes, until no two modules merge."""
    while settings.merge_height > 0 and labels.max() > 0:
        distances = kernel.Distances.between(eigengenes.compute_profiles(labels), settings.metric)
        tree = distances.with_undefined_as_largest().build_linkage("average")
        groups = kernel.cut_at_height(tree, settings.merge_height)
        if groups.max() == labels.max():
            break
        labels = np.append(groups, -1)[labels]
    return labels
