import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist

import genekin as gk
import oracles
from genekin import kernel
from oracles import FOUR_GENES, METRICS, NA, add_missing_values, make_blobs

HEIGHTS = {
    "single": [2.278157, 4.259108, 5.304715],
    "complete": [2.278157, 5.121523, 6.479969],
    "average": [2.278157, 4.690316, 6.049548],
    "weighted": [2.278157, 4.690316, 5.863340],
    "centroid": [2.278157, 4.570284, 5.600893],
    "median": [2.278157, 4.570284, 5.368601],
    "ward": [2.278157, 5.277310, 6.859665],
}
METHOD_METRIC_PAIRS = [
    (method, metric)
    for method in HEIGHTS
    for metric in METRICS
    if metric == "euclidean" or method not in ("centroid", "median", "ward")
]
TIE_FREE_METRICS = {
    "euclidean": pdist,
    "manhattan": lambda x: pdist(x, "cityblock"),
    "pearson": lambda x: pdist(x, "correlation"),
    "cosine": lambda x: pdist(x, "cosine"),
    "abs_pearson": lambda x: 1 - abs(1 - pdist(x, "correlation")),
    "abs_cosine": lambda x: 1 - abs(1 - pdist(x, "cosine")),
}
MATRIX_FREE_PAIRS = [("ward", "euclidean"), ("single", "euclidean")]
MATRIX_FREE_PAIRS += [
    (method, metric) for method in ("average", "single") for metric in ("pearson", "cosine")
]


def assert_same_tree(actual, expected, rtol=1e-9):
    assert_array_equal(actual[:, [0, 1, 3]], expected[:, [0, 1, 3]])
    assert_allclose(actual[:, 2], expected[:, 2], rtol=rtol, atol=1e-14)


@pytest.mark.parametrize("method", HEIGHTS)
def test_linkage_matches_worked_example(method):
    tree = gk.linkage(FOUR_GENES, method)
    assert_array_equal(tree[:, :2], [[2, 3], [0, 4], [1, 5]])
    assert_allclose(tree[:, 2], HEIGHTS[method], atol=1e-6)


def test_other_metrics_match_worked_example():
    assert_allclose(gk.linkage(FOUR_GENES, "average", "manhattan")[:, 2], [4.3, 7.8, 9.55])
    expected = [0.220740, 0.910483, 1.539098]
    assert_allclose(gk.linkage(FOUR_GENES, "average", "pearson")[:, 2], expected, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "metric"), [pair for pair in METHOD_METRIC_PAIRS if pair[1] in TIE_FREE_METRICS]
)
@pytest.mark.parametrize("row_count", [2, 40, 2300])
def test_linkage_equals_scipy(method, metric, row_count):
    x = make_blobs(row_count, 12, seed=row_count)
    assert_same_tree(
        gk.linkage(x, method, metric), hierarchy.linkage(TIE_FREE_METRICS[metric](x), method)
    )


@pytest.mark.parametrize("method", ["single", "complete", "average", "weighted"])
@pytest.mark.parametrize("metric", ["spearman", "kendall"])
def test_rank_metrics_equal_scipy(method, metric):
    x = make_blobs(12, 400)
    condensed = oracles.compute_distances(x, metric)
    assert len(set(condensed)) == len(condensed)
    assert_same_tree(gk.linkage(x, method, metric), hierarchy.linkage(condensed, method))


@pytest.mark.parametrize(("method", "metric"), METHOD_METRIC_PAIRS)
@pytest.mark.parametrize("row_count", [30, 520])
def test_every_merge_is_a_closest_pair_despite_ties_and_duplicates(method, metric, row_count):
    x = np.random.default_rng(row_count).integers(0, 4, (row_count, 5)).astype(float)
    x[:, :2] += [4, -4]
    x[::7] = x[0]
    tree = gk.linkage(x, method, metric)
    oracles.assert_every_merge_is_a_closest_pair(tree, gk.distances(x, metric), method)


