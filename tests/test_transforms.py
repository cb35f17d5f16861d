import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.impute import KNNImputer

import genekin as gk
from oracles import NA, add_missing_values, make_blobs


def apply_step(data, name, **settings):
    return gk.preprocess(data, {name: settings})


def read_with_sample_sheet(values, **columns):
    frame = pd.DataFrame(values).add_prefix("s")
    return gk.read(frame, samples=pd.DataFrame(columns, index=frame.columns))


def test_log2_and_sqrt_give_expected_values():
    assert_array_equal(apply_step([[1, 8, NA]], "log2").values, [[0, 3, NA]])
    assert_array_equal(apply_step([[0, 7]], "log2", pseudocount=1).values, [[0, 3]])
    assert_array_equal(apply_step([[-5, 8, NA]], "log2", floor=2).values, [[1, 3, NA]])
    assert_array_equal(apply_step([[0, 9]], "sqrt").values, [[0, 3]])


@pytest.mark.parametrize(
    ("values", "remedy"),
    [
        (make_blobs(50, 4), "logged already"),
        ([[0, 12], [300, 7]], "pseudocount"),
        ([[-20.5, 1200], [3000, 70]], "floor"),
    ],
)
def test_log_of_nonpositive_values_names_the_likely_cause(values, remedy):
    with pytest.raises(gk.InputError, match=remedy):
        apply_step(values, "log2")


@pytest.mark.parametrize("steps", [("log2", "log2"), ("counts", "log2"), ("log2", "counts")])
def test_logs_are_never_taken_twice(steps):
    with pytest.raises(gk.InputError, match="logged already"):
        gk.preprocess([[100, 200], [300, 500]], *steps)


def test_box_cox_equals_scipy_and_estimates_the_power():
    x = np.exp(make_blobs(400, 8, noise=0.3))
    assert_allclose(apply_step(x, "box_cox", power=0.3).values, stats.boxcox(x, 0.3))
    for power in 0, 0.5:
        normal = np.random.default_rng(0).normal(np.linspace(3, 30, 400)[:, None], 0.3, (400, 8))
        message = apply_step(normal ** (1 / power) if power else np.exp(normal), "box_cox").notes[0]
        assert float(message.split()[4].rstrip(",")) == pytest.approx(power, abs=0.05)


def test_standardize_excludes_rows_without_variance():
    x = add_missing_values(make_blobs(20, 9), 0.1)
    data = apply_step(np.vstack([x, [0.1] * 9, [0] * 9, [NA] * 9, [1] + [NA] * 8]), "standardize")
    assert_allclose(data.values, stats.zscore(x, axis=1, ddof=1, nan_policy="omit"))
    reasons = [reason.split(",")[0] for reason in data.ledger["reason"]]
    assert reasons == ["constant", "constant", "no values", "only one value"]
    assert list(gk.cluster(data, "kmeans", k=2).labels[20:]) == [0] * 4


@pytest.mark.parametrize("method", ["mean", "median"])
@pytest.mark.parametrize(("axis", "axes"), [("genes", [1]), ("samples", [0]), ("both", [0, 1])])
def test_center_subtracts_the_mean_or_median_along_each_axis(method, axis, axes):
    x = add_missing_values(make_blobs(41, 7), 0.05)
    centred = apply_step(x, "center", axis=axis, method=method).values
    for axis_index in axes:
        assert_allclose(getattr(np, f"nan{method}")(centred, axis=axis_index), 0, atol=1e-8)
    shifts = np.diff(np.diff(centred - x, axis=0), axis=1)
    assert np.nanmax(abs(shifts)) < 1e-9


def test_quantile_normalization_supports_ties_and_missing_values():
    x = [[5, 4, 3], [2, 1, 4], [3, 4, 6], [4, 2, 8]]
    low, second, third, high = np.sort(x, axis=0).mean(axis=1)
    tie = (third + high) / 2
    expected = [[high, tie, low], [low, low, second], [second, tie, third], [third, second, high]]
    assert_allclose(apply_step(x, "quantile").values, expected)
    incomplete = apply_step([[1, 10], [2, NA], [3, 30]], "quantile").values
    assert_allclose(incomplete, [[5.5, 5.5], [11, NA], [16.5, 16.5]])


