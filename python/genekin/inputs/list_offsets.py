"""Estimates sample offsets in a preselected list of genes, which has no stable genes.

The mean profile of such a list is the sum of the offsets and the mean response. Genes differ in
their responses but share the offsets, so the response lies in the directions in which the genes
vary. In an eigenvector of their covariance with the eigenvalue v, the mean profile is modeled as
normal with the variance `offset_variance + response_scale * (v - noise_variance)`.
"""

from typing import NamedTuple

import numpy as np

from genekin import kernel
from genekin.inputs.stable_genes import compute_directions, sum_squares
from genekin.runtime.arrays import Floats, IntArray

# The mean response is expected to be half an SD of the genes' responses.
_RESPONSE_SCALE = 0.25
# Offsets are negligible if their variance is below this fraction of the noise variance.
MIN_RELATIVE_VARIANCE = 0.25
_MAX_OFFSET_Z = 2.5
# An eigenvalue above this multiple of the lower quartile belongs to a response.
_MIN_SIGNAL_RATIO = 3
_MAX_MIRROR_RATIO = 0.25
_PATTERN_COUNT, _MIN_PATTERN_SIZE = 10, 10
# The squared distance of a responding gene from the stable profile, over that of noise.
_MIN_PATTERN_RATIO = 2
# Only a list with one dominant contrast was selected by a threshold on that contrast.
_MIN_CONTRAST_VARIANCE_RATIO = 4


class ListOffsets(NamedTuple):
    """The result of `estimate_list_offsets`."""

    offsets: Floats
    are_significant: bool
    """Whether the mean profile has a part that no response explains."""
    has_reference: bool
    """Whether a gap or flat genes locate the profile of a gene that does not respond."""
    variance: float
    """The variance of the offsets in the directions that have no response."""
    are_in_flat_genes: bool = False
    """Whether a large minority of flat genes has the offsets."""


def estimate_list_offsets(
    profiles: Floats, groups: IntArray | None, *, is_bimodal: bool
) -> ListOffsets:
    """Return the posterior mean of the offsets.

    Parameters
    ----------
    profiles : ndarray, shape (gene_count, sample_count)
        Complete logs, with each gene's mean subtracted.
    groups : ndarray of int, shape (sample_count,), optional
        Codes that replicates share. Differences among replicates are offsets.
    is_bimodal : bool
        Whether a gap separates rising from falling genes.
    """
    mean = profiles.mean(axis=0)
    variances, axes = _decompose_covariance(profiles)
    coordinates = axes @ mean
    variance_limit = _MIN_CONTRAST_VARIANCE_RATIO * variances[1:].max(initial=0)
    has_one_contrast = is_bimodal and variances[0] > variance_limit
    basis = build_response_basis(profiles, groups)
    orthogonal = mean - basis @ (mean @ basis)
    offset_variance = orthogonal @ orthogonal / max(len(mean) - 1 - basis.shape[1], 1)
    noise_variance = np.quantile(variances, 0.25)
    are_significant = offset_variance > MIN_RELATIVE_VARIANCE * noise_variance and (
        groups is not None or not may_share_response(profiles)
    )
    response_variances = _RESPONSE_SCALE * (variances - noise_variance).clip(1e-12 * variances)
    responses = coordinates * response_variances / (offset_variance + response_variances)
    if groups is not None:
        # A larger difference between groups than among replicates is a response of all genes.
        limit = _MAX_OFFSET_Z * np.sqrt(offset_variance)
        responses = coordinates - (coordinates - responses).clip(-limit, limit)
    if has_one_contrast:
        responses[0] = coordinates[0] - _find_mode_midpoint(profiles @ axes[0])
    response = responses @ axes
    if groups is not None:
        response -= subtract_group_means(response, groups)
    return ListOffsets(
        mean - response, bool(are_significant), bool(has_one_contrast), float(offset_variance)
    )


