import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_equal
from pandas.testing import assert_frame_equal
from scipy import stats

import genekin as gk
from genekin import kernel
from genekin_plugins.algorithms.stepminer.correlation import SerialCorrelation
from genekin_plugins.algorithms.stepminer.surrogates import permute_innovations
from oracles import NA, add_missing_values
from stepminer_null import NOISE_BY_NAME

WORKED_EXAMPLE = np.array(
    [
        [0.1, -0.2, 0, 0.2, 2.1, 1.8, 2.2, 1.9],
        [0.1, -0.2, 1.9, 2.2, 2, 0.2, -0.1, 0],
        [0.3, -0.2, 0.1, -0.4, 0.2, 0, -0.1, 0.4],
        [0.1, NA, 0, 0.2, 2.1, 1.8, 2.2, 1.9],
    ]
)


def fit_steps(x, **settings):
    return gk.cluster(x, "stepminer", **settings).tables["steps"]


def create_time_course(values, times, conditions=None):
    names = [f"s{index}" for index in range(len(times))]
    sample_sheet = pd.DataFrame({"time": times, "condition": conditions or "one"}, index=names)
    return gk.read(pd.DataFrame(values, columns=names), samples=sample_sheet)


def fit_steps_naively(row, times):
    """Return the minimum SSE of one step and of two steps, each with its times and levels."""
    x, t = row[~np.isnan(row)], times[~np.isnan(row)]
    cuts = [k for k in range(1, len(x)) if t[k] > t[k - 1]]

    def find_best_fit(spans):
        best_fit = (NA,) * 5
        for i, j in spans:
            inside, outside = x[i:j], np.r_[x[:i], x[j:]]
            sse = inside.var() * len(inside) + outside.var() * len(outside)
            if not sse >= best_fit[0] - 1e-9:
                best_fit = sse, t[i], t[j] if j < len(x) else NA, outside.mean(), inside.mean()
        return best_fit

    return find_best_fit((k, len(x)) for k in cuts), find_best_fit(
        (i, j) for i in cuts for j in cuts if j - i > 1
    )


def test_step_table_matches_worked_example():
    table = fit_steps(WORKED_EXAMPLE, null_model="original")
    assert list(table["kind"]) == ["up", "up-down", "none", "up"]
    assert_allclose(table["sst"], [7.98875, 7.89875, 0.49875, 6.308571], atol=1e-6)
    assert_allclose(table["p_one"], [0.00102475, 0.629869, 0.661555, 0.00442823], rtol=1e-5)
    assert_allclose(table["p_two"][:3], [0.443289, 0.0062551, 0.589054], rtol=1e-5)
    assert_allclose(table["p_two_over_one"][:3], [1, 0.00194435, 0.323744], rtol=1e-5)
    columns = ["time_before", "time", "second_time", "level_before", "level_after", "sse", "p"]
    expected = [4, 5, NA, 0.025, 2, 0.1875, 0.00102475], [2, 3, 6, 0, 2.033333, 0.146667, 0.0062551]
    assert_allclose(table[columns][:2], expected, atol=1e-6)
    calibrated = fit_steps(WORKED_EXAMPLE)
    assert_allclose(calibrated[["p_one", "p_two", "p"]].iloc[2], [0.62, 0.38, 0.59], atol=0.012)
    assert (calibrated["p"][:2] < 1e-4).all()
    assert_allclose(calibrated["q"], stats.false_discovery_control(calibrated["p"]))


@pytest.mark.parametrize("seed", range(8))
def test_fits_equal_a_naive_search(seed):
    """Integer values produce many ties."""
    rng = np.random.default_rng(seed)
    times = np.sort(rng.choice(30, 6 + 2 * seed, replace=seed % 2)) * 0.5
    x = add_missing_values(rng.integers(4, size=(40, len(times))) + 1e6 * (seed == 3), 0.15, seed)
    fits = kernel.fit_steps(x, times, "original")
    for index in np.flatnonzero(fits.total > 0):
        one_step, two_steps = fit_steps_naively(x[index], times)
        actual = fits.residual[0, index], fits.times[0, 1, index], NA, *fits.levels[0, :, index]
        assert_allclose(actual, one_step, atol=1e-7)
        actual = fits.residual[1, index], *fits.times[1:, 1, index], *fits.levels[1, :, index]
        assert_allclose(actual, two_steps, atol=1e-7)
    assert (fits.total > 0).sum() > 30


