"""Outliers, shallow libraries and swaps: detection, exclusion and reporting."""

import re

import numpy as np
import pandas as pd
import pytest

import genekin as gk
from genekin.inputs.quality.assessment import assess_samples
from genekin.report.sample_quality import describe_components

pytestmark = pytest.mark.filterwarnings("ignore::genekin.GenekinWarning")
GENE_COUNT = 1000


def simulate_counts(log_effects, seed=0, log_means=(6, 11)):
    """Return negative-binomial counts for samples s1, s2, ... with these log2 effects."""
    rng = np.random.default_rng(seed)
    means = 2 ** rng.uniform(*log_means, (GENE_COUNT, 1))
    means[-20:] = 0.5
    counts = rng.poisson(rng.gamma(50, means * 2.0**log_effects / 50))
    ids = pd.Index([f"g{index}" for index in range(GENE_COUNT)], name="gene")
    return pd.DataFrame(counts, ids, [f"s{index + 1}" for index in range(counts.shape[1])])


def build_effects(mask, size=2, gene_count=100, start=0):
    """Return log2 effects, half up and half down, in the samples of `mask`."""
    effects = np.zeros((GENE_COUNT, 1))
    effects[start : start + gene_count, 0] = np.resize([size, -size], gene_count)
    return effects * np.asarray(mask)


def build_random_effects(codes, sd=1, seed=1):
    return np.random.default_rng(seed).normal(0, sd, (GENE_COUNT, max(codes) + 1))[:, codes]


def build_sheet(counts, **factors):
    return pd.DataFrame({"sample": counts.columns, **factors})


def get_flags(counts, **factors):
    data = gk.read(counts, samples=build_sheet(counts, **factors)) if factors else counts
    table = gk.sample_qc(data)
    return {row.id: row.flag for row in table.itertuples() if row.flag}


def write_inputs(directory, counts, **factors):
    counts.to_csv(directory / "matrix.tsv", sep="\t")
    build_sheet(counts, **factors).to_csv(directory / "sheet.tsv", sep="\t", index=False)
    return directory / "matrix.tsv", "--samples", directory / "sheet.tsv"


DEGRADED = simulate_counts(build_effects(np.arange(12) == 11, 3, 300))
THREE_CONDITIONS = np.repeat(list("ABC"), 4)
TREATED = np.repeat([0, 1], 4)
RESPONDING = simulate_counts(build_effects(TREATED))
RIGHT_LABELS = np.where(TREATED, "treated", "control")
SWAPPED_LABELS = RIGHT_LABELS[[0, 1, 2, 4, 3, 5, 6, 7]]


def test_table_matches_a_naive_computation():
    rng = np.random.default_rng(0)
    logs = rng.normal(8, 2, (300, 1)) + rng.normal(0, np.linspace(0.2, 0.5, 6), (300, 6))
    table = gk.sample_qc(logs)
    correlations = np.corrcoef(logs.T)[~np.eye(6, dtype=bool)].reshape(6, 5)
    assert list(table) == ["id", "depth", "correlation", "flag"]
    assert table["correlation"].to_numpy() == pytest.approx(np.median(correlations, 1), abs=1e-4)
    assert table["depth"].isna().all()
    assert list(gk.sample_qc(DEGRADED)["depth"]) == list(DEGRADED.sum())


def test_table_is_independent_of_row_and_column_order():
    shuffled = DEGRADED.sample(frac=1, random_state=0).iloc[:, ::-1]
    assert gk.sample_qc(shuffled)[::-1].reset_index(drop=True).equals(gk.sample_qc(DEGRADED))


def test_outlier_is_found_among_missing_values():
    logs = np.log2(DEGRADED + 1).mask(np.random.default_rng(0).random(DEGRADED.shape) < 0.2)
    logs["s1"] = np.nan
    assert get_flags(logs) == {"s12": "outlier"}


def test_gene_clustering_excludes_the_outlier_in_the_headline(run_cli, tmp_path):
    inputs = write_inputs(tmp_path, DEGRADED, condition=THREE_CONDITIONS)
    status, stdout, _ = run_cli("auto", *inputs, "--out", tmp_path / "out")
    run = gk.load(tmp_path / "out")
    summary = run["auto"].verdict.summary
    assert status == 0
    assert summary.endswith("Excluded 1 outlier: s12.")
    assert summary in stdout
    assert summary in (tmp_path / "out" / "report.html").read_text()
    assert not run["auto"].labels.any()
    assert list(run.sample_qc["flag"]) == [""] * 11 + ["outlier"]
    assert gk.plot(run, "sample_components").axes
    assert gk.reproduce(tmp_path / "out").identical


