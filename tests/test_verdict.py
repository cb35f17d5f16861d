"""The algorithm `auto`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.cluster import hierarchy
from sklearn.metrics import adjusted_rand_score
from threadpoolctl import threadpool_info, threadpool_limits

import genekin as gk
from genekin import kernel


def zscore_rows(x):
    return gk.preprocess(x, "standardize")


@pytest.mark.parametrize("scaled", [False, True])
@pytest.mark.parametrize(
    "settings",
    [
        {"k": 2},
        {"k": 12},
        {"k": 4, "layout": "uneven", "separation": 12, "genes": 2000},
        {"k": 5, "layout": "unequal", "separation": 6},
        {"k": 8, "layout": "nested"},
    ],
)
def test_clusters_are_counted(settings, scaled):
    data = gk.simulate("blobs", **settings)
    result = gk.cluster(zscore_rows(data) if scaled else data, "auto")
    assert (result.verdict.structure, result.verdict.k, result.k) == (
        "distinct",
        *[settings["k"]] * 2,
    )
    assert adjusted_rand_score(data.classes, result.labels) > 0.97
    assert set(result.verdict.runners_up) <= set(result.ks)
    assert result.at(3).verdict is result.verdict and result.at(3).sizes.all()


def test_a_broad_cluster_beside_a_tight_one_is_not_merged():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(900, 6)) * np.repeat([1, 0.3, 1], 300)[:, None]
    x[:, 0] += np.repeat([0, 2.8, 30], 300)
    assert gk.cluster(x, "auto").k == 3


def test_background_noise_is_unassigned_by_default():
    data = zscore_rows(gk.simulate("blobs", genes=5000, flat=0.6, separation=8))
    result, flat = gk.cluster(data, "auto"), np.asarray(data.classes == "")
    assert (result.verdict.structure, result.k) == ("distinct", 5)
    assert np.mean((result.labels == 0) == flat) > 0.97
    assert gk.cluster(data, "auto", assign="all").labels.all()
    noisy = gk.simulate("blobs", separation=4)
    strict = gk.cluster(noisy, "auto", assign="strict").labels
    assert 0.7 < np.mean(strict > 0) < 0.95
    assert adjusted_rand_score(noisy.classes[strict > 0], strict[strict > 0]) > 0.95


@pytest.mark.parametrize("shape", [(600, 6), (3000, 20), (50, 1000), (12, 300)])
@pytest.mark.parametrize("scaled", [False, True])
def test_noise_gets_no_partition(shape, scaled):
    x = np.random.default_rng(0).standard_t(4, shape)
    result = gk.cluster(zscore_rows(x) if scaled else x, "auto")
    assert (result.verdict.structure, result.k, result.labels.any()) == ("noise", 0, False)
    assert result.at(2).labels.all()


def test_a_ring_is_a_continuum_and_an_embedding_is_never_noise():
    rng = np.random.default_rng(0)
    ring = 3 * np.sin(2 * np.pi * (rng.random((600, 1)) + np.arange(12) / 12))
    verdict = gk.cluster(ring + rng.normal(size=ring.shape), "auto").verdict
    assert verdict.structure == "continuum" and verdict.k > 1
    assert "the groups run into each other" in str(verdict).lower()
    x = rng.normal(size=(400, 8))
    left, singular, _ = np.linalg.svd(x - x.mean(axis=0), full_matrices=False)
    assert gk.cluster(left * singular, "auto").verdict.summary.startswith("No distinct clusters")


def test_two_groups_of_few_samples_are_distinct():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 12)) + np.outer(rng.normal(size=2000), np.arange(12) < 6)
    result = gk.cluster(x, "auto", axis="samples")
    assert (result.verdict.structure, list(result.sizes)) == ("distinct", [6, 6])


@pytest.mark.slow
@pytest.mark.parametrize("genes", [300, 2600])
def test_result_is_invariant_to_order_units_and_thread_count(genes):
    frame = gk.simulate("cyclic", genes=genes).to_frame()
    moved = frame.sample(frac=1, random_state=1).sample(frac=1, axis=1, random_state=2)
    for prepare in zscore_rows, lambda x: x * 1e-60 if x is moved else x:
        one, other = (
            gk.cluster(prepare(frame), "auto", threads=1),
            gk.cluster(prepare(moved), "auto"),
        )
        assert one.k > 1 and str(one.verdict) == str(other.verdict)
        assert gk.compare(one, other).adjusted_rand == 1


def test_the_tree_agrees_with_the_clusters_and_keeps_their_order():
    data = gk.simulate("blobs", k=6)
    result = gk.cluster(data, "auto")
    assert hierarchy.is_valid_linkage(result.tree) and hierarchy.is_monotonic(result.tree)
    assert_array_equal(result.labels[hierarchy.leaves_list(result.tree)], np.sort(result.labels))
    assert adjusted_rand_score(kernel.cut_tree(result.tree, 6), result.labels) == 1


def test_edge_case_matrices():
    rng = np.random.default_rng(0)
    for x in np.ones((30, 4)), rng.normal(size=(1, 5)), rng.normal(size=(5, 9)), np.eye(30)[:, :1]:
        assert gk.cluster(x, "auto").verdict.structure == "noise"
    for width in 1, 3, 80:
        copies = rng.normal(size=(3, width)).repeat(20, axis=0)
        assert list(gk.cluster(copies, "auto").sizes) == [20] * 3
    assert gk.cluster(pd.DataFrame(rng.normal(size=(5, 9))), "auto", k=2).sizes.all()
    with pytest.raises(gk.InputError, match="use differential"):
        gk.cluster(zscore_rows(rng.normal(size=(50, 2))), "auto")


def test_validators_refit_at_each_k():
    result = gk.cluster(gk.simulate("blobs", k=4), "auto")
    fom = gk.validate(result, "fom").query("measure == 'fom'").set_index("k")["value"]
    assert fom[3] > 1.05 * fom[4] and fom[8] > 0.98 * fom[4]
    table = gk.validate(result, "comparison", folds=20, table="comparison").set_index(
        ["method", "k"]
    )
    assert table["fom"]["this analysis", 4] == pytest.approx(fom[4])
    assert table["fom"]["random", 4] > 1.2 * table["fom"]["k-means", 4]


@pytest.mark.parametrize("algorithm", ["auto", "factor_layers"])
def test_result_is_bit_identical_at_any_blas_thread_count(algorithm):
    x = zscore_rows(gk.simulate("blobs", genes=1500, samples=150, separation=5))
    results = []
    for threads in 1, 2:
        with threadpool_limits(threads):
            before, result = threadpool_info(), gk.cluster(x, algorithm)
            assert threadpool_info()[: len(before)] == before
        results.append({name: table.to_csv() for name, table in result.tables.items()})
    assert results[0] == results[1]
