"""Tests result directories, the task cache and reproduction with sparse data and components."""

from types import ModuleType

import anndata
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import genekin as gk
from genekin.data.csr import CsrSource
from genekin.inputs.preprocessing import Preprocessing
from genekin.plugin import Algorithm, Fit, SparseValues, hookimpl
from genekin.storage import array_archive, dataset_io, sparse_io
from synthetic_cells import CELL_STEPS, simulate_cell_counts

COUNTS, CELL_TYPES = simulate_cell_counts()


def write_cells(path, counts=COUNTS):
    cells = pd.DataFrame({"donor_name": "a"}, [f"cell{index}" for index in range(counts.shape[1])])
    genes = pd.DataFrame(index=[f"gene{index}" for index in range(len(counts))])
    anndata.AnnData(sparse.csr_matrix(counts.T, dtype="f4"), cells, genes).write_h5ad(path)


@pytest.fixture
def config(tmp_path):
    write_cells(tmp_path / "cells.h5ad")
    return {
        "data": {"matrix": str(tmp_path / "cells.h5ad")},
        "preprocess": CELL_STEPS,
        "cluster": {"types": {"algorithm": "kmeans", "k": 3}},
        "report": False,
    }


@pytest.fixture
def lower_size_limits(monkeypatch):
    monkeypatch.setattr(sparse_io, "MAX_STORED_ENTRY_COUNT", 100)
    monkeypatch.setattr(array_archive, "MAX_INLINE_LENGTH", 100)
    monkeypatch.setattr(dataset_io, "_MAX_TEXT_EMBEDDING_VALUE_COUNT", 100)


def assert_datasets_equal(actual, expected):
    assert_array_equal(actual.values, expected.values)
    assert actual.samples.equals(expected.samples)
    assert actual.ledger.equals(expected.ledger)
    assert repr(actual) == repr(expected)


@pytest.mark.parametrize("steps", [CELL_STEPS, CELL_STEPS[:3], [*CELL_STEPS, "center"]], ids=len)
def test_small_result_loads_without_its_input(config, tmp_path, steps):
    run = gk.run(config | {"preprocess": steps}, tmp_path / "out")
    assert not run.failures
    assert gk.reproduce(run.path).identical
    (tmp_path / "cells.h5ad").unlink()
    loaded = gk.load(run.path)
    assert_datasets_equal(loaded.data, run.data)
    assert_datasets_equal(loaded.data.expression, run.data.expression)
    assert gk.validate(loaded["types"], "fom").equals(gk.validate(run["types"], "fom"))
    assert_array_equal(loaded["types"].predict(loaded.data).labels, run["types"].labels)


def test_loadings_account_for_every_gene(config, tmp_path):
    run = gk.run(config | {"report": True}, tmp_path / "out")
    assert not run.failures
    table = pd.read_csv(run.path / "loadings.tsv", sep="\t")
    assert len(table) == len(COUNTS)
    assert (table["note"].isna() == table["PC1"].notna()).all()
    assert gk.load(run.path).data.components.loading_table.equals(run.data.components.loading_table)
    assert len(pd.read_csv(run.path / "components.tsv", sep="\t")) == 10


@pytest.mark.usefixtures("lower_size_limits")
def test_large_matrix_is_read_again_from_its_input(config, tmp_path):
    run = gk.run(config, tmp_path / "out")
    assert not (run.path / "processed.tsv").exists()
    assert gk.reproduce(run.path).identical
    assert_datasets_equal(gk.load(run.path).data.expression, run.data.expression)
    write_cells(tmp_path / "cells.h5ad", 2 * COUNTS)
    with pytest.raises(gk.InputError, match="was changed after the run"):
        gk.load(run.path).data.expression.to_frame()
    (tmp_path / "cells.h5ad").unlink()
    loaded = gk.load(run.path)
    assert_datasets_equal(loaded.data, run.data)
    assert loaded.clusters.equals(run.clusters)
    with pytest.raises(gk.InputError, match="its input cannot be read"):
        loaded.data.expression.to_frame()


@pytest.mark.usefixtures("lower_size_limits")
def test_large_matrix_from_memory_is_omitted(tmp_path):
    result = gk.cluster(gk.preprocess(sparse.csc_array(COUNTS), *CELL_STEPS), "kmeans", k=3)
    loaded = gk.load(result.save(tmp_path / "out", report=False).path)
    assert_array_equal(loaded["kmeans"].labels, result.labels)
    with pytest.raises(gk.InputError, match="came from no file"):
        loaded.data.expression.to_frame()


def test_task_cache_follows_the_file_without_hashing_the_matrix(config, tmp_path, monkeypatch):
    monkeypatch.delattr(CsrSource, "_content_checksum")
    gk.run(config, tmp_path / "out")
    assert gk.run(config, tmp_path / "out").record["reused_tasks"]
    write_cells(tmp_path / "cells.h5ad", COUNTS[:, ::-1])
    assert not gk.run(config, tmp_path / "out").record["reused_tasks"]


def test_reduced_axis_cannot_be_clustered(config, tmp_path):
    with pytest.raises(gk.InputError, match="reduce: samples"):
        gk.run(config | {"axis": "genes"}, tmp_path / "out")
    steps = [*CELL_STEPS[:3], {"pca": {"reduce": "samples", "components": 5}}]
    run = gk.run(config | {"axis": "genes", "preprocess": steps, "report": True}, tmp_path / "out")
    assert not run.failures
    assert len(gk.load(run.path).clusters) == len(COUNTS)


@pytest.mark.parametrize("axis", ["genes", "samples"])
def test_sparse_algorithm_is_fitted_without_densifying(axis, install_plugins, monkeypatch):
    def fit_alternating(data, settings, k, rng):
        assert data.sparse is not None
        return Fit(np.arange(data.shape[0]) % k)

    module = ModuleType("sparse_plugin")
    algorithm = Algorithm("alternating", fit_alternating, sparse=True)
    module.genekin_algorithms = hookimpl(lambda: [algorithm])
    install_plugins(module)
    monkeypatch.delattr(SparseValues, "to_dense")
    result = gk.cluster(sparse.csc_array(COUNTS), "alternating", k=2, axis=axis)
    rows = COUNTS if axis == "genes" else COUNTS.T
    assert_allclose(result.profiles.loc[1], rows[result.labels == 1].mean(axis=0), atol=1e-12)


@pytest.mark.parametrize("out", [None, "out"])
def test_auto_applies_each_step_once(out, tmp_path, monkeypatch):
    rng, applied_names, apply_step = np.random.default_rng(0), [], Preprocessing.apply

    def record_step(step, data):
        applied_names.append(step.plugin.name)
        return apply_step(step, data)

    table = pd.DataFrame(rng.negative_binomial(5, 0.05, (200, 12)))
    table.rename(index="g{}".format, columns="s{}".format).to_csv(tmp_path / "counts.csv")
    monkeypatch.setattr(Preprocessing, "apply", record_step)
    gk.auto(tmp_path / "counts.csv", out=out and tmp_path / out, report=False)
    assert applied_names.count("standardize") == 1
    assert out is None or gk.reproduce(tmp_path / out).identical
