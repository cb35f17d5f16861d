"""Defines the benchmark of `auto` and of peers on the samples of labeled cohorts."""

from pathlib import Path
from typing import Any, Literal

import numpy as np
from scipy.cluster import hierarchy
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.metrics import silhouette_score
from sklearn.mixture import GaussianMixture

import genekin as gk
from genekin.plugin import Algorithm, Fit, Floats, IntArray, Matrix, Settings

_MAX_K = 10
_MAX_GENE_COUNT = 2000


class PeerSettings(Settings):
    method: Literal["kmeans", "ward", "mixture"]


def build_cohort_config(directory: Path, seed: int, *, with_peers: bool) -> dict[str, Any]:
    """Return a config for each `NAME.tsv.gz` or `NAME.tsv` that has a `NAME.labels.tsv`."""
    analyses: dict[str, Any] = {"auto": {"recipe": "auto"}}
    if with_peers:
        gk.register(Algorithm("peer", _fit_peer, PeerSettings, k="optional", missing=True))
        analyses |= {
            "kmeans_silhouette": {"algorithm": "peer", "method": "kmeans"},
            "ward_silhouette": {"algorithm": "peer", "method": "ward"},
            "mixture_bic": {"algorithm": "peer", "method": "mixture"},
            "kmeans_true_k": {"algorithm": "peer", "method": "kmeans", "k": True},
            "ward_true_k": {"algorithm": "peer", "method": "ward", "k": True},
        }
    datasets = {
        name: {"matrix": matrix, "classes": classes}
        for classes in sorted(directory.glob("*.labels.tsv"))
        for name in [classes.name.removesuffix(".labels.tsv")]
        for matrix in (directory / f"{name}.tsv", directory / f"{name}.tsv.gz")
        if matrix.exists()
    }
    return {
        "datasets": datasets,
        "cluster": analyses,
        "seeds": [seed],
        "groups": r"^[a-z]+-\d+",
        "unassigned": "one_cluster",
    }


def _prepare_for_peers(values: Floats) -> Floats:
    """Apply the customary steps, none of them genekin's: log, most variable genes, centering."""
    if np.nanquantile(values, 0.999) > 30 or (np.nanmin(values) >= 0 and np.nanmedian(values) < 2):
        floor = np.median(-values[values < 0]) if (values < 0).any() else 0
        values = np.log2(np.maximum(values, floor) + (np.nanmin(values) == 0))
    values = values[np.argsort(-np.nanvar(values, axis=1))[:_MAX_GENE_COUNT]]
    return np.nan_to_num(values - np.nanmean(values, axis=1, keepdims=True)).T


def _fit_peer(data: Matrix, settings: PeerSettings, k: int | None, rng: np.random.Generator) -> Fit:
    """Cluster with scikit-learn or SciPy. Without `k`, select it by silhouette or by BIC."""
    # A rotation to all principal components preserves the distances, in far fewer columns.
    scores = PCA(svd_solver="full").fit_transform(_prepare_for_peers(data.values.T))
    ks, seed = [k] if k else range(2, min(_MAX_K, len(scores) - 1) + 1), int(rng.integers(2**31))
    if settings.method == "mixture":
        leading = scores[:, :10]
        mixtures = (
            GaussianMixture(count, covariance_type="diag", random_state=seed).fit(leading)
            for count in (1, *ks)
        )
        return Fit(min(mixtures, key=lambda mixture: mixture.bic(leading)).predict(leading))

    def compute_labels(count: int) -> IntArray:
        if settings.method == "ward":
            return hierarchy.fcluster(hierarchy.ward(scores), count, "maxclust") - 1
        return KMeans(count, n_init=10, random_state=seed).fit_predict(scores)

    return Fit(max(map(compute_labels, ks), key=lambda labels: silhouette_score(scores, labels)))
