"""Samples partitions by Markov chain Monte Carlo, under the Chinese restaurant process prior."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from genekin import _core
from genekin.errors import InputError
from genekin.kernel.conversion import translate_kernel_errors
from genekin.kernel.posterior import Draws
from genekin.runtime.arrays import Floats, IntArray

# Draws are thinned to this many, and to this many labels, which take 200 MB.
_MAX_DRAWS, _MAX_LABELS = 2000, 50_000_000


@dataclass(frozen=True)
class Schedule:
    """The sampler settings. A sweep makes the split-merge proposals, then reassigns each row."""

    seed: int
    """The random seed. Each chain has a separate stream."""
    chains: int = 4
    """The number of independent chains."""
    sweeps: int = 200
    """The number of sweeps in each chain, including the burn-in."""
    burn_in: int | None = None
    """The number of initial sweeps to discard; by default half of `sweeps`."""
    thin: int | None = None
    """The interval between draws, in sweeps. By default 1, or enough to limit the draws to 2,000
    and 200 MB.
    """
    start: int | None = None
    """The number of random initial clusters; by default the square root of the row count."""
    concentration: float = 1.0
    """The concentration parameter: the prior weight of a new cluster."""
    proposals: int = 10
    """The number of split-merge proposals in each sweep."""
    gibbs_moves: bool = True
    """Whether to reassign single rows. If false, only split-merge moves change the partition."""

    @property
    def retained_sweeps(self) -> int:
        """The number of sweeps in each chain after the burn-in."""
        return self.sweeps - (self.sweeps // 2 if self.burn_in is None else self.burn_in)

    def count_draws(self, row_count: int) -> int:
        """Count the partitions that all chains retain.

        Parameters
        ----------
        row_count : int
            The number of rows, which limits the draws under the default `thin`.

        Returns
        -------
        int
            The total number of draws.

        Raises
        ------
        InputError
            If the schedule yields no draws.
        """
        return self.chains * int(self._resolve_settings(row_count)["draws"])

    def _resolve_settings(self, row_count: int) -> dict[str, float]:
        """Return the settings for `_core`, with the defaults resolved for `row_count` rows."""
        counts = (
            row_count,
            self.chains,
            self.retained_sweeps,
            self.thin or 1,
            self.start or 1,
            self.proposals + 1,
        )
        if min(counts) < 1 or self.retained_sweeps > self.sweeps:
            raise InputError(f"{self} yields no draws from {row_count} rows")
        max_chain_draws = max(1, min(_MAX_DRAWS, _MAX_LABELS // row_count) // self.chains)
        thin = self.thin or math.ceil(self.retained_sweeps / max_chain_draws)
        start = min(self.start or math.isqrt(row_count), row_count)
        return {
            "seed": self.seed,
            "chains": self.chains,
            "sweeps": self.sweeps,
            "draws": math.ceil(self.retained_sweeps / thin),
            "thin": thin,
            "start": start,
            "concentration": self.concentration,
            "proposals": self.proposals,
            "gibbs_scan": self.gibbs_moves,
        }


class Chains(NamedTuple):
    """The output of a sampler. The first axis of every array indexes the chains."""

    log_posteriors: Floats
    """The log posterior after each sweep, including the burn-in, up to a constant."""
    clusters: IntArray
    """The number of clusters after each sweep, including the burn-in."""
    best_log_posteriors: Floats
    """The log posterior of the best state: one that was visited, or the result of hill climbing
    from the last.
    """
    best_labels: IntArray
    """The row labels in the best state."""
    best_variants: IntArray
    """The row variants in the best state, as in `PartitionSummary.variants`."""
    draws: Draws
    """The retained partitions, concatenated over the chains."""


def build_chains(output: "_core._Sampled") -> Chains:
    """Convert the output of a sampler in `_core`."""
    log_posteriors, cluster_counts, best_log_posteriors, labels, variants, draws = output
    return Chains(
        log_posteriors,
        cluster_counts.astype(int),
        np.array(best_log_posteriors),
        labels.astype(int),
        variants.astype(int),
        Draws(draws),
    )


def sample_partitions(
    log_marginal: Callable[[IntArray], float], count: int, schedule: Schedule
) -> Chains:
    """Sample partitions under any model whose clusters are independent.

    Parameters
    ----------
    log_marginal : callable
        `log_marginal(rows)` returns the log likelihood of the row indices `rows` as one cluster,
        with its parameters integrated out. It is called on this thread, about once for each row and
        cluster in a sweep.
    count : int
        The number of rows.
    schedule : Schedule
        The sampler settings.

    Returns
    -------
    Chains
        The draws and traces.

    Raises
    ------
    InputError
        If `schedule` yields no draws, or `log_marginal` returns NaN.

    Examples
    --------
    >>> values = np.array([0.0, 0.1, 9.0, 9.1])
    >>> def log_marginal(rows):
    ...     return 5.0 * (len(rows) - 1) - np.ptp(values[rows]) ** 2
    >>> chains = sample_partitions(log_marginal, len(values), Schedule(seed=1))
    >>> chains.draws.pairwise()[0].round().tolist()
    [1.0, 1.0, 0.0, 0.0]
    """
    with translate_kernel_errors():
        return build_chains(
            _core.sample_partitions(log_marginal, count, schedule._resolve_settings(count))
        )
