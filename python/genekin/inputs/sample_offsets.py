"""Estimates the technical offset of each sample, from logs to any base."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from genekin.inputs.list_offsets import (
    MIN_RELATIVE_VARIANCE,
    ListOffsets,
    build_response_basis,
    estimate_list_offsets,
    may_share_response,
    subtract_group_means,
)
from genekin.inputs.shared_change import SharedChange, assess_shared_change
from genekin.inputs.stable_genes import (
    MIN_GENE_COUNT,
    compute_directions,
    estimate_center,
    list_row_blocks,
    select_central_minority,
    sum_squares,
)
from genekin.runtime.arrays import BoolArray, Floats, IntArray

_MAX_ITERATIONS = 30
_MIN_FLAT_FRACTION = 0.3
# A matrix with more genes than this is a whole transcriptome, however many of them respond.
MAX_LIST_SIZE = 4000
_SUBSET_SIZE = 1000
_MAX_RESPONDING_FRACTION = 0.5
# Random offsets have the same variance in all directions, within about this factor.
_MAX_VARIANCE_RATIO = 2
# The range of the central 24% of the scores, over that of the central 90%, is 0.19 if normal.
_MAX_CENTRAL_RANGE = 0.35
# The SD of the genes' amplitudes, in noise SDs, above which they are not flat.
_MIN_RESPONSE_SD = 1.5
# The 60th over the 90th percentile of the amplitudes in two components is 0.63 if they are normal.
_MIN_AMPLITUDE_RATIO = 0.45


class OffsetDesign(NamedTuple):
    """The factors of the samples that tell offsets from responses."""

    groups: IntArray | None = None
    """Codes that replicates share; `None` without replicates."""
    blocks: Sequence[NDArray[Any]] = ()
    """Labels of nuisance factors, such as subjects. Variation among them is no response."""


class OffsetEvidence:
    """The statistics of `logs` that tell offsets from responses, each computed at most once.

    The cached properties require `is_informative`.
    """

    def __init__(self, logs: Floats, design: OffsetDesign) -> None:
        self.logs, self.design = logs, design
        self.median_offsets, self.residuals = compute_residuals(logs)
        self.is_informative = len(self.residuals) >= MIN_GENE_COUNT and bool(self.residuals.any())

    @cached_property
    def center(self) -> Floats:
        """The mean of the stable genes' `residuals`."""
        return estimate_center(self.residuals)

    @cached_property
    def list_offsets(self) -> ListOffsets | None:
        """The offsets if most genes respond; `None` if there is a stable majority."""
        return _estimate_without_majority(
            self.residuals, self.median_offsets, self.center, self.design, len(self.logs)
        )

    @cached_property
    def shared_change(self) -> SharedChange | None:
        """The change in one direction that most genes have, if any."""
        profiles = self.residuals + self.median_offsets
        return assess_shared_change(profiles, self.median_offsets, self.design.groups)

    @cached_property
    def has_several_patterns(self) -> bool:
        """Whether the responses may differ in their directions, and not only in amplitude."""
        if self.design.groups is None:
            return may_share_response(self.residuals + self.median_offsets, min_rank=2)
        return len(set(self.design.groups)) > 2

    @cached_property
    def is_change_technical(self) -> bool:
        """Whether the genes' amplitudes show that `shared_change` is an offset."""
        if not (change := self.shared_change):
            return False
        if change.shape == "flat" and self.design.groups is not None:
            return not self.has_several_patterns
        return change.shape == "diffuse"


def estimate_median_offsets(logs: Floats) -> Floats:
    """Return each sample's median deviation from the gene means (Anders and Huber 2010)."""
    if _is_complete(logs):
        return _compute_complete_offsets(logs)
    logs = _select_informative_rows(logs)
    offsets = np.zeros(logs.shape[1])
    is_observed = ~np.isnan(logs).all(axis=0)
    if not is_observed.any():
        return offsets
    if not np.isnan(logs).any():
        return _compute_complete_offsets(logs)
    # The mean of an incomplete gene depends on the offsets, so the two are fitted alternately.
    logs = logs[:, is_observed]
    for _ in range(_MAX_ITERATIONS):
        update = np.nanmedian(center_rows(logs - offsets[is_observed]), axis=0)
        offsets[is_observed] += update - update.mean()
        if np.ptp(update) <= 1e-3 * np.ptp(offsets):
            break
    return offsets


