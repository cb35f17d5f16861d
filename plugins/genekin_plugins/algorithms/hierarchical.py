"""Build an agglomerative tree, and cut it at each k or at a height."""

from collections.abc import Sequence
from typing import Literal, Self

from pydantic import model_validator

from genekin import kernel
from genekin.plugin import Algorithm, Fit, Floats, Matrix, distances
from genekin_plugins.algorithms.trees import TreeSettings, cut_tree, estimate_memory, finalize_fits


class Hierarchical(TreeSettings):
    linkage: kernel.Linkage = "average"
    """The distance between two clusters. `average` is UPGMA, and `ward` is R's ward.D2. On a
    correlation, `centroid` is that of the clusters' mean profiles, as in Cluster 3.0."""
    non_euclidean: bool = False
    """Applies the Euclidean formula of centroid, median or Ward linkage to any metric."""

    @model_validator(mode="after")
    def _check_linkage(self) -> Self:
        kernel.check_linkage(self.linkage, self.metric, non_euclidean=self.non_euclidean)
        return self

    @property
    def resolved_linkage(self) -> kernel.Linkage | Literal["eisen"]:
        return kernel.check_linkage(self.linkage, self.metric, non_euclidean=self.non_euclidean)

    def build_tree(self, row_distances: kernel.Distances) -> Floats:
        return row_distances.build_linkage(self.resolved_linkage)

    def stores_distances(self, rows: Floats) -> bool:
        return kernel.requires_distance_matrix(rows, self.metric, self.resolved_linkage)


def fit(data: Matrix, settings: Hierarchical, ks: Sequence[int | None], _: object) -> list[Fit]:
    row_distances = distances(data, settings.metric)
    return cut_tree(settings.build_tree(row_distances), row_distances, settings, ks)


PLUGIN = Algorithm(
    "hierarchical",
    fit,
    Hierarchical,
    instead_of_k="height",
    every_k=True,
    missing=True,
    weighted=True,
    memory=lambda data, settings, _: estimate_memory(data, settings, settings.stores_distances),
    finish=lambda data, settings, fits: finalize_fits(data, settings, fits, settings.build_tree),
    sort_rows=True,
    title="agglomerative hierarchical clustering",
    summary="An agglomerative tree with any of seven linkages, cut by k or by height.",
    cite=["Lance and Williams 1967, Computer Journal 9:373", "Müllner 2011, arXiv:1109.2378"],
)
