"""Subtracts each gene's or each sample's mean or median."""

import warnings
from typing import Literal

import numpy as np

from genekin.plugin import Dataset, Floats, Settings, Transform

_MAX_SWEEPS = 100


class CenterSettings(Settings):
    axis: Literal["genes", "samples", "both"] = "genes"
    """The axis to center. `both` alternates between genes and samples until convergence."""
    method: Literal["mean", "median"] = "mean"
    """The statistic to subtract."""


def center_values(data: Dataset, settings: CenterSettings) -> Dataset:
    values = data.values.copy()
    has_missing = bool(np.isnan(values).any())
    statistic = getattr(np, "nan" * has_missing + settings.method)

    def subtract_centres(axis: int) -> float:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)  # an all-NaN row stays NaN
            centres: Floats = np.nan_to_num(statistic(values, axis=axis, keepdims=True))
        np.subtract(values, centres, out=values)
        return float(np.abs(centres).max())

    if settings.axis != "both":
        subtract_centres(1 if settings.axis == "genes" else 0)
    else:
        # Without missing values, means converge at once. For medians this is Tukey's median polish.
        for _ in range(_MAX_SWEEPS):
            max_shift = max(subtract_centres(0), subtract_centres(1))
            if settings.method == "mean" and not has_missing:
                break
            if max_shift <= 1e-10 * np.fmax.reduce(values, axis=None):
                break
    return data.with_values(values, slope=lambda: 1)


PLUGIN = Transform(
    "center",
    center_values,
    CenterSettings,
    effect="centered",
    matrix_copies=2.5,
    title="centering",
    summary="Subtracts the mean or the median of each gene, each sample or both.",
)
