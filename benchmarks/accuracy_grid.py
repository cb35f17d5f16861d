"""Defines the benchmark of `auto` on simulated experiments, and decides which answers are right."""

from collections.abc import Iterable
from dataclasses import asdict
from functools import partial
from typing import Any

import pandas as pd

import genekin as gk
from accuracy_scenarios import Scenario, simulate_experiment

MIN_ADJUSTED_RAND = 0.8
MAX_CLUSTERED_FRACTION = 0.01


def build_scenario_cases(
    scenarios: Iterable[Scenario], seeds: Iterable[int], gene_count: int = 2000
) -> pd.DataFrame:
    """Return each case's `dataset` name, its `entry` in the config, and its factors."""
    cases = [
        {
            "dataset": f"{scenario.name}/seed {seed}",
            "entry": partial(_simulate_dataset, scenario, seed, gene_count),
            "axis": scenario.axis,
            **asdict(scenario),
        }
        for scenario in scenarios
        for seed in seeds
    ]
    return pd.DataFrame(cases)


def _simulate_dataset(scenario: Scenario, seed: int, gene_count: int, _: int) -> gk.Dataset:
    experiment = simulate_experiment(scenario, seed, gene_count)
    classes = [str(label) for label in experiment.expected_labels]
    if scenario.axis == "samples" and experiment.bad_sample is not None:
        # It may be excluded, be a cluster of its own or stay in its group.
        classes[experiment.bad_sample] = ""
    return gk.read(experiment.matrix, samples=experiment.sample_sheet, classes=classes)


def build_scenario_config(cases: pd.DataFrame) -> dict[str, Any]:
    return {
        "datasets": dict(zip(cases["dataset"], cases["entry"], strict=True)),
        "cluster": {"auto": {"recipe": "auto"}},
        # The flat genes are the class "0", and are expected to be in no cluster.
        "unassigned": "one_cluster",
    }


def find_correct_fits(fits: pd.DataFrame) -> "pd.Series[bool]":
    """Return which fits are right, given the cases' factors too. A failed fit is wrong."""
    has_no_clusters = (fits["cluster_count"] <= 1).where(
        fits["axis"] == "samples", fits["clustered"] <= MAX_CLUSTERED_FRACTION
    )
    is_accurate = fits["adjusted_rand"] >= MIN_ADJUSTED_RAND
    return is_accurate.where(fits["truth"] == "planted", has_no_clusters)
