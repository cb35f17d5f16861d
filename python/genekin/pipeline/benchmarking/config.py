"""Parses and validates a benchmark config."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator

from genekin.clustering.analysis import Analysis
from genekin.clustering.validation import Validation
from genekin.contract.declarations import Measure, Recipe
from genekin.contract.registry import get_registry
from genekin.contract.settings import (
    ErrorCollector,
    Settings,
    attribute_errors_to,
    dump_settings,
    parse_settings,
    split_keys,
)
from genekin.data.dataset import Axis, Dataset
from genekin.errors import InputError, format_unknown_name
from genekin.inputs.loader import DataSpec, is_file_reference
from genekin.inputs.preprocessing import Preprocessing
from genekin.pipeline.benchmarking.expansion import expand_grid, expand_pattern
from genekin.pipeline.config import (
    BENCHMARK_SECTION,
    add_source_locations,
    dump_entries,
    is_benchmark,
    load_document,
    parse_entries,
)
from genekin.pipeline.recipes import DEFAULT_RECIPE
from genekin.pipeline.yaml_parser import Document
from genekin.runtime.seeds import DEFAULT_SEED

AGREEMENT_MEASURES = (
    Measure("adjusted_rand", "highest", "adjusted Rand index"),
    Measure("ami", "highest", "adjusted mutual information"),
    Measure("nmi", "highest", "normalized mutual information"),
    Measure("rand", "highest", "Rand index"),
    Measure("jaccard", "highest", "Jaccard index"),
)
MAX_FIT_COUNT = 1_000_000
_MAX_SEED_COUNT = 10_000
_SECTIONS = (BENCHMARK_SECTION, "preprocess", "cluster", "validate")


class BenchmarkSettings(Settings):
    """The settings that all fits of a benchmark share."""

    seeds: tuple[Annotated[int, Field(ge=0)], ...] = Field((DEFAULT_SEED,), min_length=1)
    """A list, or a range such as 1..3. Each seeds the fits and the simulations."""
    axis: Axis | None = None
    """The axis to cluster. By default, the one that has the known classes."""
    rank_by: str = AGREEMENT_MEASURES[0].name
    """The measure that ranks the analyses."""
    unassigned: Literal["singletons", "one_cluster"] = "singletons"
    """How the agreement measures count the rows that are in no cluster."""
    groups: re.Pattern[str] | None = None
    """A regular expression. Data sets whose names have the same match count as one in a ranking."""
    timeout: Annotated[float, Field(gt=0)] | None = None
    """The maximum seconds of wall-clock time for one fit, with its preprocessing and validators."""
    report: bool = True
    """Whether to write report.html."""

    @field_validator("seeds", mode="before")
    @classmethod
    def _parse_seeds(cls, seeds: object) -> object:
        if isinstance(seeds, str) and (match := re.fullmatch(r"(\d{1,18})\.\.(\d{1,18})", seeds)):
            seeds = range(int(match[1]), int(match[2]) + 1)
        if isinstance(seeds, range) and not 0 < len(seeds) <= _MAX_SEED_COUNT:
            raise ValueError(f"expected an ascending range of at most {_MAX_SEED_COUNT:,} seeds")
        if str(seeds) == "1":
            return [1]
        if str(seeds).isdecimal():
            raise ValueError(f"write 1..{seeds} for {seeds} seeds, or [{seeds}] for that one seed")
        if isinstance(seeds, str):
            raise ValueError(f"expected a list, or a range such as 1..3, not {seeds!r}")
        return seeds

    @field_validator("seeds")
    @classmethod
    def _remove_duplicate_seeds(cls, seeds: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(dict.fromkeys(seeds))


class DatasetOptions(Settings):
    """The keys that an entry of `datasets` has besides those of a run's `data`."""

    axis: Axis | None = None
    """The axis to cluster in this data set."""
    group: str | None = None
    """Data sets with the same group count as one in the ranking."""


@dataclass(frozen=True)
class DatasetSpec:
    """One data set of a benchmark."""

    entry_name: str
    """Its key in `datasets`."""
    group: str
    source: DataSpec | Callable[[int], Dataset]
    steps: Sequence[Preprocessing]
    axis: Axis | None
    depends_on_seed: bool

    def load(self, seed: int) -> Dataset:
        data = self.source.load(seed) if isinstance(self.source, DataSpec) else self.source(seed)
        for index, step in enumerate(self.steps):
            with attribute_errors_to("preprocess", index):
                data = step.apply(data)
        return data

    def dump(self, directory: Path, files: list[Path]) -> dict[str, Any]:
        source = self.source
        is_stored = isinstance(source, DataSpec) and not source.objects
        entry = source.dump(directory, files) if is_stored else {"matrix": "(from Python)"}  # type: ignore[union-attr]
        return entry | {"axis": self.axis, "preprocess": dump_entries(self.steps, directory, files)}


