"""Conformance checks for plugins other than algorithms.

The first check of each kind tests that the plugin runs at all.
"""

import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from genekin import api, kernel
from genekin.clustering.analysis import Analysis
from genekin.clustering.fitted_analysis import AssessmentCache
from genekin.clustering.result import Result, get_fitted_analysis
from genekin.clustering.validation import Validation
from genekin.contract import metrics
from genekin.contract.fit import Assessment, Fit, Layer
from genekin.data.dataset import Dataset
from genekin.data.source import Source
from genekin.errors import InputError
from genekin.inputs.loader import DataSpec
from genekin.inputs.preprocessing import apply_steps
from genekin.inputs.reader_selection import read_raw_table
from genekin.pipeline import recipes
from genekin.pipeline.config import Scope
from genekin.report import figures
from genekin.runtime.arrays import Floats
from genekin.testing.fixtures import PluginFixture, require_condition

Check = Callable[[PluginFixture], object]


def _compute_square_distances(
    fixture: PluginFixture, data: Dataset | None = None, weights: object = None
) -> Floats:
    condensed = api.distances(fixture.prepare_data(data), fixture.plugin.name, weights=weights)
    return kernel.Distances.from_condensed(condensed).to_square()


def check_valid_distances(fixture: PluginFixture) -> None:
    square, order = (
        _compute_square_distances(fixture),
        np.random.default_rng(0).permutation(fixture.data.shape[0]),
    )
    require_condition(not np.isnan(square).any(), "a distance between ordinary rows is NaN")
    require_condition(
        np.allclose(
            _compute_square_distances(fixture, fixture.data.take(order)),
            square[np.ix_(order, order)],
        ),
        "the distances depend on the order of the rows. Return them in the order of SciPy's pdist.",
    )


def check_metric_capabilities(fixture: PluginFixture) -> None:
    plugin, square = fixture.plugin, _compute_square_distances(fixture)
    if plugin.missing:
        finite_fraction = np.isfinite(
            _compute_square_distances(fixture, fixture.incomplete_data)
        ).mean()
        require_condition(
            finite_fraction > 0.9,
            f"with a few missing values, only {finite_fraction:.0%} are defined",
        )
    if plugin.correlation:
        require_condition(square.max() <= 2 + 1e-9, "it is declared to be 1 - r, but exceeds 2")
    if plugin.weighted:
        weights = (np.arange(fixture.data.columns.size) + 1).tolist()
        require_condition(
            not np.allclose(_compute_square_distances(fixture, None, weights), square),
            "weights change nothing",
        )
    if plugin.lazy:
        distances = plugin.distances(fixture.prepare_data().orient_by_axis("genes"))
        require_condition(
            isinstance(distances, kernel.Distances), "it is declared lazy, but returns a matrix"
        )


def _run_validator(
    fixture: PluginFixture, data: Dataset | None = None
) -> tuple[Result, Assessment]:
    data = fixture.data if data is None else data
    result = api.cluster(data, "kmeans", k=[k for k in (1, 2, 3) if k <= data.shape[0]], starts=1)
    return result, get_fitted_analysis(result).assess_for_figures(
        Validation.parse({fixture.plugin.name: fixture.settings})
    )


def check_valid_scores(fixture: PluginFixture) -> None:
    result, assessment = _run_validator(fixture)
    for measure in fixture.plugin.measures:
        values = [scores.get(measure.name, np.nan) for scores in assessment.scores.values()]
        require_condition(
            np.isfinite(values).any(), f"it gives no value for its measure {measure.name}"
        )
    for name, figure in figures.list_result_figures(result.at(3)).items():
        if name.startswith(fixture.plugin.name):
            figure.render()
    if fixture.plugin.describe:
        fixture.plugin.describe(figures.build_plugin_tables(result.at(3)))


def check_validator_capabilities(fixture: PluginFixture) -> None:
    plugin, data = fixture.plugin, fixture.data
    if not plugin.classes:
        fields = {name: field for name, field in data.rows.fields.items() if name != "class"}
        _run_validator(fixture, replace(data, rows=replace(data.rows, fields=fields)))
    # Every seventh row is unassigned.
    fitted = get_fitted_analysis(api.cluster(data, "kmeans", k=3))
    labels = fitted.fits[3].labels.copy()
    labels[::7] = -1
    layers = [
        Layer(np.flatnonzero((labels >= c) & (labels <= c + 1)), np.arange(2)) for c in range(3)
    ]
    for fit_layers in [[], layers] if plugin.overlapping else [[]]:
        modified = replace(
            fitted,
            fits={3: Fit(labels, layers=fit_layers)},
            derived={"analysis": fitted.analysis},
            cache=AssessmentCache(),
        )
        modified.assess(Validation.parse({plugin.name: fixture.settings}))


def _apply_transform(fixture: PluginFixture, data: Dataset | None = None) -> Dataset:
    return apply_steps(
        fixture.data if data is None else data, {fixture.plugin.name: fixture.settings}
    )