def test_sample_clustering_puts_the_outlier_in_cluster_zero():
    counts = simulate_counts(
        build_effects(np.arange(12) == 11, 3, 400) + build_effects(np.arange(12) < 6, start=500)
    )
    result = gk.auto(counts, axis="samples")
    assert result.labels[11] == 0
    assert result.reasons[11].startswith("outlier: ")
    assert len({*result.labels[:6]}) == len({*result.labels[6:11]}) == 1
    assert result.labels[0] != result.labels[6]
    result = gk.auto(DEGRADED, axis="samples")
    assert (result.verdict.structure, result.labels[11]) == ("noise", 0)
    assert "s12" in result.verdict.summary


def test_outliers_can_be_retained_with_a_warning():
    with pytest.warns(gk.GenekinWarning, match="outliers are included: s12"):
        result = gk.auto(DEGRADED, axis="samples", outliers="keep")
    assert result.used.all()
    assert "Excluded" not in result.verdict.summary


@pytest.mark.parametrize("depth_fraction", [0, 0.005, 0.03])
def test_shallow_library_is_excluded(depth_fraction):
    counts = simulate_counts(np.zeros(12), log_means=(3, 10))
    counts["s1"] = np.random.default_rng(0).binomial(counts["s1"], depth_fraction)
    result = gk.auto(counts)
    assert result.verdict.structure == "noise"
    assert result.verdict.summary.endswith("Excluded 1 outlier: s1.")
    assert "of the median depth" in result.data.columns.reasons[0]


def test_true_small_groups_are_not_outliers():
    assert not get_flags(simulate_counts(build_random_effects([0] * 30 + [1] * 2, 2)))
    assert not get_flags(DEGRADED, condition=[*"AAAABBBBCCC", "D"])
    assert not get_flags(DEGRADED, time=range(12))
    assert not get_flags(DEGRADED, condition=THREE_CONDITIONS, batch=["b1"] * 11 + ["b2"])
    assert not get_flags(simulate_counts(build_random_effects([0, 0, 0, 1, 1, 1, 2, 2, 2, 3])))
    # The last sample is the extreme of a trend in all samples.
    assert not get_flags(simulate_counts(build_effects([0, 0.1, 0.2, 0.3, 0.4, 2], 2, 600)))


def test_high_variance_group_is_not_an_outlier():
    counts = simulate_counts(build_random_effects(range(12)) * (np.arange(12) >= 9))
    assert not get_flags(counts, condition=["cell line"] * 9 + ["tumour"] * 3)


def test_unreplicated_time_is_an_outlier_if_most_genes_deviate():
    counts = simulate_counts(build_random_effects(range(12), 1.5) * (np.arange(12) == 5))
    assert get_flags(counts, time=range(12)) == {"s6": "outlier"}


def test_partner_of_an_outlier_is_retained():
    pairs = np.repeat(range(4), 2)
    noise = build_random_effects(range(8), 3, seed=2) * (np.arange(8) == 7)
    counts = simulate_counts(build_random_effects(pairs, 0.8) + noise)
    assert get_flags(counts, condition=list("AABBCCDD")) == {"s8": "outlier"}
    assert get_flags(counts, condition=list("AB" * 4), subject=pairs) == {"s8": "outlier"}


def test_outlier_is_found_among_thousands_of_samples_and_a_pair_is_not():
    rng = np.random.default_rng(0)
    logs = rng.normal(8, 2, (100, 1)) + rng.normal(0, 0.2, (100, 2500))
    logs[:, [1001, 1003]] += rng.normal(0, 2, (100, 1))
    logs[:, 7] += rng.normal(0, 2, 100)
    quality = assess_samples(gk.read(logs))
    assert list(np.flatnonzero(quality.table["flag"])) == [7]
    assert quality.correlations.shape == (300, 300)