def estimate_stable_offsets(logs: Floats, design: OffsetDesign | None = None) -> Floats:
    """Return each sample's mean deviation from the gene means, over the stable genes.

    Without stable genes, it is the part of the mean profile that is unlike the genes' responses.
    """
    evidence = OffsetEvidence(logs, design or OffsetDesign())
    if not evidence.is_informative:
        return evidence.median_offsets
    stable, estimate = evidence.median_offsets + evidence.center, evidence.list_offsets
    if estimate and estimate.has_reference:
        return estimate.offsets
    # The list's estimate omits the offsets in the directions of the responses, so it needs evidence
    # that the stable genes' offsets include a response.
    if not estimate or not estimate.are_significant or evidence.is_change_technical:
        return stable
    is_random = (
        evidence.design.groups is None and stable.var() < _MAX_VARIANCE_RATIO * estimate.variance
    )
    return stable if is_random else estimate.offsets


def estimate_residual_offsets(logs: Floats, design: OffsetDesign) -> Floats:
    """Return the stable genes' offsets without their part in the directions of the responses."""
    offsets, residuals = compute_residuals(logs)
    if not residuals.any():
        return np.zeros(len(offsets))
    if len(residuals) >= MIN_GENE_COUNT:
        offsets = offsets + estimate_center(residuals)
    basis = build_response_basis(residuals, design.groups)
    return np.asarray(offsets - basis @ (offsets @ basis))


