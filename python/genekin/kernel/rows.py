"""Normalizes, tests, imputes and orders individual rows."""

import numpy as np
from numpy.typing import ArrayLike

from genekin import _core
from genekin.kernel.conversion import as_floats, translate_kernel_errors
from genekin.runtime.arrays import BoolArray, Floats, IntArray
from genekin.runtime.parallel import get_thread_pool


def normalize_rows(values: ArrayLike, *, centre: bool) -> Floats:
    """Scale each row to length 1 over its observed values.

    Parameters
    ----------
    values : array_like, shape (row_count, column_count)
        The rows, with NaN for missing values.
    centre : bool
        Whether to subtract each row's mean first.

    Returns
    -------
    ndarray, shape (row_count, column_count)
        The scaled rows; NaN for those that `find_degenerate_rows` marks.
    """
    with translate_kernel_errors():
        return _core.normalize_rows(get_thread_pool(), as_floats(values), centre)


def find_degenerate_rows(values: ArrayLike, *, centre: bool) -> BoolArray:
    """Find the rows that cannot be scaled to length 1.

    Parameters
    ----------
    values : array_like, shape (row_count, column_count)
        The rows, with NaN for missing values.
    centre : bool
        Whether rows that are constant, up to rounding, also count.

    Returns
    -------
    ndarray of bool, shape (row_count,)
        The mask of the rows that are all missing, all zero or, if `centre`, constant.
    """
    with translate_kernel_errors():
        return _core.find_degenerate_rows(get_thread_pool(), as_floats(values), centre)


def find_value_range(values: Floats) -> tuple[float, float]:
    """Return the minimum and the maximum of a matrix, ignoring NaN; (inf, -inf) if all are NaN."""
    return _core.find_value_range(get_thread_pool(), as_floats(values))


def sort_rows(values: ArrayLike) -> tuple[IntArray, IntArray, IntArray]:
    """Sort the rows by their distance from the mean row, over observed values, and then by value.

    Returns the order, the positions in it of the rows whose distance is tied to 8 digits, and an
    ascending group number for each of those positions.
    """
    with translate_kernel_errors():
        return _core.sort_rows(get_thread_pool(), as_floats(values))


def impute_knn(values: ArrayLike, rows: IntArray, k: int, *, weighted: bool) -> Floats:
    """Impute missing values from the nearest rows.

    Parameters
    ----------
    values : array_like, shape (row_count, column_count)
        The rows, with NaN for missing values.
    rows : ndarray of int
        The indices of the rows to impute.
    k : int
        The number of neighbors.
    weighted : bool
        Whether nearer neighbors have more weight.

    Returns
    -------
    ndarray, shape (row_count, column_count)
        A copy of `values`, with NaN where no neighbor supplies a value.
    """
    with translate_kernel_errors():
        return _core.impute_knn(get_thread_pool(), as_floats(values), rows.tolist(), k, weighted)


def compute_canonical_order(values: ArrayLike) -> IntArray:
    """Order the rows by their Euclidean norm, so that results need not depend on input order.

    Parameters
    ----------
    values : array_like, shape (row_count, column_count)
        The rows, with NaN for missing values.

    Returns
    -------
    ndarray of int, shape (row_count,)
        The row indices by ascending norm. Ties, which discrete values give, are broken by a
        weighted sum of the values, and only then by the input order.
    """
    rows = as_floats(values)
    squares = np.einsum("ij,ij->i", rows, rows)
    is_incomplete = np.isnan(squares)
    squares[is_incomplete] = np.nansum(rows[is_incomplete] ** 2, axis=1)
    keys = _round_sums(squares)
    # The unstable sort is vectorized, and gives the same order unless there are ties.
    order = np.argsort(keys)
    sorted_keys = keys[order]
    if (sorted_keys[1:] != sorted_keys[:-1]).all():
        return order
    # Weights that are computed from the columns follow them if they are reordered.
    scaled = np.nan_to_num(rows) / (np.sqrt(keys.max()) or 1)
    weights = np.sqrt(keys) @ scaled
    return np.lexsort((_round_sums(np.einsum("ij,j->i", scaled, weights)), keys))


def _round_sums(sums: Floats) -> Floats:
    """Return `sums` without the last digits, which depend on the order of the terms."""
    mantissas, exponents = np.frexp(sums)
    return np.asarray(np.ldexp(mantissas.round(10), exponents))


def gram_eigendecomposition(values: Floats, *, of_rows: bool) -> tuple[Floats, Floats]:
    """Return the eigenvalues and eigenvectors of a matrix's Gram matrix.

    Parameters
    ----------
    values : ndarray, shape (row_count, column_count)
        A matrix with no missing value.
    of_rows : bool
        Whether to decompose the rows' inner products, or the columns'. Both have the same nonzero
        eigenvalues, so the smaller is the faster.

    Returns
    -------
    eigenvalues : ndarray
        In ascending order.
    eigenvectors : ndarray
        In columns.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(values @ values.T if of_rows else values.T @ values)
    return eigenvalues, eigenvectors
