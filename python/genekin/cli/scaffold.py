"""Writes a new plugin's package from the templates."""

import importlib.util
import re
import shutil
from importlib import resources
from pathlib import Path

import jinja2

from genekin import _core
from genekin.contract.declarations import CONTRACT
from genekin.contract.registry import SAFE_NAME, get_registry
from genekin.errors import InputError


def write_package(directory: Path, kind: str) -> None:
    """Create a plugin package in `directory`, which must not exist and gives the plugin's name."""
    name, module = directory.name, f"genekin_{directory.name}"
    if not SAFE_NAME.fullmatch(name) or name.endswith("_"):
        suggestion = re.sub(r"[^a-z0-9]+", "_", name.casefold()).strip("_").lstrip("0123456789_")
        raise InputError(
            f"{name!r} is not a valid plugin name. Use a-z, 0-9 and _, and start with a letter, "
            f"as in {suggestion or 'my_method'!r}."
        )
    if origin := get_registry().find_origin(kind, name):
        raise InputError(f"the {kind} {name!r} exists already, in {origin}. Choose another name.")
    if importlib.util.find_spec(module):
        raise InputError(f"the module {module} exists already. Choose another name.")
    files = {
        "pyproject.toml": "pyproject.toml",
        "README.md": "README.md",
        f"{module}.py": f"{kind}.py",
        f"tests/test_{name}.py": "test.py",
    }
    values = {"name": name, "module": module, "kind": kind, "contract": CONTRACT}
    try:
        directory.mkdir(parents=True)
    except OSError as error:
        raise InputError(f"cannot create the directory {directory}: {error.strerror}") from None
    try:
        (directory / "tests").mkdir()
        for file, source in files.items():
            text = (
                resources.files("genekin.cli")
                .joinpath(f"templates/{source}.jinja")
                .read_text("utf-8")
            )
            template = jinja2.Template(text, keep_trailing_newline=True, trim_blocks=True)
            (directory / file).write_text(
                template.render(values, version=_core.__version__), "utf-8"
            )
    except OSError:
        shutil.rmtree(directory, ignore_errors=True)
        raise
