"""Published data sets. These tests skip where the files are absent."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import squareform

import genekin as gk
from oracles import compute_scores

PAPERS = Path(__file__).parents[1] / "configs" / "papers"

# Gene count, sample count and missing value count, from the listing of the data sets.
MATRICES = {
    "brauer2005/brauer2005_diauxic.tsv": (6028, 12, 0),
    "cho1998/cho.txt": (386, 16, 0),
    "cho1998/cho384_raw.tsv": (384, 17, 0),
    "cho1998/cho384_standardized.tsv": (384, 17, 0),
    "cho1998/logcho_237_4class.txt": (237, 17, 0),
    "cho1998/norm_cellcycle_384_17.txt": (384, 17, 0),
    "derisi1997/2010.diauxic.pcl": (6034, 7, 194),
    "derisi1997/diauxic_raw_ratios.txt": (6153, 7, 0),
    "formats/cluster3/cyano.txt": (90, 5, 0),
    "formats/cluster3/cyano_K_G5.cdt": (90, 5, 0),
    "formats/cluster3/spellman.cdt": (97, 60, 404),
    "formats/featurecounts/WT__1_S1_feature.out": (198, 1, 0),
    "formats/featurecounts/all_features.out": (198, 6, 0),
    "formats/gct/Leukemia_hgu95av2.gct.gz": (12564, 48, 0),
    "formats/gct/test_l1000.gct.gz": (978, 377, 0),
    "formats/gct/test_p100.gct": (96, 96, 1),
    "formats/geo/GDS507.soft.gz": (22645, 17, 0),
    "formats/geo/GSE51280_family.soft.gz": (123, 24, 29),
    "formats/geo/GSE51280_series_matrix.txt.gz": (123, 24, 29),
    "formats/h5ad/*.h5ad": (765, 700, 0),
    "formats/r-tables/counts_raw.csv": (199, 6, 0),
    "formats/r-tables/counts_vst_norm.csv": (199, 6, 0),
    "formats/r-tables/pasilla_gene_counts*": (14599, 7, 0),
    "formats/xlsx/*.xlsx": (3807, 2, 0),
    "galactose/gal205.tsv": (205, 80, 0),
    "gasch2000/gasch2000.tsv.gz": (6152, 173, 32022),
    "gasch2000/sub_combined_complete_dataset_526G_198E.txt": (526, 198, 905),
    "lee2002/binding_pvalues.tsv.gz": (6270, 113, 0),
    "nci60/nci60.tsv.gz": (6830, 64, 0),
    "rnaseq/airway_counts.tsv.gz": (63677, 8, 0),
    "rnaseq/airway_salmon_counts.tsv.gz": (58294, 8, 0),
    "rnaseq/fission_counts.tsv.gz": (7039, 36, 0),
    "rnaseq/flu_expr.tsv.gz": (4147, 252, 0),
    "spellman1998/spellman-combined.txt.gz": (6178, 77, 28127),
}


@pytest.mark.parametrize("name", MATRICES)
def test_public_matrix_is_read_with_default_options(public_data_directory, name):
    (path,) = public_data_directory.glob(name)
    if path.suffix == ".h5ad":
        pytest.importorskip("anndata")
    data = gk.read(path)
    assert (*data.shape, np.isnan(data.values).sum()) == MATRICES[name]


def test_every_cohort_reads_with_its_documented_shape(public_data_directory):
    listing = (public_data_directory / "cohorts" / "README.md").read_text()
    shapes = re.findall(r"(?m)^\| (\S+) \|.*\| (\d+) x (\d+), \d+ \|", listing)
    assert len(shapes) == len(list(public_data_directory.glob("cohorts/*.tsv.gz"))) > 0
    for name, gene_count, sample_count in shapes:
        data = gk.read(public_data_directory / "cohorts" / f"{name}.tsv.gz")
        assert data.shape == (int(gene_count), int(sample_count)), name


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("bladder", (20670, 2746)),
        ("mixology_celseq2", (28204, 274)),
        ("pbmc4k", (16653, 4271)),
    ],
)
def test_single_cell_files_read_with_no_options(public_data_directory, name, shape):
    pytest.importorskip("anndata")
    assert gk.read(public_data_directory / "cells" / f"{name}.h5ad").shape == shape


def test_files_that_need_user_action_raise_input_error(public_data_directory):
    with pytest.raises(gk.InputError, match="supplementary files"):
        gk.read(public_data_directory / "formats/geo/GSE52778_series_matrix.txt")
    with pytest.raises(gk.InputError, match="floor"):
        gk.preprocess(
            gk.read(public_data_directory / "formats/gct/Leukemia_hgu95av2.gct.gz"), "log2"
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "excluded_count"),
    [("gasch2000/gasch2000.tsv.gz", 0), ("spellman1998/spellman-combined.txt.gz", 19)],
)
def test_genomes_with_missing_values_need_no_imputation(
    public_data_directory, tmp_path, name, excluded_count
):
    analyses = {
        "average": {"algorithm": "hierarchical", "metric": "pearson", "k": 8},
        "kmeans": {"algorithm": "kmeans", "k": 8},
    }
    run = gk.run({"data": {"matrix": public_data_directory / name}, "cluster": analyses}, tmp_path)
    clusters = pd.read_csv(tmp_path / "clusters.tsv", sep="\t")
    assert len(clusters) == MATRICES[name][0]
    assert (clusters["average"] == 0).sum() == clusters["note"].notna().sum() == excluded_count
    assert set(clusters["kmeans"]) - {0} == set(range(1, 9))
    frame = run.data.to_frame()
    sparsest = frame.iloc[np.argsort(frame.count(axis=1).to_numpy())[:600]]
    expected = squareform(1 - sparsest.T.corr(min_periods=3).to_numpy(), checks=False)
    assert_allclose(gk.distances(sparsest, "pearson"), expected, atol=1e-10)


@pytest.mark.parametrize(
    ("metric", "expected"), [("pearson", 0.866), ("sd_pearson", 0.825), ("cv_pearson", 0.875)]
)
def test_galactose_replicate_metrics_reach_expected_adjusted_rand(
    public_data_directory, metric, expected
):
    matrix, sample_sheet, labels = (
        public_data_directory / f"galactose/{n}.tsv" for n in ("gal205", "samples", "labels")
    )
    data = gk.read(matrix, samples=sample_sheet, condition="experiment", classes=labels)
    result = gk.cluster(gk.preprocess(data, "replicates"), "hierarchical", metric=metric, k=4)
    scores = gk.validate(result, "agreement").set_index("measure")["value"]
    assert scores["adjusted_rand"] == pytest.approx(expected, abs=0.001)


@pytest.mark.slow
def test_figure_of_merit_ranks_single_linkage_and_random_last(public_data_directory, tmp_path):
    files = [
        f"datasets.{name}.{key}={public_data_directory}/cho1998/{stem}.tsv"
        for name in ("cho", "normal_mixture", "resampled")
        for key, stem in (("matrix", "cho384_standardized"), ("classes", "labels"))
    ]
    completed = gk.benchmark(PAPERS / "fom.yaml", tmp_path, overrides=files)
    fits = completed.fits.set_index(["dataset", "analysis"])
    fom, worst = fits["fom"].unstack(), ["tree[linkage=single]", "random"]
    assert completed.failures.empty
    assert (fom.drop(columns=worst).max(axis=1) < fom[worst].min(axis=1)).all()
    assert set(fom.loc["cho"].nsmallest(2).index) == {"cast", "kmeans"}
    assert fits["adjusted_rand"]["cho", "kmeans"] >= 0.45


@pytest.mark.slow
def test_samplers_recover_the_galactose_classes(public_data_directory, tmp_path):
    names = {"matrix": "gal205", "samples": "samples", "classes": "labels"}
    files = [
        f"data.{key}={public_data_directory}/galactose/{name}.tsv" for key, name in names.items()
    ]
    run = gk.run(PAPERS / "galactose.yaml", tmp_path, overrides=files)
    for name in "imm", "crc":
        assert compute_scores(run[name], "agreement")["adjusted_rand"] >= 0.95


def test_crc_supports_many_columns_with_missing_values(public_data_directory):
    result = gk.cluster(
        gk.read(public_data_directory / "gasch2000/gasch2000.tsv.gz"), "crc", chains=2, sweeps=10
    )
    assert np.isfinite(result.tables["trace"]["log_posterior"]).all()
    assert 10 < result.k < 200 and np.median(result.assignments["confidence"]) > 0.9


def test_stepminer_detects_the_diauxic_shift(public_data_directory):
    data = gk.read(public_data_directory / "brauer2005/brauer2005_diauxic.tsv")
    result = gk.cluster(data, "stepminer", null_model="original")
    steps, slim = result.tables["steps"], public_data_directory / "yeast-go-slim"
    counts = steps["kind"].str.count("up|down").value_counts()
    assert counts.to_dict() == {0: 3440, 1: 1998, 2: 590}
    assert list(steps["time"][steps["second_time"].isna()].value_counts().index[:2]) == [9.25, 8.25]
    mapping = public_data_directory / "brauer2005/gene_to_orf.tsv"
    for files in (
        {"gene_sets": slim / "go_slim_mapping.tab.gz", "ontology": slim / "goslim_yeast.obo"},
        {"gene_sets": slim / "go_slim.gmt", "mapping": mapping},
    ):
        best = (
            gk.validate(result, "enrichment", table="enrichment", **files).nsmallest(1, "p").iloc[0]
        )
        assert best["term"] == "GO:0002181"
        assert result.tables["groups"]["group"][best["cluster"] - 1] == "down at 9.25"


@pytest.mark.slow
def test_stress_data_clusters_are_coregulated(public_data_directory):
    data = gk.read(public_data_directory / "gasch2000/gasch2000.tsv.gz")
    result = gk.cluster(data, "hierarchical", linkage="complete", metric="pearson", k=25)
    for name in "binding_pvalues.tsv.gz", "tf_targets_p001.tsv":
        path = public_data_directory / "lee2002" / name
        assert compute_scores(result, "coregulation", regulators=path)["z"] == pytest.approx(
            24.5, abs=0.1
        )
    settings = {"regulators": path, "sizes": [5, 100], "subsets": 5}
    curve = gk.validate(result, "experiments_needed", table="experiments_needed", **settings)
    assert curve["median"][0] < curve["median"][1]
