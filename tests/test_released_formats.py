"""Result directories written by a release load completely. The archives are never rewritten."""

import json
import tarfile
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import genekin as gk

ARCHIVES = sorted((Path(__file__).parent / "result_directories").glob("format-*.tar.xz"))
ANALYSIS_NAMES = {
    "verdict": ["auto"],
    "two_conditions": ["auto"],
    "derived": ["kmeans", "steps", "finer", "coarser"],
}
ANALYSES = [(name, analysis) for name, analyses in ANALYSIS_NAMES.items() for analysis in analyses]


@pytest.fixture(scope="module", params=ARCHIVES, ids=lambda path: path.name)
def extracted_directory(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("released")
    with tarfile.open(request.param) as archive:
        archive.extractall(directory, filter="data")
    return directory


def assert_matches_file(table, path):
    """Compare a loaded table with the text of its file, column by column."""
    expected = pd.read_csv(path, sep="\t", dtype=str, keep_default_na=False)
    assert [str(name) for name in table.columns] == list(expected.columns)
    for (_, column), (_, text) in zip(table.items(), expected.items(), strict=True):
        if column.dtype.kind in "if":
            numbers = [np.nan if field in ("", "NA") else float(field) for field in text]
            assert_array_equal(column.to_numpy(float, na_value=np.nan), numbers)
        else:
            assert list(map(str, column)) == [field.removeprefix("'") for field in text]


@pytest.mark.parametrize("name", ANALYSIS_NAMES)
def test_run_tables_load(extracted_directory, name):
    run = gk.load(extracted_directory / name)
    assert list(run) == ANALYSIS_NAMES[name]
    assert_matches_file(run.clusters, extracted_directory / name / "clusters.tsv")
    assert_matches_file(run.scores, extracted_directory / name / "scores.tsv")
    assert_matches_file(
        run.data.to_frame().reset_index(), extracted_directory / name / "processed.tsv"
    )
    assert_matches_file(run.data.samples.reset_index(), extracted_directory / name / "samples.tsv")
    assert_array_equal(run.data.unmixed.values, np.load(extracted_directory / name / "unmixed.npy"))
    for path in (extracted_directory / name).glob("processed_*.tsv"):
        array = run.data.cells[path.stem.removeprefix("processed_")]
        table = pd.DataFrame(array, run.data.to_frame().index, run.data.samples.index)
        assert_matches_file(table.reset_index(), path)


@pytest.mark.parametrize(("name", "analysis"), ANALYSES)
def test_every_table_loads_at_every_k(extracted_directory, name, analysis):
    result, directory = (
        gk.load(extracted_directory / name)[analysis],
        extracted_directory / name / analysis,
    )
    symbols = {} if result.data.rows.symbols is None else {"symbol": result.data.rows.symbols}
    labels = {f"k{k}": result.at(k).labels for k in result.ks}
    tables = {
        "labels": pd.DataFrame({"id": result.ids, **labels, **symbols}),
        "profiles": result.profiles.reset_index(),
        "assignments": result.assignments,
        "tree": pd.DataFrame(result.tree, columns=["left", "right", "height", "size"]),
        **{f"k{k}/assignments": result.at(k).assignments for k in result.ks},
    }
    if result.memberships is not None:
        memberships = dict(enumerate(result.memberships.T, 1))
        tables["memberships"] = pd.DataFrame({"id": result.ids, **memberships, **symbols})
    for title, table in result.tables.items():
        tables[f"tables/{title}"] = tables[f"validation/{title}"] = table
    for path in directory.rglob("*.tsv"):
        assert_matches_file(tables[path.relative_to(directory).with_suffix("").as_posix()], path)
    for path in directory.glob("parameters/*.npy"):
        assert_array_equal(result.parameters[path.stem], np.load(path))


def test_sparse_values_and_components_load(tmp_path):
    with tarfile.open(ARCHIVES[2]) as archive:
        archive.extractall(tmp_path, filter="data")
    data = gk.load(tmp_path / "cells").data
    assert_matches_file(data.to_frame().reset_index(), tmp_path / "cells/processed.tsv")
    assert_matches_file(data.components.loading_table, tmp_path / "cells/loadings.tsv")
    logs = data.expression.take(np.isin(data.expression.genes, data.components.features.ids))
    np.testing.assert_allclose(data.components.project(logs.sparse).T, data.values, atol=1e-9)


@pytest.mark.parametrize("name", ["verdict", "two_conditions"])
def test_verdict_loads(extracted_directory, name):
    result = gk.load(extracted_directory / name)["auto"]
    fits = json.loads((extracted_directory / name / "auto/result.json").read_text("utf-8"))["fits"]
    (expected,) = (fit["verdict"] for fit in fits if fit["verdict"])
    assert result.k == expected["k"] > 1
    for check in expected["checks"]:
        check["direction"] = check.pop("wanted")
    assert {key: asdict(result.verdict)[key] for key in expected} == expected
    assert expected["summary"] in str(result.verdict)


@pytest.mark.parametrize(("name", "analysis"), ANALYSES)
def test_every_figure_is_redrawn(extracted_directory, name, analysis):
    result = gk.load(extracted_directory / name)[analysis]
    figure_names = [path.stem for path in (extracted_directory / name / analysis).glob("*.png")]
    assert len(figure_names) >= 2
    for figure_name in figure_names:
        assert gk.plot(result, figure_name).axes
