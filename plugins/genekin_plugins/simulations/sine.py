"""Simulate replicates of four sine waves and two lines, with a separate error for each value."""

import numpy as np
import pandas as pd
from pydantic import Field

from genekin.plugin import Dataset, Floats, InputError, Settings, Simulation
from genekin_plugins.simulations.shape import create_gene_ids

_CLASSES = ("wave_1", "wave_2", "wave_3", "wave_4", "rising", "falling")


class Sine(Settings):
    replicates: int = Field(4, ge=1)
    """The number of columns per time point."""
    noise: float = Field(1, ge=0, le=1e6)
    """The multiplier of each value's error: 1 is the study's low noise, and 6 its high noise."""
    genes: int = Field(400, ge=6)
    """The number of rows."""
    times: int = Field(20, ge=2)
    """The number of time points."""
    cycles: float = Field(1, gt=0, le=1e6)
    """The number of cycles of each wave."""
    random_phases: bool = False
    """Draws the four phases, instead of spacing them evenly."""
    error: float = Field(0.1, gt=0, le=1e6)
    """The median of the log-normal errors, which are used if there is no template matrix."""
    cell_spread: float = Field(0.5, ge=0, le=10)
    """The standard deviation of the log error between values."""
    gene_spread: float = Field(0, ge=0, le=10)
    """The standard deviation of the log error between genes."""


def simulate(
    settings: Sine, rng: np.random.Generator, template: Dataset | None
) -> tuple[Dataset, list[str]]:
    gene_count, time_count, replicate_count = settings.genes, settings.times, settings.replicates
    gene_ids, times = (
        create_gene_ids(gene_count, time_count * replicate_count),
        np.arange(1, time_count + 1),
    )
    phases = rng.random(4) if settings.random_phases else np.arange(4) / 4
    line = times / time_count
    curves = np.vstack(
        [np.sin(2 * np.pi * (settings.cycles * line - phases[:, None])), line, -line]
    )
    classes = np.arange(gene_count) * len(curves) // gene_count
    if template is None:
        errors = rng.lognormal(
            np.log(settings.error), settings.cell_spread, (gene_count, time_count)
        )
        if settings.gene_spread:
            errors *= rng.lognormal(0, settings.gene_spread, (gene_count, 1))
    else:
        errors = rng.choice(_collect_replicate_sds(template), (gene_count, time_count))
    values = rng.normal(
        curves[classes].repeat(replicate_count, axis=1),
        settings.noise * errors.repeat(replicate_count, axis=1),
    )
    sample_sheet = pd.DataFrame(
        {
            "time": times.repeat(replicate_count),
            "replicate": np.tile(range(1, replicate_count + 1), time_count),
        }
    )
    samples = (f"t{time}_r{replicate}" for time, replicate in sample_sheet.to_numpy())
    return Dataset.of(values, gene_ids, samples, sheet=sample_sheet), [_CLASSES[c] for c in classes]


def _collect_replicate_sds(template: Dataset) -> Floats:
    """Return the positive standard deviations of the template's replicates."""
    groups, errors = (
        template.columns.find_replicate_groups(),
        template.cells.get("spread", np.empty(0)),
    )
    if not errors.size and groups is not None:
        errors = pd.DataFrame(template.values.T).groupby(groups).std().to_numpy()
    if not (errors > 0).any():
        raise InputError(
            "the matrix to take errors from has no replicates that differ. Give its sample sheet, "
            "or omit the matrix."
        )
    return errors[errors > 0]


PLUGIN = Simulation(
    "sine",
    simulate,
    Sine,
    template="optional",
    summary="Four sine waves and two lines in replicate, with a separate error for each value.",
    cite=["Yeung, Medvedovic and Bumgarner 2003, Genome Biology 4:R34"],
)
