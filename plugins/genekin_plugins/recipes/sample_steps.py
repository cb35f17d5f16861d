"""Plans the steps for clustering samples."""

import numpy as np
import pandas as pd

from genekin.plugin import Scale, apply_steps, format_count, format_list
from genekin_plugins.recipes.builder import PlanBuilder
from genekin_plugins.recipes.missing_steps import add_imputation_step
from genekin_plugins.transforms.sex_genes import encode_sex
from genekin_plugins.transforms.weight_variable import WeightVariableSettings

_MIN_TREND_GENES = 50


def add_sample_steps(builder: PlanBuilder, scale: Scale) -> str:
    if builder.data.columns.has_replicates:
        builder.decisions.append(
            "Did not merge the replicates, since the samples are what is clustered."
        )
    if scale != "embedding":
        _add_sex_gene_step(builder)
    set_sizes = WeightVariableSettings().top
    variances = np.nanvar(builder.data.values[~builder.data.empty_rows], axis=1)
    is_ranked = scale not in ("standardized", "embedding")
    is_ranked &= bool(np.ptp(variances) > 0.01 * variances.max())
    # In a small panel, a shift of all genes may well be the signal.
    is_weighted = is_ranked and builder.data.shape[0] > min(set_sizes)
    if scale == "counts" and builder.data.shape[0] >= _MIN_TREND_GENES:
        builder.add_step(
            "detrend",
            "Removed each sample's trend in the genes' mean, which depth leaves in logs.",
        )
    elif is_weighted:
        builder.add_step(
            {"center": {"axis": "both"}},
            "Subtracted each sample's mean, which would otherwise make a pattern of its own.",
        )
    if is_ranked:
        builder.add_filter(
            {"top_variable": max(set_sizes)},
            f"outside the {max(set_sizes):,} most variable",
        )
    # A sample that is imputed from its neighbors in time would be biased towards them.
    add_imputation_step(builder, by_time=False)
    noun = "component" if scale == "embedding" else "gene"
    builder.add_step(
        "center", f"Centered each {noun}, and kept its variance, so that larger changes count more."
    )
    if is_weighted:
        builder.add_step(
            "weight_variable",
            "Gave the most variable genes more weight, so that no single cutoff decides.",
        )
    return "auto"


def _add_sex_gene_step(builder: PlanBuilder) -> None:
    """Exclude the genes that sex determines, unless the sexes are the conditions."""
    data = builder.data
    conditions = data.columns.get("condition")
    if conditions is not None and encode_sex(pd.Series(conditions)) is not None:
        return
    retained = apply_steps(data, "exclude_sex_genes")
    is_excluded = ~np.isin(data.rows.retained_indices, retained.rows.retained_indices)
    if names := list(data.rows.display_names[is_excluded]):
        builder.data = retained
        builder.steps.append("exclude_sex_genes")
        builder.decisions.append(
            f"Excluded {format_count(len(names), 'gene')} determined by sex "
            f"({format_list(sorted(names))}), which would split every cluster in two."
        )