def test_counts_normalizes_depth_and_stabilizes_variance():
    rng = np.random.default_rng(0)
    means, depths = np.geomspace(3, 30_000, 4000)[:, None], np.array([0.5, 1, 2, 0.8, 1.25, 1])
    counts = rng.negative_binomial(10, 10 / (10 + means * depths))
    data = apply_step(counts, "counts")
    factors = data.samples["size_factor"].to_numpy()
    assert_allclose(factors / stats.gmean(factors), depths, rtol=0.03)
    sds = data.values.std(axis=1, ddof=1).reshape(8, -1).mean(axis=1)
    assert sds.max() < 1.2 * sds.min()
    assert_allclose(data.values[-100:], np.log2(counts[-100:] / factors), atol=0.01)


def test_counts_estimates_size_factors_with_a_zero_in_every_gene():
    counts = np.outer(np.arange(1, 41) * 100, [1, 2, 4, 8]) * (1 - np.tile(np.eye(4), (10, 1)))
    data = apply_step(counts, "counts")
    assert np.isfinite(data.values).all()
    assert_allclose(np.diff(np.log2(data.samples["size_factor"])), 1, atol=0.3)


FILTER_INPUT = pd.DataFrame(
    [[1, 1, 1, 1], [2, 4, 8, 16], [NA, NA, NA, 50], [100, 101, 102, 103], [NA] * 4],
    index=["flat", "steep", "sparse", "high", "empty"],
)


@pytest.mark.parametrize(
    ("settings", "retained"),
    [
        ({"max_missing": 0.5}, ["flat", "steep", "high"]),
        ({"min_level": 8, "min_samples": 2}, ["steep", "high"]),
        ({"min_variance": 5 / 3}, ["steep", "high"]),
        ({"min_fold_change": 8, "scale": "linear"}, ["steep"]),
        ({"min_fold_change": 8, "scale": "log2"}, ["steep", "high"]),
        ({"top_variable": 1}, ["steep"]),
    ],
)
def test_filter_retains_expected_genes_and_logs_the_rest(settings, retained):
    data = apply_step(FILTER_INPUT, "filter", **settings)
    assert list(data.genes) == retained
    assert sorted([*retained, *data.ledger["id"]]) == sorted(FILTER_INPUT.index)


def test_filter_that_excludes_every_gene_raises_input_error():
    with pytest.raises(gk.InputError, match="no gene is left"):
        apply_step(FILTER_INPUT, "filter", min_level=1000, min_variance=1, top_variable=1)


def test_select_retains_listed_genes_and_samples(write_file):
    write_file("wanted.csv", "Gene,padj\nHIGH,0.1\nflat,0.2\nabsent,0.3\n")
    with pytest.warns(gk.GenekinWarning, match="1 of 3 listed"):
        assert list(apply_step(FILTER_INPUT, "select", genes="wanted.csv").genes) == [
            "flat",
            "high",
        ]
    write_file("plain.txt", "steep\nhigh\n")
    assert list(apply_step(FILTER_INPUT, "select", genes="plain.txt").genes) == ["steep", "high"]
    data = apply_step(FILTER_INPUT, "select", drop_genes=["empty"], samples=["3", "1"])
    assert (data.shape, list(data.samples.index)) == ((4, 2), ["1", "3"])
    with pytest.raises(gk.InputError, match="the matrix lacks"):
        apply_step(FILTER_INPUT, "select", samples=["1", "9"])


def test_knn_matches_worked_example():
    x = [[1, 2, NA], [1, 3, 4], [3, 2, 10], [9, 9, 0]]
    assert apply_step(x, "impute", k=2).values[0, 2] == pytest.approx(6)
    assert apply_step(x, "impute", k=2, weights="uniform").values[0, 2] == 7
    assert apply_step([*x, [1, 2, 5]], "impute", k=2).values[0, 2] == 5


