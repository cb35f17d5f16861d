"""Serializes the data of the interactive heat map, which viewer.js draws."""

import base64
import zlib
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib import colormaps
from numpy.typing import ArrayLike

from genekin.clustering.ordering import OrderedAxis, get_display_names
from genekin.clustering.result import Result, get_fit, get_fitted_analysis
from genekin.contract.palette import CLUSTER_COLORS, MISSING_VALUE_COLOR, NO_CLUSTER_COLOR
from genekin.report import heat_map_data
from genekin.report.factors import list_tracks
from genekin.runtime.arrays import BoolArray, Floats
from genekin.storage.result_directory import Run

MAX_VALUE_COUNT = 20_000_000
# Values are quantized to a byte: even steps over the color range, two tails, and a missing code.
_STEP_COUNT, _TAIL_STEP_COUNT, _MISSING_CODE = 215, 20, 255


def _encode_array(values: ArrayLike, element_type: str) -> list[str]:
    """Return the JavaScript typed array's element type, and the compressed bytes in base64."""
    data = np.ascontiguousarray(values, np.dtype(element_type.lower()).newbyteorder("<")).tobytes()
    return [element_type, base64.b64encode(zlib.compress(data, 1)).decode()]


def build_payload(run: Run) -> dict[str, Any]:
    genes = replace(run.data.rows, retained_indices=np.arange(run.data.rows.size))
    names = get_display_names(genes)
    # Analyses with the same values share a matrix.
    groups: dict[tuple[int, bool], list[Result]] = {}
    for result in run.values():
        groups.setdefault((id(result.data), get_fit(result).relative), []).append(result)
    indices = {id(result): i for i, group in enumerate(groups.values()) for result in group}
    return {
        "ids": list(genes.ids),
        "names": None if names == list(genes.ids) else names,
        "matrices": [_serialize_matrix(results) for results in groups.values()],
        "colors": {
            "clusters": CLUSTER_COLORS,
            "none": NO_CLUSTER_COLOR,
            "missing": MISSING_VALUE_COLOR,
        },
        "analyses": [
            _serialize_analysis(name, result) | {"matrix": indices[id(result)]}
            for name, result in run.items()
        ],
    }


def _serialize_matrix(results: list[Result]) -> dict[str, Any]:
    """Serialize the matrix that is common to `results`."""
    data = results[0].data
    # Fit the color scale to the clustered genes, which may be a small fraction.
    labels = (result.gene_labels for result in results)
    clustered = np.any(
        [np.ones(data.rows.size) if gene_labels is None else gene_labels for gene_labels in labels],
        axis=0,
    )
    scale_mask = clustered[data.rows.retained_indices] | ~clustered.any()
    values = heat_map_data.centre_rows(data.values) if get_fit(results[0]).relative else data.values
    return {
        "genes": _encode_array(data.rows.retained_indices, "Int32"),
        "width": data.shape[1],
        **_quantize_values(values, scale_mask, data.cells.get("imputed")),
    }


def _quantize_values(
    values: Floats, scale_mask: BoolArray, imputed: np.ndarray | None
) -> dict[str, Any]:
    low, high, colormap_name = heat_map_data.choose_color_scale(values[scale_mask])
    min_value, max_value = (
        np.fmin.reduce(values, None, initial=low),
        np.fmax.reduce(values, None, initial=high),
    )
    tail = np.linspace(0, 1, _TAIL_STEP_COUNT + 1)[1:] ** 2
    parts = (
        low - (low - min_value) * tail[::-1],
        np.linspace(low, high, _STEP_COUNT),
        high + (max_value - high) * tail,
    )
    levels = np.concatenate(parts)
    # Only the tails need a binary search for the nearest level.
    step_indices = (values - low) / (high - low) * (_STEP_COUNT - 1)
    is_in_range = (values >= low) & (values <= high)
    codes = np.where(is_in_range, step_indices + (_TAIL_STEP_COUNT + 0.5), 0).astype(np.uint8)
    codes[~is_in_range] = np.searchsorted((levels[1:] + levels[:-1]) / 2, values[~is_in_range])
    codes[np.isnan(values) if imputed is None else np.isnan(values) | imputed] = _MISSING_CODE
    colors = colormaps[colormap_name](((levels - low) / (high - low)).clip(0, 1), bytes=True)
    return {
        "codes": _encode_array(codes, "Uint8"),
        "levels": levels.tolist(),
        "colors": colors.tolist(),
        "range": [float(low), float(high)],
    }


def _serialize_analysis(name: str, result: Result) -> dict[str, Any]:
    genes, samples = heat_map_data.arrange_axes(result)
    confidence = get_fitted_analysis(result).confidence_by_k[result.k].confidence
    reasons, reason_codes = np.unique(genes.metadata.reasons.astype(str), return_inverse=True)

    def serialize_axis(
        axis: OrderedAxis, order: ArrayLike, *, is_clustered: bool
    ) -> dict[str, Any]:
        fields: dict[str, Any] = {"order": _encode_array(order, "Int32")}
        if axis.labels is not None:
            fields["labels"] = _encode_array(axis.labels, "Int32")
        if is_clustered:
            percent = np.nan_to_num(100 * confidence[axis.indices].clip(0, 1), nan=_MISSING_CODE)
            fields["confidence"] = _encode_array(percent.round(), "Uint8")
        if axis.tree is not None and len(axis.tree):
            nodes = np.append(
                np.argsort(axis.indices), len(axis.indices) + np.arange(len(axis.tree))
            )
            fields["children"] = _encode_array(nodes[axis.tree[:, :2].astype(int)], "Int32")
            fields["heights"] = _encode_array(
                axis.tree[:, 2] / (axis.tree[:, 2].max() or 1), "Float32"
            )
        return fields

    columns = np.zeros(result.data.columns.size, int)
    columns[result.data.columns.retained_indices] = range(result.data.shape[1])
    return {
        "name": name,
        "axis": result.axis,
        "unit": heat_map_data.describe_unit(result),
        "genes": serialize_axis(
            genes, genes.metadata.retained_indices, is_clustered=result.axis == "genes"
        ),
        "samples": serialize_axis(
            samples, columns[samples.metadata.retained_indices], is_clustered=result.axis != "genes"
        ),
        "sampleNames": list(samples.metadata.ids),
        "reasons": reasons.tolist(),
        "reasonCodes": _encode_array(reason_codes, "Int32"),
        "tracks": [
            t._asdict() | {"codes": t.codes.tolist()} for t in list_tracks(samples.metadata)
        ],
        "layers": [
            (n, a.tolist(), b.tolist())
            for n, a, b in heat_map_data.list_layer_boxes(result, genes, samples)
        ],
    }
