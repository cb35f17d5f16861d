"""Tests that a replaced result is kept, and `Result.save`."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest

import genekin as gk
from genekin.contract.registry import discover_plugins
from genekin.plugin import Algorithm, Fit
from genekin.storage import result_directory, transaction
from oracles import read_files
from test_transaction import NEW_FILES, OLD_FILES, commit_with_kill, linux_only, write_files

MATRIX = "id\ta\tb\tc\nx\t1\t2\t3\ny\t2\t4\t7\nz\t9\t5\t1\nw\t8\t6\t2\nv\t5\t1\t5\n"
CONFIG = "data: m.tsv\ncluster: {first: {algorithm: kmeans, k: 2}}\nreport: false\n"
RESULTS, THREE_CLUSTERS = Path("results"), ["cluster.first.k=3"]


@pytest.fixture
def original_files(write_file):
    write_file("m.tsv", MATRIX)
    assert gk.run(write_file("c.yaml", CONFIG)).previous_path is None
    return read_files(RESULTS)


def test_replaced_result_is_kept_unmodified_and_reproduces(original_files, run_cli):
    (RESULTS / "notes.txt").write_text("user text")
    _, stdout, _ = run_cli("run", "c.yaml", "--set", *THREE_CLUSTERS)
    [previous_path] = (RESULTS / "previous").iterdir()
    assert f"kept in {previous_path}" in stdout
    assert read_files(previous_path) == original_files
    assert (gk.load(previous_path)["first"].k, gk.load(RESULTS)["first"].k) == (2, 3)
    assert gk.reproduce(previous_path).identical
    assert gk.run(previous_path / "config.yaml", "other")["first"].k == 2
    assert (RESULTS / "notes.txt").read_text() == "user text"


def test_identical_rerun_makes_no_copy(original_files):
    assert gk.run("c.yaml", fresh=True).previous_path is None
    assert gk.run("c.yaml", report=True).previous_path is None
    assert gk.run("c.yaml", report=True).previous_path is None
    assert not (RESULTS / "previous").exists()
    assert (gk.run("c.yaml").previous_path / "report.html").is_file()


def test_every_replaced_result_is_kept(original_files):
    with pytest.warns(gk.GenekinWarning, match="previous result is kept in results"):
        paths = [gk.run("c.yaml", overrides=[f"seed={seed}"]).previous_path for seed in (2, 3, 4)]
    assert [gk.load(path).record["seed"] for path in paths] == [1, 2, 3]


def test_running_an_edited_config_keeps_the_original_config(original_files):
    config_path = RESULTS / "config.yaml"
    config_path.write_text(config_path.read_text().replace("seed: 1", "seed: 2"))
    assert read_files(gk.run(config_path).previous_path) == original_files


def test_result_is_copied_without_hard_links(original_files, monkeypatch):
    def reject_link(*_):
        raise PermissionError

    monkeypatch.setattr(Path, "hardlink_to", reject_link)
    assert read_files(gk.run("c.yaml", overrides=THREE_CLUSTERS).previous_path) == original_files


def test_user_file_named_previous_is_not_overwritten(original_files):
    (RESULTS / "previous").write_text("user text")
    with pytest.raises(gk.InputError, match="would overwrite previous"):
        gk.run("c.yaml", overrides=THREE_CLUSTERS)
    assert read_files(RESULTS) == original_files | {"previous": b"user text"}


def commit_keeping_previous(directory, files, before_copy=lambda: None):
    with (
        transaction.lock_directory(directory, [], None) as locked_directory,
        locked_directory.stage_and_commit() as staging,
    ):
        write_files(staging, files)
        result_directory.write_record({"format": 2, "config": {}, "inputs": {}}, staging)
        before_copy()
        locked_directory.stage_previous_result()


@pytest.mark.slow
@linux_only
def test_kill_at_any_step_leaves_exactly_one_copy_of_the_old_result(tmp_path):
    for step in itertools.count():
        commit_keeping_previous(directory := tmp_path / str(step), OLD_FILES)
        old_files = read_files(directory)
        finished = commit_with_kill(commit_keeping_previous, directory, step)
        commit_keeping_previous(directory, NEW_FILES)
        assert [read_files(path) for path in (directory / "previous").iterdir()] == [old_files]
        if finished:
            break
    assert step > 20


def test_saved_result_loads_with_its_report_scores_and_tables(tmp_path):
    data = gk.preprocess(gk.simulate("five_curves"), "standardize")
    result = gk.cluster(data, "kmeans", k=[4, 5], choose="silhouette").at(4)
    scores = gk.validate(result, "silhouette")
    assert result.save(tmp_path, name="curves").failures == {}
    run = gk.load(tmp_path)
    assert (run["curves"].k, run["curves"].ks) == (4, [4, 5])
    assert run["curves"].assignments.equals(result.assignments)
    assert "silhouette_clusters" in run["curves"].tables
    assert run.scores.query("validator == 'silhouette'")["value"].tolist() == list(scores["value"])
    assert "k-means" in run.record["methods"]
    assert (tmp_path / "curves/heat_map.png").is_file()
    assert "curves" in (tmp_path / "report.html").read_text("utf-8")
    with pytest.raises(gk.InputError, match="no input files"):
        gk.reproduce(tmp_path)


def test_save_keeps_a_different_result_only(tmp_path):
    result = gk.cluster(gk.simulate("five_curves"), "kmeans", k=5)
    assert [result.save(tmp_path, report=False).previous_path for _ in range(2)] == [None, None]
    assert gk.load(result.merge(1, 2).save(tmp_path, report=False).previous_path)["kmeans"].k == 5
    with pytest.raises(gk.InputError, match="not a valid directory name"):
        result.save(tmp_path, name="../other")


def test_loaded_result_is_saved_without_its_plugin(tmp_path):
    gk.register(Algorithm("parity", lambda data, *_: Fit(np.arange(data.shape[0]) % 2)))
    try:
        gk.cluster(gk.simulate("five_curves"), "parity", k=2).save(tmp_path / "a", report=False)
    finally:
        discover_plugins.cache_clear()
    gk.load(tmp_path / "a")["parity"].save(tmp_path / "b", report=False)
    assert json.loads((tmp_path / "b/run.json").read_text())["analyses"] == ["parity"]


def test_list_settings_describes_a_plugin():
    settings = gk.list_settings("enrichment").set_index("name")
    assert settings.loc["gene_sets", "required"]
    assert settings.loc["min_size"].tolist()[:3] == [5, False, "from 1"]
    with pytest.raises(gk.InputError, match="kind='algorithm' or kind='recipe'"):
        gk.list_settings("auto")
    with pytest.raises(gk.InputError, match="Did you mean 'kmeans'"):
        gk.list_settings("kmean")
