"""Plot BIC against k for each covariance model."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Keyed by shape and orientation. A filled marker and a solid line denote equal volumes.
_STYLES = {
    "II": ("#999999", "o"),
    "EI": ("#56B4E9", "s"),
    "VI": ("#0072B2", "D"),
    "EE": ("#E69F00", "^"),
    "VE": ("#D55E00", "v"),
    "EV": ("#009E73", "P"),
    "VV": ("#CC79A7", "X"),
}


def draw_bic(tables: Mapping[str, pd.DataFrame], figure: "Figure") -> None:
    """The BIC of each covariance model. A ring marks the maximum; failed fits are omitted.

    On large data, EM stops early for models that are far below the best at their k.
    """
    table = tables["bic"]
    axes = figure.add_axes(
        (0.14, 0.12, 0.72, 0.85), xlabel="Number of clusters", ylabel="BIC (higher is better)"
    )
    for name, model_rows in table.groupby("model", sort=False):
        (colour, marker), has_equal_volume = (
            _STYLES[str(name).ljust(3, "I")[1:]],
            str(name)[0] == "E",
        )
        if model_rows["bic"].notna().any():
            line_style, face_colour = ("-", colour) if has_equal_volume else ("--", "white")
            axes.plot(
                model_rows["k"],
                model_rows["bic"],
                color=colour,
                marker=marker,
                markersize=5,
                linewidth=1,
                label=name,
                linestyle=line_style,
                markerfacecolor=face_colour,
            )
    best = table.iloc[int(np.nanargmax(table["bic"]))]
    axes.plot(best["k"], best["bic"], "o", color="black", fillstyle="none", markersize=12)
    axes.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)  # type: ignore[call-arg]
    axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1), fontsize=8)
