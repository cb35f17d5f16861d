"""Defines the argument of a validator: a result, and methods to refit it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np

from genekin.contract.fit import Fit
from genekin.data.dataset import Dataset, Matrix
from genekin.runtime.arrays import Floats, IntArray, StringArray

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True, eq=False)
class Refit:
    """The analysis repeated on part of the data. Labels are as in `Fit`: from 0, -1 for none.

    Parameters
    ----------
    labels, draws : mapping of int to ndarray of int
        The clusterings, by k.
    failures : mapping of int to str
        The values of k that could not be fitted.
    """

    labels: Mapping[int, IntArray]
    """By k, the labels of the requested rows."""
    draws: Mapping[int, IntArray]
    """By k, shape (draw_count, row_count): the labelings to average over; usually `labels`."""
    failures: Mapping[int, str]
    """By k, why it is absent from `labels` and `draws`."""


class Study(Protocol):
    """The fits of an analysis, and methods to refit it. A validator receives one."""

    @property
    def data(self) -> Matrix:
        """The rows that were clustered."""

    @property
    def fits(self) -> Mapping[int, Fit]:
        """The fit at each k. Label `c` is the cluster that users know as `c + 1`."""

    @property
    def dataset(self) -> Dataset:
        """The preprocessed data, with genes in rows."""

    @property
    def metric(self) -> str:
        """The analysis's metric, or else the default one."""

    @property
    def classes(self) -> StringArray | None:
        """The known class of each row; empty where it has none."""

    @property
    def settings(self) -> dict[str, Any]:
        """The analysis's entry in a config."""

    @property
    def finds_k(self) -> bool:
        """Whether a refit determines the number of clusters, instead of being given k."""

    @property
    def observed(self) -> Floats:
        """The values, with NaN for those that were imputed."""

    def rng(self, *task: str | int) -> np.random.Generator:
        """Return a random generator that is the same for every analysis of the run.

        Parameters
        ----------
        *task : str or int
            Labels that distinguish this stream from the validator's others.

        Returns
        -------
        numpy.random.Generator
        """

    def folds(self, most: int | None = None) -> list[IntArray]:
        """Return the groups of columns to hold out in turn, each with its replicates.

        Parameters
        ----------
        most : int, optional
            The maximum number of folds. By default, one for each group of replicates.

        Returns
        -------
        list of ndarray of int
            Column indices of `data`.
        """

    def map(self, work: Callable[[T], R], items: Sequence[T], label: str) -> list[R]:
        """Run tasks that refit, on the run's threads or cluster.

        Parameters
        ----------
        work : callable
            Called with each item.
        items : sequence
            The tasks' arguments.
        label : str
            The text of the progress bar.

        Returns
        -------
        list
            The results, in the order of `items`.
        """

    def refit(self, rows: IntArray | None = None, columns: IntArray | None = None) -> Refit:
        """Cluster a part of the data again.

        Steps that mix columns are replayed without the other columns, so those cannot leak.

        Parameters
        ----------
        rows, columns : ndarray of int, optional
            Indices of `data`; by default all. Rows may repeat.

        Returns
        -------
        Refit
        """

    def refit_on(self, values: Floats, *task: str | int) -> Refit:
        """Cluster other values, with no preprocessing.

        Parameters
        ----------
        values : ndarray
            Shaped like `data.values`.
        *task : str or int
            Labels that name the values, for the seed.

        Returns
        -------
        Refit
        """

    def part(self, rows: IntArray | None, columns: IntArray | None) -> Matrix:
        """Return the matrix that `refit` clusters.

        Parameters
        ----------
        rows, columns : ndarray of int or None
            As in `refit`.

        Returns
        -------
        Matrix
            Without any row that a replayed step excludes.
        """
