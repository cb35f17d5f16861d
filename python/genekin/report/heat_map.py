"""Draws the heat map of the clustered values, with clusters, dendrograms and annotations."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure

from genekin import kernel
from genekin.clustering.ordering import OrderedAxis
from genekin.clustering.result import Result, get_fit, get_fitted_analysis
from genekin.contract.figure_options import (
    GeneLabels,
    add_gene_labels,
    find_labelled_genes,
    get_figure_option,
    get_labelled_genes,
)
from genekin.contract.palette import MISSING_VALUE_COLOR, colour, truncate_label
from genekin.data.axis_metadata import AxisMetadata
from genekin.errors import InputError, format_count, format_list, format_unknown_name
from genekin.report import annotation_tracks, canvas, gene_labels, heat_map_data
from genekin.report.factors import Track, list_factors, list_tracks, order_numeric_levels
from genekin.report.style import estimate_label_width, set_tick_labels
from genekin.runtime.arrays import Floats, IntArray

# These exceed the figure's resolution.
_MAX_ROWS, _MAX_COLUMNS = 1000, 900
_MAX_LABELLED_ROWS, _MAX_SORTED_GENES = 60, 500
MAX_REQUESTED_LEVELS = 60
"""The maximum number of levels of a factor that the user names."""
# In inches. A journal's page is about 7.2 wide.
_FIGURE_WIDTH, _PADDING, _MIN_IMAGE_SIZE = 7.2, 0.03, 0.3
_TREE_SIZE, _BAND_SIZE, _TRACK_SIZE, _LABEL_SIZE = 0.8, 0.2, 0.12, 0.105


def select_displayed_axes(result: Result) -> tuple[OrderedAxis, OrderedAxis]:
    """Return the displayed genes and samples, without unassigned genes if those dominate."""
    genes, samples = heat_map_data.arrange_axes(result, _MAX_SORTED_GENES)
    if clusters := get_figure_option("clusters"):
        if result.axis == "genes":
            return _select_clusters(result, genes, clusters), samples
        return genes, _select_clusters(result, samples, clusters)
    is_flat = genes.tree is None and result.axis == "genes" and not get_fit(result).layers
    if is_flat and genes.labels is not None and 0 < np.mean(genes.labels > 0) < 0.5:
        is_labelled = np.isin(genes.metadata.retained_indices, list(get_labelled_genes()))
        genes = genes.take((genes.labels > 0) | is_labelled)
    return genes, samples


def _select_clusters(result: Result, rows: OrderedAxis, clusters: Sequence[int]) -> OrderedAxis:
    """Return the members of `clusters` in that order or, for layers, in their current order."""
    members = [np.isin(rows.indices, get_member_rows(result, number)) for number in clusters]
    if get_fit(result).layers:
        return rows.take(np.any(members, axis=0))
    return rows.take(np.concatenate([np.flatnonzero(is_member) for is_member in members]))


def get_member_rows(result: Result, cluster: int) -> IntArray:
    """Return the cluster's row indices. A layer includes rows that are also in other layers."""
    fit = get_fit(result)
    if fit.layers and cluster:
        return fit.layers[cluster - 1].rows
    return np.flatnonzero(fit.labels == cluster - 1)


def require_labelled_genes_shown(result: Result, shown_indices: IntArray) -> None:
    """Raise if a gene of the option `genes` is not among the input indices `shown_indices`."""
    hidden = [
        f"{text} (cluster {result.labels[index]})"
        for index, text in get_labelled_genes().items()
        if index not in shown_indices
    ]
    if hidden and result.axis == "genes":
        raise InputError(
            f"genes: the figure does not show the clusters of {format_list(hidden, 10)}. "
            "Add those to `clusters`, or remove the genes."
        )
    if hidden:
        raise InputError(f"genes: at most {_MAX_SORTED_GENES} genes can be labeled")


