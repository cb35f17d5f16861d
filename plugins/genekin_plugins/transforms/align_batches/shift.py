"""Estimates the shift between two sets of cells from their mutual nearest neighbors."""

import numpy as np

from genekin import kernel
from genekin.plugin import Floats, IntArray

_NEIGHBOR_COUNT, _CELLS_PER_NEIGHBOR = 15, 5
MIN_CELL_COUNT = 2 * _CELLS_PER_NEIGHBOR
# Neighbors lie on the facing sides of two batches, so one round understates the shift.
_SHIFT_ROUNDS = 5
# The pairs that disagree most with the shift probably join two cell types.
_RETAINED_PAIR_FRACTION, _TRIMMING_ROUNDS = 0.75, 5


def find_nearest(queries: Floats, candidates: Floats, neighbor_count: int) -> IntArray:
    """Return the indices of each query's `neighbor_count` nearest candidates."""
    return kernel.find_neighbors(
        np.vstack([candidates, queries]),
        neighbor_count,
        min_recall=1,
        reference_count=len(candidates),
    ).indices


def _find_mutual_pairs(cells: Floats, reference: Floats) -> tuple[IntArray, IntArray]:
    """Return the indices in `cells` and in `reference` of the mutual nearest neighbors."""
    count = min(_NEIGHBOR_COUNT, min(len(cells), len(reference)) // _CELLS_PER_NEIGHBOR)
    forward, backward = find_nearest(cells, reference, count), find_nearest(reference, cells, count)
    is_mutual = (backward[forward] == np.arange(len(cells))[:, None, None]).any(axis=2)
    return np.nonzero(is_mutual)[0], forward[is_mutual]


def estimate_shift(cells: Floats, reference: Floats) -> Floats:
    """Return the trimmed mean difference between cells that are alike in the two sets."""
    shift = np.zeros(cells.shape[1])
    for _ in range(_SHIFT_ROUNDS):
        cell_indices, reference_indices = _find_mutual_pairs(cells + shift, reference)
        differences = reference[reference_indices] - cells[cell_indices]
        shift = differences.mean(axis=0)
        for _ in range(_TRIMMING_ROUNDS):
            errors = ((differences - shift) ** 2).sum(axis=1)
            shift = differences[errors <= np.quantile(errors, _RETAINED_PAIR_FRACTION)].mean(axis=0)
    return shift
