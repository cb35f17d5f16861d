"""Sorts rows into an order that ignores their input order, and maps a fit back from it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from genekin.contract.fit import Fit, Layer, NoFit
from genekin.contract.metrics import distances, is_precomputed
from genekin.data.dataset import Matrix
from genekin.kernel.rows import sort_rows
from genekin.runtime.arrays import Floats, IntArray


def find_canonical_order(data: Matrix, metric: str | None = None) -> IntArray:
    """Return the row indices by distance from the mean row, then by id, then by value.

    Parameters
    ----------
    data : Matrix
        The rows to sort.
    metric : str, optional
        If it is precomputed, a row's mean distance to the others replaces its values.

    Returns
    -------
    ndarray of int, shape (row_count,)
        An order that the order of the rows does not affect. That of the columns affects only
        equidistant rows without distinct ids.
    """
    values = data.values
    if metric and is_precomputed(metric):
        (values,) = distances(data, metric).compute_mean_distances(np.zeros(len(values)))
    order, tied_positions, tie_groups = sort_rows(values)
    if len(tied_positions) and data.rows.names is not None:
        rows = order[tied_positions]
        by_id = np.argsort(data.rows.ids[rows], kind="stable")
        order[tied_positions] = rows[by_id[np.argsort(tie_groups[by_id], kind="stable")]]
    return order.astype(np.intp)


def restore_row_order(fits: Sequence[Fit | NoFit], order: IntArray) -> list[Fit | NoFit]:
    """Return the fits of `data.take(order)` as fits of `data`.

    Parameters
    ----------
    fits : sequence of Fit or NoFit
        Checked fits. An array or table that several share stays shared, and so is stored once.
    order : ndarray of int, shape (row_count,)
        The index in `data` of each fitted row.

    Returns
    -------
    list of Fit or NoFit
    """
    restored: dict[int, Any] = {}

    def restore_rows(values: NDArray[Any]) -> NDArray[Any]:
        output = np.empty(values.shape, values.dtype)
        output[order] = values
        return output

    @cache
    def invert_order() -> IntArray:
        return restore_rows(np.arange(len(order)))

    def restore_once(part: Any, restore: Callable[[Any], Any]) -> Any:
        if part is not None and id(part) not in restored:
            restored[id(part)] = restore(part)
        return restored.get(id(part))

    def restore_table(table: pd.DataFrame) -> pd.DataFrame:
        if "row" not in table:
            return table
        if np.array_equal(table["row"], np.arange(len(order))):
            table = table.iloc[invert_order()]
            return table.assign(row=np.arange(len(order))).reset_index(drop=True)
        return table.assign(row=order[table["row"].to_numpy()])

    def restore_tree(tree: Floats) -> Floats:
        return relabel_leaves(tree, order)

    def restore_draws(draws: IntArray) -> IntArray:
        return np.take(draws, invert_order(), axis=1)

    def restore_fit(fit: Fit) -> Fit:
        return replace(
            fit,
            labels=restore_rows(fit.labels),
            memberships=None if fit.memberships is None else restore_rows(fit.memberships),
            confidence=None if fit.confidence is None else restore_rows(fit.confidence),
            row_values={name: restore_rows(values) for name, values in fit.row_values.items()},
            tree=restore_once(fit.tree, restore_tree),
            layers=[Layer(np.sort(order[layer.rows]), layer.columns) for layer in fit.layers],
            draws=restore_once(fit.draws, restore_draws),
            posterior=restore_once(fit.posterior, restore_draws),
            tables={name: restore_once(table, restore_table) for name, table in fit.tables.items()},
        )

    return [restore_fit(fit) if isinstance(fit, Fit) else fit for fit in fits]


def relabel_leaves(tree: Floats, leaves: IntArray) -> Floats:
    """Return the linkage matrix with leaf `i` renamed to `leaves[i]`.

    Parameters
    ----------
    tree : ndarray, shape (row_count - 1, 4)
        A linkage matrix.
    leaves : ndarray of int, shape (row_count,)
        A permutation of the leaf indices.

    Returns
    -------
    ndarray, shape (row_count - 1, 4)
        As in SciPy, each merge lists the node with the lower index first.
    """
    nodes = np.append(leaves, np.arange(len(leaves), 2 * len(leaves)))
    return np.hstack([np.sort(nodes[tree[:, :2].astype(int)], axis=1), tree[:, 2:]])
