//! Distances that are computed one pair at a time, on the columns observed in both rows.

use super::{Distances, Sink};
use crate::profile::normalize_row;
use crate::simd::{squared_distance, sum_pairs};
use std::ops::Range;

/// A correlation needs this many shared columns: any two points correlate perfectly.
pub const MIN_SHARED_COLUMNS: usize = 3;

/// Iterates over the columns that are observed in both `a` and `b`.
pub fn iter_shared_columns<'a>(a: &'a [f64], b: &'a [f64]) -> impl Iterator<Item = usize> + 'a {
    (0..a.len()).filter(|&c| !a[c].is_nan() && !b[c].is_nan())
}

/// Returns 1 - r, or 1 - |r| if `absolute`, of two unit rows. It uses their difference, which does
/// not cancel near 0.
pub fn unit_distance(a: &[f64], b: &[f64], absolute: bool) -> f64 {
    let opposite = if absolute { sum_pairs(a, b, |a, b| (a + b) * (a + b)) } else { 4.0 };
    0.5 * squared_distance(a, b).min(opposite)
}

/// Like [`unit_distance`] for any two complete rows, which it overwrites; NaN if one is degenerate.
pub fn correlation_distance(a: &mut [f64], b: &mut [f64], centred: bool, absolute: bool) -> f64 {
    normalize_row(a, centred);
    normalize_row(b, centred);
    if a[0].is_nan() || b[0].is_nan() { f64::NAN } else { unit_distance(a, b, absolute) }
}

/// A metric that cannot be computed by a matrix product.
pub trait Pairwise: Sync {
    /// Memory that one thread reuses from pair to pair.
    type Scratch: Default;
    fn row_count(&self) -> usize;
    fn compute_distance(&self, i: usize, j: usize, scratch: &mut Self::Scratch) -> f64;
}

/// Takes each distance from `fast_path`, or from `pairwise` where that is absent or gives NaN.
pub struct PairwiseDistances<'a, P> {
    pub pairwise: P,
    pub fast_path: Option<Box<dyn Distances + 'a>>,
}

impl<P: Pairwise> Distances for PairwiseDistances<'_, P> {
    fn row_count(&self) -> usize {
        self.pairwise.row_count()
    }

    fn compute_block(&self, rows: &[usize], targets: Range<usize>, sink: &mut Sink) {
        let (mut scratch, mut values) = (P::Scratch::default(), vec![0.0; targets.len()]);
        let mut complete_row = |r: usize, precomputed: &[f64]| {
            for ((value, j), &precomputed) in
                values.iter_mut().zip(targets.clone()).zip(precomputed)
            {
                *value = if precomputed.is_nan() {
                    self.pairwise.compute_distance(rows[r], j, &mut scratch)
                } else {
                    precomputed
                };
            }
            sink(r, &values);
        };
        match &self.fast_path {
            Some(fast_path) => fast_path.compute_block(rows, targets.clone(), &mut complete_row),
            None => {
                let undefined = vec![f64::NAN; targets.len()];
                (0..rows.len()).for_each(|r| complete_row(r, &undefined));
            }
        }
    }
}
