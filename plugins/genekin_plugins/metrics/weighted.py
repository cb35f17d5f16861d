"""Declare the metrics that down-weight values whose replicates disagree."""

from functools import partial

import numpy as np

from genekin import kernel
from genekin.plugin import ExclusionMasks, Floats, InputError, Matrix, Metric
from genekin_plugins.metrics.unweighted import check_column_count, find_uncorrelatable_rows


def compute_weights(data: Matrix, *, relative: bool) -> Floats:
    """Return each value's inverse error: the replicates' SD or, if `relative`, SD / |mean|."""
    errors = data.cells["spread"]
    if relative:
        with np.errstate(divide="ignore", invalid="ignore"):
            errors = errors / np.abs(data.values)
    positive = errors[(errors > 0) & np.isfinite(errors)]
    if not len(positive):
        raise InputError(
            "no value has replicates that differ, so there are no errors to weight by. "
            "Use the metric euclidean or pearson."
        )
    # A single replicate has no SD, so it gets the median error of its row, or else of the matrix.
    finite_errors = np.where(np.isfinite(errors), errors, np.nan)
    incomplete_indices = np.flatnonzero(np.isnan(errors).any(axis=1))
    finite_errors[np.isnan(finite_errors).all(axis=1)] = np.median(positive)
    errors = errors.copy()
    errors[incomplete_indices] = np.where(
        np.isnan(errors[incomplete_indices]),
        np.nanmedian(finite_errors[incomplete_indices], axis=1, keepdims=True),
        errors[incomplete_indices],
    )
    if relative:
        errors[data.values == 0] = np.inf
    # The floor stops replicates that agree by coincidence from dominating. Only weight ratios
    # matter.
    floor = np.percentile(positive, 1)
    weights: Floats = floor / np.maximum(errors, floor)
    return weights


def _compute_distances(base: str, relative: bool, data: Matrix) -> kernel.Distances:
    if base == "pearson":
        check_column_count(data)
    return kernel.Distances.between(data.values, base, compute_weights(data, relative=relative))


def _find_unusable_rows(base: str, relative: bool, data: Matrix) -> ExclusionMasks:
    reasons = dict(find_uncorrelatable_rows(data)) if base == "pearson" else {}
    if relative:
        reasons["all zero, so it has no CV"] = kernel.find_degenerate_rows(
            data.values, centre=False
        )
    return reasons


def _warn_if_signed(data: Matrix) -> list[str]:
    has_both_signs = np.nanmin(data.values) < 0 < np.nanmax(data.values)
    return [
        "the CV is unstable for values near 0, as log ratios are. Compare with the sd_ metrics"
    ] * int(has_both_signs)


PLUGINS = [
    Metric(
        f"{error}_{base}",
        partial(_compute_distances, base, error == "cv"),
        missing=True,
        lazy=True,
        replicates=True,
        correlation=base == "pearson",
        unusable=partial(_find_unusable_rows, base, error == "cv"),
        cautions=_warn_if_signed if error == "cv" else None,
        summary=f"{base.capitalize()}, weighting each value by its replicates' {error.upper()}.",
        cite=["Yeung, Medvedovic and Bumgarner 2003, Genome Biology 4:R34"],
    )
    for error in ("sd", "cv")
    for base in ("euclidean", "pearson")
]
