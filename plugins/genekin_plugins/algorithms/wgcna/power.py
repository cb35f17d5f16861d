"""Select the soft-thresholding power by the scale-free fit, and plot that fit."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from genekin import kernel
from genekin.plugin import Floats
from genekin_plugins.algorithms.wgcna.settings import Wgcna

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CANDIDATE_POWERS = (*range(1, 11), *range(12, 21, 2))
_BIN_COUNT = 10
_EMPTY_BIN_FREQUENCY = 1e-9


def select_power(
    correlations: kernel.Distances, sample_count: int, settings: Wgcna
) -> tuple[float, pd.DataFrame, list[str]]:
    """Return the power, the table of fits by power, and any warning."""
    connectivities = kernel.compute_connectivities(
        correlations, settings.network, max(_CANDIDATE_POWERS)
    )
    table = pd.DataFrame(
        [summarize_connectivities(power, connectivities[power - 1]) for power in _CANDIDATE_POWERS]
    )
    passing = table["power"][table["scale_free_fit"] >= settings.min_scale_free_fit]
    power = (
        int(passing.min()) if len(passing) else get_default_power(sample_count, settings.network)
    )
    warning = (
        f"no power up to {max(_CANDIDATE_POWERS)} reaches min_scale_free_fit = "
        f"{settings.min_scale_free_fit:g}, so power = {power}, the default for a "
        f"{settings.network} network of {sample_count} samples"
    )
    return power, table.assign(selected=table["power"] == power), [] if len(passing) else [warning]


def get_default_power(sample_count: int, network: kernel.NetworkType) -> int:
    """Return the power that WGCNA's authors recommend when no power gives a scale-free fit."""
    power = 6 + (sample_count <= 40) + (sample_count <= 30) + (sample_count < 20)
    return 2 * power if network == "signed" else power


def summarize_connectivities(power: float, connectivities: Floats) -> dict[str, float]:
    """Return the row of the table `power` for one network."""
    fit, slope = fit_power_law(connectivities)
    return {
        "power": power,
        "scale_free_fit": fit,
        "slope": slope,
        "mean_connectivity": float(connectivities.mean()),
        "median_connectivity": float(np.median(connectivities)),
        "max_connectivity": float(connectivities.max()),
    }


def fit_power_law(connectivities: Floats) -> tuple[float, float]:
    """Regress log frequency on log connectivity, in bins of equal width.

    Return R^2, negated if the slope is positive, and the slope; both NaN if there is no variation.
    """
    if np.ptp(connectivities) <= 1e-9 * connectivities.max():
        return np.nan, np.nan
    counts, edges = np.histogram(connectivities, _BIN_COUNT)
    sums = np.histogram(connectivities, edges, weights=connectivities)[0]
    means = np.where(sums > 0, sums / counts.clip(1), (edges[:-1] + edges[1:]) / 2)
    x, y = np.log10(means), np.log10(counts / counts.sum() + _EMPTY_BIN_FREQUENCY)
    if np.ptp(y) == 0:
        return 0.0, 0.0
    correlation = np.corrcoef(x, y)[0, 1]
    return float(-correlation * abs(correlation)), float(correlation * y.std() / x.std())


def draw_power(tables: Mapping[str, pd.DataFrame], figure: "Figure") -> None:
    """The scale-free fit and the mean connectivity at each power. A ring marks the power in use."""
    table = tables["power"]
    selected = table[table["selected"]]
    for left, column, label in (
        (0.11, "scale_free_fit", "Scale-free fit (signed R²)"),
        (0.61, "mean_connectivity", "Mean connectivity"),
    ):
        axes = figure.add_axes((left, 0.13, 0.37, 0.83), xlabel="Power", ylabel=label)
        axes.plot(table["power"], table[column], "o-", color="#0072B2", markersize=4, linewidth=1)
        axes.plot(
            selected["power"], selected[column], "o", color="black", fillstyle="none", markersize=12
        )
        axes.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)  # type: ignore[call-arg]
        if column == "scale_free_fit":
            axes.set_ylim(top=1.05)
