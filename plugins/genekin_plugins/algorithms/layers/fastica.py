"""Whitens a matrix, runs FastICA (Hyvarinen 1999), and finds the components that recur."""

from typing import NamedTuple

import numpy as np

from genekin import kernel
from genekin.plugin import Floats, stop_if_asked

_ASCENT_ITERATIONS, _MAX_ITERATIONS = 10, 200
_TOLERANCE = 1e-4
_MIN_RELATIVE_EIGENVALUE = 1e-9
_MIN_RESIDUAL_FRACTION = 0.01
_MAX_STRETCHED_COLUMNS = 25
"""With more, the bound does not matter, and stretching would let FastICA overfit noise."""
_MIN_SIMILARITY = 0.8
"""The absolute correlation from which two restarts' components are the same. It exceeds
sqrt(1/2), so a component matches at most one of each restart."""


class Whitening(NamedTuple):
    """The leading principal components of a matrix, about the origin."""

    scores: Floats
    """Shape (row_count, component_count): orthogonal columns with mean square 1."""
    axes: Floats
    """Shape (column_count, component_count): orthonormal columns."""
    scales: Floats
    """The root mean square of the matrix along each axis."""


def whiten_rows(rows: Floats, component_count: int | None, max_component_count: int) -> Whitening:
    """Keep `component_count` components or, if it is `None`, those above the noise."""
    of_rows = rows.shape[0] < rows.shape[1]
    eigenvalues, vectors = _decompose_gram(rows)
    count = component_count or min(
        _count_signal_components(eigenvalues, max(rows.shape)), max_component_count
    )
    singular_values, vectors = np.sqrt(eigenvalues[:count]), vectors[:, :count]
    axes = rows.T @ vectors / singular_values if of_rows else vectors
    scales = singular_values / np.sqrt(len(rows))
    scores = rows @ (axes / scales)
    if component_count is None and count:
        # Rows with unequal noise widen its spectrum, so count again with equal residual variances.
        squares = (rows**2).sum(axis=1)
        residual_squares = np.maximum(
            squares - scores**2 @ scales**2, _MIN_RESIDUAL_FRACTION * squares
        )
        equalized_eigenvalues = _decompose_gram(rows / np.sqrt(residual_squares)[:, None])[0]
        count = _count_signal_components(equalized_eigenvalues, max(rows.shape))
        scores, axes, scales = scores[:, :count], axes[:, :count], scales[:count]
    # The sign of an eigenvector is arbitrary, and would make the restarts depend on column order.
    signs = np.where(np.einsum("ij,ij,ij->j", scores, scores, scores) < 0, -1, 1)
    return Whitening(scores * signs, axes * signs, scales)


def stretch_whitening(rows: Floats, whitening: Whitening) -> Whitening:
    """Whiten the unit-length `rows` again, with their scores stretched to be normal in noise.

    The scores of such rows are bounded. With few columns, even a module's source is then
    sub-Gaussian, and FastICA converges to mixtures of modules.
    """
    if not len(whitening.scales) or rows.shape[1] > _MAX_STRETCHED_COLUMNS:
        return whitening
    explained = (whitening.scores**2 @ whitening.scales**2).clip(1e-9, 1 - _MIN_RESIDUAL_FRACTION)
    squared_factors = -np.log1p(-explained) / explained
    factors = np.sqrt(squared_factors / squared_factors.mean())
    return whiten_rows(rows * factors[:, None], len(whitening.scales), len(whitening.scales))


def _decompose_gram(rows: Floats) -> tuple[Floats, Floats]:
    """Return the smaller Gram matrix's positive eigenvalues, descending, and their vectors."""
    of_rows = rows.shape[0] < rows.shape[1]
    eigenvalues, vectors = kernel.gram_eigendecomposition(rows, of_rows=of_rows)
    is_positive = eigenvalues > _MIN_RELATIVE_EIGENVALUE * eigenvalues[-1]
    return eigenvalues[is_positive][::-1], vectors[:, is_positive][:, ::-1]


def _count_signal_components(eigenvalues: Floats, long_side: int) -> int:
    """Count the eigenvalues above the Marchenko-Pastur edge of noise with the same median."""
    if not len(eigenvalues):
        return 0
    edge_ratio = kernel.compute_noise_edge((len(eigenvalues), long_side), "median")
    return int((eigenvalues > np.median(eigenvalues) * edge_ratio).sum())


def run_fastica(scores: Floats, seed: int) -> Floats:
    """Return an orthogonal unmixing matrix, by symmetric iteration with the log cosh contrast.

    The products with `scores` have its precision, for which float32 suffices.
    """
    row_count, component_count = scores.shape
    start = np.random.default_rng(seed).normal(size=(component_count, component_count))
    unmixing, activations = _orthogonalize_rows(start), np.empty_like(scores)
    # FastICA also converges to sub-Gaussian mixtures of large modules. Ascent on the convex sum of
    # |source|^3 first moves the start towards sparse sources.
    shift = row_count * np.sqrt(2 / np.pi)  # Half of the Newton term, for a normal source.
    for _ in range(_ASCENT_ITERATIONS):
        stop_if_asked()
        np.matmul(scores, unmixing.T.astype(scores.dtype), out=activations)
        activations *= np.abs(activations)
        unmixing = _orthogonalize_rows(activations.T @ scores - shift * unmixing)
    for _ in range(_MAX_ITERATIONS):
        stop_if_asked()
        np.matmul(scores, unmixing.T.astype(scores.dtype), out=activations)
        np.tanh(activations, out=activations)
        slopes = row_count - np.einsum("ij,ij->j", activations, activations).astype(float)
        previous = unmixing
        unmixing = _orthogonalize_rows(activations.T @ scores - slopes[:, None] * unmixing)
        if 1 - np.abs((unmixing * previous).sum(axis=1)).min() < _TOLERANCE:
            break
    return unmixing


def _orthogonalize_rows(matrix: Floats) -> Floats:
    """Return the nearest orthogonal matrix."""
    eigenvalues, vectors = kernel.gram_eigendecomposition(matrix, of_rows=True)
    if eigenvalues[0] > _MIN_RELATIVE_EIGENVALUE * eigenvalues[-1]:
        return np.asarray((vectors / np.sqrt(eigenvalues)) @ (vectors.T @ matrix))
    left, _, right = np.linalg.svd(matrix)
    return np.asarray(left @ right)


def find_recurring_components(
    unmixings: list[Floats], min_recurrence: float
) -> tuple[Floats, Floats]:
    """Return the mean direction of each recurring component, and its fraction of the restarts.

    Components are taken greedily, starting with the one that is most similar to its matches.
    """
    candidates = np.concatenate(unmixings)
    similarities = np.abs(candidates @ candidates.T)
    similarities[similarities < _MIN_SIMILARITY] = 0
    is_free = np.ones(len(candidates), bool)
    directions, recurrences = [], []
    for index in np.argsort(-similarities.sum(axis=1), kind="stable"):
        if not is_free[index]:
            continue
        direction = candidates[index]
        # Recentering makes the matches independent of the restart that supplied the first member.
        for _ in range(3):
            cosines = candidates @ direction
            is_member = is_free & (np.abs(cosines) >= _MIN_SIMILARITY)
            direction = np.sign(cosines[is_member]) @ candidates[is_member]
            direction /= np.linalg.norm(direction)
        if (recurrence := is_member.sum() / len(unmixings)) >= min_recurrence:
            is_free &= ~is_member
            directions.append(direction)
            recurrences.append(recurrence)
    return np.reshape(directions, (-1, candidates.shape[1])), np.array(recurrences)
