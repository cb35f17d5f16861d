"""Tests the parallel copies, the deferred copies and the canonical sort against NumPy."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import genekin as gk
from genekin import kernel
from genekin.clustering.canonical_rows import find_canonical_order
from genekin.kernel.copying import copy_matrix, has_missing_values, take_rows
from oracles import add_missing_values

SHAPES = [(1, 1), (5, 1), (1, 5), (131, 257), (60_001, 9), (70, 8_001)]


def simulate_values(shape):
    return np.random.default_rng(sum(shape)).normal(size=shape)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("order", ["C", "F"])
def test_copy_has_the_requested_layout_and_detects_its_last_value(shape, order):
    for last_value in 0, np.nan, -1e101, np.inf:
        x = simulate_values(shape)
        x[-1, -1] = last_value
        for values in x, np.asfortranarray(x), x[::-1]:
            copy, has_excessive = copy_matrix(values, order)
            assert np.array_equal(copy, values, equal_nan=True)
            assert copy.flags[order]
            assert not np.shares_memory(copy, values)
            assert has_excessive == (abs(last_value) > 1e100)
            assert has_missing_values(copy) == has_missing_values(copy.T) == np.isnan(last_value)


@pytest.mark.parametrize("shape", SHAPES[3:])
def test_dataset_has_the_same_values_in_either_layout(shape):
    x = simulate_values(shape)
    for dataset in gk.Dataset.of(x), gk.Dataset.of(x, order="F"):
        for axis, expected in ("genes", x), ("samples", x.T):
            values = dataset.orient_by_axis(axis).values
            assert np.array_equal(values, expected)
            assert values.flags.c_contiguous
            assert not values.flags.writeable


def test_parallel_row_copy_equals_numpy():
    x = simulate_values((60_001, 9))
    for rows in np.array([5, -1, 5, 0]), x[:, 0] > 0, np.zeros(0, int):
        assert_array_equal(take_rows(x, rows), x[rows])
    with pytest.raises(IndexError):
        take_rows(x, np.array([len(x)]))


@pytest.mark.parametrize("shape", SHAPES[3:])
@pytest.mark.parametrize("has_missing", [False, True])
def test_parallel_cluster_means_equal_pandas(shape, has_missing):
    x = simulate_values(shape)
    x[::7, -1] = np.nan if has_missing else 0
    labels = np.arange(len(x)) % 4 - 1
    expected = pd.DataFrame(x).groupby(labels).mean().reindex(range(4))
    assert_allclose(kernel.compute_cluster_means(x, labels, 4), expected, atol=1e-14)
    x[1, -1] = np.inf
    with pytest.raises(gk.InputError, match="infinite"):
        kernel.compute_cluster_means(x, labels, 4)


@pytest.mark.parametrize("has_ids", [False, True])
def test_canonical_order_is_by_distance_then_id_then_bytes(has_ids):
    rng = np.random.default_rng(0)
    half = add_missing_values(rng.integers(-3, 4, (20_000, 4)).astype(float), 0.05)
    x = np.vstack([half, -half])  # the mean row is exactly 0
    ids = rng.choice(list("abc"), len(x)) if has_ids else np.zeros(len(x))
    keys = [
        (distance, name, (row + 0.0).tobytes())
        for distance, name, row in zip(np.nansum(x**2, axis=1), ids, x, strict=True)
    ]
    order = find_canonical_order(gk.Dataset.of(x, ids if has_ids else None))
    assert_array_equal(order, sorted(range(len(x)), key=keys.__getitem__))


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "pearson", "abs_cosine", "spearman"])
@pytest.mark.parametrize("shape", [(67, 1500), (67, 20)])
def test_distances_of_permuted_rows_equal_those_of_the_copy(metric, shape):
    x, order = simulate_values(shape) + 3, np.random.default_rng(0).permutation(shape[0])
    x[1], x[2], x[3] = x[0], x[0] + 1e-9 * x[2], 1
    actual = kernel.Distances.between(kernel.PermutedRows(x, order), metric).to_condensed()
    assert_array_equal(actual, kernel.Distances.between(x[order], metric).to_condensed())


@pytest.mark.parametrize("order", [[0, 1], [0, 1, 3], [0, -1, 2]])
def test_invalid_permutation_is_rejected(order):
    with pytest.raises(gk.InputError, match="index"):
        kernel.fit_kmeans(kernel.PermutedRows(np.eye(3), np.array(order)), {2: 0})


@pytest.mark.parametrize("value", [np.inf, 1e200])
def test_wide_distances_reject_excessive_values(value):
    for selection in (2, 7), (slice(None), 7):
        x = simulate_values((5, 1500))
        x[selection] = value
        with pytest.raises(gk.InputError, match="infinite"):
            kernel.Distances.between(x, "euclidean").to_condensed()


@pytest.mark.parametrize("axis", ["genes", "samples"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_result_ignores_later_changes_to_the_input(axis, order, tmp_path):
    original = simulate_values((40, 30))
    x = original.copy(order)
    result = gk.cluster(x, "kmeans", k=3, axis=axis)
    expected = gk.cluster(gk.Dataset.of(original), "kmeans", k=3, axis=axis)
    x[:] = 0
    for actual in pickle.loads(pickle.dumps(result)), result:
        assert_array_equal(actual.data.values, original)
        assert actual.data.values.flags.c_contiguous
        pd.testing.assert_frame_equal(actual.assignments, expected.assignments)
    assert_array_equal(result.save(tmp_path, report=False)["kmeans"].data.values, original)
