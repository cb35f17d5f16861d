"""Naive reference implementations of the kernel, and test data generators."""

import itertools
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats
from scipy.spatial.distance import squareform

import genekin as gk
from genekin.clustering.canonical_rows import find_canonical_order
from genekin.data.dataset import Dataset

NA = np.nan
FOUR_GENES = np.array([[1.2, 4, 5, 1], [2, 2.5, 5.5, 6], [4.5, 3, 2.5, 1], [3.5, 1.5, 1.2, 1.5]])
SIX_ROWS = np.array([[1, 2, 1], [2, 1, 3], [3, 3, 8], [7, 8, 2], [8, 6, 9], [9, 9, 7]], float)
NINE_POINTS = np.array([(0, 0), (2, 1), (1, 3), (3, 4), (6, 1), (9, 0), (7, 5), (10, 2), (8, 7)])
METRICS = "euclidean manhattan pearson cosine abs_pearson abs_cosine spearman kendall".split()  # noqa: SIM905


def make_blobs(row_count, column_count, seed=0, k=4, noise=1.0):
    rng = np.random.default_rng(seed)
    centres = 2 * rng.normal(size=(k, column_count))
    return centres[np.arange(row_count) % k] + noise * rng.normal(size=(row_count, column_count))


def sort_canonically(x):
    """Sort the rows in the order that algorithms receive, for oracles that break ties by index."""
    return x[find_canonical_order(Dataset.of(x))]


def add_missing_values(x, missing_fraction, seed=0):
    return np.where(np.random.default_rng(seed).random(x.shape) < missing_fraction, NA, x)


def compute_scores(result, validator, k=None, **settings):
    table = gk.validate(result, validator, **settings)
    return table[table["k"] == (k or result.k)].set_index("measure")["value"].to_dict()


def fit_mixture(x, models=None, **settings):
    return gk.cluster(x, "gaussian_mixture", models=models, **settings)


def get_covariances(result):
    diagonal = result.variances[:, None] * np.eye(result.variances.shape[1])
    return result.parameters.get("covariances", diagonal)


def read_r_reference(name):
    """Read a reference table written by peers/classical.R."""
    return pd.read_csv(Path(__file__).parent / "peers" / f"{name}.tsv", sep="\t")


def is_same_partition(a, b):
    return len(set(zip(a, b, strict=True))) == len(set(a)) == len(set(b))


def compute_distance(a, b, metric):
    shared = ~np.isnan(a + b)
    a, b = a[shared], b[shared]
    if metric in ("euclidean", "manhattan"):
        power = 2 if metric == "euclidean" else 1
        return (len(shared) * np.mean(abs(a - b) ** power)) ** (1 / power) if len(a) else NA
    if len(a) < 3:
        return NA
    if not metric.endswith("cosine") and (np.ptp(a) == 0 or np.ptp(b) == 0):
        return NA
    if metric == "kendall":
        a, b = (np.sign(np.subtract.outer(v, v)).ravel() for v in (a, b))
    elif metric == "spearman":
        a, b = stats.rankdata(a), stats.rankdata(b)
    if not metric.endswith("cosine"):
        a, b = a - a.mean(), b - b.mean()
    if not a.any() or not b.any():
        return NA
    r = a @ b / np.sqrt((a @ a) * (b @ b))
    return 1 - (abs(r) if metric.startswith("abs") else r)


def compute_distances(x, metric):
    return np.array([compute_distance(a, b, metric) for a, b in itertools.combinations(x, 2)])


def assert_every_merge_is_a_closest_pair(tree, condensed, method):
    """Replay the merges on a full distance matrix with the Lance-Williams update formulas."""
    squared = method in ("centroid", "median", "ward")
    d = squareform(condensed) ** (2 if squared else 1)
    np.fill_diagonal(d, np.inf)
    row_count, tolerance = len(d), 1e-10 * d[np.isfinite(d)].max(initial=0)
    rows, sizes = list(range(row_count)), np.ones(row_count)
    assert len(tree) == row_count - 1
    for left, right, height, size in tree:
        x, y = rows[int(left)], rows[int(right)]
        a, b, c, i, j = d[x], d[y], d[x, y], sizes[x], sizes[y]
        assert c <= d.min() + tolerance
        assert abs((height**2 if squared else height) - c) <= tolerance
        merged = {
            "single": np.minimum(a, b),
            "complete": np.maximum(a, b),
            "average": (i * a + j * b) / (i + j),
            "weighted": (a + b) / 2,
            "centroid": (i * a + j * b) / (i + j) - i * j * c / (i + j) ** 2,
            "median": a / 2 + b / 2 - c / 4,
            "ward": ((i + sizes) * a + (j + sizes) * b - sizes * c) / (i + j + sizes),
        }[method]
        d[x] = d[:, x] = merged
        d[y] = d[:, y] = d[x, x] = np.inf
        sizes[x] += j
        assert size == sizes[x]
        rows.append(x)


SMALL_CONFIG = {
    "data": {"simulate": {"design": "five_curves", "genes": 20, "samples": 4}},
    "cluster": {"first": {"algorithm": "kmeans", "k": 2}},
}


def read_files(directory):
    """Return the content of each file in a result directory, excluding `.genekin`."""
    paths = (
        path for path in directory.rglob("*") if path.is_file() and ".genekin" not in path.parts
    )
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def read_deterministic_files(directory):
    """Return the files that must be identical in every run of one config."""
    return {
        name: content
        for name, content in read_files(directory).items()
        if name not in ("run.json", "report.html")
    }
