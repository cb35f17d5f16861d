"""Plans the steps and the analyses for clustering genes."""

from dataclasses import replace
from typing import Any

import numpy as np

from genekin import kernel
from genekin.plugin import (
    Dataset,
    Hypothesis,
    InputError,
    Scale,
    build_design,
    count_levels,
    find_control,
    fit_factors,
    format_count,
    require_separable_batches,
)
from genekin_plugins.recipes.builder import PlanBuilder
from genekin_plugins.recipes.missing_steps import add_imputation_step

MAX_FDR = 0.05
# Among genes that are only noise, at most this fraction of the variance is shared by samples.
_MAX_SHARED_VARIANCE = 0.05
_VERDICT = {"algorithm": "auto"}


def add_gene_steps(builder: PlanBuilder, scale: Scale) -> dict[str, Any]:
    """Add the steps that follow normalization, and return the analysis."""
    data = builder.data
    is_merged = "spread" in data.cells
    if not is_merged:
        require_separable_batches(data.columns)
    group_count = count_levels(data.columns.find_experiment_groups())
    has_replicates = _has_replicates(data)
    if group_count == 2 and has_replicates:
        builder.decisions.append(
            f"Compared the two conditions gene by gene{_describe_nuisance(data)}, by a moderated "
            f"t test at an FDR of {MAX_FDR:.0%}. Clustering two standardized means would make two "
            "perfect clusters even of noise."
        )
        return {"algorithm": "differential", "max_fdr": MAX_FDR}
    if group_count < 3:
        raise InputError(
            "the genes have no profiles to cluster in "
            f"{format_count(group_count, 'sample')}. Give three "
            "or more samples or, for two conditions, their replicates and a sample sheet."
        )
    if data.columns.find_replicate_groups() is None:
        builder.decisions.append(
            "Took no samples as replicates, since no conditions or times are given."
        )
    if has_replicates:
        if not _add_test_filter(builder, "any", "no more variation than among replicates"):
            return _report_no_gene(builder, "any")
    elif scale not in ("standardized", "embedding") and not _add_variance_filter(builder):
        return _report_no_gene(builder, "any")
    add_batch_removal_step(builder, subjects=True)
    _add_averaging_step(builder)
    add_imputation_step(builder, by_time=True)
    builder.add_step(
        "standardize", "Scaled each gene to mean 0 and SD 1, so that its shape counts."
    )
    return _VERDICT


def plan_condition_response(normalized: PlanBuilder) -> tuple[dict[str, Any], str] | None:
    """Return the analysis of how conditions differ over time, and its decision.

    `normalized` holds the steps up to normalization. `None` if the design has no such comparison.
    """
    design, control = build_design(normalized.data.columns), find_control(normalized.data.columns)
    is_control = design.condition == 0
    shared_times = np.intersect1d(design.time[is_control], design.time[~is_control])
    if control is None or len(shared_times) < 2:
        return None
    builder = replace(normalized, steps=list(normalized.steps), decisions=[])
    if _add_test_filter(builder, "condition", "no difference between the conditions"):
        add_batch_removal_step(builder, subjects=True)
        builder.add_step("subtract_control", "")
        _add_averaging_step(builder)
        add_imputation_step(builder, by_time=True)
        builder.add_step({"standardize": {"center": False}}, "")
        analysis = _VERDICT
        description = (
            f"clustered the {format_count(builder.data.shape[0], 'gene')} "
            "whose level or shape differs "
            f"between the conditions (FDR {MAX_FDR:.0%}) by their difference from {control.name} "
            "over time"
        )
    else:
        analysis = _report_no_gene(builder, "condition")
        description = "tested whether the conditions differ, in level or in shape"
    decision = f"In a second analysis, condition_response, {description}."
    return {**analysis, "preprocess": builder.steps}, decision


def add_batch_removal_step(builder: PlanBuilder, *, subjects: bool) -> None:
    """Subtract the batch effects and, with `subjects`, each subject's mean, if there are any."""
    data = builder.data
    roles = build_design(data.columns).list_nuisance_roles()
    roles = [role for role in roles if subjects or role != "subject"]
    if not roles or "spread" in data.cells:
        return
    # If samples are clustered, `keep_structure` preserves the groups that the sheet does not name.
    settings = {} if subjects else {"subjects": False, "keep_structure": True}
    builder.add_step(
        {"remove_batch": settings} if settings else "remove_batch",
        f"Subtracted the fitted effect of each {' and each '.join(roles)}.",
    )


