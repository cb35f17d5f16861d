"""Scores a method on random subsets of the experiments, as a function of the subset size."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import numpy as np
import pandas as pd
from pydantic import Field

from genekin import kernel
from genekin.plugin import Assessment, Axis, InputError, IntArray, Matrix, Study, Tables, Validator
from genekin_plugins.validators.agreement import encode_known_classes
from genekin_plugins.validators.coregulation import BindingSettings, load_network

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DEFAULT_SIZES = (5, 10, 20, 50, 100)
_SMALL_SIZES = (2, 3, 5, 7, 10, 15)
_MAX_SMALL_EXPERIMENT_COUNT = 20
_MEASURE_TITLES = {"z": "Co-regulation z", "adjusted_rand": "Adjusted Rand index"}


class ExperimentsNeededSettings(BindingSettings):
    sizes: tuple[Annotated[int, Field(ge=1)], ...] = Field((), max_length=100)
    """The numbers of experiments in a subset. By default 5, 10, 20, 50 and 100, or finer steps if
    there are at most 20. The full set of experiments is also scored.
    """
    subsets: int = Field(100, ge=1, le=10_000)
    """The number of random subsets of each size."""
    level: float = Field(0.9, gt=0, le=1)
    """The curve has leveled off where its median reaches this fraction of its maximum."""


def check_inputs(data: Matrix, settings: ExperimentsNeededSettings, axis: Axis) -> None:
    if settings.regulators is not None:
        load_network(data, settings, axis)
    elif "class" not in data.rows.fields:
        raise InputError(
            "experiments_needed needs a reference to score against. Set `regulators`, or give "
            "`classes` with the data."
        )
    experiment_count = int(data.columns.find_experiment_groups().max()) + 1
    if max(settings.sizes, default=3) > experiment_count:
        raise InputError(
            f"there are only {experiment_count} experiments, where replicates count as one. "
            + ("Lower `sizes`." if settings.sizes else "That is too few for a curve.")
        )


def _build_scorer(
    study: Study, settings: ExperimentsNeededSettings
) -> tuple[str, Callable[[IntArray], float], list[str]]:
    if settings.regulators is not None:
        network = load_network(study.data, settings)
        return (
            "z",
            lambda labels: network.compute_scores(labels)["z"],
            list(network.annotation.notes),
        )
    rows = study.data.rows
    has_class, classes, _ = encode_known_classes(rows)

    def score_labels(labels: IntArray) -> float:
        return kernel.compute_pair_scores(classes, rows.expand_to_input(labels, -1)[has_class])[
            "adjusted_rand"
        ]

    return "adjusted_rand", score_labels, []


def assess(study: Study, settings: ExperimentsNeededSettings) -> Assessment:
    measure, score_labels, notes = _build_scorer(study, settings)
    column_ids = study.data.columns.ids
    # Sorted by id, so that the order of the columns does not change the subsets.
    experiments = sorted(study.folds(), key=lambda columns: min(column_ids[columns]))
    experiment_count = len(experiments)
    sizes = settings.sizes or (
        _DEFAULT_SIZES if experiment_count > _MAX_SMALL_EXPERIMENT_COUNT else _SMALL_SIZES
    )
    tasks = [
        (size, n)
        for size in sorted(set(sizes))
        if size < experiment_count
        for n in range(settings.subsets)
    ]
    failures: dict[tuple[int, int], list[str]] = {}

    def score_subset(task: tuple[int, int]) -> list[float]:
        chosen = study.rng("experiments_needed", *task).choice(
            experiment_count, task[0], replace=False
        )
        refit = study.refit(columns=np.sort(np.concatenate([experiments[e] for e in chosen])))
        failures[task] = list(refit.failures.values())
        return [
            score_labels(refit.labels[k]) if k in refit.labels else math.nan for k in study.fits
        ]

    values = study.map(score_subset, tasks, "experiments")
    values.append([score_labels(fit.labels) for fit in study.fits.values()])
    records = [
        (k, size, index + 1, value)
        for (size, index), subset_scores in zip(
            [*tasks, (experiment_count, 0)], values, strict=True
        )
        for k, value in zip(study.fits, subset_scores, strict=True)
    ]
    subsets = pd.DataFrame(records, columns=["k", "experiments", "subset", "value"])
    curve = _summarize_subsets(subsets, settings.level).assign(measure=measure)
    plateau_sizes = curve[curve["levelled"]].set_index("k")["experiments"]
    notes += [
        f"some subsets could not be fitted: {reason}" for task in tasks for reason in failures[task]
    ][:1]
    if len(plateau_sizes) < len(study.fits):
        notes.append(
            f"at some k, no subset of the {experiment_count} experiments reaches `level` of the "
            "best score"
        )
    scores = {k: {"experiments_needed": plateau_sizes.get(k, math.nan)} for k in study.fits}
    return Assessment(scores, {"experiments_needed": curve, "experiment_subsets": subsets}, notes)


def _summarize_subsets(subsets: pd.DataFrame, level: float) -> pd.DataFrame:
    """Return the quartiles of the score at each size, and mark where the curve levels off.

    Random labels score 0. A curve that reaches `level` only with all experiments is still rising.
    """
    values = subsets.groupby(["k", "experiments"])["value"]
    quartiles = {"median": 0.5, "lower_quartile": 0.25, "upper_quartile": 0.75}
    columns = {name: values.quantile(probability) for name, probability in quartiles.items()}
    counts = {"subsets": values.size(), "failed": values.size() - values.count()}
    curve = pd.DataFrame(columns | counts).reset_index()
    max_median = curve.groupby("k")["median"].transform("max")
    is_on_plateau = (curve["median"] >= level * max_median) & (max_median > 0)
    is_on_plateau &= curve["experiments"] < curve["experiments"].max()
    return curve.assign(levelled=is_on_plateau & (is_on_plateau.groupby(curve["k"]).cumsum() == 1))


def draw_curve(tables: Tables, figure: "Figure") -> None:
    """The median score of random subsets of the experiments, with its interquartile range, at the
    chosen k; other k are gray. A ring marks where the curve levels off. The last point uses all
    experiments.
    """
    curve = tables["experiments_needed"]
    selected, color = curve[curve["k"] == tables.k], "#0072B2"
    axes = figure.add_axes((0.11, 0.12, 0.85, 0.84), xlabel="Experiments", xscale="log")
    for _, other in curve[curve["k"] != tables.k].groupby("k"):
        axes.plot(other["experiments"], other["median"], color="#BBBBBB", linewidth=0.7)
    sizes, levelled = selected["experiments"], selected[selected["levelled"]]
    axes.fill_between(
        sizes,
        selected["lower_quartile"],
        selected["upper_quartile"],
        color=color,
        alpha=0.2,
        linewidth=0,
    )
    axes.plot(sizes, selected["median"], marker=".", color=color)
    axes.plot(
        levelled["experiments"],
        levelled["median"],
        "o",
        color=color,
        fillstyle="none",
        markersize=11,
    )
    axes.set_xticks(sizes, sizes)
    axes.minorticks_off()
    axes.set(
        ylabel=_MEASURE_TITLES[curve["measure"].iloc[0]], ylim=(min(0, axes.get_ylim()[0]), None)
    )


PLUGIN = Validator(
    "experiments_needed",
    assess,
    ExperimentsNeededSettings,
    profiles=True,
    check=check_inputs,
    figures={"curve": draw_curve},
    title="co-regulation on subsets of the experiments",
    summary="The score against the number of experiments, and where it levels off.",
    cite=["Yeung, Medvedovic and Bumgarner 2004, Genome Biology 5:R48"],
)
