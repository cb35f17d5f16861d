"""Parses and validates a config, and reports all errors with their file, line and key."""

import copy
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import Field

from genekin.clustering.analysis import Analysis
from genekin.clustering.validation import Validation
from genekin.contract.metrics import is_precomputed
from genekin.contract.settings import (
    CommandLineValue,
    ErrorCollector,
    Settings,
    SettingsError,
    attribute_errors_to,
    dump_settings,
    format_key_path,
    parse_settings,
    resolve_input_file,
    split_keys,
)
from genekin.data.dataset import Axis
from genekin.data.source import Source
from genekin.errors import InputError, format_unknown_name
from genekin.inputs.loader import DataSpec
from genekin.inputs.preprocessing import Preprocessing
from genekin.pipeline.custom_figures import FIGURE_DIRECTORY, FigureSettings, parse_figure
from genekin.pipeline.yaml_parser import Document, parse_yaml
from genekin.runtime.seeds import DEFAULT_SEED
from genekin.storage.exports import Formats, parse_formats
from genekin.storage.previous_results import get_input_base_directory
from genekin.storage.result_directory import CONFIG

T = TypeVar("T")

BENCHMARK_SECTION = "datasets"
"""The section that only the config of a benchmark has."""
_SECTIONS = ("data", "preprocess", "cluster", "validate", "compare", "export", "report", "figures")
# Columns of clusters.tsv, and the device names that Windows rejects as directory names.
_RESERVED_NAMES = re.compile(
    r"id|note|con|prn|aux|nul|(com|lpt)\d|.*\.(tsv|json|yaml|html|png|svg|npy|npz|xlsx)"
)


class Scope(Settings):
    """The settings that all analyses of a run share."""

    seed: Annotated[int, Field(ge=0)] = DEFAULT_SEED
    """The seed of all random numbers."""
    axis: Axis = "genes"
    """The axis to cluster. For h5ad, 10x and Matrix Market files, the default is `samples`."""

    @property
    def is_axis_specified(self) -> bool:
        return "axis" in self.model_fields_set

    def with_default_axis(self, axis: Axis) -> "Scope":
        """Return this scope with `axis`, unless the user specified one."""
        if self.is_axis_specified:
            return self
        return Scope.model_construct(_fields_set=self.model_fields_set, seed=self.seed, axis=axis)


class OutputSettings(Settings):
    """The settings that select the files of a result directory."""

    report: bool = True
    """Whether to write the report, its figures and the workbook, besides the tables."""


