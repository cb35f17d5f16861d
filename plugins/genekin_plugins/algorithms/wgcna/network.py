"""Tabulate the nodes and the strongest edges of each module."""

import numpy as np
import pandas as pd

from genekin import kernel
from genekin.plugin import Floats, IntArray, Matrix, stop_if_asked
from genekin_plugins.algorithms.wgcna.eigengenes import list_modules
from genekin_plugins.algorithms.wgcna.settings import Wgcna

MAX_TOTAL_EDGES = 1_000_000
"""The limit for all modules together, which share it equally."""
_BLOCK_PAIRS = 500_000


def build_edge_table(
    data: Matrix, labels: IntArray, distances: kernel.Distances, settings: Wgcna
) -> pd.DataFrame:
    """Return each module's edges of highest overlap, in descending order of `weight`."""
    modules = list_modules(labels)
    max_edges = min(settings.max_edges, MAX_TOTAL_EDGES // max(len(modules), 1))
    edges = [
        _select_edges(distances, rows, max_edges, settings.min_edge_weight) for rows in modules
    ]
    sources, targets, weights = np.hstack([np.empty((3, 0)), *edges])
    ids = data.rows.ids
    return pd.DataFrame(
        {
            "cluster": labels[sources.astype(int)],
            "source": ids[sources.astype(int)],
            "target": ids[targets.astype(int)],
            "weight": weights,
        }
    )


def _select_edges(
    distances: kernel.Distances, rows: IntArray, max_edges: int, min_weight: float
) -> Floats:
    """Return the sources, targets and weights of the strongest edges among `rows`, as 3 rows."""
    edges, block_size = np.empty((3, 0)), max(_BLOCK_PAIRS // len(rows), 1)
    for start in range(0, len(rows) if max_edges else 0, block_size):
        stop_if_asked()
        sources, targets = rows[start : start + block_size], rows[start:]
        weights = 1 - distances.compute_submatrix(sources, targets)
        is_candidate = (weights >= min_weight) & (sources[:, None] < targets)
        if is_candidate.sum() > max_edges:
            is_candidate &= weights >= np.partition(weights[is_candidate], -max_edges)[-max_edges]
        i, j = np.nonzero(is_candidate)
        edges = np.hstack([edges, [sources[i], targets[j], weights[i, j]]])
        edges = edges[:, np.argsort(-edges[2], kind="stable")[:max_edges]]
        if edges.shape[1] == max_edges:
            min_weight = edges[2, -1]
    return edges
