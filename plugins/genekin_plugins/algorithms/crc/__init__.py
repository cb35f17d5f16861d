"""Run Chinese restaurant clustering, with inverted and time-shifted profiles."""

from dataclasses import replace
from typing import Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from genekin import kernel
from genekin.plugin import Algorithm, Fit, Floats, InputError, IntArray, Matrix
from genekin_plugins.algorithms.crc.figure import draw_dendrogram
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

# The weight of the prior mean, in rows, and the shape of the variance prior.
_PRIORS = {"pooled": (1.0, 0.5), "fine": (0.5, 2.0), "wide": (1.0, 16.0)}
_MIN_WINDOW_LENGTH = 2


class ChineseRestaurant(PartitionSamplerSettings):
    chains: int = Field(20, ge=1, le=100)
    """The number of independent chains, each with a random initialization."""
    sweeps: int = Field(100, ge=8)
    """The number of sweeps per chain. A sweep updates every row once."""
    proposals: int = Field(10, ge=0, le=10_000)
    """The number of split-merge proposals per sweep."""
    prior: Literal["pooled", "fine", "wide"] | None = None
    """`pooled` uses the mean and variance of all values. `fine` uses those of each column, and
    finds more and tighter clusters. `wide` also shrinks each cluster's variance towards the
    column's. The default is `wide` for at least 30 columns and at most 5 rows per column, and
    otherwise `pooled`."""
    inversion: bool = False
    """Lets a row join a cluster whose profile is its negation."""
    max_shift: int = Field(0, ge=0, le=100)
    """The maximum offset, in time points, between two rows of a cluster. 2 allows one in each
    direction."""
    estimate: kernel.Loss | None = None
    """Instead of the most probable partition: the one with minimum expected loss, by `binder` or
    `vi`."""
    merge: bool | None = None
    """Merges the clusters that no valley in the density separates, since the model cuts a group
    whose columns are correlated. By default it applies to samples and to wide data, unless `prior`,
    `estimate`, `inversion` or `max_shift` is set."""
    covariance: Literal["auto", "diagonal"] = "auto"
    """`auto` gives the clusters of wide data one shared covariance matrix, if the columns are
    correlated within them. `diagonal` always takes the columns as independent, as do `prior`,
    `inversion`, `max_shift` and `merge: false`."""

    @model_validator(mode="after")
    def _check_prior_supports_variants(self) -> Self:
        if self.prior in ("fine", "wide") and (self.inversion or self.max_shift):
            raise ValueError(f"inversion and max_shift need `prior: pooled`, got `{self.prior}`")
        if self.merge and (self.inversion or self.max_shift):
            raise ValueError("inversion and max_shift need `merge: false`")
        return self


def fit(data: Matrix, settings: ChineseRestaurant, _: None, rng: np.random.Generator) -> Fit:
    prior = settings.prior or _choose_prior(data.values, settings)
    values, used_columns = _standardise_for_prior(data.values, settings, prior)
    rows, columns = compute_visiting_order(values)
    windows = (
        _build_shift_windows(data, settings.max_shift) if settings.max_shift else [columns.tolist()]
    )
    shrinkage, shape = _PRIORS[prior]
    unit = 1.0
    if prior == "wide":
        # The kernel's prior has the scale 1. This unit centers it on the column's variance.
        shrinkage, unit = (
            get_wide_shrinkage(len(values)),
            np.sqrt(shape * len(values) / max(len(values) - 1, 1)),
        )
    model = kernel.ChineseRestaurantModel(
        values[rows] / unit,
        shrinkage=shrinkage,
        shape=shape,
        windows=windows,
        inversion=settings.inversion,
    )
    schedule = settings.build_schedule(rng)
    if prior == "wide" and _allows_shared_covariance(settings):
        chains, shared = sample_wide_rows(
            values[np.ix_(rows, columns)], schedule, model.sample_chains
        )
    else:
        chains, shared = model.sample_chains(schedule), None

    posterior = Posterior(data, rows, chains, schedule.retained_sweeps)
    log_posteriors = chains.best_log_posteriors
    best_chain = int(
        np.argmax(log_posteriors >= log_posteriors.max() - 1e-10 * abs(log_posteriors.max()))
    )
    estimates = posterior.compute_estimates(chains.best_labels[best_chain])
    labels = (
        estimates[settings.estimate]
        if settings.estimate
        else posterior.renumber_labels(chains.best_labels[best_chain])
    )
    sampled_cluster_count = int(labels.max()) + 1
    if _is_merging_enabled(data, settings):
        labels = posterior.renumber_labels(
            shared.merge_clusters(labels)
            if shared
            else merge_correlated_clusters(values[rows], labels)
        )
    assignment = model.summarize_partition(
        labels, chains.best_variants[best_chain], settings.concentration
    )
    memberships = assignment.memberships
    if shared:
        memberships = compute_draw_memberships(chains, labels)
    result = posterior.build_fit(posterior.build_base_fit(estimates), labels, memberships)
    offsets, inverted = np.divmod(
        posterior.restore_order(assignment.variants.astype(int)), 1 + settings.inversion
    )
    modal_inversions, modal_offsets = (
        _find_cluster_modes(inverted, result.labels),
        _find_cluster_modes(offsets, result.labels),
    )
    members = {
        "row": np.arange(len(labels)),
        "cluster": result.labels,
        "probability": posterior.restore_order(memberships[np.arange(len(labels)), labels]),
        "sign": np.where(inverted == modal_inversions[result.labels], 1, -1),
        "shift": offsets - modal_offsets[result.labels],
    }
    # Without shifts, the profiles use the same column order as the other figures.
    display_order = np.argsort(
        np.argsort(data.columns.compute_design_order())[used_columns[columns]]
    )
    profiles = assignment.profiles * unit * (1 - 2 * modal_inversions[:, None])
    tables = _build_cluster_tables(
        labels, assignment, profiles if settings.max_shift else profiles[:, display_order]
    )
    tables = {"members": pd.DataFrame(members), **tables, **result.tables}
    details = {
        **result.details,
        "prior": prior,
        "covariance": "shared" if shared else "diagonal",
        "sampled_clusters": sampled_cluster_count,
    }
    return replace(result, tables=tables, details=details)


