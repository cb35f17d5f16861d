"""Fits step functions, tests set overlaps, and corrects for multiple testing."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from genekin import _core
from genekin.kernel.conversion import as_floats, as_labels, translate_kernel_errors
from genekin.runtime.arrays import Floats, IntArray
from genekin.runtime.parallel import get_thread_pool

NullModel = Literal["calibrated", "original", "permutation"]
"""The null distribution for the p-values of `fit_steps`."""


class StepFits(NamedTuple):
    """The best one-step and two-step fits. The last axis indexes rows; NaN is not applicable."""

    points: Floats
    """The number of observed values. A row with fewer than four, or all at one time, is not fitted.
    """
    total: Floats
    """The total sum of squares. A constant row has 0, and is not fitted."""
    residual: Floats
    """The residual sums of squares of the one-step and the two-step fit."""
    levels: Floats
    """For each of the two fits, the mean of the first segment and the other mean."""
    times: Floats
    """The times before and after the single step, and each step of the two-step fit."""
    p: Floats
    """The p-values of the one-step and the two-step fit, against a constant."""
    p_second: Floats
    """The p-value of two steps against one."""
    p_either: Floats
    """The p-value of any transition. The `original` null model does not define it."""


def fit_steps(
    values: ArrayLike,
    times: Sequence[float],
    null_model: NullModel = "calibrated",
    *,
    permutations: int = 1000,
    seed: int = 0,
) -> StepFits:
    """Fit StepMiner's one-step and two-step functions to each row.

    Parameters
    ----------
    values : array_like, shape (row_count, column_count)
        The rows, with NaN for missing values.
    times : sequence of float
        The time of each column, in non-decreasing order. Columns with equal times are replicates.
    null_model : {"calibrated", "original", "permutation"}, default "calibrated"
        The null distribution for the p-values.
    permutations : int, default 1000
        The number of permutations, under the `permutation` null model.
    seed : int, default 0
        The random seed of the permutations.

    Returns
    -------
    StepFits
        The fits and their p-values.
    """
    permutation_settings = (permutations, seed) if null_model == "permutation" else None
    with translate_kernel_errors():
        output = _core.fit_steps(
            get_thread_pool(),
            as_floats(values),
            list(times),
            null_model != "original",
            permutation_settings,
        )
    levels, step_times = output[4:8].reshape(2, 2, -1), output[8:14].reshape(3, 2, -1)
    return StepFits(
        output[0], output[1], output[2:4], levels, step_times, output[14:16], *output[16:]
    )


def compute_hypergeometric_tails(
    overlaps: ArrayLike, first_sizes: ArrayLike, second_sizes: ArrayLike, population_size: int
) -> Floats:
    """Compute the probability that two random sets overlap by at least the observed count.

    Parameters
    ----------
    overlaps : array_like of int
        The observed overlaps.
    first_sizes, second_sizes : array_like of int
        The sizes of the two sets, broadcast against `overlaps`.
    population_size : int
        The number of items from which the sets are drawn.

    Returns
    -------
    ndarray
        The upper-tail probabilities.
    """
    cases = np.column_stack(np.broadcast_arrays(overlaps, first_sizes, second_sizes)).astype(
        np.uint32
    )
    with translate_kernel_errors():
        return _core.compute_hypergeometric_tails(get_thread_pool(), cases, population_size)


def benjamini_hochberg(p: ArrayLike, test_count: int | None = None) -> Floats:
    """Adjust p-values for the false discovery rate, by Benjamini and Hochberg (1995).

    Parameters
    ----------
    p : array_like, shape (value_count,)
        The p-values.
    test_count : int, optional
        The total number of tests; by default `len(p)`. Tests that are not in `p` have p = 1.

    Returns
    -------
    ndarray, shape (value_count,)
        The q-values, in the order of `p`.
    """
    values = as_floats(p)
    order, q = np.argsort(-values), np.empty(len(values))
    scaled = values[order] * ((test_count or len(values)) / np.arange(len(values), 0, -1.0))
    q[order] = np.minimum.accumulate(scaled).clip(max=1)
    return q


class Links:
    """A graph that links each pair of rows that share a group.

    Parameters
    ----------
    rows, groups : array_like of int
        The row index and the group index of each membership.
    row_count : int
        The number of rows.
    """

    def __init__(self, rows: ArrayLike, groups: ArrayLike, row_count: int) -> None:
        members = np.ascontiguousarray(np.column_stack([rows, groups]), np.uint32)
        with translate_kernel_errors():
            self._links = _core.SharedGroups(get_thread_pool(), members, row_count)

    def count_within_clusters(self, labellings: ArrayLike) -> IntArray:
        """Count each row's links within its cluster.

        Parameters
        ----------
        labellings : array_like of int, shape (labelling_count, row_count)
            The labelings of the rows.

        Returns
        -------
        ndarray of int, shape (labelling_count, row_count)
            The counts; 0 for a row in no cluster.
        """
        with translate_kernel_errors():
            return self._links.count_within_clusters(get_thread_pool(), as_labels(labellings))
