//! CAST (Ben-Dor, Shamir and Yakhini 1999), in terms of distances and without a distance matrix.
//!
//! The similarity threshold becomes a distance `threshold`: a row belongs to a cluster if its mean
//! distance to the members, itself included, is at most that. Each stage has a distance source for
//! any metric, and a faster one for unit rows, where a sum over a cluster is one dot product with
//! the sum of its rows.

mod cleaning;
mod growth;
mod quantized;
mod totals;
mod unassigned;

pub use cleaning::clean_clusters;
pub use growth::{GrownClusters, grow_clusters};

use crate::simd::dot;

/// Sums that differ by less than this fraction may differ by rounding error alone.
const TIE_TOLERANCE: f64 = 1e-12;

/// Returns a unit row's summed distance to `size` unit rows, from its dot `product` with their sum.
/// Duplicates of a row get exactly 0, not a rounding error.
#[inline(always)]
fn summed_distance(size: f64, product: f64) -> f64 {
    if size - product < TIE_TOLERANCE * size { 0.0 } else { size - product }
}

fn add_row(sum: &mut [f64], row: &[f64], sign: f64) {
    sum.iter_mut().zip(row).for_each(|(sum, v)| *sum += sign * v);
}