@pytest.mark.parametrize("n", [4, 5, 6, 15, 36, 37, 38, 200, 1000])
def test_the_original_tails_equal_scipy(n):
    rng = np.random.default_rng(n)
    heights = np.geomspace(0.01, 30, 64)[:, None] * (np.arange(n) >= n // 2)
    fits = kernel.fit_steps(rng.normal(size=(64, n)) + heights, range(n), "original")
    (one_step_sse, two_step_sse), total = fits.residual, fits.total
    tests = (
        (fits.p[0], total - one_step_sse, one_step_sse, 3 if n > 4 else 2, max(n - 4, 1)),
        (fits.p[1], total - two_step_sse, two_step_sse, 4 if n > 5 else 3, max(n - 5, 1)),
        (fits.p_second, one_step_sse - two_step_sse, two_step_sse, 1, max(n - 5, 1)),
    )
    for actual, gain, residual, model_df, error_df in tests:
        expected = stats.f.sf(gain / model_df / (residual / error_df), model_df, error_df)
        assert_allclose(actual, expected, rtol=1e-7, atol=1e-290)


@pytest.mark.parametrize("n", [4, 8, 15, 30, 60])
def test_default_null_model_controls_type_1_error(n):
    p = fit_steps(np.random.default_rng(n).normal(size=(40_000, n)))["p"]
    assert 0.045 < np.mean(p <= 0.05) < 0.055
    assert 0.0002 < np.mean(p <= 0.001) < 0.0016


def test_type_1_error_is_controlled_with_replicates_and_missing_values():
    x = add_missing_values(np.random.default_rng(0).normal(size=(10_000, 15)), 0.1)
    table = fit_steps(create_time_course(x, np.repeat([0, 1, 2, 8, 24], 3)))
    assert 0.04 < np.mean(table["kind"] != "none") < 0.06


def test_permutation_controls_type_1_error_under_heavy_tails():
    x = np.random.default_rng(0).standard_t(3, (3000, 30))
    assert np.mean(fit_steps(x, null_model="original", fdr_shuffles=0)["kind"] != "none") > 0.1
    table = fit_steps(x, null_model="permutation", permutations=199, threads=1)
    assert 0.02 < np.mean(table["kind"] != "none") < 0.06
    assert_frame_equal(table, fit_steps(x, null_model="permutation", permutations=199, threads=3))
    assert (
        fit_steps(WORKED_EXAMPLE[:, np.arange(8).repeat(2)], null_model="permutation")["kind"][0]
        == "up"
    )


def draw_log_counts(rng, shape):
    """Return flat rows of negative binomial counts, whose means ascend from near 0 to 150."""
    means = np.geomspace(0.05, 150, shape[0])[:, None]
    return np.log2(1 + rng.poisson(means * rng.gamma(5, 0.2, shape)))


@pytest.mark.filterwarnings("ignore::genekin.GenekinWarning")
@pytest.mark.parametrize(
    "draw_noise",
    [lambda rng, shape: add_missing_values(rng.standard_t(3, shape), 0.02), draw_log_counts],
)
def test_default_null_model_controls_type_1_error_under_heavy_tails(draw_noise):
    values = draw_noise(np.random.default_rng(0), (3000, 30))
    values[::10, 12:] += 3 * values.std(where=~np.isnan(values))
    result = gk.cluster(values, "stepminer")
    table, is_flat = result.tables["steps"], np.arange(3000) % 10 > 0
    assert not result.normal_noise
    for rows in np.array_split(np.flatnonzero(is_flat), 3):
        assert 0.02 < np.mean(table["p"][rows] <= 0.05) < 0.07
    is_discovery = table["q"].to_numpy() <= 0.05
    assert is_flat[is_discovery].mean() < 0.08 and is_discovery[~is_flat].mean() > 0.85


@pytest.mark.filterwarnings("ignore::genekin.GenekinWarning")
def test_p_values_of_counts_ignore_the_row_order():
    values = draw_log_counts(np.random.default_rng(1), (1200, 40))
    assert_equal(fit_steps(values[::-1])["p"].to_numpy()[::-1], fit_steps(values)["p"].to_numpy())


def test_five_sigma_steps_are_classified_correctly():
    data = gk.simulate("steps", genes=10_000)
    result = gk.cluster(data, "stepminer")
    is_correct = (
        (result.tables["steps"]["kind"] == data.classes.to_numpy()).to_numpy().reshape(3, -1)
    )
    assert (is_correct[1:].mean(axis=1) >= 0.96).all()
    assert result.fdr == pytest.approx(0.05 * 30_000 / result.calls)
    strict = gk.cluster(data, "stepminer", threshold_on="q", threshold=0.01)
    assert np.mean(data.classes[strict.labels > 0] == "none") < strict.fdr <= 0.01
    shuffled = gk.cluster(data, "stepminer", null_model="original", fdr_shuffles=5)
    assert np.mean(data.classes[shuffled.labels > 0] == "none") < shuffled.fdr < 0.3


def test_steps_are_equivariant_to_scale_sign_and_time_reversal():
    x = gk.simulate("steps", genes=100, height=3).values
    table = fit_steps(x)
    assert_equal(fit_steps(1e-3 * x + 50)["cluster"].to_numpy(), table["cluster"].to_numpy())
    swapped = {"up": "down", "down": "up", "up-down": "down-up", "down-up": "up-down"}
    assert list(fit_steps(-x)["kind"]) == list(table["kind"].replace(swapped))
    is_single_step = table["kind"].isin(["up", "down"])
    assert_allclose(
        fit_steps(x[:, ::-1])["time"][is_single_step], 16 - table["time_before"][is_single_step]
    )


def test_untestable_rows_have_a_reason():
    x = [
        [0.3, 0.1 + 0.2, 0.3, 0.3, 0.3, 0.3],
        [1, NA, NA, NA, 2, 3],
        [1, 2, 3, 4, NA, NA],
        [0, 0, 0, 0, 1, 1],
        [NA] * 6,
    ]
    result = gk.cluster(create_time_course(x, [0, 0, 0, 0, 1, 2]), "stepminer")
    table = result.tables["steps"]
    assert list(table["reason"]) == [
        "constant",
        "fewer than 4 values",
        "values at only one time",
        "",
    ]
    assert list(table["p"]) == [1, 1, 1, 0]
    assert list(result.labels) == [0, 0, 0, 1, 0]
    assert len(result.notes) == 4


def test_groups_are_in_order_and_can_be_merged():
    x = [
        [0, 0, 0, 0, -1, -1, -1, -1],
        [0, 0, 1, 1, 1, 0, 0, 0],
        [0, 0, 0, 0, 0, 1, 1, 1],
        [0, 0, 1, 1, 1, 1, 1, 1],
        [1, 1, 1, 0, 0, 1, 1, 1],
        [0, 1, 0, 1, 0, 1, 0, 1],
    ]
    expected = {
        "kind_and_time": ([3, 4, 2, 1, 5, 0], "up at 3"),
        "kind": ([2, 3, 1, 1, 4, 0], "up"),
        "rise": ([0, 1, 2, 1, 2, 0], "rises at 3"),
        "fall": ([2, 3, 0, 0, 1, 0], "falls at 4"),
    }
    for group_by, (labels, first) in expected.items():
        result = gk.cluster(x, "stepminer", group_by=group_by)
        assert (list(result.labels), result.tables["groups"]["group"][0]) == (labels, first)
    assert set(fit_steps(x, steps="one")["kind"]) == {"up", "down", "none"}
    assert set(fit_steps(x, steps="two")["kind"]) == {"up-down", "down-up", "none"}


def test_each_condition_is_fitted_independently():
    x, times = gk.simulate("steps", genes=40, times=8).values, [0, 1, 2, 4, 8, 12, 24, 48]
    order = np.random.default_rng(0).permutation(16)
    conditions = np.repeat(["heat", "cold"], 8)[order].tolist()
    data = create_time_course(np.hstack([x, -x])[:, order], np.tile(times, 2)[order], conditions)
    table = fit_steps(data)
    for name, values in ("heat", x), ("cold", -x):
        condition_steps = table[table["condition"] == name].drop(columns=["condition", "cluster"])
        single_condition = gk.cluster(values, "stepminer", times=times)
        assert_frame_equal(
            condition_steps.reset_index(drop=True),
            single_condition.tables["steps"].drop(columns="cluster"),
        )
        assert_equal(
            gk.cluster(data, "stepminer", condition=name.upper()).labels, single_condition.labels
        )
    assert (
        gk.cluster(data, "stepminer").tables["groups"]["group"][0]
        == "cold: up at 1; heat: down at 1"
    )


def test_fit_uses_original_replicates_and_ignores_imputed_values():
    data = gk.simulate("steps", genes=30, times=5, replicates=3, height=2)
    data = data.with_values(add_missing_values(data.values, 0.1))
    for preprocessing in ["replicates"], ["impute"], ["impute", "replicates"]:
        assert_frame_equal(
            fit_steps(gk.preprocess(data, *preprocessing)), fit_steps(data), rtol=1e-7
        )


@pytest.mark.parametrize(
    "headers",
    [
        ["0h", "30min", "1h", "2h", "4h", "8h", "12h", "1d"],
        ["0h_r1", "0h_r2", "1h_rep1", "1h_rep2", "4h R1", "4h R2", "8h.r1", "8h.r2"],
        ["0", "0", "1", "1", "4", "4", "8", "8"],
    ],
)
def test_times_come_from_headers(headers):
    frame = pd.DataFrame(WORKED_EXAMPLE, columns=headers).iloc[:, ::-1]
    assert fit_steps(frame)[["kind", "time"]].iloc[0].tolist() == ["up", 4]


def test_file_without_times_requires_the_times_setting(write_file, run_cli):
    write_file(
        "x.tsv", pd.DataFrame(WORKED_EXAMPLE, list("wxyz"), list("abcdefgh")).to_csv(sep="\t")
    )
    write_file("c.yaml", "data: x.tsv\ncluster: {s: {algorithm: stepminer, show: [W, y]}}")
    status, _, stderr = run_cli("check", "c.yaml")
    assert status == 2 and "`times: in_order`" in stderr
    assert run_cli("run", "c.yaml", "--set", "cluster.s.times=in_order")[0] == 0
    assert list(gk.load("results")["s"].tables["shown"]["id"]) == ["w", "y"]


def test_run_without_any_step_succeeds(tmp_path):
    config = {
        "data": {"simulate": {"design": "steps", "genes": 5, "height": 0}},
        "cluster": {"s": {"algorithm": "stepminer", "threshold": 1e-9}},
        "validate": ["fom", "silhouette", {"enrichment": {"gene_sets": {"a": ["g1", "g2"]}}}],
    }
    run = gk.run(config, tmp_path)
    assert (run.failures, gk.load(tmp_path)["s"].k) == ({}, 0)
    assert [path.name for path in (tmp_path / "s").glob("*.png")] == ["heat_map.png"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"times": [1, 2]}, "there are 2 values for 8 columns"),
        ({"times": [3] * 8}, "two or more times"),
        ({"condition": "heat"}, "unknown condition"),
        ({"show": ["CDC19"]}, "no row CDC19"),
        ({"null_model": "original", "threshold_on": "q"}, "needs the calibrated"),
    ],
)
def test_invalid_settings_raise_input_error(settings, message):
    with pytest.raises(gk.InputError, match=message):
        fit_steps(WORKED_EXAMPLE, **settings)


