"""DIANA, leaf ordering, height cuts, Eisen linkage, weights, column trees, precomputed input."""

import itertools

import numpy as np
import pandas as pd
import pytest
from Bio import Cluster
from numpy.testing import assert_allclose, assert_equal
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform

import genekin as gk
import oracles
from genekin import kernel
from oracles import FOUR_GENES, add_missing_values, is_same_partition, make_blobs, read_r_reference


def compute_cophenetic(tree):
    """Return cophenetic distances; unlike SciPy, accept a tree with inversions."""
    row_count = len(tree) + 1
    members, cophenetic_matrix = [[i] for i in range(row_count)], np.zeros((row_count, row_count))
    for left, right, height, _ in tree:
        a, b = members[int(left)], members[int(right)]
        cophenetic_matrix[np.ix_(a, b)] = cophenetic_matrix[np.ix_(b, a)] = height
        members.append(a + b)
    return squareform(cophenetic_matrix)


def test_diana_matches_worked_example():
    result = gk.cluster(FOUR_GENES, "diana", k=[2, 3])
    assert_allclose(result.at(2).tree[:, 2], [2.278157, 5.121523, 6.479969], atol=1e-6)
    assert result.at(2).divisive_coefficient == pytest.approx(0.376625, abs=1e-6)
    assert is_same_partition(result.at(2).labels, [0, 1, 0, 0])
    assert is_same_partition(result.at(3).labels, [0, 1, 2, 2])


@pytest.mark.parametrize("case", ["euclidean", "manhattan", "pearson", "gapped"])
def test_diana_equals_r(case):
    name, metric = ("gapped", "euclidean") if case == "gapped" else ("complete", case)
    result = gk.cluster(read_r_reference(name), "diana", metric=metric, k=2)
    cophenetic_sums = squareform(compute_cophenetic(result.tree)).sum(axis=1)
    assert_allclose(
        [result.divisive_coefficient, *result.tree[:, 2], *cophenetic_sums],
        read_r_reference("diana")[case],
    )


def run_naive_diana(d):
    cophenetic_matrix, pending_clusters = np.zeros_like(d), [list(range(len(d)))]
    while pending_clusters:
        rest, splinter = pending_clusters.pop(), []
        diameter = d[np.ix_(rest, rest)].max()
        while len(rest) > 1:
            gains = d[np.ix_(rest, rest)].sum(axis=1) / (len(rest) - 1)
            gains -= d[np.ix_(rest, splinter)].sum(axis=1) / max(len(splinter), 1)
            if splinter and gains.max() <= 1e-9 * diameter:
                break
            splinter.append(rest.pop(np.argmax(gains >= gains.max() - 1e-12 * diameter)))
        if splinter:
            cophenetic_matrix[np.ix_(rest, splinter)] = cophenetic_matrix[
                np.ix_(splinter, rest)
            ] = diameter
            pending_clusters += [rest, sorted(splinter)]
    return squareform(cophenetic_matrix)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("shape", ["ties", "outliers", "missing"])
def test_diana_equals_a_naive_implementation(shape, seed):
    x = make_blobs(90, 5, seed)
    x = {
        "ties": (x[:, :2] / 2).round(),
        "outliers": x * np.where(np.arange(90) % 20, 1, 10.0 ** (np.arange(90) / 6))[:, None],
        "missing": add_missing_values(x, 0.05, seed),
    }[shape]
    x = oracles.sort_canonically(x)
    expected = run_naive_diana(squareform(oracles.compute_distances(x, "manhattan")))
    tree = gk.cluster(x, "diana", metric="manhattan", k=1).tree
    assert_allclose(compute_cophenetic(tree), expected, rtol=1e-9)
    assert hierarchy.is_valid_linkage(tree) and hierarchy.is_monotonic(tree)


def compute_path_length(order, square):
    return square[order[:-1], order[1:]].sum()


def test_leaf_order_matches_worked_example():
    assert kernel.get_leaf_order(gk.linkage(FOUR_GENES, optimal_ordering=True)).tolist() == [
        1,
        0,
        2,
        3,
    ]
    points = [(8, 4), (2, 8), (2, 4), (6, 5), (0, 0)]
    assert kernel.get_leaf_order(gk.linkage(points, optimal_ordering=True)).tolist() == [
        0,
        3,
        1,
        2,
        4,
    ]


@pytest.mark.parametrize("method", ["average", "single", "centroid"])
def test_leaf_order_is_optimal_by_enumeration(method):
    for seed in range(60):
        x = np.random.default_rng(seed).normal(size=(1 + seed % 10, 3)).round(seed % 2 * 5)
        unordered, reordered = (
            gk.linkage(x, method, optimal_ordering=flag) for flag in (False, True)
        )
        orders = [[[i]] for i in range(len(x))]
        for left, right in unordered[:, :2].astype(int):
            pairs = list(itertools.product(orders[left], orders[right]))
            orders.append([a + b for a, b in pairs] + [b + a for a, b in pairs])
        square, actual = squareform(pdist(x)), kernel.get_leaf_order(reordered).tolist()
        minimum = min(compute_path_length(order, square) for order in orders[-1])
        assert actual in orders[-1] and actual[0] <= actual[-1]
        assert compute_path_length(actual, square) == pytest.approx(minimum)
        assert_equal(reordered[:, 2:], unordered[:, 2:])


