"""Formats the reStructuredText that documents a module's public names.

autodoc documents the functions and methods. Constants, type aliases and fields are read from the
source: autodoc loses the docstring of a re-exported constant, and expands aliases such as `Floats`.
"""

import ast
import functools
import importlib
import inspect
import itertools
import textwrap
from collections.abc import Iterator
from typing import NamedTuple

from sphinx.util import logging

import genekin

_logger = logging.getLogger(__name__)
_MAX_VALUE_LENGTH = 120


class Attribute(NamedTuple):
    annotation: str
    value: str
    docstring: str


def list_public_names(module_name: str) -> list[str]:
    return [name for name in importlib.import_module(module_name).__all__ if name[0] != "_"]


@functools.cache
def _parse_module(module_name: str) -> ast.Module:
    return ast.parse(inspect.getsource(importlib.import_module(module_name)))


def _format_annotation(annotation: ast.expr) -> str:
    return (
        str(annotation.value) if isinstance(annotation, ast.Constant) else ast.unparse(annotation)
    )


def _read_attributes(statements: list[ast.stmt]) -> dict[str, Attribute]:
    """Return the public assignments among `statements` that are followed by a docstring."""
    attributes = {}
    for statement, following in itertools.pairwise(statements):
        match statement, following:
            case ast.AnnAssign(target=target) | ast.Assign(targets=[target]), ast.Expr(
                ast.Constant(str(docstring))
            ):
                annotation = getattr(statement, "annotation", None)
                attributes[ast.unparse(target).removeprefix("self.")] = Attribute(
                    _format_annotation(annotation) if annotation else "",
                    ast.unparse(statement.value) if statement.value else "",
                    inspect.cleandoc(docstring),
                )
    return {name: attribute for name, attribute in attributes.items() if name[0] != "_"}


def find_defining_module(module_name: str, name: str) -> str:
    """Follow the imports of `name` to the last module of genekin that has it."""
    for node in ast.walk(_parse_module(module_name)):
        if (
            isinstance(node, ast.ImportFrom)
            and node.module.startswith("genekin")
            and name in (alias.name for alias in node.names)
        ):
            return find_defining_module(node.module, name)
    return module_name


def _format_attribute(directive: str, name: str, attribute: Attribute) -> Iterator[str]:
    yield f".. py:{directive}:: {name}"
    if directive == "attribute":
        yield "   :no-contents-entry:"
    if attribute.annotation not in ("", "TypeAlias"):
        yield f"   :type: {attribute.annotation}"
    is_implementation = attribute.value.startswith(("field(", "Field(", "Annotated["))
    if 0 < len(attribute.value) <= _MAX_VALUE_LENGTH and not is_implementation:
        yield f"   :value: {attribute.value}"
    yield from ("", textwrap.indent(attribute.docstring, "   "), "")


def _format_members(cls: type) -> Iterator[str]:
    """Document the fields, then the properties and methods, with those of genekin base classes."""
    attributes: dict[str, Attribute] = {}
    members: dict[str, object] = {}
    for base in reversed(cls.__mro__):
        if not base.__module__.startswith("genekin"):
            continue
        definition = next(
            node
            for node in ast.walk(_parse_module(base.__module__))
            if isinstance(node, ast.ClassDef) and node.name == base.__name__
        )
        attributes |= _read_attributes(definition.body)
        for node in definition.body:
            if isinstance(node, ast.FunctionDef) and node.name == "__init__":
                instance_attributes = _read_attributes(node.body).items()
                attributes |= {name: a._replace(value="") for name, a in instance_attributes}
            elif isinstance(node, ast.FunctionDef) and node.name[0] != "_":
                members[node.name] = vars(base)[node.name]
    for name, attribute in attributes.items():
        if not attribute.annotation.startswith("ClassVar"):
            yield from _format_attribute("attribute", name, attribute)
    for name, member in members.items():
        is_property = isinstance(member, property | functools.cached_property)
        if name not in attributes:
            yield from (f".. auto{'property' if is_property else 'method'}:: {name}", "")


def _format_name(module_name: str, name: str) -> Iterator[str]:
    value = getattr(importlib.import_module(module_name), name)
    defining_module = find_defining_module(module_name, name)
    if attribute := _read_attributes(_parse_module(defining_module).body).get(name):
        yield from _format_attribute("data", name, attribute)
    elif module_name != "genekin" and name in genekin.__all__ and value is getattr(genekin, name):
        alias = Attribute("", "", f"The same as :py:obj:`genekin.{name}`.")
        yield from _format_attribute("data", name, alias)
    elif inspect.isclass(value):
        # Without documented parameters, the constructor is not public.
        signature = "" if "Parameters\n" in (value.__doc__ or "") else "()"
        yield from (f".. autoclass:: {name}{signature}", "")
        yield textwrap.indent("\n".join(_format_members(value)), "   ")
    elif inspect.isroutine(value) and value.__doc__:
        yield from (f".. autofunction:: {name}", "")
    else:
        _logger.warning("%s.%s has no docstring in %s", module_name, name, defining_module)


def format_names(module_name: str, names: list[str]) -> Iterator[str]:
    """Return the lines of a MyST block that documents `names` as members of `module_name`."""
    yield from ("```{eval-rst}", f".. currentmodule:: {module_name}", "")
    for name in names:
        yield from _format_name(module_name, name)
    yield from ("```", "")