def generate_ill_conditioned_points(name):
    rng = np.random.default_rng(1)
    noise, steps = rng.normal(size=(600, 4)), np.arange(600)[:, None]
    return {
        "chain": np.hstack([np.cos(steps**1.5 / 5000), np.sin(steps**1.5 / 5000), [[0, 3]] * 600]),
        "near copies": noise[steps[:, 0] % 5] + 1e-9 * noise[::-1],
        "outlier": np.vstack([noise, [1e9, 0, 0, 1]]),
        "many scales": noise * 10.0 ** rng.integers(-6, 6, (600, 1)),
        "all equal": np.tile([1.0, 2, 4, 3], (600, 1)),
    }[name]


@pytest.mark.parametrize(("method", "metric"), MATRIX_FREE_PAIRS)
@pytest.mark.parametrize("shape", ["chain", "near copies", "outlier", "many scales", "all equal"])
def test_matrix_free_linkage_is_accurate_beyond_single_precision(method, metric, shape):
    x = generate_ill_conditioned_points(shape)
    expected = hierarchy.linkage(gk.distances(x, metric), method)
    assert_allclose(gk.linkage(x, method, metric)[:, 2], expected[:, 2], rtol=1e-5)


@pytest.mark.parametrize(("method", "metric"), MATRIX_FREE_PAIRS[:3])
@pytest.mark.parametrize("shape", ["arc", "cigar", "clumps", "far away", "many scales"])
def test_pruned_search_along_an_axis_equals_scipy(method, metric, shape):
    rng = np.random.default_rng(2)
    noise, coordinates = rng.normal(size=(2600, 5)), np.linspace(0.1, 1, 2600)[:, None] ** 2
    line, offset = np.array([1, -2, 0.5, 0, 1]), np.array([3, 1, -4, 2, 0])
    x = {
        "arc": np.cos(2 * coordinates) * line + np.sin(2 * coordinates) * offset,
        "cigar": noise + 30 * coordinates * line + 20 * offset,
        "clumps": noise / 100 + rng.geometric(0.2, (2600, 1)) * line + 5 * offset,
        "far away": noise + 30 * coordinates * line + 1e4 * offset,
        "many scales": (line + noise / 20) * 10 ** (6 * coordinates) + 100 * offset,
    }[shape]
    tree = gk.linkage(x, method, metric)
    expected = hierarchy.linkage(gk.distances(x, metric), method)
    assert_allclose(tree[:, 2], expected[:, 2], rtol=1e-6, atol=1e-15)
    assert_array_equal(gk.linkage(x, method, metric, threads=1), tree)


@pytest.mark.parametrize(("method", "metric"), [*MATRIX_FREE_PAIRS[:3], ("complete", "manhattan")])
def test_small_differences_are_accurate_at_offset_1e8(method, metric):
    x = 1e8 + 0.01 * make_blobs(700, 8)
    expected = hierarchy.linkage(TIE_FREE_METRICS[metric](x - 1e8), method)
    assert_allclose(gk.linkage(x, method, metric)[:, 2], expected[:, 2], rtol=1e-9)


@pytest.mark.parametrize("metric", ["euclidean", "pearson"])
def test_linkage_with_missing_values_equals_the_oracle(metric):
    x = add_missing_values(make_blobs(60, 15), 0.1)
    expected = hierarchy.linkage(oracles.compute_distances(x, metric), "average")
    assert_same_tree(gk.linkage(x, "average", metric), expected)


def test_condensed_input_is_accepted_and_not_modified():
    condensed = pdist(FOUR_GENES)
    assert_same_tree(gk.linkage(condensed, "ward"), hierarchy.linkage(FOUR_GENES, "ward"))
    assert_array_equal(condensed, pdist(FOUR_GENES))


def test_one_row_has_no_merge():
    assert gk.linkage([[1.0, 2.0]]).shape == (0, 4)


