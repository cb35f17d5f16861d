"""Makes samples comparable: divides linear values by size factors, or shifts logs."""

from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd

from genekin.data.dataset import Dataset
from genekin.data.scale import (
    LINEAR_SCALES,
    Scale,
)
from genekin.errors import InputError
from genekin.inputs.depth import (
    compute_depth_factors,
)
from genekin.inputs.sample_offsets import (
    OffsetDesign,
    estimate_median_offsets,
    estimate_residual_offsets,
    estimate_stable_offsets,
)
from genekin.inputs.stable_genes import MIN_GENE_COUNT
from genekin.runtime.arrays import BoolArray, Floats, freeze_array

NormalizationMethod = Literal["stable_genes", "median", "residual", "depth", "none"]
"""How `normalize_samples` and `stabilize_counts` make the samples comparable."""

_ALL_SAMPLES = slice(None)
# The log of a smaller mean count is biased and mostly sampling noise.
_MIN_REFERENCE_COUNT = 10
# An extreme value that fills this fraction of the matrix is a detection limit.
_MIN_CENSORED_FRACTION = 0.005


def normalize_samples(
    data: Dataset,
    scale: Scale,
    method: NormalizationMethod = "stable_genes",
    depth: float | None = None,
) -> Dataset:
    """Divide linear values by size factors, or subtract offsets from logs.

    Values at a detection limit stay there, so that an undetected gene stays constant.

    Parameters
    ----------
    data : Dataset
        The values.
    scale : Scale
        Their type.
    method : {"stable_genes", "median", "residual", "depth", "none"}
        The estimator of the offsets. `"depth"` scales each sample to the same total, and keeps
        sparse data sparse. `"none"` only records that the samples are comparable.
    depth : float, optional
        That total. By default, the samples' median total.

    Returns
    -------
    Dataset
        Values of the same type. The sample sheet gains the column `size_factor` or `offset`.
    """
    if method == "none":
        return replace(data, scale=scale, normalized=True)
    if method == "depth":
        return replace(_scale_to_depth(data, depth), scale=scale)
    values = data.values
    if scale == "counts":
        reject_negative_counts(data)
        factors = _estimate_size_factors(data, method)
        data = record_read_counts(data, factors)
        normalized = data.with_values(values / factors, slope=lambda: 1 / factors)
        return replace(normalized, scale=scale, normalized=True)
    lower, upper = find_detection_limits(values)
    logs = compute_reference_logs(values, scale, lower, upper)
    offsets = _estimate_offsets(logs, method, build_offset_design(data))
    if scale in LINEAR_SCALES:
        slopes = np.exp(-offsets)
        adjusted, data = values * slopes, _record_sample_values(data, "size_factor", 1 / slopes)
    else:
        slopes = np.ones(len(offsets))
        adjusted, data = values - offsets, _record_sample_values(data, "offset", offsets)
    if np.isfinite([lower, upper]).any():
        is_censored = (values == lower) | (values == upper)
        adjusted = np.where(is_censored, values, adjusted.clip(lower, upper))
    return replace(data.with_values(adjusted, slope=lambda: slopes), scale=scale, normalized=True)


def build_offset_design(data: Dataset, samples: BoolArray | slice = _ALL_SAMPLES) -> OffsetDesign:
    groups = data.columns.find_experiment_groups()[samples]
    blocks = [
        labels[samples]
        for role in ("subject", "batch")
        if (labels := data.columns.get(role)) is not None
    ]
    return OffsetDesign(groups if len(set(groups)) < len(groups) else None, blocks)


def _scale_to_depth(data: Dataset, depth: float | None = None) -> Dataset:
    """Divide by size factors, and record them and the totals in `size_factor` and `depth`."""
    reject_negative_counts(data)
    totals = data.compute_sample_totals().totals
    factors = compute_depth_factors(totals, depth)
    if data.sparse is None:
        data = data.with_values(data.values / factors, slope=lambda: 1 / factors)
    else:
        data = replace(data, storage=data.sparse.divide_samples(factors))
    columns = _record_sample_values(data, "size_factor", factors).columns
    columns = columns.with_fields({"depth": columns.expand_to_input(totals, np.nan)})
    return replace(data, columns=columns, normalized=True)


