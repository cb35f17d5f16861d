"""A reduced scenario grid of benchmarks/accuracy.py."""

import numpy as np
import pandas as pd
import pytest

import genekin as gk
from accuracy_grid import build_scenario_cases, build_scenario_config, find_correct_fits
from accuracy_scenarios import VALUE_TYPES, build_grid

# Every design, truth and nuisance together, each with one of the value types in turn.
REDUCED_GRID = [
    scenario
    for index, scenario in enumerate(build_grid())
    if scenario.value_type == VALUE_TYPES[index // len(VALUE_TYPES) % len(VALUE_TYPES)]
]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::genekin.GenekinWarning")
def test_auto_is_correct_on_the_reduced_grid(tmp_path):
    cases = build_scenario_cases(REDUCED_GRID, seeds=[0], gene_count=600)
    fits = cases.merge(gk.benchmark(build_scenario_config(cases), tmp_path).fits)
    incorrect_fits = fits.loc[
        ~find_correct_fits(fits), ["dataset", "adjusted_rand", "clustered", "error"]
    ]
    assert len(fits) == 36 and len(incorrect_fits) <= 0.05 * len(fits), incorrect_fits.to_string()


@pytest.mark.parametrize("axis", ["genes", "samples"])
def test_only_correct_fits_are_scored_as_correct(axis):
    rows = [
        ("planted", 0.9, 3, 0.2, True),
        ("planted", 0.5, 3, 0.2, False),
        ("planted", np.nan, np.nan, np.nan, False),
        ("nothing", 0.0, 0, 0.0, True),
        ("nothing", 1.0, 1, 1.0, axis == "samples"),
        ("nothing", 1.0, 2, 0.2, False),
        ("nothing", np.nan, np.nan, np.nan, False),
    ]
    columns = ["truth", "adjusted_rand", "cluster_count", "clustered", "expected"]
    fits = pd.DataFrame(rows, columns=columns).assign(axis=axis)
    assert find_correct_fits(fits).tolist() == fits["expected"].tolist()
