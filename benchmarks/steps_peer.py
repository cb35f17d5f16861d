"""Implements StepMiner for complete rows, vectorized in numpy, with SciPy's tail probabilities."""

import numpy as np
import pandas as pd
from scipy import special

from genekin.runtime.arrays import Floats

NULL_ROW_COUNT, ALPHA = 100_000, 0.05


def scan_steps(
    columns: Floats, *, locate: bool
) -> tuple[Floats, Floats, list[Floats], list[Floats]]:
    """Return cumulative sums, total sums of squares, residual fractions and, if `locate`, cuts."""
    n = len(columns)
    centred = columns - columns.mean(axis=0)
    sums, total = centred.cumsum(axis=0), np.einsum("ij,ij->j", centred, centred)
    single_steps = np.array([(k, n) for k in range(1, n)])
    pulses = np.array([(i, j) for i in range(1, n) for j in range(i + 2, n)])
    residual_fractions, cuts = [], []
    for pairs in single_steps, pulses:
        max_explained, best_indices = np.zeros(len(total)), np.zeros(len(total), np.int16)
        for index, (i, j) in enumerate(pairs):
            explained = sums[j - 1] - sums[i - 1]
            explained *= explained
            explained *= n / ((j - i) * (n - j + i))
            if locate:
                np.putmask(best_indices, explained > max_explained, index)
            np.maximum(max_explained, explained, out=max_explained)
        residual_fractions.append(1 - max_explained / total)
        cuts.append(pairs[best_indices].T if locate else pairs)
    return sums, total, residual_fractions, cuts


def compute_empirical_p(sorted_null: Floats, values: Floats) -> Floats:
    """Return the empirical p-values of `values`. Sorting the queries speeds up the search."""
    order, ranks = np.argsort(values), np.empty(len(values))
    ranks[order] = np.searchsorted(sorted_null, values[order], side="right")
    return (1 + ranks) / (1 + len(sorted_null))


def compute_calibrated_p(n: int, residual_fractions: list[Floats]) -> tuple[Floats, Floats]:
    """Return the p-values of one step and of any transition."""
    null = scan_steps(np.random.default_rng(0).standard_normal((n, NULL_ROW_COUNT)), locate=False)[
        2
    ]
    tails = []
    for observed, simulated, fit_count in zip(
        residual_fractions, null, (n - 1, (n - 2) * (n - 3) / 2), strict=True
    ):
        combined = np.append(observed, simulated)
        p = compute_empirical_p(np.sort(simulated), combined)
        is_extreme = p <= 0.01
        p[is_extreme] = np.minimum(
            p[is_extreme], fit_count * special.betainc((n - 2) / 2, 0.5, combined[is_extreme])
        )
        tails.append(p)
    min_p, row_count = np.minimum(*tails), len(residual_fractions[0])
    p_any = np.minimum(
        compute_empirical_p(np.sort(min_p[row_count:]), min_p[:row_count]), 2 * min_p[:row_count]
    )
    return tails[0][:row_count], p_any


def fit_steps(x: Floats, *, original: bool) -> pd.DataFrame:
    (row_count, n), rows = x.shape, np.arange(len(x))
    sums, _, (one_step_residuals, two_step_residuals), cuts = scan_steps(
        np.ascontiguousarray(x.T), locate=True
    )
    p_second = special.betainc(
        (n - 5) / 2, 0.5, np.minimum(two_step_residuals / one_step_residuals, 1)
    )
    if original:
        p_one, p_two = (
            special.betainc((n - 4) / 2, 1.5, one_step_residuals),
            special.betainc((n - 5) / 2, 2, two_step_residuals),
        )
        is_single = (p_one < ALPHA) & (p_second > ALPHA)
        is_pulse = ~is_single & (p_two < ALPHA)
        p = np.select([is_single, is_pulse], [p_one, p_two], 1)
    else:
        p_one, p = compute_calibrated_p(n, [one_step_residuals, two_step_residuals])
        is_pulse = (p_second < ALPHA) | (
            (p_one > ALPHA) & (two_step_residuals < one_step_residuals)
        )
    i, j = np.where(is_pulse, cuts[1], cuts[0])
    segment_sum, mean = sums[j - 1, rows] - sums[i - 1, rows], x.mean(axis=1)
    order, q = np.argsort(p)[::-1], np.empty(row_count)
    q[order] = np.minimum.accumulate(p[order] * row_count / np.arange(row_count, 0, -1))
    kinds = np.array(["up", "down", "up-down", "down-up", "none"], object)
    return pd.DataFrame(
        {
            "kind": kinds[np.where(p <= ALPHA, 2 * is_pulse + (segment_sum < 0), 4)],
            "time": i + 1,
            "second_time": j + 1,
            "level_before": mean - segment_sum / (n - j + i),
            "level_after": mean + segment_sum / (j - i),
            "p": p,
            "q": q,
        }
    )
