"""Read distances from the matrix itself: a square matrix, or one of its triangles."""

import numpy as np

from genekin.plugin import (
    ExclusionMasks,
    Floats,
    InputError,
    Matrix,
    Metric,
    match_distance_columns,
)

# Relative to the largest distance. It covers rounding, including to single precision.
_RELATIVE_TOLERANCE = 1e-6


def extract_distances(data: Matrix) -> Floats:
    square, ids = data.values[:, match_distance_columns(data)], data.rows.ids
    tolerance = _RELATIVE_TOLERANCE * np.fmax.reduce(np.abs(square), axis=None, initial=0)

    def raise_if_any(is_invalid: np.ndarray, problem: str) -> None:
        if is_invalid.any():
            i, j = (
                np.argwhere(is_invalid)[0] if is_invalid.ndim == 2 else [np.argmax(is_invalid)] * 2
            )
            raise InputError(
                f"the distance from {ids[i]!r} to {ids[j]!r} is {square[i, j]:g}, {problem}"
            )

    remedy = "If these are similarities, such as correlations, give 1 minus each."
    raise_if_any(np.abs(square.diagonal()) > tolerance, f"not 0. {remedy}")
    raise_if_any(square < -tolerance, f"below 0. {remedy}")
    is_upper = ~np.tri(len(square), dtype=bool)
    # The triangles are those of the input, whose rows may have been reordered since.
    is_input_upper = data.rows.retained_indices[:, None] < data.rows.retained_indices
    input_triangles = (
        np.where(is_input_upper, square, square.T),
        np.where(is_input_upper, square.T, square),
    )
    above, below = (triangle[is_upper] for triangle in input_triangles)
    # A triangle may be left empty, or filled with zeros.
    triangles = [triangle for triangle in (above, below) if (triangle > 0).any()] or [above]
    if len(triangles) == 2:
        raise_if_any(
            np.abs(square - square.T) > tolerance,
            "but differs the other way. Give a symmetric matrix, and no preprocessing steps.",
        )
    condensed: Floats = np.fmax(triangles[0], triangles[-1]).clip(0)
    return condensed


def _check_matrix(data: Matrix) -> ExclusionMasks:
    """Reject an invalid distance matrix before any computation; no row is excluded."""
    has_values = ~data.empty_rows
    extract_distances(data.take(has_values))
    if not has_values.all() and np.isnan(data.values.diagonal()).all():
        raise InputError("the matrix of distances has an empty diagonal. Fill it with 0.")
    return {}


PLUGIN = Metric(
    "precomputed",
    extract_distances,
    missing=True,
    precomputed=True,
    unusable=_check_matrix,
    summary="The matrix itself holds the distances between its rows.",
)
