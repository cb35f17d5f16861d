"""The verdict for cells: Leiden's communities, joined until those that remain are distinct.

A requested k that is no level of the verdict is fitted by the algorithm `leiden`.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import Field

from genekin import kernel
from genekin.plugin import (
    Algorithm,
    BoolArray,
    Fit,
    IntArray,
    Matrix,
    Need,
    NoFit,
    Settings,
    format_count,
)
from genekin_plugins.algorithms import leiden
from genekin_plugins.algorithms.communities.decision import build_verdict, measure_stability
from genekin_plugins.algorithms.communities.doublets import find_doublets
from genekin_plugins.algorithms.communities.partitions import (
    CommunityHierarchy,
    find_communities,
    get_log_depths,
)
from genekin_plugins.algorithms.mcmc import centre_columns, scale_to_unit_rms
from genekin_plugins.algorithms.verdict import describe_clusters
from genekin_plugins.algorithms.verdict.messages import build_noise_verdict

_MIN_ROWS = 20
# After doublet clusters are excluded, the doublets adjacent to them can form new clusters.
_MAX_DOUBLET_ROUNDS = 3


class CommunitySettings(Settings):
    neighbors: int = Field(15, ge=3, le=200)
    """The number of neighbors of each row in the graph; at most a fifth of the rows."""
    doublets: Literal["unassigned", "keep"] = "unassigned"
    """What becomes of a small, deep cluster between two others: droplets with a cell of each."""


def fit(
    data: Matrix,
    settings: CommunitySettings,
    ks: Sequence[int | None],
    rng_for: Callable[[int | None], np.random.Generator],
) -> list[Fit | NoFit]:
    rng, row_count = rng_for(None), data.shape[0]
    unclustered = np.full(row_count, -1)
    if row_count < _MIN_ROWS or not np.ptp(data.values, axis=0).any():
        reason = f"A graph needs at least {_MIN_ROWS} {data.axis} that differ. Use `auto`."
        verdict = build_noise_verdict(reason, "Too few to judge.")
        return [NoFit(reason) if k else Fit(unclustered, k=0, verdict=verdict) for k in ks]
    points = scale_to_unit_rms(centre_columns(data.values))[0]
    log_depths, seed = get_log_depths(data.rows), int(rng.integers(2**62))
    communities = find_communities(points, log_depths, settings.neighbors, seed)
    is_singlet = np.ones(row_count, bool)
    for _ in range(_MAX_DOUBLET_ROUNDS if settings.doublets == "unassigned" else 0):
        is_doublet = find_doublets(points, communities.default_cut[communities.labels], log_depths)
        if not is_doublet.any():
            break
        is_singlet[np.flatnonzero(is_singlet)[is_doublet]] = False
        points, log_depths = centre_columns(points[~is_doublet]), log_depths[~is_doublet]
        communities = find_communities(points, log_depths, settings.neighbors, seed)
    levels = communities.list_levels()
    if ks != [None]:
        fits: dict[int | None, Fit | NoFit] = {0: Fit(unclustered, k=0)}
        fits |= {k: _fit_level(communities, levels[k], is_singlet) for k in ks if k in levels}
        if other_ks := [k for k in ks if k not in fits]:
            leiden_settings = leiden.Leiden(neighbors=settings.neighbors)
            fits |= zip(other_ks, leiden.fit(data, leiden_settings, other_ks, rng_for), strict=True)
        return [fits[k] for k in ks]
    agreement, stabilities = measure_stability(communities, log_depths, settings.neighbors, rng)
    verdict = build_verdict(communities, log_depths, list(levels), agreement)
    if not verdict.k:
        return [Fit(unclustered, k=0, verdict=verdict)]
    if doublet_count := row_count - len(points):
        remark = (
            f"Left {format_count(doublet_count, 'cell')} unassigned as doublets: they formed small "
            "clusters between two others, with the combined depth of those."
        )
        verdict = replace(verdict, remarks=[*verdict.remarks, remark])
    if verdict.k not in levels:
        # The verdict rejected the cut, and reports one population.
        levels, stabilities = {1: 0 * communities.default_cut}, np.full(1, np.nan)
    chosen = _fit_level(communities, levels[verdict.k], is_singlet)
    clusters = pd.DataFrame({"cluster": range(verdict.k), "stability": stabilities})
    return [
        replace(chosen, verdict=verdict, tables={"clusters": clusters}),
        *(
            _fit_level(communities, groups, is_singlet)
            for k, groups in levels.items()
            if k != verdict.k
        ),
    ]


def _fit_level(communities: CommunityHierarchy, groups: IntArray, is_singlet: BoolArray) -> Fit:
    """Return the partition `groups` of the singlets, with the other rows unassigned."""
    labels, confidence = np.full(len(is_singlet), -1), np.zeros(len(is_singlet))
    labels[is_singlet] = groups[communities.labels]
    internal_degrees, degrees = kernel.compute_node_degrees(communities.graph, labels[is_singlet])
    confidence[is_singlet] = internal_degrees / degrees
    return Fit(labels, k=int(groups.max()) + 1, confidence=confidence)


def predict(data: Matrix, settings: CommunitySettings, fitted: Fit, training_data: Matrix) -> Fit:
    """Assign each row by a vote of its nearest training rows, as `leiden` does."""
    return leiden.predict(data, leiden.Leiden(neighbors=settings.neighbors), fitted, training_data)


def estimate_memory(data: Matrix, settings: CommunitySettings, _: Sequence[int]) -> Need:
    return Need(data.shape[0] * (28 * data.shape[1] + 80 * settings.neighbors))


PLUGIN = Algorithm(
    "communities",
    fit,
    CommunitySettings,
    k="optional",
    every_k=True,
    explores=True,
    sort_rows=True,
    describe=describe_clusters,
    memory=estimate_memory,
    predict=predict,
    needs_training_data=True,
    title="Leiden communities of a neighbor graph, joined unless they are distinct",
    summary="The verdict for cells: finds graph communities, and joins those that barely differ.",
    cite=["Traag, Waltman and van Eck 2019, Scientific Reports 9:5233"],
)
