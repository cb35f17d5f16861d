"""Adds the rows of run.py for a single Gaussian mixture, and for the growth of the samplers."""

from functools import cache, partial

import numpy as np
from threadpoolctl import ThreadpoolController

import genekin as gk
import inputs
from comparisons import Agreement, add_row
from genekin.runtime.arrays import Floats

COMPONENT_COUNT = 7


def fit_genekin(x: Floats, seed: int) -> float:
    return gk.cluster(x, "gaussian_mixture", k=COMPONENT_COUNT, models="EEE", seed=seed).loglik


@cache
def get_threadpool_controller() -> ThreadpoolController:
    return ThreadpoolController()


def fit_sklearn(x: Floats, seed: int, thread_limit: int | None = None) -> float:
    from sklearn.mixture import GaussianMixture

    mixture = GaussianMixture(COMPONENT_COUNT, covariance_type="tied", random_state=seed)
    with get_threadpool_controller().limit(limits=thread_limit):
        return mixture.fit(x).score(x) * len(x)


def compare_log_likelihoods(actual: list[float], expected: list[float]) -> Agreement:
    gain = np.mean(actual) - np.mean(expected)
    return gain >= 0, f"mean log-likelihood {gain:+.1f}"


# At this size scikit-learn can be faster on one thread, so both settings are timed.
add_row(
    f"one mixture, EEE, k = {COMPONENT_COUNT}",
    (4_000, 20),
    fit_genekin,
    {"sklearn": fit_sklearn, "sklearn on one thread": partial(fit_sklearn, thread_limit=1)},
    compare=compare_log_likelihoods,
    repeats=7,
    is_seeded=True,
)


def count_clusters(data: tuple[Floats, ...], algorithm: str, row_step: int = 1) -> int:
    return gk.cluster(data[0][::row_step], algorithm, seed=1).k


# 21 clusters, so that every tenth row still includes all of them.
for algorithm in "crc", "imm":
    add_row(
        f"growth of {algorithm}",
        (20_000, 20),
        partial(count_clusters, algorithm=algorithm),
        {"a tenth of the rows": partial(count_clusters, algorithm=algorithm, row_step=10)},
        1 / 13,
        create_input=partial(inputs.simulate_replicates, k=21),
        compare=lambda actual, expected: (
            actual[0] == expected[0],
            f"k = {actual[0]} and {expected[0]}",
        ),
        repeats=1,
    )
