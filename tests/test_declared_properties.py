"""The framework reads a plugin's declared properties, and stores them with the result."""

import zipfile

import numpy as np
import pandas as pd
import pytest
import yaml

import genekin as gk
from genekin.clustering.result import get_fitted_analysis
from genekin.contract.registry import discover_plugins
from genekin.plugin import Algorithm, Fit, Metric, Transform
from genekin.report.heat_map_data import describe_unit
from genekin.storage.format_1 import complete_analysis, complete_step

DISTANCES = np.array([[0, 1, 5, 6], [1, 0, 4, 5], [5, 4, 0, 1], [6, 5, 1, 0]], float)


@pytest.fixture
def run_and_load(write_file, monkeypatch):
    """Return a function that runs a config with plugins, and loads its result without them."""
    monkeypatch.setattr("genekin.report.page.write_report", lambda *_: None)
    write_file("matrix.tsv", pd.DataFrame(DISTANCES, [*"abcd"], [*"abcd"]).to_csv(sep="\t"))

    def run_config(plugin, **config):
        gk.register(plugin)
        path = write_file(
            "config.yaml", yaml.safe_dump({"data": {"matrix": "matrix.tsv"}, **config})
        )
        gk.run(path, out="out")
        discover_plugins.cache_clear()
        return gk.load("out")["main"]

    yield run_config
    discover_plugins.cache_clear()


def test_any_metric_can_be_precomputed(run_and_load):
    metric = Metric("upper", lambda data: data.values[np.triu_indices(4, 1)], precomputed=True)
    analysis = {"algorithm": "hierarchical", "metric": "upper", "k": 2}
    result = run_and_load(metric, cluster={"main": analysis})
    assert get_fitted_analysis(result).is_precomputed
    assert describe_unit(result) == "Distance"


def test_a_transform_effect_sets_the_unit(run_and_load):
    def apply_log(data, settings):
        return data.with_values(np.log2(data.values + 1))

    result = run_and_load(
        Transform("shifted_log", apply_log, effect="log2"),
        preprocess=["shifted_log"],
        cluster={"main": {"algorithm": "kmeans", "k": 2}},
    )
    assert describe_unit(result) == "log2 value"


def test_the_workbook_omits_only_declared_diagnostic_tables(run_and_load, tmp_path):
    def fit_halves(data, settings, k, rng):
        table = pd.DataFrame({"value": [1.0]})
        return Fit(np.array([0, 0, 1, 1]), tables={"residuals": table, "trace": table})

    algorithm = Algorithm("halves", fit_halves, diagnostic_tables=["residuals"])
    result = run_and_load(algorithm, cluster={"main": {"algorithm": "halves", "k": 2}})
    gk.export(result, "exported", "xlsx")
    with zipfile.ZipFile(next((tmp_path / "exported").rglob("*.xlsx"))) as archive:
        worksheet_index = archive.read("xl/workbook.xml").decode()
    assert 'name="Trace"' in worksheet_index
    assert 'name="Residuals"' not in worksheet_index


def test_format_1_properties_come_from_names_unless_stored():
    assert complete_step({"name": "counts"})["effect"] == "log2"
    assert complete_step({"name": "counts", "effect": None})["effect"] is None
    assert complete_step({"name": "impute"})["imputes"]
    assert complete_analysis({"settings": {"metric": "precomputed"}})["precomputed"]
    assert not complete_analysis({"settings": {}})["precomputed"]
