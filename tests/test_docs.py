"""Run every config, and every example and command of the topic pages, on synthetic files."""

import re
import shlex
import sys
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

import genekin as gk
import synthetic_files
from synthetic_cells import write_cell_inputs
from synthetic_files import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]
# test_tutorials.py runs the README, the getting-started page and docs/tutorials.
TOPIC_PAGES = [
    ROOT / "CONTRIBUTING.md",
    *(page for page in sorted(ROOT.glob("docs/*.md")) if page.name != "getting-started.md"),
]
CONFIGS = sorted(str(c.relative_to(ROOT / "configs")) for c in (ROOT / "configs").rglob("*.yaml"))
CODE_BLOCK_PATTERN = re.compile(r"^```(\w+)\n(.*?)^```", re.S | re.M)
BASE_CONFIG = {
    "data": {"matrix": "expression.tsv", "samples": "samples.tsv"},
    "cluster": {"kmeans": {"algorithm": "kmeans", "k": 3, "starts": 1}},
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::genekin.GenekinWarning")
@pytest.mark.parametrize("config", CONFIGS)
def test_every_config_runs(config, run_cli, tmp_path, monkeypatch):
    synthetic_files.write_paper_inputs(tmp_path / "configs")
    if "datasets" in yaml.safe_load((path := tmp_path / "configs" / config).read_text()):
        assert gk.benchmark(path, tmp_path / "out").ranking["mean_score"].notna().all()
        return
    if config.startswith("papers"):
        # The other configs draw every kind of figure that these would.
        monkeypatch.setattr("genekin.report.page.write_report", lambda *_: None)
    status, stdout, stderr = run_cli(
        "run", tmp_path / "configs" / config, "--out", tmp_path / "out"
    )
    assert status == 0, stderr
    names = list(yaml.safe_load((tmp_path / "configs" / config).read_text())["cluster"])
    assert list(gk.load(tmp_path / "out")) == names
    assert all(name in stdout for name in names)


def test_papers_page_lists_every_config():
    page = (ROOT / "docs/papers.md").read_text("utf-8")
    assert [c for c in CONFIGS if c.startswith("papers") and Path(c).name not in page] == []


@pytest.fixture
def start_scheduler(monkeypatch):
    """Return a function that starts a local cluster, replacing the remote clusters of the docs."""
    from test_dask import start_local_cluster

    with ExitStack() as stack:

        def start_cluster(**_):
            cluster = stack.enter_context(start_local_cluster(1, processes=False, protocol="tcp"))
            monkeypatch.setattr(cluster, "scale", lambda jobs: None)
            return cluster

        monkeypatch.setitem(
            sys.modules, "dask_jobqueue", SimpleNamespace(SLURMCluster=start_cluster)
        )
        yield start_cluster


def create_namespace(page):
    """Return the variables that the examples of a page assume to be defined."""
    data = gk.preprocess(gk.read("expression.tsv", samples="samples.tsv"), "log2")
    namespace = {"gk": gk, "data": data, "new_genes": data.to_frame().head()}
    namespace["result"] = gk.cluster(data, "kmeans", k=3)
    if page.name == "python.md":
        anndata = pytest.importorskip("anndata")
        namespace["adata"] = anndata.AnnData(data.values, obsm={"X_pca": data.values[:, :3]})
    return namespace


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [page for page in TOPIC_PAGES if CODE_BLOCK_PATTERN.search(page.read_text("utf-8"))],
    ids=lambda page: page.name,
)
def test_every_example_runs(page, run_cli, install_plugins, start_scheduler, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("genekin.report.page.write_report", lambda *_: None)
    synthetic_files.write_docs_inputs(tmp_path)
    if "cells.h5ad" in page.read_text("utf-8"):
        write_cell_inputs(tmp_path)
    gk.run("analysis.yaml")
    namespace = create_namespace(page)

    def run_command(*arguments):
        status, _, stderr = run_cli(*arguments)
        assert status == 0, f"{arguments}: {stderr}"

    for language, code in CODE_BLOCK_PATTERN.findall(page.read_text("utf-8")):
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
        elif language == "yaml":
            filename_match = re.match(r"# (\S+\.yaml)", code)
            file = Path(filename_match[1] if filename_match else "example.yaml")
            if "datasets" in yaml.safe_load(code):
                file.write_text(code)  # the page's commands run it
                continue
            file.write_text(yaml.safe_dump(BASE_CONFIG | yaml.safe_load(code), sort_keys=False))
            run_command("run", file)
        elif language == "sh":
            for program, *arguments in (
                shlex.split(line, comments=True) for line in code.splitlines()
            ):
                if "--scheduler" in arguments:
                    arguments[arguments.index("--scheduler") + 1] = (
                        start_scheduler().scheduler_address
                    )
                if program == "genekin":
                    run_command(*arguments)
                elif program == "make":
                    assert re.search(
                        rf"^{arguments[0]}\b.*:", (ROOT / "Makefile").read_text(), re.M
                    )
                else:
                    assert program in ("dask", "pip")
        else:
            assert language == "toml"


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", CODE_BLOCK_PATTERN.sub("", page.read_text("utf-8")), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_resolves():
    broken = []
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in list_anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []


def test_architecture_page_lists_every_module():
    documented = set(re.findall(r"`(\w+)/?`", (ROOT / "docs/architecture.md").read_text("utf-8")))
    modules = {path.stem for path in (ROOT / "python/genekin").glob("[a-z]*")}
    assert modules - documented <= {"py"}
