"""Adds the rows of run.py for neighbor search and Leiden."""

import random
import time
from functools import partial
from typing import Any

import numpy as np

import inputs
from comparisons import Agreement, add_row
from genekin import kernel
from genekin.runtime.arrays import Floats, IntArray
from peers import Timed

NEIGHBOR_COUNT, SAMPLE_STEP = 15, 50


def create_search_input(row_count: int, column_count: int, is_gaussian: bool) -> Floats:
    if is_gaussian:
        return np.random.default_rng(0).normal(size=(row_count, column_count))
    return inputs.simulate_clusters(row_count, column_count)


def search_genekin(x: Floats) -> tuple[Floats, IntArray]:
    return x, kernel.find_neighbors(x, NEIGHBOR_COUNT).indices


def search_faiss(x: Floats, list_count: int = 0, probe_count: int = 0) -> tuple[Floats, IntArray]:
    """Search inverted lists, or all rows if `list_count` is 0."""
    import faiss

    rows = x.astype(np.float32)
    index = faiss.index_factory(x.shape[1], f"IVF{list_count},Flat" if list_count else "Flat")
    if list_count:
        index.cp.niter, index.cp.max_points_per_centroid, index.nprobe = 5, 40, probe_count
        index.train(rows)
    index.add(rows)
    return x, index.search(rows, NEIGHBOR_COUNT + 1)[1]


def search_pynndescent(x: Floats, candidate_count: int) -> tuple[Floats, IntArray]:
    from pynndescent import NNDescent

    index = NNDescent(x.astype(np.float32), n_neighbors=candidate_count, n_jobs=-1)
    return x, index.neighbor_graph[0][:, : NEIGHBOR_COUNT + 1]


def measure_recall(output: tuple[Floats, IntArray]) -> float:
    x, indices = output
    squares = np.einsum("ij,ij->i", x, x) - 2 * x[::SAMPLE_STEP] @ x.T
    expected = np.argpartition(squares, range(NEIGHBOR_COUNT + 1))[:, 1 : NEIGHBOR_COUNT + 1]
    return float((indices[::SAMPLE_STEP, :, None] == expected[:, None]).any(axis=1).mean())


def compare_recalls(actual: list[float], expected: list[float]) -> Agreement:
    return min(actual) >= 0.95, f"recall {min(actual):.3f} against {min(expected):.3f}"


def build_graph(row_count: int, column_count: int) -> Any:
    x = inputs.simulate_clusters(row_count, column_count)
    return kernel.build_neighbor_graph(kernel.find_neighbors(x, NEIGHBOR_COUNT).indices)


def run_igraph(graph: Any, seed: int) -> Timed:
    """Time igraph's Leiden until it is stable, excluding the conversion of the graph."""
    import igraph
    from scipy.sparse import triu

    edges = triu(graph).tocoo()
    converted = igraph.Graph(graph.shape[0], np.column_stack([edges.row, edges.col]))
    weights = edges.data.tolist()
    random.seed(seed)
    start = time.perf_counter()
    communities = converted.community_leiden("modularity", weights, n_iterations=-1)
    return Timed(time.perf_counter() - start, converted.modularity(communities, weights))


def compare_modularities(actual: list[float], expected: list[float]) -> Agreement:
    change = np.mean(actual) / np.mean(expected) - 1
    return change >= -0.005, f"modularity {change:+.2%}"


# The probe and candidate counts are about the lowest that give the peers a recall of 0.95.
for title, shape, is_gaussian, list_count, probe_count, candidate_count in [
    ("15 neighbors", (50_000, 25), False, 600, 114, 24),
    ("15 neighbors in one Gaussian", (30_000, 40), True, 200, 90, 32),
]:
    faiss_ivf = partial(search_faiss, list_count=list_count, probe_count=probe_count)
    pynndescent = partial(search_pynndescent, candidate_count=candidate_count)
    add_row(
        title,
        shape,
        search_genekin,
        {"faiss IVF": faiss_ivf, "faiss flat": search_faiss, "pynndescent": pynndescent},
        create_input=partial(create_search_input, is_gaussian=is_gaussian),
        summarize=measure_recall,
        compare=compare_recalls,
        repeats=1,
    )
add_row(
    "leiden on a neighbor graph",
    (10_000, 25),
    lambda graph, seed: kernel.run_leiden(graph, seed=seed).modularity,
    {"igraph": run_igraph},
    create_input=build_graph,
    compare=compare_modularities,
    repeats=5,
    is_seeded=True,
)
