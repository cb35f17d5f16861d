"""Writes a run's figures and its HTML report."""

import base64
import math
import re
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cache, partial
from importlib import resources
from pathlib import Path

import jinja2
import numpy as np
import pandas as pd
import yaml
from markupsafe import Markup, escape

from genekin.clustering.result import Result
from genekin.contract.declarations import Measure
from genekin.data.sample_quality import SampleQuality
from genekin.errors import format_count
from genekin.report import cells, cluster_summaries, figures, heat_map_data, sample_quality, viewer
from genekin.report.figure_writer import EXTENSIONS, FigureWriter, get_image_path
from genekin.storage.redaction import strip_directories
from genekin.storage.result_directory import WORKBOOK, Run

_MAX_LISTED_EXCLUSIONS = 200
_QUALITY_GROUP = "quality"

FailureCapture = Callable[[str], AbstractContextManager[None]]


@cache
def _get_environment() -> jinja2.Environment:
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    environment.filters |= {
        "format_count": format_count,
        "with_code": _mark_code,
        "as_sentence": _to_sentence,
    }
    return environment


def _mark_code(text: str) -> Markup:
    """Escape `text`, and mark the spans between backticks as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))


def _to_sentence(text: str) -> Markup:
    return _mark_code(text[:1].upper() + text[1:])


def render_notebook_summary(results: Mapping[str, Result]) -> str:
    summaries = {
        name: cluster_summaries.summarize_clusters(result, with_sparklines=False)
        for name, result in results.items()
    }
    return (
        _get_environment()
        .get_template("notebook.html")
        .render(results=results, summaries=summaries)
    )


FigureSpecs = Mapping[str, Mapping[str, figures.FigureSpec]]
"""By group and name. A group is the prefix of its files, or `_QUALITY_GROUP`."""


def _get_file_stem(group: str, name: str) -> str:
    return name if group == _QUALITY_GROUP else group + name


def _queue_specs(
    specs: FigureSpecs, directory: Path, capture_failure: FailureCapture, writer: FigureWriter
) -> None:
    for group, group_specs in specs.items():
        for name, spec in group_specs.items():
            stem = _get_file_stem(group, name)
            writer.add_figure(
                directory / stem, spec.render, partial(capture_failure, f"{stem}.png")
            )


def queue_figures(
    run: Run, directory: Path, capture_failure: FailureCapture, writer: FigureWriter
) -> FigureSpecs:
    """Queue the figures of the report in `writer`, and return them for `write_report`."""
    specs = {"": figures.list_run_figures(run)}
    specs |= {
        f"{name}/": figures.list_result_figures(result, name, cells.list_omitted_figures(result))
        for name, result in run.items()
    }
    if run.quality:
        specs[_QUALITY_GROUP] = figures.list_quality_figures(run.quality)
    _queue_specs(specs, directory, capture_failure, writer)
    return specs


def _collect_images(
    specs: FigureSpecs, directory: Path, writer: FigureWriter
) -> dict[str, list[dict[str, str]]]:
    """Finish the queued figures, and return by group what a page embeds of each."""
    widths = writer.finish_figures()

    def embed_image(stem: str, caption: str) -> dict[str, str]:
        paths = {extension: get_image_path(directory / stem, extension) for extension in EXTENSIONS}
        kind = min(paths, key=lambda extension: paths[extension].stat().st_size)
        source = f"data:image/{kind}{'+xml' * (kind == 'svg')};base64,"
        return {
            "file": stem,
            "caption": caption,
            "source": source + base64.b64encode(paths[kind].read_bytes()).decode(),
            "width": f"{110 * widths[directory / stem]:.0f}",
        }

    return {
        group: [
            embed_image(stem, spec.caption)
            for name, spec in group_specs.items()
            if directory / (stem := _get_file_stem(group, name)) in widths
        ]
        for group, group_specs in specs.items()
    }


def _build_quality_variables(
    quality: SampleQuality, images: Mapping[str, object]
) -> dict[str, object]:
    """Return the template variables of the section on sample quality."""
    return {
        "quality": quality,
        "components": sample_quality.describe_components(quality),
        "quality_images": images[_QUALITY_GROUP],
    }


def write_stopped_page(
    quality: SampleQuality, message: str, directory: Path, capture_failure: FailureCapture
) -> None:
    """Write the report of a run that stopped with `message`, after it assessed the samples."""
    specs, writer = {_QUALITY_GROUP: figures.list_quality_figures(quality)}, FigureWriter()
    _queue_specs(specs, directory, capture_failure, writer)
    variables = _build_quality_variables(quality, _collect_images(specs, directory, writer))
    page = _get_environment().get_template("stopped.html").render(variables, message=message)
    (directory / "report.html").write_text(page, "utf-8", newline="\n")


def write_report(
    run: Run,
    output_directory: Path,
    capture_failure: FailureCapture,
    writer: FigureWriter,
    specs: FigureSpecs,
) -> None:
    """Write the figures and report.html. A part that fails inside `capture_failure` is omitted."""
    summaries: dict[str, list[cluster_summaries.ClusterSummary]] = {}
    for name, result in run.items():
        with capture_failure(f"{name}/clusters"):
            summaries[name] = cluster_summaries.summarize_clusters(result)
    first_result, files = next(iter(run.values())), resources.files(__package__)
    has_viewer = math.prod(run.data.shape) <= viewer.MAX_VALUE_COUNT and not any(
        map(cells.list_omitted_figures, run.values())
    )
    heat_map = viewer.build_payload(run) if has_viewer else None
    template = _get_environment().get_template("page.html")
    # Last, since the worker renders during the work above.
    images, quality_variables = _collect_images(specs, output_directory, writer), {}
    if run.quality:
        quality_variables = _build_quality_variables(run.quality, images)
        quality_variables["exclusions"] = run.data.columns.reasons[
            run.quality.samples.retained_indices
        ]
    run = _strip_directories(run)
    page = template.render(
        quality_variables,
        run=run,
        axis=cells.get_row_noun(first_result),
        has_cells=cells.has_cells(first_result),
        input_count=len(first_result.ids),
        measures=figures.list_scored_measures(run),
        format_score=partial(_format_score, run),
        agreements=run.scores[run.scores["validator"] == "compare"].to_dict("records"),
        images=images,
        summaries=summaries,
        limits={
            "summaries": cluster_summaries.MAX_SUMMARIES,
            "exclusions": _MAX_LISTED_EXCLUSIONS,
        },
        heat_map=heat_map,
        script=files.joinpath("viewer.js").read_text("utf-8"),
        workbook=WORKBOOK if (output_directory / WORKBOOK).exists() else None,
        excluded_ids=_list_exclusions(run),
        controls={
            name: heat_map_data.get_subtracted_control(result) for name, result in run.items()
        },
        tables={name: _list_tables(output_directory, name) for name in run},
        config=yaml.safe_dump(run.config, sort_keys=False, allow_unicode=True),
    )
    (output_directory / "report.html").write_text(page, "utf-8", newline="\n")


def _list_exclusions(run: Run) -> dict[str, list[str]]:
    """Return the excluded rows by reason, which names the analyses unless it applies to all."""
    analyses: dict[tuple[str, bytes], list[str]] = {}
    for name, result in run.items():
        for reason in filter(None, dict.fromkeys(result.reasons)):
            indices = np.flatnonzero(result.reasons == reason)
            analyses.setdefault((reason, indices.tobytes()), []).append(name)
    rows = run.data.rows if run.record["axis"] == "genes" else run.data.columns
    return {
        (reason if len(names) == len(run) else f"{', '.join(names)}: {reason}"): list(
            cluster_summaries.label_with_symbols(
                replace(rows, retained_indices=np.frombuffer(indices, np.intp)), "{symbol} ({id})"
            )
        )
        for (reason, indices), names in analyses.items()
    }


def _list_tables(directory: Path, analysis: str) -> list[str]:
    """Return the relative paths of an analysis's tables at its chosen k."""
    patterns = "assignments.tsv", "profiles.tsv", "tables/*.tsv", "validation/*.tsv"
    paths = (path for pattern in patterns for path in sorted((directory / analysis).glob(pattern)))
    return [path.relative_to(directory).as_posix() for path in paths]


def _strip_directories(run: Run) -> Run:
    """Return `run` with file names in place of paths, in its config and its messages."""
    paths = [path for name in run.record["inputs"] for path in (Path(name), run.path / name)]
    messages = {
        key: run.record.get(key) for key in ("warnings", "failures", "decisions", "methods")
    }
    config, messages = strip_directories([run.config, messages], [*paths, run.path / WORKBOOK])
    return replace(run, config=config, record=run.record | messages)


def _format_score(run: Run, name: str, measure: Measure) -> str:
    scores = run.scores
    rows = (
        (scores["analysis"] == name)
        & (scores["k"] == run[name].k)
        & (scores["measure"] == measure.name)
    )
    values: pd.Series[float] = scores.loc[rows, "value"].dropna()
    return "".join(f"{v:,.0f}" if 1e3 <= abs(v) < 1e12 else f"{v:.3g}" for v in values.iloc[:1])