@pytest.mark.parametrize("method", ["ward", "single"])
def test_leaf_order_of_a_large_tree_equals_the_recurrence(method):
    x = make_blobs(420, 4, k=2)
    tree, square = gk.linkage(x, method, optimal_ordering=True), squareform(pdist(x))
    ends = [([i], np.zeros((1, 1))) for i in range(len(x))]
    for left, right in tree[:, :2].astype(int):
        (a, in_a), (b, in_b) = ends[left], ends[right]
        across = (in_a[:, :, None] + square[np.ix_(a, b)]).min(axis=1)
        across = (across[:, :, None] + in_b).min(axis=1)
        ends.append((a + b, np.block([[in_a + np.inf, across], [across.T, in_b + np.inf]])))
    assert compute_path_length(kernel.get_leaf_order(tree), square) == pytest.approx(
        ends[-1][1].min()
    )


@pytest.mark.parametrize("algorithm", ["hierarchical", "diana"])
def test_cut_by_height_equals_scipy(algorithm):
    x = make_blobs(80, 4)
    for height in 0, 1.5, 4, 100:
        result = gk.cluster(x, algorithm, height=height)
        assert is_same_partition(result.labels, hierarchy.fcluster(result.tree, height, "distance"))
        assert result.k == result.labels.max()


def test_height_cut_supports_inversions():
    points = [(0, 0), (2, 0), (1, 1.8)]
    counts = [gk.cluster(points, "hierarchical", linkage="centroid", height=h).k for h in (1.9, 2)]
    assert counts == [3, 1]


def test_exactly_one_of_k_and_height_is_required():
    with pytest.raises(gk.InputError, match="or else the setting `height`"):
        gk.cluster(FOUR_GENES, "hierarchical")
    with pytest.raises(gk.InputError, match="Remove it, or `k`"):
        gk.cluster(FOUR_GENES, "hierarchical", k=2, height=1)


@pytest.mark.parametrize("weights", [None, np.linspace(0.2, 3, 19)])
@pytest.mark.parametrize("missing_fraction", [0, 0.08])
@pytest.mark.parametrize(
    ("metric", "code"),
    [("pearson", "c"), ("cosine", "u"), ("abs_pearson", "a"), ("abs_cosine", "x")],
)
def test_eisen_centroid_linkage_equals_cluster_3(metric, code, missing_fraction, weights):
    x = add_missing_values(make_blobs(70, 19) + 1, missing_fraction)
    mask = (~np.isnan(x)).astype(np.intc)
    nodes = Cluster.treecluster(np.nan_to_num(x), mask, weights, method="c", dist=code)
    expected = [
        (*(i if i >= 0 else 69 - i for i in (node.left, node.right)), node.distance, 0)
        for node in nodes[:]
    ]
    actual = gk.linkage(x, "centroid", metric, weights=weights)
    assert_allclose(compute_cophenetic(actual), compute_cophenetic(expected), atol=1e-10)


def test_eisen_linkage_supports_a_constant_centroid():
    x = np.array([[1, 2, 3, 5], [-1, -2, -3, -5], [1, 0, 0, 1.0]])
    assert_allclose(gk.linkage(x, "centroid", "abs_pearson")[:, 2], [0, 1], atol=1e-12)


@pytest.mark.parametrize("missing_fraction", [0, 0.15])
@pytest.mark.parametrize("metric", oracles.METRICS[:6])
def test_integer_weight_equals_repeated_columns(metric, missing_fraction):
    weights = np.array([2, 0, 1, 3, 1, 1, 4, 1, 2, 1, 1, 2])
    x = add_missing_values(make_blobs(40, 12), missing_fraction)
    x[3] = np.where(weights, 0.1, 7)
    expected = oracles.compute_distances(x.repeat(weights, axis=1), metric)
    assert_allclose(gk.distances(x, metric, weights=weights), expected, atol=1e-12)


PCL = """ID\tNAME\tGWEIGHT\ta\tb\tc
EWEIGHT\t\t\t1\t1\t0
g1\t\t1\t0\t0\t50
g2\t\t1\t0\t1\t0
g3\t\t1\t5\t5\t50
g4\t\t1\t5\t6\t0
"""


