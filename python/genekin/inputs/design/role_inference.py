"""Infers the roles of the sample sheet's columns from their names, layout and effect on genes."""

from collections.abc import Callable
from functools import cache
from typing import Any, Literal, NamedTuple

import numpy as np

from genekin.contract.settings import parse_settings
from genekin.data.dataset import Dataset
from genekin.data.role_names import (
    get_role_of_heading,
    is_age_heading,
    is_control_name,
    is_library_layout,
    is_technical_heading,
)
from genekin.data.scale import Scale
from genekin.errors import InputError, format_count, format_list
from genekin.inputs.design.column_effects import (
    count_explained_genes,
    find_dependent_genes,
    find_lost_genes,
    is_material,
)
from genekin.inputs.design.factors import (
    Design,
    build_design,
    combine_codes,
    count_levels,
    encode_labels,
    find_components,
    find_control,
    is_nested,
    standardize_covariate,
)
from genekin.inputs.design.gene_tests import (
    select_expressed_genes,
)
from genekin.inputs.design.linear_model import fit_factors
from genekin.inputs.design.roles import (
    NO_COLUMN,
    ROLES,
    RoleSettings,
    add_splitting_columns,
    assign_roles,
    get_labels,
    get_role_columns,
    get_role_settings,
    is_survival_time,
    list_unassigned_factors,
    list_unassigned_headings,
    parse_numbers,
    reject_control_without_conditions,
)
from genekin.inputs.normalization_choice import compute_normalized_logs
from genekin.runtime.arrays import Floats, IntArray

# With fewer samples in the mean batch, its effect would absorb those of the samples themselves.
_MIN_BATCH_SIZE = 3
# Fewer distinct numbers are the levels of a factor.
_MIN_COVARIATE_VALUE_COUNT = 5
# Groups that split a normal variable at its median leave 1 - 2 / pi = 0.36 of its variance.
_MIN_WITHIN_GROUP_FRACTION = 0.4


class InferredRoles(NamedTuple):
    """The result of `infer_roles`."""

    data: Dataset
    """With the roles assigned."""
    settings: dict[str, Any]
    """The keys of a config's `data` that assign them."""
    decisions: list[str]
    """One sentence for each inferred role."""


def infer_roles(
    data: Dataset,
    scale: Scale | None = None,
    *,
    tested: Literal["all", "technical", "none"] = "all",
) -> InferredRoles:
    """Assign the roles that the user left open.

    Parameters
    ----------
    data : Dataset
        Raw or logged values, with the sample sheet.
    scale : str, optional
        The value type; by default it is inferred.
    tested : {"all", "technical", "none"}
        The columns whose effect on the genes is tested, if their heading assigns no role. A
        clustering of samples averages over no factor, so only the technical ones concern it.

    Returns
    -------
    InferredRoles

    Raises
    ------
    InputError
        If a column with no role explains more genes than expected under the null hypothesis.
    """
    if "group" in data.columns.fields:
        return InferredRoles(data, {}, [])
    inference = _Inference(data)
    inference.assign_by_name()
    get_logs = cache(lambda: select_expressed_genes(compute_normalized_logs(data, scale)))
    if tested == "all" and data.role_settings.get("condition") != "none":
        inference.assign_only_factor()
        inference.assign_technical_factors(get_logs)
        inference.account_for_factors(get_logs)
    elif tested == "technical":
        inference.assign_technical_factors(get_logs)
        for heading in filter(is_technical_heading, inference.list_measurements()):
            inference.try_covariate(heading, get_logs())
    if tested == "all":
        reject_control_without_conditions(inference.data)
    decisions = [*inference.describe_roles(), *inference.decisions]
    return InferredRoles(inference.data, inference.settings, decisions)


