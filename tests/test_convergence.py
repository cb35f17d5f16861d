"""Compares the convergence diagnostics with those of ArviZ."""

import numpy as np
import pytest
from scipy import signal

from genekin import kernel

array_stats = pytest.importorskip("arviz_stats.base").array_stats


def simulate_traces(chain_count, sweep_count, autocorrelation, chain_offset=0, seed=0):
    """Return AR(1) chains whose means differ by multiples of `chain_offset`."""
    noise = np.random.default_rng(seed).normal(size=(chain_count, sweep_count))
    offsets = chain_offset * np.arange(chain_count)[:, None]
    return signal.lfilter([1], [1, -autocorrelation], noise) + offsets


@pytest.mark.parametrize("shape", [(2, 4), (4, 101), (3, 1000)])
@pytest.mark.parametrize(("autocorrelation", "chain_offset"), [(0, 0), (0.9, 0), (-0.5, 2)])
def test_split_rhat_equals_arviz(shape, autocorrelation, chain_offset):
    traces = simulate_traces(*shape, autocorrelation, chain_offset)
    expected = array_stats.rhat(traces, method="split")
    assert kernel.split_rhat(traces) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(
    "design",
    [
        (4, 1000, 0),
        (4, 1000, 0.5),
        (4, 1000, 0.9),
        (1, 2001, 0.7),
        (4, 1000, 0.5, 3),
        (4, 4, 0.9),
        (4, 11, 0.9, 1),
        (2, 24, 0.3),
    ],
)
def test_effective_size_equals_arviz(design):
    for seed in range(30):
        traces = simulate_traces(*design, seed=seed)
        draw_count = len(traces) * (traces.shape[1] // 2 * 2)
        expected = min(array_stats.ess(traces, method="mean"), draw_count)
        assert kernel.effective_size(traces) == pytest.approx(expected, rel=1e-9)


def test_effective_size_is_capped_at_draw_count_unlike_arviz():
    traces = simulate_traces(4, 1000, autocorrelation=-0.5)
    assert kernel.effective_size(traces) == traces.size < array_stats.ess(traces, method="mean")
