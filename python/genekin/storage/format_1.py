"""Supplies the plugin properties that result directories of format 1 do not store.

Only these directories identify a property by the name of a built-in plugin or table. The names are
part of that format, so they never change.
"""

from collections.abc import Mapping
from typing import Any

_STEP_EFFECTS = {
    "log2": "log2",
    "counts": "log2",
    "center": "centered",
    "standardize": "standardized",
    "subtract_control": "control_difference",
}


def complete_step(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return a step's entry in `data.json`, with any absent keys added."""
    name = stored["name"]
    return {"effect": _STEP_EFFECTS.get(name), "imputes": name == "impute", **stored}


def complete_analysis(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return the content of `result.json`, with any absent keys added."""
    return {
        "precomputed": stored["settings"].get("metric") == "precomputed",
        "diagnostic_tables": ["trace", "chains", "column_pairs"],
        **stored,
    }
