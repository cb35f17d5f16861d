//! `genekin._core`: converts arguments, releases the GIL and maps errors. `genekin.kernel` is its
//! documented interface.

mod convert;
mod distances;
mod gibbs;
mod graphs;
mod layers;
mod markers;
mod mixtures;
mod networks;
mod partitions;
mod posterior;
mod row_order;
mod sparse;
mod statistics;
mod student_t;
mod table;
mod trees;
mod workers;

use pyo3::pymodule;

#[pymodule]
mod _core {
    #[pymodule_export]
    use crate::convert::KernelError;
    #[pymodule_export]
    use crate::distances::{
        compute_dunn_extremes, compute_mean_distances, compute_silhouette_statistics,
        fill_condensed, find_degenerate_rows, find_incomparable_rows, find_value_range, impute_knn,
        normalize_rows,
    };
    #[pymodule_export]
    use crate::gibbs::{
        CrcModel, TwoWayModel, sample_partitions, sample_replicate_mixture,
        sample_shared_covariance,
    };
    #[pymodule_export]
    use crate::graphs::{
        aggregate_graph, build_neighbor_graph, compute_node_degrees, find_neighbors, run_leiden,
    };
    #[pymodule_export]
    use crate::layers::Plaid;
    #[pymodule_export]
    use crate::markers::{optimize_layout, sum_genes_by_cluster};
    #[pymodule_export]
    use crate::mixtures::{Mixture, MixtureData, MixtureModel, run_mixture_iterations};
    #[pymodule_export]
    use crate::networks::{
        compute_biweight_rows, compute_connectivities, compute_distance_rows,
        convert_to_overlap_distances,
    };
    #[pymodule_export]
    use crate::partitions::{
        assign_nearest_centres, clean_cast_clusters, compute_cluster_means, compute_scatter,
        fit_kmeans, fit_kmeans_from_centres, fit_kmeans_subsets, fit_kmedians, fit_kmedoids,
        grow_cast_clusters, train_som,
    };
    #[pymodule_export]
    use crate::posterior::{
        build_consensus_tree, compute_affinities, compute_expected_loss, count_coclustered_pairs,
        estimate_partition, fill_consensus_matrix,
    };
    #[pymodule_export]
    use crate::row_order::{copy_matrix, sort_rows, take_rows};
    #[pymodule_export]
    use crate::sparse::{
        compute_sparse_gene_moments, compute_sparse_gene_ranges, compute_sparse_gram,
        compute_sparse_sample_totals, count_sparse_at_least, densify_sparse, inspect_csr,
        materialize_sparse, multiply_sparse, multiply_sparse_gram,
    };
    #[pymodule_export]
    use crate::statistics::{SharedGroups, compute_hypergeometric_tails, fit_steps};
    #[pymodule_export]
    use crate::student_t::compute_t_expectation;
    #[pymodule_export]
    use crate::table::{TextTable, advise_huge_pages, format_rows, parse_matrix_entries};
    #[pymodule_export]
    use crate::trees::{
        build_divisive_tree, build_model_based_tree, cut_at_height, cut_at_k,
        linkage_from_condensed, linkage_from_mean_profiles, linkage_from_rows, list_leaves,
        needs_no_matrix, order_leaves,
    };
    #[pymodule_export]
    use crate::workers::ThreadPool;

    #[pymodule_export]
    const MAX_ABS_VALUE: f64 = genekin_kernel::MAX_ABS_VALUE;

    #[pymodule_export]
    #[expect(non_upper_case_globals)]
    const __version__: &str = env!("CARGO_PKG_VERSION");

    #[pyo3::pyfunction]
    fn get_instruction_set() -> &'static str {
        genekin_kernel::instruction_set()
    }

    /// Returns the number of cores that this process may use, given its affinity and its
    /// container's limit.
    #[pyo3::pyfunction]
    fn get_available_thread_count() -> usize {
        std::thread::available_parallelism().map_or(1, usize::from)
    }
}
