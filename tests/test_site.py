"""Build the site of `make docs`, and check that it is complete and works offline."""

import argparse
import importlib
import inspect
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from filelock import FileLock

import genekin as gk
from genekin.cli.main import build_parser
from genekin.contract.declarations import PLUGIN_KINDS
from genekin.contract.registry import get_registry
from genekin.inputs.loader import CommonDataOptions

pytest.importorskip("myst_parser")
pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
MODULE_PAGES = {
    "genekin": "python",
    "genekin.plugin": "plugin",
    "genekin.kernel": "kernel",
    "genekin.testing": "testing",
}


class Page(HTMLParser):
    """The ids, links and loaded resources of an HTML file."""

    def __init__(self, path):
        super().__init__()
        self.ids, self.links, self.resources = set(), [], []
        self.html = path.read_text("utf-8")
        self.feed(self.html)

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.ids.add(attributes.get("id"))
        if url := attributes.get("href") or attributes.get("src"):
            (self.links if tag == "a" else self.resources).append(url)


def build_site(source_directory, output_directory, *options):
    command = [sys.executable, "-m", "sphinx", "-q", "--fail-on-warning", *options]
    command += ["-c", ROOT / "docs/_sphinx", source_directory, output_directory]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.fixture(scope="module")
def site(tmp_path_factory, request):
    """Return the site's directory. Parallel workers share one build."""
    directory = tmp_path_factory.getbasetemp()
    directory = (directory.parent if hasattr(request.config, "workerinput") else directory) / "site"
    with FileLock(directory.with_suffix(".lock")):
        if not (marker := directory.with_suffix(".built")).exists():
            process = build_site(ROOT, directory, "--fresh-env")
            assert process.returncode == 0, process.stderr
            marker.touch()
    return directory.resolve()


@pytest.fixture(scope="module")
def pages(site):
    return {path: Page(path) for path in site.rglob("*.html")}


def test_every_link_resolves_and_no_resource_is_remote(pages):
    broken = []
    for path, page in pages.items():
        local_links = [link for link in page.links if not urlsplit(link).scheme]
        for url in map(urlsplit, local_links + page.resources):
            target = (path.parent / unquote(url.path)).resolve() if url.path else path
            is_valid = not url.netloc and target.is_file()
            if not is_valid or (url.fragment and unquote(url.fragment) not in pages[target].ids):
                broken.append(f"{path.name}: {url.geturl()}")
    assert len(pages) > 40 and broken == []


def list_public_members(cls):
    bases = [base for base in cls.__mro__ if base.__module__.startswith("genekin")]
    members = {
        name
        for base in bases
        for name, value in vars(base).items()
        if callable(value) or hasattr(type(value), "__get__")
    }
    fields = {
        name
        for base in bases
        for name, annotation in inspect.get_annotations(base).items()
        if "ClassVar" not in str(annotation)
    }
    return {name for name in members | fields if not name.startswith("_")}


@pytest.mark.parametrize(("module_name", "page_name"), MODULE_PAGES.items())
def test_reference_has_every_public_name(module_name, page_name, site, pages):
    module, expected = importlib.import_module(module_name), set()
    for name in set(module.__all__) - {"__version__"}:
        expected.add(f"{module_name}.{name}")
        value = getattr(module, name)
        is_alias = module is not gk and value is getattr(gk, name, None)
        if inspect.isclass(value) and not is_alias:
            expected |= {f"{module_name}.{name}.{member}" for member in list_public_members(value)}
    assert sorted(expected - pages[site / f"docs/api/{page_name}.html"].ids) == []


def test_reference_has_the_estimator(site, pages):
    assert "genekin.estimators.Clusterer.fit" in pages[site / "docs/api/python.html"].ids


@pytest.mark.parametrize("declaration", PLUGIN_KINDS, ids=lambda declaration: declaration.kind)
def test_every_plugin_kind_has_its_sections(declaration, site, pages):
    def get_section(page_name):
        sections = re.split(r'<section id="([\w-]+)">\n<h2>', pages[site / page_name].html)
        return sections[sections.index(f"{declaration.kind}s") + 1]

    assert f'id="genekin.plugin.{declaration.__name__}"' in get_section("docs/api/plugin.html")
    assert "highlight-python" in get_section("docs/plugins.html")
    section = get_section("docs/reference.html")
    names = get_registry().list_names(declaration)
    assert names and [name for name in names if f"<h3>{name}<" not in section] == []


def test_reference_has_every_command_and_data_key(site, pages):
    command_page = pages[site / "docs/api/command-line.html"]
    (commands,) = (a for a in build_parser()._actions if isinstance(a, argparse._SubParsersAction))
    assert {f"genekin-{command}" for command in commands.choices} <= command_page.ids
    flags = set(
        re.findall(r"--[a-z-]+", " ".join(p.format_usage() for p in commands.choices.values()))
    )
    assert flags <= set(re.findall(r"--[a-z-]+", command_page.html))
    config_html = pages[site / "docs/api/config.html"].html
    assert [key for key in CommonDataOptions.model_fields if f">{key}<" not in config_html] == []


def test_broken_links_and_unlisted_pages_fail_the_build(tmp_path):
    (source_directory := tmp_path / "source/docs").mkdir(parents=True)
    (source_directory / "index.md").write_text(
        "# Index\n\n## Pages\n\n| Page |\n|---|\n| [Listed](listed.md) |\n\n"
        "[a](no_page.md) [b](listed.md#no-anchor) [c](../no_file.py) [d](#no-heading)\n"
    )
    for name in "listed", "orphan":
        (source_directory / f"{name}.md").write_text("# Title\n")
    process = build_site(source_directory.parent, tmp_path / "site")
    assert process.returncode != 0
    for name in "no_page", "no-anchor", "no_file", "no-heading", "orphan.md":
        assert name in process.stderr


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_search_works_from_a_file_url(site):
    sync_api = pytest.importorskip("playwright.sync_api")
    with sync_api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        tab, requested_urls = browser.new_page(offline=True), []
        tab.on("request", lambda request: requested_urls.append(request.url))
        tab.goto((site / "index.html").as_uri())
        tab.fill(".sidebar-search", "check_plugin")
        tab.press(".sidebar-search", "Enter")
        tab.click("ul.search a:text('genekin.testing.check_plugin')")
        tab.wait_for_url("**/api/testing.html#genekin.testing.check_plugin")
    assert [url for url in requested_urls if not url.startswith(("file:", "data:"))] == []
