"""Estimate each gene's difference between two conditions with the linear model."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from genekin import kernel
from genekin.plugin import (
    Floats,
    GeneTests,
    InputError,
    Matrix,
    find_control,
    format_count,
    format_list,
    format_unknown_name,
    match_ids,
    run_gene_tests,
)


class Contrast(NamedTuple):
    """The samples of two conditions."""

    control: str
    treated: str
    data: Matrix
    """The columns of the two conditions, with the times folded into the condition names."""

    def compute_mean_differences(self) -> Floats:
        """Return each gene's unadjusted difference of means; NaN if a condition has no value."""
        values = self.data.observed
        counts = np.where(np.isnan(values), 0, self.data.cells.get("counts", 1))
        is_control, means = self.data.columns.get("condition") == self.control, []
        for is_member in is_control, ~is_control:
            sizes = counts[:, is_member].sum(axis=1)
            totals = np.nansum(values[:, is_member] * counts[:, is_member], axis=1)
            means.append(totals / np.where(sizes, sizes, np.nan))
        return np.asarray(means[1] - means[0])


class Evidence(NamedTuple):
    """The sufficient statistics of the hierarchical model, with one element per gene."""

    effects: Floats
    """The estimated differences, adjusted for batches and subjects."""
    residual_sums: Floats
    residual_dfs: Floats
    variance_factors: Floats
    """An effect's sampling variance divided by the gene's residual variance."""


def select_contrast(data: Matrix, control: str | None, treated: str | None) -> Contrast:
    """Return the samples, single or merged, of the two conditions to compare."""
    if data.axis != "genes":
        raise InputError("differential compares genes between two conditions. Use `axis: genes`.")
    columns = data.columns
    roles = [role for role in ("condition", "time_label") if role in columns.fields]
    if not roles:
        raise InputError(
            "differential needs each sample's condition. Give a sample sheet with a `condition` "
            "column, or name its column for that role under `data`."
        )
    roles = [
        role for role in roles if len(set(columns.fields[role][columns.retained_indices])) > 1
    ] or roles[:1]
    parts = zip(*(columns.fields[role] for role in roles), strict=True)
    labels = np.array([" ".join(part) for part in parts], object)
    names = list(dict.fromkeys(labels[columns.retained_indices][columns.compute_design_order()]))
    default = find_control(columns) if roles == ["condition"] else None
    control, treated = _choose_conditions(names, control, treated, default and default.name)
    fields = {name: field for name, field in columns.fields.items() if name != "time"}
    fields |= {"condition": labels, "is_control": labels == control}
    data = replace(data, columns=replace(columns, fields=fields))
    is_compared = np.isin(labels[columns.retained_indices], [control, treated])
    return Contrast(control, treated, data if is_compared.all() else data.take(None, is_compared))


def _choose_conditions(
    names: list[str], control: str | None, treated: str | None, default_control: str | None
) -> tuple[str, str]:
    chosen = {}
    for key, name in ("control", control), ("treated", treated):
        if name is not None:
            if not (matches := match_ids([name], names)):
                raise InputError(f"{key}: {format_unknown_name('condition', name, names)}")
            chosen[key] = matches[name]
    if len(set(chosen.values())) < len(chosen):
        raise InputError("control and treated are the same condition. Change one.")
    if len(chosen) < 2 and len(names) != 2:
        raise InputError(
            f"differential compares two conditions, and the samples have "
            f"{format_count(len(names), 'condition')}: {format_list(names, 12)}."
            + " Name two as `control` and `treated`."
            * (len(names) > 2)
        )
    remaining = [name for name in names if name not in chosen.values()]
    remaining.sort(key=lambda name: name != default_control)
    return chosen.get("control") or remaining.pop(0), chosen.get("treated") or remaining.pop(0)


def find_constant_genes(data: Matrix) -> np.ndarray:
    """Return the mask of the genes that have one value in all replicates."""
    is_constant = kernel.find_degenerate_rows(data.observed, centre=True)
    if "spread" in data.cells:
        is_constant &= ~(data.cells["spread"] > 0).any(axis=1)
    return is_constant


def compute_evidence(contrast: Contrast) -> tuple[Evidence, GeneTests]:
    """Fit the linear model, and return its statistics and its moderated tests."""
    tests = run_gene_tests(contrast.data)
    stratum = tests.strata[0]
    # With one tested degree of freedom, the test's sum of squares is effect^2 / factor.
    is_resolved = stratum.test_sum > 1e-8 * stratum.residual_sum
    factors = np.full(len(is_resolved), 4 / contrast.data.shape[1])
    if is_resolved.any():
        effects = np.ptp(stratum.group_effects[is_resolved], axis=1)
        factors[is_resolved] = (effects**2 / stratum.test_sum[is_resolved]).clip(1e-12)
        factors[~is_resolved] = np.median(factors[is_resolved])
    return Evidence(
        tests.log2_fold_change, stratum.residual_sum, stratum.residual_df, factors
    ), tests
