"""Moderated tests of whether each gene depends on the condition or the time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from genekin import kernel
from genekin.data.dataset import Dataset, Matrix
from genekin.errors import InputError
from genekin.inputs.design.factors import (
    Design,
    build_design,
    combine_codes,
    count_levels,
    encode_labels,
    find_components,
    is_nested,
    require_separable_batches,
)
from genekin.inputs.design.linear_model import FactorFit, Term, fit_factors
from genekin.inputs.design.variance_model import (
    compute_log_counts,
    compute_precision_weights,
    estimate_group_variances,
    fit_majority_prior,
    fit_variance_prior,
)
from genekin.runtime.arrays import Floats, IntArray

Hypothesis = Literal["any", "condition", "time", "interaction"]
"""The terms that `run_gene_tests` tests: all, all with one factor, or only the interactions."""

_MIN_COUNT = 10
# The factor by which unequal group variances may raise the mean F statistic of flat genes.
_MAX_F_INFLATION = 1.2

UNCORRECTED = "uncorrected"
"""The key in `Matrix.cells` of the values before batch effects were subtracted."""


class Stratum(NamedTuple):
    """The sums of squares of one level of replication. Arrays follow the genes."""

    test_sum: Floats
    test_df: Floats
    residual_sum: Floats
    residual_df: Floats
    group_effects: Floats


@dataclass(frozen=True, eq=False)
class GeneTests:
    """The result of `run_gene_tests`. Arrays follow the genes; NaN where a gene is untestable."""

    mean: Floats
    """Each gene's mean log value."""
    log2_fold_change: Floats
    """The signed largest of the tested differences from the reference group."""
    p: Floats
    """The p-values."""
    q: Floats
    """The p-values adjusted for the false discovery rate."""
    strata: Sequence[Stratum]
    """Within subjects or samples, then between subjects, where each tests something."""

    @property
    def columns(self) -> dict[str, Floats]:
        """The arrays that result tables show, by column name."""
        return {name: getattr(self, name) for name in ("mean", "log2_fold_change", "p", "q")}


@dataclass(frozen=True, eq=False)
class _Response:
    """The logs to which the model is fitted."""

    values: Floats
    weights: Floats | None = None
    within_sum: Floats | float = 0.0
    """The sum of squares within merged replicates."""
    within_df: Floats | float = 0.0

    def fit(self, factors: Sequence[Term]) -> FactorFit:
        fit = fit_factors(self.values, factors, self.weights)
        return FactorFit(
            fit.effects, fit.residual_sum + self.within_sum, fit.residual_df + self.within_df
        )


def run_gene_tests(
    data: Matrix, hypothesis: Hypothesis = "any", design: Design | None = None
) -> GeneTests:
    """Test each gene in the model: log value ~ condition x time + batch + subject + covariates.

    Parameters
    ----------
    data : Matrix
        Normalized logs, with genes in rows. The counts behind them, or the values before
        `remove_batch`, are used where `data.cells` has them.
    hypothesis : {"any", "condition", "time", "interaction"}
        The terms to test: all, all with that factor, or the interaction terms alone.
    design : Design, optional
        By default that of the columns' roles.

    Returns
    -------
    GeneTests

    Raises
    ------
    InputError
        If the design lacks the tested factor, or confounds it with the batch.
    """
    is_merged = "spread" in data.cells
    if design is None:
        design = build_design(data.columns)
        if is_merged:
            design = replace(
                design, batch=0 * design.batch, subject=0 * design.subject, covariates=()
            )
        else:
            require_separable_batches(data.columns)
    _require_factors(design, hypothesis)
    design = _unlink_rare_pairs(design)
    has_replicates = design.has_replicates or (is_merged and data.cells["counts"].max() > 1)
    null_factors = _list_null_factors(design, hypothesis)
    nuisance = [design.batch, design.subject, *design.covariates]
    response, means = _get_response(data, [design.group, *nuisance] if has_replicates else None)
    if has_replicates:
        if is_merged or design.subject.any():
            full_fit = response.fit([design.group, *nuisance])
        else:
            response, full_fit = _fit_weighted_groups(response, design.group, nuisance)
        strata = [_compare_fits(full_fit, response.fit([*null_factors, *nuisance]))]
        if _has_nested_subjects(design):
            strata.append(_test_between_subjects(response, design, hypothesis))
            full_fit = response.fit([design.group, design.batch, *design.covariates])
        strata = [stratum for stratum in strata if stratum.test_df.any()] or strata[:1]
        p = _combine_p_values([_run_moderated_test(stratum, means) for stratum in strata])
    else:
        if data.shape[1] < 3:
            raise InputError(
                f"genes cannot be tested in {data.shape[1]} samples with no replicates. Give a "
                "sample sheet whose conditions or times have replicates, or more samples."
            )
        strata, full_fit = [], response.fit([design.group])
        p = _run_variance_test(
            response.fit([*null_factors, design.batch, *design.covariates]), means
        )
    changes = _compute_fold_changes(response.values, full_fit.effects[0], design, hypothesis)
    return GeneTests(means, changes, p, _adjust_p_values(p), strata)