@pytest.mark.parametrize("weights", ["distance", "uniform"])
@pytest.mark.parametrize(("row_count", "missing_fraction"), [(8, 0.2), (700, 0.05), (400, 0.35)])
def test_knn_equals_scikit_learn(weights, row_count, missing_fraction):
    x = add_missing_values(make_blobs(row_count, 14), missing_fraction)
    x[: row_count // 2, 0] = NA
    data = apply_step(x, "impute", weights=weights, max_missing_gene=1, max_missing_sample=1)
    assert_allclose(data.values, KNNImputer(n_neighbors=10, weights=weights).fit_transform(x))
    assert_array_equal(data.cells["imputed"], np.isnan(x))


@pytest.mark.parametrize("method", ["knn", "row_mean"])
def test_empty_gene_is_excluded_instead_of_imputed(method):
    data = apply_step([[1, NA, 3], [NA] * 3, [1, 2, 3]], "impute", method=method)
    assert_array_equal(data.values, [[1, 2, 3]] * 2)
    assert data.ledger.to_numpy().tolist() == [["genes", "1", "no values"]]


def test_knn_names_an_empty_sample():
    with pytest.raises(gk.InputError, match="of b is missing"):
        apply_step(pd.DataFrame({"a": [1, 2], "b": NA, "c": [3, 4]}), "impute")


def test_missing_values_are_interpolated_by_time_within_a_condition():
    data = read_with_sample_sheet(
        [[8, NA, 0, NA, 100, NA]],
        time=["8h", "2h", "0h", "24h", "2h", "8h"],
        condition=list("aaaabb"),
    )
    assert_allclose(apply_step(data, "impute", method="time").values, [[8, 2, 0, 8, 100, 100]])
    with pytest.raises(gk.InputError, match="each sample's time"):
        apply_step([[1, NA, 3]], "impute", method="time")


def test_replicates_merges_groups_of_unequal_size():
    x = add_missing_values(make_blobs(30, 6), 0.2)
    times = ["24h", "2h", "2h", "1d", "8h", "2h"]
    data = apply_step(read_with_sample_sheet(x, time=times), "replicates")
    groups = pd.DataFrame(x.T).groupby(np.array([24, 2, 2, 24, 8, 2]))
    assert list(data.samples.index) == ["2h", "8h", "24h"]
    assert_allclose(data.values, groups.mean().T)
    assert_allclose(data.cells["spread"], groups.std().T)
    assert_array_equal(data.cells["counts"], groups.count().T)
    assert "1 to 3 replicates" in data.notes[-1]


@pytest.mark.parametrize("step", ["log2", "sqrt", {"box_cox": {"power": -0.5}}, "center"])
def test_later_steps_rescale_replicate_standard_deviations(step):
    x = np.tile(np.exp(make_blobs(20, 4)), 3) * (1 + 1e-5 * make_blobs(20, 12, seed=1))
    x = x if step != "center" else x + np.arange(20)[:, None]
    data = read_with_sample_sheet(x, condition=list("abcd") * 3)
    merged_first, merged_last = (
        gk.preprocess(data, "replicates", step),
        gk.preprocess(data, step, "replicates"),
    )
    assert_allclose(merged_first.cells["spread"], merged_last.cells["spread"], rtol=1e-3)


def test_standardize_rescales_replicate_standard_deviations():
    merged = apply_step(
        read_with_sample_sheet(make_blobs(20, 8), condition=list("abcd") * 2), "replicates"
    )
    expected = merged.cells["spread"] / merged.values.std(axis=1, ddof=1, keepdims=True)
    assert_allclose(apply_step(merged, "standardize").cells["spread"], expected)


def test_noisy_values_have_lower_weight():
    clean = np.array([1.0, 2, 3, 4, 5])
    first = np.array([clean, [1, 2, 3, 4, 12], clean[::-1]]) + 0.1
    second = np.array([clean, [1, 2, 3, 4, -30], clean[::-1]]) - 0.1
    data = apply_step(
        read_with_sample_sheet(np.hstack([first, second]), condition=list("abcde") * 2),
        "replicates",
    )
    assert gk.distances(data, "pearson")[0] > 1 > 0.5 > gk.distances(data, "sd_pearson")[0]


def test_knn_tie_breaking_is_independent_of_input_order():
    rng = np.random.default_rng(0)
    x = np.where(rng.random((300, 6)) < 0.1, np.nan, rng.normal(size=(300, 6)).round(1))
    x[:, :3] = x[:, :3].round()
    permutation = np.ix_(rng.permutation(300), rng.permutation(6))
    original, permuted = (gk.preprocess(values, "impute").values for values in (x, x[permutation]))
    assert_allclose(original[permutation], permuted, atol=1e-12)


def test_select_matches_symbols_and_unversioned_ensembl_ids(write_file):
    ids = [f"ENSG{index:011}.{index + 1}" for index in range(6)]
    frame = pd.DataFrame(np.arange(18.0).reshape(6, 3), ids, ["a", "b", "c"])
    frame.insert(0, "symbol", ["FOS", "JUN", "IL6", "MYC", "MYC", "ACTB"])
    path = write_file("list.txt", "Fos\nMYC\nENSG00000000002\nABSENT1\n")
    data = gk.preprocess(gk.read(frame), {"select": {"genes": path}})
    assert list(data.genes) == [ids[index] for index in (0, 2, 3, 4)]
    assert "1 of 4 listed ids are not in the matrix" in data.notes[-1]
    with pytest.raises(gk.InputError, match=r"no file .*list\.tx\. Did you mean 'list\.txt'"):
        gk.preprocess(gk.read(frame), {"select": {"genes": str(path)[:-1]}})
