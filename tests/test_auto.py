"""From a raw file to an answer, and the work that follows it."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.metrics import adjusted_rand_score

import genekin as gk

COURSE = Path(__file__).parents[1] / "configs" / "time_course"


def list_step_names(result):
    return [step.name for step in result.data.steps]


def compute_adjusted_rand(result):
    return gk.validate(result, "agreement").set_index(["k", "measure"])["value"][
        result.k, "adjusted_rand"
    ]


def build_sample_sheet(conditions):
    return pd.DataFrame({"condition": list(conditions)}, index=map(str, range(len(conditions))))


@pytest.mark.parametrize(
    ("scale", "first", "transform"),
    [
        ("counts", "counts", lambda x, rng: rng.poisson(2 ** (x + rng.normal(7, 3, (600, 1))))),
        ("linear intensities,", "log2", lambda x, rng: 2 ** (x + rng.normal(9, 2, (600, 1)))),
        ("some negative", "log2", lambda x, rng: 2 ** (x + 9) + rng.normal(0, 50, x.shape)),
        ("logged", "standardize", lambda x, rng: x + rng.normal(9, 2, (600, 1))),
        ("signed log ratios", "standardize", lambda x, rng: x),
        ("standardized", "standardize", lambda x, rng: stats.zscore(x, axis=1)),
    ],
)
def test_each_scale_is_inferred(scale, first, transform):
    data = gk.simulate("blobs", k=4)
    result = gk.auto(transform(data.values, np.random.default_rng(0)))
    assert scale in result.decisions[0]
    assert next(step for step in list_step_names(result) if step != "filter") == first
    is_clustered = result.labels > 0
    assert (
        is_clustered.mean() > 0.9
        and adjusted_rand_score(data.classes[is_clustered], result.labels[is_clustered]) > 0.9
    )


def test_only_flat_genes_are_dropped_and_replicates_merge_only_for_genes():
    rng, data = np.random.default_rng(0), gk.simulate("blobs", samples=8, flat=0.5, separation=200)
    x = data.values.repeat(3, axis=1) + rng.normal(0, 0.3, (600, 24))
    x[rng.random(x.shape) < 0.1] = np.nan
    x[0, 3:], x[:, 23] = np.nan, np.nan
    sample_sheet, flat = (
        build_sample_sheet(np.repeat(list("abcdefgh"), 3)),
        np.asarray(data.classes == ""),
    )
    result = gk.auto(x, samples=sample_sheet)
    assert list_step_names(result) == [
        "select",
        "filter",
        "filter",
        "replicates",
        "impute",
        "standardize",
    ]
    assert result.used[~flat][1:].all() and result.used[flat].mean() < 0.1
    assert "50% missing" in result.reasons[0] and result.k == 5
    samples = gk.auto(x, samples=sample_sheet, axis="samples")
    assert "replicates" not in list_step_names(samples) and len(samples.labels) == 24
    noise = gk.auto(rng.normal(size=x.shape), samples=sample_sheet)
    assert noise.verdict.structure == "noise" and noise.used.all()


def test_clusters_are_invariant_to_the_order_of_a_raw_file():
    frame = pd.read_csv(COURSE / "counts.tsv", sep="\t", index_col=0)
    frame = frame.mask(np.random.default_rng(0).random(frame.shape) < 0.1)
    moved = frame.sample(frac=1, random_state=1).sample(frac=1, axis=1, random_state=2)
    for options in {"samples": COURSE / "samples.tsv"}, {}, {"axis": "samples"}:
        members = gk.compare(gk.auto(frame, **options), gk.auto(moved, **options)).members
        assert (
            members["first"].any() and adjusted_rand_score(members["first"], members["second"]) == 1
        )


def test_skewed_noise_in_three_columns_is_no_cluster_but_real_peaks_are():
    rng = np.random.default_rng(0)
    means = np.exp(rng.normal(3, 2, (3000, 1))) * np.ones(3)
    assert gk.auto(rng.negative_binomial(2, 2 / (2 + means))).verdict.structure == "noise"
    peaks = rng.poisson(20 * means * (1 + 4 * np.eye(3)[np.arange(3000) % 3]))
    verdict = gk.auto(peaks).verdict
    assert (verdict.structure, verdict.k) == ("distinct", 3)


def test_two_conditions_are_compared_and_noise_has_no_clusters():
    result = gk.auto(gk.simulate("two_conditions", genes=1000))
    assert result.algorithm == "differential" and result.sizes.all()
    assert result.verdict.structure == "distinct"
    noise = gk.auto(
        np.random.default_rng(0).normal(8, 1, (3000, 6)), samples=build_sample_sheet("aaabbb")
    )
    assert (noise.verdict.structure, noise.labels.any()) == ("noise", False)
    with pytest.raises(gk.InputError, match="three or more samples"):
        gk.auto(np.random.default_rng(0).normal(size=(50, 2)))


@pytest.mark.slow
def test_the_written_config_reproduces_the_result(run_cli, tmp_path):
    arguments = COURSE / "counts.tsv", "--samples", COURSE / "samples.tsv"
    status, out, _ = run_cli("auto", *arguments, "--out", tmp_path / "a")
    first = gk.load(tmp_path / "a")["auto"]
    assert status == 0 and first.verdict.summary in out
    assert all(
        text in out and text in (tmp_path / "a/config.yaml").read_text() for text in first.decisions
    )
    in_python = gk.auto(arguments[0], samples=arguments[2])
    assert (in_python.verdict, in_python.decisions) == (first.verdict, first.decisions)
    assert run_cli("run", tmp_path / "a/config.yaml", "--out", tmp_path / "b")[0] == 0
    for name in (
        "clusters.tsv",
        "supplement.xlsx",
        "auto/heat_map.svg",
        "auto/validation/comparison.tsv",
    ):
        assert (tmp_path / "a" / name).read_bytes() == (tmp_path / "b" / name).read_bytes()
    assert_array_equal(first.labels, in_python.labels)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--axis", "rows"], "axis: unknown value 'rows'"),
        (["--scale", "count"], "Did you mean 'counts'?"),
        (["--gene-sets", "absent.gmt"], "there is no file"),
        (["--condition", "dose"], "unknown column 'dose'"),
    ],
)
def test_invalid_options_are_named_in_the_error(options, message, run_cli, tmp_path):
    status, _, errors = run_cli("auto", COURSE / "counts.tsv", "--out", tmp_path / "a", *options)
    assert (status, message in errors, (tmp_path / "a").exists()) == (2, True, False)


@pytest.mark.slow
@pytest.mark.parametrize("axis", ["genes", "samples"])
@pytest.mark.parametrize("kind", ["noise", "constant", "tiny", "one gene", "sparse", "huge"])
def test_edge_case_files_give_a_complete_report_or_an_error(kind, axis, run_cli, tmp_path):
    rng = np.random.default_rng(0)
    x = {
        "noise": rng.normal(size=(200, 8)),
        "constant": np.full((30, 7), 5.5),
        "tiny": rng.poisson(3, (4, 3)),
        "one gene": rng.normal(size=(1, 8)),
        "sparse": np.where(rng.random((60, 8)) < 0.6, np.nan, rng.normal(size=(60, 8))),
        "huge": rng.normal(size=(60, 8)) * 1e90,
    }[kind]
    pd.DataFrame(x).add_prefix("s").add_prefix("g", axis=0).to_csv(tmp_path / "x.tsv", sep="\t")
    status, _, errors = run_cli("auto", tmp_path / "x.tsv", "--axis", axis, "--out", tmp_path / "a")
    if (kind, axis) == ("constant", "genes"):
        assert status == 2 and "constant" in errors
    else:
        assert status == 0, errors
        assert len(gk.load(tmp_path / "a").clusters) == x.shape[axis == "samples"]


def test_split_merge_and_compare():
    data = gk.simulate("blobs", k=6, layout="nested")
    families = gk.cluster(data, "kmeans", k=2)
    finer = families.split(1)
    assert finer.k == 4 and finer.tables["origins"]["earlier"].tolist() == [1, 1, 1, 2]
    inside = families.labels == 1
    assert adjusted_rand_score(data.classes[inside], finer.labels[inside]) == 1
    parts = finer.tables["origins"].query("earlier == 1")["cluster"]
    assert_array_equal(finer.merge(*parts).labels, families.labels)
    assert finer.merge([1, 2], [3, 4]).k == 2
    assert finer.split(parts[0]).k == 4 and finer.split(parts[0], 3, by="kmeans").k == 6

    comparison = gk.compare(families, finer)
    assert comparison.adjusted_rand == pytest.approx(
        adjusted_rand_score(families.labels, finer.labels)
    )
    assert_array_equal(comparison.table, pd.crosstab(families.labels, finer.labels))
    assert_allclose(comparison.matches["jaccard"], [1 / 3, 1])
    assert gk.validate(finer, "fom")["value"].isna().all()
    for mistake, message in (
        (lambda: finer.split(9), "there is no cluster 9"),
        (lambda: finer.merge(1), "at least two"),
        (lambda: finer.merge([1, 2], [2, 3]), "be repeated"),
        (lambda: finer.split(1, by="kmeans"), "needs a number of clusters"),
        (lambda: gk.cluster(data, "merge", of="x", clusters=[1, 2]), "result.merge"),
        (lambda: gk.compare(finer, gk.cluster(data.values, "kmeans", k=2)), "share no id"),
    ):
        with pytest.raises(gk.InputError, match=message):
            mistake()


@pytest.mark.slow
def test_derived_analyses_run_from_a_config(write_file, run_cli):
    config = """
