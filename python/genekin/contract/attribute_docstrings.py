"""Reads the docstrings that follow the attributes of a class.

pydantic's `use_attribute_docstrings` does the same with the pure-Python tokenizer, which takes most
of the time of loading the plugins.
"""

import ast
import inspect
import itertools
import linecache
import re
from types import FrameType


def read_attribute_docstrings(cls: type) -> dict[str, str]:
    """Return the docstrings by attribute name. Call it while the class statement is executing."""
    frame = inspect.currentframe()
    while frame:
        is_in_module = frame.f_globals.get("__name__") == cls.__module__
        if is_in_module and (definition := _parse_class_statement(frame, cls.__name__)):
            return {
                attribute.target.id: inspect.cleandoc(following.value.value)
                for attribute, following in itertools.pairwise(definition.body)
                if isinstance(attribute, ast.AnnAssign)
                and isinstance(attribute.target, ast.Name)
                and isinstance(following, ast.Expr)
                and isinstance(following.value, ast.Constant)
                and isinstance(following.value.value, str)
            }
        frame = frame.f_back
    return {}


def _parse_class_statement(frame: FrameType, name: str) -> ast.ClassDef | None:
    """Return the definition of the class `name`, if `frame` is executing it and has source code."""
    lines = linecache.getlines(frame.f_code.co_filename, frame.f_globals)[frame.f_lineno - 1 :]
    if not (header := lines and re.match(rf"([ \t]*)class\s+{re.escape(name)}\b", lines[0])):
        return None
    indentation = header[1]
    dedented_line = re.compile(rf"[ \t]{{0,{len(indentation)}}}[^\s#)]")
    # A dedented line ends the class, unless it is within a string or brackets.
    ends = (index for index, line in enumerate(lines) if index and dedented_line.match(line))
    for end in itertools.chain(ends, [len(lines)]):
        try:
            module = ast.parse("if True:\n" * bool(indentation) + "".join(lines[:end]))
        except SyntaxError:
            continue
        return next(node for node in ast.walk(module) if isinstance(node, ast.ClassDef))
    return None
