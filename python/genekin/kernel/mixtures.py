"""Fits Gaussian mixtures by EM, and builds mclust's tree to initialize them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from genekin import _core
from genekin.kernel.conversion import as_floats, as_labels, translate_kernel_errors
from genekin.runtime.arrays import BoolArray, Floats
from genekin.runtime.parallel import get_thread_pool


class Components(NamedTuple):
    """The parameters of a mixture."""

    weights: Floats
    """The mixing proportions, with that of the noise component last if there is one."""
    means: Floats
    """The mean of each component."""
    covariances: Floats
    """Each component's covariance matrix or, under a diagonal model, its diagonal."""


class Prior(NamedTuple):
    """A conjugate prior, expressed as pseudo-observations that are added to each component."""

    shrinkage: float
    """The number of pseudo-observations at the origin, for the mean."""
    scatter: Floats
    """The prior scatter matrix or, for rows in the diagonal form, its diagonal."""
    rows: float
    """The number of pseudo-observations that `scatter` represents."""


class CovarianceModel:
    """One of mclust's 14 covariance models, with the convergence criterion for EM.

    Parameters
    ----------
    name : str
        The model's name in mclust, such as `VVV`.
    blocks : sequence of int, optional
        A block index for each column. Columns in different blocks are independent within a
        component.
    basis : ndarray, shape (column_count, dimension_count), optional
        The orthonormal basis in which the rows are expressed. The model then applies to the
        covariances of the original columns.
    prior : Prior, optional
        A conjugate prior. By default the fit is by maximum likelihood.
    tolerance : float, default 1e-5
        EM converges at this relative change in the log-likelihood.

    Raises
    ------
    InputError
        If `name` is unknown.
    """

    def __init__(
        self,
        name: str,
        *,
        blocks: Sequence[int] = (),
        basis: Floats | None = None,
        prior: Prior | None = None,
        tolerance: float = 1e-5,
    ) -> None:
        prior_terms = prior and (prior.shrinkage, prior.scatter.ravel().tolist(), prior.rows)
        with translate_kernel_errors():
            basis = None if basis is None else as_floats(basis)
            self._model = _core.MixtureModel(name, list(blocks), basis, prior_terms, tolerance)


class Mixture:
    """An immutable mixture fit, after some number of EM iterations.

    `MixtureRows` and `advance_mixtures` create the instances.

    Attributes
    ----------
    loglik : float
        The log-likelihood.
    entropy : float
        The negative sum of the logarithms of each row's largest membership.
    iterations : int
        The number of completed iterations.
    converged : bool
        Whether EM has converged.
    failure : str or None
        The reason why the fit failed, if it did.
    """

    def __init__(self, fit: "_core.Mixture") -> None:
        self._fit = fit
        self.loglik, certainty, self.iterations, self.converged, self.failure = fit.get_state()
        self.entropy = -certainty

    def get_trace(self) -> Floats:
        """Return the log-likelihood trace.

        Returns
        -------
        ndarray
            The log-likelihood after each iteration.
        """
        return np.array(self._fit.get_trace())

    def compute_memberships(self) -> Floats:
        """Compute the posterior probability of each component for each row.

        Returns
        -------
        ndarray, shape (row_count, component_count)
            The probabilities, with the noise component last.
        """
        return self._fit.compute_memberships(get_thread_pool())

    def get_components(self) -> Components:
        """Return the fitted parameters.

        Returns
        -------
        Components
            The weights, means and covariances.
        """
        weights, means, covariances, axes = self._fit.get_parameters()
        if axes.size:
            inverses = _invert_axes(axes.reshape(*covariances.shape, -1))
            roots = inverses * np.sqrt(covariances[:, None])
            covariances = roots @ roots.swapaxes(1, 2)
        return Components(np.array(weights), means, covariances)


def _invert_axes(axes: Floats) -> Floats:
    """Invert via the transpose: pivoting a lower triangle would mix columns of unequal scales."""
    return as_floats(np.linalg.inv(axes.swapaxes(1, 2)).swapaxes(1, 2))


def advance_mixtures(
    jobs: Sequence[tuple[Mixture, CovarianceModel]], iterations: int
) -> list[Mixture]:
    """Continue EM on each fit until it converges, fails or reaches the iteration limit.

    Parameters
    ----------
    jobs : sequence of tuple of (Mixture, CovarianceModel)
        The fits, each with its model.
    iterations : int
        The maximum total number of iterations of a fit, including those already completed.

    Returns
    -------
    list of Mixture
        The new fits, in the order of `jobs`.
    """
    pairs = [(fit._fit, model._model) for fit, model in jobs]
    with translate_kernel_errors():
        return [
            Mixture(fit)
            for fit in _core.run_mixture_iterations(get_thread_pool(), pairs, iterations)
        ]


