"""The formats of GSEA, GenePattern and Morpheus: GCT 1.2 with CLS, and GMT."""

from collections.abc import Iterable, Iterator

import numpy as np

from genekin.clustering.ordering import OrderedAxis, order_axes
from genekin.clustering.result import Result
from genekin.storage.exports.text import Files, arrange_values, format_fields, format_line
from genekin.storage.row_formatting import format_lines


def build_gct_files(result: Result) -> Files:
    """Return a GCT file with each gene's cluster as its description, and the samples' CLS file."""
    genes, samples = order_axes(result)
    files: dict[str, Iterable[str | bytes]] = {".gct": _format_gct_lines(result, genes, samples)}
    if samples.labels is not None:
        classes = [f"cluster_{label}" for label in samples.labels]
        names = list(dict.fromkeys(classes))
        files[".cls"] = [
            f"{len(classes)} {len(names)} 1",
            "# " + " ".join(names),
            " ".join(classes),
        ]
    return files


def _format_gct_lines(
    result: Result, genes: OrderedAxis, samples: OrderedAxis
) -> Iterator[str | bytes]:
    yield "#1.2"
    yield format_line(len(genes.indices), len(samples.indices))
    yield format_line("Name", "Description", *samples.metadata.ids)
    descriptions = (
        genes.names
        if genes.labels is None
        else [f"cluster_{label}" for label in genes.labels.tolist()]
    )
    yield from format_lines(
        format_fields(genes.metadata.ids),
        format_fields(descriptions),
        arrange_values(result, genes, samples),
    )


def build_gmt_files(result: Result) -> Files:
    """Return a set for each non-empty cluster or layer. A repeated id is listed once."""
    order = np.argsort(result.labels, kind="stable")
    clusters = np.split(order, np.cumsum(np.bincount(result.labels))[:-1])[1:]
    sets = [layer.rows for layer in result.layers] or clusters
    description = f"{result.algorithm}, k = {result.k}"
    lines = (
        format_line(f"cluster_{number}", description, *dict.fromkeys(result.ids[rows]))
        for number, rows in enumerate(sets, 1)
        if len(rows)
    )
    return {".gmt": lines}
