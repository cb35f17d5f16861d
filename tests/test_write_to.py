"""Tests `Result.write_to` with the scanpy calls that read its entries."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import genekin as gk

anndata = pytest.importorskip("anndata")

STEPS = ["counts", {"filter": {"top_overdispersed": 60}}, {"pca": {"components": 12}}]
CLUSTER_COUNT, EXCLUDED_COUNT = 11, 4


@pytest.fixture
def adata():
    """Return counts in which gene `c` is the marker of cell type `c`."""
    rng = np.random.default_rng(0)
    types = np.arange(440) % CLUSTER_COUNT
    rates = np.full((440, 100), 0.8)
    rates[np.arange(440), types] = 40
    cells = pd.DataFrame({"type": types}, [f"cell{index}" for index in range(440)])
    genes = pd.DataFrame(index=[f"gene{index}" for index in range(100)])
    return anndata.AnnData(sparse.csr_matrix(rng.poisson(rates).astype(np.float32)), cells, genes)


def cluster_cells(adata, k=CLUSTER_COUNT):
    with warnings.catch_warnings(action="ignore", category=gk.GenekinWarning):
        data = gk.preprocess(adata[EXCLUDED_COUNT:].copy(), *STEPS)
        return gk.cluster(data, "hierarchical", k=k, linkage="ward")


def test_entries_survive_an_h5ad_file_and_are_replaced_without_warning(adata, tmp_path):
    result = cluster_cells(adata)
    result.write_to(adata)
    adata.write_h5ad(tmp_path / "cells.h5ad")
    saved = anndata.read_h5ad(tmp_path / "cells.h5ad")
    assert saved.obs["genekin"].cat.categories.tolist() == [str(n) for n in range(12)]
    assert len(set(saved.uns["genekin_colors"])) == 12
    assert saved.obs["genekin_note"].notna().sum() == EXCLUDED_COUNT
    assert saved.uns["genekin"]["params"]["algorithm"] == "hierarchical"
    assert_allclose(saved.obsm["X_pca"][EXCLUDED_COUNT:], result.data.values.T, rtol=1e-6)
    assert_array_equal(saved.varm["PCs"].any(axis=1), saved.var["highly_variable"])
    assert saved.var["highly_variable"].sum() == 60
    assert saved.obsp["connectivities"][:EXCLUDED_COUNT].nnz == 0

    with warnings.catch_warnings(action="error", category=gk.GenekinWarning):
        cluster_cells(adata, k=3).write_to(saved)
    assert saved.uns["rank_genes_groups"]["names"].dtype.names == ("1", "2", "3")
    assert list(saved.obsm) == ["X_pca"]


def test_existing_entries_are_kept_or_replaced_with_a_warning(adata):
    result = cluster_cells(adata)
    result.write_to(adata)
    adata.obsm["X_pca"] = corrected = adata.obsm["X_pca"] + 1
    adata.uns["rank_genes_groups"] = {"params": {"groupby": "type"}}
    with pytest.warns(gk.GenekinWarning) as records:
        result.write_to(adata, "type")
    messages = "\n".join(str(record.message) for record in records)
    assert "replaced obs['type']" in messages
    assert "kept the existing obsm['X_pca']" in messages
    assert_array_equal(adata.obsm["X_pca"], corrected)
    assert_allclose(adata.obsm["type_pca"] + 1, corrected)
    assert adata.uns["rank_genes_groups"] == {"params": {"groupby": "type"}}
    assert adata.uns["type_markers"]["params"]["groupby"] == "type"


def test_other_levels_of_the_verdict_are_written():
    rng = np.random.default_rng(0)
    centers = np.array([[0, 0], [0, 12], [90, 0], [90, 12]]) @ np.eye(2, 6)
    adata = anndata.AnnData(obsm={"X_pca": centers.repeat(100, 0) + rng.normal(size=(400, 6))})
    result = gk.cluster(adata, "auto", obsm="X_pca")
    result.write_to(adata)
    other_levels = set(result.verdict.levels) - {result.k}
    assert other_levels
    for k in other_levels:
        assert adata.obs[f"genekin_k{k}"].astype(int).tolist() == result.at(k).labels.tolist()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_scanpy_reads_the_entries(adata):
    scanpy = pytest.importorskip("scanpy")
    cluster_cells(adata).write_to(adata)
    markers = scanpy.get.rank_genes_groups_df(adata, None)
    for cluster, gene in markers.groupby("group", observed=True)["names"].first().items():
        assert gene == f"gene{adata.obs['type'][adata.obs['genekin'] == cluster].mode()[0]}"
    scanpy.pl.rank_genes_groups_dotplot(adata, n_genes=2, show=False)
    scanpy.pl.pca(adata, color="genekin", annotate_var_explained=True, show=False)
    scanpy.pl.pca_loadings(adata, show=False)
    assert scanpy.Neighbors(adata).connectivities.shape == (440, 440)

    clustered = adata[EXCLUDED_COUNT:].copy()
    clustered.X = gk.preprocess(clustered.copy(), "counts").to_frame().T.to_numpy() * np.log(2)
    scanpy.tl.rank_genes_groups(clustered, "genekin", method="wilcoxon", key_added="expected")
    expected = scanpy.get.rank_genes_groups_df(clustered, "1", key="expected").head(20)
    actual = markers[markers["group"] == "1"].set_index("names").loc[expected["names"]]
    assert_allclose(actual["logfoldchanges"], expected["logfoldchanges"], atol=1e-4)


def test_markers_of_a_clustered_embedding_come_from_x(adata):
    adata.obsm["X_latent"] = np.eye(CLUSTER_COUNT)[adata.obs["type"]]
    gk.cluster(adata[::-1].copy(), "kmeans", k=CLUSTER_COUNT, obsm="X_latent").write_to(adata)
    names = adata.uns["rank_genes_groups"]["names"]
    assert names[adata.obs["genekin"]["cell7"]][0] == "gene7"
    assert "X_pca" not in adata.obsm
