"""Kill runs at random times. The environment variable ROUNDS sets the number of kills."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import genekin as gk
from oracles import read_deterministic_files, read_files

CONFIG = """
data: {simulate: {design: five_curves, genes: 1500, samples: 12}}
preprocess: [standardize]
cluster:
  kmeans: {algorithm: kmeans, k: 2..8}
  tree: {algorithm: hierarchical, k: 2..8}
validate: [fom, stability: {resamples: 20}]
"""


def read_current_files(directory):
    files = read_deterministic_files(directory)
    return {name: content for name, content in files.items() if not name.startswith("previous/")}


@pytest.mark.slow
def test_killed_run_keeps_a_valid_result_and_resumes_identically(write_file):
    command = [sys.executable, "-m", "genekin", "run", write_file("c.yaml", CONFIG), "--out"]
    gk.run("c.yaml", "earlier", overrides=["seed=2"])
    write_file("earlier/notes.txt", "mine")
    start = time.perf_counter()
    subprocess.run([*command, "whole"], check=True)
    duration, output_directory = time.perf_counter() - start, Path("results")
    previous_files, expected_files = (
        read_files(Path("earlier")),
        read_deterministic_files(Path("whole")) | {"notes.txt": b"mine"},
    )
    rng, remaining_kills = np.random.default_rng(0), int(os.environ.get("ROUNDS", 2))
    while remaining_kills:
        shutil.rmtree(output_directory, ignore_errors=True)
        shutil.copytree("earlier", output_directory)
        with subprocess.Popen([*command, output_directory]) as process:
            time.sleep(rng.uniform(0.1, 1) * duration)
            process.kill()
        remaining_kills -= process.returncode != 0
        seed = gk.load(output_directory).record["seed"]
        if (output_directory / "run.json").exists():  # see docs/runs.md for when it is absent
            assert (
                read_files(output_directory) == previous_files
                if seed == 2
                else read_current_files(output_directory) == expected_files
            )
        resumed = gk.run("c.yaml", output_directory)
        print(f"status {process.returncode}, seed {seed}, {resumed.record['reused_tasks']} reused")
        assert read_current_files(output_directory) == expected_files
        (kept_directory,) = (output_directory / "previous").iterdir()
        assert gk.load(kept_directory).record["seed"] == 2
