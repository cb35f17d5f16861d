"""The exceptions that genekin raises, and functions that format their messages."""

import difflib
import warnings
from collections.abc import Iterable
from pathlib import Path


class InputError(ValueError):
    """The data, a config or an argument is invalid. The message names the location and a remedy."""


class EmptyDatasetError(InputError):
    """A preprocessing step excluded every gene, or every sample."""


class PluginError(RuntimeError):
    """A plugin violated the contract. The message names the plugin."""


class ClusterError(RuntimeError):
    """A Dask cluster is unreachable, or its workers have different software. It ends the run."""


class GenekinWarning(UserWarning):
    """A warning about a result that is still valid."""


def emit_warnings(messages: Iterable[str]) -> None:
    """Emit each message as a `GenekinWarning`, attributed to the line that called genekin."""
    import inspect

    package_directory = str(Path(__file__).parent)
    stack_level, frame = 1, inspect.currentframe()
    while frame and frame.f_code.co_filename.startswith(package_directory):
        stack_level, frame = stack_level + 1, frame.f_back
    for message in messages:
        warnings.warn(message, GenekinWarning, stacklevel=stack_level)


def find_closest_name(name: str, candidates: Iterable[str]) -> str | None:
    """Return the candidate of which `name` is most likely a misspelling, or `None`."""
    by_folded_name = {str(candidate).casefold(): candidate for candidate in candidates}
    matches = difflib.get_close_matches(name.casefold(), by_folded_name, n=1)
    return by_folded_name[matches[0]] if matches else None


def format_unknown_name(kind: str, name: object, valid_names: Iterable[str]) -> str:
    """Format the error message for an unknown name.

    Parameters
    ----------
    kind : str
        What the name should identify, such as "column".
    name : object
        The unknown name.
    valid_names : iterable of str
        The choices.

    Returns
    -------
    str
        A message with the closest valid name and the first 30 choices.
    """
    choices = list(valid_names)
    closest = find_closest_name(str(name), choices)
    hint = f" Did you mean {closest!r}?" if closest else ""
    valid = (
        f"Choose from: {format_list(choices, 30)}." if choices else "There are none to choose from."
    )
    return f"unknown {kind} {name!r}.{hint} {valid}"


def format_list(items: Iterable[object], max_items: int = 5) -> str:
    """Join the first items with commas, and state how many more there are.

    Parameters
    ----------
    items : iterable
        Each is converted with `str`.
    max_items : int, default 5
        The maximum number of items to show.

    Returns
    -------
    str
        Such as "a, b and 3 more".
    """
    item_strings = [str(item) for item in items]
    omitted_count = len(item_strings) - max_items
    suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
    return ", ".join(item_strings[:max_items]) + suffix


def format_count(count: int, noun: str) -> str:
    """Format a count with its noun.

    Parameters
    ----------
    count : int
        Written with thousands separators.
    noun : str
        The singular. The plural appends "s".

    Returns
    -------
    str
        Such as "1 gene" or "1,200 genes".
    """
    return f"{count:,} {noun}" + ("" if count == 1 else "s")
