"""Tests the step `pca` against NumPy's SVD, and in refits and predictions."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import genekin as gk
from genekin.kernel.eigenpairs import compute_top_eigenpairs
from genekin.runtime.parallel import configure_execution
from genekin_plugins.transforms.pca import decomposition
from synthetic_cells import CELL_STEPS, simulate_cell_counts

COUNTS, CELL_TYPES = simulate_cell_counts()


@pytest.mark.parametrize("max_gram_size", [5000, 10])
@pytest.mark.parametrize("density", [0.1, 1])
@pytest.mark.parametrize(
    ("reduce", "scale"), [("genes", False), ("genes", True), ("samples", True)]
)
@pytest.mark.parametrize("shape", [(60, 500), (520, 450), (450, 520)])
def test_components_equal_the_svd(shape, reduce, scale, density, max_gram_size, monkeypatch):
    monkeypatch.setattr(decomposition, "_MAX_GRAM_SIZE", max_gram_size)
    rng = np.random.default_rng(0)
    values = rng.gamma(2, size=shape) * (rng.random(shape) < density)
    values[0], values[:, 0] = 0.1, 0.1
    step = {"pca": {"components": 8, "reduce": reduce, "scale": scale}}
    data = gk.preprocess(gk.Dataset.of(sparse.csc_array(values)), step)
    matrix = (values.T if reduce == "genes" else values)[:, 1:]
    matrix = (matrix - matrix.mean(axis=0)) / (matrix.std(axis=0, ddof=1) if scale else 1)
    singular_values, vectors = (array[:8] for array in np.linalg.svd(matrix, False)[1:])
    loadings = vectors.T * np.sign(vectors[np.arange(8), np.abs(vectors).argmax(axis=1)])
    assert_allclose(data.components.loadings, np.vstack([np.zeros(8), loadings]), atol=1e-8)
    assert_allclose(data.orient_by_axis(data.default_axis).values, matrix @ loadings, atol=1e-7)
    assert_allclose(
        data.components.variance_table["fraction"], singular_values**2 / (matrix**2).sum()
    )
    assert_allclose(data.values, gk.preprocess(values, step).values, atol=1e-9)


@pytest.mark.parametrize("spectrum", [[9, 9, 9, 5, 5, *np.linspace(2, 0, 495)], [3, 1] + [0] * 498])
def test_lanczos_finds_repeated_eigenvalues(spectrum):
    values, vectors = compute_top_eigenpairs(np.diag(spectrum).astype(float), 500, 5)
    assert_allclose(values, spectrum[:5], atol=1e-10)
    assert_allclose(vectors.T @ vectors, np.eye(5), atol=1e-10)


def test_component_count_is_limited_to_the_rank():
    rng = np.random.default_rng(0)
    assert gk.preprocess(rng.normal(size=(40, 3)) @ rng.normal(size=(3, 20)), "pca").shape == (
        3,
        20,
    )
    with pytest.raises(gk.InputError, match="do not vary"):
        gk.preprocess(np.full((5, 7), 0.1), "pca")
    with pytest.raises(gk.InputError, match="at least 2 samples"):
        gk.preprocess([[1], [2]], "pca")


def test_missing_values_are_taken_as_the_mean():
    values = np.random.default_rng(0).normal(size=(20, 12))
    values[3, 4] = values[:, 7] = np.nan
    filled = np.where(np.isnan(values), np.nanmean(values, axis=1, keepdims=True), values)
    data, expected = gk.preprocess(values, "pca"), gk.preprocess(filled, "pca").values.copy()
    expected[:, 7] = np.nan
    assert_allclose(data.values, expected, atol=1e-10)
    assert "21 missing values" in data.notes[0]


@pytest.mark.parametrize("density", [0.1, 1])
def test_components_do_not_depend_on_the_thread_count(density):
    data = gk.Dataset.of(sparse.random(450, 4200, density, random_state=np.random.default_rng(0)))
    with configure_execution(1):
        expected = gk.preprocess(data, "pca").values
    with configure_execution(3):
        assert_array_equal(gk.preprocess(data, "pca").values, expected)


def test_remove_batch_works_on_components():
    batches = np.where(np.arange(300) < 150, "a", "b")
    sheet = pd.DataFrame({"sample": [f"cell{index}" for index in range(300)], "batch": batches})
    data = gk.Dataset.of(sparse.csc_array(COUNTS), samples=sheet["sample"])
    data = gk.preprocess(gk.read(data, samples=sheet), *CELL_STEPS, "remove_batch")
    assert_allclose(data.values[:, :150].mean(axis=1), data.values[:, 150:].mean(axis=1), atol=1e-9)
    assert data.expression.sparse is not None
    result = gk.cluster(data, "kmeans", k=3)
    assert len(gk.validate(result, "fom"))
    with pytest.raises(gk.InputError, match="remove_batch"):
        result.predict(data.expression)


@pytest.mark.parametrize("validator", ["stability", "fom", "silhouette"])
def test_components_can_be_refitted(validator):
    data = gk.preprocess(gk.Dataset.of(sparse.csc_array(COUNTS)), *CELL_STEPS)
    assert len(gk.validate(gk.cluster(data, "kmeans", k=3), validator))


def test_new_cells_are_projected_on_the_fitted_components():
    data = gk.Dataset.of(sparse.csc_array(COUNTS), map("g{}".format, range(len(COUNTS))))
    result = gk.cluster(gk.preprocess(data, *CELL_STEPS), "kmeans", k=3)
    assert_array_equal(result.predict(result.data).labels, result.labels)
    new_data = data.take(np.arange(len(COUNTS))[::-1], np.arange(60))
    depth = np.median(result.data.columns.get("depth"))
    with pytest.raises(gk.InputError, match=f"`depth: {depth:g}`"):
        result.predict(gk.preprocess(new_data, "counts"))
    logs = gk.preprocess(new_data, {"counts": {"depth": depth}})
    for matrix in logs, logs.to_frame():
        assert_array_equal(result.predict(matrix).labels[:60], result.labels[:60])
    with pytest.raises(gk.InputError, match="components of their own"):
        result.predict(gk.preprocess(logs, {"pca": {"components": 10}}))
