"""The benchmark rows of validators, consensus clustering, imputation and the gene test."""

from functools import partial
from typing import Any

import numpy as np

import genekin as gk
import inputs
import peers
from comparisons import MEDIUM, ROWS, Agreement, Row, add_row, build_value_comparison
from genekin import _core, kernel
from genekin.clustering.result import get_fitted_analysis
from genekin.plugin import SparseValues
from genekin.runtime.arrays import Floats
from peers import KS


def compute_fom(x: Floats, **kmeans_settings: Any) -> Floats:
    results = gk.cluster(x, "hierarchical", k=KS), gk.cluster(x, "kmeans", k=KS, **kmeans_settings)
    tables = (gk.validate(result, "fom") for result in results)
    return np.array([table["value"][table["measure"] == "fom"] for table in tables])


def compare_fom(actual: Any, expected: Any) -> Agreement:
    """Require equal tree scores. k-means may differ slightly, since its local optima differ."""
    errors = np.abs(np.divide(actual, expected) - 1).max(axis=(0, 2))
    return errors[0] < 1e-9 and errors[1] < 0.02, f"tree {errors[0]:.0e}, k-means {errors[1]:.1%}"


def prepare_clustering() -> Any:
    result = gk.cluster(inputs.simulate_clusters(20_000, 100), "kmeans", k=20, starts=1)
    return result.data.values, result.labels, result


def compute_silhouette(data: Any) -> float:
    get_fitted_analysis(data[2]).cache.assessments.clear()  # scores are cached
    return gk.validate(data[2], "silhouette")["value"][0]


def prepare_regulators() -> Any:
    """Return a result, a file of 100 factors' targets, and the gene pairs with a common factor."""
    result, rng = (
        gk.cluster(inputs.simulate_clusters(6_000, 20), "kmeans", k=25),
        np.random.default_rng(0),
    )
    genes = np.arange(6_000).repeat(2)
    factors = np.where(
        rng.random(12_000) < 0.2, result.labels[genes], rng.integers(100, size=12_000)
    )
    path = inputs.create_temporary_path()
    path.write_text("".join(f"f{f}\t{g}\n" for f, g in zip(factors, genes, strict=True)))
    bound = np.zeros((6_000, 100), np.float32)
    bound[genes, factors] = 1
    return result, path, np.nonzero(np.triu(bound @ bound.T, 1))


def compute_coregulation(data: Any) -> float:
    get_fitted_analysis(data[0]).cache.assessments.clear()
    return gk.validate(data[0], "coregulation", regulators=data[1])["value"][0]


ROWS["coregulation z, 6,000 genes"] = Row(
    prepare_regulators,
    compute_coregulation,
    {"1,000 shuffles": lambda data: peers.compute_permutation_z(data[0].labels, *data[2])},
    100,
    compare=build_value_comparison(0.1),
    repeats=7,
)


for shape in (384, 17), (2_000, 17):
    loop, r_peer = {"SciPy + sklearn": peers.compute_fom}, {"clValid": peers.run_clvalid}
    add_row(
        "fom beside a loop",
        shape,
        partial(compute_fom, starts=1),
        loop,
        5,
        compare=compare_fom,
        repeats=7,
    )
    add_row(
        "fom beside clValid",
        shape,
        partial(compute_fom, init="average"),
        r_peer,
        50,
        compare=compare_fom,
        repeats=1,
    )


def run_consensus_clustering(x: Floats) -> Any:
    result = gk.cluster(x, "consensus_clustering", axis="samples", k=KS)
    return np.array([result.at(k).labels for k in KS])


def compare_consensus_labels(labels: Any, peer_labels: Any) -> Agreement:
    """Compare the adjusted Rand indices against the six planted classes, at k = 6."""
    score, peer_score = (
        kernel.compute_pair_scores(row, np.arange(len(row)) % 6)["adjusted_rand"]
        for row in (runs[0][list(KS).index(6)] for runs in (labels, peer_labels))
    )
    return score >= peer_score - 0.01, f"ARI {score:.2f} and {peer_score:.2f}"


add_row(
    "consensus_clustering at k 2..10 with its references",
    (1_571, 174),
    run_consensus_clustering,
    {"ConsensusClusterPlus": peers.run_consensus_cluster_plus},
    30,
    create_input=inputs.simulate_cohort,
    compare=compare_consensus_labels,
)


ROWS["silhouette, 20,000 x 100"] = Row(
    prepare_clustering,
    compute_silhouette,
    {"sklearn": lambda data: peers.compute_silhouette(*data[:2])},
    4,
)


def prepare_markers(cell_count: int, gene_count: int) -> tuple[Any, Any, Any]:
    """Return genekin's lazy log values, scranpy's genes x cells matrix of them, and 20 clusters."""
    from scipy import sparse

    rng = np.random.default_rng(0)
    labels = rng.integers(20, size=cell_count)
    rates = rng.lognormal(-4, 1.8, gene_count) * rng.lognormal(0, 0.5, (20, gene_count))
    blocks = np.array_split(labels, cell_count // 500)
    counts = sparse.vstack([sparse.csr_array(rng.poisson(rates[b]), dtype="f4") for b in blocks])
    values = SparseValues.from_matrix(counts.tocsr())
    totals = values.sample_totals.totals
    values = values.divide_samples(totals / totals.mean()).take_log()
    return values, sparse.csc_matrix(values.to_csr().T), labels


def score_markers_with_scranpy(data: Any) -> Floats:
    """Return the cluster means. scranpy's AUCs are between pairs of clusters, so they differ."""
    import scranpy

    thread_count = _core.get_available_thread_count()
    return np.asarray(scranpy.score_markers(data[1], data[2], num_threads=thread_count)["mean"]).T


add_row(
    "markers of 20 clusters, sparse",
    (27_000, 20_000),
    lambda data: next(kernel.score_markers(data[0], [data[2]])).means,
    {"scranpy": score_markers_with_scranpy},
    create_input=prepare_markers,
)
add_row(
    "impute by KNN",
    MEDIUM,
    lambda x: gk.preprocess(x, "impute").values,
    {"KNNImputer": peers.impute_knn},
    15,
    create_input=partial(inputs.simulate_clusters, missing_fraction=0.05),
)


def compare_gene_sets(actual: Any, expected: Any) -> Agreement:
    first, second = set(actual[0]), set(expected[0])
    jaccard_index = len(first & second) / len(first | second)
    return jaccard_index >= 0.9, f"Jaccard index {jaccard_index:.2f}"


ROWS["test_genes on counts, 20,000 x 36"] = Row(
    partial(inputs.simulate_count_experiment, 20_000),
    lambda experiment: gk.test_genes(gk.read(experiment[0], samples=experiment[1])),
    {"limma-voom": peers.run_limma_voom},
    10,
    summarize=lambda table: np.flatnonzero(table["q"] <= 0.05),
    compare=compare_gene_sets,
    repeats=7,
)
