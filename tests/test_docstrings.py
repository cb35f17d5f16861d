"""The public interface is documented in numpydoc style, and its examples run."""

import doctest
import importlib
import inspect
import pkgutil
import re

import pytest

import genekin

PUBLIC_MODULES = ("genekin", "genekin.plugin", "genekin.kernel", "genekin.testing")
MODULE_NAMES = [
    module.name
    for module in pkgutil.walk_packages(genekin.__path__, "genekin.")
    if not module.name.endswith(("__main__", "_core"))
]


def list_public_functions():
    functions = {}
    for module in map(importlib.import_module, PUBLIC_MODULES):
        for value in (getattr(module, name) for name in module.__all__):
            members = [*vars(value).items()] if inspect.isclass(value) else [("", value)]
            for name, member in members:
                function = inspect.unwrap(getattr(member, "__func__", member))
                is_public = inspect.isfunction(function) and not name.startswith("_")
                if is_public and function.__module__.startswith("genekin"):
                    functions[f"{function.__module__}.{function.__qualname__}"] = function
    return functions


def test_every_public_function_documents_its_parameters():
    functions, undocumented = list_public_functions(), []
    for name, function in functions.items():
        docstring = inspect.getdoc(function) or ""
        section = docstring.partition("Parameters\n----------\n")[2]
        documented = re.findall(r"\w+", " ".join(re.findall(r"(?m)^[*\w][^:\n]*", section)))
        parameters = set(inspect.signature(function).parameters) - {"self", "cls"}
        if not docstring or parameters - set(documented):
            undocumented.append(name)
    assert len(functions) > 100 and undocumented == []


@pytest.mark.slow
def test_the_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pytest.importorskip("distributed")
    options = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    results = {
        name: doctest.testmod(importlib.import_module(name), optionflags=options)
        for name in MODULE_NAMES
    }
    assert [name for name, result in results.items() if result.failed] == []
    assert sum(result.attempted for result in results.values()) > 30
