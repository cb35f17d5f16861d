"""Build a divisive tree, and cut it at each k or at a height."""

from collections.abc import Sequence
from dataclasses import replace

from genekin.kernel import Distances
from genekin.plugin import Algorithm, Fit, Floats, Matrix, distances
from genekin_plugins.algorithms.trees import TreeSettings, cut_tree, estimate_memory, finalize_fits


def fit(data: Matrix, settings: TreeSettings, ks: Sequence[int | None], _: object) -> list[Fit]:
    row_distances = distances(data, settings.metric)
    tree = row_distances.build_divisive_tree()
    details = {"divisive_coefficient": _compute_divisive_coefficient(tree)}
    return [replace(cut, details=details) for cut in cut_tree(tree, row_distances, settings, ks)]


def _compute_divisive_coefficient(tree: Floats) -> float:
    """Return the mean over rows of 1 - (diameter of its last cluster) / (diameter of all rows)."""
    if not len(tree) or tree[-1, 2] == 0:
        return 0.0
    leaf_counts = (tree[:, :2] <= len(tree)).sum(axis=1)
    return float(1 - leaf_counts @ tree[:, 2] / (leaf_counts.sum() * tree[-1, 2]))


PLUGIN = Algorithm(
    "diana",
    fit,
    TreeSettings,
    instead_of_k="height",
    every_k=True,
    missing=True,
    weighted=True,
    memory=lambda data, settings, _: estimate_memory(data, settings, lambda _: True),
    finish=lambda data, settings, fits: finalize_fits(
        data, settings, fits, Distances.build_divisive_tree
    ),
    sort_rows=True,
    title="divisive hierarchical clustering (DIANA)",
    summary="A divisive tree, which splits the cluster of largest diameter first.",
    cite=["Kaufman and Rousseeuw 1990, Finding Groups in Data, chapter 6"],
)
