import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import genekin as gk
from oracles import make_blobs

anndata = pytest.importorskip("anndata")

X, EMBEDDING = make_blobs(90, 6).astype(np.float32), make_blobs(90, 3)[::-1]


@pytest.fixture
def adata():
    new_adata = anndata.AnnData(
        sparse.csr_matrix(X), layers={"twice": 2 * X}, obsm={"X_pca": EMBEDDING}
    )
    new_adata.obs_names = [f"cell{number}" for number in range(90)]
    new_adata.var_names = list("abcdef")
    new_adata.obs["batch"] = pd.Categorical(["x", "y"] * 45)
    return new_adata


@pytest.mark.parametrize("backed", [False, True])
@pytest.mark.parametrize(
    ("selector", "values"), [({}, X), ({"layer": "twice"}, 2 * X), ({"obsm": "X_pca"}, EMBEDDING)]
)
def test_x_layer_and_obsm_are_clustered_like_the_equivalent_array(
    adata, tmp_path, backed, selector, values
):
    adata.write_h5ad(path := tmp_path / "cells.h5ad")
    adata = anndata.read_h5ad(path, backed="r") if backed else adata
    result = gk.cluster(adata, "hierarchical", k=3, **selector)
    assert (result.axis, result.ids[1]) == ("samples", "cell1")
    np.testing.assert_allclose(result.tree, gk.linkage(values), rtol=1e-12)
    assert_array_equal(gk.read(path, **selector).values, values.T)


def test_labels_are_written_back_by_name_and_can_be_saved(adata, tmp_path):
    result = gk.cluster(adata[:9:-1], "gaussian_mixture", k=3, models=["EEE"], obsm="X_pca")
    result.write_to(adata, "mclust")
    adata.write_h5ad(path := tmp_path / "cells.h5ad")
    saved = anndata.read_h5ad(path)
    assert saved.obs["mclust"].tolist() == ["0"] * 10 + [str(n) for n in result.labels[::-1]]
    assert_array_equal(saved.obsm["mclust_memberships"][:9:-1], result.memberships)
    assert saved.obs["mclust_confidence"].isna().sum() == 10

    gk.cluster(adata, "kmeans", k=2).write_to(adata, "mclust")
    assert "mclust_memberships" not in adata.obsm


def test_gene_labels_are_written_to_var(adata):
    result = gk.cluster(adata, "kmeans", k=2, axis="genes")
    result.write_to(adata)
    assert adata.var["genekin"].astype(int).tolist() == result.labels.tolist()


@pytest.mark.filterwarnings("ignore:Observation names")
def test_duplicate_obs_names_are_matched_by_index(adata):
    adata.obs_names = ["a", "b"] * 45
    result = gk.cluster(adata, "kmeans", k=3)
    result.write_to(adata)
    assert adata.obs["genekin"].astype(int).tolist() == result.labels.tolist()
    with pytest.raises(gk.InputError, match="obs_names has duplicates"):
        gk.cluster(adata[2:], "kmeans", k=3).write_to(adata)


def test_invalid_selector_or_missing_obs_names_raise_input_error(adata):
    for selector, message in [
        ({"obsm": "X_pac"}, "X_pca"),
        ({"layer": "counts"}, "twice"),
        ({"layer": "twice", "obsm": "X_pca"}, "not both"),
    ]:
        with pytest.raises(gk.InputError, match=message):
            gk.cluster(adata, "kmeans", k=2, **selector)
    with pytest.raises(gk.InputError, match="obs_names lack cell0"):
        gk.cluster(adata, "kmeans", k=2).write_to(adata[1:].copy())
