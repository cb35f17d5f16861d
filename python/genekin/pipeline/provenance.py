"""Collects the plugins, citations and machine details for a run's record."""

import platform
from collections.abc import Sequence
from dataclasses import replace
from importlib import metadata
from typing import Any

import numpy as np
import pandas as pd

from genekin import kernel
from genekin.clustering.task_runner import DependencyChecksums
from genekin.contract.declarations import Metric, Plugin
from genekin.contract.registry import get_registry
from genekin.data.dataset import Dataset
from genekin.inputs.preprocessing import Preprocessing
from genekin.pipeline.config import Config
from genekin.runtime import parallel
from genekin.storage.result_directory import Run


def collect_provenance(config: Config, versions: DependencyChecksums) -> dict[str, Any]:
    environment = describe_environment([plugin for plugin, _ in _list_calls(config)], versions)
    return environment | {"citations": list_citations(config)}


def list_citations(config: Config) -> list[str]:
    """Return the distinct references that apply to the plugins and settings of `config`."""
    calls = _list_calls(config)
    citations = (text for plugin, settings in calls for text in plugin.get_citations(settings))
    return list(dict.fromkeys(citations))


def resolve_step_settings(config: Config, run: Run) -> Config:
    """Return `config` with the settings that each step's `resolve` derived from the data."""

    def resolve_steps(steps: Sequence[Preprocessing], data: Dataset) -> list[Preprocessing]:
        resolved_steps = list(steps)
        # The data may have been preprocessed before the run, so the last records are the config's.
        for index, record in zip(reversed(range(len(steps))), reversed(data.steps), strict=False):
            step = steps[index]
            if step.plugin.resolve and record.name == step.plugin.name:
                values = {
                    key: record.settings[key] for key, value in step.settings if value is None
                }
                resolved_steps[index] = replace(
                    step, settings=step.settings.model_copy(update=values)
                )
        return resolved_steps

    steps_by_analysis = {
        name: resolve_steps(steps, run[name].data) if name in run else steps
        for name, steps in config.steps_by_analysis.items()
    }
    steps = resolve_steps(config.steps, run.data)
    return replace(config, steps=steps, steps_by_analysis=steps_by_analysis)


def _list_calls(config: Config) -> list[tuple[Plugin, object]]:
    sources = config.data.template, config.data
    calls: list[tuple[Plugin, object]] = [(s.plugin, s.settings) for s in sources if s and s.plugin]
    calls += [(step.plugin, step.settings) for step in config.steps]
    for name, analysis in config.analyses.items():
        calls += [(step.plugin, step.settings) for step in config.steps_by_analysis.get(name, ())]
        calls.append((analysis.algorithm, analysis.settings))
        calls += [(get_registry().get(Metric, analysis.metric), None)] if analysis.metric else []
    calls += [(validation.plugin, validation.settings) for validation in config.validations]
    return calls


def describe_environment(
    plugins: Sequence[Plugin], versions: DependencyChecksums
) -> dict[str, Any]:
    """Return the versions and citations of `plugins`, and the details of this machine."""
    origins = {plugin: get_registry().get_origin(plugin) for plugin in plugins}
    return {
        "plugins": [
            {
                "kind": plugin.kind,
                "name": plugin.name,
                "package": origin.package,
                "version": origin.version,
                "code": versions((plugin.kind, plugin.name)),
            }
            for plugin, origin in origins.items()
        ],
        "citations": list(
            dict.fromkeys(citation for plugin in origins for citation in plugin.cite)
        ),
        "machine": {
            "instruction_set": kernel.get_instruction_set(),
            "threads": parallel.get_thread_count(),
            "system": f"{platform.system()} {platform.machine()}",
            "python": platform.python_version(),
            "numpy": np.__version__,
            "pandas": pd.__version__,
            "scipy": metadata.version("scipy"),
        },
    }
