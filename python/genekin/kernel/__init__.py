"""The Rust primitives, for built-in and third-party plugins.

Rows are the items that are clustered, and NaN is a missing value. Labels count from 0, and a
negative label means no cluster. Long calls use genekin's thread pool, release the GIL and are
canceled by Ctrl-C. An argument that the Rust code rejects raises `genekin.InputError`.
"""

from genekin import _core
from genekin.kernel.agreement import (
    compute_consensus_score,
    compute_layer_overlaps,
    compute_pair_scores,
)
from genekin.kernel.chinese_restaurant import ChineseRestaurantModel, PartitionSummary
from genekin.kernel.convergence import effective_size, split_rhat
from genekin.kernel.conversion import UndefinedDistanceError
from genekin.kernel.copying import PermutedRows, map_rows
from genekin.kernel.distance_memory import estimate_distance_memory, requires_distance_matrix
from genekin.kernel.distances import Distances, Medoids, SilhouetteStatistics
from genekin.kernel.dynamic_cut import cut_dynamic
from genekin.kernel.eigengenes import Eigengenes, compute_eigengenes, correlate_rows
from genekin.kernel.eigenpairs import compute_noise_edge, compute_top_eigenpairs
from genekin.kernel.gibbs import Chains, Schedule, sample_partitions
from genekin.kernel.graphs import (
    Communities,
    aggregate_graph,
    build_neighbor_graph,
    compute_node_degrees,
    run_leiden,
)
from genekin.kernel.infinite_mixtures import sample_replicate_mixture, sample_shared_covariance
from genekin.kernel.information import compute_information_scores
from genekin.kernel.layers import Effects, LayerChain, Members, Plaid
from genekin.kernel.layout import compute_layout
from genekin.kernel.markers import MarkerScores, score_markers
from genekin.kernel.matrix_market import parse_matrix_entries
from genekin.kernel.mixtures import (
    Components,
    CovarianceModel,
    Mixture,
    MixtureRows,
    Prior,
    advance_mixtures,
    build_model_based_tree,
)
from genekin.kernel.neighbors import Neighbors, find_neighbors
from genekin.kernel.networks import (
    NetworkType,
    TopologicalOverlap,
    compute_biweight_rows,
    compute_connectivities,
    compute_topological_overlap,
)
from genekin.kernel.partitions import (
    Centroids,
    Scatter,
    compute_cluster_means,
    compute_column_means,
    compute_scatter,
    find_nearest_centres,
    fit_kmeans,
    fit_kmeans_from_centres,
    fit_kmeans_subsets,
    fit_kmedians,
    train_map,
)
from genekin.kernel.posterior import LOSSES, Draws, Loss, compute_consensus
from genekin.kernel.rows import (
    compute_canonical_order,
    find_degenerate_rows,
    gram_eigendecomposition,
    impute_knn,
    normalize_rows,
)
from genekin.kernel.statistics import (
    Links,
    NullModel,
    StepFits,
    benjamini_hochberg,
    compute_hypergeometric_tails,
    fit_steps,
)
from genekin.kernel.student_t import Expectation, compute_t_expectation
from genekin.kernel.trees import (
    LINKAGES,
    Linkage,
    check_linkage,
    cut_at_height,
    cut_tree,
    get_leaf_order,
)
from genekin.kernel.two_way import Interaction, TwoWayModel

__all__ = [
    "LINKAGES",
    "LOSSES",
    "MAX_ABS_VALUE",
    "Centroids",
    "Chains",
    "ChineseRestaurantModel",
    "Communities",
    "Components",
    "CovarianceModel",
    "Distances",
    "Draws",
    "Effects",
    "Eigengenes",
    "Expectation",
    "Interaction",
    "LayerChain",
    "Linkage",
    "Links",
    "Loss",
    "MarkerScores",
    "Medoids",
    "Members",
    "Mixture",
    "MixtureRows",
    "Neighbors",
    "NetworkType",
    "NullModel",
    "PartitionSummary",
    "PermutedRows",
    "Plaid",
    "Prior",
    "Scatter",
    "Schedule",
    "SilhouetteStatistics",
    "StepFits",
    "TopologicalOverlap",
    "TwoWayModel",
    "UndefinedDistanceError",
    "advance_mixtures",
    "aggregate_graph",
    "benjamini_hochberg",
    "build_model_based_tree",
    "build_neighbor_graph",
    "check_linkage",
    "compute_biweight_rows",
    "compute_canonical_order",
    "compute_cluster_means",
    "compute_column_means",
    "compute_connectivities",
    "compute_consensus",
    "compute_consensus_score",
    "compute_eigengenes",
    "compute_hypergeometric_tails",
    "compute_information_scores",
    "compute_layer_overlaps",
    "compute_layout",
    "compute_node_degrees",
    "compute_noise_edge",
    "compute_pair_scores",
    "compute_scatter",
    "compute_t_expectation",
    "compute_top_eigenpairs",
    "compute_topological_overlap",
    "correlate_rows",
    "cut_at_height",
    "cut_dynamic",
    "cut_tree",
    "effective_size",
    "estimate_distance_memory",
    "find_degenerate_rows",
    "find_nearest_centres",
    "find_neighbors",
    "fit_kmeans",
    "fit_kmeans_from_centres",
    "fit_kmeans_subsets",
    "fit_kmedians",
    "fit_steps",
    "get_instruction_set",
    "get_leaf_order",
    "gram_eigendecomposition",
    "impute_knn",
    "map_rows",
    "normalize_rows",
    "parse_matrix_entries",
    "requires_distance_matrix",
    "run_leiden",
    "sample_partitions",
    "sample_replicate_mixture",
    "sample_shared_covariance",
    "score_markers",
    "split_rhat",
    "train_map",
]

MAX_ABS_VALUE: float = _core.MAX_ABS_VALUE
"""The largest magnitude of an input value, 1e100. Sums of larger squares could overflow."""


def get_instruction_set() -> str:
    """Return the instruction set in use. Results are bit-identical only within one set.

    Returns
    -------
    {"avx512", "avx2", "neon", "scalar"}
    """
    return _core.get_instruction_set()
