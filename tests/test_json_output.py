"""Tests `--json`, `--quiet` and `report: false`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import genekin as gk
from genekin.cli.console import to_json_value
from genekin.cli.main import main

MATRIX = "id\ta\tb\tc\nx\t1\t2\t3\ny\t2\t4\t7\nz\t9\t5\t1\nw\t8\t6\t2\nv\tNA\tNA\tNA\n"
CONFIG = """\
data: m.tsv
cluster:
  first: {algorithm: kmeans, k: [1, 2], choose: silhouette}
validate: silhouette
report: false
"""
COMMANDS = [
    "run c.yaml",
    "check c.yaml",
    "inspect m.tsv",
    "reproduce stored",
    "plugins",
    "plugins kmeans",
    "schema",
    "new-plugin example",
]
RENDERED_SUFFIXES = {".html", ".png", ".svg", ".xlsx"}


@pytest.fixture(autouse=True)
def write_inputs(write_file):
    write_file("m.tsv", MATRIX)
    gk.run(write_file("c.yaml", CONFIG), "stored")


def parse_strict_json(text):
    return json.loads(text, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))


def list_suffixes(directory):
    return {path.suffix for path in Path(directory).rglob("*")}


@pytest.mark.parametrize("command", COMMANDS)
def test_json_prints_one_object(run_cli, command):
    status, stdout, _ = run_cli(*command.split(), "--json")
    output = parse_strict_json(stdout)
    assert status == 0
    assert "$schema" in output if command == "schema" else output["exit_status"] == 0


@pytest.mark.parametrize("command", COMMANDS)
def test_quiet_prints_nothing(run_cli, command):
    assert run_cli(*command.split(), "--quiet") == (0, "", "")


def test_run_json_has_results_and_warnings(run_cli):
    _, stdout, stderr = run_cli("run", "c.yaml", "--json")
    output = parse_strict_json(stdout)
    assert (output["analyses"]["first"]["k"], output["analyses"]["first"]["sizes"]) == (2, [2, 2])
    assert len(output["scores"]) == len(gk.load(output["directory"]).scores)
    assert output["warnings"][0] in stderr
    _, stdout, stderr = run_cli("run", "c.yaml", "--json", "--quiet")
    assert (parse_strict_json(stdout)["report"], stderr) == (None, "")


def test_auto_json_has_the_verdict(run_cli):
    rng = np.random.default_rng(0)
    values = 8 + rng.normal(0, 2, (3, 12)).repeat(30, axis=0) + rng.normal(0, 0.3, (90, 12))
    pd.DataFrame(values).rename(index="g{}".format, columns="s{}".format).to_csv("auto.csv")
    output = parse_strict_json(run_cli("auto", "auto.csv", "--json", "--no-report")[1])
    assert output["analyses"]["auto"]["verdict"]["structure"] == "distinct"
    gk.auto("auto.csv", out="python", report=False)
    assert not RENDERED_SUFFIXES & (list_suffixes("results") | list_suffixes("python"))


def test_non_finite_and_missing_values_become_null():
    table = pd.DataFrame({"a": [np.nan], "b": pd.array([None], "Int64"), "c": [np.inf]})
    assert to_json_value([table, np.float32("nan"), np.array([-np.inf, 1])]) == [
        [{"a": None, "b": None, "c": None}],
        None,
        [None, 1],
    ]


def test_input_error_is_json_and_is_printed_despite_quiet(run_cli):
    status, stdout, stderr = run_cli("run", "absent.yaml", "--json", "--quiet")
    output = parse_strict_json(stdout)
    assert status == output["exit_status"] == 2
    assert stderr == f"error: {output['errors'][0]}\n"


def test_usage_error_is_json(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["run", "--json"])
    assert "CONFIG" in parse_strict_json(capsys.readouterr().out)["errors"][0]


def test_internal_error_is_json(capsys, monkeypatch):
    monkeypatch.setattr("genekin.cli.check.execute_check", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        main(["check", "c.yaml", "--json"])
    assert parse_strict_json(capsys.readouterr().out)["exit_status"] == 1


def test_plugin_output_is_redirected_and_no_report_library_is_imported(write_file):
    write_file("site/verbose-1.dist-info/METADATA", "Name: verbose\nVersion: 1\n")
    write_file("site/verbose-1.dist-info/entry_points.txt", "[genekin]\nverbose = verbose\n")
    write_file("site/verbose.py", "import os\nprint('from print')\nos.write(1, b'from os')\n")
    search_path = os.pathsep.join(filter(None, ["site", os.environ.get("PYTHONPATH")]))
    process = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "genekin", "run", "c.yaml", "--json"],
        env=os.environ | {"PYTHONPATH": search_path},
        capture_output=True,
        text=True,
    )
    assert parse_strict_json(process.stdout)["exit_status"] == 0
    assert "from print" in process.stderr
    assert "from os" in process.stderr
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert not imported & {"matplotlib", "jinja2", "xlsxwriter", "rich"}


def test_report_setting_changes_no_table(run_cli):
    assert not RENDERED_SUFFIXES & list_suffixes("stored")
    assert run_cli("run", "c.yaml", "--report")[1].endswith("report.html\n")
    assert list_suffixes("results") >= RENDERED_SUFFIXES
    with_report, without_report = (gk.load(name).record["files"] for name in ("results", "stored"))
    assert [name for name in without_report if without_report[name] != with_report[name]] == [
        "config.yaml"
    ]
    gk.run("results/config.yaml", "results", report=False)
    assert not Path("results/report.html").exists()


def test_invalid_report_setting_names_its_line(run_cli, write_file):
    status, _, stderr = run_cli("check", write_file("c.yaml", CONFIG.replace("false", "maybe")))
    assert status == 2
    assert "line 5: report: should be a valid boolean" in stderr
