"""Find the affine subspace in which the rows vary; standardized rows lie in a hyperplane.

A Gaussian in all columns would be singular on such data, or would fit the file's rounding error.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from genekin import kernel
from genekin.plugin import BoolArray, Floats, InputError, cached_property

# A direction is null if the variance along it, as a fraction of the column variance, is below the
# first tolerance; or is below the second and explained by rounding to the file's decimals.
_NULL_TOLERANCE, _ROUNDED_NULL_TOLERANCE = 1e-8, 5e-3
# Row centering is so common that a looser tolerance detects it.
_ROW_MEAN_TOLERANCE = 1e-4
_MIN_COMPLETE_ROWS, _MAX_SEARCH_SIZE, _MAX_VARIANCE_RATIO = 10, 2000, 10


@dataclass(frozen=True, eq=False)
class Subspace:
    centre: Floats
    """The origin of the subspace, with one coordinate per column."""
    is_varying: BoolArray
    """Mask of the non-constant columns."""
    null_space: Floats
    """Orthonormal rows, over the non-constant columns: the directions of zero variance."""

    @classmethod
    def from_values(cls, values: Floats, observed: Floats) -> Self:
        """Estimate the subspace of the rows.

        `observed` is `values` without the imputed values, which may lie outside the subspace.
        """
        low, high = np.fmin.reduce(values), np.fmax.reduce(values)
        varying = high - low > 1e-15 * np.fmax(abs(low), abs(high))
        if not varying.any():
            raise InputError("all rows are identical, so there is no mixture to fit")
        centre = low + kernel.compute_column_means(values - low)
        rows = observed[:, varying]
        complete_rows = rows[~np.isnan(rows).any(axis=1)]
        rounding_variance, null_space = (
            _estimate_rounding_variance(rows),
            np.empty((0, rows.shape[1])),
        )
        if (
            len(complete_rows)
            > rows.shape[1] + (len(complete_rows) < len(rows)) * _MIN_COMPLETE_ROWS
        ):
            null_space = _find_null_space(complete_rows, rounding_variance)
        if (row_mean := _find_common_row_mean(rows, rounding_variance)) is not None:
            ones = np.full((1, rows.shape[1]), rows.shape[1] ** -0.5)
            _, singular_values, directions = np.linalg.svd(
                null_space - null_space @ ones.T @ ones, full_matrices=False
            )
            null_space = np.vstack([ones, directions[singular_values > 0.5]])
            centre[varying] += row_mean - centre[varying].mean()
        return cls(
            centre, varying, null_space if len(null_space) < rows.shape[1] else null_space[:0]
        )

    @property
    def dimensions(self) -> int:
        return int(self.null_space.shape[1] - self.null_space.shape[0])

    @property
    def contrasts(self) -> bool:
        """Whether the row mean is the only direction of zero variance."""
        return len(self.null_space) == 1 and not np.ptp(self.null_space)

    @cached_property
    def basis(self) -> Floats:
        """Orthonormal columns that span the complement of the null space."""
        if not len(self.null_space):
            return np.eye(self.dimensions)
        return np.linalg.qr(self.null_space.T, mode="complete").Q[:, len(self.null_space) :]

    def centre_rows(self, values: Floats) -> Floats:
        """Return the non-constant columns minus the center."""
        rows: Floats = values[:, self.is_varying] - self.centre[self.is_varying]
        return np.ascontiguousarray(rows)

    def project_rows(self, rows: Floats) -> Floats:
        """Remove the null-space components along the last axis."""
        projected: Floats = rows - rows @ self.null_space.T @ self.null_space
        return projected


def _estimate_rounding_variance(rows: Floats) -> float:
    """Return the variance of a uniform error in the last decimal, or 0 above 8 decimals."""
    sample = np.nan_to_num(rows[:: rows.size // 20_000 + 1])
    for decimals in range(9):
        scaled = sample * 10**decimals
        # The second term allows for single precision.
        if (abs(scaled - scaled.round()) <= 1e-6 + np.minimum(2e-7 * abs(scaled), 0.05)).all():
            return 10.0 ** (-2 * decimals) / 12
    return 0.0


def _find_common_row_mean(rows: Floats, rounding_variance: float) -> float | None:
    """Return the common mean of rows centered on their observed or on all values, else None."""
    column_count, missing_counts = rows.shape[1], np.isnan(rows).sum(axis=1)
    has_complete_rows = np.count_nonzero(missing_counts == 0) >= min(_MIN_COMPLETE_ROWS, len(rows))
    is_used = (missing_counts == 0) if has_complete_rows else (missing_counts <= column_count - 2)
    if column_count < 2 or np.count_nonzero(is_used) < 3:
        return None
    rows, missing_counts = (
        rows[is_used][:_MAX_SEARCH_SIZE],
        missing_counts[is_used][:_MAX_SEARCH_SIZE],
    )
    means = np.nanmean(rows, axis=1)
    row_mean, variance = (
        float(np.median(means)),
        np.nanvar(rows - kernel.compute_column_means(rows), axis=1).mean(),
    )
    # Cap the variance, so that one extreme value cannot make the other row means appear equal.
    variance = min(variance, _MAX_VARIANCE_RATIO * np.median(np.nanvar(rows, axis=1)) or variance)
    # Scaled to the variance of one value. Only a majority must agree, because rows that were
    # imputed upstream may deviate.
    squared_errors = (means - row_mean) ** 2 * (column_count - missing_counts)
    tolerance = max(
        _ROW_MEAN_TOLERANCE * variance,
        min(4 * rounding_variance, _ROUNDED_NULL_TOLERANCE * variance),
    )
    if np.quantile(squared_errors, 0.6) <= tolerance:
        return row_mean
    # Values removed after centering shift the row mean, but far less than without centering.
    is_nearly_complete = (missing_counts > 0) & (missing_counts <= column_count / 5)
    if (
        is_nearly_complete.sum() >= 3 * _MIN_COMPLETE_ROWS
        and squared_errors[is_nearly_complete].sum()
        < 2 * variance * missing_counts[is_nearly_complete].sum() / column_count
    ):
        return row_mean
    return None


def _find_null_space(complete_rows: Floats, rounding_variance: float) -> Floats:
    """Return the null directions, found on standardized columns to be independent of units."""
    row_count, column_count = complete_rows.shape
    centred = complete_rows - complete_rows.mean(axis=0)
    scales = centred.std(axis=0)
    if column_count > _MAX_SEARCH_SIZE or not scales.all():
        return np.empty((0, column_count))
    centred /= scales
    eigenvalues, eigenvectors = np.linalg.eigh(centred.T @ centred / row_count)
    normals = eigenvectors.T / scales
    rounding_bounds = 2 * rounding_variance * (normals**2).sum(axis=1)
    # With barely more rows than columns, some eigenvalues are near 0 even for independent columns.
    tolerances = np.maximum(_NULL_TOLERANCE, np.minimum(rounding_bounds, _ROUNDED_NULL_TOLERANCE))
    is_null = eigenvalues <= (tolerances if row_count >= 2 * column_count else 1e-12)
    return np.linalg.qr(normals[is_null].T).Q.T if is_null.any() else np.empty((0, column_count))
