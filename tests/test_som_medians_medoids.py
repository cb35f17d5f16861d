"""The self-organizing map, k-medians and k-medoids."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal
from scipy.spatial.distance import squareform

import genekin as gk
from genekin import kernel
from oracles import add_missing_values, is_same_partition, make_blobs, read_r_reference

LINE, INITIAL_PROTOTYPES = np.array([[0, 1, 4, 5, 9, 10]]).T, [[0], [4], [10]]


@pytest.mark.parametrize(
    ("gaussian", "radius", "expected"),
    [
        (False, 1, [2.5, 4.833333, 7]),
        (False, 0.5, [0.5, 4.5, 9.5]),
        (True, 1, [2.592090, 4.774069, 7.059703]),
    ],
)
def test_batch_epoch_matches_worked_example(gaussian, radius, expected):
    _, prototypes = kernel.train_map(
        LINE, INITIAL_PROTOTYPES, (1, 3), np.array([radius]), gaussian=gaussian
    )
    assert_allclose(prototypes.ravel(), expected, atol=1e-6)


def test_online_step_matches_worked_example():
    step = np.array([3]), np.array([0.5])
    _, prototypes = kernel.train_map(LINE, INITIAL_PROTOTYPES, (1, 3), np.array([1.0]), online=step)
    assert_allclose(prototypes.ravel(), [1.516327, 4.5, 8.483673], atol=1e-6)


@pytest.mark.parametrize(("missing_fraction", "offset"), [(0, 0), (0.1, 0), (0, 1e8)])
@pytest.mark.parametrize("column_count", [7, 47])
def test_a_batch_map_equals_a_naive_implementation(missing_fraction, offset, column_count):
    x = add_missing_values(make_blobs(1500, column_count, k=3), missing_fraction)
    radii = np.linspace(2, 0, 20)
    prototypes = initial_prototypes = make_blobs(12, column_count, seed=5)
    coordinates = np.array(list(itertools.product(range(3), range(4))))
    squared_distances = ((coordinates[:, None] - coordinates) ** 2).sum(axis=2)

    def find_best_matching_units():
        return np.nansum((x[:, None] - prototypes) ** 2, axis=2).argmin(axis=1)

    for radius in radii:
        neighborhood_weights = (
            np.exp(-squared_distances / (2 * radius**2)) if radius else squared_distances == 0
        )[:, find_best_matching_units()] * 1.0
        weight = neighborhood_weights @ ~np.isnan(x)
        prototypes = np.divide(
            neighborhood_weights @ np.nan_to_num(x), weight, prototypes.copy(), where=weight > 0
        )
    labels, actual = kernel.train_map(x + offset, initial_prototypes + offset, (3, 4), radii)
    assert_equal(labels, find_best_matching_units())
    assert_allclose(actual - offset, prototypes, atol=1e-6)


@pytest.mark.parametrize("training", ["batch", "online"])
def test_som_labels_preserve_the_grid_order(training):
    x = np.linspace(0, 1, 300)[:, None] * [1, -2]
    result = gk.cluster(x, "som", grid="1 x 6", training=training, rate=0.5)
    assert (
        result.k == 6
        and abs(np.diff(result.labels).sum()) == abs(np.diff(result.labels)).sum() == 5
    )
    prototypes = result.tables["prototypes"]["value"].to_numpy().reshape(6, 2)
    error = np.linalg.norm(x - prototypes[result.labels - 1], axis=1).mean()
    assert result.quantisation_error == pytest.approx(error)


def test_empty_nodes_are_retained_and_stored(write_file, tmp_path):
    write_file(
        "x.tsv", "id\ta\tb\tc\n" + "".join(f"g{i}\t{i % 2}.5\t1.5\t2.5\n" for i in range(30))
    )
    config = {"data": "x.tsv", "cluster": {"map": {"algorithm": "som", "k": 12}}}
    assert not gk.run(config | {"validate": ["fom", "stability"]}, tmp_path / "out").failures
    result = gk.load(tmp_path / "out")["map"]
    assert (result.k, result.grid, sorted(result.sizes)) == (12, [3, 4], [0] * 10 + [15, 15])
    assert_equal(result.tables["nodes"]["size"].to_numpy(), result.sizes)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"grid": [9, 9]}, "more than the 20 rows"), ({"grid": "6"}, "such as 6x5"), ({}, "`grid`")],
)
def test_invalid_grid_raises_input_error(settings, message):
    with pytest.raises(gk.InputError, match=message):
        gk.cluster(make_blobs(20, 3), "som", **settings)


@pytest.mark.parametrize("missing_fraction", [0, 0.1])
@pytest.mark.parametrize("digits", [0, 6])
def test_kmedians_converges_to_a_fixed_point(missing_fraction, digits):
    x = add_missing_values(make_blobs(1100, 9, noise=2).round(digits), missing_fraction)
    result = gk.cluster(x, "kmedians", k=6, starts=2)
    medians = np.array([np.nanmedian(x[result.labels == c], axis=0) for c in range(1, 7)])
    distances = np.nansum(abs(x[:, None] - medians), axis=2)
    assert_allclose(distances[np.arange(len(x)), result.labels - 1], distances.min(axis=1))
    assert result.cost == pytest.approx(distances.min(axis=1).sum())


@pytest.mark.parametrize("missing_fraction", [0, 0.2])
@pytest.mark.parametrize("digits", [0, 1, 6])
def test_each_kmedians_iteration_equals_a_naive_iteration(missing_fraction, digits):
    """On noise, assignments keep changing long after the bounds and cached medians are used."""
    x = add_missing_values(
        np.random.default_rng(digits).normal(size=(3000, 7)).round(digits), missing_fraction
    )
    fits = [kernel.fit_kmedians(x, 4, 0, starts=1, max_iterations=n) for n in range(1, 25)]
    for previous_fit, fit in itertools.pairwise(fits):
        distances = np.nansum(abs(x[:, None] - previous_fit.centres), axis=2)
        assert_allclose(distances[np.arange(len(x)), fit.labels], distances.min(axis=1))
        assert_equal(fit.centres, [np.nanmedian(x[fit.labels == c], axis=0) for c in range(4)])


@pytest.mark.parametrize("algorithm", ["kmedians", "kmedoids"])
def test_kmedians_and_kmedoids_are_robust_to_outliers_unlike_kmeans(algorithm):
    x, truth = make_blobs(400, 6, noise=0.5), np.arange(3, 400) % 4
    x[[0, 1, 2], [0, 1, 2]] = 120
    assert not is_same_partition(gk.cluster(x, "kmeans", k=4).labels[3:], truth)
    assert is_same_partition(gk.cluster(x, algorithm, k=4).labels[3:], truth)


def test_kmedoids_cost_is_at_most_that_of_r_pam():
    result = gk.cluster(read_r_reference("complete"), "kmedoids", k="2..8", starts=30)
    for k, cost in read_r_reference("pam").to_numpy():
        assert result.at(k).cost <= cost * (1 + 1e-12)


@pytest.mark.parametrize(
    ("row_count", "k", "starts"), [(300, 1, 5), (300, 2, 5), (256, 7, 5), (900, 30, 1)]
)
@pytest.mark.parametrize(
    ("metric", "missing_fraction"), [("euclidean", 0), ("pearson", 0.05), ("kendall", 0)]
)
def test_no_swap_improves_on_kmedoids(metric, missing_fraction, row_count, k, starts):
    x = add_missing_values(make_blobs(row_count, 9, noise=2), missing_fraction)
    result = gk.cluster(x, "kmedoids", metric=metric, k=k, starts=starts)
    d = squareform(gk.distances(x, metric))
    medoids = result.tables["medoids"].sort_values("cluster")["id"].to_numpy(int)
    assert d[np.arange(row_count), medoids[result.labels - 1]].sum() == pytest.approx(result.cost)
    assert d[medoids].min(axis=0).sum() == pytest.approx(result.cost)
    for removed_index in range(k):
        remaining_distances = d[np.delete(medoids, removed_index)].min(axis=0, initial=np.inf)
        assert np.minimum(d, remaining_distances).sum(axis=1).min() >= result.cost - 1e-9


@pytest.mark.parametrize("algorithm", ["kmedians", "kmedoids"])
def test_k_above_the_distinct_rows_is_rejected(algorithm):
    with pytest.raises(gk.InputError, match="distinct rows"):
        gk.cluster(make_blobs(3, 4).repeat(5, axis=0), algorithm, k=4)


@pytest.mark.parametrize("algorithm", ["cast", "diana", "kmedians", "kmedoids", "som"])
def test_incomplete_and_empty_rows_give_equal_results_at_any_thread_count(algorithm):
    x = add_missing_values(make_blobs(2200, 12), 0.04)
    x[5] = np.nan
    serial, parallel = (gk.cluster(x, algorithm, k=4, threads=threads) for threads in (1, 3))
    assert_equal(serial.labels, parallel.labels)
    assert serial.details == parallel.details
    assert (serial.labels[5], serial.reasons[5]) == (0, "no values")
    agreeing = [np.bincount(serial.labels[c::4]).max() for c in range(4)]
    assert sum(agreeing) > 0.98 * len(x) and serial.sizes.min() > 500


@pytest.mark.parametrize("algorithm", ["cast", "diana", "kmedians", "kmedoids", "som"])
@pytest.mark.parametrize("row_count", [1, 2, 9])
def test_tiny_constant_input_is_one_cluster(algorithm, row_count):
    result = gk.cluster(np.tile([1.0, 3, 2], (row_count, 1)), algorithm, k=1)
    assert result.labels.tolist() == [1] * row_count