def draw_autoregressive_noise(row_count, time_count, correlation):
    noise = np.random.default_rng(1).normal(size=(row_count, time_count))
    for index in range(1, time_count):
        noise[:, index] *= np.sqrt(1 - correlation**2)
        noise[:, index] += correlation * noise[:, index - 1]
    return noise


@pytest.mark.filterwarnings("ignore::genekin.GenekinWarning")
@pytest.mark.parametrize(("time_count", "correlation"), [(8, 0.4), (15, 0), (15, 0.6), (30, 0.3)])
def test_correlated_noise_is_called_at_the_nominal_level(time_count, correlation):
    values = draw_autoregressive_noise(6000, time_count, correlation)
    values[::20, 3] = np.nan
    result = gk.cluster(values, "stepminer")
    assert result.serial_correlation == pytest.approx(correlation, abs=0.04)
    assert result.share_clustered == pytest.approx(0.05, abs=0.015)
    assert (result.tables["steps"]["q"] <= 0.05).sum() <= 2


@pytest.mark.filterwarnings("ignore::genekin.GenekinWarning")
def test_true_steps_do_not_bias_the_serial_correlation():
    def cluster_with_steps(correlation, **settings):
        values = draw_autoregressive_noise(3000, 15, correlation)
        values[:1000, 5:] += 5
        values[1000:2000, 5:9] += 5
        return gk.cluster(values, "stepminer", **settings)

    independent, correlated = cluster_with_steps(0), cluster_with_steps(0.6)
    assert (independent.labels == cluster_with_steps(0, serial_correlation=0).labels).all()
    assert correlated.serial_correlation == pytest.approx(0.6, abs=0.06)
    assert (
        np.mean(correlated.labels[:2000] > 0) > 0.85 > 0.08 > np.mean(correlated.labels[2000:] > 0)
    )


