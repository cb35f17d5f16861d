"""Correct the p-values of independent normal noise for serial correlation and for heavy tails."""

from collections.abc import Callable
from functools import partial

import numpy as np

from genekin import kernel
from genekin.plugin import BoolArray, Floats, IntArray
from genekin_plugins.algorithms.stepminer.correlation import SerialCorrelation
from genekin_plugins.algorithms.stepminer.sampling import SEED, sample_rows
from genekin_plugins.algorithms.stepminer.surrogates import (
    draw_noise,
    permute_innovations,
    permute_values,
)

_NULL_ROWS, _MAX_NULL_VALUES = 100_000, 3_000_000
_MAX_STRATA, _MIN_STRATUM_ROWS = 8, 500
_MIN_SURROGATES, _MAX_SURROGATES = 15, 127
"""The limits of the number of surrogates of one row."""
_OUTLIER_ALPHA = 0.01
"""The significance level of a row's outlier, and that of an excess of such rows."""
_MAX_CALLED_P = 0.05
_MAX_CLEAR_RESIDUAL_FRACTION = 0.25
_TAIL_RANKS = 20, 200
"""The ranks in a null sample between which the exponent of its tail is measured."""


def is_noise_normal(values: Floats, p_values: Floats) -> bool:
    """Return whether the rows without a step have no more outliers and ties than normal noise.

    `p_values` are those of any transition in the rows of `values`. An outlier is significant by
    Grubbs's test, which is a union bound over the row's points.
    """
    from scipy.special import bdtrc, betaincinv

    rows = values[p_values > _MAX_CALLED_P]
    point_counts = (~np.isnan(rows)).sum(axis=1)
    squares = np.nan_to_num(rows - (np.nansum(rows, axis=1) / point_counts)[:, None]) ** 2
    explained = squares.max(axis=1) / squares.sum(axis=1) * point_counts / (point_counts - 1)
    sizes, size_indices = np.unique(point_counts, return_inverse=True)
    critical_residuals = betaincinv(sizes / 2 - 1, 0.5, _OUTLIER_ALPHA / sizes)
    has_ties = (np.diff(np.sort(rows)) == 0).any(axis=1)
    row_count = int((has_ties | (1 - explained < critical_residuals[size_indices])).sum())
    return bool(bdtrc(row_count - 1, len(rows), _OUTLIER_ALPHA) >= _OUTLIER_ALPHA)


