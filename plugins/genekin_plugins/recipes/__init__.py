"""Registers the built-in recipes. Each is imported on first use."""

from genekin.plugin import PluginReference, hookimpl

_TARGETS = {
    "auto": "auto:PLUGIN",
}


@hookimpl
def genekin_recipes() -> list[PluginReference]:
    return [PluginReference(name, f"{__name__}.{target}") for name, target in _TARGETS.items()]