def test_ties_are_broken_deterministically_and_reported():
    points = np.arange(4.0)[:, None]
    assert_array_equal(kernel.cut_tree(gk.linkage(points, "complete"), 2), [0, 0, 1, 1])
    result = gk.cluster(points, "hierarchical", linkage="single", k=2)
    assert oracles.is_same_partition(result.labels, [0, 0, 0, 1])
    assert "equal height" in result.notes[0]


def test_an_inversion_keeps_its_true_heights():
    assert_allclose(gk.linkage([[0, 0], [2, 0], [1, 1.8]], "centroid")[:, 2], [2, 1.8])


def test_cuts_and_leaves_equal_scipy():
    tree = gk.linkage(make_blobs(80, 5))
    assert_array_equal(kernel.get_leaf_order(tree), hierarchy.leaves_list(tree))
    for k in 1, 2, 7, 80:
        assert oracles.is_same_partition(
            kernel.cut_tree(tree, k), hierarchy.cut_tree(tree, k)[:, 0]
        )


def test_a_constant_row_is_rejected_by_name_and_excluded_by_cluster():
    frame = pd.DataFrame([*FOUR_GENES, [0.1] * 4], index=["a", "b", "c", "d", "FLAT"])
    with pytest.raises(gk.InputError, match=r"constant.*FLAT"):
        gk.linkage(frame, "average", "pearson")
    result = gk.cluster(frame, "hierarchical", metric="pearson", k=2)
    assert list(result.labels == 0) == [False] * 4 + [True]
    assert "constant" in result.reasons[4]
    assert "FLAT" in result.notes[0]


def test_the_row_with_most_undefined_pairs_is_excluded_first():
    x = make_blobs(12, 8)
    x[0, :4] = x[1:4, 4:] = NA
    with pytest.raises(gk.InputError, match="between rows '0' and '1'"):
        gk.linkage(x, "average", "pearson")
    result = gk.cluster(x, "hierarchical", metric="pearson", k=3)
    assert np.flatnonzero(result.labels == 0).tolist() == [0]
    assert "shares too few" in result.reasons[0]


def test_ward_rejects_manhattan_without_non_euclidean():
    with pytest.raises(gk.InputError, match="defined for Euclidean"):
        gk.linkage(FOUR_GENES, "ward", "manhattan")
    expected = hierarchy.linkage(pdist(FOUR_GENES, "cityblock"), "ward")
    assert_same_tree(gk.linkage(FOUR_GENES, "ward", "manhattan", non_euclidean=True), expected)


def test_memory_error_suggests_alternatives():
    with pytest.raises(gk.InputError, match=r"GB.*kmeans"):
        gk.linkage(np.zeros((10_000_000, 1)), "complete")


@pytest.mark.parametrize(("method", "metric"), MATRIX_FREE_PAIRS)
@pytest.mark.parametrize("column_count", [1, 3, 6])
def test_few_columns_equal_scipy(method, metric, column_count):
    """These shapes use the search by bounding boxes. Distant blobs force searches between them."""
    column_count += 2 * (metric != "euclidean" and column_count == 1)
    rng = np.random.default_rng(column_count)
    x = rng.normal(size=(1500, column_count)) + 20 * rng.normal(size=(5, column_count)).repeat(
        300, 0
    )
    expected = hierarchy.linkage(TIE_FREE_METRICS[metric](x), method)
    assert_allclose(gk.linkage(x, method, metric)[:, 2], expected[:, 2], rtol=1e-7, atol=1e-14)


def test_a_grid_of_ties_has_a_minimal_spanning_tree():
    x = np.random.default_rng(0).integers(25, size=(2500, 3)).astype(float)
    assert_allclose(gk.linkage(x, "single")[:, 2], hierarchy.linkage(x, "single")[:, 2])
    # Whichever ties Ward's linkage chooses, its squared heights sum to twice the total scatter.
    assert_allclose(np.sum(gk.linkage(x, "ward")[:, 2] ** 2), 2 * len(x) * x.var(axis=0).sum())
