"""Draws the contingency table of the clusters of two analyses."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from genekin.contract.palette import truncate_label

_MAX_CLUSTERS = 25

CAPTION = (
    "The number of rows common to each pair of clusters, colored by their Jaccard index. "
    f"Cluster 0 is the unassigned rows. Up to {_MAX_CLUSTERS} of the largest clusters are shown."
)


def draw_overlaps(overlaps: pd.DataFrame, first: str, second: str, figure: Figure) -> None:
    sizes = (overlaps.groupby(column)["rows"].sum() for column in ("first", "second"))
    y_clusters, x_clusters = (
        cluster_sizes.nlargest(_MAX_CLUSTERS).index.sort_values() for cluster_sizes in sizes
    )
    row_counts, jaccard = (
        overlaps.pivot(index="first", columns="second", values=name)
        .loc[y_clusters, x_clusters]
        .fillna(0)
        .to_numpy()
        for name in ("rows", "jaccard")
    )
    width, height = 1.6 + max(0.3 * len(x_clusters), 1.6), 0.7 + max(0.24 * len(y_clusters), 1.5)
    figure.set_size_inches(width, height)
    bounds = 0.6 / width, 0.55 / height, 1 - 1.6 / width, 1 - 0.7 / height
    axes = figure.add_axes(
        bounds, frame_on=False, xlabel=truncate_label(second), ylabel=truncate_label(first)
    )
    image = axes.imshow(jaccard, "Blues", vmin=0, vmax=1, aspect="auto")
    for y, x in np.argwhere(row_counts):
        color = "white" if jaccard[y, x] > 0.5 else "black"
        axes.text(x, y, f"{row_counts[y, x]:.0f}", ha="center", va="center", size=6.5, color=color)
    axes.set_xticks(range(len(x_clusters)), x_clusters)
    axes.set_yticks(range(len(y_clusters)), y_clusters)
    axes.tick_params(length=0, labelsize=7)
    colorbar_axes = figure.add_axes(
        (1 - 0.85 / width, 1 - 1.45 / height, 0.11 / width, 1.3 / height)
    )
    figure.colorbar(image, colorbar_axes, label="Jaccard index").ax.tick_params(labelsize=7)
