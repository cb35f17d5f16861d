"""The wording of `auto`'s decisions and of the methods paragraph."""

import numpy as np
import pandas as pd
import pytest

import genekin as gk
from genekin.report.sample_quality import describe_components
from genekin_plugins.recipes.module_validators import plan_module_validators


def test_a_single_excluded_gene_has_no_plural_verb():
    counts = np.random.default_rng(0).poisson(np.geomspace(50, 5000, 100)[:, None], (100, 6))
    counts[0] = 0
    decisions = gk.auto(counts, axis="samples").decisions
    assert any(text.startswith("Excluded 1 gene with low expression") for text in decisions)


@pytest.mark.parametrize("step", ["normalize", "counts"])
@pytest.mark.parametrize(("method", "expected"), [("median", True), ("depth", False)])
def test_depth_scaling_cites_no_size_factor_method(step, method, expected, tmp_path):
    config = {
        "data": {"simulate": {"design": "cohort", "genes": 100, "samples": 8}},
        "preprocess": [{step: {"method": method}}],
        "cluster": {"a": {"algorithm": "kmeans", "k": 2}},
    }
    record = gk.run(config, tmp_path, report=False).record
    assert ("Anders" in record["methods"]) == ("Anders" in str(record["citations"])) == expected


@pytest.mark.parametrize("step", ["normalize", "counts"])
@pytest.mark.parametrize(("design", "expected"), [("cohort", True), ("single_cells", False)])
def test_citations_follow_the_method_that_the_data_select(step, design, expected, tmp_path):
    sizes = {"samples": 8} if design == "cohort" else {"cells": 60, "depth": 60}
    config = {
        "data": {"simulate": {"design": design, "genes": 200, **sizes}},
        "preprocess": [step],
        "cluster": {"a": {"algorithm": "kmeans", "k": 2}},
    }
    gk.run(config, tmp_path, report=False)
    record = gk.load(tmp_path).record
    assert ("Anders" in record["methods"]) == ("Anders" in str(record["citations"])) == expected


def test_a_time_course_in_batches_gets_no_circular_trait_tests():
    data = gk.simulate("time_course", genes=50)
    assert plan_module_validators(data, "genes") == ["modules"]
    sample_sheet = data.samples.assign(yield_ng=np.sqrt(np.arange(42)))
    data = gk.read(data.to_frame(), samples=sample_sheet)
    assert "traits" in plan_module_validators(data, "genes")[1]


def test_errors_about_a_result_directory_name_the_remedy(tmp_path):
    analysis = {"algorithm": "kmeans", "k": 2}
    config = {"data": {"simulate": "five_curves"}, "cluster": {"a": analysis, "b": analysis}}
    run = gk.run(config, tmp_path, report=False)
    with pytest.raises(gk.InputError, match=r"pass its result: run\['a'\]"):
        gk.plot(run)
    with pytest.raises(gk.InputError, match=r"Pass its config: .*config\.yaml"):
        gk.run(tmp_path)
    with pytest.raises(gk.InputError, match="Pass its parent directory"):
        gk.load(tmp_path / "a")


def test_unmatched_gene_sets_are_reported_once_for_all_analyses(tmp_path):
    analysis = {"algorithm": "kmeans", "k": 2}
    config = {
        "data": {"simulate": "five_curves"},
        "cluster": {
            "a": analysis,
            "b": {**analysis, "preprocess": [{"filter": {"top_variable": 50}}]},
        },
        "validate": [{"enrichment": {"gene_sets": {"set": ["FOS", "JUN"]}}}],
    }
    with pytest.raises(gk.InputError) as error:
        gk.run(config, tmp_path, report=False)
    assert str(error.value).count("match a gene") == 1


def test_an_unreplicated_time_course_is_described_correctly(tmp_path):
    rng, hours = np.random.default_rng(0), [8, 0, 24, 1, 4, 2]
    trends = rng.normal(size=(100, 1)) * np.argsort(np.argsort(hours))
    matrix = pd.DataFrame(rng.normal(trends, 0.1), columns=[f"{hour}h" for hour in hours])
    matrix.iloc[0, 0] = np.nan
    matrix.rename("g{}".format).to_csv(tmp_path / "matrix.csv")
    config = {
        "data": str(tmp_path / "matrix.csv"),
        "preprocess": [{"impute": {"method": "time"}}],
        "cluster": {"a": {"algorithm": "kmeans", "k": 2}},
    }
    run = gk.run(config, tmp_path / "out", report=False)
    assert "Troyanskaya" not in run.record["methods"]
    assert describe_components(run.quality)[0].follows == "time"
