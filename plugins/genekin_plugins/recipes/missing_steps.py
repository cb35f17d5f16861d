"""Plans the handling of missing values."""

import numpy as np

from genekin.plugin import InputError, fill_undetected, format_count, format_list
from genekin_plugins.recipes.builder import PlanBuilder

_MAX_MISSING_GENE, _MAX_MISSING_SAMPLE = 0.5, 0.8


def add_undetected_step(builder: PlanBuilder) -> None:
    """Add `fill_undetected` if it changes a value. It must precede the filter on missing values."""
    data = builder.data
    if builder.get_scale() in ("linear", "log") and fill_undetected(data) is not data:
        builder.add_step(
            "fill_undetected",
            "Took genes that are missing in a whole group as undetected there: weak genes are "
            "missing more often, and dropouts do not explain the pattern.",
        )


def add_missingness_steps(builder: PlanBuilder) -> None:
    is_missing = np.isnan(builder.data.values[~builder.data.empty_rows])
    if not is_missing.size:
        raise InputError("the matrix has no values")
    if (is_sparse := is_missing.mean(axis=0) > _MAX_MISSING_SAMPLE).any() and not is_sparse.all():
        names = list(builder.data.columns.ids[is_sparse])
        builder.add_step(
            {"select": {"drop_samples": names}},
            f"Excluded {format_list(names)}, of which over {_MAX_MISSING_SAMPLE:.0%} is missing.",
        )
    builder.add_filter(
        {"max_missing": _MAX_MISSING_GENE},
        "with over half of their values missing",
        min_gene_count=1,
    )


def add_imputation_step(builder: PlanBuilder, *, by_time: bool) -> None:
    missing_count, times = int(np.isnan(builder.data.values).sum()), builder.data.times
    action = f"Imputed {format_count(missing_count, 'missing value')}"
    if missing_count and by_time and times is not None and len(set(times)) > 2:
        method = "by linear interpolation over time"
        builder.add_step({"impute": {"method": "time"}}, f"{action} {method}.")
    elif missing_count:
        step = {"impute": {"max_missing_sample": 1}}
        builder.add_step(step, f"{action} from each gene's 10 nearest genes.")
