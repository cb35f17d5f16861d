"""Merges the clusters that a Gaussian mixture fits to the tail of a non-Gaussian program.

A tail has too few rows for a density estimate. The test is therefore parametric: it compares two
Gaussians with Johnson's (1949) SU distribution, which is unimodal and has as many parameters. The
normal and the log-normal distribution are its limits, and its tails can be as heavy as Student's.
"""

from collections.abc import Callable, Iterator

import numpy as np

from genekin import kernel
from genekin.plugin import BoolArray, Floats, IntArray
from genekin_plugins.algorithms.merging.valleys import merge_label_pair

# The grid of SU parameters, in within-cluster SDs from the larger cluster's center.
_LOCATIONS = np.array([-8, -5, -3, -2, -1.5, -1, -0.5, 0, 0.5, 1, 2])[:, None, None]
_SCALES = np.array([0.25, 0.7, 2, 20])[:, None]
_MIN_RELATIVE_SD = 1e-9
# The partition and its discriminant directions were selected to favor two Gaussians over one mode.
_SELECTION_LOG_RATIO = float(np.log(1000))


def merge_unimodal_pairs(whiten_scores: Callable[[IntArray], Floats], labels: IntArray) -> IntArray:
    """Return `labels` after merging each pair of clusters that fits a unimodal distribution.

    A pair is merged if the log likelihood ratio of two Gaussians to SU is below both
    `_SELECTION_LOG_RATIO` and the ratio of SU to one Gaussian. The second bound retains adjacent
    clusters that are neither skewed nor heavy-tailed. `whiten_scores(labels)` returns the rows in
    coordinates in which the within-cluster covariance is isotropic.
    """
    while True:
        candidates = []
        for source, target, positions, is_source in _project_pairs(whiten_scores(labels), labels):
            gaussian, unimodal, mixture = _compute_log_likelihoods(positions, is_source)
            if mixture - unimodal < min(_SELECTION_LOG_RATIO, unimodal - gaussian):
                candidates.append((mixture - unimodal, source, target))
        if not candidates:
            return labels
        _, source, target = min(candidates)
        labels = merge_label_pair(labels, target, source)


def whiten_within_clusters(points: Floats, labels: IntArray, prior_scatter: float) -> Floats:
    """Return `points` whitened by their within-cluster scatter plus `prior_scatter` times I."""
    residuals = points - kernel.compute_cluster_means(points, labels)[labels]
    scatter = residuals.T @ residuals + prior_scatter * np.eye(points.shape[1])
    return np.linalg.solve(np.linalg.cholesky(scatter), points.T).T


def has_only_bimodal_pairs(points: Floats, labels: IntArray) -> bool:
    """Return whether each pair favors two Gaussians over SU by twice `_SELECTION_LOG_RATIO`."""
    fits = (_compute_log_likelihoods(*pair[2:]) for pair in _project_pairs(points, labels))
    return all(mixture - unimodal > 2 * _SELECTION_LOG_RATIO for _, unimodal, mixture in fits)


def _project_pairs(
    points: Floats, labels: IntArray
) -> Iterator[tuple[int, int, Floats, BoolArray]]:
    """Pair each source cluster with the nearest larger one, its target.

    Yields both labels, the positions of their rows on the line from the target's center (0) to the
    source's (1), and the mask of the source's rows among them.
    """
    centres = kernel.compute_cluster_means(points, labels)
    size_order = np.argsort(np.bincount(labels), kind="stable")
    for rank, source in enumerate(size_order[:-1]):
        larger_labels = size_order[rank + 1 :]
        squared_distances = ((centres[larger_labels] - centres[source]) ** 2).sum(axis=1)
        target = larger_labels[squared_distances.argmin()]
        is_member = (labels == source) | (labels == target)
        products = (points[is_member] - centres[target]) @ (centres[source] - centres[target])
        if squared_distances.min() > 0:
            positions = products / squared_distances.min()
            yield int(source), int(target), positions, labels[is_member] == source


def _compute_log_likelihoods(positions: Floats, is_source: BoolArray) -> tuple[float, float, float]:
    """Return the log likelihoods of one Gaussian, SU and two Gaussians, up to one constant."""
    within_sd = max(float((positions - is_source).std()), _MIN_RELATIVE_SD)
    values, weight, row_count = positions / within_sd, is_source.mean(), len(positions)
    gaussian = -row_count * (np.log(values.std()) + 0.5)
    mixture = np.logaddexp(
        np.log(weight) - (values - 1 / within_sd) ** 2 / 2, np.log1p(-weight) - values**2 / 2
    ).sum()
    # Under SU, arcsinh(scaled) is normal, so its mean and SD have closed-form estimates.
    scaled = (values - _LOCATIONS) / _SCALES
    log_sds = np.log(np.arcsinh(scaled).std(axis=-1, keepdims=True) * _SCALES)
    unimodal = -(log_sds + 0.5 + np.log1p(scaled**2) / 2).sum(axis=-1).min()
    return float(gaussian), float(unimodal), float(mixture)
