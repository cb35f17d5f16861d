"""Simulate five equal classes over time: three sine waves, a rising and a falling line."""

from typing import Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from genekin.plugin import Dataset, Settings, Simulation
from genekin_plugins.simulations.shape import create_gene_ids

_CLASSES = ("one_cycle", "two_cycles", "three_cycles", "rising", "falling")


class FiveCurves(Settings):
    noise: float = Field(0.5, ge=0, le=1e6)
    """The standard deviation of the normal noise. The curves range from -1 to 1."""
    genes: int = Field(400, ge=5)
    """The number of rows."""
    samples: int = Field(20, ge=2)
    """The number of time points."""
    random_curves: bool = False
    """Draws five curves of standard normal values instead. The two default lines are mirror
    images."""
    inverted: float = Field(0, ge=0, le=1)
    """The probability that a gene's curve is negated."""
    shifted: float = Field(0, ge=0, le=1)
    """The probability that a gene is one time point early or late."""
    missing: float = Field(0, ge=0, lt=1)
    """The probability that a value is missing."""
    corrupted: int = Field(0, ge=0)
    """The number of random columns to replace by noise of three times the data's standard
    deviation."""

    @model_validator(mode="after")
    def _check_corrupted_count(self) -> Self:
        if self.corrupted > self.samples:
            raise ValueError(
                f"corrupted is more than the {self.samples} samples, "
                f"got {self.corrupted}. Lower it."
            )
        return self


def simulate(settings: FiveCurves, rng: np.random.Generator) -> tuple[Dataset, list[str]]:
    gene_count, sample_count = settings.genes, settings.samples
    # One extra time point at each end allows for the shifts.
    gene_ids, times = create_gene_ids(gene_count, sample_count), np.arange(sample_count + 2)
    noise = rng.normal(scale=settings.noise, size=(gene_count, sample_count))
    line = 2 * times / sample_count - 1
    curves = np.vstack([np.sin(2 * np.pi * np.outer([1, 2, 3], times) / sample_count), line, -line])
    class_names = list(_CLASSES)
    if settings.random_curves:
        curves, class_names = rng.normal(size=curves.shape), [f"curve_{c + 1}" for c in range(5)]
    classes = np.arange(gene_count) * len(curves) // gene_count
    signs = np.where(rng.random(gene_count) < settings.inverted, -1, 1)
    shifts = rng.choice([-1, 1], gene_count) * (rng.random(gene_count) < settings.shifted)
    windows = np.lib.stride_tricks.sliding_window_view(curves, sample_count, axis=1)
    values = signs[:, None] * windows[classes, 1 - shifts] + noise
    for column in rng.choice(sample_count, settings.corrupted, replace=False):
        values[:, column] = rng.normal(
            scale=3 * np.hypot(curves.std(), settings.noise), size=gene_count
        )
    if settings.missing:
        values[rng.random(values.shape) < settings.missing] = np.nan
    has_variants = settings.inverted or settings.shifted
    truth = pd.DataFrame({"sign": signs, "shift": shifts}) if has_variants else None
    data = Dataset.of(values, gene_ids, (f"t{time}" for time in times[1:-1]), annotations=truth)
    return data, [class_names[c] for c in classes]


PLUGIN = Simulation(
    "five_curves",
    simulate,
    FiveCurves,
    summary="Three sine waves and two lines, in equal classes, with normal noise.",
)
