"""Builds the consensus matrix of resamples and its tree, and the fit for a cut of that tree."""

import numpy as np
import pandas as pd

from genekin import kernel
from genekin.plugin import Fit, Floats, IntArray, select_evenly_spaced
from genekin_plugins.algorithms.consensus.resampling import MAX_MATRIX_ROWS, compute_pac

_MIN_ITEM_CONSENSUS = 0.5
"""If a cut leaves anchors unassigned, other rows need this mean consensus to join a cluster."""
CDF_GRID = np.arange(101) / 100

Summary = tuple[Fit, Floats]
"""A cut of a consensus matrix, and the CDF of its pairs on `CDF_GRID`."""


class ConsensusMatrix:
    """The consensus of all pairs of rows or, beyond `MAX_MATRIX_ROWS`, of that many anchors."""

    def __init__(self, resamples: IntArray) -> None:
        self._resamples = resamples
        self._anchors = select_evenly_spaced(np.arange(resamples.shape[1]), MAX_MATRIX_ROWS)
        self._consensus = kernel.Draws(resamples).pairwise(self._anchors)
        self.pairs = self._consensus[~np.tri(len(self._anchors), dtype=bool)]
        self.distances = kernel.Distances.from_condensed(1 - self.pairs)
        self.tree = self.distances.build_linkage("average")

    def build_fit(self, anchor_labels: IntArray) -> Fit:
        """Return the fit in which each other row joins the cluster of highest mean consensus."""
        resamples, anchors, consensus = self._resamples, self._anchors, self._consensus
        row_count, k = resamples.shape[1], int(anchor_labels.max()) + 1
        is_member = (anchor_labels[:, None] == np.arange(k)).astype(float)

        sums = np.empty((row_count, k))
        if len(anchors) < row_count:
            for start in range(0, row_count, MAX_MATRIX_ROWS):
                block = slice(start, start + MAX_MATRIX_ROWS)
                sums[block] = (
                    kernel.compute_consensus(resamples[:, block], resamples[:, anchors]) @ is_member
                )
        # A row's consensus with itself does not count.
        sums[anchors] = consensus @ is_member - is_member
        counts = np.tile(is_member.sum(axis=0), (row_count, 1))
        counts[anchors] -= is_member
        item_consensus = np.divide(sums, counts, out=np.full_like(sums, np.nan), where=counts > 0)
        labels = np.nan_to_num(item_consensus).argmax(axis=1)
        if anchor_labels.min() < 0:
            labels[np.nan_to_num(item_consensus).max(axis=1) < _MIN_ITEM_CONSENSUS] = -1
        labels[anchors] = anchor_labels
        is_assigned = labels >= 0
        assigned_consensus = np.where(is_assigned, item_consensus[np.arange(row_count), labels], 0)
        sizes = np.bincount(labels[is_assigned])

        weights = np.nan_to_num(item_consensus, nan=1).clip(1e-12)
        items = {
            "row": np.arange(row_count).repeat(k),
            "cluster": np.tile(np.arange(k), row_count),
            "consensus": item_consensus.ravel(),
        }
        clusters = {
            "cluster": np.arange(k),
            "size": sizes,
            "consensus": np.bincount(labels[is_assigned], assigned_consensus[is_assigned]) / sizes,
        }
        return Fit(
            labels,
            k=k,
            memberships=weights / weights.sum(axis=1, keepdims=True),
            confidence=np.nan_to_num(assigned_consensus).clip(0, 1),
            tree=self.tree if len(anchors) == row_count else None,
            posterior=np.ascontiguousarray(resamples),
            scores={"pac": compute_pac(consensus), "area": 1 - float(self.pairs.mean())},
            tables={
                "item_consensus": pd.DataFrame(items),
                "cluster_consensus": pd.DataFrame(clusters),
            },
        )


def summarize_resamples(resamples: IntArray, k: int) -> Summary:
    """Return the cut of the consensus matrix's tree into k, and the CDF of its pairs."""
    matrix = ConsensusMatrix(resamples)
    cdf = np.searchsorted(np.sort(matrix.pairs), CDF_GRID, side="right") / len(matrix.pairs)
    return matrix.build_fit(kernel.cut_tree(matrix.tree, k)), cdf
