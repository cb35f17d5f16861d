"""Prepare the matrix for the models that have additive gene and sample effects."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import pandas as pd

from genekin import kernel
from genekin.plugin import Floats, InputError, IntArray, Matrix, format_count, format_list
from genekin_plugins.algorithms.mcmc import compute_visiting_order, scale_to_unit_rms

# Residuals below this fraction of the values' scale are rounding error.
_RESIDUAL_TOLERANCE = 1e-11


@dataclass(frozen=True)
class CanonicalMatrix:
    """The matrix with genes in rows, ordered by content, without empty genes or samples.

    It is scaled so that the residuals of the additive fit have variance 1, unless they are all 0. A
    model is therefore independent of the units, the input order and the clustered axis.
    """

    data: Matrix
    values: Floats
    residuals: Floats
    scale: float
    indices: tuple[IntArray, IntArray]
    """The indices in `data` of the genes and of the samples."""

    @classmethod
    def from_matrix(cls, data: Matrix) -> Self:
        values, scale = scale_to_unit_rms(data.orient_by_gene(data.values))
        residuals, residual_scale = scale_to_unit_rms(kernel.Plaid.fit_background(values).residuals)
        if residual_scale < _RESIDUAL_TOLERANCE:
            residuals, residual_scale = residuals * 0, 1.0
        genes, samples = (
            order[np.isfinite(values).sum(axis=1 - axis)[order] > 0]
            for axis, order in enumerate(compute_visiting_order(residuals))
        )
        selection = np.ix_(genes, samples)
        return cls(
            data,
            values[selection] / residual_scale,
            residuals[selection],
            scale * residual_scale,
            (genes, samples),
        )

    @property
    def is_additive(self) -> bool:
        """Whether gene and sample effects explain every value."""
        return not np.nan_to_num(self.residuals).any()

    @property
    def row_axis(self) -> int:
        """0 if the rows of `data` are the genes, and 1 if they are the samples."""
        return int(self.data.axis == "samples")

    def restore_order(self, axis: int, values: np.ndarray, fill: float) -> np.ndarray:
        """Permute per-gene (`axis` 0) or per-sample `values` to the order of `data`."""
        size = self.data.shape[axis ^ self.row_axis]
        restored = np.full((size, *values.shape[1:]), fill, values.dtype)
        restored[self.indices[axis]] = values
        return restored

    def build_table(self, axis: int, columns: dict[str, np.ndarray]) -> pd.DataFrame:
        """Build a table of per-gene (`axis` 0) or per-sample `columns` in the order of `data`."""
        metadata = self.data.rows if axis == self.row_axis else self.data.columns
        table = pd.DataFrame({"id": metadata.ids[self.indices[axis]], **columns})
        return table.take(np.argsort(self.indices[axis])).reset_index(drop=True)

    def summarise_background(
        self, effects: kernel.Effects
    ) -> tuple[float, dict[str, pd.DataFrame]]:
        """Return the grand mean and the tables of zero-sum effects, in the data's units."""
        mean, *axis_effects = effects
        tables = {
            f"{noun}_effects": self.build_table(
                axis, {"effect": (effect - effect.mean()) * self.scale}
            )
            for axis, (noun, effect) in enumerate(zip(AXIS_NOUNS, axis_effects, strict=True))
        }
        return float(mean + sum(effect.mean() for effect in axis_effects)) * self.scale, tables

    @property
    def notes(self) -> list[str]:
        empty_ids = np.delete(self.data.columns.ids, self.indices[1 - self.row_axis])
        noun = AXIS_NOUNS[1 - self.row_axis]
        notes = [
            f"excluded {format_count(len(empty_ids), noun)} with no value: {format_list(empty_ids)}"
        ]
        return notes[: len(empty_ids)] + (
            ["gene and sample effects explain every value, and leave nothing to cluster"]
            if self.is_additive
            else []
        )


AXIS_NOUNS: tuple[Literal["gene"], Literal["sample"]] = ("gene", "sample")


def check_two_way_shape(data: Matrix, _: object) -> None:
    row_count, column_count = data.shape[0], int((~np.isnan(data.values).all(axis=0)).sum())
    if min(row_count, column_count) < 2:
        raise InputError(
            "this model needs at least two genes and two samples with values, and has "
            f"{format_count(row_count, data.axis[:-1])} and "
            f"{format_count(column_count, data.column_axis[:-1])}. "
            "Use kmeans or gaussian_mixture."
        )
