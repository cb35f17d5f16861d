"""Fits three models to the genes' amplitudes along a shared change, by expectation maximization.

An offset translates the amplitudes, so their shape is the evidence. Without selection, the mode is
symmetric, and noisy genes lie on both sides of it. Selection by a threshold leaves a lower edge,
which is higher for noisy genes. Each model is a mixture of one main component and a common
background. All values are in units of a typical gene's standard error.
"""

import math
from typing import NamedTuple

import numpy as np

from genekin.inputs.stable_genes import estimate_mode
from genekin.runtime.arrays import Floats

_ITERATION_COUNT = 12
_MAX_GENE_COUNT = 300
_EPSILON = 1e-12
# A gene's scale is its standard error to one of these powers: 0 if the errors differ only by
# sampling noise, and over 1 because they were shrunk toward their median.
_ERROR_EXPONENTS = np.array([[0], [1], [1.5]])
# The origin of the log-normal distribution, as a multiple of the lower edge of the amplitudes.
_ORIGINS = np.array([[-2], [0], [0.5], [0.8]])
_EDGE_QUANTILE = 0.05
MIN_CHANGED_FRACTION = 0.65
"""The smallest fraction of the genes that a shared change affects."""


class _SymmetricModel(NamedTuple):
    """A Student t distribution at any location."""

    df: float
    max_scale: float
    min_weight: float


_FLAT_MODEL = _SymmetricModel(df=30, max_scale=1.25, min_weight=0.55)
_DIFFUSE_MODEL = _SymmetricModel(df=3, max_scale=np.inf, min_weight=0.95)


class AmplitudeFits(NamedTuple):
    """The maximum log likelihood of each model."""

    selected: float
    """Most amplitudes are log-normal, with a median that rises with the standard error."""
    flat: float
    """Most genes have one amplitude, apart from their noise."""
    diffuse: float
    """Nearly all amplitudes are symmetric about one value, with any width and heavy tails."""


def fit_amplitude_models(amplitudes: Floats, errors: Floats, min_scale: float) -> AmplitudeFits:
    """Fit the models to evenly spaced order statistics of `amplitudes`, most of which are positive.

    `errors` are the standard errors, which may overstate the noise by up to `1 / min_scale`.
    """
    ranks = np.linspace(0, len(amplitudes) - 1, min(len(amplitudes), _MAX_GENE_COUNT))
    indices = np.argsort(amplitudes)[ranks.round().astype(int)]
    amplitudes, errors = amplitudes[indices], errors[indices]
    mode, sd = estimate_mode(amplitudes[amplitudes > 0])
    sd = max(sd, _EPSILON)
    background = _compute_background(amplitudes, errors, mode, sd)
    start = _compute_normal_density(amplitudes - mode, 2 * sd) * (amplitudes > 0)
    selected = _LogNormalComponent(amplitudes, errors)
    flat, diffuse = (
        _StudentComponent(amplitudes, errors, model, min_scale)
        for model in (_FLAT_MODEL, _DIFFUSE_MODEL)
    )
    return AmplitudeFits(
        _fit_mixture(selected, MIN_CHANGED_FRACTION, background, start),
        _fit_mixture(flat, _FLAT_MODEL.min_weight, background, start),
        _fit_mixture(diffuse, _DIFFUSE_MODEL.min_weight, background, start),
    )


class _LogNormalComponent:
    """Regresses the log amplitudes on the log errors, in one row for each of `_ORIGINS`."""

    def __init__(self, amplitudes: Floats, errors: Floats) -> None:
        shifted = amplitudes - _ORIGINS * np.quantile(amplitudes[amplitudes > 0], _EDGE_QUANTILE)
        self.is_supported = shifted > 0
        self.shifted = np.where(self.is_supported, shifted, 1)
        self.logs = np.log(self.shifted), np.log(errors)

    def fit_density(self, weights: Floats) -> Floats:
        weights = weights * self.is_supported
        y, x = (logs - _average_rows(logs, weights) for logs in self.logs)
        slopes = _average_rows(x * y, weights) / (_average_rows(x * x, weights) + _EPSILON)
        residuals = y - slopes.clip(0) * x
        sds = np.sqrt(_average_rows(residuals**2, weights) + _EPSILON)
        densities = _compute_normal_density(residuals, sds) / self.shifted
        return np.where(self.is_supported, densities, 0)


