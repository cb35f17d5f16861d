"""Decides how the report treats clusters of cells, and of other samples with only components."""

from genekin.clustering.result import Result, get_fit
from genekin.inputs.cells import is_single_cell

# More samples than this are cells or spots, whose ids are barcodes and are not shown.
_MAX_NAMED_SAMPLES = 2000


def has_component_values(result: Result) -> bool:
    """Return whether samples were clustered by components, whose profiles are not interpretable."""
    return result.axis == "samples" and result.data.scale == "embedding"


def has_cells(result: Result) -> bool:
    """Return whether the clustered rows are cells, or samples that are too many to name."""
    if result.axis != "samples":
        return False
    return result.data.columns.size > _MAX_NAMED_SAMPLES or get_row_noun(result) == "cells"


def get_row_noun(result: Result) -> str:
    """Return the plural noun for the clustered rows."""
    return "cells" if result.axis == "samples" and is_single_cell(result.data) else result.axis


def list_omitted_figures(result: Result) -> list[str]:
    """Return the names of the figures that `gk.plot` can draw, but that the report leaves out."""
    if not has_component_values(result) and not (result.data.sparse and result.axis == "samples"):
        return []
    # Only the heat map shows the dendrogram.
    return ["profiles"] if get_fit(result).tree is not None else ["heat_map", "profiles"]
