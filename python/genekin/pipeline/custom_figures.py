"""Parses the `figures` section of a config, and writes its files."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal, cast

from pydantic import BeforeValidator, Field

from genekin.contract.figure_options import FigureOptions
from genekin.contract.settings import attribute_errors_to, parse_settings
from genekin.errors import InputError, format_unknown_name
from genekin.pipeline.run_log import RunLog
from genekin.storage.result_directory import Run

FIGURE_DIRECTORY = "figures"


class FigureSettings(FigureOptions):
    """An entry of a config's `figures`."""

    plot: str = "heat_map"
    """The kind of figure: the `name` of `gk.plot`."""
    analysis: str | None = None
    """The analysis to draw. It is required for an analysis's figure if there are several."""
    k: int | None = Field(None, ge=1)
    """One of the analysis's fitted values of k. By default, the selected one."""
    formats: Annotated[
        tuple[Literal["svg", "pdf", "png"], ...],
        BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
    ] = Field(("svg", "pdf", "png"), min_length=1)
    """The file formats. Text stays editable in SVG and PDF."""
    dpi: int = Field(300, ge=50, le=1200)
    """The resolution of the PNG, and of dense layers in a vector file."""


def parse_figure(entry: object, analysis_names: Sequence[str]) -> FigureSettings:
    settings = parse_settings(FigureSettings, entry)
    with attribute_errors_to("analysis"):
        if settings.analysis not in (None, *analysis_names):
            raise InputError(format_unknown_name("analysis", settings.analysis, analysis_names))
        needs_result = settings.plot in ("heat_map", "profiles") or any(
            value is not None for value in (settings.k, settings.genes, settings.clusters)
        )
        if settings.analysis is None and needs_result and len(analysis_names) > 1:
            raise InputError(f"this setting is required. Choose from: {', '.join(analysis_names)}.")
    return settings


def write_figures(
    figures: Mapping[str, FigureSettings], run: Run, directory: Path, log: RunLog
) -> None:
    """Write each figure to `figures/` in `directory`, and record any failure in `log`."""
    from genekin.report.figures import plot  # deferred, since they import matplotlib
    from genekin.report.style import StyledFigure

    for name, settings in figures.items():
        with log.record_failure(f"{FIGURE_DIRECTORY}/{name}"):
            if settings.analysis not in (None, *run):
                raise InputError(f"its analysis {settings.analysis} failed")
            result = run[settings.analysis or next(iter(run))]
            result = result if settings.k is None else result.at(settings.k)
            options = {key: getattr(settings, key) for key in FigureOptions.model_fields}
            source = result if settings.analysis or settings.k else run
            figure = cast(StyledFigure, plot(source, settings.plot, **options))
            contents = {name: figure.to_bytes(name, settings.dpi) for name in settings.formats}
            (directory / FIGURE_DIRECTORY).mkdir(exist_ok=True)
            for extension, content in contents.items():
                (directory / FIGURE_DIRECTORY / f"{name}.{extension}").write_bytes(content)
