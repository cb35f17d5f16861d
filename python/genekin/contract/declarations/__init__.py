"""The kinds of plugin. One declaration drives validation, help, the report and the run record."""

from genekin.contract.declarations.analysis import Algorithm, Metric, Validator
from genekin.contract.declarations.base import (
    ClusterDescriptions,
    DrawFunction,
    ExclusionMasks,
    Measure,
    Plugin,
    Tables,
)
from genekin.contract.declarations.preparation import Plan, Reader, Recipe, Simulation, Transform

__all__ = [
    "CONTRACT",
    "PLUGIN_KINDS",
    "Algorithm",
    "ClusterDescriptions",
    "DrawFunction",
    "ExclusionMasks",
    "Measure",
    "Metric",
    "Plan",
    "Plugin",
    "Reader",
    "Recipe",
    "Simulation",
    "Tables",
    "Transform",
    "Validator",
]

CONTRACT = 1
"""The contract's version. It increases when a change would break plugins. A plugin module states
the version that it requires as `GENEKIN_CONTRACT`."""

PLUGIN_KINDS = (Algorithm, Metric, Validator, Transform, Reader, Simulation, Recipe)
