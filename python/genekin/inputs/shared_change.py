"""Tests whether a change that most genes share is a response or a technical offset.

Each gene is scored along the shared change, and `amplitude_models` compares the scores with those
of selected and of unselected genes. The part of the median profile that no response can explain
shows whether the samples have offsets, which would confound the size of the change.
"""

from typing import Literal, NamedTuple

import numpy as np

from genekin.inputs.amplitude_models import MIN_CHANGED_FRACTION, fit_amplitude_models
from genekin.inputs.list_offsets import build_response_basis
from genekin.inputs.stable_genes import MIN_GENE_COUNT, estimate_mode, sum_squares
from genekin.runtime.arrays import Floats, IntArray

# The minimum log likelihood ratios for a response and for an offset. A ratio between the two
# thresholds is undecided.
_MIN_SELECTION_EVIDENCE, _MIN_OFFSET_EVIDENCE = 6, 3
# Without replicates, the direction of the change is fitted, at this cost in log likelihood.
_PENALTY_PER_SAMPLE = 0.25
# The z score that random offsets can reach along that fitted direction.
_MAX_RANDOM_OFFSET_Z = 4
# In a list of selected genes, at least this fraction has an amplitude above `_MAX_FLAT_Z` errors.
_MIN_RESPONDING_FRACTION = 0.75
# Without offsets, the whitened variance of the median is at most a constant, from the residuals
# that selected genes share, plus a sampling variance that is proportional to 1 / gene_count.
_MAX_SHARED_VARIANCE, _SAMPLING_VARIANCE_FACTOR = 0.1, 10
_MAX_FLAT_Z = 2
_PRIOR_DF = 3
# On profiles scaled to a maximum of 1, a smaller sum of squares is rounding error.
_MIN_SUM_OF_SQUARES = 1e-24

AmplitudeShape = Literal["selected", "zero_centered", "undecided", "flat", "diffuse"]
"""`selected` indicates a response, and `flat` and `diffuse` indicate an offset. `zero_centered`
is one amplitude, with the other genes at 0 or at the opposite one, which indicates both."""


class SharedChange(NamedTuple):
    """A change in one direction that most genes have."""

    gene_fraction: float
    """The fraction of the genes that have the change."""
    shape: AmplitudeShape
    """The best description of the genes' amplitudes."""
    has_offsets: bool
    """Whether the samples have offsets that are orthogonal to all responses."""


