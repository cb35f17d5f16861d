"""Draws clustered samples in two dimensions, colored by cluster and by annotation."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke

from genekin import kernel
from genekin.clustering.result import Result, get_fit, get_fitted_analysis
from genekin.contract.figure_options import get_figure_option
from genekin.contract.palette import CLUSTER_COLORS, NO_CLUSTER_COLOR, colour, truncate_label
from genekin.data.dataset import Matrix
from genekin.report.cells import get_row_noun
from genekin.report.factors import Track, list_factors
from genekin.report.heat_map import apply_level_colors, find_factor
from genekin.report.style import estimate_label_width
from genekin.runtime import parallel, seeds
from genekin.runtime.arrays import Floats, IntArray

_MAX_INPUT_POINTS, _MAX_COMPUTED_POINTS, _MIN_POINTS_PER_CLUSTER = 30_000, 6000, 30
# The subsample is reduced further if it would have more values than this.
_MAX_VALUE_COUNT = 20_000_000
_MAX_VECTOR_POINTS, _MAX_LABEL_COUNT = 1000, 60
_MAX_PANEL_COUNT, _MAX_LEVEL_COUNT, _MAX_LEGEND_LEVELS = 4, 60, 14
_COMPONENT_COUNT, _NEIGHBOR_COUNT = 50, 12
# The graph layout replaces two components if it has enough points, and if in the components a
# smaller fraction of the points than this has its nearest neighbor in its own cluster.
_MIN_LAYOUT_POINTS, _MIN_PURITY = 200, 0.95
# Below this fraction, a legend replaces the labels at the centers of the clusters.
_MIN_REGION_PURITY = 0.7
_PREFERRED_EMBEDDINGS = ("umap", "tsne")


class Embedding(NamedTuple):
    """The coordinates of the drawn samples, which are in random order."""

    row_indices: IntArray
    """The indices in the clustered matrix."""
    points: Floats
    axis_labels: tuple[str, str]


def has_embedding(result: Result) -> bool:
    """Return whether `result` is a partition of samples that can be drawn in two dimensions."""
    fitted = get_fitted_analysis(result)
    if result.axis != "samples" or fitted.is_precomputed or get_fit(result).layers:
        return False
    return min(fitted.matrix.shape) >= 2


def get_embedding(result: Result) -> Embedding:
    """Return the input's own embedding, or else a computed one. It is cached for each k."""
    fitted, key = get_fitted_analysis(result), f"embedding_{result.k}"
    if key not in fitted.derived:
        with parallel.configure_execution(fitted.threads):
            fitted.derived[key] = _select_input_embedding(result) or _compute_embedding(result)
    embedding: Embedding = fitted.derived[key]
    return embedding


