"""Run Lloyd's k-means, by Euclidean distance or by correlation."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

import numpy as np
from pydantic import Field

from genekin import kernel
from genekin.plugin import Algorithm, Fit, Floats, InputError, Matrix, Need, NoFit, Settings

CentreMetric = Literal["euclidean", "pearson", "cosine", "bicor"]

_MIN_WIDE_COLUMNS, _MIN_COLUMNS_PER_ROW, _MAX_ROWS_PER_START = 500, 2, 200


class RestartSettings(Settings):
    starts: int = Field(10, ge=1, le=100_000)
    """The number of random initializations; the best result is returned."""
    max_iterations: int = Field(300, ge=1, le=1_000_000)
    """The maximum number of iterations per initialization."""


class KMeans(RestartSettings):
    metric: CentreMetric = "euclidean"
    """With a correlation, rows and centers are normalized to length 1, which minimizes 1 - r."""
    init: Literal["kmeans++", "average", "ward"] = "kmeans++"
    """The initialization. `average` and `ward` run once, from the cut of that tree, and need no
    seed."""
    centres: tuple[tuple[float, ...], ...] | None = None
    """Explicit initial centers: k profiles, each with a value for every input column."""
    tolerance: float = Field(0.02, ge=0, lt=1)
    """A large matrix is fitted by online passes, until their estimated remaining gain is below
    both this fraction of the WCSS and 2k / rows. A very large one is trained on a sample of
    `starts` x 10k / `tolerance` rows. At 0, Lloyd's iteration runs until no row moves, as on a
    small matrix."""


def fit(
    data: Matrix, settings: KMeans, ks: Sequence[int], rng_for: Callable[[int], np.random.Generator]
) -> list[Fit | NoFit]:
    rows = kernel.map_rows(partial(transform_rows, metric=settings.metric), data.lazy_values)
    max_iterations, spherical = settings.max_iterations, settings.metric != "euclidean"
    if settings.centres is None and settings.init == "kmeans++":
        seeds = {k: int(rng_for(k).integers(2**63)) for k in ks}
        if _is_wide(data, settings):
            solutions = _fit_wide_rows(data.values, seeds, settings)
        else:
            solutions = kernel.fit_kmeans(
                rows,
                seeds,
                starts=settings.starts,
                max_iterations=max_iterations,
                spherical=spherical,
                tolerance=settings.tolerance,
            )
    else:
        initial_centres = _build_initial_centres(data, np.asarray(rows), settings, ks)
        solutions = {
            k: kernel.fit_kmeans_from_centres(
                rows, centres, max_iterations=max_iterations, spherical=spherical
            )
            for k, centres in initial_centres.items()
        }
    return [build_fit(solutions[k], k, "k-means", "wcss") for k in ks]


def _is_wide(data: Matrix, settings: KMeans) -> bool:
    """Return whether the rows' distances cost less than the initializations' passes over them."""
    row_count, column_count = data.shape
    max_row_count = min(column_count / _MIN_COLUMNS_PER_ROW, _MAX_ROWS_PER_START * settings.starts)
    return (
        settings.metric == "euclidean"
        and 1 < row_count <= max_row_count
        and column_count >= _MIN_WIDE_COLUMNS
        and not data.has_missing_values
    )


def _fit_wide_rows(
    rows: Floats, seeds: dict[int, int], settings: KMeans
) -> dict[int, kernel.Centroids | None]:
    """Compare the initializations on the matrix of distances, and finish the best on the rows."""
    distances = kernel.Distances.between(rows, "euclidean").to_square()
    squared_distances = (distances / (distances.max() or 1)) ** 2
    distinct_count = np.count_nonzero(distances.argmin(axis=1) == np.arange(len(rows)))
    max_iterations, all_rows = settings.max_iterations, np.arange(len(rows))[None]

    def fit_k(k: int) -> kernel.Centroids | None:
        labels = kernel.fit_kmeans_subsets(
            squared_distances,
            all_rows,
            [k],
            seeds[k],
            starts=settings.starts,
            max_iterations=max_iterations,
        )
        centres = kernel.compute_cluster_means(rows, labels[0, 0], k)
        return kernel.fit_kmeans_from_centres(rows, centres, max_iterations=max_iterations)

    return {k: fit_k(k) if k <= distinct_count else None for k in seeds}


def transform_rows(values: Floats, metric: CentreMetric) -> Floats:
    """Transform the rows so that their Euclidean distances correspond to `metric`."""
    if metric == "euclidean":
        return values
    if metric == "bicor":
        unit_rows = kernel.compute_biweight_rows(values)
    else:
        unit_rows = kernel.normalize_rows(values, centre=metric == "pearson")
    # An incomplete row gets the expected length of the same columns in a complete unit row.
    if (is_missing := np.isnan(unit_rows)).any():
        unit_rows *= np.sqrt(1 - is_missing.mean(axis=1, keepdims=True))
    return unit_rows


def _build_initial_centres(
    data: Matrix, rows: Floats, settings: KMeans, ks: Sequence[int]
) -> dict[int, Floats]:
    if settings.centres is not None:
        column_count = data.columns.size
        if list(ks) != [len(settings.centres)] or any(
            len(row) != column_count for row in settings.centres
        ):
            raise InputError(
                f"centres must be k lists of {column_count} numbers each, for a single k"
            )
        return {
            ks[0]: transform_rows(
                np.array(settings.centres)[:, data.columns.retained_indices], settings.metric
            )
        }
    assert settings.init != "kmeans++"
    means = kernel.compute_column_means(rows)
    imputed = np.where(np.isnan(rows), np.nan_to_num(means), rows)
    metric = "euclidean" if settings.init == "ward" else settings.metric
    tree = kernel.Distances.between(imputed, metric).build_linkage(settings.init)
    return {
        k: transform_rows(
            kernel.compute_cluster_means(imputed, kernel.cut_tree(tree, k), k), settings.metric
        )
        for k in ks
    }


def assign_to_nearest(values: Floats, metric: CentreMetric, fitted: Fit) -> Fit:
    return Fit(
        kernel.find_nearest_centres(transform_rows(values, metric), fitted.parameters["centres"])
    )


def estimate_memory(data: Matrix, settings: KMeans, _: object) -> Need:
    """Estimate the memory; only average linkage on Euclidean distances stores a matrix."""
    stores_distances = (
        settings.init == "average" and settings.metric == "euclidean" and not settings.centres
    )
    required_bytes = kernel.estimate_distance_memory(len(data.values), stores_distances).bytes
    return Need(required_bytes, "Use `init: ward` or `init: kmeans++`, which store no distances.")


def reject_k_above_distinct_rows(k: int) -> NoFit:
    return NoFit(f"k = {k} is more than the number of distinct rows. Lower k.")


def build_fit(
    solution: kernel.Centroids | None, k: int, method: str, score_name: str
) -> Fit | NoFit:
    if solution is None:
        return reject_k_above_distinct_rows(k)
    convergence_warning = (
        f"{method} at k = {k} did not converge in {solution.iterations} iterations. "
        "Raise max_iterations"
    )
    return Fit(
        solution.labels,
        parameters={"centres": solution.centres},
        cluster_axes={"centres": 1},
        scores={score_name: solution.wcss},
        details={"iterations": solution.iterations, "converged": solution.converged},
        notes=[] if solution.converged else [convergence_warning],
    )


PLUGIN = Algorithm(
    "kmeans",
    fit,
    KMeans,
    every_k=True,
    each_k_alone=True,
    missing=True,
    memory=estimate_memory,
    predict=lambda data, settings, fitted: assign_to_nearest(data.values, settings.metric, fitted),
    sort_rows=True,
    title="k-means",
    summary="k-means, by Euclidean distance or by correlation.",
    cite=[
        "Lloyd 1982, IEEE Transactions on Information Theory 28:129",
        "Arthur and Vassilvitskii 2007, Proceedings of SODA, 1027",
    ],
)
