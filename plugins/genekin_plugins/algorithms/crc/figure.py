"""Plot the dendrogram of the clusters beside their profiles."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from genekin import kernel

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_TICK_LABELS = 60


def draw_dendrogram(tables: Mapping[str, pd.DataFrame], figure: "Figure") -> None:
    """The clusters' mean profiles, with inverted and shifted members aligned. The tree first merges
    the two clusters with the smallest loss of likelihood."""
    merges, sizes = tables["dendrogram"], tables["clusters"]["size"].to_numpy()
    profiles = tables["aligned"].pivot(index="cluster", columns="position", values="value")
    k, children = len(sizes), merges[["left", "right"]].to_numpy() - 1
    order = kernel.get_leaf_order(np.hstack([children, np.zeros((k - 1, 2))]))
    height = np.clip(1.4 + 0.25 * k, 2.4, 8)
    figure.set_size_inches(7, height)
    bottom, axes_height = 0.5 / height, 1 - 0.6 / height

    tree_axes = figure.add_axes((0.03, bottom, 0.3, axes_height), ylim=(k - 0.5, -0.5), yticks=[])
    positions, heights = list(np.argsort(order)), np.append(np.zeros(k), merges["height"])
    for node, (a, b) in enumerate(children, k):
        x, y = heights[[a, node, node, b]], [positions[a], positions[a], positions[b], positions[b]]
        tree_axes.plot(x, y, color="#444444", linewidth=0.8)
        positions.append((positions[a] + positions[b]) / 2)
    tree_axes.set(xlim=(1.05 * heights.max() or 1, 0), xlabel="Log likelihood ratio")
    tree_axes.xaxis.get_major_locator().set_params(nbins=3)  # type: ignore[call-arg]
    tree_axes.spines["left"].set_visible(False)

    profile_axes = figure.add_axes(
        (0.34, bottom, 0.42, axes_height), xticks=[], yticks=[], frame_on=False
    )
    colour_limit = np.fmax.reduce(np.abs(profiles.to_numpy()), axis=None, initial=1)
    image = profile_axes.imshow(
        profiles.to_numpy()[order],
        "RdBu_r",
        vmin=-colour_limit,
        vmax=colour_limit,
        aspect="auto",
        interpolation="nearest",
    )
    profile_axes.set_xlabel("Columns, in order")
    if k <= _MAX_TICK_LABELS:
        profile_axes.set_yticks(range(k), [f"{c + 1} ({sizes[c]:,})" for c in order], fontsize=7)
        profile_axes.tick_params(length=0, labelleft=False, labelright=True)
    colourbar_axes = figure.add_axes((0.89, 1 - 1.5 / height, 0.018, 1.4 / height))
    figure.colorbar(image, colourbar_axes, label="SDs from the mean").ax.tick_params(labelsize=7)
