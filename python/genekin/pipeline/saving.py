"""Writes a result that was computed in Python to a result directory."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pandas as pd

from genekin.clustering.analysis import Analysis
from genekin.clustering.fitted_analysis import FittedAnalysis
from genekin.clustering.result import Result, get_fitted_analysis
from genekin.clustering.task_runner import DependencyChecksums
from genekin.clustering.validation import Validation
from genekin.errors import InputError, emit_warnings
from genekin.inputs.loader import DataSpec
from genekin.inputs.preprocessing import Preprocessing
from genekin.pipeline import runner
from genekin.pipeline.config import Config, Scope, check_analysis_name, parse_report_setting
from genekin.pipeline.execution import build_algorithm_scores, label_scores
from genekin.pipeline.run_log import RunLog
from genekin.pipeline.yaml_parser import Document
from genekin.report.figure_writer import FigureWriter
from genekin.runtime import parallel
from genekin.storage import result_directory, transaction
from genekin.storage.result_directory import Run


def save_result(
    result: Result, path: "str | os.PathLike[str]", name: str | None, report: bool
) -> Run:
    """Implement `Result.save`."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must be the path of a directory, got {type(path).__name__}")
    directory, log, start_time = Path(path), RunLog(), datetime.now(UTC)
    name = result.algorithm if name is None else name
    check_analysis_name(name, list(result.related))
    fitted_by_name = {
        analysis_name: _prepare_for_storage(analysis_result, directory)
        for analysis_name, analysis_result in {name: result, **result.related}.items()
    }
    results = {key: Result(fitted) for key, fitted in fitted_by_name.items()}
    main, data = fitted_by_name[name], result.data
    config = _build_config(fitted_by_name).with_report(parse_report_setting(report))
    resolved_config = _describe_settings(fitted_by_name)
    quality_warnings = data.quality.list_warnings(data.columns) if data.quality else []
    record = {
        **runner.build_record(config, resolved_config, DependencyChecksums(), start_time, log),
        result_directory.SAVED_FROM_PYTHON: True,
        "decisions": result.decisions,
        "warnings": [*data.notes, *quality_warnings, *runner.collect_notes(results)],
    }
    tables = (table for item in fitted_by_name.items() for table in _list_score_tables(*item))
    scores = pd.concat(tables, ignore_index=True)
    run = Run(directory, results, scores, data, resolved_config, record, data.quality)
    with (
        parallel.configure_execution(main.threads),
        transaction.lock_directory(directory, (), None) as locked_directory,
    ):
        locked_directory.require_no_conflicts(result_directory.list_top_level_names(results))
        run = runner.commit_run(config, run, locked_directory, log, FigureWriter())
    emit_warnings(message for message in run.messages if message not in record["warnings"])
    return run


def _prepare_for_storage(result: Result, directory: Path) -> FittedAnalysis:
    """Return the fits with the k of `result` as the choice, and the tables of `gk.validate`."""
    fitted = get_fitted_analysis(result)
    choice = fitted.choice
    if choice.k != result.k:
        choice = replace(choice, k=result.k, reason="selected by the user")
    fitted = replace(
        fitted,
        tables={**fitted.tables, **fitted.cache.tables},
        validators=list(dict.fromkeys([*fitted.validators, *fitted.cache.validators])),
        derived={**fitted.derived, "choice": choice},
    )
    if analysis := _find_analysis(fitted):
        return replace(fitted, settings=analysis.dump(directory), directory=directory)
    return fitted


def _find_analysis(fitted: FittedAnalysis) -> Analysis | None:
    """Return the analysis, or None for a loaded result whose plugin or side file is absent."""
    try:
        return fitted.analysis
    except InputError:
        return None


def _get_assessment_keys(fitted: FittedAnalysis) -> dict[str, tuple[str, str]]:
    """Return the cache key of each validator's most recent assessment."""
    return {key[0]: key for key in fitted.cache.assessments if key[0] in fitted.validators}


def _list_score_tables(name: str, fitted: FittedAnalysis) -> list[pd.DataFrame]:
    return [
        build_algorithm_scores(name, fitted),
        *(
            label_scores(scores, name, validator)
            for validator, key in _get_assessment_keys(fitted).items()
            if (scores := fitted.cache.assessments[key].scores)
        ),
    ]


def _list_steps(fitted: FittedAnalysis) -> list[dict[str, Any]]:
    return [{step.name: step.settings} for step in fitted.dataset.steps]


def _list_validators(fitted: FittedAnalysis) -> list[Any]:
    keys = _get_assessment_keys(fitted)
    return [{n: json.loads(keys[n][1])} if n in keys else n for n in fitted.validators]


def _describe_settings(fitted_by_name: Mapping[str, FittedAnalysis]) -> dict[str, Any]:
    """Return the settings in config form. There is no `data` section, since no file was read."""
    main = next(iter(fitted_by_name.values()))
    settings = {
        "seed": main.seed,
        "axis": main.axis,
        "preprocess": _list_steps(main),
        "cluster": {
            name: dict(fitted.settings)
            | ({} if fitted.dataset is main.dataset else {"preprocess": _list_steps(fitted)})
            for name, fitted in fitted_by_name.items()
        },
        "validate": _list_validators(main),
    }
    text = json.dumps(settings, default=lambda v: v.name if isinstance(v, Path) else str(v))
    return dict(json.loads(text))


def _build_config(fitted_by_name: Mapping[str, FittedAnalysis]) -> Config:
    """Return a config for the methods paragraph and the citations, of the available plugins."""

    def parse_available(entry_type: Any, entries: list[Any]) -> list[Any]:
        parsed = []
        for entry in entries:
            with suppress(InputError):
                parsed.append(entry_type.parse(entry))
        return parsed

    main = next(iter(fitted_by_name.values()))
    return Config(
        Scope(seed=main.seed, axis=main.axis),
        DataSpec.from_python(main.dataset, {}),
        parse_available(Preprocessing, _list_steps(main)),
        {name: a for name, fitted in fitted_by_name.items() if (a := _find_analysis(fitted))},
        parse_available(Validation, _list_validators(main)),
        pairs=(),
        formats="auto",
        document=Document("the result"),
        steps_by_analysis={
            name: parse_available(Preprocessing, _list_steps(fitted))
            for name, fitted in fitted_by_name.items()
            if fitted.dataset is not main.dataset
        },
    )