@pytest.mark.parametrize("height", [2, 3, 10])
def test_steps_of_one_height_do_not_bias_the_serial_correlation(height):
    result = gk.cluster(gk.simulate("steps", genes=500, height=height), "stepminer")
    assert result.serial_correlation == 0 and result.normal_noise


@pytest.mark.filterwarnings("ignore::genekin.GenekinWarning")
@pytest.mark.parametrize("correlation", [0, 0.5])
def test_shared_trends_do_not_bias_the_serial_correlation(correlation):
    values, times = draw_autoregressive_noise(4000, 12, correlation), np.linspace(0, 1, 12)
    loadings = np.random.default_rng(0).normal(size=(2500, 2))
    values[:2500] += loadings @ [6 * times, 2 * np.sin(4 * times)]
    result = gk.cluster(values, "stepminer")
    assert result.serial_correlation == pytest.approx(correlation, abs=0.1)
    assert np.mean(result.labels[2500:] > 0) == pytest.approx(0.05, abs=0.02)


@pytest.mark.filterwarnings("ignore::genekin.GenekinWarning")
def test_drift_plus_independent_noise_is_called_at_the_nominal_level():
    values = draw_autoregressive_noise(4000, 20, 0.75)
    values += np.random.default_rng(0).normal(0, 0.7, values.shape)
    assert gk.cluster(values, "stepminer").share_clustered == pytest.approx(0.05, abs=0.02)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::genekin.GenekinWarning")
