"""The roles of the sample sheet's columns, and the analyses that `auto` plans for a design."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

import genekin as gk
from designs import (
    build_frames,
    draw_level_effects,
    plant_effects,
    read_experiment,
    simulate_counts,
)

IS_TREATED, DONOR = np.tile([0, 1], 4), np.arange(4).repeat(2)
PLANTED_LABELS = np.repeat([1, 2, 0], [50, 50, 900])


def run_auto(values, options=None, **columns):
    matrix, sample_sheet = build_frames(values, **columns)
    return gk.auto(matrix, samples=sample_sheet, **(options or {}))


def assert_planted_genes_called(result):
    assert_array_equal(result.labels[:100], PLANTED_LABELS[:100])
    assert np.count_nonzero(result.labels[100:]) <= 12


@pytest.mark.slow
@pytest.mark.parametrize("heading", ["donor", "Patient ID", "mouse_no", "cell", "replicate"])
def test_pairs_are_recognised_by_heading_or_by_layout(heading):
    counts = simulate_counts(plant_effects(IS_TREATED) + draw_level_effects(DONOR, 1))
    result = run_auto(counts, dex=np.where(IS_TREATED, "trt", "untrt"), **{heading: DONOR})
    assert_planted_genes_called(result)
    assert "2 conditions (column dex)" in result.decisions[0]
    assert f"subjects (column {heading})" in result.decisions[0]


def test_replicate_numbers_are_a_block_only_if_genes_depend_on_them():
    result = run_auto(simulate_counts(plant_effects(IS_TREATED)), group=IS_TREATED, rep=DONOR)
    assert result.data.columns.get("subject") is None
    assert any("no role to the sheet's rep" in decision for decision in result.decisions)


@pytest.mark.slow
@pytest.mark.parametrize("heading", ["batch", "Sequencing run", "plate_id"])
def test_a_partly_confounded_batch_gives_no_false_positive(heading):
    batch, condition = np.repeat([0, 1, 0, 1], [10, 2, 2, 10]), np.repeat(["control", "drug"], 12)
    counts = simulate_counts(plant_effects(batch, count=100))
    result = run_auto(counts, condition=condition, **{heading: batch})
    assert result.verdict.structure == "noise"
    assert (
        run_auto(
            counts,
            {"batch": "none", "ignore": heading, "swaps": "keep"},
            condition=condition,
            **{heading: batch},
        ).sizes.sum()
        > 100
    )


def test_repeated_measures_are_dependent_and_give_no_significant_gene():
    subject, time = np.arange(8).repeat(6), np.tile([0, 2, 4, 8, 12, 24], 8)
    condition = np.where(subject < 4, "placebo", "drug")
    counts = simulate_counts(draw_level_effects(subject, 0.7))
    result = run_auto(counts, condition=condition, time=time, subject=subject)
    for analysis in result, result.related["condition_response"]:
        assert (analysis.verdict.structure, analysis.k, analysis.labels.any()) == (
            "noise",
            0,
            False,
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("treated", "control"),
    [
        ("shMYC", "shCtrl"),
        ("siTP53", "siNT"),
        ("sgKRAS", "sgLuc"),
        ("KD", "scramble"),
        ("Nutlin", "DMSO"),
        ("tumour", "Healthy"),
        ("post", "pre"),
        ("+Dox", "-Dox"),
        ("10 uM", "0 uM"),
        ("LPS 4h", "vehicle 4h"),
    ],
)
def test_the_control_is_recognised(treated, control):
    counts = simulate_counts(plant_effects(1 - IS_TREATED))
    result = run_auto(counts, condition=np.where(IS_TREATED, control, treated))
    assert result.control == control
    assert f"The control condition is {control!r}." in result.decisions
    assert_planted_genes_called(result)


def test_an_arbitrary_control_is_stated_and_can_be_set():
    counts, condition = simulate_counts(plant_effects(IS_TREATED)), list("xy") * 4
    assert "Had to choose x as the control" in run_auto(counts, condition=condition).decisions[1]
    result = run_auto(counts, {"control": "Y"}, condition=condition)
    assert result.control == "y" and (result.labels[:50] == 2).all()
    with pytest.raises(gk.InputError, match="control: unknown condition 'z'"):
        run_auto(counts, {"control": "z"}, condition=condition)


def test_a_gene_induced_from_zero_has_its_true_fold_change():
    is_treated = np.repeat([0, 1], 3)
    counts = simulate_counts(np.zeros((2000, 6)), levels=(2, 11))
    counts[:20] = simulate_counts(np.log2(3) + np.outer([6] * 20, is_treated), levels=(0, 0))
    genes = run_auto(counts, condition=np.where(is_treated, "drug", "mock")).tables["genes"][:20]
    assert (genes["q"] < 0.01).all() and genes["mean"].between(3, 6).all()
    assert_allclose(genes[["log2_fold_change", "effect"]].median(), 6, atol=0.4)


@pytest.mark.slow
def test_no_default_depends_on_the_base_of_the_log():
    logs = 8 + draw_level_effects([0] * 8, 2) + draw_level_effects(range(8), 0.2, seed=1)
    logs += plant_effects(IS_TREATED, 1.5)
    for run_analysis in gk.auto, lambda data: gk.cluster(data, "differential"):
        first, second = (
            run_analysis(read_experiment(logs * f, condition=IS_TREATED)) for f in (1, 0.301)
        )
        assert_planted_genes_called(first)
        assert_array_equal(first.labels, second.labels)


def simulate_factorial():
    genotype, treatment = np.repeat([0, 1], 6), np.tile(np.repeat([0, 1], 3), 2)
    effects = plant_effects(treatment)
    effects[100:200] = plant_effects(genotype)[:100]
    return simulate_counts(effects), genotype, np.where(treatment, "heat", "mock")


@pytest.mark.parametrize(("heading", "levels"), [("genotype", "AB"), ("line", ["WT", "KO"])])
def test_a_second_factor_is_never_averaged_over(heading, levels):
    counts, genotype, treatment = simulate_factorial()
    result = run_auto(counts, condition=treatment, **{heading: np.array([*levels])[genotype]})
    assert result.data.shape[1] == 4
    assert adjusted_rand_score(np.minimum(np.arange(1000) // 50, 4), result.labels) > 0.9


def test_flat_genes_stay_flat_where_most_genes_respond():
    genotype, treatment = np.repeat([0, 1], 6), np.tile(np.repeat([0, 1], 3), 2)
    patterns = np.array([treatment, -treatment, genotype, genotype * treatment, 0 * genotype])
    classes = np.minimum(np.arange(300) // 50, 4)
    counts = simulate_counts(2 * patterns[classes] + np.linspace(-1, 1, 12))
    result = run_auto(counts, genotype=genotype, treatment=treatment)
    assert result.k == 4 and adjusted_rand_score(classes, result.labels) > 0.9


def test_a_list_of_counts_at_equal_depth_keeps_each_of_its_clusters():
    time, classes = np.arange(6).repeat(2), np.arange(90) % 3
    patterns = np.array([[0, 0, 2, 2, 2, 2], [0, 0, 0, -2, -2, -2], [0, 2, 2, 2, 0, 0]])
    result = run_auto(simulate_counts(patterns[classes][:, time]), {"scale": "counts"}, time=time)
    assert result.k == 3 and adjusted_rand_score(classes, result.labels) == 1


def test_a_config_averages_over_no_factor_silently():
    counts, genotype, treatment = simulate_factorial()
    data = read_experiment(counts, time=genotype, group=treatment)
    assert gk.preprocess(data, "counts", "replicates").shape[1] == 4
    columns = {"condition": treatment, "room": genotype}
    assert "differ in room count as replicates" in read_experiment(counts, **columns).notes[0]
    assert not read_experiment(counts, {"ignore": "room"}, **columns).notes


@pytest.mark.slow
def test_an_ambiguous_factor_stops_the_run_and_each_remedy_works(run_cli, write_file):
    counts, genotype, treatment = simulate_factorial()
    matrix, sample_sheet = build_frames(
        counts, condition=treatment, room=genotype, sex=list("mf") * 6
    )
    files = (
        write_file("m.csv", matrix.to_csv()),
        "--samples",
        write_file("s.csv", sample_sheet.to_csv()),
    )
    status, _, errors = run_cli("auto", *files)
    assert status == 2 and "'room' (0, 1) explains" in errors and not Path("results").exists()
    assert "--condition condition,room" in errors and "--batch room" in errors
    for options, column_count in [({"condition": "condition,room"}, 4), ({"ignore": "room"}, 12)]:
        assert gk.auto(matrix, samples=sample_sheet, **options).data.shape[1] == column_count
    assert run_cli("auto", *files, "--batch", "room", "--control", "heat")[0] == 0
    config = yaml.safe_load(Path("results/config.yaml").read_text())
    assert [config["data"][key] for key in ("batch", "ignore")] == ["room", "sex"]
    assert (gk.load("results")["auto"].labels[:50] == 2).all()


@pytest.mark.parametrize("seed", range(4))
def test_removing_a_batch_from_unreplicated_noise_leaves_no_pattern(seed):
    batch = np.arange(8) % 2
    counts = simulate_counts(draw_level_effects(batch, 0.7, seed), seed)
    assert np.mean(run_auto(counts, batch=batch).labels > 0) <= 0.01


def test_a_sample_that_is_missing_in_every_passing_gene_is_imputed():
    logs = 8 + draw_level_effects([0] * 12, 2) + draw_level_effects(range(12), 0.2, seed=1)
    logs[:3, :6] += 5
    logs[:3, 0] = np.nan
    result = gk.auto(logs)
    assert result.used[:3].all() and not np.isnan(result.data.values).any()


def test_only_an_empty_sample_is_imputed_by_the_gene_means():
    values = np.array([[np.nan, 1, 2, np.nan], [np.nan, 1, 2, 9], [np.nan, 5, 5, 5]])
    imputed = gk.preprocess(values, {"impute": {"k": 1, "max_missing_sample": 1}}).values
    assert imputed[:, 0].tolist() == [1.5, 4, 5] and imputed[0, 3] == 9


def test_clinical_columns_are_not_design_factors():
    result = run_auto(
        simulate_counts(plant_effects(IS_TREATED)),
        condition=IS_TREATED,
        survival_months=[3, 14, 15, 9, 26, 5, 35, 8],
        patient_age=[40, 40, 40, 40, 50, 50, 50, 50],
    )
    assert not {"time", "subject", "batch"} & set(result.data.columns.fields)


def test_pre_and_post_are_times_in_order():
    data = read_experiment(np.eye(4), time=["post", "pre", "post", "pre"])
    assert_array_equal(data.times, [1, 0, 1, 0])


@pytest.mark.slow
def test_conditions_over_time_get_a_second_analysis(run_cli, write_file):
    time, is_mutant = np.tile(np.arange(5).repeat(3), 2), np.repeat([1, 0], 15)
    effects = plant_effects(np.array([0, 2, 1, 0, 0])[time], size=1, count=150).astype(float)
    effects[300:360] = plant_effects(is_mutant, count=30)[:60]
    effects[360:420] = plant_effects(is_mutant * (time == 3), count=30)[:60]
    strain = np.where(is_mutant, "mut", "wt")
    matrix, sample_sheet = build_frames(simulate_counts(effects), strain=strain, minute=15 * time)
    files = (
        write_file("m.csv", matrix.to_csv()),
        "--samples",
        write_file("s.csv", sample_sheet.to_csv()),
    )
    status, output, errors = run_cli("auto", *files)
    assert status == 0 and "difference from wt over time" in output, errors
    run = gk.load("results")
    response = run["condition_response"]
    expected = np.repeat([0, 1, 2, 3, 4, 0], [300, 30, 30, 30, 30, 580])
    assert adjusted_rand_score(expected, response.labels) > 0.9
    assert list(response.profiles.columns) == [f"mut {15 * index}" for index in range(5)]
    assert_allclose(response.profiles.loc[response.labels[300]], 1, atol=0.1)
    assert run["auto"].data.shape[1] == 10 and run["auto"].labels[:420].all()
    related = gk.auto(matrix, samples=sample_sheet).related["condition_response"]
    assert_array_equal(related.labels, response.labels)
    assert gk.reproduce("results").identical


@pytest.mark.slow
def test_an_analysis_may_have_its_own_steps(tmp_path):
    kmeans = {"algorithm": "kmeans", "k": 3}
    steps = [{"filter": {"top_variable": 100}}, "center"]
    config = {
        "data": {"simulate": {"design": "blobs"}},
        "preprocess": ["standardize"],
        "cluster": {
            "shared": kmeans,
            "own": {**kmeans, "preprocess": steps},
            "merged": {"algorithm": "merge", "of": "own", "clusters": [1, 2]},
        },
    }
    gk.run(config, tmp_path)
    assert gk.run(config, tmp_path).record["reused_tasks"] >= 3
    run = gk.load(tmp_path)
    expected = gk.cluster(gk.preprocess(gk.simulate("blobs"), *steps), "kmeans", k=3)
    assert_array_equal(run["own"].labels, expected.labels)
    assert [result.data.shape[0] for result in run.values()] == [600, 100, 100]
    config["cluster"]["own"]["preprocess"] = ["log2"]
    with pytest.raises(gk.InputError, match=r"cluster\.own\.preprocess: log2"):
        gk.run(config, tmp_path)


@pytest.mark.slow
def test_public_designs_need_no_option(public_data_directory):
    def run_analysis(matrix, sample_sheet):
        return gk.auto(
            public_data_directory / "rnaseq" / matrix,
            samples=public_data_directory / "rnaseq" / sample_sheet,
        )

    response = run_analysis("fission_counts.tsv.gz", "fission_samples.tsv").related[
        "condition_response"
    ]
    limma = pd.read_csv(public_data_directory / "rnaseq/fission_limma.tsv.gz", sep="\t").query(
        "q <= 0.05"
    )
    assert limma["id"].isin(response.ids[response.labels > 0]).sum() >= 25
    flu = run_analysis("flu_expr.tsv.gz", "flu_samples.tsv")
    assert "17 subjects (column Subject)" in flu.decisions[0] and flu.data.shape[1] == 30


@pytest.mark.parametrize("heading", ["time", "months"])
def test_survival_times_are_not_sampling_times(heading):
    site = np.tile([0, 1], 15)
    counts = simulate_counts(draw_level_effects(site, 1))[:200]
    # The one tie would be the only replicates of the design, and lies within one batch.
    columns = {heading: [10, 20, 10, *range(30, 57)], "batch": site, "status": [0, 1, 1] * 10}
    result = run_auto(counts, {"axis": "samples"}, **columns)
    assert result.data.times is None
    assert "remove_batch" in [step.name for step in result.data.steps]
    matrix, sample_sheet = build_frames(counts, **columns)
    assert gk.read(matrix, samples=sample_sheet, time=heading).times is not None


def test_a_time_course_with_a_status_column_keeps_its_times():
    matrix, sample_sheet = build_frames(
        simulate_counts(plant_effects(IS_TREATED)), time=DONOR, status=IS_TREATED
    )
    assert_array_equal(gk.read(matrix, samples=sample_sheet).times, DONOR)


def test_control_applies_to_an_inferred_condition_column():
    counts = simulate_counts(plant_effects(IS_TREATED))
    result = run_auto(counts, {"control": "KO"}, Genotype=np.where(IS_TREATED, "KO", "WT"))
    assert result.control == "KO" and (result.labels[:50] == 2).all()
    with pytest.raises(gk.InputError, match=r"control: 'KO' is no condition.*--condition"):
        gk.auto(counts, control="KO")


def test_a_run_rejects_a_control_unless_it_has_conditions(run_cli, tmp_path):
    matrix, sample_sheet = build_frames(
        simulate_counts(plant_effects(IS_TREATED)), Genotype=np.where(IS_TREATED, "KO", "WT")
    )
    data = {"matrix": tmp_path / "counts.csv", "samples": tmp_path / "sheet.csv", "control": "KO"}
    matrix.to_csv(data["matrix"])
    sample_sheet.to_csv(data["samples"])
    config = {"data": data, "cluster": {"a": {"algorithm": "kmeans", "k": 2}}}
    with pytest.raises(gk.InputError, match="control: 'KO' is no condition"):
        gk.run(config, tmp_path / "rejected", report=False)
    arguments = data["matrix"], "--samples", data["samples"], "--control", "KO", "--no-report"
    run_cli("auto", *arguments, "--out", tmp_path / "inferred")
    assert gk.load(tmp_path / "inferred")["auto"].control == "KO"


def test_a_gene_list_is_selected_after_normalization():
    matrix, sample_sheet = build_frames(
        simulate_counts(plant_effects(IS_TREATED)), condition=np.where(IS_TREATED, "drug", "mock")
    )
    # All of these genes rise, so normalization on the list would remove their response.
    step = {"select": {"genes": list(matrix.index[:50])}}
    result = gk.auto(matrix, samples=sample_sheet, preprocess=step)
    assert_array_equal(result.labels, np.repeat([1, 0], [50, 950]))


def test_an_unreadable_time_is_named_instead_of_a_missing_role():
    counts, labels = simulate_counts(plant_effects(DONOR > 1)), ["untreated", "1h", "2h", "4h"]
    columns = {"Timepoint": np.repeat(labels, 2)}
    with pytest.raises(gk.InputError, match=r"'Timepoint' seems to be the time, but 'untreated'"):
        run_auto(counts, **columns)
    assert "4 times" in run_auto(counts, {"time_order": labels}, **columns).decisions[0]