@dataclass(frozen=True)
class Config:
    """A validated config, with its plugins resolved."""

    scope: Scope
    data: DataSpec
    steps: Sequence[Preprocessing]
    analyses: Mapping[str, Analysis]
    validations: Sequence[Validation]
    pairs: Sequence[tuple[str, str]]
    """The analyses to compare."""
    formats: Formats
    document: Document
    steps_by_analysis: Mapping[str, Sequence[Preprocessing]]
    """For each analysis with its own `preprocess`: the steps that replace `steps` for it."""
    writes_report: bool = True
    figures: Mapping[str, FigureSettings] = field(default_factory=dict)

    @property
    def has_precomputed_metric(self) -> bool:
        """Whether any analysis reads the input as a matrix of distances."""
        return any(is_precomputed(analysis.metric) for analysis in self.analyses.values())

    def with_report(self, report: bool | None) -> Self:
        """Return this config with its `report` overridden, unless `report` is None."""
        if report is None:
            return self
        return replace(self, writes_report=parse_report_setting(report))

    @classmethod
    def load(
        cls,
        source: "str | os.PathLike[str] | Mapping[str, Any]",
        overrides: Sequence[str] = (),
        directory: Path = Path(),
        name: str = "the config",
    ) -> Self:
        """Load a YAML file, or a mapping whose paths are relative to `directory`."""
        document, directory = load_document(source, overrides, directory, name)
        if is_benchmark(document):
            raise InputError(
                f"{document.name} has the section `{BENCHMARK_SECTION}`, so it is a benchmark. "
                "Run it with `genekin benchmark` or `gk.benchmark`."
            )
        with add_source_locations(document):
            return cls._parse(document, directory)

    @classmethod
    def _parse(cls, document: Document, directory: Path) -> Self:
        def parse_step(entry: object) -> Preprocessing:
            return Preprocessing.parse(entry, directory)

        sections, scope_keys = split_keys(document.value, _SECTIONS)
        errors, scope = ErrorCollector(), Scope()
        with errors.capture_errors():
            scope = parse_settings(Scope, scope_keys, extra_keys=_SECTIONS)
        with errors.capture_errors("data"):
            data = DataSpec.parse(sections.get("data"), directory)
            scope = scope.with_default_axis(data.default_axis)
        steps = parse_entries(sections, "preprocess", parse_step, errors)
        analyses: dict[str, Analysis] = {}
        steps_by_analysis: dict[str, list[Preprocessing]] = {}
        raw_analyses = sections.get("cluster")
        with errors.capture_errors("cluster"):
            if (
                not isinstance(raw_analyses, Mapping)
                or not raw_analyses
                or isinstance(raw_analyses.get("algorithm"), str)
            ):
                raise InputError(
                    "expected analyses under names of your choice, such as "
                    "`my_kmeans: {algorithm: kmeans, k: 5}`"
                )
            for index, (name, raw_analysis) in enumerate(raw_analyses.items()):
                with errors.capture_errors("cluster", name):
                    check_analysis_name(name, list(raw_analyses)[:index])
                    mapping = raw_analysis if isinstance(raw_analysis, Mapping) else {}
                    section, settings = split_keys(mapping, ["preprocess"])
                    if section.get("preprocess") is not None:
                        steps_by_analysis[name] = parse_entries(
                            section, "preprocess", parse_step, errors, ("cluster", name)
                        )
                    analyses[name] = Analysis.parse(settings, scope.axis, scope.seed, directory)
                    if analyses[name].parent_name and name in steps_by_analysis:
                        raise InputError(
                            "an analysis with `of` uses its parent's data. Remove its `preprocess`."
                        )
                    if (parent_name := analyses[name].parent_name) and parent_name not in list(
                        raw_analyses
                    )[:index]:
                        with attribute_errors_to("of"):
                            raise InputError(
                                format_unknown_name(
                                    "earlier analysis", parent_name, list(raw_analyses)[:index]
                                )
                            )
        with errors.capture_errors("compare"):
            pairs = _parse_pairs(sections.get("compare"), list(raw_analyses) if analyses else [])
        validations = parse_entries(
            sections, "validate", lambda e: Validation.parse(e, directory), errors
        )
        names = [validation.plugin.name for validation in validations]
        with errors.capture_errors("validate"):
            if duplicates := [name for name in names if names.count(name) > 1]:
                raise InputError(f"{duplicates[0]} is listed twice. Keep one.")
        with errors.capture_errors("export"):
            formats = parse_formats(sections.get("export"))
        with errors.capture_errors():
            writes_report = parse_report_setting(sections.get("report"))
        analysis_names = list(raw_analyses) if isinstance(raw_analyses, Mapping) else []
        figures = _parse_figures(sections.get("figures"), analysis_names, errors)
        errors.raise_if_any()
        return cls(
            scope,
            data,
            steps,
            analyses,
            validations,
            pairs,
            formats,
            document,
            steps_by_analysis,
            writes_report,
            figures,
        )

    def dump(self, directory: Path) -> tuple[dict[str, Any], list[Path]]:
        """Return the config with all defaults and paths relative to `directory`, and its inputs."""
        files: list[Path] = []

        def dump_analysis(name: str) -> dict[str, Any]:
            settings = self.analyses[name].dump(directory, files)
            if name in self.steps_by_analysis:
                settings["preprocess"] = dump_entries(
                    self.steps_by_analysis[name], directory, files
                )
            return settings

        resolved = {
            **dump_settings(self.scope, directory),
            "data": self.data.dump(directory, files),
            "preprocess": dump_entries(self.steps, directory, files),
            "cluster": {name: dump_analysis(name) for name in self.analyses},
            "validate": dump_entries(self.validations, directory, files),
            **({"compare": [list(pair) for pair in self.pairs]} if self.pairs else {}),
            "export": self.formats if isinstance(self.formats, str) else list(self.formats),
            **({} if self.writes_report else {"report": False}),
        }
        if self.figures:
            resolved["figures"] = {
                name: settings.model_dump(mode="json", exclude_none=True)
                for name, settings in self.figures.items()
            }
        return resolved, list(dict.fromkeys(files))


