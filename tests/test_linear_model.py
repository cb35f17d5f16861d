"""The moderated linear model, compared with least squares, limma and null simulations."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import genekin as gk
from designs import draw_level_effects, plant_effects, read_experiment, simulate_counts
from genekin.inputs.design.gene_tests import run_gene_tests
from genekin.inputs.design.linear_model import fit_factors

PEERS = Path(__file__).parent / "peers"
PAIRED = {"condition": np.repeat(["control", "treated"], 4), "subject": list("abcd") * 2}


@pytest.mark.parametrize("seed", range(12))
def test_fits_equal_least_squares_with_weights_missing_values_and_aliased_factors(seed):
    rng = np.random.default_rng(seed)
    factors = [
        pd.factorize(rng.integers(level_count, size=14))[0] for level_count in rng.integers(1, 6, 3)
    ]
    factors.append(factors[0] // 2)
    values, weights = rng.normal(size=(30, 14)), rng.uniform(0.1, 2, (30, 14)) ** (seed % 2)
    values[1] = 3
    if seed % 3:
        values[rng.random(values.shape) < 0.25] = values[0] = np.nan
    fit = fit_factors(values, factors, weights if seed % 2 else None)
    model = np.hstack([np.eye(codes.max() + 1)[codes] for codes in factors])
    for gene, is_observed in enumerate(~np.isnan(values)):
        roots = np.sqrt(weights[gene, is_observed])
        x, y = model[is_observed], values[gene, is_observed]
        coefficients, _, rank, _ = np.linalg.lstsq(x * roots[:, None], y * roots, rcond=1e-10)
        assert fit.residual_df[gene] == is_observed.sum() - rank
        assert_allclose(fit.predict(factors)[gene, is_observed], x @ coefficients, atol=1e-8)
        expected_sum = (((y - x @ coefficients) * roots) ** 2).sum()
        assert fit.residual_sum[gene] == pytest.approx(expected_sum, abs=1e-8)


def test_tests_of_incomplete_logs_and_of_counts_equal_limma():
    counts = pd.read_csv(PEERS / "linear_model_counts.tsv", sep="\t", index_col=0).to_numpy()
    limma = pd.read_csv(PEERS / "linear_model_limma.tsv", sep="\t")
    logs = np.log2(counts.T + 1.0, order="C")
    logs.ravel()[::23] = np.nan
    tests = run_gene_tests(read_experiment(logs.T, **PAIRED))
    assert_allclose(tests.log2_fold_change, limma["log_change"], atol=1e-5)
    assert_allclose(tests.p, limma["log_p"], rtol=0.01)
    table = gk.test_genes(read_experiment(counts, **PAIRED), scale="counts")
    assert (table["log2_fold_change"] - limma["voom_change"]).abs().median() < 0.05
    assert np.log(table["p"]).corr(np.log(limma["voom_p"])) > 0.98


def test_p_values_are_uniform_and_converge_to_the_unmoderated_f_test():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(20_000, 10)) / np.sqrt(rng.gamma(3, size=(20_000, 1)))
    values[rng.random(values.shape) < 0.1] = np.nan
    data = read_experiment(values + rng.normal(0, 30, (20_000, 1)), condition=list("aaabbbcccc"))
    assert np.mean(run_gene_tests(data).p < 0.05) == pytest.approx(0.05, abs=0.007)
    values = rng.normal(size=(300, 90)) * np.exp(rng.normal(0, 1, (300, 1)))
    expected = stats.f_oneway(*np.split(values, 3, axis=1), axis=1).pvalue
    actual = run_gene_tests(read_experiment(values, condition=np.repeat(list("abc"), 30))).p
    assert np.median(np.abs(actual - expected)) < 0.01


def simulate_null(kind, replicate_count, seed):
    units = np.arange(2 * replicate_count).repeat(3 if kind == "nested" else 1)
    sample_sheet = {"condition": units // replicate_count}
    if kind == "nested":
        sample_sheet |= {"subject": units, "time": np.arange(len(units)) % 3}
    elif kind in ("subject", "batch"):
        sample_sheet[kind] = units % replicate_count % (2 if kind == "batch" else 99)
    nuisance = sample_sheet.get("subject", sample_sheet.get("batch", 0 * units))
    levels = (0, 6) if kind == "low counts" else (4, 11)
    counts = simulate_counts(draw_level_effects(nuisance, 0.6, seed), seed, levels, 0.05)
    return read_experiment(counts, **sample_sheet)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["plain", "low counts", "batch", "subject", "nested"])
def test_few_null_data_sets_have_a_significant_gene(kind):
    tables = [gk.test_genes(simulate_null(kind, 2 + seed % 5, seed)) for seed in range(60)]
    assert np.mean([(table["p"].dropna() < 0.05).mean() for table in tables]) < 0.06
    # At a true rate of 5%, more than 7 of 60 has a probability under 1%.
    assert sum((table["q"] <= 0.05).any() for table in tables) <= 7


@pytest.mark.parametrize("is_nested", [False, True])
def test_each_hypothesis_selects_the_expected_genes(is_nested):
    subject, time = np.arange(10).repeat(4), np.tile(range(4), 10)
    is_treated = subject >= 5
    effects = draw_level_effects(subject, 0.3 * is_nested)
    effects[:30] += 2 * is_treated
    effects[30:60] -= time
    effects[60:90] += 2 * is_treated * (time == 2)
    sample_sheet = {"condition": np.where(is_treated, "drug", "vehicle"), "time": time}
    data = read_experiment(
        simulate_counts(effects), **sample_sheet, **{"subject": subject} if is_nested else {}
    )
    for test, expected_changes in {
        "any": [2, -3, 2],
        "condition": [2, 0, 2],
        "time": [0, -3, 2],
        "interaction": [0, 0, 2],
    }.items():
        table = gk.test_genes(data, test, scale="counts")
        is_called = (table["q"] <= 0.05).to_numpy()
        changes = (table["log2_fold_change"] * is_called)[:90].to_numpy().reshape(3, 30)
        assert_allclose(np.median(changes, axis=1), expected_changes, atol=0.3)
        assert is_called[90:].sum() <= 10
        filtered = gk.preprocess(
            data,
            {"counts": {"method": "stable_genes"}},
            {"filter": {"max_fdr": 0.05, "test": test}},
        )
        assert_array_equal(filtered.genes, table["id"][is_called])


def test_technical_replicates_of_a_subject_are_one_observation():
    subject = np.arange(6).repeat(4)
    values = 8 + draw_level_effects(subject, 1) + draw_level_effects(range(24), 0.1, seed=1)
    means = values.reshape(1000, 6, 4).mean(axis=2)
    expected = run_gene_tests(read_experiment(means, condition=list("aaabbb"))).p
    data = read_experiment(values, condition=subject // 3, subject=subject)
    assert_allclose(run_gene_tests(data).p, expected, rtol=1e-6)


def test_one_pair_among_unpaired_samples_does_not_decide_the_test():
    is_treated = np.repeat([0, 1], 6)
    counts = simulate_counts(plant_effects(is_treated, size=1))
    table = gk.test_genes(read_experiment(counts, condition=is_treated, subject=[*range(11), 0]))
    assert (table["q"][:100] <= 0.05).all()


def test_without_replicates_genes_are_tested_against_the_majority():
    effects = np.zeros((3000, 12))
    assert not (gk.test_genes(simulate_counts(effects))["q"] <= 0.01).any()
    effects[:500] = draw_level_effects(range(12), 1, gene_count=500)
    is_called = gk.test_genes(simulate_counts(effects))["q"] <= 0.05
    assert is_called[:500].mean() > 0.95 and is_called[500:].sum() < 0.1 * is_called.sum()


def test_every_gene_has_a_row_whatever_the_scale_or_the_order():
    counts = simulate_counts(plant_effects(np.repeat([0, 1], 4))).astype(float)
    counts[-1], counts[-2, :4] = 0, np.nan
    data = read_experiment(counts, **PAIRED)
    table = gk.test_genes(data)
    assert list(table.columns) == ["id", "mean", "log2_fold_change", "p", "q"]
    assert_array_equal(table["p"].isna(), np.arange(1000) >= 998)
    reversed_data = gk.read(data.to_frame().iloc[::-1, ::-1], samples=data.samples)
    assert_allclose(gk.test_genes(reversed_data)["p"][::-1], table["p"], rtol=1e-6)
    logs = np.log2(counts[:-2] + 1)
    log2_p, log10_p = (gk.test_genes(read_experiment(logs * f, **PAIRED))["p"] for f in (1, 0.301))
    assert_allclose(log2_p, log10_p, rtol=1e-6)


def test_remove_batch_subtracts_the_nuisance_and_leaves_the_tests_unchanged():
    condition, batch = np.repeat([0, 1], 6), np.array([0, 0, 0, 0, 0, 1, 0, 1, 1, 1, 1, 1])
    subject, signal = np.arange(12) % 6, 8 + plant_effects(condition)
    values = signal + draw_level_effects(batch, 1) + draw_level_effects(subject, 1, seed=1)
    values[::7, 3] = np.nan
    sample_sheet = {"condition": condition, "batch": batch, "subject": subject}
    offsets = gk.preprocess(read_experiment(values, **sample_sheet), "remove_batch").values - signal
    assert_array_equal(np.isnan(offsets), np.isnan(values))
    assert np.nanstd(offsets, axis=1).max() < 1e-9
    noisy = read_experiment(values + draw_level_effects(range(12), 0.2, seed=2), **sample_sheet)
    assert_allclose(run_gene_tests(gk.preprocess(noisy, "remove_batch")).p, run_gene_tests(noisy).p)


def test_remove_batch_keeps_the_difference_between_nested_subjects_conditions():
    subject, time = np.arange(6).repeat(3), np.tile(range(3), 6)
    values = 8 + plant_effects(subject // 3) + draw_level_effects(subject, 1)
    data = read_experiment(values, condition=subject // 3, time=time, subject=subject)
    expected = values.reshape(1000, 2, 9).mean(axis=2).repeat(9, axis=1)
    assert_allclose(gk.preprocess(data, "remove_batch").values, expected)


def test_keep_structure_preserves_a_subtype_that_is_enriched_in_one_batch():
    batch, subtype = np.repeat([0, 1], 20), np.repeat([0, 1, 0, 1], [16, 4, 4, 16])
    values = plant_effects(subtype) + draw_level_effects(batch, 0.5)
    data = read_experiment(8 + values + draw_level_effects(range(40), 0.3, seed=1), batch=batch)

    def measure_effect(step):
        corrected = gk.preprocess(data, step).values[:50]
        return corrected[:, subtype == 1].mean() - corrected[:, subtype == 0].mean()

    assert measure_effect("remove_batch") < 1.4
    assert measure_effect({"remove_batch": {"keep_structure": True}}) == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize(
    ("sample_sheet", "test", "message"),
    [
        ({"condition": list("aaabbb"), "batch": list("xxxyyy")}, "any", "confounded with the cond"),
        ({"condition": list("aabbcc"), "batch": list("xxxxyy")}, "any", "shares no batch with c"),
        ({"time": range(6), "batch": list("xxxyyy")}, "any", "confounded with the time"),
        ({"condition": list("aaabbb")}, "time", "two or more times"),
        ({"condition": list("aaabbb"), "time": [0, 0, 0, 1, 1, 1]}, "condition", "has no term"),
        ({"condition": list("aaabbb")}, "both", "unknown value 'both'"),
    ],
)
def test_an_impossible_test_is_rejected(sample_sheet, test, message):
    with pytest.raises(gk.InputError, match=message):
        gk.test_genes(read_experiment(simulate_counts(np.zeros((100, 6))), **sample_sheet), test)


def test_airway_agrees_with_limma(public_data_directory):
    directory = public_data_directory / "rnaseq"
    roles = {"samples": directory / "airway_samples.tsv", "condition": "dex", "subject": "cell"}
    table = gk.test_genes(gk.read(directory / "airway_counts.tsv.gz", **roles)).set_index("id")
    limma = pd.read_csv(directory / "airway_limma.tsv.gz", sep="\t", index_col=0)
    actual, expected = (set(frame.index[frame["q"] <= 0.05]) for frame in (table, limma))
    assert len(actual & expected) / len(actual | expected) > 0.9
    assert table["log2_fold_change"].corr(limma["log2_fold_change"]) > 0.99
