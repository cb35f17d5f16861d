"""Validates the fit that an algorithm returned, and renumbers its clusters canonically."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from genekin import kernel
from genekin.contract.fit import Fit, Layer
from genekin.contract.registry import SAFE_NAME
from genekin.data.axis_metadata import AxisMetadata
from genekin.data.dataset import Matrix
from genekin.data.symbol_column import SYMBOL_COLUMN
from genekin.errors import InputError
from genekin.runtime.arrays import Floats, IntArray, freeze_array


def validate_fit(fit: object, shape: tuple[int, int], k: int | None = None) -> Fit:
    """Return `fit` with its labels as an array; raise `TypeError` or `ValueError` if invalid."""
    if not isinstance(fit, Fit):
        raise TypeError(f"it returned a {type(fit).__name__}, not a Fit")
    row_count, column_count = shape
    labels = _validate_labels(fit.labels, (row_count,), "labels")
    label_count = int(labels.max()) + 1
    if (
        k
        and not fit.k
        and label_count > k
        and (distinct_count := len(np.unique(labels[labels >= 0]))) > k
    ):
        raise ValueError(
            f"it returned {distinct_count} clusters for k = {k}. To allow this, set `Fit.k`"
        )
    if fit.memberships is not None:
        actual_shape = np.shape(fit.memberships)
        if len(actual_shape) != 2 or actual_shape[0] != row_count or actual_shape[1] < label_count:
            raise ValueError(
                f"its memberships have shape {actual_shape}, not ({row_count}, {label_count})"
            )
        if not np.isfinite(fit.memberships).all():
            raise ValueError("its memberships are not all finite")
    if fit.confidence is not None and np.shape(fit.confidence) != (row_count,):
        raise ValueError(f"its confidence has shape {np.shape(fit.confidence)}, not ({row_count},)")
    if fit.tree is not None and np.shape(fit.tree) != (row_count - 1, 4):
        raise ValueError(f"its tree has shape {np.shape(fit.tree)}, not ({row_count - 1}, 4)")
    if fit.column_tree is not None and np.shape(fit.column_tree) != (column_count - 1, 4):
        actual_shape = np.shape(fit.column_tree)
        raise ValueError(f"its column tree has shape {actual_shape}, not ({column_count - 1}, 4)")
    if fit.k is not None and fit.k < label_count:
        raise ValueError(f"its k is {fit.k}, but a row has the label {label_count - 1}")
    if fit.column_labels is not None:
        _validate_labels(fit.column_labels, (column_count,), "column labels")
    if fit.draws is not None:
        _validate_labels(fit.draws, (len(fit.draws), row_count), "draws")
    if fit.posterior is not None:
        posterior = _validate_labels(
            fit.posterior, (len(fit.posterior), row_count), "posterior draws"
        )
        if posterior.max() >= row_count:
            raise ValueError("its posterior draws must have labels below the number of rows")
    if fit.layers and len(fit.layers) < label_count:
        raise ValueError(f"it has {len(fit.layers)} layers, but a row with label {label_count - 1}")
    for layer in fit.layers:
        for members, size in (layer.rows, row_count), (layer.columns, column_count):
            if (
                np.asarray(members).dtype.kind not in "iu"
                or not np.isin(members, range(size)).all()
            ):
                raise ValueError("a layer's rows and columns must be indices in the matrix")
    for name, array in fit.parameters.items():
        axis_count = fit.cluster_axes.get(name, 1)
        expected_shape = (_count_components(fit),) * axis_count
        if not SAFE_NAME.fullmatch(name) or np.shape(array)[:axis_count] != expected_shape:
            raise ValueError(
                f"its parameter {name!r} needs an entry for each cluster, "
                "and a name of a-z, 0-9 and _"
            )
    check_tables(fit.tables)
    for score in fit.scores.values():
        float(score)
    if fit.details:
        json.dumps(dict(fit.details))
    if fit.row_values:
        fit = replace(fit, row_values=_validate_row_values(fit, row_count))
    return fit if labels is fit.labels else replace(fit, labels=labels)


def _validate_row_values(fit: Fit, row_count: int) -> dict[str, Floats]:
    """Return `fit.row_values` as arrays of floats."""
    arrays = {name: np.asarray(values) for name, values in fit.row_values.items()}
    for name, array in arrays.items():
        if not SAFE_NAME.fullmatch(name) or name in ("id", SYMBOL_COLUMN):
            raise ValueError(
                f"its row_values {name!r} need a name of a-z, 0-9 and _, "
                f"other than id and {SYMBOL_COLUMN}"
            )
        if array.dtype.kind not in "biuf" or array.shape[:1] != (row_count,):
            raise ValueError(
                f"its row_values {name!r} must be numbers of shape ({row_count}, ...), "
                f"not {array.dtype} of shape {array.shape}"
            )
    return {name: np.ascontiguousarray(array, np.float64) for name, array in arrays.items()}


def check_tables(tables: object) -> None:
    for name, table in dict(tables).items():  # type: ignore[call-overload]
        if not SAFE_NAME.fullmatch(name) or not isinstance(table, pd.DataFrame):
            raise ValueError(
                f"its table {name!r} must be a data frame, with a name of a-z, 0-9 and _"
            )


def _validate_labels(raw_labels: ArrayLike, shape: tuple[int, ...], description: str) -> IntArray:
    labels = np.asarray(raw_labels)
    if labels.dtype.kind not in "iu" or labels.shape != shape:
        raise ValueError(
            f"its {description} must be integers of shape {shape}, not {labels.dtype} of shape "
            f"{labels.shape}"
        )
    if labels.min() < -1 or labels.max() > shape[-1] + 10_000:
        raise ValueError(f"its {description} must count from 0, with -1 for a row in no cluster")
    return labels


def count_clusters(fit: Fit) -> int:
    return fit.k or max(int(fit.labels.max()) + 1, len(fit.layers))


def _count_components(fit: Fit) -> int:
    """Return the number of clusters, including any that appear only in the memberships."""
    return count_clusters(fit) if fit.memberships is None else np.shape(fit.memberships)[1]


def renumber_fit(fit: Fit, data: Matrix, *, profiles: bool = True) -> Fit:
    """Return `fit` with its clusters in canonical order, and ids and 1-based labels in its tables.

    If `profiles` is false, the values are distances, and the order is by size alone.
    """
    for tree in fit.tree, fit.column_tree:
        try:
            if tree is not None:
                kernel.get_leaf_order(tree)
        except InputError as error:
            raise ValueError(f"its tree is not a valid linkage matrix: {error}") from None
    order = _compute_cluster_order(fit, data if profiles else _build_id_rank_matrix(data))
    new_labels = _invert_order(order)
    memberships = fit.memberships
    if memberships is not None:
        memberships = freeze_array(
            np.ascontiguousarray(np.asarray(memberships, np.float64)[:, order])
        )
    column_labels = fit.column_labels
    if column_labels is not None:
        transposed = Matrix(data.values.T, data.columns, data.rows)
        column_labels = in_order(np.asarray(column_labels), transposed)
    layers = [fit.layers[c] for c in order[: len(fit.layers)]]
    return replace(
        fit,
        labels=freeze_array(new_labels[fit.labels]),
        memberships=memberships,
        column_labels=column_labels,
        layers=[Layer(np.asarray(layer.rows), np.asarray(layer.columns)) for layer in layers],
        draws=None,
        parameters={
            name: _reorder_parameter(array, order, fit.cluster_axes.get(name))
            for name, array in fit.parameters.items()
        },
        tables={
            name: _renumber_table(table, new_labels, data) for name, table in fit.tables.items()
        },
    )


def _reorder_parameter(parameter: Floats, order: IntArray, axis_count: int | None) -> Floats:
    array = np.asarray(parameter, np.float64)
    if axis_count is None:
        is_square = array.shape == (len(order), len(order))
        is_symmetric = is_square and np.allclose(array, array.T, 1e-9, 0, equal_nan=True)
        axis_count = 2 if is_symmetric else 1
    return freeze_array(np.ascontiguousarray(array[np.ix_(*[order] * axis_count)]))


def in_order(labels: IntArray, data: Matrix) -> IntArray:
    """Renumber labels into the canonical order that the result will have.

    Clusters are ordered by the column where their mean profile peaks, then by descending size.

    Parameters
    ----------
    labels : ndarray of int, shape (row_count,)
        Each row's cluster, counted from 0, or -1 for an unassigned row.
    data : Matrix
        The clustered rows.

    Returns
    -------
    ndarray of int, shape (row_count,)
        Consecutive labels from 0, with -1 unchanged. Users see each label plus 1.
    """
    return _invert_order(_compute_cluster_order(Fit(labels), data))[labels]


def _build_id_rank_matrix(data: Matrix) -> Matrix:
    """Return a one-column matrix of id ranks, so that the ids break ties in cluster size."""
    ranks = np.unique(data.rows.ids.astype(str), return_inverse=True)[1]
    return Matrix(-ranks.reshape(-1, 1).astype(float), data.rows, AxisMetadata.from_ids(1))


def _invert_order(order: IntArray) -> IntArray:
    """Return the new label of each old label. Index -1 maps to -1."""
    new_labels = np.full(len(order) + 1, -1, np.int64)
    new_labels[order] = np.arange(len(order))
    return new_labels


def _compute_cluster_order(fit: Fit, data: Matrix) -> IntArray:
    """Return the old labels by their mean profile's peak, then by size; empty ones last."""
    component_count = _count_components(fit)
    if fit.ordered or fit.layers:
        return np.arange(component_count)
    sizes = np.bincount(fit.labels + 1, minlength=component_count + 1)[1:]
    means = data.compute_cluster_means(fit.labels, component_count)
    # Advanced indexing would return column-major memory, whose rows are slow to reduce.
    means = means.take(data.columns.compute_design_order(), axis=1)
    means[np.isnan(means)] = -np.inf
    # The mean values break the remaining ties, so that the row order never does.
    tie_breakers = (-means[:, 0], -means.min(axis=1), -means.max(axis=1))
    return np.lexsort((*tie_breakers, -sizes, means.argmax(axis=1), sizes == 0))


def _renumber_table(table: pd.DataFrame, new_labels: IntArray, data: Matrix) -> pd.DataFrame:
    if "cluster" not in table and "row" not in table:
        return table
    table = table.copy(deep=False)
    if "cluster" in table:
        table["cluster"] = new_labels[table["cluster"].to_numpy()] + 1
    if "row" in table:
        table["row"] = data.rows.ids[table["row"].to_numpy()]
        table.columns = pd.Index(["id" if name == "row" else name for name in table.columns])
    return table
