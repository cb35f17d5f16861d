"""Plans the steps for single cells, all of which keep sparse data sparse."""

import math

import numpy as np

from genekin.plugin import (
    SCALE_DESCRIPTIONS,
    Axis,
    Floats,
    IntArray,
    Scale,
    format_count,
    format_list,
)
from genekin_plugins.recipes.builder import PlanBuilder
from genekin_plugins.recipes.cell_origins import find_origin_columns
from genekin_plugins.transforms.align_batches import encode_batches
from genekin_plugins.transforms.pca import PcaSettings

_VARIABLE_GENE_COUNT = 2000
_MIN_DETECTING_CELLS = 3
# A near-empty cell has under this fraction of a typical cell's counts or genes. The caps retain the
# cell types with little RNA, such as neutrophils, in a deep experiment.
_NEAR_EMPTY_FRACTION = 0.05
_MAX_NEAR_EMPTY_TOTAL, _MAX_NEAR_EMPTY_GENES = 200, 100
_LINEAR_DEPTH = 10_000
# With fewer cells for each, the components retain most of the noise, which hides distinct types.
_CELLS_PER_COMPONENT = 5


def add_cell_steps(builder: PlanBuilder, scale: Scale, axis: Axis, assume_shared_type: bool) -> str:
    """Add the steps from the raw values on, and return the algorithm."""
    builder.decisions.append(
        f"Took the {builder.data.shape[1]:,} samples as single cells, and the values as "
        f"{SCALE_DESCRIPTIONS[scale]}."
    )
    if scale in ("counts", "linear", "log") and not builder.data.find_outside(0, np.inf):
        _add_near_empty_filter(builder, scale)
        _add_log_steps(builder, scale)
    if scale not in ("standardized", "embedding"):
        builder.add_filter(
            {"top_overdispersed": _VARIABLE_GENE_COUNT},
            f"outside the {_VARIABLE_GENE_COUNT:,} whose variance most exceeds its "
            "trend in the mean",
        )
    if axis == "genes":
        builder.add_step(
            "standardize", "Scaled each gene to mean 0 and SD 1, so that its shape counts."
        )
        builder.decisions.append("Clustered the genes. To cluster the cells, use --axis samples.")
        return "auto"
    if scale != "embedding":
        component_count = max(builder.data.shape[1] // _CELLS_PER_COMPONENT, 2)
        is_limited = component_count < min(PcaSettings().components, builder.data.shape[0])
        builder.add_step({"pca": {"components": component_count}} if is_limited else "pca", "")
        components = builder.data.components
        assert components
        builder.decisions[-1] = (
            f"Reduced the genes to {format_count(builder.data.shape[0], 'principal component')}, "
            f"with {components.variances.sum() / components.total_variance:.0%} of their variance."
        )
    _add_alignment_step(builder, assume_shared_type)
    return "communities"


def _add_alignment_step(builder: PlanBuilder, assume_shared_type: bool) -> None:
    origins, splits_types = find_origin_columns(builder.data)
    columns = " x ".join(origins)
    if origins and not (splits_types or assume_shared_type):
        builder.decisions.append(
            f"The cells separate by {columns}, but no two of those share several cell types, so "
            f"did not align them. If that is a batch effect, use --batch {','.join(origins)}."
        )
        origins = []
    if (batch_count := len(encode_batches(builder.data, origins)[1])) == 1:
        return
    settings = {"by": origins, "assume_shared_type": assume_shared_type}
    settings = {key: value for key, value in settings.items() if value}
    reason = f"Took {columns} as a batch, since the cells separate by it. " if origins else ""
    builder.add_step(
        {"align_batches": settings} if settings else "align_batches",
        f"{reason}Aligned the {batch_count} batches by their mutual nearest neighbors. "
        "To prevent that, use --batch none.",
    )


def _find_near_empty_limit(amounts: Floats | IntArray, max_limit: int) -> int:
    """Return the minimum amount of a cell, as a fraction of the amount-weighted median.

    Unlike the plain median, that belongs to a real cell even if most barcodes are empty droplets.
    In such an unfiltered matrix the limit is not capped, since droplets may exceed the cap.
    """
    ordered = np.sort(amounts)
    cumulative = ordered.cumsum(dtype=float)
    limit = _NEAR_EMPTY_FRACTION * ordered[np.searchsorted(cumulative, cumulative[-1] / 2)]
    is_unfiltered = np.median(ordered) < limit
    return max(math.floor(limit if is_unfiltered else min(limit, max_limit)), 1)


def _add_near_empty_filter(builder: PlanBuilder, scale: Scale) -> None:
    totals, detected_counts = builder.data.compute_sample_totals()
    rule = {"min_detected": _find_near_empty_limit(detected_counts, _MAX_NEAR_EMPTY_GENES)}
    limits = format_count(rule["min_detected"], "detected gene")
    if scale == "counts":
        rule["min_total"] = _find_near_empty_limit(totals, _MAX_NEAR_EMPTY_TOTAL)
        limits = f"{format_count(rule['min_total'], 'count')} or {limits}"
    columns = builder.data.columns
    builder.add_step({"filter_samples": rule}, "")
    names = columns.ids[~np.isin(columns.retained_indices, builder.data.columns.retained_indices)]
    builder.decisions[-1] = (
        f"Excluded {format_count(len(names), 'near-empty cell')}, with under {limits}: "
        f"{format_list(names)}."
        if len(names)
        else f"Found no near-empty cell, with under {limits}."
    )


def _add_log_steps(builder: PlanBuilder, scale: Scale) -> None:
    if scale == "log":
        builder.decisions.append("Took no log, which would be a second one.")
        return
    if scale == "linear":
        builder.add_step(
            {"counts": {"depth": _LINEAR_DEPTH}},
            f"Scaled each cell to a total of {_LINEAR_DEPTH:,}, and took log2(1 + x).",
        )
        return
    builder.add_filter(
        {"min_level": 1, "min_samples": _MIN_DETECTING_CELLS},
        f"detected in fewer than {_MIN_DETECTING_CELLS} cells",
    )
    builder.add_step(
        {"counts": {"method": "depth"}},
        "Scaled each cell to the median depth, and took log2(1 + x).",
    )
