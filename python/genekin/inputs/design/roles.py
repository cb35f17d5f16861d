"""Assigns the sample sheet's columns to their roles in the experimental design."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import BeforeValidator, PlainSerializer

from genekin.contract.settings import Settings, parse_settings
from genekin.data.axis_metadata import AxisMetadata, to_string_array
from genekin.data.dataset import Dataset
from genekin.data.id_matching import match_ids
from genekin.data.role_names import get_role_of_heading, is_event_indicator, rank_as_control
from genekin.errors import InputError, format_list, format_unknown_name
from genekin.inputs.cells import is_single_cell
from genekin.inputs.design.factors import COVARIATE_PREFIX, combine_codes, encode_labels, is_nested
from genekin.inputs.metadata_join import get_category_order, get_column_labels, require_one_spelling
from genekin.inputs.time_parsing import parse_times_in_names, read_times
from genekin.runtime.arrays import Floats

NO_COLUMN = "none"
ROLES = ("condition", "time", "batch", "subject")
# A column with at most this many distinct times is a design, even beside an event indicator.
_MAX_DESIGN_TIME_COUNT = 12
_NOTE_PREFIX = "samples that differ in "
_ROLE_FIELDS = {"time": ("time", "time_label"), "condition": ("condition", "is_control")}

ColumnNames = Annotated[
    tuple[str, ...],
    BeforeValidator(lambda names: [names] if isinstance(names, str) else names, list[str] | str),
    PlainSerializer(lambda names: names[0] if len(names) == 1 else list(names), when_used="json"),
]


class RoleSettings(Settings):
    condition: ColumnNames | None = None
    """The sheet's column of conditions, a list of columns whose combinations are the conditions,
    or `none`. By default `condition`, with any column such as `genotype` that splits replicates."""
    time: str | None = None
    """The sample sheet's column of times, or `none`. By default `time`, if that column exists."""
    time_order: tuple[str, ...] = ()
    """The order of the times, if they are words."""
    batch: ColumnNames | None = None
    """The sample sheet's column of technical batches, a list, or `none`. By default `batch`."""
    subject: str | None = None
    """The sample sheet's column of repeatedly sampled donors, animals or cell lines, or `none`. By
    default `subject`."""
    covariate: ColumnNames | None = None
    """The sample sheet's numeric columns to adjust for, such as age or RNA integrity, or `none`."""
    control: Annotated[str, BeforeValidator(str)] | None = None
    """The reference condition. By default the one named like a control, or else the first."""
    ignore: ColumnNames = ()
    """The sample sheet's columns to omit from the design. `auto` requires no role for them."""


def get_role_settings(data: Dataset, overrides: Mapping[str, Any] | None = None) -> RoleSettings:
    """Return the role settings that `data` was read with, updated with `overrides`."""
    return parse_settings(RoleSettings, {**data.role_settings, **(overrides or {})})


def assign_roles(data: Dataset, settings: RoleSettings) -> Dataset:
    """Return `data` with each sample's condition, time and nuisance terms as column fields.

    A role that `settings` leaves open keeps the setting that `data` was read with.
    """
    keys = set(RoleSettings.model_fields)
    explicit = settings.model_dump(mode="json", include=keys, exclude_defaults=True)
    data = replace(data, role_settings={**data.role_settings, **explicit})
    settings = get_role_settings(data)
    if "group" in data.columns.fields:
        # Merged replicates have the roles by which they were merged.
        if explicit:
            raise InputError(f"{format_list(explicit)}: set roles before the step `replicates`.")
        return data
    columns = _without_disabled_roles(data.columns, settings)
    find_columns(columns, "ignore", settings.ignore)
    if settings.time is None and any(
        is_survival_time(columns, heading)
        for heading in get_role_columns(columns, "time", settings)
    ):
        return _assign_without_role(data, "time", "has survival times, not sampling times")
    try:
        columns = columns.with_fields(_read_time_fields(columns, settings))
    except InputError:
        if settings.time is not None or settings.time_order or not _has_optional_design(data):
            raise
        return _assign_without_role(data, "time", "has missing values, or words of no known order")
    for role in "batch", "subject":
        headings = get_role_columns(columns, role, settings)
        columns = _with_role(columns, role, headings)
    columns = _with_covariates(columns, settings)
    headings = get_role_columns(columns, "condition", settings)
    is_incomplete = not all(all(get_labels(columns, heading)) for heading in headings)
    if is_incomplete and settings.condition is None and _has_optional_design(data):
        return _assign_without_role(data, "condition", "has missing values")
    columns = _with_role(columns, "condition", headings)
    # An earlier assignment's notes no longer hold.
    notes = [note for note in data.notes if not note.startswith(_NOTE_PREFIX)]
    replicate_notes = list(_describe_replicate_groups(columns, settings, headings))
    if replicate_notes and not _has_optional_design(data):
        notes += replicate_notes
    return replace(data, columns=_with_control(columns, settings.control), notes=tuple(notes))


