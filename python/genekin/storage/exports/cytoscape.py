"""Writes each cluster's network as an edge list and a node table, which Cytoscape imports."""

from collections.abc import Iterator

import pandas as pd

from genekin.clustering.result import Result, get_fit
from genekin.storage.exports.text import Files, format_line

FORMAT = "cytoscape"
_EDGE_TABLE, _NODE_TABLE = "network_edges", "network_nodes"


def has_network(result: Result) -> bool:
    """Return whether the fit has the tables of edges and nodes, each with a column `cluster`."""
    tables = get_fit(result).tables
    return all("cluster" in tables.get(name, ()) for name in (_EDGE_TABLE, _NODE_TABLE))


def build_cytoscape_files(result: Result) -> Files:
    if not has_network(result):
        return {}
    tables = result.tables
    return {
        f"_cluster{cluster}_{part}.tsv": _format_cluster_rows(tables[name], cluster)
        for cluster in range(1, result.k + 1)
        for part, name in (("edges", _EDGE_TABLE), ("nodes", _NODE_TABLE))
    }


def _format_cluster_rows(table: pd.DataFrame, cluster: int) -> Iterator[str]:
    rows = table[table["cluster"] == cluster].drop(columns="cluster")
    yield format_line(*rows.columns)
    for row in rows.itertuples(index=False):
        yield format_line(*(f"{value:.6g}" if isinstance(value, float) else value for value in row))
