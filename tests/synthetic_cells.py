"""Simulates counts of single cells with known types."""

import gzip
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from scipy.io import mmwrite

MARKER_COUNT = 30
CELL_STEPS = [
    {"filter": {"min_level": 1, "min_samples": 3}},
    "counts",
    {"filter": {"top_overdispersed": 200}},
    {"pca": {"components": 10}},
]


def simulate_cell_counts(cell_count=300, gene_count=600):
    """Return counts of genes x cells, and three cell types. The first genes are their markers."""
    rng = np.random.default_rng(0)
    cell_types = np.arange(cell_count) % 3
    rates = rng.lognormal(-2.5, 1.6, (gene_count, 1)).repeat(cell_count, axis=1)
    is_marker = np.arange(MARKER_COUNT)[:, None] % 3 == cell_types
    rates[:MARKER_COUNT] = np.where(is_marker, 2, 0.02)
    return rng.poisson(rates * rng.lognormal(0, 0.3, cell_count)), cell_types


def write_10x_files(prefix, counts):
    """Write Cell Ranger's three gzipped files, whose paths start with `prefix`."""
    Path(f"{prefix}matrix.mtx.gz").parent.mkdir(parents=True, exist_ok=True)
    with gzip.open(f"{prefix}matrix.mtx.gz", "wb") as file:
        mmwrite(file, sparse.coo_array(counts))
    features = (f"ENSG{index}\tgene{index}\tGene Expression\n" for index in range(len(counts)))
    barcodes = (f"cell{index}-1\n" for index in range(counts.shape[1]))
    for name, lines in ("features", features), ("barcodes", barcodes):
        Path(f"{prefix}{name}.tsv.gz").write_bytes(gzip.compress("".join(lines).encode()))


def write_cell_inputs(directory):
    """Write the files of cells that the examples of the docs read."""
    anndata, counts = pytest.importorskip("anndata"), simulate_cell_counts()[0]
    anndata.AnnData(sparse.csr_matrix(counts.T)).write_h5ad(directory / "cells.h5ad")
    write_10x_files(f"{directory}/sample1/outs/filtered_feature_bc_matrix/", counts)
    for index, batch_counts in enumerate(np.hsplit(counts, 2), 1):
        write_10x_files(f"{directory}/GSE1234_RAW/GSM{index}_", batch_counts)
    (directory / "sheet.tsv").write_text("sample\tcondition\nGSM1\tcontrol\nGSM2\ttreated\n")


def draw_types(sizes, dimension=20, separation=10, seed=0):
    rng, classes = np.random.default_rng(seed), np.repeat(range(len(sizes)), sizes)
    centres = rng.normal(size=(len(sizes), dimension)) * separation / (2 * dimension) ** 0.5
    return centres[classes] + rng.normal(size=(len(classes), dimension)), classes
