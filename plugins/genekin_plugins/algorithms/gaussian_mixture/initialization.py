"""Build the initial partitions for EM. The label -1 omits a row, and k marks noise."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from genekin import kernel
from genekin.plugin import (
    BoolArray,
    Floats,
    InputError,
    IntArray,
    Matrix,
    run_all,
    select_evenly_spaced,
)
from genekin_plugins.algorithms.gaussian_mixture.models import CovarianceModels
from genekin_plugins.algorithms.gaussian_mixture.parameterization import Parameterizer

# As in mclust, a tree is built on at most this many rows.
_MAX_TREE_ROWS = 2000
# The trees would take most of the time of a single model, whose best initialization is on average
# as good with this sample.
_SINGLE_MODEL_TREE_ROWS = 1000
_KMEANS_STARTS, _KMEANS_ITERATIONS, _MAX_KMEANS_ROWS = 5, 50, 20_000
_NEIGHBOUR_COUNT = 5


def build_initial_partitions(
    data: Matrix,
    models: CovarianceModels,
    ks: Sequence[int],
    rng_for: Callable[[int], np.random.Generator],
) -> dict[int, dict[str, IntArray]]:
    """Return the distinct initial partitions, by k and then by initialization name."""
    init, parameterizer = models.settings.init, models.parameterizer
    if init == "classes" or not isinstance(init, str):
        return {ks[0]: {"given": _parse_initial_labels(data, parameterizer, init, ks)}}
    rows = parameterizer.rows
    if parameterizer.space.contrasts and np.isnan(rows).any():
        rows = rows - kernel.compute_column_means(rows.T)[:, None]
    order, noise_indices = kernel.compute_canonical_order(rows), np.empty(0, int)
    sample = np.sort(select_evenly_spaced(order, _select_tree_size(models)))
    imputed = _impute_missing(rows[sample])
    if parameterizer.noise and len(sample) > 4 * _NEIGHBOUR_COUNT:
        is_noise = _detect_noise(imputed)
        order, noise_indices = order[np.isin(order, sample[~is_noise])], sample[is_noise]
        sample, imputed = sample[~is_noise], imputed[~is_noise]

    def compute_partitions(name: str) -> tuple[IntArray, dict[int, IntArray]]:
        """Return the indices of the clustered rows, and their labels by k."""
        if max(ks) == 1:
            return sample, {1: np.zeros(len(sample), int)}
        feasible_ks = [k for k in ks if k <= len(sample)]
        if name == "kmeans":
            row_indices = select_evenly_spaced(order, _MAX_KMEANS_ROWS)
            # The default must not depend on the seed.
            seeds = {k: int(rng_for(k).integers(2**63)) if init == name else k for k in feasible_ks}
            fits = kernel.fit_kmeans(
                rows[row_indices], seeds, starts=_KMEANS_STARTS, max_iterations=_KMEANS_ITERATIONS
            )
            return row_indices, {k: fit.labels for k, fit in fits.items() if fit}
        if name == "mclust" and parameterizer.space.dimensions == 1:
            return sample, {
                k: _split_by_quantiles(imputed @ parameterizer.space.basis[:, 0], k)
                for k in feasible_ks
            }
        # mclust merges the last of tied pairs.
        reversed_rows = imputed[::-1]
        tree = (
            _build_ward_tree(reversed_rows)
            if name == "ward"
            else _build_mclust_tree(reversed_rows, parameterizer.space.dimensions)
        )
        return sample[::-1], {k: kernel.cut_tree(tree, k) for k in feasible_ks}

    partitions: dict[int, dict[str, IntArray]] = {k: {} for k in ks}
    names = ("mclust", "ward", "kmeans") if init == "best" else (init,)
    # Concurrently, since a tree's merges occupy only one thread.
    results = run_all(compute_partitions, names, "initializations")
    for name, (row_indices, labels_by_k) in zip(names, results, strict=True):
        for k, subset_labels in labels_by_k.items():
            labels = np.full(len(rows), -1)
            labels[row_indices] = subset_labels
            labels[labels >= 0] = pd.factorize(labels[labels >= 0])[0]
            if k == 1 and not parameterizer.noise:
                labels[:] = 0
            labels[noise_indices] = k
            if not any(np.array_equal(labels, other) for other in partitions[k].values()):
                partitions[k][name] = labels
    return partitions


def _select_tree_size(models: CovarianceModels) -> int:
    """Return the maximum row count of a tree. If mclust would use all rows, so does the tree."""
    parameterizer = models.parameterizer
    is_single_model = models.settings.init == "best" and len(models.names) == 1
    # The noise component is initialized from the same sample.
    if is_single_model and len(parameterizer.rows) > _MAX_TREE_ROWS and not parameterizer.noise:
        return _SINGLE_MODEL_TREE_ROWS
    return _MAX_TREE_ROWS


def _parse_initial_labels(
    data: Matrix, parameterizer: Parameterizer, init: Sequence[int] | str, ks: Sequence[int]
) -> IntArray:
    if isinstance(init, str):
        if (classes := data.rows.get("class")) is None:
            raise InputError(
                "init: the rows have no known classes to initialize from. Set `classes`."
            )
        labels = pd.factorize(np.where(classes == "", None, classes))[0]  # type: ignore[call-overload]
    elif len(init) == data.rows.size:
        numbers = np.array(init, object)[data.rows.retained_indices]
        labels = pd.factorize(np.where(numbers == 0, None, numbers))[0]  # type: ignore[call-overload]
    else:
        raise InputError(
            f"init: there are {len(init):,} labels for the input's {data.rows.size:,} rows"
        )
    k = int(labels.max()) + 1
    if list(ks) != [k]:
        raise InputError(f"init: the initial partition has {k} clusters. Set k to {k}.")
    if parameterizer.noise:
        # A noise component with zero initial weight keeps zero weight under EM.
        labels[
            labels < 0 if (labels < 0).any() else _detect_noise(_impute_missing(parameterizer.rows))
        ] = k
    return labels


def _impute_missing(rows: Floats) -> Floats:
    incomplete_indices = np.flatnonzero(np.isnan(rows).any(axis=1))
    return (
        np.nan_to_num(kernel.impute_knn(rows, incomplete_indices, _NEIGHBOUR_COUNT, weighted=True))
        if len(incomplete_indices)
        else rows
    )


def _detect_noise(rows: Floats) -> BoolArray:
    """Return a mask of rows far from their nearest neighbors (Byers and Raftery 1998)."""
    neighbour_count = min(_NEIGHBOUR_COUNT, len(rows) - 1)
    neighbours = kernel.Distances.between(rows, "euclidean").find_neighbours(neighbour_count)[:, -1]
    distances = np.linalg.norm(rows - rows[neighbours], axis=1)
    log_distances = np.log(np.maximum(distances, distances[distances > 0].min(initial=1)))[:, None]
    two_means = kernel.fit_kmeans_from_centres(
        log_distances, [log_distances.min(axis=0), log_distances.max(axis=0)]
    )
    is_noise: BoolArray = np.zeros(len(rows), bool) if two_means is None else two_means.labels == 1
    is_noise &= distances > np.median(distances)
    is_noise[distances.argmax()] = True
    return is_noise


def _build_ward_tree(rows: Floats) -> Floats:
    return kernel.Distances.between(rows, "euclidean").build_linkage("ward")


def _build_mclust_tree(rows: Floats, dimensions: int) -> Floats:
    """Build mclust's tree on standardized principal axes, scaled by root singular values."""
    centred = rows - rows.mean(axis=0)
    scales = centred.std(axis=0, ddof=1)
    scaled = centred[:, scales > 0] / scales[scales > 0]
    is_wide = len(rows) <= dimensions
    eigenvalues, vectors = kernel.gram_eigendecomposition(scaled, of_rows=is_wide)
    retained = np.flatnonzero(eigenvalues > 1e-13 * eigenvalues.max(initial=0))[-dimensions:]
    if is_wide or not len(retained):
        return _build_ward_tree(
            vectors[:, retained] * eigenvalues[retained] ** 0.25 if len(retained) else rows
        )
    return kernel.build_model_based_tree(
        scaled @ vectors[:, retained] * eigenvalues[retained] ** -0.25
    )


def _split_by_quantiles(values: Floats, k: int) -> IntArray:
    return np.searchsorted(np.quantile(values, np.arange(1, k) / k), values, side="right")
