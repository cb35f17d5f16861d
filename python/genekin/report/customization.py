"""Draws a figure with the user's options."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from genekin.clustering.result import Result, get_fit, get_fitted_analysis
from genekin.contract.figure_options import (
    FigureContext,
    FigureOptions,
    resolve_genes,
    use_figure_context,
)
from genekin.errors import InputError, format_list, format_unknown_name
from genekin.report import canvas, gene_labels
from genekin.report.factors import list_factors
from genekin.report.heat_map import MAX_REQUESTED_LEVELS, find_factor
from genekin.report.style import DEFAULT_SIZE, apply_style

_COMMON_OPTIONS = {"size", "title"}


def draw_with_options(
    name: str,
    draw: Callable[[Figure], None],
    result: Result,
    options: FigureOptions,
    target: Axes | None,
) -> Figure:
    """Call `draw` with `options`, on a new figure or on `target`, and return that figure."""
    if target is not None:
        if not isinstance(target, Axes):
            raise InputError(f"ax must be one matplotlib Axes, got {type(target).__name__}")
        if options.size:
            raise InputError("pass either `size` or `ax`: the size of `ax` is the figure's size")
        options = options.model_copy(update={"size": canvas.measure_axes(target)})
    _validate_clusters(result, options)
    _validate_levels(result, options)
    matrix = get_fitted_analysis(result).matrix
    genes = matrix.rows if result.axis == "genes" else matrix.columns
    context = FigureContext(options, resolve_genes(genes, options))
    with apply_style():
        figure = canvas.RecordingFigure(figsize=DEFAULT_SIZE)
        with use_figure_context(context):
            draw(figure)
        if len(figure.get_children()) == 1:
            raise InputError(f"the figure {name!r} is empty for this result")
        _reject_unused_options(name, context)
        is_single_panel = len(figure.created_axes) == 1 and not figure.legends
        if target is None or not is_single_panel:
            _finish_layout(figure, context)
        if target is None:
            return figure
        if is_single_panel:
            # The panel fills `target`, and its labels are outside it, as for any matplotlib plot.
            margins = figure.get_size_inches() * np.subtract(1, figure.axes[0].get_position().size)
            options = options.model_copy(update={"size": tuple(margins + options.size)})
        _draw_into_axes(draw, target, figure, replace(context, options=options, labels=[]))
    return target.figure.figure


def _finish_layout(figure: Figure, context: FigureContext) -> None:
    options = context.options
    title_height = canvas.TITLE_HEIGHT if options.title else 0
    if options.size or options.title:
        width, height = figure.get_size_inches()
        figure.set_size_inches(options.size or (width, height + title_height))
    if options.size or options.title or context.labels:
        canvas.freeze_layout(figure)
    if options.size or options.title:
        # A drawing function that reads `title` has reserved the space for it.
        canvas.fit_contents(figure, 0 if "title" in context.used_options else title_height)
    _draw_title_and_labels(figure, figure.get_figheight(), context)


def _draw_title_and_labels(figure: Figure, height: float, context: FigureContext) -> None:
    if title := context.options.title:
        figure.text(0.5, 1 - 0.06 / height, title, ha="center", va="top", size=10)
    for labels in context.labels:
        gene_labels.draw_labels(labels)


def _draw_into_axes(
    draw: Callable[[Figure], None],
    target: Axes,
    layout: canvas.RecordingFigure,
    context: FigureContext,
) -> None:
    position = target.get_position(original=True)
    target.spines[["top", "right"]].set_visible(False)
    figure = canvas.RedirectingFigure(target, layout)
    with use_figure_context(context):
        draw(figure)
    figure.apply_layout(position)
    if figure.frame is target and context.options.title:
        target.set_title(context.options.title, size=10)
        context = replace(context, options=context.options.model_copy(update={"title": None}))
    _draw_title_and_labels(figure, layout.get_figheight(), context)


def _validate_clusters(result: Result, options: FigureOptions) -> None:
    fit = get_fit(result)
    sizes = [len(layer.rows) for layer in fit.layers] or result.sizes.tolist()
    sizes = [int(np.count_nonzero(fit.labels < 0)), *sizes]
    valid = format_list((number for number, size in enumerate(sizes) if size), 30)
    for option in "clusters", "cluster_names", "colors":
        for number in getattr(options, option) or ():
            if number >= len(sizes) or (option == "clusters" and not sizes[number]):
                state = "does not exist" if number >= len(sizes) else "is empty"
                raise InputError(
                    f"{option}: cluster {number} {state} at k = {result.k}. Choose from: {valid}."
                )


def _validate_levels(result: Result, options: FigureOptions) -> None:
    if not options.annotation_colors:
        return
    samples = result.data.columns
    factors = [
        *list_factors(samples, MAX_REQUESTED_LEVELS),
        *(find_factor(samples, n) for n in options.annotations or ()),
    ]
    levels = [level for factor in factors for level in factor.levels]
    levels = list(dict.fromkeys([*samples.fields.get("condition", ()), *levels]))
    for level in options.annotation_colors:
        if level not in levels:
            raise InputError(f"annotation_colors: {format_unknown_name('level', level, levels)}")


def _reject_unused_options(name: str, context: FigureContext) -> None:
    supported = context.used_options | _COMMON_OPTIONS
    for option, value in context.options:
        if value is not None and option not in supported:
            names = ", ".join(key for key in FigureOptions.model_fields if key in supported)
            raise InputError(
                f"`{option}` does not apply to the figure {name!r} of this result. "
                f"It takes: {names}."
            )
