"""Cached tasks are reused unless they are stale or corrupt."""

import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_equal
from pandas.testing import assert_frame_equal

import genekin as gk
import third_party_plugins
from genekin.contract.registry import get_registry
from genekin.plugin import Algorithm, Fit, Layer
from genekin.runtime import cache, serialization
from oracles import SMALL_CONFIG, read_deterministic_files

CONFIG = {
    "data": {"matrix": "m.csv"},
    "preprocess": ["standardize"],
    "cluster": {"a": {"algorithm": "counted", "k": "2..3", "choose": "fom"}},
    "validate": [{"fom": {"folds": 2}}],
    "export": "none",
}


@pytest.fixture
def run_and_count_calls(install_plugins, write_file, monkeypatch):
    """Return a function that runs CONFIG with overrides and counts algorithm calls per k."""
    install_plugins(third_party_plugins)
    monkeypatch.setattr("genekin.report.page.write_report", lambda *_: None)
    write_file("m.csv", gk.simulate("five_curves", genes=20, samples=4).to_frame().to_csv())

    def run(*overrides, **options):
        third_party_plugins.CALLS.clear()
        assert not gk.run(CONFIG, overrides=overrides, **options).failures
        return Counter(third_party_plugins.CALLS)

    return run


def test_rerun_computes_only_uncached_tasks(run_and_count_calls):
    assert run_and_count_calls() == {2: 3, 3: 3}
    expected_tables = read_deterministic_files(Path("results"))
    assert not run_and_count_calls()
    assert read_deterministic_files(Path("results")) == expected_tables
    assert run_and_count_calls("cluster.a.k=2..4") == {4: 3}
    assert not run_and_count_calls(
        "cluster={b: {algorithm: counted, k: [2, 4], choose: silhouette}}"
    )
    assert not run_and_count_calls(
        "validate=[{stability: {folds: 2, resamples: 0}}]", "cluster.a.choose=apn"
    )
    assert run_and_count_calls("validate.fom.folds=4") == {2: 4, 3: 4}
    assert run_and_count_calls(fresh=True) == {2: 3, 3: 3}


def test_moved_directory_retains_its_cache(run_and_count_calls, tmp_path, monkeypatch):
    run_and_count_calls()
    Path("moved").mkdir()
    for name in "results", "m.csv":
        Path(name).rename(Path("moved", name))
    monkeypatch.chdir("moved")
    assert not run_and_count_calls()


@pytest.mark.parametrize(
    "override", ["seed=2", "cluster.a.shift=1", "preprocess=[center]", "axis=samples"]
)
def test_changed_settings_invalidate_the_cache(run_and_count_calls, override):
    run_and_count_calls()
    assert run_and_count_calls(override) == {2: 3, 3: 3}


def test_changed_data_or_auxiliary_file_invalidates_the_cache(run_and_count_calls, write_file):
    write_file("side.txt", "1")
    run_and_count_calls("cluster.a.side=side.txt")
    assert not run_and_count_calls("cluster.a.side=side.txt")
    write_file("side.txt", "2")
    assert run_and_count_calls("cluster.a.side=side.txt")
    stale_tasks = set(Path("results/.genekin/tasks").iterdir())
    write_file("m.csv", Path("m.csv").read_text().replace("g1,", "h1,"))
    assert run_and_count_calls("cluster.a.side=side.txt")
    assert not stale_tasks & set(Path("results/.genekin/tasks").iterdir())


def test_different_instruction_set_invalidates_the_cache(run_and_count_calls, monkeypatch):
    run_and_count_calls()
    monkeypatch.setattr("genekin.kernel.get_instruction_set", lambda: "other")
    assert run_and_count_calls()


@pytest.mark.parametrize("corruption", ["cut", "flipped", "empty", "swapped"])
def test_corrupt_cache_entry_is_recomputed(run_and_count_calls, corruption):
    run_and_count_calls()
    expected_tables, paths = (
        read_deterministic_files(Path("results")),
        sorted(Path("results/.genekin/tasks").iterdir()),
    )
    contents = [path.read_bytes() for path in paths]
    for index, (path, content) in enumerate(zip(paths, contents, strict=True)):
        corrupted = content[:-1], content[:-1] + bytes([content[-1] ^ 1]), b"", contents[index - 1]
        path.write_bytes(corrupted[["cut", "flipped", "empty", "swapped"].index(corruption)])
    assert run_and_count_calls() == {2: 3, 3: 3}
    assert read_deterministic_files(Path("results")) == expected_tables


def test_interrupted_run_resumes(run_and_count_calls, monkeypatch):
    run_and_count_calls(out="whole")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(third_party_plugins, "INTERRUPT_AT", 5)
        run_and_count_calls(threads=1)
    assert run_and_count_calls().total() == 2
    assert read_deterministic_files(Path("results")) == read_deterministic_files(Path("whole"))