class _StudentComponent:
    """Fits a location and a scale, in one row for each of `_ERROR_EXPONENTS`."""

    def __init__(
        self, amplitudes: Floats, errors: Floats, model: _SymmetricModel, min_scale: float
    ) -> None:
        self.amplitudes, self.errors, self.df = amplitudes, errors**_ERROR_EXPONENTS, model.df
        # A t distribution with this scale has about the interquartile range of the noise.
        self.scale_limits = min_scale * (1 - 1 / model.df), model.max_scale
        self.precisions = np.ones(self.errors.shape)

    def fit_density(self, weights: Floats) -> Floats:
        df = self.df
        locations = _average_rows(self.amplitudes, weights * self.precisions / self.errors**2)
        squares = ((self.amplitudes - locations) / self.errors) ** 2
        scales = np.sqrt(_average_rows(self.precisions * squares, weights)).clip(*self.scale_limits)
        bases = 1 + squares / scales**2 / df
        self.precisions = (df + 1) / df / bases
        constant = math.gamma((df + 1) / 2) / math.gamma(df / 2) / math.sqrt(df * math.pi)
        return np.asarray(constant * bases ** (-(df + 1) / 2) / scales / self.errors)


def _compute_background(amplitudes: Floats, errors: Floats, mode: float, sd: float) -> Floats:
    """Return the densities of genes that are flat, opposite, above or below `mode`, or outliers."""
    opposite = amplitudes[amplitudes < -2 * errors]
    mean, opposite_sd = (opposite.mean(), opposite.std() + 1) if len(opposite) else (-mode, sd)
    excess = np.array([amplitudes - mode, mode - amplitudes]).clip(0)
    scales = _average_rows(excess, np.sign(excess)).clip(2 * sd)
    return np.array(
        [
            _compute_normal_density(amplitudes, errors),
            _compute_normal_density(amplitudes - mean, opposite_sd),
            *(excess * np.exp(-excess / scales) / scales**2),  # gamma, with shape 2
            _compute_normal_density(amplitudes - mode, np.ptp(amplitudes) / 2 + sd),
        ]
    )


def _fit_mixture(
    component: _LogNormalComponent | _StudentComponent,
    min_weight: float,
    background: Floats,
    responsibilities: Floats,
) -> float:
    """Return the best log likelihood among the rows of `component`, mixed with `background`."""
    weights, background_weights = np.array(0.8), np.full((1, len(background)), 1 / len(background))
    for _ in range(_ITERATION_COUNT):
        main = weights * component.fit_density(responsibilities)
        totals = main + (1 - weights) * (background_weights @ background) + _EPSILON
        responsibilities = main / totals
        weights = responsibilities.mean(axis=1, keepdims=True).clip(min_weight, 0.999)
        background_weights = background_weights * ((1 / totals) @ background.T) + _EPSILON
        background_weights /= background_weights.sum(axis=1, keepdims=True)
    return float(np.log(totals).sum(axis=1).max())


def _average_rows(values: Floats, weights: Floats) -> Floats:
    totals = weights.sum(axis=-1, keepdims=True) + _EPSILON
    return np.asarray((weights * values).sum(axis=-1, keepdims=True) / totals)


def _compute_normal_density(deviations: Floats, sds: Floats | float) -> Floats:
    return np.asarray(np.exp(-0.5 * (deviations / sds) ** 2) / sds / math.sqrt(2 * math.pi))
