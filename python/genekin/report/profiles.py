"""Draws each cluster's mean profile, with quantile bands of its members."""

import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from genekin import kernel
from genekin.clustering.result import Result, get_fit, get_fitted_analysis
from genekin.contract.figure_options import (
    GeneLabels,
    add_gene_labels,
    find_labelled_genes,
    get_figure_option,
)
from genekin.contract.palette import colour, get_condition_colors, truncate_label
from genekin.errors import format_count
from genekin.report import canvas, gene_labels, heat_map, heat_map_data
from genekin.report.heat_map import get_member_rows
from genekin.report.style import estimate_label_width, set_tick_labels
from genekin.runtime.arrays import Floats, IntArray, StringArray, select_evenly_spaced

_MAX_PANELS, _MAX_MEMBERS, _MAX_CONDITIONS = 24, 2000, 8
_MAX_MARKER_COUNT = 40
_GENE_LINE_COLOR = "#333333"
_PANEL_WIDTH, _PANEL_HEIGHT, _MIN_PANEL_SIZE = 1.7, 1.5, 0.35


class Line(NamedTuple):
    color: str
    positions: Floats
    mean: Floats
    bands: Floats
    """The members' 10%, 25%, 75% and 90% quantiles."""


@dataclass(frozen=True)
class Profiles:
    """The points along the horizontal axis, each of which averages some columns."""

    result: Result
    values: Floats
    points: IntArray
    """Each column's point index, or -1."""
    positions: Floats
    names: list[str]
    series: dict[str, IntArray]
    """The points that one line joins, by condition."""
    is_time_axis: bool

    @classmethod
    def from_result(cls, result: Result) -> Self:
        matrix = get_fitted_analysis(result).matrix
        values, columns = (
            matrix.orient_by_gene(heat_map_data.get_gene_values(result)),
            matrix.columns,
        )
        times, conditions = columns.get("time"), columns.get("condition")
        if times is not None:
            points = columns.find_replicate_groups()
            assert points is not None
            order: IntArray = np.unique(points, return_index=True)[1]
        else:
            order = heat_map.select_displayed_axes(result)[result.axis == "genes"].indices
            points = np.full(len(columns.retained_indices), -1)
            points[order] = range(len(order))
        series: dict[str, IntArray] = {"": np.arange(len(order))}
        if times is not None and conditions is not None:
            series = {name: np.flatnonzero(conditions[order] == name) for name in conditions[order]}
        if times is None or len(series) > _MAX_CONDITIONS or len(set(times)) < 2:
            steps = np.arange(len(order), dtype=float)
            series = series if len(series) < len(order) else {"": np.arange(len(order))}
            return cls(result, values, points, steps, list(columns.ids[order]), series, False)
        names = list(columns.fields["time_label"][columns.retained_indices][order])
        return cls(result, values, points, times[order], names, series, True)

    @property
    def by_condition(self) -> bool:
        return self.is_time_axis and len(self.series) > 1

    @property
    def condition_colors(self) -> dict[str, str]:
        colors = get_condition_colors(get_fitted_analysis(self.result).matrix.columns)
        return {**colors, **get_figure_option("annotation_colors", {})}

    @property
    def point_conditions(self) -> StringArray | None:
        """Each point's condition, if the points are a few samples with replicates and no times."""
        columns = get_fitted_analysis(self.result).matrix.columns
        conditions = columns.get("condition")
        if conditions is None or "time" in columns.fields or len(conditions) > _MAX_MARKER_COUNT:
            return None
        is_informative = 1 < len(set(conditions)) <= min(_MAX_CONDITIONS, len(conditions) - 1)
        return conditions[np.argsort(self.points)] if is_informative else None

    def list_legend_conditions(self) -> list[str]:
        """Return the conditions that color the lines or the points."""
        if self.point_conditions is not None:
            return list(dict.fromkeys(self.point_conditions))
        return list(self.series) if self.by_condition else []

    def compute_lines(self, cluster: int) -> list[Line]:
        member_values = self.values[get_member_rows(self.result, cluster)]
        sampled_rows = np.vstack(
            [
                kernel.compute_column_means(member_values),
                member_values[:: len(member_values) // _MAX_MEMBERS + 1],
            ]
        )
        by_point = kernel.compute_cluster_means(sampled_rows.T, self.points, len(self.positions))
        # NumPy sorts with vector instructions, but selects several quantiles without them.
        mean, member_profiles = by_point[:, 0], np.sort(by_point[:, 1:])
        quantile = np.nanquantile if np.isnan(member_profiles).any() else np.quantile
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "All-NaN slice")
            bands = quantile(member_profiles, [0.1, 0.25, 0.75, 0.9], axis=1)
        return [
            Line(
                self.condition_colors[name] if self.by_condition else colour(cluster),
                self.positions[p],
                mean[p],
                bands[:, p],
            )
            for name, p in self.series.items()
        ]

    def select_ticks(self, width: float) -> tuple[list[float], list[str]]:
        """Return times and their input labels, spaced to fit an axis of `width` inches."""
        labels_by_time = dict(
            sorted(zip(self.positions.tolist(), map(truncate_label, self.names), strict=True))
        )
        min_spacing = (
            (estimate_label_width(list(labels_by_time.values())) + 0.08)
            / width
            * np.ptp(self.positions)
        )
        ticks: list[float] = []
        for time in labels_by_time:
            if not ticks or time - ticks[-1] >= min_spacing:
                ticks.append(time)
        return ticks, [labels_by_time[time] for time in ticks]


