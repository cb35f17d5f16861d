"""Excludes genes with low expression, low variation or many missing values."""

from dataclasses import replace
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from genekin.plugin import (
    BoolArray,
    Dataset,
    Floats,
    Hypothesis,
    InputError,
    IntArray,
    Settings,
    Transform,
    infer_scale,
    run_gene_tests,
)
from genekin_plugins.transforms.variance_trend import compute_trend_residuals


class FilterSettings(Settings):
    max_missing: float | None = Field(None, ge=0, le=1)
    """The maximum fraction of a gene's values that may be missing."""
    min_level: float | None = None
    """A gene must have at least this value in at least `min_samples` samples."""
    min_samples: int = Field(1, ge=1)
    """The number of samples in which a gene must have at least `min_level`."""
    min_variance: float | None = Field(None, ge=0)
    """The minimum sample variance."""
    min_fold_change: float | None = Field(None, ge=1)
    """The minimum ratio of a gene's highest value to its lowest, on the linear scale."""
    scale: Literal["log2", "linear"] | None = None
    """For `min_fold_change`. By default it follows from the earlier steps, or from the values."""
    max_fdr: float | None = Field(None, gt=0, le=1)
    """A gene must pass a moderated F test at this false discovery rate, allowing for batches and
    subjects. Without replicates, its variance must exceed that of most genes. It takes logs."""
    test: Hypothesis = "any"
    """For `max_fdr`: any difference among the groups; every term with the `condition`, or with the
    `time`; or their `interaction` alone."""
    top_variable: int | None = Field(None, ge=1)
    """The number of genes to retain after the other rules: those with the highest variance."""

    top_overdispersed: int | None = Field(None, ge=1)
    """The number of genes to retain last: those whose variance most exceeds its trend in the mean.
    These are the highly variable genes of single cells. It takes logs."""

    @model_validator(mode="after")
    def _require_rule(self) -> Self:
        rules = [
            name for name in type(self).model_fields if name not in ("min_samples", "scale", "test")
        ]
        if all(getattr(self, rule) is None for rule in rules):
            raise ValueError(f"give at least one of {', '.join(rules)}")
        return self


def filter_genes(data: Dataset, settings: FilterSettings) -> Dataset:
    if settings.min_fold_change is not None and settings.scale is None:
        is_logged = data.scale == "log"
        settings = settings.model_copy(
            update={"scale": "log2" if is_logged else _infer_fold_change_scale(data)}
        )
        data = (
            data
            if is_logged
            else data.with_notes(
                f"for the fold change, the values are taken as {settings.scale}. Set `scale` if not"
            )
        )
    data = data.without_rows(data.empty_rows, "no values")
    if settings.max_missing is not None and data.has_missing_values:
        is_sparse = np.isnan(data.values).mean(axis=1) > settings.max_missing
        data = data.without_rows(is_sparse, f"filter: over {100 * settings.max_missing:g}% missing")
    if settings.min_level is not None:
        is_low = _count_at_least(data, settings.min_level) < settings.min_samples
        data = data.without_rows(is_low, f"filter: level below {settings.min_level:g}")
    if settings.min_variance is not None:
        is_below_threshold = _compute_variances(data) < settings.min_variance
        data = data.without_rows(
            is_below_threshold,
            f"filter: variance below {settings.min_variance:g}",
            is_expressed=True,
        )
    if settings.min_fold_change is not None:
        low, high = _compute_ranges(data)
        if settings.scale == "log2":
            is_below_threshold = high - low < np.log2(settings.min_fold_change)
        elif (low < 0).any():
            raise InputError(
                "a fold change needs non-negative values. Put `log2: {floor: 1}` first, or set "
                "`scale: log2`."
            )
        else:
            is_below_threshold = (high < settings.min_fold_change * low) | (high == 0)
        data = data.without_rows(
            is_below_threshold,
            f"filter: fold change below {settings.min_fold_change:g}",
            is_expressed=True,
        )
    if settings.max_fdr is not None and data.shape[0]:
        is_flat = _find_flat_genes(data.densify(), settings.test, settings.max_fdr)
        data = data.without_rows(
            is_flat, f"filter: {_describe_failed_test(data, settings.test)}", is_expressed=True
        )
    if settings.top_variable is not None and settings.top_variable < data.shape[0]:
        variances = _compute_variances(data)
        if np.ptp(variances) <= 1e-3 * variances.max():
            raise InputError(
                "all genes have the same variance, so none is the most variable. Filter before "
                "standardizing."
            )
        data = _retain_top_genes(data, variances, settings.top_variable, "variable")
    if settings.top_overdispersed is not None and settings.top_overdispersed < data.shape[0]:
        means = data.sparse.gene_moments.means if data.sparse else np.nanmean(data.values, axis=1)
        residuals = compute_trend_residuals(_round_significant(means), _compute_variances(data))
        data = _retain_top_genes(data, residuals, settings.top_overdispersed, "overdispersed")
    return data


