"""Run k-medoids (PAM), which represents each cluster by one of its rows, under any metric."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from pydantic import Field

from genekin.plugin import Algorithm, Fit, Matrix, MetricName, NoFit, Settings, distances
from genekin_plugins.algorithms.kmeans import reject_k_above_distinct_rows


class KMedoids(Settings):
    metric: MetricName = "euclidean"
    """The distance between two rows."""
    starts: int = Field(5, ge=1, le=1000)
    """The number of random initializations; the best result is returned."""


def fit(
    data: Matrix,
    settings: KMedoids,
    ks: Sequence[int],
    rng_for: Callable[[int], np.random.Generator],
) -> list[Fit | NoFit]:
    row_distances = distances(data, settings.metric).cache_if_expensive()

    def fit_single_k(k: int) -> Fit | NoFit:
        solution = row_distances.fit_medoids(
            k, int(rng_for(k).integers(2**63)), starts=settings.starts
        )
        if solution is None:
            return reject_k_above_distinct_rows(k)
        medoids = pd.DataFrame({"cluster": range(k), "row": solution.rows})
        return Fit(solution.labels, scores={"cost": solution.cost}, tables={"medoids": medoids})

    return [fit_single_k(k) for k in ks]


PLUGIN = Algorithm(
    "kmedoids",
    fit,
    KMedoids,
    every_k=True,
    each_k_alone=True,
    missing=True,
    sort_rows=True,
    title="k-medoids",
    summary="k-medoids (PAM): one row represents each cluster, under any metric.",
    cite=[
        "Kaufman and Rousseeuw 1990, Finding Groups in Data, chapter 2",
        "Schubert and Rousseeuw 2021, Information Systems 101:101804",
    ],
)
