"""`auto` on single cells: simulated counts with known types, and the labeled public sets."""

import anndata
import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

import genekin as gk
from accuracy_cells import DESIGNS, simulate_adata
from genekin_plugins.algorithms.communities.doublets import find_doublets

SMALL = {"cells": 300, "depth_sd": 0.8, "fold_change": 4, "dispersion": 0}


def score_types(adata, result):
    return adjusted_rand_score(adata.obs["label"][result.used], result.labels[result.used])


def list_step_names(result):
    return [step.name for step in result.data.steps]


@pytest.mark.parametrize("seed", range(3))
def test_three_types_at_varying_depth_are_three_clusters(seed):
    adata = simulate_adata(SMALL, seed)
    result = gk.auto(adata)
    assert (result.verdict.structure, result.k) == ("distinct", 3)
    assert score_types(adata, result) == 1 and result.used.mean() > 0.98


def test_cluster_of_doublets_is_unassigned():
    adata = simulate_adata(SMALL | {"cells": 900, "depth_sd": 0.3}, 0)
    counts, types = adata.X.toarray(), adata.obs["label"].to_numpy()
    doublets = sum(counts[types == label][:30] for label in np.unique(types)[:2])
    result = gk.auto(anndata.AnnData(sparse.csr_array(np.vstack([counts, doublets]))))
    assert result.k == 3
    assert np.mean(result.labels[-30:] == 0) > 0.9
    assert np.mean(result.labels[:-30] == 0) < 0.01
    assert any("unassigned as doublets" in remark for remark in result.verdict.remarks)


@pytest.mark.parametrize(
    ("centre", "depth", "size", "expected"),
    [
        ((5, 2), 2000, 20, True),
        ((5, 2), 1000, 20, False),
        ((5, 2), 2000, 200, False),
        ((5, 8), 2000, 20, False),
        ((1, 1), 2000, 20, False),
    ],
)
def test_doublets_are_deep_rare_and_between_their_parents(centre, depth, size, expected):
    labels = np.repeat([0, 1, 2], [300, 300, size])
    points = np.array([(0, 0), (10, 0), centre], float)[labels]
    is_doublet = find_doublets(points, labels, np.log([1000, 1000, depth])[labels])
    assert np.array_equal(is_doublet, (labels == 2) & expected)


def scale_to_depth(counts, depth):
    return sparse.csr_array(counts * (depth / counts.sum(axis=1))[:, None])


VALUE_TYPES = {
    "counts": lambda counts: counts,
    "per million": lambda counts: scale_to_depth(counts, 1e6),
    "logged": lambda counts: scale_to_depth(counts, 1e4).log1p(),
}


@pytest.mark.parametrize("value_type", VALUE_TYPES)
@pytest.mark.parametrize("depths", [{}, {"depth": 800, "depth_sd": 0.2, "deep_factor": 6}])
def test_one_type_at_varying_depth_is_not_split(value_type, depths):
    adata = simulate_adata(SMALL | {"k": 1, **depths}, 0)
    adata.X = VALUE_TYPES[value_type](adata.X)
    result = gk.auto(adata)
    assert result.k <= 1
    assert result.verdict.structure == "noise" or value_type != "counts"


@pytest.mark.parametrize("value_type", ["per million", "logged"])
def test_normalised_cells_are_logged_once(value_type):
    adata = simulate_adata(SMALL, 0)
    adata.X = VALUE_TYPES[value_type](adata.X)
    result = gk.auto(adata)
    assert ("counts" in list_step_names(result)) == (value_type != "logged")
    assert result.k == 3 and score_types(adata, result) > 0.98


