"""Implements the commands. Each returns its output, which `main` prints as text or as JSON."""

import json
import shlex
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from genekin.cli.console import CommandOutput
from genekin.cli.setting_flags import get_flag_settings
from genekin.clustering.analysis import format_ks
from genekin.clustering.result import Result
from genekin.contract.declarations import PLUGIN_KINDS
from genekin.contract.registry import get_registry
from genekin.errors import format_count
from genekin.inputs.input_checks import DISTANCE_MATRIX_MESSAGE, is_distance_matrix
from genekin.inputs.loader import DataSpec
from genekin.inputs.scale_inference import infer_scale
from genekin.inputs.summary import summarize_dataset
from genekin.pipeline import recipes, runner
from genekin.pipeline.config import Config, apply_override
from genekin.pipeline.yaml_parser import Document
from genekin.runtime import memory, parallel, progress
from genekin.runtime.seeds import DEFAULT_SEED
from genekin.storage.result_directory import REPORT, Run


def execute_run(options: Namespace) -> CommandOutput:
    with configure_execution(options):
        config = Config.load(options.config, options.set).with_report(options.report)
        completed_run = runner.execute_config(
            config, Path(options.out), **_get_execution_options(options)
        )
    return _summarize_run(completed_run)


def execute_auto(options: Namespace) -> CommandOutput:
    section = _build_data_section(options, "gene_sets", "scale", "normalize", "outliers", "swaps")
    scope = {"seed": options.seed, "axis": options.axis}
    with configure_execution(options), recipes.add_step_hint(options.recipe):
        completed_run = recipes.run_recipe(
            section,
            scope,
            Path(options.out),
            options.recipe,
            writes_report=options.report is not False,
            **_get_execution_options(options),
        )
    output = _summarize_run(completed_run)
    decisions = (f"- {decision}" for decision in completed_run.record["decisions"])
    return output._replace(lines=[*decisions, "", *output.lines])


def _get_execution_options(options: Namespace) -> dict[str, Any]:
    return {"client": options.scheduler, "fresh": options.fresh}


def execute_reproduce(options: Namespace) -> CommandOutput:
    from genekin.pipeline import reproduction

    with configure_execution(options):
        comparison = reproduction.reproduce(
            options.directory, overrides=options.set, client=options.scheduler
        )
    return CommandOutput(
        str(comparison).splitlines(),
        {"identical": comparison.identical, **vars(comparison)},
        exit_status=0 if comparison.identical else 1,
    )


def _summarize_run(completed_run: Run) -> CommandOutput:
    lines: list[str] = []
    name_width, record = max(map(len, completed_run)), completed_run.record
    for name, result in completed_run.items():
        if result.verdict and len(completed_run) > 1:
            lines += ["", f"{name}:"] if lines else [f"{name}:"]
        lines += str(result.verdict or "").splitlines()
        clustered = f"{int((result.labels > 0).sum()):,} of {len(result.labels):,} {result.axis}"
        model = f", model {result.model}" if "model" in result.details else ""
        choice = f"k = {result.k}{model} ({result.choice.reason})"
        lines.append(f"{name:{name_width}}  {choice}; {clustered} clustered")
    if reused_count := record["reused_tasks"]:
        lines.append(f"Reused {format_count(reused_count, 'finished task')} of an earlier run.")
    if completed_run.previous_path:
        lines.append(f"The previous result is kept in {completed_run.previous_path}")
    report_path = completed_run.path / REPORT if REPORT in record["files"] else None
    lines.append(f"Report: {report_path}" if report_path else f"Tables: {completed_run.path}")
    json_fields = {
        "directory": completed_run.path,
        "report": report_path,
        "previous_directory": completed_run.previous_path,
        "decisions": record["decisions"],
        "analyses": {name: _summarize_result(result) for name, result in completed_run.items()},
        "scores": completed_run.scores,
        "failures": completed_run.failures,
        "reused_tasks": reused_count,
    }
    errors = [f"{name} failed: {message}" for name, message in completed_run.failures.items()]
    return CommandOutput(lines, json_fields, record["warnings"], errors, 1 if errors else 0)


def _summarize_result(result: Result) -> dict[str, Any]:
    return {
        "algorithm": result.algorithm,
        "axis": result.axis,
        "k": result.k,
        "reason": result.choice.reason,
        "ks": result.ks,
        "sizes": result.sizes,
        "input_count": len(result.labels),
        "clustered_count": (result.labels > 0).sum(),
        "verdict": result.verdict,
    }


