"""A change in most genes is retained as a response, removed as an offset, or stops the run."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import genekin as gk
from genekin.plugin import choose_normalization, compute_normalized_logs

TREATED = np.repeat([0, 1], 3)
DEPTH_OFFSETS = np.array([0.3, -0.3, 0, -0.4, 0.1, 0.3])


def draw_logs(rising, falling=0.0, amplitudes=(1, 3), groups=TREATED, seed=0):
    """Return 400 genes, of which the fractions `rising` and `falling` respond."""
    rng, ranks = np.random.default_rng(seed), np.arange(400) / 400
    signs = np.select([ranks < rising, ranks < rising + falling], [1, -1], 0)
    effects = np.outer(signs * rng.uniform(*amplitudes, 400), groups)
    return rng.normal(9, 1.5, (400, 1)) + effects + rng.normal(0, 0.25, effects.shape)


def build_inputs(values, groups=TREATED):
    frame = pd.DataFrame(values).add_prefix("s").add_prefix("g", axis=0)
    conditions = np.where(groups, "treated", "control")
    return frame, pd.DataFrame({"sample": frame.columns, "condition": conditions})


def read_with_sheet(values, groups=TREATED):
    frame, sample_sheet = build_inputs(values, groups)
    return gk.read(frame, samples=sample_sheet)


def assert_normalized(data, scale):
    choice = choose_normalization(data, scale)
    assert (choice.method, choice.ambiguity) == ("stable_genes", "")


def draw_genome(gene_count, seed=0):
    """Return logs whose noise varies among the genes, with heavy-tailed responses in all genes."""
    rng = np.random.default_rng(seed)
    sds = rng.lognormal(np.log(0.2), 0.5, (gene_count, 1))
    effects = 2 * rng.standard_t(3, (gene_count, 1)) * TREATED
    return rng.normal(9, 1.5, (gene_count, 1)) + sds * rng.normal(effects)


def draw_significant_genes(seed=0):
    logs = draw_genome(2000, seed)
    return logs[stats.ttest_ind(logs[:, 3:], logs[:, :3], axis=1, alternative="greater")[1] < 0.01]


@pytest.mark.parametrize("groups", [TREATED, np.repeat([0, 1], [2, 5])], ids=["3+3", "2+5"])
@pytest.mark.parametrize("fractions", [(1, 0), (0.85, 0.15), (0.8, 0), (0, 0.9), (0.68, 0.12)])
def test_a_normalized_list_retains_its_shared_change(groups, fractions):
    logs = draw_logs(*fractions, groups=groups)
    for data in read_with_sheet(logs, groups), gk.read(logs):
        assert_array_equal(compute_normalized_logs(data, strict=True).values, logs)


@pytest.mark.parametrize("to_counts", [False, True])
def test_auto_calls_the_genes_of_a_list_in_their_direction(to_counts):
    logs = draw_logs(0.8, 0.1)
    labels = gk.auto(read_with_sheet(np.rint(2**logs) if to_counts else logs)).labels
    assert np.mean(labels[:320] == 1) > 0.95 and np.mean(labels[320:360] == 2) > 0.9
    assert np.count_nonzero(labels[360:]) <= 6


@pytest.mark.parametrize("fractions", [(0, 0), (0.1, 0.1), (0.3, 0), (0, 0.2)])
@pytest.mark.parametrize("offset", [0.5, 0.8, -2.5])
def test_an_offset_of_a_panel_with_flat_genes_is_removed(fractions, offset):
    for seed in range(3):
        logs = draw_logs(*fractions, seed=seed) + offset * TREATED
        for data in read_with_sheet(logs), gk.read(logs):
            assert_normalized(data, "log")


@pytest.mark.parametrize(("fraction", "amplitude"), [(0.2, 4), (0.3, 2.4)])
def test_proportions_are_normalized(fraction, amplitude):
    values = 2 ** draw_logs(fraction, amplitudes=(amplitude, amplitude))
    data = read_with_sheet(1e6 * values / values.sum(axis=0))
    assert_normalized(data, "linear")


@pytest.mark.parametrize("seed", range(3))
def test_a_list_selected_by_significance_is_retained_or_stops(seed):
    logs = draw_significant_genes(seed)
    for read in read_with_sheet, gk.read:
        assert_array_equal(compute_normalized_logs(read(logs), strict=True).values, logs)
        with pytest.raises(gk.InputError, match="same direction"):
            compute_normalized_logs(read(logs + DEPTH_OFFSETS), strict=True)


@pytest.mark.parametrize("sample_offsets", [0, DEPTH_OFFSETS], ids=["equal", "unequal"])
@pytest.mark.parametrize("seed", range(3))
def test_an_offset_of_a_panel_in_which_all_genes_respond_is_removed(sample_offsets, seed):
    logs = draw_genome(500, seed)
    for read in read_with_sheet, gk.read:
        data = read(logs + sample_offsets + 0.6 * TREATED)
        assert (compute_normalized_logs(data, strict=True).values - logs)[0].std() < 0.06


def draw_covarying_panel(seed):
    """Return 400 genes in 12 samples, which all follow three latent factors."""
    rng = np.random.default_rng(seed)
    factors = rng.normal(0, 0.3, (400, 3)) @ rng.normal(size=(3, 12))
    return rng.normal(9, 1.5, (400, 1)) + rng.normal(factors, 0.4)


def test_random_offsets_of_a_covarying_panel_are_removed_without_a_sheet():
    for seed in range(4):
        logs = draw_covarying_panel(seed)
        data = gk.read(logs + np.random.default_rng(seed + 10).normal(0, 0.4, 12))
        assert (compute_normalized_logs(data, "log", strict=True).values - logs)[0].std() < 0.08


@pytest.mark.parametrize("seed", range(3))
def test_a_noisy_list_with_offsets_stops_with_or_without_a_sheet(seed):
    rng, groups = np.random.default_rng(seed), np.repeat([0, 1], 6)
    effects = rng.standard_t(3, (3000, 1)) * groups
    logs = rng.normal(9, 1.5, (3000, 1)) + rng.lognormal(-0.3, 0.4, (3000, 1)) * rng.normal(effects)
    p = stats.ttest_ind(logs[:, 6:], logs[:, :6], axis=1, alternative="greater").pvalue
    # The SD of the offsets is 0.34, and that of a typical gene's noise is 0.74.
    values = logs[p < 0.005] + 1.25 * np.tile(DEPTH_OFFSETS, 2)
    for data in read_with_sheet(values, groups), gk.read(values):
        with pytest.raises(gk.InputError, match="same direction"):
            compute_normalized_logs(data, strict=True)


def test_an_offset_of_paired_samples_is_removed():
    subject_effects = np.tile(np.random.default_rng(1).normal(0, 1, (400, 3)), 2)
    assert_normalized(read_with_sheet(draw_logs(0) + subject_effects + 3 * TREATED), "log")


def test_one_amplitude_equals_an_offset_and_the_run_states_its_assumption():
    logs = draw_logs(1, amplitudes=(2, 2))
    assert_allclose(logs, draw_logs(0) + 2 * TREATED)
    result = gk.auto(read_with_sheet(logs))
    assert not result.labels.any()
    assert any("Assumed" in text and "--normalize residual" in text for text in result.decisions)
    assert np.mean(gk.auto(read_with_sheet(logs), normalize="residual").labels == 1) > 0.95


def test_the_decision_ignores_the_base_and_the_order():
    logs, rng = draw_significant_genes() + DEPTH_OFFSETS, np.random.default_rng(0)
    expected = choose_normalization(gk.read(logs), "log")
    reordered = logs[np.ix_(rng.permutation(len(logs)), rng.permutation(6))]
    assert expected.ambiguity
    assert choose_normalization(gk.read(0.301 * reordered), "log") == expected


AMBIGUOUS_CASES = {
    "unequal_depths": (draw_logs(0.9), DEPTH_OFFSETS),
    # Symmetric amplitudes with moderate tails fit a list and a panel about equally.
    "undecided_amplitudes": (
        draw_logs(0) + TREATED * (2 + 0.35 * np.random.default_rng(0).standard_t(4, (400, 1))),
        DEPTH_OFFSETS,
    ),
    "one_amplitude_and_flat": (draw_logs(0.8, amplitudes=(2, 2)), 0),
    "one_amplitude_and_opposite": (draw_logs(0.85, 0.15, (2, 2)), 0),
}


@pytest.mark.parametrize("case", AMBIGUOUS_CASES)
def test_each_option_of_the_error_selects_its_interpretation(case):
    logs, offsets = AMBIGUOUS_CASES[case]
    data = read_with_sheet(logs + offsets)
    with pytest.raises(gk.InputError, match="same direction") as error:
        gk.test_genes(data)
    methods = re.findall(r"--normalize (\w+)", str(error.value))
    changes = [gk.test_genes(data, normalize=name)["log2_fold_change"][:320] for name in methods]
    assert_allclose([change.mean() for change in changes], [2, 0], atol=0.15)


def test_the_residual_method_equalizes_only_replicates():
    offsets = DEPTH_OFFSETS + 1.5 * TREATED
    data = gk.preprocess(
        read_with_sheet(draw_logs(1) + offsets), {"normalize": {"method": "residual"}}
    )
    assert_allclose(data.samples["offset"], DEPTH_OFFSETS, atol=0.06)


@pytest.mark.slow
def test_the_command_fails_unless_a_method_is_specified(run_cli, tmp_path):
    frame, sample_sheet = build_inputs(np.rint(2 ** (draw_logs(0.9) + DEPTH_OFFSETS)))
    frame.to_csv(tmp_path / "matrix.tsv", sep="\t")
    sample_sheet.to_csv(tmp_path / "sheet.tsv", sep="\t", index=False)
    command = "auto", tmp_path / "matrix.tsv", "--samples", tmp_path / "sheet.tsv", "--no-report"
    status, _, stderr = run_cli(*command, "--out", tmp_path / "out")
    assert status == 2 and "--normalize residual" in stderr
    assert run_cli(*command, "--out", tmp_path / "out", "--normalize", "residual")[0] == 0
    assert np.mean(gk.load(tmp_path / "out")["auto"].labels[:360] == 1) > 0.95
    assert gk.reproduce(tmp_path / "out").identical


@pytest.mark.parametrize("sign", [1, -1])
def test_a_list_from_airway_retains_its_change(sign, public_data_directory):
    counts = gk.read(public_data_directory / "rnaseq/airway_counts.tsv.gz").values
    logs, treated = np.log2(counts[counts.mean(axis=1) > 20] + 0.5), np.arange(8) % 2
    logs -= np.median(logs - logs.mean(axis=1, keepdims=True), axis=0)
    differences = logs[:, 1::2] - logs[:, ::2]
    is_significant = stats.ttest_1samp(differences, 0, axis=1).pvalue < 0.05
    logs = logs[is_significant & (sign * differences.mean(axis=1) > 1)]
    assert_array_equal(compute_normalized_logs(read_with_sheet(logs, treated)).values, logs)


def test_lists_of_many_patterns_without_replicates_are_rarely_normalized():
    rng, normalized_count = np.random.default_rng(0), 0
    for sample_count in [6, 8, 12] * 10:
        responses = rng.normal(size=(8, sample_count))[np.arange(600) % 8]
        responses *= rng.lognormal(0, 0.3, (600, 1))
        logs = rng.normal(rng.normal(8, 1.5, (600, 1)) + responses, 0.3)
        normalized_count += choose_normalization(gk.read(logs), "log").method != "none"
    # Weak patterns that happen to be similar pass for a flat minority with offsets.
    assert normalized_count <= 2
