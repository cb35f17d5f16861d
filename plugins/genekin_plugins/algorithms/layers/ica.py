"""Finds overlapping modules as the tails of independent components that recur across restarts."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
from pydantic import Field

from genekin import kernel
from genekin.plugin import (
    Algorithm,
    BoolArray,
    ExclusionMasks,
    Fit,
    Floats,
    IntArray,
    Layer,
    Matrix,
    Need,
    Settings,
    Tables,
    run_all,
)
from genekin_plugins.algorithms.layers.fastica import (
    find_recurring_components,
    run_fastica,
    stretch_whitening,
    whiten_rows,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAD_TO_SD = 1.4826
_CLIPPING_PASSES, _TAIL_SDS = 4, 3
_MIN_TAIL_EXCESS, _MAX_TAIL_P = 5, 1e-9
_PEAK_SIZE = 5
_MAX_R_SQUARED = 1 - 1e-9
_MIN_RECOMMENDED_COLUMNS = 15
_MIN_MEDIAN_POSITION = 0.4
"""Between a tail's cutoff (0) and its peak (1). It is 0.5 if uniform, and 0.2 if exponential."""
_MAX_CONCURRENT_RESTARTS = 16


class IcaSettings(Settings):
    components: int | None = Field(None, ge=1, le=1000)
    """The number of components to estimate. By default, the number of principal components above
    the noise."""
    max_components: int = Field(100, ge=1, le=1000)
    """The upper limit of that default."""
    restarts: int = Field(20, ge=1, le=200)
    """The number of runs of FastICA, each from a random start."""
    min_recurrence: float = Field(0.5, gt=0, le=1)
    """The fraction of the restarts that must find a component."""
    fdr: float = Field(0.01, gt=0, lt=1)
    """The false discovery rate at which a tail that is separate from the other genes is cut."""
    min_size: int = Field(5, ge=1)
    """The minimum number of genes in a layer."""
    signed: bool = True
    """Whether the two tails of a component are separate layers. Otherwise they form one."""


class _Tail(NamedTuple):
    """The members of one layer."""

    component: int
    sign: int
    """-1 for the lighter tail of a component, if it is a separate layer; otherwise 1."""
    rows: IntArray


def fit_ica(data: Matrix, settings: IcaSettings, k: None, rng: np.random.Generator) -> Fit:
    rows = kernel.normalize_rows(data.values, centre=True)
    is_missing = np.isnan(rows)
    rows[is_missing] = 0
    whitening = whiten_rows(rows, settings.components, settings.max_components)
    whitening = stretch_whitening(rows, whitening)
    component_count = len(whitening.scales)
    directions, recurrences = np.empty((0, component_count)), np.empty(0)
    if component_count:
        unmixings = run_all(
            partial(run_fastica, whitening.scores.astype(np.float32)),
            rng.integers(2**63, size=settings.restarts).tolist(),
            "restarts",
            most=_MAX_CONCURRENT_RESTARTS,
        )
        directions, recurrences = find_recurring_components(unmixings, settings.min_recurrence)
    variances = ((directions * whitening.scales) ** 2).sum(axis=1)
    order = np.argsort(-variances, kind="stable")
    directions = directions[order]
    z_scores = _compute_z_scores(directions / whitening.scales @ whitening.axes.T, rows, is_missing)
    signs = np.where((z_scores * z_scores * z_scores).sum(axis=1) < 0, -1, 1)[:, None]
    z_scores *= signs
    activities = signs * directions * whitening.scales @ whitening.axes.T
    components = pd.DataFrame(
        {"recurrence": recurrences[order], "explained_variance": variances[order]}
    )
    tails = list(_find_tails(z_scores, settings))
    notes = [] if tails else ["no layer is distinguishable from noise"]
    if not tails and data.shape[1] < _MIN_RECOMMENDED_COLUMNS:
        notes[0] += (
            f". ica needs about {_MIN_RECOMMENDED_COLUMNS} columns to separate components, got "
            f"{data.shape[1]}. Use kmeans or `genekin auto`"
        )
    if settings.components is None and component_count == settings.max_components:
        notes.append(f"reached max_components = {component_count}. Raise it to find more layers")
    elif settings.components and component_count < settings.components:
        notes.append(f"components = {settings.components} exceeds the rank, {component_count}")
    memberships, strengths = (
        np.zeros((len(rows), len(tails))),
        np.zeros((len(rows), len(tails) + 1)),
    )
    for label, tail in enumerate(tails):
        z = z_scores[tail.component, tail.rows]
        strengths[tail.rows, label + 1], memberships[tail.rows, label] = np.abs(z), 1
    return Fit(
        strengths.argmax(axis=1) - 1,
        k=len(tails),
        relative=True,
        layers=[Layer(tail.rows, np.arange(data.shape[1])) for tail in tails],
        memberships=memberships,
        details={"components": component_count, "recurring_components": len(directions)},
        tables=_build_tables(data, tails, components, z_scores, activities),
        notes=notes,
    )


