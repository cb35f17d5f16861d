"""A tree that agrees with a partition, for the heat map."""

from itertools import pairwise

import numpy as np

from genekin import kernel
from genekin.plugin import Floats, IntArray


def build_partition_tree(values: Floats, labels: IntArray) -> Floats:
    """Build Ward's tree in each cluster, then merge adjacent clusters, which keeps their order."""
    row_count = len(values)
    merges, roots, groups = [np.empty((0, 4))], [], []
    for label in sorted(set(labels.tolist()), key=lambda label: (label < 0, label)):
        rows, first_node = np.flatnonzero(labels == label), row_count + sum(map(len, merges))
        nodes = np.append(rows, first_node + np.arange(len(rows) - 1))
        if len(rows) > 1:
            merges.append(kernel.Distances.between(values[rows], "euclidean").build_linkage("ward"))
            merges[-1][:, :2] = nodes[merges[-1][:, :2].astype(int)]
        roots.append(nodes[-1])
        groups.append((len(rows), values[rows].mean(axis=0)))
    tree = np.vstack(merges)
    order = np.argsort(tree[:, 2], kind="stable")
    node_indices = np.append(np.arange(row_count), row_count + np.argsort(order))
    tree, roots = tree[order], list(node_indices[roots])
    tree[:, :2] = node_indices[tree[:, :2].astype(int)]
    top_merges: list[list[float]] = []
    height = tree[:, 2].max(initial=0)
    while len(groups) > 1:
        costs = [
            np.sqrt(2 * m * n / (m + n)) * np.linalg.norm(a - b)
            for (m, a), (n, b) in pairwise(groups)
        ]
        index = int(np.argmin(costs))
        ((m, a), (n, b)), height = groups[index : index + 2], max(height, costs[index])
        top_merges.append([*roots[index : index + 2], height, m + n])
        groups[index : index + 2] = [(m + n, (m * a + n * b) / (m + n))]
        roots[index : index + 2] = [row_count + len(tree) + len(top_merges) - 1]
    return np.vstack([tree, *top_merges])
