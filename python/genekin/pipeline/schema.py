"""Builds the JSON Schema of configs, for editors. genekin's own validation is stricter."""

from typing import Any, TypeAlias

from pydantic.json_schema import GenerateJsonSchema

from genekin.contract.declarations import (
    Algorithm,
    Reader,
    Recipe,
    Simulation,
    Transform,
    Validator,
)
from genekin.contract.registry import get_registry
from genekin.contract.settings import Settings
from genekin.inputs.loader import CommonDataOptions
from genekin.pipeline.benchmarking.config import BenchmarkSettings, DatasetOptions
from genekin.pipeline.config import BENCHMARK_SECTION, OutputSettings, Scope
from genekin.pipeline.custom_figures import FigureSettings
from genekin.pipeline.recipes import DEFAULT_RECIPE
from genekin.storage import exports

Schema: TypeAlias = dict[str, Any]

_STRING_SCHEMA = {"type": ["string", "number"]}
_K_SCHEMA = {"type": ["integer", "string"], "minimum": 1, "pattern": r"^\d+( *(\.\.|,) *\d+)*$"}


class _SchemaGenerator(GenerateJsonSchema):
    def str_schema(self, schema: Any) -> Schema:
        """Accept numbers too: an editor parses the id 123 as a number, and genekin as a string."""
        return super().str_schema(schema) | _STRING_SCHEMA

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Schema:
        return {}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def build_settings_schema(model: type[Settings], prefix: str = "") -> Schema:
    """Return the schema of `model`. Its nested models are in `$defs`, with the name `prefix`."""
    schema = model.model_json_schema(
        ref_template=f"#/$defs/{prefix}{{model}}", schema_generator=_SchemaGenerator
    )
    return {key: value for key, value in schema.items() if key not in ("title", "description")}


def build_config_schema() -> Schema:
    """Return the schema of a config, with the settings of all installed plugins."""
    definitions: Schema = {}

    def build_plugin_schema(
        plugin: Algorithm | Reader | Recipe | Simulation | Transform | Validator,
    ) -> Schema:
        plugin_schema = build_settings_schema(
            plugin.settings, prefix := f"{plugin.kind}.{plugin.name}."
        )
        definitions.update(
            {prefix + name: inner for name, inner in plugin_schema.pop("$defs", {}).items()}
        )
        return plugin_schema | {"description": plugin.summary}

    def build_section_schema(kind: type[Transform] | type[Validator], description: str) -> Schema:
        schemas = {
            plugin.name: build_plugin_schema(plugin) for plugin in get_registry().list_plugins(kind)
        }
        optional = {
            n: s | {"type": ["object", "null"]} if "required" not in s else s
            for n, s in schemas.items()
        }
        bare_names = [
            {"const": n, "description": s["description"]}
            for n, s in schemas.items()
            if "required" not in s
        ]
        definitions[kind.kind] = {"anyOf": [*bare_names, _build_object_schema(optional)]}
        entry = {"$ref": f"#/$defs/{kind.kind}"}
        return _allow_one_or_more(entry) | {"description": description}

    designs = {
        plugin.name: build_plugin_schema(plugin)
        for plugin in get_registry().list_plugins(Simulation)
    }
    data = {
        "matrix": _allow_one_or_more(_STRING_SCHEMA)
        | {"description": "The expression matrix, or per-sample files, relative to this file."},
        "format": {
            "enum": [*get_registry().list_names(Reader), None],
            "description": "The reader plugin. By default it is detected.",
        },
        "simulate": {
            "description": "The name of a simulation, or its `design` and settings.",
            "anyOf": [{"enum": list(designs)}, _build_tagged_union("design", designs)],
        },
        **build_settings_schema(CommonDataOptions)["properties"],
    }
    options: dict[str, list[Schema]] = {}
    for reader in get_registry().list_plugins(Reader):
        for name, option in build_plugin_schema(reader)["properties"].items():
            if option not in options.setdefault(name, []):
                options[name].append(option)
    data |= {
        name: variants[0] if len(variants) == 1 else {"anyOf": variants}
        for name, variants in options.items()
    }
    analyses = {
        p.name: _add_k_properties(p, build_plugin_schema(p))
        for p in get_registry().list_plugins(Algorithm)
    }
    for schema in analyses.values():
        schema["properties"]["preprocess"] = _refer_to_steps(
            "Steps that replace the config's `preprocess` for this analysis."
        )
    pair = {"type": "array", "items": _STRING_SCHEMA, "minItems": 2, "maxItems": 2}
    formats = {"enum": [*exports.NAMES, "auto", "all", "none", True, False]}
    definitions["preprocess"] = build_section_schema(
        Transform, "Steps, in order. They see the genes in rows."
    )
    sections = {
        **build_settings_schema(Scope)["properties"],
        "data": {
            "description": "The matrix's file, or a mapping of the input's keys.",
            "anyOf": [{"type": "string"}, _build_object_schema(data)],
        },
        "preprocess": _refer_to_steps("Steps, in order. They see the genes in rows."),
        "cluster": {
            "description": "Analyses, under names of your choice.",
            "type": "object",
            "minProperties": 1,
            "additionalProperties": _build_tagged_union("algorithm", analyses),
        },
        "validate": build_section_schema(Validator, "Validators, for every analysis."),
        "compare": _allow_one_or_more(pair) | {"description": "Pairs of analyses."},
        "export": _allow_one_or_more(formats)
        | {"description": "Files for other tools.", "default": "auto"},
        **build_settings_schema(OutputSettings)["properties"],
        "figures": {
            "description": "Figures with options, under file names of your choice.",
            "type": "object",
            "additionalProperties": build_settings_schema(FigureSettings),
        },
    }
    recipes = {p.name: build_plugin_schema(p) for p in get_registry().list_plugins(Recipe)}
    benchmark = _build_benchmark_schema(data, analyses, recipes, sections["validate"])
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A genekin config",
        "type": "object",
        "if": {"required": [BENCHMARK_SECTION]},
        "then": benchmark,
        "else": _build_object_schema(sections) | {"required": ["data", "cluster"]},
        "$defs": definitions,
    }