@pytest.mark.slow
def test_swap_stops_the_run_and_preserves_the_previous_result(run_cli, tmp_path):
    output_directory = tmp_path / "out"
    inputs = write_inputs(tmp_path, RESPONDING, condition=SWAPPED_LABELS)
    status, _, stderr = run_cli("auto", *inputs, "--out", output_directory)
    table = pd.read_csv(output_directory / "sample_qc.tsv", sep="\t")
    assert status == 2
    assert set(re.findall(r"\bs\d\b", stderr)) == {"s4", "s5"}
    assert list(table["id"][table["flag"] == "swapped"]) == ["s4", "s5"]
    assert (output_directory / "sample_components.png").is_file()
    with pytest.raises(gk.InputError, match="holds no result"):
        gk.load(output_directory)

    option = re.search(r"--\w+ \w+", stderr)[0].split()
    status, _, stderr = run_cli("auto", *inputs, "--out", output_directory, *option)
    assert status == 0
    assert "included under their given labels: s4" in stderr
    assert list(gk.load(output_directory).data.conditions) == list(SWAPPED_LABELS)

    record = (output_directory / "run.json").read_bytes()
    override = "preprocess=[exclude_outliers, counts]"
    status, _, stderr = run_cli(
        "run", output_directory / "config.yaml", "--out", output_directory, "--set", override
    )
    assert status == 2
    assert str(output_directory / "stopped_run" / "report.html") in stderr
    assert (output_directory / "stopped_run" / "sample_qc.tsv").is_file()
    assert (output_directory / "run.json").read_bytes() == record
    assert gk.load(output_directory).sample_qc is not None


def test_swapped_samples_can_be_excluded():
    sample_sheet = build_sheet(RESPONDING, condition=SWAPPED_LABELS)
    result = gk.auto(RESPONDING, samples=sample_sheet, swaps="exclude")
    assert result.verdict.summary.endswith("Excluded 2 swapped samples: s4, s5.")
    assert result.labels[:100].all()


def test_one_mislabeled_sample_is_detected():
    labels = np.where(np.arange(8) < 3, "control", "treated")
    assert get_flags(RESPONDING, condition=labels) == {"s4": "swapped"}


@pytest.mark.parametrize("role", ["batch", "subject"])
@pytest.mark.parametrize("partner", [6, 7], ids=["within a block", "across blocks"])
def test_swap_is_found_beside_larger_nuisance_effects(role, partner):
    treated, blocks = np.repeat([0, 1], 6), np.arange(12) % (2 if role == "batch" else 6)
    counts = simulate_counts(build_effects(treated) + build_random_effects(blocks))
    factors = {"condition": np.where(treated, "treated", "control"), role: blocks}
    assert not get_flags(counts, **factors)
    counts.iloc[:, [0, partner]] = counts.iloc[:, [partner, 0]].to_numpy()
    assert get_flags(counts, **factors) == {"s1": "swapped", f"s{partner + 1}": "swapped"}


def test_a_third_group_identifies_a_swap_across_batches():
    groups, batches = np.repeat(range(3), 4), np.arange(12) % 2
    effects = build_effects(groups == 1) + build_effects(groups == 2, start=200)
    counts = simulate_counts(effects + build_random_effects(batches))
    counts.iloc[:, [0, 5]] = counts.iloc[:, [5, 0]].to_numpy()
    flags = get_flags(counts, condition=THREE_CONDITIONS, batch=batches)
    assert flags == {"s1": "swapped", "s6": "swapped"}


@pytest.mark.parametrize("seed", range(4))
def test_swap_is_found_beside_continuous_factors(seed):
    rng = np.random.default_rng(seed)
    loadings = rng.normal(0, 0.3, (GENE_COUNT, 3)) * (rng.random((GENE_COUNT, 1)) < 0.4)
    nuisance = loadings @ rng.normal(size=(3, 8))
    counts = simulate_counts(build_effects(TREATED) + nuisance, seed)
    assert get_flags(counts, condition=SWAPPED_LABELS) == {"s4": "swapped", "s5": "swapped"}
    sex_genes = build_effects(TREATED, 6, 10)
    assert not get_flags(simulate_counts(sex_genes + nuisance, seed), condition=SWAPPED_LABELS)


def test_unrecorded_factors_are_not_flagged_as_swaps():
    labels, hidden = SWAPPED_LABELS, TREATED
    sex_genes = build_effects(hidden, 6, 10)
    assert not get_flags(simulate_counts(sex_genes), condition=labels)
    combined_effects = build_effects(hidden, 2, 300) + build_effects(labels == "treated", start=500)
    assert not get_flags(simulate_counts(combined_effects), condition=labels)


def test_unrecorded_batch_that_recurs_in_other_groups_is_reported_but_not_flagged():
    hidden = [0, 0, 1, 1, 1, 0, 0, 1, 0, 1, 0, 1]
    counts = simulate_counts(build_random_effects(hidden, 0.5))
    sample_sheet = build_sheet(counts, time=np.repeat(range(4), 3))
    quality = assess_samples(gk.read(counts, samples=sample_sheet))
    assert not any(quality.table["flag"])
    assert "an unrecorded batch seems to split" in quality.list_warnings(quality.samples)[0]
    assert get_flags(counts.iloc[:, :6], time=np.repeat(range(2), 3)).keys() == {"s3", "s6"}


