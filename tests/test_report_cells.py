"""Tests the report for clusters of cells: the embedding, the markers, and what it omits."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import genekin as gk
from genekin import kernel
from genekin.report import embedding
from genekin.storage import tsv

anndata = pytest.importorskip("anndata")


def simulate_components(cell_count, cluster_count=20):
    rng = np.random.default_rng(0)
    labels = np.arange(cell_count) % cluster_count
    return 9 * np.eye(cluster_count)[labels] + rng.normal(size=(cell_count, cluster_count)), labels


def test_layout_separates_clusters_that_two_components_superimpose():
    values, labels = simulate_components(1000)
    result = gk.cluster(values.T, "hierarchical", k=20, linkage="ward", axis="samples")
    rows, points, axis_labels = embedding.get_embedding(result)
    nearest = kernel.find_neighbors(points, 1).indices[:, 0]
    assert axis_labels == ("layout 1", "layout 2")
    assert np.mean(labels[rows][nearest] == labels[rows]) > 0.98


def test_input_embedding_is_preferred_and_points_without_coordinates_are_skipped():
    values, _ = simulate_components(300, 3)
    coordinates = values[:, 1:].copy()
    coordinates[:5] = np.nan
    adata = anndata.AnnData(values, obsm={"spatial": values[:, :2], "X_umap": coordinates})
    rows, points, axis_labels = embedding.get_embedding(gk.cluster(adata, "kmeans", k=3))
    assert (len(rows), axis_labels[0]) == (295, "umap 1")
    assert_array_equal(points, coordinates[rows])


def test_subsample_includes_a_small_cluster():
    values, _ = simulate_components(40_000, 3)
    values[:3] += 1000
    result = gk.cluster(values.T, "kmeans", k=4, axis="samples")
    rows = embedding.get_embedding(result).row_indices
    assert len(rows) < 6100
    assert {0, 1, 2} <= set(rows.tolist())


def test_report_names_markers_and_omits_component_profiles(tmp_path):
    rng, types = np.random.default_rng(0), np.arange(600) % 3
    rates = np.full((600, 80), 0.5)
    rates[np.arange(600), types] = 30
    cells = pd.DataFrame({"type": np.array(list("ABC"))[types]}, [f"c{i}" for i in range(600)])
    genes = pd.DataFrame(index=[f"gene{index}" for index in range(80)])
    counts = sparse.csr_matrix(rng.poisson(rates).astype(np.float32))
    anndata.AnnData(counts, cells, genes).write_h5ad(tmp_path / "cells.h5ad")
    config = {
        "data": {"matrix": str(tmp_path / "cells.h5ad")},
        "preprocess": ["counts", {"pca": {"components": 5}}],
        "cluster": {"types": {"algorithm": "kmeans", "k": 3}},
        "validate": ["markers"],
    }
    run = gk.run(config, tmp_path / "results")
    assert not run.failures
    figure_names = {path.stem for path in (run.path / "types").glob("*.png")}
    assert figure_names == {"embedding", "embedding_annotations", "markers_dot_plot"}
    page = (run.path / "report.html").read_text("utf-8")
    for text in "<dd>gene0", "A (100%)", "200 cells":
        assert text in page
    for text in "Most typical", "<canvas", "Sample quality", "Highest in":
        assert text not in page
    assert gk.plot(gk.load(run.path)["types"], "markers_dot_plot").axes


@pytest.mark.parametrize("text", ["plain", "", "=1+1", "a(b", 'a"b', "a\tb", None, 3])
def test_table_writer_equals_pandas(tmp_path, text):
    table = pd.DataFrame(
        {
            "text": pd.Series(["x"] * 4 + [text], dtype=object),
            "float": [np.nan, -0.0, 1e-7, 1e22, np.inf],
            "integer": [-1, 0, 0, 5, 2**62],
            "flag": [True, False, True, True, False],
        }
    )
    for part in table, table[["float"]], table[:0]:
        tsv.write_table(tmp_path / "table.tsv", part)
        expected = part.to_csv(sep="\t", index=False, lineterminator="\n").replace("=1", "'=1")
        assert (tmp_path / "table.tsv").read_text("utf-8") == expected
