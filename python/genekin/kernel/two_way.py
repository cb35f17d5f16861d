"""Samples partitions of rows and columns under the model of the algorithm `two_way`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from genekin import _core
from genekin.kernel.conversion import as_floats, as_labels, translate_kernel_errors
from genekin.kernel.gibbs import Chains, Schedule, build_chains
from genekin.runtime.arrays import Floats, IntArray
from genekin.runtime.parallel import get_thread_pool


class Interaction(NamedTuple):
    """The posterior means under a `TwoWayModel`, given both partitions."""

    values: Floats
    """The clusters' contribution to each matrix element."""
    variance: float
    """The residual variance."""
    log_likelihood: float
    """The log likelihood ratio to the model without clusters."""


class TwoWayModel:
    """The model of the algorithm `two_way`: row and column effects, plus an interaction.

    The interaction has three terms: row clusters by columns, column clusters by rows, and blocks.

    Parameters
    ----------
    values : array_like, shape (row_count, column_count)
        The matrix.
    grid : sequence of tuple of three floats
        The equally probable values of Zellner's g for the three terms. A value of 0 disables a
        term.
    row_weights, column_weights : array_like of int, optional
        A positive integer below 2^31 for each row or column, by default 1. A value's noise variance
        is the variance of the model divided by the weights of its row and its column.
    """

    def __init__(
        self,
        values: ArrayLike,
        grid: Sequence[tuple[float, float, float]],
        row_weights: ArrayLike | None = None,
        column_weights: ArrayLike | None = None,
    ) -> None:
        matrix = as_floats(values)
        weights = [
            as_labels(np.ones(size, int) if axis_weights is None else axis_weights).clip(0).tolist()
            for size, axis_weights in zip(matrix.shape, (row_weights, column_weights), strict=False)
        ]
        self._shape = matrix.shape
        with translate_kernel_errors():
            self._model = _core.TwoWayModel(matrix, list(grid), weights)

    def sample_chains(self, schedule: Schedule) -> tuple[Chains, Chains]:
        """Sample partitions of the rows and the columns jointly.

        Parameters
        ----------
        schedule : Schedule
            The sampler settings.

        Returns
        -------
        row_chains, column_chains : Chains
            The draws for each axis. Their log posteriors are identical.

        Raises
        ------
        InputError
            If `schedule` yields no draws.
        """
        thinned = replace(schedule, thin=int(schedule._resolve_settings(max(self._shape))["thin"]))
        with translate_kernel_errors():
            axis_outputs = self._model.sample_chains(
                get_thread_pool(),
                [thinned._resolve_settings(item_count) for item_count in self._shape],
            )
        return build_chains(axis_outputs[0]), build_chains(axis_outputs[1])

    def estimate_interaction(self, row_labels: IntArray, column_labels: IntArray) -> Interaction:
        """Estimate the interaction, given both partitions.

        Parameters
        ----------
        row_labels, column_labels : ndarray of int
            Consecutive labels from 0.

        Returns
        -------
        Interaction
            The posterior means.
        """
        with translate_kernel_errors():
            return Interaction(
                *self._model.estimate_effects(
                    get_thread_pool(), row_labels.tolist(), column_labels.tolist()
                )
            )
