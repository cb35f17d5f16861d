"""Prepares the values, order and color scale of the heat maps, with genes in rows."""

from dataclasses import replace

import numpy as np

from genekin import kernel
from genekin.clustering.ordering import OrderedAxis, order_axes
from genekin.clustering.result import Result, get_fit, get_fitted_analysis
from genekin.contract.figure_options import find_labelled_genes
from genekin.contract.palette import truncate_label
from genekin.inputs.design.factors import find_control
from genekin.runtime.arrays import Floats, IntArray


def centre_rows(values: Floats) -> Floats:
    centred: Floats = values - kernel.compute_column_means(values.T)[:, None]
    return centred


def get_gene_values(result: Result) -> Floats:
    """Return the clustered values as genes x samples, centered if the fit is relative."""
    matrix = get_fitted_analysis(result).matrix
    values = matrix.orient_by_gene(matrix.values)
    return centre_rows(values) if get_fit(result).relative else values


def needs_gene_sorting(result: Result) -> bool:
    """Return whether the fit defines no gene order, so that the heat map must sort them."""
    fit = get_fit(result)
    is_ordered = fit.column_tree is not None or fit.column_labels is not None or bool(fit.layers)
    return (
        result.axis == "samples"
        and not get_fitted_analysis(result).is_precomputed
        and not is_ordered
    )


def arrange_axes(
    result: Result, max_sorted_genes: int | None = None
) -> tuple[OrderedAxis, OrderedAxis]:
    """Return the genes and the samples in display order.

    Genes without an order are sorted by the cluster with their highest mean. Only the
    `max_sorted_genes` most variable are retained: averaging sorted noise draws false blocks.
    """
    genes, samples = order_axes(result)
    if needs_gene_sorting(result):
        values = get_fitted_analysis(result).matrix.values[:, genes.indices]
        variances = np.ma.masked_invalid(values).var(axis=0).filled(0)
        variances[find_labelled_genes(genes.metadata)[0]] = np.inf
        genes = genes.take(np.argsort(-variances, kind="stable")[:max_sorted_genes])
        if len(result.sizes):
            means = np.nan_to_num(result.profiles.to_numpy()[:, genes.indices])
            excess = means.max(axis=0) - means.mean(axis=0)
            genes = genes.take(np.lexsort((-excess, means.argmax(axis=0))))
    return genes, samples


def list_layer_boxes(
    result: Result, genes: OrderedAxis, samples: OrderedAxis
) -> list[tuple[int, IntArray, IntArray]]:
    """Return each layer's number, and its gene and sample ranges as (start, end) pairs.

    Ranges that are too thin to be visible are omitted.
    """

    def find_ranges(displayed: IntArray, members: IntArray) -> IntArray:
        ends = np.flatnonzero(np.diff(np.isin(displayed, members), prepend=0, append=0)).reshape(
            -1, 2
        )
        lengths = ends[:, 1] - ends[:, 0]
        visible: IntArray = ends[lengths >= min(len(displayed) / 300, lengths.max(initial=0))]
        return visible

    layers = (
        list(layer)[:: 1 if result.axis == "genes" else -1] for layer in get_fit(result).layers
    )
    return [
        (number, find_ranges(genes.indices, rows), find_ranges(samples.indices, columns))
        for number, (rows, columns) in enumerate(layers, 1)
    ]


def choose_color_scale(values: Floats) -> tuple[float, float, str]:
    """Return the color limits (1st and 99th percentiles) and colormap, diverging if signed."""
    observed = values[:: values.size // 500_000 + 1].ravel()
    observed = observed[~np.isnan(observed)]
    low, high = np.percentile(observed, [1, 99]) if len(observed) else (0, 0)
    if low < 0 < high and min(-low, high) > 0.1 * max(-low, high):
        return -max(-low, high), max(-low, high), "RdBu_r"
    return (low, high, "viridis") if low < high else (low - 1, high + 1, "viridis")


def get_subtracted_control(result: Result) -> str | None:
    """Return the control's name, if the values are differences from it."""
    if all(step.effect != "control_difference" for step in result.data.steps):
        return None
    samples = result.data.columns
    control = find_control(replace(samples, retained_indices=np.arange(samples.size)))
    return control and truncate_label(control.name, 16)


def describe_unit(result: Result) -> str:
    """Return the axis or color bar label that describes the values."""
    effects = {step.effect for step in result.data.steps}
    if get_fitted_analysis(result).is_precomputed:
        return "Distance"
    if control := get_subtracted_control(result):
        return (
            f"{'Scaled difference' if 'standardized' in effects else 'Difference'} from {control}"
        )
    if "standardized" in effects:
        return "z-score"
    name = "log2 value" if "log2" in effects else "value"
    text = f"centered {name}" if get_fit(result).relative or "centered" in effects else name
    return text if text.startswith("log") else text.capitalize()
