"""Clusters two batches of cells that share all, some or none of their types.

python benchmarks/accuracy_batches.py                  # simulated types
python benchmarks/accuracy_batches.py FILE.h5ad        # the classes in obs["label"]
python benchmarks/accuracy_batches.py FILE.h5ad:14200  # a real second batch starts at that cell

The oracle clusters the same design without a batch effect. A run is wrong if it merges two types
of different batches that the oracle separates, or splits a type by batch that the oracle does not.
The peer is scranpy's MNN correction, followed by the same clustering.
"""

import argparse
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import anndata
import numpy as np
import pandas as pd
from scipy import sparse

import genekin as gk
from accuracy_cells import simulate_adata
from genekin.plugin import Dataset, Floats, IntArray

MAX_OVERLAP_ERROR = 0.5
MIN_GROUP_SIZE, MAX_GROUP_SIZE = 60, 150
SIMULATION = {"cells": 4000, "k": 9, "changed": 0.05, "lineages": True}
# SDs of a gene's natural log: the batch's effect on all types, and the maximum on a single type.
SHARED_EFFECT_SD, MAX_SPECIFIC_EFFECT_SD = 0.3, 0.25
# Real batch effects have heavy tails, so the shared effect is t-distributed.
EFFECT_DEGREES_OF_FREEDOM = 5
STEPS = (
    {"filter": {"min_level": 1, "min_samples": 3}},
    {"counts": {"method": "depth"}},
    {"filter": {"top_overdispersed": 2000}},
    "pca",
)


class Design(NamedTuple):
    shared_type_count: int
    exclusive_type_count: int
    """The number of further types in each batch."""
    is_related: bool = False
    """Whether the second batch's exclusive types are the nearest to those of the first."""


DESIGNS = {
    "4 shared": Design(4, 0),
    "2 shared": Design(2, 0),
    "1 shared": Design(1, 0),
    "3 shared, 1 related": Design(3, 1, True),
    "2 shared, 2 related": Design(2, 2, True),
    "1 shared, 1 related": Design(1, 1, True),
    "1 shared, 3 other": Design(1, 3),
    "0 shared, 2 other": Design(0, 2),
    "0 shared, 1 other": Design(0, 1),
}


@dataclass(frozen=True)
class Experiment:
    data: Dataset
    """The principal components, with the role `batch`."""
    oracle_data: Dataset
    types: IntArray


class CellPool:
    """Labeled cells from which experiments are drawn."""

    def __init__(self, adata: anndata.AnnData, second_batch_start: int | None) -> None:
        self.counts = sparse.csr_array(adata.X)
        self.has_real_batches = second_batch_start is not None
        labels = adata.obs["label"].to_numpy()
        groups = (np.flatnonzero(labels == label) for label in np.unique(labels))
        # For each type, the cells that are available to each batch.
        halves = (
            (cells[::2], cells[1::2])
            if second_batch_start is None
            else np.split(cells, [np.searchsorted(cells, second_batch_start)])
            for cells in groups
        )
        self.cells = [pair for pair in halves if min(map(len, pair)) >= MIN_GROUP_SIZE]
        means = np.array([self.counts[first].mean(axis=0) for first, _ in self.cells])
        self.correlations = np.corrcoef(np.log1p(1e4 * means / means.sum(axis=1, keepdims=True)))

    def select_types(self, design: Design, rng: np.random.Generator) -> tuple[list[int], list[int]]:
        available, first, second = rng.permutation(len(self.cells)).tolist(), [], []
        for _ in range(design.exclusive_type_count):
            first.append(available.pop())
            similarities = self.correlations[first[-1], available]
            second.append(available.pop(similarities.argmax() if design.is_related else -1))
        shared = available[: design.shared_type_count]
        return shared + first, shared + second

    def draw_experiment(self, design: Design, rng: np.random.Generator) -> Experiment:
        gene_count = self.counts.shape[1]
        shared_effect = SHARED_EFFECT_SD * rng.standard_t(EFFECT_DEGREES_OF_FREEDOM, gene_count)
        specific_sd = rng.uniform(0, MAX_SPECIFIC_EFFECT_SD)
        blocks, oracle_blocks, keys = [], [], []
        for batch, types in enumerate(self.select_types(design, rng)):
            for cell_type in types:
                size = rng.integers(MIN_GROUP_SIZE, MAX_GROUP_SIZE)
                if self.has_real_batches:
                    # Both batches of the oracle are drawn from the first real batch.
                    oracle_cells = rng.permutation(self.cells[cell_type][0][batch::2])[:size]
                    size = len(oracle_cells)
                cells = rng.permutation(self.cells[cell_type][batch])[:size]
                keys += [(batch, cell_type)] * len(cells)
                if self.has_real_batches:
                    blocks.append(self.counts[cells])
                    oracle_blocks.append(self.counts[oracle_cells[: len(cells)]])
                    continue
                effect = (shared_effect + rng.normal(0, specific_sd, gene_count)) * (2 * batch - 1)
                # Each batch loses the counts of the genes that are higher in the other.
                blocks.append(thin_counts(self.counts[cells], np.exp(effect.clip(max=0)), rng))
                oracle_fractions = np.exp(-np.abs(shared_effect) / 2)
                oracle_blocks.append(thin_counts(self.counts[cells], oracle_fractions, rng))
        batches, types = np.transpose(keys)
        return Experiment(
            compute_components(blocks, batches), compute_components(oracle_blocks, batches), types
        )


