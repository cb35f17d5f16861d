"""Fit the plaid model by Gibbs sampling, with a search over sets of layers."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from pydantic import Field

from genekin import kernel
from genekin.plugin import Algorithm, Fit, Floats, IntArray, Matrix, Need
from genekin_plugins.algorithms.additive import CanonicalMatrix, check_two_way_shape
from genekin_plugins.algorithms.layers.figure import draw_layers
from genekin_plugins.algorithms.layers.plaid import BACKFITS, CITE, LayerSearchSettings
from genekin_plugins.algorithms.layers.results import (
    EFFECTS,
    FittedLayer,
    build_layered_fit,
    warn_if_at_limit,
)
from genekin_plugins.algorithms.layers.trials import (
    Layers,
    Trial,
    extract_layer_values,
    is_significantly_better,
    propose_splits,
    run_best_trial,
    threshold_members,
)
from genekin_plugins.algorithms.mcmc import ChainSettings, Traces, draw_trace

# A trial run is long enough for the memberships to converge and to estimate the evidence.
_TRIAL_SWEEPS = 30
# Among many candidates, only the best few after a short pilot run get a trial run.
_PILOT_SWEEPS, _FINALIST_COUNT = 4, 4
_MAX_ROUNDS = 4
# The first few permutations suffice to reject most layers of noise.
_PILOT_SHUFFLES = 2


class BayesianPlaid(LayerSearchSettings, ChainSettings):
    release: float = Field(0.2, ge=0, lt=1)
    """As in `plaid`, but applied only to the initial members, so the default is lower."""
    sweeps: int = Field(200, ge=8)
    """The number of sweeps per chain. A sweep updates every gene and sample once."""


@dataclass(frozen=True)
class LayerSearch:
    """A search that adds, drops, splits and merges whole layers, which Gibbs updates cannot do."""

    background: kernel.Plaid
    settings: BayesianPlaid
    shape: tuple[int, ...]
    rng: np.random.Generator

    def draw_seed(self) -> int:
        return int(self.rng.integers(2**63))

    def select_best(self, candidates: Sequence[Layers]) -> Trial:
        initial_states = [(layers, self.draw_seed()) for layers in candidates]
        if len(initial_states) > _FINALIST_COUNT:
            pilot_chains = self.background.sample_chains(initial_states, _PILOT_SWEEPS, 1)
            order = np.argsort([-chain.evidences[-2:].mean() for chain in pilot_chains])
            initial_states = [initial_states[index] for index in order[:_FINALIST_COUNT]]
        return run_best_trial(self.background, initial_states, _TRIAL_SWEEPS)

    def find_layers(self) -> Layers:
        current = self.select_best([[]])
        for _ in range(_MAX_ROUNDS):
            previous, current = current, self.refine_layers(self.add_layers(current))
            if current is previous:
                break
        return current.layers

    def add_layers(self, current: Trial) -> Trial:
        """Add layers while one exceeds the permutation threshold and raises the evidence."""
        settings, threshold = self.settings, np.inf
        for _ in range(2 * settings.max_layers):
            if len(current.layers) >= settings.max_layers:
                break
            model = self.background.add_layers(current.layers, 2 * BACKFITS)
            search_arguments = settings.release, settings.starts, self.draw_seed()
            proposals = model.search_layers(*search_arguments)
            if not proposals:
                break
            # Each layer shrinks the residuals, so an earlier threshold is an upper bound.
            if (size := proposals[0][0]) <= threshold:
                for shuffle_count in sorted(
                    {min(_PILOT_SHUFFLES, settings.shuffles), settings.shuffles}
                ):
                    threshold = model.compute_null_size(*search_arguments, shuffle_count)
                    if size <= threshold:
                        return current
            distinct = dict(proposals).values()
            trial = self.select_best([[*current.layers, members] for members in distinct])
            if not is_significantly_better(trial, current):
                break
            current = trial
        return current

    def refine_layers(self, current: Trial) -> Trial:
        """Apply the best proposed move while it raises the evidence."""
        for _ in range(2 * self.settings.max_layers):
            if not current.layers:
                break
            trial = self.select_best(list(self.propose_moves(current.layers)))
            is_simpler = self.compute_complexity(trial.layers) < self.compute_complexity(
                current.layers
            )
            if (
                is_significantly_better(current, trial)
                if is_simpler
                else not is_significantly_better(trial, current)
            ):
                break
            current = trial
        return current

    def compute_complexity(self, layers: Layers) -> tuple[int, int]:
        """Return a tie-breaker: the counts of layers and of member sets over half their axis."""
        axis_pairs = (zip(layer, self.shape, strict=True) for layer in layers)
        return len(layers), sum(
            2 * len(members) > size for pairs in axis_pairs for members, size in pairs
        )

    def propose_moves(self, layers: Layers) -> Iterator[Layers]:
        model = self.background.add_layers(layers, 2 * BACKFITS)
        layer_values = extract_layer_values(model, layers)
        for index, (layer, values) in enumerate(zip(layers, layer_values, strict=True)):
            others = layers[:index] + layers[index + 1 :]
            yield others
            for halves in propose_splits(values, layer, self.draw_seed()):
                yield from ([*others, half] for half in halves)
                if len(layers) < self.settings.max_layers:
                    yield others + halves
            # The background can compensate, so a layer fits equally well on the complement of its
            # genes or samples.
            for axis, size in enumerate(self.shape):
                if len(layer[axis]) > size / 2:
                    yield [
                        *others,
                        _replace_members(layer, axis, np.setdiff1d(range(size), layer[axis])),
                    ]
        # Two layers that share most members on one axis may be fragments of one layer, or a layer
        # and its correction.
        for a, b in itertools.combinations(range(len(layers)), 2):
            others = [layer for index, layer in enumerate(layers) if index not in (a, b)]
            for axis in 0, 1:
                first, second = layers[a][axis], layers[b][axis]
                if len(np.intersect1d(first, second)) > len(np.union1d(first, second)) / 2:
                    other_members = layers[a][1 - axis], layers[b][1 - axis]
                    yield [
                        *others,
                        _replace_members(layers[a], 1 - axis, np.union1d(*other_members)),
                    ]


def _replace_members(layer: list[IntArray], axis: int, members: IntArray) -> list[IntArray]:
    return [members if index == axis else current for index, current in enumerate(layer)]


def fit(data: Matrix, settings: BayesianPlaid, k: None, rng: np.random.Generator) -> Fit:
    matrix = CanonicalMatrix.from_matrix(data)
    model = kernel.Plaid.fit_background(matrix.values, EFFECTS[settings.form])
    layer_search = LayerSearch(model, settings, matrix.values.shape, rng)
    initial_layers = [] if matrix.is_additive else layer_search.find_layers()
    initial_states = [(initial_layers, layer_search.draw_seed()) for _ in range(settings.chains)]
    chains = model.sample_chains(initial_states, settings.sweeps, settings.retained_sweeps)

    def average_over_chains(parts: Sequence[Sequence[Floats | float]]) -> list[Floats]:
        return [np.mean(part, axis=0) for part in zip(*parts, strict=True)]

    mean, genes, samples = average_over_chains([chain.effects[0] for chain in chains])
    background = kernel.Effects(float(mean), genes, samples)
    layers, residuals = [], matrix.values - mean - genes[:, None] - samples
    for index in range(len(initial_layers)):
        probabilities = [
            p.clip(0, 1)
            for p in average_over_chains([chain.probabilities[index] for chain in chains])
        ]
        if members := threshold_members(probabilities):
            mean, *axis_effects = average_over_chains(
                [chain.effects[index + 1] for chain in chains]
            )
            conditional_effects = (
                effect / probability.clip(0.5)
                for effect, probability in zip(axis_effects, probabilities, strict=True)
            )
            effects = kernel.Effects(float(mean), *conditional_effects)
            layers.append(FittedLayer.from_effects(members, effects, matrix.scale, probabilities))
            residuals[np.ix_(*members)] -= layers[-1].values
    result = build_layered_fit(matrix, layers, background, residuals)
    limit_warnings = warn_if_at_limit(len(layers), settings.max_layers, "max_layers")
    traces = {
        "evidence": np.array([chain.evidences for chain in chains]),
        "noise_sd": np.sqrt([chain.variances for chain in chains]) * matrix.scale,
    }
    return Traces(traces, settings.retained_sweeps).add_diagnostics(
        replace(result, notes=[*result.notes, *limit_warnings])
    )


PLUGIN = Algorithm(
    "bayesian_plaid",
    fit,
    BayesianPlaid,
    k="never",
    missing=True,
    overlapping=True,
    check=check_two_way_shape,
    diagnostic_tables=("trace",),
    figures={"layers": draw_layers, "trace": draw_trace},
    memory=lambda data, *_: Need(20 * data.values.nbytes),
    soft=True,
    title="a Bayesian plaid model",
    summary="Overlapping layers, with the probability that each gene and sample is in each.",
    cite=[*CITE, "Caldas and Kaski 2008, IEEE Workshop on Machine Learning for Signal Processing"],
)
