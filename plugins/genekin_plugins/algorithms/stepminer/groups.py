"""Group the rows by the kinds and times of their steps, and describe each group."""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd

from genekin.plugin import Floats, IntArray
from genekin_plugins.algorithms.stepminer.classification import KINDS, NONE, Calls

_DIRECTIONS = [kind.split("-") for kind in KINDS]


def group_rows(calls: Mapping[str, Calls], group_by: str) -> tuple[IntArray, pd.DataFrame]:
    """Return labels and groups, ordered by kind and then time within each condition."""
    keys = {name: _get_group_key(step_columns, group_by) for name, step_columns in calls.items()}
    is_grouped = np.any([kind != NONE for kind, _, _ in keys.values()], axis=0)
    rows = np.flatnonzero(is_grouped)
    group_labels = np.zeros(len(rows), int)
    for kind, *times in keys.values():
        codes = group_labels * len(KINDS) + kind[rows]
        for step_times in times:
            ranks, distinct_times = pd.factorize(step_times[rows], sort=True)
            codes = codes * (len(distinct_times) + 1) + ranks + 1
        group_labels = pd.factorize(codes, sort=True)[0]
    labels = np.full(len(is_grouped), -1)
    labels[rows] = group_labels
    sizes = np.bincount(group_labels)
    examples = np.zeros(len(sizes), int)
    examples[group_labels] = rows
    parts = [
        [
            f"{name}: " * bool(name) + _format_group(kind, time, second, group_by)
            for kind, time, second in zip(*(part[examples].tolist() for part in key), strict=True)
        ]
        for name, key in keys.items()
    ]
    descriptions = np.array(["; ".join(words) for words in zip(*parts, strict=True)], object)
    table = {"cluster": np.arange(len(sizes)), "size": sizes, "group": descriptions}
    return labels, pd.DataFrame(table, copy=False)


def _get_group_key(step_columns: Calls, group_by: str) -> tuple[IntArray, Floats, Floats]:
    """Return the kind and the two times that define a row's cluster."""
    kind, no_times = step_columns["kind"], np.full(len(step_columns["kind"]), np.nan)
    if group_by == "kind_and_time":
        return kind, step_columns["time"], step_columns["second_time"]
    if group_by == "kind":
        return kind, no_times, no_times
    # Even kinds rise first. A kind that starts against `direction` follows it at its second step.
    direction = ("rise", "fall").index(group_by)
    time = np.asarray(
        np.where(kind % 2 == direction, step_columns["time"], step_columns["second_time"]), float
    )
    return np.where(np.isnan(time), NONE, direction), time, no_times


def _format_group(kind: int, time: float, second: float, group_by: str) -> str:
    if kind == NONE or math.isnan(time):
        return str(KINDS[kind])
    if group_by != "kind_and_time":
        return f"{group_by}s at {time:g}"
    directions = _DIRECTIONS[kind]
    first_step = f"{directions[0]} at {time:g}"
    return first_step if len(directions) == 1 else f"{first_step}, {directions[1]} at {second:g}"
