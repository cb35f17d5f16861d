"""Plot the heat map by transition, and the fitted steps of selected rows."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from genekin import kernel
from genekin.plugin import (
    CLUSTER_COLORS,
    MISSING_VALUE_COLOR,
    Floats,
    Tables,
    get_condition_colors,
    truncate_label,
)
from genekin_plugins.algorithms.stepminer.classification import KINDS, NONE

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MAX_ROWS, _MAX_CONDITIONS, _DEFAULT_PANEL_COUNT = 600, 6, 12


def _split_by_condition(tables: Tables) -> list[tuple[str, pd.DataFrame, Floats, Floats]]:
    """Return each condition's name, rows of `steps`, values and times."""
    steps, row_count = tables["steps"], tables.data.shape[0]
    return [
        (
            str(name),
            steps.iloc[index * row_count : (index + 1) * row_count],
            tables.data.observed[:, series["column"]],
            series["time"].to_numpy(),
        )
        for index, (name, series) in enumerate(tables["times"].groupby("condition", sort=False))
    ]


def draw_transitions(tables: Tables, figure: "Figure") -> None:
    """The rows that have a step, by kind and time. Each is centered on the midpoint of its step and
    scaled by the step height. Above 600 rows, neighbors are averaged. Up to six conditions are
    shown."""
    courses = [
        course for course in _split_by_condition(tables) if (course[1]["kind"] != "none").any()
    ]
    if not (courses := courses[:_MAX_CONDITIONS]):
        return
    figure.set_size_inches(max(7, 3 * len(courses)), 7)
    figure.set_layout_engine("constrained")
    panels = figure.subplots(1, len(courses), squeeze=False)[0]
    for axes, (name, steps, values, times) in zip(panels, courses, strict=True):
        kinds = pd.Categorical(steps["kind"], pd.Index(KINDS)).codes
        rows = np.lexsort((steps["p"], steps["second_time"], steps["time"], kinds))
        rows = rows[kinds[rows] != NONE]
        midpoint, change = (steps[part].to_numpy()[rows, None] for part in ("midpoint", "change"))
        bin_count = min(len(rows), _MAX_ROWS)
        binned = kernel.compute_cluster_means(
            (values[rows] - midpoint) / np.abs(change),
            np.arange(len(rows)) * bin_count // len(rows),
            bin_count,
        )
        extent = (-0.5, len(times) - 0.5, len(rows), 0)
        image = axes.imshow(
            binned, "RdBu_r", vmin=-1, vmax=1, aspect="auto", interpolation="nearest", extent=extent
        )
        sizes = np.bincount(kinds[rows])
        present, ends = np.flatnonzero(sizes), np.cumsum(sizes)
        axes.hlines(ends[present[:-1]], *extent[:2], color="black", linewidth=0.8)
        axes.set_yticks(
            (ends - sizes / 2)[present], [f"{KINDS[k]} ({sizes[k]:,})" for k in present], fontsize=8
        )
        tick_indices = np.unique(times, return_index=True)[1]
        tick_indices = tick_indices[:: -(-len(tick_indices) // 15)]
        axes.set_xticks(
            tick_indices, [f"{time:g}" for time in times[tick_indices]], fontsize=7, rotation=90
        )
        axes.set(xlabel="Time", title=truncate_label(name, 30), facecolor=MISSING_VALUE_COLOR)
        axes.tick_params(length=0)
    figure.colorbar(
        image, ax=list(panels), shrink=0.25, extend="both", label="Steps from the midpoint"
    )


def draw_fits(tables: Tables, figure: "Figure") -> None:
    """The values and the fitted steps of the rows in `show` or, by default, of the best row of each
    of the largest clusters. A transition lies somewhere along its sloping line."""
    row_indices, courses = _select_rows(tables), _split_by_condition(tables)[:_MAX_CONDITIONS]
    if not row_indices:
        return
    colors = get_condition_colors(tables.data.columns)
    panel_columns = min(len(row_indices), 4)
    panel_rows = -(-len(row_indices) // panel_columns)
    figure.set_size_inches(max(2 * panel_columns, 4), 1.7 * panel_rows + 0.6)
    figure.set_layout_engine("constrained")
    for panel, row in enumerate(row_indices):
        axes = figure.add_subplot(panel_rows, panel_columns, panel + 1)
        for condition, steps, values, times in courses:
            color = colors.get(condition, CLUSTER_COLORS[0])
            axes.plot(
                times,
                values[row],
                ".",
                color=color,
                markersize=5,
                label=condition[:24] if not panel else None,
            )
            _draw_fit(axes, steps.iloc[row], times, values[row], color)
        min_q = min(steps["q"].iloc[row] for _, steps, _, _ in courses)
        axes.set_title(f"{tables.data.rows.display_names[row][:16]}, q = {min_q:.1g}", fontsize=8)
        axes.tick_params(labelsize=7)
    figure.supxlabel("Time", fontsize=9)
    if len(courses) > 1:
        figure.legend(loc="outside upper center", ncols=3, frameon=False, fontsize=8)


def _select_rows(tables: Tables) -> list[int]:
    if "shown" in tables:
        return tables["shown"]["position"].tolist()
    largest, steps = (
        tables["groups"].nlargest(_DEFAULT_PANEL_COUNT, "size")["cluster"],
        tables["steps"],
    )
    best = steps[steps["cluster"].isin(largest)].groupby("cluster")["p"].idxmin()
    return [int(index) % tables.data.shape[0] for index in best]


def _draw_fit(
    axes: "Axes", fit: "pd.Series[Any]", times: Floats, values: Floats, color: str
) -> None:
    if np.isnan(values).all():
        return
    if fit["kind"] == "none":
        axes.plot(times[[0, -1]], [np.nanmean(values)] * 2, ":", color=color, linewidth=1)
        return
    mean_before, mean_after = fit["level_before"], fit["level_after"]
    corners = [
        (times[0], mean_before),
        (fit["time_before"], mean_before),
        (fit["time"], mean_after),
    ]
    if not np.isnan(fit["second_time"]):
        corners += [(fit["second_time_before"], mean_after), (fit["second_time"], mean_before)]
    axes.plot(*np.transpose([*corners, (times[-1], corners[-1][1])]), color=color, linewidth=1.2)