def parse_report_setting(value: object) -> bool:
    return value is None or parse_settings(OutputSettings, {"report": value}).report


def load_document(
    source: "str | os.PathLike[str] | Mapping[str, Any]",
    overrides: Sequence[str] = (),
    directory: Path = Path(),
    name: str = "the config",
) -> tuple[Document, Path]:
    """Return a config's document with `overrides` applied, and the base directory of its paths."""
    if isinstance(source, Mapping):
        document = Document(name, copy.deepcopy(dict(source)) if overrides else dict(source))
    else:
        if isinstance(source, str | os.PathLike) and os.path.isfile(Path(source) / CONFIG):  # noqa: PTH113 - Path's raises on a long name
            raise InputError(f"{source} is a directory. Pass its config: {Path(source) / CONFIG}")
        path = resolve_input_file(source)
        document = parse_yaml(Source(path).text(), str(source))
        directory = get_input_base_directory(path.parent)
        document.path = path
    if not isinstance(document.value, Mapping):
        raise InputError(
            f"{document.name} is not a config: it needs the sections `data` and `cluster`"
        )
    for override in overrides:
        apply_override(document, override)
    return document, directory


def is_benchmark(document: Document) -> bool:
    return BENCHMARK_SECTION in (str(key).casefold() for key in document.value)


@contextmanager
def add_source_locations(document: Document) -> Iterator[None]:
    """Prefix each error of a `SettingsError` with its file, line and key."""
    try:
        yield
    except SettingsError as error:
        lines = []
        for key, message in sorted(
            error.errors, key=lambda entry: document.find_line(entry[0]) or 0
        ):
            line = document.find_line(key)
            location = {None: document.name, 0: "--set"}.get(line, f"{document.name}, line {line}")
            lines.append(": ".join(filter(None, [location, format_key_path(key), message])))
        raise InputError("\n".join(lines)) from None


def dump_entries(
    items: Sequence[Preprocessing] | Sequence[Validation], directory: Path, files: list[Path]
) -> list[Any]:
    """Return `items` as a config's list, and append their input files to `files`."""
    entries = [(item.plugin.name, dump_settings(item.settings, directory, files)) for item in items]
    return [{name: settings} if settings else name for name, settings in entries]


def parse_entries(
    sections: Mapping[str, Any],
    name: str,
    parse_entry: Callable[[object], T],
    errors: ErrorCollector,
    parent_key: tuple[str, ...] = (),
) -> list[T]:
    """Parse each entry of the section `name`, and collect the failures in `errors`."""
    entries = sections.get(name) or []
    if isinstance(entries, Mapping):
        entries = [{key: value} for key, value in entries.items()]
    parsed = []
    for index, entry in enumerate(entries if isinstance(entries, list | tuple) else [entries]):
        with errors.capture_errors(*parent_key, name, index):
            parsed.append(parse_entry(entry))
    return parsed


