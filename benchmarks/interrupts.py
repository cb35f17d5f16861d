"""Measures the Ctrl-C latency of large jobs: `python benchmarks/interrupts.py [WORD...]`.

Each job runs in a forked child process, and is interrupted after several delays. Linux only.
"""

import os
import signal
import sys
import time
import traceback
import warnings
from functools import cache

import numpy as np
import pandas as pd

import genekin as gk

SIGNAL_DELAYS = (0.3, 1.5, 4)
TIMEOUT_SECONDS = 10


@cache
def simulate_dataset(row_count, column_count, missing_fraction=0.0):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(row_count, column_count))
    x += rng.normal(size=(8, column_count))[rng.integers(8, size=row_count)]
    x[rng.random(x.shape) < missing_fraction] = np.nan
    sample_sheet = pd.DataFrame(
        {"condition": np.arange(column_count) % 2}, np.arange(column_count).astype(str)
    )
    return gk.read(x, samples=sample_sheet)


def build_fit_job(shape, algorithm, **settings):
    return shape, lambda x: gk.cluster(x, algorithm, **settings).assignments


def build_validation_job(shape, validator, **settings):
    return shape, lambda x: gk.validate(
        gk.cluster(x, "random", k=range(2, 9)), validator, **settings
    )


TALL, HUGE, SQUARE, WIDE = (60_000, 50), (500_000, 40), (20_000, 100), (300, 30_000)
INCOMPLETE = 20_000, 100, 0.05
JOBS = {
    "distances, kendall": ((3000, 2000), lambda x: gk.distances(x, "kendall")),
    "distances, spearman with missing values": (INCOMPLETE, lambda x: gk.distances(x, "spearman")),
    "distances, wide": ((4000, 10_000), lambda x: gk.distances(x, "manhattan")),
    "impute": ((60_000, 50, 0.05), lambda x: gk.preprocess(x, "impute")),
    "ward": build_fit_job(HUGE, "hierarchical", linkage="ward", k=5),
    "single": build_fit_job(HUGE, "hierarchical", linkage="single", k=5),
    "average, pearson": build_fit_job(HUGE, "hierarchical", metric="pearson", k=5),
    "complete": build_fit_job(SQUARE, "hierarchical", linkage="complete", k=5),
    "centroid": build_fit_job(SQUARE, "hierarchical", linkage="centroid", k=5),
    "centroid, pearson": build_fit_job(
        SQUARE, "hierarchical", linkage="centroid", metric="pearson", k=5
    ),
    "leaf order": build_fit_job((12_000, 20), "hierarchical", optimal_ordering=True, k=5),
    "diana": build_fit_job(SQUARE, "diana", k=5),
    "kmeans": build_fit_job(HUGE, "kmeans", k=1000),
    "kmeans, missing values": build_fit_job((200_000, 50, 0.05), "kmeans", k=200),
    "kmedians": build_fit_job(HUGE, "kmedians", k=200),
    "kmedoids": build_fit_job(TALL, "kmedoids", k=100),
    "som": build_fit_job(HUGE, "som", grid="40x40"),
    "som, online": build_fit_job(SQUARE, "som", grid="40x40", training="online", steps=5_000_000),
    "cast": build_fit_job((200_000, 50), "cast", threshold=0.4),
    "mixture": build_fit_job(HUGE, "gaussian_mixture", k=20),
    "mixture, 400 columns": build_fit_job((10_000, 400), "gaussian_mixture", k=5, init="kmeans"),
    "mixture, missing values": build_fit_job(INCOMPLETE, "gaussian_mixture", k=5, init="kmeans"),
    "mixture, 2,000 columns": build_fit_job(
        (12_000, 2000), "gaussian_mixture", k=2, models="VEE", init=[1, 2] * 6000
    ),
    "crc": build_fit_job(HUGE, "crc"),
    "crc, wide": build_fit_job(WIDE, "crc"),
    "crc, estimates": build_fit_job(SQUARE, "crc", sweeps=8, concentration=1e6, chains=2),
    "imm": build_fit_job(HUGE, "imm"),
    "imm, tree": build_fit_job((30_000, 3), "imm", sweeps=40, floor=0),
    "two_way": build_fit_job(HUGE, "two_way"),
    "two_way, wide": build_fit_job(WIDE, "two_way"),
    "plaid": build_fit_job(HUGE, "plaid"),
    "bayesian_plaid": build_fit_job(TALL, "bayesian_plaid"),
    "factor_layers": build_fit_job(TALL, "factor_layers"),
    "differential": build_fit_job(TALL, "differential"),
    "stepminer": build_fit_job((100_000, 400), "stepminer", times="in_order"),
    "stepminer, missing values": build_fit_job(INCOMPLETE, "stepminer", times="in_order"),
    "auto": build_fit_job(HUGE, "auto"),
    "silhouette": build_validation_job((200_000, 50), "silhouette"),
    "dunn": build_validation_job((200_000, 50), "dunn"),
    "connectivity": build_validation_job((200_000, 50), "connectivity"),
    "stability": build_validation_job(TALL, "stability"),
    "fom": build_validation_job(WIDE, "fom"),
    "normality": build_validation_job((3000, 300), "normality"),
}


def measure_latency(job, dataset, signal_delay):
    """Return the seconds from SIGINT to KeyboardInterrupt, or None if the job finished first."""
    read_fd, write_fd = os.pipe()
    if not (child_pid := os.fork()):
        try:
            job(dataset)
        except KeyboardInterrupt:
            os.write(write_fd, str(time.monotonic()).encode())
        except Exception:
            traceback.print_exc()
        finally:
            os._exit(0)
    os.close(write_fd)
    time.sleep(signal_delay)
    signal_time = time.monotonic()
    os.kill(child_pid, signal.SIGINT)
    signal.signal(signal.SIGALRM, lambda *_: os.kill(child_pid, signal.SIGKILL))
    signal.alarm(TIMEOUT_SECONDS)
    with os.fdopen(read_fd) as pipe:
        exception_time = pipe.read()
    signal.alarm(0)
    if os.waitpid(child_pid, 0)[1] == signal.SIGKILL:
        return TIMEOUT_SECONDS
    return float(exception_time) - signal_time if exception_time else None


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore SIGINT
    for name, (shape, job) in JOBS.items():
        if not sys.argv[1:] or any(word in name for word in sys.argv[1:]):
            latencies = [
                measure_latency(job, simulate_dataset(*shape), signal_delay)
                for signal_delay in SIGNAL_DELAYS
            ]
            fields = ("ended" if value is None else f"{value:.2f} s" for value in latencies)
            print(f"{name:32}", *(f"{field:>8}" for field in fields), flush=True)
