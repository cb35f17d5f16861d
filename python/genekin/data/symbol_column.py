"""Adds the gene symbols to a table of results."""

import numpy as np
import pandas as pd

from genekin.data.dataset import Dataset

SYMBOL_COLUMN = "symbol"


def add_symbol_column(table: pd.DataFrame, data: Dataset) -> pd.DataFrame:
    """Return `table` with a last column `symbol`, if its column `id` holds genes of `data`.

    `table` itself is returned if `data` has no symbols, or if the column exists.
    """
    genes = data.get_input_axis("genes")
    if list(table.columns).count("id") != 1 or SYMBOL_COLUMN in table or genes.symbols is None:
        return table
    ids = table["id"].to_numpy(object)
    # The index distinguishes the rows of a repeated id.
    if np.array_equal(ids, genes.input_ids):
        symbols = genes.symbols
    elif np.array_equal(ids, genes.ids):
        symbols = genes.symbols[genes.retained_indices]
    else:
        symbols_by_id: dict[str, dict[str, None]] = {}
        for gene_id, symbol in zip(genes.input_ids, genes.symbols, strict=True):
            symbols_by_id.setdefault(gene_id, {})[symbol] = None
        distinct_ids = set(ids)
        if distinct_ids.isdisjoint(symbols_by_id) or distinct_ids <= set(
            data.get_input_axis("samples").ids
        ):
            return table
        symbols = np.array(
            [" /// ".join(sorted(filter(None, symbols_by_id.get(i, ())))) for i in ids], object
        )
    return table.assign(**{SYMBOL_COLUMN: symbols.copy()})
