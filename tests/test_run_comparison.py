"""`genekin compare`, and `gk.compare` on results, runs and directories."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_mutual_info_score

import genekin as gk
from genekin.contract.registry import get_registry
from genekin.plugin import Algorithm, Fit, Layer

FORMAT_1 = Path(__file__).parent / "result_directories" / "format-1"
pytestmark = pytest.mark.filterwarnings("ignore::genekin.GenekinWarning")


def build_result(labels, ids=None, layers=()):
    """Return a result with exactly these labels, which count from 1."""
    fit = Fit(np.array(labels) - 1, ordered=True, layers=[Layer(*map(np.array, p)) for p in layers])
    values = np.random.default_rng(0).normal(size=(len(labels), 4))
    plugin = Algorithm("fixed", lambda *_: fit, k="never", overlapping=bool(layers))
    with get_registry().override_plugin(plugin):
        result = gk.cluster(gk.Dataset.of(values, ids), "fixed")
        return result.at(result.k)


def list_differences(comparison):
    return {key: tuple(values) for key, *values in comparison.settings.to_numpy()}


def test_correspondence_finds_splits_and_merges():
    pairs = [(1, 1), (2, 2), (2, 3), (3, 4), (4, 4), (5, 0), (0, 5), (6, 6), (6, 6)]
    first, second = np.array([*np.repeat(pairs, 4, axis=0), (6, 4)]).T
    table = gk.compare(build_result(first), build_result(second)).correspondence
    assert table.iloc[:, :6].to_numpy().tolist() == [
        ["identical", (1,), (1,), 4, 4, 4],
        ["split", (2,), (2, 3), 8, 8, 8],
        ["merged", (3, 4), (4,), 8, 9, 8],
        ["only_first", (5,), (), 4, 0, 0],
        ["matched", (6,), (6,), 9, 8, 8],
        ["only_second", (), (5,), 0, 4, 0],
    ]


def test_rows_are_matched_by_id():
    first = build_result([1, 1, 2, 2, 2, 1], list("abcdex"))
    comparison = gk.compare(first, build_result([1, 1, 1, 2, 2, 2, 2], list("yedcbaz")))
    assert (list(comparison.only_first), list(comparison.only_second)) == (["x"], ["y", "z"])
    expected = adjusted_mutual_info_score([1, 1, 2, 2, 2], [2, 2, 2, 1, 1])
    assert comparison.scores["ami"] == pytest.approx(expected)
    assert list_differences(comparison)["data.genes"] == (6, 7)


def test_layers_are_matched_by_their_elements():
    first = build_result([1, 1, 1, 2], list("abcd"), [([0, 1, 2], [0, 1]), ([2, 3], [2, 3])])
    second = build_result([1, 1, 2, 2], list("dcba"), [([0, 1], [2, 3]), ([1, 2, 3], [0])])
    comparison = gk.compare(first, second)
    assert comparison.correspondence[["relation", "second", "jaccard"]].to_numpy().tolist() == [
        ["matched", (2,), 0.5],
        ["identical", (1,), 1],
    ]
    assert comparison.scores["consensus"] == 0.75
    partition = build_result([1, 1, 1, 2], list("abcd"))
    assert gk.compare(first, partition).correspondence["jaccard"].tolist() == [1, 0.5]


@pytest.fixture
def runs(write_file):
    frame = gk.simulate("five_curves").to_frame()
    write_file("a.tsv", frame.to_csv(sep="\t", index_label="id"))
    write_file("b.tsv", frame.iloc[:9:-1].to_csv(sep="\t", index_label="id"))
    tree = {"algorithm": "hierarchical", "k": 3}
    first = {
        "data": "a.tsv",
        "preprocess": [{"filter": {"top_variable": 380}}],
        "cluster": {"kmeans": {"algorithm": "kmeans", "k": 4}, "tree": tree, "extra": tree},
        "report": False,
    }
    second = first | {
        "seed": 2,
        "data": "b.tsv",
        "preprocess": [{"filter": {"top_variable": 370}}, "center"],
        "cluster": {"kmeans": {"algorithm": "kmeans", "k": 5}, "tree": tree},
    }
    shutil.copy("a.tsv", "renamed.tsv")
    gk.run(first | {"data": "renamed.tsv"}, "nested/copy")
    return gk.run(first, "a"), gk.run(second, "b")


def test_runs_differ_in_exactly_the_changed_settings(runs):
    comparison = gk.compare(*runs)
    differences = list_differences(comparison)
    assert differences.pop("data.matrix")[1].startswith("b.tsv (sha256 ")
    assert differences == {
        "seed": (1, 2),
        "preprocess": (["filter"], ["filter", "center"]),
        "preprocess.filter.top_variable": (380, 370),
        "cluster.kmeans.k": (4, 5),
    }
    assert comparison.unpaired_first == ["extra"] and len(comparison["kmeans"].only_first) == 10
    pd.testing.assert_frame_equal(gk.compare("a", Path("b")).summary, comparison.summary)
    assert gk.compare("a", "nested/copy").settings.empty
    assert gk.compare(runs[0]["tree"], "a/tree").settings.empty
    assert gk.compare("a/tree", "a/extra").adjusted_rand == 1
    assert len(gk.compare(runs[0]["kmeans"].merge(1, 2), "b")) == 2


def test_command_prints_text_and_json(runs, run_cli):
    status, stdout, _ = run_cli("compare", "a", "b")
    assert status == 0 and "cluster.kmeans.k" in stdout and "Rows absent from B: 10" in stdout
    output = json.loads(run_cli("compare", "a/kmeans", "b/kmeans", "--json")[1])
    assert "split" in [row["relation"] for row in output["comparisons"][0]["correspondence"]]
    for path, message in ("b/kmean", "Did you mean 'kmeans'"), ("c", "not a result directory"):
        status, _, stderr = run_cli("compare", "a", path)
        assert status == 2 and message in stderr
    assert "versions.result_format" in run_cli("compare", "a", FORMAT_1 / "partitions")[1]
    gk.run("a/config.yaml", "by_sample", overrides=["axis=samples"])
    status, stdout, stderr = run_cli("compare", "a", "by_sample")
    assert status == 2 and "share no id" in stderr and "samples" in stdout


@pytest.mark.parametrize("name", ["layers", "models", "partitions", "samplers"])
def test_format_1_directories_are_compared(name, run_cli):
    comparison = gk.compare(FORMAT_1 / name, FORMAT_1 / name)
    assert comparison.settings.empty
    assert all(
        set(pair.correspondence["relation"]) == {"identical"} for pair in comparison.values()
    )
    assert run_cli("compare", FORMAT_1 / name, FORMAT_1 / "layers")[0] == 0