def check_transform_capabilities(fixture: PluginFixture) -> None:
    """Check `selects` and `mixes`. Undeclared mixing would leak held-out columns into refits."""
    plugin, original, transformed = fixture.plugin, fixture.data, _apply_transform(fixture)
    with suppress(InputError):
        _apply_transform(fixture, fixture.incomplete_data)
    if plugin.selects:
        retained = original.take(
            np.isin(original.rows.retained_indices, transformed.rows.retained_indices),
            np.isin(original.columns.retained_indices, transformed.columns.retained_indices),
        )
        is_equal = np.array_equal(transformed.values, retained.values, equal_nan=True)
        require_condition(is_equal, "it is declared only to select, but changes values")
        return
    values = original.values.copy()
    values[0, 0] += np.ptp(values)
    perturbed = _apply_transform(fixture, fixture.with_values(values))
    if perturbed.shape == transformed.shape:
        rows, columns = np.nonzero(
            ~np.isclose(perturbed.values, transformed.values, 1e-12, 0, True)
        )
        for axis, affected_indices in (
            ("genes", transformed.rows.retained_indices[rows]),
            ("samples", transformed.columns.retained_indices[columns]),
        ):
            remedy = f"Add {axis!r} to `mixes`."
            require_condition(
                axis in plugin.mixes or not affected_indices.any(),
                f"a value affects other {axis}. {remedy}",
            )


def _read_file(fixture: PluginFixture, file: Path) -> object:
    if fixture.plugin.read:
        arguments = {"matrix": file, "format": fixture.plugin.name, **fixture.settings}
        return DataSpec.parse(arguments).load(0)
    return (fixture.plugin.sample_classes or read_raw_table)(Source(file))


def check_example_files(fixture: PluginFixture) -> None:
    require_condition(fixture.files, "give examples of its format as `files`")
    for file in fixture.files:
        _read_file(fixture, file)
        recognises = fixture.plugin.recognises
        require_condition(
            not recognises or recognises(Source(file)), f"it does not recognize {file.name}"
        )
        if fixture.plugin.cells:
            fixture.plugin.cells(Source(file))


def check_damaged_files(fixture: PluginFixture) -> None:
    with tempfile.TemporaryDirectory() as directory:
        for file in fixture.files:
            original_bytes, damaged_path = file.read_bytes(), Path(directory, file.name)
            offsets = np.linspace(0, len(original_bytes), 12).astype(int)
            for offset in offsets:
                for content in (
                    original_bytes[:offset],
                    original_bytes[offset:],
                    original_bytes[:offset] + b"x\xff\t\n" + original_bytes[offset:],
                ):
                    damaged_path.write_bytes(content)
                    with suppress(InputError):
                        _read_file(fixture, damaged_path)
        (table_path := Path(directory, "other.tsv")).write_text("id\ta\tb\ng1\t1\t2\ng2\t3\t4\n")
        is_recognised = fixture.plugin.recognises and fixture.plugin.recognises(Source(table_path))
        require_condition(
            not is_recognised or fixture.plugin.fallback,
            "it recognizes a generic table as its format",
        )


def _run_simulation(fixture: PluginFixture) -> Dataset:
    template = None if fixture.plugin.template == "never" else fixture.data
    return api.simulate(fixture.plugin.name, template, **fixture.settings)


def _run_recipe(fixture: PluginFixture, data: Dataset | None = None) -> object:
    arguments = {"matrix": fixture.data if data is None else data, **fixture.settings}
    _, raw, plan = recipes.plan_analysis(arguments, Scope(), fixture.plugin.name)
    apply_steps(raw, *plan.preprocess)
    Analysis.parse(plan.analysis, "genes", 0)
    return plan, [Validation.parse(entry).settings for entry in (*plan.validate, *plan.context)]


def _build_common_checks(compute: Callable[..., object], *, takes_data: bool = True) -> list[Check]:
    """Return the checks that `compute` runs, is reproducible and handles edge cases."""

    def check_valid_result(fixture: PluginFixture) -> None:
        compute(fixture)

    def check_reproducibility(fixture: PluginFixture) -> None:
        fixture.check_reproducibility(lambda: compute(fixture))

    def check_edge_cases(fixture: PluginFixture) -> None:
        fixture.check_edge_cases(lambda data: compute(fixture, data))

    return [check_valid_result, check_reproducibility, *[check_edge_cases] * takes_data]


def _compute_usable_distances(fixture: PluginFixture, data: Dataset | None = None) -> object:
    """Compute distances as the framework does, without the rows that the metric cannot use."""
    matrix = fixture.prepare_data(data).orient_by_axis("genes")
    usable = metrics.exclude_unusable_rows(
        matrix, metrics.find_unusable_rows(matrix, fixture.plugin.name)
    )
    return len(usable.values) and metrics.distances(usable, fixture.plugin.name).to_condensed()


CHECKS: dict[str, Sequence[Check]] = {
    "metric": [
        check_valid_distances,
        check_metric_capabilities,
        *_build_common_checks(_compute_usable_distances),
    ],
    "validator": [
        check_valid_scores,
        check_validator_capabilities,
        *_build_common_checks(lambda *arguments: _run_validator(*arguments)[1]),
    ],
    "transform": [*_build_common_checks(_apply_transform), check_transform_capabilities],
    "reader": [
        check_example_files,
        check_damaged_files,
        *_build_common_checks(
            lambda fixture: [_read_file(fixture, file) for file in fixture.files], takes_data=False
        ),
    ],
    "simulation": _build_common_checks(_run_simulation, takes_data=False),
    "recipe": _build_common_checks(_run_recipe),
}
