"""The benchmark rows of distances, trees and the methods built on them."""

from functools import partial
from typing import Any

import numpy as np

import genekin as gk
import inputs
import peers
from comparisons import (
    LARGE,
    MEDIUM,
    add_row,
    build_cost_comparison,
    build_value_comparison,
    get_squared_heights,
)
from genekin import kernel
from genekin.runtime.arrays import Floats


def sample_distances(distances: Any) -> Floats:
    """Return a fixed random sample of pairs from a condensed or a square matrix."""
    row_count = len(distances) if distances.ndim == 2 else int(np.sqrt(2 * len(distances))) + 1
    i = np.arange(row_count - 1)
    j = np.random.default_rng(0).integers(i + 1, row_count)
    return (
        distances[i, j]
        if distances.ndim == 2
        else distances[i * (2 * row_count - i - 1) // 2 + j - i - 1]
    )


for metric, min_speedup, peer_functions in [
    ("pearson", 1.3, {"blocked GEMM": peers.compute_pearson}),
    ("euclidean", 2, {"blocked GEMM": peers.compute_euclidean}),
    ("manhattan", 2, {"numba": peers.compute_manhattan, "faiss": peers.compute_manhattan_faiss}),
    ("spearman", 2, {"ranks + GEMM": peers.compute_spearman}),
]:
    implementation, compare = (
        partial(gk.distances, metric=metric),
        build_value_comparison(1e-6 if "faiss" in peer_functions else 1e-9),
    )
    add_row(
        f"{metric} distances",
        LARGE,
        implementation,
        peer_functions,
        min_speedup,
        summarize=sample_distances,
        compare=compare,
        repeats=11,
    )

for metric, min_speedup, peer in (
    ("pearson", 5, peers.compute_masked_pearson),
    ("euclidean", 2, peers.compute_masked_euclidean),
):
    add_row(
        f"{metric} distances with 5% missing",
        MEDIUM,
        partial(gk.distances, metric=metric),
        {"masked GEMM": peer},
        min_speedup,
        create_input=partial(inputs.simulate_clusters, missing_fraction=0.05),
        summarize=sample_distances,
        repeats=7,
    )


def add_tree_row(
    method: str,
    metric: str,
    shape: tuple[int, int],
    min_speedup: float,
    name_suffix: str = "",
    **row_options: Any,
) -> None:
    peer_functions = {
        "GEMM + fastcluster": partial(peers.build_linkage, method=method, metric=metric)
    }
    if metric == "manhattan":
        peer_functions = {"numba + fastcluster": peer_functions.popitem()[1]}
    elif shape[0] > 20_000:
        peer_functions = {"linkage_vector": partial(peers.build_linkage_vector, method=method)}
    implementation = partial(gk.linkage, method=method, metric=metric)
    name = f"{method} linkage on {metric}{name_suffix}"
    add_row(
        name,
        shape,
        implementation,
        peer_functions if min_speedup else {},
        min_speedup,
        summarize=get_squared_heights,
        **row_options,
    )


MATRIX_FREE_LINKAGES = ("average", "pearson"), ("ward", "euclidean"), ("single", "euclidean")
for tree in MATRIX_FREE_LINKAGES:
    add_tree_row(*tree, LARGE, 4, max_megabytes=300)
    add_tree_row(*tree, MEDIUM, 2, repeats=7)
    add_tree_row(
        *tree,
        LARGE,
        2,
        " with duplicates",
        create_input=inputs.simulate_duplicates,
        compare=build_value_comparison(1e-6),
    )
    add_tree_row(
        *tree,
        LARGE,
        2,
        " along a chain",
        create_input=inputs.simulate_chain,
        compare=build_value_comparison(1e-6),
    )
    add_tree_row(*tree, (200_000, 50), 0, max_megabytes=1000, repeats=1)
for method in "ward", "single":
    add_tree_row(method, "euclidean", (50_000, 20), 6, repeats=1)
# One condensed matrix is 1,600 MB.
for method in "complete", "average", "weighted", "centroid", "median":
    add_tree_row(method, "euclidean", LARGE, 2, max_megabytes=1900)
add_tree_row("complete", "pearson", LARGE, 2, max_megabytes=1900)
add_tree_row("average", "manhattan", LARGE, 2, max_megabytes=1900)


def compute_path_length(tree: Floats) -> float:
    x = inputs.simulate_clusters(len(tree) + 1, 100)[kernel.get_leaf_order(tree)]
    return np.linalg.norm(np.diff(x, axis=0), axis=1).sum()


add_row(
    "optimal leaf order",
    (4_000, 100),
    partial(gk.linkage, optimal_ordering=True),
    {"SciPy": peers.optimize_leaf_order},
    30,
    summarize=compute_path_length,
    compare=build_cost_comparison("path", 1e-12),
    repeats=1,
)
add_row(
    "diana",
    (2_000, 100),
    lambda x: gk.cluster(x, "diana", k=2).tree[:, 2],
    {"cluster::diana": peers.run_diana},
    50,
)
add_row(
    "centroid linkage on pearson",
    (4_000, 100),
    partial(gk.linkage, method="centroid", metric="pearson"),
    {"Bio.Cluster": peers.build_eisen_tree},
    summarize=get_squared_heights,
    repeats=1,
)
add_row(
    "som of 6 x 6 for 100 epochs",
    LARGE,
    lambda x, seed: gk.cluster(x, "som", grid=(6, 6), epochs=100, seed=seed).quantisation_error,
    {"numpy": partial(peers.fit_som, grid_size=6, epochs=100)},
    4,
    compare=build_cost_comparison("error"),
    repeats=7,
    is_seeded=True,
)


def compute_cost(x: Floats, seed: int, algorithm: str) -> float:
    return gk.cluster(x, algorithm, k=20, starts=1, seed=seed).cost


for name, peer_functions in (
    ("kmedians", {"Bio.Cluster": partial(peers.fit_kmedians, k=20)}),
    ("kmedoids", {"GEMM + FasterPAM": partial(peers.fit_kmedoids, k=20)}),
):
    implementation = partial(compute_cost, algorithm=name)
    add_row(
        f"{name} at k = 20",
        LARGE,
        implementation,
        peer_functions,
        compare=build_cost_comparison("cost", 0.005),
        is_seeded=True,
    )

# These are different algorithms. CAST may take twice as long as the tree.
for threshold in 0.1, 0.2, 0.3, 0.5, 0.8:
    add_row(
        f"cast at threshold {threshold}",
        LARGE,
        partial(gk.cluster, algorithm="cast", threshold=threshold),
        {
            "our average linkage": partial(
                gk.cluster, algorithm="hierarchical", metric="pearson", k=20
            )
        },
        1 / 2,
        summarize=lambda result: result.k,
        compare=lambda actual, _: (True, f"not compared; k = {actual[0]:,}"),
        repeats=5,
    )
