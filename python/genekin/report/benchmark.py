"""Renders a benchmark's report. Its charts are HTML and CSS, so it does not import matplotlib."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2
import pandas as pd

from genekin.contract.declarations import Measure
from genekin.errors import format_count, format_list
from genekin.storage.redaction import strip_directories

_SIGNIFICANCE_LEVEL = 0.05
_MAX_LISTED_MESSAGES = 50
_MAX_DATASET_ROWS, _MAX_ANALYSIS_COLUMNS = 500, 30


def render_benchmark(
    ranking: pd.DataFrame,
    fits: pd.DataFrame,
    failures: pd.DataFrame,
    notes: Sequence[tuple[str, str]],
    measure: Measure,
    record: Mapping[str, Any],
) -> str:
    """Return the page. `notes` has an analysis and a message for each warning of each fit."""
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    environment.filters |= {
        "format_count": format_count,
        "format_number": format_number,
        "format_seconds": format_seconds,
    }
    group_count = len({summary["group"] for summary in record["datasets"].values()})
    names = ranking["analysis"].tolist()[:_MAX_ANALYSIS_COLUMNS]
    failure_groups = [
        (name, message, len(rows), format_list(rows["dataset"].unique(), 3))
        for (name, message), rows in failures.groupby(["analysis", "error"], sort=False)
    ]
    return environment.get_template("benchmark.html").render(
        headline=describe_ranking(ranking, group_count),
        ranking=ranking.to_dict("records"),
        names=names,
        dataset_rows=_build_dataset_rows(fits, names, measure)[:_MAX_DATASET_ROWS],
        failures=failure_groups,
        notes=Counter(notes).most_common(),
        max_messages=_MAX_LISTED_MESSAGES,
        measure=measure,
        group_count=group_count,
        fit_count=len(fits),
        record=record,
        analyses=strip_directories(record["config"]["cluster"]),
    )


def describe_ranking(ranking: pd.DataFrame, group_count: int) -> str:
    """Return the conclusion that the ranking supports."""
    if ranking["mean_score"].isna().all():
        return "No fit has a score, so there is no ranking."
    best, *others = ranking["analysis"]
    if not others:
        return f"{best} is the only analysis."
    leaders = ranking.loc[ranking["rank"] == 1, "analysis"]
    lead = f"{format_list(leaders)} {'ranks' if len(leaders) == 1 else 'tie for'} first."
    # The smallest p-value of the signed-rank test is 2 ** (1 - group_count).
    pair_count = math.comb(len(ranking), 2)
    min_group_count = math.ceil(1 + math.log2(pair_count / _SIGNIFICANCE_LEVEL))
    if group_count < min_group_count:
        return (
            f"{lead} With {format_count(group_count, 'independent data set')}, no difference can "
            f"be significant: {len(ranking)} analyses need at least {min_group_count}."
        )
    undecided = ranking.loc[ranking["p_versus_best"] > _SIGNIFICANCE_LEVEL, "analysis"]
    if undecided.empty:
        return f"{lead} It is significantly better than every other analysis."
    if len(undecided) == len(others):
        return f"{lead} No analysis is significantly worse."
    worse = ranking.loc[ranking["p_versus_best"] <= _SIGNIFICANCE_LEVEL, "analysis"]
    return (
        f"{lead} Significantly worse: {format_list(worse)}. "
        f"Not significantly worse: {format_list(undecided)}."
    )


def _build_dataset_rows(
    fits: pd.DataFrame, names: list[str], measure: Measure
) -> list[tuple[str, list[dict[str, Any]]]]:
    """Return each data set's summary of the scores of each analysis in `names`."""
    grouped = fits.astype({"k": float}).groupby(["dataset", "analysis"], sort=False)
    table = grouped[measure.name].agg(["mean", "min", "max", "count", "size"])
    table["k"] = grouped["k"].median()
    signed = table["mean"] * (1 if measure.best == "highest" else -1)
    table["is_best"] = signed >= signed.groupby("dataset").transform("max") - 1e-12
    table["intensity"] = ((signed - signed.min()) / (signed.max() - signed.min())).fillna(0)
    summaries: dict[Any, Any] = table.to_dict("index")
    return [
        (dataset, [summaries[dataset, name] for name in names])
        for dataset in fits["dataset"].unique()
    ]


def format_number(value: float, decimals: int = 2) -> str:
    return "" if math.isnan(value) else f"{round(value, decimals) + 0.0:,.{decimals}f}"


def format_seconds(seconds: float) -> str:
    if math.isnan(seconds):
        return ""
    return f"{1000 * seconds:.3g} ms" if seconds < 0.999 else f"{seconds:,.1f} s"
