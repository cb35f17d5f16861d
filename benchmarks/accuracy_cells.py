"""Clusters labeled single cells by `gk.auto`, with no settings.

python benchmarks/accuracy_cells.py                  # the simulated designs
python benchmarks/accuracy_cells.py DIRECTORY/*.h5ad # files with the classes in obs["label"]
"""

import argparse
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import anndata
import numpy as np
import pandas as pd

import genekin as gk
from genekin_plugins.simulations.single_cells import SingleCells, simulate_cells

# The settings of the simulation `single_cells` that each design starts from.
BASE_SETTINGS = {
    "genes": 2000,
    "k": 3,
    "changed": 0.1,
    "lineages": False,
    "program_sd": 0,
    "batch_sd": 0,
}
DESIGNS = {
    "one type": {"cells": 3000, "k": 1, "depth_sd": 0.8},
    "one type at two depths": {"cells": 2000, "k": 1, "depth_sd": 0.2, "deep_factor": 6},
    "three types at varying depth": {"cells": 3000, "depth_sd": 0.9},
    "weak types": {"cells": 3000, "genes": 4000, "k": 8, "fold_change": 2, "changed": 0.08},
    "lineages": {"cells": 4000, "genes": 4000, "k": 12, "changed": 0.05, "lineages": True},
    "thirty types": {"cells": 6000, "genes": 4000, "k": 30},
    "shallow": {
        "cells": 4000,
        "genes": 4000,
        "k": 8,
        "depth": 200,
        "fold_change": 5,
        "changed": 0.15,
    },
    "full-length": {"cells": 600, "genes": 8000, "k": 6, "depth": 300_000, "dispersion": 4},
    "cell cycle": {"cells": 3000, "genes": 4000, "k": 5, "depth": 4000, "program_sd": 0.8},
    "batch": {"cells": 3000, "genes": 4000, "k": 6, "batch_sd": 0.5},
}


def simulate_adata(design: dict[str, Any], seed: int) -> anndata.AnnData:
    """Return the counts with their `label` and, if it has an effect, their `batch`."""
    settings = SingleCells(**BASE_SETTINGS | design)
    data, types = simulate_cells(settings, np.random.default_rng(seed))
    cells = data.samples.assign(label=types).rename_axis(None)
    return anndata.AnnData(data.sparse.to_csr().astype(np.float32), cells)


def list_data_sets(paths: list[Path], seed: int) -> Iterator[tuple[str, anndata.AnnData]]:
    for path in paths:
        yield path.stem, anndata.read_h5ad(path)
    if not paths:
        yield from ((name, simulate_adata(design, seed)) for name, design in DESIGNS.items())


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("paths", nargs="*", type=Path, metavar="H5AD")
    parser.add_argument("--seed", type=int, default=1, help="of the simulations and of auto")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", gk.GenekinWarning)
    records = {}
    for name, adata in list_data_sets(arguments.paths, arguments.seed):
        result, classes = gk.auto(adata, seed=arguments.seed), adata.obs["label"].to_numpy()
        records[name] = {
            "classes": len(set(classes)),
            "structure": result.verdict.structure,
            "k": result.k,
            "levels": list(result.verdict.levels),
            "excluded": int((~result.used).sum()),
            "adjusted_rand": gk.score(result.labels, classes)["adjusted_rand"],
        }
    table = pd.DataFrame.from_dict(records, orient="index")
    print(f"{table.round(3).to_string()}\nMean: {table['adjusted_rand'].mean():.3f}")


if __name__ == "__main__":
    main()
