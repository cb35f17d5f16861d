"""Simulate co-expression modules among unrelated genes, with traits in the sample sheet."""

from typing import Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from genekin.plugin import Dataset, Settings, Simulation
from genekin_plugins.simulations.shape import create_gene_ids

_MAX_MEMBERSHIP = 0.95


class PlantedModules(Settings):
    genes: int = Field(2000, ge=2)
    """The number of rows."""
    samples: int = Field(100, ge=4)
    """The number of columns."""
    k: int = Field(5, ge=0, le=1000)
    """The number of modules. The largest has about twice the genes of the smallest."""
    unrelated: float = Field(0.7, ge=0, lt=1)
    """The fraction of genes in no module. They are pure noise, and have no class."""
    min_membership: float = Field(0.6, ge=0, le=_MAX_MEMBERSHIP)
    """The correlation of a module's last gene with the module's profile. Its first has 0.95."""
    inverted: float = Field(0, ge=0, le=1)
    """The probability that a module's gene correlates negatively with the profile."""
    missing: float = Field(0, ge=0, lt=1)
    """The probability that a value is missing."""

    @model_validator(mode="after")
    def _require_module_genes(self) -> Self:
        if self.genes * (1 - self.unrelated) < 2 * self.k:
            raise ValueError(
                f"genes = {self.genes} with unrelated = {self.unrelated} leaves fewer than 2 genes "
                f"for each of the k = {self.k} modules"
            )
        return self


def simulate_modules(
    settings: PlantedModules, rng: np.random.Generator
) -> tuple[Dataset, list[str]]:
    k, gene_count, sample_count = settings.k, settings.genes, settings.samples
    gene_ids = create_gene_ids(gene_count, sample_count)
    is_case = np.arange(sample_count) % 2 == 1
    profiles = rng.normal(size=(max(k, 2), sample_count))
    profiles[1] = 0.7 * np.where(is_case, 1, -1) + np.sqrt(1 - 0.7**2) * profiles[1]
    sheet = pd.DataFrame(
        {
            "weight": (70 + 7 * profiles[0] + 7 * rng.normal(size=sample_count)).round(2),
            "status": np.where(is_case, "case", "control"),
            "age": rng.uniform(20, 80, sample_count).round(1),
        }
    )
    proportions = np.linspace(2, 1, k)
    ends = np.cumsum(proportions / proportions.sum()) * gene_count * (1 - settings.unrelated)
    classes = np.searchsorted(ends, np.arange(gene_count) + 0.5)
    values, memberships = rng.normal(size=(gene_count, sample_count)), np.zeros(gene_count)
    for label in range(k):
        rows = np.flatnonzero(classes == label)
        memberships[rows] = np.linspace(_MAX_MEMBERSHIP, settings.min_membership, len(rows))
        memberships[rows] *= np.where(rng.random(len(rows)) < settings.inverted, -1, 1)
        loadings = memberships[rows, None]
        values[rows] = loadings * profiles[label] + np.sqrt(1 - loadings**2) * values[rows]
    values[rng.random(values.shape) < settings.missing] = np.nan
    data = Dataset.of(
        values,
        gene_ids,
        (f"s{index + 1}" for index in range(sample_count)),
        annotations=pd.DataFrame({"true_membership": memberships}),
        sheet=sheet,
    )
    return data, [str(label + 1) if label < k else "" for label in classes]


PLUGIN = Simulation(
    "planted_modules",
    simulate_modules,
    PlantedModules,
    summary="Co-expression modules among unrelated genes, with traits of the samples.",
)
