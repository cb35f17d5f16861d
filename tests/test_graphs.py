"""Tests neighbor graphs and Leiden against naive oracles, enumeration and igraph's modularity."""

import itertools

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from genekin import InputError, kernel
from genekin.runtime.parallel import configure_execution


def build_test_graph(separation, column_count, row_count=3000):
    # The legacy generator's stream is frozen, which the stored modularities rely on.
    rng = np.random.RandomState(0)
    centres = separation * rng.normal(size=(12, column_count))
    rows = rng.normal(size=(row_count, column_count)) + centres[rng.randint(12, size=row_count)]
    return kernel.build_neighbor_graph(kernel.find_neighbors(rows, 10).indices)


def compute_modularity(matrix, labels, resolution):
    degrees, total = matrix.sum(axis=1), matrix.sum()
    terms = matrix - resolution * np.outer(degrees, degrees) / total
    return terms[labels[:, None] == labels].sum() / total


def count_connected_parts(graph, labels):
    edges = graph.tocoo()
    mask = (labels[edges.row] == labels[edges.col]) & (edges.data > 0)
    internal = csr_array((edges.data[mask], (edges.row[mask], edges.col[mask])), graph.shape)
    return connected_components(internal)[0]


def generate_matrix(seed, node_count, density):
    rng = np.random.default_rng(seed)
    shape = (node_count, node_count)
    upper = np.triu(rng.integers(1, 4, shape) * (rng.random(shape) < density))
    return (upper + upper.T).astype(float)


def test_weights_are_jaccard_indices_of_neighborhoods():
    rng = np.random.default_rng(0)
    indices = kernel.find_neighbors(rng.normal(size=(80, 3)), 6).indices
    indices[rng.random(indices.shape) < 0.1], indices[7] = -1, -1
    sets = [{row, *neighbors} - {-1} for row, neighbors in enumerate(indices.tolist())]
    expected = np.zeros((80, 80))
    for i, j in itertools.permutations(range(80), 2):
        if i in sets[j] or j in sets[i]:
            expected[i, j] = len(sets[i] & sets[j]) / len(sets[i] | sets[j])
    graph = kernel.build_neighbor_graph(indices)
    assert graph.has_canonical_format
    np.testing.assert_allclose(graph.toarray(), expected, rtol=1e-6)


@pytest.mark.parametrize("indices", [[[0], [0]], [[2], [0]], [[1, 1], [0, -1]], [1, 0], [[], []]])
def test_invalid_indices_are_rejected(indices):
    with pytest.raises(InputError, match="indices"):
        kernel.build_neighbor_graph(indices)


@pytest.mark.parametrize("seed", range(8))
def test_best_of_few_seeds_is_the_enumerated_optimum(seed):
    matrix, partitions = generate_matrix(seed, 7, 0.5), [[0]]
    for _ in range(6):
        partitions = [[*p, label] for p in partitions for label in range(max(p) + 2)]
    expected = max(compute_modularity(matrix, np.array(p), 1) for p in partitions)
    actual = max(kernel.run_leiden(csr_array(matrix), 1, run).modularity for run in range(10))
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize("resolution", [0, 0.3, 1, 8])
def test_communities_are_connected_from_any_initial_labels(resolution):
    for seed in range(20):
        matrix = generate_matrix(seed, 120, 0.02)
        graph = csr_array(matrix)
        initial_labels = np.random.default_rng(seed).integers(1 + seed, size=120)
        labels, modularity = kernel.run_leiden(
            graph, resolution, seed, initial_labels, max_iterations=1 + seed % 3
        )
        assert count_connected_parts(graph, labels) == labels.max() + 1
        assert modularity == pytest.approx(compute_modularity(matrix, labels, resolution))
        assert modularity >= compute_modularity(matrix, initial_labels, resolution) - 1e-12
        if resolution == 0:
            np.testing.assert_array_equal(labels, connected_components(graph)[1])


# The mean over 5 seeds of igraph 1.0's community_leiden, iterated until it is stable.
@pytest.mark.parametrize(
    ("separation", "column_count", "resolution", "expected"),
    [
        (2, 10, 1, 0.90796),
        (0.8, 20, 0.3, 0.85348),
        (0.8, 20, 3, 0.6124),
        (0, 2, 1, 0.92011),
        (0, 20, 1, 0.46292),
    ],
)
def test_modularity_is_within_half_a_percent_of_igraph(
    separation, column_count, resolution, expected
):
    graph = build_test_graph(separation, column_count)
    modularities = [kernel.run_leiden(graph, resolution, seed).modularity for seed in range(5)]
    assert np.mean(modularities) == pytest.approx(expected, rel=0.005)


def test_graph_and_communities_ignore_thread_count():
    results = []
    for thread_count in (1, 3):
        with configure_execution(thread_count):
            results.append(kernel.run_leiden(build_test_graph(0, 10), seed=2))
    np.testing.assert_array_equal(results[0].labels, results[1].labels)
    assert results[0].modularity == results[1].modularity


def test_aggregation_sums_weights_and_preserves_modularity():
    matrix, groups = generate_matrix(0, 90, 0.1), np.arange(90) % 25
    indicator = np.eye(25)[groups]
    aggregated = kernel.aggregate_graph(csr_array(matrix), groups)
    np.testing.assert_array_equal(aggregated.toarray(), indicator.T @ matrix @ indicator)
    labels, modularity = kernel.run_leiden(aggregated)
    assert modularity == pytest.approx(compute_modularity(matrix, labels[groups], 1))
    internal_degrees, degrees = kernel.compute_node_degrees(csr_array(matrix), groups)
    np.testing.assert_array_equal(internal_degrees, (matrix * (indicator @ indicator.T)).sum(1))
    np.testing.assert_array_equal(degrees, matrix.sum(axis=1))


def test_graph_without_edges_gives_singletons():
    assert kernel.run_leiden(csr_array((3, 3))).labels.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("matrix", "arguments", "message"),
    [
        ([[0, 1], [0, 0]], {}, "symmetric"),
        ([[0, -1], [-1, 0]], {}, "non-negative"),
        ([[0, np.nan], [np.nan, 0]], {}, "finite"),
        ([[0, 1, 1], [1, 0, 1]], {}, "square"),
        ([[0, 1], [1, 0]], {"resolution": -1}, "resolution"),
        ([[0, 1], [1, 0]], {"initial_labels": [0, -1]}, "labels"),
        ([[0, 1], [1, 0]], {"initial_labels": [0]}, "labels"),
    ],
)
def test_invalid_input_is_rejected(matrix, arguments, message):
    with pytest.raises(InputError, match=message):
        kernel.run_leiden(csr_array(np.array(matrix)), **arguments)
