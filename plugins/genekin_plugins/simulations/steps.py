"""Simulate flat genes, and genes with one or two steps, in standard normal noise."""

import itertools
import math
from typing import Annotated, Any, Self, TypeVar

import numpy as np
import pandas as pd
from pydantic import BeforeValidator, Field, model_validator

from genekin.plugin import Dataset, Floats, Settings, Simulation
from genekin_plugins.simulations.shape import create_gene_ids

T = TypeVar("T")
OneOrMore = Annotated[
    tuple[T, ...],
    BeforeValidator(
        lambda value: value if isinstance(value, list | tuple | range) else [value],
        list[float | str] | float | str,
    ),
    Field(min_length=1, max_length=20),
]
_LIST_SETTINGS = "height", "times", "replicates", "position", "spacing"


class Steps(Settings):
    genes: int = Field(2000, ge=1)
    """The number of genes of each type (flat, one step, two steps), for each combination of the
    lists below."""
    height: OneOrMore[Annotated[float, Field(ge=0, le=1e6)]] = (5,)
    """The step height, in standard deviations of the noise."""
    times: OneOrMore[Annotated[int, Field(ge=4)]] = (15,)
    """The number of measured time points. Shorter series are padded with missing values."""
    replicates: OneOrMore[Annotated[int, Field(ge=1)]] = (1,)
    """The number of measurements per time point, padded in the same way."""
    position: OneOrMore[Annotated[int, Field(ge=0)]] = (0,)
    """The number of time points before the first step; 0 draws it at random."""
    spacing: OneOrMore[Annotated[int, Field(ge=0)]] = (0,)
    """The number of time points between two steps; 0 draws it at random, with a minimum of two."""

    @model_validator(mode="after")
    def _check_step_positions(self) -> Self:
        if max(*self.position, 1) + max(s or 2 for s in self.spacing) >= min(self.times):
            raise ValueError("position and spacing must leave a time point after the second step")
        return self


def simulate(settings: Steps, rng: np.random.Generator) -> tuple[Dataset, list[str]]:
    """Simulate the genes. A class name is the step kind plus the settings that vary."""
    options = {name: getattr(settings, name) for name in _LIST_SETTINGS}
    time_count, replicate_count = max(settings.times), max(settings.replicates)
    row_count = 3 * settings.genes * math.prod(map(len, options.values()))
    gene_ids, parts, classes = create_gene_ids(row_count, time_count * replicate_count), [], []
    for values in itertools.product(*options.values()):
        design: dict[str, Any] = dict(zip(options, values, strict=True))
        means, kinds = _draw_means(settings.genes, design, rng)
        part = np.full((len(means), time_count, replicate_count), np.nan)
        measured = part[:, : design["times"], : design["replicates"]]
        measured[:] = rng.normal(means[:, :, None], size=measured.shape)
        parts.append(part.reshape(len(means), -1))
        suffix = "".join(f", {name} {design[name]:g}" for name in options if len(options[name]) > 1)
        classes += [kind + suffix for kind in kinds]
    times = np.arange(1, time_count + 1).repeat(replicate_count)
    samples = [
        f"t{t}" + f"_r{index % replicate_count + 1}" * (replicate_count > 1)
        for index, t in enumerate(times)
    ]
    return Dataset.of(
        np.vstack(parts), gene_ids, samples, sheet=pd.DataFrame({"time": times})
    ), classes


def _draw_means(
    gene_count: int, design: dict[str, Any], rng: np.random.Generator
) -> tuple[Floats, list[str]]:
    time_count, position, spacing = design["times"], design["position"], design["spacing"]
    first, second = np.triu_indices(time_count, 1)
    is_valid = (first == position if position else first > 0) & (
        second - first == spacing if spacing else second - first > 1
    )
    pulses = rng.choice(np.flatnonzero(is_valid), gene_count)
    step_positions = (
        np.full(gene_count, position) if position else rng.integers(1, time_count, gene_count)
    )
    starts = np.concatenate([np.full(gene_count, time_count), step_positions, first[pulses]])
    ends = np.append(np.full(2 * gene_count, time_count), second[pulses])
    is_falling, time_indices = rng.integers(2, size=3 * gene_count), np.arange(time_count)
    is_stepped = (time_indices >= starts[:, None]) & (time_indices < ends[:, None])
    kinds = np.array([["none", "none"], ["up", "down"], ["up-down", "down-up"]])
    means = is_stepped * design["height"] * (1 - 2 * is_falling[:, None])
    return means, kinds[np.arange(3).repeat(gene_count), is_falling].tolist()


PLUGIN = Simulation(
    "steps",
    simulate,
    Steps,
    summary="Flat genes and genes with one or two steps, at several heights, times or lengths.",
    cite=["Sahoo, Dill, Tibshirani and Plevritis 2007, Nucleic Acids Research 35:3705"],
)
