"""Derives flags of `auto` and `inspect` from the settings of the installed readers and recipes."""

import argparse
import typing
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from genekin.contract.declarations import Reader, Recipe
from genekin.contract.registry import get_registry
from genekin.contract.settings import Settings
from genekin.inputs.loader import CommonDataOptions
from genekin.pipeline.config import parse_command_line_value

_DESTINATION_PREFIX = "setting:"


def add_setting_flags(parser: argparse.ArgumentParser, *, includes_recipes: bool) -> None:
    """Add `--NAME VALUE` for each setting for which `parser` has no flag yet."""
    registry = get_registry()
    readers: list[type[Settings]] = [CommonDataOptions]
    readers += (reader.settings for reader in registry.list_plugins(Reader))
    recipes = [recipe.settings for recipe in registry.list_plugins(Recipe) if includes_recipes]
    data_group = parser.add_argument_group("further keys of a config's data section")
    data_group.add_argument(
        "--format",
        dest=f"{_DESTINATION_PREFIX}format",
        metavar="NAME",
        help="The reader plugin. By default it is detected.",
    )
    recipe_group = parser.add_argument_group("further settings of the recipe")
    for group, models in (data_group, readers), (recipe_group, recipes):
        for name, field in _list_fields(models):
            with suppress(argparse.ArgumentError):  # the flag exists
                group.add_argument(
                    *dict.fromkeys([f"--{name.replace('_', '-')}", f"--{name}"]),
                    dest=_DESTINATION_PREFIX + name,
                    metavar="VALUE",
                    nargs="+" if typing.get_origin(field.annotation) in (tuple, list) else None,
                    help=(field.description or "").replace("%", "%%"),
                )


def _list_fields(models: list[type[Settings]]) -> Iterator[tuple[str, Any]]:
    for model in models:
        yield from model.model_fields.items()


def get_flag_settings(options: argparse.Namespace) -> dict[str, Any]:
    """Return the settings that were passed with the flags of `add_setting_flags`."""
    settings: dict[str, Any] = {}
    for destination, value in vars(options).items():
        if destination.startswith(_DESTINATION_PREFIX) and value is not None:
            name = destination.removeprefix(_DESTINATION_PREFIX)
            texts = value if isinstance(value, list) else [value]
            values = [parse_command_line_value(text, f"--{name}") for text in texts]
            is_single = len(values) == 1 and (isinstance(value, str) or isinstance(values[0], list))
            settings[name] = values[0] if is_single else values
    return settings
