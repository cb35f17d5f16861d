"""Reduces paths to file names in what users share: the report and the workbook.

A directory name can reveal a user, a patient or an unpublished study.
"""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

_ROOT = r"(?:[A-Za-z]:|~\w*|\.\.?)?[\\/]"
_NOT_INSIDE_WORD = r"(?<![\w.:/\\~)\]-])"
# Unregistered paths, as in a plugin's error message. Each pattern matches the directory part.
_DIRECTORY_PATTERNS = (
    rf"""(?<=['"]){_ROOT}[^'"\n]*[\\/]""",  # quoted, so it may contain spaces
    rf"""{_NOT_INSIDE_WORD}{_ROOT}(?:[^\s'"\\/]+[\\/]+)+""",
    rf"{_NOT_INSIDE_WORD}(?:[\w.-]+[\\/]+)+(?=[\w.*-]+\.[A-Za-z]\w{{1,6}}\b)",  # before `name.ext`
)


def strip_directories(value: Any, paths: Iterable[Path] = ()) -> Any:
    """Return `value` with each path in its strings reduced to the file name.

    Parameters
    ----------
    value : str, or nested mappings and lists
        A message, or a config.
    paths : iterable of Path
        Known paths. Their directories are removed even where they contain spaces.

    Returns
    -------
    object
        A copy of the same structure.
    """
    directories = sorted(_list_directories(paths), key=len, reverse=True)
    known = [
        rf"{_NOT_INSIDE_WORD}{re.escape(name)}[\\/](?:[^\s'\"\\/]+[\\/])*" for name in directories
    ]
    pattern = re.compile("|".join([*known, *_DIRECTORY_PATTERNS]))

    def strip(item: Any) -> Any:
        if isinstance(item, Mapping):
            return {key: strip(entry) for key, entry in item.items()}
        if isinstance(item, list | tuple):
            return [strip(entry) for entry in item]
        return pattern.sub("", item) if isinstance(item, str) else item

    return strip(value)


def _list_directories(paths: Iterable[Path]) -> set[str]:
    """Return every ancestor of `paths`, in its given, absolute and relative spellings."""
    parents = {path.parent for path in paths}
    spellings = parents | {parent.resolve() for parent in parents}
    with suppress(ValueError):  # on Windows, a path on another drive has no relative form
        spellings |= {Path(os.path.relpath(parent)) for parent in parents}
    ancestors = {ancestor for path in spellings for ancestor in (path, *path.parents)}
    return {text for path in ancestors if path.name for text in (str(path), path.as_posix())}
