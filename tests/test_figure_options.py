"""Tests the options of `gk.plot`, and a config's `figures`."""

import io
import itertools
from pathlib import Path

import jsonschema
import numpy as np
import pandas as pd
import pytest
import yaml
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.image import imread
from matplotlib.text import Annotation, Text
from scipy.optimize import minimize

import genekin as gk
from genekin.pipeline.schema import build_config_schema
from genekin.report.figures import list_result_figures
from genekin.report.gene_labels import spread_positions

SAMPLES = [f"s{index}" for index in range(8)]
SHEET = pd.DataFrame(
    {"sample": SAMPLES, "condition": ["control"] * 4 + ["drug"] * 4, "site": list("ab" * 4)}
).assign(arm=lambda sheet: sheet["condition"].str.upper())
# The clusters 3, 1 and 2 have the rows 0 to 59, 60 to 109, and 110 to 149.
GENES = [f"SYM{index}" for index in (*range(10), *range(60, 70))]
CONFIG = f"""\
data: {{matrix: m.csv, samples: s.csv}}
cluster: {{first: {{algorithm: kmeans, k: 3}}}}
report: false
figures:
  figure_1:
    genes: [{", ".join(GENES)}]
    clusters: [3, 1]
    cluster_names: {{3: Late}}
    size: [4, 5]
  figure_2: {{plot: profiles, clusters: [2], formats: [svg]}}
"""


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    values = rng.normal(0, 2, (3, 8)).repeat([60, 50, 40], axis=0) + rng.normal(0, 0.2, (150, 8))
    table = pd.DataFrame(values, pd.Index([f"g{i}" for i in range(150)], name="id"), SAMPLES)
    table.insert(0, "symbol", [f"SYM{index}" for index in range(150)])
    return table


@pytest.fixture(scope="module")
def result(frame):
    return gk.cluster(gk.read(frame, samples=SHEET), "kmeans", k=3)


def list_texts(figure):
    return [text.get_text() for text in figure.findobj(Text)]


def assert_labels_are_legible(figure, expected_texts):
    figure.draw_without_rendering()
    labels = figure.findobj(Annotation)
    assert sorted(label.get_text() for label in labels) == sorted(expected_texts)
    boxes = [Text.get_window_extent(label) for label in labels]
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))
    assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.corners())


@pytest.mark.parametrize("name", ["heat_map", "profiles"])
@pytest.mark.parametrize("options", [{}, {"size": (5, 3.5), "title": "Title"}])
def test_gene_labels_do_not_overlap(result, name, options):
    figure = gk.plot(result, name, genes=GENES, clusters=[3, 1], **options)
    assert_labels_are_legible(figure, GENES)
    assert not options or tuple(figure.get_size_inches()) == options["size"]


def test_leader_line_points_at_its_gene(result, frame):
    figure = gk.plot(result, genes={"g7": "first", "sym70": "second"}, clusters=[3, 1])
    image = figure.axes[0].images[0].get_array()
    rows = {label.get_text(): image[int(label.xy[1])] for label in figure.findobj(Annotation)}
    assert np.allclose(rows["first"], frame.loc["g7", SAMPLES].astype(float))
    assert np.allclose(rows["second"], frame.loc["g70", SAMPLES].astype(float))
    assert image.shape == (110, 8)
    assert np.allclose(image[:60].mean(axis=0), result.profiles.loc[3])


def test_spread_positions_minimizes_the_squared_displacement():
    targets = np.sort(np.random.default_rng(0).uniform(0, 100, 12))
    constraint = {"type": "ineq", "fun": lambda x: np.diff(x) - 7}
    expected = minimize(
        lambda x: np.mean((x - targets) ** 2),
        np.linspace(4, 96, 12),
        bounds=[(3.5, 96.5)] * 12,
        constraints=constraint,
    ).x
    assert np.allclose(spread_positions(targets, 7, 100), expected, atol=0.01)


def test_gene_is_labelled_in_a_heat_map_of_sample_clusters(frame):
    result = gk.cluster(gk.read(frame), "hierarchical", k=2, axis="samples")
    figure = gk.plot(result, genes="SYM3", clusters=1)
    assert_labels_are_legible(figure, ["SYM3"])
    assert figure.axes[0].images[0].get_array().shape == (150, result.sizes[0])


def test_volcano_plot_labels_the_requested_genes(result):
    differential = gk.cluster(result.data, "differential", sweeps=8)
    assert_labels_are_legible(gk.plot(differential, "differential_volcano", genes=GENES), GENES)


