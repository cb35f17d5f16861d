"""The benchmark rows of the steps for single cells, beside scanpy and scranpy."""

import os
from pathlib import Path
from typing import Any

import numpy as np

import genekin as gk
from comparisons import ROWS, Row, build_value_comparison

CELLS = Path(__file__).resolve().parents[2] / "shared/data/cells/retina27k.h5ad"
GENE_COUNT, COMPONENT_COUNT = 2000, 25
STEPS = [
    {"filter_samples": {"min_detected": 100}},
    {"filter": {"min_level": 1, "min_samples": 3}},
    "counts",
    {"filter": {"top_overdispersed": GENE_COUNT}},
    {"pca": {"components": COMPONENT_COUNT}},
]


def read_counts() -> Any:
    """Return the counts as a CSR matrix of cells x genes."""
    import anndata

    return anndata.read_h5ad(CELLS).X.astype(np.float32)


def read_variable_genes() -> Any:
    """Return the normalized logs of the variable genes, as a CSR matrix of cells x genes."""
    from scipy import sparse

    return sparse.csr_matrix(gk.preprocess(read_counts().T, *STEPS[:-1]).sparse.to_csr())


def run_scranpy_pca(logs: Any) -> Any:
    import scranpy

    result = scranpy.run_pca(logs.T, number=COMPONENT_COUNT, num_threads=os.cpu_count())
    return result["variance_explained"]


def run_scanpy_pca(logs: Any) -> Any:
    import scanpy

    return scanpy.pp.pca(logs.astype(np.float32), COMPONENT_COUNT, return_info=True)[3]


def run_scranpy_steps(counts: Any) -> Any:
    import scranpy

    options = {"num_threads": os.cpu_count()}
    totals = scranpy.compute_rna_qc_metrics(counts.T, {}, **options)["sum"]
    logs = scranpy.normalize_counts(counts.T, totals / np.median(totals))
    residuals = scranpy.model_gene_variances(logs, **options)["statistics"]["residual"]
    genes = scranpy.choose_highly_variable_genes(residuals, top=GENE_COUNT)
    return scranpy.run_pca(logs[genes, :], number=COMPONENT_COUNT, **options)


def run_scanpy_steps(counts: Any) -> Any:
    import scanpy

    cells = scanpy.AnnData(counts.copy())
    scanpy.pp.filter_cells(cells, min_genes=100)
    scanpy.pp.filter_genes(cells, min_cells=3)
    scanpy.pp.normalize_total(cells)
    scanpy.pp.log1p(cells, base=2)
    scanpy.pp.highly_variable_genes(cells, n_top_genes=GENE_COUNT)
    scanpy.pp.pca(cells, COMPONENT_COUNT)
    return cells


if CELLS.exists():
    ROWS["pca, 27,499 cells x 2,000 genes"] = Row(
        read_variable_genes,
        lambda logs: gk.preprocess(logs.T, STEPS[-1]).components.variances,
        {"scranpy": run_scranpy_pca, "scanpy": run_scanpy_pca},
        summarize=lambda variances: np.log(np.asarray(variances, float)),
        compare=build_value_comparison(1e-3),
    )
    ROWS["counts to pca, 27,499 cells"] = Row(
        read_counts,
        lambda counts: gk.preprocess(counts.T, *STEPS).components.variances,
        {"scranpy": run_scranpy_steps, "scanpy": run_scanpy_steps},
        summarize=lambda _: None,
        compare=lambda *_: (True, "not compared, since the variable genes differ"),
    )