def build_response_basis(profiles: Floats, groups: IntArray | None) -> Floats:
    """Return orthonormal columns that span the responses of the row-centered `profiles`.

    They span the differences among `groups` or, without replicates, the leading components.
    """
    if groups is None:
        return compute_directions(profiles - profiles.mean(axis=0), (profiles.shape[1] - 1) // 2)
    indicators = groups[:, None] == np.unique(groups)[1:]
    return np.asarray(np.linalg.qr(indicators - indicators.mean(axis=0))[0])


def subtract_group_means(profiles: Floats, groups: IntArray) -> Floats:
    """Return the deviations of one or more `profiles` from the means of their replicates."""
    means = kernel.compute_cluster_means(np.atleast_2d(profiles).T, groups, int(groups.max()) + 1)
    return np.asarray(profiles - means[groups].T.reshape(profiles.shape))


def _decompose_covariance(profiles: Floats) -> tuple[Floats, Floats]:
    """Return the variances of the genes along their principal axes, and those axes in rows."""
    _, singular_values, axes = np.linalg.svd(profiles - profiles.mean(axis=0), full_matrices=False)
    rank = min(profiles.shape) - 1
    variances = (singular_values[:rank] ** 2 / len(profiles)).clip(1e-12 * singular_values[0] ** 2)
    return variances, axes[:rank]


def may_share_response(profiles: Floats, min_rank: int = 1) -> bool:
    """Return whether the genes follow a few patterns whose shared part would pass for offsets.

    If each of r + 1 patterns has one amplitude, the genes vary in only r directions, and their mean
    lies outside those. It is then as large as the mean of r + 1 independent patterns. The result
    is false if r is below `min_rank`.
    """
    variances, axes = _decompose_covariance(profiles)
    coordinates = axes @ profiles.mean(axis=0)
    is_signal = variances > _MIN_SIGNAL_RATIO * np.quantile(variances, 0.25)
    if is_signal.sum() < min_rank:
        return False
    scores, rank = (profiles @ axes.T - coordinates)[:, is_signal], int(is_signal.sum())
    expected_variance = variances[is_signal].sum() / len(variances) / rank
    if np.mean(coordinates[~is_signal] ** 2) < _MAX_MIRROR_RATIO * expected_variance:
        return False
    # One more pattern is allowed, since the weakest direction may be hidden by the noise.
    k = rank + 2
    fit = kernel.fit_kmeans(scores[np.argsort(sum_squares(scores))], {k: 0}, starts=2)[k]
    # By the rate-distortion bound, k centroids leave at least this variance of normal scores.
    normal_limit = np.exp(np.log(variances[is_signal]).mean()) * k ** (-2 / rank)
    # Distinct patterns are well below that bound, even if their amplitudes vary beyond the noise.
    limit = np.clip(2 * variances[~is_signal].mean(), normal_limit / 2, normal_limit)
    return fit is None or bool(fit.wcss / len(scores) < rank * limit)


def is_mixture_of_responses(profiles: Floats, stable_profile: Floats) -> bool:
    """Return whether most genes are far nearer to a cluster's center than to `stable_profile`.

    That profile is then the response of one cluster, or a mean of several, and no offset.
    """
    k = min(_PATTERN_COUNT, len(profiles) // _MIN_PATTERN_SIZE)
    deviations = profiles - stable_profile
    deviations = deviations[np.argsort(sum_squares(deviations))]
    if (fit := kernel.fit_kmeans(deviations, {k: 0}, starts=2)[k]) is None:
        return False
    residuals = deviations - kernel.compute_cluster_means(deviations, fit.labels)[fit.labels]
    # Correlated noise has fewer directions than samples: the participation ratio of its variances.
    variances = np.linalg.svd(residuals, compute_uv=False) ** 2
    noise_rank = 1 / np.sum((variances / variances.sum()) ** 2) if variances.any() else 1
    # By the rate-distortion bound, k centroids reduce that noise by at most this factor.
    noise_squares = np.median(sum_squares(residuals)) * k ** (2 / noise_rank)
    return bool(np.median(sum_squares(deviations)) > _MIN_PATTERN_RATIO * noise_squares)


def is_mean_a_response(profiles: Floats) -> bool:
    """Return whether the genes' responses can explain their mean profile, without offsets."""
    variances, axes = _decompose_covariance(profiles)
    # A mean of several patterns is smaller than their SD in the directions that they span.
    is_within_span = np.mean((axes @ profiles.mean(axis=0)) ** 2 / variances) < 1
    return bool(is_within_span) or may_share_response(profiles)


def _find_mode_midpoint(scores: Floats) -> float:
    """Return the midpoint between the inner edges of two groups.

    A test excludes the genes near 0 on both sides alike, so that is the score of a flat gene.
    """
    is_upper = scores > np.quantile(scores, [0.3, 0.7]).mean()
    return float(np.quantile(scores[is_upper], 0.1) + np.quantile(scores[~is_upper], 0.9)) / 2
