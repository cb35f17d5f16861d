"""The files of Cluster 3.0, which Java TreeView opens: CDT, with GTR and ATR or KGG and KAG."""

from collections.abc import Iterable, Iterator

import numpy as np

from genekin.clustering.ordering import OrderedAxis, order_axes
from genekin.clustering.result import Result, get_fitted_analysis
from genekin.contract.declarations import Metric
from genekin.contract.registry import get_registry
from genekin.runtime.arrays import Floats
from genekin.storage.exports.text import Files, arrange_values, format_fields, format_line
from genekin.storage.row_formatting import format_lines


def build_treeview_files(result: Result) -> Files:
    genes, samples = order_axes(result)
    # TreeView finds the tree and group files by the name of the table.
    counts = [
        f"_{letter}{axis.labels.max()}"
        for letter, axis in (("G", genes), ("A", samples))
        if axis.labels is not None
    ]
    has_tree = genes.tree is not None or samples.tree is not None
    output_files: dict[str, Iterable[str | bytes]] = {
        ("" if has_tree else "_K" + "".join(counts)) + ".cdt": _format_cdt_lines(
            result, genes, samples
        )
    }
    by_correlation = any(
        metric.correlation and metric.name == get_fitted_analysis(result).metric
        for metric in get_registry().list_plugins(Metric)
    )
    for axis, leaf, letter in (genes, "GENE", "g"), (samples, "ARRY", "a"):
        if axis.tree is not None:
            output_files[f".{letter}tr"] = _format_tree_lines(
                axis, axis.tree, leaf, by_correlation=by_correlation
            )
        if axis.labels is not None:
            heading, suffix = ("ID", "kgg") if axis is genes else ("ARRAY", "kag")
            output_files[f"_K_{letter.upper()}{axis.labels.max()}.{suffix}"] = format_lines(
                format_fields([heading, *axis.metadata.ids]),
                format_fields(["GROUP", *axis.labels.tolist()]),
            )
    return output_files


def _format_cdt_lines(
    result: Result, genes: OrderedAxis, samples: OrderedAxis
) -> Iterator[str | bytes]:
    id_headings = [] if genes.tree is None else ["GID"]
    blanks = [""] * (len(id_headings) + 2)
    yield format_line(*id_headings, "ID", "NAME", "GWEIGHT", *samples.metadata.ids)
    if samples.tree is not None:
        yield format_line(
            "AID", *blanks, *(f"ARRY{index}X" for index in samples.metadata.retained_indices)
        )
    yield format_line("EWEIGHT", *blanks, *_format_weights(samples))
    leaf_names = [f"GENE{index}X" for index in genes.metadata.retained_indices.tolist()]
    yield from format_lines(
        *[leaf_names] * len(id_headings),
        format_fields(genes.metadata.ids),
        format_fields(genes.names),
        _format_weights(genes),
        arrange_values(result, genes, samples),
    )


def _format_weights(axis: OrderedAxis) -> list[str]:
    weights = axis.metadata.get("weight")
    return ["1"] * len(axis.indices) if weights is None else [f"{weight:g}" for weight in weights]


def _format_tree_lines(
    axis: OrderedAxis, tree: Floats, leaf: str, *, by_correlation: bool
) -> Iterator[str]:
    """Yield the nodes, with a similarity that never rises toward the root: r, or 1 - d / max d."""
    indices = axis.metadata.retained_indices[np.argsort(axis.indices)]
    names = [f"{leaf}{index}X" for index in indices.tolist()]
    heights = [0.0] * len(names)
    max_height = float(tree[:, 2].max(initial=0))
    unit = 1 if by_correlation and max_height <= 2 else max_height or 1
    for number, (left, right, height, _) in enumerate(tree.tolist(), 1):
        names.append(f"NODE{number}X")
        heights.append(max(height, heights[int(left)], heights[int(right)]))
        similarity = 1 - heights[-1] / unit
        yield f"{names[-1]}\t{names[int(left)]}\t{names[int(right)]}\t{similarity:.10f}"
