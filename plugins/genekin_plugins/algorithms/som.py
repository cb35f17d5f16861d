"""Train a self-organizing map, in which neighboring clusters have similar profiles."""

import math
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Literal

import numpy as np
import pandas as pd
from pydantic import BeforeValidator, Field, PositiveInt

from genekin import kernel
from genekin.plugin import Algorithm, Fit, Floats, Matrix, NoFit, Settings
from genekin_plugins.algorithms.kmeans import CentreMetric, assign_to_nearest, transform_rows

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# An epoch compares every node with every other.
_MAX_NODES = 2500


def _parse_grid(raw_grid: object) -> object:
    """Parse a grid written as `6x5` or `[6, 5]`."""
    dimensions = (
        re.split(r"(?i)\s*[x\u00d7*,]\s*", raw_grid.strip())
        if isinstance(raw_grid, str)
        else raw_grid
    )
    if not isinstance(dimensions, list | tuple) or len(dimensions) != 2:
        raise ValueError(
            f"expected the rows and columns of the grid, such as 6x5, not {raw_grid!r}"
        )
    return dimensions


class Som(Settings):
    grid: (
        Annotated[tuple[PositiveInt, PositiveInt], BeforeValidator(_parse_grid, str | list[int])]
        | None
    ) = None
    """Instead of k: the grid's rows and columns, such as `6x5`. With k, the grid of k nodes that is
    closest to square is used."""
    metric: CentreMetric = "euclidean"
    """With a correlation, the rows are scaled to length 1 first."""
    training: Literal["batch", "online"] = "batch"
    """`batch` updates from all rows at once; `online` from one row per step (Tamayo et al.
    1999)."""
    neighbourhood: Literal["gaussian", "bubble"] = "gaussian"
    """A row's weight on other nodes decays with grid distance (`gaussian`), or is constant up to
    the radius (`bubble`)."""
    radius: float | None = Field(None, ge=0, le=1e6)
    """The initial radius, in nodes; by default half the grid's longer side. It decreases linearly
    to 0."""
    epochs: int = Field(50, ge=1, le=100_000)
    """The number of epochs of batch training."""
    steps: int = Field(50_000, ge=1, le=10_000_000)
    """The number of steps of online training."""
    rate: float = Field(0.02, gt=0, le=1)
    """The learning rate of online training: at step t of T it is rate x T / (T + 100 t)."""


def fit(data: Matrix, settings: Som, k: int | None, rng: np.random.Generator) -> Fit | NoFit:
    grid = settings.grid or _choose_grid(k or 1)
    node_count, rows = math.prod(grid), transform_rows(data.values, settings.metric)
    if node_count > min(len(rows), _MAX_NODES):
        limit = f"the {len(rows):,} rows" if node_count > len(rows) else f"{_MAX_NODES:,}"
        return NoFit(f"a map of {node_count:,} nodes has more than {limit}. Use a smaller grid.")
    initial_prototypes = rows[rng.choice(len(rows), node_count, replace=False)]
    iteration_count = settings.epochs if settings.training == "batch" else settings.steps
    # The radii are generated in reverse, so that even a single epoch has the radius 0.
    radius = max(grid) / 2 if settings.radius is None else settings.radius
    radii, online = np.linspace(0, radius, iteration_count)[::-1], None
    if settings.training == "online":
        rates = settings.rate / (1 + 100 * np.arange(iteration_count) / iteration_count)
        online = rng.integers(len(rows), size=iteration_count), rates
    is_gaussian = settings.neighbourhood == "gaussian"
    labels, prototypes = kernel.train_map(
        rows, initial_prototypes, grid, radii, gaussian=is_gaussian, online=online
    )

    sizes, (grid_rows, grid_columns) = (
        np.bincount(labels, minlength=node_count),
        np.divmod(range(node_count), grid[1]),
    )
    node_columns = {
        "cluster": range(node_count),
        "grid_row": grid_rows + 1,
        "grid_column": grid_columns + 1,
    }
    order = data.columns.compute_design_order()
    prototype_columns = {
        "cluster": np.repeat(range(node_count), data.shape[1]),
        "column": np.tile(data.columns.ids[order], node_count),
        "value": prototypes[:, order].ravel(),
    }
    empty_warning = f"{np.sum(sizes == 0)} of the {node_count} nodes of the map are empty"
    return Fit(
        labels,
        k=node_count,
        ordered=True,
        parameters={"centres": prototypes},
        cluster_axes={"centres": 1},
        scores={"quantisation_error": _compute_mean_distance(rows, prototypes[labels])},
        details={"grid": list(grid)},
        tables={
            "nodes": pd.DataFrame(node_columns | {"size": sizes}),
            "prototypes": pd.DataFrame(prototype_columns),
        },
        notes=[] if sizes.all() else [empty_warning],
    )


def _choose_grid(k: int) -> tuple[int, int]:
    row_count = max(divisor for divisor in range(1, math.isqrt(k) + 1) if k % divisor == 0)
    return row_count, k // row_count


def _compute_mean_distance(rows: Floats, prototypes: Floats) -> float:
    """Return the mean Euclidean distance, rescaled for missing values; overwrite `prototypes`."""
    differences = np.subtract(rows, prototypes, out=prototypes)
    squares = np.einsum("ij,ij->i", differences, differences)
    is_incomplete = np.isnan(squares)
    squares[is_incomplete] = np.nanmean(differences[is_incomplete] ** 2, axis=1) * rows.shape[1]
    return float(np.sqrt(squares).mean())


def draw_map(tables: Mapping[str, pd.DataFrame], figure: "Figure") -> None:
    """Each node's prototype, at its grid position. All panels have the same scale."""
    nodes = tables["nodes"]
    row_count, column_count = int(nodes["grid_row"].max()), int(nodes["grid_column"].max())
    curves = tables["prototypes"]["value"].to_numpy().reshape(len(nodes), -1)
    curves = curves[:, :: curves.shape[1] // 200 + 1]
    heights = (curves - curves.min()) / (np.ptp(curves) or 1)
    panel_size = min(1.3, 8 / max(row_count, column_count))
    figure.set_size_inches(1.25 * panel_size * column_count, panel_size * row_count)
    axes = figure.add_axes((0.005, 0.005, 0.99, 0.99), xlim=(0, column_count), ylim=(row_count, 0))
    axes.set_axis_off()
    axes.hlines(range(row_count + 1), 0, column_count, "#DDDDDD", clip_on=False)
    axes.vlines(range(column_count + 1), 0, row_count, "#DDDDDD", clip_on=False)
    for node, (size, curve) in enumerate(zip(nodes["size"], heights, strict=True)):
        top, left = divmod(node, column_count)
        x = left + np.linspace(0.06, 0.94, len(curve))
        axes.plot(x, top + 0.95 - 0.72 * curve, color="#0072B2" if size else "#BBBBBB", linewidth=1)
        if panel_size > 0.6:
            axes.text(left + 0.05, top + 0.05, f"{node + 1}: n = {size:,}", va="top", fontsize=7)


PLUGIN = Algorithm(
    "som",
    fit,
    Som,
    instead_of_k="grid",
    missing=True,
    predict=lambda data, settings, fitted: assign_to_nearest(data.values, settings.metric, fitted),
    figures={"map": draw_map},
    sort_rows=True,
    title="a self-organizing map",
    summary="A self-organizing map, whose neighboring clusters have similar profiles.",
    cite=["Kohonen 1990, Proceedings of the IEEE 78:1464", "Tamayo et al. 1999, PNAS 96:2907"],
)
