"""Aligns one batch of cells to the reference, which is the set of cells aligned so far."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from genekin.plugin import Floats, IntArray, select_evenly_spaced
from genekin_plugins.transforms.align_batches.matching import MAX_MARKER_LOSS, match_clusters
from genekin_plugins.transforms.align_batches.outlier_genes import (
    MAX_OUTLIER_SCORE,
    compute_outlier_score,
)
from genekin_plugins.transforms.align_batches.profiles import (
    GeneMeans,
    ProfileSource,
    compute_fourth_cumulant,
    sum_marker_losses,
)
from genekin_plugins.transforms.align_batches.shift import (
    MIN_CELL_COUNT,
    estimate_shift,
    find_nearest,
)

_MAX_FITTED_CELLS = 3000
_NEIGHBOR_COUNT = 15
# A 20-fold change in 0.3% of the genes has this cumulant. Most distinct cell types have 1 to 10.
_MAX_BATCH_CUMULANT = 0.25
# Above this, two groups can also be related types.
_MAX_CLEAR_MARKER_LOSS = MAX_MARKER_LOSS / 2

AlignmentStatus = Literal["aligned", "disjoint", "ambiguous"]


@dataclass(frozen=True)
class CellSample:
    """Indices of cells. Clusters and parts of under `MIN_CELL_COUNT` cells are omitted."""

    cells: IntArray
    clusters: list[IntArray]
    parts: list[IntArray]
    """The clusters or, if there is only one, the parts of its continuum."""


@dataclass(frozen=True)
class Aligner:
    points: Floats
    """Cells x components. `align_batch` shifts them in place."""
    log_depths: Floats
    source: ProfileSource
    assume_shared_type: bool

    def sample_cells(self, cells: IntArray) -> CellSample:
        """Return cells evenly spaced in the first dimension, clustered by `communities`."""
        # The algorithms import the transforms, so these imports cannot be at the top.
        from genekin_plugins.algorithms.communities.partitions import find_communities
        from genekin_plugins.algorithms.mcmc import centre_columns, scale_to_unit_rms

        cells = select_evenly_spaced(cells[np.argsort(self.points[cells, 0])], _MAX_FITTED_CELLS)
        if not np.ptp(self.points[cells], axis=0).any():
            return CellSample(cells, [cells], [cells])
        points = scale_to_unit_rms(centre_columns(self.points[cells]))[0]
        communities = find_communities(points, self.log_depths[cells], _NEIGHBOR_COUNT, seed=0)
        clusters, parts = (
            list(_group_cells(cells, cut[communities.labels]).values()) or [cells]
            for cut in (communities.clusters, communities.default_cut)
        )
        return CellSample(cells, clusters, parts)

    def align_batch(
        self, cells: IntArray, sample: CellSample, reference: CellSample
    ) -> AlignmentStatus:
        """Shift `cells`, which `sample` represents, if they share a type with `reference`."""
        points, (pairs, is_confirmed) = self.points, self._match_clusters(sample, reference)
        if pairs and not is_confirmed:
            return "ambiguous"
        if pairs:
            matched_cells, matched_reference = map(np.concatenate, zip(*pairs, strict=True))
            points[cells] += estimate_shift(points[matched_cells], points[matched_reference])
            # A valley in the density surrounds each cluster, so unequal shifts cut no population.
            shifts = np.zeros((len(sample.cells), points.shape[1]))
            for cluster, reference_cluster in pairs:
                shift = estimate_shift(points[cluster], points[reference_cluster])
                shifts[np.isin(sample.cells, cluster)] = shift
            points[cells] += shifts[find_nearest(points[cells], points[sample.cells], 1)[:, 0]]
            return "aligned"
        shift = estimate_shift(points[sample.cells], points[reference.cells])
        status = self._classify_unmatched_batch(sample, reference, shift)
        if status == "aligned":
            points[cells] += shift
        return status

    def count_shared_types(self, sample: CellSample, other: CellSample) -> int:
        """Return how many clusters, or parts of a continuum, occur in both samples."""
        if (pair_count := len(self._match_clusters(sample, other)[0])) > 1:
            return pair_count
        shift = estimate_shift(self.points[sample.cells], self.points[other.cells])
        return self._count_contained_parts(sample, other, shift) or 0

    def _match_clusters(
        self, sample: CellSample, reference: CellSample
    ) -> tuple[list[tuple[IntArray, IntArray]], bool]:
        """Return the cells of each pair of clusters that is one type, and whether that is clear."""
        clusters, offset = sample.clusters + reference.clusters, len(sample.clusters)
        if len(clusters) == 2:
            return [], False
        genes = self.source.compute_gene_means(clusters)
        pairs, losses = match_clusters(self._compute_centres(clusters), genes, offset)
        rows_by_batch = range(offset), range(offset, len(clusters))
        # Two pairs of related types can confirm each other falsely, so one pair must be clear.
        is_confirmed = len(pairs) > 2 or any(
            self._is_same_type(genes, (i, offset + j), rows_by_batch, loss)
            for (i, j), loss in zip(pairs, losses, strict=True)
        )
        return [(sample.clusters[i], reference.clusters[j]) for i, j in pairs], is_confirmed

    def _compute_centres(self, clusters: list[IntArray]) -> Floats:
        return np.array([self.points[cells].mean(axis=0) for cells in clusters])

    def _is_same_type(
        self,
        genes: GeneMeans | None,
        pair: tuple[int, int],
        rows_by_batch: Sequence[Sequence[int]],
        marker_loss: float,
    ) -> bool:
        """Return whether two groups are clearly one type, without confirmation by another pair.

        `pair` has their rows in `genes`. `rows_by_batch` has the rows that may serve as controls.
        """
        if self.assume_shared_type:
            return True
        if genes is None or marker_loss > MAX_MARKER_LOSS:
            return marker_loss <= MAX_MARKER_LOSS
        controls = [[row for row in rows if row not in pair] for rows in rows_by_batch]
        if all(controls):
            return compute_outlier_score(genes, pair, controls) <= MAX_OUTLIER_SCORE
        # The batch effect is unknown. Markers excuse on/off genes between the groups only if they
        # are the stronger of the two: unrelated cell lines share a cell cycle.
        row, other_row = pair if controls[0] else pair[::-1]
        peers = max(controls, key=len) if marker_loss <= _MAX_CLEAR_MARKER_LOSS else []
        contrasts = genes.profiles[[other_row, *peers]] - genes.profiles[row]
        between_batches, *between_types = map(compute_fourth_cumulant, contrasts)
        return between_batches <= max([_MAX_BATCH_CUMULANT, *between_types])

    def _classify_unmatched_batch(
        self, sample: CellSample, reference: CellSample, shift: Floats
    ) -> AlignmentStatus:
        if (
            self.assume_shared_type
            or self._count_contained_parts(sample, reference, shift) != 0
            or self._count_contained_parts(reference, sample, -shift) != 0
        ):
            return "aligned"
        if len(sample.clusters) + len(reference.clusters) > 2:
            return "disjoint"
        # Neither side has a contrast that defines markers, so only on/off genes can decide.
        genes = self.source.compute_gene_means([sample.cells, reference.cells])
        return "aligned" if self._is_same_type(genes, (0, 1), ([], []), 0) else "ambiguous"

    def _count_contained_parts(
        self, sample: CellSample, other: CellSample, shift: Floats
    ) -> int | None:
        """Return how many parts of `other` share their markers with the nearest cells of `sample`.

        This finds a shared type that is no cluster in `sample`, as in a small batch or a continuum.
        `None` means that `sample` has too few cells to tell.
        """
        if len(other.parts) == 1:
            return 0
        labels = np.repeat(range(len(other.parts)), [len(part) for part in other.parts])
        candidates = self.points[np.concatenate(other.parts)]
        groups: list[tuple[int, IntArray]] = []
        for cells in sample.clusters:
            nearest = find_nearest(self.points[cells] + shift, candidates, 1)[:, 0]
            groups += _group_cells(cells, labels[nearest]).items()
        if not groups:
            return None
        clusters, offset = other.parts + [cells for _, cells in groups], len(other.parts)
        genes = self.source.compute_gene_means(clusters)
        profiles = self._compute_centres(clusters) if genes is None else genes.profiles
        losses = sum_marker_losses(*np.split(profiles, [offset])) / (offset - 1)
        # A difference between two types recurs in all their parts, so parts are no controls.
        is_continuum = len(other.clusters) == 1
        rows_by_batch = range(offset), [] if is_continuum else range(offset, len(clusters))
        contained_parts = {
            label
            for index, (label, _) in enumerate(groups)
            if self._is_same_type(
                genes, (label, offset + index), rows_by_batch, losses[label, index]
            )
        }
        # Any type resembles one end of a continuum more than the other.
        return 0 if is_continuum and len(contained_parts) == 1 else len(contained_parts)


def _group_cells(cells: IntArray, labels: IntArray) -> dict[int, IntArray]:
    """Return the cells of each label that has at least `MIN_CELL_COUNT`."""
    common_labels = np.flatnonzero(np.bincount(labels) >= MIN_CELL_COUNT).tolist()
    return {label: cells[labels == label] for label in common_labels}
