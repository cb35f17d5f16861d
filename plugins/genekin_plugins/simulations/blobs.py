"""Simulate clusters around random centers, in several layouts."""

from typing import Literal

import numpy as np
from pydantic import Field

from genekin import kernel
from genekin.plugin import Dataset, Settings, Simulation
from genekin_plugins.simulations.shape import create_gene_ids


class Blobs(Settings):
    genes: int = Field(600, ge=2)
    """The number of rows."""
    samples: int = Field(20, ge=2)
    """The number of columns."""
    k: int = Field(5, ge=2, le=1000)
    """The number of centers. Their values are standard normal."""
    separation: float = Field(8, ge=1e-6, le=1e6)
    """The mean distance from a center to the nearest other, in standard deviations of the noise."""
    layout: Literal["even", "unequal", "nested", "elongated", "heavy_tailed", "uneven"] = "even"
    """`unequal`: sizes are proportional to 1 / rank. `nested`: two distant groups of clusters.
    `elongated`: each cluster has three times the standard deviation in one direction.
    `heavy_tailed`: the noise is t with 5 degrees of freedom. `uneven`: each row's standard
    deviation is scaled by 1/4 to 2."""
    flat: float = Field(0, ge=0, lt=1)
    """The fraction of rows that are pure noise. They have no class."""


def simulate(settings: Blobs, rng: np.random.Generator) -> tuple[Dataset, list[str]]:
    k, layout, shape = settings.k, settings.layout, (settings.genes, settings.samples)
    gene_ids, centres = create_gene_ids(*shape), rng.normal(size=(k, shape[1]))
    if layout == "nested":
        centres = 0.35 * centres + rng.normal(size=(2, shape[1]))[np.arange(k) % 2]
    nearest_indices = kernel.Distances.between(centres, "euclidean").find_neighbours(1)[:, 0]
    sd = np.linalg.norm(centres - centres[nearest_indices], axis=1).mean() / settings.separation
    proportions = 1 / np.arange(1, k + 1) if layout == "unequal" else np.ones(k)
    boundaries = np.cumsum(proportions) / proportions.sum() * (1 - settings.flat)
    classes = np.searchsorted(boundaries, (np.arange(shape[0]) + 0.5) / shape[0])
    noise = (
        rng.standard_t(5, shape) * 0.6**0.5 if layout == "heavy_tailed" else rng.normal(size=shape)
    )
    if layout == "uneven":
        noise *= 2 ** rng.uniform(-2, 1, (shape[0], 1))
    if layout == "elongated":
        directions = kernel.normalize_rows(rng.normal(size=(k + 1, shape[1])), centre=False)[
            classes
        ]
        noise += 2 * directions * (noise * directions).sum(axis=1, keepdims=True)
    values = np.vstack([centres, np.zeros(shape[1])])[classes] + sd * noise
    data = Dataset.of(values, gene_ids, (f"s{j + 1}" for j in range(shape[1])))
    return data, [str(c + 1) if c < k else "" for c in classes]


PLUGIN = Simulation("blobs", simulate, Blobs, summary="Clusters around random centers.")
