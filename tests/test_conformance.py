"""`genekin.testing` accepts every built-in plugin and rejects each kind of invalid plugin."""

import itertools
import random
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist

import genekin as gk
from genekin.contract.declarations import PLUGIN_KINDS
from genekin.contract.registry import get_registry
from genekin.plugin import (
    Algorithm,
    Assessment,
    Dataset,
    Fit,
    Layer,
    Measure,
    Metric,
    Reader,
    Transform,
    Validator,
)
from genekin.testing import ConformanceError, check_plugin, example_data
from test_edge_cases import SETTINGS
from test_formats import FILES, replace_pipes_with_tabs

GENES = [f"g{number}" for number in range(1, 61)]
REQUIRED_SETTINGS = {name: variants[0] for name, variants in SETTINGS.items()} | {
    "split": {"cluster": 1, "into": 2, "by": "kmeans"},
    "merge": {"clusters": [1, 2]},
    "enrichment": {"gene_sets": {"a": GENES[::3], "b": GENES[:9]}},
    "coregulation": {"regulators": {"a": GENES[::3], "b": GENES[:9]}},
    "consensus": {"genes": {"a": GENES[::3]}, "samples": {"a": ["s1", "s2"]}},
    "experiments_needed": {"regulators": {"a": GENES[::3], "b": GENES[:9]}},
    "preservation": {"data": example_data(), "permutations": 10},
    "select": {"genes": GENES[:9]},
}
BUILT_IN = [plugin for kind in PLUGIN_KINDS for plugin in get_registry().list_plugins(kind)]