class _Inference:
    """The roles assigned so far."""

    def __init__(self, data: Dataset) -> None:
        self.data = data
        self.settings: dict[str, Any] = {}
        self.decisions: list[str] = []
        self.time_errors: dict[str, str] = {}
        self.user_settings = get_role_settings(data)

    def get_columns(self, role: str) -> list[str]:
        return get_role_columns(self.data.columns, role, get_role_settings(self.data))

    def get_labels(self, heading: str) -> list[str]:
        return get_labels(self.data.columns, heading)

    def is_open(self, role: str) -> bool:
        return getattr(self.user_settings, role) is None and role not in self.data.columns.fields

    def assign_role(self, role: str, headings: list[str]) -> None:
        setting = {role: headings[0] if len(headings) == 1 else headings}
        self.data = assign_roles(self.data, parse_settings(RoleSettings, setting))
        self.settings |= setting

    def list_factors(self) -> list[str]:
        return list_unassigned_factors(self.data.columns, get_role_settings(self.data))

    def assign_by_name(self) -> None:
        for heading in list_unassigned_headings(self.data.columns, self.user_settings):
            is_varying = len(set(self.get_labels(heading))) > 1
            is_time = self.is_open("time") and get_role_of_heading(heading) == "time"
            if is_time and is_varying and not is_survival_time(self.data.columns, heading):
                # If the labels cannot be parsed as times, the factor stays unassigned and is tested
                # below.
                try:
                    self.assign_role("time", [heading])
                except InputError as error:
                    self.time_errors[heading] = str(error)
        classes, conditions = self.data.columns.get("class"), []
        for heading in self.list_factors():
            labels, role = self.get_labels(heading), get_role_of_heading(heading)
            # Known classes are for scoring the result, and must not shape it.
            if not all(labels) or (classes is not None and list(classes) == labels):
                continue
            role = "batch" if all(map(is_library_layout, set(labels))) else role
            if role in ("batch", "subject") and self.is_open(role):
                self.assign_role(role, [heading])
            elif role == "condition" or (role is None and any(map(is_control_name, set(labels)))):
                conditions.append(heading)
        if self.user_settings.condition is None:
            defaults = self.get_columns("condition")
            headings = add_splitting_columns(self.data.columns, defaults, conditions)
            if [heading.casefold() for heading in headings] not in ([], ["condition"]):
                self.assign_role("condition", headings)

    def assign_only_factor(self) -> None:
        """With no condition or time, a sheet's only unexplained factor is the condition."""
        if not self.is_open("condition") or "time" in self.data.columns.fields:
            return
        design, headings_by_partition = build_design(self.data.columns), {}
        for heading in reversed(self.list_factors()):
            codes = encode_labels(labels := self.get_labels(heading))
            is_nuisance = any(np.array_equal(codes, c) for c in (design.batch, design.subject))
            if get_role_of_heading(heading) is None and all(labels) and not is_nuisance:
                headings_by_partition[codes.tobytes()] = heading
        if len(headings_by_partition) == 1:
            self.assign_role("condition", list(headings_by_partition.values()))

    def assign_technical_factors(self, get_logs: Callable[[], Dataset]) -> None:
        """Add to the batch each technical factor that matters, if its effect can be estimated."""
        if self.user_settings.batch is not None:
            return
        factors = {h: encode_labels(self.get_labels(h)) for h in self.list_factors()}
        technical = [h for h in factors if is_technical_heading(h) and all(self.get_labels(h))]
        others = [codes for heading, codes in factors.items() if not is_technical_heading(heading)]
        others.append(build_design(self.data.columns).subject)
        for heading in sorted(technical, key=lambda heading: count_levels(factors[heading])):
            design = build_design(self.data.columns)
            batches = combine_codes(design.batch, factors[heading])
            # A factor such as the tissue would be removed with batches that lie within its levels.
            is_confounded = find_components(design.select_protected_factor(), batches).any() or any(
                is_nested(batches, codes) and not is_nested(design.batch, codes) for codes in others
            )
            if is_confounded or len(batches) < _MIN_BATCH_SIZE * count_levels(batches):
                continue
            if is_material(count_explained_genes(get_logs(), factors[heading], design), get_logs()):
                self.assign_role("batch", [*self.get_columns("batch"), heading])

    def account_for_factors(self, get_logs: Callable[[], Dataset]) -> None:
        """Assign blocks and covariates, and raise for any other column that matters."""
        groups = build_design(self.data.columns).group
        codes = {h: encode_labels(self.get_labels(h)) for h in self.list_factors()}
        blocks = [h for h in codes if all(self.get_labels(h)) and _is_block(codes[h], groups)]
        unused = []
        has_replicates = build_design(self.data.columns).has_replicates
        measurements = [h for h in self.list_measurements() if has_replicates and h not in blocks]
        for heading in dict.fromkeys([*blocks, *measurements, *codes]):
            is_covariate = heading in measurements and self.try_covariate(heading, get_logs())
            if is_covariate or heading not in codes:
                continue
            design, role = build_design(self.data.columns), get_role_of_heading(heading)
            if is_nested(design.group, codes[heading]) or is_nested(design.batch, codes[heading]):
                continue
            # Two levels that cross only the time may as well be two conditions.
            is_block = heading in blocks and (
                role == "replicate" or design.condition.any() or count_levels(codes[heading]) > 2
            )
            free_roles = [name for name in ("subject", "batch") if self.is_open(name)]
            if is_block and role is None and "subject" in free_roles:
                self.assign_role("subject", [heading])
                continue
            gene_count = count_explained_genes(get_logs(), codes[heading], design)
            if not is_material(gene_count, get_logs()):
                unused.append(heading)
            elif is_block and free_roles:
                self.assign_role(free_roles[0], [heading])
            elif not is_block or not self._has_disabled_blocks():
                raise InputError(self._format_role_error(heading, gene_count, get_logs().shape[0]))
            else:
                self.decisions.append(f"Did not block by {heading}, since that was switched off.")
        if unused:
            self.assign_role("ignore", [*self.user_settings.ignore, *unused])
            self.decisions.append(
                f"Gave no role to the sheet's {format_list(unused, 12)}: given the other roles, "
                "few genes depend on it."
            )

    def list_measurements(self) -> list[str]:
        """Return the unassigned numeric columns, if covariates are to be inferred."""
        columns = self.data.columns
        if self.user_settings.covariate == (NO_COLUMN,):
            return []
        headings = []
        for heading in list_unassigned_headings(columns, get_role_settings(self.data)):
            labels = [label for label in self.get_labels(heading) if label]
            is_numeric = not np.isnan(parse_numbers(labels)).any()
            if is_numeric and len(set(labels)) >= _MIN_COVARIATE_VALUE_COUNT:
                headings.append(heading)
        return headings

    def try_covariate(self, heading: str, logs: Dataset) -> bool:
        """Make a column a covariate if genes depend on it linearly. Return whether it is one."""
        design, labels = build_design(self.data.columns), self.get_labels(heading)
        values = standardize_covariate(parse_numbers(labels))
        is_dependent = find_dependent_genes(logs, values, design)
        if not is_material(gene_count := int(is_dependent.sum()), logs):
            return False
        # Numbers that label cages or plates explain more genes as a factor.
        is_factor = heading in self.list_factors()
        if is_factor and count_explained_genes(logs, encode_labels(labels), design) > gene_count:
            return False
        covariates = [*(get_role_settings(self.data).covariate or ()), heading]
        # If the condition causes the measurement, such as a symptom score, adjusting removes a true
        # response. Otherwise, not adjusting gives a false one. The data do not identify the case.
        lost_count = 0
        if design.has_replicates and not _is_known_nuisance(heading, values, design):
            lost_count = int((is_dependent & find_lost_genes(logs, values, design)).sum())
        if is_material(lost_count, logs):
            raise InputError(
                f"the sample sheet's column {heading!r} differs among the groups, and explains "
                f"{gene_count:,} of {format_count(logs.shape[0], 'gene')} within them. "
                f"{lost_count:,} of those no longer differ among the groups after adjusting for "
                f"it. Use --covariate {','.join(covariates)} if it is a nuisance, or --ignore "
                f"{','.join([*self.user_settings.ignore, heading])} if it is part of the "
                "response. Python and configs have the same keys."
            )
        self.assign_role("covariate", covariates)
        self.decisions.append(
            f"Took {heading} as a covariate, since {gene_count:,} genes depend on it."
        )
        return True

    def _has_disabled_blocks(self) -> bool:
        return "none" in (self.data.role_settings.get(role) for role in ("subject", "batch"))

    def _format_role_error(self, heading: str, gene_count: int, tested_count: int) -> str:
        if self.is_open("time") and (time_error := self.time_errors.get(heading)):
            return f"the column {heading!r} seems to be the time, but {time_error}"
        conditions = ",".join([*self.get_columns("condition"), heading])
        batches = ",".join([*self.get_columns("batch"), heading])
        ignored = ",".join([*self.user_settings.ignore, heading])
        return (
            f"the sample sheet's column {heading!r} "
            f"({format_list(dict.fromkeys(self.get_labels(heading)))}) explains {gene_count:,} of "
            f"{format_count(tested_count, 'gene')}, but has no role. Give it one: "
            f"--condition {conditions} if it is a factor of interest, --batch {batches} if it is "
            f"a nuisance, --subject {heading} if it names individuals that were sampled "
            f"repeatedly, or --ignore {ignored}. Python and configs have the same keys."
        )

    def describe_roles(self) -> list[str]:
        columns, parts = self.data.columns, []
        for role in ROLES:
            if headings := self.get_columns(role):
                level_count = len(set(columns.fields[role][columns.retained_indices]))
                noun = role if level_count == 1 else role + ("es" if role == "batch" else "s")
                parts.append(f"{level_count:,} {noun} (column {' x '.join(headings)})")
        sentences = [f"The sample sheet gives {', '.join(parts)}."] if parts else []
        control, design = find_control(columns), build_design(columns)
        if control and design.condition.any():
            if not control.is_arbitrary:
                sentences.append(f"The control condition is {control.name!r}.")
            elif count_levels(design.condition) == 2 or design.time.any():
                sentences.append(
                    f"Had to choose {control.name} as the control, since the names do not tell. "
                    "The option `control` changes that."
                )
        return sentences


def _is_known_nuisance(heading: str, standardized: Floats, design: Design) -> bool:
    """Return whether a measurement is no response, and does not define the groups either."""
    within_variance = fit_factors(standardized[None], [design.group]).residual_sum / len(
        standardized
    )
    is_no_response = is_technical_heading(heading) or is_age_heading(heading)
    return is_no_response and bool(within_variance > _MIN_WITHIN_GROUP_FRACTION)


def _is_block(codes: IntArray, groups: IntArray) -> bool:
    """Return whether the factor crosses the groups, with at most one sample in each combination."""
    return bool(groups.any()) and count_levels(combine_codes(codes, groups)) == len(codes)