def select_largest_clusters(result: Result, max_count: int) -> list[int]:
    """Return the sorted numbers of the `max_count` largest non-empty clusters."""
    sizes = np.array([len(layer.rows) for layer in get_fit(result).layers] or result.sizes, int)
    chosen = np.argsort(-sizes, kind="stable")[: min(max_count, np.count_nonzero(sizes))]
    return sorted((chosen + 1).tolist())


def build_caption(result: Result) -> str:
    text = "Each cluster's mean" + ", after centering each gene" * get_fit(result).relative
    text += ". The bands span the middle 50% and 80% of its members."
    if result.axis == "samples":
        text += " The genes are the heat map's, in its order."
    is_truncated = np.count_nonzero(result.sizes) > _MAX_PANELS
    return text + f" The {_MAX_PANELS} largest are shown; profiles.tsv has all." * bool(
        is_truncated
    )


def draw_figure(result: Result, figure: Figure) -> None:
    clusters = get_figure_option("clusters") or select_largest_clusters(result, _MAX_PANELS)
    profiles = Profiles.from_result(result)
    if not clusters:
        return
    column_count = min(len(clusters), 3 if len(clusters) in (5, 6, 9) else 4)
    labelled_genes = _group_labelled_genes(result, clusters)
    label_width = gene_labels.estimate_column_width(
        [text for genes in labelled_genes.values() for text in genes.values()]
    )
    if label_width:
        column_count = min(column_count, 2 if len(clusters) == 4 else 3)
    size, value_limits = get_figure_option("size"), get_figure_option("limits")
    row_count, point_count = -(-len(clusters) // column_count), len(profiles.positions)
    width = (6.6 if column_count > 2 else 1.4 * _PANEL_WIDTH * column_count) + 0.6
    width = size[0] if size else min(width + label_width * column_count, 7.2)
    panel_width = 0.8 * width / column_count - label_width
    grid = figure.subplots(row_count, column_count, squeeze=False).ravel()
    bottom_margin, limits = 0.15, []
    for panel, (axes, cluster) in enumerate(zip(grid, clusters, strict=False)):
        for color, positions, mean, bands in profiles.compute_lines(cluster):
            for low, high in (0, 3), (1, 2):
                alpha = 0.12 if profiles.by_condition else 0.2
                axes.fill_between(
                    positions, bands[low], bands[high], color=color, alpha=alpha, lw=0
                )
            marker = "." if len(positions) <= 12 else ""
            if profiles.point_conditions is not None:
                colors = [profiles.condition_colors[name] for name in profiles.point_conditions]
                axes.scatter(positions, mean, 18, colors, linewidths=0, zorder=3)
            axes.plot(
                positions, mean, color=color, marker=marker, lw=1.4 if point_count < 200 else 0.4
            )
        _draw_gene_lines(axes, profiles, labelled_genes.get(cluster, {}), value_limits)
        if heat_map_data.get_subtracted_control(result):
            axes.axhline(0, color="#999999", lw=0.6, zorder=0)
        member_count = format_count(len(get_member_rows(result, cluster)), result.axis[:-1])
        name = get_figure_option("cluster_names", {}).get(cluster, cluster)
        axes.set_title(f"{name}: {member_count}", fontsize=8.5, y=1, pad=3)
        axes.tick_params(labelsize=7, labelleft=panel % column_count == 0)
        axes.yaxis.set_major_locator(MaxNLocator(4))
        limits.append(axes.get_ylim())
        if panel % column_count == 0:
            axes.set_ylabel(
                get_figure_option(
                    "value_label", heat_map_data.describe_unit(result).replace(" from", "\nfrom")
                ),
                size=7.5,
            )
        if panel + column_count < len(clusters) or result.axis == "samples":
            axes.set_xticks([])
        elif profiles.is_time_axis:
            axes.set_xticks(*profiles.select_ticks(max(panel_width, 0.1)))
            axes.set_xlabel(get_figure_option("x_label", "Time"), size=7.5)
        else:
            bottom_margin = set_tick_labels(
                axes.xaxis, profiles.positions, profiles.names, 12, rotation=90
            )
            if x_label := get_figure_option("x_label"):
                axes.set_xlabel(x_label, size=7.5)
                bottom_margin += 0.1
    for axes in grid[: len(clusters)]:
        axes.set_ylim(value_limits or (np.min(limits), np.max(limits)))
    for axes in grid[len(clusters) :]:
        axes.remove()
    title_height = canvas.TITLE_HEIGHT if get_figure_option("title") else 0
    top_margin, legend = 0.25 + title_height, None
    if conditions := profiles.list_legend_conditions():
        names = [truncate_label(name, 18) for name in conditions]
        legend_columns = max(1, int(width / (estimate_label_width(names, 8) + 0.55)))
        style: dict[str, Any] = {} if profiles.is_time_axis else {"ls": "", "marker": "o", "ms": 4}
        handles = [Line2D([], [], color=profiles.condition_colors[n], **style) for n in conditions]
        legend = figure.legend(
            handles, names, loc="upper center", ncols=legend_columns, frameon=False, fontsize=8
        )
        top_margin += 0.1 + 0.17 * -(-len(names) // legend_columns)
    max_label_count = max(map(len, labelled_genes.values()), default=0)
    panel_height = max(_PANEL_HEIGHT, 1.3 * gene_labels.LABEL_HEIGHT * max_label_count)
    height = size[1] if size else panel_height * row_count + bottom_margin + 0.15 + top_margin
    figure.set_size_inches(width, height)
    if legend and title_height:
        legend.set_bbox_to_anchor((0, 0, 1, 1 - title_height / height))
    left = 0.75 if heat_map_data.get_subtracted_control(result) else 0.6
    right = max(label_width, 0.15)
    axes_width = (width - left - right - label_width * (column_count - 1)) / column_count
    if min(axes_width, (height - top_margin - bottom_margin - 0.28) / row_count) < _MIN_PANEL_SIZE:
        raise canvas.build_size_error((width, height))
    figure.subplots_adjust(
        left / width,
        (bottom_margin + 0.28) / height,
        1 - right / width,
        1 - top_margin / height,
        0.1 + 1.1 * label_width / axes_width,
        0.3,
    )


def _group_labelled_genes(result: Result, clusters: list[int]) -> dict[int, dict[int, str]]:
    """Return the labels of the option `genes`, by cluster and row index."""
    if result.axis != "genes":
        return {}
    genes = get_fitted_analysis(result).matrix.rows
    rows, texts = find_labelled_genes(genes)
    labelled_genes = {}
    for cluster in clusters if texts else ():
        indices = np.flatnonzero(np.isin(rows, get_member_rows(result, cluster))).tolist()
        labelled_genes[cluster] = {int(rows[index]): texts[index] for index in indices}
    shown_rows = [row for members in labelled_genes.values() for row in members]
    heat_map.require_labelled_genes_shown(result, genes.retained_indices[shown_rows])
    return labelled_genes


def _draw_gene_lines(
    axes: Axes, profiles: Profiles, texts: dict[int, str], limits: tuple[float, float] | None
) -> None:
    """Draw the profile of each row of `texts`, and label the last point of its last series."""
    if not texts:
        return
    point_count = len(profiles.positions)
    values = kernel.compute_cluster_means(
        profiles.values[list(texts)].T, profiles.points, point_count
    )
    for name, points in profiles.series.items():
        color = profiles.condition_colors[name] if profiles.by_condition else _GENE_LINE_COLOR
        axes.plot(
            profiles.positions[points], values[points], color=color, lw=0.45, alpha=0.6, zorder=1.5
        )
    order = np.argsort(profiles.positions, kind="stable")
    last_points = order[::-1][np.isfinite(values[order[::-1]]).argmax(axis=0)]
    heights = np.clip(values[last_points, np.arange(len(texts))], *(limits or (-np.inf, np.inf)))
    positions = profiles.positions[last_points]
    axes.scatter(positions, heights, 3, _GENE_LINE_COLOR, linewidths=0, zorder=3)
    # Solid leader lines would look like a continuation of the profiles.
    add_gene_labels(GeneLabels(axes, list(texts.values()), positions, heights, "right", ":"))


def build_sparklines(result: Result, clusters: list[int]) -> dict[int, dict[str, object]]:
    """Return each cluster's lines and bands as SVG points in a 100 x 50 box, on one scale."""
    profiles = Profiles.from_result(result)
    lines_by_cluster = {cluster: profiles.compute_lines(cluster) for cluster in clusters}
    heights = np.hstack(
        [
            [line.mean, *line.bands[1:3]]
            for cluster_lines in lines_by_cluster.values()
            for line in cluster_lines
        ]
    )
    low, high = np.fmin.reduce(heights, axis=None), np.fmax.reduce(heights, axis=None)
    start, span = profiles.positions.min(), np.ptp(profiles.positions) or 1

    def format_points(positions: Floats, values: Floats) -> list[str]:
        x, y = (positions - start) / span * 100, (high - values) / (high - low or 1) * 50
        return [
            f"{x[index]:.1f},{y[index]:.1f}"
            for index in select_evenly_spaced(np.flatnonzero(y == y), 100)
        ]

    names = profiles.names if profiles.point_conditions is None else list(profiles.point_conditions)
    ends = [names[index] for index in (profiles.positions.argmin(), profiles.positions.argmax())]
    return {
        cluster: {
            "ends": [truncate_label(name, 14) for name in ends],
            "legend": [
                (n, profiles.condition_colors[n]) for n in profiles.series if profiles.by_condition
            ],
            "lines": [
                (
                    color,
                    format_points(x, mean),
                    format_points(x, bands[1]) + format_points(x, bands[2])[::-1],
                )
                for color, x, mean, bands in cluster_lines
            ],
        }
        for cluster, cluster_lines in lines_by_cluster.items()
    }