def _allows_shared_covariance(settings: ChineseRestaurant) -> bool:
    return settings.covariance == "auto" and not settings.prior and settings.merge is not False


def _is_merging_enabled(data: Matrix, settings: ChineseRestaurant) -> bool:
    if settings.merge is not None:
        return settings.merge
    if settings.prior or settings.estimate or settings.inversion or settings.max_shift:
        return False
    return data.axis == "samples" or is_wide(data.values)


def _choose_prior(values: Floats, settings: ChineseRestaurant) -> str:
    needs_one_scale = settings.inversion or settings.max_shift
    return "wide" if is_wide(values) and not needs_one_scale else "pooled"


def _standardise_for_prior(
    values: Floats, settings: ChineseRestaurant, prior: str
) -> tuple[Floats, IntArray]:
    """Return the values scaled to a prior of mean 0 and scale 1, and their column indices.

    Constant columns would only favor large clusters, so they are dropped unless rows can shift.
    """
    used_columns = np.flatnonzero(np.fmax.reduce(values) > np.fmin.reduce(values))
    if settings.max_shift or not len(used_columns):
        used_columns = np.arange(values.shape[1])
    if prior != "pooled":
        return scale_columns_to_unit_rms(centre_columns(values[:, used_columns])), used_columns
    standardised_values = scale_to_unit_rms(centre_columns(values[:, used_columns].reshape(-1, 1)))[
        0
    ]
    return standardised_values.reshape(len(values), -1), used_columns


def _build_shift_windows(data: Matrix, max_shift: int) -> list[list[int]]:
    """Return the column indices for each shift. No window spans two conditions' series."""
    order, conditions = data.columns.compute_design_order(), data.columns.get("condition")
    has_times = "time" in data.columns.fields
    if data.columns.has_replicates:
        raise InputError(
            "max_shift needs one column for each time. "
            + (
                "Add the step `replicates`."
                if has_times
                else "Give the sample sheet a `time` column."
            )
        )
    series = [order]
    if has_times and conditions is not None:
        series = [order[conditions[order] == name] for name in sorted(set(conditions))]
    if (min_length := min(map(len, series))) < max_shift + _MIN_WINDOW_LENGTH:
        raise InputError(
            f"max_shift: {max_shift} needs at least {max_shift + _MIN_WINDOW_LENGTH} times "
            f"in each condition, and there are {min_length}. Lower it."
        )
    return [
        [
            int(column)
            for times in series
            for column in times[first : len(times) - max_shift + first]
        ]
        for first in range(max_shift + 1)
    ]


def _find_cluster_modes(values: IntArray, labels: IntArray) -> IntArray:
    """Return the most frequent value in each cluster."""
    counts = np.zeros((labels.max() + 1, values.max() + 1), int)
    np.add.at(counts, (labels, values), 1)
    modes: IntArray = counts.argmax(axis=1)
    return modes


def _build_cluster_tables(
    labels: IntArray, assignment: kernel.PartitionSummary, profiles: Floats
) -> dict[str, pd.DataFrame]:
    (k, column_count), merges = profiles.shape, assignment.dendrogram
    first, second = np.triu_indices(k, 1)
    tables = {
        "clusters": {
            "cluster": np.arange(k),
            "size": np.bincount(labels),
            "tightness": assignment.tightness,
        },
        "distances": {"cluster": first, "other": second + 1, "distance": assignment.distances},
        "dendrogram": {
            "node": np.arange(k + 1, 2 * k),
            "left": merges[:, 0].astype(int) + 1,
            "right": merges[:, 1].astype(int) + 1,
            "distance": merges[:, 2],
            "height": np.maximum.accumulate(merges[:, 2].clip(0)),
        },
        "aligned": {
            "cluster": np.arange(k).repeat(column_count),
            "position": np.tile(np.arange(1, column_count + 1), k),
            "value": profiles.ravel(),
        },
    }
    return {name: pd.DataFrame(columns) for name, columns in tables.items()}


PLUGIN = Algorithm(
    "crc",
    fit,
    ChineseRestaurant,
    k="never",
    missing=True,
    check=lambda data, settings: (
        settings.max_shift and _build_shift_windows(data, settings.max_shift)
    ),
    diagnostic_tables=("trace", "chains"),
    figures={"dendrogram": draw_dendrogram, "trace": draw_trace},
    memory=lambda data, settings, _: settings.estimate_memory(data, 6),
    soft=True,
    sort_rows=True,
    title="Chinese restaurant clustering",
    summary="Chinese restaurant clustering: finds k, and inverted or time-shifted profiles.",
    cite=["Qin 2006, Bioinformatics 22:1988"],
)
