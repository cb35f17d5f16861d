"""Tests the steps on sparse data against their dense results, and `Dataset.expression`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import genekin as gk
from genekin.inputs.summary import summarize_dataset
from genekin.plugin import SparseValues, has_cell_sparsity, infer_scale
from synthetic_cells import CELL_STEPS, MARKER_COUNT, simulate_cell_counts

COUNTS, CELL_TYPES = simulate_cell_counts()


def create_datasets(values=COUNTS):
    return gk.Dataset.of(sparse.csc_array(values)), gk.Dataset.of(values)


@pytest.mark.parametrize(
    "steps",
    [
        ["counts"],
        [{"counts": {"depth": 10_000}}],
        ["normalize", {"log2": {"pseudocount": 1}}],
        ["normalize", "counts"],
        [{"filter_samples": {"min_total": 150, "min_detected": 90}}],
        [{"filter": {"min_level": 2, "min_samples": 5, "max_missing": 0}}],
        [{"filter": {"min_variance": 0.1}}],
        [{"filter": {"top_variable": 301}}],
        ["counts", {"filter": {"min_fold_change": 4}}],
        ["counts", {"filter": {"top_overdispersed": 200}}],
        [{"select": {"drop_genes": ["3"], "drop_samples": ["5"]}}, "counts"],
    ],
    ids=str,
)
def test_step_shares_the_input_and_equals_the_dense_result(steps):
    sparse_input, dense_input = create_datasets()
    actual, expected = gk.preprocess(sparse_input, *steps), gk.preprocess(dense_input, *steps)
    assert actual.sparse.source is sparse_input.sparse.source
    assert expected.sparse is None
    assert_allclose(actual.values, expected.values, rtol=1e-13)
    assert actual.ledger.equals(expected.ledger)
    assert actual.notes == expected.notes
    assert_allclose(actual.expression.values, expected.expression.values, rtol=1e-13)


@pytest.mark.parametrize(
    "step",
    [
        "sqrt",
        "center",
        {"log2": {"pseudocount": 2}},
        {"counts": {"dispersion": 0.1}},
        {"counts": {"method": "median"}},
    ],
    ids=str,
)
def test_other_steps_densify(step):
    actual, expected = (gk.preprocess(data, step) for data in create_datasets())
    assert actual.sparse is None
    assert_allclose(actual.values, expected.values)


def test_counts_of_cells_are_scaled_to_the_median_depth():
    data, totals = gk.preprocess(create_datasets()[0], "counts"), COUNTS.sum(axis=0)
    assert_allclose(data.values, np.log2(1 + COUNTS * np.median(totals) / totals))
    assert_array_equal(data.columns.get("depth"), totals)


def test_sparse_bulk_counts_get_the_bulk_transform():
    counts = np.random.default_rng(0).negative_binomial(2, 0.05, (300, 60))
    actual, expected = (gk.preprocess(data, "counts") for data in create_datasets(counts))
    assert_array_equal(actual.values, expected.values)
    assert_array_equal(
        actual.values, gk.preprocess(counts, {"counts": {"method": "stable_genes"}}).values
    )


def test_empty_cell_is_rejected_by_counts_and_named_by_the_filter():
    data = create_datasets(COUNTS * (np.arange(COUNTS.shape[1]) != 7))[0]
    with pytest.raises(gk.InputError, match=r"no counts in 7\..*filter_samples"):
        gk.preprocess(data, "counts")
    ledger = gk.preprocess(data, {"filter_samples": {"min_detected": 1}}, "counts").ledger
    assert ledger.to_numpy().tolist() == [
        ["samples", "7", "filter_samples: detected genes below 1"]
    ]


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([{"counts": {"depth": 100, "method": "median"}}], "does not apply"),
        (["counts", {"normalize": {"method": "depth"}}], "requires linear values"),
        (["pca", {"filter_samples": {"min_total": 1}}], "before `pca`"),
        (["pca", "pca"], "components already"),
    ],
)
def test_contradictory_steps_are_rejected(steps, message):
    with pytest.raises(gk.InputError, match=message):
        gk.preprocess(create_datasets()[0], *steps)


def test_overdispersed_genes_are_the_markers():
    counts = sparse.csc_array(simulate_cell_counts(gene_count=3000)[0])

    def count_markers(rule):
        data = gk.preprocess(gk.Dataset.of(counts), "counts", {"filter": {rule: MARKER_COUNT}})
        return np.count_nonzero(data.rows.retained_indices < MARKER_COUNT)

    assert count_markers("top_overdispersed") >= 0.9 * MARKER_COUNT > count_markers("top_variable")


def test_value_type_of_cells_is_inferred_in_either_storage():
    scaled = COUNTS / COUNTS.sum(axis=0)
    cases = [
        (COUNTS, "counts"),
        (1e4 * scaled, "linear"),
        (scaled, "linear"),
        (np.log1p(1e4 * scaled), "log"),
        (np.log2(1 + COUNTS), "log"),
    ]
    for values, expected in cases:
        for data in create_datasets(values):
            assert has_cell_sparsity(data)
            assert infer_scale(data) == expected


def test_recipe_and_summary_never_densify_the_input(monkeypatch):
    counts, to_dense = sparse.hstack([sparse.csc_array(COUNTS)] * 10), SparseValues.to_dense

    def densify_subset(values, **options):
        assert values.shape[0] < counts.shape[1] or values.shape[1] < counts.shape[0] / 2
        return to_dense(values, **options)

    monkeypatch.setattr(SparseValues, "to_dense", densify_subset)
    data = gk.read(gk.Dataset.of(counts))
    assert "zeros" in dict(summarize_dataset(data, "memory"))["Values"]
    assert gk.preprocess(data, *CELL_STEPS).expression.sparse.source is data.sparse.source


def test_sparse_and_dense_input_give_the_same_clusters():
    actual, expected = (
        gk.cluster(gk.preprocess(data, *CELL_STEPS), "kmeans", k=3) for data in create_datasets()
    )
    assert_allclose(actual.data.values, expected.data.values, atol=1e-9)
    assert_array_equal(actual.labels, expected.labels)
    assert len(set(zip(actual.labels, CELL_TYPES, strict=True))) == 3


def test_expression_has_all_expressed_genes_and_the_retained_samples():
    logs = gk.preprocess(create_datasets()[0], *CELL_STEPS[:2])
    assert logs.expression is logs
    data = gk.preprocess(logs, *CELL_STEPS[2:], {"select": {"drop_samples": ["0"]}})
    assert_array_equal(data.expression.values, logs.values[:, 1:])
    assert_array_equal(data.expression.columns.ids, data.columns.ids)
    assert len(data.components.loading_table) == len(COUNTS)
    assert (data.ledger["axis"] == "genes").sum() == len(COUNTS) - 200


def test_expression_follows_a_log_and_a_merge_after_the_selection():
    values = np.random.default_rng(0).uniform(1, 100, (30, 6))
    sheet = pd.DataFrame({"sample": list("uvwxyz"), "condition": list("aabbcc")})
    data = gk.read(gk.Dataset.of(values, samples=sheet["sample"]), samples=sheet)
    data = gk.preprocess(data, {"filter": {"top_variable": 5}}, "log2", "replicates", "standardize")
    assert_allclose(data.expression.values, np.log2(values).reshape(30, 3, 2).mean(axis=2))
