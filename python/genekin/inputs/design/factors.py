"""The factors of an experiment, as integer codes for each sample."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from genekin.data.axis_metadata import AxisMetadata
from genekin.data.role_names import rank_as_control
from genekin.errors import InputError, format_list
from genekin.runtime.arrays import Floats, IntArray

COVARIATE_PREFIX = "covariate:"
"""Precedes a covariate's heading in the keys of `AxisMetadata.fields`."""


def encode_labels(labels: ArrayLike | Sequence[str]) -> IntArray:
    """Encode labels as the levels of a factor.

    Parameters
    ----------
    labels : array-like, shape (sample_count,)
        A label for each sample.

    Returns
    -------
    ndarray of int, shape (sample_count,)
        Codes from 0, in order of first appearance.
    """
    codes: IntArray = pd.factorize(np.asarray(labels))[0].astype(np.int64)
    return codes


def combine_codes(first: IntArray, second: IntArray) -> IntArray:
    """Encode the combinations of two factors as one factor.

    Parameters
    ----------
    first, second : ndarray of int, shape (sample_count,)
        The level codes of the factors, from 0.

    Returns
    -------
    ndarray of int, shape (sample_count,)
        Codes from 0, in lexicographic order of the combinations.
    """
    codes: IntArray = np.unique(first * (second.max() + 1) + second, return_inverse=True)[1]
    return codes


def count_levels(codes: IntArray) -> int:
    """Count the levels of a factor.

    Parameters
    ----------
    codes : ndarray of int, shape (sample_count,)
        Consecutive level codes, from 0.

    Returns
    -------
    int
    """
    return int(codes.max()) + 1


def is_nested(inner: IntArray, outer: IntArray) -> bool:
    """Return whether each level of `inner` lies within one level of `outer`."""
    return count_levels(combine_codes(inner, outer)) == count_levels(inner)


def build_indicators(codes: IntArray) -> Floats:
    """Return the samples x levels matrix of 0 and 1 of a factor."""
    indicators: Floats = (codes[:, None] == np.arange(count_levels(codes))).astype(float)
    return indicators


def find_components(first: IntArray, second: IntArray) -> IntArray:
    """Label the samples that are linked by sharing a level of either factor.

    A contrast of one factor is estimable beside the other only within such a component.

    Parameters
    ----------
    first, second : ndarray of int, shape (sample_count,)
        The level codes of the factors, from 0.

    Returns
    -------
    ndarray of int, shape (sample_count,)
        Each sample's connected component, from 0.
    """
    components = first
    while True:
        previous = components
        for codes in second, first:
            lowest = np.full(count_levels(codes), len(codes))
            np.minimum.at(lowest, codes, components)
            components = lowest[codes]
        if np.array_equal(components, previous):
            return encode_labels(components)


class Control(NamedTuple):
    """The reference condition."""

    name: str
    is_arbitrary: bool
    """Neither the user nor the conditions' names single it out, so it is the first of equals."""


def find_control(columns: AxisMetadata) -> Control | None:
    """Find the reference condition of the retained samples.

    Parameters
    ----------
    columns : AxisMetadata
        The sample metadata, `Dataset.columns`.

    Returns
    -------
    Control or None
        `None` if the samples have no conditions.
    """
    conditions, is_control = columns.get("condition"), columns.get("is_control")
    if conditions is None:
        return None
    if is_control is not None and is_control.any():
        return Control(conditions[is_control][0], is_arbitrary=False)
    ranks = {name: rank_as_control(name) for name in dict.fromkeys(conditions)}
    best = [name for name, rank in ranks.items() if rank == max(ranks.values())]
    return Control(best[0], is_arbitrary=len(best) > 1)


@dataclass(frozen=True, eq=False)
class Design:
    """Each sample's level of each factor. A factor that is absent has one level."""

    condition: IntArray
    """The control is level 0."""
    time: IntArray
    """The levels are in ascending order of time."""
    batch: IntArray
    """The level of each sample's technical batch."""
    subject: IntArray
    """The level of each sample's subject, if subjects are sampled repeatedly."""
    covariates: tuple[Floats, ...] = ()
    """Each covariate's values, standardized."""

    @property
    def group(self) -> IntArray:
        """The combinations of condition and time."""
        return combine_codes(self.condition, self.time)

    @property
    def has_replicates(self) -> bool:
        """Whether there are several groups, and some group has independent replicates."""
        group = self.group
        units = combine_codes(group, self.subject) if self.subject.any() else np.arange(len(group))
        return 1 < count_levels(group) < count_levels(units)

    def select_protected_factor(self) -> IntArray:
        """Return the finest factor of interest whose effects can be fitted beside the batch's."""
        if self.has_replicates:
            return self.group
        is_condition_repeated = count_levels(self.condition) < len(self.condition)
        return self.condition * is_condition_repeated

    def list_nuisance_roles(self) -> list[str]:
        """Return those of "batch", "subject" and "covariate" that vary among the samples."""
        roles = [role for role in ("batch", "subject") if getattr(self, role).any()]
        return roles + ["covariate"] * bool(self.covariates)


