"""Simulates the input matrices of the benchmarks."""

import atexit
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from genekin.runtime.arrays import Floats


def simulate_clusters(row_count: int, column_count: int, missing_fraction: float = 0) -> Floats:
    """Return twenty overlapping clusters, with a fifth of the rows pure noise."""
    rng = np.random.default_rng(row_count + column_count)
    centres = 0.5 * rng.normal(size=(25, column_count))
    centres[20:] = 0
    x = rng.normal(size=(row_count, column_count))
    # Blockwise, so that the simulation does not determine the peak memory.
    for block in np.array_split(x, 100):
        block += centres[rng.integers(25, size=len(block))] * rng.uniform(0.5, 1.5, (len(block), 1))
        block[rng.random(block.shape) < missing_fraction] = np.nan
    return x


def simulate_cohort(gene_count: int, sample_count: int) -> Floats:
    """Return samples that cycle through six classes, with ten continuous latent factors."""
    rng = np.random.default_rng(gene_count + sample_count)
    centres = 0.5 * rng.normal(size=(gene_count, 6))[:, np.arange(sample_count) % 6]
    factors = 0.2 * rng.normal(size=(gene_count, 10)) @ rng.normal(size=(10, sample_count))
    return centres + factors + rng.normal(size=(gene_count, sample_count))


def simulate_sample_rows(sample_count: int, gene_count: int) -> Floats:
    """Return `simulate_cohort` with the samples in rows."""
    return np.ascontiguousarray(simulate_cohort(gene_count, sample_count).T)


def simulate_replicates(row_count: int, column_count: int, k: int) -> tuple[Floats, Floats, Floats]:
    """Return standardized means, counts and sums of squares of four replicates around k centers."""
    rng = np.random.default_rng(row_count + column_count)
    x = rng.normal(size=(k, column_count))[np.arange(row_count) % k] + rng.normal(
        size=(4, row_count, column_count)
    )
    x = (x - x.mean()) / x.mean(axis=0).std()
    return x.mean(axis=0), np.full((row_count, column_count), 4.0), 4 * x.var(axis=0)


def simulate_duplicates(row_count: int, column_count: int) -> Floats:
    """Return a matrix in which half of the rows are copies of ten other rows."""
    x = simulate_clusters(row_count, column_count)
    x[1::2] = np.resize(x[:20:2], x[1::2].shape)
    return x


def simulate_chain(row_count: int, column_count: int) -> Floats:
    """Return points on an arc with increasing spacing, so few are mutual nearest neighbors."""
    plane = np.random.default_rng(0).normal(size=(2, column_count))
    angles = 2 * np.linspace(0.1, 1, row_count)[:, None] ** 2
    return np.cos(angles) * plane[0] + np.sin(angles) * plane[1]


def create_temporary_path() -> Path:
    directory = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, directory)
    return directory / "table.tsv"


def write_table(row_count: int, column_count: int) -> Path:
    path = create_temporary_path()
    with path.open("w") as file:
        print("gene", *(f"s{j}" for j in range(column_count)), sep="\t", file=file)
        for i, row in enumerate(simulate_clusters(row_count, column_count)):
            print(f"g{i}", *row.round(4).tolist(), sep="\t", file=file)
    return path


def simulate_random_mixture(seed: int) -> Floats:
    """Return a full-rank mixture of random size, separation, covariance structure and tails."""
    rng = np.random.default_rng(seed)
    row_count, column_count, k = (
        int(rng.choice(c)) for c in ([120, 300, 700, 1500], [2, 3, 5, 8, 12], range(1, 8))
    )
    same_volume, same_shape, same_axes, unrotated, is_heavy_tailed = rng.random(5) < [
        0.5,
        0.5,
        0.5,
        0.3,
        0.25,
    ]
    separation, parts = rng.uniform(2, 9) / np.sqrt(column_count), []
    for index, size in enumerate(rng.multinomial(row_count, rng.dirichlet([3] * k))):
        if not (index and same_volume):
            volume = rng.lognormal(0, 0.4)
        if not (index and same_shape):
            shape = rng.lognormal(0, 0.6, column_count)
        if not (index and same_axes):
            axes = (
                np.eye(column_count)
                if unrotated
                else np.linalg.qr(rng.normal(size=(column_count, column_count))).Q
            )
        draws = rng.standard_t(5 if is_heavy_tailed else 1e6, (size, column_count))
        parts.append(separation * rng.normal(size=column_count) + volume * (draws * shape) @ axes)
    return rng.permutation(np.vstack(parts))


def simulate_count_experiment(gene_count: int) -> tuple[Floats, pd.DataFrame]:
    """Return counts of two conditions x six times x three replicates, and their sample sheet."""
    rng, groups = np.random.default_rng(0), np.arange(12).repeat(3)
    effects = rng.normal(0, 0.5, (gene_count, 12)) * (rng.random((gene_count, 1)) < 0.2)
    means = np.exp(
        rng.normal(5, 1.5, (gene_count, 1)) + effects[:, groups] + rng.normal(0, 0.2, 36)
    )
    sample_sheet = pd.DataFrame({"condition": groups // 6, "time": groups % 6}, map(str, range(36)))
    return rng.poisson(rng.gamma(20, means / 20)).astype(float), sample_sheet


def simulate_modules(gene_count: int, sample_count: int) -> Floats:
    """Return 12 co-expression modules, and 20% of unrelated genes."""
    rng = np.random.default_rng(0)
    loadings = rng.uniform(0.4, 0.95, (gene_count, 1)) * (rng.random((gene_count, 1)) < 0.8)
    profiles = rng.normal(size=(12, sample_count))[rng.integers(12, size=gene_count)]
    return loadings * profiles + np.sqrt(1 - loadings**2) * rng.normal(size=profiles.shape)
