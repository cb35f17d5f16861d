"""Test data for the conformance checks, and the checks that apply to every kind of plugin."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from genekin import api
from genekin.data.dataset import Dataset
from genekin.errors import InputError
from genekin.runtime import parallel
from genekin.runtime.arrays import Floats, freeze_array
from genekin.runtime.serialization import compute_digest


def replace_random_values(
    x: Floats, rng: np.random.Generator, fraction: float, value: float
) -> Floats:
    """Return a copy of `x` with a random `fraction` of its elements set to `value`."""
    return np.where(rng.random(x.shape) < fraction, value, x)


EDGE_CASES: dict[str, Callable[[Floats, np.random.Generator], Floats]] = {
    "one row": lambda x, rng: x[:1],
    "one column": lambda x, rng: x[:, :1],
    "one value": lambda x, rng: x[:1, :1],
    "two by two": lambda x, rng: x[:2, :2],
    "three rows": lambda x, rng: x[:3],
    "all equal": lambda x, rng: np.full_like(x, rng.choice([0, 0.1, -7])),
    "equal rows": lambda x, rng: x[[0] * len(x)],
    "equal columns": lambda x, rng: x[:, [0] * x.shape[1]],
    "duplicates": lambda x, rng: x[rng.integers(3, size=len(x))],
    "ties": lambda x, rng: (x > np.median(x)).astype(float),
    "empty rows": lambda x, rng: np.where(rng.random((len(x), 1)) < 0.5, np.nan, x),
    "an empty column": lambda x, rng: np.column_stack([x[:, 1:], np.full(len(x), np.nan)]),
    "all empty": lambda x, rng: x * np.nan,
    "mostly missing values": lambda x, rng: replace_random_values(x, rng, 0.7, np.nan),
    "infinities": lambda x, rng: replace_random_values(x, rng, 0.1, rng.choice([np.inf, -np.inf])),
    "huge values": lambda x, rng: x / np.abs(x).max() * rng.choice([1e30, 1e99]),
    "values beyond the limit": lambda x, rng: x * 1e300,
    "one huge value": lambda x, rng: np.where(x == x.max(), 1e100, x),
    "a huge offset": lambda x, rng: x + 1e15,
    "tiny values": lambda x, rng: x * rng.choice([1e-100, 1e-170, 1e-320]),
    "more columns than rows": lambda x, rng: rng.normal(size=(5, 40)),
}
"""Functions, by title, that derive an edge case from an ordinary matrix and a generator."""


def example_data() -> Dataset:
    """Return a small, fixed dataset for testing plugins.

    Returns
    -------
    Dataset
        Count-like values of 60 genes in three well-separated classes, at four times with two
        replicates each. It has a sample sheet and the genes' classes.

    Examples
    --------
    >>> from genekin.testing import example_data
    >>> example_data().shape
    (60, 8)
    """
    rng, classes = np.random.default_rng(0), np.arange(60) % 3
    log_means = np.array([[4, 4, 8, 8], [8, 8, 4, 4], [4, 8, 8, 4]]).repeat(2, axis=1)
    values = np.rint(2 ** rng.normal(log_means[classes], 0.3))
    names = [f"s{number + 1}" for number in range(8)]
    frame = pd.DataFrame(values, [f"g{number + 1}" for number in range(60)], names)
    sheet = pd.DataFrame({"time": np.arange(8) // 2}, names)
    return api.read(frame, samples=sheet, classes=classes.tolist())


def require_condition(condition: object, message: str) -> None:
    if not condition:
        raise AssertionError(message)


@dataclass(frozen=True)
class PluginFixture:
    """A plugin under test, with its settings, test data and example files."""

    plugin: Any
    settings: dict[str, Any]
    data: Dataset
    files: list[Path]

    def prepare_data(self, data: Dataset | None = None) -> Dataset:
        """Return the data, with replicates merged if the plugin declares that it needs them."""
        data = self.data if data is None else data
        should_merge = getattr(self.plugin, "replicates", False) and "spread" not in data.cells
        return api.preprocess(data, "replicates") if should_merge else data

    def with_values(self, values: Floats) -> Dataset:
        """Return a dataset of `values`, with the test data's metadata if it is large enough."""
        if np.greater(values.shape, self.data.shape).any():
            return Dataset.of(values)
        subset = self.data.take(*(np.arange(size) for size in values.shape))
        return replace(
            subset, storage=freeze_array(np.array(values, order="C"))
        ).require_finite_values()

    @property
    def incomplete_data(self) -> Dataset:
        """The test data with one missing value in every third row."""
        values, rows = self.data.values.copy(), np.arange(0, self.data.shape[0], 3)
        values[rows, (rows + 1) % values.shape[1]] = np.nan
        return self.with_values(values)

    def check_reproducibility(self, compute: Callable[[], object]) -> None:
        """Check that `compute` returns the same result twice, and with one or two threads."""
        digests = []
        for thread_count in 1, 1, 2:
            with parallel.configure_execution(thread_count):
                digests.append(compute_digest(compute()))
        require_condition(
            digests[0] == digests[1], "two calls differ. Draw random numbers only from `rng`."
        )
        require_condition(digests[0] == digests[2], "the result depends on the number of threads")

    def check_edge_cases(self, compute: Callable[[Dataset], object]) -> None:
        """Check that `compute` raises no exception but `InputError` on each of `EDGE_CASES`."""

        def iterate_failures() -> Iterator[str]:
            for seed, (title, make_edge_case) in enumerate(EDGE_CASES.items()):
                values = make_edge_case(self.data.values[:24], np.random.default_rng(seed))
                try:
                    with suppress(InputError):
                        compute(self.prepare_data(self.with_values(values)))
                except Exception as error:
                    yield f"with {title}, {error}"

        messages = list(iterate_failures())
        remedy = "Raise an InputError that says what the data lack."
        require_condition(
            not messages, "\n  ".join([f"the plugin fails on edge cases. {remedy}", *messages[:5]])
        )
