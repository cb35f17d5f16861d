"""Adds the rows of run.py for gene modules, on the Gasch compendium if it is available."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import genekin as gk
import inputs
import peers
from comparisons import ROWS, Agreement, Row
from genekin import kernel
from genekin.runtime.arrays import Floats

GASCH_PATH = Path(__file__).resolve().parents[2] / "shared/data/gasch2000/gasch2000.tsv.gz"


def read_imputed_gasch() -> Floats:
    """Return the genes with at least half of their values, imputed so that R uses its BLAS."""
    values = gk.read(GASCH_PATH).values
    values = values[np.isnan(values).mean(axis=1) <= 0.5]
    return kernel.impute_knn(
        values, np.flatnonzero(np.isnan(values).any(axis=1)), 10, weighted=False
    )


def compare_modules(labels: Any, peer_labels: Any) -> Agreement:
    """Compare the modules, with the unassigned genes as one more."""
    score = kernel.compute_pair_scores(labels[0], peer_labels[0].astype(int))["adjusted_rand"]
    return score >= 0.95, f"ARI {score:.3f}"


def compare_components(actual: Any, expected: Any) -> Agreement:
    """Compare the fraction of the layers that lie in the tail of one of the peer's sources."""
    is_in_tail = np.abs(np.hstack(expected[0])) > 2
    fraction = np.mean([is_in_tail[rows].mean(axis=0).max() >= 0.8 for rows in actual[0]])
    return bool(fraction >= 0.9), f"{fraction:.0%} of the layers agree"


has_gasch = GASCH_PATH.exists()
ROWS[f"wgcna, signed at power 12, {'Gasch' if has_gasch else '6,137 x 173'}"] = Row(
    read_imputed_gasch if has_gasch else partial(inputs.simulate_modules, 6_137, 173),
    lambda x: gk.cluster(x, "wgcna", power=12).labels,
    {"blockwiseModules": peers.run_blockwise_modules},
    10,
    compare=compare_modules,
)
if has_gasch:
    ROWS["ica, 50 components, 20 restarts, Gasch"] = Row(
        lambda: gk.read(GASCH_PATH).values,
        lambda x: [layer.rows for layer in gk.cluster(x, "ica", components=50).layers],
        {"scikit-learn": partial(peers.run_fastica, restart_count=20)},
        compare=compare_components,
        repeats=1,
    )
