import numpy as np
import pandas as pd
import pytest

import genekin as gk
from genekin.cli.main import main
from synthetic_cells import simulate_cell_counts

anndata = pytest.importorskip("anndata")

KMEANS = {"cluster": {"km": {"algorithm": "kmeans", "k": 3}}}


def build_anndata(sample_count, gene_count):
    rng = np.random.default_rng(0)
    means = rng.normal(8, 2, (3, gene_count))[np.arange(sample_count) % 3]
    return anndata.AnnData(
        means + rng.normal(0, 0.3, means.shape),
        obs=pd.DataFrame(index=[f"obs{index}" for index in range(sample_count)]),
        var=pd.DataFrame(index=[f"gene{index}" for index in range(gene_count)]),
        obsm={"X_umap": rng.normal(size=(sample_count, 2)), "X_pca": means[:, :5]},
    )


@pytest.fixture
def cells(tmp_path):
    adata = build_anndata(45, 30)
    adata.write_h5ad(path := tmp_path / "cells.h5ad")
    return adata, path


def test_every_function_clusters_the_observations(cells):
    adata, path = cells
    for data in adata, gk.read(adata), gk.read(path), gk.preprocess(adata, "center"):
        assert gk.cluster(data, "kmeans", k=3).axis == "samples"
        assert gk.cluster(data, "kmeans", k=3, axis="genes").axis == "genes"
        assert len(gk.linkage(data)) == 44
    for data in adata, path, gk.read(path):
        assert gk.auto(data, scale="log").axis == "samples"
    assert gk.cluster(gk.read(adata).to_frame(), "kmeans", k=3).axis == "genes"


@pytest.mark.slow
def test_config_and_command_line_record_the_axis_and_the_embeddings(cells, tmp_path):
    adata, path = cells
    gk.run({"data": str(path), **KMEANS}, tmp_path / "run")
    assert main(["auto", str(path), "--scale", "log", "--out", str(tmp_path / "auto")]) == 0
    for name in "run", "auto":
        run = gk.load(tmp_path / name)
        assert run.config["axis"] == run.data.default_axis == "samples"
        assert list(run.data.columns.embeddings) == ["X_umap"]
        np.testing.assert_array_equal(run.data.columns.embeddings["X_umap"], adata.obsm["X_umap"])
        assert run.data.samples.columns.empty


def test_bulk_experiment_requires_an_axis(tmp_path, capsys):
    build_anndata(9, 200).write_h5ad(path := tmp_path / "bulk.h5ad")
    with pytest.raises(gk.InputError, match=r"only 9 samples.*axis: genes.*axis: samples"):
        gk.cluster(gk.read(path), "kmeans", k=3)
    config = tmp_path / "config.yaml"
    config.write_text("data: bulk.h5ad\ncluster: {km: {algorithm: kmeans, k: 3}}")
    assert main(["check", str(config)]) == 2
    for axis in "genes", "samples":
        assert main(["check", str(config), "--set", f"axis={axis}"]) == 0
        assert f"kmeans on the {axis}" in capsys.readouterr().out


def test_auto_clusters_the_genes_of_a_bulk_experiment(tmp_path):
    adata = build_anndata(9, 200)
    adata.write_h5ad(path := tmp_path / "bulk.h5ad")
    result = gk.auto(path, out=tmp_path / "out", report=False)
    assert result.axis == gk.load(tmp_path / "out").config["axis"] == "genes"
    np.testing.assert_array_equal(result.labels, gk.auto(adata.to_df().T).labels)
    assert gk.auto(adata).axis == "samples"


def test_auto_clusters_few_cells_and_rejects_too_few_to_recognize(tmp_path):
    counts = simulate_cell_counts(60, 1000)[0].T.astype(np.float32)
    anndata.AnnData(counts).write_h5ad(path := tmp_path / "cells.h5ad")
    assert gk.auto(path).axis == "samples"
    anndata.AnnData(counts[:30]).write_h5ad(path)
    with pytest.raises(gk.InputError, match="only 30 samples"):
        gk.auto(path)
