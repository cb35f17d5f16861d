"""Fit an infinite Gaussian mixture that models the variance between replicates."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from genekin import kernel
from genekin.plugin import Algorithm, Fit, Matrix, relabel_leaves
from genekin_plugins.algorithms.mcmc import (
    PartitionSamplerSettings,
    Posterior,
    centre_columns,
    compute_draw_memberships,
    compute_visiting_order,
    draw_trace,
    get_wide_shrinkage,
    is_wide,
    scale_columns_to_unit_rms,
    scale_to_unit_rms,
)
from genekin_plugins.algorithms.merging.correlation import merge_correlated_clusters
from genekin_plugins.algorithms.shared_covariance import sample_wide_rows
from genekin_plugins.algorithms.trees import DynamicCutSettings

# With fewer rows of noise, a prior of variance 1 makes singletons likelier than one cluster.
_MIN_ROWS_FOR_UNIT_PRIOR = 60
_DEFAULT_FLOOR = 0.5


class InfiniteMixture(DynamicCutSettings, PartitionSamplerSettings):
    errors: Literal["elliptical", "spherical", "none"] = "elliptical"
    """The variance of the replicates: one per value (`elliptical`), one per row (`spherical`), or
    `none` to use only their means. It requires the step `replicates`."""
    floor: float = Field(_DEFAULT_FLOOR, ge=0, le=100)
    """The minimum variance within a cluster, as a fraction of the data's variance. Lower values
    give finer clusters."""
    height: Annotated[float, Field(gt=0, le=1)] | Literal["dynamic"] = 1.0
    """Without k, the tree is cut below this height. At 1, two clusters are merged unless some pair
    of their rows never co-clusters. `dynamic` applies the dynamic hybrid cut."""
    estimate: kernel.Loss | None = None
    """Instead of a cut: the partition with minimum expected loss, by `binder` or `vi`."""
    covariance: Literal["auto", "diagonal"] = "auto"
    """If the columns of wide data are correlated within clusters, `auto` gives the clusters one
    shared covariance matrix, or merges them. `diagonal` always takes the columns as independent, as
    do replicates and any other `floor` than the default."""


def fit(
    data: Matrix,
    settings: InfiniteMixture,
    ks: Sequence[int | None],
    rng_for: Callable[[None], np.random.Generator],
) -> list[Fit]:
    has_replicates = settings.errors != "none" and np.any(data.cells.get("counts", 0) > 1)
    # An imputed value has no replicates, so it is treated as missing.
    means, scale = scale_to_unit_rms(
        centre_columns(data.observed if has_replicates else data.values)
    )
    # The kernel's prior of a cluster's mean has the variance 1, so a larger unit widens that prior.
    prior_variance = 1.0
    if is_wide(means) and len(means) < _MIN_ROWS_FOR_UNIT_PRIOR:
        prior_variance = 0.5 + 1 / get_wide_shrinkage(len(means))
    means, scale = means / np.sqrt(prior_variance), scale * np.sqrt(prior_variance)
    rows, columns = compute_visiting_order(means)
    order = np.ix_(rows, columns)
    replicates = None
    if has_replicates:
        counts = np.where(np.isnan(means), 0, data.cells["counts"].clip(1))
        sds = np.fmin(np.nan_to_num(data.cells["spread"]), 1e10 * scale) / scale
        replicates = counts[order], (sds**2 * (counts - 1).clip(0))[order]
    schedule = settings.build_schedule(rng_for(None))
    sample_diagonal = partial(
        kernel.sample_replicate_mixture,
        means[order],
        floor=settings.floor / prior_variance,
        replicates=replicates,
        spherical=settings.errors == "spherical",
    )
    allows_correlation = (
        settings.covariance == "auto"
        and settings.floor == _DEFAULT_FLOOR
        and is_wide(means)
        and not has_replicates
    )
    if allows_correlation:
        chains, shared = sample_wide_rows(means[order], schedule, sample_diagonal)
    else:
        chains, shared = sample_diagonal(schedule), None

    posterior, tree = (
        Posterior(data, rows, chains, schedule.retained_sweeps),
        chains.draws.build_tree(means[order]),
    )
    if settings.height == "dynamic":
        separations = 1 - chains.draws.pairwise()[~np.tri(len(rows), dtype=bool)]
        height_labels, _ = settings.cut_branches(tree, kernel.Distances.from_condensed(separations))
        # The posterior summaries require a partition, so each unassigned row is a singleton.
        is_unassigned = height_labels < 0
        height_labels[is_unassigned] = height_labels.max() + 1 + np.arange(is_unassigned.sum())
    elif shared and settings.height == 1:
        # With few rows, distinct clusters merge in some draws, and the cut would join them.
        best_labels = chains.best_labels[chains.best_log_posteriors.argmax()]
        height_labels = shared.merge_clusters(best_labels)
    else:
        height_labels = kernel.cut_at_height(tree, settings.height - 1e-9)
        if allows_correlation and settings.height == 1:
            standardized = scale_columns_to_unit_rms(means[order])
            height_labels = merge_correlated_clusters(standardized, height_labels)
    estimates = posterior.compute_estimates(height_labels)
    base_fit = posterior.build_base_fit(estimates)
    base_fit = replace(
        base_fit,
        tree=None if settings.estimate else relabel_leaves(tree, rows),
        details={
            **base_fit.details,
            "errors": settings.errors if has_replicates else "none",
            "covariance": "shared" if shared else "diagonal",
        },
        notes=[*base_fit.notes, *_warn_unmerged_replicates(data, settings)],
    )
    default_labels = estimates[settings.estimate] if settings.estimate else height_labels
    fits = []
    for k in ks:
        labels = kernel.cut_tree(tree, k) if k else default_labels
        fits.append(posterior.build_fit(base_fit, labels, compute_draw_memberships(chains, labels)))
    return fits


def _warn_unmerged_replicates(data: Matrix, settings: InfiniteMixture) -> list[str]:
    if settings.errors == "none" or not data.columns.has_replicates:
        return []
    return [
        "some samples share a condition and a time, but count as separate experiments. "
        "To model their variance, add the step `replicates`"
    ]


PLUGIN = Algorithm(
    "imm",
    fit,
    InfiniteMixture,
    k="optional",
    instead_of_k="estimate",
    every_k=True,
    missing=True,
    diagnostic_tables=("trace", "chains"),
    figures={"trace": draw_trace},
    memory=lambda data, settings, _: settings.estimate_memory(data, 4),
    soft=True,
    sort_rows=True,
    title="an infinite Gaussian mixture",
    summary="An infinite mixture that finds k, and in which noisy replicates get less weight.",
    cite=[
        "Medvedovic and Sivaganesan 2002, Bioinformatics 18:1194",
        "Medvedovic, Yeung and Bumgarner 2004, Bioinformatics 20:1222",
    ],
)
