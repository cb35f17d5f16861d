"""python tests/freeze_format.py [DIRECTORY]: archives results of the current format for the tests.

Run it once, when a format is released. It reruns the inputs of format 1, one of them with gene
symbols and formula-like ids, and adds a result of sparse counts.
"""

import contextlib
import sys
import tarfile
import tempfile
from pathlib import Path

import anndata
import pandas as pd
from scipy import sparse

import genekin as gk
from genekin.storage.result_directory import FORMAT
from synthetic_cells import CELL_STEPS, simulate_cell_counts

ARCHIVES = Path(__file__).parent / "result_directories"


def write_results():
    with tarfile.open(ARCHIVES / "format-1.tar.xz") as archive:
        inputs = [member for member in archive if member.name.startswith("./inputs/")]
        archive.extractall(members=inputs, filter="data")
    counts = pd.read_csv("inputs/counts.tsv", sep="\t")
    counts.insert(1, "symbol", counts["gene"].str.replace("g", "ABC"))
    counts.loc[:2, "gene"] = ["=1+1", "+Dox", "-x(2)"]
    counts.to_csv("inputs/symbols.tsv", sep="\t", index=False)
    gk.auto(
        "inputs/counts.tsv", samples="inputs/times.tsv", gene_sets="inputs/sets.gmt", out="verdict"
    )
    # The first and last times, so that the samples of a condition are true replicates.
    columns = ["s0..s1", "s8..s11"]
    gk.auto(
        "inputs/symbols.tsv", samples="inputs/conditions.tsv", columns=columns, out="two_conditions"
    )
    gk.run("inputs/mixed.yaml", "derived")
    counts = sparse.csr_matrix(simulate_cell_counts(90, 300)[0].T, dtype="f4")
    anndata.AnnData(counts).write_h5ad("inputs/cells.h5ad")
    analyses = {"types": {"algorithm": "kmeans", "k": 3}}
    config = {"data": "inputs/cells.h5ad", "preprocess": CELL_STEPS, "cluster": analyses}
    gk.run(config | {"report": False}, "cells")


def main():
    path = Path(*sys.argv[1:2] or [ARCHIVES], f"format-{FORMAT}.tar.xz").resolve()
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        write_results()
        with tarfile.open(path, "x:xz") as archive:
            archive.add(".", filter=lambda member: None if ".genekin" in member.name else member)


if __name__ == "__main__":
    main()
