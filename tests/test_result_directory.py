import json
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_equal
from pandas.testing import assert_frame_equal

import genekin as gk
import third_party_plugins
from genekin.contract.registry import discover_plugins
from oracles import SMALL_CONFIG

RESULT_DIRECTORIES = Path(__file__).parent / "result_directories"
INPUTS = RESULT_DIRECTORIES / "inputs"
RESULT_ATTRIBUTES = (
    "ids",
    "labels",
    "reasons",
    "sizes",
    "tree",
    "column_tree",
    "memberships",
    "draws",
    "sample_labels",
    "details",
    "parameters",
    "notes",
)


def read_text_table(path):
    return pd.read_csv(path, sep="\t", dtype=str, keep_default_na=False)


def assert_same_run(a, b):
    for frame in "clusters", "scores":
        assert_frame_equal(getattr(a, frame), getattr(b, frame))
    for frame in "samples", "annotations", "ledger":
        assert_frame_equal(getattr(a.data, frame), getattr(b.data, frame))
    assert_frame_equal(a.data.to_frame(), b.data.to_frame(), check_exact=True)
    assert_equal(dict(a.data.cells), dict(b.data.cells))
    assert (list(a), a.config) == (list(b), b.config)
    for name in a:
        assert a[name].choice == b[name].choice
        for x, y in ((a[name].at(k), b[name].at(k)) for k in a[name].ks):
            for attribute in RESULT_ATTRIBUTES:
                assert_equal(getattr(x, attribute), getattr(y, attribute))
            assert_equal([vars(layer) for layer in x.layers], [vars(layer) for layer in y.layers])
            assert_frame_equal(x.assignments, y.assignments, check_exact=True)
            assert list(x.tables) == list(y.tables)
            for title in x.tables:
                assert_frame_equal(x.tables[title], y.tables[title], check_exact=True)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["partitions", "layers", "models", "samplers"])
def test_directory_loads_completely_without_its_plugins(install_plugins, tmp_path, name):
    install_plugins(third_party_plugins)
    run = gk.run(INPUTS / f"{name}.yaml", tmp_path)
    assert not run.failures
    discover_plugins.cache_clear()
    assert_same_run(run, gk.load(tmp_path))


def test_samples_round_trip_with_merged_replicates(tmp_path):
    config = {
        "data": {"matrix": INPUTS / "matrix.tsv", "samples": INPUTS / "samples.tsv"},
        "axis": "samples",
        "preprocess": ["log2", "replicates"],
        "cluster": {"tree": {"algorithm": "hierarchical", "k": 2}},
    }
    run = gk.run(config, tmp_path)
    assert len(run.clusters) == 8
    assert_equal(run["tree"].labels[::2], run["tree"].labels[1::2])
    assert_same_run(run, gk.load(tmp_path))


def test_format_1_loads_completely():
    """These directories are never regenerated: every release must load them unchanged."""
    directory = RESULT_DIRECTORIES / "format-1"
    run = gk.load(directory / "partitions")
    assert_frame_equal(
        run.clusters.astype(str), read_text_table(directory / "partitions/clusters.tsv")
    )
    assert list(run.clusters["id"]) == list(read_text_table(INPUTS / "matrix.tsv")["id"])
    assert {name: result.ks for name, result in run.items()} == {"tree": [2, 3], "soft": [2, 3]}
    assert run["tree"].labels.tolist() == [2, 1, 3, 2, 1, 3, 2, 0, 0, 2, 1, 3, 2, 1, 3]
    assert run["tree"].tree.shape == (12, 4)
    assert run["soft"].at(2).memberships.shape == (15, 2)
    assert (run["soft"].model, len(run["soft"].tables["centres"])) == ("bands", 3)
    assert run.data.times.tolist() == [0, 0.5, 2, 24]
    assert run.data.cells["imputed"].sum() == 1
    stored = run.scores.query("analysis == 'tree' and validator == 'fom'")["value"]
    assert np.allclose(gk.validate(run["tree"], "fom")["value"], stored)
    layers = gk.load(directory / "layers")
    positive = np.flatnonzero(layers.data.values[:, 0] > 0)
    assert_equal(layers["signs"].ids[layers["signs"].layers[0].rows], layers.data.genes[positive])


