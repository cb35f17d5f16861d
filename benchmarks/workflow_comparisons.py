"""Adds the rows of run.py for reading, trees of samples, and k-means with the choice of k."""

from pathlib import Path

import numpy as np

import genekin as gk
import inputs
from comparisons import Agreement, add_row, get_squared_heights
from genekin.runtime.arrays import Floats

KS = range(2, 13)


def read_polars(path: Path) -> Floats:
    import polars

    return polars.read_csv(path, separator="\t").drop("gene").to_numpy()


def build_corrcoef_tree(sample_rows: Floats) -> Floats:
    from scipy.cluster.hierarchy import linkage
    from scipy.spatial.distance import squareform

    return linkage(squareform(1 - np.corrcoef(sample_rows), checks=False), "average")


def cluster_samples(gene_rows: Floats) -> Floats:
    settings = {"metric": "pearson", "linkage": "average"}
    return gk.cluster(gene_rows, "hierarchical", k=6, axis="samples", **settings).tree


def select_k(x: Floats, start_count: int) -> float:
    """Fit every k and select one. Return the WCSS, summed over k."""
    result = gk.cluster(x, "kmeans", k=KS, starts=start_count)
    assert result.k in KS  # the selection is lazy
    return sum(result.at(k).wcss for k in KS)


def fit_sklearn(x: Floats, start_count: int) -> float:
    from sklearn.cluster import KMeans

    return sum(KMeans(k, n_init=start_count, random_state=0).fit(x).inertia_ for k in KS)


def compare_wcss(actual: list[float], expected: list[float]) -> Agreement:
    excess = np.mean(actual) / np.mean(expected) - 1
    return excess <= 0.002, f"mean WCSS {excess:+.2%}"


add_row(
    "read a table beside polars",
    (20_000, 300),
    lambda path: gk.read(path).values,
    {"polars": read_polars},
    1,
    create_input=inputs.write_table,
    summarize=lambda values: values[::50],
    repeats=5,
)
add_row(
    "tree of samples by gk.linkage",
    (200, 20_000),
    lambda x: gk.linkage(x, "average", "pearson"),
    {"corrcoef + SciPy": build_corrcoef_tree},
    1.5,
    create_input=inputs.simulate_sample_rows,
    summarize=get_squared_heights,
    repeats=5,
)
add_row(
    "tree of samples by gk.cluster",
    (20_000, 200),
    cluster_samples,
    {"corrcoef + SciPy": lambda x: build_corrcoef_tree(x.T)},
    1.5,
    create_input=inputs.simulate_cohort,
    summarize=get_squared_heights,
    repeats=5,
)
for title, start_count in ("10 starts", 10), ("one start", 1):
    add_row(
        f"choice of k among 2..12 by kmeans with {title}",
        (20_000, 50),
        lambda x, start_count=start_count: select_k(x, start_count),
        {"sklearn's fits alone": lambda x, start_count=start_count: fit_sklearn(x, start_count)},
        3,
        compare=compare_wcss,
        repeats=1,
    )
