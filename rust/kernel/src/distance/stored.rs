//! Precomputed distances.

use super::{Distances, Sink, pair_index, require_condensed};
use crate::error::Result;
use std::ops::Range;

/// A distance source that borrows a condensed matrix.
pub struct CondensedDistances<'a> {
    condensed: &'a [f64],
    row_count: usize,
}

impl<'a> CondensedDistances<'a> {
    pub fn new(condensed: &'a [f64], row_count: usize) -> Result<Self> {
        require_condensed(condensed, row_count)?;
        Ok(Self { condensed, row_count })
    }

    #[inline(always)]
    pub(crate) fn get(&self, i: usize, j: usize) -> f64 {
        if i == j { 0.0 } else { self.condensed[pair_index(self.row_count, i.min(j), i.max(j))] }
    }

    /// Returns the distances from row `i` to the later rows.
    pub(crate) fn get_later_distances(&self, i: usize) -> &[f64] {
        &self.condensed[pair_index(self.row_count, i, i + 1)..][..self.row_count - i - 1]
    }

    pub(crate) fn require_defined(&self) -> Result<()> {
        (0..self.row_count)
            .try_for_each(|i| super::require_defined(i, i + 1, self.get_later_distances(i)))
    }
}

impl Distances for CondensedDistances<'_> {
    fn row_count(&self) -> usize {
        self.row_count
    }

    fn compute_block(&self, rows: &[usize], targets: Range<usize>, sink: &mut Sink) {
        let mut values = vec![0.0; targets.len()];
        for (r, &i) in rows.iter().enumerate() {
            for (value, j) in values.iter_mut().zip(targets.clone()) {
                *value = self.get(i, j);
            }
            sink(r, &values);
        }
    }
}
