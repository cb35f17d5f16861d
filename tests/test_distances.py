import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist, squareform

import genekin as gk
import oracles
from genekin import kernel
from oracles import FOUR_GENES, METRICS, NA, add_missing_values, make_blobs

EXPECTED_DISTANCES = {
    "euclidean": [5.304715, 4.259108, 5.121523, 6.363961, 6.479969, 2.278157],
    "manhattan": [7.8, 6.8, 9.1, 11.0, 11.3, 4.3],
    "pearson": [0.910483, 0.988491, 1.605202, 1.876812, 1.685885, 0.220740],
    "abs_pearson": [0.910483, 0.988491, 0.394798, 0.123188, 0.314115, 0.220740],
    "cosine": [0.203773, 0.223990, 0.370331, 0.313989, 0.293628, 0.039467],
    "spearman": [1.2, 0.8, 1.632456, 2, 1.632456, 0.367544],
    "kendall": [1, 1, 1.547723, 2, 1.547723, 0.452277],
}
SCIPY_METRICS = {
    "euclidean": "euclidean",
    "manhattan": "cityblock",
    "pearson": "correlation",
    "cosine": "cosine",
}


@pytest.mark.parametrize("metric", EXPECTED_DISTANCES)
def test_distances_match_worked_example(metric):
    assert_allclose(gk.distances(FOUR_GENES, metric), EXPECTED_DISTANCES[metric], atol=1e-6)


def test_ties_and_missing_values_match_worked_example():
    tied, incomplete = [[1, 2, 2, 3], [1, 3, 2, 2]], [[1, 2, NA, 4, 7], [2, NA, 5, 8, 3]]
    assert_allclose([gk.distances(tied, m)[0] for m in ("spearman", "kendall")], [0.5, 0.6])
    metrics = "euclidean", "manhattan", "pearson", "spearman", "kendall"
    expected = [7.416198, 15, 1 - 0.155543, 0.5, 2 / 3]
    assert_allclose([gk.distances(incomplete, m)[0] for m in metrics], expected, atol=1e-6)


def test_correlation_is_invariant_to_offset_and_scale():
    x = np.array([1, 2, 3, 2.0])
    rows = [x, x + 2, 4 - x, 2 * x - 2]
    assert_allclose(gk.distances(rows, "pearson")[:3], [0, 2, 0], atol=1e-15)
    assert_allclose(gk.distances(rows, "euclidean")[:3], [4, 2.828427, 1.414214], atol=1e-6)


@pytest.mark.parametrize("metric", SCIPY_METRICS)
@pytest.mark.parametrize("shape", [(2, 3), (7, 9), (257, 17), (601, 4), (50, 700)])
def test_distances_equal_scipy_across_block_boundaries(metric, shape):
    x = make_blobs(*shape)
    assert_allclose(
        gk.distances(x, metric), pdist(x, SCIPY_METRICS[metric]), rtol=1e-11, atol=1e-14
    )


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(
    ("column_count", "missing_fraction"), [(6, 0), (6, 0.4), (23, 0.1), (300, 0.2)]
)
def test_distances_equal_oracle_with_ties_missing_values_and_constant_rows(
    metric, column_count, missing_fraction
):
    x = make_blobs(12 if column_count > 100 else 55, column_count).round()
    x[3], x[4], x[5], x[6] = 0.1, 0, x[0], -x[0]
    x = add_missing_values(x, missing_fraction)
    x[7] = NA if missing_fraction else x[7]
    assert_allclose(
        gk.distances(x, metric), oracles.compute_distances(x, metric), rtol=1e-10, atol=1e-12
    )


@pytest.mark.parametrize("metric", ["pearson", "spearman"])
def test_correlation_with_missing_values_equals_pandas(metric):
    x = add_missing_values(make_blobs(300, 9), 0.25)
    expected = 1 - pd.DataFrame(x.T).corr(metric, min_periods=3).to_numpy()
    assert_allclose(gk.distances(x, metric), squareform(expected, checks=False), atol=1e-10)


@pytest.mark.parametrize(
    ("column_count", "missing_fraction"), [(170, 0.4), (1024, 0.01), (1025, 0.01)]
)
def test_spearman_equals_pandas_with_many_missing_values_or_columns(column_count, missing_fraction):
    x = add_missing_values(
        np.arange(column_count) + make_blobs(12, column_count).round(), missing_fraction
    )
    expected = 1 - pd.DataFrame(x.T).corr("spearman").to_numpy()
    assert_allclose(gk.distances(x, "spearman"), squareform(expected, checks=False), atol=1e-12)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "pearson"])
@pytest.mark.parametrize("missing_fraction", [0, 0.1])
def test_small_differences_are_accurate_at_offset_1e8(metric, missing_fraction):
    x = add_missing_values(1e8 + 0.01 * make_blobs(60, 12), missing_fraction)
    assert_allclose(gk.distances(x, metric), oracles.compute_distances(x - 1e8, metric), rtol=1e-9)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_close_rows_far_from_the_mean_are_accurate(metric):
    x = 0.01 * make_blobs(40, 8) + 1e8 * (np.arange(40) % 3)[:, None]
    assert_allclose(gk.distances(x, metric), pdist(x, SCIPY_METRICS[metric]), rtol=1e-11)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("missing_fraction", [0, 0.1])