def assess_shared_change(
    profiles: Floats, median: Floats, groups: IntArray | None
) -> SharedChange | None:
    """Describe the change in `median`; `None` if few genes have it, or if chance explains it.

    Parameters
    ----------
    profiles : ndarray, shape (gene_count, sample_count)
        Complete logs, with each gene's mean subtracted.
    median : ndarray, shape (sample_count,)
        The median profile, with its mean subtracted.
    groups : ndarray of int, shape (sample_count,), optional
        Codes that replicates share.
    """
    # The result does not depend on the unit, and products of squares could overflow or underflow.
    unit = np.abs(profiles).max()
    profiles, median = profiles / unit, median / unit
    change, basis = _estimate_change(profiles, median, groups)
    residual_df = len(median) - 1 - basis.shape[1]
    residuals = profiles - median
    residuals -= residuals @ basis @ basis.T
    residual_sums = sum_squares(residuals)
    if residual_df < 1 or np.min([change @ change, np.median(residual_sums)]) < _MIN_SUM_OF_SQUARES:
        return None
    # The median of a chi-squared variable, by Wilson and Hilferty.
    noise_variance = np.median(residual_sums) / (residual_df * (1 - 2 / (9 * residual_df)) ** 3)
    amplitudes = profiles @ change / np.sqrt(change @ change * noise_variance)
    errors = np.sqrt((residual_sums / noise_variance + _PRIOR_DF) / (residual_df + _PRIOR_DF))
    is_changed = amplitudes > errors
    if is_changed.sum() < max(MIN_CHANGED_FRACTION * len(errors), MIN_GENE_COUNT):
        return None
    # Subjects and batches inflate the residuals in some directions, but not the amplitudes.
    variances = _decompose_rows(residuals / errors[:, None], residual_df)[0]
    min_scale = np.sqrt(variances[len(variances) // 2 :].mean() / variances.mean())
    fits = fit_amplitude_models(amplitudes, errors, min_scale)
    selected = fits.selected
    is_plausible = np.mean(np.abs(amplitudes) > _MAX_FLAT_Z * errors) > _MIN_RESPONDING_FRACTION
    if groups is None:
        selected -= _PENALTY_PER_SAMPLE * len(median)
        offset_variance = (median @ median - np.sum((median @ basis) ** 2)) / residual_df
        is_plausible &= change @ change > _MAX_RANDOM_OFFSET_Z**2 * offset_variance
    is_selected = selected - max(fits.flat, fits.diffuse) > _MIN_SELECTION_EVIDENCE
    has_offsets = _has_orthogonal_offsets(profiles, median, groups)
    shape: AmplitudeShape
    if is_selected and (is_plausible or groups is not None):
        shape = "selected"
    elif not has_offsets and _is_centered_on_zero(amplitudes):
        shape = "zero_centered"
    elif fits.diffuse - selected > _MIN_OFFSET_EVIDENCE:
        shape = "diffuse"
    elif selected - fits.flat < _MIN_SELECTION_EVIDENCE:
        # The log-normal model nearly contains the flat one, so it needs a margin over it.
        shape = "flat"
    elif is_plausible or (groups is not None and not has_offsets):
        shape = "undecided"
    else:
        # Random offsets, or the fit of the direction, explain the change.
        return None
    return SharedChange(float(is_changed.mean()), shape, has_offsets)


def _estimate_change(
    profiles: Floats, median: Floats, groups: IntArray | None
) -> tuple[Floats, Floats]:
    """Return the part of `median` that may be a response, and the basis to omit from errors."""
    basis = build_response_basis(profiles, groups)
    if groups is not None:
        return basis @ (median @ basis), basis
    # A response varies among the genes and an offset does not, so the expected direction of the
    # response is the product of the genes' covariance and the median.
    deviations = profiles - profiles.mean(axis=0)
    weights = deviations @ median / np.maximum(sum_squares(deviations), _MIN_SUM_OF_SQUARES)
    # The response of a minority is the leading component, and would inflate their errors.
    columns = [weights @ deviations, basis[:, 0]][: max(len(median) - 2, 1)]
    basis = np.linalg.qr(np.column_stack(columns))[0]
    return basis[:, 0] * (median @ basis[:, 0]), basis


def _has_orthogonal_offsets(profiles: Floats, median: Floats, groups: IntArray | None) -> bool:
    """Return whether `median` has a part that no response explains."""
    basis, residuals = build_response_basis(profiles, groups), profiles - median
    residuals -= residuals @ basis @ basis.T
    # Selected genes share part of their residuals, in the directions in which they vary the most.
    variances, axes = _decompose_rows(residuals, len(median) - 1 - basis.shape[1])
    limit = _MAX_SHARED_VARIANCE + _SAMPLING_VARIANCE_FACTOR / len(profiles)
    return len(axes) > 0 and bool(np.mean((axes @ median) ** 2 / variances) > limit)


def _decompose_rows(rows: Floats, max_rank: int) -> tuple[Floats, Floats]:
    """Return the nonzero mean squares of `rows` along their principal axes, and those axes."""
    _, singular_values, axes = np.linalg.svd(rows, full_matrices=False)
    rank = min(max_rank, np.count_nonzero(singular_values > 1e-9 * singular_values[0]))
    return singular_values[:rank] ** 2 / len(rows), axes[:rank]


def _is_centered_on_zero(amplitudes: Floats) -> bool:
    """Return whether the genes outside the mode are flat or have the opposite amplitude.

    Under an offset that is a coincidence: it would have to be all or half of their response.
    """
    mode = estimate_mode(amplitudes)[0]
    if mode < 2 * _MAX_FLAT_Z:
        return False
    others = amplitudes[np.abs(amplitudes - mode) > 2 * _MAX_FLAT_Z]
    is_opposite = others < -mode / 2
    # Rising and falling groups of similar sizes lie on both sides of 0 after any scaling to totals.
    if len(others) < MIN_GENE_COUNT // 2 or is_opposite.sum() >= len(amplitudes) / 4:
        return False
    deviations = others + mode * is_opposite
    return bool(np.mean(np.abs(deviations) < _MAX_FLAT_Z) > 0.85 and abs(deviations.mean()) < 0.5)
