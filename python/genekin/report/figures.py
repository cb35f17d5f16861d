"""Lists the figures of a result or a run, and provides `plot`."""

import inspect
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from genekin.clustering.comparison import VERSUS
from genekin.clustering.result import Result, get_fit, get_fitted_analysis
from genekin.contract.declarations import Algorithm, DrawFunction, Measure, Tables, Validator
from genekin.contract.figure_options import FigureOptions
from genekin.contract.invocation import invoke_plugin
from genekin.contract.registry import get_registry
from genekin.contract.settings import parse_settings
from genekin.data.sample_quality import SampleQuality
from genekin.errors import InputError, format_unknown_name
from genekin.report import (
    comparison,
    embedding,
    heat_map,
    pairwise,
    profiles,
    sample_quality,
    score_curves,
)
from genekin.report.customization import draw_with_options
from genekin.report.style import DEFAULT_SIZE, StyledFigure, apply_style
from genekin.storage.result_directory import Run


@dataclass(frozen=True)
class FigureSpec:
    """A caption, and the function that draws its figure."""

    caption: str
    draw: Callable[[Figure], None]

    def render(self) -> StyledFigure | None:
        """Draw the figure, and return it, or None if it is empty."""
        with apply_style():
            self.draw(figure := StyledFigure(figsize=DEFAULT_SIZE))
        return figure if len(figure.get_children()) > 1 else None


def plot(
    source: Result | Run, name: str = "heat_map", *, ax: Axes | None = None, **options: Any
) -> Figure:
    """Draw one of the report's figures.

    Parameters
    ----------
    source : Result or Run
        The result or run to draw. A run of one analysis also has that analysis's figures.
    name : str, default "heat_map"
        For a result: `heat_map`, `profiles`, or the file name of another figure without its
        extension, such as `enrichment_terms` after validation. For a run: a measure, which is
        drawn against k, or `sample_depths`, `sample_correlations` or `sample_components`.
    ax : matplotlib.axes.Axes, optional
        An existing axes to draw into. A figure of several panels divides its area.
    **options
        `genes` (the ids or symbols to label), `clusters` (the numbers to show, in order),
        `cluster_names`, `annotations` (factors of the sample sheet), `colors` (by cluster),
        `annotation_colors` (by level), `colormap`, `limits`, `size` (in inches), `title`,
        `x_label` and `value_label`. docs/figures.md lists which figure takes which.

    Returns
    -------
    matplotlib.figure.Figure
        The figure, to display in a notebook, to modify, or to save with `savefig`.

    Raises
    ------
    InputError
        If `source` has another type, `name`, a gene or a cluster is unknown, an option is invalid
        or does not apply to the figure, or the figure is empty.

    Examples
    --------
    >>> import genekin as gk
    >>> result = gk.cluster([[0, 1, 2], [0, 1, 3], [5, 1, 0], [6, 1, 0]], "kmeans", k=2)
    >>> len(gk.plot(result, "profiles").axes)
    2
    >>> gk.plot(result, clusters=[2], size=(4, 3)).get_size_inches().tolist()
    [4.0, 3.0]
    """
    if not isinstance(source, Result | Run):
        raise InputError(f"source must be a Result or a Run, got {type(source).__name__}")
    specs = list_run_figures(source) if isinstance(source, Run) else list_result_figures(source)
    if isinstance(source, Run) and source.quality:
        specs |= list_quality_figures(source.quality)
    if isinstance(source, Run) and len(source) == 1:
        specs |= list_result_figures(next(iter(source.values())))
    if name not in specs:
        message = format_unknown_name("figure", name, specs)
        if isinstance(source, Run) and len(source) > 1:
            message += (
                f" For a figure of one analysis, pass its result: run[{next(iter(source))!r}]."
            )
        raise InputError(message)
    result = source if isinstance(source, Result) else next(iter(source.values()))
    return draw_with_options(
        name, specs[name].draw, result, parse_settings(FigureOptions, options), ax
    )


def list_result_plugins(result: Result) -> list[Algorithm | Validator]:
    """Return the installed plugins that produced the tables of `result`."""
    fitted = get_fitted_analysis(result)
    validators = dict.fromkeys([*fitted.validators, *fitted.cache.validators])
    plugin_keys = [(Algorithm, result.algorithm), *((Validator, name) for name in validators)]
    return [
        get_registry().get(kind, name)
        for kind, name in plugin_keys
        if name in get_registry().list_names(kind)
    ]


def build_plugin_tables(result: Result) -> Tables:
    fitted = get_fitted_analysis(result)
    return Tables(result.tables | fitted.cache.tables, fitted.matrix, result.k, get_fit(result))


def list_result_figures(
    result: Result, analysis_name: str = "", omitted_names: Collection[str] = ()
) -> dict[str, FigureSpec]:
    """Return the figures of `result` by file name, without the built-in `omitted_names`."""

    def draw_with_plugin(plugin: Algorithm | Validator, draw: DrawFunction, figure: Figure) -> None:
        with invoke_plugin(plugin):
            draw(build_plugin_tables(result), figure)

    modules = {"heat_map": heat_map, "profiles": profiles}
    modules |= {} if get_fit(result).posterior is None else {"pairwise": pairwise}
    specs = {
        n: FigureSpec(m.build_caption(result), partial(m.draw_figure, result))
        for n, m in modules.items()
        if n not in omitted_names
    }
    if embedding.has_embedding(result):
        specs["embedding"] = FigureSpec(
            embedding.build_cluster_caption(result), partial(embedding.draw_clusters, result)
        )
        specs["embedding_annotations"] = FigureSpec(
            embedding.ANNOTATION_CAPTION, partial(embedding.draw_annotations, result)
        )
    for plugin in list_result_plugins(result):
        for title, draw in plugin.figures.items():
            caption = (
                inspect.isfunction(draw) and inspect.getdoc(draw)
            ) or f"{plugin.name}: {title}"
            specs[f"{plugin.name}_{title}"] = FigureSpec(
                caption, partial(draw_with_plugin, plugin, draw)
            )
    for name, table in get_fitted_analysis(result).tables.items():
        if name.startswith(VERSUS):
            names = analysis_name or result.algorithm, name.removeprefix(VERSUS)
            specs[name] = FigureSpec(
                comparison.CAPTION, partial(comparison.draw_overlaps, table, *names)
            )
    return specs


def list_quality_figures(quality: SampleQuality) -> dict[str, FigureSpec]:
    """Return the figures on sample quality, by file name."""
    module = sample_quality
    parts = {
        "sample_depths": (module.describe_depths(quality), module.draw_depths),
        "sample_correlations": (module.describe_correlations(quality), module.draw_correlations),
        "sample_components": (module.COMPONENTS_CAPTION, module.draw_components),
    }
    return {name: FigureSpec(text, partial(draw, quality)) for name, (text, draw) in parts.items()}


def list_scored_measures(run: Run) -> list[Measure]:
    """Return the measures that have at least one score in `run`."""
    scored = set(run.scores.dropna()["measure"])
    plugins = [plugin for result in run.values() for plugin in list_result_plugins(result)]
    return list({m.name: m for p in plugins for m in p.measures if m.name in scored}.values())


def list_run_figures(run: Run) -> dict[str, FigureSpec]:
    """Return a score curve for each measure, by file name."""
    return {
        m.name: FigureSpec(score_curves.build_caption(m), partial(score_curves.draw_figure, run, m))
        for m in list_scored_measures(run)
    }
