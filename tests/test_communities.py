"""The algorithm `communities`, on simulated components."""

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

import genekin as gk
from genekin import kernel
from genekin_plugins.algorithms.communities.joining import join_communities
from genekin_plugins.simulations.single_cells import SingleCells, simulate_cells
from synthetic_cells import draw_types


def score_pair_naively(points, weights, labels, log_depths, first, second, between_variance):
    masks = labels == first, labels == second
    difference = points[masks[0]].mean(axis=0) - points[masks[1]].mean(axis=0)
    is_in_pair = masks[0] | masks[1]
    design = np.column_stack([log_depths, *masks])[is_in_pair]
    slope = np.linalg.lstsq(design, points[is_in_pair], rcond=None)[0][0]
    predicted = slope * (log_depths[masks[0]].mean() - log_depths[masks[1]].mean())
    multiple = np.clip(predicted @ difference / (predicted @ predicted), 0, 2)
    distance = np.sum((difference - multiple * predicted) ** 2)
    contact = weights[np.ix_(*masks)].sum() / min(weights[mask].sum() for mask in masks)
    within_variance = np.mean([points[mask].var(axis=0).sum() for mask in masks])
    return contact * within_variance * between_variance / distance**2


def test_joins_equal_those_of_a_naive_oracle():
    points, labels = draw_types([40, 25, 60, 30, 15], dimension=8, separation=3)
    points -= points.mean(axis=0)
    log_depths = np.random.default_rng(1).normal(size=len(labels)) + 0.1 * labels
    graph = kernel.build_neighbor_graph(kernel.find_neighbors(points, 15).indices)
    joins = join_communities(points, graph, labels, log_depths)
    between_variance = kernel.compute_cluster_means(points, labels)[labels].var(axis=0).sum()
    assert len(joins) == 5
    expected_score = np.inf
    for join in joins[1:]:
        score, first, second = max(
            (
                score_pair_naively(
                    points, graph.toarray(), labels, log_depths, first, second, between_variance
                ),
                first,
                second,
            )
            for first in set(labels)
            for second in set(labels)
            if first < second
        )
        labels, expected_score = (
            np.where(labels == second, first, labels),
            min(expected_score, score),
        )
        assert join.score == pytest.approx(expected_score, rel=1e-4)
        assert adjusted_rand_score(labels, np.repeat(join.groups, [40, 25, 60, 30, 15])) == 1


def test_a_large_type_is_not_split_and_rare_types_are_not_merged():
    points, classes = draw_types([3000, 400, 30, 30])
    result = gk.cluster(points, "communities")
    assert (result.k, result.verdict.structure) == (4, "distinct")
    assert adjusted_rand_score(classes, result.labels) > 0.99


@pytest.mark.parametrize("sizes", [[1000, 5], [900, 400, 4, 7]])
def test_a_type_with_fewer_rows_than_neighbors_is_a_cluster(sizes):
    points, classes = draw_types(sizes, separation=13)
    result = gk.cluster(points, "communities")
    assert result.verdict.structure == "distinct"
    assert adjusted_rand_score(classes, result.labels) == 1


@pytest.mark.parametrize(("seed", "cell_count"), [(21, 71), (24, 74), (48, 58), (87, 57)])
def test_few_cells_of_one_type_are_not_split(seed, cell_count):
    settings = SingleCells(
        cells=cell_count,
        genes=2000,
        k=1,
        changed=0.1,
        lineages=False,
        program_sd=0,
        batch_sd=0,
        depth_sd=0.3,
    )
    data, _ = simulate_cells(settings, np.random.default_rng(seed))
    assert gk.auto(data, axis="samples").verdict.structure == "noise"


def test_lineages_are_a_coarser_level():
    points, classes = draw_types([150] * 6)
    points[classes < 2, 0] += 40
    result = gk.cluster(points, "communities")
    assert list(result.verdict.levels) == [2, 6]
    assert adjusted_rand_score(classes < 2, result.at(2).labels) == 1


def test_one_gaussian_is_one_population():
    verdict = gk.cluster(draw_types([1500], dimension=30)[0], "communities").verdict
    assert (verdict.structure, verdict.k) == ("continuum", 1)


def test_a_trajectory_is_a_continuum():
    points = draw_types([1500])[0]
    points[:, 0] += np.linspace(0, 60, 1500)
    verdict = gk.cluster(points, "communities").verdict
    assert verdict.structure == "continuum" and verdict.k > 2


def test_a_requested_k_need_not_be_a_level():
    points, classes = draw_types([50, 50])
    result = gk.cluster(points, "communities", k=[2, 7])
    assert adjusted_rand_score(classes, result.at(2).labels) == 1
    assert len(set(result.at(7).labels)) == 7


def draw_curve(row_count, seed, amplitude=5):
    """Return rows along a curve on which 30 columns rise and fall one after another."""
    rng = np.random.default_rng(seed)
    offsets = rng.random((row_count, 1)) - np.linspace(0, 1, 30)
    return rng.normal(amplitude * np.exp(-((offsets / 0.15) ** 2)))


@pytest.mark.parametrize("seed", range(3))
def test_a_curved_trajectory_is_a_continuum(seed):
    verdict = gk.cluster(draw_curve(800, seed), "communities").verdict
    assert verdict.structure == "continuum" and verdict.k > 2


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("row_count", "amplitude"), [(800, 5), (300, 5), (800, 10)])
def test_a_curved_trajectory_beside_a_type_is_one_cluster(row_count, amplitude, seed):
    curve = draw_curve(row_count, seed, amplitude)
    points = np.vstack([curve, draw_types([150], dimension=30)[0] - 3])
    result = gk.cluster(points, "communities")
    assert adjusted_rand_score(np.arange(len(points)) < row_count, result.labels) == 1


@pytest.mark.parametrize("column_count", [3, 20])
def test_collinear_types_are_not_joined_as_a_trajectory(column_count):
    classes = np.repeat(range(4), 200)
    points = np.random.default_rng(0).normal(size=(len(classes), column_count))
    points[:, 0] += 4.5 * classes
    result = gk.cluster(points, "communities")
    assert (result.verdict.structure, result.k) == ("distinct", 4)


def test_few_rows_of_noise_are_not_distinct():
    for seed in range(0, 40, 2):
        points = np.random.default_rng([seed, 60, 5]).normal(size=(60, 5))
        assert gk.cluster(points, "communities").verdict.structure != "distinct"
