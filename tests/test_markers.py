"""Tests the marker kernel against SciPy and scanpy, and the validator `markers`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats

import genekin as gk
from genekin import kernel
from genekin.plugin import SparseValues
from genekin.runtime import parallel


def simulate_counts(cell_count=300, gene_count=60, seed=0):
    """Return cells x genes counts, and labels. Gene `c` is the marker of cluster `c`."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(3, size=cell_count)
    rates = np.full((cell_count, gene_count), 0.4) * rng.uniform(0.5, 2, (cell_count, 1))
    rates[np.arange(cell_count), labels] = 25
    return rng.poisson(rates).astype(np.float32), labels


def compute_scipy_auc(values, labels, label):
    inside, outside = values[labels == label], values[labels != label]
    inside, outside = inside[~np.isnan(inside)], outside[~np.isnan(outside)]
    if not len(inside) or not len(outside):
        return np.nan
    return stats.mannwhitneyu(inside, outside).statistic / len(inside) / len(outside)


def compute_markers(result, **settings):
    return gk.validate(result, "markers", table="markers", **settings)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_scores_equal_scipy_with_ties_negatives_and_missing_values():
    rng = np.random.default_rng(0)
    values = rng.integers(-3, 4, (30, 80)) * rng.choice([1, 1e-300, 1e90], (30, 1))
    values[:10] = rng.normal(1e8, 1, (10, 80))
    values[10], values[11], values[12] = 0, 7, -0.0
    values[rng.random(values.shape) < 0.1] = np.nan
    values[rng.random(values.shape) < 0.05] = -np.nan
    labellings = [rng.integers(-1, 4, 80), rng.choice([0, 2], 80)]
    values[13], values[14, labellings[0] == 1] = np.nan, np.nan
    for labels, scores in zip(labellings, kernel.score_markers(values, labellings), strict=True):
        for label in range(labels.max() + 1):
            expected = [compute_scipy_auc(row, labels, label) for row in values]
            assert_allclose(scores.auc[label], expected, rtol=1e-14)
            for mask, means, rates in (
                (labels == label, scores.means, scores.detection_rates),
                (labels != label, scores.rest_means, scores.rest_detection_rates),
            ):
                part = values[:, mask]
                scales = np.fmax.reduce(np.abs(values), axis=1, initial=1e-300)
                assert_allclose(means[label] / scales, np.nanmean(part, 1) / scales, atol=1e-12)
                assert_allclose(rates[label], (part > 0).sum(1) / (~np.isnan(part)).sum(1))


@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.uint16])
def test_sparse_view_equals_dense_values_at_any_thread_count(dtype):
    rng = np.random.default_rng(1)
    # More than one batch of genes and one block of samples, with stored zeros.
    matrix = sparse.csr_array(rng.poisson(1.5, (9000, 500)).astype(dtype))
    matrix.data[::17] = 0
    view = SparseValues.from_matrix(matrix).take(
        rng.permutation(9000)[:8500], rng.permutation(500)[:450]
    )
    view = view.divide_samples(rng.integers(1, 30, 8500) / 10).take_log()
    labellings = [rng.integers(-1, 7, 8500), rng.integers(3, size=8500)]
    expected = list(kernel.score_markers(view.to_dense(transpose=True), labellings))
    for thread_count in 1, 3:
        with parallel.configure_execution(thread_count):
            actual = list(kernel.score_markers(view, labellings))
        for actual_scores, expected_scores in zip(actual, expected, strict=True):
            assert_array_equal(actual_scores, expected_scores)


def test_scores_ignore_the_sample_order():
    rng = np.random.default_rng(2)
    values, labels, order = (
        rng.normal(size=(20, 200)),
        rng.integers(5, size=200),
        rng.permutation(200),
    )
    [expected] = kernel.score_markers(values, [labels])
    [actual] = kernel.score_markers(values[:, order], [labels[order]])
    assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    ("values", "labellings", "message"),
    [
        ([[1, 2, 3]], [[0, 1]], "one label"),
        ([[1, 2]], [[0, -2]], "outside the range"),
        ([[1, 2]], [0, 1], "labellings must be"),
        ([1, 2], [[0, 1]], "values must have 2"),
    ],
)
def test_invalid_arguments_raise_input_error(values, labellings, message):
    with pytest.raises(gk.InputError, match=message):
        kernel.score_markers(values, labellings)


def test_table_is_ranked_and_has_symbols():
    counts, labels = simulate_counts()
    ids = [f"ENSG{index:011d}" for index in range(60)]
    annotations = pd.DataFrame({"symbol": [f"SYM{index}" for index in range(60)]})
    data = gk.Dataset.of(np.log2(1 + counts.T), ids, annotations=annotations)
    result = gk.cluster(data, "kmeans", k=[2, 3], axis="samples").at(3)
    table = compute_markers(result, top=5)
    assert table.groupby(["k", "cluster"]).size().tolist() == [5] * 5
    assert table.groupby(["k", "cluster"])["auc"].is_monotonic_decreasing.all()
    for row in table.query("k == 3 and rank == 1").itertuples():
        is_member = result.labels == row.cluster
        values = data.values[labels[is_member][0]]
        assert row.symbol == f"SYM{labels[is_member][0]}"
        assert row.log_fold_change == pytest.approx(
            values[is_member].mean() - values[~is_member].mean()
        )
        assert row.detected_rest == pytest.approx((values[~is_member] > 0).mean())
    assert len(gk.plot(result, "markers_dot_plot").axes) == 2


