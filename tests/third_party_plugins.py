"""Example third-party plugins that together use every part of the plugin contract."""

import numpy as np
import pandas as pd
from scipy.spatial.distance import pdist

from genekin.plugin import (
    Algorithm,
    Fit,
    InputFile,
    Layer,
    Measure,
    Metric,
    NoFit,
    Settings,
    hookimpl,
)


class BandsSettings(Settings):
    softness: float = 1.0


def fit_bands(data, settings, k, rng):
    """Assign rows to soft bands of the first column, with randomly permuted labels."""
    if k == 4:
        return NoFit("four is unlucky")
    levels = data.values[:, 0]
    centres = rng.permutation(np.quantile(levels, np.linspace(0.1, 0.9, k)))
    weights = np.exp(-abs(levels[:, None] - centres) / settings.softness)
    labels = weights.argmax(axis=1)
    tables = {
        "centres": pd.DataFrame({"cluster": np.arange(k), "level": centres}),
        "levels": pd.DataFrame({"row": np.arange(len(levels)), "cluster": labels}),
    }
    return Fit(
        labels,
        memberships=weights / weights.sum(axis=1, keepdims=True),
        column_labels=np.arange(data.shape[1]) % 2,
        scores={"fitness": -abs(k - 3)},
        details={"model": "bands"},
        tables=tables,
    )


def fit_signs(data, settings, k, rng):
    """Return a layer for each of the first two columns, with the rows that are positive in it."""
    positive = data.values[:, :2] > 0
    layers = [Layer(np.flatnonzero(positive[:, c]), np.array([c])) for c in range(2)]
    return Fit(np.where(positive.any(axis=1), positive.argmax(axis=1), -1), layers=layers)


CALLS, INTERRUPT_AT = [], None


class CountedSettings(Settings):
    shift: int = 0
    side: InputFile | None = None


def fit_and_record_call(data, settings, k, rng):
    CALLS.append(k)
    if len(CALLS) == INTERRUPT_AT:
        raise KeyboardInterrupt
    return Fit((rng.permutation(len(data.values)) + settings.shift) % k)


def draw_centres(tables, figure):
    figure.add_subplot().bar(tables["centres"]["cluster"], tables["centres"]["level"])


@hookimpl
def genekin_algorithms():
    criterion, figures = [Measure("fitness", "highest")], {"centres": draw_centres}
    return [
        Algorithm(
            "bands", fit_bands, BandsSettings, measures=criterion, figures=figures, cite=["A paper"]
        ),
        Algorithm("signs", fit_signs, k="never", overlapping=True),
        Algorithm("counted", fit_and_record_call, CountedSettings),
    ]


@hookimpl
def genekin_metrics():
    return [Metric("chebyshev", lambda data: pdist(data.values, "chebyshev"))]
