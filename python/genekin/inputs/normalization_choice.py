"""Decides how `auto` turns values of any type into normalized logs."""

from typing import Literal, NamedTuple

import numpy as np

from genekin.data.dataset import Dataset
from genekin.data.scale import (
    LINEAR_SCALES,
    Scale,
)
from genekin.data.zeros import choose_log_settings
from genekin.errors import InputError
from genekin.inputs.list_offsets import is_mean_a_response, is_mixture_of_responses
from genekin.inputs.log_transforms import shift_values, stabilize_counts, take_log2
from genekin.inputs.normalization import (
    NormalizationMethod,
    build_offset_design,
    compute_reference_logs,
    find_detection_limits,
    normalize_samples,
)
from genekin.inputs.sample_offsets import (
    MAX_LIST_SIZE,
    OffsetEvidence,
    compute_gene_means,
    has_technical_offsets,
)
from genekin.inputs.scale_inference import infer_scale, should_mask_zeros
from genekin.inputs.shared_change import SharedChange
from genekin.inputs.stable_genes import MIN_GENE_COUNT, select_central_minority
from genekin.inputs.undetected import fill_undetected, mask_zeros
from genekin.runtime.arrays import Floats

# Offsets that are common to this fraction of the genes are technical, even in a selected list.
_MIN_SHARING_FRACTION = 0.9


class NormalizationChoice(NamedTuple):
    """The result of `choose_normalization`."""

    method: NormalizationMethod
    """The method to apply. If the data are ambiguous, it is the more probable reading."""
    reason: str = ""
    """Why the samples are not normalized, if `method` is `"none"`."""
    ambiguity: str = ""
    """The two readings and the option for each, if the data do not decide between them."""
    assumption: str = ""
    """The shared change that `method` removes without evidence, and the option that retains it."""


def compute_normalized_logs(
    data: Dataset,
    scale: Scale | None = None,
    method: NormalizationMethod | None = None,
    *,
    strict: bool = False,
) -> Dataset:
    """Return `data` as logs that are normalized between samples, as `auto` prepares them.

    Parameters
    ----------
    data : Dataset
        Raw or logged values. What its steps have done already is not repeated.
    scale : Scale, optional
        The type of the raw values. By default it is inferred. `data.scale` takes precedence.
    method : {"stable_genes", "median", "residual", "depth", "none"}, optional
        The normalization method. By default, that of `choose_normalization`.
    strict : bool, default False
        Whether to raise if `method` is `None` and that choice is ambiguous.

    Returns
    -------
    Dataset
        The same genes and samples. A log that is taken here has base 2. Zeros that mean "not
        measured" are NaN. For counts, `cells["read_counts"]` has the input values and
        `columns.get("size_factor")` the size factors. A preselected gene list is not normalized,
        and standardized rows and embeddings keep their values.

    Raises
    ------
    InputError
        If `strict`, and a change in most genes may be a response or a technical offset.
    """
    scale = data.scale or scale or infer_scale(data)
    if not data.normalized:
        if scale in ("linear", "log"):
            data = fill_undetected(data)
        if should_mask_zeros(data, scale):
            data = mask_zeros(data)
        choice = NormalizationChoice(method) if method else choose_normalization(data, scale)
        if strict and choice.ambiguity:
            raise InputError(choice.ambiguity)
        if scale == "counts":
            return stabilize_counts(data, choice.method)
        data = normalize_samples(data, scale, choice.method)
    if scale == "counts":
        return stabilize_counts(data, "none")
    if scale in LINEAR_SCALES:
        return take_log2(data, shift_values(data.values, **choose_log_settings(data.values)))
    return data


