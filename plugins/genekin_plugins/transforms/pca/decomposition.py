"""Exact principal components of a matrix of observations x features, dense or sparse."""

from typing import NamedTuple

import numpy as np

from genekin import kernel
from genekin.plugin import (
    Floats,
    InputError,
    Need,
    SparseValues,
    cached_property,
    require_memory,
    run_all,
)

# With more rows, the Gram matrix is applied as two products and never formed.
_MAX_GRAM_SIZE = 5000
_GRAM_PARTITION_COUNT, _MIN_PARTITION_SIZE = 4, 1000
# An eigenvalue of a Gram matrix below this fraction of the largest is rounding error.
_RANK_TOLERANCE = 1e-12
_MEMORY_REMEDY = "Lower `components`, or put `filter: {top_overdispersed: 2000}` first."


class Decomposition(NamedTuple):
    means: Floats
    scales: Floats
    loadings: Floats
    variances: Floats
    total_variance: float


def decompose_matrix(
    values: Floats | SparseValues, component_count: int, *, scale: bool
) -> Decomposition:
    """Return at most `component_count` components, without those of zero variance."""
    observation_count, feature_count = values.shape
    component_count = min(component_count, observation_count - 1, feature_count)
    is_sparse = isinstance(values, SparseValues)
    require_memory(_estimate_memory(values.shape, component_count, is_sparse=is_sparse), "it")
    matrix = _SparseCentered(values) if isinstance(values, SparseValues) else _DenseCentered(values)
    if not matrix.variances.any():
        raise InputError("the values do not vary, so they have no principal component")
    scales = np.sqrt(np.where(scale & (matrix.variances > 0), matrix.variances, 1))
    # A constant feature gets the weight 0, which also removes its rounding error.
    matrix.apply_weights(np.where(matrix.variances > 0, 1 / scales, 0))
    size = min(values.shape)
    is_wide = size < feature_count and size <= _MAX_GRAM_SIZE
    if size > _MAX_GRAM_SIZE:
        eigenpairs = kernel.compute_top_eigenpairs(
            matrix.multiply_gram, feature_count, component_count
        )
    else:
        gram = matrix.compute_observation_gram() if is_wide else matrix.compute_feature_gram()
        eigenpairs = kernel.compute_top_eigenpairs(gram, size, component_count)
    is_positive = eigenpairs[0] > _RANK_TOLERANCE * eigenpairs[0][0]
    eigenvalues, loadings = eigenpairs[0][is_positive], eigenpairs[1][:, is_positive]
    if is_wide:
        loadings = matrix.multiply_transposed(loadings)
        loadings /= np.linalg.norm(loadings, axis=0)
    # Rounded, so that rounding error does not decide between loadings of equal magnitude.
    largest = loadings[np.abs(loadings).round(8).argmax(axis=0), np.arange(len(eigenvalues))]
    return Decomposition(
        matrix.means,
        scales,
        np.ascontiguousarray(loadings * np.sign(largest)),
        eigenvalues / (observation_count - 1),
        float((matrix.variances / scales**2).sum()),
    )


def _estimate_memory(shape: tuple[int, ...], component_count: int, *, is_sparse: bool) -> Need:
    gram_size = min(shape) ** 2 if min(shape) <= _MAX_GRAM_SIZE else 0
    # The scores in two orientations, and the Lanczos basis while it is reallocated.
    vector_size = component_count * (2 * shape[0] + (2 if gram_size else 24) * shape[1])
    dense_size = 0 if is_sparse else 1.2 * shape[0] * shape[1] + _GRAM_PARTITION_COUNT * gram_size
    return Need(8 * (gram_size + vector_size + dense_size), _MEMORY_REMEDY)


class _DenseCentered:
    """A centered copy of the values, with 0 for each missing one."""

    def __init__(self, values: Floats) -> None:
        # Subtracting an observed value first makes a constant feature exactly 0.
        origins = np.nan_to_num(np.fmin.reduce(values, axis=0))
        self.values: Floats = values - origins
        is_missing = np.isnan(self.values)
        self.values[is_missing] = 0
        observed_counts = len(values) - is_missing.sum(axis=0)
        offsets = self.values.sum(axis=0) / np.maximum(observed_counts, 1)
        self.values -= offsets
        self.values[is_missing] = 0
        self.means: Floats = origins + offsets
        squares = np.einsum("ij,ij->j", self.values, self.values)
        self.variances: Floats = squares / max(len(values) - 1, 1)

    def apply_weights(self, weights: Floats) -> None:
        self.values *= weights

    def compute_feature_gram(self) -> Floats:
        return _compute_dense_gram(self.values)

    def compute_observation_gram(self) -> Floats:
        return _compute_dense_gram(self.values.T)

    def multiply_gram(self, vector: Floats) -> Floats:
        return (self.values @ vector) @ self.values

    def multiply_transposed(self, vectors: Floats) -> Floats:
        return self.values.T @ vectors


def _compute_dense_gram(values: Floats) -> Floats:
    """Return the columns' inner products, summed over partitions that ignore the thread count."""
    partition_count = np.clip(len(values) // _MIN_PARTITION_SIZE, 1, _GRAM_PARTITION_COUNT)
    partitions = np.array_split(values, partition_count)
    gram, *other_grams = run_all(lambda part: part.T @ part, partitions, "principal components")
    for other_gram in other_grams:
        gram += other_gram
    return np.asarray(gram)


class _SparseCentered:
    """Sparse values, whose centering and weights are applied to their products."""

    def __init__(self, values: SparseValues) -> None:
        self.values, self.weights = values, np.ones(values.shape[1])
        _, self.means, self.variances = values.gene_moments

    def apply_weights(self, weights: Floats) -> None:
        self.weights = weights

    def compute_feature_gram(self) -> Floats:
        gram, totals = self.values.compute_gram(), self.values.shape[0] * self.means
        for row, mean, weight in zip(gram, self.means, self.weights, strict=True):
            row -= mean * totals
            row *= weight * self.weights
        return gram

    def compute_observation_gram(self) -> Floats:
        gram = self._transposed.compute_gram()
        gram -= gram.mean(axis=0)
        gram -= gram.mean(axis=1, keepdims=True)
        return gram

    def multiply_gram(self, vector: Floats) -> Floats:
        vector = self.weights * vector
        correction = self.values.shape[0] * (self.means @ vector) * self.means
        return np.asarray(self.weights * (self.values.multiply_gram(vector) - correction))

    def multiply_transposed(self, vectors: Floats) -> Floats:
        return self._transposed.multiply(vectors - vectors.mean(axis=0))

    @cached_property
    def _transposed(self) -> SparseValues:
        """The weighted values, as features x observations."""
        matrix = self.values.to_csr()
        matrix.data *= self.weights[matrix.indices]
        return SparseValues.from_matrix(matrix.T)