def test_file_weights_apply_only_on_request_and_reach_validators(write_file, tmp_path):
    tree = {"algorithm": "hierarchical", "k": 2}
    config = {
        "data": {"matrix": write_file("x.pcl", PCL)},
        "cluster": {"plain": tree, "weighted": tree | {"weights": "true"}},
    }
    gk.run(config, tmp_path / "out")
    run, weighted_columns = gk.load(tmp_path / "out"), gk.read("x.pcl").values[:, :2]
    assert is_same_partition(run["plain"].labels, [0, 1, 0, 1])
    assert is_same_partition(run["weighted"].labels, [0, 0, 1, 1])
    expected = gk.validate(gk.cluster(weighted_columns, "hierarchical", k=2), "silhouette")["value"]
    assert_allclose(gk.validate(run["weighted"], "silhouette")["value"], expected)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"weights": True}, "no EWEIGHT"),
        ({"weights": "dose"}, "unknown column"),
        ({"weights": [1, 2]}, "2 weights for the input's 4"),
        ({"weights": [1, -1, 1, 1]}, "weight of 1 is not a number"),
        ({"weights": [0] * 4}, "every weight is 0"),
        ({"weights": [1] * 4, "metric": "spearman"}, "does not support column weights"),
        ({"column_k": 5}, "more than the 4 columns"),
    ],
)
def test_settings_incompatible_with_the_data_raise_input_error(settings, message):
    with pytest.raises(gk.InputError, match=message):
        gk.cluster(FOUR_GENES, "hierarchical", k=2, **settings)


@pytest.mark.parametrize("algorithm", ["hierarchical", "diana"])
def test_both_axes_are_clustered_and_stored(algorithm, write_file, tmp_path):
    x, settings = make_blobs(30, 9), {"metric": "pearson", "optimal_ordering": True, "k": 3}
    pd.DataFrame(x).add_prefix("s").rename("g{}".format).to_csv(write_file("x.csv", ""))
    analysis = {"algorithm": algorithm, "column_k": 3, **settings}
    assert not gk.run({"data": "x.csv", "cluster": {"both": analysis}}, tmp_path / "out").failures
    result, transposed = gk.load(tmp_path / "out")["both"], gk.cluster(x.T, algorithm, **settings)
    assert_allclose(result.column_tree, transposed.tree)
    assert is_same_partition(result.sample_labels, transposed.labels)
    assert_allclose(result.tree, gk.cluster(x, algorithm, **settings).tree)


@pytest.mark.parametrize("linkage", ["average", "centroid"])
def test_constant_column_is_retained_in_the_column_tree(linkage):
    x = make_blobs(20, 6) * [0, 1, 1, 1, 1, 1]
    with pytest.warns(gk.GenekinWarning, match="between the columns '0'"):
        result = gk.cluster(
            x, "hierarchical", linkage=linkage, metric="pearson", k=2, column_tree=True
        )
    assert result.column_tree.shape == (5, 4)


@pytest.mark.parametrize("algorithm", ["hierarchical", "diana", "kmedoids", "cast"])
@pytest.mark.parametrize("form", ["square", "condensed", "lower", "upper of zeros", "shuffled"])
def test_precomputed_distances_give_the_metrics_result(algorithm, form):
    # With overlap, CAST follows tied seeds, which distances and profiles order differently.
    x = make_blobs(40, 5, noise=0.4 if algorithm == "cast" else 1)
    square = squareform(pdist(x, "cityblock"))
    distances = {
        "square": square,
        "condensed": squareform(square),
        "lower": np.where(np.tri(40), square, np.nan),
        "upper of zeros": np.tril(square),
        "shuffled": pd.DataFrame(square).sample(frac=1, axis=1, random_state=0),
    }[form]
    actual = gk.cluster(distances, algorithm, metric="precomputed", k=4)
    expected = gk.cluster(x, algorithm, metric="manhattan", k=4)
    assert is_same_partition(actual.labels, expected.labels)
    assert_equal(actual.labels, gk.cluster(square, algorithm, metric="precomputed", k=4).labels)
    for validator in "silhouette", "dunn", "connectivity":
        assert_allclose(
            gk.validate(actual, validator)["value"], gk.validate(expected, validator)["value"]
        )


def test_a_file_of_distances_runs_from_a_config(write_file, run_cli):
    names = [f"s{i}" for i in range(24)]
    square = squareform(pdist(make_blobs(24, 5, k=3, noise=0.3)))
    pd.DataFrame(square, names, names).to_csv(write_file("d.csv", ""))
    config = "data: d.csv\ncluster: {t: {algorithm: hierarchical, metric: precomputed, k: 2..6}}\n"
    status, cophenetic_matrix, _ = run_cli(
        "run", write_file("a.yaml", config + "validate: [stability]")
    )
    assert status == 0 and "k = 3 (the highest mean silhouette" in cophenetic_matrix
    status, _, stderr = run_cli("check", write_file("b.yaml", config + "validate: [fom]"))
    assert status == 2 and "needs the rows' profiles" in stderr


@pytest.mark.parametrize(
    ("distances", "message"),
    [
        (FOUR_GENES[:3], "square matrix"),
        (np.corrcoef(FOUR_GENES), "give 1 minus each"),
        (FOUR_GENES * (1 - np.eye(4)), "differs the other way"),
        (np.where(np.tri(4, k=-1), FOUR_GENES, np.nan), "diagonal"),
    ],
)
def test_invalid_distance_matrix_is_rejected(distances, message):
    with pytest.raises(gk.InputError, match=message):
        gk.cluster(distances, "hierarchical", metric="precomputed", k=2)
