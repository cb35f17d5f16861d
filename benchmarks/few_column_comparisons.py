"""Adds the rows of run.py for trees of many rows and few columns."""

from functools import partial

import numpy as np

import genekin as gk
from comparisons import add_row
from genekin.runtime.arrays import Floats


def compute_single_heights(x: Floats) -> Floats:
    import quitefastmst

    return np.asarray(quitefastmst.mst_euclid(x)[0])


def build_tree_of_tenth(x: Floats, method: str, metric: str) -> Floats:
    return gk.linkage(x[::10], method, metric)


for column_count in 3, 6:
    add_row(
        "single linkage of few columns",
        (100_000, column_count),
        lambda x: gk.linkage(x, "single")[:, 2],
        {"quitefastmst": compute_single_heights},
        1.5,
    )
for method, metric in ("ward", "euclidean"), ("average", "pearson"):
    for column_count in 3, 8:
        add_row(
            f"{method} linkage of few columns",
            (100_000, column_count),
            partial(gk.linkage, method=method, metric=metric),
            {"a tenth of the rows": partial(build_tree_of_tenth, method=method, metric=metric)},
            1 / 15,
            summarize=len,
            compare=lambda *_: (True, "not compared"),
        )
