"""Computes module eigengenes (Langfelder and Horvath 2008), and correlations with them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from genekin.kernel.conversion import as_floats
from genekin.kernel.rows import gram_eigendecomposition, normalize_rows
from genekin.runtime.arrays import BoolArray, Floats, IntArray
from genekin.runtime.parallel import stop_if_asked

_MAX_GRAM_SIZE = 200
"""Above this size, Lanczos iteration is faster than a full eigendecomposition."""
_MAX_ITERATIONS = 100
_TOLERANCE = 1e-9
_MIN_PAIR_COUNT = 3


class Eigengenes(NamedTuple):
    """The first principal component of each module's standardized rows."""

    profiles: Floats
    """Shape (module_count, column_count). Each has length 1, and correlates positively with the
    mean of the module's standardized rows. NaN in a column where the module has no value."""
    explained_variance: Floats
    """Shape (module_count,): the mean squared correlation of a module's rows with its eigengene."""


def compute_eigengenes(
    values: ArrayLike, modules: Sequence[IntArray], *, is_normalized: bool = False
) -> Eigengenes:
    """Compute the eigengene of each module.

    With missing values, the component is fitted to the observed values by alternating least
    squares. Constant and empty rows are ignored. A module without other rows gives NaN.

    Parameters
    ----------
    values : array_like, shape (row_count, column_count)
        The genes, with NaN for missing values.
    modules : sequence of ndarray of int
        The row indices of each module. Modules may overlap.
    is_normalized : bool, default False
        Whether `values` is the result of `normalize_rows` with `centre`, which saves repeating it.

    Returns
    -------
    Eigengenes

    Examples
    --------
    >>> from genekin.kernel import compute_eigengenes
    >>> compute_eigengenes([[1, 2, 3], [2, 4, 6]], [[0, 1]]).explained_variance.round(6)
    array([1.])
    """
    matrix = as_floats(values)
    profiles = np.full((len(modules), matrix.shape[1]), np.nan)
    explained_variance = np.full(len(modules), np.nan)
    for index, row_indices in enumerate(modules):
        stop_if_asked()
        if not len(row_indices):
            continue
        rows = matrix[row_indices]
        rows = rows if is_normalized else normalize_rows(rows, centre=True)
        if not (is_complete := not np.isnan(rows).any()):
            rows = rows[~np.isnan(rows).all(axis=1)]
        if not len(rows):
            continue
        profiles[index] = _fit_eigengene(rows)
        if is_complete and matrix.shape[1] >= _MIN_PAIR_COUNT:
            correlations = np.clip(rows @ profiles[index], -1, 1)
        else:
            correlations = correlate_rows(rows, profiles[index, None])
        if (is_defined := ~np.isnan(correlations)).any():
            explained_variance[index] = np.mean(correlations[is_defined] ** 2)
    return Eigengenes(profiles, explained_variance)


def correlate_rows(
    values: ArrayLike, profiles: ArrayLike, *, is_normalized: bool = False
) -> Floats:
    """Compute Pearson's correlation of each row with each profile, over their shared columns.

    With eigengenes as `profiles`, this is the module membership, kME.

    Parameters
    ----------
    values : array_like, shape (row_count, column_count)
        The rows, with NaN for missing values.
    profiles : array_like, shape (profile_count, column_count)
        The profiles, with NaN for missing values.
    is_normalized : bool, default False
        Whether `values` is the result of `normalize_rows` with `centre`, which saves repeating it.

    Returns
    -------
    ndarray, shape (row_count, profile_count)
        NaN for a pair with fewer than 3 shared columns, or with one member constant in them.
    """
    left = as_floats(values) if is_normalized else normalize_rows(values, centre=True)
    right = normalize_rows(profiles, centre=True)
    left_missing, right_missing = np.isnan(left), np.isnan(right)
    if left.shape[1] >= _MIN_PAIR_COUNT and not (left_missing.any() or right_missing.any()):
        return np.asarray(np.clip(left @ right.T, -1, 1))
    left, right = np.where(left_missing, 0, left), np.where(right_missing, 0, right)
    left_mask, right_mask = 1.0 - left_missing, 1.0 - right_missing
    counts = np.maximum(left_mask @ right_mask.T, 1)
    left_sums, right_sums = left @ right_mask.T, left_mask @ right.T
    left_squares = left**2 @ right_mask.T - left_sums**2 / counts
    right_squares = left_mask @ (right**2).T - right_sums**2 / counts
    is_defined = (counts >= _MIN_PAIR_COUNT) & (np.minimum(left_squares, right_squares) > 1e-12)
    scales = np.sqrt(np.where(is_defined, left_squares * right_squares, np.nan))
    return np.asarray(np.clip((left @ right.T - left_sums * right_sums / counts) / scales, -1, 1))


def _fit_eigengene(rows: Floats) -> Floats:
    """Return the signed first component of centered `rows` of length 1."""
    is_observed = ~np.isnan(rows)
    if is_observed.all():
        standardized, scale = rows, np.sqrt(rows.shape[1])
        profile = _compute_first_component(rows)
    else:
        observed_counts = is_observed.sum(axis=1, keepdims=True)
        standardized = np.where(is_observed, rows, 0) * np.sqrt(observed_counts)
        scale, initial_profile = 1, _compute_first_component(standardized)
        profile = _refine_component(standardized, is_observed, initial_profile)
    alignment = scale * np.mean(standardized @ profile)
    if abs(alignment) < _TOLERANCE:  # The rows cancel, so the mean does not determine the sign.
        alignment = profile[np.abs(profile).round(9).argmax()]
    return np.where(is_observed.any(axis=0), profile * np.sign(alignment), np.nan)


def _compute_first_component(rows: Floats) -> Floats:
    """Return the first right singular vector of `rows`."""
    if min(rows.shape) > _MAX_GRAM_SIZE:
        from scipy.sparse.linalg import svds

        start = np.random.default_rng(0).normal(size=min(rows.shape))
        return np.asarray(svds(rows, 1, v0=start)[2][0])
    of_rows = rows.shape[0] < rows.shape[1]
    vector = gram_eigendecomposition(rows, of_rows=of_rows)[1][:, -1]
    component = vector @ rows if of_rows else vector
    return np.asarray(component / np.linalg.norm(component))


def _refine_component(rows: Floats, is_observed: BoolArray, profile: Floats) -> Floats:
    """Fit a rank-one model to the observed values of `rows`, which are 0 where missing.

    As in probabilistic PCA, the noise variance regularizes the columns with few observed values.
    """
    mask, column_count = is_observed.astype(float), rows.shape[1]
    for _ in range(_MAX_ITERATIONS):
        scores = profile * np.sqrt(column_count)
        loadings = np.clip(rows @ scores / np.maximum(mask @ scores**2, _TOLERANCE), -1, 1)
        noise_variance = max(1 - np.mean(loadings**2), _TOLERANCE)
        previous, profile = profile, loadings @ rows / (loadings**2 @ mask + noise_variance)
        profile /= np.linalg.norm(profile)
        if np.abs(profile - previous).max() < _TOLERANCE:
            break
    return profile
