"""Every name in public-names.txt resolves, and positional parameters keep their indices."""

import dataclasses
import inspect
import pkgutil
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import genekin as gk
from genekin import kernel
from genekin.estimators import Clusterer
from genekin.report.figures import build_plugin_tables

LINES = (Path(__file__).parent / "public-names.txt").read_text("utf-8").splitlines()
MEMBERS_BY_OWNER = defaultdict(list)
for line in LINES:
    if line.startswith("genekin"):
        owner_name, _, member_name = line.rpartition(".")
        MEMBERS_BY_OWNER[owner_name].append(member_name)

# The parameters that callers may pass by position; "_" is one whose name is not public.
POSITIONAL_PARAMETERS = {
    "read": "matrix",
    "auto": "data",
    "simulate": "design data",
    "preprocess": "data",
    "cluster": "data algorithm",
    "validate": "result validator",
    "compare": "first second",
    "plot": "source name",
    "distances": "x metric",
    "linkage": "x method metric",
    "export": "result folder formats",
    "run": "config out",
    "reproduce": "path",
    "load": "path",
    "Result.at": "k",
    "Result.split": "cluster into by",
    "Result.pairwise": "ids",
    "Result.predict": "data",
    "Result.write_to": "adata key",
    "Reproduction": "inputs results software",
    "plugin.Algorithm": "name fit settings",
    "plugin.Metric": "name distances",
    "plugin.Validator": "name assess settings",
    "plugin.Transform": "name apply settings",
    "plugin.Reader": "name read settings",
    "plugin.Simulation": "name simulate settings",
    "plugin.Recipe": "name plan settings",
    "plugin.Plan": "preprocess analysis validate context decisions",
    "plugin.Measure": "name best title caveat",
    "plugin.Fit": "labels",
    "plugin.NoFit": "reason",
    "plugin.Assessment": "scores",
    "plugin.Need": "bytes remedy",
    "plugin.Study.refit": "rows columns",
    "plugin.Study.refit_on": "values",
    "plugin.Dataset.of": "_ genes samples",
    "plugin.Dataset.with_values": "values",
    "plugin.Dataset.without_rows": "which reason",
    "plugin.colour": "cluster",
    "plugin.distances": "data metric",
    "plugin.in_order": "labels data",
    "plugin.labels_by": "data _ seed",
    "kernel.Draws": "labels",
    "kernel.Schedule": "seed chains sweeps",
    "kernel.sample_partitions": "_ _ schedule",
    "testing.check_plugin": "_ settings",
    "estimators.Clusterer": "_ n_clusters",
}
POSITIONAL_KINDS = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def find_missing_attributes(instance, names):
    return [name for name in names.split() if not hasattr(instance, name)]


@pytest.mark.parametrize("owner_name", MEMBERS_BY_OWNER)
def test_names_resolve(owner_name):
    owner = pkgutil.resolve_name(owner_name)
    available = set(inspect.signature(owner).parameters) if callable(owner) else set()
    if dataclasses.is_dataclass(owner):
        available |= {field.name for field in dataclasses.fields(owner)}
    names = [name for name in MEMBERS_BY_OWNER[owner_name] if name not in available]
    assert find_missing_attributes(owner, " ".join(names)) == []


@pytest.mark.parametrize(("name", "expected"), POSITIONAL_PARAMETERS.items())
def test_positional_parameters_keep_their_indices(name, expected):
    parameters = inspect.signature(pkgutil.resolve_name(f"genekin.{name}")).parameters.values()
    actual = [p.name for p in parameters if p.kind in POSITIONAL_KINDS and p.name != "self"]
    for index, expected_name in enumerate(expected.split()):
        assert expected_name in ("_", actual[index])


@pytest.fixture(scope="module")
def values():
    generator = np.random.default_rng(1)
    return np.repeat(4 * generator.normal(size=(3, 6)), 20, axis=0) + generator.normal(size=(60, 6))


def test_result_has_public_attributes(values):
    result = gk.cluster(values, "kmeans", k=3)
    assert find_missing_attributes(result, "wcss centres") == []
    assert result.choice.reason
    assert list(result.assignments.columns) == ["id", "cluster", "confidence", "nearest"]
    assert {"k", "measure", "value"} <= set(gk.validate(result, "silhouette").columns)
    comparison = gk.compare(result, result)
    assert find_missing_attributes(comparison, "adjusted_rand table matches overlaps members") == []
    assert find_missing_attributes(build_plugin_tables(result), "data k fit") == []


@pytest.mark.parametrize(
    ("algorithm", "settings", "names"),
    [
        ("gaussian_mixture", {"k": 3}, "means model bic loglik weights df converged"),
        ("gaussian_mixture", {"k": 3, "models": "VVI"}, "variances"),
        ("gaussian_mixture", {"k": 3, "models": "EEE"}, "covariances"),
        ("stepminer", {}, "fdr"),
    ],
)
def test_each_method_has_its_public_attributes(values, algorithm, settings, names):
    assert find_missing_attributes(gk.cluster(values, algorithm, **settings), names) == []


def test_verdict_and_layer_have_public_attributes(values):
    verdict = gk.cluster(values, "auto").verdict
    assert find_missing_attributes(verdict, "structure k runners_up checks remarks sure") == []
    layers = gk.cluster(gk.simulate("planted_layers"), "plaid").layers
    assert find_missing_attributes(layers[0], "rows columns") == []


def test_dataset_cells_has_public_keys(values):
    values = values.copy()
    values[0, :2] = np.nan
    sample_sheet = pd.DataFrame({"sample": list("abcdef"), "condition": list("xxyyzz")})
    data = gk.read(pd.DataFrame(values, columns=list("abcdef")), samples=sample_sheet)
    assert {"spread", "counts", "imputed"} <= set(gk.preprocess(data, "replicates", "impute").cells)


def test_run_is_a_mapping():
    assert issubclass(gk.Run, Mapping)


def test_sampler_has_public_attributes():
    sampled = kernel.sample_partitions(lambda rows: 0.0, 4, kernel.Schedule(1, 1, 10))
    assert hasattr(sampled, "draws")


def test_fitted_clusterer_has_public_attributes(values):
    names = "result_ fit fit_predict labels_ get_params"
    assert find_missing_attributes(Clusterer("kmeans", 3).fit(values), names) == []
