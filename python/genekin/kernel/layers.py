"""Fits the plaid model: a background plus layers that may overlap."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from genekin import _core
from genekin.kernel.conversion import as_floats, translate_kernel_errors
from genekin.runtime.arrays import Floats, IntArray
from genekin.runtime.parallel import get_thread_pool

Members = Iterable[IntArray]
"""A layer's row indices and column indices, each in ascending order."""


class Effects(NamedTuple):
    """The effects of a layer or the background. A member element gets the sum of all three."""

    mean: float
    """The mean effect."""
    rows: Floats
    """The effect of each row of the matrix; 0 outside the layer."""
    columns: Floats
    """The effect of each column of the matrix; 0 outside the layer."""


class LayerChain(NamedTuple):
    """The means over a chain's retained sweeps, and the traces of all its sweeps."""

    effects: list[Effects]
    """The background's effects, then each layer's. A non-member's effect counts as 0."""
    probabilities: list[list[Floats]]
    """For each layer, the membership probabilities of the rows and of the columns."""
    variances: Floats
    """The residual variance after each sweep."""
    evidences: Floats
    """The fit minus the cost of the layers after each sweep, in nats. Its mean can compare sets of
    layers.
    """


def _convert_to_lists(layers: Sequence[Members]) -> list[list[list[int]]]:
    return [[indices.tolist() for indices in layer] for layer in layers]


@dataclass(frozen=True)
class Plaid:
    """An immutable least-squares fit to the observed values. Create it with `fit_background`."""

    _fit: _core.Plaid

    @classmethod
    def fit_background(
        cls,
        values: ArrayLike,
        form: tuple[bool, bool] = (True, True),
        background: tuple[bool, bool] = (True, True),
    ) -> Self:
        """Fit the background, with no layers.

        Parameters
        ----------
        values : array_like, shape (row_count, column_count)
            The matrix, with NaN for missing values.
        form : tuple of two bools, default (True, True)
            Whether layers have row effects, and whether they have column effects.
        background : tuple of two bools, default (True, True)
            The same for the background.

        Returns
        -------
        Plaid
            The fit.
        """
        with translate_kernel_errors():
            return cls(_core.Plaid(get_thread_pool(), as_floats(values), background, form))

    @property
    def effects(self) -> list[Effects]:
        """The background's effects, then each layer's."""
        return [Effects(mean, *axis_effects) for mean, axis_effects in self._fit.get_effects()]

    @property
    def residuals(self) -> Floats:
        """The matrix minus the fitted values."""
        return self._fit.get_residuals()

    def add_layers(self, layers: Sequence[Members], backfits: int) -> "Plaid":
        """Add layers, and refit all effects.

        Parameters
        ----------
        layers : sequence of Members
            The layers to add.
        backfits : int
            The number of backfitting passes over all layers.

        Returns
        -------
        Plaid
            A new fit.
        """
        with translate_kernel_errors():
            return Plaid(
                self._fit.with_layers(get_thread_pool(), _convert_to_lists(layers), backfits)
            )

    def search_layers(
        self, release: float, starts: int, seed: int
    ) -> list[tuple[float, list[IntArray]]]:
        """Search the residuals for one more layer.

        Parameters
        ----------
        release : float
            The fraction of each member's sum of squares that the layer must explain.
        starts : int
            The number of initializations.
        seed : int
            The random seed.

        Returns
        -------
        list of tuple of (float, list of ndarray)
            The size and members of each candidate layer, by descending size. The size is the sum of
            the layer's squared values.
        """
        with translate_kernel_errors():
            candidates = self._fit.search_layers(get_thread_pool(), release, starts, seed)
        layers = [
            (size, [np.array(indices) for indices in members])
            for size, members in candidates
            if size
        ]
        return sorted(layers, key=lambda layer: -layer[0])

    def compute_null_size(
        self, release: float, starts: int, seed: int, shuffle_count: int
    ) -> float:
        """Run `search_layers` on shuffled residuals, and return the largest layer size.

        Parameters
        ----------
        release, starts, seed
            As in `search_layers`.
        shuffle_count : int
            The number of shuffled copies.

        Returns
        -------
        float
            The maximum size, or 0 if `shuffle_count` is 0.
        """
        with translate_kernel_errors():
            return max(
                self._fit.sample_null_sizes(
                    get_thread_pool(), release, starts, seed, shuffle_count
                ),
                default=0,
            )

    def sample_chains(
        self, starts: Sequence[tuple[Sequence[Members], int]], sweeps: int, retained_sweeps: int
    ) -> list[LayerChain]:
        """Run Gibbs chains over the layers' memberships and effects.

        The priors assume that the residuals of the background have variance 1.

        Parameters
        ----------
        starts : sequence of tuple of (sequence of Members, int)
            The initial layers and the random seed of each chain.
        sweeps : int
            The number of sweeps in each chain.
        retained_sweeps : int
            The number of final sweeps to average over.

        Returns
        -------
        list of LayerChain
            One result for each chain.
        """
        initial_states = [(_convert_to_lists(layers), seed) for layers, seed in starts]
        with translate_kernel_errors():
            chains = self._fit.sample_chains(
                get_thread_pool(), initial_states, sweeps, retained_sweeps
            )
        return [
            LayerChain(
                [Effects(mean, *axis_effects) for mean, axis_effects in chain[0]], *chain[1:]
            )
            for chain in chains
        ]
