import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

MATRIX = "id\ta\tb\tc\nx\t1\t2\t3\ny\t2\t4\t7\nz\t9\t5\t1\nw\t8\tNA\t2\n"
CONFIG = """\
data:
  matrix: m.tsv
preprocess:
  - log2
cluster:
  first: {algorithm: kmeans, k: 2}
validate:
  - silhouette
"""


@pytest.fixture
def check_config(write_file, run_cli):
    write_file("project/m.tsv", MATRIX)
    return lambda text, *extra_args: run_cli(
        "check", write_file("project/c.yaml", text), *extra_args
    )


@pytest.mark.parametrize(
    "text",
    [
        CONFIG.replace("\n", "\r\n").encode("utf-8-sig"),
        CONFIG.encode("utf-16"),
        CONFIG.replace("  ", "\t"),
        CONFIG.replace("kmeans", "KMeans").replace("cluster", "Cluster").replace("log2", "LOG2"),
        CONFIG.replace("k: 2", "k: [2, 3]"),
        CONFIG.replace("first: {", "first: &shared {").replace(
            "val", "  other: {<<: *shared}\nval"
        ),
    ],
)
def test_config_accepts_encodings_tabs_letter_case_and_anchors(check_config, text):
    status, stdout, _ = check_config(text)
    assert status == 0
    assert "4 genes x 3 samples" in stdout


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        (
            "kmeans",
            "kmaens",
            6,
            "cluster.first.algorithm: unknown algorithm 'kmaens'. Did you mean",
        ),
        ("k: 2", "k: 2, strats: 3", 6, "cluster.first.strats: unknown setting 'strats'. Did you"),
        ("k: 2", "k: 2, starts: many", 6, "cluster.first.starts: should be a valid integer"),
        ("k: 2", "k: 5..2", 6, "cluster.first.k: expected a positive integer"),
        ("k: 2", "k: 9", 6, "k = 9 is more than the 4 genes"),
        ("k: 2", "k: 2, k: 3", 6, "'k' is given twice"),
        ("kmeans", "hierarchical, linkage: ward, metric: manhattan", 6, "defined for Euclidean"),
        ("m.tsv", "n.tsv", 2, "Did you mean 'm.tsv'"),
        ("matrix", "matrx", 2, "Did you mean 'matrix'"),
        ("preprocess", "preproces", 3, "Did you mean 'preprocess'"),
        ("log2", "log", 4, "Did you mean 'log2'"),
        ("log2", "filter: {top_varible: 2}", 4, "Did you mean 'top_variable'"),
        ("silhouette", "agreement", 8, "needs known classes"),
        ("first", "../up", 6, "is not a valid directory name"),
        ("first", "Note", 6, "reserved"),
        ("validate", "  FIRST: {algorithm: random, k: 2}\nvalidate", 7, "only in letter case"),
        ("  first", "\tfirst", 6, "indented with a tab and others with spaces"),
        ("k: 2}", "k: 2", 7, "not valid YAML"),
        ("m.tsv", "!!python/object/apply:os.getcwd []", 2, "expected the path of a file"),
    ],
)
def test_config_error_names_the_file_line_and_key(check_config, old, new, line, message):
    status, _, stderr = check_config(CONFIG.replace(old, new))
    assert status == 2
    assert f"c.yaml, line {line}: " in stderr
    assert message in stderr


def test_all_config_errors_are_reported_together_and_nothing_is_written(write_file, run_cli):
    text = CONFIG.replace("kmeans", "x").replace("log2", "y").replace("silhouette", "z")
    status, _, stderr = run_cli("run", write_file("c.yaml", text))
    assert (status, len(stderr.splitlines())) == (2, 4)
    assert not Path("results").exists()


def test_alias_expansion_is_limited(check_config):
    levels = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 12)]
    status, _, stderr = check_config("\n".join(["a0: &a0 x", *levels]))
    assert status == 2
    assert "limit" in stderr


def test_set_overrides_values_and_resolves_paths_from_the_working_directory(
    check_config, write_file
):
    write_file("other.tsv", MATRIX + "v\t1\t1\t2\n")
    overrides = "data.matrix=other.tsv", "cluster.first.k=2..4", "preprocess.log2.pseudocount=1"
    _, stdout, _ = check_config(CONFIG, "--set", *overrides)
    assert "5 genes" in stdout
    assert "k = 2..4" in stdout
    assert "--set: cluster.first.k: " in check_config(CONFIG, "--set", "cluster.first.k=0")[2]


def test_resolved_config_reproduces_the_run(write_file, run_cli):
    write_file("project/m.tsv", MATRIX)
    assert run_cli("run", write_file("project/c.yaml", CONFIG), "--out", "out/one")[0] == 0
    assert "starts: 10" in Path("out/one/config.yaml").read_text()
    assert run_cli("run", "out/one/config.yaml", "--out", "out/two", "--threads", 1)[0] == 0
    first_checksums, second_checksums = (
        json.loads(Path(f"out/{n}/run.json").read_text())["files"] for n in ("one", "two")
    )
    assert {
        name for name in first_checksums if first_checksums[name] != second_checksums[name]
    } <= {"report.html"}


@pytest.mark.parametrize(
    ("values", "scale"),
    [
        ("0\t15\t300", "counts"),
        ("0.5\t15.2\t3000.1", "linear intensities,"),
        ("-20.5\t150\t3000", "linear intensities, some negative"),
        ("5.5\t8.1\t12.3", "logged"),
        ("-1.5\t0.2\t2.4", "signed log"),
        ("-1\t0\t1", "standardized"),
    ],
)
def test_inspect_reports_shape_missing_values_and_scale(write_file, run_cli, values, scale):
    text = f"id\tLength\ta\tb\tc\nx\t100\t{values}\ny\t200\t{values}\nz\t50\tNA\tNA\tNA\n"
    status, stdout, _ = run_cli("inspect", write_file("m.tsv", text))
    lines = dict(map(str.strip, line.split(":", 1)) for line in stdout.splitlines())
    assert status == 0
    assert (lines["Shape"], lines["Annotations"]) == ("3 genes x 3 samples", "Length")
    assert lines["Missing"].startswith("3 values")
    assert scale in lines["Scale"]


def test_terminal_control_characters_in_ids_are_escaped(write_file, run_cli):
    _, stdout, _ = run_cli("inspect", write_file("m.tsv", MATRIX.replace("x", "\x1b[2Jx")))
    assert r"\x1b[2Jx" in stdout


def test_id_outside_the_stdout_encoding_is_escaped(write_file):
    command = [
        sys.executable,
        "-m",
        "genekin",
        "inspect",
        write_file("m.tsv", MATRIX.replace("x", "é")),
    ]
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    assert rb"\xe9" in subprocess.run(command, env=environment, capture_output=True).stdout


def test_every_plugin_is_listed_and_described(run_cli):
    names = [line.split()[0] for line in run_cli("plugins")[1].splitlines() if line[0] == " "]
    assert {"kmeans", "sd_pearson", "fom", "impute", "gct", "five_curves"} <= set(names)
    for name in names:
        status, stdout, _ = run_cli("plugins", name)
        assert (status, stdout.split(":")[0]) == (0, name)
    assert "Did you mean 'kmeans'" in run_cli("plugins", "kmean")[2]


def test_help_does_not_import_numpy():
    command = [sys.executable, "-X", "importtime", "-m", "genekin", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "inspect" in process.stdout
    assert "numpy" not in process.stderr