def check_run(options: Namespace) -> CommandOutput:
    config = Config.load(options.config, options.set)
    with memory.record_estimates() as stage_totals:
        prepared, required_bytes = runner.prepare_run(config)
    data = prepared.shared
    gene_count, sample_count = (len(data.get_input_axis(axis).ids) for axis in ("genes", "samples"))
    shape = f"{format_count(gene_count, 'gene')} x {format_count(sample_count, 'sample')}"
    lines = [f"{options.config} is valid.", f"Data: {shape} after preprocessing"]
    if components := data.components:
        component_count = format_count(len(components.variances), "component")
        lines[-1] += f", with the {components.reduced_axis} reduced to {component_count}"
    analyses = {}
    for name, analysis in config.analyses.items():
        k = format_ks(analysis.ks) or analysis.k_source
        size = memory.format_bytes(required_bytes[name])
        lines.append(
            f"{name}: {analysis.algorithm.name} on the {analysis.axis}, k = {k}; about {size}"
        )
        analyses[name] = {
            "algorithm": analysis.algorithm.name,
            "axis": analysis.axis,
            "ks": analysis.ks,
            "required_bytes": required_bytes[name],
        }
    peak_bytes = max(stage_totals)
    total_bytes = memory.get_resident_bytes() + memory.get_available_bytes()
    lines.append(
        f"Memory: about {memory.format_bytes(peak_bytes)} in all, "
        f"of {memory.format_bytes(total_bytes)}"
    )
    json_fields = {
        "gene_count": gene_count,
        "sample_count": sample_count,
        "analyses": analyses,
        "peak_bytes": peak_bytes,
        "total_bytes": total_bytes,
    }
    return CommandOutput(lines, json_fields, [*get_registry().load_errors, *prepared.list_notes()])


def _build_data_section(options: Namespace, *extra_keys: str) -> dict[str, Any]:
    keys = "matrix", "samples", "classes", "id", "columns", "transpose", *extra_keys
    keys += "condition", "time", "batch", "subject", "covariate", "control", "ignore"
    section = {key: value for key in keys if (value := getattr(options, key)) is not None}
    section |= get_flag_settings(options)
    if len(options.matrix) == 1:
        section["matrix"] = options.matrix[0]
    for override in options.set:
        apply_override(Document("", section), override)
    return section


def execute_inspect(options: Namespace) -> CommandOutput:
    spec = DataSpec.parse(_build_data_section(options))
    data = spec.load(DEFAULT_SEED)
    assert spec.plugin
    summary = dict(summarize_dataset(data, spec.plugin.name))
    json_fields = {
        "format": spec.plugin.name,
        "gene_count": data.shape[0],
        "sample_count": data.shape[1],
        "samples": data.columns.ids,
        "annotations": data.annotations.columns,
        "conditions": data.conditions,
        "times": data.times,
        "missing_count": np.isnan(data.values).sum() if data.has_missing_values else 0,
        "scale": infer_scale(data),
        "summary": summary,
    }
    warnings = [*data.notes]
    if is_distance_matrix(data):
        warnings.append(f"{data.source} {DISTANCE_MATRIX_MESSAGE}")
    lines = [f"{title + ':':15}{text}" for title, text in summary.items()]
    return CommandOutput(lines, json_fields, warnings)


def execute_plugins(options: Namespace) -> CommandOutput:
    from genekin.cli import plugin_reference

    registry = get_registry()
    lines: list[str] = []
    if options.name is not None:
        plugins, errors = registry.find_by_name(options.name), []
        format_plugin = (
            plugin_reference.format_markdown if options.markdown else plugin_reference.format_text
        )
        lines += (line for plugin in plugins for line in format_plugin(plugin))
    else:
        plugins = [plugin for kind in PLUGIN_KINDS for plugin in registry.list_plugins(kind)]
        errors = registry.name_conflicts
        if options.markdown:
            lines += [*plugin_reference.format_full_reference()][:-1]
        else:
            lines += plugin_reference.format_index()
    # Building every plugin's schema would double the time of the plain list.
    descriptions = list(map(plugin_reference.describe_plugin, plugins)) if options.json else []
    return CommandOutput(
        [part for line in lines for part in line.split("\n")],
        {"plugins": descriptions},
        registry.load_errors,
        errors,
        2 if errors else 0,
    )


def execute_schema(_: Namespace) -> CommandOutput:
    from genekin.pipeline.schema import build_config_schema

    schema, registry = build_config_schema(), get_registry()
    lines = json.dumps(schema, indent=1).splitlines()
    warnings = [*registry.load_errors, *registry.name_conflicts]
    return CommandOutput(lines, schema, warnings, is_json_document=True)


def execute_new_plugin(options: Namespace) -> CommandOutput:
    from genekin.cli import scaffold

    scaffold.write_package(directory := Path(options.name), options.kind)
    module_path = directory / f"genekin_{directory.name}.py"
    lines = [
        f"Wrote the {options.kind} {directory.name}. Its code is in {module_path}.",
        f'Next: cd {shlex.quote(str(directory))} && pip install -e ".[test]" && pytest',
    ]
    json_fields = {"kind": options.kind, "directory": directory, "module": module_path}
    return CommandOutput(lines, json_fields)


@contextmanager
def configure_execution(options: Namespace) -> Iterator[None]:
    """Apply `--threads`, and draw progress bars if stderr is a terminal, unless `--quiet`."""
    tracker = progress.ProgressTracker()
    is_shown = (
        progress.is_stderr_terminal() and progress.is_progress_enabled() and not options.quiet
    )
    with (
        progress.create_terminal_display(tracker, redirects_output=True)
        if is_shown
        else nullcontext(),
        parallel.configure_execution(options.threads, tracker.update_bar),
    ):
        yield
