"""Simulate sine waves whose classes differ in phase, with gene and column effects."""

from typing import Annotated

import numpy as np
from pydantic import Field

from genekin.plugin import Dataset, InputError, Settings, Simulation
from genekin_plugins.simulations.shape import create_gene_ids

Normal = tuple[Annotated[float, Field(ge=-1e6, le=1e6)], Annotated[float, Field(ge=0, le=1e6)]]


class Cyclic(Settings):
    """x = offset + gain (level + amplitude sin(2 pi time / period - phase + jitter))."""

    genes: int = Field(235, ge=1)
    """The number of rows."""
    samples: int = Field(24, ge=2)
    """The number of time points."""
    classes: int = Field(10, ge=1)
    """The number of classes. Their sizes are proportional to 1 / rank, and their phases are
    uniform."""
    period: float = Field(8, ge=1e-6)
    """The period, in time points."""
    level: Normal = (0, 2)
    """The mean and standard deviation of a gene's baseline."""
    amplitude: Normal = (3, 0.5)
    """The mean and standard deviation of a gene's amplitude."""
    jitter: Normal = (0, 1)
    """The mean and standard deviation of a gene's phase shift."""
    gain: Normal = (3, 0.5)
    """The mean and standard deviation of a column's scale factor."""
    offset: Normal = (0, 1)
    """The mean and standard deviation of a column's offset."""


def simulate(settings: Cyclic, rng: np.random.Generator) -> tuple[Dataset, list[str]]:
    gene_count, sample_count, class_count = settings.genes, settings.samples, settings.classes
    if class_count > gene_count:
        raise InputError(f"{class_count:,} classes need at least as many genes, got {gene_count:,}")
    gene_ids, times = create_gene_ids(gene_count, sample_count), np.arange(1, sample_count + 1)
    # Every class gets one gene, and the other genes are distributed by Zipf's law.
    cumulative_weights = np.cumsum(1 / np.arange(1, class_count + 1))
    sizes = 1 + np.diff(
        np.rint(cumulative_weights / cumulative_weights[-1] * (gene_count - class_count)).astype(
            int
        ),
        prepend=0,
    )
    classes = np.repeat(np.arange(class_count), sizes)
    phases = rng.uniform(0, 2 * np.pi, class_count)[classes, None]
    level, amplitude, jitter = (
        rng.normal(*normal, (gene_count, 1))
        for normal in (settings.level, settings.amplitude, settings.jitter)
    )
    gain, offset = (
        rng.normal(*normal, sample_count) for normal in (settings.gain, settings.offset)
    )
    waves = np.sin(2 * np.pi * times / settings.period - phases + jitter)
    data = Dataset.of(
        offset + gain * (level + amplitude * waves), gene_ids, (f"t{t}" for t in times)
    )
    return data, [f"phase_{c + 1}" for c in classes]


PLUGIN = Simulation(
    "cyclic",
    simulate,
    Cyclic,
    summary="Sine waves in classes of unequal size that differ only in phase.",
    cite=["Yeung, Fraley, Murua, Raftery and Ruzzo 2001, Bioinformatics 17:977"],
)
