"""Simulate standard normal gene effects, sample effects and noise, plus planted structure."""

from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import Field

from genekin.plugin import Dataset, Floats, Settings, Simulation
from genekin_plugins.simulations.shape import create_gene_ids

# Per layer: the first and last gene (of 300), the first and last sample (of 40), and the sign.
_PLANTED_LAYERS = ((1, 40, 1, 10, 1), (31, 60, 8, 15, 1), (101, 125, 21, 28, -1))


class MissingValueSettings(Settings):
    genes: int = Field(300, ge=2)
    """The number of rows."""
    missing: float = Field(0, ge=0, lt=1)
    """The probability that a value is missing."""


class Blocks(MissingValueSettings):
    samples: int = Field(24, ge=2)
    """The number of columns."""
    form: Literal["gene", "sample", "sum", "block"] = "block"
    """The cluster effects, as in the algorithm `two_way`."""
    gene_clusters: int = Field(5, ge=1)
    """The number of gene clusters, which have equal sizes."""
    sample_clusters: int = Field(3, ge=1)
    """The number of sample clusters, which have equal sizes."""
    tau: float = Field(1, ge=0, le=1e6)
    """The standard deviation of the cluster effects."""


class Planted(MissingValueSettings):
    genes: int = Field(300, ge=30)
    """The number of rows."""
    samples: int = Field(40, ge=10)
    """The number of columns."""
    height: float = Field(3, ge=0, le=1e6)
    """The absolute mean of each layer. Its gene and sample effects have a standard deviation of a
    tenth of this."""


class Conditions(MissingValueSettings):
    replicates: int = Field(3, ge=1)
    """The number of replicates per condition."""
    changed: float = Field(0.1, ge=0, le=1)
    """The probability that a gene has an effect."""
    tau: float = Field(2, ge=0, le=1e6)
    """The standard deviation of those effects."""
    noise: float = Field(0.3, ge=0, le=1e6)
    """The square root of the mean noise variance. Each gene's variance is inverse gamma, of shape
    4."""


def _build_dataset(
    gene_ids: list[str],
    values: Floats,
    missing_rate: float,
    rng: np.random.Generator,
    **tables: pd.DataFrame,
) -> Dataset:
    values = values + rng.normal(size=(len(values), 1))
    values[rng.random(values.shape) < missing_rate] = np.nan
    samples = (f"s{j + 1}" for j in range(values.shape[1]))
    return Dataset.of(values, gene_ids, samples, copy=False, order="C", **tables)


def _draw_background(shape: tuple[int, int], rng: np.random.Generator) -> Floats:
    return rng.normal(size=shape) + rng.normal(size=shape[1])


def simulate_blocks(settings: Blocks, rng: np.random.Generator) -> tuple[Dataset, list[int]]:
    shape, form = (settings.genes, settings.samples), settings.form
    gene_ids = create_gene_ids(*shape)
    gene_cluster_count = 1 if form == "sample" else min(settings.gene_clusters, shape[0])
    sample_cluster_count = 1 if form == "gene" else min(settings.sample_clusters, shape[1])
    gene_labels, sample_labels = (
        np.arange(shape[0]) * gene_cluster_count // shape[0],
        np.arange(shape[1]) * sample_cluster_count // shape[1],
    )
    values = _draw_background(shape, rng)
    if form in ("gene", "sum"):
        values += rng.normal(0, settings.tau, (gene_cluster_count, shape[1]))[gene_labels]
    if form in ("sample", "sum"):
        values += rng.normal(0, settings.tau, (shape[0], sample_cluster_count))[:, sample_labels]
    if form == "block":
        values += rng.normal(0, settings.tau, (gene_cluster_count, sample_cluster_count))[
            np.ix_(gene_labels, sample_labels)
        ]
    classes = (sample_labels + 1).astype(str).astype(object)
    data = _build_dataset(
        gene_ids, values, settings.missing, rng, sheet=pd.DataFrame({"class": classes})
    )
    return replace(data, columns=data.columns.with_fields({"class": classes})), list(
        gene_labels + 1
    )


def simulate_layers(settings: Planted, rng: np.random.Generator) -> tuple[Dataset, list[str]]:
    shape = settings.genes, settings.samples
    gene_ids, values = create_gene_ids(*shape), _draw_background(shape, rng)
    truth = [pd.DataFrame(index=range(size)) for size in shape]
    for number, (*bounds, sign) in enumerate(_PLANTED_LAYERS, 1):
        spans = [
            slice((first - 1) * size // reference_size, last * size // reference_size)
            for first, last, size, reference_size in zip(
                bounds[::2], bounds[1::2], shape, (300, 40), strict=True
            )
        ]
        effects = (rng.normal(0, 0.1, span.stop - span.start) for span in spans)
        values[tuple(spans)] += settings.height * (sign + np.add.outer(*effects))
        for table, span in zip(truth, spans, strict=True):
            table[f"layer_{number}"] = table.index.isin(table.index[span]) * int(
                settings.height > 0
            )
    classes = ["+".join(map(str, np.flatnonzero(row) + 1)) or "none" for row in truth[0].to_numpy()]
    data = _build_dataset(
        gene_ids, values, settings.missing, rng, annotations=truth[0], sheet=truth[1]
    )
    return data, classes


def simulate_conditions(
    settings: Conditions, rng: np.random.Generator
) -> tuple[Dataset, list[str]]:
    gene_count, is_treated = (
        settings.genes,
        np.arange(2 * settings.replicates) >= settings.replicates,
    )
    gene_ids = create_gene_ids(gene_count, len(is_treated))
    effects = rng.normal(0, settings.tau, gene_count) * (rng.random(gene_count) < settings.changed)
    sds = settings.noise * np.sqrt(3 / rng.gamma(4, size=(gene_count, 1)))
    values = np.outer(effects, is_treated) + sds * rng.normal(size=(gene_count, len(is_treated)))
    sheet = pd.DataFrame({"condition": np.where(is_treated, "treated", "control").astype(object)})
    truth = pd.DataFrame({"effect": effects})
    data = _build_dataset(gene_ids, values, settings.missing, rng, annotations=truth, sheet=sheet)
    return data, [("down", "same", "up")[int(sign) + 1] for sign in np.sign(effects)]


PLUGINS = [
    Simulation(
        "two_way", simulate_blocks, Blocks, summary="Clusters of genes, of samples or of both."
    ),
    Simulation(
        "planted_layers", simulate_layers, Planted, summary="Three plaid layers; two overlap."
    ),
    Simulation(
        "two_conditions",
        simulate_conditions,
        Conditions,
        summary="Replicates of control and treated.",
    ),
]
