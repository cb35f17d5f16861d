"""Imputes missing values, and records which values were imputed."""

from dataclasses import replace
from typing import Literal

import numpy as np
from pydantic import Field

from genekin import kernel
from genekin.plugin import (
    Dataset,
    Floats,
    InputError,
    Settings,
    Transform,
    format_count,
    format_list,
    freeze_array,
)


class ImputeSettings(Settings):
    method: Literal["knn", "row_mean", "time"] = "knn"
    """From the nearest genes, the gene's mean, or linear interpolation between adjacent times."""
    k: int = Field(10, ge=1, le=10_000)
    """For `knn`: the number of neighbors."""
    weights: Literal["distance", "uniform"] = "distance"
    """For `knn`: the weight of a neighbor, 1 / distance or equal."""
    max_missing_gene: float = Field(0.5, ge=0, le=1)
    """For `knn`: a gene with a larger fraction missing is imputed with the samples' means."""
    max_missing_sample: float = Field(0.8, ge=0, le=1)
    """For `knn`: a sample with a larger fraction missing is an error. At 1, an empty sample gets
    the genes' means."""


def impute_values(data: Dataset, settings: ImputeSettings) -> Dataset:
    data = data.without_rows(data.empty_rows, "no values")
    is_missing = np.isnan(data.values)
    if not is_missing.any():
        return data
    if settings.method == "knn":
        data, values = _impute_from_neighbours(data, settings)
    else:
        values = _impute_by_time(data) if settings.method == "time" else data.values
    # This also fills a sample without any value, for which no neighbor has one.
    values = np.where(np.isnan(values), np.nanmean(data.values, axis=1, keepdims=True), values)
    is_imputed = freeze_array(is_missing | data.cells.get("imputed", False))
    return replace(
        data.with_values(values, slope=lambda: 1), cells={**data.cells, "imputed": is_imputed}
    )


def _impute_from_neighbours(data: Dataset, settings: ImputeSettings) -> tuple[Dataset, Floats]:
    is_missing = np.isnan(data.values)
    if (is_sparse := is_missing.mean(axis=0) > settings.max_missing_sample).any():
        raise InputError(
            f"over {100 * settings.max_missing_sample:g}% of "
            f"{format_list(data.columns.ids[is_sparse])} is "
            "missing. Exclude such samples with the step `select`, or raise max_missing_sample."
        )
    missing_fractions = is_missing.mean(axis=1)
    if (is_sparse := missing_fractions > settings.max_missing_gene).any():
        data = data.with_notes(
            f"{format_count(int(is_sparse.sum()), 'gene')} with over "
            f"{100 * settings.max_missing_gene:g}% missing "
            f"got the samples' means: {format_list(data.genes[is_sparse])}. "
            "To drop such genes, put "
            f"`filter: {{max_missing: {settings.max_missing_gene:g}}}` first"
        )
    # Sort by content, so that ties between neighbors do not depend on the order of the file.
    columns = kernel.compute_canonical_order(data.values.T)
    values = data.values.take(columns, axis=1)
    weights = np.sqrt(np.arange(len(columns)) + np.e)
    order = np.argsort((np.nan_to_num(values, nan=np.pi) * weights).sum(axis=1), kind="stable")
    rows = np.flatnonzero(((missing_fractions > 0) & ~is_sparse)[order])
    values = kernel.impute_knn(
        values[order], rows, settings.k, weighted=settings.weights == "distance"
    )
    values = values[np.argsort(order)].take(np.argsort(columns), axis=1)
    return data, np.where(np.isnan(values), kernel.compute_column_means(data.values), values)


def _impute_by_time(data: Dataset) -> Floats:
    """Impute within each condition, by the mean of the replicates or by linear interpolation.

    Outside the range of observed times, the nearest observed value is used.
    """
    times = data.times
    if times is None:
        raise InputError(
            "imputation by time needs each sample's time: a `time` column in the sample sheet, or "
            "sample names such as 0h and 30min."
        )
    conditions = np.zeros(len(times)) if data.conditions is None else data.conditions
    imputed_values = data.values.copy()
    for condition in dict.fromkeys(conditions):
        columns = np.flatnonzero(conditions == condition)
        unique_times, time_indices = np.unique(times[columns], return_inverse=True)
        time_means = kernel.compute_cluster_means(
            imputed_values[:, columns].T, time_indices, len(unique_times)
        ).T
        imputed_values[:, columns] = np.where(
            np.isnan(imputed_values[:, columns]),
            _interpolate_rows(time_means, unique_times)[:, time_indices],
            imputed_values[:, columns],
        )
    return imputed_values


def _interpolate_rows(time_means: Floats, unique_times: Floats) -> Floats:
    time_count, is_observed = len(unique_times), ~np.isnan(time_means)
    previous_indices = np.maximum.accumulate(
        np.where(is_observed, np.arange(time_count), -1), axis=1
    )
    next_indices = np.minimum.accumulate(
        np.where(is_observed, np.arange(time_count), time_count)[:, ::-1], axis=1
    )[:, ::-1]
    previous_indices, next_indices = (
        np.where(previous_indices < 0, next_indices, previous_indices) % time_count,
        np.where(next_indices == time_count, previous_indices, next_indices) % time_count,
    )
    span = unique_times[next_indices] - unique_times[previous_indices]
    fractions = np.divide(
        unique_times - unique_times[previous_indices],
        span,
        out=np.zeros(time_means.shape),
        where=span != 0,
    )
    start, end = (
        np.take_along_axis(time_means, previous_indices, axis=1),
        np.take_along_axis(time_means, next_indices, axis=1),
    )
    interpolated: Floats = start + fractions * (end - start)
    return interpolated


PLUGIN = Transform(
    "impute",
    impute_values,
    ImputeSettings,
    imputes=True,
    title="imputation of missing values",
    summary="Imputes missing values from the nearest genes, the gene's mean, or adjacent times.",
    cite=["Troyanskaya et al. 2001, Bioinformatics 17:520"],
    cite_if=lambda settings: settings.method != "time",
)
