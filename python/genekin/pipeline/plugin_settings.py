"""Lists a plugin's settings from its declaration."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import pandas as pd

from genekin.contract.declarations import PLUGIN_KINDS, Plugin
from genekin.contract.registry import get_registry
from genekin.errors import InputError, format_unknown_name
from genekin.pipeline.schema import build_settings_schema


class SettingDescription(NamedTuple):
    name: str
    default: Any
    """A JSON value; None if the setting is required."""
    required: bool
    allowed_values: str
    description: str


def list_settings(plugin: str, *, kind: str | None = None) -> pd.DataFrame:
    """List the settings of an installed or registered plugin.

    Parameters
    ----------
    plugin : str
        The plugin's name, as `genekin plugins` lists it.
    kind : str, optional
        The plugin's kind, such as "algorithm" or "transform". It is required only if plugins of
        several kinds have that name.

    Returns
    -------
    DataFrame
        A row for each setting, with the columns `name`, `default`, `required`, `allowed_values`
        and `description`.

    Raises
    ------
    InputError
        If `plugin` or `kind` is unknown, or if `plugin` is ambiguous.

    Examples
    --------
    >>> import genekin as gk
    >>> gk.list_settings("kmeans").set_index("name").loc["starts", "default"]
    10
    """
    kinds = [declaration.kind for declaration in PLUGIN_KINDS]
    if kind not in (None, *kinds):
        raise InputError(format_unknown_name("kind", kind, kinds))
    matches = get_registry().find_by_name(str(plugin), kind)
    if len(matches) > 1:
        choices = " or ".join(f"kind={match.kind!r}" for match in matches)
        raise InputError(f"plugins of several kinds are named {plugin!r}. Pass {choices}.")
    rows = list(describe_settings(matches[0]))
    table = pd.DataFrame(rows, columns=list(SettingDescription._fields), dtype=object)
    return table.astype({"required": bool})


def describe_settings(plugin: Plugin) -> Iterator[SettingDescription]:
    if model := getattr(plugin, "settings", None):
        yield from describe_properties(build_settings_schema(model))


def describe_properties(object_schema: dict[str, Any]) -> Iterator[SettingDescription]:
    """Describe each key of a mapping, from the mapping's JSON Schema."""
    for name, property_schema in object_schema["properties"].items():
        yield SettingDescription(
            name,
            property_schema.get("default"),
            name in object_schema.get("required", ()),
            _describe_allowed_values(property_schema),
            " ".join(property_schema.get("description", "").split()),
        )


def _describe_allowed_values(property_schema: dict[str, Any]) -> str:
    bound_labels = {
        "minimum": "from",
        "exclusiveMinimum": "above",
        "maximum": "up to",
        "exclusiveMaximum": "below",
    }
    parts = []
    for option in property_schema.get("anyOf", [property_schema]):
        if option.get("format") == "metric":
            parts.append("any metric")
        else:
            parts += map(str, option.get("enum", [option["const"]] if "const" in option else []))
            parts.append(
                " ".join(
                    f"{label} {option[key]:,.10g}"
                    for key, label in bound_labels.items()
                    if key in option
                )
            )
    return ", ".join(dict.fromkeys(filter(None, parts)))
