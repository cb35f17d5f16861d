"""Plot one heat map per layer."""

from typing import TYPE_CHECKING

import numpy as np

from genekin.plugin import MISSING_VALUE_COLOR, Tables, format_count, select_evenly_spaced

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_PANELS, _MAX_PANEL_ROWS = 12, 300


def draw_layers(tables: Tables, figure: "Figure") -> None:
    """Each layer's genes in all samples, minus the background. The layer's samples are left of the
    line. Up to 12 layers are shown, with up to 300 evenly spaced genes each."""
    data, layers = tables.data, tables.fit.layers[:_MAX_PANELS]
    if not layers:
        return
    values = data.orient_by_gene(data.values)
    members = [list(layer)[:: 1 if data.axis == "genes" else -1] for layer in layers]
    is_observed = ~np.isnan(values)
    for axis, noun in enumerate(("gene", "sample")):
        effects = np.zeros(values.shape[axis])
        effects[is_observed.any(axis=1 - axis)] = tables[f"{noun}_effects"]["effect"]
        values = values - np.expand_dims(effects, 1 - axis)
    values = values - tables.fit.details["grand_mean"]
    member_values = np.concatenate([values[np.ix_(*indices)].ravel() for indices in members])
    colour_limit = np.nanpercentile(np.abs(member_values), 95)
    order = (data.columns if data.axis == "genes" else data.rows).compute_design_order()
    panel_columns = min(len(layers), 3 if len(layers) in (5, 6, 9) else 4)
    panel_rows = -(-len(layers) // panel_columns)
    width, height = 1.9 * panel_columns + 0.9, 1.9 * panel_rows + 0.1
    figure.set_size_inches(width, height)
    figure.subplots_adjust(0.1 / width, 0.1 / height, 1 - 0.9 / width, 1 - 0.25 / height, 0.08, 0.2)
    for number, (genes, samples) in enumerate(members, 1):
        submatrix = np.nan_to_num(values[np.ix_(genes, samples)])
        # Sort along the layer's leading direction, to separate a factor's two signs.
        pattern = submatrix[np.abs(submatrix).sum(axis=1).argmax()] @ submatrix.T @ submatrix
        pattern *= np.sign(pattern.sum()) or 1
        rows = select_evenly_spaced(genes[np.argsort(-submatrix @ pattern)], _MAX_PANEL_ROWS)
        columns = np.append(samples[np.argsort(-pattern)], order[~np.isin(order, samples)])
        axes = figure.add_subplot(
            panel_rows, panel_columns, number, xticks=[], yticks=[], frame_on=False
        )
        image = axes.imshow(
            values[np.ix_(rows, columns)],
            "RdBu_r",
            vmin=-colour_limit,
            vmax=colour_limit,
            aspect="auto",
            interpolation="nearest",
        )
        image.cmap = image.cmap.with_extremes(bad=MISSING_VALUE_COLOR)
        axes.axvline(len(samples) - 0.5, color="black", linewidth=1)
        title = (
            f"{number}: {format_count(len(genes), 'gene')}, {format_count(len(samples), 'sample')}"
        )
        axes.set_title(title, fontsize=8, pad=3)
    colourbar_axes = figure.add_axes(
        (1 - 0.75 / width, 1 - 1.6 / height, 0.13 / width, 1.3 / height)
    )
    figure.colorbar(image, colourbar_axes, extend="both").ax.tick_params(labelsize=7)