def test_annotations_colors_and_limits_are_applied(result):
    options = {"annotations": ["arm"], "annotation_colors": {"DRUG": "red"}, "limits": (-1, 2)}
    figure = gk.plot(result, colormap="magma", value_label="Level", **options)
    image = figure.axes[0].images[0]
    assert (image.get_cmap().name, image.get_clim()) == ("magma", (-1, 2))
    assert {"arm", "DRUG", "Level"} <= set(list_texts(figure))
    assert not {"site", "condition"} & set(list_texts(figure))
    assert "#ff0000" in [to_hex(p.get_facecolor()) for axes in figure.axes for p in axes.patches]


def test_cluster_colors_apply_to_one_figure_only(result):
    def get_line_color(**options):
        return gk.plot(result, "profiles", clusters=[2], **options).axes[0].lines[0].get_color()

    assert (get_line_color(colors={2: "teal"}), get_line_color()) == ("#008080", "#E69F00")


@pytest.mark.parametrize("layout", [None, "constrained", "tight"])
@pytest.mark.parametrize("name", ["heat_map", "profiles"])
def test_figure_is_drawn_within_an_existing_axes(result, layout, name):
    figure = Figure(figsize=(12, 5), layout=layout)
    left, right = figure.subplots(1, 2)
    assert gk.plot(result, name, ax=right, genes=GENES, clusters=[3, 1]) is figure
    assert_labels_are_legible(figure, GENES)
    assert right.has_data()
    assert not left.has_data()
    assert right.bbox.x0 > left.bbox.x1
    assert tuple(figure.get_size_inches()) == (12, 5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [
        ("auto", {}),
        ("som", {"k": 4}),
        ("crc", {"sweeps": 20}),
        ("gaussian_mixture", {"k": [2, 3], "models": "EII"}),
        ("differential", {"sweeps": 8}),
        ("stepminer", {"times": "in_order"}),
        ("plaid", {}),
        ("two_way", {"k": 3}),
    ],
)
def test_every_figure_accepts_size_title_and_ax(result, algorithm, settings):
    fitted = gk.cluster(result.data, algorithm, **settings)
    for name, spec in list_result_figures(fitted).items():
        if spec.render():
            figure = gk.plot(fitted, name, size=(6, 5), title="Title")
            assert tuple(figure.get_size_inches()) == (6, 5)
            figure = Figure(figsize=(8, 7))
            gk.plot(fitted, name, ax=figure.subplots(), title="Title").draw_without_rendering()
            assert "Title" in list_texts(figure)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("heat_map", {"genes": ["SYM1x"]}, "no gene has the id or symbol 'SYM1x'. Did you mean"),
        ("heat_map", {"genes": "g120", "clusters": [1]}, r"SYM120 \(cluster 2\)"),
        ("profiles", {"genes": "g120", "clusters": [1]}, r"SYM120 \(cluster 2\)"),
        ("profiles", {"clusters": [4]}, "cluster 4 does not exist at k = 3. Choose from: 1, 2, 3"),
        ("heat_map", {"clusters": [0]}, "cluster 0 is empty"),
        ("heat_map", {"clusters": [1, 1]}, "listed twice"),
        ("heat_map", {"colors": {1: "reddish"}}, "is not a color"),
        ("heat_map", {"colormap": "virdis"}, "Did you mean 'viridis'"),
        ("heat_map", {"annotations": "sit"}, "Did you mean 'site'"),
        ("heat_map", {"annotation_colors": {"drugs": "red"}}, "Did you mean 'drug'"),
        ("heat_map", {"gens": []}, "Did you mean 'genes'"),
        ("heat_map", {"size": (1, 1)}, "Increase `size`"),
        ("heat_map", {"size": (5, 2.2), "genes": [f"g{i}" for i in range(60)]}, "Label fewer"),
        ("heat_map", {"ax": "left"}, "must be one matplotlib Axes"),
        ("profiles", {"colormap": "magma"}, "`colormap` does not apply"),
    ],
)
def test_invalid_option_is_rejected(result, name, options, message):
    with pytest.raises(gk.InputError, match=message):
        gk.plot(result, name, **options)


def test_excluded_gene_is_rejected_with_the_reason(frame):
    data = gk.preprocess(gk.read(frame), {"select": {"drop_genes": ["g3"]}})
    with pytest.raises(gk.InputError, match=r"'SYM3' was excluded \(select"):
        gk.plot(gk.cluster(data, "kmeans", k=3), genes=["SYM3"])


@pytest.fixture
def run_config(frame, write_file, run_cli):
    write_file("m.csv", frame.to_csv())
    write_file("s.csv", SHEET.to_csv(index=False))
    return lambda text: run_cli("run", write_file("c.yaml", text))


