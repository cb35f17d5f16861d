"""Select rows by their content, so that a sample does not depend on the row order."""

import numpy as np

from genekin.plugin import BoolArray, Floats, IntArray, select_evenly_spaced

SEED = 2007
"""Samples and simulated nulls are part of the method, and the same in every run."""


def sample_rows(values: Floats, is_eligible: BoolArray, max_count: int) -> IntArray:
    """Return at most `max_count` eligible row indices, evenly spaced along a random projection."""
    weights = np.random.default_rng(SEED).normal(size=values.shape[1])
    keys = np.einsum("ij,j->i", values, weights)
    incomplete_rows = np.flatnonzero(np.isnan(keys))
    keys[incomplete_rows] = np.einsum(
        "ij,j->i", np.nan_to_num(values[incomplete_rows], nan=np.pi), weights
    )
    rows = np.flatnonzero(is_eligible)
    return rows[select_evenly_spaced(np.argsort(keys[rows]), max_count)]
