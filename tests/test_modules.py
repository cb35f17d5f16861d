"""Eigengenes, membership, traits and preservation."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import genekin as gk
from genekin import kernel
from genekin.errors import GenekinWarning, InputError
from genekin.plugin import Algorithm, Fit
from oracles import compute_scores

PEER_DIRECTORY = Path(__file__).parent / "peers"


def cluster_as(data, labels, **options):
    """Return a result with the given labels, which count from 1."""
    fit = Fit(np.asarray(labels) - 1, ordered=True)
    gk.register(Algorithm("fixed_labels", lambda *_: fit, k="never", missing=True))
    return gk.cluster(data, "fixed_labels", **options)


def cluster_by_class(data):
    return cluster_as(data, [int(label or 0) for label in data.classes])


def create_dataset(values, sheet, **roles):
    frame = pd.DataFrame(values).rename(index="g{}".format, columns="s{}".format)
    return gk.read(frame, samples=pd.DataFrame(sheet).set_axis(frame.columns), **roles)


def get_table(result, name, **settings):
    return gk.validate(result, name, table=name, **settings)


@pytest.mark.parametrize("number", [1, 2])
def test_eigengenes_and_membership_match_wgcna(number):
    frame = pd.read_table(PEER_DIRECTORY / f"eigengenes_input_{number}.tsv.gz", index_col=0)
    expected = pd.read_table(PEER_DIRECTORY / f"eigengenes_expected_{number}.tsv.gz")
    labels = frame.pop("module")
    result = cluster_as(frame, labels)
    eigengenes = gk.validate(result, "modules", table="eigengenes")
    memberships = gk.validate(result, "modules", table="memberships", all_memberships=True)
    for quantity, table in {
        "eigengene": eigengenes,
        "explained_variance": eigengenes.drop_duplicates("cluster"),
        "membership": memberships,
    }.items():
        expected_values = expected.loc[expected["quantity"] == quantity, "value"]
        np.testing.assert_allclose(table[quantity], expected_values, atol=1e-8)
    members = get_table(result, "modules", hubs=2).merge(memberships, on=["cluster", "id"])
    assert len(members) == len(frame)
    np.testing.assert_array_equal(members["membership_x"], members["membership_y"])
    hub_indices = members.groupby("cluster")["membership_x"].nlargest(2).index.get_level_values(1)
    assert list(members.index[members["hub"]]) == list(hub_indices)


def test_a_large_module_has_the_first_singular_vector():
    values = gk.simulate("planted_modules", genes=250, samples=220, k=1).values
    expected = np.linalg.svd(stats.zscore(values, axis=1))[2][0]
    actual = kernel.compute_eigengenes(values, [np.arange(250)]).profiles[0]
    np.testing.assert_allclose(np.abs(actual), np.abs(expected), atol=1e-9)


def test_eigengenes_accept_missing_values_and_degenerate_modules():
    complete = gk.simulate("planted_modules", genes=60, k=1, unrelated=0).values
    values = np.where(np.random.default_rng(0).random(complete.shape) < 0.3, np.nan, complete)
    values[0], values[:, 0] = 1, np.nan
    modules = [np.arange(60), np.arange(1), np.arange(0)]
    profiles, explained_variance = kernel.compute_eigengenes(values, modules)
    expected = kernel.compute_eigengenes(complete, modules[:1]).profiles[0]
    assert np.corrcoef(profiles[0, 1:], expected[1:])[0, 1] > 0.99
    assert np.isnan([profiles[0, 0], *profiles[1], *explained_variance[1:]]).all()
    correlations = pd.DataFrame(np.vstack([profiles[0], values]).T).corr()[0][1:]
    np.testing.assert_allclose(kernel.correlate_rows(values, profiles[:1])[:, 0], correlations)


def test_traits_find_the_planted_associations_with_the_classical_p_values():
    data = gk.simulate("planted_modules", missing=0.05)
    result = cluster_by_class(data)
    table = get_table(result, "traits", fdr=0.001).set_index(["cluster", "trait"])
    assert list(table.index[table["significant"]]) == [(1, "weight"), (2, "status")]
    assert table["highest"][2, "status"] == "case" and not table["circular"].any()
    profiles = gk.validate(result, "modules", table="eigengenes").groupby("cluster")["eigengene"]
    expected = stats.pearsonr(profiles.get_group(1), data.samples["weight"])
    assert list(table.loc[(1, "weight"), ["correlation", "p"]]) == pytest.approx(list(expected))
    groups = profiles.get_group(3).groupby(data.samples["status"].to_numpy())
    expected = stats.f_oneway(*(group for _, group in groups))
    assert list(table.loc[(3, "status"), ["f", "p"]]) == pytest.approx(list(expected))


@pytest.mark.slow
@pytest.mark.parametrize("axis", ["genes", "samples"])
@pytest.mark.parametrize("roles", [(), ("batch",), ("subject",), ("batch", "subject")])
def test_shuffled_traits_are_significant_at_the_nominal_rate(roles, axis):
    rng, trait_count = np.random.default_rng(0), 100
    subject = np.arange(30).repeat(rng.integers(2, 7, 30))
    batch, sample_count = subject % 3, len(subject)
    blocks = {"batch": batch, "subject": subject}

    def draw_null_values(count):
        effects = (2 * rng.normal(size=(count, 30))[:, blocks[role]] for role in roles)
        return rng.normal(size=(count, sample_count)) + sum(effects)

    sheet = {role: [f"{role}{code}" for code in blocks[role]] for role in roles}
    sheet |= {f"number{i}": values for i, values in enumerate(draw_null_values(trait_count))}
    for index in range(trait_count):
        levels = rng.permutation(np.resize(["a", "b", "c"], 30))
        shuffled = rng.permutation(levels[subject])
        sheet[f"factor{index}"] = levels[subject] if index % 2 else shuffled
    values = draw_null_values(20)
    data = create_dataset(values, sheet)
    if axis == "genes":
        result = cluster_as(data, np.arange(20) + 1)
    else:
        result = gk.cluster(data, "kmeans", k=8, axis="samples")
    table = get_table(result, "traits").query("trait != 'batch'")
    assert table["trait"].nunique() == 2 * trait_count
    assert (table["p"] < 0.05).mean() < 0.08
    assert (table.groupby("trait")["p"].min() * result.k < 0.05).mean() <= 0.1


def test_traits_are_tested_on_the_samples_before_correction_and_merging():
    rng, subject = np.random.default_rng(0), np.arange(12).repeat(3)
    time, age = np.tile([0, 1, 2], 12), rng.uniform(20, 80, 12)[subject]
    values = rng.normal(size=(40, 36))
    values[:20] += age / 10 + 2 * time
    sheet = {"subject": [f"p{code}" for code in subject], "time": time, "age": age}
    steps = {"filter": {"max_fdr": 0.001}}, "remove_batch", "replicates", "standardize"
    result = gk.cluster(
        gk.preprocess(create_dataset(values, sheet), *steps),
        "kmeans",
        k=1,
    )
    with pytest.warns(GenekinWarning, match="selected or grouped by time"):
        table = get_table(result, "traits").set_index("trait")
    assert table["comparison"].to_dict() == {"time": "within subjects", "age": "between subjects"}
    assert table["circular"].to_dict() == {"time": True, "age": False}
    assert table["units"]["age"] == 12 and table["correlation"]["age"] > 0.95


def test_traits_interpret_each_type_of_column():
    rng, indices = np.random.default_rng(0), np.arange(24)
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(indices**2, "D")
    sheet = {
        "empty": [np.nan] * 24,
        "constant": ["x"] * 24,
        "name": [f"n{index}" for index in indices],
        "row": rng.permutation(24) + 1,
        "library_id": indices**2,
        "batch": indices % 3,
        "site": np.where(indices % 3, "north", "south"),
        "collected": dates.strftime("%Y-%m-%d"),
        "shipped": dates.strftime("%d/%m/%Y"),
        "received": dates,
        "size": ["unknown", "<5", None, *rng.normal(size=21).astype(str)],
        "smoker": [None, *(indices[1:] % 2 == 0)],
    }
    result = gk.cluster(create_dataset(rng.normal(size=(30, 24)), sheet), "kmeans", k=1)
    with pytest.warns(GenekinWarning, match=r"row \(an identifier.*site \(confounded with the"):
        table = get_table(result, "traits").set_index("trait")
    expected_types = dict.fromkeys(["collected", "shipped", "received"], "date")
    expected_types |= {"batch": "factor", "size": "number", "smoker": "factor"}
    assert table["type"].to_dict() == expected_types
    assert list(table["samples"][["size", "smoker"]]) == [21, 23]
    assert list(get_table(result, "traits", columns=["size"])["trait"]) == ["size"]
    with pytest.raises(InputError, match="Did you mean 'smoker'"):
        get_table(result, "traits", columns=["smokr"])


def test_clusters_of_samples_have_fishers_p_value():
    sheet = {"status": ["a"] * 3 + ["b"] * 17}
    data = create_dataset(np.random.default_rng(0).normal(size=(5, 20)), sheet)
    table = get_table(cluster_as(data, [1] * 3 + [2] * 17, axis="samples"), "traits")
    assert list(table["highest"]) == ["a", "b"]
    assert list(table["p"]) == pytest.approx([2 / 1140] * 2)


def test_cells_are_not_independent_replicates():
    rng, donor = np.random.default_rng(0), np.arange(8).repeat(50)
    labels = 1 + (rng.random(400) < np.linspace(0.1, 0.9, 8)[donor])
    sheet = {"status": np.where(donor < 4, "a", "b"), "depth": rng.normal(size=400)}
    counts = rng.poisson(0.3, (30, 400))
    with pytest.warns(GenekinWarning, match="cells are not independent replicates"):
        table = get_table(
            cluster_as(create_dataset(counts, sheet), labels, axis="samples"), "traits"
        )
    assert table["p"].isna().all() and table["r_squared"].notna().all()
    data = create_dataset(counts, sheet | {"donor": [f"d{code}" for code in donor]})
    table = get_table(cluster_as(data, labels, axis="samples"), "traits").set_index("trait")
    proportions = (labels == 1).reshape(2, 4, 50).mean(axis=2)
    assert list(table["p"]["status"]) == pytest.approx([stats.ttest_ind(*proportions).pvalue] * 2)
    assert table["p"]["depth"].isna().all()


@pytest.mark.filterwarnings("ignore::genekin.errors.GenekinWarning")
@pytest.mark.parametrize("steps", [[], ["standardize"], ["pca"]])
@pytest.mark.parametrize(("mean_count", "are_cells"), [(0.3, True), (500, False)])
def test_values_decide_whether_an_anndata_has_cells(mean_count, are_cells, steps):
    anndata, rng = pytest.importorskip("anndata"), np.random.default_rng(0)
    sheet = pd.DataFrame({"age": rng.normal(size=300)}, [f"s{index}" for index in range(300)])
    counts = rng.poisson(mean_count, (300, 200)).astype(float)
    data = gk.preprocess(anndata.AnnData(counts, sheet), {"log2": {"pseudocount": 1}}, *steps)
    table = get_table(cluster_as(data, 1 + np.arange(300) % 2, axis="samples"), "traits")
    assert list(table["p"].isna()) == [are_cells] * 2


def test_trait_figure_shows_the_sign_of_a_binary_factor():
    rng, is_case = np.random.default_rng(0), np.arange(30) % 2
    values = np.outer(np.repeat([5, -5], 10), is_case) + rng.normal(size=(20, 30))
    sheet = {"status": np.where(is_case, "sick", "healthy"), "site": np.repeat(list("abc"), 10)}
    result = cluster_as(create_dataset(values, sheet), np.repeat([1, 2], 10))
    gk.validate(result, "traits")
    axes = gk.plot(result, "traits_associations").axes[0]
    labels = [label.get_text() for label in axes.get_yticklabels()]
    assert labels == ["status (sick +)", "site (unsigned)"]
    assert sorted(axes.images[0].get_array()[0]) == pytest.approx([-1, 1], abs=0.05)


@pytest.fixture(scope="module")
def second_frame():
    """Return independent samples of the planted modules, in which module 2 is destroyed."""
    data = gk.simulate("planted_modules", genes=1000, samples=60, missing=0.05, seed=7)
    values, is_destroyed = data.values.copy(), data.classes.to_numpy() == "2"
    values[is_destroyed] = np.random.default_rng(0).permuted(values[is_destroyed], axis=1)
    return replace(data, values=values).to_frame()


def test_preservation_separates_preserved_and_destroyed_modules(second_frame):
    result = cluster_by_class(gk.simulate("planted_modules", genes=1000, missing=0.05))
    table = get_table(result, "preservation", data=second_frame)
    assert list(table["evidence"]) == ["strong", "none", "strong", "strong", "strong"]
    for variant in second_frame[::-1], second_frame.T:
        pd.testing.assert_frame_equal(get_table(result, "preservation", data=variant), table)
    counts = np.random.default_rng(0).poisson(100 * 2 ** second_frame.fillna(0))
    counts = pd.DataFrame(counts * np.arange(1, 61), second_frame.index)
    assert compute_scores(result, "preservation", data=counts) == {"preserved_modules": 4}
    with pytest.warns(GenekinWarning, match="80 of 1,000 genes are absent"):
        table = get_table(result, "preservation", data=second_frame[80:])
    assert table["evidence"][0] == "untested"
    with pytest.raises(InputError, match="shares no gene id"):
        get_table(result, "preservation", data=second_frame.rename(index="x{}".format))
    with pytest.raises(InputError, match="3 samples"):
        get_table(result, "preservation", data=second_frame.iloc[:, :3])


def test_a_config_reports_and_reproduces_the_validators(second_frame, write_file, run_cli):
    write_file("second.csv", second_frame.to_csv())
    config = write_file(
        "modules.yaml",
        "data: {simulate: {design: planted_modules, genes: 1000}}\n"
        "cluster: {components: {algorithm: ica}}\n"
        "validate: [modules, traits, {preservation: {data: second.csv, permutations: 20}}]\n",
    )
    output_directory = config.parent / "output"
    assert run_cli("run", config, "--out", output_directory)[0] == 0
    names = {path.stem for path in output_directory.rglob("*")}
    assert {"modules_eigengenes", "traits_associations", "preservation_z", "eigengenes"} <= names
    report = (output_directory / "report.html").read_text("utf-8")
    assert all(text in report for text in ("Hub genes", "Associated with", "Preservation"))
    assert run_cli("reproduce", output_directory)[0] == 0


def test_a_run_records_an_object_for_reproduction(second_frame, tmp_path, run_cli):
    config = {
        "data": {"simulate": {"design": "planted_modules", "genes": 1000}},
        "cluster": {"components": {"algorithm": "ica", "restarts": 2}},
        "validate": [{"preservation": {"data": second_frame, "permutations": 10}}],
        "report": False,
    }
    run = gk.run(config, tmp_path / "output")
    assert "strong" in set(run["components"].tables["preservation"]["evidence"])
    assert run_cli("reproduce", tmp_path / "output")[0] == 0


@pytest.mark.parametrize("roles", [{}, {"condition": "none"}])
def test_auto_adds_modules_and_traits_if_there_are_enough_samples(roles):
    result = gk.auto(gk.simulate("planted_modules", genes=400, samples=40), **roles)
    assert {"modules", "eigengenes", "traits"} <= set(result.tables)
    assert result.tables["traits"]["circular"].any() == (not roles)
    assert "modules" not in gk.auto(gk.simulate("planted_modules", genes=400, samples=8)).tables


def test_auto_tests_a_trait_that_varies_among_replicates():
    frame = gk.simulate("five_curves", genes=300, samples=6).to_frame()
    rng = np.random.default_rng(0)
    values = frame.to_numpy().repeat(4, axis=1) + rng.normal(0, 0.2, (300, 24))
    sheet = pd.DataFrame({"time": np.repeat(range(6), 4), "age": rng.normal(50, 9, 24).round(1)})
    for matrix in values, np.vstack([values, rng.normal(0, 0.2, (300, 24))]):
        traits = gk.auto(matrix, samples=sheet).tables["traits"]
        assert set(traits.loc[traits["trait"] == "age", "samples"]) == {24}


def test_traits_use_the_individual_samples_if_replicates_is_the_first_step():
    rng, time = np.random.default_rng(0), np.arange(4).repeat(6)
    age = rng.uniform(20, 80, 24)
    values = rng.normal(size=(30, 24)) + age / 10
    data = gk.preprocess(create_dataset(values, {"time": time, "age": age}), "replicates")
    with pytest.warns(GenekinWarning, match="circular"):
        table = get_table(gk.cluster(data, "kmeans", k=1), "traits").set_index("trait")
    assert table["samples"]["age"] == 24 and table["correlation"]["age"] > 0.95


@pytest.mark.parametrize(("scale", "name"), [("counts", "size_factor"), ("log", "offset")])
@pytest.mark.parametrize("is_in_sheet", [False, True])
def test_normalization_adds_no_trait_and_overwrites_none(scale, name, is_in_sheet):
    rng = np.random.default_rng(0)
    heading, column = name if is_in_sheet else "age", rng.uniform(20, 80, 20)
    values = rng.poisson(rng.uniform(20, 40, 20), (50, 20))
    data = gk.preprocess(create_dataset(values, {heading: column}), {"normalize": {"scale": scale}})
    assert list(data.samples) == [heading, f"estimated_{name}" if is_in_sheet else name]
    assert data.samples[heading].tolist() == column.tolist()
    assert set(get_table(gk.cluster(data, "kmeans", k=1), "traits")["trait"]) == {heading}


@pytest.mark.parametrize("kind", ["number", "rare_level"])
def test_coinciding_outliers_give_no_extreme_p_values(kind):
    rng, sample_count, trait_count = np.random.default_rng(0), 40, 40
    if kind == "number":
        columns = rng.lognormal(0, 2, (trait_count, sample_count))
    else:
        columns = rng.permuted([["a"] * 37 + ["b"] * 3] * trait_count, axis=1)
    values = rng.standard_t(1.5, (100, sample_count))
    values[0] = 10 * (columns[0] == "b" if kind == "rare_level" else columns[0]) + values[1] / 1e3
    data = create_dataset(values, {f"x{index}": column for index, column in enumerate(columns)})
    p = get_table(cluster_as(data, np.arange(100) + 1), "traits")["p"]
    assert p[0] < 1e-3
    assert (p[1:] <= 0.05).mean() < 0.06 and (p[1:] <= 0.001).mean() < 0.002


def test_a_correlate_of_the_selecting_condition_is_circular_unless_it_holds_among_replicates():
    rng, is_case = np.random.default_rng(0), np.arange(40) % 2
    weight, age = 3 * is_case + rng.normal(size=40), rng.normal(size=40)
    values = rng.normal(size=(3000, 40))
    values[:20] += 2 * weight
    sheet = {"condition": np.where(is_case, "case", "control"), "weight": weight, "age": age}
    # The second module is noise that the selection aligns with the condition.
    differences = values[20:] @ (is_case - 0.5)
    values = values[np.r_[:20, 20 + np.argsort(differences)[-20:]]]
    data = gk.preprocess(create_dataset(values, sheet), {"filter": {"max_fdr": 0.5}})
    with pytest.warns(GenekinWarning, match="selected or grouped by condition, weight"):
        table = get_table(cluster_as(data, np.repeat([1, 2], 20)), "traits")
    rows = table.set_index(["trait", "cluster"])
    assert rows["significant"]["weight"].all()
    assert list(rows["circular"]["weight"]) == [False, True]
    assert rows["circular"]["condition"].all() and not rows["circular"]["age"].any()
