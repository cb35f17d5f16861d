"""Tests profiles against a trait in a linear model, with subjects as the units of replication."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from genekin import kernel
from genekin.plugin import BoolArray, Floats, IntArray
from genekin_plugins.normal_scores import compute_normal_scores
from genekin_plugins.validators.modules.sheet_columns import Trait

_MIN_WITHIN_FRACTION = 0.25
"""The fraction of a trait's variance within subjects, from which it is tested within them."""
_MIN_RESIDUAL_DF = 2
_TOLERANCE = 1e-8
_MAX_DEVIATIONS = 3.5 / 0.6745
"""In median absolute deviations: beyond this, which is 3.5 normal SDs, a value is an outlier."""


@dataclass(frozen=True, eq=False)
class Blocks:
    """The dependence between the samples."""

    batch: IntArray
    """Each sample's batch; all 0 without batches."""
    subject: IntArray | None
    """Each sample's subject; `None` unless some subject has several samples."""
    are_cells: bool = False
    """Whether the samples are cells, which are no independent replicates."""
    group: IntArray | None = None
    """Each sample's level of a further factor with fixed effects."""


class UntestableTraitError(Exception):
    """The design cannot estimate a trait's effect. The message is the reason."""


class _Units(NamedTuple):
    """The rows of the linear model: samples, or means of samples."""

    responses: Floats
    predictors: Floats
    covariates: Floats
    strata: IntArray
    """Each unit's level of the factor whose effects are removed by centering."""
    comparison: str


def compute_associations(
    responses: Floats, trait: Trait, blocks: Blocks, *, are_indicators: bool
) -> pd.DataFrame:
    """Return a row of statistics for each column of `responses` (samples x profiles).

    `are_indicators` states that the responses are cluster memberships of 0 and 1.
    """
    is_observed = ~np.isnan(responses) & trait.is_observed[:, None]
    columns_by_pattern: dict[bytes, list[int]] = {}
    for column, mask in enumerate(is_observed.T):
        columns_by_pattern.setdefault(mask.tobytes(), []).append(column)
    parts, reason = [], "too few samples"
    for columns in columns_by_pattern.values():
        if (mask := is_observed[:, columns[0]]).sum() < 2 + _MIN_RESIDUAL_DF:
            continue
        units = _build_units(responses[:, columns][mask], trait, blocks, mask, are_indicators)
        try:
            table = _fit_model(units, trait, are_indicators)
        except UntestableTraitError as error:
            reason = str(error)
        else:
            parts.append(table.assign(cluster=np.add(columns, 1), samples=int(mask.sum())))
    if not parts:
        raise UntestableTraitError(reason)
    return pd.concat(parts)


def _build_units(
    responses: Floats, trait: Trait, blocks: Blocks, mask: BoolArray, are_indicators: bool
) -> _Units:
    """Reduce the samples in `mask` to independent units, given the strata."""
    values = trait.values[mask]
    if trait.kind == "factor":
        predictors = (values[:, None] == np.arange(len(trait.levels))).astype(float)
    else:
        # Ranks prevent a small cluster from attaining a small p-value through one outlier.
        scores = pd.Series(values).rank().to_numpy() if are_indicators else values
        predictors = ((scores - scores.mean()) / (scores.std() or 1))[:, None]
    batch = np.unique(blocks.batch[mask], return_inverse=True)[1]
    if trait.has_partition(blocks.batch):
        batch = np.zeros_like(batch)
    groups = np.empty((len(values), 0))
    if blocks.group is not None:
        groups = (blocks.group[mask, None] == np.unique(blocks.group)).astype(float)
    if blocks.subject is None:
        comparison = "none" if blocks.are_cells else "between samples"
        return _Units(responses, predictors, groups, batch, comparison)
    subject = np.unique(blocks.subject[mask], return_inverse=True)[1]
    within_squares = (_center_within(predictors, subject) ** 2).sum()
    if within_squares <= _MIN_WITHIN_FRACTION * len(values) * predictors.var(axis=0).sum():
        unit_codes, comparison = subject, "between subjects"
        strata = np.zeros(subject.max() + 1, int)
    elif blocks.are_cells and trait.kind != "factor":
        return _Units(responses, predictors, groups, subject, "none")
    else:
        # A subject's samples with the same value of the trait are not independent.
        keys = np.column_stack([subject, values])
        unique_keys, unit_codes = np.unique(keys, axis=0, return_inverse=True)
        strata, comparison = unique_keys[:, 0].astype(int), "within subjects"
    covariates = np.hstack([batch[:, None] == np.arange(batch.max() + 1), groups])
    responses, predictors, covariates = (
        kernel.compute_cluster_means(array, unit_codes.ravel(), len(strata))
        for array in (responses, predictors, covariates)
    )
    return _Units(responses, predictors, covariates, strata, comparison)


