"""Samples infinite Gaussian mixtures, with replicates or with one shared covariance matrix."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from genekin import _core
from genekin.errors import InputError
from genekin.kernel.conversion import as_floats, as_labels, translate_kernel_errors
from genekin.kernel.gibbs import Chains, Schedule, build_chains
from genekin.runtime.parallel import get_thread_pool


def sample_replicate_mixture(
    means: ArrayLike,
    schedule: Schedule,
    *,
    floor: float,
    replicates: tuple[ArrayLike, ArrayLike] | None = None,
    spherical: bool = False,
) -> Chains:
    """Sample the infinite Gaussian mixture of the algorithm `imm`.

    Parameters
    ----------
    means : array_like, shape (row_count, column_count)
        The means of the replicates, centered and scaled to variance 1.
    schedule : Schedule
        The sampler settings.
    floor : float
        The minimum within-cluster variance.
    replicates : tuple of two array_like, optional
        For each element of `means`, the replicate count and the sum of squares about the mean; 0
        for a missing value.
    spherical : bool, default False
        Whether to use the spherical error model of `imm`.

    Returns
    -------
    Chains
        The draws and traces.

    Raises
    ------
    InputError
        If `schedule` yields no draws.
    """
    values = as_floats(means)
    replicate_arrays = (
        None if replicates is None else (as_floats(replicates[0]), as_floats(replicates[1]))
    )
    with translate_kernel_errors():
        return build_chains(
            _core.sample_replicate_mixture(
                get_thread_pool(),
                values,
                floor,
                replicate_arrays,
                spherical,
                schedule._resolve_settings(len(values)),
            )
        )


def sample_shared_covariance(
    values: ArrayLike,
    schedule: Schedule,
    *,
    shrinkage: float,
    prior_df: float,
    prior_variance: float,
    initial_labels: Sequence[ArrayLike] = (),
) -> Chains:
    """Sample an infinite Gaussian mixture whose clusters share one full covariance matrix C.

    The means and C are integrated out. A cluster's mean has the prior N(0, C / shrinkage), and C is
    inverse Wishart with the scale matrix `prior_df * prior_variance * I`.

    Parameters
    ----------
    values : array_like, shape (row_count, column_count)
        The centered rows, with no missing value.
    schedule : Schedule
        The sampler settings.
    shrinkage : float
        The weight of the prior mean, in rows.
    prior_df, prior_variance : float
        The degrees of freedom of the prior of C, and its typical variance.
    initial_labels : sequence of array_like of int, optional
        The partitions from which the chains start, used cyclically. By default they are random.

    Returns
    -------
    Chains
        The draws and traces. The constant of the log posteriors is the same for every
        `prior_variance`.

    Raises
    ------
    InputError
        If a value is missing, a prior parameter is not positive, or `schedule` yields no draws.
    """
    points = as_floats(values)
    if not (np.isfinite(points).all() and prior_df > 0 and prior_variance > 0):
        raise InputError("values must be finite, and prior_df and prior_variance must be above 0")
    squares, axes = np.linalg.eigh(points.T @ points)
    scatter = squares.clip(0) + prior_df * prior_variance
    whitened = points @ axes / np.sqrt(scatter)
    with translate_kernel_errors():
        chains = build_chains(
            _core.sample_shared_covariance(
                get_thread_pool(),
                as_floats(whitened),
                shrinkage,
                prior_df,
                [as_labels(labels).tolist() for labels in initial_labels],
                schedule._resolve_settings(len(points)),
            )
        )
    log_ratios = prior_df * np.log(prior_variance / scatter) - len(points) * np.log(scatter)
    offset = log_ratios.sum() / 2
    return chains._replace(
        log_posteriors=chains.log_posteriors + offset,
        best_log_posteriors=chains.best_log_posteriors + offset,
    )
