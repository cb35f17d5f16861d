"""Tests the neighbor search against all pairwise distances from SciPy."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from genekin import InputError, kernel
from genekin.runtime.parallel import configure_execution


def generate_rows(kind, row_count, column_count=8):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(row_count, column_count))
    groups = rng.integers(6, size=row_count)
    centres = rng.normal(size=(6, column_count))[groups]
    return {
        "gaussian": rows,
        "clusters": rows + 4 * centres,
        "ties": rng.integers(3, size=rows.shape).astype(float),
        "duplicates": rows * (groups == 0)[:, None],
        "constant": np.ones_like(rows),
        "below_single_precision": rows * 1e-6 + 1e3 * centres,
        "outlier": np.vstack([rows[1:], np.full(column_count, 1e40)]),
        "varying_density": rows * 10.0 ** groups[:, None],
    }[kind]


KINDS = [
    "gaussian",
    "clusters",
    "ties",
    "duplicates",
    "constant",
    "below_single_precision",
    "outlier",
    "varying_density",
]


def compute_distances(rows, queries):
    distances = cdist(rows[queries], rows)
    distances[np.arange(len(queries)), queries] = np.inf
    return distances


@pytest.mark.parametrize("column_count", [2, 20])
@pytest.mark.parametrize("kind", KINDS)
def test_exact_search_equals_sorted_distances(kind, column_count):
    rows, queries = generate_rows(kind, 1500, column_count), np.arange(0, 1499, 3)
    distances = compute_distances(rows, queries)
    expected = np.argsort(distances, axis=1, kind="stable")[:, :12]
    neighbors = kernel.find_neighbors(rows, 12, min_recall=1)
    assert neighbors.recall == 1
    np.testing.assert_array_equal(neighbors.indices[queries], expected)
    np.testing.assert_allclose(
        neighbors.distances[queries], np.take_along_axis(distances, expected, 1), rtol=1e-12
    )


@pytest.mark.parametrize("kind", KINDS)
def test_approximate_search_reaches_recall(kind):
    rows, queries = generate_rows(kind, 8000, 30), np.arange(0, 7999, 16)
    distances = compute_distances(rows, queries)
    neighbors = kernel.find_neighbors(rows, 15)
    actual = np.take_along_axis(distances, neighbors.indices[queries], 1)
    np.testing.assert_allclose(neighbors.distances[queries], actual, rtol=1e-12)
    recall = np.mean(actual <= np.partition(distances, 14, axis=1)[:, [14]])
    assert recall >= 0.95
    assert neighbors.recall == pytest.approx(recall, abs=0.02)
    assert (np.diff(neighbors.distances) >= 0).all()
    assert (np.diff(np.sort(neighbors.indices)) > 0).all()


def test_approximate_search_ignores_thread_count():
    rows, results = generate_rows("gaussian", 8000), []
    for thread_count in (1, 3):
        with configure_execution(thread_count):
            results.append(kernel.find_neighbors(rows, seed=4))
    assert results[0].recall < 1
    np.testing.assert_array_equal(results[0].indices, results[1].indices)


@pytest.mark.parametrize("has_missing", [False, True])
@pytest.mark.parametrize("metric", ["euclidean", "pearson", "cosine", "abs_pearson", "spearman"])
def test_search_matches_distance_matrix_under_each_metric(metric, has_missing):
    rows = generate_rows("clusters", 1000)
    if has_missing:
        rows[::7, 2], rows[5] = np.nan, 0
    source = kernel.Distances.between(rows, metric)
    distances = np.nan_to_num(source.to_square(), nan=np.inf)
    np.fill_diagonal(distances, np.inf)
    neighbors = kernel.find_neighbors(source, 5)
    np.testing.assert_allclose(neighbors.distances, np.sort(distances)[:, :5], atol=1e-12)
    np.testing.assert_array_equal(neighbors.indices < 0, np.isinf(neighbors.distances))


@pytest.mark.parametrize(("reference_count", "row_count"), [(4, 30), (300, 400), (1100, 1300)])
def test_queries_are_matched_to_reference_rows_only(reference_count, row_count):
    rows = generate_rows("clusters", row_count)
    expected = np.argsort(cdist(rows[reference_count:], rows[:reference_count]))[:, :4]
    neighbors = kernel.find_neighbors(rows, 4, reference_count=reference_count)
    np.testing.assert_array_equal(neighbors.indices, expected)


@pytest.mark.parametrize(
    "arguments",
    [{"neighbor_count": 0}, {"neighbor_count": 20}, {"min_recall": 0}, {"reference_count": 20}],
)
def test_invalid_argument_is_named(arguments):
    with pytest.raises(InputError, match=next(iter(arguments))):
        kernel.find_neighbors(generate_rows("gaussian", 20), **arguments)
