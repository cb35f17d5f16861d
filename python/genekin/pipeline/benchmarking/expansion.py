"""Expands an entry of a benchmark config into one for each grid point or matching file."""

import glob
import itertools
import json
import math
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from genekin.contract.settings import (
    CommandLineValue,
    KeyPath,
    SettingsError,
    attribute_errors_to,
    format_key_path,
    split_keys,
)
from genekin.errors import InputError

MAX_GRID_POINTS = 10_000
_WILDCARD = re.compile(r"(\*\*/|\*+|\?|\[!?[^\]]+\])")
_STAR = re.compile(r"(?<!\*)\*(?!\*)")
_COMPANION_KEYS = ("classes", "samples")


@dataclass(frozen=True)
class GridPoint:
    """An entry with one value for each key of its `grid`."""

    suffix: str
    """The values, to append to the entry's name; empty without a grid."""
    entry: dict[str, Any]
    value_indices: Mapping[str, int]

    @contextmanager
    def attribute_errors_to_grid(self) -> Iterator[None]:
        """Move an error in a setting that the grid supplied to the grid's value."""
        try:
            with attribute_errors_to():
                yield
        except SettingsError as error:
            errors = [(self._find_source_key(key), message) for key, message in error.errors]
            raise SettingsError(errors) from None

    def _find_source_key(self, key: KeyPath) -> KeyPath:
        path = f"{format_key_path(key)}.".casefold()
        for grid_key, index in self.value_indices.items():
            if path.startswith(f"{grid_key.casefold()}."):
                return "grid", grid_key, index
        return key


def expand_grid(entry: Mapping[str, Any], defaults: Mapping[str, Any]) -> list[GridPoint]:
    """Return every combination of the values in `entry["grid"]`.

    A dotted key selects a nested setting, of `entry` or else of `defaults`.
    """
    section, base = split_keys(entry, ["grid"])
    grid = section.get("grid") or {}
    with attribute_errors_to("grid"):
        if not isinstance(grid, Mapping):
            raise InputError("expected a list for each setting, as in {linkage: [ward, average]}")
        for key, values in grid.items():
            with attribute_errors_to(str(key)):
                _validate_grid_values(values)
        if (point_count := math.prod(map(len, grid.values()))) > MAX_GRID_POINTS:
            raise InputError(f"it has {point_count:,} combinations, over {MAX_GRID_POINTS:,}")
    points = []
    for indices in itertools.product(*(range(len(values)) for values in grid.values())):
        point, labels = base, []
        for (key, values), index in zip(grid.items(), indices, strict=True):
            parts = str(key).split(".")
            inherited = split_keys(defaults, [parts[0].casefold()])[0]
            if inherited and not split_keys(point, inherited)[0]:
                point = point | inherited
            with attribute_errors_to("grid", str(key)):
                point = _replace_nested(point, parts, values[index])
            labels.append(f"{parts[-1]}={_format_value(values[index])}")
        suffix = f"[{','.join(labels)}]" if labels else ""
        points.append(GridPoint(suffix, point, dict(zip(map(str, grid), indices, strict=True))))
    return points


def _validate_grid_values(values: Any) -> None:
    if isinstance(values, str | Mapping) or not hasattr(values, "__len__") or not len(values):
        raise InputError(f"expected a list of the values to try, not {values!r}")
    labels = [_format_value(value) for value in values]
    if len(set(labels)) < len(labels):
        raise InputError(f"the value {max(labels, key=labels.count)} is listed twice")


def _format_value(value: object) -> str:
    if isinstance(value, Mapping | list | tuple | bool | None):
        return json.dumps(value, default=str, separators=(",", ":")).replace('"', "")
    return str(value)


def _replace_nested(node: Any, parts: list[str], value: object) -> Any:
    """Return a copy of `node` with `value` at `parts`. In a list, a part selects a step by name."""
    if not parts:
        return value
    name = parts[0].casefold()
    if isinstance(node, list | tuple):
        for index, item in enumerate(node):
            step = item if isinstance(item, Mapping) else {item: None}
            if split_keys(step, [name])[0]:
                return [*node[:index], _replace_nested(step, parts, value), *node[index + 1 :]]
        raise InputError(f"the list of steps has no {parts[0]!r}")
    if node is not None and not isinstance(node, Mapping):
        raise InputError(f"cannot set {parts[0]!r} in {node!r}. Write that as a mapping or a list.")
    selected, others = split_keys(node or {}, [name])
    return others | {parts[0]: _replace_nested(selected.get(name), parts[1:], value)}


def expand_pattern(entry: Mapping[str, Any], directory: Path) -> dict[str, dict[str, Any]]:
    """Return an entry for each match of the `*` in `matrix`, by a suffix for the entry's name.

    The text that each `*` matched replaces the corresponding `*` in `classes` and `samples`.
    """
    paths, others = split_keys(entry, ["matrix", *_COMPANION_KEYS])
    pattern = paths.get("matrix")
    if not isinstance(pattern, str | os.PathLike) or not _STAR.search(str(pattern)):
        return {"": dict(entry)}

    def get_root(path: object) -> Path:
        return (Path() if isinstance(path, CommandLineValue) else directory).absolute()

    def expand_user(path: object) -> str:
        return Path(os.path.expanduser(str(path))).as_posix()  # noqa: PTH111 - never raises

    root, pattern = get_root(pattern), expand_user(pattern)
    regex, matches = _translate_pattern(pattern), {}
    for name in sorted(glob.glob(pattern, root_dir=root, recursive=True)):  # noqa: PTH207
        if match := regex.fullmatch(Path(name).as_posix()):
            matches[root / name] = match
    entries, companions = {}, set()
    for path, match in matches.items():
        entries[path] = {**others, **paths, "matrix": path}
        for key in _COMPANION_KEYS:
            if isinstance(template := paths.get(key), str | os.PathLike):
                with attribute_errors_to(key):
                    companion = get_root(template) / _fill_stars(
                        expand_user(template), match.groups()
                    )
                entries[path][key] = companion
                companions.add(companion)
    # With `*.tsv` and `*.labels.tsv`, the label files match the matrix pattern too.
    entries = {path: entry for path, entry in entries.items() if path not in companions}
    suffixes = {f"/{_extract_name(matches[path])}": entry for path, entry in entries.items()}
    with attribute_errors_to("matrix"):
        if not entries:
            raise InputError(f"there is no file matching {root / pattern}")
    if len(suffixes) < len(entries):
        parent = os.path.commonpath(list(entries))
        return {f"/{path.relative_to(parent).as_posix()}": entry for path, entry in entries.items()}
    return suffixes


def _extract_name(match: re.Match[str]) -> str:
    """Return the path from the component with the first `*` to the end of the last `*`."""
    start = match.string.rfind("/", 0, match.start(1)) + 1
    return match.string[start : match.end(match.re.groups)]


def _translate_pattern(pattern: str) -> re.Pattern[str]:
    """Return the regular expression of a glob pattern, with a group for each single `*`."""
    expressions = {"**/": "(?:.*/)?", "*": "([^/]*)"}
    parts = [
        expressions.get(part, ".*" if part[0] == "*" else "[^/]") if index % 2 else re.escape(part)
        for index, part in enumerate(_WILDCARD.split(pattern))
    ]
    return re.compile("".join(parts))


def _fill_stars(template: str, texts: tuple[str, ...]) -> str:
    first, *rest = template.split("*")
    if len(rest) > len(texts):
        raise InputError(f"it has {len(rest)} `*`, but `matrix` has only {len(texts)}")
    return first + "".join(text + part for text, part in zip(texts, rest, strict=False))
