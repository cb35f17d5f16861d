"""Formats a plugin's reference page from its declaration, as text or as Markdown."""

import json
import textwrap
from collections.abc import Iterable, Iterator
from typing import Any

from genekin.clustering.analysis import format_ks
from genekin.contract.declarations import PLUGIN_KINDS, Algorithm, Plugin, Transform
from genekin.contract.registry import get_registry
from genekin.pipeline.plugin_settings import SettingDescription, describe_settings

_CAPABILITIES = {
    "missing": "accepts missing values",
    "replicates": "needs the step `replicates`",
    "weighted": "accepts column weights",
    "correlation": "is 1 minus a correlation",
    "soft": "gives memberships",
    "predict": "assigns new rows",
    "follows": "derives from a parent analysis",
    "classes": "needs known classes",
    "profiles": "needs profiles, not only distances",
    "selects": "only excludes genes or samples",
    "cells": "can read a sample sheet",
}


def _list_properties(plugin: Plugin) -> Iterator[tuple[str, str]]:
    capabilities = [text for name, text in _CAPABILITIES.items() if getattr(plugin, name, False)]
    if getattr(plugin, "overlapping", False):
        capabilities.append(
            f"{'gives' if isinstance(plugin, Algorithm) else 'accepts'} overlapping layers"
        )
    if isinstance(plugin, Algorithm):
        k = f"by default {format_ks(tuple(plugin.default_k))}" if plugin.default_k else plugin.k
        yield "k", k + (f", or else `{plugin.instead_of_k}`" if plugin.instead_of_k else "")
    if isinstance(plugin, Transform) and plugin.mixes and not plugin.selects:
        capabilities.append(f"mixes {' and '.join(plugin.mixes)}, and is replayed in refits")
    if capabilities:
        yield "It", "; ".join(capabilities)
    if measures := getattr(plugin, "measures", None):
        yield "Can choose k by", ", ".join(f"`{m.name}` ({m.best})" for m in measures)
    if figures := getattr(plugin, "figures", None):
        yield "Figures", ", ".join(f"`{plugin.name}_{name}`" for name in figures)
    yield from (("Cite", citation) for citation in plugin.cite)


def _format_default(setting: SettingDescription) -> str:
    return "required" if setting.required else json.dumps(setting.default)


def describe_plugin(plugin: Plugin) -> dict[str, Any]:
    """Return the fields that `genekin plugins --json` prints for `plugin`."""
    origin = get_registry().get_origin(plugin)
    return {
        "name": plugin.name,
        "kind": plugin.kind,
        "summary": plugin.summary,
        "package": origin.package,
        "version": origin.version,
        "citations": plugin.cite,
        "settings": list(describe_settings(plugin)),
    }


def format_index() -> Iterator[str]:
    for kind in PLUGIN_KINDS:
        yield f"{kind.kind.capitalize()}s"
        for plugin in get_registry().list_plugins(kind):
            yield f"  {plugin.name:18} {plugin.summary}"


def format_text(plugin: Plugin) -> Iterator[str]:
    yield f"{plugin.name}: {plugin.kind} from {get_registry().get_origin(plugin)}"
    yield plugin.summary
    yield from (f"{heading}: {text}" for heading, text in _list_properties(plugin))
    if settings := list(describe_settings(plugin)):
        yield "Settings:"
    for setting in settings:
        yield (
            f"  {setting.name}: {_format_default(setting)}"
            + f"  ({setting.allowed_values})" * bool(setting.allowed_values)
        )
        yield from textwrap.wrap(
            setting.description, 96, initial_indent=" " * 6, subsequent_indent=" " * 6
        )


def format_markdown(plugin: Plugin, level: int = 1) -> Iterator[str]:
    yield from (f"{'#' * level} {plugin.name}", "", plugin.summary, "")
    if properties := [
        f"- {heading}{':' * (heading != 'It')} {text}" for heading, text in _list_properties(plugin)
    ]:
        yield from (*properties, "")
    if settings := list(describe_settings(plugin)):
        yield from format_settings_table(settings)


def format_settings_table(settings: Iterable[SettingDescription]) -> Iterator[str]:
    yield from ("| Setting | Default | Values | Meaning |", "|---|---|---|---|")
    for setting in settings:
        fields = (
            f"`{setting.name}`",
            f"`{_format_default(setting)}`",
            setting.allowed_values,
            setting.description,
        )
        yield "| " + " | ".join(field.replace("|", "\\|") for field in fields) + " |"
    yield ""


def format_full_reference() -> Iterator[str]:
    yield from ("# Plugin reference", "", "`genekin plugins --markdown` writes this page.", "")
    for kind in PLUGIN_KINDS:
        yield from (f"## {kind.kind.capitalize()}s", "")
        for plugin in get_registry().list_plugins(kind):
            yield from format_markdown(plugin, 3)