def choose_normalization(data: Dataset, scale: Scale) -> NormalizationChoice:
    """Decide whether the differences that most genes share are technical offsets.

    Parameters
    ----------
    data : Dataset
        The values.
    scale : Scale
        Their type.

    Returns
    -------
    NormalizationChoice
    """
    if scale == "embedding":
        return NormalizationChoice("none", "the rows are components, not genes")
    if scale == "standardized":
        return NormalizationChoice("none", "the genes are standardized")
    if scale == "counts" and data.shape[0] > MAX_LIST_SIZE:
        return NormalizationChoice("stable_genes")
    logs = compute_reference_logs(data.values, scale, *find_detection_limits(data.values))
    design, choice = build_offset_design(data), NormalizationChoice("stable_genes")
    if design.groups is not None and len(logs) >= MIN_GENE_COUNT:
        has_offsets = has_technical_offsets(logs, design.groups)
    else:
        # Counts differ in depth, unless the replicates of a list show that they do not.
        has_offsets = scale == "counts"
    if has_offsets and len(logs) > MAX_LIST_SIZE:
        return choice
    evidence = OffsetEvidence(logs, design)
    if not has_offsets and _is_preselected(evidence, scale):
        choice = NormalizationChoice("none", "most genes respond, as in a preselected list")
    if len(logs) > MAX_LIST_SIZE or not evidence.is_informative:
        return choice
    change = evidence.shared_change
    if not change or change.shape == "diffuse" or _has_known_baseline(change, evidence):
        return choice
    description = f"{change.gene_fraction:.0%} of the genes change in the same direction"
    cause = _infer_cause(change, evidence, scale)
    if cause == "response":
        return NormalizationChoice(
            "none", f"{description} at amplitudes that vary, as in a preselected list"
        )
    if cause == "ambiguous":
        # With offsets but no stable genes, the method `stable_genes` may retain the change.
        method = "median" if change.has_offsets else "stable_genes"
        return choice._replace(
            ambiguity=f"{description}, and the data do not show whether that change is real. If it "
            "is real, as in a list of selected genes, use --normalize residual to retain it. If it "
            f"is a technical offset between the samples, use --normalize {method} to remove it. "
            "The matrix of all genes needs neither option.\nIn Python, the setting is `normalize`."
        )
    if choice.method == "none":
        return choice
    return choice._replace(
        assumption=f"Before normalization, {description}. Assumed that this is a technical offset, "
        "such as the sequencing depth. If it is real, as in a list of selected genes, use "
        "--normalize residual to retain it."
    )


def _infer_cause(
    change: SharedChange, evidence: OffsetEvidence, scale: Scale
) -> Literal["response", "ambiguous", "unknown"]:
    """Return the cause of `change`; `"unknown"` if its amplitudes are no evidence of a response."""
    if change.shape == "flat":
        return "unknown"
    if change.shape == "zero_centered":
        return "ambiguous"
    if change.shape == "selected" and not change.has_offsets:
        return "response"
    has_replicates = evidence.design.groups is not None
    if evidence.has_several_patterns:
        # The patterns of a minority, or a mixture of patterns, also skew the amplitudes.
        if evidence.list_offsets is None or not change.has_offsets:
            return "unknown"
        # Without replicates, the mean of a few patterns resembles offsets.
        if not has_replicates:
            return "response" if change.shape == "selected" else "unknown"
    # All log ratios share the profile of their reference, which also resembles offsets.
    if scale == "signed log" and not (has_replicates and change.has_offsets):
        return "unknown"
    return "ambiguous"


def _has_known_baseline(change: SharedChange, evidence: OffsetEvidence) -> bool:
    """Return whether equal totals, flat genes or a gap determine the profile of no response."""
    if _has_equal_totals(evidence.logs) or select_central_minority(evidence.residuals)[1]:
        return True
    # After a significance test of one contrast, the genes with the least noise resemble flat genes.
    if change.shape == "selected" and not evidence.has_several_patterns:
        return False
    return bool(evidence.list_offsets and evidence.list_offsets.has_reference)


def _has_equal_totals(logs: Floats) -> bool:
    """Return whether `logs`, to base 2, e or 10, are proportions, which have no shared change."""
    exponents = np.log([2, np.e, 10])[:, None, None] * (logs - np.nanmax(logs))
    totals = np.nansum(np.exp(exponents), axis=1)
    return bool((np.ptp(totals, axis=1) < 0.01 * totals.mean(axis=1)).any())


def _is_preselected(evidence: OffsetEvidence, scale: Scale) -> bool:
    """Return whether there is no stable majority, and no evidence of technical offsets."""
    if not evidence.is_informative:
        return len(evidence.residuals) < MIN_GENE_COUNT
    center, is_ratio = evidence.center, scale == "signed log"
    stable = evidence.median_offsets + center
    sharing_fraction = np.mean(evidence.residuals @ stable > (center - 0.5 * stable) @ stable)
    if sharing_fraction >= _MIN_SHARING_FRACTION and not is_ratio:
        return False
    # Abundances differ far more among genes than among samples. Where they do not, the stable
    # genes may be the largest cluster, and the offsets its profile.
    if (
        sharing_fraction < _MIN_SHARING_FRACTION
        and compute_gene_means(evidence.logs).std() < stable.std()
    ):
        return is_ratio or not evidence.shared_change or evidence.shared_change.shape != "diffuse"
    estimate, profiles = evidence.list_offsets, evidence.residuals + evidence.median_offsets
    if (
        evidence.design.groups is None
        and len(evidence.logs) <= MAX_LIST_SIZE
        and not (estimate and estimate.are_in_flat_genes)
        and is_mixture_of_responses(profiles, stable)
    ):
        return is_mean_a_response(profiles)
    if estimate is None or is_ratio:
        return estimate is not None
    return not estimate.are_significant and not evidence.is_change_technical
