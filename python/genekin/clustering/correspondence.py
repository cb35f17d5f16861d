"""Determines which clusters, or layers, of two results correspond."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from genekin import kernel
from genekin.clustering.result import Result, get_fit, get_fitted_analysis
from genekin.runtime.arrays import IntArray, StringArray

_COLUMNS = ["relation", "first", "second", "first_rows", "second_rows", "shared_rows", "jaccard"]


def match_ids(first_ids: StringArray, second_ids: StringArray) -> tuple[IntArray, IntArray]:
    """Return the indices, in each array, of the ids that both have. Duplicates match in order."""
    frames = [
        pd.DataFrame({"id": ids, name: np.arange(len(ids))})
        for name, ids in (("first", first_ids), ("second", second_ids))
    ]
    left, right = (frame.assign(repeat=frame.groupby("id").cumcount()) for frame in frames)
    matches = left.merge(right)
    return matches["first"].to_numpy(), matches["second"].to_numpy()


def relate_clusters(overlaps: pd.DataFrame) -> pd.DataFrame:
    """Return the table of `Comparison.correspondence` for two partitions.

    Two clusters are linked if their overlap is over half of either. Each connected component of
    the links is one relation.
    """
    from scipy.sparse import coo_array, csgraph

    first, second, counts = (overlaps[name].to_numpy() for name in ("first", "second", "rows"))
    # The nodes are the first result's labels, and then the second's.
    offset = first.max() + 1
    second_nodes, node_count = offset + second, offset + second.max() + 1
    sizes = np.bincount(np.append(first, second_nodes), np.tile(counts, 2)).astype(int)
    is_link = (first > 0) & (second > 0) & (2 * counts > sizes[[first, second_nodes]].min(axis=0))
    links = coo_array(
        (counts[is_link], (first[is_link], second_nodes[is_link])), (node_count, node_count)
    )
    components = csgraph.connected_components(links.tocsr(), directed=False)[1]
    is_internal = components[first] == components[second_nodes]
    shared_counts = np.bincount(components[first], counts * is_internal, node_count).astype(int)
    members: dict[int, tuple[list[int], list[int]]] = {}
    for node in np.setdiff1d(np.flatnonzero(sizes), [0, offset]).tolist():
        members.setdefault(components[node], ([], []))[int(node >= offset)].append(node)
    rows = [
        _describe_relation(
            left,
            [int(node - offset) for node in right],
            int(sizes[left].sum()),
            int(sizes[right].sum()),
            int(shared_counts[component]),
        )
        for component, (left, right) in members.items()
    ]
    return pd.DataFrame(rows, columns=_COLUMNS)


def _describe_relation(
    first: Sequence[int], second: Sequence[int], first_rows: int, second_rows: int, shared_rows: int
) -> tuple[object, ...]:
    jaccard = shared_rows / max(first_rows + second_rows - shared_rows, 1)
    match len(first), len(second):
        case 1, 1:
            relation = "identical" if jaccard == 1 else "matched"
        case _, 0:
            relation = "only_first"
        case 0, _:
            relation = "only_second"
        case 1, _:
            relation = "split"
        case _, 1:
            relation = "merged"
        case _:
            relation = "regrouped"
    return relation, tuple(first), tuple(second), first_rows, second_rows, shared_rows, jaccard


def relate_layers(first: Result, second: Result) -> tuple[pd.DataFrame, float]:
    """Return the one-to-one matching of two results' layers, and their consensus score.

    The Jaccard index is that of the matrix elements, or of the rows if one result is a partition.
    Only the rows and columns that both results have are counted.
    """
    from scipy.optimize import linear_sum_assignment

    row_indices = match_ids(first.ids, second.ids)
    column_indices = match_ids(
        *(get_fitted_analysis(result).matrix.columns.input_ids for result in (first, second))
    )
    uses_columns = get_fit(first).layers and get_fit(second).layers and len(column_indices[0]) > 0

    def list_members(result: Result, side: int) -> list[tuple[IntArray, IntArray]]:
        layers = [(layer.rows, layer.columns) for layer in result.layers] or [
            (np.flatnonzero(result.labels == label), np.zeros(0, int))
            for label in range(1, result.labels.max() + 1)
        ]
        return [
            (
                np.flatnonzero(np.isin(row_indices[side], rows)),
                np.flatnonzero(np.isin(column_indices[side], columns) if uses_columns else [True]),
            )
            for rows, columns in layers
        ]

    left, right = list_members(first, 0), list_members(second, 1)
    jaccards = kernel.compute_layer_overlaps(left, right)
    pairs = zip(*linear_sum_assignment(jaccards, maximize=True), strict=True)
    partners = {int(i): int(j) for i, j in pairs if jaccards[i, j] > 0}
    rows: list[tuple[object, ...]] = []
    for i, (members, _) in enumerate(left):
        if (j := partners.get(i)) is None:
            rows.append(_describe_relation([i + 1], [], len(members), 0, 0))
            continue
        counts = len(members), len(right[j][0]), len(np.intersect1d(members, right[j][0]))
        relation = "identical" if jaccards[i, j] == 1 else "matched"
        rows.append((relation, (i + 1,), (j + 1,), *counts, jaccards[i, j]))
    rows += [
        _describe_relation([], [j + 1], 0, len(members), 0)
        for j, (members, _) in enumerate(right)
        if j not in partners.values()
    ]
    consensus = sum(jaccards[pair] for pair in partners.items()) / max(jaccards.shape)
    return pd.DataFrame(rows, columns=_COLUMNS), float(consensus)