def test_unused_cache_entries_are_evicted_above_the_size_limit(run_and_count_calls, monkeypatch):
    run_and_count_calls()
    task_count = len(list(Path("results/.genekin/tasks").iterdir()))
    monkeypatch.setattr(cache, "MAX_UNUSED_BYTES", 0)
    run_and_count_calls("seed=2")
    assert len(list(Path("results/.genekin/tasks").iterdir())) == task_count


def test_interactively_registered_plugin_is_never_cached(install_plugins, tmp_path):
    for split_index in 5, 15:
        halves = Algorithm(
            "halves",
            lambda *_, split_index=split_index: Fit((np.arange(20) < split_index).astype(int)),
        )
        get_registry().register(halves)
        run = gk.run(SMALL_CONFIG | {"cluster": {"a": {"algorithm": "halves", "k": 2}}}, tmp_path)
        assert (run["a"].labels == run["a"].labels[0]).sum() == split_index


@pytest.mark.slow
def test_editing_a_plugin_or_its_helper_invalidates_only_its_tasks(write_file, tmp_path):
    write_file("extra-1.0.dist-info/METADATA", "Name: extra\nVersion: 1.0\n")
    write_file("extra-1.0.dist-info/entry_points.txt", "[genekin]\nextra = extra\n")
    source = (
        "from scipy.spatial.distance import pdist\nfrom genekin.plugin import *\n"
        "def between(data):\n    import helper\n    return pdist(data.values, helper.NAME) * {}\n"
        "@hookimpl\ndef genekin_metrics():\n    return [Metric('mine', between)]\n"
    )
    # The algorithm looks up the metric by name.
    analyses = SMALL_CONFIG["cluster"] | {
        "tree": {"algorithm": "hierarchical", "metric": "mine", "k": 2}
    }
    write_file("c.yaml", json.dumps(SMALL_CONFIG | {"cluster": analyses}))
    observations = []
    for factor, name in (1, "cityblock"), (1, "cityblock"), (10, "cityblock"), (10, "cosine"):
        write_file("extra.py", source.format(factor))
        write_file("helper.py", f"NAME = {name!r}")
        subprocess.run([sys.executable, "-m", "genekin", "run", "c.yaml"], check=True)
        run = gk.load("results")
        observations.append((run["tree"].tree[-1, 2], run.record["reused_tasks"]))
    (first, _), same, larger, other = observations
    assert (same, larger) == ((first, 5), (pytest.approx(10 * first), 2))
    assert other[0] < first * 10 and other[1] == 2


def test_plugin_edited_after_loading_is_not_cached(run_and_count_calls, monkeypatch):
    get_registry().find_origin("algorithm", "counted").__dict__["loaded_ns"] = 0
    assert run_and_count_calls() == run_and_count_calls() == {2: 3, 3: 3}


def test_serialization_round_trips_exactly():
    frame = pd.DataFrame(
        {
            "text": ["NA", None, "\ud800"],
            "string": pd.array(["a", None, ""], "string"),
            "mixed": [1, "1", (2.0, None)],
            "small": np.array([1, 2, 3], np.uint8),
            "float": np.array([0.1, np.nan, -np.inf], np.float32),
            "nullable": pd.array([1, None, 2**60], "Int64"),
            "kind": pd.Categorical(["b", "a", None], ["b", "a"], ordered=True),
            7: pd.to_datetime(["2020-01-01", None, "2021-01-01"]),
        },
        pd.Index(["x", "y", "x"], name="id"),
    )
    labels = np.arange(-129, 128)
    details = {"a": (1, [2.5, None, True]), 3: np.float32(0.1), "e": np.empty((0, 3)), "n": -0.0}
    tables = {"full": frame, "empty": pd.DataFrame(), "no_rows": frame[:0]}
    fit = Fit(labels, layers=[Layer(labels, labels[::2])], details=details, tables=tables)
    unpacked = serialization.deserialize_value(
        serialization.serialize_value(fit, [Fit, Layer]), [Fit, Layer]
    )
    assert unpacked.labels is unpacked.layers[0].rows and unpacked.labels.dtype == labels.dtype
    assert_equal(vars(unpacked.layers[0]), vars(fit.layers[0]))
    assert repr(unpacked.details) == repr(details)
    for name, table in tables.items():
        assert_frame_equal(unpacked.tables[name], table, check_exact=True, check_index_type=True)
    assert serialization.compute_digest(unpacked) == serialization.compute_digest(fit)


def test_serialization_rejects_functions_undeclared_classes_and_object_arrays():
    with pytest.raises(serialization.NotSerializableError):
        serialization.serialize_value({"function": print}, [Fit])
    with pytest.raises(ValueError, match="not a serialized value"):
        serialization.deserialize_value(
            serialization.serialize_value(Layer(np.ones(1), np.ones(1)), [Layer]), [Fit]
        )
    text = b'["array",[1],"|O","|O"]'
    with pytest.raises(ValueError, match="not a serialized value"):
        serialization.deserialize_value(len(text).to_bytes(8, "little") + text + bytes(8), [])
