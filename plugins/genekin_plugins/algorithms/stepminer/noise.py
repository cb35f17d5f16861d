"""Estimate the form of the noise that the calibrated null model simulates."""

import numpy as np

from genekin import kernel
from genekin.plugin import BoolArray, Floats, select_evenly_spaced
from genekin_plugins.algorithms.stepminer.correlation import (
    SerialCorrelation,
    estimate_serial_correlation,
)
from genekin_plugins.algorithms.stepminer.null_correction import find_clear_steps, is_noise_normal
from genekin_plugins.algorithms.stepminer.sampling import SEED, sample_rows
from genekin_plugins.algorithms.stepminer.settings import StepMiner
from genekin_plugins.algorithms.stepminer.surrogates import compute_innovations, draw_noise
from genekin_plugins.normal_scores import compute_normal_scores

_MAX_OUTLIER_ROWS, _MAX_CORRELATION_ROWS = 4000, 1000


def estimate_noise(
    values: Floats, times: Floats, fits: kernel.StepFits, settings: StepMiner
) -> tuple[SerialCorrelation, bool]:
    """Return the serial correlation of the noise, and whether it counts as normal."""
    if settings.null_model != "calibrated" or not (is_tested := fits.total > 0).any():
        return SerialCorrelation(), True
    rows = sample_rows(values, is_tested, _MAX_OUTLIER_ROWS)
    is_normal = is_noise_normal(values[rows], fits.p_either[rows])
    if settings.serial_correlation is not None:
        return SerialCorrelation((settings.serial_correlation,)), is_normal
    sample_indices, min_mean = select_evenly_spaced(rows, _MAX_CORRELATION_ROWS), 0.0
    if is_normal:
        correlation = estimate_serial_correlation(values[sample_indices], times)
        # Strong correlation spreads an outlier over several times, so only its innovation shows it.
        if not (min_mean := correlation.mean) or is_noise_normal(
            compute_innovations(values[rows], times, min_mean), fits.p_either[rows]
        ):
            return correlation, True
    has_clear_step = find_clear_steps(fits)[sample_indices]
    return _estimate_from_ranks(values[sample_indices], times, has_clear_step, min_mean), False


def _estimate_from_ranks(
    values: Floats, times: Floats, has_clear_step: BoolArray, min_mean: float
) -> SerialCorrelation:
    """Estimate the correlation from normal scores. Its mean is 0 or at least `min_mean`."""
    scores = compute_normal_scores(values)
    correlation = estimate_serial_correlation(scores, times)
    if correlation.mean:
        # Normal scores smooth a clear step into a drift. Omitting those rows leaves a biased
        # sample of steps, which can raise the estimate too, so the lower estimate is used.
        without_steps = estimate_serial_correlation(scores[~has_clear_step], times)
        correlation = min(correlation, without_steps, key=lambda estimate: estimate.mean)
    if not correlation.mean:
        return correlation
    # Ranks lose information, which attenuates a correlation by their reliability.
    noise = draw_noise(_MAX_CORRELATION_ROWS, times, correlation, np.random.default_rng(SEED))
    unit_rows = [
        kernel.normalize_rows(x, centre=True) for x in (noise, compute_normal_scores(noise))
    ]
    reliability = float(np.mean(np.einsum("ij,ij->i", *unit_rows) ** 2))
    return correlation.scale_values(max(1 / reliability, min_mean / correlation.mean))