def build_caption(result: Result) -> str:
    (genes, samples), fit = select_displayed_axes(result), get_fit(result)
    order = "by cluster and decreasing confidence" if fit.tree is None else "in the tree's order"
    if fit.layers:
        order = "by layer. Layers are outlined, and the band shows the strongest layer"
    centering_text = ", minus each gene's mean" * fit.relative
    text = f"The values that were clustered{centering_text}, with the {result.axis} {order}."
    if "tree_method" in fit.details:
        text += f" The tree is {fit.details['tree_method']}."
    if heat_map_data.needs_gene_sorting(result):
        text += " The most variable genes are sorted by the cluster in which they are highest."
    elif result.axis == "genes" and len(genes.indices) < len(fit.labels):
        text += " Unassigned genes are omitted."
    if len(genes.indices) > _MAX_ROWS or len(samples.indices) > _MAX_COLUMNS:
        text += " Adjacent rows or columns are averaged to fit the image."
    return text + " Missing values are gray." * bool(
        np.isnan(get_fitted_analysis(result).matrix.observed).any()
    )


def draw_figure(result: Result, figure: Figure) -> None:
    genes, samples = select_displayed_axes(result)
    gene_count, sample_count = len(genes.indices), len(samples.indices)
    require_labelled_genes_shown(result, genes.metadata.retained_indices)
    label_rows, label_texts = find_labelled_genes(genes.metadata)
    tracks, size = _select_tracks(samples.metadata), get_figure_option("size")
    title_height = canvas.TITLE_HEIGHT if get_figure_option("title") else 0
    legend_lines, track_names = (
        annotation_tracks.list_legend_lines(tracks),
        [truncate_label(track.name, 16) for track in tracks],
    )
    gene_names = (
        [truncate_label(name) for name in genes.names]
        if gene_count <= _MAX_LABELLED_ROWS and get_figure_option("genes") is None
        else []
    )

    def get_annotation_size(axis: OrderedAxis) -> float:
        return (
            0.08
            + _TREE_SIZE * (axis.tree is not None)
            + (_BAND_SIZE + _PADDING) * (axis.labels is not None)
        )

    left, top = (
        get_annotation_size(genes),
        title_height + get_annotation_size(samples) + (_TRACK_SIZE + _PADDING) * len(tracks),
    )
    label_width = gene_labels.estimate_column_width(label_texts)
    right_margin = max(estimate_label_width(gene_names + track_names), label_width, 0.15) + 0.18

    def compute_widths(lines: Sequence[tuple[str, str]]) -> tuple[float, float]:
        """Return the width of the legend with `lines`, and the remaining width of the image."""
        legend_width = max(estimate_label_width([text for text, _ in lines]) + 0.2, 0.75)
        width = (size[0] if size else _FIGURE_WIDTH) - left - right_margin - legend_width
        return legend_width, width if size else min(width, max(0.3 * sample_count, 1.5))

    # The legend lists each cluster name that may not fit in its band, by a lower bound on the size.
    height = max(min(5.6, 0.2 * gene_count), _LABEL_SIZE * len(gene_names))
    height = max(height, gene_labels.LABEL_HEIGHT * len(label_texts))
    if result.axis == "genes":
        tick_width = estimate_label_width(list(map(truncate_label, samples.metadata.ids)))
        labels, band_length = genes.labels, size[1] - top - tick_width - 0.47 if size else height
    else:
        labels = samples.labels
        all_lines = [] if labels is None else annotation_tracks.list_cluster_legend_lines(labels, 0)
        band_length = compute_widths([*legend_lines, *all_lines])[1]
    if labels is not None and (
        cluster_lines := annotation_tracks.list_cluster_legend_lines(labels, band_length)
    ):
        legend_lines += [("", "")] * bool(legend_lines) + cluster_lines
    legend_width, width = compute_widths(legend_lines)
    if size and width < _MIN_IMAGE_SIZE:
        raise canvas.build_size_error(size)
    image = figure.add_axes((0, 0, 1, 1), frame_on=False, xticks=[], yticks=[])
    image.tick_params(length=0, labelleft=False, labelright=True)
    if sample_count <= 3 * width / _LABEL_SIZE:
        centres, max_labels = np.arange(0.5, sample_count), int(width / _LABEL_SIZE)
        names = list(samples.metadata.ids)
        is_upright = estimate_label_width(names) < width / sample_count
        tick_width = set_tick_labels(
            image.xaxis, centres, names, max_labels, 0 if is_upright else 90
        )
        bottom_margin = (_LABEL_SIZE if is_upright else tick_width) + 0.15
    else:
        bottom_margin = 0.3
        image.set_xlabel(format_count(sample_count, "sample"), size=8)
    if x_label := get_figure_option("x_label"):
        bottom_margin += 0.17 * (not image.get_xlabel())
        image.set_xlabel(x_label, size=8)
    if label_texts:
        edge = np.full(len(label_rows), float(sample_count))
        add_gene_labels(GeneLabels(image, label_texts, edge, np.add(label_rows, 0.5), "right"))
    elif gene_names:
        image.set_yticks(np.arange(0.5, gene_count), gene_names, size=7)
    else:
        image.yaxis.set_label_position("right")
        image.set_ylabel(format_count(gene_count, "gene"), size=8)
    if size:
        if (height := size[1] - top - bottom_margin) < _MIN_IMAGE_SIZE:
            raise canvas.build_size_error(size)
        if gene_names:
            max_labels = int(height / _LABEL_SIZE)
            set_tick_labels(image.yaxis, np.arange(0.5, gene_count), gene_names, max_labels)
    figure_size = size or (
        left + width + right_margin + legend_width,
        max(
            top + height + bottom_margin,
            title_height + 1.9 + annotation_tracks.get_legend_height(legend_lines),
        ),
    )
    legend_height = annotation_tracks.get_legend_height(legend_lines)
    colorbar_height = min(1.35, figure_size[1] - title_height - legend_height - 0.5)
    if colorbar_height < _MIN_IMAGE_SIZE:
        raise canvas.build_size_error(figure_size)
    figure.set_size_inches(figure_size)

    def to_figure_bounds(
        x: float, y: float, box_width: float, box_height: float
    ) -> tuple[float, float, float, float]:
        """Convert inches from the upper left corner to fractions of the figure."""
        return (
            x / figure_size[0],
            1 - (y + box_height) / figure_size[1],
            box_width / figure_size[0],
            box_height / figure_size[1],
        )

    image.set_position(to_figure_bounds(left, top, width, height))
    values = heat_map_data.get_gene_values(result)
    low, high, colormap_name = heat_map_data.choose_color_scale(
        values[genes.indices] if gene_count < len(values) else values
    )
    low, high = get_figure_option("limits", (low, high))
    colormap_name = get_figure_option("colormap", colormap_name)
    if (imputed := get_fitted_analysis(result).matrix.cells.get("imputed")) is not None:
        values = np.where(
            get_fitted_analysis(result).matrix.orient_by_gene(imputed), np.nan, values
        )
    values = _downsample_rows(
        _downsample_rows(values, genes.indices, _MAX_ROWS).T, samples.indices, _MAX_COLUMNS
    ).T
    mappable = image.imshow(
        values,
        cmap=colormaps[colormap_name].with_extremes(bad=MISSING_VALUE_COLOR),
        vmin=low,
        vmax=high,
        aspect="auto",
        interpolation="none",
        extent=(0, sample_count, gene_count, 0),
    )
    _draw_outlines(image, result, genes, samples)
    colorbar_axes = figure.add_axes(
        to_figure_bounds(figure_size[0] - legend_width, title_height + 0.2, 0.11, colorbar_height)
    )
    figure.colorbar(mappable, colorbar_axes, extend="both").set_label(
        get_figure_option("value_label", heat_map_data.describe_unit(result)), size=7
    )
    colorbar_axes.tick_params(labelsize=7)
    if legend_lines:
        bounds = to_figure_bounds(
            figure_size[0] - legend_width,
            title_height + colorbar_height + 0.45,
            legend_width,
            legend_height,
        )
        annotation_tracks.draw_legend(figure.add_axes(bounds), legend_lines, legend_width)

    if genes.labels is not None:
        bounds = to_figure_bounds(left - _BAND_SIZE - _PADDING, top, _BAND_SIZE, height)
        annotation_tracks.draw_clusters(figure.add_axes(bounds), genes.labels, height)
    if genes.tree is not None and len(genes.tree):
        bounds = to_figure_bounds(0.05, top, _TREE_SIZE, height)
        annotation_tracks.draw_tree(figure.add_axes(bounds), genes.tree, genes.indices)
    if samples.labels is not None:
        bounds = to_figure_bounds(
            left,
            title_height + get_annotation_size(samples) - _BAND_SIZE - _PADDING,
            width,
            _BAND_SIZE,
        )
        annotation_tracks.draw_clusters(
            figure.add_axes(bounds), samples.labels, width, horizontal=True
        )
    if samples.tree is not None and len(samples.tree):
        bounds = to_figure_bounds(left, title_height + 0.05, width, _TREE_SIZE)
        annotation_tracks.draw_tree(
            figure.add_axes(bounds), samples.tree, samples.indices, horizontal=True
        )
    for index, (track, name) in enumerate(zip(tracks, track_names, strict=True)):
        axes = figure.add_axes(
            to_figure_bounds(
                left,
                title_height + get_annotation_size(samples) + index * (_TRACK_SIZE + _PADDING),
                width,
                _TRACK_SIZE,
            )
        )
        annotation_tracks.draw_band(axes, track.codes, track.colors, horizontal=True)
        axes.text(sample_count * (1 + 0.05 / width), 0.5, name, size=7, va="center_baseline")


