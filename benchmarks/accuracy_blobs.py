"""Defines the benchmarks of the algorithm `auto` on blobs, and on data with no clusters."""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import genekin as gk
from genekin.runtime.arrays import Floats

BLOB_FAMILIES: dict[str, dict[str, Any]] = {
    "low noise": {"separation": 8},
    "high noise": {"separation": 4},
    "unequal": {"separation": 6, "layout": "unequal"},
    "elongated": {"separation": 6, "layout": "elongated"},
    "heavy tails": {"separation": 6, "layout": "heavy_tailed"},
    "uneven noise": {"separation": 10, "layout": "uneven"},
    "nested": {"separation": 8, "layout": "nested"},
    "half flat": {"separation": 6, "flat": 0.5},
}
NULL_FAMILIES = (
    "independent",
    "heavy tails",
    "autocorrelated",
    "three factors",
    "one factor",
    "ring",
    "line",
)
NULL_SHAPES = (600, 6), (600, 20), (100, 4), (50, 1000), (12, 500)


def list_blob_cases(seed: int, repeat_count: int) -> Iterator[dict[str, Any]]:
    """Yield each family at each k, in 6 and 20 columns, raw and standardized."""
    seeds = itertools.count(100_000 * seed)
    for _, family, column_count, is_standardized in itertools.product(
        range(repeat_count), BLOB_FAMILIES, (6, 20), (False, True)
    ):
        for k in (4, 6, 8, 12) if family == "nested" else (2, 3, 5, 8, 12, 20):
            name, case_seed = f"{family}/k={k}/{column_count} columns", next(seeds)
            simulate = partial(_simulate_blobs, family, k, column_count, case_seed)
            # Unless they are standardized, flat rows are a cluster of their own.
            expected_k = k + ("flat" in BLOB_FAMILIES[family] and not is_standardized)
            case = _build_case(name, case_seed, simulate, is_standardized)
            yield case | {"family": family, "expected_k": expected_k}


def list_null_cases(seed: int, repeat_count: int) -> Iterator[dict[str, Any]]:
    """Yield each family with no clusters in each shape, raw and standardized."""
    seeds = itertools.count(100_000 * seed)
    for _, family, shape, is_standardized in itertools.product(
        range(repeat_count), NULL_FAMILIES, NULL_SHAPES, (False, True)
    ):
        name, case_seed = f"{family}/{shape[0]}x{shape[1]}", next(seeds)
        simulate = partial(_simulate_null_dataset, family, shape, case_seed)
        yield _build_case(name, case_seed, simulate, is_standardized) | {"family": family}


def build_blob_config(cases: pd.DataFrame) -> dict[str, Any]:
    return {
        "datasets": dict(zip(cases["dataset"], cases["entry"], strict=True)),
        "cluster": {"auto": {"algorithm": "auto"}},
        "unassigned": "one_cluster",
    }


def simulate_null(family: str, shape: tuple[int, int], rng: np.random.Generator) -> Floats:
    """Return noise, one Gaussian distribution or a gradient."""
    row_count, column_count = shape
    values = rng.standard_t(3, shape) if family == "heavy tails" else rng.normal(size=shape)
    if family == "autocorrelated":
        for column in range(1, column_count):
            values[:, column] += 0.8 * values[:, column - 1]
    if family.endswith(("factor", "factors")):
        rank = 1 if family == "one factor" else 3
        values += rng.normal(size=(row_count, rank)) @ rng.normal(size=(rank, column_count))
    if family == "ring":
        phases = rng.random((row_count, 1)) + np.arange(column_count) / column_count
        values += 3 * np.sin(2 * np.pi * phases)
    if family == "line":
        start, end = 2 * rng.normal(size=(2, column_count))
        values += start + rng.random((row_count, 1)) * (end - start)
    return values


def _build_case(name: str, seed: int, simulate: object, is_standardized: bool) -> dict[str, Any]:
    return {
        "dataset": f"{name}/{'standardized' if is_standardized else 'raw'}/seed {seed}",
        "entry": {"matrix": simulate, "preprocess": ["standardize"] * is_standardized},
    }


def _simulate_blobs(family: str, k: int, column_count: int, seed: int, _: int) -> gk.Dataset:
    return gk.simulate("blobs", k=k, samples=column_count, seed=seed, **BLOB_FAMILIES[family])


def _simulate_null_dataset(family: str, shape: tuple[int, int], seed: int, _: int) -> gk.Dataset:
    values = simulate_null(family, shape, np.random.default_rng(seed))
    return gk.read(values, classes=["background"] * len(values))
