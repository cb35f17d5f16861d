"""Tests plugins that are imported on first use."""

import json
import subprocess
import sys
from types import ModuleType

import pytest

import genekin as gk
import third_party_plugins
from genekin.contract.declarations import PLUGIN_KINDS
from genekin.contract.registry import Origin, Registry, collect_plugins, get_registry
from genekin.plugin import Algorithm, PluginReference, hookimpl


def create_module(*references):
    module = ModuleType("referring")
    module.genekin_algorithms = hookimpl(lambda: list(references))
    return module


def create_registry(*references):
    registry = Registry()
    registry.add_module(lambda: create_module(*references), Origin("extra", "1.0", "referring"))
    return registry


@pytest.fixture
def reference(monkeypatch):
    """Return a reference to a list of declarations."""
    monkeypatch.setitem(sys.modules, "declaring", module := ModuleType("declaring"))
    module.PLUGINS = third_party_plugins.genekin_algorithms()
    return PluginReference("signs", "declaring:PLUGINS")


def test_reference_resolves_to_the_declaration_with_its_name(reference):
    plugin = create_registry(reference).get(Algorithm, "signs")
    assert isinstance(plugin, Algorithm) and plugin.name == "signs"
    assert collect_plugins(create_module(reference)) == [plugin]


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("absent_module:PLUGIN", "ModuleNotFoundError"),
        ("declaring:PLUGINS", "declares no algorithm"),
    ],
)
def test_broken_reference_is_reported_on_first_use(reference, target, cause):
    registry = create_registry(reference, PluginReference("broken", target))
    assert registry.list_names(Algorithm) == ["broken", "signs"] and not registry.load_errors
    with pytest.raises(gk.InputError, match=f"'broken' of extra 1.0.*could not be loaded.*{cause}"):
        registry.get(Algorithm, "broken")
    assert [plugin.name for plugin in registry.list_plugins(Algorithm)] == ["signs"]
    assert len(registry.load_errors) == 1


def test_references_with_one_name_conflict(reference):
    registry = create_registry(reference, reference)
    with pytest.raises(gk.InputError, match="Uninstall or rename one"):
        registry.get(Algorithm, "signs")


def test_every_built_in_declaration_has_a_valid_reference():
    registry = get_registry()
    listed = [plugin for kind in PLUGIN_KINDS for plugin in registry.list_plugins(kind)]
    assert registry.load_errors == []
    modules = [m for name, m in sys.modules.items() if name.startswith("genekin_plugins.")]
    values = [value for module in modules for value in vars(module).values()]
    assert [v.name for v in values if isinstance(v, PLUGIN_KINDS) and v not in listed] == []


@pytest.mark.slow
def test_each_plugin_loads_first_and_without_most_others():
    script = """
import json, sys
from genekin.contract.declarations import PLUGIN_KINDS
from genekin.contract.registry import discover_plugins

def list_modules():
    return [name for name in sys.modules if name.startswith("genekin_plugins.")]

registry, modules_by_plugin = discover_plugins(), {}
initial_modules = set(list_modules())
for kind in PLUGIN_KINDS:
    for name in registry.list_names(kind):
        registry.get(kind, name)
        modules_by_plugin[name] = sorted(set(list_modules()) - initial_modules)
        for module in modules_by_plugin[name]:
            parent, _, child = module.rpartition(".")
            if parent in sys.modules:
                vars(sys.modules[parent]).pop(child)
            del sys.modules[module]
print(json.dumps(modules_by_plugin))
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    assert json.loads(output)["kmeans"] == ["genekin_plugins.algorithms.kmeans"]


@pytest.mark.slow
def test_small_run_imports_no_unused_plugin_or_library(tmp_path):
    gk.simulate("blobs").to_frame().to_csv(tmp_path / "matrix.tsv", sep="\t")
    (tmp_path / "config.yaml").write_text(
        "data: matrix.tsv\npreprocess: standardize\nvalidate: silhouette\nreport: false\n"
        "cluster: {kmeans: {algorithm: kmeans, k: 5}}\n"
    )
    script = "import sys, genekin; genekin.run('config.yaml'); print(*sys.modules)"
    command = [sys.executable, "-c", script]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    modules = set(output.stdout.split())
    assert "genekin_plugins.algorithms.kmeans" in modules
    unused = {"genekin_plugins.algorithms.som", "genekin_plugins.validators.gap"}
    assert not modules & {*unused, "matplotlib", "scipy"}
