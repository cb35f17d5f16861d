"""Builds the report's summary of each cluster."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from genekin.clustering.ordering import get_display_names
from genekin.clustering.result import Result, get_fitted_analysis
from genekin.contract.invocation import invoke_plugin
from genekin.contract.palette import colour
from genekin.data.axis_metadata import AxisMetadata, to_string_array
from genekin.errors import format_list
from genekin.report import cells, figures, heat_map_data, profiles
from genekin.report.factors import list_factors, list_tracks
from genekin.report.heat_map import get_member_rows
from genekin.runtime.arrays import Floats, StringArray

MAX_SUMMARIES = 48
_MAX_MEMBERS, _MAX_NAMED_ROWS = 5000, 8
_MAX_CELL_FACTORS, _MAX_CELL_LEVELS, _MIN_LEVEL_FRACTION = 4, 60, 0.05

Entries = dict[str, str | Sequence[str]]


@dataclass(frozen=True)
class ClusterSummary:
    number: int
    color: str
    size: int
    members: list[str]
    """The first members' ids and, after a tab, symbols, by decreasing confidence.
    Empty for cells."""
    descriptions: Entries
    sparkline: dict[str, object] | None


def summarize_clusters(result: Result, *, with_sparklines: bool = True) -> list[ClusterSummary]:
    """Return a summary of each of the `MAX_SUMMARIES` largest clusters."""
    clusters = profiles.select_largest_clusters(result, MAX_SUMMARIES)
    if not clusters:
        return []
    confidence = np.nan_to_num(
        get_fitted_analysis(result).confidence_by_k[result.k].confidence, nan=-1
    )
    descriptions: dict[int, Entries] = {cluster: {} for cluster in clusters}
    for plugin in figures.list_result_plugins(result):
        if plugin.describe:
            with invoke_plugin(plugin):
                for heading, entries in plugin.describe(
                    figures.build_plugin_tables(result)
                ).items():
                    for cluster in descriptions.keys() & entries.keys():
                        descriptions[cluster][heading] = entries[cluster]
    if result.axis == "samples":
        for cluster, heading, text in _describe_factor_levels(result, clusters):
            descriptions[cluster][heading] = text
        if "markers" not in figures.build_plugin_tables(result):
            for cluster, text in _describe_highest_genes(result, clusters):
                descriptions[cluster]["Highest in"] = text
    sparklines = (
        profiles.build_sparklines(result, clusters)
        if with_sparklines and result.axis == "genes"
        else {}
    )
    members = {} if cells.has_cells(result) else _rank_members(result, clusters, confidence)
    summaries = []
    for cluster in clusters:
        rows = get_member_rows(result, cluster)
        if (median_confidence := np.median(confidence[rows])) >= 0:
            descriptions[cluster]["Median confidence"] = f"{median_confidence:.2f}"
        names, labels = members.get(cluster, ([], []))
        if names:
            descriptions[cluster]["Most typical"] = ", ".join(names)
        summaries.append(
            ClusterSummary(
                cluster,
                colour(cluster),
                len(rows),
                labels,
                descriptions[cluster],
                sparklines.get(cluster),
            )
        )
    return summaries


def _rank_members(
    result: Result, clusters: list[int], confidence: Floats
) -> dict[int, tuple[list[str], list[str]]]:
    """Return, by cluster, the names of its most typical rows and the labels of its first rows."""
    matrix, members = get_fitted_analysis(result).matrix, {}
    names = np.array(
        get_display_names(matrix.rows) if result.axis == "genes" else matrix.rows.ids, object
    )
    values = matrix.orient_by_gene(heat_map_data.get_gene_values(result))
    labels = label_with_symbols(matrix.rows)
    for cluster in clusters:
        rows = get_member_rows(result, cluster)
        # Break ties in confidence by the projection onto the cluster's mean profile.
        member_values = np.nan_to_num(values[rows])
        projections = np.einsum("ij,j->i", member_values, member_values.mean(axis=0))
        rows = rows[np.lexsort((-projections, -confidence[rows]))]
        members[cluster] = list(names[rows[:_MAX_NAMED_ROWS]]), list(labels[rows[:_MAX_MEMBERS]])
    return members


def label_with_symbols(metadata: AxisMetadata, template: str = "{id}\t{symbol}") -> StringArray:
    """Return each retained row's id or, if it has another symbol, both in `template`."""
    return to_string_array(
        row_id if symbol == row_id else template.format(id=row_id, symbol=symbol)
        for row_id, symbol in zip(metadata.ids, metadata.display_names, strict=True)
    )


def _describe_factor_levels(result: Result, clusters: list[int]) -> Iterator[tuple[int, str, str]]:
    """Yield each sample cluster's most frequent levels, as (cluster, factor name, text)."""
    samples, has_cells = get_fitted_analysis(result).matrix.rows, cells.has_cells(result)
    factors = (
        list_factors(samples, _MAX_CELL_LEVELS)[:_MAX_CELL_FACTORS]
        if has_cells
        else list_tracks(samples)
    )
    for cluster in clusters:
        rows = get_member_rows(result, cluster)
        for factor in factors:
            codes = factor.codes[rows]
            # Ties are in order of first appearance.
            indices, distinct_codes = pd.factorize(codes[codes >= 0])
            counts = np.bincount(indices)
            order = np.argsort(-counts, kind="stable")
            if has_cells:
                fractions = counts / len(rows)
                order = order[: max(1, np.count_nonzero(fractions >= _MIN_LEVEL_FRACTION))]
                amounts = [f"{fraction:.0%}" for fraction in fractions]
            else:
                amounts = list(map(str, counts))
            texts = (f"{factor.levels[distinct_codes[i]]} ({amounts[i]})" for i in order)
            yield cluster, factor.name, format_list(texts)


def _describe_highest_genes(result: Result, clusters: list[int]) -> Iterator[tuple[int, str]]:
    """Yield each sample cluster's genes whose mean most exceeds that of every other cluster."""
    fitted = get_fitted_analysis(result)
    has_genes = not (fitted.is_precomputed or cells.has_component_values(result))
    if len(clusters) < 2 or not has_genes or result.layers:
        return
    names = np.array(get_display_names(fitted.matrix.columns), object)
    means, sizes = np.nan_to_num(result.profiles.to_numpy()), result.sizes
    for cluster in clusters:
        other_means = np.delete(means, cluster - 1, axis=0)[np.delete(sizes, cluster - 1) > 0]
        excess = means[cluster - 1] - other_means.max(axis=0)
        gene_count = min(_MAX_NAMED_ROWS, np.count_nonzero(excess > 0))
        yield (
            cluster,
            ", ".join(names[np.argsort(-excess, kind="stable")[:gene_count]]) or "no gene",
        )
