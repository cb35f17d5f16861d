"""Estimate the noise's serial correlation from all rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from genekin import kernel
from genekin.plugin import Floats, IntArray

_MIN_TIMES, _MAX_TIMES = 5, 24
_MAX_PATTERNS = 100
_STEP, _MAX_CORRELATION = 0.1, 0.9
_GRID_SIZE = round(_MAX_CORRELATION / _STEP) + 1
_GRID = tuple(index * _STEP for index in range(_GRID_SIZE))
_MIXTURE_PARAMETER_COUNT = 3
"""The effective number of parameters of weights on a grid. Neighboring points fit alike, so noise
gains far less from them than from as many free parameters."""
_EM_ITERATIONS = 50
# Twice the log likelihood ratio at which a one-sided test rejects independence at the level 0.01.
_CRITICAL_VALUE = 5.41
_EFFECT_VARIANCES = 2 * 3.0 ** np.arange(8)
"""The prior variances of a step or a trend, in units of its sampling variance (Zellner's g). With a
coarser grid, the estimated correlation would compensate for the effect sizes between them."""
_DROPPED_BITS = 14
"""A residual fraction's bin is its float32 representation without these, which keeps 9 bits."""
_FIRST_BIN, _LAST_BIN = (int(np.float32(x).view(np.int32)) >> _DROPPED_BITS for x in (2**-16, 1))
_MAX_TRENDS = 5
_SLOW_DECAYS = 0.6, 0.8
"""The autoregressive coefficients of noise that also has an independent part."""


class SerialCorrelation(NamedTuple):
    """The distribution of the rows' noise: first-order autoregressive, plus independent noise."""

    values: tuple[float, ...] = (0.0,)
    """The correlations between neighboring times that a row can have."""
    weights: tuple[float, ...] = (1.0,)
    """The probability of each of `values`."""
    min_decay: float = 0.0
    """A lower bound on the factor by which a correlation falls with each further lag. With 0, the
    noise has no independent part."""

    @property
    def mean(self) -> float:
        """The mean correlation between neighboring times."""
        return round(float(np.dot(self.values, self.weights)), 2)

    def scale_values(self, factor: float) -> "SerialCorrelation":
        """Return a copy with `values` multiplied by `factor`, up to the largest estimate."""
        return self._replace(values=tuple(min(x * factor, _MAX_CORRELATION) for x in self.values))

    def draw_values(self, row_count: int, rng: np.random.Generator) -> Floats:
        """Return a random correlation for each row."""
        return rng.choice(self.values, row_count, p=self.weights)


def _build_correlation_matrix(first: float, min_decay: float, time_indices: IntArray) -> Floats:
    """Return the correlations between distinct `time_indices`; `first` is that at lag 1."""
    lags = np.abs(time_indices[:, None] - time_indices)
    return np.where(lags, first * max(first, min_decay) ** (lags - 1).clip(0), 1.0)


def estimate_serial_correlation(values: Floats, times: Floats) -> SerialCorrelation:
    """Return the noise's correlation, pooled over the rows.

    The residuals of a row's best fit are biased towards negative correlation, by more for a flat
    row than for a true step. So this maximizes the likelihood with the fit integrated out, in a
    mixture of flat rows, one step and two steps. The Bayesian information criterion decides
    whether the noise has an independent part, whether rows also follow shared trends (the leading
    principal axes) or smooth responses of their own, and whether the correlation varies by row.

    Parameters
    ----------
    values : ndarray, shape (row_count, column_count)
        The measurements, with NaN for missing ones.
    times : ndarray, shape (column_count,)
        Their times, in ascending order. Replicates are averaged.

    Returns
    -------
    SerialCorrelation
        Its values are at most 0.9. It is 0 if one value for all rows would be under about 0.05,
        or if the data do not reject independent noise.
    """
    means = _average_replicates(values, times)
    if not len(means):
        return SerialCorrelation()
    groups = _group_by_pattern(means)

    @cache
    def score_steps(index: int, min_decay: float) -> Floats:
        return np.hstack([group.score_steps(index * _STEP, min_decay) for group in groups])

    if not _maximize_likelihood(lambda index: score_steps(index, 0))[0]:
        return SerialCorrelation()
    bases = {"shared": _find_trends(means), "smooth": _build_smooth_basis(means.shape[1])}

    @cache
    def score_trends(index: int, basis: str) -> Floats:
        return np.hstack([group.score_trends(index * _STEP, bases[basis]) for group in groups])

    def score_rows(model: _Model, index: int) -> Floats:
        scores = score_steps(index, model.min_decay)
        if not model.trend_count:
            return scores
        trend_scores = score_trends(index, model.basis)
        return np.vstack([scores, trend_scores[: model.trend_count * len(_EFFECT_VARIANCES)]])

    models = [
        _Model(0),
        *(_Model(2, min_decay=decay) for decay in _SLOW_DECAYS),
        _Model(_MIXTURE_PARAMETER_COUNT, "smooth", len(bases["smooth"])),
        *(_Model(n * means.shape[1], "shared", n) for n in range(1, len(bases["shared"]) + 1)),
    ]
    candidates, parameter_cost = [], float(np.log(len(means))) / 2
    for model in models:
        penalty = model.parameter_count * parameter_cost
        first, likelihood = _maximize_likelihood(partial(score_rows, model))
        single = SerialCorrelation((first,), (1.0,), model.min_decay)
        candidates.append((likelihood - penalty, single))
        scores = [score_rows(model, index) for index in range(_GRID_SIZE)]
        weights, likelihood = _fit_correlation_weights(scores)
        mixture = SerialCorrelation(_GRID, tuple(weights.tolist()), model.min_decay)
        penalty += _MIXTURE_PARAMETER_COUNT * parameter_cost
        candidates.append((likelihood - penalty, mixture))
    return max(candidates)[1]


class _Model(NamedTuple):
    """A candidate for the form of the noise, and for the responses other than steps."""

    parameter_count: int
    basis: str = ""
    trend_count: int = 0
    """The number of leading rows of the basis that responses can follow."""
    min_decay: float = 0.0


def _build_smooth_basis(time_count: int) -> Floats:
    """Return the cosines with a period of at least 6 times, as rows."""
    frequencies = np.arange(1, time_count // 3 + 1)
    return np.cos(np.outer(frequencies, np.arange(time_count) + 0.5) * np.pi / time_count)


def _fit_correlation_weights(scores: list[Floats]) -> tuple[Floats, float]:
    """Return the distribution of the rows' correlations on `_GRID`, and its log likelihood.

    `scores` has the log likelihoods, models x rows, at each correlation. A row's model and its
    correlation are independent, so EM alternates between two sets of weights.
    """
    stacked = np.array(scores)
    highest = stacked.max(axis=(0, 1))
    likelihoods = np.exp((stacked - highest).clip(-30), dtype=np.float32)
    weights, model_weights = (np.full(n, 1 / n, np.float32) for n in stacked.shape[:2])
    for _ in range(_EM_ITERATIONS):
        by_correlation = model_weights @ likelihoods
        sums = likelihoods @ (1 / (weights @ by_correlation)) / len(highest)
        weights, model_weights = (
            (weights * (sums @ model_weights)).clip(1e-9),
            (model_weights * (weights @ sums)).clip(1e-9),
        )
    likelihood = (highest + np.log(weights @ (model_weights @ likelihoods))).sum()
    return weights.astype(float) / weights.sum(dtype=float), float(likelihood)


def _maximize_likelihood(score_models: Callable[[int], Floats]) -> tuple[float, float]:
    """Return the correlation and its log likelihood. `score_models` takes a multiple of `_STEP`."""

    @cache
    def compute_likelihood(index: int) -> float:
        return _maximize_over_weights(score_models(index))

    index = 0
    while compute_likelihood(index + 1) > compute_likelihood(index):
        index += 1
        if index * _STEP >= _MAX_CORRELATION - 1e-9:
            break
    if not index:
        return 0.0, compute_likelihood(0)
    # The vertex of the parabola through the best grid point and its neighbors.
    index = min(index, _GRID_SIZE - 2)
    left, middle, right = map(compute_likelihood, (index - 1, index, index + 1))
    slope, curvature = (right - left) / 2, min(left - 2 * middle + right, -1e-9)
    offset = float(np.clip(-slope / curvature, -1, 1))
    maximum = middle + slope * offset + curvature * offset**2 / 2
    is_significant = 2 * (maximum - compute_likelihood(0)) > _CRITICAL_VALUE
    return max(round((index + offset) * _STEP, 2), 0.0) * is_significant, maximum


@dataclass(frozen=True)
class _Group:
    """Rows that are observed at the same times."""

    time_indices: IntArray
    rows: Floats

    def score_steps(self, first: float, min_decay: float) -> Floats:
        """Return the log likelihoods, models x rows, of a flat row, of one step and of two."""
        whitening, rows, flat_scores = self._whiten_rows(first, min_decay)
        table, log_scales = _tabulate_bayes_factors(len(whitening))
        scores = [flat_scores]
        for shapes in _list_step_shapes(len(whitening)):
            whitened = shapes @ whitening.T
            whitened /= np.linalg.norm(whitened, axis=1, keepdims=True)
            residuals = 1 - (whitened.astype(np.float32) @ rows.T.astype(np.float32)) ** 2
            indices = (residuals.view(np.int32) >> _DROPPED_BITS) - _FIRST_BIN
            factors = table.take(indices, axis=0, mode="clip").mean(axis=0)
            scores.append(flat_scores + (np.log(factors) + log_scales).T)
        return np.vstack(scores)

    def score_trends(self, first: float, trends: Floats) -> Floats:
        """Return the log likelihoods, models x rows, of the first 1, 2, ... rows of `trends`."""
        whitening, rows, flat_scores = self._whiten_rows(first, 0)
        whitened, scores = whitening @ trends[:, self.time_indices].T, []
        for count in range(1, len(trends) + 1):
            axes, scales, _ = np.linalg.svd(whitened[:, :count], full_matrices=False)
            ratios = (scales / max(scales[0], np.finfo(float).tiny)) ** 2
            scores.append(_compute_log_bayes_factors((rows @ axes).T ** 2, ratios, len(whitening)))
        return flat_scores + np.vstack(scores)

    def _whiten_rows(self, first: float, min_decay: float) -> tuple[Floats, Floats, Floats]:
        """Return the whitening matrix, the whitened unit rows, and their log likelihoods if flat.

        The mean and the variance of each row are integrated out.
        """
        matrix = _build_correlation_matrix(first, min_decay, self.time_indices)
        whitening = np.linalg.inv(np.linalg.cholesky(matrix))
        intercept = whitening.sum(axis=1)
        log_scale = np.log(whitening.diagonal()).sum() - np.log(intercept @ intercept) / 2
        whitening -= np.outer(intercept, intercept @ whitening) / (intercept @ intercept)
        rows = self.rows @ whitening.T
        norms = np.sqrt(np.einsum("ij,ij->i", rows, rows))
        return whitening, rows / norms[:, None], log_scale - (len(whitening) - 1) * np.log(norms)


def _compute_log_bayes_factors(explained: Floats, ratios: Floats, time_count: int) -> Floats:
    """Compare a flat row with a regression on orthonormal axes, at each of `_EFFECT_VARIANCES`.

    `explained` has the fractions of the sum of squares, axes x rows, and `ratios` each axis's
    relative prior variance. The prior is the normal density times the squared effect (a moment
    prior), so that a mixture of such priors can concentrate on one effect size.
    """
    variances = np.outer(_EFFECT_VARIANCES, ratios)
    shrinkage = variances / (1 + variances)
    residuals = 1 - shrinkage @ explained
    moments = (1 - shrinkage).sum(axis=1, keepdims=True) + (time_count - 1) * (
        shrinkage * (1 - shrinkage) @ explained / residuals
    )
    return np.asarray(
        np.log(moments / len(ratios))
        - (time_count - 1) / 2 * np.log(residuals)
        - np.log1p(variances).sum(axis=1, keepdims=True) / 2
    )


@cache
def _tabulate_bayes_factors(time_count: int) -> tuple[Floats, Floats]:
    """Return a step's Bayes factors, bins x variances, scaled into float32; and the log scales."""
    centres = (np.arange(_FIRST_BIN, _LAST_BIN + 1) << _DROPPED_BITS) + (1 << _DROPPED_BITS - 1)
    residuals = centres.astype(np.int32).view(np.float32).astype(float)
    logs = _compute_log_bayes_factors(1 - residuals[None], np.ones(1), time_count).T
    log_scales = logs[0] / 2
    return np.ascontiguousarray(np.exp(logs - log_scales), np.float32), log_scales


def _find_trends(means: Floats) -> Floats:
    """Return the leading principal axes of `means`, as rows, times their singular values."""
    squares, axes = kernel.gram_eigendecomposition(np.nan_to_num(means), of_rows=False)
    return np.asarray(axes * np.sqrt(squares.clip(0))).T[::-1][: min(_MAX_TRENDS, len(axes) // 3)]


@cache
def _list_step_shapes(time_count: int) -> tuple[Floats, Floats]:
    """Return the indicator rows of each fit of one step, and of each fit of two."""
    steps = np.tri(time_count - 1, time_count)
    first, second = np.triu_indices(time_count - 1, 2)
    return steps, steps[second] - steps[first]


def _average_replicates(values: Floats, times: Floats) -> Floats:
    """Return the normalized means at the first times, for the rows that have enough and vary."""
    if not len(values):
        return values
    time_indices = np.unique(times, return_inverse=True)[1]
    time_count = min(int(time_indices.max()) + 1, _MAX_TIMES)
    labels = np.where(time_indices < time_count, time_indices, -1)
    means = kernel.compute_cluster_means(values.T, labels, time_count).T
    means = means[(~np.isnan(means)).sum(axis=1) >= _MIN_TIMES]
    if len(means):
        means = means[~kernel.find_degenerate_rows(means, centre=True)]
    return kernel.normalize_rows(means, centre=True) if len(means) else means


def _group_by_pattern(means: Floats) -> list[_Group]:
    """Return the rows with the most frequent patterns of missing values."""
    bits = 1 << np.arange(means.shape[1])
    patterns = ~np.isnan(means) @ bits
    codes, counts = np.unique(patterns, return_counts=True)
    groups = []
    for code in codes[np.argsort(-counts, kind="stable")[:_MAX_PATTERNS]]:
        observed = np.flatnonzero(code & bits)
        groups.append(_Group(observed, means[patterns == code][:, observed]))
    return groups


def _maximize_over_weights(scores: Floats) -> float:
    """Return the log likelihood of the mixture of models, with its weights fitted by EM."""
    highest = scores.max(axis=0)
    # The floors prevent subnormal numbers, which are slow.
    likelihoods = np.exp((scores - highest).clip(-30), dtype=np.float32)
    weights = np.full(len(scores), 1 / len(scores), np.float32)
    for _ in range(_EM_ITERATIONS):
        weights *= likelihoods @ (1 / (weights @ likelihoods)) / len(highest)
        np.maximum(weights, 1e-12, out=weights)
    return float((highest + np.log(weights @ likelihoods)).sum())
