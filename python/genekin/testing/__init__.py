"""Conformance checks for plugins. Call `check_plugin` from a test in any test framework."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from genekin.contract.declarations import PLUGIN_KINDS, Plugin
from genekin.contract.registry import get_registry
from genekin.contract.settings import dump_settings, parse_settings
from genekin.errors import GenekinWarning, InputError
from genekin.inputs.conversion import as_dataset
from genekin.pipeline import schema
from genekin.runtime.serialization import compute_digest
from genekin.testing import algorithm_checks, plugin_checks
from genekin.testing.fixtures import EDGE_CASES, PluginFixture, example_data, require_condition

__all__ = ["EDGE_CASES", "ConformanceError", "check_plugin", "example_data"]


class ConformanceError(AssertionError):
    """A plugin violates the plugin contract. The message has a line for each failed check."""


def check_plugin(
    plugin: Plugin | str,
    settings: Mapping[str, Any] | None = None,
    *,
    kind: str | None = None,
    data: Any = None,
    files: Iterable[str | PathLike[str]] = (),
) -> None:
    """Check that a plugin satisfies the plugin contract.

    Its results must be valid, reproducible and serializable. It must not modify its input, and its
    declared capabilities must hold. Each edge case, such as a constant matrix, must give a result
    or an `InputError`.

    Parameters
    ----------
    plugin : plugin declaration or str
        A declaration, which need not be installed, or the name of an installed plugin.
    settings : mapping, optional
        The settings to test with, if some are required or the defaults are slow.
    kind : str, optional
        The kind of plugin, such as `"metric"`, if several kinds have the name `plugin`.
    data : Dataset, DataFrame or ndarray, optional
        Test data without missing values. The default is `example_data()`.
    files : iterable of path-like, optional
        Example files in the format of a reader. Required for a reader.

    Raises
    ------
    ConformanceError
        If a check fails.
    InputError
        If `plugin` is neither a declaration nor the name of an installed plugin.

    Examples
    --------
    >>> from genekin.testing import check_plugin
    >>> check_plugin("euclidean", kind="metric")
    """
    dataset = example_data() if data is None else as_dataset(data)
    for declared_plugin in (
        get_registry().find_by_name(plugin, kind) if isinstance(plugin, str) else [plugin]
    ):
        if not isinstance(declared_plugin, PLUGIN_KINDS):
            raise InputError(
                f"expected a plugin or its name, not a {type(declared_plugin).__name__}"
            )
        fixture = PluginFixture(
            declared_plugin, dict(settings or {}), dataset, [Path(file) for file in files]
        )
        checks = (
            algorithm_checks.CHECKS
            if declared_plugin.kind == "algorithm"
            else plugin_checks.CHECKS[declared_plugin.kind]
        )
        with get_registry().override_plugin(declared_plugin), warnings.catch_warnings():
            warnings.simplefilter("ignore", GenekinWarning)
            # If the plugin cannot run at all, the other checks would repeat that failure.
            failures = _run_checks(fixture, [check_declaration, checks[0]]) or _run_checks(
                fixture, checks[1:]
            )
        if failures:
            heading = (
                f"the {declared_plugin.kind} {declared_plugin.name!r} violates the plugin contract:"
            )
            raise ConformanceError("\n- ".join([heading, *failures]))


def _run_checks(
    fixture: PluginFixture, checks: Iterable[Callable[[PluginFixture], object]]
) -> list[str]:
    failures = []
    for check in checks:
        title, data_digest = (
            check.__name__.removeprefix("check_").replace("_", " "),
            compute_digest(fixture.data),
        )
        try:
            check(fixture)
        except Exception as error:
            failures.append(f"{title}: {str(error) or repr(error)}")
        if compute_digest(fixture.data) != data_digest:
            return [*failures, "input left unchanged: the plugin modified `data`. Modify a copy."]
    return failures


def check_declaration(fixture: PluginFixture) -> None:
    """Check that the settings, with all defaults, round-trip through a result's config."""
    if model := getattr(fixture.plugin, "settings", None):
        schema.build_settings_schema(model)
        parent_setting = {"of": "earlier"} if getattr(fixture.plugin, "follows", False) else {}
        settings = parse_settings(
            model,
            parent_setting
            | {name: value for name, value in fixture.settings.items() if name != "k"},
        )
        serialized = dump_settings(settings, Path.cwd())
        reserialized = dump_settings(parse_settings(model, serialized), Path.cwd())
        require_condition(
            reserialized == serialized,
            f"the settings {serialized} are parsed back as {reserialized}",
        )
