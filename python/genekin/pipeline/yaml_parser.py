"""Parses YAML into strings with line numbers. The settings models determine each value's type.

YAML's implicit typing would make the gene `NO` false and the id `2310009E13` a number.
"""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from genekin.contract.settings import KeyPath
from genekin.errors import InputError

MAX_CHARACTERS = 1_000_000
MAX_VALUES = 100_000
"""Counted after alias expansion."""
MAX_DEPTH = 20

_NULLS = ("", "~", "null", "Null", "NULL")


@dataclass
class Document:
    """A parsed YAML document, with the line number of each key."""

    name: str
    value: Any = None
    path: Path | None = None
    lines: dict[KeyPath, int] = field(default_factory=dict)
    """The line number by lowercase key path; 0 for a key from `--set`."""
    _node_count: int = 0

    def find_line(self, key: KeyPath) -> int | None:
        """Return the line number of `key` or, if it is absent, of its nearest ancestor."""
        key = _casefold_key(key)
        return next(
            (self.lines[key[:n]] for n in range(len(key), 0, -1) if key[:n] in self.lines), None
        )

    def _convert_node(self, node: yaml.Node, key: KeyPath) -> Any:
        self._node_count += 1
        location = f"{self.name}, line {node.start_mark.line + 1}"
        if self._node_count > MAX_VALUES or len(key) > MAX_DEPTH:
            raise InputError(
                f"{location}: with its aliases expanded, the config exceeds the limit of "
                f"{MAX_VALUES:,} values or {MAX_DEPTH} levels"
            )
        if isinstance(node, yaml.ScalarNode):
            return None if not node.style and node.value in _NULLS else node.value
        if isinstance(node, yaml.SequenceNode):
            return [self._convert_child(item, item, (*key, i)) for i, item in enumerate(node.value)]
        mapping: dict[str, Any] = {}
        inherited: dict[str, Any] = {}
        for name, value in node.value:
            location = f"{self.name}, line {name.start_mark.line + 1}"
            if not isinstance(name, yaml.ScalarNode):
                raise InputError(f"{location}: a key must be a scalar, not a list or a mapping")
            if name.value in mapping:
                raise InputError(
                    f"{location}: {name.value!r} is given twice. Remove or rename one."
                )
            converted = self._convert_child(name, value, (*key, name.value))
            if name.value == "<<" and isinstance(converted, dict):
                inherited |= converted
            else:
                mapping[name.value] = converted
        return inherited | mapping

    def _convert_child(self, position_node: yaml.Node, node: yaml.Node, key: KeyPath) -> Any:
        self.lines[_casefold_key(key)] = position_node.start_mark.line + 1
        return self._convert_node(node, key)


def _casefold_key(key: KeyPath) -> KeyPath:
    return tuple(part.casefold() if isinstance(part, str) else part for part in key)


def parse_yaml(text: str, name: str) -> Document:
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{name} is too long for a config: over {MAX_CHARACTERS:,} characters")
    # Editors insert tabs, and web pages no-break spaces, where YAML allows only spaces.
    text = text.replace("\xa0", " ")
    tab_indent, space_indent = (re.search(rf"(?m)^{mark}[ \t]*[^\s#]", text) for mark in "\t ")
    if tab_indent and space_indent:
        line = text.count("\n", 0, tab_indent.start()) + 1
        raise InputError(
            f"{name}, line {line}: this line is indented with a tab and others with spaces, so "
            "its depth is unclear. Use spaces."
        )
    text = text.expandtabs(4)
    document = Document(name)
    try:
        node = yaml.compose(text, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line_numbers = [mark.line + 1 for mark in (error.problem_mark, error.context_mark) if mark]
        context = f" ({error.context}, from line {line_numbers[-1]})" if error.context else ""
        raise InputError(
            f"{name}, line {line_numbers[0]}: this is not valid YAML: {error.problem}{context}. "
            "Check the indentation, the brackets and the space after each colon."
        ) from None
    except yaml.YAMLError as error:
        raise InputError(f"{name} is not valid YAML: {str(error).splitlines()[0]}") from None
    except RecursionError:
        raise InputError(f"{name} is nested deeper than the limit of {MAX_DEPTH} levels") from None
    document.value = node and document._convert_node(node, ())
    return document
