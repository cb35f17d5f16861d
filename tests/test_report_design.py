"""How a report shows conditions, gene symbols and an analysis with its own values."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex

import genekin as gk

pytestmark = pytest.mark.filterwarnings("ignore::genekin.GenekinWarning")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Two strains over time, wt first; the second analysis has the differences from wt."""
    directory, rng = tmp_path_factory.mktemp("design"), np.random.default_rng(0)
    times, is_mutant = np.tile(np.repeat(range(5), 2), 2), np.repeat([False, True], 10)
    logs = rng.normal(8, 1, (60, 1)) + rng.normal(0, 0.1, (60, 20))
    logs[:20] += 2 * (times > 1)
    logs[20:30] += times * is_mutant
    logs[-1] = np.nan
    matrix = pd.DataFrame(logs, [f"ENSG{index:011}" for index in range(60)]).add_prefix("s")
    sample_sheet = {
        "condition": np.where(is_mutant, "mut", "wt"),
        "time": times,
        "batch": [1, 2] * 4 + [2, 1] * 6,
    }
    pd.DataFrame(sample_sheet, matrix.columns).to_csv(directory / "sheet.csv", index_label="sample")
    matrix.insert(0, "symbol", [f"ABC{index}" for index in range(60)])
    matrix.to_csv(directory / "matrix.csv", index_label="gene")
    steps = [{"filter": {"min_variance": 0.5}}, "subtract_control", "replicates"]
    config = {
        "data": {"matrix": str(directory / "matrix.csv"), "samples": str(directory / "sheet.csv")},
        "cluster": {
            "steps": {"algorithm": "stepminer"},
            "response": {"algorithm": "kmeans", "k": 2, "preprocess": steps},
        },
    }
    return gk.run(config, directory / "out")


def read_viewer_data(run):
    page = (run.path / "report.html").read_text()
    return json.loads(re.search(r'type="application/json">(.*?)</script>', page)[1])


def get_legend_colors(legend):
    pairs = zip(legend.get_texts(), legend.legend_handles, strict=True)
    return {text.get_text(): to_hex(handle.get_color()).upper() for text, handle in pairs}


@pytest.mark.slow
def test_condition_has_one_color_in_all_figures(run):
    tracks = read_viewer_data(run)["analyses"][0]["tracks"]
    track = next(track for track in tracks if track["name"] == "condition")
    expected = dict(zip(track["levels"], track["colors"], strict=True))
    assert len(set(expected.values())) == 2
    for name in "profiles", "stepminer_fits":
        assert get_legend_colors(gk.plot(run["steps"], name).legends[0]) == expected
    for name, panel in ("sample_depths", 0), ("sample_components", 1):
        assert get_legend_colors(gk.plot(run, name).axes[panel].get_legend()) == expected


def test_viewer_has_the_values_of_each_analysis(run):
    data = read_viewer_data(run)
    widths = [data["matrices"][analysis["matrix"]]["width"] for analysis in data["analyses"]]
    assert widths == [20, 5]
    assert data["analyses"][1]["unit"] == "Difference from wt"
    # A mean of replicates from two batches belongs to neither.
    assert [track["name"] for track in data["analyses"][1]["tracks"]] == ["time"]


def test_symbols_are_in_lists_and_figures(run):
    page = (run.path / "report.html").read_text()
    assert "ENSG00000000000\tABC0" in page
    assert "ABC59 (ENSG00000000059)" in page
    assert read_viewer_data(run)["names"][0] == "ABC0"
    for name in "response/heat_map.svg", "steps/stepminer_fits.svg":
        figure = (run.path / name).read_text()
        assert "ABC" in figure
        assert "ENSG" not in figure
