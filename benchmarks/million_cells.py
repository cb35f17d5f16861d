"""Simulates a large h5ad file of cells, and times `genekin auto` on it, with its report.

python benchmarks/million_cells.py DIRECTORY 100000 1000000

The file of a million cells has 6.4 GB. An existing file is reused.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
from scipy import sparse

import genekin as gk

GENE_COUNT = 20_000
_TYPE_COUNT, _LINEAGE_COUNT, _PROGRAM_COUNT = 20, 4, 8
# These reads fall on about 800 genes a cell.
_MEDIAN_READS, _MAX_READS = 1030, 2400
_TABLE_SIZE, _BLOCK_SIZE = 2**17, 2000


def build_gene_tables(rng: np.random.Generator) -> np.ndarray:
    """Return the quantiles of the gene distribution of each type, and then of each program."""

    def draw_effects(count: int, fraction: float, sd: float) -> np.ndarray:
        return (rng.random((count, GENE_COUNT)) < fraction) * rng.normal(0, sd, (count, GENE_COUNT))

    lineages = draw_effects(_LINEAGE_COUNT, 0.2, 1.2)[np.arange(_TYPE_COUNT) % _LINEAGE_COUNT]
    effects = [
        lineages + draw_effects(_TYPE_COUNT, 0.1, 1.2),
        draw_effects(_PROGRAM_COUNT, 0.05, 2),
    ]
    totals = np.exp(rng.normal(0, 1.6, GENE_COUNT) + np.vstack(effects)).cumsum(axis=1)
    quantiles = (np.arange(_TABLE_SIZE) + 0.5) / _TABLE_SIZE
    return np.array([row.searchsorted(quantiles * row[-1]) for row in totals], np.uint16)


def simulate_large_cells(cell_count: int) -> anndata.AnnData:
    """Draw each read's gene. A varying fraction of a cell's reads is from two shared programs."""
    rng = np.random.default_rng(0)
    tables, positions = build_gene_tables(rng).ravel(), np.arange(_MAX_READS)
    types = rng.choice(_TYPE_COUNT, cell_count, p=rng.dirichlet([2] * _TYPE_COUNT))
    blocks = []
    for block_types in np.array_split(types, max(cell_count // _BLOCK_SIZE, 1)):
        shape = (len(block_types), 1)
        depths = _MEDIAN_READS * rng.lognormal(0, 0.35, shape)
        sources = block_types[:, None].astype(np.int32)
        for fraction in np.sort(rng.uniform(0, 0.15, (2, *shape)), axis=0)[::-1]:
            programs = _TYPE_COUNT + rng.integers(_PROGRAM_COUNT, size=shape, dtype=np.int32)
            sources = np.where(positions < fraction * depths, programs, sources)
        draws = rng.integers(_TABLE_SIZE, size=sources.shape, dtype=np.int32)
        genes = np.where(positions < depths, tables[sources * _TABLE_SIZE + draws], GENE_COUNT)
        genes = np.sort(genes, axis=1)
        is_read = genes < GENE_COUNT
        indptr = np.append(0, is_read.sum(axis=1).cumsum()).astype(np.int32)
        arrays = np.ones(indptr[-1], np.float32), genes[is_read].astype(np.int32), indptr
        blocks.append(sparse.csr_matrix(arrays, shape=(len(block_types), GENE_COUNT)))
        blocks[-1].sum_duplicates()
        blocks[-1] = blocks[-1].copy()
    cells = pd.DataFrame({"label": pd.Categorical(types.astype(str))}).rename(index="cell{}".format)
    genes = pd.DataFrame(index=[f"gene{index}" for index in range(GENE_COUNT)])
    return anndata.AnnData(sparse.vstack(blocks, "csr"), cells, genes)


def time_command(path: Path) -> str:
    output_directory = path.with_suffix("")
    command = [sys.executable, "-m", "genekin", "auto", path, "--out", output_directory]
    start = time.perf_counter()
    process = subprocess.Popen([*command, "--fresh", "--quiet"])
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status:
        sys.exit(f"genekin auto failed on {path}")
    result, adata = gk.load(output_directory)["auto"], anndata.read_h5ad(path, backed="r")
    score = gk.score(result.labels, adata.obs["label"].to_numpy())["adjusted_rand"]
    matrix_bytes = sum(array.nbytes for array in adata.file["X"].values())
    result_bytes = sum(file.stat().st_size for file in output_directory.rglob("*"))
    return (
        f"{adata.n_obs:,} cells: {seconds:.1f} s; peak {usage.ru_maxrss * 1024 / 1e9:.2f} GB for a "
        f"matrix of {matrix_bytes / 1e9:.2f} GB; result {result_bytes / 1e6:,.0f} MB; "
        f"k = {result.k}, adjusted Rand index {score:.3f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("directory", type=Path)
    parser.add_argument("cell_counts", nargs="+", type=int, metavar="CELLS")
    parser.add_argument("--write", action="store_true", help="only write the files")
    arguments = parser.parse_args()
    for cell_count in arguments.cell_counts:
        path = arguments.directory / f"cells_{cell_count}.h5ad"
        if arguments.write:
            simulate_large_cells(cell_count).write_h5ad(path)
            continue
        if not path.exists():
            # In another process, since a child's peak memory starts at that of its parent.
            command = [sys.executable, __file__, arguments.directory, str(cell_count), "--write"]
            subprocess.run(command, check=True)
        print(time_command(path), flush=True)


if __name__ == "__main__":
    main()
