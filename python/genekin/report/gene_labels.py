"""Places gene labels in a column, with leader lines and without overlaps."""

import numpy as np

from genekin.contract.figure_options import GeneLabels
from genekin.errors import InputError
from genekin.runtime.arrays import Floats, IntArray

# In points, except the line spacing, which is relative to the font size.
_FONT_SIZE, _MIN_FONT_SIZE, _LINE_SPACING = 7.0, 5.0, 1.25
_LEADER_LENGTH, _INNER_PADDING = 20.0, 4.0
LABEL_HEIGHT = _FONT_SIZE * _LINE_SPACING / 72
"""In inches."""


def estimate_column_width(texts: list[str]) -> float:
    """Return the inches that `texts` and their leader lines need to the right of an axes."""
    from matplotlib.font_manager import FontProperties
    from matplotlib.textpath import text_to_path

    font = FontProperties(size=_FONT_SIZE, style="italic")
    widths = [text_to_path.get_text_width_height_descent(text, font, False)[0] for text in texts]
    return float(max(widths) + _LEADER_LENGTH + 3) / 72 if texts else 0


def spread_positions(targets: Floats, spacing: float, length: float) -> Floats:
    """Return the least-squares positions in [0, `length`] that are `spacing` apart.

    `targets` is sorted. After subtracting the cumulative spacing this is an isotonic regression,
    which pooling adjacent violators solves.
    """
    offsets = spacing * np.arange(len(targets))
    blocks: list[tuple[float, int]] = []
    for value in (targets - offsets).tolist():
        total, count = value, 1
        while blocks and blocks[-1][0] / blocks[-1][1] > total / count:
            previous_total, previous_count = blocks.pop()
            total, count = total + previous_total, count + previous_count
        blocks.append((total, count))
    means = np.repeat([total / count for total, count in blocks], [count for _, count in blocks])
    positions: Floats = np.clip(means, spacing / 2, length - spacing / 2 - offsets[-1]) + offsets
    return positions


def draw_labels(labels: GeneLabels) -> None:
    """Draw `labels`. The axes must have its final size and limits."""
    axes = labels.axes
    axes.autoscale_view()
    points = (axes.transData - axes.transAxes).transform(np.column_stack([labels.x, labels.y]))
    is_right = np.ones(len(points), bool) if labels.position == "right" else points[:, 0] >= 0.5
    for is_right_column in False, True:
        if len(indices := np.flatnonzero(is_right == is_right_column)):
            _draw_column(labels, indices, points[indices], is_right=is_right_column)


def _draw_column(labels: GeneLabels, indices: IntArray, points: Floats, *, is_right: bool) -> None:
    """Draw the labels `indices`, whose `points` are in fractions of the axes."""
    axes, is_outside = labels.axes, labels.position == "right"
    width, height = np.array(axes.bbox.size) * 72 / axes.figure.dpi
    font_size = min(_FONT_SIZE, height / len(indices) / _LINE_SPACING)
    if font_size < _MIN_FONT_SIZE:
        required_height = len(indices) * _MIN_FONT_SIZE * _LINE_SPACING / 72
        raise InputError(
            f"genes: {len(indices)} labels need a panel of {required_height:.1f} inches in height, "
            f"but it has {height / 72:.1f}. Label fewer genes, or increase `size`."
        )
    order = np.argsort(points[:, 1], kind="stable")
    positions = spread_positions(points[order, 1] * height, font_size * _LINE_SPACING, height)
    padding = _INNER_PADDING / width
    x = 1 + _LEADER_LENGTH / width if is_outside else 1 - padding if is_right else padding
    is_left_aligned = is_outside or not is_right
    for index, position in zip(indices[order].tolist(), positions.tolist(), strict=True):
        axes.annotate(
            labels.texts[index],
            (labels.x[index], labels.y[index]),
            (x, position / height),
            textcoords="axes fraction",
            ha="left" if is_left_aligned else "right",
            va="center",
            size=font_size,
            style="italic",
            parse_math=False,
            annotation_clip=False,
            arrowprops={
                "arrowstyle": "-",
                "color": "#555555",
                "lw": 0.4,
                "linestyle": labels.line_style,
                "relpos": (0 if is_outside or is_right else 1, 0.5),
                "patchA": None,
                "shrinkA": 1.5,
                "shrinkB": 0,
            },
        )
    if not is_outside:
        x_values, y_values = labels.x[indices], labels.y[indices]
        axes.scatter(x_values, y_values, 12, facecolors="none", edgecolors="black", lw=0.6)
