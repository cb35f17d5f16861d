"""Convert fitted layers to labels and tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Self

import numpy as np
import pandas as pd

from genekin import kernel
from genekin.plugin import Fit, Floats, IntArray, Layer
from genekin_plugins.algorithms.additive import AXIS_NOUNS, CanonicalMatrix

Form = Literal["constant", "gene", "sample", "sum"]

EFFECTS: dict[Form, tuple[bool, bool]] = {
    "constant": (False, False),
    "gene": (True, False),
    "sample": (False, True),
    "sum": (True, True),
}


@dataclass(frozen=True)
class FittedLayer:
    """A layer of a `CanonicalMatrix`. Each pair holds the genes' entry, then the samples'."""

    members: Sequence[IntArray]
    values: Floats
    """The layer's contribution to the submatrix of its members."""
    statistics: Mapping[str, float]
    details: Sequence[Mapping[str, Floats]]
    """Additional columns for the member tables."""
    probabilities: Sequence[Floats] = field(default=())
    """The membership probability of each gene, and of each sample, of the matrix."""

    @classmethod
    def from_effects(
        cls,
        members: Sequence[IntArray],
        effects: kernel.Effects,
        scale: float,
        probabilities: Sequence[Floats] = (),
        **statistics: float,
    ) -> Self:
        """Build an additive layer, with its effects centered to sum to 0."""
        member_effects = [
            axis_effects[indices]
            for axis_effects, indices in zip(effects[1:], members, strict=True)
        ]
        values = effects.mean + np.add.outer(*member_effects)
        details = [
            {"effect": (axis_effects - axis_effects.mean()) * scale}
            for axis_effects in member_effects
        ]
        for columns, probability, indices in zip(details, probabilities, members, strict=False):
            columns["probability"] = probability[indices]
        return cls(
            members, values, {"mean": values.mean() * scale, **statistics}, details, probabilities
        )


def build_layered_fit(
    matrix: CanonicalMatrix,
    layers: Sequence[FittedLayer],
    background: kernel.Effects,
    residuals: Floats,
    *,
    by_size: bool = True,
) -> Fit:
    """Build a fit from the layers and the full model's residuals, largest first if `by_size`."""
    axis, is_observed = matrix.row_axis, ~np.isnan(residuals)
    squares = [layer.values**2 * is_observed[np.ix_(*layer.members)] for layer in layers]
    order = sorted(range(len(layers)), key=lambda index: -squares[index].sum() * by_size)
    layers, squares = [layers[index] for index in order], [squares[index] for index in order]
    strengths, memberships, explained_fractions = np.zeros((3, residuals.shape[axis], len(layers)))
    for index, layer in enumerate(layers):
        rows, layer_squares = layer.members[axis], squares[index].sum(axis=1 - axis)
        residual_squares = np.nansum(residuals[np.ix_(*layer.members)] ** 2, axis=1 - axis)
        strengths[rows, index] = layer_squares + np.finfo(float).tiny
        explained_fractions[rows, index] = layer_squares / (
            strengths[rows, index] + residual_squares
        )
        memberships[:, index] = (
            layer.probabilities[axis] if layer.probabilities else strengths[:, index] > 0
        )
    labels = np.column_stack([np.zeros(len(strengths)), strengths]).argmax(axis=1) - 1
    has_hard_memberships = layers and not layers[0].probabilities
    mean, tables = matrix.summarise_background(background)
    variance_scale = matrix.scale**2
    summary = [
        {
            "layer": number,
            "genes": len(layer_squares),
            "samples": layer_squares.shape[1],
            "size": layer_squares.sum() * variance_scale,
        }
        | dict(layer.statistics)
        for number, (layer, layer_squares) in enumerate(zip(layers, squares, strict=True), 1)
    ]
    tables["layers"] = pd.DataFrame(
        summary or {name: [] for name in ("layer", "genes", "samples", "size")}
    )
    tables |= {
        f"layer_{noun}s": _build_member_table(matrix, layers, axis_index)
        for axis_index, noun in enumerate(AXIS_NOUNS)
    }
    input_members = [
        [
            np.sort(matrix.indices[axis_index][layer.members[axis_index]])
            for axis_index in (axis, 1 - axis)
        ]
        for layer in layers
    ]
    return Fit(
        matrix.restore_order(axis, labels, -1),
        k=len(layers),
        relative=True,
        layers=[Layer(*members) for members in input_members],
        memberships=matrix.restore_order(axis, memberships, 0),
        confidence=matrix.restore_order(axis, explained_fractions[range(len(labels)), labels], 0)
        if has_hard_memberships
        else None,
        scores={"residual_sd": float(np.sqrt(np.nanmean(residuals**2))) * matrix.scale},
        details={"grand_mean": mean},
        tables=tables,
        notes=matrix.notes or ([] if layers else ["no layer is distinguishable from noise"]),
    )


def _build_member_table(
    matrix: CanonicalMatrix, layers: Sequence[FittedLayer], axis: int
) -> pd.DataFrame:
    metadata = matrix.data.rows if axis == matrix.row_axis else matrix.data.columns
    if not layers:
        return pd.DataFrame({"layer": np.empty(0, int), "id": np.empty(0, object)})
    indices = matrix.indices[axis][np.concatenate([layer.members[axis] for layer in layers])]
    numbers = np.arange(1, len(layers) + 1).repeat([len(layer.members[axis]) for layer in layers])
    columns = {"layer": numbers, "id": metadata.ids[indices]} | {
        name: np.concatenate([layer.details[axis][name] for layer in layers])
        for name in layers[0].details[axis]
    }
    order = np.lexsort((indices, numbers))
    return pd.DataFrame({name: values[order] for name, values in columns.items()})


def warn_if_at_limit(layer_count: int, max_count: int, setting: str) -> list[str]:
    warning = f"the search stopped at {setting} = {max_count}. Raise it to find more layers"
    return [warning] * (layer_count >= max_count)
