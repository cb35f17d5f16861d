"""Tests the options of the figures of modules and of cells."""

import pandas as pd
import pytest
from matplotlib.figure import Figure

import genekin as gk
from test_figure_options import list_texts


@pytest.fixture(scope="module")
def frame():
    return gk.simulate("five_curves", noise=0.5).to_frame()


def assert_shows_selected_clusters(result, name, **options):
    options |= {"clusters": [4, 2], "cluster_names": {4: "shown", 1: "hidden"}}
    host = Figure(figsize=(9, 7))
    for target in {"size": (6, 5)}, {"ax": host.subplots()}:
        figure = gk.plot(result, name, **options, **target)
        figure.draw_without_rendering()
        assert {"shown", "hidden"} & set(list_texts(figure)) == {"shown"}


def test_module_figures_show_the_selected_clusters(frame, tmp_path):
    sheet = pd.DataFrame(
        {"sample": frame.columns, "phase": ["early", "late"] * (frame.shape[1] // 2)}
    )
    result = gk.cluster(gk.read(frame, samples=sheet), "kmeans", k=5)
    frame.to_csv(tmp_path / "second.csv")
    gk.validate(result, "modules")
    gk.validate(result, "traits")
    gk.validate(result, "preservation", data=tmp_path / "second.csv")
    assert_shows_selected_clusters(result, "modules_eigengenes", colormap="PuOr", limits=(-2, 2))
    assert_shows_selected_clusters(result, "traits_associations", colormap="PuOr")
    assert_shows_selected_clusters(result, "preservation_z")


def test_cell_figures_show_the_selected_clusters_and_annotations(frame):
    sheet = pd.DataFrame(
        {"sample": frame.index, "site": list("ab" * 200), "lane": list("xxyy" * 100)}
    )
    data = gk.read(frame.T, samples=sheet, transpose=False)
    result = gk.cluster(data, "kmeans", k=5, axis="samples")
    gk.validate(result, "markers")
    assert_shows_selected_clusters(result, "embedding", colors={4: "red"})
    assert_shows_selected_clusters(result, "markers_dot_plot", colormap="Blues")
    options = {"annotations": ["lane"], "annotation_colors": {"x": "red"}}
    figure = gk.plot(result, "embedding_annotations", **options)
    assert [axes.get_title() for axes in figure.axes] == ["lane"]
    assert [1, 0, 0, 1] in figure.axes[0].collections[0].get_facecolors().tolist()