def _retain_top_genes(data: Dataset, scores: Floats, gene_count: int, adjective: str) -> Dataset:
    # Ties are broken by id, so that the result does not depend on the row order.
    ranks = np.argsort(np.lexsort((data.genes.astype(str), -scores)))
    reason = f"filter: not among the {gene_count} most {adjective}"
    return data.without_rows(ranks >= gene_count, reason, is_expressed=True)


def _count_at_least(data: Dataset, level: float) -> IntArray:
    if data.sparse is not None:
        return data.sparse.count_at_least(level)
    return np.asarray((data.values >= level).sum(axis=1))


def _compute_ranges(data: Dataset) -> tuple[Floats, Floats]:
    if data.sparse is not None:
        return data.sparse.compute_gene_ranges()
    return np.nanmin(data.values, axis=1), np.nanmax(data.values, axis=1)


def _round_significant(values: Floats) -> Floats:
    """Round to 12 significant digits, so that ties do not depend on the order of summation."""
    return np.array([float(f"{value:.11e}") for value in values.tolist()])


def _find_flat_genes(data: Dataset, hypothesis: Hypothesis, max_fdr: float) -> BoolArray:
    tests = run_gene_tests(data, hypothesis)
    is_tested = ~np.isnan(tests.p)
    # Storey's (2002) estimate of the number of null genes. If retaining all of them stays within
    # `max_fdr`, as in a preselected list, no tested gene is excluded.
    flat_count = 2 * (np.count_nonzero(tests.p > 0.5) + 1)
    return ~is_tested if flat_count <= max_fdr * is_tested.sum() else ~(tests.q <= max_fdr)


def _describe_failed_test(data: Dataset, hypothesis: Hypothesis) -> str:
    if hypothesis != "any":
        return f"no significant effect of the {hypothesis}"
    if data.columns.has_replicates or "spread" in data.cells:
        return "flat, within the noise of its replicates"
    return "flat, within the variance of most genes"


def _infer_fold_change_scale(data: Dataset) -> str:
    scale = infer_scale(replace(data, scale=None))
    return "log2" if scale in ("log", "signed log", "standardized") else "linear"


def _compute_variances(data: Dataset) -> Floats:
    """Return row variances, 0 for a single value. Sorting makes them invariant to column order."""
    if data.sparse is not None:
        return _round_significant(data.sparse.gene_moments.variances)
    values = np.sort(data.values, axis=1)
    # NaN sorts last.
    has_missing = np.isnan(values[:, -1]).any()
    missing_counts = np.isnan(values).sum(axis=1) if has_missing else np.zeros(len(values), int)
    counts, compute_sum = values.shape[1] - missing_counts, np.nansum if has_missing else np.sum
    values -= values[:, :1].copy()
    values -= compute_sum(values, axis=1, keepdims=True) / counts[:, None]
    values *= values
    variances: Floats = compute_sum(values, axis=1) / np.maximum(counts - 1, 1)
    return _round_significant(variances)


PLUGIN = Transform(
    "filter",
    filter_genes,
    FilterSettings,
    selects=True,
    sparse=True,
    matrix_copies=4,
    title="filtering",
    summary="Excludes genes by missing fraction, level, variance, fold change, F test or rank.",
)
