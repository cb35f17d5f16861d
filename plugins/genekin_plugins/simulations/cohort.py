"""Simulate the RNA-seq counts of a cohort with subtypes, two batches and clinical traits."""

import numpy as np
import pandas as pd
from pydantic import Field

from genekin.plugin import Dataset, IntArray, Settings, Simulation
from genekin_plugins.simulations import counts
from genekin_plugins.simulations.shape import create_gene_ids

_BATCH_GENE_FRACTION = 0.3
_PROGRAM_COUNT, _PROGRAM_GENE_FRACTION = 3, 0.1


class Cohort(Settings):
    genes: int = Field(10_000, ge=2)
    """The number of rows."""
    samples: int = Field(150, ge=4)
    """The number of patients."""
    k: int = Field(4, ge=1, le=1000)
    """The number of subtypes. Their expected sizes fall as 1 / rank. With 1, there are none."""
    changed: float = Field(0.05, ge=0, le=1)
    """The fraction of the genes that each subtype changes."""
    fold_change: float = Field(2.5, ge=1, le=10)
    """One SD of the changes, which are normal in logs."""
    program_sd: float = Field(0.3, ge=0, le=1)
    """The SD of the natural-log loadings of three continuous programs, such as proliferation."""
    dispersion: float = Field(0.2, ge=1e-6, le=10)
    """The median dispersion of the negative binomial."""
    depth_sd: float = Field(0.35, ge=0, le=2)
    """The SD of the natural log of a sample's depth."""
    batch_sd: float = Field(0.4, ge=0, le=3)
    """The SD of a batch's effect on the natural log of the 30% of genes that it affects."""


def _draw_traits(subtypes: IntArray, rng: np.random.Generator) -> pd.DataFrame:
    """Return `age`, lower in subtype 2; `relapse`, more frequent in subtype 3; and two others."""
    sample_count = len(subtypes)
    has_relapse = rng.random(sample_count) < np.where(subtypes == 2, 0.7, 0.2)
    return pd.DataFrame(
        {
            "age": rng.normal(np.where(subtypes == 1, 52, 64), 9).round().astype(int),
            "sex": rng.choice(["female", "male"], sample_count),
            "bmi": rng.normal(26, 4, sample_count).round(1),
            "relapse": np.where(has_relapse, "yes", "no"),
        }
    )


def simulate_cohort(settings: Cohort, rng: np.random.Generator) -> tuple[Dataset, list[str]]:
    gene_count, sample_count, k = settings.genes, settings.samples, settings.k
    gene_ids = create_gene_ids(gene_count, max(sample_count, k))
    weights = 1 / np.arange(1, k + 1)
    subtypes = rng.choice(k, sample_count, p=weights / weights.sum())
    batches = rng.integers(2, size=sample_count)
    effects = counts.draw_effects(
        (gene_count, k), settings.changed, np.log(settings.fold_change), rng
    )
    loadings = counts.draw_effects(
        (gene_count, _PROGRAM_COUNT), _PROGRAM_GENE_FRACTION, settings.program_sd, rng
    )
    batch_effects = counts.draw_effects(
        (gene_count, 2), _BATCH_GENE_FRACTION, settings.batch_sd, rng
    )
    # A subtype's effect scales with the fraction of tumor cells in the sample.
    logs = effects[:, subtypes] * rng.uniform(0.6, 1, sample_count) + batch_effects[:, batches]
    logs += loadings @ rng.normal(size=(_PROGRAM_COUNT, sample_count))
    log2_means = counts.draw_baselines(gene_count, rng)[0][:, None] + logs / np.log(2)
    names = [f"subtype_{index + 1}" for index in range(k)]
    marker_masks = {f"up_in_{name}": effects[:, i] > 0 for i, name in enumerate(names)}
    data = Dataset.of(
        counts.draw_bulk_counts(log2_means, settings.dispersion, settings.depth_sd, rng),
        gene_ids,
        (f"patient{index + 1}" for index in range(sample_count)),
        annotations=counts.draw_gene_sets(marker_masks, gene_count, rng),
        sheet=_draw_traits(subtypes, rng).assign(batch=[f"run{batch + 1}" for batch in batches]),
    )
    return data, [names[subtype] for subtype in subtypes]


PLUGIN = Simulation(
    "cohort",
    simulate_cohort,
    Cohort,
    axis="samples",
    summary="RNA-seq counts of patients in subtypes, with batches, clinical traits and gene sets.",
)
