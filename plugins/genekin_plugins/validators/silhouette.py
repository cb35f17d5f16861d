"""Computes the mean silhouette width."""

import math

import numpy as np
import pandas as pd

from genekin.kernel import Distances
from genekin.plugin import (
    Assessment,
    Measure,
    MetricName,
    Settings,
    Study,
    Validator,
    distances,
    format_count,
)

SAME_METRIC_CAVEAT = "Compare only analyses that are scored under the same metric."


class MetricSettings(Settings):
    metric: MetricName | None = None
    """The distance metric. By default the analysis's metric, or else euclidean."""

    def build_distances(self, study: Study) -> Distances:
        return distances(study.data, self.metric or study.metric)


def assess(study: Study, settings: MetricSettings) -> Assessment:
    labellings = np.array([fit.labels for fit in study.fits.values()])
    statistics = settings.build_distances(study).compute_silhouettes(labellings)
    scores, tables, notes = {}, [], []
    for k, labels, widths, neighbour_distances in zip(
        study.fits, labellings, statistics.silhouettes, statistics.neighbour_distances, strict=True
    ):
        is_scored = (labels >= 0) & ~np.isnan(neighbour_distances)
        sizes = np.bincount(labels[is_scored])
        if np.count_nonzero(sizes) < 2 or sizes.max() < 2:
            scores[k] = {"silhouette": math.nan}
            notes.append("undefined with one cluster, or with only singleton clusters")
            continue
        if unscored_count := int(((labels >= 0) & ~is_scored).sum()):
            notes.append(
                f"excluded {format_count(unscored_count, 'row')} whose distances are undefined"
            )
        scores[k] = {"silhouette": float(widths[is_scored].mean())}
        clusters = np.flatnonzero(sizes)
        means = np.bincount(labels[is_scored], widths[is_scored])[clusters] / sizes[clusters]
        tables.append(pd.DataFrame({"k": k, "cluster": clusters + 1, "silhouette": means}))
    by_cluster = {"silhouette_clusters": pd.concat(tables, ignore_index=True)} if tables else {}
    return Assessment(scores, by_cluster, list(dict.fromkeys(notes)))


PLUGIN = Validator(
    "silhouette",
    assess,
    MetricSettings,
    chooses_k=True,
    measures=[Measure("silhouette", "highest", "mean silhouette", SAME_METRIC_CAVEAT)],
    title="the silhouette",
    summary="How much nearer rows are to their own cluster than to the next.",
    cite=["Rousseeuw 1987, Journal of Computational and Applied Mathematics 20:53"],
)
