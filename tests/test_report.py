"""The HTML report in a browser, the figures and the workbook, with ids that need escaping."""

import io
import shutil
from urllib.parse import unquote, urlparse
from xml.etree import ElementTree

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import genekin as gk

MARKUP_IDS = ["<script>alert(1)</script>", "=1+1", "$x_1$", "</textarea><img src=x>", "<r>a</r>"]
SPECIAL_IDS = [*MARKUP_IDS, "007", "SEPT2", "bell\a", "$\\frac{$"]
TIMES = [0, 1, 2, 8, 24]
CONDITIONS = ["_$a$", "<b>bold</b>"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    directory, rng = tmp_path_factory.mktemp("report"), np.random.default_rng(0)
    sample_sheet = pd.DataFrame(
        [(f"={c}{t}", name, f"{t}h") for c, name in enumerate(CONDITIONS) for t in TIMES],
        columns=["sample", "condition", "time"],
    )
    x = rng.normal(0, 2, (3, 10))[np.arange(55) % 3] + rng.normal(0, 0.3, (55, 10))
    x[0, 3], x[-1] = np.nan, np.nan
    ids = [*SPECIAL_IDS, *(f"g{index}" for index in range(len(SPECIAL_IDS), 54)), "empty"]
    pd.DataFrame(x, ids, sample_sheet["sample"]).rename_axis("id").to_csv(
        directory / "x.tsv", sep="\t"
    )
    sample_sheet.to_csv(directory / "samples.csv", index=False)
    config = {
        "data": {"matrix": str(directory / "x.tsv"), "samples": str(directory / "samples.csv")},
        "preprocess": ["impute"],
        "cluster": {
            "auto": {"algorithm": "auto"},
            "both trees": {"algorithm": "hierarchical", "k": 2, "column_tree": True},
            "layers": {"algorithm": "plaid", "shuffles": 0, "max_layers": 2},
        },
        "validate": [{"enrichment": {"gene_sets": {MARKUP_IDS[0]: ids[:54:3], "all": ids}}}],
        "compare": ["auto", "both trees"],
    }
    finished = gk.run(config, directory / "results")
    assert not finished.failures
    return finished


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@pytest.fixture
def open_report(browser):
    """Yield a function that opens a report offline; any request, dialog or log message fails."""
    page, unexpected_events = (
        browser.new_page(offline=True, viewport={"width": 1200, "height": 900}),
        [],
    )
    for event in "console", "pageerror", "dialog":
        page.on(event, unexpected_events.append)
    page.on(
        "request",
        lambda r: (
            r.url.endswith("report.html") or r.url[:5] == "data:" or unexpected_events.append(r)
        ),
    )

    def load_page(directory):
        page.goto((directory / "report.html").as_uri())
        page.wait_for_selector("#status:has-text('Genes')")
        return page

    yield load_page
    page.close()
    assert not unexpected_events


def get_status(page):
    return page.inner_text("#status")


@pytest.mark.slow
def test_search_finds_genes_and_shows_them_as_text(run, open_report):
    page, result = open_report(run.path), run["auto"]
    assert result.verdict.summary in page.inner_text(".answer")
    for index, name in enumerate(MARKUP_IDS):
        page.fill("#search", name.upper())
        assert page.inner_text("#matches").startswith(f"{name}: cluster {result.labels[index]}")
        assert not get_status(page).startswith("Genes 1 to 54")
    page.fill("#search", "g10, g11 empty")
    assert page.locator("#matches button").all_inner_texts()[2] == "empty: excluded (no values)"
    page.fill("#search", "nothing like it")
    assert page.inner_text("#matches") == "No gene or displayed sample matches."
    assert (
        page.locator("script").count() == 2
        and not page.locator("img[src=x], b:text-is('bold')").count()
    )
    listed = page.locator("textarea").evaluate_all("areas => areas.map(area => area.value)")
    assert sorted("\n".join(listed[:3]).split("\n")) == sorted(result.ids[:-1])
    assert f"{MARKUP_IDS[0]} (18 genes" in page.inner_text(".cluster-summaries")


@pytest.mark.slow
def test_search_finds_a_sample_and_its_cluster(tmp_path, open_report):
    x = np.random.default_rng(0).normal(size=(20, 80)) + np.arange(80) % 2 * 5
    pd.DataFrame(x).rename(index="g{}".format, columns="P{}".format).to_csv(tmp_path / "x.csv")
    config = {
        "data": {"matrix": str(tmp_path / "x.csv")},
        "axis": "samples",
        "cluster": {"groups": {"algorithm": "kmeans", "k": 2}},
    }
    run = gk.run(config, tmp_path / "results")
    page = open_report(run.path)
    page.fill("#search", "p7")
    (match,) = page.locator("#matches button").all_inner_texts()
    assert match.startswith(f"Sample P7: cluster {run['groups'].labels[7]}")
    assert not get_status(page).endswith("samples 1 to 80 of 80")
    page.fill("#search", "g3 p7, p8")
    names = [text.split(":")[0] for text in page.locator("#matches button").all_inner_texts()]
    assert sorted(names) == ["Sample P7", "Sample P8", "g3"]


def test_zoom_and_hover_show_the_expected_values(run, open_report):
    page, frame = open_report(run.path), run.data.to_frame()
    page.click("#zoom-in")
    assert get_status(page) == "Genes 15 to 41 of 54; samples 1 to 10 of 10"
    page.click("#reset")
    for analysis in run:
        page.select_option("#analysis", analysis)
        page.click("#reset")
        for x, y in (200, 220), (420, 400), (650, 560):
            page.hover("#canvas", position={"x": x, "y": y})
            lines = page.inner_text("#tooltip").split("\n")
            gene, sample = lines[0], next(line for line in lines[1:] if line in frame)
            value = frame.loc[gene, sample] - frame.loc[gene].mean() * (analysis == "layers")
            assert float(lines[-1].split("≈")[1]) == pytest.approx(value, abs=0.06)
    page.select_option("#analysis", "auto")
    box = page.locator("#canvas").bounding_box()
    page.mouse.move(box["x"] + 300, box["y"] + 200)
    page.mouse.down()
    page.mouse.move(box["x"] + 500, box["y"] + 300)
    page.mouse.up()
    zoomed = get_status(page)
    assert "Genes 1 to" not in zoomed and "samples 3 to 6" in zoomed
    page.keyboard.press("ArrowRight")
    assert "samples 4 to 7" in get_status(page)
    page.dblclick("#canvas")
    assert get_status(page) == "Genes 1 to 54 of 54; samples 1 to 10 of 10"
    count_grey_pixels = """() => {
        const image = canvas.getContext("2d").getImageData(0, 0, 1200, 700);
        return new Uint32Array(image.data.buffer).filter(pixel => pixel === 0xff8c8c8c).length;
    }"""
    assert 600 < page.evaluate(count_grey_pixels) < 1000  # one imputed value, about 70 x 11 pixels


def test_every_link_resolves(run, open_report):
    page = open_report(run.path)
    links = page.locator("a").evaluate_all("links => links.map(link => link.href)")
    assert len(links) > 30
    for link in map(urlparse, links):
        assert (run.path / unquote(link.path)).is_file()
        assert not link.fragment or page.locator(f"#{link.fragment}").count() == 1
    assert page.locator("img").evaluate_all("all => all.every(image => image.naturalWidth > 0)")
    page.select_option("#analysis", "layers")
    page.click("a[data-analysis='0'][data-cluster='2']")
    assert get_status(page).startswith("Genes 19 to 36 of 54")
    assert abs(page.locator("#heat-map").bounding_box()["y"]) < 100
    page.set_viewport_size({"width": 400, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 400


@pytest.mark.slow
def test_report_supports_sample_clusters(tmp_path, open_report):
    config = {
        "axis": "samples",
        "data": {"simulate": {"design": "two_way", "form": "sample", "genes": 3000}},
        "preprocess": [{"center": {"axis": "both"}}],
        "cluster": {"auto": {"algorithm": "auto"}},
    }
    page = open_report(gk.run(config, tmp_path).path)
    assert page.inner_text(".answer") == "3 distinct clusters."
    page.click("a[data-cluster='3']")
    assert get_status(page) == "Genes 1 to 3,000 of 3,000; samples 17 to 24 of 24"
    assert "(8)" in page.inner_text(".cluster-summary")


def test_figures_contain_ids_as_editable_text(run):
    def read_svg_texts(name):
        return {
            "".join(e.itertext()) for e in ElementTree.parse(run.path / name).findall(".//{*}text")
        }

    assert {*MARKUP_IDS[1:], "007", "<script>aler…1)</script>", *CONDITIONS} <= read_svg_texts(
        "auto/heat_map.svg"
    )
    assert {"0h", "24h", *CONDITIONS} <= read_svg_texts("auto/profiles.svg")
    assert {p.with_suffix("") for p in run.path.rglob("*.png")} == {
        p.with_suffix("") for p in run.path.rglob("*.svg")
    }
    gk.plot(run["auto"]).savefig(pdf := io.BytesIO(), format="pdf")
    assert b"/Type3" not in pdf.getvalue() and b"/FontFile2" in pdf.getvalue()


def test_profiles_are_plotted_at_sample_times_by_condition(run):
    result = gk.load(run.path)["auto"]
    lines = gk.plot(result, "profiles").axes[1].lines
    assert [list(line.get_xdata()) for line in lines] == [TIMES, TIMES]
    expected = run.data.values[result.labels[:-1] == 2].mean(axis=0)
    assert_allclose(np.concatenate([line.get_ydata() for line in lines]), expected)


def test_notebook_figures_equal_stored_figures_and_summary_is_escaped(run):
    loaded = gk.load(run.path)
    for name in "heat_map", "enrichment_terms", "auto_path":
        assert (
            gk.plot(loaded["auto"], name).to_png() == (run.path / f"auto/{name}.png").read_bytes()
        )
    assert gk.plot(loaded["auto"])._repr_png_().startswith(b"\x89PNG")
    summary = loaded._repr_html_()
    assert (
        "3 distinct clusters" in summary
        and "&lt;script&gt;" in summary
        and "<script" not in summary
    )
    fresh = gk.cluster(run.data, "kmeans", k=3)
    with pytest.raises(gk.InputError, match="Choose from: heat_map, profiles"):
        gk.plot(fresh, "comparison_methods")
    gk.validate(fresh, "comparison")
    assert len(gk.plot(fresh, "comparison_methods").axes[0].lines) == 8


def test_ids_stay_text_in_the_workbook(run, tmp_path):
    workbook = openpyxl.load_workbook(run.path / "supplement.xlsx")
    cells = [cell for worksheet in workbook for row in worksheet.iter_rows() for cell in row]
    assert not [cell for cell in cells if cell.data_type == "f"]
    genes = pd.read_excel(
        run.path / "supplement.xlsx", "Genes", engine="calamine", dtype={"id": str}
    )
    assert list(genes["id"]) == list(run["auto"].ids)
    assert list(genes["auto cluster"]) == list(run["auto"].labels)
    assert {cell.number_format for cell in workbook["Genes"]["A"][1:]} == {"@"}
    assert "Peel and McLachlan 2000" in workbook["About"]["B4"].value
    (exported_path,) = gk.export(run["auto"], tmp_path, "xlsx")
    assert openpyxl.load_workbook(exported_path)["Genes"]["A3"].value == "=1+1"
