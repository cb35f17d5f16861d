"""Measures the false-positive rate and the power of StepMiner's default null model.

Usage: python benchmarks/stepminer_null.py [SEED]
"""

import sys
import warnings

import numpy as np

import genekin as gk

ROW_COUNT, TIME_COUNTS, BURN_IN_COUNT = 4000, (8, 15, 30), 40


def draw_series(rng, shape, correlations, is_heavy_tailed=False):
    """Return stationary autoregressive rows, with normal innovations or Student's t (3 df)."""
    size = shape[0], shape[1] + BURN_IN_COUNT
    series = rng.standard_t(3, size) if is_heavy_tailed else rng.normal(size=size)
    for index in range(1, size[1]):
        series[:, index] *= np.sqrt(1 - correlations**2)
        series[:, index] += correlations * series[:, index - 1]
    return series[:, BURN_IN_COUNT:]


def draw_log_counts(rng, shape):
    means = np.geomspace(0.5, 100, shape[0])[:, None] * np.exp(0.6 * draw_series(rng, shape, 0.6))
    return np.log2(1 + rng.poisson(means))


NOISE_BY_NAME = {
    "Student's t": lambda rng, shape: rng.standard_t(3, shape),
    "Log-normal": lambda rng, shape: rng.lognormal(size=shape),
    "AR 0.6": lambda rng, shape: draw_series(rng, shape, 0.6),
    "AR 0.8 plus independent noise": lambda rng, shape: (
        draw_series(rng, shape, 0.8) + rng.normal(0, 0.7, shape)
    ),
    "AR 0.5, t innovations": lambda rng, shape: draw_series(rng, shape, 0.5, True),
    "AR 0.75, t innovations": lambda rng, shape: draw_series(rng, shape, 0.75, True),
    "exp of AR 0.6": lambda rng, shape: np.exp(draw_series(rng, shape, 0.6)),
    "Logs of counts with AR means": draw_log_counts,
    "AR 0.2 or 0.7": lambda rng, shape: draw_series(rng, shape, rng.choice([0.2, 0.7], shape[0])),
    "AR 0 to 0.8, t innovations": lambda rng, shape: draw_series(
        rng, shape, rng.uniform(0, 0.8, shape[0]), True
    ),
}


def find_calls(values):
    return gk.cluster(values, "stepminer").tables["steps"]["p"].to_numpy() <= 0.05


def main(seed=0):
    warnings.simplefilter("ignore")
    rng = np.random.default_rng(seed)
    print(f"| Noise | Flat rows called at {TIME_COUNTS} times | Steps of 5 SDs called |")
    for name, draw_noise in NOISE_BY_NAME.items():
        false_rates, powers = [], []
        for time_count in TIME_COUNTS:
            values = draw_noise(rng, (ROW_COUNT, time_count))
            false_rates.append(f"{find_calls(values).mean():.3f}")
            height = 5 * values.std()
            cuts = rng.integers(2, time_count - 1, (len(values[::3]), 1))
            values[::3] += (
                height * rng.choice([-1, 1], cuts.shape) * (np.arange(time_count) >= cuts)
            )
            powers.append(f"{find_calls(values)[::3].mean():.0%}")
        print(f"| {name} |", " | ".join(false_rates + powers), "|", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