def _compute_z_scores(filters: Floats, rows: Floats, is_missing: BoolArray) -> Floats:
    """Return the sources (components x rows), standardized by their median and its deviation.

    `filters` map the normalized `rows` to the sources. A source is thus a correlation, whose tails
    are lighter than normal, so it is first converted to the normal deviate of its p-value.
    """
    is_observed = ~is_missing
    squared_norms = np.maximum(filters**2 @ is_observed.T, np.finfo(float).tiny)
    sources = filters @ rows.T / np.sqrt(squared_norms)
    # Wallace's approximation for Student's t with n - 2 degrees of freedom.
    factors = np.maximum(is_observed.sum(axis=1) - 2.5, 0.5)
    log_residuals = np.log1p(-np.minimum(sources**2, _MAX_R_SQUARED))
    sources = np.copysign(np.sqrt(-factors * log_residuals), sources)
    for source in sources:
        source[:] = _standardize_source(source)
    return np.asarray(sources)


def _standardize_source(source: Floats) -> Floats:
    """Standardize by the median and its absolute deviation, re-estimated without the tails."""
    bulk = ordered = np.sort(source)
    min_sd = 1e-3 * source.std() + 1e-12
    for _ in range(_CLIPPING_PASSES):
        median = (bulk[len(bulk) // 2] + bulk[(len(bulk) - 1) // 2]) / 2
        sd = max(_MAD_TO_SD * np.median(np.abs(bulk - median)), min_sd)
        bulk = ordered[np.abs(ordered - median) <= _TAIL_SDS * sd]
    return np.asarray((source - median) / sd)


def _find_tails(z_scores: Floats, settings: IcaSettings) -> Iterator[_Tail]:
    """Yield the tails that have at least `min_size` rows."""
    from scipy.special import ndtri

    row_count = z_scores.shape[1]
    # The two tails share the false discovery rate.
    critical_z = -ndtri(settings.fdr / 2 * np.arange(1, row_count + 1) / row_count)
    for component, z in enumerate(z_scores):
        members = {
            sign: np.flatnonzero(sign * z >= _select_cutoff(sign * z, critical_z))
            for sign in (1, -1)
        }
        if not settings.signed:
            members = {1: np.union1d(members[1], members[-1])}
        for sign, rows in members.items():
            if len(rows) >= settings.min_size:
                yield _Tail(component, sign, rows)


def _select_cutoff(z: Floats, critical_z: Floats) -> float:
    """Return the least z score of the upper tail. `critical_z` are Benjamini-Hochberg's, by rank.

    A tail that is separate from the bulk is cut by significance. One that decays from the bulk has
    no such boundary, and is cut at 3 standard deviations if it far exceeds a normal tail.
    """
    from scipy.special import ndtr, pdtrc

    descending = np.sort(z)[::-1]
    last_index = np.flatnonzero(descending >= critical_z).max(initial=0)
    cutoff, peak = float(critical_z[last_index]), float(descending[:_PEAK_SIZE].mean())
    median_excess = descending[last_index // 2] - cutoff
    if last_index >= 2 * _PEAK_SIZE and median_excess >= _MIN_MEDIAN_POSITION * (peak - cutoff):
        return cutoff
    sd_cutoff = _TAIL_SDS * max(float(z.std()), 1)
    if sd_cutoff >= cutoff:
        return max(cutoff, min(sd_cutoff, peak / 2))
    count, expected_count = (z >= sd_cutoff).sum(), len(z) * ndtr(-sd_cutoff)
    is_heavy = count >= _MIN_TAIL_EXCESS * expected_count
    return sd_cutoff if is_heavy and pdtrc(count - 1, expected_count) < _MAX_TAIL_P else cutoff


def _build_tables(
    data: Matrix,
    tails: list[_Tail],
    components: pd.DataFrame,
    z_scores: Floats,
    activities: Floats,
) -> dict[str, pd.DataFrame]:
    numbers, sizes = np.arange(1, len(tails) + 1), [len(tail.rows) for tail in tails]
    indices = np.array([tail.component for tail in tails], int)
    signs = np.array([tail.sign for tail in tails], int)
    rows = np.concatenate([np.empty(0, int), *(tail.rows for tail in tails)])
    z = z_scores[indices.repeat(sizes), rows] * signs.repeat(sizes)
    layers = pd.DataFrame(
        {"layer": numbers, data.axis: sizes, "component": indices + 1, "sign": signs}
    )
    members = pd.DataFrame({"layer": numbers.repeat(sizes), "id": data.rows.ids[rows], "z": z})
    activity_columns = {
        "layer": numbers.repeat(data.shape[1]),
        "id": np.tile(data.columns.ids, len(tails)),
        "activity": (activities[indices] * signs[:, None]).ravel(),
    }
    return {
        "layers": layers.join(components.iloc[indices].reset_index(drop=True)),
        f"layer_{data.axis}": members.sort_values(
            ["layer", "z"], ascending=[True, False], ignore_index=True
        ),
        f"layer_{data.column_axis}": pd.DataFrame(activity_columns),
    }


def find_unusable_rows(data: Matrix, _: IcaSettings) -> ExclusionMasks:
    return {"constant": kernel.find_degenerate_rows(data.values, centre=True)}


def estimate_memory(data: Matrix, settings: IcaSettings, _: Sequence[int]) -> Need:
    component_count = min(settings.components or settings.max_components, *data.shape)
    concurrent_count = min(settings.restarts, _MAX_CONCURRENT_RESTARTS)
    return Need(
        3 * data.values.nbytes
        + 40 * min(data.shape) ** 2
        + (80 + 4 * concurrent_count) * data.shape[0] * component_count
        + 17 * (settings.restarts * component_count) ** 2,
        "Lower `components` or `restarts`, or filter the genes.",
    )


def draw_recurrence(tables: Tables, figure: "Figure") -> None:
    """Each layer's size, and the fraction of the restarts that found its component."""
    layers = tables["layers"]
    if layers.empty:
        return
    size_axes, recurrence_axes = figure.subplots(2, 1, sharex=True)
    edges = np.arange(len(layers) + 1) + 0.5
    size_axes.stairs(layers[tables.data.axis], edges, fill=True, color="#4477AA")
    size_axes.set_ylabel(tables.data.axis.capitalize())
    recurrence_axes.plot(layers["layer"], layers["recurrence"], ".", color="#4477AA")
    recurrence_axes.set(xlabel="Layer", ylabel="Recurrence", ylim=(0, 1.05))
    recurrence_axes.locator_params(axis="x", integer=True)


PLUGIN = Algorithm(
    "ica",
    fit_ica,
    IcaSettings,
    k="never",
    missing=True,
    overlapping=True,
    soft=True,
    sort_rows=True,
    unusable=find_unusable_rows,
    memory=estimate_memory,
    figures={"recurrence": draw_recurrence},
    title="independent component analysis",
    summary="Overlapping modules: the tails of independent components that recur across restarts.",
    cite=["Hyvarinen 1999, IEEE Transactions on Neural Networks 10:626"],
)
