"""Defines a row of run.py: a call of genekin's public API, its peers, and the targets."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import inputs
from genekin.runtime.arrays import Floats

Agreement = tuple[bool, str]


def build_value_comparison(tolerance: float) -> Callable[[Any, Any], Agreement]:
    """Return a comparison that accepts a relative error up to `tolerance`."""

    def compare_values(actual: Any, expected: Any) -> Agreement:
        error = np.abs(np.subtract(actual, expected)).max() / np.abs(expected).max()
        return error <= tolerance, f"{error:.0e}" if error else "0"

    return compare_values


@dataclass(frozen=True)
class Row:
    create_input: Callable[[], Any]
    implementation: Callable[..., Any]
    peers: Mapping[str, Callable[..., Any]]
    min_speedup: float = 2
    """The target for the fastest peer's time divided by genekin's."""
    max_megabytes: int | None = None
    summarize: Callable[[Any], Any] = lambda output: output
    """Reduces an output to the part that is compared, outside the timed section."""
    compare: Callable[[Any, Any], Agreement] = build_value_comparison(1e-9)  # noqa: RUF009
    repeats: int = 3
    is_seeded: bool = False
    """Whether each repeat passes a new seed to every implementation."""


def get_squared_heights(tree: Floats) -> Floats:
    # Squared, since the peers' matrix product gives equal rows a distance of up to 1e-7.
    return np.sort(tree[:, 2]) ** 2


def build_cost_comparison(name: str, tolerance: float = 0.001) -> Callable[[Any, Any], Agreement]:
    def compare_costs(actual: Any, expected: Any) -> Agreement:
        excess = np.mean(actual) / np.mean(expected) - 1
        return excess <= tolerance, f"mean {name} {excess:+.2%}"

    return compare_costs


ROWS: dict[str, Row] = {}
LARGE, MEDIUM = (20_000, 100), (6_000, 170)


def add_row(
    title: str,
    shape: tuple[int, int],
    *row_arguments: Any,
    create_input: Any = inputs.simulate_clusters,
    **row_options: Any,
) -> None:
    ROWS[f"{title}, {shape[0]:,} x {shape[1]}"] = Row(
        partial(create_input, *shape), *row_arguments, **row_options
    )
