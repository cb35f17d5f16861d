"""Calls a recipe on the raw data, and turns its plan into a config or a result."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from genekin.clustering.analysis import Analysis
from genekin.clustering.fitted_analysis import FittedAnalysis, fit_analysis
from genekin.clustering.result import Result, get_fitted_analysis
from genekin.clustering.validation import Validation
from genekin.contract.declarations import Plan, Recipe, Transform
from genekin.contract.invocation import invoke_plugin
from genekin.contract.registry import get_registry
from genekin.contract.settings import Settings, parse_settings, split_keys
from genekin.data.dataset import Axis, Dataset
from genekin.errors import InputError, emit_warnings
from genekin.inputs.anndata_io import is_anndata
from genekin.inputs.default_axis import is_bulk_in_cell_format, reject_ambiguous_axis
from genekin.inputs.design.roles import RoleSettings, assign_roles
from genekin.inputs.input_checks import reject_distance_matrix, reject_single_sample
from genekin.inputs.loader import DataSpec, is_file_reference
from genekin.inputs.preprocessing import apply_steps
from genekin.pipeline import runner
from genekin.pipeline.config import Config, Scope, parse_report_setting
from genekin.pipeline.stopped_run import commit_quality_on_swap
from genekin.report.figure_writer import open_report_writer
from genekin.runtime import parallel
from genekin.runtime.seeds import DEFAULT_SEED
from genekin.storage.result_directory import Run

DEFAULT_RECIPE = "auto"
_STEP_SUGGESTION = re.compile(r"\b(?:with|[Uu]se|[Aa]dd|[Pp]ut) (?:the step )?`(\w+)")


def auto(
    data: Any,
    *,
    axis: Axis | None = None,
    out: "str | os.PathLike[str] | None" = None,
    seed: int = DEFAULT_SEED,
    threads: int | None = None,
    recipe: str = DEFAULT_RECIPE,
    report: bool = True,
    **options: Any,
) -> Result:
    """Preprocess raw data automatically, and test whether they contain clusters.

    Parameters
    ----------
    data : path, Dataset, DataFrame, ndarray or AnnData
        The raw matrix, with genes in rows.
    axis : {"genes", "samples"}, optional
        The axis to cluster. By default the genes; but the samples (`obs`) of an AnnData, or of an
        h5ad, 10x or Matrix Market file.
    out : path, optional
        A result directory to write, with the report and an editable config. It requires that all
        inputs are files.
    seed : int, default 1
        The same seed gives the same result at any thread count.
    threads : int, optional
        The maximum thread count. By default, all that the process may use.
    recipe : str, default "auto"
        The recipe plugin that selects the steps and the analysis.
    report : bool, default True
        Whether `out` gets the report, its figures and the workbook, besides the tables.
    **options
        The options of `read`, such as `samples`, and the recipe's settings: `gene_sets` for
        enrichment, `scale` to override the inferred scale, `preprocess` for steps to apply
        first, and the others of `gk.list_settings("auto", kind="recipe")`.

    Returns
    -------
    Result
        Its `verdict` has the conclusion, and its `decisions` explain the preprocessing.

    Raises
    ------
    InputError
        If the data or an option is invalid, or if `out` is combined with in-memory data.

    Examples
    --------
    >>> import numpy as np
    >>> import genekin as gk
    >>> rng = np.random.default_rng(0)
    >>> values = 8 + rng.normal(0, 2, (3, 12)).repeat(50, axis=0) + rng.normal(0, 0.3, (150, 12))
    >>> gk.auto(values, scale="log").k
    3
    """
    raw_options, raw_scope = {"matrix": data, **options}, {"seed": seed, "axis": axis}
    with parallel.configure_execution(threads), add_step_hint(recipe):
        if out is not None:
            completed_run = run_recipe(
                raw_options,
                raw_scope,
                Path(out),
                recipe,
                writes_report=parse_report_setting(report),
            )
            emit_warnings(completed_run.messages)
            related = {name: completed_run[name] for name in completed_run if name != recipe}
            return Result(get_fitted_analysis(completed_run[recipe]), related=related)
        scope = _parse_scope(raw_scope)
        _, raw, plan = plan_analysis(raw_options, scope, recipe)
        scope = scope.with_default_axis(raw.default_axis)

        def fit_entry(entry: Mapping[str, Any]) -> FittedAnalysis:
            settings = dict(entry)
            if plan.data and "preprocess" not in settings:
                dataset = plan.data
            else:
                dataset = apply_steps(raw, *settings.pop("preprocess", plan.preprocess))
            analysis = Analysis.parse(settings, scope.axis, scope.seed)
            fitted = fit_analysis(dataset, analysis, threads=threads, decisions=plan.decisions)
            for validation in plan.validate:
                fitted = fitted.with_validation(Validation.parse(validation))
            return fitted

        fitted = fit_entry(plan.analysis)
        related = {name: Result(fit_entry(entry)) for name, entry in plan.further_analyses.items()}
    dataset = fitted.dataset
    quality_warnings = dataset.quality.list_warnings(dataset.columns) if dataset.quality else []
    emit_warnings([*dataset.notes, *quality_warnings, *fitted.notes])
    return Result(fitted, related=related)


def run_recipe(
    raw_options: Mapping[str, Any],
    scope: Mapping[str, Any],
    output_directory: Path,
    recipe: str,
    *,
    writes_report: bool = True,
    **execution_options: Any,
) -> Run:
    """Plan a config with `recipe` and execute it.

    `raw_options` has the keys of a config's `data` section and the recipe's settings.
    `execution_options` are passed to `execute_config`.
    """
    keys = (key for key in ("matrix", "samples", "classes") if raw_options.get(key) is not None)
    if not all(is_file_reference(key, raw_options[key]) for key in keys):
        raise InputError(
            "`out` requires input files, since the result directory's config refers to them. "
            "Pass their paths, or omit `out`."
        )
    parsed_scope = _parse_scope(scope)
    with open_report_writer(writes_report=writes_report) as figure_writer:
        with commit_quality_on_swap(output_directory, (), writes_report=writes_report):
            source, raw, plan = plan_analysis(raw_options, parsed_scope, recipe)
        config = {
            **parsed_scope.with_default_axis(raw.default_axis).model_dump(),
            "data": source,
            "preprocess": plan.preprocess,
            "cluster": {recipe: plan.analysis, **plan.further_analyses},
            "validate": [*plan.validate, *plan.context],
            "report": writes_report,
        }
        return runner.execute_config(
            Config.load(config),
            output_directory,
            raw,
            plan.decisions,
            preprocessed=plan.data,
            figure_writer=figure_writer,
            **execution_options,
        )


@contextmanager
def add_step_hint(recipe: str) -> Iterator[None]:
    """If an error suggests a preprocessing step, append how to pass one to the recipe."""
    try:
        yield
    except InputError as error:
        registry, names = get_registry(), set(_STEP_SUGGESTION.findall(str(error)))
        if not names & set(registry.list_names(Transform)):
            raise
        if (field := registry.get(Recipe, recipe).settings.model_fields.get("preprocess")) is None:
            raise
        hint = f"Pass a step in the option `preprocess` (--preprocess). {field.description}"
        raise InputError(f"{error}\n{hint}") from None


def _parse_scope(raw_scope: Mapping[str, Any]) -> Scope:
    """Parse `seed` and `axis`. An axis of `None` leaves the choice to the data."""
    is_axis_open = raw_scope.get("axis") is None
    return parse_settings(Scope, split_keys(raw_scope, ["axis"])[1] if is_axis_open else raw_scope)


def plan_analysis(
    raw_options: Mapping[str, Any], scope: Scope, name: str
) -> tuple[dict[str, Any], Dataset, Plan]:
    """Return the config's `data` section, the raw dataset and the plan of the recipe `name`."""
    recipe = get_registry().get(Recipe, name)
    raw_settings, source = split_keys(raw_options, recipe.settings.model_fields)
    settings = parse_settings(recipe.settings, raw_settings)
    options = {key: value for key, value in source.items() if key != "matrix"}
    raw = source["matrix"]
    if options or not isinstance(raw, Dataset):
        raw = DataSpec.from_python(raw, options).load(scope.seed)
    decisions = []
    if not scope.is_axis_specified and not is_anndata(source["matrix"]):
        if is_bulk_in_cell_format(raw):
            raw = replace(raw, default_axis="genes")
            decisions.append(
                "Took the samples as a bulk experiment, since they are few and lack dropouts, and "
                "so clustered the genes. To cluster the samples, use --axis samples."
            )
        reject_ambiguous_axis(raw)
    scope = scope.with_default_axis(raw.default_axis)
    raw, plan = call_recipe(recipe, settings, raw, scope.axis)
    if plan.roles:
        source = {**split_keys(source, plan.roles)[1], **plan.roles}
    return source, raw, replace(plan, decisions=[*decisions, *plan.decisions])


def call_recipe(
    recipe: Recipe, settings: Settings, raw: Dataset, axis: Axis
) -> tuple[Dataset, Plan]:
    """Return `raw` with the roles that the recipe assigns, and the recipe's plan."""
    reject_single_sample(raw)
    reject_distance_matrix(raw)
    with invoke_plugin(recipe):
        if not isinstance(plan := recipe.plan(raw, settings, axis), Plan):
            raise TypeError(f"it returned a {type(plan).__name__}, not a Plan")
    if plan.roles:
        raw = assign_roles(raw, parse_settings(RoleSettings, plan.roles))
    return raw, plan