@dataclass(frozen=True)
class Method:
    """One analysis of a benchmark, with its preprocessing."""

    recipe: tuple[Recipe, Settings] | None
    """It selects the leading steps and, if `analysis` is `None`, the analysis."""
    steps: tuple[Preprocessing, ...]
    analysis: Analysis | None
    """Its axis and seed are placeholders, as is its k if `uses_true_k`."""
    uses_true_k: bool = False

    def dump(self, directory: Path, files: list[Path]) -> dict[str, Any]:
        if self.analysis is None:
            assert self.recipe
            return {"recipe": self.recipe[0].name} | dump_settings(self.recipe[1], directory, files)
        steps = [DEFAULT_RECIPE] * bool(self.recipe) + dump_entries(self.steps, directory, files)
        entry = self.analysis.dump(directory, files) | {"preprocess": steps}
        return entry | {"k": True} if self.uses_true_k else entry


@dataclass(frozen=True)
class BenchmarkConfig:
    """A validated benchmark config, with its grids and patterns expanded."""

    settings: BenchmarkSettings
    datasets: Mapping[str, DatasetSpec]
    methods: Mapping[str, Method]
    validations: Sequence[Validation]
    measure: Measure
    """The measure that `rank_by` names."""
    document: Document

    @classmethod
    def load(
        cls, source: "str | os.PathLike[str] | Mapping[str, Any]", overrides: Sequence[str] = ()
    ) -> Self:
        document, directory = load_document(source, overrides)
        if not is_benchmark(document):
            raise InputError(
                f"{document.name} is not a benchmark: it needs the sections `datasets` and "
                "`cluster`. For a config with `data`, use `genekin run`."
            )
        with add_source_locations(document):
            return cls._parse(document, directory)

    @classmethod
    def _parse(cls, document: Document, directory: Path) -> Self:
        sections, raw_settings = split_keys(document.value, _SECTIONS)
        errors, settings = ErrorCollector(), BenchmarkSettings()
        with errors.capture_errors():
            settings = parse_settings(BenchmarkSettings, raw_settings, extra_keys=_SECTIONS)
        datasets = _parse_datasets(sections.get(BENCHMARK_SECTION), settings, directory, errors)
        methods = _parse_methods(sections, directory, errors)
        validations = parse_entries(
            sections, "validate", lambda entry: Validation.parse(entry, directory), errors
        )
        measures = {m.name: m for validation in validations for m in validation.plugin.measures}
        measures |= {measure.name: measure for measure in AGREEMENT_MEASURES}
        with errors.capture_errors("rank_by"):
            if (measure := measures.get(settings.rank_by.casefold())) is None:
                message = format_unknown_name("measure", settings.rank_by, measures)
                raise InputError(f"{message} For another, list its validator in `validate`.")
        errors.raise_if_any()
        assert measure
        config = cls(settings, datasets, methods, validations, measure, document)
        if config.fit_count > MAX_FIT_COUNT:
            raise InputError(
                f"{document.name} has {config.fit_count:,} fits, over the limit of "
                f"{MAX_FIT_COUNT:,}. Reduce the grids or `seeds`."
            )
        return config

    @property
    def fit_count(self) -> int:
        return len(self.datasets) * len(self.methods) * len(self.settings.seeds)

    def dump(self, directory: Path) -> tuple[dict[str, Any], list[Path]]:
        """Return the expanded config with paths relative to `directory`, and its input files."""
        files: list[Path] = []
        resolved = {
            **dump_settings(self.settings, directory),
            BENCHMARK_SECTION: {
                name: spec.dump(directory, files) | {"group": spec.group}
                for name, spec in self.datasets.items()
            },
            "cluster": {name: m.dump(directory, files) for name, m in self.methods.items()},
            "validate": dump_entries(self.validations, directory, files),
        }
        return resolved, list(dict.fromkeys(files))


def _add_unique(entries: dict[str, Any], name: str, value: object) -> None:
    if name in entries:
        raise InputError(f"the name {name!r} occurs twice after expansion. Rename one entry.")
    entries[name] = value


def _parse_datasets(
    section: object, settings: BenchmarkSettings, directory: Path, errors: ErrorCollector
) -> dict[str, DatasetSpec]:
    datasets: dict[str, DatasetSpec] = {}
    with errors.capture_errors(BENCHMARK_SECTION):
        if not isinstance(section, Mapping) or not section or {"matrix", "simulate"} & {*section}:
            raise InputError(
                "expected data sets under names of your choice, such as "
                "`cohorts: {matrix: data/*.tsv, classes: data/*.labels.tsv}`"
            )
        for entry_name, entry in section.items():
            with errors.capture_errors(BENCHMARK_SECTION, str(entry_name)):
                mapping = entry if isinstance(entry, Mapping) else {"matrix": entry}
                for point in expand_grid(_expand_design_name(mapping), {}):
                    with point.attribute_errors_to_grid():
                        for suffix, options in expand_pattern(point.entry, directory).items():
                            names = str(entry_name), f"{entry_name}{suffix}", point.suffix
                            spec = _parse_dataset(options, *names, settings, directory)
                            _add_unique(datasets, f"{entry_name}{suffix}{point.suffix}", spec)
    return datasets


