"""The total that `genekin check` prints covers reading, the steps, the fit and the output."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from scipy import sparse

anndata = pytest.importorskip("anndata")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc"),
]

SCRIPT = """
import re, sys
from pathlib import Path
from genekin.cli.main import main
status = main(sys.argv[1:])
print(re.findall(r"VmHWM:\\s+(\\d+)", Path("/proc/self/status").read_text())[0], file=sys.stderr)
sys.exit(status)
"""


def measure_command(limit_gb, *arguments):
    """Return the finished process, and its peak in bytes."""
    process = subprocess.run(
        [sys.executable, "-c", SCRIPT, *map(str, arguments)],
        env={**os.environ, "GENEKIN_MEMORY_GB": str(limit_gb)},
        capture_output=True,
        text=True,
    )
    return process, 1024 * int(process.stderr.split()[-1])


@pytest.fixture
def write_config(tmp_path):
    rng = np.random.default_rng(0)
    counts = sparse.csr_matrix(rng.random((2000, 12_000), np.float32) < 0.08, dtype=np.float32)
    anndata.AnnData(counts).write_h5ad(tmp_path / "cells.h5ad")

    def write(steps):
        (path := tmp_path / "config.yaml").write_text(
            f"data: cells.h5ad\npreprocess: {steps}\n"
            "cluster: {km: {algorithm: kmeans, k: 4, starts: 1}}"
        )
        return path

    return write


def test_estimate_covers_the_peaks_of_check_and_of_run(write_config, tmp_path):
    config = write_config("[counts, {filter: {top_variable: 2000}}, center]")
    check, check_peak = measure_command(0.8, "check", config, "--json")
    estimate = json.loads(check.stdout)["peak_bytes"]
    assert check_peak <= estimate <= 0.8e9
    run, run_peak = measure_command(0.8, "run", config, "--out", tmp_path / "out")
    assert run.returncode == 0 and run_peak <= 1.25 * estimate


def test_a_dense_step_counts_in_the_estimate_and_is_rejected_beforehand(write_config):
    config = write_config("[counts, center, {filter: {top_variable: 100}}]")
    check, peak = measure_command(4, "check", config, "--json")
    assert 0.5e9 < peak <= 1.25 * json.loads(check.stdout)["peak_bytes"]
    check, peak = measure_command(0.5, "check", config)
    assert check.returncode == 2 and "center: processing 12,000 genes" in check.stderr
    assert peak < 0.5e9
