"""Computes Dunn's index: the minimum separation of clusters over their maximum diameter."""

import math

from genekin.plugin import Assessment, Measure, Study, Validator
from genekin_plugins.validators.silhouette import SAME_METRIC_CAVEAT, MetricSettings


def assess(study: Study, settings: MetricSettings) -> Assessment:
    extremes = settings.build_distances(study).compute_extremes(
        [fit.labels for fit in study.fits.values()]
    )
    scores, notes = {}, []
    for k, (separation, diameter) in zip(study.fits, extremes.tolist(), strict=True):
        is_defined = math.isfinite(separation) and diameter > 0
        scores[k] = {"dunn": separation / diameter if is_defined else math.nan}
        if not is_defined:
            notes = ["undefined with one cluster, or where no cluster has two rows that differ"]
    return Assessment(scores, notes=notes)


PLUGIN = Validator(
    "dunn",
    assess,
    MetricSettings,
    measures=[Measure("dunn", "highest", "Dunn index", SAME_METRIC_CAVEAT)],
    title="Dunn's index",
    summary="The minimum distance between clusters, divided by the maximum within a cluster.",
    cite=["Dunn 1974, Journal of Cybernetics 4:95"],
)
