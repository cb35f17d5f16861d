"""Computes the E-step of a mixture of spherical Student's t components and a background."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from genekin import _core
from genekin.kernel.conversion import translate_kernel_errors
from genekin.runtime.arrays import Floats


class Expectation(NamedTuple):
    """The result of an E-step, in single precision. The last component is the background."""

    log_densities: Floats
    """Components x rows."""
    memberships: Floats
    """Components x rows, each at least about 1e-26 of its row's highest."""
    precisions: Floats
    """Each row's expected relative precision, given that it is not background."""
    log_likelihood: float
    """The sum over the rows of the log of their summed densities."""


def compute_t_expectation(
    distances: ArrayLike, offsets: ArrayLike, background: ArrayLike, freedom: float, power: float
) -> Expectation:
    """Compute the memberships under the log densities `offset - power * log(freedom + distance)`.

    Parameters
    ----------
    distances : array_like, shape (component_count, row_count)
        The squared Mahalanobis distances.
    offsets : array_like, shape (component_count,)
        The log of each component's weight and normalizing constant.
    background : array_like, shape (row_count,)
        The log density of the background, including its weight.
    freedom : float
        The degrees of freedom.
    power : float
        Half of the sum of `freedom` and the dimension.

    Returns
    -------
    Expectation
    """
    distances_32, offsets_32, background_32 = (
        np.ascontiguousarray(array, np.float32) for array in (distances, offsets, background)
    )
    with translate_kernel_errors():
        return Expectation(
            *_core.compute_t_expectation(distances_32, offsets_32, background_32, freedom, power)
        )
