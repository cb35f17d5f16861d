"""The `crc` and `imm` algorithms, through the public API."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_equal

import genekin as gk
from genekin import kernel
from oracles import NA, add_missing_values, compute_scores, make_blobs
from sampler_accuracy import simulate_samples

parametrize_samplers = pytest.mark.parametrize("algorithm", ["crc", "imm"])


def compute_adjusted_rand(result):
    return compute_scores(result, "agreement")["adjusted_rand"]


def simulate_six_classes(noise, seed=1, **settings):
    errors = {"cycles": 2, "error": 0.15, "cell_spread": 0.6, "gene_spread": 0.3}
    return gk.simulate("sine", seed=seed, noise=noise, **errors, **settings)


def simulate_inverted_and_shifted(seed=1, **settings):
    fractions = {"inverted": 0.2, "shifted": 0.2}
    return gk.simulate("five_curves", seed=seed, random_curves=True, **fractions | settings)


@pytest.mark.slow
@parametrize_samplers
@pytest.mark.parametrize("noise", [0.1, 0.5])
def test_five_curves_give_five_clusters_at_any_scale(algorithm, noise):
    data = gk.simulate("five_curves", noise=noise)
    result = gk.cluster(data, algorithm)
    assert (result.k, result.converged, result.notes) == (5, True, [])
    assert compute_adjusted_rand(result) > 0.95
    for factor in 0.01, 100, 1e-200, 1e90:
        other = gk.cluster(data.values * factor, algorithm)
        assert_equal(other.labels, result.labels)
        assert_allclose(other.memberships, result.memberships, atol=1e-9)


@pytest.mark.slow
@parametrize_samplers
@pytest.mark.parametrize("shape", [(400, 20), (1000, 4), (30, 100)])
def test_noise_is_one_cluster(algorithm, shape):
    assert gk.cluster(np.random.default_rng(0).normal(size=shape), algorithm).k == 1


@parametrize_samplers
def test_draws_are_invariant_to_threads_row_order_and_column_order(algorithm):
    x, rng = add_missing_values(make_blobs(150, 9, noise=2.5), 0.1), np.random.default_rng(0)
    result = gk.cluster(x, algorithm, threads=1)
    assert_equal(gk.cluster(x, algorithm, threads=3).draws, result.draws)
    rows, columns = rng.permutation(150), rng.permutation(9)
    shuffled = gk.cluster(x[rows][:, columns], algorithm)
    assert_equal(shuffled.draws, result.draws[:, rows])
    assert kernel.compute_pair_scores(shuffled.labels, result.labels[rows])["rand"] == 1
    assert not np.array_equal(gk.cluster(x, algorithm, seed=2).draws, result.draws)


@parametrize_samplers
@pytest.mark.parametrize(
    "x",
    [[[1.0, 2]], np.full((9, 3), 0.1), [[1.0], [1.1], [0.9]], [[1, NA], [2, NA], [NA, NA]]],
    ids=["one row", "constant", "one column", "empty row and column"],
)
def test_degenerate_data_are_one_cluster(algorithm, x, tmp_path):
    result = gk.cluster(np.array(x), algorithm)
    assert_equal(result.labels, ~np.isnan(x).all(axis=1))
    assert np.isfinite(result.memberships).all()


@parametrize_samplers
def test_wide_data_and_an_extreme_value_do_not_overflow(algorithm):
    x = add_missing_values(make_blobs(24, 3000, k=3, noise=0.3), 0.05)
    result = gk.cluster(x, algorithm, chains=2, sweeps=20, start_clusters=24)
    assert_equal(result.sizes, [8, 8, 8])
    x[0, 0] = 1e90
    assert np.isfinite(gk.cluster(x, algorithm, chains=2, sweeps=20).memberships).all()


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "missing"), [(1, 0), (2, 0), (3, 0.1)])
def test_inverted_and_shifted_genes_are_found(seed, missing):
    data = simulate_inverted_and_shifted(seed, missing=missing)
    result = gk.cluster(data, "crc", inversion=True, max_shift=2)
    members = result.tables["members"]
    assert compute_adjusted_rand(result) >= 0.95 > compute_adjusted_rand(gk.cluster(data, "crc"))
    assert_equal(members[["id", "cluster"]].to_numpy().T, [result.ids, result.labels])
    assert_allclose(members["probability"], result.assignments["confidence"])
    for column in "sign", "shift":
        assert np.mean(members[column].to_numpy() == data.annotations[column].to_numpy()) > 0.98
    is_reference_member = (
        (members["cluster"] == 1) & (members["sign"] == 1) & (members["shift"] == 0)
    )
    centred = (data.values[is_reference_member, 1:-1] - np.nanmean(data.values)) / np.nanstd(
        data.values
    )
    aligned = result.tables["aligned"].query("cluster == 1")["value"]
    assert_allclose(aligned, np.nanmean(centred, axis=0), atol=0.15)


def test_shifts_follow_the_times_within_each_condition():
    data = simulate_inverted_and_shifted(inverted=0)
    values, order = np.hstack([data.values, -data.values]), np.random.default_rng(0).permutation(40)
    sample_sheet = pd.DataFrame(
        {"condition": np.repeat(["a", "b"], 20), "time": np.tile(range(20), 2)}
    )
    frame = pd.DataFrame(values[:, order], columns=[f"s{index}" for index in order])
    dataset = gk.read(frame, samples=sample_sheet.set_axis([f"s{index}" for index in range(40)]))
    shifts = gk.cluster(dataset, "crc", max_shift=2).tables["members"]["shift"]
    assert np.mean(shifts.to_numpy() == data.annotations["shift"].to_numpy()) > 0.98


@pytest.mark.parametrize("prior", ["pooled", "fine"])
def test_cluster_tables_use_the_result_numbering(prior):
    x = np.c_[np.ones(83), make_blobs(83, 12, k=5, noise=0.3)]
    result = gk.cluster(x, "crc", prior=prior)
    tables, profiles = result.tables, result.profiles.to_numpy()[:, 1:]
    assert_equal(tables["clusters"][["cluster", "size"]].to_numpy().T, [range(1, 6), result.sizes])
    aligned = tables["aligned"].pivot(index="cluster", columns="position", values="value")
    for column in range(12):
        assert np.corrcoef(aligned[column + 1], profiles[:, column])[0, 1] == pytest.approx(1)
    nearest, first = (
        tables["distances"].sort_values("distance").iloc[0],
        tables["dendrogram"].iloc[0],
    )
    assert_allclose(nearest, first[["left", "right", "distance"]])


def test_imm_on_replicates_outperforms_kmeans_on_means():
    gains = []
    for seed in range(1, 6):
        data = gk.preprocess(simulate_six_classes(10, seed), "replicates")
        gains.append(
            compute_adjusted_rand(gk.cluster(data, "imm"))
            - compute_adjusted_rand(gk.cluster(data, "kmeans", k=6))
        )
    assert np.mean(gains) >= 0.08


@pytest.mark.parametrize("errors", ["elliptical", "spherical", "none"])
def test_imm_supports_unequal_replicate_counts_with_missing_values(errors):
    data = simulate_six_classes(2, genes=120)
    retained = data.take(columns=np.random.default_rng(0).random(80) < 0.6)
    merged = gk.preprocess(
        retained.with_values(add_missing_values(retained.values, 0.1)), "replicates"
    )
    assert set(merged.cells["counts"].flat) == {0, 1, 2, 3, 4}
    result = gk.cluster(merged, "imm", errors=errors)
    assert (result.errors, result.k) == (errors, 6)
    assert compute_adjusted_rand(result) > 0.95


def test_imm_supports_identical_and_unmerged_replicates():
    exact = gk.preprocess(simulate_six_classes(0, genes=60), "replicates")
    assert compute_adjusted_rand(gk.cluster(exact, "imm", floor=0)) == 1
    result = gk.cluster(simulate_six_classes(1, genes=60), "imm")
    assert result.errors == "none"
    assert "add the step `replicates`" in result.notes[-1]


def test_tree_cuts_and_point_estimates_are_consistent():
    data = gk.simulate("five_curves", genes=150)
    automatic, cuts = gk.cluster(data, "imm"), gk.cluster(data, "imm", k="2..7")
    assert_equal(cuts.at(5).labels, automatic.labels)
    for k in cuts.ks:
        assert (
            kernel.compute_pair_scores(kernel.cut_tree(automatic.tree, k), cuts.at(k).labels)[
                "rand"
            ]
            == 1
        )
    coclustering, labels = automatic.pairwise().to_numpy(), automatic.labels
    for a, b in np.ndindex(5, 5):
        assert (coclustering[labels == a + 1][:, labels == b + 1].min() > 0) == (a == b)
    assert gk.cluster(data, "imm", height=0.01).k > 5
    for algorithm in "crc", "imm":
        default = gk.cluster(data, algorithm)
        for loss in kernel.LOSSES:
            result = gk.cluster(data, algorithm, estimate=loss)
            assert_equal(result.labels, default.tables["estimates"][loss])
            assert result.details[f"{loss}_loss"] <= default.details[f"{loss}_loss"]


def test_pairwise_probabilities_are_selected_by_id():
    frame = pd.DataFrame(make_blobs(12, 4, noise=2), index=list("abcdefghijka"))
    frame.loc["c"] = NA
    result = gk.cluster(frame, "crc")
    draws = result.draws[:, [3, 0, 11]]
    assert not result.draws[:, 2].any()
    assert_allclose(result.pairwise(["d", "a"]), (draws[:, None] == draws[:, :, None]).mean(axis=0))
    with pytest.raises(gk.InputError, match="c: no such row"):
        result.pairwise(["a", "c"])
    with pytest.raises(gk.InputError, match="draws no partitions"):
        gk.cluster(frame, "kmeans", k=2).pairwise()


@pytest.mark.slow
@parametrize_samplers
def test_chains_that_disagree_are_reported(algorithm, tmp_path):
    config = {
        "data": {"simulate": {"design": "five_curves", "noise": 1}},
        "cluster": {
            "a": {"algorithm": algorithm, "sweeps": 8, "start_clusters": 200, "proposals": 0}
        },
        "validate": [{"fom": {"folds": 2}}],
    }
    run = gk.run(config, tmp_path)
    assert not run.failures and not run["a"].converged
    assert "the chains disagree" in run["a"].notes[0]
    assert "the chains disagree" in (tmp_path / "report.html").read_text("utf-8")
    stored = pd.read_csv(tmp_path / "a/pairwise.tsv", sep="\t", index_col=0)
    assert_allclose(stored, gk.load(tmp_path)["a"].pairwise())


@pytest.mark.parametrize(
    ("algorithm", "settings", "message"),
    [
        ("crc", {"k": 3}, "finds the number of clusters itself"),
        ("crc", {"prior": "fine", "inversion": True}, "need `prior: pooled`"),
        ("crc", {"max_shift": 2}, "Add the step `replicates`"),
        ("crc", {"burn_in": 99}, "burn_in must leave"),
        ("imm", {"sweeps": 10**9}, "at most 2,000,000"),
        ("imm", {"k": 3, "estimate": "vi"}, "Remove it, or `k`"),
    ],
)
def test_invalid_settings_raise_input_error(algorithm, settings, message):
    with pytest.raises(gk.InputError, match=message):
        gk.cluster(simulate_six_classes(1, genes=12), algorithm, **settings)


def test_max_shift_requires_enough_time_points():
    with pytest.raises(gk.InputError, match="at least 5 times"):
        gk.cluster(make_blobs(10, 4), "crc", max_shift=3)


@parametrize_samplers
@pytest.mark.parametrize(
    ("k", "size", "column_count"),
    [(3, 10, 2000), (3, 10, 50), (3, 3, 500), (1, 30, 500), (1, 8, 500)],
)
def test_wide_data_recovers_groups_and_noise_is_one_cluster(algorithm, k, size, column_count):
    rng, truth = np.random.default_rng(0), np.arange(k).repeat(size)
    centres = (0.7 if size > 3 else 1) * rng.normal(size=(k, column_count))
    values = centres[truth] + rng.normal(size=(k * size, column_count))
    result = gk.cluster(values, algorithm, chains=2, sweeps=20)
    assert kernel.compute_pair_scores(result.labels, truth)["rand"] == 1


def simulate_programs(k, row_count, program_sd, seed=0, subtype_sd=0.7):
    """Return 300 genes of `k` subtypes, all stretched by three programs, and the subtypes."""
    rng, truth = np.random.default_rng(seed), np.arange(row_count) % k
    programs = rng.normal(size=(row_count, 3)) @ rng.normal(0, program_sd, (3, 300))
    return rng.normal(rng.normal(0, subtype_sd, (k, 300))[truth] + programs), truth


@parametrize_samplers
@pytest.mark.parametrize("k", [1, 4])
@pytest.mark.parametrize("defect", [None, "missing", "noisy rows"])
def test_strong_programs_neither_divide_nor_hide_subtypes(algorithm, k, defect):
    (values, truth), rng = simulate_programs(k, 60, 0.7, seed=1), np.random.default_rng(1)
    if defect == "missing":
        values[rng.random(values.shape) < rng.uniform(0, 0.3, (60, 1))] = NA
    if defect == "noisy rows":
        values[:5] += rng.normal(0, 1.2, (5, 300))
    result = gk.cluster(values, algorithm, chains=2, sweeps=20)
    assert result.covariance == "shared"
    assert kernel.compute_pair_scores(result.labels, truth)["rand"] == 1
    assert_equal(np.argmax(result.memberships, axis=1) + 1, result.labels)


@pytest.mark.parametrize("distribution", ["exponential", "log-normal", "beta(5, 1.2)", "t(3)"])
@pytest.mark.parametrize(
    ("algorithm", "sizes"), [("crc", [90]), ("imm", [30, 30, 30]), ("crc", [87, 3])]
)
def test_program_tails_are_merged_and_subtypes_are_retained(algorithm, sizes, distribution):
    expected = np.arange(len(sizes)).repeat(sizes)
    values, _ = simulate_samples(np.random.default_rng(0), expected, distribution, 3, 0.6)
    result = gk.cluster(values, algorithm, chains=2, sweeps=20)
    assert kernel.compute_pair_scores(result.labels, expected)["rand"] == 1


@parametrize_samplers
def test_subtypes_of_four_samples_are_recovered_under_strong_programs(algorithm):
    expected = np.arange(24) % 6
    values, _ = simulate_samples(np.random.default_rng(0), expected, "normal", 3, 0.6)
    result = gk.cluster(values, algorithm, chains=2, sweeps=20)
    assert kernel.compute_pair_scores(result.labels, expected)["rand"] == 1


def test_noise_of_many_columns_gives_no_singletons():
    rng, expected = np.random.default_rng(0), np.arange(60) % 3
    programs = rng.normal(size=(60, 3)) @ rng.normal(0, 0.5, (3, 10_000))
    values = rng.normal(rng.normal(0, 0.5, (3, 10_000))[expected] + programs)
    result = gk.cluster(values, "imm", chains=2, sweeps=20)
    assert kernel.compute_pair_scores(result.labels, expected)["rand"] == 1


@pytest.mark.parametrize(
    ("algorithm", "settings"), [("crc", {"merge": False}), ("imm", {"covariance": "diagonal"})]
)
def test_published_models_divide_a_program(algorithm, settings):
    result = gk.cluster(
        simulate_programs(1, 60, 0.7)[0], algorithm, chains=2, sweeps=20, **settings
    )
    assert result.covariance == "diagonal" and result.k > 2


@parametrize_samplers
def test_shared_covariance_is_invariant_to_threads_units_and_order(algorithm):
    values, rng = simulate_programs(3, 40, 0.7, subtype_sd=0.5)[0], np.random.default_rng(0)
    rows, columns = rng.permutation(40), rng.permutation(300)
    expected = gk.cluster(values, algorithm, chains=2, sweeps=20)
    actual = gk.cluster(1000 * values[rows][:, columns], algorithm, chains=2, sweeps=20, threads=1)
    assert expected.covariance == "shared"
    assert_allclose(actual.pairwise(), np.asarray(expected.pairwise())[np.ix_(rows, rows)])


@parametrize_samplers
@pytest.mark.parametrize(("k", "row_count"), [(3, 9), (6, 24), (10, 40)])
def test_small_groups_are_not_merged(algorithm, k, row_count):
    values, truth = simulate_programs(k, row_count, 0.3, subtype_sd=1)
    result = gk.cluster(values, algorithm, chains=2, sweeps=20)
    assert kernel.compute_pair_scores(result.labels, truth)["rand"] == 1
