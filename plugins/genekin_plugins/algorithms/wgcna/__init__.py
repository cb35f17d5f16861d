"""Find co-expression modules by weighted correlation network analysis, in one block."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from genekin import kernel
from genekin.plugin import (
    Algorithm,
    ExclusionMasks,
    Fit,
    InputError,
    Matrix,
    Need,
    distances,
    require_separable_batches,
)
from genekin_plugins.algorithms.wgcna.batches import (
    center_within_batches,
    count_effective_samples,
    get_batches,
)
from genekin_plugins.algorithms.wgcna.eigengenes import EigengeneCache
from genekin_plugins.algorithms.wgcna.network import MAX_TOTAL_EDGES, build_edge_table
from genekin_plugins.algorithms.wgcna.power import (
    draw_power,
    select_power,
    summarize_connectivities,
)
from genekin_plugins.algorithms.wgcna.refinement import refine_modules
from genekin_plugins.algorithms.wgcna.settings import Wgcna

_MIN_SAMPLES, _MIN_RECOMMENDED_SAMPLES = 4, 15
_BYTES_PER_EDGE, _BYTES_PER_ROW, _BUFFER_BYTES = 100, 5000, 30e6


def fit_modules(data: Matrix, settings: Wgcna, k: None, rng: np.random.Generator) -> Fit:
    data = center_within_batches(data, settings)
    overlap, power, power_table, notes = _build_network(data, settings)
    tree = overlap.distances.build_linkage("average")
    branch_labels = kernel.cut_dynamic(
        tree,
        overlap.distances,
        min_size=settings.min_size,
        deep_split=settings.deep_split,
        max_height=settings.max_height,
        assign_remaining=settings.assign_remaining,
    )
    eigengenes = EigengeneCache(data.values, count_effective_samples(data, settings), settings)
    labels, unmerged_labels = refine_modules(eigengenes, branch_labels, settings)
    memberships = np.full(len(labels), np.nan)
    if len(rows := np.flatnonzero(labels >= 0)):
        memberships[rows] = eigengenes.compute_memberships(labels)[rows, labels[rows]]
    nodes = {
        "row": np.arange(len(labels)),
        "cluster": labels,
        "unmerged_module": unmerged_labels + 1,
        "membership": memberships,
        "connectivity": overlap.connectivities,
    }
    return Fit(
        labels,
        confidence=np.nan_to_num(memberships).clip(0, 1),
        tree=tree,
        relative=True,
        details={"power": power},
        tables={
            "power": power_table,
            "network_nodes": pd.DataFrame(nodes),
            "network_edges": build_edge_table(data, labels, overlap.distances, settings),
        },
        notes=[*notes, *_list_warnings(data, len(rows), unmerged_labels.max() + 1, settings)],
    )


def _count_samples(data: Matrix, settings: Wgcna) -> int:
    """Return the number of columns, less one for each batch after the first."""
    return data.shape[1] - int(get_batches(data, settings).max())


def _build_network(
    data: Matrix, settings: Wgcna
) -> tuple[kernel.TopologicalOverlap, float, pd.DataFrame, list[str]]:
    """Return the overlap, the power, the table of scale-free fits, and any warning."""
    condensed, power = distances(data, settings.metric).to_condensed(), settings.power
    table, notes = None, list[str]()
    if power is None:
        correlations = kernel.Distances.from_condensed(condensed)
        power, table, notes = select_power(correlations, _count_samples(data, settings), settings)
    overlap = kernel.compute_topological_overlap(
        condensed, settings.network, power, signed_overlap=settings.signed_overlap
    )
    if table is None:
        table = pd.DataFrame([summarize_connectivities(power, overlap.connectivities)])
        table["selected"] = True
    return overlap, power, table, notes


def _list_warnings(
    data: Matrix, assigned_count: int, unfiltered_module_count: int, settings: Wgcna
) -> list[str]:
    warnings = []
    if (sample_count := _count_samples(data, settings)) < _MIN_RECOMMENDED_SAMPLES:
        warnings.append(
            f"correlations of {sample_count} samples are imprecise; wgcna is intended for at "
            f"least {_MIN_RECOMMENDED_SAMPLES}"
        )
    if not assigned_count and unfiltered_module_count:
        warnings.append(
            "no module is stronger than those of unrelated genes. To keep them regardless, set "
            "noise_filter to false"
        )
    elif not assigned_count:
        warnings.append(f"the network has no module of min_size = {settings.min_size} genes")
    return warnings


def find_unusable_rows(data: Matrix, settings: Wgcna) -> ExclusionMasks:
    masks = {"more than half of its values are missing": np.isnan(data.values).mean(axis=1) > 0.5}
    if get_batches(data, settings).any():
        residuals = center_within_batches(data, settings).values
        masks["constant within each batch"] = ~np.nan_to_num(residuals).any(axis=1)
    return masks


def check_data(data: Matrix, settings: Wgcna) -> None:
    if data.shape[1] < _MIN_SAMPLES:
        raise InputError(
            f"wgcna needs at least {_MIN_SAMPLES} columns, got {data.shape[1]}. Use kmeans."
        )
    if (batch_count := int(get_batches(data, settings).max()) + 1) > 1:
        if _count_samples(data, settings) < _MIN_SAMPLES:
            raise InputError(
                f"wgcna cannot estimate correlations within {batch_count} batches of "
                f"{data.shape[1]} samples in total. Set `within_batches: false`."
            )
        require_separable_batches(data.columns)


def estimate_memory(data: Matrix, settings: Wgcna, _: Sequence[int]) -> Need:
    """Estimate the overlap matrix, plus the adjacency matrix or the linkage's copy."""
    row_count = len(data.values)
    edge_count = min(settings.max_edges * (row_count // settings.min_size), MAX_TOTAL_EDGES)
    return Need(
        kernel.estimate_distance_memory(row_count, 2).bytes
        + (3 + 2 * get_batches(data, settings).any()) * data.values.nbytes
        + _BYTES_PER_ROW * row_count
        + _BYTES_PER_EDGE * min(edge_count, row_count**2 // 2)
        + _BUFFER_BYTES
    )


PLUGIN = Algorithm(
    "wgcna",
    fit_modules,
    Wgcna,
    k="never",
    missing=True,
    sort_rows=True,
    unusable=find_unusable_rows,
    check=check_data,
    memory=estimate_memory,
    figures={"power": draw_power},
    diagnostic_tables=("network_edges",),
    title="weighted gene co-expression network analysis (WGCNA)",
    summary="Co-expression modules from the topological overlap of a weighted network.",
    cite=[
        "Zhang and Horvath 2005, Statistical Applications in Genetics and Molecular Biology 4:17",
        "Langfelder, Zhang and Horvath 2008, Bioinformatics 24:719",
        "Langfelder and Horvath 2008, BMC Bioinformatics 9:559",
    ],
)