def reject_control_without_conditions(data: Dataset) -> None:
    """Raise if `data` was read with a `control`, although no column of conditions was assigned."""
    if (control := get_role_settings(data).control) is not None and data.conditions is None:
        raise InputError(
            f"control: {control!r} is no condition, since the samples have none. Name the sample "
            "sheet's column of conditions in `condition` (--condition)."
        )


def is_survival_time(columns: AxisMetadata, heading: str) -> bool:
    """Return whether the column `heading` has many times, and the sheet has an event indicator."""
    return len(set(get_labels(columns, heading))) > _MAX_DESIGN_TIME_COUNT and any(
        is_event_indicator(name, get_labels(columns, name)) for name in get_headings(columns)
    )


def _has_optional_design(data: Dataset) -> bool:
    """Return whether the samples are cells or embedded points, which are never averaged."""
    return data.scale == "embedding" or is_single_cell(data, data.default_axis)


def _assign_without_role(data: Dataset, role: str, reason: str) -> Dataset:
    """Assign the other roles, and leave the default column of `role` as an annotation."""
    data = data.with_notes(f"the column {role!r} {reason}, so it is only an annotation")
    return assign_roles(data, parse_settings(RoleSettings, {role: NO_COLUMN}))


def _describe_replicate_groups(
    columns: AxisMetadata, settings: RoleSettings, condition_headings: Sequence[str]
) -> Iterator[str]:
    """Yield a note on each factor that the defaults add to the conditions, or average over."""
    added = [heading for heading in condition_headings if heading.casefold() != "condition"]
    if settings.condition is None and added:
        yield (
            f"{_NOTE_PREFIX}{format_list(added)} are no replicates, "
            "so the conditions include that. "
            "The option `condition` overrides it"
        )
    if (groups := columns.find_replicate_groups()) is None:
        return
    averaged = [
        heading
        for heading in list_unassigned_factors(columns, settings)
        if get_role_of_heading(heading) != "replicate"
        and not is_nested(groups, encode_labels(get_labels(columns, heading)))
    ]
    if averaged:
        yield (
            f"{_NOTE_PREFIX}{format_list(averaged)} count as replicates. Name such a column in the "
            "option `condition`, `batch` or `subject`, or else in `ignore`"
        )


def list_unassigned_headings(columns: AxisMetadata, settings: RoleSettings) -> list[str]:
    """Return the headings that have no role, by `settings` or by default, and are not ignored."""
    assigned = {name for role in ROLES for name in get_role_columns(columns, role, settings)}
    return [name for name in get_unclaimed_headings(columns, settings) if name not in assigned]


def list_unassigned_factors(columns: AxisMetadata, settings: RoleSettings) -> list[str]:
    """Return the unassigned headings under which most samples share their value with another."""
    factors = []
    for heading in list_unassigned_headings(columns, settings):
        sizes = np.bincount(encode_labels(get_labels(columns, heading)))
        if len(sizes) > 1 and 2 * sizes[sizes > 1].sum() > sizes.sum():
            factors.append(heading)
    return factors


def _is_disabled(setting: str | Sequence[str] | None) -> bool:
    names = [setting] if isinstance(setting, str) else setting or []
    return [name.casefold() for name in names] == [NO_COLUMN]


