"""Clusters random subsets of the rows, and summarizes how often pairs are co-clustered."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from genekin import kernel
from genekin.plugin import (
    Floats,
    IntArray,
    Matrix,
    check_analysis,
    distances,
    is_correlation,
    labels_by,
    run_all,
)
from genekin_plugins.algorithms.consensus.settings import ConsensusClustering
from genekin_plugins.algorithms.kmeans import KMeans

MAX_MATRIX_ROWS = 2000
"""The most rows for which a matrix of all pairs is built."""
_MAX_CONCURRENT_KMEANS_ROWS = 20_000
# A pair is ambiguous if its consensus is in this interval (Senbabaoglu et al. 2014).
AMBIGUOUS_INTERVAL = 0.1, 0.9


@dataclass(frozen=True)
class Resampler:
    """The settings of a consensus clustering, resolved once for the data and all references."""

    settings: ConsensusClustering
    ks: Sequence[int]
    analysis: dict[str, Any]
    kmeans: KMeans | None
    """The settings of k-means, if each resample can be fitted from the distances alone."""

    @classmethod
    def create(cls, settings: ConsensusClustering, ks: Sequence[int]) -> Self:
        analysis = settings.describe_analysis(ks)
        inner = check_analysis(analysis).settings
        needs_only_distances = (
            isinstance(inner, KMeans)
            and (inner.init, inner.centres) == ("kmeans++", None)
            and settings.column_fraction == 1
        )
        return cls(settings, ks, analysis, inner if needs_only_distances else None)  # type: ignore[arg-type]

    def cluster_resamples(self, data: Matrix, seed: int) -> IntArray:
        """Return labels as ks x resamples x rows, with -1 for a row outside the resample."""
        if self.kmeans and len(data.values) <= MAX_MATRIX_ROWS and not np.isnan(data.values).any():
            return self.cluster_distances(compute_squared_distances(data, self.kmeans.metric), seed)
        rng, settings = np.random.default_rng(seed), self.settings
        row_subsets = self._draw_subsets(len(data.values), settings.row_fraction, rng)
        column_subsets = None
        if settings.column_fraction < 1:
            column_subsets = sort_columns(data)[
                self._draw_subsets(data.shape[1], settings.column_fraction, rng)
            ]
        labels = np.full((len(self.ks), settings.resamples, len(data.values)), -1, np.int32)

        def cluster_resample(index: int) -> None:
            rows = row_subsets[index]
            columns = None if column_subsets is None else np.sort(column_subsets[index])
            fits = labels_by(data.take(rows, columns), self.analysis, seed + index)
            for k_index, k in enumerate(self.ks):
                fit = fits.get(k) if self.analysis["k"] else next(iter(fits.values()))
                if fit is not None:
                    labels[k_index, index, rows] = _separate_unassigned_rows(fit)

        # A large fit uses all threads itself and, except for k-means, may store all distances.
        max_rows = _MAX_CONCURRENT_KMEANS_ROWS if self.kmeans else MAX_MATRIX_ROWS
        max_tasks = 1 if len(data.values) > max_rows else settings.resamples
        run_all(cluster_resample, range(settings.resamples), "resamples", most=max_tasks)
        return labels

    def cluster_distances(self, squared_distances: Floats, seed: int) -> IntArray:
        """Return the same as `cluster_resamples`, by k-means on a matrix of squared distances."""
        assert self.kmeans is not None
        rng = np.random.default_rng(seed)
        subsets = self._draw_subsets(len(squared_distances), self.settings.row_fraction, rng)
        labels = kernel.fit_kmeans_subsets(
            squared_distances / (squared_distances.max() or 1),
            subsets,
            self.ks,
            seed,
            starts=self.kmeans.starts,
            max_iterations=self.kmeans.max_iterations,
        )
        return labels.swapaxes(0, 1)

    def _draw_subsets(self, count: int, fraction: float, rng: np.random.Generator) -> IntArray:
        indices = np.tile(np.arange(count, dtype=np.int32), (self.settings.resamples, 1))
        return rng.permuted(indices, axis=1)[:, : get_subset_size(count, fraction)]


def get_subset_size(count: int, fraction: float) -> int:
    return max(math.floor(count * fraction + 1e-9), min(count, 2))


def sort_columns(data: Matrix) -> IntArray:
    """Return the column indices in an order that ignores their input order."""
    return kernel.compute_canonical_order(
        (data.values * np.linspace(1, 2, len(data.values))[:, None]).T
    )


def _separate_unassigned_rows(labels: IntArray) -> IntArray:
    """Give each row in no cluster a label of its own, so that it is co-clustered with none."""
    distinct = np.where(labels < 0, labels.max() + 1 + np.arange(len(labels)), labels)
    return np.unique(distinct, return_inverse=True)[1]


def compute_squared_distances(data: Matrix, metric: str) -> Floats:
    """Return a square matrix. 1 - r is half the squared distance of unit rows, and stays as is."""
    square = distances(data, metric).with_undefined_as_largest().to_square()
    return square if is_correlation(metric) else square**2


def compute_pac(consensus: Floats) -> float:
    """Return the proportion of ambiguously clustered pairs, from a square consensus matrix."""
    low, high = AMBIGUOUS_INTERVAL
    ambiguous_count = np.count_nonzero(consensus > low) - np.count_nonzero(consensus > high)
    return ambiguous_count / (consensus.size - len(consensus))


def compute_dispersion(consensus: Floats, squared_distances: Floats) -> float:
    """Return the consensus-weighted mean squared distance, relative to that of all pairs.

    For a consensus matrix of 0 and 1 it is the fraction of the sum of squares within clusters.
    """
    weighted_sums = np.einsum("ij,ij->i", consensus, squared_distances)
    within = np.mean(weighted_sums / consensus.sum(axis=1))
    return float(within / (squared_distances.mean() or 1))