def _center_within(array: Floats, codes: IntArray) -> Floats:
    return array - kernel.compute_cluster_means(array, codes, int(codes.max()) + 1)[codes]


def _compute_basis(array: Floats) -> Floats:
    """Return an orthonormal basis of the column space. The entries are of order 1."""
    left, singular_values, _ = np.linalg.svd(array, full_matrices=False)
    return np.asarray(left[:, singular_values > _TOLERANCE * np.sqrt(len(array))])


def _fit_model(units: _Units, trait: Trait, are_indicators: bool) -> pd.DataFrame:
    """Return the partial F test of the predictors, beside the strata and the covariates."""
    from scipy.special import fdtrc

    nuisance = units.covariates
    if nuisance.size:
        nuisance = _compute_basis(_center_within(nuisance, units.strata))

    def remove_nuisance(array: Floats) -> Floats:
        centred = _center_within(array, units.strata)
        return centred - nuisance @ (nuisance.T @ centred)

    responses, predictors = remove_nuisance(units.responses), remove_nuisance(units.predictors)
    residual_df = len(responses) - int(units.strata.max()) - 1 - nuisance.shape[1]
    basis = _compute_basis(predictors)
    trait_df = basis.shape[1]
    residual_df -= trait_df
    if not trait_df:
        is_constant = not np.ptp(units.predictors, axis=0).any()
        raise UntestableTraitError("constant" if is_constant else "confounded with the batch")
    if residual_df < _MIN_RESIDUAL_DF:
        raise UntestableTraitError(f"too few replicates to compare {units.comparison}")
    is_varying = (responses**2).sum(axis=0) > _TOLERANCE**2 * (units.responses**2).sum(axis=0)

    def run_f_test(array: Floats) -> tuple[Floats, Floats, Floats]:
        total_squares = (array**2).sum(axis=0)
        total_squares[~is_varying | (total_squares == 0)] = np.nan
        r_squared = (((basis.T @ array) ** 2).sum(axis=0) / total_squares).clip(max=1)
        f = r_squared / np.maximum(1 - r_squared, np.finfo(float).eps) * residual_df / trait_df
        return r_squared, f, fdtrc(trait_df, residual_df, f)

    r_squared, f, p = run_f_test(responses)
    if units.comparison == "none":
        f = p = np.full(len(f), np.nan)
    elif are_indicators and units.comparison != "within subjects":
        p = np.maximum(p, _compute_exact_p(units))
    elif not are_indicators and (has_outlier := _find_columns_with_outliers(responses)).any():
        # The F test holds for any trait if the response is normal, as its normal scores are.
        scores = remove_nuisance(compute_normal_scores(responses.T.round(12)).T)
        p = np.where(has_outlier, np.fmax(p, run_f_test(scores)[2]), p)
    effects = np.linalg.lstsq(predictors, responses, rcond=_TOLERANCE)[0]
    correlation = np.sign(effects[-1]) * np.sqrt(r_squared)
    highest_levels = np.full(len(f), "", object)
    if trait.kind == "factor":
        is_present = units.predictors.sum(axis=0)[:, None] > 0
        indices = np.where(is_present, effects, -np.inf).argmax(axis=0)
        highest_levels[is_varying] = np.array(trait.levels, object)[indices[is_varying]]
    return pd.DataFrame(
        {
            "comparison": units.comparison,
            "units": len(responses),
            "correlation": correlation if len(trait.levels) <= 2 else np.nan,
            "highest": highest_levels,
            "r_squared": r_squared,
            "f": f,
            "p": p,
        }
    )


def _find_columns_with_outliers(array: Floats) -> BoolArray:
    deviations = np.abs(array - np.median(array, axis=0))
    return np.asarray(deviations.max(axis=0) > _MAX_DEVIATIONS * np.median(deviations, axis=0))


def _compute_exact_p(units: _Units) -> Floats:
    """Return a Bonferroni bound from Fisher's exact test of each cluster against each level.

    The F test is anticonservative for small counts. The bound is 0 where it does not apply: to
    numbers, and to proportions.
    """
    indicators, levels = units.responses, units.predictors[:, units.predictors.any(axis=0)]
    if levels.shape[1] < 2 or not (
        np.isin(indicators, (0, 1)).all() and np.isin(levels, (0, 1)).all()
    ):
        return np.zeros(indicators.shape[1])
    unit_count, level_count = levels.shape
    overlaps, level_sizes, cluster_sizes = (
        array.astype(int).ravel()
        for array in np.broadcast_arrays(
            levels.T @ indicators, levels.sum(axis=0)[:, None], indicators.sum(axis=0)
        )
    )
    tails = kernel.compute_hypergeometric_tails(overlaps, cluster_sizes, level_sizes, unit_count)
    return np.asarray((tails.reshape(level_count, -1).min(axis=0) * level_count).clip(max=1))
