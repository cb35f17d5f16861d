"""Adds the rows of run.py for k-means with one start, and for `predict`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import genekin as gk
import inputs
from comparisons import ROWS, Row, add_row, build_cost_comparison
from genekin.runtime.arrays import Floats, IntArray

Solution = tuple[Floats, Floats, IntArray]
"""The rows, the centers, and each row's index of its center."""


def fit_genekin(x: Floats, seed: int, k: int) -> Solution:
    result = gk.cluster(x, "kmeans", k=k, starts=1, seed=seed)
    return x, result.centres, result.labels - 1


def fit_sklearn(x: Floats, seed: int, k: int, library: str) -> Solution:
    module = __import__(f"{library}.cluster", fromlist=["KMeans"])
    model = module.KMeans(k, n_init=1, random_state=seed).fit(x)
    return x, model.cluster_centers_, model.labels_


def fit_faiss(x: Floats, seed: int, k: int) -> Solution:
    """Train on faiss's default sample of 256 rows per center, and assign all rows."""
    import faiss

    rows, model = x.astype(np.float32), faiss.Kmeans(x.shape[1], k, niter=25, seed=seed)
    model.train(rows)
    return x, model.centroids, model.assign(rows)[1]


def fit_superkmeans(x: Floats, seed: int, k: int) -> Solution:
    """Train on the default sample, and assign all rows. The flat mode is the faster at these k."""
    from superkmeans import SuperKMeans

    rows, model = x.astype(np.float32), SuperKMeans(k, x.shape[1], hierarchical=False, seed=seed)
    centres = model.train(rows)
    return x, centres, model.assign(rows, centres)


def compute_wcss(solution: Solution) -> float:
    x, centres, labels = solution
    blocks = zip(np.array_split(x, 100), np.array_split(labels, 100), strict=True)
    return sum(((rows - centres[row_labels]) ** 2).sum() for rows, row_labels in blocks)


SAMPLING_PEERS: dict[str, Callable[..., Solution]] = {
    "faiss": fit_faiss,
    "superkmeans": fit_superkmeans,
}
ALL_PEERS = SAMPLING_PEERS | {
    library: partial(fit_sklearn, library=library) for library in ("sklearn", "sklearnex")
}

for shape, k, peer_functions, min_speedup, max_excess, repeats in [
    ((20_000, 100), 50, ALL_PEERS, 3, 0.001, 9),
    ((50_000, 128), 500, SAMPLING_PEERS, 2, 0, 5),
    ((200_000, 50), 100, SAMPLING_PEERS, 2, 0, 5),
    ((1_000_000, 50), 100, SAMPLING_PEERS, 3, 0.001, 3),
]:
    add_row(
        f"kmeans at k = {k}",
        shape,
        partial(fit_genekin, k=k),
        {name: partial(function, k=k) for name, function in peer_functions.items()},
        min_speedup,
        summarize=compute_wcss,
        compare=build_cost_comparison("WCSS", max_excess),
        repeats=repeats,
        is_seeded=True,
    )


def prepare_predictors() -> Any:
    from sklearn.cluster import KMeans

    x = inputs.simulate_clusters(200_000, 50)
    result = gk.cluster(x[:5000], "kmeans", k=50, starts=1)
    return x, result, KMeans(50, init=result.centres, n_init=1).fit(x[:5000])


ROWS["predict by 50 centers, 200,000 x 50"] = Row(
    prepare_predictors,
    lambda data: data[1].predict(data[0]).labels - 1,
    {"sklearn": lambda data: data[2].predict(data[0])},
    repeats=9,
)
