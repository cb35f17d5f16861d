import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import genekin as gk
import third_party_plugins
from oracles import read_files

RESULT_DIRECTORIES = Path(__file__).parent / "result_directories"
CONFIG = (
    "data: {matrix: data/m.csv}\ncluster: {a: {algorithm: kmeans, k: 2}}\nvalidate: [silhouette]"
)


@pytest.fixture
def project(write_file, run_cli):
    """Return a project directory that was moved after its run."""
    write_file("old/data/m.csv", "id,x,y\ng1,9,0\ng2,8,0\ng3,9,1\ng4,0,9\ng5,1,8\n")
    run_cli("run", write_file("old/c.yaml", CONFIG), "--out", "old/results")
    Path("old/c.yaml").unlink()
    return Path("old").rename("new")


def replace_in_file(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_moved_result_reproduces_without_modifying_its_directory(project, run_cli):
    shutil.rmtree(project / "results/.genekin")
    before = read_files(project)
    status, stdout, _ = run_cli("reproduce", "new/results")
    assert (status, stdout[:10], stdout.count("\n")) == (0, "Identical:", 1)
    assert read_files(project) == before and not (project / "results/.genekin").exists()


def test_a_changed_input_is_named_with_the_labels_that_it_changes(project, run_cli):
    replace_in_file(project / "data/m.csv", "g3,9,1", "g3,1,9")
    status, stdout, _ = run_cli("reproduce", "new/results")
    assert status == 1 and "../data/m.csv has the checksum" in stdout
    assert "clusters.tsv: a differs in 1 of 5 labels: g3 (1 to 2)" in stdout
    assert "2 values changed, the first of g3 in x (9.0 to 1.0)" in stdout
    assert "silhouette of a differs at k = 2" in stdout


def test_changed_input_is_reported_even_if_results_are_equal(project):
    replace_in_file(project / "data/m.csv", "g3,9,1", "g3,9.0,1")
    reproduction = gk.reproduce("new/results")
    assert (reproduction.identical, len(reproduction.inputs), reproduction.results) == (
        False,
        1,
        [],
    )


def test_unreadable_input_is_reported(project):
    replace_in_file(project / "data/m.csv", "g3,9,1", "g3,inf,1")
    reproduction = gk.reproduce("new/results")
    assert reproduction.inputs and "the run now fails" in reproduction.results[0]


def test_moved_input_can_be_located_with_set(project, run_cli):
    (project / "data/m.csv").rename("renamed.csv")
    status, _, stderr = run_cli("reproduce", "new/results")
    assert status == 2 and "m.csv" in stderr and "--set" in stderr
    assert run_cli("reproduce", "new/results", "--set", "data.matrix=renamed.csv")[0] == 0


def test_edited_and_missing_tables_are_reported(project):
    table = pd.read_csv(path := project / "results/clusters.tsv", sep="\t")
    table.assign(a=3 - table["a"]).to_csv(path, sep="\t", index=False)
    (project / "results/a/profiles.tsv").unlink()
    assert gk.reproduce("new/results").results == [
        "clusters.tsv was changed after the run",
        "clusters.tsv: a has the same clusters under other numbers",
        "files missing from the result directory: a/profiles.tsv",
    ]


def test_versions_are_reported(project):
    record = json.loads((path := project / "results/run.json").read_text())
    plugins = {plugin["name"]: plugin for plugin in record["plugins"]}
    plugins["kmeans"]["version"], plugins["silhouette"]["code"] = "0.0.1", "other"
    record["machine"]["numpy"] = "1.0"
    path.write_text(json.dumps(record))
    reproduction = gk.reproduce("new/results")
    assert reproduction.identical and len(reproduction.software) == 3
    for part in "kmeans: now from", "genekin 0.0.1", "silhouette: genekin", "other code", "was 1.0":
        assert part in str(reproduction)


def test_format_1_directory_reproduces_its_labels(install_plugins):
    install_plugins(third_party_plugins)
    reproduction = gk.reproduce(RESULT_DIRECTORIES / "format-1/layers")
    assert not reproduction.inputs and not [
        line for line in reproduction.results if "label" in line
    ]
    assert reproduction.compared > 5


@pytest.mark.parametrize("record", ["[]", '{"format": 1}', '{"format": 1, "config": 3}'])
def test_corrupt_run_record_exits_with_status_2(write_file, run_cli, record):
    write_file("results/run.json", record)
    status, _, stderr = run_cli("reproduce", "results")
    assert status == 2 and "damaged" in stderr
