"""Declare the metrics that need no replicates."""

from functools import partial

import numpy as np

from genekin import kernel
from genekin.plugin import ExclusionMasks, InputError, Matrix, Metric

MIN_CORRELATION_COLUMNS = 3
"""Any two points correlate perfectly."""


def find_uncorrelatable_rows(data: Matrix, *, centre: bool = True) -> ExclusionMasks:
    """Return masks, by exclusion reason, of the rows whose correlation is undefined."""
    if (weights := data.columns.get("weight")) is not None:
        data = data.take(columns=weights > 0)
    is_degenerate = kernel.find_degenerate_rows(data.values, centre=centre)
    if not centre:
        return {"all zero, so it has no cosine": is_degenerate}
    check_column_count(data)
    # A row whose first columns are observed has enough values.
    is_sparse = np.asarray(np.isnan(data.values[:, :MIN_CORRELATION_COLUMNS]).any(axis=1))
    is_sparse[is_sparse] = (~np.isnan(data.values[is_sparse])).sum(axis=1) < MIN_CORRELATION_COLUMNS
    return {
        "too few values for a correlation": is_sparse,
        "constant, so it has no correlation": is_degenerate,
    }


def check_column_count(data: Matrix) -> None:
    if data.shape[1] < MIN_CORRELATION_COLUMNS:
        raise InputError(
            f"a correlation needs at least {MIN_CORRELATION_COLUMNS} columns, and there are "
            f"{data.shape[1]}. Use the metric euclidean."
        )


def _compute_distances(name: str, centred: bool, data: Matrix) -> kernel.Distances:
    if centred:
        check_column_count(data)
    if (weights := data.columns.get("weight")) is not None:
        return kernel.Distances.from_weighted_columns(data.values, name, weights)
    return kernel.Distances.between(data.lazy_values, name)


_find_zero_rows = partial(find_uncorrelatable_rows, centre=False)

PLUGINS = [
    Metric(
        name,
        partial(_compute_distances, name, unusable is find_uncorrelatable_rows),
        missing=True,
        lazy=True,
        weighted=name not in ("spearman", "kendall", "bicor"),
        correlation=unusable is not None,
        unusable=unusable,
        summary=summary,
    )
    for name, unusable, summary in [
        ("euclidean", None, "The root of the summed squared differences."),
        ("manhattan", None, "The sum of the absolute differences."),
        ("pearson", find_uncorrelatable_rows, "1 - r, which ignores each row's mean and scale."),
        ("cosine", _find_zero_rows, "1 - the uncentered correlation."),
        ("abs_pearson", find_uncorrelatable_rows, "1 - |r|: opposite profiles are similar."),
        ("abs_cosine", _find_zero_rows, "1 - |the uncentered correlation|."),
        ("spearman", find_uncorrelatable_rows, "1 - the correlation of the ranks."),
        ("kendall", find_uncorrelatable_rows, "1 - Kendall's tau-b."),
        ("bicor", find_uncorrelatable_rows, "1 - the biweight midcorrelation, robust to outliers."),
    ]
]
