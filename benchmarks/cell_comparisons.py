"""Adds the rows of run.py for the whole route from the counts of cells to their clusters."""

import os
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import genekin as gk
from comparisons import ROWS, Agreement, Row
from preprocessing_comparisons import CELLS, STEPS, run_scanpy_steps, run_scranpy_steps


def read_cells(cell_count: int | None) -> Any:
    """Return simulated cells or, without `cell_count`, the public ones."""
    import anndata

    from million_cells import simulate_large_cells

    return simulate_large_cells(cell_count) if cell_count else anndata.read_h5ad(CELLS)


def score_labels(labels: Any, cells: Any) -> float:
    return gk.score(np.asarray(labels).astype(str), cells.obs["label"].to_numpy())["adjusted_rand"]


def run_leiden(cells: Any) -> float:
    """Do the same work as the peers: 25 components, one partition at a resolution, no markers."""
    result = gk.cluster(gk.preprocess(cells, *STEPS), "leiden", resolution=0.3)
    return score_labels(result.labels, cells)


def run_scranpy(cells: Any) -> float:
    import scranpy

    components = run_scranpy_steps(cells.X)["components"]
    graph = scranpy.build_snn_graph(components, num_threads=os.cpu_count())
    return score_labels(scranpy.cluster_graph(graph)["membership"], cells)


def run_scanpy(cells: Any) -> float:
    import scanpy

    reduced = run_scanpy_steps(cells.X)
    scanpy.pp.neighbors(reduced, transformer="sklearn")
    scanpy.tl.leiden(reduced, flavor="igraph", n_iterations=2)
    return score_labels(reduced.obs["leiden"], cells)


def compare_scores(actual: list[float], expected: list[float]) -> Agreement:
    return min(actual) >= min(expected) - 0.01, f"ARI {min(actual):.2f} and {min(expected):.2f}"


for title, cell_count in [("27,499 cells", None), ("70,000 simulated cells", 70_000)]:
    if not cell_count and not CELLS.exists():
        continue
    auto_row = ROWS[f"auto from counts to clusters, {title}"] = Row(
        partial(read_cells, cell_count),
        lambda cells: score_labels(gk.auto(cells).labels, cells),
        {"scranpy": run_scranpy, "scanpy": run_scanpy},
        4,
        compare=compare_scores,
        repeats=1,
    )
    # scanpy is the faster peer in the row above.
    ROWS[f"leiden from counts to clusters, {title}"] = replace(
        auto_row, implementation=run_leiden, peers={"scanpy": run_scanpy}
    )