data: {simulate: {design: blobs, k: 6, layout: nested}}
cluster:
  tree: {algorithm: hierarchical, metric: pearson, k: 2}
  finer: {algorithm: split, of: tree, cluster: 2, into: 3, by: {algorithm: kmeans, starts: 5}}
  coarser: {algorithm: merge, of: finer, clusters: [1, 2]}
validate: [silhouette, fom]
compare: [[tree, finer]]
"""
    assert run_cli("run", write_file("a.yaml", config))[0] == 0
    run = gk.load("results")
    assert [result.k for result in run.values()] == [2, 4, 3]
    assert run["coarser"].settings["metric"] == "pearson"
    again = run["tree"].split(2, 3, by={"algorithm": "kmeans", "starts": 5})
    assert_array_equal(again.labels, run["finer"].labels)
    score = run.scores.query("measure == 'versus_finer'")["value"].item()
    assert score == gk.compare(run["tree"], run["finer"]).adjusted_rand
    assert Path("results/tree/versus_finer.svg").exists()
    assert run_cli("run", "results/config.yaml", "--out", "again")[0] == 0
    wrong = config.replace("of: tree", "of: coarser").replace("[[tree, finer]]", "[tree, fine]")
    status, _, errors = run_cli("check", write_file("b.yaml", wrong))
    assert status == 2 and "line 5: cluster.finer.of: unknown earlier analysis" in errors
    assert "Did you mean 'finer'?" in errors


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "min_z"),
    [("gasch2000/gasch2000.tsv.gz", 75), ("spellman1998/spellman-combined.txt.gz", 50)],
)
def test_a_compendium_is_cut_finely_enough_to_show_coregulation(public_data_directory, path, min_z):
    result = gk.auto(public_data_directory / path)
    assert "log2" not in list_step_names(result) and result.verdict.structure == "continuum"
    assert result.verdict.levels[0] <= 10 < result.k
    regulators = public_data_directory / "lee2002/tf_targets_p001.tsv"
    scores = gk.validate(result, "coregulation", regulators=regulators).set_index(["k", "measure"])
    assert scores["value"][result.k, "z"] >= min_z


@pytest.mark.slow
def test_auto_on_public_data(public_data_directory):
    cho = gk.auto(
        public_data_directory / "cho1998/cho384_raw.tsv",
        classes=public_data_directory / "cho1998/labels.tsv",
    )
    assert max(compute_adjusted_rand(cho.at(k)) for k in cho.verdict.levels) >= 0.4
    files = {
        key: public_data_directory / f"galactose/{name}.tsv"
        for key, name in (("samples", "samples"), ("classes", "labels"))
    }
    assert (
        compute_adjusted_rand(
            gk.auto(public_data_directory / "galactose/gal205.tsv", condition="experiment", **files)
        )
        >= 0.9
    )
    gct = public_data_directory / "formats/gct"
    leukemia = gk.auto(
        gct / "Leukemia_hgu95av2.gct.gz", classes=gct / "Leukemia.cls", axis="samples"
    )
    # In this file, the values of AML_24 correlate with no other sample's.
    assert list(leukemia.ids[~leukemia.used]) == ["AML_24"]
    assert adjusted_rand_score(leukemia.data.classes, leukemia.labels[leukemia.used]) >= 0.9
    assert {step.name: step.settings for step in leukemia.data.steps}["log2"]["floor"] > 0
    assert "log2" in list_step_names(
        gk.auto(public_data_directory / "formats/geo/GDS507.soft.gz", axis="samples")
    )

    counts, published = (
        public_data_directory / f"formats/r-tables/pasilla_{n}"
        for n in ("gene_counts.tsv", "sample_annotation.csv")
    )
    with pytest.raises(gk.InputError, match="'treated1fb' for 'treated1'"):
        gk.auto(counts, samples=published)
    pasilla = gk.auto(counts, samples=pd.read_csv(published).replace("fb$", "", regex=True))
    assert "counts" in list_step_names(pasilla) and pasilla.sizes.min() > 20
    # The gene that was knocked down.
    assert pasilla.labels[pasilla.ids == "FBgn0261552"] == 2


def test_low_counts_with_many_duplicate_rows_are_rejected():
    rng = np.random.default_rng(0)
    with pytest.raises(gk.InputError, match="too few reads to cluster its genes"):
        gk.auto(rng.poisson(1, (600, 6)))
    assert gk.auto(rng.poisson(rng.lognormal(1, 2, (600, 1)), (600, 6))).k == 0