def correct_fits(
    fits: kernel.StepFits,
    values: Floats,
    times: Floats,
    correlation: SerialCorrelation,
    is_normal: bool,
) -> kernel.StepFits:
    """Return the `fits` of `values` with the largest p-values of the nulls that apply."""
    if is_normal and not correlation.mean:
        return fits
    compare = partial(_compare_with_surrogates, times=times, correlation=correlation)
    nulls = [] if is_normal else [compare(fits, values, permute_values)]
    if correlation.mean:
        row_count = min(_NULL_ROWS, max(_MAX_NULL_VALUES // len(times), 2000))
        noise = draw_noise(row_count, times, correlation, np.random.default_rng(SEED))
        noise -= noise.mean(axis=1, keepdims=True)
        noise_fits = kernel.fit_steps(noise, list(times))
        if not is_normal:
            # In correlated noise, similar values are adjacent more often than their ranks imply.
            # So these p-values are too small, and are calibrated on normal noise.
            nulls = [_correct_each_test(nulls[0], compare(noise_fits, noise, permute_values))]
        nulls += [
            _correct_each_test(_stack_p_values(fits), _stack_p_values(noise_fits)),
            compare(fits, values, permute_innovations),
        ]
    corrected = np.max(nulls, axis=0)
    return fits._replace(p=corrected[:2], p_either=corrected[2])


def _stack_p_values(fits: kernel.StepFits) -> Floats:
    """Return the p-values of one step, of two steps and of either, as 3 rows."""
    return np.vstack([fits.p, fits.p_either])


def _compare_with_surrogates(
    fits: kernel.StepFits,
    values: Floats,
    draw_surrogates: Callable[[Floats, int, Floats, SerialCorrelation], Floats],
    times: Floats,
    correlation: SerialCorrelation,
) -> Floats:
    """Return each row's three p-values against the surrogates of flat rows with a similar mean.

    Outliers mostly cause fits with a level of one or two points. Those fits are compared among
    themselves, so that other steps keep their power.
    """
    is_tested = fits.total > 0
    strata = _stratify_by_mean(values, fits)
    max_null_rows = max(_MAX_NULL_VALUES // len(times), 2000)
    rows = sample_rows(values, is_tested, max_null_rows // (_MIN_SURROGATES + 1))
    surrogate_count = min(max_null_rows // len(rows) - 1, _MAX_SURROGATES)
    surrogates = draw_surrogates(values[rows], surrogate_count, times, correlation)
    surrogates = np.concatenate([values[None, rows], surrogates])
    null_fits = kernel.fit_steps(surrogates.reshape(-1, len(times)), list(times))
    is_flat = _select_flat_rows(null_fits.p_either.reshape(len(surrogates), -1))
    null_strata = np.tile(np.where(is_flat, strata[rows], -1), len(surrogates))
    p_values = _stack_p_values(fits)
    for p, groups, null_p, null_groups in zip(
        p_values,
        2 * strata + _find_short_levels(fits),
        _stack_p_values(null_fits),
        2 * null_strata + _find_short_levels(null_fits),
        strict=True,
    ):
        for group in np.unique(groups[is_tested]):
            p[groups == group] = _correct_p_values(p[groups == group], null_p[null_groups == group])
    return p_values


def _stratify_by_mean(values: Floats, fits: kernel.StepFits) -> IntArray:
    """Return each row's quantile group of the mean, on which the tails of counts depend."""
    is_tested = fits.total > 0
    means = np.nansum(values, axis=1) / fits.points.clip(1)
    # Rounded, so that centered rows form one stratum.
    means = np.round(means / np.sqrt(np.median(fits.total[is_tested])), 6)
    stratum_count = int(np.clip(is_tested.sum() // _MIN_STRATUM_ROWS, 1, _MAX_STRATA))
    fractions = np.arange(1, stratum_count) / stratum_count
    edges = np.quantile(means[is_tested], fractions, method="lower")
    return np.asarray(np.searchsorted(edges, means))


def _select_flat_rows(p_values: Floats) -> BoolArray:
    """Return whether each row's p-value, `p_values[0]`, exceeds half of those of its surrogates.

    That excludes nearly all rows with a step. It selects a flat row with probability 1/2 whatever
    its values are, so the selected rows have unbiased tails. Ties are broken at random.
    """
    observed, surrogates = p_values[0], p_values[1:]
    lower_counts = (surrogates < observed * (1 - 1e-9)).sum(axis=0)
    tie_counts = (surrogates <= observed * (1 + 1e-9)).sum(axis=0) - lower_counts
    ranks = lower_counts + np.random.default_rng(SEED).integers(tie_counts + 1)
    return np.asarray(2 * ranks > len(surrogates))


def find_clear_steps(fits: kernel.StepFits) -> BoolArray:
    """Return which rows have a close fit whose levels are too long to be outliers."""
    is_close = fits.residual < _MAX_CLEAR_RESIDUAL_FRACTION * fits.total
    return np.asarray((is_close & ~_find_short_levels(fits)[:2]).any(axis=0))


def _find_short_levels(fits: kernel.StepFits) -> BoolArray:
    """Return whether a level has at most two points: in one step, in two, and in the better fit."""
    # A fit with L of n points at one level explains L (n - L) / n times its squared change.
    squared_changes = (fits.levels[:, 1] - fits.levels[:, 0]) ** 2
    is_short = (fits.total - fits.residual) * fits.points < (
        2 * (fits.points - 2) + 0.5
    ) * squared_changes
    return np.vstack([is_short, np.where(fits.p[1] < fits.p[0], is_short[1], is_short[0])])


def _correct_each_test(p_values: Floats, null: Floats) -> Floats:
    """Apply `_correct_p_values` to each of the 3 rows of `p_values` and `null`."""
    return np.array(list(map(_correct_p_values, p_values, null)))


def _correct_p_values(p_values: Floats, null: Floats) -> Floats:
    """Return the fraction of `null` up to each p-value, with a power law as the far tail."""
    tiny, (first_rank, last_rank) = np.finfo(float).tiny, _TAIL_RANKS
    log_null = np.log(np.sort(null[~np.isnan(null)]).clip(tiny))
    if len(log_null) < last_rank:
        return p_values
    ranks = np.geomspace(first_rank, len(log_null), 200).round().astype(int)
    knots = np.unique(log_null[ranks - 1])
    # Counts give tied p-values, which may differ by rounding.
    log_fractions = np.log(np.searchsorted(log_null, knots + 1e-6) / len(log_null))
    log_ratio = np.log(last_rank / first_rank)
    exponent = log_ratio / max(log_null[last_rank - 1] - knots[0], log_ratio)
    logs = np.log(p_values.clip(tiny))
    corrected = np.interp(logs, knots, log_fractions) + exponent * (logs - knots[0]).clip(max=0)
    return np.asarray(np.maximum(np.exp(corrected), p_values))
