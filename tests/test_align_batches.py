"""The step `align_batches`, on simulated components and counts."""

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

import genekin as gk
from synthetic_cells import draw_types


def read_batches(points, batches):
    return gk.read(points.T, samples=pd.DataFrame({"batch": batches}))


@pytest.mark.parametrize("seed", range(3))
def test_alignment_recovers_a_shift_although_the_batches_have_different_types(seed):
    points, classes = draw_types([300, 300, 300, 300], seed=seed)
    rng = np.random.default_rng(seed + 10)
    is_second = rng.random(len(classes)) < np.array([0, 0.3, 0.6, 1])[classes]
    shift = rng.normal(size=20) * 8 / 20**0.5
    data = read_batches(points + np.outer(is_second, shift), np.where(is_second, "b", "a"))
    errors = gk.preprocess(data, "align_batches").values.T - points
    error = errors[is_second].mean(axis=0) - errors[~is_second].mean(axis=0)
    mean_difference = points[is_second].mean(axis=0) - points[~is_second].mean(axis=0)
    assert np.linalg.norm(error) < min(1.5, np.linalg.norm(mean_difference) / 2)


def cluster_batches(centres, type_indices_by_batch, response_sd, rng):
    """Return the clusters after alignment, and the types. Each type responds to each batch."""
    blocks, classes, batches = [], [], []
    for batch, type_indices in enumerate(type_indices_by_batch):
        shift = rng.normal(size=centres.shape[1])
        for type_index in type_indices:
            response, size = rng.normal(0, response_sd, len(shift)), rng.integers(80, 160)
            blocks.append(rng.normal(centres[type_index] + shift + response, 1, (size, len(shift))))
            classes += [type_index] * size
            batches += [f"batch{batch}"] * size
    aligned = gk.preprocess(read_batches(np.vstack(blocks), batches), "align_batches")
    return gk.cluster(aligned, "communities", axis="samples").labels, classes


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    "type_indices_by_batch",
    [[range(4)] * 3, [[0, 1, 2, 3], [0, 1, 2, 4]], [[0, 1, 2, 3], [1, 2, 3, 4], [0, 2, 3, 4]]],
)
def test_alignment_removes_type_specific_batch_effects(type_indices_by_batch, seed):
    rng = np.random.default_rng(seed)
    labels, classes = cluster_batches(rng.normal(0, 3, (5, 40)), type_indices_by_batch, 1.5, rng)
    assert adjusted_rand_score(classes, labels) == 1


@pytest.mark.parametrize("seed", range(2))
def test_alignment_retains_related_types_that_each_occur_in_one_batch(seed):
    rng = np.random.default_rng(seed)
    centres = rng.normal(0, 3, (5, 40))
    centres[4] = rng.normal(centres[3], 2)
    labels, classes = cluster_batches(centres, [[0, 1, 2, 3], [0, 1, 2, 4]], 0.3, rng)
    assert adjusted_rand_score(classes, labels) == 1


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("type_indices_by_batch", "response_sd"), [([[0, 1], [0, 1]], 2), ([[0, 1], [0, 2]], 0.3)]
)
def test_alignment_distinguishes_two_shared_types_from_one(
    type_indices_by_batch, response_sd, seed
):
    rng = np.random.default_rng(seed)
    centres = rng.normal(0, 3, (3, 100))
    labels, classes = cluster_batches(centres, type_indices_by_batch, response_sd, rng)
    assert adjusted_rand_score(classes, labels) == 1


def test_alignment_ignores_the_order_of_cells_and_names_tiny_batches():
    points = draw_types([200, 200])[0]
    batches = np.array(["a", "b"] * 198 + ["tiny"] * 4)
    order = np.random.default_rng(0).permutation(400)
    aligned, shuffled = (
        gk.preprocess(read_batches(points[rows], batches[rows]), "align_batches")
        for rows in (np.arange(400), order)
    )
    np.testing.assert_allclose(aligned.values[:, order], shuffled.values, atol=1e-12)
    assert "tiny" in aligned.notes[-1]