def test_fold_change_of_linear_values_is_the_log_ratio():
    rng = np.random.default_rng(0)
    values = rng.uniform(100, 10_000, (50, 1)) * rng.uniform(0.99, 1.01, (50, 8))
    values[:10, :4] *= 8
    table = compute_markers(gk.cluster(values, "kmeans", k=2, axis="samples"))
    assert table["log_fold_change"].max() == pytest.approx(3, abs=0.05)
    assert "detected" not in table


def test_ranking_equals_scanpy():
    scanpy, anndata = pytest.importorskip("scanpy"), pytest.importorskip("anndata")
    adata = anndata.AnnData(sparse.csr_matrix(np.log1p(simulate_counts()[0])))
    result = gk.cluster(adata, "kmeans", k=3)
    adata.obs["cluster"] = pd.Categorical(result.labels.astype(str))
    scanpy.tl.rank_genes_groups(adata, "cluster", method="wilcoxon", pts=True)
    expected = scanpy.get.rank_genes_groups_df(adata, "1").set_index("names")
    actual = compute_markers(result, top=60).query("cluster == 1").set_index("id")
    expected = expected.loc[actual.index]
    size, rest_size = result.sizes[0], result.sizes[1:].sum()
    z_scores = (actual["auc"] - 0.5) * np.sqrt(12 * size * rest_size / (size + rest_size + 1))
    assert_allclose(z_scores, expected["scores"], atol=1e-5)
    assert_allclose(actual["detected"], expected["pct_nz_group"])
    assert_allclose(actual["detected_rest"], expected["pct_nz_reference"])


def test_clusters_of_genes_are_rejected():
    with pytest.raises(gk.InputError, match="axis: samples"):
        gk.validate(gk.cluster(gk.simulate("five_curves"), "kmeans", k=2), "markers")


def cluster_aligned_batches(seed, k=3):
    """Return a result, its types and its batches. Genes 10 to 19 respond only to the batch."""
    rng = np.random.default_rng(seed)
    types = rng.integers(3, size=900)
    batches = rng.random(900) < np.array([0.9, 0.1, 0.2])[types]
    rates = np.full((900, 300), 2.0)
    rates[:, 30:120] *= np.where(np.arange(90) % 3 == types[:, None], 3, 1)
    rates[:, 10:20] *= np.where(batches, 8, 1)[:, None]
    data = gk.read(rng.poisson(rates).T, samples=pd.DataFrame({"batch": batches.astype(str)}))
    data = gk.preprocess(data, "counts", {"pca": {"components": 10}}, "align_batches")
    return gk.cluster(data, "kmeans", k=k, axis="samples"), types, batches


def test_each_batch_is_ranked_once_for_all_k(monkeypatch):
    calls = []

    def record_call(values, labellings):
        calls.append(len(labellings))
        return kernel.score_markers(values, labellings)

    expected = compute_markers(cluster_aligned_batches(0)[0])
    monkeypatch.setattr("genekin_plugins.validators.markers.score_markers", record_call)
    table = compute_markers(cluster_aligned_batches(0, "2..4")[0])
    assert calls == [3, 3, 3]
    pd.testing.assert_frame_equal(table[table["k"] == 3].reset_index(drop=True), expected)


def test_batch_genes_are_not_markers_of_a_type_that_is_enriched_in_one_batch():
    result, types, batches = cluster_aligned_batches(0)
    assert gk.score(result.labels, types)["adjusted_rand"] > 0.99
    table = compute_markers(result, top=30)
    assert table["id"].astype(int).between(30, 119).all()
    values, labels = result.data.expression.values, np.asarray(result.labels)
    for record in table.iloc[::20].to_dict("records"):
        aucs, weights = [], []
        for mask in batches, ~batches:
            gene_values, size = values[int(record["id"]), mask], mask.sum()
            aucs.append(compute_scipy_auc(gene_values, labels[mask], record["cluster"]))
            member_count = (labels[mask] == record["cluster"]).sum()
            weights.append(member_count * (size - member_count) / (size + 1))
        assert record["auc"] == pytest.approx(np.average(aucs, weights=weights))


@pytest.mark.parametrize("seed", range(3))
def test_well_expressed_genes_are_not_enriched_among_markers_for_their_level(seed, write_file):
    rng = np.random.default_rng(seed)
    types, levels = rng.integers(4, size=600), np.sort(rng.lognormal(-2, 1.8, 3000))
    is_induced = rng.random((4, 3000)) < 0.08
    counts = rng.poisson(levels * np.where(is_induced, 3, 1)[types])
    genes = np.array([f"g{index}" for index in range(3000)])
    sets = {"abundant": genes[-200:], "induced": genes[is_induced[0]][::3]}
    lines = ("\t".join([name, "na", *members]) for name, members in sets.items())
    data = gk.preprocess(gk.read(pd.DataFrame(counts.T, genes)), "counts", "pca")
    result = gk.cluster(data, "kmeans", k=4, axis="samples")
    gene_sets = write_file("sets.gmt", "\n".join(lines))
    table = gk.validate(result, "enrichment", table="enrichment", gene_sets=gene_sets)
    assert list(table.loc[table["q"] <= 0.05, "term"]) == ["induced"]
