"""Simulate flat rows: normal noise, and surrogates that reuse the values of observed rows."""

from collections.abc import Iterator

import numpy as np

from genekin.plugin import Floats, stop_if_asked
from genekin_plugins.algorithms.stepminer.correlation import SerialCorrelation
from genekin_plugins.algorithms.stepminer.sampling import SEED


def draw_noise(
    row_count: int, times: Floats, correlation: SerialCorrelation, rng: np.random.Generator
) -> Floats:
    """Return rows of normal noise, with one autoregressive series per replicate index."""
    noise = rng.normal(size=(len(times), row_count))
    if correlation.mean:
        firsts = correlation.draw_values(row_count, rng)
        decays = firsts.clip(correlation.min_decay)
        _apply_autoregression(noise, times, decays)
        if correlation.min_decay:
            fractions = firsts / decays
            noise = fractions**0.5 * noise + (1 - fractions) ** 0.5 * rng.normal(size=noise.shape)
    return np.ascontiguousarray(noise.T)


def permute_values(
    rows: Floats, count: int, times: Floats, correlation: SerialCorrelation
) -> Floats:
    """Return `count` copies of `rows` with their values in the rank order of normal noise.

    They imitate a monotone transformation of correlated noise, such as unlogged values or counts.
    The shape is (count, row_count, column_count). Missing values keep their columns.
    """
    surrogates, ascending = np.empty((count, *rows.shape)), np.sort(rows)
    for index, surrogate in enumerate(surrogates):
        stop_if_asked()
        # With common random numbers, the larger of two nulls' p-values adds no simulation error.
        rng = np.random.default_rng([SEED, index + 1])
        order = np.argsort(draw_noise(len(rows), times, correlation, rng) + 0 * rows)
        np.put_along_axis(surrogate, order, ascending, axis=1)
    return surrogates


def permute_innovations(
    rows: Floats, count: int, times: Floats, correlation: SerialCorrelation
) -> Floats:
    """Return `count` copies of `rows` with their autoregressive innovations permuted.

    They imitate outliers that decay over the following times. The shape is as in `permute_values`.
    """
    innovations = compute_innovations(rows, times, correlation.mean)
    surrogates = permute_values(innovations, count, times, SerialCorrelation())
    columns = np.nan_to_num(surrogates.reshape(-1, len(times)).T, copy=True)
    decays = correlation.draw_values(columns.shape[1], np.random.default_rng(SEED))
    _apply_autoregression(columns, times, decays)
    return np.asarray(columns.T.reshape(surrogates.shape) + 0 * rows)


def compute_innovations(rows: Floats, times: Floats, decay: float) -> Floats:
    """Invert the autoregression of `rows` about their medians. NaN stays NaN."""
    centered = (rows - np.nanmedian(rows, axis=1, keepdims=True)).T
    innovations = centered.copy()
    for column, previous_column, lag in _list_successive_columns(times):
        weight = decay**lag
        predicted = weight * np.nan_to_num(centered[previous_column])
        innovations[column] = (centered[column] - predicted) / (1 - weight**2) ** 0.5
        centered[column] = np.where(np.isnan(centered[column]), predicted, centered[column])
    return np.asarray(innovations.T)


def _apply_autoregression(innovations: Floats, times: Floats, decays: Floats) -> None:
    """Turn `innovations`, columns x rows, into stationary series in place; one decay per row."""
    for column, previous_column, lag in _list_successive_columns(times):
        weights = decays**lag
        innovations[column] *= np.sqrt(1 - weights**2)
        innovations[column] += weights * innovations[previous_column]


def _list_successive_columns(times: Floats) -> Iterator[tuple[int, int, int]]:
    """Yield each column, the previous one with its replicate index, and their lag in times."""
    _, first_columns, time_indices = np.unique(times, return_index=True, return_inverse=True)
    previous_by_replicate: dict[int, int] = {}
    for column, time_index in enumerate(time_indices):
        replicate = column - first_columns[time_index]
        if (previous_column := previous_by_replicate.get(replicate)) is not None:
            yield column, previous_column, int(time_index - time_indices[previous_column])
        previous_by_replicate[replicate] = column
