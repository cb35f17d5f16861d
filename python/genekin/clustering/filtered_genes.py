"""Finds the nearest cluster of each gene that a filter excluded before clustering."""

from collections.abc import Mapping

import numpy as np

from genekin import kernel
from genekin.contract.declarations import Metric
from genekin.contract.fit import Fit
from genekin.contract.metrics import DEFAULT_METRIC, distances, find_unusable_rows, is_precomputed
from genekin.contract.registry import get_registry
from genekin.data.axis_metadata import AxisMetadata
from genekin.data.dataset import Dataset, Matrix
from genekin.errors import InputError
from genekin.inputs.preprocessing import replay_without_filters
from genekin.runtime.arrays import Floats, IntArray


def find_nearest_clusters(
    dataset: Dataset, clustered: Matrix, fits: Mapping[int, Fit], metric: str
) -> dict[int, IntArray]:
    """Return, by k, the label of the mean profile nearest to each filtered gene.

    Parameters
    ----------
    dataset : Dataset
        The preprocessed data.
    clustered : Matrix
        The rows of `dataset` that were fitted.
    fits : mapping of int to Fit
        The fit at each k.
    metric : str
        The analysis's metric.

    Returns
    -------
    dict of int to ndarray of int, shape (input_row_count,)
        -1 for a row that no filter excluded, or whose profile is unusable.
    """
    nearest: dict[int, IntArray] = {k: np.full(clustered.rows.size, -1, np.int32) for k in fits}
    partitions = {k: fit for k, fit in fits.items() if fit.labels.max() >= 0 and not fit.layers}
    if clustered.axis != "genes" or is_precomputed(metric) or not partitions:
        return nearest
    replayed = replay_without_filters(dataset)
    if replayed is None or not np.array_equal(
        replayed.columns.retained_indices, clustered.columns.retained_indices
    ):
        return nearest
    is_filtered = (
        ~np.isin(replayed.rows.retained_indices, dataset.rows.retained_indices)
        & ~replayed.empty_rows
    )
    if not is_filtered.any():
        return nearest

    # The means come from the replay too, since a step that mixes genes now sees more of them.
    means, mean_labels = [], []
    for fit in partitions.values():
        labels = clustered.rows.expand_to_input(fit.labels, -1)[replayed.rows.retained_indices]
        means.append(
            kernel.compute_cluster_means(replayed.values, labels, int(fit.labels.max()) + 1)
        )
        mean_labels.append(np.arange(len(means[-1])))
    values = np.vstack([*means, replayed.values[is_filtered]])
    if any(fit.relative for fit in partitions.values()):
        values -= kernel.compute_column_means(values.T)[:, None]
    labellings = np.full((len(partitions), len(values)), -1, np.int32)
    mean_count = sum(map(len, means))
    fit_indices = np.arange(len(means)).repeat([len(block) for block in means])
    labellings[fit_indices, np.arange(mean_count)] = np.concatenate(mean_labels)
    neighbours = _find_neighbours(values, clustered.columns, labellings, mean_count, metric)
    for k, labels in zip(partitions, neighbours, strict=True):
        nearest[k][replayed.rows.retained_indices[is_filtered]] = labels[mean_count:]
    return nearest


def _find_neighbours(
    values: Floats, columns: AxisMetadata, labellings: IntArray, mean_count: int, metric: str
) -> IntArray:
    """Return labelings x rows: the label of the nearest of the first `mean_count` rows."""
    plugin = get_registry().get(Metric, metric)
    # A mean has no replicates, and a metric that is not lazy would store all pairs of genes.
    if plugin.replicates or not plugin.lazy or not plugin.missing:
        metric = "pearson" if plugin.correlation else DEFAULT_METRIC
    rows = Matrix(values, AxisMetadata.from_ids(len(values)), columns)
    try:
        is_unusable = np.any(list(find_unusable_rows(rows, metric).values()), axis=0)
    except InputError:
        return np.full(labellings.shape, -1)
    sample = np.flatnonzero(~is_unusable[:mean_count]).tolist()
    neighbours = distances(rows, metric).compute_silhouettes(labellings, sample).neighbour_labels
    return np.where(is_unusable, -1, neighbours)
