"""Plans the steps that turn raw values into normalized logs."""

import numpy as np

from genekin.plugin import (
    LINEAR_SCALES,
    SCALE_DESCRIPTIONS,
    Axis,
    Dataset,
    InputError,
    NormalizationChoice,
    NormalizationMethod,
    Scale,
    choose_log_settings,
    choose_normalization,
    format_count,
    infer_scale,
    should_mask_zeros,
)
from genekin_plugins.recipes.builder import PlanBuilder
from genekin_plugins.recipes.missing_steps import add_missingness_steps

_MIN_COUNT = 10
# Fewer different profiles than this, each with its copies, are patterns without noise.
_MIN_UNIQUE_PROFILE_COUNT = 30
_MIN_MEAN_COUNT, _MAX_DUPLICATE_FRACTION = 2, 0.1
_RESIDUAL_EFFECT = "so that replicates agree and a change in most genes is retained"

_EVIDENCE: dict[Scale, str] = {
    "counts": "",
    "linear": ", and are too large or too skewed for logs",
    "linear with negatives": ", and are too large and too skewed for logs",
    "log": ", and are distributed like logs",
    "signed log": ", and many are negative",
    "standardized": ", and all genes have the same SD",
    "embedding": "",
}


def add_value_steps(builder: PlanBuilder, method: NormalizationMethod | None, axis: Axis) -> Scale:
    """Add the steps that `compute_normalized_logs` mirrors, and return the type of the input."""
    scale = builder.get_scale()
    low, high = np.nanmin(builder.data.values), np.nanmax(builder.data.values)
    evidence = f"They run from {_format_value(low)} to {_format_value(high)}{_EVIDENCE[scale]}."
    builder.decisions.append(
        f"Took the values as {SCALE_DESCRIPTIONS[scale]}. "
        f"{'That was given.' if builder.declared_scale else evidence}"
    )
    if scale == "counts":
        # A gene that is expressed in one sample has a profile, but cannot group samples.
        _add_level_filter(builder, _MIN_COUNT, " counts", 1 if axis == "genes" else 2)
        if axis == "genes":
            _reject_low_count_duplicates(builder.data)
        _add_count_step(builder, _resolve_method(builder, scale, method, axis))
        return scale
    if should_mask_zeros(builder.data, scale):
        zero_count = format_count(int((builder.data.values == 0).sum()), "zero")
        builder.add_step(
            "mask_zeros",
            f"Took {zero_count} as not measured: they lie far below their genes' other values.",
        )
        add_missingness_steps(builder)
    if not builder.data.normalized:
        _add_normalization_step(builder, scale, _resolve_method(builder, scale, method, axis))
    if scale in LINEAR_SCALES:
        _add_log_step(builder)
    elif scale != "embedding":
        builder.decisions.append("Took no log, which would be a second one.")
    return scale


def _add_level_filter(
    builder: PlanBuilder, min_level: float, unit: str, unreplicated_sample_count: int
) -> None:
    """Exclude the genes that reach `min_level` in fewer samples than the smallest group has."""
    groups = builder.data.columns.find_experiment_groups()
    min_samples = min(unreplicated_sample_count, len(groups))
    if groups.max() + 1 < len(groups):
        min_samples = int(np.bincount(groups).min())
    builder.add_filter(
        {"min_level": min_level, "min_samples": min_samples},
        f"with low expression (the limit is {min_level:g}{unit} in "
        f"{format_count(min_samples, 'sample')})",
    )


def _reject_low_count_duplicates(counts: Dataset) -> None:
    """Raise if low counts make many genes identical, and no replicates can exclude those as flat.

    Once standardized, a gene with a single stray read equals a marker of that sample.
    """
    if np.bincount(counts.columns.find_experiment_groups()).max() > 1:
        return
    values = np.nan_to_num(counts.values)
    values = values[values.any(axis=1)]
    if not len(values) or np.median(values.mean(axis=1)) >= _MIN_MEAN_COUNT:
        return
    copy_counts = np.unique(values, axis=0, return_counts=True)[1]
    fraction = copy_counts[copy_counts > 1].sum() / len(values)
    if len(copy_counts) >= _MIN_UNIQUE_PROFILE_COUNT and fraction > _MAX_DUPLICATE_FRACTION:
        raise InputError(
            f"{counts.source or 'the matrix'} has too few reads to cluster its genes: most have "
            f"under {_MIN_MEAN_COUNT} counts per sample, and {fraction:.0%} are identical to "
            "another gene. Add samples or reads. If the values are not counts, give their type "
            "with --scale."
        )


def _resolve_method(
    builder: PlanBuilder, scale: Scale, method: NormalizationMethod | None, axis: Axis
) -> NormalizationChoice:
    """Return `method` or the inferred choice; raise if that is ambiguous and affects the result."""
    if method or builder.data.normalized:
        return NormalizationChoice(method or "none", "that was specified")
    choice = choose_normalization(builder.data, scale)
    # The genes' amplitudes separate the same samples with or without their shared change.
    if choice.ambiguity and axis == "genes":
        raise InputError(choice.ambiguity)
    if choice.assumption and axis == "genes":
        builder.decisions.append(choice.assumption)
    return choice


def _add_count_step(builder: PlanBuilder, choice: NormalizationChoice) -> None:
    if choice.method == "none":
        decision = f"Did not scale the samples, since {choice.reason}. Took"
    else:
        effect = _RESIDUAL_EFFECT if choice.method == "residual" else "to equal depth"
        decision = f"Scaled the samples {effect}, and took"
    builder.add_step(
        {"counts": {"method": choice.method}}, f"{decision} a variance-stabilizing log2."
    )


def _add_normalization_step(
    builder: PlanBuilder, scale: Scale, choice: NormalizationChoice
) -> None:
    if choice.method != "none":
        action = "Scaled" if scale in LINEAR_SCALES else "Shifted"
        effect = {
            "stable_genes": "so that they agree on the genes that do not respond",
            "residual": _RESIDUAL_EFFECT,
        }.get(choice.method, f"to the same {choice.method}")
        settings = {} if choice.method == "stable_genes" else {"method": choice.method}
        builder.add_step(
            {"normalize": {"scale": scale, **settings}}, f"{action} the samples {effect}."
        )
        return
    decision = f"Did not normalize between samples, since {choice.reason}."
    if scale == infer_scale(builder.data):
        builder.decisions.append(decision)
    else:
        # Later steps would infer another type, so the config has to declare this one.
        builder.add_step({"normalize": {"scale": scale, "method": "none"}}, decision)


def _add_log_step(builder: PlanBuilder) -> None:
    settings = choose_log_settings(builder.data.values)
    if floor := settings.get("floor"):
        decision = f"Raised the values to {floor:g}, the typical size of a negative one, and took"
        builder.add_step({"log2": settings}, f"{decision} log2.")
    elif pseudocount := settings.get("pseudocount"):
        # Standardizing would magnify the noise of a gene that stays below the pseudocount.
        _add_level_filter(builder, pseudocount, "", 1)
        decision = f"Added {pseudocount:g} for the values at or near zero, and took log2."
        builder.add_step({"log2": settings}, decision)
    else:
        builder.add_step("log2", "Took log2, so that a doubling counts the same at any level.")


def _format_value(value: float) -> str:
    return f"{value:,.{0 if abs(value) >= 100 or value % 1 == 0 else 2}f}"
