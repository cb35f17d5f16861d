"""Text in results that users share: no formula executes, and no directory name shows."""

import csv
import itertools
import json
import re
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

import genekin as gk
from genekin.contract.registry import discover_plugins
from genekin.data.escaping import escape_formula, unescape_formula
from genekin.plugin import AxisMetadata, Validator
from genekin.storage import result_directory, tsv
from genekin.storage.exports import text as export_text
from genekin.storage.redaction import strip_directories

ESCAPED = ["=1+1", "@SUM(A1)", "+cmd|' /C calc'!A0", "-2+SUM(3)", "-A!B", "'=quoted", "''@twice"]
UNCHANGED = ["+Dox", "-1.5", "-ve", "'plain", "a=b(c)"]
IDS = ESCAPED + UNCHANGED
SAMPLES = ["=s1", "+Dox", "-Dox (2)", "'@s4"]


def is_executable(field):
    return field[:1] in ("=", "@") or (field[:1] in ("+", "-") and any(c in field for c in "(|!"))


def test_escaping_is_reversible_for_all_short_texts():
    for length in range(5):
        for text in map("".join, itertools.product("'\"=@+-(|! a\n", repeat=length)):
            assert unescape_formula(escape_formula(text)) == text
            assert not is_executable(escape_formula(text))
    assert list(map(escape_formula, IDS)) == [f"'{text}" for text in ESCAPED] + UNCHANGED


def run_analysis(directory, export):
    sample_names = list(map(escape_formula, SAMPLES))
    values = np.random.default_rng(0).normal(size=(len(IDS), len(SAMPLES)))
    table = pd.DataFrame(values, pd.Index(map(escape_formula, IDS), name="id"), sample_names)
    table.insert(0, "=remark", "@note")
    table.insert(0, "symbol", [f"ABC{index}" for index in range(len(IDS))])
    table.to_csv(directory / "m.tsv", sep="\t")
    sample_sheet = pd.DataFrame({"sample": sample_names, "@dose": ["=a", "=b"] * 2})
    sample_sheet.to_csv(directory / "s.tsv", sep="\t", index=False)
    config = {
        "data": {"matrix": directory / "m.tsv", "samples": directory / "s.tsv"},
        "cluster": {"tree": {"algorithm": "hierarchical", "k": 2, "column_tree": True}},
        "validate": [{"enrichment": {"gene_sets": {"=set": IDS[:4], "'=set": IDS}, "min_size": 1}}],
        "export": export,
    }
    return gk.run(config, directory / "out")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return run_analysis(tmp_path_factory.mktemp("formulas"), "all")


def test_no_table_has_an_executable_field(run):
    suffixes = {".tsv", ".cdt", ".kgg", ".gct", ".gmt", ".gtr", ".atr"}
    paths = [path for path in run.path.rglob("*") if path.suffix in suffixes]
    assert {path.suffix for path in paths} == suffixes
    for path in paths:
        with path.open(encoding="utf-8", newline="") as file:
            fields = [field for row in csv.reader(file, csv.excel_tab) for field in row]
        assert not list(filter(is_executable, fields)), path.name
    assert "\n+Dox\t" in (run.path / "clusters.tsv").read_text("utf-8")


def test_workbook_has_the_original_text_and_no_formula(run):
    workbook = openpyxl.load_workbook(run.path / "supplement.xlsx")
    assert [cell.value for cell in workbook["Genes"]["A"]][1:] == list(run.data.genes)
    assert all(cell.data_type != "f" for worksheet in workbook for row in worksheet for cell in row)


def test_loading_restores_text(run):
    loaded = gk.load(run.path)
    assert list(loaded.clusters["id"]) == list(run.data.genes)
    pd.testing.assert_frame_equal(loaded.data.samples, run.data.samples)
    assert set(loaded["tree"].tables["enrichment"]["term"]) == {"=set", "'=set"}


