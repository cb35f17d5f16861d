"""Convergence diagnostics for Markov chains (Gelman et al. 2013, Bayesian Data Analysis, 11)."""

import math

import numpy as np
from numpy.typing import ArrayLike

from genekin.kernel.conversion import as_floats
from genekin.runtime.arrays import Floats


def _split_chains(traces: ArrayLike) -> tuple[Floats, float, float]:
    """Return the half chains, their mean variance, and the pooled estimate of the variance."""
    values = as_floats(traces)
    half_length = values.shape[1] // 2
    halves = np.vstack([values[:, :half_length], values[:, values.shape[1] - half_length :]])
    if half_length < 2:
        return halves, math.nan, math.nan
    # Treat rounding noise as constant: one state's sum depends on the order of summation.
    if np.ptp(halves) <= 1e-10 * np.abs(halves).max():
        return halves, 0.0, 0.0
    within_variance = float(halves.var(axis=1, ddof=1).mean())
    return (
        halves,
        within_variance,
        within_variance * (half_length - 1) / half_length + float(halves.mean(axis=1).var(ddof=1)),
    )


def split_rhat(traces: ArrayLike) -> float:
    """Compute the potential scale reduction factor of the half chains, without rank normalization.

    Parameters
    ----------
    traces : array_like, shape (chain_count, sweep_count)
        A scalar after each sweep, without the burn-in.

    Returns
    -------
    float
        Near 1 if the half chains agree; infinite if each is constant and they differ; NaN with
        fewer than four sweeps.

    Examples
    --------
    >>> round(split_rhat([[1, 2, 3, 4], [3, 4, 5, 6]]), 3)
    2.415
    """
    _, within_variance, pooled_variance = _split_chains(traces)
    if within_variance == 0:
        return math.inf if pooled_variance else 1.0
    return math.sqrt(pooled_variance / within_variance)


def effective_size(traces: ArrayLike) -> float:
    """Estimate the effective sample size for the mean, from the half chains.

    The autocorrelations are summed over Geyer's (1992) initial monotone sequence, as in Stan and
    ArviZ (Vehtari et al. 2021).

    Parameters
    ----------
    traces : array_like, shape (chain_count, sweep_count)
        A scalar after each sweep, without the burn-in.

    Returns
    -------
    float
        The number of independent draws that would estimate the mean as precisely, up to the number
        of draws. NaN with fewer than four sweeps.

    Examples
    --------
    >>> effective_size([[0, 1] * 50, [1, 0] * 50])
    200.0
    """
    halves, within_variance, pooled_variance = _split_chains(traces)
    if not pooled_variance > 0:
        return float(halves.size) if pooled_variance == 0 else math.nan
    length = halves.shape[1]
    spectra = np.fft.rfft(halves - halves.mean(axis=1, keepdims=True), 2 * length)
    covariances = np.fft.irfft((np.abs(spectra) ** 2).mean(axis=0))[:length] / length
    correlations = np.append(1, 1 - (within_variance - covariances[1:]) / pooled_variance)
    pair_count = max((length - 1) // 2, 1)
    pair_sums = correlations[: 2 * pair_count].reshape(-1, 2).sum(axis=1)
    # The true pair sums are positive and decreasing. Truncate at the first that is not positive.
    end = np.count_nonzero(np.logical_and.accumulate(pair_sums[:-1] > 0))
    # Adding the next even lag averages the truncations at an odd and at an even lag.
    last_term = correlations[2 * end] if pair_sums[end] >= 0 else max(correlations[2 * end], 0)
    autocorrelation_time = float(2 * np.minimum.accumulate(pair_sums[:end]).sum() - 1 + last_term)
    return halves.size / max(autocorrelation_time, 1)
