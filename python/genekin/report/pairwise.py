"""Draws the posterior co-clustering probabilities of a sampler's rows."""

import numpy as np
from matplotlib.figure import Figure

from genekin import kernel
from genekin.clustering.ordering import compute_row_order
from genekin.clustering.result import Result, get_fit, get_fitted_analysis
from genekin.contract.figure_options import get_figure_option
from genekin.report.annotation_tracks import draw_clusters
from genekin.runtime.arrays import select_evenly_spaced

_SIZE = 6.4, 5.4
_MAX_ROWS = 600


def build_caption(result: Result) -> str:
    subset = f" {_MAX_ROWS} evenly spaced {result.axis} are shown."
    return (
        f"The probability that two {result.axis} co-cluster, in the heat map's order. "
        "A pale block, or color outside the blocks, indicates uncertain assignments."
    ) + (subset if get_fitted_analysis(result).matrix.shape[0] > _MAX_ROWS else "")


def draw_figure(result: Result, figure: Figure) -> None:
    fit, rows = get_fit(result), compute_row_order(result)
    if clusters := get_figure_option("clusters"):
        rows = np.concatenate([rows[fit.labels[rows] == number - 1] for number in clusters])
    rows = select_evenly_spaced(rows, _MAX_ROWS)
    assert fit.posterior is not None
    figure.set_size_inches(_SIZE)
    image = figure.add_axes((0.07, 0.02, 0.76, 0.9), xticks=[], yticks=[], frame_on=False)
    probabilities = kernel.Draws(fit.posterior).pairwise(rows)
    mappable = image.imshow(
        probabilities,
        get_figure_option("colormap", "Blues"),
        vmin=0,
        vmax=1,
        aspect="auto",
        interpolation="nearest",
    )
    figure.colorbar(mappable, figure.add_axes((0.86, 0.52, 0.025, 0.4)), label="Probability")
    labels, (width, height) = fit.labels[rows] + 1, get_figure_option("size", _SIZE)
    draw_clusters(figure.add_axes((0.022, 0.02, 0.04, 0.9)), labels, 0.9 * height)
    draw_clusters(figure.add_axes((0.07, 0.93, 0.76, 0.047)), labels, 0.76 * width, horizontal=True)