@pytest.mark.parametrize(
    ("name", "max_rate"),
    # Skewed noise remains somewhat liberal; without its calibration, the rate is over 0.12.
    [("AR 0.5, t innovations", 0.075), ("AR 0.2 or 0.7", 0.075), ("exp of AR 0.6", 0.09)],
)
def test_heavy_tailed_or_varying_correlation_is_called_near_the_nominal_level(name, max_rate):
    values = NOISE_BY_NAME[name](np.random.default_rng(3), (4000, 24))
    values[::4, 10:] += 5 * values.std()
    is_called = fit_steps(add_missing_values(values, 0.002))["p"].to_numpy() <= 0.05
    assert 0.025 < np.delete(is_called, np.s_[::4]).mean() < max_rate
    assert is_called[::4].mean() > 0.93


def test_smooth_responses_of_single_genes_do_not_bias_the_serial_correlation():
    rng = np.random.default_rng(0)
    values, times = rng.normal(size=(3000, 30)), np.linspace(0, 1, 30)
    peaks, widths = rng.random((1000, 1)), rng.uniform(0.08, 0.3, (1000, 1))
    values[:1000] += 4 * np.exp(-(((times - peaks) / widths) ** 2))
    result = gk.cluster(values, "stepminer", threshold_on="q")
    assert result.serial_correlation < 0.05 and np.mean(result.labels[:1000] > 0) > 0.95


def test_innovation_surrogates_permute_the_innovations_and_keep_missing_values():
    rows = draw_autoregressive_noise(20, 9, 0.5)
    rows[0, 4] = NA
    surrogates = permute_innovations(rows, 5, np.arange(9.0), SerialCorrelation((0.6,)))
    assert (np.isnan(surrogates) == np.isnan(rows)).all()

    def compute_innovations(x):
        return np.concatenate([x[..., :1], (x[..., 1:] - 0.6 * x[..., :-1]) / 0.8], axis=-1)

    expected = compute_innovations(rows[1:] - np.median(rows[1:], axis=1, keepdims=True))
    for actual in compute_innovations(surrogates[:, 1:]):
        assert_allclose(np.sort(actual), np.sort(expected), atol=1e-12)
        assert not np.allclose(actual, expected)