def run_covariate_test(logs: Matrix, design: Design, covariate: Floats) -> Floats:
    """Return each gene's q-value for a slope on `covariate`, beside the terms of `design`."""

    def fit_last_term(response: _Response, design: Design) -> Stratum:
        terms = [design.group, design.batch, design.subject, *design.covariates]
        return _compare_fits(response.fit(terms), response.fit(terms[:-1]))

    design = _unlink_rare_pairs(replace(design, covariates=(*design.covariates, covariate)))
    response, means = _get_response(logs, [design.group, design.batch, design.subject])
    stratum = fit_last_term(response, design)
    if not stratum.test_df.any() and _has_nested_subjects(design):
        stratum = fit_last_term(*_average_subjects(response, design))
    return _adjust_p_values(_run_moderated_test(stratum, means))


def _adjust_p_values(p: Floats) -> Floats:
    q = np.full(len(p), np.nan)
    q[~np.isnan(p)] = kernel.benjamini_hochberg(p[~np.isnan(p)])
    return q


def _has_nested_subjects(design: Design) -> bool:
    return bool(design.subject.any() and find_components(design.group, design.subject).any())


def select_expressed_genes(logs: Dataset) -> Dataset:
    """Exclude the genes with too few counts to be tested; all of them stay if none has enough."""
    if "read_counts" not in logs.cells:
        return logs
    groups = logs.columns.find_experiment_groups()
    min_sample_count = max(np.bincount(groups).min(), 2)
    thresholds = _MIN_COUNT * logs.columns.fields["size_factor"][logs.columns.retained_indices]
    is_weak = (logs.cells["read_counts"] >= thresholds).sum(axis=1) < min_sample_count
    return logs if is_weak.all() else logs.without_rows(is_weak, "too few counts to be tested")


def _require_factors(design: Design, hypothesis: Hypothesis) -> None:
    for role in "condition", "time":
        if hypothesis in (role, "interaction") and not getattr(design, role).any():
            raise InputError(
                f"the test {hypothesis!r} needs samples of two or more {role}s. Name the sample "
                f"sheet's column in the option `{role}`, or use the test 'any'."
            )
    additive_rank = count_levels(design.condition) + count_levels(design.time)
    additive_rank -= count_levels(find_components(design.condition, design.time))
    null_rank = {"condition": count_levels(design.time), "time": count_levels(design.condition)}
    if hypothesis != "any" and count_levels(design.group) <= null_rank.get(
        hypothesis, additive_rank
    ):
        raise InputError(
            f"the test {hypothesis!r} has no term, because the conditions are not sampled at the "
            "same times. Use the test 'any'."
        )


def _list_null_factors(design: Design, hypothesis: Hypothesis) -> list[IntArray]:
    """Return the factors that replace the groups under the null hypothesis."""
    return {
        "any": [],
        "condition": [design.time],
        "time": [design.condition],
        "interaction": [design.condition, design.time],
    }[hypothesis]


