//! The exact nearest-neighbour search of the trees that need no distance matrix.

use super::box_index::BoxIndex;
use super::candidates::{Candidate, CandidateList};
use super::kd_order::sort_in_kd_order;
use super::product_index::ProductIndex;
use crate::Rows;
use crate::error::{CancelToken, Result};
use crate::simd::{squared_distance, sum_pairs};

/// Points with the cost `(|a - b|^2 + variance_a + variance_b) / (weight_a + weight_b)` between
/// them. That one form is the squared height of single linkage, of Ward's and of average linkage.
#[derive(Clone, Copy)]
pub struct Points<'a> {
    pub rows: Rows<'a>,
    pub variances: &'a [f64],
    pub weights: &'a [f64],
}

impl Points<'_> {
    #[inline(always)]
    pub fn cost(&self, a: usize, b: usize) -> f64 {
        let (row_a, row_b) = (self.rows.row(a), self.rows.row(b));
        // The branches give the same value. For short rows, dispatching costs more than the sum.
        let squared = match row_a.len() < 16 {
            true => sum_pairs(row_a, row_b, |a, b| (a - b) * (a - b)),
            false => squared_distance(row_a, row_b),
        };
        (squared + (self.variances[a] + self.variances[b])) / (self.weights[a] + self.weights[b])
    }
}

/// Returns, for a query, a cost from which on its caller needs no candidate.
pub type CostLimit<'a> = &'a (dyn Fn(usize) -> f64 + Sync);

/// A set of points that can move and be removed. Each starts in a group of its own.
pub trait NeighbourIndex {
    /// Replaces the contents by `members`.
    fn repack(&mut self, points: Points, members: &[usize]);

    /// Returns whether [`Self::repack`] would save more in `query_count` searches than it costs.
    fn should_repack(&self, active_count: usize, query_count: usize) -> bool;

    /// Stores the current position and weight of each of `moved`.
    fn update_points(&mut self, points: Points, moved: &[usize]);

    fn remove(&mut self, point: usize);

    /// Sets each point's group from `groups`.
    fn set_groups(&mut self, groups: &[usize]);

    /// Returns, for each of `queries`, its nearest point in another group and a candidate list for
    /// reuse. Sorted `queries` are fastest. If no point is below the query's `limit`, the nearest may be omitted.
    fn find_nearest(
        &self,
        points: Points,
        queries: &[usize],
        limit: CostLimit,
        cancel: &CancelToken,
    ) -> Result<Vec<(Candidate, CandidateList)>>;
}

/// Returns whether the box index is the faster one for this shape.
fn prefers_boxes(point_count: usize, column_count: usize) -> bool {
    // Boxes exclude most points only if those far outnumber the 2^d orthants. The measured
    // crossover is at about 8 columns for 10,000 points.
    (point_count as f64).log2() >= 1.6 * column_count as f64 + 0.5
}

/// Sorts `members`, which index `rows`, into the order in which [`build_index`] expects its points.
/// Neighbours among few columns are then close in memory too.
pub fn sort_for_index(rows: Rows, members: &mut [usize]) {
    if prefers_boxes(members.len(), rows.column_count()) {
        sort_in_kd_order(rows, members);
    }
}

/// Returns the faster index of all `points`. Their order affects only its speed.
pub fn build_index(points: Points) -> Box<dyn NeighbourIndex> {
    let members: Vec<usize> = (0..points.rows.row_count()).collect();
    match prefers_boxes(members.len(), points.rows.column_count()) {
        true => Box::new(BoxIndex::new(points, members)),
        false => Box::new(ProductIndex::new(points, &members)),
    }
}