def test_config_writes_editable_figures(run_config):
    assert run_config(CONFIG)[0] == 0
    files = {path.name: path.read_bytes() for path in Path("results/figures").iterdir()}
    assert sorted(files) == ["figure_1.pdf", "figure_1.png", "figure_1.svg", "figure_2.svg"]
    assert all(f">{text}</text>".encode() in files["figure_1.svg"] for text in [*GENES, "Late"])
    assert b"/FontFile2" in files["figure_1.pdf"]
    assert gk.reproduce("results").identical
    assert gk.run("results/config.yaml").previous_path is None
    assert Path("results/figures/figure_1.pdf").read_bytes() == files["figure_1.pdf"]
    jsonschema.validate(
        yaml.safe_load(Path("results/config.yaml").read_text()), build_config_schema()
    )


def test_unknown_gene_in_a_config_is_rejected_before_fitting(run_config):
    status, _, stderr = run_config(CONFIG.replace("SYM9,", "ABSENT,"))
    assert (status, Path("results").exists()) == (2, False)
    assert "c.yaml, line 6: figures.figure_1.genes: no gene has" in stderr


def test_unknown_cluster_in_a_config_fails_only_its_figure(run_config):
    status, _, stderr = run_config(CONFIG.replace("clusters: [2]", "clusters: [7]"))
    assert (status, list(gk.load("results").failures)) == (1, ["figures/figure_2"])
    assert "cluster 7 does not exist" in stderr


def find_text_box(figure, content):
    figure.draw_without_rendering()
    (text,) = {t for t in figure.findobj(Text) if t.get_visible() and t.get_text() == content}
    return text.axes, text.get_window_extent()


def test_cluster_name_is_centered_in_its_band_or_listed_in_the_legend(result):
    names = {3: "Late induced", 1: "Immediate early response genes"}
    figure = gk.plot(result, clusters=[3, 1], cluster_names=names, size=(5, 3))
    axes, box = find_text_box(figure, names[3])
    assert (box.y0 + box.y1) / 2 == pytest.approx(axes.transData.transform((0, 30))[1], abs=2)
    assert {"1", f"1: {names[1]}"} <= set(list_texts(figure))
    assert names[1] not in list_texts(figure)


def test_fitted_labels_stay_within_the_figure_at_any_resolution(frame):
    result = gk.cluster(gk.read(frame), "kmeans", k=3)
    gene_sets = {"HALLMARK_OXIDATIVE_PHOSPHORYLATION": result.ids[:60].tolist()}
    gene_sets |= {"HALLMARK_INTERFERON_GAMMA_RESPONSE": result.ids[60:].tolist()}
    gk.validate(result, "enrichment", gene_sets=gene_sets)
    names = {1: "Immediate early response", 2: "Sustained late response"}
    figure = gk.plot(result, "enrichment_terms", cluster_names=names, size=(5, 4))
    assert not find_text_box(figure, names[1])[1].overlaps(find_text_box(figure, names[2])[1])
    for dpi in 80, 130, 300:
        pixels = imread(io.BytesIO(figure.to_png(dpi=dpi)))
        assert (pixels[:, 0] == 1).all() and (pixels[-1] == 1).all()


def test_a_size_that_overprints_the_row_labels_is_rejected(frame):
    subtypes = gk.cluster(gk.read(frame), "kmeans", k=4, axis="samples")
    gk.validate(subtypes, "markers")
    with pytest.raises(gk.InputError, match="labels do not fit"):
        gk.plot(subtypes, "markers_dot_plot", size=(5, 1.6))


def test_a_numeric_annotation_has_an_ordered_scale():
    ages = np.random.default_rng(0).permutation(np.arange(80, 110).repeat(2))
    names = [f"p{index}" for index in range(60)]
    values = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 60)), columns=names)
    data = gk.read(values, samples=pd.DataFrame({"sample": names, "age": ages}))
    figure = gk.plot(gk.cluster(data, "kmeans", k=2), annotations="age", size=(5, 4))
    assert {"80", "109"} <= set(list_texts(figure))
    brightness = figure.axes[-1].images[0].get_array()[0, :, 0]
    assert (np.diff(brightness[np.argsort(ages)]) <= 0).all() and len(set(brightness)) == 30


@pytest.mark.parametrize("is_intermixed", [False, True])
def test_intermixed_clusters_get_a_legend(is_intermixed):
    anndata, rng = pytest.importorskip("anndata"), np.random.default_rng(0)
    points = rng.normal(size=(200, 2)) + np.repeat([0, 20], 100)[:, None]
    cells = anndata.AnnData(obs=pd.DataFrame(index=[f"c{index}" for index in range(200)]))
    cells.obsm["X_pca"] = np.column_stack([points, rng.normal(size=200)])
    cells.obsm["spatial"] = rng.permutation(points) if is_intermixed else points
    (axes,) = gk.plot(gk.cluster(cells, "kmeans", k=2, obsm="X_pca"), "embedding").axes
    assert (axes.get_legend() is not None, len(axes.texts)) == (
        is_intermixed,
        2 - 2 * is_intermixed,
    )
