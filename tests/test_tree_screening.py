"""Tests that screening in low precision, and the use of symmetry, leave trees exact."""

import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy

import genekin as gk
from genekin.runtime import parallel

METHOD_METRIC_PAIRS = [("ward", "euclidean"), ("single", "euclidean"), ("average", "pearson")]


def generate_rows(case, row_count, column_count):
    rng = np.random.default_rng(row_count)
    noise = rng.normal(size=(row_count, column_count))
    centres = rng.normal(size=(40, column_count))[rng.integers(40, size=row_count)]
    is_first_twentieth = np.arange(row_count)[:, None] < row_count / 20
    return {
        "normal": noise + centres,
        # Neighbors whose distances differ by less than the quantization error.
        "near ties": rng.integers(12, size=noise.shape) + 1e-6 * noise,
        "tight clusters": centres + 1e-3 * noise,
        "clusters below single precision": centres + 1e-8 * noise,
        "one tight cluster": np.where(is_first_twentieth, centres[0] + 1e-5 * noise, noise),
        "heavy tails": np.exp(3 * noise),
        "varying density": noise * 10 ** rng.uniform(-3, 3, (row_count, 1)),
    }[case]


def assert_tree_equals_scipy(tree, rows, method, metric):
    expected = hierarchy.linkage(gk.distances(rows, metric), method)
    assert_allclose(tree[:, 2], expected[:, 2], rtol=1e-9, atol=1e-14)


@pytest.mark.parametrize(("method", "metric"), METHOD_METRIC_PAIRS)
@pytest.mark.parametrize("column_count", [4, 21])
@pytest.mark.parametrize(
    "case",
    [
        "normal",
        "near ties",
        "tight clusters",
        "clusters below single precision",
        "one tight cluster",
        "heavy tails",
        "varying density",
    ],
)
def test_screened_tree_equals_scipy_at_any_thread_count(method, metric, column_count, case):
    """4 columns use the box index, and 21 the product index."""
    rows = generate_rows(case, 1201, column_count)
    tree = gk.linkage(rows, method, metric, threads=3)
    assert_tree_equals_scipy(tree, rows, method, metric)
    assert_array_equal(gk.linkage(rows, method, metric, threads=1), tree)


@pytest.mark.parametrize("row_count", [575, 576, 577, 608, 672, 3073])
def test_symmetric_scan_covers_partial_and_unpaired_blocks(row_count):
    rows = generate_rows("normal", row_count, 16)
    for method in "single", "ward":
        assert_tree_equals_scipy(gk.linkage(rows, method), rows, method, "euclidean")


@pytest.mark.slow
def test_portable_screening_equals_scipy(tmp_path):
    matrices = {f"{count}": generate_rows("near ties", 900, count) for count in (4, 21)}
    np.savez(tmp_path / "rows.npz", **matrices)
    code = (
        "import genekin as gk, numpy as np; rows = np.load('rows.npz');"
        "np.savez('trees.npz', **{name: gk.linkage(rows[name], 'ward') for name in rows});"
        "np.save('labels.npy', gk.cluster(rows['21'], 'cast', threshold=0.1).labels)"
    )
    environment = os.environ | {parallel.INSTRUCTION_SET_VARIABLE: "scalar"}
    subprocess.run([sys.executable, "-c", code], env=environment, cwd=tmp_path, check=True)
    with np.load(tmp_path / "trees.npz") as trees:
        for name, rows in matrices.items():
            assert_tree_equals_scipy(trees[name], rows, "ward", "euclidean")
    expected_labels = gk.cluster(matrices["21"], "cast", threshold=0.1).labels
    assert_array_equal(np.load(tmp_path / "labels.npy"), expected_labels)
