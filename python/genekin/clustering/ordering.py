"""Computes the display order of a result's rows and columns, for figures and exports."""

from typing import NamedTuple

import numpy as np

from genekin import kernel
from genekin.clustering.result import Result, get_fit, get_fitted_analysis
from genekin.contract.metrics import match_distance_columns
from genekin.data.axis_metadata import AxisMetadata
from genekin.runtime.arrays import BoolArray, Floats, IntArray

# Above this number, the sets of layers stay in lexicographic order.
_MAX_REORDERED_SETS = 3000
_NAME_COLUMNS = ("name", "symbol", "gene_name", "gene_symbol", "description")


class OrderedAxis(NamedTuple):
    """The genes or the samples, in display order."""

    metadata: AxisMetadata
    """Its `retained_indices` are in display order, as are `indices` and `labels`."""
    indices: IntArray
    """The indices in the clustered matrix, which are also the leaf indices of `tree`."""
    tree: Floats | None
    labels: IntArray | None

    def take(self, selection: IntArray | BoolArray) -> "OrderedAxis":
        labels = None if self.labels is None else self.labels[selection]
        return OrderedAxis(self.metadata.take(selection), self.indices[selection], None, labels)

    @property
    def names(self) -> list[str]:
        return get_display_names(self.metadata)


def get_display_names(metadata: AxisMetadata) -> list[str]:
    """Return each retained row's symbol; without symbols, its description; or else its id."""
    if metadata.symbols is not None:
        return list(metadata.display_names)
    table = metadata.to_frame("id")
    columns = {str(column).casefold(): column for column in table.columns}
    name_column = next((columns[name] for name in _NAME_COLUMNS if name in columns), None)
    names = metadata.ids if name_column is None else table[name_column].astype(object).fillna("")
    return [str(name) or row_id for name, row_id in zip(names, metadata.ids, strict=True)]


def order_axes(result: Result) -> tuple[OrderedAxis, OrderedAxis]:
    """Return the genes and the samples, each in display order."""
    matrix, column_labels = get_fitted_analysis(result).matrix, get_fit(result).column_labels
    rows, columns = compute_row_order(result), compute_column_order(result)
    row_axis = OrderedAxis(
        matrix.rows.take(rows), rows, result.tree, get_fit(result).labels[rows] + 1
    )
    labels = None if column_labels is None else column_labels[columns] + 1
    column_axis = OrderedAxis(matrix.columns.take(columns), columns, result.column_tree, labels)
    return (row_axis, column_axis) if result.axis == "genes" else (column_axis, row_axis)


def compute_row_order(result: Result) -> IntArray:
    """Return the clustered rows' indices by tree, by layer, or by cluster and confidence."""
    if (tree := result.tree) is not None:
        return kernel.get_leaf_order(tree)
    labels = result.labels[get_fitted_analysis(result).matrix.rows.retained_indices]
    if layers := get_fit(result).layers:
        return np.lexsort((labels, _rank_by_layers([layer.rows for layer in layers], len(labels))))
    return np.lexsort(
        (-get_fitted_analysis(result).confidence_by_k[result.k].confidence, labels, labels == 0)
    )


def compute_column_order(result: Result) -> IntArray:
    """Return the column indices by tree, as the rows (for distances), or by cluster and design."""
    matrix = get_fitted_analysis(result).matrix
    if (tree := result.column_tree) is not None:
        return kernel.get_leaf_order(tree)
    if get_fitted_analysis(result).is_precomputed:
        return match_distance_columns(matrix)[compute_row_order(result)]
    order = matrix.columns.compute_design_order()
    if layers := get_fit(result).layers:
        ranks = _rank_by_layers([layer.columns for layer in layers], len(order))
    elif (labels := get_fit(result).column_labels) is not None:
        ranks = np.where(labels < 0, len(labels), labels)
    else:
        return order
    return order[np.argsort(ranks[order], kind="stable")]


def _rank_by_layers(layers: list[IntArray], item_count: int) -> IntArray:
    """Rank each item by its set of layers, so that each layer forms few contiguous blocks.

    The number of breaks is the sum of the Manhattan distances between adjacent sets. Items in no
    layer come last.
    """
    is_member = np.zeros((item_count + 1, len(layers)), bool)
    for index, members in enumerate(layers):
        is_member[members, index] = True
    sets, set_indices = np.unique(is_member, axis=0, return_inverse=True)
    tour: IntArray = np.arange(len(sets))
    if 2 < len(sets) <= _MAX_REORDERED_SETS:
        set_distances = kernel.Distances.between(sets, "manhattan")
        tour = kernel.get_leaf_order(
            set_distances.order_leaves(set_distances.build_linkage("average"))
        )
    tour = np.roll(tour, -1 - int(tour.argmin()))
    if len(sets) > 2 and sets[tour[0]].argmax() > sets[tour[-2]].argmax():
        tour[:-1] = tour[-2::-1]
    return np.argsort(tour)[set_indices.ravel()[:-1]]
