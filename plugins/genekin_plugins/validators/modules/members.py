"""Lists the members of a partition's clusters, or of layers."""

import numpy as np
import pandas as pd

from genekin.plugin import Fit, IntArray, Tables


def list_members(fit: Fit) -> list[IntArray]:
    """Return the row indices of each layer, or of each cluster, by label."""
    if fit.layers:
        return [layer.rows for layer in fit.layers]
    return [np.flatnonzero(fit.labels == label) for label in range(fit.labels.max() + 1)]


def get_selected_rows(tables: Tables, name: str) -> pd.DataFrame:
    """Return the rows of the table `name` that belong to the selected k."""
    return tables[name][tables[name]["k"] == tables.k]


def concatenate_tables(parts: list[pd.DataFrame], columns: list[str]) -> pd.DataFrame:
    """Concatenate `parts`, which may be an empty list, into a table with `columns`."""
    return pd.concat(parts, ignore_index=True)[columns] if parts else pd.DataFrame(columns=columns)
