//! The inner loops of genekin. This crate does not depend on Python.
//!
//! Rows are the items to cluster, and NaN is a missing value. Work runs on the caller's rayon pool.
//! Floats are summed in blocks of a fixed size, so no result depends on the number of threads.
//!
//! ```
//! use genekin_kernel::{CancelToken, Rows, distance::Metric, tree};
//!
//! let rows = Rows::new(&[0.0, 1.0, 10.0, 12.0], 1)?;
//! let cancel = CancelToken::default();
//! let merges = tree::from_rows(rows, Metric::Euclidean, tree::Linkage::Ward, &cancel)?;
//! assert_eq!(tree::cut_at_k(&merges, 2)?, [0, 0, 1, 1]);
//! # Ok::<(), genekin_kernel::Error>(())
//! ```

pub mod cast;
pub mod consensus;
pub mod copying;
pub mod distance;
pub mod dunn;
mod error;
pub mod gibbs;
pub mod graph;
pub mod impute;
pub mod kmeans;
pub mod lanes;
pub mod layers;
mod lower_bounds;
pub mod markers;
pub mod matrix_market;
pub mod medians;
pub mod medoids;
pub mod mixture;
pub mod nearest;
pub mod posterior;
pub mod prediction;
mod product;
pub mod profile;
mod quantized_product;
mod quantized_rows;
pub mod random;
pub mod row_order;
mod row_selection;
mod rows;
pub mod shared_groups;
mod short_decimal;
pub mod silhouette;
mod simd;
pub mod sparse;
pub mod steps;
pub mod student_t;
pub mod summary;
pub mod table;
pub mod tail_probabilities;
pub mod tree;

pub use error::{CancelToken, Error, Result};
pub use row_selection::RowSelection;
pub use rows::{MAX_ABS_VALUE, Rows, find_value_range};
pub use simd::instruction_set;
