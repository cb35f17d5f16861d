"""Summarizes a dataset for `genekin inspect`."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from genekin import kernel
from genekin.data.dataset import Dataset
from genekin.data.scale import SCALE_DESCRIPTIONS, Scale
from genekin.data.sparse import SparseValues
from genekin.errors import format_count, format_list
from genekin.inputs.cells import is_single_cell
from genekin.inputs.scale_inference import infer_scale, should_mask_zeros

_FIRST_STEPS: dict[Scale, str] = {
    "counts": "counts",
    "linear": "normalize and log2 (with a pseudocount if there are zeros)",
    "linear with negatives": "normalize and log2 with a floor",
    "log": "no log",
    "signed log": "no log",
    "standardized": "no log",
    "embedding": "no log",
}


def summarize_dataset(data: Dataset, reader_name: str) -> Iterator[tuple[str, str]]:
    """Yield the title and the text of each line of the summary."""
    gene_count, sample_count = data.shape
    yield "File", f"{data.source}, read as {reader_name}"
    yield "Shape", f"{format_count(gene_count, 'gene')} x {format_count(sample_count, 'sample')}"
    yield "Genes", format_list(data.genes)
    yield "Samples", format_list(data.columns.ids, 8)
    yield "Annotations", format_list(data.annotations.columns, 12) or "none"
    yield "Sample sheet", format_list(data.samples.columns, 12) or "none"
    if (conditions := data.conditions) is not None:
        yield "Conditions", _format_label_counts(conditions)
    if (times := data.times) is not None:
        labels = data.columns.fields["time_label"][data.columns.retained_indices]
        yield "Times", format_list(labels[np.unique(times, return_index=True)[1]], 12)
    if (classes := data.classes) is not None:
        yield "Classes", _format_label_counts(classes[classes != ""].to_numpy())
    yield from _summarize_dense(data) if data.sparse is None else _summarize_sparse(data.sparse)
    scale = infer_scale(data)
    first_steps = _FIRST_STEPS[scale]
    if is_single_cell(data, data.default_axis, scale) and scale != "embedding":
        if not data.find_outside(0, np.inf):
            totals, detected_counts = map(np.median, data.compute_sample_totals())
            yield (
                "Cells",
                f"median total {totals:,.6g}, median of {detected_counts:,.0f} detected genes",
            )
        first_steps += ", then filter with top_overdispersed, and pca"
    yield "Scale", f"seems to be {SCALE_DESCRIPTIONS[scale]}; use {first_steps}"
    if should_mask_zeros(data, scale):
        zero_count = gene_count * sample_count - data.compute_sample_totals().detected_counts.sum()
        zero_count -= np.isnan(data.values).sum() if data.has_missing_values else 0
        yield "Zeros", f"{zero_count:,} seem to mean not measured; use mask_zeros"


def _summarize_sparse(values: SparseValues) -> Iterator[tuple[str, str]]:
    minima, maxima = values.compute_gene_ranges()
    yield "Missing", "none"
    if values.shape[0] > 1 and (constant_count := int((minima == maxima).sum())):
        yield "Constant", format_count(constant_count, "gene")
    zero_fraction = 1 - values.sample_totals.detected_counts.mean() / values.shape[1]
    yield "Values", f"from {minima.min():.6g} to {maxima.max():.6g}, {zero_fraction:.1%} zeros"


def _summarize_dense(data: Dataset) -> Iterator[tuple[str, str]]:
    values, is_empty = data.values, data.empty_rows
    is_missing = np.isnan(values)
    incomplete_genes = format_count(int(is_missing.any(axis=1).sum()), "gene")
    missing_values = format_count(int(is_missing.sum()), "value")
    missing_text = f"{missing_values} ({is_missing.mean():.1%}), in {incomplete_genes}"
    missing_text += f"; {is_empty.sum():,} have no value" if is_empty.any() else ""
    yield "Missing", missing_text if is_missing.any() else "none"
    if data.shape[1] > 1 and (
        constant_count := int((kernel.find_degenerate_rows(values, centre=True) & ~is_empty).sum())
    ):
        yield "Constant", format_count(constant_count, "gene")
    minimum, median, maximum = np.quantile(values[~is_missing], [0, 0.5, 1])
    yield "Values", f"from {minimum:.6g} to {maximum:.6g}, median {median:.6g}"


def _format_label_counts(labels: np.ndarray) -> str:
    return format_list((f"{label} ({count})" for label, count in Counter(labels).items()), 12)
