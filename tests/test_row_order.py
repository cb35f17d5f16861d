"""Permuting the rows or the columns of the input changes no partition."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy

import genekin as gk
from genekin.contract.registry import get_registry
from genekin.plugin import Algorithm
from oracles import is_same_partition, make_blobs

pytestmark = pytest.mark.filterwarnings("ignore::genekin.GenekinWarning")

# `split` and `merge` revise a result, and `sklearn` passes the rows to its estimator as given.
EXCLUDED = {"auto", "merge", "sklearn", "split"}
SETTINGS = {
    "crc": {"chains": 2, "sweeps": 10},
    "imm": {"chains": 2, "sweeps": 20},
    "consensus_clustering": {"resamples": 10, "references": 0},
}
ALGORITHMS = [a for a in get_registry().list_plugins(Algorithm) if a.name not in EXCLUDED]


def make_frame(kind, seed):
    """Overlapping groups, so that seeds and ties decide the partition."""
    rng = np.random.default_rng(seed)
    values = rng.normal(0, 1.5, (4, 8)).repeat(15, axis=0) + rng.normal(size=(60, 8))
    values[:15, 4:] += 5
    if kind == "ties":
        values = values.round()
        values[1::10] = values[::10]
    if kind == "missing":
        values[np.arange(0, 60, 6), rng.integers(8, size=10)] = np.nan
    return pd.DataFrame(values, [f"g{i}" for i in range(60)], [f"{j}h" for j in range(8)])


def cluster_by_id(frame, algorithm):
    settings = SETTINGS.get(algorithm.name, {}) | ({} if algorithm.k == "never" else {"k": 6})
    data = frame
    if algorithm.name == "differential":
        conditions = ["control" if name < "4h" else "treated" for name in frame.columns]
        frame = frame.rename(columns=lambda name: "abcdefgh"[int(name[0])])
        data = gk.read(
            frame, samples=pd.DataFrame({"sample": frame.columns, "condition": conditions})
        )
    result = gk.cluster(data, algorithm.name, **settings)
    return pd.Series(result.labels, result.ids).sort_index().to_numpy()


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "seed"), [("continuous", 0), ("ties", 1), ("missing", 2)])
@pytest.mark.parametrize("algorithm", ALGORITHMS, ids=lambda algorithm: algorithm.name)
def test_permuting_rows_or_columns_keeps_the_partition(algorithm, kind, seed):
    frame, rng = make_frame(kind, seed), np.random.default_rng(seed)
    if not algorithm.missing:
        frame = frame.dropna()
    expected = cluster_by_id(frame, algorithm)
    assert_array_equal(cluster_by_id(frame.iloc[rng.permutation(len(frame))], algorithm), expected)
    assert is_same_partition(cluster_by_id(frame.iloc[:, rng.permutation(8)], algorithm), expected)


def test_rows_without_ids_are_sorted_by_value():
    values = make_frame("ties", 3).to_numpy()
    order = np.random.default_rng(0).permutation(len(values))
    expected = gk.cluster(values, "kmeans", k=7, starts=1).labels
    assert_array_equal(gk.cluster(values[order], "kmeans", k=7, starts=1).labels, expected[order])


def test_trees_and_tables_refer_to_the_input_rows():
    values = make_blobs(50, 4)
    assert_allclose(gk.cluster(values, "hierarchical", k=3).tree, hierarchy.average(values))
    result = gk.cluster(values, "kmedoids", k=3)
    medoids = result.tables["medoids"]
    assert_array_equal(result.labels[medoids["id"].astype(int)], medoids["cluster"])


def test_sampled_confidence_ignores_the_row_order():
    values = make_blobs(5200, 4)
    forward, backward = (gk.cluster(x, "kmeans", k=4, starts=1) for x in (values, values[::-1]))
    assert_allclose(forward.uncertainty, backward.uncertainty[::-1])
