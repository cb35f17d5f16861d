//! The two parts of a proposed split.
//!
//! Rows are allocated by normal densities whose variances start from the merged cluster's. Under
//! the model's predictives, a singleton's would be so wide that the first part to grow would take
//! all rows. With fixed variances, two halves of one large cluster would seldom merge.

use super::conjugate::{ColumnSums, add_row};
use crate::lanes::{Grid, Lanes};
use crate::simd::run_vectorized;

/// The merged variances have the weight of this many rows in each part.
const PRIOR_ROW_COUNT: f64 = 200.0;

pub struct SplitProposal {
    pub sums: [Vec<ColumnSums>; 2],
    /// For each part and column: the mean, the weight of a squared deviation from it, and half the
    /// log variance.
    centres: [Vec<[Lanes; 3]>; 2],
    merged_variances: Vec<Lanes>,
}

impl SplitProposal {
    pub fn new(merged_variances: Vec<Lanes>) -> Self {
        let vector_count = merged_variances.len();
        Self {
            sums: [(); 2].map(|()| vec![ColumnSums::default(); vector_count]),
            centres: [(); 2].map(|()| vec![[Lanes::ZERO; 3]; vector_count]),
            merged_variances,
        }
    }

    /// Returns the log odds of the second part for each of up to eight `rows`.
    pub fn compute_log_odds(&self, values: &Grid, rows: &[usize]) -> Lanes {
        run_vectorized(
            #[inline(always)]
            || {
                let mut log_odds = Lanes::ZERO;
                for (row_log_odds, &row) in log_odds.0.iter_mut().zip(rows) {
                    let centres = self.centres[0].iter().zip(&self.centres[1]);
                    let mut total = Lanes::ZERO;
                    for (&x, (a, b)) in values[row].iter().zip(centres) {
                        let difference = a[1] * (x - a[0]).squared() - b[1] * (x - b[0]).squared();
                        total = total + (difference + (a[2] - b[2])).nan_to_zero();
                    }
                    *row_log_odds = total.sum();
                }
                log_odds
            },
        )
    }

    pub fn allocate_rows(&mut self, values: &Grid, rows: &[usize], in_second: &[bool]) {
        run_vectorized(
            #[inline(always)]
            || {
                for (&row, &is_second) in rows.iter().zip(in_second) {
                    add_row(&mut self.sums[usize::from(is_second)], &values[row], 1.0);
                }
                for (sums, centres) in self.sums.iter().zip(&mut self.centres) {
                    for ((sums, centre), &merged) in
                        sums.iter().zip(centres).zip(&self.merged_variances)
                    {
                        let (n, mean) = (sums.count, sums.sum / sums.count.clamp_min(1.0));
                        let squares = PRIOR_ROW_COUNT * merged
                            + (sums.squares - sums.sum * mean).clamp_min(0.0);
                        let variance = squares / ((n - 1.0).clamp_min(0.0) + PRIOR_ROW_COUNT);
                        *centre = [mean, n / ((n + 1.0) * (2.0 * variance)), 0.5 * variance.ln()];
                    }
                }
            },
        );
    }
}
