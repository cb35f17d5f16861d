"""Simulate the RNA-seq counts of control and treated samples over time, in batches."""

import itertools
from typing import NamedTuple

import numpy as np
import pandas as pd
from pydantic import Field

from genekin.plugin import Dataset, Floats, Settings, Simulation
from genekin_plugins.simulations import counts
from genekin_plugins.simulations.shape import create_gene_ids

_HOURS = (0, 1, 2, 4, 8, 12, 24)
_BATCH_GENE_FRACTION = 0.3


class _Response(NamedTuple):
    """An impulse: a sigmoid onset times a sigmoid decay, both in log time."""

    name: str
    weight: float
    sign: int
    onset_hours: float
    decay_hours: float = np.inf
    needs_treatment: bool = True


_RESPONSES = (
    _Response("early_transient", 2, 1, 0.5, 3),
    _Response("sustained_induction", 5, 1, 2),
    _Response("late_induction", 4, 1, 12),
    _Response("transient_repression", 1, -1, 2, 10),
    _Response("late_repression", 6, -1, 7),
    _Response("culture_drift", 3, 1, 9, needs_treatment=False),
)


class TimeCourse(Settings):
    genes: int = Field(12_000, ge=2)
    """The number of rows."""
    replicates: int = Field(3, ge=1, le=1000)
    """The number of samples of each condition and time. Each replicate is one batch."""
    changed: float = Field(0.12, ge=0, le=1)
    """The fraction of the expressed genes that respond. The others are flat, and have no class."""
    fold_change: float = Field(3, ge=1, le=1000)
    """The median size of a response."""
    dispersion: float = Field(0.03, ge=1e-6, le=10)
    """The median dispersion of the negative binomial."""
    depth_sd: float = Field(0.35, ge=0, le=2)
    """The SD of the natural log of a sample's depth."""
    batch_sd: float = Field(0.4, ge=0, le=3)
    """The SD of a batch's effect on the natural log of the 30% of genes that it affects."""


def _compute_impulses(response: _Response, hours: Floats, time_scales: Floats) -> Floats:
    """Return a profile in 0..1 for each of `time_scales`, a column vector."""
    onsets, decays = (
        (hours / (time_scales * midpoint)) ** 3
        for midpoint in (response.onset_hours, response.decay_hours)
    )
    return np.asarray(onsets / (1 + onsets) / (1 + decays))


def simulate_time_course(
    settings: TimeCourse, rng: np.random.Generator
) -> tuple[Dataset, list[str]]:
    design = itertools.product(("control", "treated"), _HOURS, range(settings.replicates))
    conditions, hours, batches = map(np.array, zip(*design, strict=True))
    gene_ids = create_gene_ids(settings.genes, len(hours))
    baselines, is_expressed = counts.draw_baselines(settings.genes, rng)
    weights = np.array([response.weight for response in _RESPONSES])
    classes = rng.choice([r.name for r in _RESPONSES], settings.genes, p=weights / weights.sum())
    classes[~is_expressed | (rng.random(settings.genes) >= settings.changed)] = ""
    batch_effects = counts.draw_effects(
        (settings.genes, settings.replicates), _BATCH_GENE_FRACTION, settings.batch_sd, rng
    )
    log2_means = baselines[:, None] + batch_effects[:, batches] / np.log(2)
    class_masks = {response.name: classes == response.name for response in _RESPONSES}
    for response in _RESPONSES:
        shape = (class_masks[response.name].sum(), 1)
        amplitudes = response.sign * np.log2(settings.fold_change) * rng.lognormal(0, 0.3, shape)
        effects = amplitudes * _compute_impulses(response, hours, rng.lognormal(0, 0.2, shape))
        is_affected = (conditions == "treated") | (not response.needs_treatment)
        log2_means[class_masks[response.name]] += effects * is_affected
    sample_sheet = pd.DataFrame(
        {
            "condition": conditions,
            "time": [f"{hour}h" for hour in hours],
            "batch": [f"run{batch + 1}" for batch in batches],
        }
    )
    data = Dataset.of(
        counts.draw_bulk_counts(log2_means, settings.dispersion, settings.depth_sd, rng),
        gene_ids,
        (f"{c}_{h}h_{b + 1}" for c, h, b in zip(conditions, hours, batches, strict=True)),
        annotations=counts.draw_gene_sets(class_masks, settings.genes, rng),
        sheet=sample_sheet,
    )
    return data, classes.tolist()


PLUGIN = Simulation(
    "time_course",
    simulate_time_course,
    TimeCourse,
    summary="RNA-seq counts of two conditions over time, with replicates, batches and gene sets.",
)