def _without_disabled_roles(columns: AxisMetadata, settings: RoleSettings) -> AxisMetadata:
    disabled = [
        field
        for role in ROLES
        if _is_disabled(getattr(settings, role))
        for field in _ROLE_FIELDS.get(role, [role])
    ]
    return replace(columns, fields={k: v for k, v in columns.fields.items() if k not in disabled})


def get_headings(columns: AxisMetadata) -> list[str]:
    """Return the headings of the sample sheet."""
    return [] if columns.table is None else [str(name) for name in columns.table.columns]


def get_labels(columns: AxisMetadata, heading: str) -> list[str]:
    """Return a sheet column's text for the retained samples; empty where it has no value."""
    labels = get_column_labels(columns, heading) or []
    return [labels[index] for index in columns.retained_indices.tolist()]


def find_columns(columns: AxisMetadata, key: str, names: Sequence[str]) -> list[str]:
    """Return the headings that `names` match. A name may list several, with commas."""
    headings, matched_headings = get_headings(columns), []
    for name in names:
        for part in [name] if match_ids([name], headings) else re.split(r"\s*,\s*", name):
            if not (matches := match_ids([part], headings)):
                raise InputError(
                    f"{key}: the sample sheet has an "
                    f"{format_unknown_name('column', part, headings)}"
                )
            matched_headings.append(matches[part])
    return list(dict.fromkeys(matched_headings))


def get_role_columns(columns: AxisMetadata, role: str, settings: RoleSettings) -> list[str]:
    """Return the sheet's headings that have `role` under `settings`, defaults included."""
    setting = getattr(settings, role)
    if _is_disabled(setting):
        return []
    if setting is not None:
        return find_columns(columns, role, [setting] if isinstance(setting, str) else setting)
    unclaimed = get_unclaimed_headings(columns, settings)
    default_headings = [
        name for name in match_ids([role], unclaimed).values() if any(get_labels(columns, name))
    ]
    if role in ("batch", "subject"):
        # An incomplete column is an annotation, unless the user names it.
        return [name for name in default_headings if all(get_labels(columns, name))]
    if role == "condition" and (default_headings or "time" in columns.fields):
        named = [name for name in unclaimed if get_role_of_heading(name) == "condition"]
        return (
            default_headings
            if named == default_headings
            else add_splitting_columns(columns, default_headings, named)
        )
    return default_headings


def get_unclaimed_headings(columns: AxisMetadata, settings: RoleSettings) -> list[str]:
    """Return the headings that `settings` neither give a role nor ignore."""
    claimed = []
    for key in *ROLES, "covariate", "ignore":
        if (setting := getattr(settings, key)) and not _is_disabled(setting):
            claimed += find_columns(
                columns, key, [setting] if isinstance(setting, str) else setting
            )
    return [heading for heading in get_headings(columns) if heading not in claimed]


def add_splitting_columns(
    columns: AxisMetadata, headings: Sequence[str], candidates: Sequence[str]
) -> list[str]:
    """Extend `headings` by the `candidates` that split the groups of `headings` and the time.

    The coarsest come first, so that a column that only combines two others is omitted.
    """
    times = columns.get("time")
    groups = encode_labels(np.zeros(len(columns.retained_indices)) if times is None else times)
    for heading in headings:
        groups = combine_codes(groups, encode_labels(get_labels(columns, heading)))
    chosen = list(headings)
    labels = {heading: get_labels(columns, heading) for heading in candidates}
    for heading in sorted(labels, key=lambda heading: len(set(labels[heading]))):
        split = combine_codes(groups, encode_labels(labels[heading]))
        has_repeats = len(set(labels[heading])) < len(groups)
        if all(labels[heading]) and has_repeats and split.max() > groups.max():
            chosen.append(heading)
            groups = split
    return sorted(chosen, key=get_headings(columns).index)


def _read_complete_column(columns: AxisMetadata, role: str, heading: str) -> list[str]:
    """Return a label for each input sample; every retained sample must have one."""
    retained = get_labels(columns, heading)
    if blank := [name for name, label in zip(columns.ids, retained, strict=True) if not label]:
        raise InputError(
            f"the sample sheet gives no {role} for {format_list(blank)} in the column {heading!r}. "
            f"Fill it in, or set `{role}: none` (--{role} none)."
        )
    return get_column_labels(columns, heading) or []


