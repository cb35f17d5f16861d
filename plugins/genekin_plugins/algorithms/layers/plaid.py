"""Fit plaid layers sequentially, until one is no larger than those of permuted data."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from pydantic import Field, model_validator

from genekin import kernel
from genekin.plugin import Algorithm, Fit, IntArray, Matrix, Need, Settings
from genekin_plugins.algorithms.additive import CanonicalMatrix, check_two_way_shape
from genekin_plugins.algorithms.layers.figure import draw_layers
from genekin_plugins.algorithms.layers.results import (
    EFFECTS,
    FittedLayer,
    Form,
    build_layered_fit,
    warn_if_at_limit,
)
from genekin_plugins.algorithms.layers.trials import (
    Layers,
    Trial,
    compute_layer_values,
    extract_layer_values,
    is_significantly_better,
    propose_splits,
    run_best_trial,
)

BACKFITS = 2
# Enough backfitting passes for the reported effects to be the least-squares estimates.
_FINAL_BACKFITS = 12
_BICLUST_DEFAULTS = {"release": 0.7, "starts": 1, "shuffles": 3, "refine": False}
_SIZE_TOLERANCE = 1e-12
_REFINEMENT_SWEEPS = 12
# A member's minimum sum of squares in its layer, relative to that of the median member.
_MIN_RELATIVE_SQUARES = 0.05


class LayerSearchSettings(Settings):
    form: Form = "sum"
    """A layer's terms besides its mean: none (`constant`), an effect per `gene`, an effect per
    `sample`, or their `sum`."""
    max_layers: int = Field(10, ge=1, le=200)
    """The maximum number of layers."""
    release: float = Field(0.5, ge=0, lt=1)
    """The fraction of a member's sum of squares that the layer must explain."""
    starts: int = Field(5, ge=1, le=1000)
    """The number of initializations of the search for each layer."""
    shuffles: int = Field(19, ge=0, le=10_000)
    """The number of permuted copies, in all of which the largest layer must be smaller than a new
    layer. With 19, the false positive rate is at most 1 in 20."""


class Plaid(LayerSearchSettings):
    refine: bool = True
    """After each new layer, selects the members of all layers again by a short Gibbs chain, and
    splits layers that join opposite signs. `false` gives the published algorithm."""
    preset: Literal["biclust"] | None = None
    """`biclust` uses the defaults of R's biclust: release 0.7, starts 1, shuffles 3 and no
    refinement. Explicit settings take precedence."""

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, raw_settings: Any) -> Any:
        keys = {str(key).casefold(): value for key, value in dict(raw_settings or {}).items()}
        preset = _BICLUST_DEFAULTS if str(keys.get("preset")).casefold() == "biclust" else {}
        return {key: value for key, value in preset.items() if key not in keys} | dict(
            raw_settings or {}
        )


def _find_significant_layer(
    model: kernel.Plaid, settings: Plaid, min_size: float, seed: int
) -> tuple[list[IntArray], float] | None:
    """Return the members of the largest layer and the size it exceeds in permuted residuals."""
    search_arguments = settings.release, settings.starts, seed
    size, members = next(iter(model.search_layers(*search_arguments)), (0, []))
    if size <= min_size:
        return None
    null_size = model.compute_null_size(*search_arguments, settings.shuffles)
    return (members, null_size) if size > null_size else None


def _add_published_layers(
    model: kernel.Plaid, matrix: CanonicalMatrix, settings: Plaid, seeds: Iterator[int]
) -> tuple[kernel.Plaid, Layers, list[float]]:
    """Return the model with its layers, their members, and each one's size in permuted data."""
    layers: Layers = []
    null_sizes, min_size = [], _SIZE_TOLERANCE * matrix.values.size
    while len(layers) < settings.max_layers and (
        search := _find_significant_layer(model, settings, min_size, next(seeds))
    ):
        layer, null_size = search
        model = model.add_layers([layer], BACKFITS)
        layers.append(layer)
        null_sizes.append(null_size)
    return model, layers, null_sizes


def _propose_sign_splits(
    model: kernel.Plaid, layers: Layers, seeds: Iterator[int]
) -> Iterator[tuple[int, Layers]]:
    """Yield the index and the two halves of each layer whose halves have opposite signs."""
    for index, (layer, values) in enumerate(
        zip(layers, extract_layer_values(model, layers), strict=True)
    ):
        for halves in propose_splits(values, layer, next(seeds)):
            sums = [values[np.ix_(*map(np.searchsorted, layer, half))].sum() for half in halves]
            if sums[0] * sums[1] < 0:
                yield index, halves