def _unlink_rare_pairs(design: Design) -> Design:
    """Where few subjects span groups, a test within subjects would rest on those few alone.

    Their samples then count as independent between groups, which is conservative.
    """
    units = combine_codes(design.subject, design.group)
    group_counts = np.bincount(design.subject[np.unique(units, return_index=True)[1]])
    if not design.subject.any() or np.mean(group_counts > 1) >= 0.5:
        return design
    return replace(design, subject=units if count_levels(units) < len(units) else 0 * units)


def _get_response(data: Matrix, factors: Sequence[Term] | None) -> tuple[_Response, Floats]:
    """Return the values to test and the genes' means. Counts are weighted given `factors`."""
    size_factors = data.columns.get("size_factor")
    has_counts = "read_counts" in data.cells and size_factors is not None and factors is not None
    values = data.cells["read_counts"] if has_counts else data.cells.get(UNCORRECTED, data.values)
    if "imputed" in data.cells:
        values = np.where(data.cells["imputed"], np.nan, values)
    if has_counts:
        assert size_factors is not None and factors is not None
        values = compute_log_counts(values, size_factors)
        means = _compute_row_means(values)
        weights = compute_precision_weights(values, means, size_factors, factors)
        return _Response(values, weights), means
    if "spread" not in data.cells:
        return _Response(values), _compute_row_means(values)
    counts = np.where(np.isnan(values), 0.0, data.cells["counts"])
    within_df = (counts - 1).clip(0)
    within_sum = (np.nan_to_num(data.cells["spread"]) ** 2 * within_df).sum(axis=1)
    means = np.nansum(values * counts, axis=1) / counts.sum(axis=1).clip(1)
    return _Response(values, counts, within_sum, within_df.sum(axis=1)), means


def _fit_weighted_groups(
    response: _Response, groups: IntArray, nuisance: Sequence[Term]
) -> tuple[_Response, FactorFit]:
    """Return the response and its fit, weighted by group precision if small groups are noisier.

    The pooled variance would then understate the error of the group means. With equal group sizes
    the mean of F is unbiased (Box 1954, Annals of Mathematical Statistics 25:290).
    """
    sizes, terms = np.bincount(groups), [groups, *nuisance]
    fit = response.fit(terms)
    if not np.ptp(sizes):
        return response, fit
    weights = np.ones_like(response.values) if response.weights is None else response.weights
    residuals = response.values - fit.predict(terms)
    variances = estimate_group_variances(weights * residuals**2, groups)
    if np.average(variances, weights=sizes.sum() - sizes) <= _MAX_F_INFLATION:
        return response, fit
    weighted = replace(response, weights=weights / variances[groups])
    return weighted, weighted.fit(terms)


def _compute_row_means(values: Floats) -> Floats:
    means: Floats = values.mean(axis=1)
    if (is_incomplete := np.isnan(means)).any():
        intercept = np.zeros(values.shape[1], int)
        means[is_incomplete] = _compute_level_means(values[is_incomplete], intercept)[:, 0]
    return means


def _compute_level_means(values: Floats, codes: IntArray) -> Floats:
    """Return the genes x levels means; NaN where a level has no value."""
    return kernel.compute_cluster_means(values.T, codes, count_levels(codes)).T


def _compare_fits(full: FactorFit, null: FactorFit) -> Stratum:
    test_sum = (null.residual_sum - full.residual_sum).clip(0)
    test_df = null.residual_df - full.residual_df
    return Stratum(test_sum, test_df, full.residual_sum, full.residual_df, full.effects[0])


def _test_between_subjects(response: _Response, design: Design, hypothesis: Hypothesis) -> Stratum:
    """Test the subjects' means, as in the whole-plot stratum of a split-plot design."""
    means, subjects = _average_subjects(response, design)
    nuisance = [subjects.batch, *subjects.covariates]
    null_fit = means.fit([*_list_null_factors(subjects, hypothesis), *nuisance])
    return _compare_fits(means.fit([subjects.group, *nuisance]), null_fit)