def test_identical_rows_have_distance_exactly_zero(metric, missing_fraction):
    x = np.tile(add_missing_values(make_blobs(30, 19), missing_fraction), (2, 1))
    assert not np.diagonal(squareform(gk.distances(x, metric), checks=False), 30).any()


def test_constant_rows_do_not_correlate_by_rounding():
    x = np.vstack(
        [np.full((2, 7), 0.1), [0.1 + 0.2, 0.3, 0.3, 0.3, 0.3, 0.3, 0.3], make_blobs(2, 7)]
    )
    assert_array_equal(np.isnan(gk.distances(x, "pearson")), [True] * 9 + [False])


def test_correlation_of_two_shared_values_is_nan():
    assert np.isnan(gk.distances([[1, 2, 5, NA], [NA, 3, 9, 4]], "pearson")).all()


@pytest.mark.parametrize(
    "convert", [np.asfortranarray, np.float32, pd.DataFrame, lambda x: x[::-1]]
)
def test_any_array_layout_is_accepted(convert):
    x = convert(make_blobs(20, 5))
    assert_allclose(gk.distances(x), pdist(np.array(x, float)))


@pytest.mark.parametrize(
    ("x", "message"),
    [
        ([[1, 2], [3, np.inf]], "infinite"),
        ([[1e200, 2], [3, 4]], "beyond"),
        ([1, 2, 3], "not a vector"),
        (np.zeros((0, 3)), "rows and columns"),
        ([["a", "b"]], "matrix of numbers"),
        ([[1, 2], [3]], "matrix of numbers"),
    ],
)
def test_invalid_matrix_raises_input_error(x, message):
    with pytest.raises(gk.InputError, match=message):
        gk.distances(x)


def create_replicated_data(means, errors):
    """Merge two replicates per value that have the given means and standard deviations."""
    means, half = np.array(means, float), np.array(errors) / np.sqrt(2)
    frame = pd.DataFrame(np.hstack([means - half, means + half])).add_prefix("s")
    sample_sheet = pd.DataFrame(
        {"condition": [f"c{j}" for j in range(means.shape[1])] * 2}, frame.columns
    )
    return gk.preprocess(gk.read(frame, samples=sample_sheet), "replicates")


def test_error_weighted_metrics_match_worked_example():
    x = np.array([[-2, 2, 2, -1], [-4, 5, 4, -2]])
    errors = np.array([[0.2, 0.3, 0.3, 0.1], [0.5, 2, 1, 0.8]])
    expected = {"sd": (1.856930, 0.928662), "cv": (2.038843, 0.966104), "": (2.121320, 0.995652)}
    for error, (d, r) in expected.items():
        # Errors are floored at their 1st percentile; repeating the rows makes that their minimum.
        data = create_replicated_data(np.tile(x, (30, 1)), np.tile(errors, (30, 1)) if error else 1)
        actual = [gk.distances(data, f"{error or 'sd'}_{m}")[0] for m in ("euclidean", "pearson")]
        assert_allclose(actual, [d, 1 - r], atol=1e-6)


def test_error_weighted_with_missing_values_equal_the_formulas():
    x, errors = add_missing_values(make_blobs(25, 11), 0.15), np.exp(make_blobs(25, 11, seed=1) / 3)
    euclidean, pearson = [], []
    for pair in itertools.combinations(range(25), 2):
        shared = ~np.isnan(x[list(pair)]).any(axis=0)
        v, s = x[list(pair)][:, shared], errors[list(pair)][:, shared]
        euclidean.append(np.sqrt(np.average((v[0] - v[1]) ** 2, weights=1 / (s**2).sum(axis=0))))
        a, b = (v - np.average(v, 1, 1 / s, keepdims=True)) / s
        pearson.append(1 - a @ b / np.sqrt((a @ a) * (b @ b)))
    for metric, expected in ("euclidean", euclidean), ("pearson", pearson):
        assert_allclose(kernel.Distances.between(x, metric, 1 / errors).to_condensed(), expected)


def test_error_weighted_metrics_require_nonzero_replicate_variance():
    with pytest.raises(gk.InputError, match="Add the step `replicates`"):
        gk.distances(FOUR_GENES, "sd_pearson")
    with pytest.raises(gk.InputError, match="no errors to weight by"):
        gk.distances(create_replicated_data(FOUR_GENES, 0), "sd_euclidean")


@pytest.mark.parametrize("column_count", [369, 370, 1000])
def test_spearman_is_exact_on_either_side_of_the_single_precision_limit(column_count):
    rising = np.arange(column_count, dtype=float)
    swapped, tied = rising.copy(), rising.copy()
    swapped[:2], tied[0] = (1, 0), 1
    x = np.vstack([rising, 3 * rising, swapped, tied, -rising, make_blobs(9, column_count)])
    actual = gk.distances(x, "spearman")
    assert_allclose(actual, pdist(pd.DataFrame(x).rank(axis=1), "correlation"), atol=1e-14)
    assert actual[0] == 0
    assert actual[1] == pytest.approx(12 / (column_count**3 - column_count), rel=1e-6)
