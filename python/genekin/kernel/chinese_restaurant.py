"""Samples and summarizes partitions under the model of the algorithm `crc`."""

from collections.abc import Sequence
from typing import NamedTuple

from numpy.typing import ArrayLike

from genekin import _core
from genekin.kernel.conversion import as_floats, translate_kernel_errors
from genekin.kernel.gibbs import Chains, Schedule, build_chains
from genekin.runtime.arrays import Floats, IntArray
from genekin.runtime.parallel import get_thread_pool


class PartitionSummary(NamedTuple):
    """The summary of one partition under a `ChineseRestaurantModel`."""

    variants: IntArray
    """Each row's best variant: its window index or, with inversion, twice that plus 1 if the row is
    inverted.
    """
    memberships: Floats
    """Rows x clusters: the assignment probabilities, given the other rows. The remainder is the
    probability of a new cluster.
    """
    tightness: Floats
    """For each cluster, the log likelihood ratio of one cluster to singletons, per row."""
    profiles: Floats
    """For each cluster, the mean of its rows' windows, with their signs applied."""
    distances: Floats
    """For each pair of clusters, condensed: the log likelihood ratio of separate to merged."""
    dendrogram: Floats
    """A linkage matrix of the clusters, on `distances`. Heights can decrease or be negative."""


class ChineseRestaurantModel:
    """The model of the algorithm `crc`.

    In each cluster and column the values are N(mu, v), with mu ~ N(0, v / shrinkage) and v ~
    IG(shape, 1).

    Parameters
    ----------
    values : array_like, shape (row_count, column_count)
        The rows, with NaN for missing values.
    shrinkage, shape : float
        The parameters of the prior.
    windows : sequence of sequence of int, optional
        Lists of column indices, of equal length. Each row joins its cluster through one of them. By
        default there is one window, of all columns.
    inversion : bool, default False
        Whether a row may join its cluster with the opposite sign.
    """

    def __init__(
        self,
        values: ArrayLike,
        *,
        shrinkage: float,
        shape: float,
        windows: Sequence[Sequence[int]] | None = None,
        inversion: bool = False,
    ) -> None:
        rows = as_floats(values)
        columns = [list(window) for window in windows or [range(rows.shape[1])]]
        self._row_count = len(rows)
        with translate_kernel_errors():
            self._model = _core.CrcModel(rows, shrinkage, shape, columns, inversion)

    def sample_chains(self, schedule: Schedule) -> Chains:
        """Sample partitions of the rows.

        Parameters
        ----------
        schedule : Schedule
            The sampler settings.

        Returns
        -------
        Chains
            The draws and traces.

        Raises
        ------
        InputError
            If `schedule` yields no draws.
        """
        with translate_kernel_errors():
            return build_chains(
                self._model.sample_chains(
                    get_thread_pool(), schedule._resolve_settings(self._row_count)
                )
            )

    def summarize_partition(
        self, labels: IntArray, variants: IntArray, concentration: float = 1.0
    ) -> PartitionSummary:
        """Summarize a partition.

        Parameters
        ----------
        labels : ndarray of int, shape (row_count,)
            Consecutive labels from 0.
        variants : ndarray of int, shape (row_count,)
            The initial variants, which are then optimized.
        concentration : float, default 1
            The prior weight of a new cluster.

        Returns
        -------
        PartitionSummary
            The statistics of the rows and the clusters.
        """
        with translate_kernel_errors():
            return PartitionSummary(
                *self._model.summarise(
                    get_thread_pool(), labels.tolist(), variants.tolist(), concentration
                )
            )