def test_alignment_of_genes_names_pca():
    with pytest.raises(gk.InputError, match="`pca`"):
        gk.preprocess(read_batches(np.eye(300)[:40], ["a", "b"] * 20), "align_batches")


def simulate_batches(sizes, seed=0, lineages=None, batch_sd=0.4, switched_count=0):
    """Return counts with `sizes[batch][type]` cells, and the types.

    `switched_count` expressed genes are nearly off outside the first batch.
    """
    rng, sizes, gene_count = np.random.default_rng(seed), np.array(sizes), 800
    shape = (sizes.shape[1], gene_count)
    effects = (rng.random((2, *shape)) < 0.08) * rng.normal(0, 1.3, (2, *shape))
    baselines = np.sort(rng.normal(0, 1.4, gene_count))[::-1]
    logs = baselines + effects[0] + effects[1][lineages or slice(None)]
    batches, types = np.divmod(np.repeat(range(sizes.size), sizes.ravel()), sizes.shape[1])
    batch_effects = rng.normal(0, batch_sd, (len(sizes), gene_count))
    batch_effects[1:, 100 : 100 + switched_count] -= 4
    rates = np.exp(logs[types] + batch_effects[batches])
    counts = rng.poisson(rates * 1500 / rates.sum(axis=1, keepdims=True))
    return create_adata(counts, batches), types


def create_adata(counts, batches):
    obs = pd.DataFrame({"batch": [f"run{batch}" for batch in batches]}).rename(index=str)
    return anndata.AnnData(sparse.csr_array(counts.astype(np.float32)), obs)


def align_counts(adata, **settings):
    steps = {"counts": {"method": "depth"}}, {"pca": {"components": 20}}
    return gk.preprocess(gk.read(adata), *steps, {"align_batches": settings})


def score_clusters(aligned, types):
    return adjusted_rand_score(types, gk.cluster(aligned, "communities", axis="samples").labels)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("sizes", "lineages"),
    [
        ([[50, 120, 0], [50, 0, 120]], None),
        ([[80, 80, 0], [80, 0, 80]], [0, 1, 1]),
        ([[50, 60, 60, 60, 0, 0, 0], [50, 0, 0, 0, 60, 60, 60]], None),
        ([[150, 0], [0, 140], [50, 50]], None),
    ],
    ids=["one other type", "related other types", "three other types", "a connecting batch"],
)
def test_only_the_shared_type_is_merged(sizes, lineages, seed):
    adata, types = simulate_batches(sizes, seed, lineages)
    assert score_clusters(align_counts(adata), types) == 1


def test_markers_identify_the_shared_type_despite_on_off_batch_genes():
    adata, types = simulate_batches([[80, 80, 0], [80, 0, 80]], switched_count=4)
    assert score_clusters(align_counts(adata), types) == 1


def simulate_subtypes(sizes, seed, is_marker_change_shared=False):
    """Return counts in which the second batch's last type has 12 genes raised 15-fold, and types.

    The last two types are otherwise identical. With `is_marker_change_shared`, those genes rise in
    all types of the second batch, so the last two are one type.
    """
    rng, sizes, gene_count = np.random.default_rng(seed), np.array(sizes), 800
    shape = (sizes.shape[1], gene_count)
    logs = rng.normal(0, 1.4, gene_count) + (rng.random(shape) < 0.3) * rng.normal(0, 1.5, shape)
    logs[:, :12] = 0
    logs[-1] = logs[-2]
    batches, types = np.divmod(np.repeat(range(sizes.size), sizes.ravel()), sizes.shape[1])
    rates = np.exp(logs[types] + rng.normal(0, 0.3, (2, gene_count))[batches])
    rates[batches == 1 if is_marker_change_shared else types == types.max(), :12] *= 15
    counts = rng.poisson(rates * 3000 / rates.sum(axis=1, keepdims=True))
    return create_adata(counts, batches), types.clip(max=types.max() - is_marker_change_shared)


