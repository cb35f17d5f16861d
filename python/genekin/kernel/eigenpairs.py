"""Computes the largest eigenpairs of a positive semidefinite matrix, and their bound in noise."""

from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from genekin.runtime.arrays import Floats
from genekin.runtime.parallel import limit_blas_threads, stop_if_asked

_MAX_DIRECT_SIZE = 400
# Lanczos needs about this many iterations for each eigenpair, so LAPACK is faster for many pairs.
_ITERATIONS_PER_PAIR = 8
_CHECK_INTERVAL = 12
# A residual must be below `_RELATIVE_TOLERANCE` times its eigenvalue, plus `_ROUNDING_TOLERANCE`
# times the largest eigenvalue.
_RELATIVE_TOLERANCE, _ROUNDING_TOLERANCE = 1e-10, 1e-14

Operator = Callable[[Floats], Floats]


def compute_noise_edge(
    shape: Sequence[int], relative_to: Literal["mean", "median"] = "mean"
) -> float:
    """Compute the upper edge of the Marchenko-Pastur (1967) distribution of eigenvalues.

    Parameters
    ----------
    shape : sequence of two int
        The positive dimensions of a matrix X of independent noise, in either order. Subtract the
        number of fitted parameters from the dimension along which they were fitted.
    relative_to : {"mean", "median"}, default "mean"
        The statistic of the `min(shape)` positive eigenvalues that is the unit of the result.

    Returns
    -------
    float
        The asymptotic largest eigenvalue of X'X.

    Examples
    --------
    >>> compute_noise_edge((400, 100))
    2.25
    """
    aspect_ratio = min(shape) / max(shape)
    # The median of the distribution is 1 - aspect_ratio / 3 times its mean, to within 3%.
    unit = 1 - aspect_ratio / 3 if relative_to == "median" else 1
    return float((1 + aspect_ratio**0.5) ** 2 / unit)


def compute_top_eigenpairs(
    matrix: Floats | Operator, size: int, pair_count: int
) -> tuple[Floats, Floats]:
    """Return the largest eigenvalues of a positive semidefinite matrix, and their eigenvectors.

    A large matrix is decomposed by the Lanczos method with full reorthogonalization. The result is
    deterministic, and independent of the thread count.

    Parameters
    ----------
    matrix : ndarray of shape (size, size), or callable
        The symmetric matrix, or a function that multiplies a vector by it.
    size : int
        Its number of rows.
    pair_count : int
        The number of eigenpairs, from 1 to `size`.

    Returns
    -------
    eigenvalues : ndarray, shape (pair_count,)
        In descending order.
    eigenvectors : ndarray, shape (size, pair_count)
        Orthonormal columns, with arbitrary signs.
    """
    # SciPy's BLAS must be loaded before its threads can be limited.
    from scipy.linalg.blas import dsymv

    with limit_blas_threads():
        if callable(matrix):
            return _find_eigenpairs(matrix, size, pair_count)
        if size > max(_MAX_DIRECT_SIZE, _ITERATIONS_PER_PAIR * pair_count):
            column_major = np.asfortranarray(matrix.T)
            return _find_eigenpairs(lambda v: dsymv(1.0, column_major, v), size, pair_count)
        eigenvalues, eigenvectors = np.linalg.eigh(matrix)
        return eigenvalues[::-1][:pair_count], eigenvectors[:, ::-1][:, :pair_count]


def _find_eigenpairs(multiply: Operator, size: int, pair_count: int) -> tuple[Floats, Floats]:
    rng = np.random.default_rng(0)
    values, vectors = _run_lanczos(multiply, np.empty((0, size)), pair_count, 0, -np.inf, rng)
    # A Krylov space has one vector of each eigenspace, so a repeated eigenvalue can be missed.
    while pair_count < size:
        threshold = values[-1] + _RELATIVE_TOLERANCE * values[0]
        value, vector = _run_lanczos(multiply, vectors, 1, values[0], threshold, rng)
        if value[0] <= threshold:
            break
        values, vectors = np.append(values, value), np.vstack([vectors, vector])
        order = np.argsort(-values, kind="stable")[:pair_count]
        values, vectors = values[order], vectors[order]
    return values, vectors.T


def _run_lanczos(
    multiply: Operator,
    locked: Floats,
    pair_count: int,
    norm: float,
    threshold: float,
    rng: np.random.Generator,
) -> tuple[Floats, Floats]:
    """Return the top Ritz values and vectors (in rows) that are orthogonal to the rows of `locked`.

    `norm` is a lower bound on the largest eigenvalue. The iteration ends before convergence if no
    Ritz value exceeds `threshold`.
    """
    from scipy.linalg import eigh_tridiagonal

    (locked_count, size), basis = locked.shape, locked
    diagonal: list[float] = []
    off_diagonal: list[float] = []
    vector = _orthogonalize_vector(rng.standard_normal((size,)), locked)
    for index in range(locked_count, size):
        stop_if_asked()
        if index == len(basis):
            basis = np.vstack([basis, np.empty((min(index + 64, size - index), size))])
        basis[index] = vector / np.linalg.norm(vector)
        product = multiply(basis[index])
        diagonal.append(float(basis[index] @ product))
        vector = _orthogonalize_vector(product, basis[: index + 1])
        norm, residual_norm = max(norm, diagonal[-1]), float(np.linalg.norm(vector))
        is_due = len(diagonal) >= 2 * max(pair_count, _CHECK_INTERVAL)
        if index + 1 == size or (is_due and len(diagonal) % _CHECK_INTERVAL == 0):
            values, vectors = eigh_tridiagonal(np.array(diagonal), np.array(off_diagonal))
            values, vectors = values[::-1][:pair_count], vectors[:, ::-1][:, :pair_count]
            tolerances = _RELATIVE_TOLERANCE * np.abs(values) + _ROUNDING_TOLERANCE * norm
            if values[0] <= threshold or (residual_norm * np.abs(vectors[-1]) <= tolerances).all():
                break
        if residual_norm <= _ROUNDING_TOLERANCE * norm:  # the basis spans an invariant subspace
            vector, residual_norm = (
                _orthogonalize_vector(rng.standard_normal((size,)), basis[: index + 1]),
                0,
            )
        off_diagonal.append(residual_norm)
    return values, vectors.T @ basis[locked_count : locked_count + len(diagonal)]


def _orthogonalize_vector(vector: Floats, basis: Floats) -> Floats:
    """Remove the projection on the rows of `basis`. The second pass corrects the rounding error."""
    for _ in range(2):
        vector = vector - (basis @ vector) @ basis
    return vector
