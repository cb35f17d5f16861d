"""The normalized logs on which samples are compared, bounded in size."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from genekin import kernel
from genekin.data.dataset import Dataset
from genekin.data.scale import LINEAR_SCALES, Scale
from genekin.inputs.normalization_choice import compute_normalized_logs
from genekin.runtime import parallel
from genekin.runtime.arrays import Floats, IntArray, select_evenly_spaced

# The gene count is reduced towards the minimum to stay within the value count.
_MAX_VALUE_COUNT, _MIN_GENE_COUNT, _MAX_GENE_COUNT = 1_500_000, 400, 20_000
_MIN_MEAN_COUNT = 10
_MAX_REFERENCE_COUNT, _BLOCK_SIZE = 1000, 1000


class Neighbors(NamedTuple):
    """For each queried sample, its nearest candidate and its distances."""

    indices: IntArray
    distances: Floats
    """The mean absolute difference from the nearest candidate; NaN if there is none."""
    far_distances: Floats
    """The upper quartile, over all candidates, of the root mean square difference."""


@dataclass(frozen=True, eq=False)
class SampleLogs:
    """Normalized logs of the expressed genes, with samples in rows."""

    values: Floats
    """Less each gene's mean. NaN is a missing value."""
    gene_means: Floats
    ranks: IntArray
    """Each sample's rank by id, so that no subset depends on the order of the columns."""

    def select_references(
        self, samples: IntArray, max_count: int = _MAX_REFERENCE_COUNT
    ) -> IntArray:
        """Return at most `max_count` of `samples`, evenly spaced in the order of their ids."""
        return select_evenly_spaced(samples[np.argsort(self.ranks[samples])], max_count)

    def find_neighbors(
        self, queries: IntArray, candidates: IntArray, blocks: IntArray
    ) -> Neighbors:
        """Find each query's nearest candidate that has another code in `blocks`.

        The search is Euclidean, which is one matrix product. The reported distance is the mean
        absolute difference, to which a few responding genes add less.
        """
        candidate_values, parts = self.values[candidates], []
        for start in range(0, len(queries), _BLOCK_SIZE):
            parallel.stop_if_asked()
            rows = queries[start : start + _BLOCK_SIZE]
            distances = _compute_rms_distances(self.values[rows], candidate_values)
            distances[blocks[rows, None] == blocks[candidates]] = np.nan
            nearest = candidates[np.nan_to_num(distances, nan=np.inf).argmin(axis=1)]
            differences = np.abs(self.values[rows] - self.values[nearest])
            differences[np.isnan(distances).all(axis=1)] = np.nan
            far_distances = compute_row_quantiles(distances, [0.75])[:, 0]
            parts.append((nearest, compute_row_means(differences), far_distances))
        return Neighbors(*(np.concatenate(arrays) for arrays in zip(*parts, strict=True)))

    def correlate(self, rows: IntArray, columns: IntArray) -> Floats:
        """Return the Pearson correlations of two lists of samples; 0 for a constant sample."""
        first, second = (
            np.nan_to_num(
                kernel.normalize_rows(self.values[samples] + self.gene_means, centre=True)
            )
            for samples in (rows, columns)
        )
        correlations: Floats = (first @ second.T).clip(-1, 1)
        return correlations


def compute_row_means(values: Floats) -> Floats:
    """Return each row's mean over its observed values; NaN for a row without any."""
    is_observed = ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        means: Floats = values.sum(axis=1, where=is_observed) / is_observed.sum(axis=1)
    return means


def compute_row_quantiles(values: Floats, fractions: Sequence[float]) -> Floats:
    """Return rows x `fractions` quantiles of the observed values; NaN for a row without any."""
    last_indices = np.maximum((~np.isnan(values)).sum(axis=1) - 1, 0)
    positions, values = np.outer(last_indices, fractions), np.sort(values, axis=1)
    lower, upper = (
        np.take_along_axis(values, indices.astype(int), axis=1)
        for indices in (np.floor(positions), np.ceil(positions))
    )
    quantiles: Floats = lower + (upper - lower) * (positions % 1)
    return quantiles


def select_variable_genes(values: Floats, max_count: int) -> Floats:
    """Return the `max_count` columns of complete, centered `values` with the highest variance."""
    squares = np.einsum("ij,ij->j", values, values)
    return values[:, np.sort(np.argsort(-squares, kind="stable")[:max_count])]


def compute_principal_axes(values: Floats, max_count: int) -> tuple[Floats, Floats]:
    """Return the leading axes of complete, centered `values`, and their sums of squares."""
    is_wide = values.shape[0] < values.shape[1]
    squares, vectors = kernel.gram_eigendecomposition(values, of_rows=is_wide)
    leading = np.flatnonzero(squares > 1e-10 * abs(squares[-1]))[::-1][:max_count]
    squares, vectors = squares[leading], vectors[:, leading]
    return (values.T @ vectors / np.sqrt(squares) if is_wide else vectors), squares


def build_sample_logs(data: Dataset, scale: Scale) -> SampleLogs:
    """Normalize a bounded subset of the expressed genes of `data`, whose values have `scale`."""
    genes = _select_expressed_genes(data, scale)
    logs = compute_normalized_logs(replace(data, cells={}).take(rows=genes), scale).values
    means = np.nan_to_num(compute_row_means(logs))
    ranks = np.argsort(np.argsort(data.columns.ids, kind="stable"))
    return SampleLogs(np.ascontiguousarray((logs - means[:, None]).T), means, ranks)


def _select_expressed_genes(data: Dataset, scale: Scale) -> IntArray:
    """Return row indices in an order that depends only on the rows' values and ids."""
    values, sample_count = data.values, data.shape[1]
    means = compute_row_means(values)
    lows, highs = np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)
    order = np.argsort(data.genes, kind="stable")
    # Rounded, since the order of the columns changes the last digits of a mean.
    mantissas, exponents = np.frexp(means[order])
    order = order[np.argsort(-np.ldexp(mantissas.round(8), exponents), kind="stable")]
    order = order[highs[order] > lows[order]]
    if not len(order):
        return np.arange(min(len(values), _MIN_GENE_COUNT))
    if scale == "counts":
        is_expressed = means >= _MIN_MEAN_COUNT
    else:
        limit = max(0, np.fmin.reduce(lows)) if scale in LINEAR_SCALES else np.fmin.reduce(lows)
        is_expressed = (values > limit).sum(axis=1) > sample_count / 2
    if is_expressed[order].sum() >= _MIN_GENE_COUNT:
        order = order[is_expressed[order]]
    else:
        order = order[:_MIN_GENE_COUNT]
    max_count = np.clip(_MAX_VALUE_COUNT // sample_count, _MIN_GENE_COUNT, _MAX_GENE_COUNT)
    return select_evenly_spaced(order, int(max_count))


def _compute_rms_distances(first: Floats, second: Floats) -> Floats:
    """Return the root mean square differences over the genes that both samples have."""
    first_observed, second_observed = ~np.isnan(first), ~np.isnan(second)
    if first_observed.all() and second_observed.all():
        squares = (first**2).sum(axis=1)[:, None] + (second**2).sum(axis=1)
        counts = np.array(first.shape[1], float)
    else:
        first, second = np.nan_to_num(first), np.nan_to_num(second)
        squares = first**2 @ second_observed.T + first_observed @ second.T**2
        counts = first_observed.astype(float) @ second_observed.T
        counts[counts == 0] = np.nan
    distances: Floats = np.sqrt(np.maximum(squares - 2 * first @ second.T, 0) / counts)
    return distances