def _estimate_without_majority(
    residuals: Floats, offsets: Floats, center: Floats, design: OffsetDesign, gene_count: int
) -> ListOffsets | None:
    """Return the offsets if most genes respond, and otherwise `None`.

    `residuals` are relative to the median `offsets`, and `center` is their mode.
    """
    if len(residuals) > MAX_LIST_SIZE:
        # A subset in the order of the norms does not depend on the order of the rows.
        order = np.argsort(sum_squares(residuals))
        residuals = residuals[order[:: len(order) // _SUBSET_SIZE]]
    deviations = residuals - center
    directions = compute_directions(deviations, 2)
    scores = deviations @ directions
    # A list of rising and falling genes, of any length, has a gap near the median.
    low, lower, upper, high = np.quantile(scores[:, 0], [0.05, 0.38, 0.62, 0.95])
    is_bimodal = upper - lower > _MAX_CENTRAL_RANGE * (high - low)
    # Nearly all real genes follow shared patterns a little. In a panel, most do so far less than
    # the few that respond.
    typical, strong = np.quantile(np.linalg.norm(scores, axis=1), [0.6, 0.9])
    if not is_bimodal and not (
        gene_count <= MAX_LIST_SIZE
        and typical > _MIN_AMPLITUDE_RATIO * strong
        and _estimate_responding_fraction(deviations, design.blocks) > _MAX_RESPONDING_FRACTION
    ):
        return None
    profiles = residuals + offsets
    estimate = estimate_list_offsets(profiles, design.groups, is_bimodal=is_bimodal)
    is_flat, is_isolated = select_central_minority(profiles - estimate.offsets)
    if not is_flat.any():
        is_flat, is_isolated = select_central_minority(profiles - profiles.mean(axis=0))
    # A small central group may be a cluster with a weak response, so it alone proves no offsets.
    is_large = is_flat.mean() >= _MIN_FLAT_FRACTION
    if not is_large and not is_isolated:
        return estimate
    offsets = profiles[is_flat].mean(axis=0)
    deviations = profiles[is_flat] - offsets
    noise_variance = np.median(deviations.var(axis=1, ddof=1))
    # A response varies in amplitude among the genes, and an offset does not.
    if np.var(deviations @ offsets) > _MIN_RESPONSE_SD**2 * noise_variance * (offsets @ offsets):
        return estimate
    are_large = is_large and offsets.var() > MIN_RELATIVE_VARIANCE * noise_variance
    are_significant = bool(are_large or estimate.are_significant)
    return estimate._replace(
        offsets=offsets,
        are_significant=are_significant,
        has_reference=True,
        are_in_flat_genes=bool(are_large),
    )


def has_technical_offsets(logs: Floats, groups: NDArray[Any]) -> bool:
    """Return whether replicates differ in their offsets by over half a typical gene's noise SD.

    No response explains that, so such samples need normalizing even in a preselected list.
    """
    offsets, residuals = compute_residuals(subtract_group_means(logs, groups))
    return bool(
        len(residuals) and offsets.var() > MIN_RELATIVE_VARIANCE * np.median(residuals.var(axis=1))
    )


def compute_gene_means(logs: Floats) -> Floats:
    """Return the mean of each row of `logs` that has at least two values."""
    return _compute_row_means(_select_informative_rows(logs))


def center_rows(values: Floats) -> Floats:
    """Subtract from each row the mean of its observed values."""
    return np.asarray(values - _compute_row_means(values)[:, None])


def _compute_row_means(values: Floats) -> Floats:
    means = values.mean(axis=1)
    return np.asarray(np.nanmean(values, axis=1) if np.isnan(means).any() else means)


def _is_complete(logs: Floats) -> bool:
    """Return whether `logs` has a row, at least two columns and only finite values."""
    return len(logs) > 0 and logs.shape[1] > 1 and bool(np.isfinite(logs.sum()))


def _compute_complete_offsets(logs: Floats) -> Floats:
    """Return `np.median(center_rows(logs), axis=0)` of complete `logs`, by one partition."""
    columns, half = np.empty(logs.shape[::-1]), len(logs) // 2
    for block in list_row_blocks(logs):
        columns[:, block] = center_rows(logs[block]).T
    columns.partition(half, axis=1)
    upper = columns[:, half].copy()
    return upper if len(logs) % 2 else np.asarray((columns[:, :half].max(axis=1) + upper) / 2)


def _select_informative_rows(logs: Floats) -> Floats:
    """Return the rows with at least two values."""
    return _select_rows(logs, _count_missing_values(logs) < logs.shape[1] - 1)


def _count_missing_values(logs: Floats) -> IntArray:
    is_missing = np.isnan(logs)
    return is_missing.sum(axis=1) if is_missing.any() else np.zeros(len(logs), int)


def _select_rows(logs: Floats, mask: BoolArray) -> Floats:
    return logs if logs.flags.c_contiguous and mask.all() else logs[mask]


def compute_residuals(logs: Floats) -> tuple[Floats, Floats]:
    """Return the median offsets, and the residuals of the more complete genes with 0 for NaN."""
    if _is_complete(logs):
        offsets = _compute_complete_offsets(logs)
    elif len(logs := _select_informative_rows(logs)):
        offsets = estimate_median_offsets(logs)
        missing_counts = _count_missing_values(logs)
        logs = _select_rows(logs, missing_counts <= np.quantile(missing_counts, 0.75))
    else:
        return np.zeros(logs.shape[1]), logs
    residuals = np.empty(logs.shape)
    for block in list_row_blocks(logs):
        rows = center_rows(logs[block] - offsets)
        residuals[block] = rows if np.isfinite(rows).all() else np.nan_to_num(rows)
    return offsets - offsets.mean(), residuals


def _estimate_responding_fraction(residuals: Floats, blocks: Sequence[NDArray[Any]]) -> float:
    """Return the fraction of genes that follow the leading components, above the null.

    A flat gene's direction is uniform, so it has more than the median fraction of its variance in
    a fixed subspace with probability 1/2. A responding gene nearly always has.
    """
    dimension = residuals.shape[1] - 1
    if blocks:
        design = np.hstack([labels[:, None] == np.unique(labels) for labels in blocks]).astype(
            float
        )
        if (rank := int(np.linalg.matrix_rank(design))) < dimension:
            residuals = residuals - residuals @ design @ np.linalg.pinv(design)
            dimension = residuals.shape[1] - rank
    if dimension < 2:
        return 0.0
    # Each half of the genes is projected onto the directions of the other, which cannot overfit it.
    squares = sum_squares(residuals)
    order, explained = np.argsort(squares), np.empty(len(residuals))
    for first, second in (order[::2], order[1::2]), (order[1::2], order[::2]):
        scores = residuals[first] @ compute_directions(residuals[second], min(dimension // 2, 5))
        explained[first] = (scores**2).sum(axis=1) / np.maximum(squares[first], 1e-300)
    # The median of Beta(a, b) is about (a - 1/3) / (a + b - 2/3).
    null_median = (scores.shape[1] / 2 - 1 / 3) / (dimension / 2 - 2 / 3)
    return 2 * float(np.mean(explained > null_median)) - 1
