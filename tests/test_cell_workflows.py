"""A result for cells, through the functions and commands that follow `auto`."""

from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

import genekin as gk
from genekin.plugin import is_single_cell
from genekin.report.cells import get_row_noun
from synthetic_cells import MARKER_COUNT, simulate_cell_counts

COUNTS, CELL_TYPES = simulate_cell_counts()
GENES = [f"gene{index}" for index in range(len(COUNTS))]
GENE_SETS = {f"type{index}": GENES[index:MARKER_COUNT:3] for index in range(3)}
GENE_SETS["other"] = GENES[MARKER_COUNT:]


def build_adata(counts=COUNTS, **obs_columns):
    names = [f"cell{index}" for index in range(counts.shape[1])]
    return anndata.AnnData(
        sparse.csr_matrix(counts.T.astype(float)),
        obs=pd.DataFrame(obs_columns, index=names),
        var=pd.DataFrame(index=GENES[: len(counts)]),
    )


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def result():
    return gk.auto(build_adata())


def test_enrichment_tests_the_markers_of_each_cluster(result):
    table = gk.validate(result, "enrichment", table="enrichment", gene_sets=GENE_SETS, markers=12)
    markers = gk.validate(result, "markers", table="markers", top=12).query("auc >= 0.6")
    enriched = table[table["q"] <= 0.05]
    assert len(enriched) == 3
    for row in enriched.itertuples():
        assert row.term == f"type{CELL_TYPES[result.labels == row.cluster][0]}"
        marker_ids = set(markers.loc[markers["cluster"] == row.cluster, "id"])
        overlap = len(marker_ids & set(GENE_SETS[row.term]))
        gene_count = result.data.expression.shape[0]
        expected = stats.hypergeom.sf(overlap - 1, gene_count, 10, len(marker_ids))
        assert row.p == pytest.approx(expected, rel=1e-6, abs=0)


def test_a_noise_verdict_has_empty_tables_of_markers_and_gene_sets():
    noise = gk.auto(build_adata(COUNTS[MARKER_COUNT:]), gene_sets=GENE_SETS)
    assert noise.k == 0
    assert gk.validate(noise, "markers", table="markers").empty
    assert gk.validate(noise, "enrichment", table="enrichment", gene_sets=GENE_SETS).empty


def test_enrichment_rejects_an_embedding():
    adata = build_adata()
    adata.obsm["X_pca"] = np.random.default_rng(0).normal(size=(adata.n_obs, 5))
    result = gk.cluster(adata, "kmeans", k=2, obsm="X_pca")
    with pytest.raises(gk.InputError, match="only components"):
        gk.validate(result, "enrichment", gene_sets=GENE_SETS)


def test_predict_assigns_new_cells_and_rejects_raw_counts():
    adata = build_adata()
    result, new_cells = gk.auto(adata[:240]), adata[240:]
    with pytest.raises(gk.InputError, match="the new data are counts") as error:
        result.predict(new_cells)
    depth = float(str(error.value).split("`depth: ")[1].split("`")[0])
    predicted = result.predict(gk.preprocess(new_cells, {"counts": {"depth": depth}}))
    assert predicted.labels.tolist() == result.labels[CELL_TYPES[240:]].tolist()


@pytest.mark.parametrize(
    ("role", "labels"),
    [("time", [0, 6, np.nan]), ("time", ["dawn", "noon", "dusk"]), ("condition", ["a", "b", None])],
)
def test_an_unusable_design_column_of_cells_is_an_annotation(role, labels):
    adata = build_adata(**{role: np.repeat(labels, 100)})
    with pytest.warns(gk.GenekinWarning, match=f"'{role}' .* only an annotation"):
        assert gk.auto(adata).k == 3
    with pytest.raises(gk.InputError, match=role):
        gk.auto(adata, **{role: role})


def test_cells_are_not_called_replicates():
    adata = build_adata(condition=np.repeat(["a", "b"], 150), label=CELL_TYPES)
    assert gk.auto(adata).data.notes == gk.auto(build_adata()).data.notes


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_an_array_with_cells_in_rows_needs_transpose(convert):
    with pytest.raises(gk.InputError, match="may have cells in its 300 rows"):
        gk.auto(convert(COUNTS.T), axis="samples")
    assert gk.read(convert(COUNTS.T), transpose=True).shape == COUNTS.shape
    assert gk.read(convert(COUNTS.T), transpose=False).shape == COUNTS.T.shape


def test_scaled_cells_use_the_single_cell_recipe():
    adata = build_adata(COUNTS[COUNTS.any(axis=1)])
    adata.X = stats.zscore(np.log1p(adata.X.toarray())).clip(max=10)
    result = gk.auto(adata)
    assert (result.algorithm, result.k, get_row_noun(result)) == ("communities", 3, "cells")


@pytest.mark.parametrize(("mean_count", "expected"), [(1.5, "cells"), (2000, "samples")])
def test_the_recipe_and_the_report_agree_on_a_sparse_gene_panel(mean_count, expected):
    rates = mean_count * np.where(np.arange(60)[:, None] % 3 == CELL_TYPES[:120], 2, 1)
    adata = build_adata(np.random.default_rng(0).poisson(rates * np.linspace(0.5, 2, 60)[:, None]))
    result = gk.auto(adata)
    assert is_single_cell(gk.read(adata)) == (expected == "cells")
    assert (result.algorithm == "communities") == (expected == "cells")
    assert get_row_noun(result) == expected


def test_components_are_not_exported_or_labelled_as_genes(result):
    result.save("saved", report=False)
    assert [path.suffix for path in Path("saved").glob("*/export/*")] == [".gmt"]
    with pytest.raises(gk.InputError, match="components, not genes"):
        gk.plot(result, genes=["gene1"])


def test_check_counts_genes_and_components_separately(run_cli):
    build_adata().write_h5ad("cells.h5ad")
    Path("c.yaml").write_text(
        "{data: cells.h5ad, preprocess: [counts, pca], cluster: {a: {algorithm: leiden}}}"
    )
    assert "with the genes reduced to 50 components" in run_cli("check", "c.yaml")[1]


@pytest.mark.parametrize(("member", "expected_status"), [("gene1", 0), ("unknown", 2)])
def test_check_matches_gene_sets_to_the_genes_of_cells(run_cli, member, expected_status):
    build_adata().write_h5ad("cells.h5ad")
    Path("c.yaml").write_text(
        "data: cells.h5ad\npreprocess: [counts, pca]\ncluster: {a: {algorithm: leiden}}\n"
        f"validate: [enrichment: {{gene_sets: {{set: [{member}]}}}}]"
    )
    status, _, stderr = run_cli("check", "c.yaml")
    assert status == expected_status
    assert ("match a gene" in stderr) == bool(expected_status)


def test_an_annotation_named_cluster_is_distinct_in_the_workbook():
    result = gk.auto(build_adata(cluster=np.full(len(CELL_TYPES), 7)))
    [path] = gk.export(result, "exports", "xlsx")
    table = pd.read_excel(path, "Samples")
    assert table["cluster"].tolist() == result.labels.tolist()
    assert set(table["cluster (input)"]) == {7}