def _select_tracks(samples: AxisMetadata) -> list[Track]:
    """Return the factors of the option `annotations`, with the user's colors."""
    if (names := get_figure_option("annotations")) is None:
        tracks = list_tracks(samples)
    else:
        tracks = [order_numeric_levels(find_factor(samples, name)) for name in names]
    return list(map(apply_level_colors, tracks))


def apply_level_colors(track: Track) -> Track:
    """Return `track` with the colors of the option `annotation_colors`."""
    colors = get_figure_option("annotation_colors", {})
    return track._replace(colors=list(map(colors.get, track.levels, track.colors)))


def find_factor(samples: AxisMetadata, name: str) -> Track:
    """Return the factor of a role, or of a column of the sample sheet."""
    factors = {factor.name: factor for factor in list_factors(samples, MAX_REQUESTED_LEVELS)}
    headings = [] if samples.table is None else list(map(str, samples.table.columns))
    if name in factors:
        return factors[name]
    if name not in headings:
        choices = dict.fromkeys([*factors, *headings])
        raise InputError(f"annotations: {format_unknown_name('factor', name, choices)}")
    # `list_factors` omits a column that groups the samples like an earlier factor.
    assert samples.table is not None
    fields = {key: value for key, value in samples.fields.items() if key == "group"}
    column = replace(samples, table=samples.table.iloc[:, [headings.index(name)]], fields=fields)
    if not (tracks := list_factors(column, MAX_REQUESTED_LEVELS)):
        raise InputError(
            f"annotations: the column {name!r} does not divide the displayed samples into a few "
            f"groups. Choose from: {format_list(factors, 20) or 'none'}."
        )
    return tracks[0]