def _expand_design_name(entry: Mapping[str, Any]) -> Mapping[str, Any]:
    """Write `simulate: NAME` as a mapping, so that a grid can add settings to it."""
    design = entry.get("simulate")
    return {**entry, "simulate": {"design": design}} if isinstance(design, str) else entry


def _parse_dataset(
    entry: Mapping[str, Any],
    entry_name: str,
    base_name: str,
    grid_suffix: str,
    settings: BenchmarkSettings,
    directory: Path,
) -> DatasetSpec:
    extra, section = split_keys(entry, ["axis", "group", "preprocess"])
    errors, inputs = ErrorCollector(), split_keys(section, ["matrix", "samples", "classes"])[0]
    steps = parse_entries(extra, "preprocess", lambda e: Preprocessing.parse(e, directory), errors)
    errors.raise_if_any()
    dataset_options = parse_settings(DatasetOptions, split_keys(extra, ["preprocess"])[1])
    matrix, options = inputs.get("matrix"), split_keys(section, ["matrix"])[1]

    def load_object(seed: int) -> Dataset:
        value = matrix(seed) if callable(matrix) else matrix
        is_complete = isinstance(value, Dataset) and not options
        return value if is_complete else DataSpec.from_python(value, options).load(seed)  # type: ignore[return-value]

    has_objects = any(v is not None and not is_file_reference(k, v) for k, v in inputs.items())
    source = (
        load_object if has_objects and matrix is not None else DataSpec.parse(section, directory)
    )
    depends_on_seed = callable(matrix) or split_keys(section, ["simulate"])[0].get("simulate")
    # The grid points of a file are variants of the same data.
    group = base_name + grid_suffix if depends_on_seed else base_name
    if settings.groups and (match := settings.groups.search(base_name + grid_suffix)):
        group = match[0]
    axis = dataset_options.axis or settings.axis
    return DatasetSpec(
        entry_name, dataset_options.group or group, source, steps, axis, bool(depends_on_seed)
    )


def _parse_methods(
    sections: Mapping[str, Any], directory: Path, errors: ErrorCollector
) -> dict[str, Method]:
    methods: dict[str, Method] = {}
    shared_steps: tuple[bool, tuple[Preprocessing, ...]] = False, ()
    with errors.capture_errors():
        shared_steps = _parse_steps(sections, directory)
    section, defaults = sections.get("cluster"), split_keys(sections, ["preprocess"])[0]
    with errors.capture_errors("cluster"):
        if not isinstance(section, Mapping) or not section or "algorithm" in section:
            raise InputError(
                "expected analyses under names of your choice, such as "
                "`my_kmeans: {algorithm: kmeans, k: true}`"
            )
        for name, entry in section.items():
            points = []
            with errors.capture_errors("cluster", str(name)):
                points = expand_grid(entry if isinstance(entry, Mapping) else {}, defaults)
            for point in points:
                with errors.capture_errors("cluster", str(name)), point.attribute_errors_to_grid():
                    method = _parse_method(point.entry, shared_steps, directory)
                    _add_unique(methods, f"{name}{point.suffix}", method)
    return methods


def _parse_steps(
    section: Mapping[str, Any], directory: Path
) -> tuple[bool, tuple[Preprocessing, ...]]:
    """Return whether `preprocess` starts with `auto`, and its other steps."""

    def parse_step(entry: object) -> Preprocessing | None:
        is_recipe = isinstance(entry, str) and entry.casefold() == DEFAULT_RECIPE
        return None if is_recipe else Preprocessing.parse(entry, directory)

    errors = ErrorCollector()
    steps = parse_entries(section, "preprocess", parse_step, errors)
    with errors.capture_errors("preprocess"):
        if None in steps[1:]:
            raise InputError(f"`{DEFAULT_RECIPE}` inspects the raw data, so it must be first")
    errors.raise_if_any()
    return None in steps, tuple(filter(None, steps))


def _parse_method(
    entry: Mapping[str, Any], shared_steps: tuple[bool, tuple[Preprocessing, ...]], directory: Path
) -> Method:
    recipe_entry, raw_settings = split_keys(entry, ["recipe"])
    if recipe_entry:
        with attribute_errors_to("recipe"):
            recipe = get_registry().get(Recipe, recipe_entry["recipe"])
        return Method((recipe, parse_settings(recipe.settings, raw_settings, directory)), (), None)
    extra, raw_settings = split_keys(entry, ["preprocess", "k"])
    has_steps = extra.get("preprocess") is not None
    uses_recipe, steps = _parse_steps(extra, directory) if has_steps else shared_steps
    uses_true_k = str(extra.get("k")).casefold() == "true"
    if "k" in extra:
        raw_settings["k"] = 2 if uses_true_k else extra["k"]
    analysis = Analysis.parse(raw_settings, "genes", DEFAULT_SEED, directory)
    if analysis.algorithm.follows:
        raise InputError(
            f"{analysis.algorithm.name} needs a parent result, which a benchmark lacks"
        )
    if not uses_recipe:
        return Method(None, steps, analysis, uses_true_k)
    recipe = get_registry().get(Recipe, DEFAULT_RECIPE)
    return Method((recipe, recipe.settings()), steps, analysis, uses_true_k)
