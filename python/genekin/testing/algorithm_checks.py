"""Conformance checks for algorithms. The framework itself rejects a malformed fit."""

import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from genekin import api
from genekin.clustering.result import Result, get_fit, get_fitted_analysis
from genekin.data.dataset import Dataset
from genekin.errors import InputError
from genekin.report import figures
from genekin.runtime.serialization import compute_digest
from genekin.storage import analysis_io
from genekin.testing.fixtures import PluginFixture, require_condition


def _fit_plugin(fixture: PluginFixture, data: Dataset | None = None, **overrides: Any) -> Result:
    plugin, data = fixture.plugin, fixture.prepare_data(data)
    options = {"k": [2, 3] if _accepts_k(fixture) else None, **fixture.settings, **overrides}
    if plugin.follows:
        parent_result = api.cluster(data, "random", k=min(3, data.shape[0]))
        return parent_result._derive_result({"algorithm": plugin.name, **options})
    return api.cluster(data, plugin.name, **options)


def _accepts_k(fixture: PluginFixture) -> bool:
    return (
        fixture.plugin.k_policy.accepts_k
        and fixture.settings.get(fixture.plugin.k_policy.alternative_setting) is None
        and fixture.settings.get("k", 0) is not None
    )


def _get_fits(result: Result) -> object:
    return get_fitted_analysis(result).fits


def check_valid_labels(fixture: PluginFixture) -> None:
    result = _fit_plugin(fixture)
    for fit in get_fitted_analysis(result).fits.values():
        overlap_is_declared = fixture.plugin.overlapping or not fit.layers
        require_condition(overlap_is_declared, "it returns layers: declare overlapping=True")
        for measure in fixture.plugin.measures:
            require_condition(
                measure.name in fit.scores, f"its scores lack the measure {measure.name}"
            )
    confidence = result.assignments["confidence"].dropna()
    require_condition(confidence.between(0, 1 + 1e-9).all(), "a confidence is not between 0 and 1")
    with tempfile.TemporaryDirectory() as directory:
        analysis_io.write_analysis(get_fitted_analysis(result), Path(directory))


def check_reproducibility(fixture: PluginFixture) -> None:
    fixture.check_reproducibility(lambda: _get_fits(_fit_plugin(fixture)))


def check_declared_k(fixture: PluginFixture) -> None:
    plugin = fixture.plugin
    if plugin.k == "optional" and "k" not in fixture.settings:
        _fit_plugin(fixture, k=None)
    if _accepts_k(fixture) and plugin.k_policy.has_independent_fits:
        range_result, single_result = _fit_plugin(fixture, k=[2, 3]), _fit_plugin(fixture, k=3)
        is_equal = compute_digest(get_fit(range_result.at(single_result.k))) == compute_digest(
            get_fit(single_result)
        )
        require_condition(is_equal, "its fit at k = 3 depends on whether k = 2 is fitted too")


def check_missing_value_support(fixture: PluginFixture) -> None:
    if fixture.plugin.missing:
        complete_result, incomplete_result = (
            _fit_plugin(fixture),
            _fit_plugin(fixture, fixture.incomplete_data),
        )
        labels = (
            incomplete_result.at(incomplete_result.ks[-1]).labels,
            complete_result.at(complete_result.ks[-1]).labels,
        )
        # A propagated NaN leaves all rows in one cluster, or all unassigned.
        is_collapsed = np.ptp(labels[0]) == 0 and np.ptp(labels[1]) > 0
        require_condition(
            not is_collapsed, "with a few missing values, all rows get the same label"
        )


def check_declared_outputs(fixture: PluginFixture) -> None:
    plugin, result = fixture.plugin, _fit_plugin(fixture)
    for fit in get_fitted_analysis(result).fits.values():
        has_assigned_rows = (fit.labels >= 0).any()
        require_condition(
            fit.layers or not (plugin.overlapping and has_assigned_rows), "it returns no layers"
        )
        require_condition(
            fit.memberships is not None or not plugin.soft,
            "it declares soft=True, but has no memberships",
        )
    for figure in (
        figure_spec
        for name, figure_spec in figures.list_result_figures(result).items()
        if name.startswith(plugin.name)
    ):
        figure.render()
    if plugin.describe:
        plugin.describe(figures.build_plugin_tables(result))


def check_declared_weights(fixture: PluginFixture) -> None:
    if fixture.plugin.weighted:
        weights = [1, 0] * fixture.data.columns.size
        weighted_result = _fit_plugin(fixture, weights=weights[: fixture.data.columns.size])
        require_condition(
            compute_digest(_get_fits(weighted_result))
            != compute_digest(_get_fits(_fit_plugin(fixture))),
            "weights change nothing",
        )


def check_declared_prediction(fixture: PluginFixture) -> None:
    if fixture.plugin.predict:
        result, data = _fit_plugin(fixture), fixture.prepare_data()
        full_prediction = result.predict(data)
        agreement = np.mean(full_prediction.labels == result.labels)
        require_condition(agreement > 0.8, f"it predicts only {agreement:.0%} of its own labels")
        require_condition(
            full_prediction.memberships is not None or not fixture.plugin.soft,
            "it has no memberships",
        )
        subset_prediction = result.predict(data.take(np.arange(2)))
        require_condition(
            (subset_prediction.labels[:2] == full_prediction.labels[:2]).all(),
            "a row's label depends on other rows",
        )


def check_edge_cases(fixture: PluginFixture) -> None:
    def fit_extreme_ks(data: Dataset) -> None:
        for k in (1, 2, data.shape[0]) if _accepts_k(fixture) else (None,):
            with suppress(InputError):
                _fit_plugin(fixture, data, k=k).assignments  # noqa: B018

    fixture.check_edge_cases(fit_extreme_ks)


CHECKS = (
    check_valid_labels,
    check_reproducibility,
    check_declared_k,
    check_missing_value_support,
    check_declared_outputs,
    check_declared_weights,
    check_declared_prediction,
    check_edge_cases,
)
