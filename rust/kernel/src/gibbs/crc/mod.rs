//! Chinese restaurant clustering (Qin 2006).
//!
//! In each cluster and column, x ~ N(mu, v), mu ~ N(0, v / shrinkage) and v ~ IG(shape, 1); the
//! caller centres and scales the values. A row is aligned to its cluster by a variant: one of
//! several windows of its columns, optionally inverted. Values outside the window follow the prior
//! predictive.

mod conjugate;
mod sampler;
mod split_proposal;
mod summary;

pub use summary::Summary;

use super::{Chain, Schedule, run_chains};
use crate::Rows;
use crate::error::{CancelToken, Result, require};
use crate::lanes::{Grid, LANES, Lanes, as_scalars, as_scalars_mut};
use crate::simd::any;
use conjugate::{ColumnSums, Prior};

/// Keeps each factor of a predictive density below 1e11. Standardised values never exceed it.
const MAX_ABS_VALUE: f64 = 1e5;

pub struct Data {
    rows: Grid,
    prior: Prior,
    windows: Vec<Vec<usize>>,
    /// 1, or 2 with inversion. Variant `v` is window `v / sign_count`, inverted if `v % sign_count`
    /// is 1.
    sign_count: usize,
    /// Indexed by row and window: the log density of the values outside the window.
    outside_log_densities: Grid<f64>,
    has_missing: bool,
}

impl Data {
    pub fn new(
        rows: Rows,
        shrinkage: f64,
        shape: f64,
        windows: Vec<Vec<usize>>,
        inversion: bool,
    ) -> Result<Self> {
        require(
            !any(rows.values(), |v| v.abs() > MAX_ABS_VALUE),
            "a value exceeds 1e5 in magnitude; scale the values first",
        )?;
        let is_in_range = |v: f64| (1e-6..=1e6).contains(&v);
        require(
            is_in_range(shrinkage) && is_in_range(shape),
            "the prior's shrinkage and shape must be between 1e-6 and 1e6",
        )?;
        let window_length = windows.first().map_or(0, Vec::len);
        let is_valid_window = |window: &Vec<usize>| {
            window.len() == window_length
                && window.iter().all(|&column| column < rows.column_count())
        };
        require(
            window_length > 0 && windows.iter().all(is_valid_window),
            "windows must be non-empty, equally long lists of valid column indices",
        )?;
        let prior = Prior::new(shrinkage, shape, rows.row_count());
        let mut outside_log_densities = Grid::new(rows.row_count(), windows.len(), 0.0);
        for (index, window) in windows.iter().enumerate() {
            let mut is_outside = vec![true; rows.column_count()];
            window.iter().for_each(|&column| is_outside[column] = false);
            for column in (0..rows.column_count()).filter(|&column| is_outside[column]) {
                for (i, row) in rows.iter().enumerate().filter(|pair| !pair.1[column].is_nan()) {
                    outside_log_densities[i][index] += prior.log_prior_predictive(row[column]);
                }
            }
        }
        let (sign_count, has_missing) = (1 + usize::from(inversion), rows.has_missing());
        let rows = Grid::from_padded_rows(rows.values(), rows.column_count());
        Ok(Self { rows, prior, windows, sign_count, outside_log_densities, has_missing })
    }

    pub fn sample_chains(
        &self,
        schedule: &Schedule,
        cancel: &CancelToken,
    ) -> Result<(Vec<Chain>, Vec<i32>)> {
        run_chains(self.row_count(), || sampler::Sampler::new(self), schedule, cancel)
    }

    pub fn row_count(&self) -> usize {
        self.rows.row_count()
    }

    /// Returns the number of columns in a window, and so in a cluster.
    pub fn window_length(&self) -> usize {
        self.windows[0].len()
    }

    fn variant_count(&self) -> usize {
        self.windows.len() * self.sign_count
    }

    #[inline(always)]
    fn window_index(&self, variant: usize) -> usize {
        variant >> (self.sign_count - 1)
    }

    #[inline(always)]
    fn outside_log_density(&self, row: usize, variant: usize) -> f64 {
        self.outside_log_densities[row][self.window_index(variant)]
    }

    fn log_marginal(&self, sums: &[ColumnSums]) -> f64 {
        self.prior.log_marginal(sums.len(), |index| sums[index])
    }

    fn create_missing_row(&self) -> Vec<Lanes> {
        vec![Lanes::MISSING; self.window_length().div_ceil(LANES)]
    }

    /// Returns each row aligned by its entry of `variants`.
    fn align_rows(&self, variants: &[usize]) -> Grid {
        let mut aligned =
            Grid::new(self.row_count(), self.window_length().div_ceil(LANES), Lanes::MISSING);
        (0..self.row_count()).for_each(|row| self.align_row(row, variants[row], &mut aligned[row]));
        aligned
    }

    #[inline(always)]
    fn align_row(&self, row: usize, variant: usize, out: &mut [Lanes]) {
        let (values, sign) =
            (as_scalars(&self.rows[row]), [1.0, -1.0][variant & (self.sign_count - 1)]);
        for (value, &column) in
            as_scalars_mut(out).iter_mut().zip(&self.windows[self.window_index(variant)])
        {
            *value = sign * values[column];
        }
    }
}
