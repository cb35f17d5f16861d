"""Inputs whose right verdict is known, from the raw values to the answer."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import adjusted_rand_score

import genekin as gk

ROOT = Path(__file__).parents[1]


def draw_counts(rng, means, dispersion):
    return rng.poisson(rng.gamma(1 / dispersion, means * dispersion))


def draw_clusters(sizes, column_count):
    rng, classes = np.random.default_rng(1), np.repeat(range(len(sizes)), sizes)
    centres = rng.normal(size=(len(sizes), column_count))
    return 8 + centres[classes] + rng.normal(0, 0.3, (len(classes), column_count)), classes


def assert_distinct(result, classes, min_agreement=1):
    assert (result.verdict.structure, result.k) == ("distinct", len(set(classes)))
    assert adjusted_rand_score(classes, result.labels) >= min_agreement


@pytest.mark.parametrize("sizes", [(2, 2), (2, 2, 2), (3, 3, 3), (30, 2), (2, 3, 12), (3,) * 9])
def test_small_groups_of_samples_are_distinct(sizes):
    rng, classes = np.random.default_rng(0), np.repeat(range(len(sizes)), sizes)
    x = (
        8
        + rng.normal(0, 2, (500, len(sizes)))[:, classes]
        + rng.normal(0, 0.1, (500, len(classes)))
    )
    assert_distinct(gk.auto(x, axis="samples"), classes)


@pytest.mark.parametrize("design", ["donors", "markers"])
def test_four_pairs_of_count_samples_are_distinct(design):
    rng, pairs = np.random.default_rng(2), np.repeat(range(4), 2)
    if design == "donors":
        effects = rng.normal(size=(1000, 4))[:, pairs]
        effects[:100] += np.repeat([2, -2], 50)[:, None] * np.tile([0, 1], 4)
    else:
        effects = 3 * (np.arange(1000)[:, None] // 100 == pairs)
    counts = draw_counts(rng, 2 ** (rng.uniform(6, 11, (1000, 1)) + effects), 0.02)
    assert_distinct(gk.auto(counts, axis="samples"), pairs)


def test_a_split_by_batch_is_not_the_default_level():
    rng, classes = np.random.default_rng(0), np.repeat(range(3), 12)
    batches = (np.arange(36) % 12 < np.repeat([3, 6, 9], 12)).astype(int)
    x = 8 + rng.normal(size=(500, 3))[:, classes] + rng.normal(size=(500, 2))[:, batches]
    sheet = pd.DataFrame({"batch": np.array(["a", "b"])[batches]})
    result = gk.auto(x + rng.normal(0, 0.2, x.shape), samples=sheet, axis="samples")
    assert_distinct(result, classes)
    assert list(result.verdict.levels) == [3, 6]


@pytest.mark.parametrize("seed", range(3))
def test_sparse_cells_that_differ_only_in_depth_are_noise(seed):
    rng = np.random.default_rng(seed)
    means = np.exp(rng.normal(0, 1.8, (800, 1))) * np.exp(rng.normal(0, 0.6, 150))
    assert gk.auto(draw_counts(rng, means, 0.3), axis="samples").verdict.structure == "noise"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sizes", "column_count"), [([40] * 40, 20), ([15] * 120, 20), ([8000, 2000, 40, 40], 12)]
)
def test_many_clusters_and_rare_ones_are_counted(sizes, column_count):
    x, classes = draw_clusters(sizes, column_count)
    assert_distinct(gk.cluster(gk.preprocess(x, "standardize"), "auto"), classes, 0.99)


@pytest.mark.slow
def test_normalization_preserves_a_dominant_cluster():
    x, classes = draw_clusters([4000, 1000, 40, 40], 12)
    assert_distinct(gk.auto(x - x.mean() + 8), classes, 0.99)


def test_max_k_and_rows_are_stated():
    x, classes = draw_clusters([40] * 12, 20)
    capped = gk.cluster(x, "auto", max_k=5)
    assert capped.k == 5 and "12 distinct clusters, joined into 5" in capped.verdict.summary
    sampled = gk.cluster(x, "auto", rows=200)
    assert_distinct(sampled, classes)
    assert "Only 200 genes were judged" in str(sampled.verdict)


def test_one_shared_response_is_one_cluster():
    x = 8 + np.random.default_rng(1).normal(0, 0.2, (1800, 18))
    x[:300] += np.repeat([0, 0, 1, 2, 3, 3], 3)
    result = gk.auto(x, samples=pd.DataFrame({"time": np.repeat(range(6), 3)}))
    assert (result.verdict.structure, list(result.verdict.levels)) == ("distinct", [1])
    assert result.labels[:300].all() and result.labels[300:].sum() <= 3


@pytest.mark.parametrize("row_count", [1, 2, 3, 5, 12])
def test_a_few_genes_with_one_profile_are_one_cluster(row_count):
    x = np.arange(8) + np.random.default_rng(0).normal(0, 0.3, (row_count, 8))
    assert list(gk.cluster(gk.preprocess(x, "standardize"), "auto").sizes) == [row_count]


def test_modules_in_a_flat_genome_are_found():
    rng = np.random.default_rng(0)
    shapes = np.r_[rng.normal(size=(4, 12)).repeat(100, axis=0), np.zeros((12_000, 12))]
    result = gk.auto(draw_counts(rng, np.exp(rng.normal(5, 1.5, (12_400, 1))) * 2**shapes, 0.05))
    assert (result.verdict.structure, result.k) == ("distinct", 4)
    assert adjusted_rand_score(np.minimum(np.arange(12_400) // 100, 4), result.labels) > 0.85


def test_flat_genes_beside_modules_in_cells_are_in_no_cluster():
    rng, classes = np.random.default_rng(0), np.r_[np.repeat([1, 2, 3, 4], 15), [0] * 50]
    x = rng.normal(2, 0.5, (110, 120)) + 2.5 * (classes[:, None] == 1 + np.arange(120) % 4)
    x *= rng.random(x.shape) > rng.uniform(0.1, 0.3, 120)
    result = gk.auto(x)
    assert result.k == 4 and adjusted_rand_score(classes[:60], result.labels[:60]) > 0.95
    assert not result.labels[60:].any()


def compute_components(points):
    left, singular, _ = np.linalg.svd(points - points.mean(axis=0), full_matrices=False)
    return left * singular


@pytest.mark.parametrize("row_count", [2000, 2001])
def test_overlapping_cell_types_are_counted_at_any_row_count(row_count):
    rng, classes = np.random.default_rng(1), np.arange(row_count) % 10
    points = rng.normal(size=(10, 20))[classes] * 5 / 40**0.5 + rng.normal(size=(row_count, 20))
    result = gk.auto(compute_components(points).T, axis="samples")
    assert result.k == 10 and adjusted_rand_score(classes, result.labels) > 0.7


def test_lineages_and_their_types_are_levels(tmp_path):
    rng = np.random.default_rng(1)
    classes = rng.choice(8, 1000, p=np.array([30, 16, 14, 11, 10, 8, 7, 4]) / 100)
    centres = rng.normal(size=(8, 30)) * 10 / 60**0.5
    centres[[1, 5, 7], 0] += 30
    points = centres[classes] + rng.normal(size=(1000, 30))
    points[:, 1:4] += 2 * rng.normal(size=(1000, 3))
    result = gk.auto(compute_components(points).T, axis="samples")
    assert_distinct(result, classes, 0.99)
    assert list(result.verdict.levels) == [2, 8] and "k = 2, 8." in str(result.verdict)
    assert adjusted_rand_score(np.isin(classes, [1, 5, 7]), result.at(2).labels) == 1


def test_levels_are_stored_and_are_empty_in_an_old_directory(write_file):
    config = (
        "data: {simulate: {design: blobs, k: 6, layout: nested}}\ncluster: {a: {algorithm: auto}}"
    )
    gk.run(write_file("a.yaml", config), "results")
    assert list(gk.load("results")["a"].verdict.levels) == [2, 6]
    assert "from coarse to fine: k = 2, 6." in Path("results/report.html").read_text()
    old_runs = [
        gk.load(path.parent) for path in ROOT.glob("tests/result_directories/format-1*/**/run.json")
    ]
    verdicts = [result.verdict for run in old_runs for result in run.values() if result.verdict]
    assert not any(verdict.levels for verdict in verdicts)


def test_a_k_that_depends_on_the_seed_is_borderline():
    data = gk.preprocess(gk.simulate("blobs", k=20, samples=6, separation=3.5), "standardize")
    verdicts = [gk.cluster(data, "auto", seed=seed).verdict for seed in range(3)]
    assert any("other seeds give" in str(v) and v.sure == "borderline" for v in verdicts)


@pytest.mark.parametrize(
    "settings",
    [
        {"algorithm": "kmeans"},
        {"algorithm": "hierarchical", "linkage": "ward"},
        {"algorithm": "hierarchical", "linkage": "average", "metric": "pearson"},
    ],
)
def test_the_demo_has_five_clusters(settings):
    data = gk.preprocess(gk.simulate("five_curves", noise=0.5, seed=1), "standardize")
    result = gk.cluster(data, k="2..10", seed=1, **settings)
    assert (result.k, result.choice.reason) == (5, "the verdict's number of distinct clusters")


def test_the_default_k_is_a_level_within_the_range_and_allows_missing_values():
    x = gk.simulate("blobs", k=8, layout="nested").values.copy()
    x[np.random.default_rng(0).random(x.shape) < 0.05] = np.nan
    assert [gk.cluster(x, "kmeans", k=ks).k for ks in ("2..12", "2..6", "4..6")] == [8, 2, 6]


@pytest.mark.parametrize("choose", [None, "fom"])
def test_standardized_noise_input_has_no_knee(choose):
    x = gk.preprocess(np.random.default_rng(0).normal(size=(600, 4)), "standardize").values.round(3)
    result = gk.cluster(x, "kmeans", k="2..10", choose=choose)
    assert result.k == 2 and result.choice.reason.startswith("the smallest")


def test_weight_variable_equals_concatenating_scaled_sets():
    rng = np.random.default_rng(0)
    x = gk.preprocess(rng.normal(size=(40, 9)) * rng.uniform(1, 3, (40, 1)), "center").values
    ranked = x[np.argsort(-x.var(axis=1))]
    stacked = np.vstack([ranked[:size] / np.linalg.norm(ranked[:size]) for size in (5, 20, 40)])
    actual = gk.preprocess(x, {"weight_variable": {"top": [5, 20, 40]}}).values
    assert_allclose(actual.T @ actual / np.sum(actual**2), stacked.T @ stacked / 3)


def test_detrend_removes_an_intensity_dependent_bias():
    levels = np.linspace(0, 10, 60)[:, None]
    x = levels + np.array([-1, 0.25, 0.75]) * (levels - 3) ** 2 / 50
    assert_allclose(gk.preprocess(x, "detrend").values, levels * np.ones(3), atol=1e-9)
