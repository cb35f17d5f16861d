"""Registers the built-in simulations. Each is imported on first use."""

from genekin.plugin import PluginReference, hookimpl

_TARGETS = {
    "blobs": "blobs:PLUGIN",
    "cohort": "cohort:PLUGIN",
    "cyclic": "cyclic:PLUGIN",
    "five_curves": "five_curves:PLUGIN",
    "normal_mixture": "template_based:PLUGINS",
    "planted_layers": "additive:PLUGINS",
    "planted_modules": "planted_modules:PLUGIN",
    "resampled": "template_based:PLUGINS",
    "sine": "sine:PLUGIN",
    "single_cells": "single_cells:PLUGIN",
    "steps": "steps:PLUGIN",
    "time_course": "time_course:PLUGIN",
    "two_conditions": "additive:PLUGINS",
    "two_way": "additive:PLUGINS",
}


@hookimpl
def genekin_simulations() -> list[PluginReference]:
    return [PluginReference(name, f"{__name__}.{target}") for name, target in _TARGETS.items()]
