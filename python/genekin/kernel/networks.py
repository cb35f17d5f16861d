"""Computes weighted co-expression networks (Zhang and Horvath 2005), and the biweight transform."""

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from genekin import _core
from genekin.kernel.conversion import as_floats, translate_kernel_errors
from genekin.kernel.distance_memory import estimate_distance_memory
from genekin.kernel.distances import Distances
from genekin.runtime import memory
from genekin.runtime.arrays import Floats
from genekin.runtime.parallel import get_thread_pool

NetworkType = Literal["signed", "unsigned", "signed_hybrid"]
"""How a correlation r becomes an adjacency: a power of (1 + r) / 2, abs(r) or max(r, 0)."""


class TopologicalOverlap(NamedTuple):
    """The topological overlap of a weighted network."""

    distances: Distances
    """1 - overlap for each pair of rows, as a stored matrix."""
    connectivities: Floats
    """Shape (row_count,): each row's summed adjacency to the other rows."""


def compute_biweight_rows(values: ArrayLike) -> Floats:
    """Transform rows so that the dot product of two complete rows is their `bicor`.

    Parameters
    ----------
    values : array_like, shape (row_count, column_count)
        The rows, with NaN for missing values.

    Returns
    -------
    ndarray, shape (row_count, column_count)
        The weighted deviations from each row's median, with length 1. A row whose median absolute
        deviation is 0 is centered on its mean and not weighted. A constant row is NaN.
    """
    with translate_kernel_errors():
        return _core.compute_biweight_rows(get_thread_pool(), as_floats(values))


def compute_connectivities(correlations: Distances, network: NetworkType, max_power: int) -> Floats:
    """Compute each row's summed adjacency at every power from 1 to `max_power`.

    Parameters
    ----------
    correlations : Distances
        The distances 1 - r, for a correlation r.
    network : {"signed", "unsigned", "signed_hybrid"}
        Whether the power applies to (1 + r) / 2, abs(r) or max(r, 0).
    max_power : int
        The highest power.

    Returns
    -------
    ndarray, shape (max_power, row_count)
        Row `p - 1` belongs to the power `p`.

    Raises
    ------
    InputError
        If a correlation is undefined, or their matrix exceeds the available memory.
    """
    with translate_kernel_errors():
        return _core.compute_connectivities(
            get_thread_pool(),
            correlations.to_condensed(copy=False),
            correlations.row_count,
            network,
            max_power,
        )


def compute_topological_overlap(
    condensed: Floats, network: NetworkType, power: float, *, signed_overlap: bool = True
) -> TopologicalOverlap:
    """Compute the topological overlap, in place.

    Parameters
    ----------
    condensed : ndarray, shape (pair_count,)
        The distances 1 - r, as from `Distances.to_condensed`. They are overwritten.
    network : {"signed", "unsigned", "signed_hybrid"}
        Whether the adjacency is ((1 + r) / 2) ** power, abs(r) ** power or max(r, 0) ** power.
    power : float
        The soft-thresholding power.
    signed_overlap : bool, default True
        Whether the adjacencies of an unsigned network keep the sign of r in the overlap.

    Returns
    -------
    TopologicalOverlap
        Accurate to 1e-6, since the adjacencies are multiplied in single precision. From 4,096 rows
        they are multiplied in 16 bits. The error is then about 1e-6 on average, and up to 1e-3
        among hundreds of identical rows.

    Raises
    ------
    InputError
        If a correlation is undefined, or the adjacency matrix exceeds the available memory.
    """
    condensed = np.require(as_floats(condensed), requirements=["WRITEABLE"])
    distances = Distances.from_condensed(condensed)
    row_count = distances.row_count
    memory.require_memory(
        memory.Need(estimate_distance_memory(row_count).bytes),
        f"the adjacency matrix of {row_count:,} rows",
    )
    with translate_kernel_errors():
        connectivities = _core.convert_to_overlap_distances(
            get_thread_pool(), condensed, row_count, network, power, signed_overlap
        )
    return TopologicalOverlap(distances, connectivities)
