"""Tests `SparseValues` and sparse datasets against dense NumPy arrays."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import genekin as gk
from genekin.data import sparse as sparse_module
from genekin.plugin import SparseValues
from genekin.runtime.parallel import configure_execution
from genekin.runtime.serialization import compute_digest


def simulate_counts(sample_count=2500, gene_count=40):
    rng = np.random.default_rng(0)
    return rng.poisson(rng.gamma(0.4, 3, gene_count), (sample_count, gene_count))


@pytest.mark.parametrize("index_dtype", [np.int32, np.int64])
@pytest.mark.parametrize("dtype", ["f4", "f8", "i4", "i8", "u2", "u4"])
def test_canonical_csc_is_neither_copied_nor_frozen(dtype, index_dtype):
    matrix = sparse.csc_array(simulate_counts(50).T.astype(dtype))
    matrix.indices, matrix.indptr = (a.astype(index_dtype) for a in (matrix.indices, matrix.indptr))
    data = gk.Dataset.of(matrix)
    assert np.shares_memory(data.sparse.csr.data, matrix.data)
    assert np.shares_memory(data.sparse.csr.indices, matrix.indices)
    assert matrix.data.flags.writeable
    assert_array_equal(data.values, matrix.toarray())


@pytest.mark.parametrize("layout", ["csr", "coo", "lil", "dok", "bsr"])
@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint64])
def test_other_layouts_and_dtypes_are_converted(layout, dtype):
    counts = simulate_counts(30).astype(dtype)
    assert_array_equal(gk.Dataset.of(sparse.csr_matrix(counts).asformat(layout)).values, counts)


def test_duplicate_entries_are_summed_in_a_copy():
    matrix = sparse.csr_array((np.array([40000, 1, 40000], "u2"), [1, 0, 1], [0, 3]), (1, 2))
    assert SparseValues.from_matrix(matrix).to_dense().tolist() == [[1, 80000]]
    assert matrix.indices.tolist() == [1, 0, 1]


def test_invalid_matrices_are_rejected_and_nan_is_densified():
    with pytest.raises(gk.InputError, match="'1' in '0' is inf"):
        gk.Dataset.of(sparse.csr_array([[0, 1], [np.inf, 0]]))
    with pytest.raises(gk.InputError, match="real numbers"):
        gk.Dataset.of(sparse.csr_array([[1j]]))
    with pytest.raises(gk.InputError, match="outside its shape"):
        SparseValues.from_matrix(sparse.csr_array(([1.0], [5], [0, 1]), (1, 2)))
    assert "1 missing value" in repr(gk.Dataset.of(sparse.csr_array([[0, np.nan]])))


@pytest.mark.parametrize("genes", [np.arange(0, 40, 2), np.array([7, 3, 30]), np.array([2, 2, 1])])
def test_lazy_state_and_kernels_match_numpy(genes, monkeypatch):
    monkeypatch.setattr(sparse_module, "_BLOCK_ENTRY_COUNT", 5000)
    counts, rng = simulate_counts(), np.random.default_rng(1)
    factors, samples = rng.uniform(0.5, 2, len(counts)), rng.integers(len(counts), size=2300)
    logs = SparseValues.from_matrix(counts).divide_samples(factors).take_log()
    assert len(logs.gene_moments.means) == 40
    values = logs.take(samples, genes)
    expected = np.log2(1 + counts / factors[:, None])[samples][:, genes]
    starts, blocks = zip(*values.iter_sample_blocks(), strict=True)
    assert list(starts) == np.cumsum([0, *(block.shape[0] for block in blocks[:-1])]).tolist()
    assert_allclose(sparse.vstack(blocks).toarray(), expected)
    assert_allclose(values.to_dense(), expected)
    assert_allclose(values.to_dense(transpose=True), expected.T)
    assert_allclose(
        values.gene_moments, [(expected > 0).sum(0), expected.mean(0), expected.var(0, ddof=1)]
    )
    assert_allclose(values.sample_totals, [expected.sum(1), (expected > 0).sum(1)])
    assert_allclose(values.compute_gene_ranges(), [expected.min(0), expected.max(0)])
    for level in -1, 0, 1.5:
        assert_array_equal(values.count_at_least(level), (expected >= level).sum(0))
    weights = rng.uniform(size=(len(genes), 5))
    assert_allclose(values.compute_gram(), expected.T @ expected)
    assert_allclose(values.multiply(weights), expected @ weights)
    assert_allclose(values.multiply_gram(weights[:, 0]), expected.T @ expected @ weights[:, 0])
    assert_allclose(values.take_log().to_dense(), np.log2(1 + expected))


def test_kernels_do_not_depend_on_the_thread_count():
    def compute_results(thread_count):
        values = SparseValues.from_matrix(simulate_counts(9000)).take_log()
        with configure_execution(thread_count):
            results = [
                *values.gene_moments,
                values.compute_gram(),
                values.multiply_gram(np.ones(40)),
            ]
        return compute_digest(results)

    assert compute_results(1) == compute_results(3)


def test_large_dataset_is_never_densified(monkeypatch):
    monkeypatch.setenv("GENEKIN_MEMORY_GB", "4")
    data = gk.Dataset.of(sparse.eye(50_000, 60_000, format="csc"))
    subset = data.without_rows(np.arange(50_000) < 2, "flat", is_expressed=True)
    subset = replace(subset.without_columns(np.arange(60_000) == 5, "empty"), source="x")
    assert repr(subset) == "<Dataset: 49,998 genes x 59,999 samples, sparse>"
    assert subset.sparse.source is data.sparse.source
    assert subset.ledger["id"].tolist() == ["0", "1", "5"]
    assert subset.orient_by_axis("samples").take(np.arange(4), np.arange(2)).values[2, 0] == 1
    assert compute_digest(subset) == compute_digest(pickle.loads(pickle.dumps(subset)))
    assert compute_digest(data) != compute_digest(gk.Dataset.of(2 * sparse.eye(50_000, 60_000)))
    with pytest.raises(gk.InputError, match="`pca`"):
        subset.to_frame()


def test_values_keyword_replaces_the_storage():
    data = replace(gk.Dataset.of(sparse.eye(2)), values=np.ones((2, 2)))
    assert data.sparse is None
    assert data.values.sum() == 4


@pytest.mark.parametrize(
    "options", [{"transpose": True}, *({"duplicates": rule} for rule in ("sum", "mean", "first"))]
)
def test_loader_options_keep_data_sparse(options):
    counts, genes = simulate_counts(6, 5).T, list("abacb")
    actual, expected = (
        gk.read(gk.Dataset.of(values, genes), **options)
        for values in (sparse.csc_array(counts), counts)
    )
    assert actual.sparse is not None
    assert_array_equal(actual.values, expected.values)


def test_gram_matches_numpy_with_frequent_and_rare_genes_in_any_order():
    counts, genes = simulate_counts(2500, 300), np.random.default_rng(0).permutation(300)
    gram = SparseValues.from_matrix(counts).take(genes=genes).compute_gram()
    assert_array_equal(gram, counts[:, genes].T.astype(float) @ counts[:, genes])