def _average_subjects(response: _Response, design: Design) -> tuple[_Response, Design]:
    """Return the response and the design with one column for each subject."""
    first_samples = np.unique(design.subject, return_index=True)[1]
    values, subject_codes = response.values, {}
    varying = [c for c in (design.time, design.batch) if not is_nested(design.subject, c)]
    if varying:
        # Subjects may lack some times, whose effects must not enter their means.
        values = values - fit_factors(values, varying).predict(varying)
    for role in "time", "batch":
        codes = getattr(design, role)
        subject_codes[role] = encode_labels(codes[first_samples] * is_nested(design.subject, codes))
    # Subjects that span conditions are compared by the set of conditions that links them.
    linked_conditions = find_components(design.condition, design.subject)[first_samples]
    covariates = tuple(_compute_level_means(x[None], design.subject)[0] for x in design.covariates)
    subjects = Design(
        linked_conditions, subject=0 * first_samples, covariates=covariates, **subject_codes
    )
    weights = response.weights
    means = _Response(
        _compute_level_means(values, design.subject),
        None if weights is None else _compute_level_means(weights, design.subject),
    )
    return means, subjects


def _run_moderated_test(stratum: Stratum, means: Floats) -> Floats:
    """Return the p-values of the moderated F test (Smyth 2004, section 7)."""
    from scipy.special import fdtrc

    prior = fit_variance_prior(stratum.residual_sum, stratum.residual_df, means)
    total_df = stratum.residual_df + prior.df
    variances = (stratum.residual_sum + prior.df * prior.variances) / total_df
    test_df = stratum.test_df.clip(1)
    with np.errstate(over="ignore"):
        # The floor is the rounding error of the means. It prevents a division by 0 for identical
        # replicates.
        ratios = stratum.test_sum / test_df / variances.clip(1e-24 * means**2 + 1e-300)
    is_testable = (stratum.test_df > 0) & stratum.residual_df.any()
    return np.where(is_testable, fdtrc(test_df, total_df, ratios), np.nan)


def _run_variance_test(null_fit: FactorFit, means: Floats) -> Floats:
    """Without replicates, test each gene's variance against that of the flat majority."""
    from scipy.special import fdtrc

    prior = fit_majority_prior(null_fit.residual_sum, null_fit.residual_df, means)
    df = null_fit.residual_df.clip(1)
    with np.errstate(over="ignore"):
        ratios = null_fit.residual_sum / df / prior.variances.clip(1e-24 * means**2 + 1e-300)
    return np.where(null_fit.residual_df > 0, fdtrc(df, prior.df, ratios), np.nan)


def _combine_p_values(p_values: Sequence[Floats]) -> Floats:
    """Return Sidak's p-value for the smallest of independent ones."""
    if len(p_values) == 1:
        return p_values[0]
    test_counts = (~np.isnan(p_values)).sum(axis=0)
    with np.errstate(divide="ignore"):
        return np.asarray(-np.expm1(test_counts * np.log1p(-np.fmin.reduce(p_values))))


def _compute_fold_changes(
    values: Floats, effects: Floats, design: Design, hypothesis: Hypothesis
) -> Floats:
    """Return each gene's largest tested contrast of the groups' `effects`, with its sign."""
    if np.isnan(values).any():
        effects = np.where(np.isnan(_compute_level_means(values, design.group)), np.nan, effects)
    first_samples = np.unique(design.group, return_index=True)[1]
    conditions, times = design.condition[first_samples], design.time[first_samples]
    # Groups are ordered by condition and then by time, so a stratum's first is its reference.
    references = {
        "any": [0 * times],
        "condition": [times],
        "time": [conditions],
        "interaction": [times, conditions],
    }[hypothesis]
    for strata in references:
        effects = effects - effects[:, np.unique(strata, return_index=True)[1][strata]]
    if effects.shape[1] == 1:
        return np.full(len(effects), np.nan)
    contrasts = effects[:, 1:]
    largest = np.argmax(np.nan_to_num(np.abs(contrasts), nan=-1), axis=1)
    return np.asarray(contrasts[np.arange(len(effects)), largest])