def _parse_figures(
    section: object, analysis_names: list[str], errors: ErrorCollector
) -> dict[str, FigureSettings]:
    """Parse the `figures` section, and collect the failures in `errors`."""
    figures: dict[str, FigureSettings] = {}
    with errors.capture_errors("figures"):
        if section and not isinstance(section, Mapping):
            raise InputError(
                "expected figures under file names of your choice, such as "
                "`figure_1: {plot: heat_map, clusters: [1, 2]}`"
            )
        if section and FIGURE_DIRECTORY in (str(name).casefold() for name in analysis_names):
            raise InputError(f"an analysis has the name {FIGURE_DIRECTORY!r}. Rename it.")
        for name, entry in section.items() if isinstance(section, Mapping) else ():
            with errors.capture_errors("figures", name):
                check_analysis_name(name, list(figures))
                figures[name] = parse_figure(entry, analysis_names)
    return figures


def _parse_pairs(section: object, names: list[str]) -> list[tuple[str, str]]:
    """Parse the `compare` section: two analysis names, or a list of such pairs."""
    if not section:
        return []
    entries: Any = section
    pairs = (
        [entries]
        if not isinstance(entries, list | tuple) or isinstance(entries[0], str)
        else entries
    )
    for pair in pairs:
        if not isinstance(pair, list | tuple) or len(pair) != 2:
            raise InputError(f"expected two analyses, as in [kmeans, tree], not {pair!r}")
        for name in pair:
            if name not in names:
                raise InputError(format_unknown_name("analysis", name, names))
    return list(dict.fromkeys((first, second) for first, second in pairs))


def check_analysis_name(name: object, previous_names: Sequence[object]) -> None:
    """Reject an analysis name that is invalid as a directory name or a column name."""
    if not isinstance(name, str) or not re.fullmatch(r"\w([\w .+-]{0,58}[\w+-])?", name):
        raise InputError(
            f"{name!r} is not a valid directory name. Use up to 60 letters, digits, spaces and "
            "_ . + -, and start with a letter or a digit."
        )
    if _RESERVED_NAMES.fullmatch(name.casefold()):
        raise InputError(f"the name {name!r} is reserved in the result directory. Choose another.")
    if conflicts := [other for other in previous_names if str(other).casefold() == name.casefold()]:
        raise InputError(
            f"{name!r} differs from {conflicts[0]!r} only in letter case. Choose another."
        )


def parse_command_line_value(text: str, flag: str) -> Any:
    """Parse a list, a mapping or null as YAML, and leave any other value as text."""
    is_structured = text[:1] in ("[", "{") or text in ("", "null")
    return parse_yaml(text, flag).value if is_structured else CommandLineValue(text)


def apply_override(document: Document, override: str) -> None:
    """Apply `a.b.c=VALUE` to `document`. In a list, a key selects a step or a validator by name."""
    path, equals, text = override.partition("=")
    if not equals or not path:
        raise InputError(f"--set {override}: expected KEY=VALUE, such as data.matrix=counts.tsv")
    value = parse_command_line_value(text, f"--set {path}")
    *parents, last = path.strip().split(".")
    node, key = document.value, ()
    for part in parents:
        node, part, key = _resolve_key(node, part, key, override)
        if not isinstance(node.get(part), dict | list):
            node[part] = {}
        node = node[part]
    node, last, key = _resolve_key(node, last, key, override)
    node[last] = value
    document.lines = {k: line for k, line in document.lines.items() if k[: len(key)] != key}
    document.lines[key] = 0


def _resolve_key(
    node: Any, part: str, key: tuple[Any, ...], override: str
) -> tuple[dict[str, Any], str, tuple[Any, ...]]:
    """Return the mapping that contains the key `part`, its spelling there, and its key path."""
    if isinstance(node, list):
        for index, entry in enumerate(node):
            entry = {entry: None} if isinstance(entry, str) else entry
            if isinstance(entry, dict) and part.casefold() in map(str.casefold, entry):
                node[index] = entry
                return _resolve_key(entry, part, (*key, index), override)
        raise InputError(f"--set {override}: {format_key_path(key)} does not list {part!r}")
    spelling = next((name for name in node if name.casefold() == part.casefold()), part)
    return node, spelling, (*key, part.casefold())
