"""A SciPy sparse matrix is accepted wherever an array is, and gives the same result."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import genekin as gk
from genekin import kernel
from genekin.estimators import Clusterer

pytestmark = pytest.mark.filterwarnings("ignore::genekin.GenekinWarning")

RNG = np.random.default_rng(0)
COUNTS = RNG.poisson(RNG.lognormal(2, 1.5, (3, 12)).repeat(20, axis=0)).astype(float)
SHEET = pd.DataFrame({"condition": ["a", "b"] * 6}, list(map(str, range(12))))
CALLS = {
    "read": lambda x: gk.read(x, transpose=True).values,
    "preprocess": lambda x: gk.preprocess(x, "sqrt", "standardize").values,
    "cluster": lambda x: gk.cluster(x, "kmeans", k=3).centres,
    "cluster_samples": lambda x: gk.cluster(x, "hierarchical", k=2, axis="samples").tree,
    "predict": lambda x: gk.cluster(COUNTS, "kmeans", k=3).predict(x).labels,
    "distances": lambda x: gk.distances(x, "pearson"),
    "linkage": lambda x: gk.linkage(x, "ward"),
    "test_genes": lambda x: gk.test_genes(gk.read(x, samples=SHEET))["p"],
    "sample_qc": lambda x: gk.sample_qc(x)["correlation"],
    "estimator": lambda x: Clusterer("kmeans", 3).fit(x).predict(x),
    "auto": lambda x: gk.auto(x).labels,
}


@pytest.mark.parametrize("name", CALLS)
def test_each_function_gives_the_result_of_the_dense_array(name):
    assert_allclose(CALLS[name](sparse.csr_matrix(COUNTS)), CALLS[name](COUNTS), atol=1e-9)


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "lil", "dok", "bsr"])
def test_each_format_stays_sparse(layout):
    data = gk.read(sparse.coo_array(COUNTS).asformat(layout))
    assert data.sparse is not None and data.default_axis == "genes"
    assert_allclose(data.values, COUNTS)


def test_sparse_distances_are_accepted_as_precomputed():
    square = kernel.Distances.from_condensed(gk.distances(COUNTS)).to_square()
    dense, stored = (
        gk.cluster(x, "hierarchical", k=3, metric="precomputed")
        for x in (square, sparse.csr_array(square))
    )
    assert_allclose(stored.tree, dense.tree)
