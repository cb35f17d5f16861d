"""Reduces a partition to the groups of a mixture whose components may be elongated.

Unlike merging by valleys, this retains groups that overlap. The components are Student's t
distributions, so outliers get no component.
"""

import math
from typing import NamedTuple

import numpy as np

from genekin import kernel
from genekin.plugin import Floats, IntArray
from genekin_plugins.algorithms.merging.valleys import merge_label_pair
from genekin_plugins.algorithms.verdict.space import compute_principal_axes

MAX_COMPONENT_COUNT = 20
"""EM starts from this many of the largest clusters."""

_MAX_DIMENSION, _DEGREES_OF_FREEDOM, _EM_ITERATIONS = 10, 4.0, 10


class _Candidate(NamedTuple):
    bic: float
    icl: float
    """The integrated completed likelihood (Biernacki et al. 2000): BIC, less for overlap."""
    labels: IntArray


def merge_by_mixture(points: Floats, labels: IntArray) -> IntArray:
    """Return the labels with the best BIC among mixtures of ever fewer components.

    ICL decides whether the components share a covariance matrix. By BIC, several overlapping
    components with a shared one would often replace an elongated group.
    """
    scores = compute_scores(points, labels)
    paths = [_eliminate_components(scores, labels, name) for name in ("EEE", "VVV")]
    path = max(paths, key=lambda fits: max((fit.icl for fit in fits), default=-math.inf))
    return max(path, key=lambda fit: fit.bic).labels if path else labels


def compute_scores(points: Floats, labels: IntArray) -> Floats:
    """Return the leading principal component scores, with a variance of 1 within the clusters."""
    centered = points - points.mean(axis=0)
    scores = centered @ compute_principal_axes(centered)[1][:_MAX_DIMENSION].T
    residuals = scores - kernel.compute_cluster_means(scores, labels)[labels]
    scaled: Floats = scores / max(residuals.std(), 1e-6 * scores.std())
    return scaled


def _eliminate_components(scores: Floats, labels: IntArray, model_name: str) -> list[_Candidate]:
    """Return the fit after each step of a backward elimination.

    A step merges the two components that overlap most or removes the smallest, whichever fits
    better. `scores` has a variance of 1 within the clusters.
    """
    row_count, dimension = scores.shape
    rows = kernel.MixtureRows.prepare_dense(
        scores,
        np.eye(dimension),
        np.zeros(scores.shape, bool),
        degrees_of_freedom=_DEGREES_OF_FREEDOM,
    )
    # The prior prevents singular covariances in small clusters.
    prior = kernel.Prior(0.0, np.eye(dimension) * (dimension + 2), dimension + 2)
    model = kernel.CovarianceModel(model_name, prior=prior)
    starts, fits = [_retain_largest(labels, MAX_COMPONENT_COUNT)], []
    while starts:
        k = int(starts[0].max()) + 1
        jobs = [(rows.initialize_mixture(start, k), model) for start in starts]
        mixtures = [fit for fit in kernel.advance_mixtures(jobs, _EM_ITERATIONS) if not fit.failure]
        if not mixtures:
            starts = [_retain_largest(labels, k - 1)] if k > 1 else []
            continue
        mixture = max(mixtures, key=lambda fit: fit.loglik)
        memberships = mixture.compute_memberships()
        components, labels = np.unique(memberships.argmax(axis=1), return_inverse=True)
        covariance_count = 1 if model_name == "EEE" else k
        parameter_count = (dimension + 1) * (k + covariance_count * dimension / 2)
        bic = 2 * mixture.loglik - parameter_count * math.log(row_count)
        fits.append(_Candidate(bic, bic - 2 * mixture.entropy, labels))
        if len(components) == 1:
            break
        starts = [
            _merge_most_overlapping(memberships[:, components], labels),
            _retain_largest(labels, len(components) - 1),
        ]
    return fits


def _merge_most_overlapping(memberships: Floats, labels: IntArray) -> IntArray:
    """Return `labels` after merging the two components whose memberships are most alike."""
    directions = memberships / np.linalg.norm(memberships, axis=0)
    cosines = directions.T @ directions
    np.fill_diagonal(cosines, -1)
    return merge_label_pair(labels, *divmod(int(cosines.argmax()), len(cosines)))


def _retain_largest(labels: IntArray, cluster_count: int) -> IntArray:
    """Return the rank by size of each row's cluster, or -1 from `cluster_count` on."""
    ranks = np.argsort(np.argsort(-np.bincount(labels), kind="stable"))[labels]
    return np.where(ranks < cluster_count, ranks, -1)
