"""Run StepMiner, which finds the times at which each gene steps up or down, once or twice."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from genekin.plugin import (
    Algorithm,
    ClusterDescriptions,
    Fit,
    Floats,
    InputError,
    IntArray,
    Matrix,
    Need,
    Tables,
    format_count,
    format_list,
    format_unknown_name,
    match_ids,
)
from genekin_plugins.algorithms.stepminer.classification import (
    KINDS,
    NONE,
    Calls,
    build_step_columns,
    call_steps,
    fit_step_models,
)
from genekin_plugins.algorithms.stepminer.figures import draw_fits, draw_transitions
from genekin_plugins.algorithms.stepminer.groups import group_rows
from genekin_plugins.algorithms.stepminer.noise import estimate_noise
from genekin_plugins.algorithms.stepminer.null_correction import correct_fits
from genekin_plugins.algorithms.stepminer.series import Series, split_into_series
from genekin_plugins.algorithms.stepminer.settings import StepMiner

_ORIGINAL_SHUFFLES = 100
_MIN_REPORTED_CORRELATION = 0.2


def check_input(data: Matrix, settings: StepMiner) -> None:
    names = [series.condition for series in split_into_series(data, settings) if series.condition]
    if settings.condition is not None and not match_ids([settings.condition], names):
        raise InputError(format_unknown_name("condition", settings.condition, names))
    matches = match_ids(settings.show, data.rows.input_ids) if settings.show else {}
    if unknown_ids := [name for name in settings.show if name not in matches]:
        raise InputError(f"show: the matrix has no row {format_list(unknown_ids)}")


def fit(data: Matrix, settings: StepMiner, _: None, rng: np.random.Generator) -> Fit:
    courses, calls, false_call_count = split_into_series(data, settings), {}, 0.0
    correlations: dict[str, float] = {}
    all_normal = True
    for series in courses:
        values, times = series.get_measurements(data, settings)
        fits = fit_step_models(values, times, settings, rng)
        correlation, is_normal = estimate_noise(values, times, fits, settings)
        fits = correct_fits(fits, values, times, correlation, is_normal)
        correlations[series.condition] = correlation.mean
        all_normal &= is_normal
        calls[series.condition] = step_columns = build_step_columns(fits, settings)
        false_call_count += _estimate_false_calls(values, times, step_columns, settings, rng)
    selected_calls = calls
    if settings.condition is not None:
        selected_calls = {
            name: calls[name] for name in match_ids([settings.condition], calls).values()
        }
    labels, groups = group_rows(selected_calls, settings.group_by)
    steps = _build_steps_table(calls, labels)
    call_count = sum(int((step_columns["kind"] != NONE).sum()) for step_columns in calls.values())
    fdr = min(false_call_count / call_count, 1) if call_count else np.nan
    q = np.max(
        [
            step_columns["q"] * (step_columns["kind"] != NONE)
            for step_columns in selected_calls.values()
        ],
        axis=0,
    )
    return Fit(
        labels,
        ordered=True,
        confidence=1 - q,
        scores={"calls": call_count} | ({} if np.isnan(fdr) else {"fdr": fdr}),
        tables={"steps": steps, "groups": groups, "times": _build_times_table(data, courses)}
        | _build_shown_table(data, settings),
        details={"serial_correlation": max(correlations.values()), "normal_noise": all_normal},
        notes=_build_warnings(calls, call_count, fdr)
        + _describe_correlations(correlations, settings),
    )


def _estimate_false_calls(
    values: Floats,
    times: Floats,
    step_columns: Calls,
    settings: StepMiner,
    rng: np.random.Generator,
) -> float:
    """Return the expected number of calls under the null hypothesis of no steps."""
    is_original, shuffles = settings.null_model == "original", settings.fdr_shuffles
    if shuffles := _ORIGINAL_SHUFFLES if shuffles is None and is_original else shuffles:
        shuffled = (values.take(rng.permutation(len(times)), axis=1) for _ in range(shuffles))
        counts = [
            call_steps(fit_step_models(x, times, settings, rng), settings)[0].sum()
            for x in shuffled
        ]
        return float(np.mean(counts))
    if is_original:
        return np.nan
    threshold = settings.threshold
    if settings.threshold_on == "q":
        threshold = step_columns["p"][step_columns["kind"] != NONE].max(initial=0)
    return float(threshold * (step_columns["sst"] > 0).sum())


def _build_steps_table(calls: Mapping[str, Calls], labels: IntArray) -> pd.DataFrame:
    parts = [
        pd.DataFrame(
            {"row": np.arange(len(labels))}
            | ({"condition": np.full(len(labels), name, object)} if name else {})
            | {"cluster": labels, **step_columns, "kind": KINDS.take(step_columns["kind"])},
            copy=False,
        )
        for name, step_columns in calls.items()
    ]
    return parts[0] if len(parts) == 1 else pd.concat(parts, ignore_index=True)


def _build_times_table(data: Matrix, courses: Sequence[Series]) -> pd.DataFrame:
    columns = np.concatenate([series.columns for series in courses])
    conditions = [series.condition for series in courses for _ in series.columns]
    times = np.concatenate([series.times for series in courses])
    return pd.DataFrame(
        {
            "column": columns,
            "sample": data.columns.ids[columns],
            "condition": conditions,
            "time": times,
        }
    )


def _build_warnings(calls: Mapping[str, Calls], call_count: int, fdr: float) -> list[str]:
    notes = []
    for name, step_columns in calls.items():
        reasons = step_columns["reason"][~(step_columns["sst"] > 0)]
        for reason in dict.fromkeys(reasons):
            row_count_text = format_count(int((reasons == reason).sum()), "row")
            notes.append(
                f"{row_count_text} could not be tested{f' in {name}' * bool(name)} ({reason})"
            )
    if not call_count:
        notes.append("no row has a step")
    elif fdr > 0.5:
        notes.append(
            f"noise alone would give {fdr:.0%} as many calls as these {call_count:,}. "
            "Lower the threshold, or set `threshold_on: q`"
        )
    return notes


def _describe_correlations(correlations: Mapping[str, float], settings: StepMiner) -> list[str]:
    return [
        f"the noise of neighboring times has a mean correlation of {correlation:.2f}"
        f"{f' in {name}' * bool(name)}, and the p-values allow for it. To call each gene's own "
        "drift as a step, set `serial_correlation: 0`"
        for name, correlation in correlations.items()
        if correlation >= _MIN_REPORTED_CORRELATION and settings.serial_correlation is None
    ]


def _build_shown_table(data: Matrix, settings: StepMiner) -> dict[str, pd.DataFrame]:
    """Return the table of the rows requested in `show`."""
    if not settings.show:
        return {}
    matches = match_ids(settings.show, data.rows.ids)
    ids = [matches[name] for name in settings.show if name in matches]
    rows = np.array([np.flatnonzero(data.rows.ids == name)[0] for name in ids], int)
    return {"shown": pd.DataFrame({"row": rows, "position": rows})}


def _describe_clusters(tables: Tables) -> ClusterDescriptions:
    return {"Step": tables["groups"].set_index("cluster")["group"].to_dict()}


PLUGIN = Algorithm(
    "stepminer",
    fit,
    StepMiner,
    k="never",
    missing=True,
    check=check_input,
    figures={"transitions": draw_transitions, "fits": draw_fits},
    describe=_describe_clusters,
    memory=lambda data, *_: Need(200 * data.shape[0]),
    title="StepMiner",
    summary="Finds when each gene steps up or down, once or twice, with p-values.",
    cite=["Sahoo, Dill, Tibshirani and Plevritis 2007, Nucleic Acids Research 35:3705"],
)
