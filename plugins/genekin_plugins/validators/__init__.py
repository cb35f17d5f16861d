"""Registers the built-in validators. Each is imported on first use."""

from genekin.plugin import PluginReference, hookimpl

_TARGETS = {
    "agreement": "agreement:PLUGIN",
    "comparison": "comparison:PLUGIN",
    "connectivity": "connectivity:PLUGIN",
    "consensus": "consensus:PLUGIN",
    "coregulation": "coregulation:PLUGIN",
    "dunn": "dunn:PLUGIN",
    "enrichment": "enrichment:PLUGIN",
    "experiments_needed": "experiments_needed:PLUGIN",
    "fom": "fom:PLUGIN",
    "gap": "gap:PLUGIN",
    "markers": "markers:PLUGIN",
    "modules": "modules.membership:PLUGIN",
    "normality": "normality:PLUGIN",
    "preservation": "modules.preservation:PLUGIN",
    "silhouette": "silhouette:PLUGIN",
    "stability": "stability:PLUGIN",
    "traits": "modules.traits:PLUGIN",
    "verdict": "verdict:PLUGIN",
}


@hookimpl
def genekin_validators() -> list[PluginReference]:
    return [PluginReference(name, f"{__name__}.{target}") for name, target in _TARGETS.items()]
