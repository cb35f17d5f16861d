"""Lists the settings, inputs and software versions in which two results or two runs differ."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

import pandas as pd

from genekin.clustering.comparison import SETTING_COLUMNS
from genekin.clustering.result import Result, get_fitted_analysis
from genekin.runtime.serialization import compute_digest
from genekin.storage.result_directory import Run

Difference = tuple[str, Any, Any]
"""A dotted key, and its value on each side; `None` where a side lacks it."""

_CHECKSUM_DIGITS = 8


@dataclass(frozen=True)
class _InputFile:
    """A file that equals any other with the same content, whatever their paths."""

    checksum: str
    name: str = field(compare=False)

    def __str__(self) -> str:
        return f"{self.name} (sha256 {self.checksum.removeprefix('sha256:')[:_CHECKSUM_DIGITS]})"


def diff_results(first: Result, second: Result) -> pd.DataFrame:
    """Return the differences in the seed, the axis, the data, the steps and the analysis."""
    return _build_table(_describe_result(first), _describe_result(second))


def diff_runs(first: Run, second: Run, pairs: Sequence[tuple[str, str]]) -> pd.DataFrame:
    """Return the differences in the configs and the software, for the analyses in `pairs`."""
    trees = []
    for side, run in enumerate((first, second)):
        config = _replace_paths(run.config, run.record.get("inputs", {}))
        analyses = {"/".join(dict.fromkeys(pair)): config["cluster"][pair[side]] for pair in pairs}
        for settings in config, *analyses.values():
            for section in "preprocess", "validate":
                if isinstance(settings.get(section), list):
                    settings[section] = _index_steps(settings[section])
        trees.append(config | {"cluster": analyses, "report": config.get("report", True)})
    plugin_names = [
        {(p["kind"], p["name"]) for p in run.record["plugins"]} for run in (first, second)
    ]
    for tree, run in zip(trees, (first, second), strict=True):
        tree["versions"] = _describe_versions(run.record, plugin_names[0] & plugin_names[1])
    return _build_table(*trees)


def _describe_result(result: Result) -> dict[str, Any]:
    data = result.data
    return {
        "seed": get_fitted_analysis(result).seed,
        "axis": result.axis,
        "data": {
            "source": data.source,
            "genes": data.shape[0],
            "samples": data.shape[1],
            "values": f"checksum {compute_digest(data.storage)[:_CHECKSUM_DIGITS]}",
        },
        "preprocess": _index_steps([{step.name: step.settings} for step in data.steps]),
        **result.settings,
    }


def _describe_versions(record: Mapping[str, Any], shared_plugins: set[Any]) -> dict[str, Any]:
    versions = {"genekin": record["genekin"], "result_format": record["format"]}
    # The thread count never changes a result.
    versions |= {name: value for name, value in record["machine"].items() if name != "threads"}
    for plugin in record["plugins"]:
        if (plugin["kind"], plugin["name"]) in shared_plugins:
            code = f" (code {plugin['code'][:_CHECKSUM_DIGITS]})" if plugin.get("code") else ""
            versions[plugin["package"]] = f"{plugin['version']}{code}"
    return versions


def _replace_paths(value: Any, checksums: Mapping[str, str]) -> Any:
    if isinstance(value, Mapping):
        return {key: _replace_paths(item, checksums) for key, item in value.items()}
    if isinstance(value, list):
        return [_replace_paths(item, checksums) for item in value]
    if isinstance(value, str) and checksums.get(value):
        return _InputFile(checksums[value], PurePosixPath(value).name)
    return value


class _Steps(dict[str, Any]):
    """The settings of a list of steps or validators, by name. A repeated name gets a number."""


def _index_steps(entries: Sequence[Any]) -> _Steps:
    steps, names = _Steps(), []
    for entry in entries:
        step: Mapping[str, Any] = entry if isinstance(entry, Mapping) else {entry: {}}
        ((name, settings),) = step.items()
        names.append(name)
        steps[f"{name}#{names.count(name)}" if name in steps else name] = settings
    return steps


def _build_table(first: Mapping[str, Any], second: Mapping[str, Any]) -> pd.DataFrame:
    rows = [
        (key, _format_value(left), _format_value(right))
        for key, left, right in _diff_values("", first, second)
    ]
    return pd.DataFrame(rows, columns=SETTING_COLUMNS, dtype=object)


def _diff_values(key: str, first: Any, second: Any) -> Iterator[Difference]:
    if not isinstance(first, Mapping) or not isinstance(second, Mapping):
        if _normalize_value(first) != _normalize_value(second):
            yield key, first, second
        return
    names = list({**first, **second})
    if isinstance(first, _Steps) and list(first) != list(second):
        yield key, list(first), list(second)
    # The settings of a step or an algorithm that only one side has are no further difference.
    if isinstance(first, _Steps) or any(
        first.get(tag) != second.get(tag) for tag in ("algorithm", "design", "format")
    ):
        tags = "algorithm", "design", "format", "matrix", "simulate", "preprocess"
        names = [name for name in names if name in tags or (name in first and name in second)]
    for name in names:
        yield from _diff_values(f"{key}.{name}".lstrip("."), first.get(name), second.get(name))


def _normalize_value(value: Any) -> Any:
    """Equate what a stored and an in-memory result, or two formats, spell differently."""
    if isinstance(value, list | tuple):
        return [_normalize_value(item) for item in value] or None
    return value.name if hasattr(value, "is_file") else value


def _format_value(value: Any) -> Any:
    if isinstance(value, _Steps):
        return list(value)
    if isinstance(value, Mapping):
        return {key: _format_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_format_value(item) for item in value]
    return str(value) if isinstance(value, _InputFile) else value