def _has_replicates(data: Dataset) -> bool:
    if "spread" in data.cells:
        return bool(data.cells["counts"].max() > 1)
    return build_design(data.columns).has_replicates


def _describe_nuisance(data: Dataset) -> str:
    roles = build_design(data.columns).list_nuisance_roles()
    return f", allowing for the {' and the '.join(roles)}" if roles else ""


def _add_test_filter(builder: PlanBuilder, hypothesis: Hypothesis, meaning: str) -> bool:
    """Keep the genes that pass the test. Return whether any does; if none, add no step."""
    rule: dict[str, Any] = {"max_fdr": MAX_FDR}
    if hypothesis != "any":
        rule["test"] = hypothesis
    passing = builder.try_filter(rule)
    if passing is not None:
        test = "moderated F test" if _has_replicates(builder.data) else "variance test"
        method = f"{test}{_describe_nuisance(builder.data)}, FDR {MAX_FDR:.0%}"
        builder.accept_filter(rule, passing, f"as flat: {meaning} ({method})")
    return passing is not None


def _report_no_gene(builder: PlanBuilder, hypothesis: Hypothesis) -> dict[str, Any]:
    builder.decisions.append(
        f"Clustered nothing, since no gene passes the test{_describe_nuisance(builder.data)}."
    )
    return {"algorithm": "responsive_genes", "test": hypothesis, "max_fdr": MAX_FDR}


def _add_variance_filter(builder: PlanBuilder) -> bool:
    """Without replicates, the majority of genes estimates the noise, provided that it is flat.

    Return whether any gene is left to cluster.
    """
    passing = builder.try_filter({"max_fdr": MAX_FDR})
    is_majority = ~np.isin(
        builder.data.rows.retained_indices, [] if passing is None else passing.rows.retained_indices
    )
    if _measure_shared_variance(builder.data.take(is_majority)) > _MAX_SHARED_VARIANCE:
        reason = "even the least variable share patterns"
    elif passing is None:
        # `remove_batch` leaves directions of zero variance, which the verdict would report as
        # structure.
        if set(build_design(builder.data.columns).list_nuisance_roles()) - {"subject"}:
            return False
        reason = "none varies clearly more than the others"
    else:
        meaning = f"no more variation than in most genes (variance test, FDR {MAX_FDR:.0%})"
        builder.accept_filter({"max_fdr": MAX_FDR}, passing, f"as flat: {meaning}")
        return True
    builder.decisions.append(f"Excluded no gene as flat: there are no replicates, and {reason}.")
    return True


def _measure_shared_variance(data: Dataset) -> float:
    """Return the fraction of variance in components above the upper edge of noise's eigenvalues."""
    design = build_design(data.columns)
    factors = [design.batch, *design.covariates]
    fit = fit_factors(data.values, factors)
    is_varying = fit.residual_sum > 0
    if not is_varying.any():
        return 0.0
    residuals = np.nan_to_num(data.values - fit.predict(factors))[is_varying]
    residuals /= np.sqrt(fit.residual_sum[is_varying, None])
    # Scale each sample to length 1, so that unequal noise variances give no dominant component.
    residuals /= np.linalg.norm(residuals, axis=0).clip(1e-300)
    gram = residuals.T @ residuals if len(residuals) > data.shape[1] else residuals @ residuals.T
    fractions = np.linalg.eigvalsh(gram) / np.trace(gram)
    dimension_count = max(data.shape[1] - count_levels(design.batch) - len(design.covariates), 1)
    shape = dimension_count, len(residuals)
    edge = kernel.compute_noise_edge(shape) / min(shape)
    return float((fractions - edge).clip(0).sum())


def _add_averaging_step(builder: PlanBuilder) -> None:
    columns = builder.data.columns
    if (group_count := count_levels(columns.find_experiment_groups())) < len(
        columns.retained_indices
    ):
        builder.add_step(
            "replicates",
            f"Averaged the replicates: {len(columns.retained_indices)} samples became "
            f"{group_count} means.",
        )
