import ast
import os
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy

import genekin as gk
import third_party_plugins
from genekin.plugin import Algorithm, Fit, hookimpl
from oracles import NA, SIX_ROWS, make_blobs

ROOT = Path(__file__).parents[1]


def create_plugin_module(*algorithms):
    module = ModuleType("declaring")
    module.genekin_algorithms = hookimpl(lambda: list(algorithms))
    return module


def test_renumbering_applies_to_labels_memberships_and_tables(install_plugins):
    install_plugins(third_party_plugins)
    x = np.vstack([[NA] * 5, make_blobs(60, 5)])
    result = gk.cluster(x, "bands", k=range(2, 6))
    assert (result.k, result.ks, result.model) == (3, [2, 3, 5], "bands")
    assert "four is unlucky" in result.notes[-1]
    assert_array_equal(result.memberships[1:].argmax(axis=1) + 1, result.labels[1:])
    assert_allclose(result.assignments["confidence"][1:], result.memberships[1:].max(axis=1))
    assert_array_equal(result.tables["levels"]["cluster"], result.labels[1:])
    assert_array_equal(result.tables["levels"]["id"], result.ids[1:])
    assert np.isfinite(gk.validate(result, "fom")["value"]).all()


def test_layer_rows_are_input_indices(install_plugins):
    install_plugins(third_party_plugins)
    x = np.vstack([[NA] * 5, make_blobs(60, 5)])
    result = gk.cluster(x, "signs")
    assert_array_equal(result.layers[1].rows, np.flatnonzero(x[:, 1] > 0))
    with pytest.raises(gk.InputError, match="needs a partition"):
        gk.validate(result, "fom")
    with pytest.raises(gk.InputError, match="Remove `k`"):
        gk.cluster(x, "signs", k=2)


def test_a_metric_in_python_builds_trees(install_plugins):
    install_plugins(third_party_plugins)
    x = make_blobs(30, 4)
    assert_allclose(gk.linkage(x, metric="chebyshev"), hierarchy.linkage(x, "average", "chebyshev"))


def test_missing_values_are_rejected_unless_the_plugin_supports_them(install_plugins):
    install_plugins(third_party_plugins)
    with pytest.raises(gk.InputError, match=r"'bands' does not support missing values.*impute"):
        gk.cluster([[1, NA], [2, 3], [4, 5]], "bands", k=2)


@pytest.mark.parametrize(
    ("fit", "message"),
    [
        (lambda *_: 1 / 0, "ZeroDivisionError"),
        (lambda *_: [0] * 6, "not a Fit"),
        (lambda *_: Fit(np.zeros(5, int)), "shape"),
        (lambda *_: Fit(np.zeros(6)), "must be integers"),
        (lambda data, *_: data.values.fill(0), "read-only"),
    ],
)
def test_plugin_error_names_the_plugin(install_plugins, fit, message):
    install_plugins(create_plugin_module(Algorithm("faulty", fit)))
    with pytest.raises(gk.PluginError, match=f"the algorithm 'faulty' failed.*{message}"):
        gk.cluster(SIX_ROWS, "faulty", k=2)


def test_failing_analysis_does_not_affect_the_others(install_plugins, write_file, run_cli):
    install_plugins(create_plugin_module(Algorithm("faulty", lambda *_: 1 / 0)))
    analyses = "{bad: {algorithm: faulty, k: 2}, good: {algorithm: kmeans, k: 2}}"
    config = write_file("c.yaml", f"data: {{simulate: five_curves}}\ncluster: {analyses}")
    status, _, stderr = run_cli("run", config)
    run = gk.load("results")
    assert (status, list(run), list(run.failures)) == (1, ["good"], ["bad"])
    assert "bad failed" in stderr


def test_duplicate_plugin_name_error_names_both_origins(install_plugins):
    install_plugins(create_plugin_module(Algorithm("kmeans", print)))
    with pytest.raises(
        gk.InputError, match=r"genekin_plugins\.algorithms.*outside 1.0 \(declaring"
    ):
        gk.cluster(SIX_ROWS, "kmeans", k=2)
    assert gk.cluster(SIX_ROWS, "hierarchical", k=2).k == 2


def test_entry_points_load_and_a_broken_one_is_reported(write_file, tmp_path):
    write_file("extra-1.0.dist-info/METADATA", "Name: extra\nVersion: 1.0\n")
    write_file(
        "extra-1.0.dist-info/entry_points.txt",
        "[genekin]\nalgorithms = third_party_plugins\nb = broken\n",
    )
    write_file("broken.py", "import a_package_that_is_absent")
    environment = os.environ | {"PYTHONPATH": f"{tmp_path}{os.pathsep}{ROOT / 'tests'}"}
    command = [sys.executable, "-m", "genekin", "plugins"]
    process = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert {"bands", "kmeans"} <= set(process.stdout.split())
    assert "extra 1.0 (broken) could not be loaded" in process.stderr


def collect_imports(directory):
    imported_names = set()
    for path in directory.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                imported_names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported_names |= {f"{node.module}.{alias.name}" for alias in node.names}
    return {".".join(name.split(".")[:2]) for name in imported_names}


def test_plugins_import_only_the_contract_and_framework_imports_no_plugin():
    used = {name for name in collect_imports(ROOT / "plugins") if name.split(".")[0] == "genekin"}
    assert used == {"genekin.plugin", "genekin.kernel"}
    assert not [
        n for n in collect_imports(ROOT / "python/genekin") if n.startswith("genekin_plugins")
    ]
