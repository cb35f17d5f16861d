"""Replaces the placeholders of docs/api/*.md with sections that are generated from the code.

A placeholder is a fenced block with one of these headers:

{api} MODULE
    Documents the names in the block. `*` stands for the public names that no block of the page
    lists.
{api-by-module} MODULE
    Documents all public names, in one section for each module that defines some.
{commands}
    Documents each command and its options.
{config-keys} SECTION
    Documents the keys of a part of a config.
"""

import argparse
import html
import importlib
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx

from api_reference import find_defining_module, format_names, list_public_names
from genekin.cli.main import build_parser
from genekin.cli.plugin_reference import format_full_reference, format_settings_table
from genekin.pipeline.plugin_settings import describe_properties
from genekin.pipeline.schema import build_config_schema

_PLACEHOLDER_PATTERN = re.compile(
    r"^```\{(api|api-by-module|commands|config-keys)\} *(\S*)\n(.*?)^```$", re.M | re.S
)


def _format_api(module_name: str, names: list[str], page_text: str) -> Iterator[str]:
    if names == ["*"]:
        blocks = _PLACEHOLDER_PATTERN.findall(page_text)
        listed_names = {name for _, _, content in blocks for name in content.split()}
        names = [name for name in list_public_names(module_name) if name not in listed_names]
    return format_names(module_name, names)


def _format_api_by_module(module_name: str) -> Iterator[str]:
    names_by_module = defaultdict(list)
    for name in list_public_names(module_name):
        names_by_module[find_defining_module(module_name, name)].append(name)
    for defining_module, names in sorted(names_by_module.items()):
        topic = defining_module.removeprefix(module_name).lstrip(".").replace("_", " ")
        yield from (f"## {topic.capitalize() or 'General'}", "")
        if topic:
            yield from (importlib.import_module(defining_module).__doc__, "")
        yield from format_names(module_name, names)


def _get_subparsers(parser: argparse.ArgumentParser) -> dict[str, argparse.ArgumentParser]:
    return next(action.choices for action in parser._actions if action.dest == "command")


def _format_argument(action: argparse.Action) -> str:
    metavar = action.metavar or "\\|".join(action.choices or [action.dest.upper()])
    value = "" if action.nargs == 0 else metavar + " ..." * (action.nargs == "+")
    # A flag with underscores repeats the one with hyphens.
    flags = ", ".join(flag for flag in action.option_strings if "_" not in flag)
    return f"{flags} {value}".strip()


def _format_commands() -> Iterator[str]:
    for command in _get_subparsers(build_parser()):
        parser = _get_subparsers(build_parser(command))[command]
        positionals = [_format_argument(a) for a in parser._actions if not a.option_strings]
        usage = " ".join([parser.prog, *positionals, "[OPTIONS]"])
        yield from (f"## {parser.prog}", "", parser.description, "", f"`{usage}`", "")
        for group_index, group in enumerate(parser._action_groups):
            actions = [a for a in group._group_actions if a.help and a.dest != "help"]
            if not actions:
                continue
            title = group.title.capitalize() if group_index else "Arguments"
            yield from (f"| {title} | Meaning |", "|---|---|")
            for action in actions:
                meaning = html.escape(" ".join((action.help % vars(action)).split()), quote=False)
                yield f"| `{_format_argument(action)}` | {meaning[0].upper()}{meaning[1:]} |"
            yield ""


def _format_config_keys(section: str) -> Iterator[str]:
    schema = build_config_schema()
    run, benchmark = schema["else"], schema["then"]
    data = run["properties"]["data"]["anyOf"][-1]
    dataset = benchmark["properties"]["datasets"]["additionalProperties"]["anyOf"][-1]
    dataset_keys = {k: v for k, v in dataset["properties"].items() if k not in data["properties"]}
    analysis = run["properties"]["cluster"]["additionalProperties"]
    algorithm_keys = [case["then"]["properties"] for case in analysis["allOf"]]
    common_keys = {
        k: v for k, v in algorithm_keys[0].items() if all(k in a for a in algorithm_keys)
    }
    object_schemas = {
        "cluster": analysis | {"properties": common_keys | analysis["properties"]},
        "run": run,
        "data": data,
        "figures": run["properties"]["figures"]["additionalProperties"],
        "benchmark": benchmark,
        "datasets": {"properties": dataset_keys},
    }
    settings = list(describe_properties(object_schemas[section]))
    if undocumented := [setting.name for setting in settings if not setting.description]:
        raise ValueError(f"the config keys {undocumented} of {section!r} have no description")
    return format_settings_table(settings)


def expand_placeholders(app: Sphinx, docname: str, source: list[str]) -> None:
    def format_section(placeholder: re.Match[str]) -> str:
        match placeholder.groups():
            case "api", module_name, content:
                lines = _format_api(module_name, content.split(), source[0])
            case "api-by-module", module_name, _:
                lines = _format_api_by_module(module_name)
            case "config-keys", section, _:
                lines = _format_config_keys(section)
            case _:
                lines = _format_commands()
        return "\n".join(lines)

    if docname == "docs/reference":  # the repository's copy may be outdated
        source[0] = "\n".join(format_full_reference())
    else:
        source[0] = _PLACEHOLDER_PATTERN.sub(format_section, source[0])


def unlink_type_prose(app: Sphinx, doctree: nodes.document) -> None:
    """Link only class names in a numpydoc type. Sphinx would resolve `shape` to an attribute."""
    for node in list(doctree.findall(addnodes.pending_xref)):
        if node.get("refspecific") and not node["reftarget"][:1].isupper():
            node.replace_self(node.children)


def shorten_defaults(*arguments: Any) -> tuple[str, str] | None:
    """Show a default that is a class by its name, and a default factory as `...`."""
    *_, signature, return_annotation = arguments
    if not signature:
        return None
    signature = re.sub(r"<class '[\w.]*?(\w+)'>", r"\1", signature)
    return signature.replace("<factory>", "..."), return_annotation


def setup(app: Sphinx) -> None:
    app.connect("autodoc-process-signature", shorten_defaults)
    app.connect("doctree-read", unlink_type_prose)
    app.connect("source-read", expand_placeholders)
