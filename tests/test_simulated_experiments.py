"""The simulations of whole experiments, and the files that `genekin simulate` writes."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import stats

import genekin as gk

SMALL_DESIGNS = {
    "time_course": {"genes": 300},
    "cohort": {"genes": 300, "samples": 30},
    "single_cells": {"genes": 300, "cells": 200},
    "planted_modules": {"genes": 50, "samples": 10, "missing": 0.1},
}


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def list_overrides(design):
    return ["--set", *(f"{name}={value}" for name, value in SMALL_DESIGNS[design].items())]


def read_files(directory):
    paths = filter(Path.is_file, Path(directory).rglob("*"))
    return {path.relative_to(directory): path.read_bytes() for path in paths}


@pytest.mark.parametrize("design", SMALL_DESIGNS)
def test_files_read_back_as_the_simulated_data(design, run_cli):
    _, stdout, _ = run_cli("simulate", design, *list_overrides(design), "--seed", 3, "--json")
    data = gk.read(json.loads(stdout)["files"][0], samples="samples.tsv", classes="classes.tsv")
    expected = gk.simulate(design, seed=3, **SMALL_DESIGNS[design])
    assert (data.sparse is not None) == (design == "single_cells")
    assert_array_equal(data.values, expected.values)
    assert data.classes.equals(expected.classes)
    assert data.samples.to_dict() == expected.samples.to_dict()


def test_gene_set_file_has_the_annotated_sets(run_cli):
    run_cli("simulate", "time_course", *list_overrides("time_course"))
    lines = (line.split("\t") for line in Path("gene_sets.gmt").read_text().splitlines())
    annotation = gk.simulate("time_course", genes=300).annotations["gene_sets"]
    expected = {(name, gene) for gene, names in annotation.items() for name in names.split(";")}
    actual = {(name, gene) for name, _, *genes in lines for gene in genes}
    assert actual == {pair for pair in expected if pair[0]} != set()


def test_a_seed_gives_the_same_bytes_and_no_file_is_overwritten(run_cli):
    command = "simulate", "single_cells", *list_overrides("single_cells"), "--out"
    assert run_cli(*command, "first")[0] == run_cli(*command, "second")[0] == 0
    status, _, stderr = run_cli(*command, "first", "--seed", 2)
    assert status == 2 and "already has counts" in stderr
    assert read_files("first") == read_files("second")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["timecourse"], "Did you mean 'time_course'"),
        (["cohort", "--set", "sample=9"], "Did you mean 'samples'"),
        (["cohort", "--seed", "x"], "seed"),
    ],
)
def test_invalid_arguments_write_nothing(arguments, message, run_cli):
    status, _, stderr = run_cli("simulate", *arguments)
    assert (status, read_files(".")) == (2, {}) and message in stderr


def test_time_course_counts_have_the_stated_dispersion():
    data = gk.simulate("time_course", changed=0, depth_sd=0, batch_sd=0, dispersion=0.1)
    counts = data.values[data.values.mean(axis=1) > 50]
    means, variances = counts.mean(axis=1), counts.var(axis=1, ddof=1)
    assert np.median((variances - means) / means**2) == pytest.approx(0.1, rel=0.1)


def test_only_the_drifting_genes_change_in_the_control():
    data = gk.simulate("time_course", depth_sd=0, batch_sd=0, fold_change=4)
    logs = np.log2(data.to_frame() + 1)
    changes = {
        condition: (logs[f"{condition}_24h_1"] - logs[f"{condition}_0h_1"])
        .groupby(data.classes)
        .median()
        for condition in ("control", "treated")
    }
    assert list(changes["control"].index[changes["control"].abs() > 0.3]) == ["culture_drift"]
    assert changes["treated"]["sustained_induction"] == pytest.approx(2, abs=0.2)
    assert 0.85 < (data.classes == "").mean() < 0.95


def test_cohort_has_classes_of_samples_that_the_traits_follow():
    data = gk.simulate("cohort", genes=20, samples=1000)
    p_values = {
        trait: stats.f_oneway(*(group for _, group in data.samples[trait].groupby(data.classes)))[1]
        for trait in ("age", "bmi")
    }
    assert p_values["age"] < 1e-10 and p_values["bmi"] > 0.001
    assert gk.cluster(data, "kmeans", k=2).axis == "samples"


def test_a_config_without_a_source_names_the_key_matrix():
    with pytest.raises(gk.InputError, match=r"'path'. Choose from: matrix, simulate"):
        gk.run({"data": {"path": "x.tsv"}, "cluster": {"a": {"algorithm": "kmeans", "k": 2}}})
