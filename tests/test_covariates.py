"""Covariates, further technical factors and unequal group variances."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import genekin as gk
from genekin.inputs.design.linear_model import fit_factors
from genekin.inputs.design.variance_model import estimate_group_variances

pytestmark = pytest.mark.filterwarnings("ignore::genekin.GenekinWarning")

GENE_COUNT, RESPONDING, DEPENDENT = 1500, slice(0, 90), slice(200, 600)


def build_frame(effects, rng, noise=0.3):
    values = rng.normal(8, 2, (len(effects), 1)) + effects + noise * rng.normal(size=effects.shape)
    return pd.DataFrame(values).add_prefix("s").add_prefix("g", axis=0)


def simulate_study(heading, shift, seed=1):
    """Three conditions, three response shapes, and 400 genes that depend on a measurement."""
    rng = np.random.default_rng(seed)
    levels = np.repeat([0, 1, 2], 10)
    measurement = rng.normal(size=30)
    measurement += shift * levels - np.repeat(measurement.reshape(3, 10).mean(axis=1), 10)
    effects = np.zeros((GENE_COUNT, 30))
    effects[RESPONDING] = np.repeat([[0, 1, 2], [0, -1, -2], [0, 2, 0]], 30, axis=0)[:, levels]
    effects[DEPENDENT] = rng.normal(0, 0.4, (400, 1)) * measurement
    frame = build_frame(effects, rng)
    sheet = pd.DataFrame(
        {
            "sample": frame.columns,
            "condition": np.array(["healthy", "mild", "severe"])[levels],
            heading: measurement,
            "height": rng.normal(170, 8, 30),
        }
    )
    return frame, sheet


@pytest.mark.parametrize("is_weighted", [False, True])
def test_fit_with_covariates_equals_least_squares(is_weighted):
    rng = np.random.default_rng(0)
    groups, batches = np.arange(20) % 4, np.arange(20) // 7
    terms = [groups, rng.normal(size=20), batches, rng.integers(-1, 2, 20).astype(float)]
    values = rng.normal(size=(6, 20))
    values[0], values[1, :3] = 2.0, np.nan
    weights = rng.uniform(0.5, 2, values.shape) if is_weighted else np.ones_like(values)
    fit = fit_factors(values, terms, weights if is_weighted else None)
    matrix = np.column_stack([np.eye(4)[groups], np.eye(3)[batches], terms[1], terms[3]])
    for gene, row in enumerate(values):
        mask, roots = ~np.isnan(row), np.sqrt(weights[gene])
        coefficients, _, rank, _ = np.linalg.lstsq(
            (matrix * roots[:, None])[mask], (row * roots)[mask], rcond=None
        )
        assert fit.predict(terms)[gene] == pytest.approx(matrix @ coefficients)
        assert fit.effects[1][gene, 0] == pytest.approx(coefficients[-2], abs=1e-9)
        assert fit.residual_df[gene] == mask.sum() - rank


@pytest.mark.parametrize(("heading", "shift"), [("RIN", 1), ("age_years", 1), ("score", 0)])
def test_auto_adjusts_for_a_nuisance_measurement(heading, shift):
    frame, sheet = simulate_study(heading, shift)
    result = gk.auto(frame, samples=sheet)
    assert any(f"Took {heading} as a covariate" in decision for decision in result.decisions)
    assert not any("height" in decision for decision in result.decisions)
    assert np.count_nonzero(result.labels[DEPENDENT]) <= 5
    assert gk.score(result.labels[RESPONDING], np.repeat([1, 2, 3], 30))["adjusted_rand"] > 0.9


@pytest.mark.parametrize(("heading", "shift"), [("score", 1), ("age", 4)])
def test_measurement_that_may_be_the_response_stops_the_run(heading, shift):
    frame, sheet = simulate_study(heading, shift)
    with pytest.raises(gk.InputError, match=f"--covariate {heading} .* --ignore {heading} "):
        gk.test_genes(gk.read(frame, samples=sheet))
    adjusted, unadjusted = (
        (gk.test_genes(gk.read(frame, samples=sheet, **{key: heading})).q[DEPENDENT] <= 0.05).sum()
        for key in ("covariate", "ignore")
    )
    assert adjusted <= 5 and unadjusted > 100


def test_covariate_survives_the_written_config(tmp_path):
    frame, sheet = simulate_study("RIN", 1)
    sheet.loc[3, "RIN"] = np.nan
    frame.to_csv(tmp_path / "logs.tsv", sep="\t")
    sheet.to_csv(tmp_path / "sheet.tsv", sep="\t", index=False)
    output_directory = tmp_path / "results"
    result = gk.auto(
        tmp_path / "logs.tsv", samples=tmp_path / "sheet.tsv", out=output_directory, report=False
    )
    assert "covariate: RIN" in (output_directory / "config.yaml").read_text()
    rerun = gk.run(output_directory / "config.yaml", out=tmp_path / "rerun", report=False)
    assert rerun["auto"].labels.tolist() == result.labels.tolist()
    assert gk.load(output_directory)["auto"].labels.tolist() == result.labels.tolist()


def test_covariate_of_nested_subjects_is_tested_between_subjects():
    rng = np.random.default_rng(2)
    subjects, is_treated = np.repeat(np.arange(24), 2), np.repeat([0, 1], 24)
    age = (rng.normal(50, 8, 24).round()[subjects] + 12 * is_treated).astype(int)
    effects = rng.normal(0, 0.3, (GENE_COUNT, 24))[:, subjects]
    effects[DEPENDENT] += rng.normal(0, 0.06, (400, 1)) * (age - 50)
    frame = build_frame(effects, rng)
    sheet = pd.DataFrame(
        {
            "sample": frame.columns,
            "condition": np.where(is_treated, "treated", "control"),
            "time": [0, 1] * 24,
            "subject": subjects,
            "age": age,
        }
    )
    assert (gk.test_genes(gk.read(frame, samples=sheet)).q <= 0.05).sum() <= 2
    assert (gk.test_genes(gk.read(frame, samples=sheet, ignore="age")).q <= 0.05).sum() > 30


def test_numbered_cages_are_a_factor():
    frame, sheet = simulate_study("RIN", 0)
    cages = np.repeat(np.arange(1, 7), 5)
    frame += np.random.default_rng(3).normal(0, 0.6, (GENE_COUNT, 7))[:, cages]
    with pytest.raises(gk.InputError, match="--batch cage"):
        gk.test_genes(gk.read(frame, samples=sheet.assign(cage=cages)))


def test_invalid_covariates_are_rejected():
    frame, sheet = simulate_study("RIN", 0)
    sheet = sheet.assign(grade=["high", *range(29)], dose=np.repeat([0, 1, 10], 10))
    with pytest.raises(gk.InputError, match="'grade' has values that are not numbers: high"):
        gk.read(frame, samples=sheet, covariate="grade")
    with pytest.raises(gk.InputError, match="'dose' is constant within each group"):
        gk.test_genes(gk.read(frame, samples=sheet, covariate="dose", ignore="RIN"))


def test_group_variances_are_recovered():
    rng = np.random.default_rng(4)
    groups, variances = np.repeat([0, 1, 2, 3], [10, 3, 2, 1]), np.array([1, 6, 0.5, 1])
    values = (
        rng.normal(size=(5000, 16)) * np.sqrt(variances[groups]) * rng.lognormal(size=(5000, 1))
    )
    values[rng.random(values.shape) < 0.03], values[:20] = np.nan, 1.0
    residuals = values - fit_factors(values, [groups]).predict([groups])
    estimates = estimate_group_variances(residuals**2, groups)
    assert estimates[:3] / estimates[0] == pytest.approx(variances[:3], rel=0.08)
    assert estimates[3] == 1


@pytest.mark.parametrize("sizes", [(12, 4), (8, 8, 3)])
def test_small_noisy_group_leaves_null_p_values_uniform(sizes):
    rng = np.random.default_rng(5)
    groups = np.repeat(np.arange(len(sizes)), sizes)
    noise = np.where(groups == groups.max(), 0.6, 0.2) * rng.lognormal(0, 0.2, (GENE_COUNT, 1))
    frame = build_frame(np.zeros(noise.shape), rng, noise)
    sheet = pd.DataFrame({"sample": frame.columns, "condition": [f"c{g}" for g in groups]})
    table = gk.test_genes(gk.read(frame, samples=sheet))
    assert stats.kstest(table.p, "uniform").pvalue > 0.01


def simulate_cohort(subtypes, technical_values):
    """Subtypes with 60 markers each, and a technical effect on all genes."""
    rng = np.random.default_rng(6)
    effects = rng.normal(0, 0.6, (GENE_COUNT, technical_values.shape[0])) @ technical_values
    effects[:180] += 1.5 * (np.repeat([0, 1, 2], 60)[:, None] == subtypes)
    return build_frame(effects, rng, noise=0.5)


@pytest.mark.parametrize("heading", ["plate", "Sequencing Center", "extraction_date"])
def test_second_technical_factor_does_not_split_subtypes(heading):
    subtypes, batches, levels = np.arange(60) % 3, np.arange(60) % 2, np.arange(60) // 30
    frame = simulate_cohort(subtypes, np.array([batches, levels]))
    sheet = pd.DataFrame({"sample": frame.columns, "batch": batches, heading: levels})
    result = gk.auto(frame, samples=sheet, axis="samples")
    assert gk.score(result.labels, subtypes)["adjusted_rand"] == 1


def test_degraded_samples_do_not_form_a_subtype():
    subtypes, integrity = np.arange(60) % 3, np.r_[np.linspace(3, 4, 20), np.linspace(8, 9, 40)]
    frame = simulate_cohort(subtypes, integrity[None] / 4)
    sheet = pd.DataFrame({"sample": frame.columns, "RIN": integrity})
    result = gk.auto(frame, samples=sheet, axis="samples")
    assert gk.score(result.labels, subtypes)["adjusted_rand"] == 1


def test_technical_factor_within_tissues_is_not_removed():
    subtypes = np.arange(60) % 3
    frame = simulate_cohort(subtypes, np.zeros((1, 60)))
    sheet = pd.DataFrame({"sample": frame.columns, "tissue": subtypes, "study": np.arange(60) % 6})
    result = gk.auto(frame, samples=sheet, axis="samples")
    assert gk.score(result.labels, subtypes)["adjusted_rand"] == 1