def test_format_1_loads_with_its_models_weights_and_column_trees():
    run = gk.load(RESULT_DIRECTORIES / "format-1/models")
    mixture, two_axis_result = run["mixture"], run["both"]
    assert mixture.means.shape == (2, 8) and two_axis_result.column_tree.shape == (7, 4)
    assert_equal(mixture.predict(run.data).labels, mixture.labels)
    stored = run.scores.query("analysis == 'both' and validator == 'silhouette'")["value"]
    assert np.allclose(gk.validate(two_axis_result, "silhouette")["value"], stored)


def test_format_1_loads_with_its_draws():
    directory = RESULT_DIRECTORIES / "format-1/samplers"
    run = gk.load(directory)
    for name in "crc", "imm":
        stored = read_text_table(directory / name / "pairwise.tsv").iloc[:, 1:].to_numpy(float)
        assert_equal(run[name].pairwise().to_numpy(), stored)
    assert_equal(run["imm"].at(2).draws, run["imm"].at(3).draws)


@pytest.fixture
def released_directory(tmp_path):
    return shutil.copytree(RESULT_DIRECTORIES / "format-1/partitions", tmp_path / "copy")


def test_edited_file_is_rejected(released_directory):
    path = released_directory / "tree/assignments.tsv"
    path.write_text("\n".join(sorted(path.read_text("utf-8").splitlines())), "utf-8")
    with pytest.raises(gk.InputError, match=r"assignments\.tsv was changed"):
        gk.load(released_directory)


@pytest.mark.parametrize(
    ("record", "message"), [('{"format": 99, "genekin": "9"}', "upgrade"), ("{", "damaged")]
)
def test_unreadable_run_record_raises_input_error(released_directory, record, message):
    (released_directory / "run.json").write_text(record)
    with pytest.raises(gk.InputError, match=message):
        gk.load(released_directory)


def test_run_record_has_provenance_and_report_links_resolve(install_plugins, tmp_path):
    install_plugins(third_party_plugins)
    gk.run(INPUTS / "partitions.yaml", tmp_path)
    record = json.loads((tmp_path / "run.json").read_text("utf-8"))
    assert (record["format"], record["seed"], len(record["inputs"])) == (3, 1, 3)
    assert "A paper" in record["citations"]
    (bands,) = (plugin for plugin in record["plugins"] if plugin["name"] == "bands")
    assert (bands["kind"], bands["package"], bands["version"]) == ("algorithm", "outside", "1.0")
    assert len(bands["code"]) == 32
    tags, text, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = text.append
    parser.feed((tmp_path / "report.html").read_text("utf-8"))
    links = [a.get("src") or a.get("href") for _, a in tags if "src" in a or "href" in a]
    assert all(link.startswith(("data:", "#")) or (tmp_path / link).is_file() for link in links)
    assert sum(tag == "img" for tag, _ in tags) == len(list(tmp_path.rglob("*.png"))) == 13
    assert "<script>$^$" in "".join(text)
    assert [a["type"] for tag, a in tags if tag == "script"] == ["application/json", "module"]


def test_new_run_replaces_the_previous_and_preserves_other_files(tmp_path):
    gk.run(SMALL_CONFIG, tmp_path)
    (tmp_path / "first/notes.txt").write_text("mine")
    gk.run(SMALL_CONFIG | {"cluster": {"second": SMALL_CONFIG["cluster"]["first"]}}, tmp_path)
    assert [path.name for path in (tmp_path / "first").iterdir()] == ["notes.txt"]
    assert list(gk.load(tmp_path)) == ["second"]


@pytest.mark.parametrize("has_previous_run", [False, True])
def test_user_file_is_never_overwritten(tmp_path, has_previous_run):
    if has_previous_run:
        gk.run(SMALL_CONFIG, tmp_path)
    (tmp_path / "clusters.tsv").write_text("mine")
    with pytest.raises(gk.InputError, match=r"would overwrite clusters\.tsv"):
        gk.run(SMALL_CONFIG, tmp_path)
    assert (tmp_path / "clusters.tsv").read_text() == "mine"


def test_failed_run_leaves_the_previous_result_intact(tmp_path):
    before = gk.run(SMALL_CONFIG, tmp_path)
    with pytest.raises(gk.InputError, match="logged already"):
        gk.run(SMALL_CONFIG | {"preprocess": ["log2"]}, tmp_path)
    assert_same_run(before, gk.load(tmp_path))
