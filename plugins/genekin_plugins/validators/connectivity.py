"""Computes connectivity: a penalty for each nearest neighbor that is in another cluster."""

import math

import numpy as np
from pydantic import Field

from genekin.plugin import Assessment, IntArray, Measure, Study, Validator, distances
from genekin_plugins.validators.silhouette import SAME_METRIC_CAVEAT, MetricSettings


class ConnectivitySettings(MetricSettings):
    neighbours: int = Field(10, ge=1, le=1000)
    """The number of nearest neighbors of each row. The j-th has a penalty of 1 / j."""


def assess(study: Study, settings: ConnectivitySettings) -> Assessment:
    # Keyed by the mask of clustered rows, which is usually the same at every k.
    neighbour_cache: dict[bytes, IntArray] = {}
    scores, notes = {}, []
    for k, fit in study.fits.items():
        is_clustered = fit.labels >= 0
        labels, key = fit.labels[is_clustered], is_clustered.tobytes()
        neighbour_count = min(settings.neighbours, len(labels) - 1)
        if neighbour_count < 1:
            scores[k], notes = {"connectivity": math.nan}, ["undefined with fewer than two rows"]
            continue
        if key not in neighbour_cache:
            row_distances = distances(
                study.data.take(is_clustered), settings.metric or study.metric
            )
            neighbour_cache[key] = row_distances.find_neighbours(neighbour_count)
        is_separated = (labels[neighbour_cache[key]] != labels[:, None]) & (
            neighbour_cache[key] >= 0
        )
        scores[k] = {
            "connectivity": (is_separated.sum(axis=0) / np.arange(1, neighbour_count + 1)).sum()
        }
    return Assessment(scores, notes=notes)


PLUGIN = Validator(
    "connectivity",
    assess,
    ConnectivitySettings,
    measures=[Measure("connectivity", "lowest", "connectivity", SAME_METRIC_CAVEAT)],
    title="connectivity",
    summary="How often a row's nearest neighbors are in other clusters.",
    cite=["Handl, Knowles and Kell 2005, Bioinformatics 21:3201"],
)
