"""Trees as Newick. A branch is as long as the difference between the heights at its ends."""

import re

from genekin.clustering.result import Result, get_fitted_analysis
from genekin.runtime.arrays import Floats, StringArray
from genekin.storage.exports.text import Files, replace_separators

_UNQUOTED_LABEL = re.compile(r"[A-Za-z0-9.-]+")


def build_newick_files(result: Result) -> Files:
    matrix = get_fitted_analysis(result).matrix
    trees = (
        (".nwk", result.tree, matrix.rows),
        (f"_{matrix.column_axis}.nwk", result.column_tree, matrix.columns),
    )
    return {
        suffix: [_format_tree(tree, metadata.ids)]
        for suffix, tree, metadata in trees
        if tree is not None
    }


def _format_label(name: str) -> str:
    """Quote a name unless it is alphanumeric, since a bare underscore is read as a space."""
    is_safe = _UNQUOTED_LABEL.fullmatch(name)
    return name if is_safe else "'" + replace_separators(name).replace("'", "''") + "'"


def _format_tree(tree: Floats, ids: StringArray) -> str:
    leaf_count, merges = len(ids), tree[:, :2].astype(int).tolist()
    heights = [0.0] * leaf_count + tree[:, 2].tolist()
    # The nodes and the text still to write. A tree can be too deep for recursion.
    stack: list[int | str] = [";", len(heights) - 1]
    parts = []
    while stack:
        node = stack.pop()
        if isinstance(node, str):
            parts.append(node)
        elif node < leaf_count:
            parts.append(_format_label(ids[node]))
        else:
            (left, right), height = merges[node - leaf_count], heights[node]
            left_length, right_length = height - heights[left], height - heights[right]
            stack += [f":{right_length:.12g})", right, f":{left_length:.12g},", left, "("]
    return "".join(parts)