def _with_role(columns: AxisMetadata, role: str, headings: Sequence[str]) -> AxisMetadata:
    if not headings:
        return columns
    parts = [
        require_one_spelling(_read_complete_column(columns, role, heading), f"{role} labels")
        for heading in headings
    ]
    if len(parts) == 1:
        return columns.with_fields({role: parts[0]})
    combinations = list(zip(*parts, strict=True))
    labels = to_string_array(" ".join(combination) for combination in combinations)
    if len(set(labels)) < len(set(combinations)):
        labels = to_string_array(" / ".join(combination) for combination in combinations)
    return columns.with_fields({role: labels})


def parse_numbers(labels: Sequence[str]) -> Floats:
    """Convert labels to numbers. Any that is not a finite number becomes NaN."""
    numbers = pd.to_numeric(pd.Series(labels, dtype=object), errors="coerce").to_numpy(float)
    return np.where(np.isfinite(numbers), numbers, np.nan)


def _with_covariates(columns: AxisMetadata, settings: RoleSettings) -> AxisMetadata:
    fields = {k: v for k, v in columns.fields.items() if not k.startswith(COVARIATE_PREFIX)}
    columns = replace(columns, fields=fields)
    for heading in get_role_columns(columns, "covariate", settings) if settings.covariate else ():
        labels = np.array(get_labels(columns, heading), object)
        values = parse_numbers(list(labels))
        if invalid := list(dict.fromkeys(labels[np.isnan(values) & (labels != "")])):
            raise InputError(
                f"covariate: the column {heading!r} has values that are not numbers: "
                f"{format_list(invalid)}. Correct them or, for a factor, use `batch`."
            )
        if not np.isnan(values).all():
            values = np.where(np.isnan(values), np.nanmean(values), values)
            field = columns.expand_to_input(values, np.nan)
            columns = columns.with_fields({COVARIATE_PREFIX + heading: field})
    return columns


def _with_control(columns: AxisMetadata, control: str | None) -> AxisMetadata:
    # Without conditions, `control` applies once `infer_roles` has assigned their column.
    if control is None or (labels := columns.get("condition")) is None:
        return columns
    names = list(dict.fromkeys(labels))
    # With several condition columns, the control is their values, separated by commas.
    matches = match_ids([control], names) or match_ids([re.sub(r"\s*,\s*", " ", control)], names)
    if not matches:
        raise InputError(f"control: {format_unknown_name('condition', control, names)}")
    (name,) = matches.values()
    return columns.with_fields({"is_control": np.asarray(columns.fields["condition"] == name)})


def _read_time_fields(columns: AxisMetadata, settings: RoleSettings) -> dict[str, NDArray[Any]]:
    if headings := get_role_columns(columns, "time", settings):
        labels = _read_complete_column(columns, "time", headings[0])
        retained = [labels[index] for index in columns.retained_indices]
        categories = get_category_order(columns, headings[0])
        times = _parse_times(retained, settings.time_order, categories)
        return {
            "time": columns.expand_to_input(times, np.nan),
            "time_label": to_string_array(labels),
        }
    if settings.time is None and columns.names is not None:
        times_from_names = parse_times_in_names(list(columns.ids))
        if times_from_names is not None:
            return {
                "time": columns.expand_to_input(times_from_names, np.nan),
                "time_label": columns.names,
            }
    return {}


def _parse_times(
    labels: Sequence[str], order: Sequence[str], categories: Sequence[str]
) -> NDArray[np.float64]:
    if not order:
        try:
            return read_times(labels)
        except InputError:
            if categories:
                return _parse_times(labels, categories, ())
            # Two words of which one means the baseline, such as pre and post, are in order.
            order = sorted(dict.fromkeys(labels), key=rank_as_control, reverse=True)
            if len(order) != 2 or rank_as_control(order[0]) == rank_as_control(order[1]):
                raise
    matches = match_ids(labels, order)
    if missing := [label for label in dict.fromkeys(labels) if label not in matches]:
        raise InputError(f"time_order lacks {format_list(missing)}. List every time of the sheet.")
    return np.array([list(order).index(matches[label]) for label in labels], float)
