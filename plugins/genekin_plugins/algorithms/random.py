"""Assign random labels, as a baseline for other algorithms."""

import numpy as np
from pydantic import Field

from genekin.plugin import Algorithm, Fit, Matrix, Settings

# A score's variance over draws falls at least as 1 / rows, so large data need few of them.
_TARGET_LABEL_COUNT = 200_000


class Random(Settings):
    draws: int | None = Field(None, ge=1, le=10_000)
    """The number of labelings over which a refit's score is averaged; by default 100, and fewer
    above 2,000 rows."""


def fit(data: Matrix, settings: Random, k: int, rng: np.random.Generator) -> Fit:
    row_count = len(data.values)
    draw_count = settings.draws or min(100, -(-_TARGET_LABEL_COUNT // row_count))
    labels = rng.integers(k, size=(draw_count, row_count), dtype=np.int32)
    # k distinct rows get a cluster each, so that none is empty.
    seed_rows = rng.integers(row_count, size=(draw_count, k))
    for draw in np.flatnonzero((np.diff(np.sort(seed_rows), axis=1) == 0).any(axis=1)):
        seed_rows[draw] = rng.choice(row_count, k, replace=False)
    np.put_along_axis(labels, seed_rows, np.arange(k), axis=1)
    return Fit(labels[0], draws=labels)


PLUGIN = Algorithm(
    "random",
    fit,
    Random,
    missing=True,
    sort_rows=True,
    title="random assignment",
    summary="Random labels, as a control.",
)