def build_design(columns: AxisMetadata) -> Design:
    """Encode the experimental design of the retained samples.

    Parameters
    ----------
    columns : AxisMetadata
        The sample metadata, `Dataset.columns`.

    Returns
    -------
    Design
    """

    def encode_field(role: str) -> IntArray:
        labels = columns.get(role)
        return (
            np.zeros(len(columns.retained_indices), np.int64)
            if labels is None
            else encode_labels(labels)
        )

    condition, subject = encode_field("condition"), encode_field("subject")
    if control := find_control(columns):
        is_control = columns.get("condition") == control.name
        condition = np.unique(np.where(is_control, -1, condition), return_inverse=True)[1]
    times = columns.get("time")
    time = encode_field("time") if times is None else np.unique(times, return_inverse=True)[1]
    group = combine_codes(condition, time)
    # A subject that is sampled once, or that is the only one of its groups, is no factor.
    is_unreplicated = is_nested(group, subject) and not is_nested(subject, group) and group.any()
    if count_levels(subject) == len(subject) or is_unreplicated:
        subject = np.zeros_like(subject)
    covariates = [values for values in get_covariates(columns).values() if np.ptp(values)]
    return Design(
        condition,
        time,
        encode_field("batch"),
        subject,
        tuple(map(standardize_covariate, covariates)),
    )


def get_covariates(columns: AxisMetadata) -> dict[str, Floats]:
    """Return the retained samples' values of each covariate, by heading."""
    return {
        name.removeprefix(COVARIATE_PREFIX): values[columns.retained_indices]
        for name, values in sorted(columns.fields.items(), key=lambda item: item[0])
        if name.startswith(COVARIATE_PREFIX)
    }


def standardize_covariate(values: Floats) -> Floats:
    """Scale a covariate to mean 0 and standard deviation 1. A missing value becomes the mean."""
    return np.asarray(np.nan_to_num((values - np.nanmean(values)) / np.nanstd(values)))


def require_separable_batches(columns: AxisMetadata) -> None:
    """Check that differences between groups can be distinguished from nuisance effects.

    Parameters
    ----------
    columns : AxisMetadata
        The sample metadata, `Dataset.columns`.

    Raises
    ------
    InputError
        If the batch or a covariate is confounded with the condition or the time.
    """
    design = build_design(columns)
    for heading, values in get_covariates(columns).items():
        if np.ptp(values) and is_nested(design.select_protected_factor(), encode_labels(values)):
            raise InputError(
                f"the covariate {heading!r} is constant within each group, so its effect cannot be "
                "distinguished from that of the groups. Remove it from `covariate`."
            )
    if not design.batch.any():
        return
    if not (factor := design.select_protected_factor()).any():
        # Without replicates, batches that interleave in time can be estimated from their means.
        factor = _bridge_batches_in_time(design)
    components = find_components(factor, design.batch)
    if not components.any() or not factor.any():
        return
    role = "time" if is_nested(design.time, components) else "condition"
    labels = columns.fields["time_label" if role == "time" else role][columns.retained_indices]
    batches = columns.fields["batch"][columns.retained_indices]
    first = components == 0
    raise InputError(
        f"the batch is confounded with the {role}: {format_list(dict.fromkeys(labels[first]))} "
        f"(batch {format_list(dict.fromkeys(batches[first]))}) shares no batch with "
        f"{format_list(dict.fromkeys(labels[~first]))}, so a difference between them cannot be "
        "distinguished from a batch effect. Add samples that link the batches or, to accept that, "
        "set `batch: none` (--batch none)."
    )


def _bridge_batches_in_time(design: Design) -> IntArray:
    """Return a code for each run of times that is spanned by overlapping batches."""
    is_spanned = np.zeros(count_levels(design.time), bool)
    for batch in range(count_levels(design.batch)):
        times = design.time[design.batch == batch]
        is_spanned[times.min() + 1 : times.max() + 1] = True
    codes: IntArray = (np.cumsum(~is_spanned) - 1)[design.time]
    return codes