def _add_refined_layers(
    background: kernel.Plaid, matrix: CanonicalMatrix, settings: Plaid, seeds: Iterator[int]
) -> tuple[kernel.Plaid, Layers, list[float]]:
    """As `_add_published_layers`, but the members are sampled again after each new layer.

    The search sees residuals from which the background has absorbed part of every layer that is
    not yet fitted. It therefore misses members, and joins layers of opposite sign.
    """
    additive = kernel.Plaid.fit_background(matrix.values, EFFECTS[settings.form])
    current = run_best_trial(additive, [([], next(seeds))], _REFINEMENT_SWEEPS)
    model, min_size = background, _SIZE_TOLERANCE * matrix.values.size
    null_sizes: list[float] = []

    def find_improvement(candidates: list[Layers]) -> Trial | None:
        if not candidates:
            return None
        initial_states = [(layers, next(seeds)) for layers in candidates]
        trial = run_best_trial(additive, initial_states, _REFINEMENT_SWEEPS)
        return trial if is_significantly_better(trial, current) else None

    # A chain can also remove layers, so the layer count alone does not bound the loop.
    for _ in range(2 * settings.max_layers):
        layers = current.layers
        if len(layers) >= settings.max_layers:
            break
        trial = find_improvement(
            [
                [*layers[:index], first, *layers[index + 1 :], second]
                for index, (first, second) in _propose_sign_splits(model, layers, seeds)
            ]
        )
        if not trial and (
            search := _find_significant_layer(model, settings, min_size, next(seeds))
        ):
            layer, null_size = search
            trial = find_improvement([[*layers, layer]])
        if not trial:
            break
        current, model = trial, background.add_layers(trial.layers, 2 * BACKFITS)
        null_sizes = [*null_sizes, null_size][: len(trial.layers)]
    pruned = list(_prune_members(model, current.layers))
    return background.add_layers(pruned, 2 * BACKFITS), pruned, null_sizes


def _prune_members(model: kernel.Plaid, layers: Layers) -> Iterator[list[IntArray]]:
    """Yield each layer without the members to which it adds almost nothing.

    A member whose effect cancels the layer's mean fits as well as a non-member, so chains keep it.
    """
    for layer, effects in zip(layers, model.effects[1:], strict=True):
        squares = compute_layer_values(effects, layer) ** 2
        yield [
            members[totals >= _MIN_RELATIVE_SQUARES * np.median(totals)]
            for members, totals in zip(
                layer, (squares.sum(axis=1), squares.sum(axis=0)), strict=True
            )
        ]


def fit(data: Matrix, settings: Plaid, k: None, rng: np.random.Generator) -> Fit:
    matrix, form = CanonicalMatrix.from_matrix(data), EFFECTS[settings.form]
    model = kernel.Plaid.fit_background(matrix.values, form, background=form)
    seeds = (int(rng.integers(2**63)) for _ in itertools.count())
    add_layers = _add_refined_layers if settings.refine else _add_published_layers
    model, memberships, null_sizes = add_layers(model, matrix, settings, seeds)
    model = model.add_layers([], _FINAL_BACKFITS * bool(memberships))
    background, *effects = model.effects
    layers = [
        FittedLayer.from_effects(
            members, layer_effects, matrix.scale, shuffled_size=null_size * matrix.scale**2
        )
        for members, null_size, layer_effects in zip(memberships, null_sizes, effects, strict=True)
    ]
    result = build_layered_fit(matrix, layers, background, model.residuals)
    limit_warnings = warn_if_at_limit(len(layers), settings.max_layers, "max_layers")
    return replace(result, notes=[*result.notes, *limit_warnings])


CITE = [
    "Lazzeroni and Owen 2002, Statistica Sinica 12:61",
    "Turner, Bailey and Krzanowski 2005, Computational Statistics and Data Analysis 48:235",
]

PLUGIN = Algorithm(
    "plaid",
    fit,
    Plaid,
    k="never",
    missing=True,
    overlapping=True,
    check=check_two_way_shape,
    figures={"layers": draw_layers},
    memory=lambda data, *_: Need(15 * data.values.nbytes),
    soft=True,
    title="the plaid model",
    summary="Overlapping layers of genes and samples, each tested against permuted data.",
    cite=CITE,
)
