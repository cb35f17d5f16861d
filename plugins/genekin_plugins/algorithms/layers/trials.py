"""Compare sets of plaid layers by the evidence of short Gibbs chains."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from genekin import kernel
from genekin.plugin import Floats, IntArray

Layers = list[list[IntArray]]


class Trial(NamedTuple):
    evidence: float
    standard_error: float
    layers: Layers


def run_best_trial(
    background: kernel.Plaid, initial_states: Sequence[tuple[Layers, int]], sweep_count: int
) -> Trial:
    """Run a chain from each set of layers and seed, and return the one of highest evidence."""
    retained_count = sweep_count // 2
    chains = background.sample_chains(initial_states, sweep_count, retained_count)
    best = max(chains, key=lambda chain: chain.evidences[-retained_count:].mean())
    evidences = best.evidences[-retained_count:]
    layers = [
        members
        for probabilities in best.probabilities
        if (members := threshold_members(probabilities))
    ]
    return Trial(evidences.mean(), evidences.std() / retained_count**0.5, layers)


def is_significantly_better(trial: Trial, other: Trial) -> bool:
    return trial.evidence - other.evidence > 3 * float(
        np.hypot(trial.standard_error, other.standard_error)
    )


def threshold_members(probabilities: Sequence[Floats]) -> list[IntArray]:
    """Return the members with probability above 0.5, or [] for a layer smaller than 2 x 2."""
    members: list[IntArray] = [
        np.flatnonzero(axis_probabilities > 0.5) for axis_probabilities in probabilities
    ]
    return members if min(map(len, members)) > 1 else []


def compute_layer_values(effects: kernel.Effects, layer: list[IntArray]) -> Floats:
    """Return what a layer adds to the submatrix of its members."""
    return effects.mean + np.add.outer(effects.rows[layer[0]], effects.columns[layer[1]])


def extract_layer_values(model: kernel.Plaid, layers: Layers) -> Iterator[Floats]:
    """Yield the submatrix of each of `layers` of `model`, minus the background and other layers."""
    residuals = np.nan_to_num(model.residuals)
    for layer, effects in zip(layers, model.effects[1:], strict=True):
        yield residuals[np.ix_(*layer)] + compute_layer_values(effects, layer)


def propose_splits(values: Floats, layer: list[IntArray], seed: int) -> Iterator[Layers]:
    """Split a layer by 2-means on each axis; each half retains the members where it is strong.

    Two disjoint layers of opposite sign fit exactly as well as one layer with large effects.
    """
    for axis, profiles in enumerate((values, values.T)):
        if two_means := kernel.fit_kmeans(profiles, {2: seed}, starts=2)[2]:
            is_strong = (
                np.abs(two_means.centres) >= np.abs(two_means.centres).max(axis=1)[:, None] / 2
            )
            pairs = (
                [layer[axis][two_means.labels == c], layer[1 - axis][is_strong[c]]] for c in (0, 1)
            )
            yield [pair[::-1] if axis else pair for pair in pairs]
