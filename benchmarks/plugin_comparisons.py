"""The benchmark rows of the remaining readers, steps, metrics and validators that have a peer."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import genekin as gk
import inputs
from comparisons import add_row, build_cost_comparison, build_value_comparison
from genekin.runtime.arrays import Floats

K, RESAMPLE_COUNT = 6, 100


def simulate_counts(gene_count: int, sample_count: int) -> pd.DataFrame:
    counts = np.rint(2 ** (inputs.simulate_clusters(gene_count, sample_count) + 6)).astype(int)
    return pd.DataFrame(counts).rename(index="g{}".format, columns="s{:03}".format)


def write_sample_files(gene_count: int, sample_count: int) -> Path:
    directory = inputs.create_temporary_path().parent
    for name, column in simulate_counts(gene_count, sample_count).items():
        column.to_csv(directory / f"{name}.txt", sep="\t", header=False)
    return directory


def write_counts(name: str, write: Callable[[pd.DataFrame, Path], None], *shape: int) -> Path:
    write(simulate_counts(*shape), path := inputs.create_temporary_path().with_name(name))
    return path


def read_sample_files(directory: Path) -> Floats:
    options = {"sep": "\t", "header": None, "index_col": 0}
    tables = [pd.read_csv(path, **options) for path in sorted(directory.iterdir())]
    return pd.concat(tables, axis=1).to_numpy(float)


def normalize_quantiles(x: Floats) -> Floats:
    order, normalized = np.argsort(x, axis=0), np.empty_like(x)
    means = np.take_along_axis(x, order, 0).mean(axis=1, keepdims=True)
    np.put_along_axis(normalized, order, means, 0)
    return normalized


def transform_box_cox(x: Floats) -> Floats:
    from scipy.stats import boxcox

    return boxcox(x.ravel())[0].reshape(x.shape)


def compute_kendall(x: Floats) -> Floats:
    from scipy.spatial.distance import pdist
    from scipy.stats import kendalltau

    return pdist(x, lambda first, second: 1 - kendalltau(first, second).statistic)


def fit_sklearn_kmeans(x: Floats, seed: int = 0) -> Any:
    from sklearn.cluster import KMeans

    return KMeans(K, n_init=10, random_state=seed).fit(x)


def validate_kmeans(x: Floats, validator: Any, measure: str) -> float:
    table = gk.validate(gk.cluster(x, "kmeans", k=K), validator)
    return table["value"][table["measure"] == measure].item()


def compute_gap(x: Floats) -> float:
    rng, centred = np.random.default_rng(0), x - x.mean(axis=0)
    scores = centred @ np.linalg.svd(centred, full_matrices=False).Vh.T
    references = (
        rng.uniform(scores.min(axis=0), scores.max(axis=0), scores.shape)
        for _ in range(RESAMPLE_COUNT)
    )
    logs = [np.log(fit_sklearn_kmeans(values).inertia_) for values in (x, *references)]
    return np.mean(logs[1:]) - logs[0]


def compute_bootstrap_jaccard(x: Floats) -> float:
    rng, labels, means = np.random.default_rng(0), fit_sklearn_kmeans(x).labels_, []
    for seed in range(RESAMPLE_COUNT):
        rows = np.unique(rng.integers(len(x), size=len(x)))
        pairs = labels[rows] * K + fit_sklearn_kmeans(x[rows], seed).labels_
        shared = np.bincount(pairs, minlength=K * K).reshape(K, K)
        unions = shared.sum(axis=0) + shared.sum(axis=1, keepdims=True) - shared
        means.append((shared / unions).max(axis=1).mean())
    return np.mean(means)


add_row(
    "read a file for each sample",
    (60_000, 48),
    lambda directory: gk.read(directory).values,
    {"pandas": read_sample_files},
    1,
    create_input=write_sample_files,
)
add_row(
    "read a workbook",
    (20_000, 24),
    lambda path: gk.read(path).values,
    {"pandas with calamine": lambda path: pd.read_excel(path, index_col=0, engine="calamine")},
    1,
    create_input=partial(write_counts, "m.xlsx", pd.DataFrame.to_excel),
    summarize=np.asarray,
)
add_row(
    "read a Parquet file",
    (60_000, 200),
    lambda path: gk.read(path).values,
    {"pandas": lambda path: pd.read_parquet(path).to_numpy(float)},
    1,
    create_input=partial(write_counts, "m.parquet", pd.DataFrame.to_parquet),
    summarize=lambda values: values[::50],
)
add_row(
    "quantile",
    (50_000, 100),
    lambda x: gk.preprocess(x, "quantile").values,
    {"numpy": normalize_quantiles},
    summarize=lambda values: values[::50],
)
add_row(
    "box_cox with an estimated power",
    (20_000, 50),
    lambda x: gk.preprocess(x, "box_cox").values,
    {"SciPy": transform_box_cox},
    create_input=lambda *shape: (inputs.simulate_clusters(*shape) + 10) ** 3,
    # genekin rounds the power to 0.01, which mostly changes the scale.
    summarize=lambda values: values[::50] / values.mean(),
    compare=build_value_comparison(1e-2),
)
for shape in (60, 10_000), (100, 30):
    add_row(
        "kendall distances",
        shape,
        partial(gk.distances, metric="kendall"),
        {"SciPy": compute_kendall},
    )
add_row(
    "kmeans of samples with 10 starts",
    (300, 20_000),
    lambda x: gk.cluster(x, "kmeans", k=K).wcss,
    {"sklearn": lambda x: fit_sklearn_kmeans(x).inertia_},
    create_input=inputs.simulate_sample_rows,
    compare=build_cost_comparison("WCSS"),
)
add_row(
    "gap of kmeans",
    (2_000, 20),
    partial(validate_kmeans, validator="gap", measure="gap"),
    {"sklearn": compute_gap},
    compare=build_value_comparison(0.02),
)
add_row(
    "stability of kmeans",
    (2_000, 20),
    partial(validate_kmeans, validator="stability", measure="bootstrap_jaccard"),
    {"sklearn": compute_bootstrap_jaccard},
    create_input=inputs.simulate_sample_rows,
    compare=build_value_comparison(0.1),
)
