"""Weights the genes by their rank in variance, so that no single cutoff decides a clustering."""

import numpy as np
from pydantic import Field, PositiveInt

from genekin.plugin import Dataset, Settings, Transform


class WeightVariableSettings(Settings):
    top: tuple[PositiveInt, ...] = Field((250, 500, 1000, 2000), min_length=1)
    """The sizes of the nested sets of most variable genes, each of which counts equally. A gene
    outside them all counts as if it were in the largest."""


def weight_variable(data: Dataset, settings: WeightVariableSettings) -> Dataset:
    """Scale each gene, as if the sets were concatenated, each with a total variance of 1."""
    variances = np.zeros(data.shape[0])
    variances[~data.empty_rows] = np.nanvar(data.values[~data.empty_rows], axis=1)
    descending, weights = np.sort(variances)[::-1], np.zeros(len(variances))
    if not descending[0]:
        return data
    for size in settings.top:
        # Genes that tie up to rounding get the same weight, whatever their order.
        cutoff = descending[:size][-1] * (1 - 1e-9) * (size < max(settings.top))
        weights += (variances >= cutoff) * descending[0] / descending[:size].sum()
    factors = np.sqrt(weights / weights.max())[:, None]
    return data.with_values(data.values * factors, slope=lambda: factors)


PLUGIN = Transform(
    "weight_variable",
    weight_variable,
    WeightVariableSettings,
    mixes=("samples",),
    title="weighting of the genes by their rank in variance",
    summary="Scales centered genes so that the most variable count more when samples are compared.",
)
