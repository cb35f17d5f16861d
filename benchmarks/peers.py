"""Implements the fastest alternatives to genekin. Each function imports only what it needs."""

import io
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from genekin.runtime.arrays import Floats

KS = range(2, 11)
BLOCK_SIZE = 128


class Timed(NamedTuple):
    """The result of an external program that measures its own time."""

    seconds: float
    output: object


def run_fastica(x: Floats, restart_count: int) -> list[Floats]:
    """Return the sources of each restart. The matrix is standardized and whitened only once."""
    from sklearn.decomposition import PCA, FastICA

    rows = (x - np.nanmean(x, axis=1, keepdims=True)) / np.nanstd(x, axis=1, keepdims=True)
    pca = PCA(50, whiten=True, svd_solver="covariance_eigh")
    scores = pca.fit_transform(np.nan_to_num(rows)).astype(np.float32)
    return [
        FastICA(whiten=False, random_state=seed).fit_transform(scores)
        for seed in range(restart_count)
    ]


def build_condensed(row_count: int, compute_block: Callable[[slice, slice], Floats]) -> Floats:
    """Build a condensed matrix from blocks of rows, each against itself and all later rows."""
    condensed, offset = np.empty(row_count * (row_count - 1) // 2), 0
    for start in range(0, row_count, BLOCK_SIZE):
        for r, row in enumerate(
            compute_block(slice(start, start + BLOCK_SIZE), slice(start, None))
        ):
            condensed[offset : offset + len(row) - r - 1] = row[r + 1 :]
            offset += len(row) - r - 1
    return condensed


def normalize_rows(x: Floats) -> Floats:
    centred = x - x.mean(axis=1, keepdims=True)
    return centred / np.linalg.norm(centred, axis=1, keepdims=True)


def compute_pearson(x: Floats) -> Floats:
    # The extra column makes the product 1 - r, with no further pass.
    ones = np.ones((len(x), 1))
    left, right = np.hstack([-normalize_rows(x), ones]), np.hstack([normalize_rows(x), ones])
    return build_condensed(len(x), lambda rows, later_rows: left[rows] @ right[later_rows].T)


def compute_euclidean(x: Floats) -> Floats:
    x = x - x.mean(axis=0)
    squared_norms = (x * x).sum(axis=1)

    def compute_block(rows: slice, later_rows: slice) -> Floats:
        d = (-2 * x[rows]) @ x[later_rows].T
        d += squared_norms[rows, None]
        d += squared_norms[later_rows]
        return np.sqrt(np.maximum(d, 0, out=d), out=d)

    return build_condensed(len(x), compute_block)


def compute_spearman(x: Floats) -> Floats:
    from scipy.stats import rankdata

    return compute_pearson(rankdata(x, axis=1))


def compute_manhattan_faiss(x: Floats) -> Any:
    """Return a square distance matrix, in single precision."""
    import faiss

    x_float32 = x.astype(np.float32)
    return faiss.pairwise_distances(x_float32, x_float32, faiss.METRIC_L1)


@cache
def _compile_manhattan() -> Callable[[Floats, Floats], None]:
    import numba

    @numba.njit(parallel=True, fastmath=True)
    def fill_distances(x: Floats, out: Floats) -> None:
        n = len(x)
        for task in numba.prange(n):
            i = np.int64(task) // 2
            i = i if task % 2 else n - 1 - i  # alternate long and short rows to balance load
            offset = i * (2 * n - i - 1) // 2 - i - 1
            for j in range(i + 1, n):
                total = 0.0
                for c in range(x.shape[1]):
                    total += abs(x[i, c] - x[j, c])
                out[offset + j] = total

    return fill_distances


def compute_manhattan(x: Floats) -> Floats:
    out = np.empty(len(x) * (len(x) - 1) // 2)
    _compile_manhattan()(x, out)
    return out


def compute_masked_pearson(x: Floats) -> Floats:
    observed, z = 1.0 - np.isnan(x), np.nan_to_num(x - np.nanmean(x, axis=1, keepdims=True))
    squares = z * z

    def compute_block(rows: slice, later_rows: slice) -> Floats:
        n, a, b = (
            observed[rows] @ observed[later_rows].T,
            z[rows] @ observed[later_rows].T,
            observed[rows] @ z[later_rows].T,
        )
        aa = squares[rows] @ observed[later_rows].T - a * a / n
        bb = observed[rows] @ squares[later_rows].T - b * b / n
        return 1 - (z[rows] @ z[later_rows].T - a * b / n) / np.sqrt(aa * bb)

    return build_condensed(len(x), compute_block)


def compute_masked_euclidean(x: Floats) -> Floats:
    observed, z = 1.0 - np.isnan(x), np.nan_to_num(x - np.nanmean(x, axis=0))
    left, right = np.hstack([z * z, observed, -2 * z]) * x.shape[1], np.hstack([observed, z * z, z])

    def compute_block(rows: slice, later_rows: slice) -> Floats:
        d = left[rows] @ right[later_rows].T
        d /= observed[rows] @ observed[later_rows].T
        return np.sqrt(np.maximum(d, 0, out=d), out=d)

    return build_condensed(len(x), compute_block)


def build_linkage(x: Floats, method: str, metric: str) -> Floats:
    """Call fastcluster's internal function, since the public one copies the distances."""
    import fastcluster

    condensed = {
        "pearson": compute_pearson,
        "euclidean": compute_euclidean,
        "manhattan": compute_manhattan,
    }[metric](x)
    tree = np.empty((len(x) - 1, 4))
    fastcluster.linkage_wrap(len(x), condensed, tree, fastcluster.mthidx[method])
    return tree


def build_linkage_vector(x: Floats, method: str) -> Floats:
    import fastcluster

    return fastcluster.linkage_vector(x, method)


def compute_silhouette(x: Floats, labels: Any) -> float:
    from sklearn.metrics import silhouette_score

    return silhouette_score(x, labels)


def impute_knn(x: Floats) -> Floats:
    from sklearn.impute import KNNImputer

    return KNNImputer(n_neighbors=10, weights="distance").fit_transform(x)


def read_csv(path: Path) -> Floats:
    import pandas as pd

    return pd.read_csv(path, sep="\t", index_col=0).to_numpy()


def compute_fom(x: Floats) -> Floats:
    """Return the FOM of average linkage and single-start k-means, with one tree per column."""
    from scipy.cluster import hierarchy
    from sklearn.cluster import KMeans

    totals = np.zeros((2, len(KS)))
    for column_index, column in enumerate(x.T):
        training = np.delete(x, column_index, axis=1)
        tree = hierarchy.linkage(training, "average")
        for k_index, k in enumerate(KS):
            cut = hierarchy.fcluster(tree, k, "maxclust") - 1
            fitted = KMeans(k, n_init=1, random_state=column_index).fit(training).labels_
            for total, labels in zip(totals, (cut, fitted), strict=True):
                means = np.bincount(labels, column) / np.bincount(labels)
                total[k_index] += np.sqrt(((column - means[labels]) ** 2).sum() / (len(x) - k))
    return totals


def time_in_r(x: Floats, library: str, expression: str, extractor: str) -> Timed:
    """Time the R `expression` on `x`. `extractor` converts its value, `result`, to numbers."""
    if not shutil.which("Rscript"):
        raise ImportError(f"Rscript, with {library}, is not on the PATH")
    script = f"""
    suppressMessages(library({library}))
    x <- as.matrix(read.table(commandArgs(TRUE))); rownames(x) <- seq_len(nrow(x))
    seconds <- system.time(result <- {expression})
    cat(format(c(seconds[["elapsed"]], {extractor}), digits = 17))
    """
    with tempfile.TemporaryDirectory() as directory:
        np.savetxt(matrix := Path(directory, "x.txt"), x)
        (path := Path(directory, "run.R")).write_text(script)
        stdout = subprocess.run(["Rscript", path, matrix], capture_output=True, check=True).stdout
    seconds, *numbers = map(float, stdout.split())
    return Timed(seconds, np.array(numbers))


def run_limma_voom(experiment: tuple[Floats, Any]) -> Timed:
    """Return the indices of the genes that differ among 12 groups of 3, at an FDR of 5%."""
    expression = """{
        design <- model.matrix(~ gl(12, 3))
        counts <- calcNormFactors(DGEList(x[filterByExpr(x, design), ]))
        topTable(eBayes(lmFit(voom(counts, design), design)), 2:12, Inf, p.value = 0.05)
    }"""
    return time_in_r(experiment[0], "edgeR", expression, "as.integer(rownames(result)) - 1")


def run_clvalid(x: Floats) -> Timed:
    """Return the FOM. clValid always computes APN, AD and ADM as well."""
    expression = """clValid(
      x, 2:10, c("hierarchical", "kmeans"), "stability", maxitems = nrow(x), method = "average")"""
    seconds, numbers = time_in_r(x, "clValid", expression, 'measures(result)["FOM", , ] * ncol(x)')
    return Timed(seconds, np.reshape(numbers, (2, len(KS))))


def run_consensus_cluster_plus(x: Floats) -> Timed:
    """Return the column labels at each k. The package always draws its figures."""
    expression = """{pdf(NULL); suppressMessages(ConsensusClusterPlus(x, maxK = 10, reps = 100,
      clusterAlg = "km", distance = "euclidean", seed = 1))}"""
    labels = "sapply(result[-1], function(fit) fit$consensusClass)"
    seconds, numbers = time_in_r(x, "ConsensusClusterPlus", expression, labels)
    return Timed(seconds, numbers.reshape(len(KS), -1).astype(int))


def run_diana(x: Floats) -> Timed:
    return time_in_r(x, "cluster", "diana(dist(x))", "sort(result$height)")


def run_plaid(x: Floats, seed: int) -> Timed:
    """Return each layer's row indices and column indices."""
    expression = f"{{set.seed({seed}); biclust(x, BCPlaid(), verbose = FALSE)}}"
    membership = "if (result@Number) rbind(result@RowxNumber, t(result@NumberxCol)) + 0"
    seconds, numbers = time_in_r(x, "biclust", expression, membership)
    layers = numbers.reshape(-1, sum(x.shape))
    return Timed(
        seconds, [[np.flatnonzero(mask) for mask in np.split(layer, [len(x)])] for layer in layers]
    )


def draw_clustermap(x: Floats) -> Floats:
    """Draw seaborn's clustermap, which uses fastcluster if it is installed."""
    import matplotlib
    import seaborn

    matplotlib.use("Agg")
    grid = seaborn.clustermap(x)
    grid.savefig(io.BytesIO(), format="png")
    matplotlib.pyplot.close(grid.figure)
    return grid.dendrogram_row.linkage


def optimize_leaf_order(x: Floats) -> Floats:
    from scipy.cluster.hierarchy import optimal_leaf_ordering

    return optimal_leaf_ordering(build_linkage(x, "average", "euclidean"), compute_euclidean(x))


def fit_som(x: Floats, seed: int, grid_size: int, epochs: int) -> float:
    """Train in batches with a Gaussian neighborhood, and return the quantization error."""
    from scipy.sparse import csr_array

    coordinates = np.indices((grid_size, grid_size)).reshape(2, -1).T
    squared_grid_distances, rows = (
        ((coordinates[:, None] - coordinates) ** 2).sum(axis=2),
        np.arange(len(x)),
    )
    prototypes = x[np.random.default_rng(seed).choice(len(x), grid_size * grid_size, replace=False)]

    def find_best_units() -> Any:
        distances = x @ (-2 * prototypes.T)
        distances += (prototypes * prototypes).sum(axis=1)
        return distances.argmin(axis=1)

    for radius in np.linspace(grid_size / 2, 0, epochs):
        assignments = csr_array(
            (np.ones(len(x)), (find_best_units(), rows)), shape=(grid_size * grid_size, len(x))
        )
        neighbourhood = (
            np.exp(-squared_grid_distances / (2 * radius**2))
            if radius
            else np.eye(grid_size * grid_size)
        )
        weights = (neighbourhood @ assignments.sum(axis=1))[:, None]
        np.divide(neighbourhood @ (assignments @ x), weights, out=prototypes, where=weights > 0)
    return np.linalg.norm(x - prototypes[find_best_units()], axis=1).mean()


def fit_kmedians(x: Floats, seed: int, k: int) -> float:
    """Return the cost from Cluster 3.0's library, whose distance is a mean over the columns."""
    from Bio.Cluster import kcluster

    return kcluster(x, k, npass=1, method="m", dist="b")[1] * x.shape[1]


def fit_kmedoids(x: Floats, seed: int, k: int) -> float:
    """Return FasterPAM's loss. Its square matrix is fastest to compute in single precision."""
    from kmedoids import fasterpam

    x_float32 = x.astype(np.float32)
    square = x_float32 @ (-2 * x_float32.T)
    squared_norms = (x_float32 * x_float32).sum(axis=1)
    square += squared_norms
    square += squared_norms[:, None]
    np.sqrt(np.maximum(square, 0, out=square), out=square)
    return fasterpam(square, k, random_state=seed).loss


def build_eisen_tree(x: Floats) -> Floats:
    """Return a linkage matrix from Cluster 3.0's library, with only the heights filled in."""
    from Bio.Cluster import treecluster

    return np.array([(0, 0, node.distance) for node in treecluster(x, method="c", dist="c")[:]])


def run_mclust(x: Floats) -> Timed:
    """Return the best BIC over mclust's default grid."""
    return time_in_r(x, "mclust", "mclustBIC(x, verbose = FALSE)", "max(result, na.rm = TRUE)")


def run_em(x: Floats, labels: Any, covariance_type: str, iterations: int) -> float:
    """Run `iterations` EM iterations from the partition `labels`, and return the log-likelihood."""
    from sklearn.mixture import GaussianMixture

    class FromLabels(GaussianMixture):
        def _initialize_parameters(self, x: Floats, *_: object, **__: object) -> None:
            self._initialize(x, np.eye(self.n_components)[labels])

    settings = {
        "covariance_type": covariance_type,
        "max_iter": iterations,
        "tol": 0,
        "reg_covar": 0,
    }
    return FromLabels(labels.max() + 1, **settings).fit(x).lower_bound_ * len(x)


def compute_permutation_z(labels: Any, first: Any, second: Any) -> float:
    """Return the z-score from 1,000 permutations, for the linked pairs `first` and `second`."""
    rng, labels = np.random.default_rng(0), labels.astype(np.uint8)
    counts = [
        np.count_nonzero(permuted.take(first) == permuted.take(second))
        for permuted in (labels, *(rng.permutation(labels) for _ in range(1000)))
    ]
    return (counts[0] - np.mean(counts[1:])) / np.std(counts[1:], ddof=1)


def run_blockwise_modules(x: Floats) -> Timed:
    """Return the module labels of a signed network in one block."""
    expression = """{sink(nullfile()); modules <- blockwiseModules(t(x), power = 12,
      networkType = "signed", minModuleSize = 30, maxBlockSize = nrow(x), numericLabels = TRUE)
      sink(); modules}"""
    return time_in_r(x, "WGCNA, quietly = TRUE", expression, "result$colors")