def test_storage_order_and_threads_do_not_change_the_clusters():
    adata = simulate_adata(SMALL | {"fold_change": 1.8, "k": 4}, 1)
    expected = gk.auto(adata, threads=1).labels
    assert 0.3 < adjusted_rand_score(adata.obs["label"], expected) < 1
    dense = anndata.AnnData(adata.X.toarray(), adata.obs)
    order = np.random.default_rng(0).permutation(adata.n_obs)
    assert np.array_equal(gk.auto(dense, threads=2).labels, expected)
    assert adjusted_rand_score(gk.auto(adata[order].copy()).labels, expected[order]) == 1


@pytest.mark.parametrize("droplet_count", [4, 2000])
def test_near_empty_cells_are_excluded_by_name(droplet_count):
    cells = simulate_adata(SMALL | {"depth": 4000, "depth_sd": 0.3}, 0)
    ambient = cells.X.sum(axis=0) / cells.X.sum()
    rng = np.random.default_rng(0)
    droplets = rng.poisson(np.outer(rng.uniform(0, 100, droplet_count), ambient))
    adata = anndata.AnnData(sparse.vstack([cells.X, sparse.csr_array(droplets)], "csr"))
    result = gk.auto(adata)
    ledger = result.data.ledger
    assert list(ledger["id"][ledger["axis"] == "samples"]) == list(adata.obs_names[300:])
    assert any(f"{droplet_count:,} near-empty cells" in text for text in result.decisions)
    assert adjusted_rand_score(cells.obs["label"], result.labels[:300]) == 1


@pytest.mark.parametrize("seed", range(10, 13))
def test_types_are_found_on_one_plate_of_cells(seed):
    adata = simulate_adata({"cells": 80, "genes": 1500, "depth": 1500}, seed)
    assert score_types(adata, gk.auto(adata)) > 0.85


def test_a_declared_batch_is_removed():
    adata = simulate_adata({"cells": 900, "k": 4, "batch_sd": 0.6}, 0)
    assert score_types(adata, gk.auto(adata)) > 0.98
    assert score_types(adata, gk.auto(adata, batch="none")) < 0.9


def test_a_panel_without_dropouts_is_classified_as_cells():
    adata = simulate_adata(SMALL | {"genes": 300, "depth": 5000}, 0)
    result = gk.auto(adata)
    assert "pca" in list_step_names(result) and score_types(adata, result) > 0.98


def test_a_cohort_with_many_unexpressed_genes_is_not_classified_as_cells():
    rng = np.random.default_rng(0)
    means = rng.lognormal(-1, 4.5, (3000, 1)).clip(max=1e5) * rng.gamma(3, 1 / 3, (3000, 110))
    assert "pca" not in list_step_names(gk.auto(rng.poisson(means), axis="samples"))


def test_the_genes_of_cells_can_be_clustered():
    result = gk.auto(simulate_adata(SMALL | {"genes": 600, "depth": 500}, 0), axis="genes")
    assert len(result.labels) == 600 and result.k >= 3


def test_components_of_any_range_are_not_logged():
    rng, classes = np.random.default_rng(1), np.arange(600) % 6
    points = 20 * (rng.normal(size=(6, 20))[classes] * 8 / 40**0.5 + rng.normal(size=(600, 20)))
    result = gk.auto(anndata.AnnData(obsm={"X_pca": points}, shape=(600, 0)), obsm="X_pca")
    assert result.k == 6 and adjusted_rand_score(classes, result.labels) > 0.95


@pytest.mark.slow
@pytest.mark.parametrize("name", ["lineages", "shallow", "cell cycle"])
def test_harder_designs_are_recovered(name):
    adata = simulate_adata(DESIGNS[name] | {"cells": 2000}, 3)
    assert score_types(adata, gk.auto(adata)) > 0.95


@pytest.mark.slow
def test_labelled_public_cells_are_recovered(public_data_directory):
    adatas = map(anndata.read_h5ad, sorted((public_data_directory / "cells").glob("*.h5ad")))
    scores = [adjusted_rand_score(adata.obs["label"], gk.auto(adata).labels) for adata in adatas]
    assert np.mean(scores) >= 0.78 and min(scores) >= 0.55
