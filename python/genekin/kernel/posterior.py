"""Summarizes partitions that were drawn from a posterior distribution."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from genekin import _core
from genekin.kernel.conversion import as_floats, as_labels, translate_kernel_errors
from genekin.runtime import memory
from genekin.runtime.arrays import Floats, IntArray
from genekin.runtime.parallel import get_thread_pool

Loss = Literal["binder", "vi"]
"""The number of pairs on which two partitions disagree, or their variation of information (bits).
"""
LOSSES: tuple[Loss, ...] = get_args(Loss)
"""The values of `Loss`."""


def compute_consensus(row_labels: IntArray, column_labels: IntArray) -> Floats:
    """Return, for each pair, the fraction of the draws that cover both which co-cluster them.

    Parameters
    ----------
    row_labels : ndarray of int, shape (draw_count, row_count)
        Labels in each draw, with -1 for an item that the draw does not cover.
    column_labels : ndarray of int, shape (draw_count, column_count)
        The labels of the same or other items, in the same draws.

    Returns
    -------
    ndarray, shape (row_count, column_count)
        0 for a pair that no draw covers.
    """
    shape = row_labels.shape[1], column_labels.shape[1]
    memory.require_memory(
        memory.Need(8 * shape[0] * shape[1]), f"a matrix of {shape[0]:,} x {shape[1]:,} pairs"
    )
    consensus = np.empty(shape)
    with translate_kernel_errors():
        _core.fill_consensus_matrix(
            get_thread_pool(), as_labels(row_labels), as_labels(column_labels), consensus.ravel()
        )
    return consensus


@dataclass(frozen=True, eq=False)
class Draws:
    """A sample of partitions of the same rows.

    Examples
    --------
    >>> draws = Draws(np.array([[0, 0, 1], [1, 1, 0], [0, 1, 1], [0, 0, 1]]))
    >>> draws.pairwise()[0].tolist()
    [1.0, 0.75, 0.0]
    >>> draws.estimate("vi").tolist()
    [0, 0, 1]
    """

    labels: IntArray
    """The labels, of shape (draw_count, row_count). They count from 0, and need not correspond
    between draws. `pairwise` also accepts -1, for a row that a draw does not cover.
    """

    def pairwise(self, rows: IntArray | None = None) -> Floats:
        """Compute the fraction of the draws that co-cluster each pair of rows.

        Parameters
        ----------
        rows : ndarray of int, optional
            The row indices; by default all.

        Returns
        -------
        ndarray, shape (len(rows), len(rows))
            A symmetric matrix, with 1 on the diagonal.

        Raises
        ------
        InputError
            If the matrix exceeds the available memory.
        """
        labels = self.labels if rows is None else self.labels[:, rows]
        probabilities = compute_consensus(labels, labels)
        np.fill_diagonal(probabilities, 1)
        return probabilities

    def build_tree(self, profiles: ArrayLike, exact_rows: int = 8000) -> Floats:
        """Build a complete-linkage tree on the fraction of the draws that separate two rows.

        Parameters
        ----------
        profiles : array_like, shape (row_count, column_count)
            Values with centered columns. Tied merges at height 1 are ordered by Ward's criterion on
            them.
        exact_rows : int, default 8000
            The tree is exact for up to this many rows with distinct draws. With more, it is built
            on this many, and each other row joins its nearest.

        Returns
        -------
        ndarray, shape (row_count - 1, 4)
            A linkage matrix in SciPy's format.
        """
        with translate_kernel_errors():
            return _core.build_consensus_tree(
                get_thread_pool(), as_labels(self.labels), as_floats(profiles), exact_rows
            )

    def compute_affinities(self, labels: ArrayLike) -> Floats:
        """Compute each row's mean co-clustering probability with the members of each cluster.

        Parameters
        ----------
        labels : array_like of int, shape (row_count,)
            The partition that defines the clusters.

        Returns
        -------
        ndarray, shape (row_count, cluster_count)
            The means. That for a row's cluster includes the row itself.
        """
        with translate_kernel_errors():
            return _core.compute_affinities(
                get_thread_pool(), as_labels(self.labels), as_labels(labels)
            )

    def compute_expected_loss(self, labels: ArrayLike, loss: Loss) -> float:
        """Compute the mean loss of a partition over the draws.

        Parameters
        ----------
        labels : array_like of int, shape (row_count,)
            The partition.
        loss : {"binder", "vi"}
            The loss function.

        Returns
        -------
        float
            The posterior expected loss.
        """
        with translate_kernel_errors():
            return _core.compute_expected_loss(
                get_thread_pool(), as_labels(self.labels), as_labels(labels), loss
            )

    def estimate(self, loss: Loss, start: ArrayLike | None = None) -> IntArray:
        """Minimize the expected loss by local search.

        Parameters
        ----------
        loss : {"binder", "vi"}
            The loss function.
        start : array_like of int, shape (row_count,), optional
            A partition that the result is at least as good as; by default the last draw.

        Returns
        -------
        ndarray of int, shape (row_count,)
            Consecutive labels from 0.
        """
        initial_labels = as_labels(self.labels[-1] if start is None else start)
        with translate_kernel_errors():
            labels = _core.estimate_partition(
                get_thread_pool(), as_labels(self.labels), initial_labels, loss
            )
        return np.unique(labels, return_inverse=True)[1]