def test_swap_of_whole_series_is_flagged():
    is_treated, times = np.repeat([False, True], 9), np.tile(np.repeat(range(3), 3), 2)
    counts = simulate_counts(build_effects(is_treated) + build_random_effects(times, 1))
    conditions = np.where(is_treated ^ (np.arange(18) % 3 == 0), "treated", "control")
    expected = {f"s{number}": "swapped" for number in range(1, 19, 3)}
    assert get_flags(counts, condition=conditions, time=times) == expected


@pytest.mark.parametrize("index", range(2))
def test_noisy_sample_is_found_beside_larger_subject_effects(index):
    groups, subjects = np.repeat(range(3), 2), np.arange(6) % 2
    effects = build_random_effects(groups, 0.6) + build_random_effects(subjects, 0.8, seed=2)
    factors = {"condition": [f"c{group}" for group in groups], "subject": subjects}
    assert not get_flags(simulate_counts(effects), **factors)
    effects[:, index] += np.random.default_rng(3).normal(0, 1.2, GENE_COUNT)
    assert get_flags(simulate_counts(effects), **factors) == {f"s{index + 1}": "outlier"}


def test_crossed_duplicates_are_reported_but_not_flagged():
    counts = RESPONDING[["s1", "s2", "s5", "s6"]]
    quality = assess_samples(gk.read(counts, samples=build_sheet(counts, condition=list("ABAB"))))
    assert not any(quality.table["flag"])
    assert "a swap or an unrecorded batch" in quality.list_warnings(quality.samples)[0]


@pytest.mark.slow
@pytest.mark.parametrize("nuisance", [None, "batch", "subject", "low counts"])
def test_valid_experiments_are_not_flagged(nuisance):
    flagged_count = 0
    for seed in range(50):
        replicate_count = 2 + seed % 5
        treated, blocks = np.divmod(np.arange(2 * replicate_count), replicate_count)
        effects = build_effects(treated * (seed % 2))
        factors = {"condition": np.where(treated, "treated", "control")}
        if nuisance in ("batch", "subject"):
            factors[nuisance] = blocks % 2 if nuisance == "batch" else blocks
            effects = effects + build_random_effects(factors[nuisance], seed=seed + 100)
        counts = simulate_counts(effects, seed, (0, 4) if nuisance == "low counts" else (6, 11))
        flagged_count += bool(get_flags(counts, **factors))
    assert flagged_count <= 1


def test_components_name_their_associated_factor():
    batches = np.arange(8) % 2
    counts = simulate_counts(build_effects(TREATED) + build_effects(batches, 2, 400, 200))
    sample_sheet = build_sheet(counts, condition=RIGHT_LABELS, batch=batches)
    components = describe_components(assess_samples(gk.read(counts, samples=sample_sheet)))
    assert [component.follows for component in components[:2]] == ["batch", "condition"]
    assert describe_components(assess_samples(gk.read(DEGRADED)))[0].follows == "the sample s12"


def test_merged_replicates_are_rejected():
    data = gk.read(RESPONDING, samples=build_sheet(RESPONDING, condition=RIGHT_LABELS))
    with pytest.raises(gk.InputError, match="replicates are merged"):
        gk.preprocess(data, "replicates", "exclude_outliers")


def test_airway_is_flagged_only_with_exchanged_labels(public_data_directory):
    counts = gk.read(public_data_directory / "rnaseq" / "airway_counts.tsv.gz").to_frame()
    sample_sheet = pd.read_csv(
        public_data_directory / "rnaseq" / "airway_samples.tsv", sep="\t", index_col=0
    )
    labels, pair = sample_sheet["dex"][counts.columns].copy(), ["SRR1039512", "SRR1039513"]
    subjects = sample_sheet["cell"][counts.columns].to_numpy()
    assert not get_flags(counts, condition=labels.to_numpy(), subject=subjects)
    labels[pair] = labels[pair[::-1]].to_numpy()
    flags = get_flags(counts, condition=labels.to_numpy(), subject=subjects)
    assert flags == get_flags(counts, condition=labels.to_numpy()) == dict.fromkeys(pair, "swapped")


@pytest.mark.parametrize("name", ["alon-1999", "su-2002", "tissue-dslabs", "golub-1999-v2"])
def test_cohort_with_its_classes_as_conditions_is_not_flagged(public_data_directory, name):
    values = gk.read(public_data_directory / "cohorts" / f"{name}.tsv.gz").to_frame()
    classes = pd.read_csv(
        public_data_directory / "cohorts" / f"{name}.labels.tsv", sep="\t", index_col=0
    )
    assert not get_flags(values, condition=classes["class"][values.columns].to_numpy())