def thin_counts(
    counts: sparse.csr_array, fractions: Floats, rng: np.random.Generator
) -> sparse.csr_array:
    """Return a binomial sample of `counts`, with one probability in `fractions` for each gene."""
    thinned = counts.copy()
    thinned.data[:] = rng.binomial(counts.data.astype(int), fractions[counts.indices])
    thinned.eliminate_zeros()
    return thinned


def compute_components(blocks: list[sparse.csr_array], batches: IntArray) -> Dataset:
    cells = pd.DataFrame({"batch": [f"run{batch}" for batch in batches]}).rename(index=str)
    return gk.preprocess(gk.read(anndata.AnnData(sparse.vstack(blocks, "csr"), cells)), *STEPS)


def compute_overlaps(data: Dataset, experiment: Experiment) -> pd.DataFrame:
    """Cluster `data`, and return first batch's types x second batch's types: their overlap.

    The overlap is 1 if two types have the same distribution over the clusters, and 0 if disjoint.
    """
    labels = gk.cluster(data, "communities", axis="samples").labels
    keys = [np.asarray(data.columns.get("batch")), experiment.types]
    fractions = pd.crosstab(keys, labels, normalize="index")
    first, second = fractions.loc["run0"], fractions.loc["run1"]
    overlaps = np.minimum(first.to_numpy()[:, None], second.to_numpy()).sum(axis=2)
    return pd.DataFrame(overlaps, first.index, second.index)


def classify_outcome(overlaps: pd.DataFrame, oracle_overlaps: pd.DataFrame) -> str:
    is_same_type = np.equal.outer(overlaps.index.to_numpy(), overlaps.columns.to_numpy())
    errors = (overlaps - oracle_overlaps).to_numpy()
    if (errors[~is_same_type] > MAX_OVERLAP_ERROR).any():
        return "merged"
    return "split" if (errors[is_same_type] < -MAX_OVERLAP_ERROR).any() else "correct"


def align_with_genekin(data: Dataset) -> Dataset:
    return gk.preprocess(data, "align_batches")


def align_with_peer(data: Dataset) -> Dataset:
    import scranpy

    corrected = scranpy.correct_mnn(data.values, list(data.columns.get("batch")))["corrected"]
    return data.with_values(np.ascontiguousarray(corrected), slope=lambda: 1)


def evaluate_methods(experiment: Experiment) -> Iterator[tuple[str, str]]:
    """Yield the name and the outcome of each method."""
    oracle_overlaps = compute_overlaps(experiment.oracle_data, experiment)
    for method, align in ("genekin", align_with_genekin), ("scranpy", align_with_peer):
        try:
            overlaps = compute_overlaps(align(experiment.data), experiment)
        except gk.InputError:
            yield method, "stopped"
        else:
            yield method, classify_outcome(overlaps, oracle_overlaps)


def draw_experiments(source: str, seeds: range) -> Iterator[tuple[str, Experiment]]:
    """Yield each design's name and an experiment, for each seed. An empty `source` is simulated."""
    path, _, start = source.partition(":")
    adata = anndata.read_h5ad(path) if path else simulate_adata(SIMULATION, seeds[0])
    pool = CellPool(adata, int(start) if start else None)
    for index, (name, design) in enumerate(DESIGNS.items()):
        for seed in seeds:
            yield name, pool.draw_experiment(design, np.random.default_rng([seed, index]))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sources", nargs="*", default=[""], metavar="H5AD[:INDEX]")
    parser.add_argument("--seed", type=int, default=100, help="of the first run")
    parser.add_argument("--runs", type=int, default=4, help="for each design and source")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", gk.GenekinWarning)
    seeds = range(arguments.seed, arguments.seed + arguments.runs)
    runs = pd.DataFrame(
        [
            (Path(source).stem or "simulated", design, method, outcome)
            for source in arguments.sources
            for design, experiment in draw_experiments(source, seeds)
            for method, outcome in evaluate_methods(experiment)
        ],
        columns=["source", "design", "method", "outcome"],
    )
    for key in "design", "source":
        table = pd.crosstab(runs[key], [runs["method"], runs["outcome"]])
        print(table.loc[runs[key].unique()].to_string())


if __name__ == "__main__":
    main()