def _sample_rows(result: Result, max_count: int) -> IntArray:
    """Return a random subsample in random order, with more rows of any small cluster."""
    labels = get_fit(result).labels + 1
    rng = seeds.create_generator(get_fitted_analysis(result).seed, "embedding")
    order = rng.permutation(len(labels))
    if len(order) <= max_count:
        return order
    by_cluster, sizes = np.argsort(labels[order], kind="stable"), np.bincount(labels)
    ranks = np.empty_like(order)
    ranks[by_cluster] = np.arange(len(order)) - np.repeat(sizes.cumsum() - sizes, sizes)
    min_count = min(_MIN_POINTS_PER_CLUSTER, max_count // len(sizes))
    return order[(np.arange(len(order)) < max_count) | (ranks < min_count)]


def _select_input_embedding(result: Result) -> Embedding | None:
    def rank_name(name: str) -> list[bool]:
        return [word not in name.casefold() for word in _PREFERRED_EMBEDDINGS]

    embeddings = get_fitted_analysis(result).matrix.rows.embeddings
    for name in sorted(embeddings, key=rank_name):
        rows = _sample_rows(result, _MAX_INPUT_POINTS)
        rows = rows[np.isfinite(embeddings[name][rows]).all(axis=1)]
        if len(rows):
            label = truncate_label(name.removeprefix("X_"))
            axis_labels = f"{label} 1", f"{label} 2"
            return Embedding(rows, embeddings[name][rows], axis_labels)
    return None


def _get_max_computed_points(matrix: Matrix) -> int:
    return int(np.clip(_MAX_VALUE_COUNT // matrix.shape[1], 500, _MAX_COMPUTED_POINTS))


def _compute_embedding(result: Result) -> Embedding:
    matrix = get_fitted_analysis(result).matrix
    rows = _sample_rows(result, _get_max_computed_points(matrix))
    values = matrix.take(rows).values
    if matrix.shape[1] == 2 and not np.isnan(values).any():
        first_name, second_name = map(truncate_label, matrix.columns.display_names)
        return Embedding(rows, values, (first_name, second_name))
    scores = _compute_component_scores(values)
    points = np.ascontiguousarray(scores[:, :2])
    is_layout_possible = len(rows) >= _MIN_LAYOUT_POINTS and points.any()
    if is_layout_possible and _compute_purity(points, get_fit(result).labels[rows]) < _MIN_PURITY:
        neighbors = kernel.find_neighbors(scores, _NEIGHBOR_COUNT).indices
        points = kernel.compute_layout(neighbors, points * (5 / points[:, 0].std()), 100)
        return Embedding(rows, points, ("layout 1", "layout 2"))
    return Embedding(rows, points, ("PC1", "PC2"))


def _compute_component_scores(values: Floats) -> Floats:
    """Return the leading principal components' scores. A missing value is its column's mean."""
    centered = np.nan_to_num(values - kernel.compute_column_means(values), copy=False)
    centered /= np.abs(centered).max() or 1
    if min(centered.shape) > 10 * _COMPONENT_COUNT:
        # A randomized range finder (Halko, Martinsson and Tropp 2011) suffices for a figure.
        basis = np.random.default_rng(0).normal(size=(centered.shape[1], _COMPONENT_COUNT))
        for _ in range(3):
            basis = np.linalg.qr(centered.T @ (centered @ basis))[0]
        centered = centered @ basis
    if centered.shape[0] < centered.shape[1]:
        variances, vectors = np.linalg.eigh(centered @ centered.T)
        scores = vectors * np.sqrt(variances.clip(0))
    else:
        scores = centered @ np.linalg.eigh(centered.T @ centered)[1]
    scores = scores[:, ::-1][:, :_COMPONENT_COUNT]
    signs = np.sign(scores[np.abs(scores).argmax(axis=0), range(scores.shape[1])])
    return np.ascontiguousarray(scores * signs)


def build_cluster_caption(result: Result) -> str:
    """Return the caption of `draw_clusters`, without computing the embedding."""
    matrix = get_fitted_analysis(result).matrix
    input_embedding = _select_input_embedding(result)
    sentences = [f"The {get_row_noun(result)}, colored by cluster"]
    if input_embedding:
        sentences[0] += ", in the input's own embedding"
    elif matrix.shape[0] >= _MIN_LAYOUT_POINTS and matrix.shape[1] > 2:
        sentences.append(
            "Where two principal components would superimpose the clusters, the axes are a layout "
            "of the nearest-neighbor graph, like UMAP: it is computed without the clusters, and "
            "its distances between separate groups carry no information"
        )
    max_count = _MAX_INPUT_POINTS if input_embedding else _get_max_computed_points(matrix)
    if matrix.shape[0] > max_count:
        sentences.append(f"About {max_count:,} of the {matrix.shape[0]:,} are drawn, at random")
    return ". ".join(sentences) + "."


ANNOTATION_CAPTION = "The same points, colored by the sample sheet. Gray has no value."


def draw_clusters(result: Result, figure: Figure) -> None:
    embedding = get_embedding(result)
    labels = get_fit(result).labels[embedding.row_indices]
    if clusters := get_figure_option("clusters"):
        labels = np.where(np.isin(labels + 1, clusters), labels, -1)
    side = 4.5 if len(labels) < _MIN_LAYOUT_POINTS else 6
    figure.set_size_inches(side, side)
    axes = figure.add_axes((0.06, 0.06, 0.92, 0.92))
    numbers = range(1, labels.max() + 2)
    _draw_points(axes, embedding, labels, list(map(colour, numbers)))
    names = [get_figure_option("cluster_names", {}).get(number, str(number)) for number in numbers]
    if len(names) > len(CLUSTER_COLORS) or not _are_intermixed(embedding.points, labels):
        _label_centers(axes, embedding.points, labels, names, font_size=9)
        return
    codes = np.unique(labels[labels >= 0])
    legend_names = [names[code] for code in codes]
    width = side + 0.4 + estimate_label_width(legend_names)
    figure.set_size_inches(width, side)
    axes.set_position((0.06 * side / width, 0.06, 0.92 * side / width, 0.92))
    _draw_legend(axes, legend_names, [colour(code + 1) for code in codes])


def _are_intermixed(points: Floats, labels: IntArray) -> bool:
    """Return whether the clusters lack regions of their own, as cell types in a tissue may."""
    points, labels = points[labels >= 0], labels[labels >= 0]
    return (
        len(labels) >= _MIN_LAYOUT_POINTS and _compute_purity(points, labels) < _MIN_REGION_PURITY
    )


def _compute_purity(points: Floats, labels: IntArray) -> float:
    """Return the fraction of the points whose nearest neighbor has the same label."""
    return float(np.mean(labels[kernel.find_neighbors(points, 1).indices[:, 0]] == labels))


def draw_annotations(result: Result, figure: Figure) -> None:
    """Draw a panel for each of the first factors. Without factors, `figure` stays empty."""
    embedding = get_embedding(result)
    samples = get_fitted_analysis(result).matrix.rows.take(embedding.row_indices)
    if (headings := get_figure_option("annotations")) is None:
        factors = list_factors(samples, _MAX_LEVEL_COUNT)[:_MAX_PANEL_COUNT]
    else:
        factors = [find_factor(samples, heading) for heading in headings]
    if not factors:
        return
    side = 5.5 if len(factors) == 1 and len(embedding.points) >= _MIN_LAYOUT_POINTS else 3.9
    names = [truncate_label(level, 20) for factor in factors for level in factor.levels]
    panel_width, panel_height = side + 0.75 + estimate_label_width(names), side + 0.55
    column_count, row_count = min(len(factors), 2), (len(factors) + 1) // 2
    width, height = column_count * panel_width, row_count * panel_height
    figure.set_size_inches(width, height)
    for index, factor in enumerate(factors):
        left, top = index % 2 * panel_width + 0.3, index // 2 * panel_height + 0.3
        box = left / width, 1 - (top + side) / height, side / width, side / height
        _draw_factor(figure.add_axes(box), embedding, factor)


def _draw_factor(axes: Axes, embedding: Embedding, factor: Track) -> None:
    axes.set_title(truncate_label(factor.name, 40), fontsize=9)
    names, colors = [truncate_label(level, 20) for level in factor.levels], factor.colors
    if len(names) > _MAX_LEGEND_LEVELS and not factor.ordered:
        colors = [CLUSTER_COLORS[index % len(CLUSTER_COLORS)] for index in range(len(names))]
        _label_centers(axes, embedding.points, factor.codes, names, font_size=6.5)
    colors = apply_level_colors(factor._replace(colors=colors)).colors
    _draw_points(axes, embedding, factor.codes, colors)
    if len(names) <= len(CLUSTER_COLORS):
        _draw_legend(axes, names, colors)


def _draw_legend(axes: Axes, names: Sequence[str], colors: Sequence[str]) -> None:
    handles = [Line2D([], [], color=color, marker="o", ms=5, ls="") for color in colors]
    axes.legend(
        handles,
        names,
        loc="upper left",
        bbox_to_anchor=(1, 1),
        frameon=False,
        fontsize=7,
        handletextpad=0,
        borderaxespad=0,
        borderpad=0,
        labelspacing=0.25,
    )


def _draw_points(axes: Axes, embedding: Embedding, codes: IntArray, colors: Sequence[str]) -> None:
    """Draw the points in the colors of their `codes`. The code -1 is gray."""
    point_count = len(codes)
    axes.scatter(
        embedding.points[:, 0],
        embedding.points[:, 1],
        s=np.clip(20_000 / point_count, 1.2, 40),
        c=to_rgba_array([*colors, NO_CLUSTER_COLOR])[codes],
        linewidths=0,
        rasterized=point_count > _MAX_VECTOR_POINTS,
    )
    axes.set(xticks=[], yticks=[], xlabel=embedding.axis_labels[0], ylabel=embedding.axis_labels[1])


def _label_centers(
    axes: Axes, points: Floats, codes: IntArray, names: Sequence[str], font_size: float
) -> None:
    """Write the name of each of the largest groups at its member nearest to its median."""
    sizes = np.bincount(codes + 1)[1:]
    for code in np.argsort(-sizes, kind="stable")[: min(np.count_nonzero(sizes), _MAX_LABEL_COUNT)]:
        members = points[codes == code]
        center = members[np.abs(members - np.median(members, axis=0)).sum(axis=1).argmin()]
        axes.annotate(
            names[code],
            center,
            # Among few points, a label must not hide one.
            (0, 8 if len(points) < _MIN_LAYOUT_POINTS else 0),
            textcoords="offset points",
            ha="center",
            va="center",
            size=font_size,
            weight="bold",
            path_effects=[withStroke(linewidth=2, foreground="white")],
        )
