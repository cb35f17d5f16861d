"""Simulate the sparse gamma-Poisson counts of single cells, with known types."""

import numpy as np
import pandas as pd
from pydantic import Field

from genekin.plugin import Dataset, Settings, Simulation
from genekin_plugins.simulations.counts import draw_effects, draw_gene_sets
from genekin_plugins.simulations.shape import create_gene_ids

_BLOCK_SIZE = 2000
_LINEAGE_COUNT = _PROGRAM_COUNT = 3


class SingleCells(Settings):
    genes: int = Field(4000, ge=2)
    """The number of rows."""
    cells: int = Field(4000, ge=2)
    """The number of columns."""
    k: int = Field(8, ge=1, le=1000)
    """The number of cell types. Their proportions are random."""
    changed: float = Field(0.06, ge=0, le=1)
    """The fraction of the genes that each type changes."""
    fold_change: float = Field(3, ge=1, le=10)
    """One SD of the changes, which are normal in logs."""
    lineages: bool = True
    """Whether the types fall into three lineages, which change four times as many genes."""
    program_sd: float = Field(0.4, ge=0, le=3)
    """The SD of the natural-log loadings of three continuous programs, such as the cell cycle."""
    dispersion: float = Field(0.1, ge=0, le=10)
    """The dispersion of the negative binomial. With 0, the counts are Poisson."""
    depth: float = Field(2000, gt=0, le=1e7)
    """The median of a cell's total count."""
    depth_sd: float = Field(0.5, ge=0, le=2)
    """The SD of the natural log of a cell's depth."""
    deep_factor: float = Field(1, ge=1, le=100)
    """The depth of a random half of the cells is multiplied by this."""
    batch_sd: float = Field(0.4, ge=0, le=3)
    """The SD of the second batch's effect on a gene's natural log. With 0, there is no batch."""


def simulate_cells(settings: SingleCells, rng: np.random.Generator) -> tuple[Dataset, list[str]]:
    from scipy import sparse

    gene_count, cell_count, k = settings.genes, settings.cells, settings.k
    gene_ids = create_gene_ids(gene_count, max(cell_count, k))
    effect_sd, baselines = np.log(settings.fold_change), rng.normal(0, 1.6, gene_count)
    type_effects = draw_effects((k, gene_count), settings.changed, effect_sd, rng)
    logs = baselines + type_effects
    if settings.lineages:
        effects = draw_effects((_LINEAGE_COUNT, gene_count), 4 * settings.changed, effect_sd, rng)
        logs += effects[np.arange(k) % _LINEAGE_COUNT]
    loadings = draw_effects((_PROGRAM_COUNT, gene_count), 0.03, settings.program_sd, rng)
    batch_effect = rng.normal(0, settings.batch_sd, gene_count)
    types = rng.choice(k, cell_count, p=rng.dirichlet([4] * k))
    # The batches have different proportions of the types, and the first type is in only one.
    second_batch_fractions = np.linspace(0, 0.8, k) if k > 1 else np.array([0.5])
    batches = (rng.random(cell_count) < second_batch_fractions[types]).astype(int)
    depths = settings.depth * rng.lognormal(0, settings.depth_sd, cell_count)
    depths[rng.random(cell_count) < 0.5] *= settings.deep_factor
    blocks = []
    for start in range(0, cell_count, _BLOCK_SIZE):
        rows = slice(start, start + _BLOCK_SIZE)
        activities = rng.normal(size=(len(types[rows]), _PROGRAM_COUNT))
        rates = np.exp(
            logs[types[rows]] + activities @ loadings + batches[rows, None] * batch_effect
        )
        rates *= depths[rows, None] / rates.sum(axis=1, keepdims=True)
        if settings.dispersion:
            rates *= rng.gamma(1 / settings.dispersion, settings.dispersion, rates.shape)
        blocks.append(sparse.csr_array(rng.poisson(rates).astype(np.float32)))
    names = [f"type_{index + 1}" for index in range(k)]
    marker_masks = {f"up_in_{name}": type_effects[i] > 0 for i, name in enumerate(names)}
    sample_sheet = pd.DataFrame({"batch": [f"run{batch + 1}" for batch in batches]})
    data = Dataset.of(
        sparse.vstack(blocks, "csr").T,
        gene_ids,
        (f"cell{index + 1}" for index in range(cell_count)),
        annotations=draw_gene_sets(marker_masks, gene_count, rng),
        sheet=sample_sheet if settings.batch_sd else None,
    )
    return data, [names[cell_type] for cell_type in types]


PLUGIN = Simulation(
    "single_cells",
    simulate_cells,
    SingleCells,
    axis="samples",
    summary="Sparse counts of single cells in types and lineages, with two batches and gene sets.",
)
