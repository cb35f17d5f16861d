"""Classify each row's transition from its step fits and their p-values."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from genekin import kernel
from genekin.plugin import BoolArray, Floats
from genekin_plugins.algorithms.stepminer.series import MIN_POINTS
from genekin_plugins.algorithms.stepminer.settings import StepMiner

KINDS = np.array(["up", "down", "up-down", "down-up", "none"], object)
NONE = 4
# The significance level that selects one or two steps for a called row, at any threshold.
_MODEL_SELECTION_ALPHA = 0.05
_NAN_UNLESS = np.array([np.nan, 0])

Calls = Mapping[str, Any]
"""The columns of the table `steps` for one condition."""


def fit_step_models(
    values: Floats, times: Floats, settings: StepMiner, rng: np.random.Generator
) -> kernel.StepFits:
    return kernel.fit_steps(
        values,
        times.tolist(),
        settings.null_model,
        permutations=settings.permutations,
        seed=int(rng.integers(2**63)),
    )


def call_steps(
    fits: kernel.StepFits, settings: StepMiner
) -> tuple[BoolArray, BoolArray, Floats, Floats]:
    """Return the masks of called rows and of rows that favor two steps, then p and q."""
    (p_one, p_two), threshold, is_tested = fits.p, settings.threshold, fits.total > 0
    is_original = settings.null_model == "original"
    if settings.steps != "any":
        has_two_steps = np.full(len(is_tested), settings.steps == "two")
        p = p_two if settings.steps == "two" else p_one
    elif is_original:
        has_two_steps = ~((p_one < threshold) & (fits.p_second > threshold)) & (p_two < threshold)
        p = np.where(has_two_steps, p_two, np.where(fits.p_second > threshold, p_one, 1))
    else:
        has_lower_residual = fits.residual[1] < fits.residual[0]
        has_two_steps, p = (
            (fits.p_second < _MODEL_SELECTION_ALPHA)
            | ((p_one > _MODEL_SELECTION_ALPHA) & has_lower_residual),
            fits.p_either,
        )
    p = np.where(p < threshold, p, 1.0) if is_original else np.fmin(p, 1.0)
    q, ranked_indices = np.ones(len(p)), np.flatnonzero(p < 1)
    q[ranked_indices] = kernel.benjamini_hochberg(p[ranked_indices], int(is_tested.sum()))
    return (q if settings.threshold_on == "q" else p) <= threshold, has_two_steps, p, q


def build_step_columns(fits: kernel.StepFits, settings: StepMiner) -> dict[str, Any]:
    """Return the columns of the table `steps`, with each kind as its index in `KINDS`."""
    is_called, has_two_steps, p, q = call_steps(fits, settings)
    # Adding 0 or NaN selects without branching; np.where would mispredict a branch per row.
    one_step, pulse = (
        _NAN_UNLESS.take(is_called & mask) for mask in (~has_two_steps, has_two_steps)
    )

    def select_by_model(pair: Floats) -> Floats:
        selected: Floats = np.fmin(pair[0] + one_step, pair[1] + pulse)
        return selected

    (mean_before, mean_after), (time_before, time_after) = (
        select_by_model(fits.levels),
        select_by_model(fits.times),
    )
    second_time_before, second_time = fits.times[2] + pulse
    untested = np.flatnonzero(~(fits.total > 0))
    reasons = np.array([""], object).repeat(len(p))
    reasons[untested] = np.select(
        [fits.points[untested] < MIN_POINTS, fits.total[untested] == 0],
        [f"fewer than {MIN_POINTS} values", "constant"],
        "values at only one time",
    )
    return {
        "kind": 2 * (is_called & has_two_steps) + (mean_after < mean_before) + NONE * ~is_called,
        "time": time_after,
        "time_before": time_before,
        "second_time": second_time,
        "second_time_before": second_time_before,
        "level_before": mean_before,
        "level_after": mean_after,
        "change": mean_after - mean_before,
        "midpoint": (mean_before + mean_after) / 2,
        "p": p,
        "q": q,
        "n": fits.points.astype(int),
        "sst": fits.total,
        "sse": select_by_model(fits.residual),
        "p_one": fits.p[0],
        "p_two": fits.p[1],
        "p_two_over_one": fits.p_second,
        "reason": reasons,
    }
