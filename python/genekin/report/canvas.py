"""Fits a figure into a requested size, or into an existing axes.

A drawing function lays out a whole figure. To draw into an axes it is called twice: first on a
`RecordingFigure` of that axes's size, which yields the position of each panel, and then on a
`RedirectingFigure`, which creates the panels at those positions in the user's figure.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox, TransformedBbox

from genekin.errors import InputError
from genekin.report.style import StyledFigure

_MAX_FIT_ITERATIONS = 6
# In inches.
_PADDING, TITLE_HEIGHT = 0.03, 0.28
_MIN_SCALE = 0.2
# As a fraction of the font size. Closer lines of text overprint each other.
_MIN_LABEL_SPACING = 0.7


class RecordingFigure(StyledFigure):
    """A figure that lists its axes in order of creation, including those that are removed."""

    def __init__(self, **options: Any) -> None:
        self.created_axes: list[Axes] = []
        super().__init__(**options)

    def add_axes(self, *arguments: Any, **options: Any) -> Any:
        self.created_axes.append(axes := super().add_axes(*arguments, **options))
        return axes

    def add_subplot(self, *arguments: Any, **options: Any) -> Any:
        self.created_axes.append(axes := super().add_subplot(*arguments, **options))
        return axes


def freeze_layout(figure: Figure) -> None:
    """Apply the layout engine of `figure`, if it has one, and then disable it."""
    if engine := figure.get_layout_engine():
        engine.execute(figure)
        figure.set_layout_engine("none")


def fit_contents(figure: Figure, top_margin: float) -> None:
    """Shrink the layout until every label is in the figure, and `top_margin` inches are free."""
    _shrink_axes(figure, top_margin)
    if any(map(_has_overlapping_row_labels, figure.axes)):
        raise build_size_error(figure.get_size_inches().tolist())


def _has_overlapping_row_labels(axes: Axes) -> bool:
    labels = [label for label in axes.get_yticklabels() if label.get_text()]
    if not axes.axison or len(labels) < 2:
        return False
    pixels = axes.transData.transform([label.get_position() for label in labels])[:, 1]
    spacing_points = np.median(np.abs(np.diff(pixels))) * 72 / axes.figure.dpi
    return bool(spacing_points < _MIN_LABEL_SPACING * float(labels[0].get_fontsize()))


def _shrink_axes(figure: Figure, top_margin: float) -> None:
    size = figure.get_size_inches()
    lower, upper = _PADDING / size, 1 - np.array([_PADDING, _PADDING + top_margin]) / size
    for iteration in range(_MAX_FIT_ITERATIONS):
        boxes = [box for axes in figure.axes if (box := axes.get_tightbbox())]
        if not boxes:
            return
        start, end = Bbox.union(boxes).transformed(figure.transFigure.inverted()).get_points()
        new_start, new_end = np.maximum(start, lower), np.minimum(end, upper)
        overflow = np.maximum(new_start - start, end - new_end) * size
        if overflow.max() < _PADDING and (iteration or not top_margin):
            return
        if (scale := (new_end - new_start) / (end - start)).min() < _MIN_SCALE:
            break
        for axes in figure.axes:
            corners = axes.get_position(original=True).get_points()
            axes.set_position(Bbox(new_start + (corners - start) * scale))
    if (overflow > 4 * _PADDING).any():
        raise build_size_error(size.tolist())


def build_size_error(size: Sequence[float]) -> InputError:
    return InputError(
        f"the figure's labels do not fit in {size[0]:.1f} x {size[1]:.1f} inches. "
        "Increase `size`, or pass a larger `ax`."
    )


def measure_axes(axes: Axes) -> tuple[float, float]:
    """Return the width and height of `axes` in inches, after its figure's layout engine has run."""
    root_figure: Any = axes.figure.figure
    if engine := root_figure.get_layout_engine():
        engine.execute(root_figure)
    width, height = np.array(axes.bbox.size) / root_figure.dpi
    return float(width), float(height)


class _RelativeLocator:
    """Positions an axes within a frame, wherever a layout engine moves the frame."""

    def __init__(self, frame: Axes, position: Bbox) -> None:
        self._frame, self._position = frame, position
        self.get_subplotspec = frame.get_subplotspec  # required by `tight_layout`

    def __call__(self, axes: Any, _: object) -> Any:
        transform = self._frame.transAxes - axes.figure.transSubfigure
        return TransformedBbox(self._position, transform)


def _copy_tick_label_visibility(source: Axes, target: Axes) -> None:
    """Show the tick labels that `source` shows, since `subplots` hides them by grid position."""
    for source_axis, target_axis in (source.xaxis, target.xaxis), (source.yaxis, target.yaxis):
        target_axis.set_tick_params(label1On=source_axis.majorTicks[0].label1.get_visible())


class RedirectingFigure(Figure):
    """A figure whose first panel is `target`, and whose other panels share its original area."""

    def __init__(self, target: Axes, layout: RecordingFigure) -> None:
        self._target = target
        self._recorded_axes = layout.created_axes
        self.panels: list[Axes] = []
        self.frame = target
        """The axes that covers the whole area. It is `target` if there is only one panel."""
        if len(layout.created_axes) > 1 or layout.legends:
            parent, spec = target.figure, target.get_subplotspec()
            self.frame = (
                parent.add_subplot(spec) if spec else parent.add_axes(target.get_position().bounds)
            )
            self.frame.set_axis_off()
        super().__init__(figsize=tuple(layout.get_size_inches()))

    def add_axes(self, *_: Any, **options: Any) -> Any:
        axes = self.frame.inset_axes((0, 0, 1, 1)) if self.panels else self._target
        for name in "sharex", "sharey":
            if (shared := options.pop(name, None)) is not None:
                getattr(axes, name)(shared)
        axes.set(**options)
        self.panels.append(axes)
        return axes

    add_subplot = add_axes

    def colorbar(self, mappable: Any, cax: Any = None, ax: Any = None, **options: Any) -> Any:  # type: ignore[override]
        for name in "shrink", "aspect", "pad", "fraction":  # the recorded position reflects them
            options.pop(name, None)
        return self._target.figure.colorbar(mappable, cax or self.add_axes(), **options)

    def legend(self, *arguments: Any, **options: Any) -> Any:
        if not arguments and "handles" not in options:
            entries = [axes.get_legend_handles_labels() for axes in self.panels]
            arguments = tuple([item for e in entries for item in e[part]] for part in (0, 1))
        options["loc"] = str(options.get("loc", "upper right")).removeprefix("outside ")
        return self.frame.legend(*arguments, **options)

    def text(self, x: float, y: float, s: str, fontdict: Any = None, **options: Any) -> Any:
        options["transform"] = self.frame.transAxes
        return self.frame.text(x, y, s, fontdict, **options)

    def apply_layout(self, original_position: Bbox) -> None:
        """Move the panels to their recorded positions, once the drawing function has returned."""
        if self.frame is self._target:
            self._target.set_position(original_position)
            self._target.set_in_layout(True)
            return
        for axes, recorded in zip(self.panels, self._recorded_axes, strict=True):
            if axes.figure is not None:
                position = recorded.get_position(original=True)
                _copy_tick_label_visibility(recorded, axes)
                axes.set_axes_locator(locator := _RelativeLocator(self.frame, position))
                axes.set_position(locator(axes, None))
                axes.set_in_layout(False)