@dataclass(frozen=True, eq=False)
class MixtureRows:
    """Centered rows, prepared for any number of mixture fits.

    Create an instance with `prepare_diagonal` or `prepare_dense`.
    """

    _data: "_core.MixtureData"

    @classmethod
    def prepare_diagonal(
        cls,
        values: ArrayLike,
        *,
        contrasts: bool = False,
        noise: Floats | None = None,
        degrees_of_freedom: float | None = None,
    ) -> Self:
        """Prepare rows for the six diagonal models.

        Parameters
        ----------
        values : array_like, shape (row_count, column_count)
            The centered rows, with NaN for missing values.
        contrasts : bool, default False
            Whether each row's mean is unobserved, so that only its contrasts are modeled.
        noise : ndarray, shape (row_count,), optional
            Adds a noise component with this log density at each row.
        degrees_of_freedom : float, optional
            Makes the components Student's t distributions.

        Returns
        -------
        MixtureRows
            The prepared rows.
        """
        with translate_kernel_errors():
            return cls(
                _core.MixtureData(as_floats(values), None, contrasts, noise, degrees_of_freedom)
            )

    @classmethod
    def prepare_dense(
        cls,
        values: ArrayLike,
        directions: ArrayLike,
        is_unobserved: BoolArray,
        *,
        noise: Floats | None = None,
        degrees_of_freedom: float | None = None,
    ) -> Self:
        """Prepare rows for any covariance model.

        Parameters
        ----------
        values : array_like, shape (row_count, dimension_count)
            The centered rows.
        directions : array_like, shape (direction_count, dimension_count)
            The directions along which a row can be unobserved.
        is_unobserved : ndarray of bool, shape (row_count, direction_count)
            Whether each row is unobserved along each direction.
        noise, degrees_of_freedom
            As in `prepare_diagonal`.

        Returns
        -------
        MixtureRows
            The prepared rows.
        """
        unobserved = as_floats(directions), np.ascontiguousarray(is_unobserved)
        with translate_kernel_errors():
            return cls(
                _core.MixtureData(as_floats(values), unobserved, False, noise, degrees_of_freedom)
            )

    def initialize_mixture(self, labels: ArrayLike, k: int) -> Mixture:
        """Initialize a mixture from a partition.

        Parameters
        ----------
        labels : array_like of int, shape (row_count,)
            The initial labels. The label `k` is the noise component, and -1 excludes a row from the
            first M-step.
        k : int
            The number of components, without the noise.

        Returns
        -------
        Mixture
            The fit before its first M-step.
        """
        with translate_kernel_errors():
            return Mixture(
                self._data.initialize_from_labels(get_thread_pool(), as_labels(labels), k)
            )

    def evaluate_components(self, components: Components) -> Mixture:
        """Evaluate the rows under fixed parameters.

        Parameters
        ----------
        components : Components
            The parameters.

        Returns
        -------
        Mixture
            The fit, with its log-likelihood and memberships.
        """
        weights, means, variances = components
        axes = None
        if variances.ndim == 3:
            cholesky_factors = np.linalg.cholesky(variances)
            scales = np.diagonal(cholesky_factors, axis1=1, axis2=2)
            axes = as_floats(np.concatenate(_invert_axes(cholesky_factors / scales[:, None])))
            variances = scales**2
        with translate_kernel_errors():
            moments = as_floats(means), as_floats(variances)
            return Mixture(
                self._data.initialize_from_parameters(
                    get_thread_pool(), weights.tolist(), *moments, axes
                )
            )


def build_model_based_tree(values: ArrayLike) -> Floats:
    """Build mclust's model-based agglomerative tree. It stores one float for each pair of rows.

    Parameters
    ----------
    values : array_like, shape (row_count, column_count)
        The centered rows.

    Returns
    -------
    ndarray, shape (row_count - 1, 4)
        A linkage matrix for `cut_tree`.
    """
    rows = as_floats(values)
    with translate_kernel_errors():
        return _core.build_model_based_tree(
            get_thread_pool(), rows, np.empty(math.comb(len(rows), 2))
        )