def create_suitable_data(plugin):
    data = example_data()
    if plugin.name == "markers":
        return replace(gk.read(data.to_frame().T), default_axis="samples")
    if plugin.name == "precomputed":
        return abs(data.values[:, :1] - data.values[:, 0])
    if plugin.name in ("align_batches", "differential", "remove_batch", "subtract_control"):
        factors = {"condition": np.arange(8) // 4, "batch": np.arange(8) % 2}
        sample_sheet = pd.DataFrame(factors, data.samples.index)
        return gk.read(np.log2(data.to_frame()), samples=sample_sheet)
    return data


def write_reader_examples(reader, write_file):
    frame = example_data().to_frame().head()
    match reader.name:
        case "excel":
            frame.to_excel(path := write_file("m.xlsx", ""))
        case "h5ad":
            anndata = pytest.importorskip("anndata")
            anndata.AnnData(frame.T).write_h5ad(path := write_file("m.h5ad", ""))
        case "matrix_market" | "tenx":
            banner = "%%MatrixMarket matrix coordinate integer general\n%metadata_json: {}\n"
            path = write_file("m.mtx", f"{banner}3 2 3\n1 1 5\n2 2 1\n3 1 7\n")
            if reader.name == "tenx":
                with pytest.importorskip("h5py").File(path := write_file("m.h5", ""), "w") as file:
                    arrays = {"data": [5, 7], "indices": [0, 1], "indptr": [0, 1, 2]}
                    arrays |= {"shape": [2, 2], "genes": [b"a", b"b"], "barcodes": [b"A", b"C"]}
                    file.create_group("hg19").update(arrays)
        case "parquet":
            pytest.importorskip("pyarrow")
            frame.to_parquet(path := write_file("m.parquet", ""))
        case "sample_files":
            path = write_file("s1.txt", "g1\t5\ng2\t0\ng3\t17\n__no_feature\t9\n")
        case "table":
            path = write_file("m.csv", frame.to_csv())
        case "cls":
            path = write_file("m.cls", "3 2 1\n# ill well\n0 1 0\n")
        case name:
            texts = [
                text for title, (text, *_) in FILES.items() if title.lower().startswith(name[:4])
            ]
            return [
                write_file(f"{index}.txt", replace_pipes_with_tabs(text))
                for index, text in enumerate(texts)
            ]
    return [path]


@pytest.mark.slow
@pytest.mark.parametrize("plugin", BUILT_IN, ids=lambda plugin: f"{plugin.kind}-{plugin.name}")
def test_every_built_in_plugin_conforms(plugin, write_file):
    files = write_reader_examples(plugin, write_file) if plugin.kind == "reader" else ()
    settings = REQUIRED_SETTINGS.get(plugin.name) if plugin.kind != "simulation" else None
    check_plugin(
        plugin.name, settings, kind=plugin.kind, data=create_suitable_data(plugin), files=files
    )


def test_check_plugin_registers_an_uninstalled_plugin_only_temporarily():
    check_plugin(Algorithm("ranks", fit_by_rank))
    assert "ranks" not in get_registry().list_names(Algorithm)


def fit_by_rank(data, settings, k, rng):
    return Fit(data.values[:, 0].argsort().argsort() * k // len(data.values))


def fit_and_mutate_input(data, settings, k, rng):
    if data.values.base is not None:
        data.values.base.setflags(write=True)
    data.values.setflags(write=True)
    data.values[0, 0] += 1
    return fit_by_rank(data, settings, k, rng)


def fit_by_mean_threshold(data, settings, k, rng):
    return Fit((data.values[:, 1] > data.values[:, 1].mean()) * (k > 1) * 1)


def fit_using_third_column(data, *_):
    return Fit(np.digitize(data.values[:, 0], data.values[:1, 2]))


INVALID_PLUGINS = [
    (Algorithm("x", lambda data, *_: Fit(np.arange(len(data.values)))), "60 clusters for k = 2"),
    (
        Algorithm("x", lambda d, s, k, r: Fit([random.randrange(k) for _ in d.values])),
        "reproducibility: two calls differ",
    ),
    (Algorithm("x", fit_and_mutate_input), "input left unchanged"),
    (Algorithm("x", fit_by_mean_threshold, missing=True), "all rows get the same label"),
    (Algorithm("x", fit_by_rank, soft=True), "has no memberships"),
    (Algorithm("x", fit_by_rank, k="optional"), "declared k"),
    (Algorithm("x", fit_by_rank, overlapping=True), "returns no layers"),
    (Algorithm("x", fit_by_rank, measures=[Measure("bic", "highest")]), "lack the measure bic"),
    (Algorithm("x", fit_by_rank, figures={"f": lambda *_: 1 / 0}), "ZeroDivisionError"),
    (Algorithm("x", fit_by_rank, predict=lambda d, *_: Fit([0] * len(d.values))), "predicts only"),
    (
        Algorithm("x", fit_using_third_column),
        "with one column, the algorithm 'x' failed. IndexError",
    ),
    (
        Algorithm("x", lambda d, *_: Fit([0] * len(d.values), layers=[Layer([0], [0])])),
        "overlapping=True",
    ),
    (
        Algorithm(
            "x",
            lambda d, s, ks, r: [fit_by_rank(d, s, min(ks), r) for _ in ks],
            every_k=True,
            each_k_alone=True,
        ),
        "depends on whether k = 2",
    ),
    (Metric("x", lambda data: np.sort(pdist(data.values))), "order of SciPy's pdist"),
    (Metric("x", lambda data: -pdist(data.values)), "negative"),
    (Metric("x", lambda data: pdist(data.values), missing=True), "are defined"),
    (Metric("x", lambda data: pdist(data.values), correlation=True), "exceeds 2"),
    (Metric("x", lambda data: pdist(data.values), weighted=True), "weights change nothing"),
    (Metric("x", lambda data: pdist(data.values), lazy=True), "returns a matrix"),
    (Validator("x", lambda *_: Assessment({9: {"a": 1}})), "k = 9 was not fitted"),
    (Validator("x", lambda *_: Assessment({}), measures=[Measure("a", "lowest")]), "measure a"),
    (Validator("x", lambda s, _: Assessment({}, notes=[s.classes[0]] * 0)), "validator capabilit"),
    (
        Transform("x", lambda d, _: d.with_values(d.values - d.values[:, :1]), mixes=("genes",)),
        "Add 'samples' to `mixes`",
    ),
    (Transform("x", lambda d, _: d.with_values(-d.values), selects=True), "changes values"),
    (Transform("x", lambda d, _: d.take(np.arange(1))), "exclusion log"),
    (Reader("x", lambda s, _: Dataset.of([[float(s.text())]])), "damaged files.*ValueError"),
    (Reader("x", lambda *_: Dataset.of([[1]]), recognises=lambda _: True), "a generic table"),
    (Reader("x", lambda *_, n=itertools.count(): Dataset.of([[next(n)]])), "two calls differ"),  # noqa: B008
]


@pytest.mark.parametrize(
    ("plugin", "message"), INVALID_PLUGINS, ids=[message for _, message in INVALID_PLUGINS]
)
def test_invalid_plugin_raises_conformance_error(plugin, message, write_file):
    with pytest.raises(ConformanceError, match=message):
        check_plugin(plugin, files=[write_file("one.txt", "1")])
