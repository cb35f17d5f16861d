"""Assesses the quality of each sample of a dataset."""

from typing import Any

import numpy as np
import pandas as pd

from genekin.data.axis_metadata import AxisMetadata
from genekin.data.dataset import Dataset
from genekin.data.sample_quality import OUTLIER, SWAPPED, SampleQuality
from genekin.data.scale import LINEAR_SCALES, Scale
from genekin.errors import InputError
from genekin.inputs.cell_sparsity import has_cell_sparsity
from genekin.inputs.conversion import as_dataset
from genekin.inputs.design.factors import build_design
from genekin.inputs.quality.outliers import find_outliers
from genekin.inputs.quality.sample_logs import (
    SampleLogs,
    build_sample_logs,
    compute_principal_axes,
    compute_row_quantiles,
    select_variable_genes,
)
from genekin.inputs.quality.swaps import Swap, find_swaps
from genekin.inputs.scale_inference import infer_scale
from genekin.runtime import parallel
from genekin.runtime.arrays import Floats, IntArray, select_evenly_spaced

_COMPONENT_COUNT, _COMPONENT_GENE_COUNT = 5, 1000
_MAX_CORRELATED_COUNT, _MAX_CORRELATION_REFERENCE_COUNT = 300, 200
_MAX_QUANTILE_VALUE_COUNT = 2_000_000
# A sample that lacks more of its values is left to the steps for missing values.
_MAX_MISSING_FRACTION = 0.8
# Rounding hides the last digits, which depend on the order of the columns.
_DECIMALS = 4
_SWAP_EVIDENCE = {
    "certain": "labelled {}, resembles {}",
    "ambiguous": "labelled {}; it or its replicate resembles {}",
    "tied": "labelled {}; a swap or an unrecorded batch pairs half of that group with {}",
    "recurrent": "labelled {}, resembles {}; an unrecorded batch seems to split other groups too",
}


def sample_qc(data: Any, *, scale: Scale | None = None, threads: int | None = None) -> pd.DataFrame:
    """Assess each sample: its depth, its agreement with the others, and whether it is suspect.

    Parameters
    ----------
    data : Dataset, DataFrame or ndarray
        Raw or logged values, with genes in rows. Swaps are sought only where a dataset has
        replicated conditions or times; its batches and subjects are allowed for.
    scale : str, optional
        The value type, such as `counts` or `log`. By default it is inferred.
    threads : int, optional
        By default, all that the process may use.

    Returns
    -------
    DataFrame
        A row for each sample: `id`; `depth`, the sum of its values (NaN for logs); `correlation`,
        the median Pearson correlation of its normalized logs with the other samples'; and `flag`,
        which is empty, `outlier` or `swapped`.
    """
    with parallel.configure_execution(threads):
        return assess_samples(as_dataset(data), scale).table


def find_assessment_obstacle(data: Dataset, scale: Scale | None = None) -> str | None:
    """Return the reason why `assess_samples` does not apply to `data`.

    Parameters
    ----------
    data : Dataset
        Raw or logged values.
    scale : Scale, optional
        The value type. By default it is inferred. `data.scale` takes precedence.

    Returns
    -------
    str or None
        The reason, or `None` if the samples can be assessed.
    """
    if "spread" in data.cells:
        return "the replicates are merged"
    if min(data.shape) < 2 or data.empty_rows.all():
        return "the matrix has fewer than 2 samples or 2 genes with values"
    if (data.scale or scale or infer_scale(data)) == "embedding":
        return "the rows are components, not genes"
    if has_cell_sparsity(data):
        return "the samples are single cells, which the step `filter_samples` screens"
    return None