def _build_benchmark_schema(
    data: Schema, analyses: dict[str, Schema], recipes: dict[str, Schema], validate: Schema
) -> Schema:
    """Return the schema of a benchmark's config, from the parts of that of a run's config."""
    grid = {
        "description": "For each setting, or dotted path to one: the values to try.",
        "type": "object",
        "additionalProperties": {"type": "array", "minItems": 1},
    }
    steps = _allow_one_or_more(
        {"anyOf": [{"const": DEFAULT_RECIPE}, {"$ref": "#/$defs/transform"}]}
    )

    def extend_variant(variant: Schema) -> Schema:
        properties = variant["properties"] | {"grid": grid}
        if "k" in properties:
            true_k = {"const": True, "description": "The number of known classes."}
            properties |= {"k": {"anyOf": [true_k, properties["k"]]}, "preprocess": steps}
        # The grid may supply a required setting.
        return variant | {"properties": properties, "required": []}

    def build_named_entries(description: str, *variants: Schema) -> Schema:
        entries = {"minProperties": 1, "additionalProperties": {"anyOf": list(variants)}}
        return {"description": description, "type": "object", **entries}

    dataset = data | build_settings_schema(DatasetOptions)["properties"]
    dataset["grid"] = grid
    dataset["preprocess"] = _refer_to_steps("Steps that precede those of every analysis.")
    settings = build_settings_schema(BenchmarkSettings)["properties"]
    seed_range = {"type": "string", "pattern": r"^\d+\.\.\d+$"}
    settings["seeds"] = {
        "description": settings["seeds"]["description"],
        "default": settings["seeds"]["default"],
        "anyOf": [settings["seeds"], seed_range, {"const": 1}],
    }
    sections = {
        **settings,
        BENCHMARK_SECTION: build_named_entries(
            "Data sets, under names of your choice. A `*` in `matrix` gives one for each file.",
            {"type": "string"},
            _build_object_schema(dataset),
        ),
        "preprocess": steps | {"description": "The steps of each analysis that has none."},
        "cluster": build_named_entries(
            "Analyses, under names of your choice.",
            *(
                _build_tagged_union(key, {n: extend_variant(v) for n, v in variants.items()})
                for key, variants in (("algorithm", analyses), ("recipe", recipes))
            ),
            {
                "type": "object",
                "properties": {"grid": grid | {"required": ["algorithm"]}},
                "required": ["grid"],
            },
        ),
        "validate": validate,
    }
    return _build_object_schema(sections) | {"required": [BENCHMARK_SECTION, "cluster"]}


def _build_tagged_union(key: str, variants: dict[str, Schema]) -> Schema:
    """Return the schema of a mapping whose other keys depend on the plugin named by `key`."""
    names = [{"const": n, "description": variant["description"]} for n, variant in variants.items()]
    cases = [
        {
            "if": {"properties": {key: {"const": name}}, "required": [key]},
            "then": variant | {"properties": {key: {}, **variant["properties"]}},
        }
        for name, variant in variants.items()
    ]
    return {
        "type": "object",
        "properties": {key: {"anyOf": names, "description": "The plugin's name."}},
        "required": [key],
        "allOf": cases,
    }


def _add_k_properties(algorithm: Algorithm, schema: Schema) -> Schema:
    measures = [m.name for m in algorithm.measures]
    measures += [
        m.name for plugin in get_registry().list_plugins(Validator) for m in plugin.measures
    ]
    k = {"type": "null"} if not algorithm.k_policy.accepts_k else _allow_one_or_more(_K_SCHEMA)
    k_properties = {
        "k": k | {"description": "The number of clusters, a list, or a range such as 2..10."},
        "choose": {
            "enum": [*dict.fromkeys(measures), None],
            "description": "The measure that selects k.",
        },
    }
    return schema | {"properties": k_properties | schema["properties"]}


def _refer_to_steps(description: str) -> Schema:
    return {"$ref": "#/$defs/preprocess", "description": description}


def _build_object_schema(properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _allow_one_or_more(item: Schema) -> Schema:
    return {"anyOf": [item, {"type": "array", "items": item}, {"type": "null"}]}
