"""Runs the Snakefile of docs/runs.md. `make test-snakemake` installs Snakemake for it."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import genekin as gk
from synthetic_files import ROOT

# With the variable set, a missing executable is a failure instead of a skip.
SNAKEMAKE = os.environ.get("SNAKEMAKE") or shutil.which("snakemake")


@pytest.mark.slow
@pytest.mark.skipif(not SNAKEMAKE, reason="Snakemake is not installed")
def test_documented_snakefile_runs(write_file):
    page = (ROOT / "docs/runs.md").read_text("utf-8")
    write_file("Snakefile", re.search(r"^```snakemake .*?\n(.*?)^```", page, re.S | re.M)[1])
    write_file("analysis.yaml", "data: unused.tsv\ncluster: {kmeans: {algorithm: kmeans, k: 5}}\n")
    for seed, tissue in enumerate(["liver", "lung"]):
        write_file(
            f"data/{tissue}.tsv", gk.simulate("five_curves", seed=seed).to_frame().to_csv(sep="\t")
        )
    search_path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])

    def run_snakemake():
        return subprocess.run(
            [SNAKEMAKE, "--cores", "2", "--keep-going"],
            env=os.environ | {"PATH": search_path, "XDG_CACHE_HOME": str(Path("cache").absolute())},
            capture_output=True,
            text=True,
        )

    process = run_snakemake()
    assert process.returncode == 0, process.stderr
    assert json.loads(Path("summaries/lung.json").read_text())["analyses"]["kmeans"]["k"] == 5
    assert gk.load("results/liver")["kmeans"].k == 5
    assert "Nothing to be done" in run_snakemake().stderr

    write_file("analysis.yaml", Path("analysis.yaml").read_text().replace("k: 5", "k: 4"))
    write_file("data/lung.tsv", "not a matrix\n")
    assert run_snakemake().returncode != 0
    assert not Path("summaries/lung.json").exists()
    assert "error: " in Path("logs/lung.log").read_text()
    summary = json.loads(Path("summaries/liver.json").read_text())
    assert gk.load(summary["previous_directory"])["kmeans"].k == 5
