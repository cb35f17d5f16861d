"""Run k-medians, an outlier-robust variant of k-means with medians and Manhattan distances."""

from typing import Literal

import numpy as np

from genekin import kernel
from genekin.plugin import Algorithm, Fit, Matrix, NoFit
from genekin_plugins.algorithms.kmeans import RestartSettings, build_fit


class KMedians(RestartSettings):
    metric: Literal["manhattan"] = "manhattan"
    """The distance whose sum a median minimizes. For other metrics, use `kmedoids`."""


def fit(data: Matrix, settings: KMedians, k: int, rng: np.random.Generator) -> Fit | NoFit:
    seed, max_iterations = int(rng.integers(2**63)), settings.max_iterations
    solution = kernel.fit_kmedians(
        data.values, k, seed, starts=settings.starts, max_iterations=max_iterations
    )
    return build_fit(solution, k, "k-medians", "cost")


def predict(data: Matrix, _: KMedians, fitted: Fit) -> Fit:
    return Fit(
        kernel.find_nearest_centres(data.values, fitted.parameters["centres"], manhattan=True)
    )


PLUGIN = Algorithm(
    "kmedians",
    fit,
    KMedians,
    missing=True,
    predict=predict,
    sort_rows=True,
    title="k-medians",
    summary="k-medians, which is more robust to outliers than k-means.",
    cite=["Bradley, Mangasarian and Street 1997, Proceedings of NIPS 9:368"],
)
