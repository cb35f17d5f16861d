"""Calls a metric by name, and checks that a matrix is suitable for it."""

import math
from contextlib import suppress
from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import AfterValidator

from genekin.contract.declarations import Algorithm, ExclusionMasks, Metric
from genekin.contract.invocation import invoke_plugin
from genekin.contract.registry import get_registry
from genekin.data.id_matching import match_ids
from genekin.data.matrix import Matrix
from genekin.errors import InputError, format_count, format_list
from genekin.kernel import Distances
from genekin.runtime.arrays import BoolArray, IntArray

DEFAULT_METRIC = "euclidean"


class _InstalledMetricsSchema:
    def __get_pydantic_json_schema__(self, *_: object) -> dict[str, object]:
        return {"enum": get_registry().list_names(Metric), "format": "metric"}


MetricName = Annotated[
    str,
    AfterValidator(lambda name: get_registry().get(Metric, name).name),
    _InstalledMetricsSchema(),
]
"""The type of a setting that must name an installed metric."""


def distances(data: Matrix, metric: str) -> Distances:
    """Return the pairwise distances between the rows of a matrix.

    Parameters
    ----------
    data : Matrix
        The rows to compare.
    metric : str
        The name of an installed metric.

    Returns
    -------
    kernel.Distances
        Computed on demand, if the metric is lazy.

    Raises
    ------
    InputError
        If `metric` is unknown, or does not accept `data`.
    PluginError
        If the metric fails, or returns invalid distances.
    """
    plugin = get_registry().get(Metric, metric)
    require_accepted(plugin, data)
    row_count = data.shape[0]
    with invoke_plugin(plugin):
        result = plugin.distances(data)
        if not isinstance(result, Distances):
            if np.shape(result) != (math.comb(row_count, 2),):
                raise ValueError(
                    f"its distances have shape {np.shape(result)}, and are not condensed"
                )
            if np.less(result, 0).any() or np.isinf(result).any():
                raise ValueError("it returned a distance that is negative or infinite")
            result = Distances.from_condensed(result)
        if result.row_count != row_count:
            raise ValueError(f"it returned distances of {result.row_count} rows, not {row_count}")
    return result


def is_correlation(metric: str) -> bool:
    """Return whether a metric is 1 - r, for a correlation r.

    Parameters
    ----------
    metric : str
        The name of an installed metric.

    Returns
    -------
    bool

    Raises
    ------
    InputError
        If `metric` is unknown.
    """
    return get_registry().get(Metric, metric).correlation


def is_precomputed(metric: str | None) -> bool:
    """Return whether, under a metric, the input matrix holds distances instead of profiles.

    Parameters
    ----------
    metric : str or None
        The name of a metric.

    Returns
    -------
    bool
        False for `None`, or for a name that is not installed.
    """
    with suppress(InputError):
        plugin = get_registry().get(Metric, metric) if metric else None
        return plugin is not None and plugin.precomputed and plugin.name == metric
    return False


def find_unusable_rows(data: Matrix, metric: str | None) -> ExclusionMasks:
    """Return masks of the empty rows and of those for which `metric` is undefined, by reason."""
    masks: dict[str, BoolArray] = {"no values": data.empty_rows}
    if metric and (plugin := get_registry().get(Metric, metric)).unusable:
        with invoke_plugin(plugin):
            masks |= plugin.unusable(data)
    return masks


def list_metric_warnings(data: Matrix, metric: str | None) -> list[str]:
    """Return the warnings of `metric` about its use on `data`."""
    if metric and (plugin := get_registry().get(Metric, metric)).cautions:
        with invoke_plugin(plugin):
            return list(plugin.cautions(data))
    return []


def exclude_incomparable_rows(data: Matrix, metric: str) -> Matrix:
    """Exclude rows until all distances are defined: of a pair, that with more missing values."""
    mask = distances(data, metric).find_incomparable_rows(np.isnan(data.values).sum(axis=1))
    return data.without_rows(mask, f"shares too few values with others for the metric {metric}")


def exclude_unusable_rows(data: Matrix, masks: ExclusionMasks) -> Matrix:
    """Exclude the masked rows, each with the first reason that applies."""
    is_retained = np.ones(data.shape[0], bool)
    for reason, mask in masks.items():
        if mask[is_retained].any():
            # A method rejects a complete row for its profile, such as a constant one.
            is_complete = data.sparse is not None or np.isnan(data.values).sum(axis=1) == 0
            data = data.without_rows(mask[is_retained], reason, is_expressed=is_complete)
        is_retained &= ~mask
    return data


def require_accepted(plugin: Algorithm | Metric, data: Matrix) -> None:
    """Raise an `InputError` if the declaration of `plugin` does not accept `data`."""
    subject = f"the {plugin.kind} {plugin.name!r}"
    if plugin.replicates and "spread" not in data.cells:
        raise InputError(
            f"{subject} needs the standard deviations of replicates. Add the step `replicates`."
        )
    if not plugin.weighted and "weight" in data.columns.fields:
        raise InputError(
            f"{subject} does not support column weights. "
            f"Remove `weights`, or use another {plugin.kind}."
        )
    if not plugin.missing and data.has_missing_values:
        is_incomplete = np.isnan(data.values).any(axis=1)
        raise InputError(
            f"{subject} does not support missing values, which occur in "
            f"{format_count(int(is_incomplete.sum()), 'row')}: "
            f"{format_list(data.rows.ids[is_incomplete])}. "
            "Fill them with the step `impute`, or exclude those rows with "
            "`filter: {max_missing: 0}`."
        )


def match_distance_columns(data: Matrix) -> IntArray:
    """Match each row of a distance matrix to its column: by id, or else by input index.

    Parameters
    ----------
    data : Matrix
        Precomputed distances.

    Returns
    -------
    ndarray of int, shape (row_count,)
        Column indices of `data`.

    Raises
    ------
    InputError
        If the input matrix is not square, or a row's column was excluded.
    """
    rows, columns = data.rows, data.columns
    if rows.size != columns.size:
        raise InputError(
            f"precomputed distances need a square matrix, but this has {rows.size:,} rows and "
            f"{columns.size:,} columns. For profiles, use a metric such as euclidean or pearson."
        )
    input_indices = rows.retained_indices
    if len(column_ids := match_ids(rows.input_ids, columns.input_ids)) == rows.size:
        input_indices = pd.Index(columns.input_ids).get_indexer(
            pd.Index(column_ids.get(row_id) for row_id in rows.input_ids)
        )[input_indices]
    column_indices: IntArray = pd.Index(columns.retained_indices).get_indexer(
        pd.Index(input_indices)
    )
    if (is_absent := column_indices < 0).any():
        raise InputError(
            f"the distance matrix has no column for {format_list(rows.ids[is_absent])}. "
            "It needs a column for each row, with 0 on the diagonal."
        )
    return column_indices