def assess_samples(data: Dataset, scale: Scale | None = None) -> SampleQuality:
    """Compute the quality measures of the samples of `data`, and flag outliers and swaps.

    Parameters
    ----------
    data : Dataset
        Raw or logged values, before replicates are merged.
    scale : Scale, optional
        The value type. By default it is inferred. `data.scale` takes precedence.

    Returns
    -------
    SampleQuality
        Its size is linear in the number of samples.
    """
    scale = data.scale or scale or infer_scale(data)
    if reason := find_assessment_obstacle(data, scale):
        raise InputError(f"sample quality needs raw values, but {reason}.")
    linear_values = data.values if scale in LINEAR_SCALES else data.cells.get("read_counts")
    is_counts = scale == "counts" or "read_counts" in data.cells
    depths = np.full(data.shape[1], np.nan)
    if linear_values is not None:
        linear_values = data.cells.get("read_counts", linear_values)
        depths = linear_values.sum(axis=0, where=~np.isnan(linear_values))
    with parallel.limit_blas_threads():
        logs, design = build_sample_logs(data, scale), build_design(data.columns)
        missing_fractions = np.isnan(logs.values).mean(axis=1)
        samples = np.flatnonzero(
            missing_fractions <= max(_MAX_MISSING_FRACTION, min(missing_fractions))
        )
        # A swapped sample can be misclassified as an outlier, and an outlier can mask a swap.
        swaps = find_swaps(logs, design, samples)
        outliers, retained = find_outliers(
            logs, design, np.setdiff1d(samples, _list_swapped(swaps)), depths if is_counts else None
        )
        if outliers:
            swaps = find_swaps(logs, design, np.setdiff1d(samples, list(outliers)))
        components, variance_fractions = _compute_components(logs, samples)
        order = data.columns.compute_design_order()
        is_shown = np.isin(
            order, [*select_evenly_spaced(order, _MAX_CORRELATED_COUNT), *_list_swapped(swaps)]
        )
        correlations = logs.correlate(order[is_shown], order[is_shown])
        median_correlations = _compute_median_correlations(logs, samples)
    ids, flags = data.columns.ids, np.full(data.shape[1], "", object)
    flags[list(outliers)], flags[_list_swapped(swaps)] = OUTLIER, SWAPPED
    evidence = {**retained, **outliers} | {
        sample: _SWAP_EVIDENCE[kind].format(
            _get_group_name(data.columns, sample), _get_group_name(data.columns, example)
        )
        for sample, (example, kind) in swaps.items()
    }
    columns = {"depth": depths, "correlation": median_correlations}
    return SampleQuality(
        data.columns,
        pd.DataFrame({"id": ids, **columns, "flag": flags}).round(_DECIMALS),
        {ids[sample]: text for sample, text in sorted(evidence.items())},
        is_counts,
        _compute_quartiles(data.values),
        components.round(_DECIMALS),
        variance_fractions.round(_DECIMALS),
        order[is_shown],
        correlations.round(_DECIMALS),
    )


def _list_swapped(swaps: dict[int, Swap]) -> list[int]:
    return [sample for sample, swap in swaps.items() if swap.is_flagged]


def _get_group_name(columns: AxisMetadata, sample: int) -> str:
    labels = [columns.get(role) for role in ("condition", "time_label")]
    return " at ".join(
        str(role_labels[sample]) for role_labels in labels if role_labels is not None
    )


def _compute_quartiles(values: Floats) -> Floats:
    step = values.size // _MAX_QUANTILE_VALUE_COUNT + 1
    return compute_row_quantiles(values[::step].T, [0.25, 0.5, 0.75])


def _compute_median_correlations(logs: SampleLogs, samples: IntArray) -> Floats:
    indices = np.arange(len(logs.values))
    references = logs.select_references(samples, _MAX_CORRELATION_REFERENCE_COUNT)
    correlations = logs.correlate(indices, references)
    correlations[references, np.arange(len(references))] = np.nan
    medians = compute_row_quantiles(correlations, [0.5])[:, 0]
    return np.where(np.isin(indices, samples), medians, np.nan)


def _compute_components(logs: SampleLogs, samples: IntArray) -> tuple[Floats, Floats]:
    """Return the scores on the most variable genes' leading axes, and the axes' variances."""
    values = select_variable_genes(np.nan_to_num(logs.values), _COMPONENT_GENE_COUNT)
    references = values[logs.select_references(samples)]
    axes, squares = compute_principal_axes(references, _COMPONENT_COUNT)
    # An eigenvector's sign is arbitrary.
    axes = axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(len(squares))])
    return values @ axes, squares / (references**2).sum()
