"""Tests each class for normality, to compare transformations for a Gaussian mixture."""

import math
from collections.abc import Callable
from functools import cache
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import Field

from genekin.plugin import (
    Assessment,
    BoolArray,
    Floats,
    InputError,
    Settings,
    StringArray,
    Study,
    Validator,
    format_count,
    format_list,
)
from genekin_plugins.algorithms.gaussian_mixture.subspace import Subspace
from genekin_plugins.validators.normality import statistics
from genekin_plugins.validators.normality.statistics import UNIFORMITY

_TEST_KINDS = ("marginal", "angle", "radius")
_SUMMARY_COLUMNS = ("skewness", "skewness_p", "kurtosis", "kurtosis_p", "box_cox")
_MIN_ROWS, _SIGNIFICANCE_LEVEL = 4, 0.05
# The null distributions have converged at this many rows, and this many rows per column.
_ASYMPTOTIC_ROWS, _ASYMPTOTIC_ROWS_PER_COLUMN = 500, 20


class NormalitySettings(Settings):
    groups: Literal["classes", "clusters"] | None = None
    """The groups to test. By default the known classes, or else the clusters at each k."""
    simulations: int = Field(999, ge=19, le=1_000_000)
    """The number of simulated normal samples for the p-values of Aitchison's tests."""


def assess(study: Study, settings: NormalitySettings) -> Assessment:
    classes = None if settings.groups == "clusters" else study.classes
    if classes is None and settings.groups == "classes":
        raise InputError(
            "`groups` is 'classes', but there are no known classes. Give `classes` with the data."
        )
    groups: list[tuple[int, str, BoolArray]] = []
    if classes is None:
        for k, fit in study.fits.items():
            groups += [
                (k, str(c + 1), fit.labels == c) for c in np.unique(fit.labels[fit.labels >= 0])
            ]
    else:
        groups = [(0, name, classes == name) for name in sorted(set(classes) - {""})]
    if not groups:
        raise InputError("no row is in a class or a cluster, so there is nothing to test")
    values, is_complete = study.observed, ~np.isnan(study.observed).any(axis=1)
    space = Subspace.from_values(study.data.values, values)

    @cache
    def simulate_null(kind: str, size: int) -> Floats:
        rng = study.rng("normality", kind, size)
        return statistics.simulate_null_statistics(
            kind, size, space.dimensions, settings.simulations, rng
        )

    def test_group(group: tuple[int, str, BoolArray]) -> tuple[dict[str, object], pd.DataFrame]:
        k, name, members = group
        rows = values[members & is_complete][:, space.is_varying]
        summary, tests = _run_tests(
            rows, space, study.data.columns.ids[space.is_varying], simulate_null
        )
        for kind in _TEST_KINDS:
            summary[f"{kind}_rejected"] = _compute_rejection_rate(tests, kind)
        return {"k": k, "group": name, "rows": len(rows), **summary}, tests.assign(k=k, group=name)

    results = study.map(test_group, groups, "normality")
    summary = pd.DataFrame([row for row, _ in results])
    tests = pd.concat([table for _, table in results], ignore_index=True)
    tests = tests[["k", "group", *tests.columns[:-2]]]
    scores = {}
    for k in study.fits:
        key = k if classes is None else 0
        k_tests = tests[tests["k"] == key]
        mardia_p_values = summary.loc[summary["k"] == key, ["skewness_p", "kurtosis_p"]]
        scores[k] = {
            f"{kind}_rejected": _compute_rejection_rate(k_tests, kind) for kind in _TEST_KINDS
        }
        scores[k]["mardia_rejected"] = _compute_significant_fraction(
            mardia_p_values.to_numpy(float)
        )
    tables = {"normality": summary, "aitchison": tests}
    if classes is not None:
        tables = {name: table.drop(columns="k") for name, table in tables.items()}
    return Assessment(scores, tables, _build_notes(summary, space, int((~is_complete).sum())))