@pytest.mark.parametrize("is_marker_change_shared", [False, True])
@pytest.mark.parametrize(
    "sizes", [[[70, 70, 0], [70, 0, 70]], [[60, 60, 60, 0], [60, 60, 0, 60]]], ids=["one", "two"]
)
def test_shared_types_distinguish_subtype_markers_from_batch_genes(sizes, is_marker_change_shared):
    adata, types = simulate_subtypes(sizes, 0, is_marker_change_shared)
    assert score_clusters(align_counts(adata), types) == 1


@pytest.mark.parametrize("seed", range(2))
def test_subtypes_without_a_shared_type_require_an_option(seed):
    adata, _ = simulate_subtypes([[70, 0, 70, 0], [0, 70, 0, 70]], seed)
    with pytest.raises(gk.InputError, match="--assume-shared-type"):
        align_counts(adata)


@pytest.mark.parametrize("sizes", [[[80, 80, 0, 0], [0, 0, 70, 70]], [[80, 80, 0], [0, 0, 70]]])
def test_a_batch_without_a_shared_type_is_not_shifted(sizes):
    adata, types = simulate_batches(sizes)
    aligned = align_counts(adata)
    assert "no cell type in common with the others: run1" in aligned.notes[-1]
    assert score_clusters(aligned, types) == 1
    assert not np.allclose(align_counts(adata, assume_shared_type=True).values, aligned.values)


def test_one_population_with_a_moderate_batch_effect_is_aligned():
    assert gk.auto(simulate_batches([[150], [120]])[0]).k <= 1


def test_one_population_with_on_off_genes_requires_an_option():
    adata, _ = simulate_batches([[150], [120]], switched_count=20)
    with pytest.raises(gk.InputError, match=r"(?s)--batch none.*--assume-shared-type"):
        gk.auto(adata)
    assert gk.auto(adata, batch="none").k == 2
    assert gk.auto(adata, assume_shared_type=True).k <= 1


def rename_batch_column(adata, heading):
    adata.obs = adata.obs.rename(columns={"batch": heading})
    return adata


@pytest.mark.parametrize("heading", ["donor", "orig.ident", "sample", "Chemistry", "library_id"])
def test_auto_aligns_samples_of_origin_that_split_the_types(heading):
    adata, types = simulate_batches([[50, 50], [40, 50]])
    result = gk.auto(rename_batch_column(adata, heading))
    assert adjusted_rand_score(types, result.labels) == 1
    assert any(f"Took {heading} as a batch" in decision for decision in result.decisions)


@pytest.mark.parametrize(
    ("heading", "options"),
    [("donor", {"batch": "none"}), ("sample", {"ignore": "sample"}), ("lineage", {})],
)
def test_auto_does_not_align_a_disabled_or_unknown_column(heading, options):
    adata, _ = simulate_batches([[50, 50], [40, 50]])
    assert gk.auto(rename_batch_column(adata, heading), **options).k == 4


def test_auto_does_not_align_samples_that_each_are_one_type():
    adata, types = simulate_batches(np.diag([90, 80, 70]), lineages=[0, 0, 1], batch_sd=0.1)
    result = gk.auto(rename_batch_column(adata, "sample"))
    assert adjusted_rand_score(types, result.labels) == 1
    assert any("--batch sample" in decision for decision in result.decisions)


def test_auto_does_not_align_samples_that_are_mixed():
    adata, _ = simulate_batches([[50, 50], [40, 50]], batch_sd=0)
    steps = gk.auto(rename_batch_column(adata, "sample")).data.steps
    assert steps[-1].name == "pca"


def test_an_inferred_batch_is_reproduced_by_the_saved_config(tmp_path, monkeypatch, run_cli):
    monkeypatch.chdir(tmp_path)
    rename_batch_column(simulate_batches([[50, 50], [40, 50]])[0], "donor").write_h5ad("cells.h5ad")
    assert run_cli("auto", "cells.h5ad", "--out", "first", "--no-report")[0] == 0
    assert run_cli("run", "first/config.yaml", "--out", "second")[0] == 0
    assert [result.k for name in ("first", "second") for result in gk.load(name).values()] == [2, 2]