def _draw_outlines(axes: Axes, result: Result, genes: OrderedAxis, samples: OrderedAxis) -> None:
    """Draw boxes around layers, or separators between clusters if each is contiguous."""
    for number, rows, columns in heat_map_data.list_layer_boxes(result, genes, samples):
        if number not in get_figure_option("clusters", [number]):
            continue
        blocks = itertools.product(rows, columns)
        boxes = [
            [(left, top), (right, top), (right, bottom), (left, bottom)]
            for (top, bottom), (left, right) in blocks
        ]
        for color, line_width in ("white", 2.2), (colour(number), 1.2):
            axes.add_collection(
                PolyCollection(
                    boxes, facecolors="none", edgecolors=color, lw=line_width, clip_on=False
                )
            )
    for axis, draw_line in (genes, axes.axhline), (samples, axes.axvline):
        if axis.labels is not None and not get_fit(result).layers:
            edges = np.flatnonzero(np.diff(axis.labels)) + 1
            for edge in edges if len(edges) < min(len(set(axis.labels)), 30) else []:
                draw_line(int(edge), color="white", lw=1.2)


def _downsample_rows(values: Floats, order: IntArray, max_rows: int) -> Floats:
    """Return the rows in `order`, averaged into at most `max_rows` bins."""
    if len(order) <= max_rows:
        return values[order]
    bins = np.full(len(values), -1)
    bins[order] = np.arange(len(order)) * max_rows // len(order)
    return kernel.compute_cluster_means(values, bins, max_rows)
