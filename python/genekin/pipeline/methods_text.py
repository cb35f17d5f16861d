"""Generates the methods paragraph of a run, for use in a paper."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from genekin.contract.declarations import Plugin
from genekin.contract.settings import Settings
from genekin.data.dataset import Dataset
from genekin.errors import format_count
from genekin.pipeline.config import Config
from genekin.storage.result_directory import Run

_MAX_VALUE_LENGTH = 60


def build_paragraph(config: Config, run: Run) -> str:
    """Return the description of the run's data, steps, analyses and validators."""
    data, record = run.data, run.record
    sizes = [
        format_count(data.get_input_axis("genes").size, "gene"),
        format_count(data.get_input_axis("samples").size, "sample"),
    ]
    tool = f"genekin {record['genekin']} (seed {record['seed']})"
    sentences = [f"A matrix of {' and '.join(sizes)} was analyzed with {tool}."]
    sentences += _describe_design(run)
    if config.steps:
        steps = _join_with_and(
            [_describe_plugin(step.plugin, step.settings) for step in config.steps]
        )
        sentences.append(f"It was prepared by {steps}, which left {_describe_shape(data)}.")
    if exclusions := run.quality.describe_exclusions(data.columns) if run.quality else "":
        sentences.append(exclusions)
    for name, result in run.items():
        method = result.algorithm  # for a saved result whose plugin is not installed
        if analysis := config.analyses.get(name):
            method = _describe_plugin(analysis.algorithm, analysis.settings)
        prefix = f"In the analysis {name}, the" if len(run) > 1 else "The"
        if steps_of_analysis := config.steps_by_analysis.get(name):
            steps = _join_with_and(
                [_describe_plugin(step.plugin, step.settings) for step in steps_of_analysis]
            )
            sentences.append(
                f"For the analysis {name}, the matrix was instead prepared by {steps}."
            )
        sentences.append(f"{prefix} {result.axis} were clustered by {method}.")
        if verdict := result.verdict:
            checks = _join_with_and(
                [f"{check.name} = {check.value:.3g}" for check in verdict.checks]
            )
            summary = verdict.summary.removesuffix(exclusions).rstrip()
            conclusion = summary[0].lower() + summary[1:-1]
            sentences.append(f"The outcome was: {conclusion}{f' ({checks})' * bool(checks)}.")
            sentences += [remark for remark in verdict.remarks if remark.startswith("k = ")]
        else:
            k_range = f" of {result.ks[0]} to {result.ks[-1]} tried" * (len(result.ks) > 1)
            groups = format_count(result.k, "layer" if result.layers else "cluster")
            sentences.append(f"This gave {groups}{k_range} ({result.choice.reason}).")
    if config.validations:
        validators = _join_with_and(
            [
                _describe_plugin(validation.plugin, validation.settings)
                for validation in config.validations
            ]
        )
        sentences.append(f"The clusters were assessed by {validators}.")
    return " ".join(sentences)


def _describe_shape(data: Dataset) -> str:
    nouns = {"genes": "gene", "samples": "column"}
    if data.components:
        nouns[data.components.reduced_axis] = "component"
    return " and ".join(map(format_count, data.shape, nouns.values()))


def _describe_design(run: Run) -> list[str]:
    """Return a sentence on the numbers of levels of the design's factors, if there are any."""
    fields = run.data.columns.fields
    nouns = {"condition": "conditions", "time": "times", "batch": "batches", "subject": "subjects"}
    counts = {noun: len(set(fields.get(role, ()))) for role, noun in nouns.items()}
    factors = [f"{count:,} {noun}" for noun, count in counts.items() if count > 1]
    return [f"The samples cover {_join_with_and(factors)}."] if factors else []


def _describe_plugin(plugin: Plugin, settings: Settings) -> str:
    """Return the plugin's title, followed by its settings and its citations by author and year."""
    citations = plugin.get_citations(settings)
    sources = (citation.split(", ")[: _count_author_parts(citation)] for citation in citations)
    details = [", ".join(_describe_settings(settings)), *(", ".join(parts) for parts in sources)]
    details_text = "; ".join(filter(None, details))
    return (plugin.title or plugin.name) + f" ({details_text})" * bool(details_text)


def _count_author_parts(citation: str) -> int:
    """Return the number of comma-separated parts of `citation` up to and including the year."""
    parts = citation.split(", ")
    return next((index for index, part in enumerate(parts, 1) if part[-4:].isdigit()), len(parts))


def _describe_settings(settings: Settings) -> Iterator[str]:
    """Yield the non-default settings and those that select a variant, omitting long values."""
    for name, value in settings:
        is_changed = value != type(settings).model_fields[name].default
        if isinstance(value, dict):
            value = value.get("algorithm")
        if value is not None and (is_changed or name in ("method", "metric", "linkage", "form")):
            parts = value if isinstance(value, tuple) else [value]
            text = ", ".join(
                p.name if isinstance(p, Path) else str(p).removesuffix(".0") for p in parts
            )
            if len(text) < _MAX_VALUE_LENGTH:
                yield f"{name.replace('_', ' ')} {text}"


def _join_with_and(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))