def _run_tests(
    rows: Floats,
    space: Subspace,
    column_ids: StringArray,
    simulate_null: Callable[[str, int], Floats],
) -> tuple[dict[str, float], pd.DataFrame]:
    """Return a group's summary statistics, and a table row for each of Aitchison's tests."""
    summary, row_count = dict.fromkeys(_SUMMARY_COLUMNS, math.nan), len(rows)
    # The tests are scale-invariant. Rescale, so that the squares of tiny values do not underflow.
    rows = np.ldexp(rows, -np.frexp(np.abs(rows).max(initial=0))[1])
    is_varying = (
        np.ptp(rows, axis=0) > 0 if row_count >= _MIN_ROWS else np.zeros(len(column_ids), bool)
    )
    columns = rows.T[is_varying]
    column_ids = column_ids[is_varying]
    null_size = min(row_count, _ASYMPTOTIC_ROWS)
    tables = [_build_test_table("marginal", [], np.empty((0, 3)), np.empty((3, 0)))]
    if len(columns):
        marginals = statistics.compute_uniformity(statistics.transform_marginals(columns))
        tables = [
            _build_test_table(
                "marginal", list(column_ids), marginals, simulate_null("marginal", null_size)
            )
        ]
    if len(columns) > 1 and row_count > space.dimensions + 1:
        angle_statistics = [
            statistics.compute_uniformity(statistics.transform_angles(columns[j], columns[j + 1 :]))
            for j in range(len(columns))
        ]
        pairs = [f"{a}, {b}" for j, a in enumerate(column_ids) for b in column_ids[j + 1 :]]
        tables.append(
            _build_test_table(
                "angle", pairs, np.concatenate(angle_statistics), simulate_null("angle", null_size)
            )
        )
    if row_count > space.dimensions + 1 and _has_full_rank(projected := rows @ space.basis):
        null_size = min(
            row_count, max(_ASYMPTOTIC_ROWS, _ASYMPTOTIC_ROWS_PER_COLUMN * space.dimensions)
        )
        radii = statistics.compute_uniformity(statistics.transform_radii(projected))
        tables.append(
            _build_test_table("radius", ["all"], radii[None], simulate_null("radius", null_size))
        )
        summary |= statistics.run_mardia_tests(projected)
        if (rows > 0).all() and not len(space.null_space):
            summary["box_cox"] = statistics.estimate_box_cox_power(rows)
    return summary, pd.concat(tables, ignore_index=True)


def _has_full_rank(rows: Floats) -> bool:
    return bool(
        np.ptp(rows, axis=0).all()
        and np.linalg.eigvalsh(np.atleast_2d(np.corrcoef(rows.T)))[0] > 1e-12
    )


def _build_test_table(
    kind: str, names: list[str], observed: Floats, simulated: Floats
) -> pd.DataFrame:
    table = pd.DataFrame({"test": kind, "columns": pd.Series(names, dtype=object)})
    for name, values, null_values in zip(UNIFORMITY, observed.T, simulated, strict=True):
        p = (1 + len(null_values) - np.searchsorted(null_values, values)) / (1 + len(null_values))
        table[name], table[f"{name}_p"] = values, np.where(np.isnan(values), np.nan, p)
    return table


def _compute_rejection_rate(tests: pd.DataFrame, kind: str) -> float:
    return _compute_significant_fraction(
        tests.loc[tests["test"] == kind, [f"{name}_p" for name in UNIFORMITY]].to_numpy(float)
    )


def _compute_significant_fraction(p_values: Floats) -> float:
    defined_p_values = p_values[~np.isnan(p_values)]
    return (
        float(np.mean(defined_p_values <= _SIGNIFICANCE_LEVEL))
        if len(defined_p_values)
        else math.nan
    )


def _build_notes(summary: pd.DataFrame, space: Subspace, incomplete_count: int) -> list[str]:
    notes = []
    if incomplete_count:
        notes.append(
            f"excluded {format_count(incomplete_count, 'row')} with missing or imputed values"
        )
    if len(space.null_space):
        notes.append(f"the multivariate tests are in the {space.dimensions} dimensions that remain")
    if len(untested_groups := summary.loc[summary["skewness"].isna(), "group"].unique()):
        notes.append(
            f"the multivariate tests are undefined for {format_list(untested_groups)}: "
            "too few complete rows, or a singular covariance"
        )
    return notes


PLUGIN = Validator(
    "normality",
    assess,
    NormalitySettings,
    profiles=True,
    title="tests of normality",
    summary="Mardia's and Aitchison's tests, and the Box-Cox power, within each class.",
    cite=[
        "Mardia 1970, Biometrika 57:519",
        "Aitchison 1986, The Statistical Analysis of Compositional Data",
        "Yeung, Fraley, Murua, Raftery and Ruzzo 2001, Bioinformatics 17:977",
    ],
)
