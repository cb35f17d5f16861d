"""Draws the annotations of a heat map: cluster bands, dendrograms, factor tracks and legend."""

import itertools
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgb
from matplotlib.patches import Rectangle

from genekin.contract.figure_options import get_figure_option
from genekin.contract.palette import colour, truncate_label
from genekin.report.factors import Track
from genekin.report.style import estimate_label_width
from genekin.runtime.arrays import Floats, IntArray, select_evenly_spaced

_MAX_BAND_PIXELS, _MAX_MERGES = 2800, 2000
_LINE_HEIGHT = 0.135


def draw_band(axes: Axes, codes: IntArray, colors: Sequence[str], *, horizontal: bool) -> None:
    """Draw a strip colored by `codes`. The code -1 is white."""
    palette = np.array([to_rgb(color) for color in (*colors, "white")])
    pixels = palette[select_evenly_spaced(codes, _MAX_BAND_PIXELS)]
    axes.imshow(
        pixels[None] if horizontal else pixels[:, None],
        aspect="auto",
        interpolation="nearest",
        extent=(0, len(codes), 0, 1) if horizontal else (0, 1, len(codes), 0),
    )
    axes.set_axis_off()


def _list_runs(labels: IntArray) -> list[tuple[int, int]]:
    """Return the start and the end index of each run of equal labels."""
    return list(itertools.pairwise([0, *(np.flatnonzero(np.diff(labels)) + 1), len(labels)]))


def _is_name_within_run(name: str, run_length: float) -> bool:
    """Return whether `name` fits along a run of `run_length` inches."""
    return estimate_label_width([name]) <= run_length


def list_cluster_legend_lines(labels: IntArray, band_length: float) -> list[tuple[str, str]]:
    """Return legend lines for the cluster names that fit nowhere in a band of that many inches."""
    names = dict(get_figure_option("cluster_names", {}))
    for start, end in _list_runs(labels):
        run_length = band_length * (end - start) / len(labels)
        if _is_name_within_run(names.get(labels[start], ""), run_length):
            names.pop(labels[start], None)
    lines = [
        (f"{number}: {truncate_label(name, 30)}", colour(number))
        for number, name in sorted(names.items())
        if number in labels
    ]
    return [("cluster", ""), *lines] if lines else []


def draw_clusters(
    axes: Axes, labels: IntArray, band_length: float, *, horizontal: bool = False
) -> None:
    """Draw a band of `band_length` inches. A cluster whose name does not fit has its number."""
    draw_band(axes, labels, [colour(c) for c in range(labels.max() + 1)], horizontal=horizontal)
    for start, end in _list_runs(labels):
        name = get_figure_option("cluster_names", {}).get(labels[start], "")
        is_named = name and _is_name_within_run(name, band_length * (end - start) / len(labels))
        name = name if is_named else str(labels[start])
        rotation = 90 if len(name) > 2 and not horizontal else 0
        if is_named or end - start >= len(labels) / 50 * (len(name) if horizontal else 1):
            x, y = ((start + end) / 2, 0.5) if horizontal else (0.5, (start + end) / 2)
            is_light = np.dot(to_rgb(colour(labels[start])), (0.3, 0.59, 0.11)) > 0.58
            color = "black" if is_light else "white"
            axes.text(
                x,
                y,
                name,
                ha="center",
                va="center_baseline",
                color=color,
                size=7,
                weight="bold",
                rotation=rotation,
                rotation_mode="anchor",
            )


def _compute_node_heights(tree: Floats) -> tuple[Floats, float]:
    """Return the height at which each node is drawn, and the lower limit of the axis."""
    leaf_count, lowest, highest = len(tree) + 1, tree[:, 2].min(), tree[:, 2].max()
    heights = np.concatenate([np.zeros(leaf_count), tree[:, 2]])
    if leaf_count >= 200 and highest / 2 < lowest < highest:
        # Leaves that extended to 0 would fill the plot, so each ends just below its merge.
        leaf_length = 0.03 * (highest - lowest)
        children = tree[:, :2].astype(int)
        for nodes in children.T:
            heights[nodes[nodes < leaf_count]] = tree[nodes < leaf_count, 2] - leaf_length
        # A branch above omitted merges extends to the lowest of them.
        for node, pair in enumerate(children[:-_MAX_MERGES].tolist(), leaf_count):
            heights[node] = min(heights[pair[0]], heights[pair[1]])
        return heights, float(lowest - leaf_length)
    # Branches above omitted merges extend to height 0.
    heights[: max(leaf_count, len(heights) - _MAX_MERGES)] = 0
    return heights, 0.0


def draw_tree(axes: Axes, tree: Floats, leaves: IntArray, *, horizontal: bool = False) -> None:
    leaf_count = len(leaves)
    children = tree[:, :2].astype(int)
    positions = np.empty(2 * leaf_count - 1)
    positions[leaves] = np.arange(leaf_count) + 0.5
    for node, (left, right) in enumerate(children.tolist(), leaf_count):
        positions[node] = (positions[left] + positions[right]) / 2
    heights, min_height = _compute_node_heights(tree)
    (a, b), merge_heights = children[-_MAX_MERGES:].T, tree[-_MAX_MERGES:, 2]
    corners = [
        (heights[a], positions[a]),
        (merge_heights, positions[a]),
        (merge_heights, positions[b]),
        (heights[b], positions[b]),
    ]
    corners.append((merge_heights * np.nan, merge_heights))
    # One path with NaN breaks makes a far smaller vector file than many paths.
    branches = np.transpose(corners, (2, 0, 1))[:, :, :: -1 if horizontal else 1].reshape(-1, 2)
    line_width = 0.8 if leaf_count < 200 else 0.35
    axes.add_collection(LineCollection([branches], colors="#333333", linewidths=line_width))
    max_height = min_height + 1.01 * (merge_heights.max() - min_height) or 1
    if horizontal:
        axes.set(xlim=(0, leaf_count), ylim=(min_height, max_height))
    else:
        axes.set(xlim=(max_height, min_height), ylim=(leaf_count, 0))
    axes.set_axis_off()


def list_legend_lines(tracks: Sequence[Track]) -> list[tuple[str, str]]:
    """Return each line's text and color ("" for a heading). Ordered levels are subsampled."""
    lines = []
    for track in tracks:
        indices = select_evenly_spaced(np.arange(len(track.levels)), 6 if track.ordered else 99)
        lines += [("", ""), (truncate_label(track.name, 16), "")]
        lines += [
            (truncate_label(track.levels[index], 16), track.colors[index]) for index in indices
        ]
    return lines[1:]


def get_legend_height(lines: Sequence[tuple[str, str]]) -> float:
    return _LINE_HEIGHT * len(lines)


def draw_legend(axes: Axes, lines: Sequence[tuple[str, str]], width: float) -> None:
    """Draw `lines` on `axes`, which is `width` inches wide."""
    for index, (text, color) in enumerate(lines):
        if color:
            axes.add_patch(Rectangle((0, index + 0.1), 0.11, 0.8, color=color, lw=0))
        weight = "normal" if color else "bold"
        axes.text(
            0.15 * bool(color), index + 0.5, text, size=7, va="center_baseline", weight=weight
        )
    axes.set(xlim=(0, width), ylim=(len(lines), 0))
    axes.set_axis_off()