def test_genekin_tables_are_unescaped_as_input(run):
    data = gk.read(run.path / "processed.tsv", samples=run.path / "samples.tsv")
    assert (list(data.genes), list(data.samples.index)) == (IDS, SAMPLES)
    assert list(data.samples["@dose"]) == ["=a", "=b"] * 2
    assert sorted(gk.read(run.path / "tree/export/tree.gct").genes) == sorted(IDS)


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_table_round_trips(tmp_path, dtype):
    table = pd.DataFrame({"=name": pd.Series(IDS, dtype=dtype), "value": -1.5})
    types = tsv.write_table(tmp_path / "t.tsv", table)
    assert (tmp_path / "t.tsv").read_text("utf-8").startswith("'=name\tvalue\n'=1+1\t-1.5\n")
    assert list(table["=name"]) == IDS
    assert list(tsv.read_table(tmp_path / "t.tsv", types, is_escaped=True)["=name"]) == IDS


def test_exported_gene_sets_match_their_genes(run):
    gene_sets = run.path / "tree/export/tree.gmt"
    scores = gk.validate(run["tree"], "enrichment", gene_sets=gene_sets, min_size=1)
    assert scores.set_index("measure")["value"]["matched"] == 1


def test_format_1_is_not_unescaped_and_reproduces(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(result_directory, "FORMAT", 1)
        for module in tsv, export_text:
            patch.setattr(module, "escape_formula", str)
        patch.setattr(AxisMetadata, "symbols", None)
        run = run_analysis(tmp_path, "gct")
    assert json.loads((run.path / "run.json").read_text("utf-8"))["format"] == 1
    assert set(gk.load(run.path)["tree"].tables["enrichment"]["term"]) == {"=set", "'=set"}
    reproduction = gk.reproduce(run.path)
    assert reproduction.identical, str(reproduction)
    assert "in every stored column" in str(reproduction)
    assert not gk.reproduce(run.path, overrides=["cluster.tree.k=3"]).identical


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("cannot open /home/ann/study/m.tsv now", "cannot open m.tsv now"),
        ("No such file: '/home/ann/my study/m.tsv'", "No such file: 'm.tsv'"),
        (r"read C:\Users\ann\study\m.tsv.", "read m.tsv."),
        ("../../private/counts", "counts"),
        ("~/private/*.txt and private/study/m.tsv.gz", "*.txt and m.tsv.gz"),
        ("see secret study/part 2/m.tsv", "see m.tsv"),
    ],
)
def test_directories_are_stripped(text, expected):
    assert strip_directories(text, [Path("secret study/part 2/m.tsv")]) == expected


@pytest.mark.parametrize(
    "text", ["wt/mut and/or 1/2.5", "A1 /// A2", "tree/fom failed", "https://x.org/a/b.html"]
)
def test_other_slashes_are_retained(text):
    assert strip_directories(text) == text


def test_shared_files_have_no_directory_names(write_file, request):
    def fail(*_):
        raise OSError(2, "No such file", "/home/unpublished elsewhere/lookup.db")

    values = np.random.default_rng(0).normal(size=(12, 4))
    rows = "".join(f"g{i}\t" + "\t".join(map(str, row)) + "\n" for i, row in enumerate(values))
    directory = "private/my unpublished_study"
    config = {
        "data": {"matrix": write_file(f"{directory}/small.tsv", "id\ta\tb\tc\td\n" + rows)},
        "preprocess": [{"select": {"drop_genes": write_file(f"{directory}/drop.txt", "g1\nx9\n")}}],
        "cluster": {"first": {"algorithm": "kmeans", "k": 2}},
        "validate": [
            {"enrichment": {"gene_sets": write_file(f"{directory}/s.gmt", "s\tna\tg2\tg3\n")}},
            "failing",
        ],
    }
    gk.register(Validator("failing", fail))
    request.addfinalizer(discover_plugins.cache_clear)
    run = gk.run(config, "shared/results")
    report = (run.path / "report.html").read_text("utf-8")
    assert all(name in report for name in ("small.tsv", "drop.txt", "s.gmt", "lookup.db"))
    workbook = openpyxl.load_workbook(run.path / "supplement.xlsx")
    texts = [report, str([list(worksheet.values) for worksheet in workbook])]
    texts += [path.read_text("utf-8") for path in run.path.rglob("*.svg")]
    assert not re.findall("private|unpublished", " ".join(texts))