def _estimate_size_factors(data: Dataset, method: NormalizationMethod) -> Floats:
    """Return each sample's depth relative to the others. A sample with no count gets 1.

    The estimate uses the genes with no zero. Where few genes qualify, as in single cells, that
    selection is biased, and the factors are the samples' relative totals.
    """
    counts, factors = data.values, np.ones(data.shape[1])
    is_sequenced = np.asarray((counts > 0).any(axis=0))
    if not is_sequenced.any():
        return factors
    counts = counts[:, is_sequenced]
    counts = counts[(counts > 0).any(axis=1)]
    reference = counts[~(counts <= 0).any(axis=1)]
    if len(reference) < max(1, min(10, 0.1 * len(counts))):
        expected = np.where(np.isnan(counts), 0, np.nanmean(counts, axis=1, keepdims=True))
        log_totals = np.log(np.nansum(counts, axis=0) / expected.sum(axis=0))
        factors[is_sequenced] = np.exp(log_totals - log_totals.mean())
        return factors
    is_expressed: BoolArray = np.nanmean(reference, axis=1) >= _MIN_REFERENCE_COUNT
    if method != "median" and is_expressed.sum() >= MIN_GENE_COUNT:
        reference = reference[is_expressed]
    design = build_offset_design(data, is_sequenced)
    factors[is_sequenced] = np.exp(_estimate_offsets(np.log(reference), method, design))
    return factors


def _estimate_offsets(logs: Floats, method: NormalizationMethod, design: OffsetDesign) -> Floats:
    if method == "median":
        return estimate_median_offsets(logs)
    if method == "residual":
        return estimate_residual_offsets(logs, design)
    return estimate_stable_offsets(logs, design)


def compute_reference_logs(values: Floats, scale: Scale, lower: float, upper: float) -> Floats:
    """Return the logs from which offsets are estimated; NaN at the limits `lower` and `upper`."""
    is_censored = values <= 0 if scale in LINEAR_SCALES else np.zeros(values.shape, bool)
    for limit in filter(np.isfinite, (lower, upper)):
        is_censored |= values == limit
    if not is_censored.any():
        return np.log(values) if scale in LINEAR_SCALES else values
    logs = np.where(is_censored, np.nan, values)
    # A gene near a limit is observed only where its noise points away from that limit.
    if (is_uncensored := ~is_censored.any(axis=1)).sum() >= max(MIN_GENE_COUNT, 0.05 * len(logs)):
        logs[~is_uncensored] = np.nan
    return np.log(logs) if scale in LINEAR_SCALES else logs


def find_detection_limits(values: Floats) -> tuple[float, float]:
    """Return the values at which the matrix was clipped; infinite where it was not."""
    min_tie_count = max(_MIN_CENSORED_FRACTION * values.size, 2 * values.shape[1])
    low, high = np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)
    return (
        float(low) if np.count_nonzero(values == low) >= min_tie_count else -np.inf,
        float(high) if np.count_nonzero(values == high) >= min_tie_count else np.inf,
    )


def reject_negative_counts(data: Dataset) -> None:
    if negative := data.find_outside(0, np.inf):
        raise InputError(
            "counts cannot be negative, but "
            f"{data.describe_value(*negative[:2])}. If the "
            "data are logged already, remove the step `counts`, or set `scale` to `log`."
        )


def record_read_counts(data: Dataset, factors: Floats) -> Dataset:
    data = _record_sample_values(data, "size_factor", factors)
    return replace(data, cells={**data.cells, "read_counts": freeze_array(data.values)})


def _record_sample_values(data: Dataset, name: str, values: Floats) -> Dataset:
    """Store `values` as the sample field `name`, and as a column of the sheet.

    If the user's sheet has a column `name`, the new column is `estimated_{name}`.
    """
    columns = data.columns
    table = pd.DataFrame(index=range(columns.size)) if columns.table is None else columns.table
    is_user_column = name in table and (name not in columns.fields or f"estimated_{name}" in table)
    values = columns.expand_to_input(values, np.nan)
    table = table.assign(**{f"estimated_{name}" if is_user_column else name: values})
    return replace(data, columns=replace(columns, table=table).with_fields({name: values}))
