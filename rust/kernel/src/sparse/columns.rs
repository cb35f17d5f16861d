//! Reads a [`SparseView`] in ranges of columns, for kernels that work gene by gene.

use super::{Indices, Scalar, SparseView, Values};
use std::ops::Range;

/// The number of rows whose first entries are loaded together, so that their cache misses overlap.
const PRELOADED_ROW_COUNT: usize = 16;

impl SparseView<'_> {
    /// Returns the retained index of each stored column, or -1.
    pub fn gene_map(&self) -> &[i32] {
        self.gene_map
    }

    /// Converts a value from [`Self::scan_columns`] to that from [`Self::read_row`]. The conversion
    /// is non-decreasing.
    #[inline(always)]
    pub fn transform_scaled(&self, value: f64) -> f64 {
        if self.is_logged { libm::log2(1.0 + value) } else { value }
    }

    /// Calls `visit(sample, stored column, value / size factor)` for the stored entries of retained
    /// genes in `columns`. `cursors` has, for each of `samples`, the number of its entries before
    /// `columns`, and is advanced past them.
    pub fn scan_columns(
        &self,
        samples: Range<usize>,
        cursors: &mut [u32],
        columns: Range<usize>,
        mut visit: impl FnMut(usize, usize, f64),
    ) {
        let get_unread_range = |sample: usize, cursor: u32| {
            let range = self.csr.get_entry_range(self.sample_indices[sample].to_index());
            range.start + cursor as usize..range.end
        };
        with_indices!(self.csr.indices, indices => with_values!(self.csr.data, data => {
            let first_samples = samples.step_by(PRELOADED_ROW_COUNT);
            for (first_sample, cursors) in first_samples.zip(cursors.chunks_mut(PRELOADED_ROW_COUNT)) {
                for (sample, &cursor) in (first_sample..).zip(&*cursors) {
                    let start = get_unread_range(sample, cursor).start;
                    for index in [start, start + 16] {
                        std::hint::black_box((indices.get(index).copied(), data.get(index).copied()));
                    }
                }
                for (sample, cursor) in (first_sample..).zip(cursors) {
                    let range = get_unread_range(sample, *cursor);
                    let size_factor = self.size_factors[sample];
                    for (index, value) in indices[range.clone()].iter().zip(&data[range]) {
                        let column = index.to_index();
                        if !columns.contains(&column) {
                            break;
                        }
                        if self.gene_map[column] >= 0 {
                            visit(sample, column, value.to_f64() / size_factor);
                        }
                        *cursor += 1;
                    }
                }
            }
        }));
    }
}
