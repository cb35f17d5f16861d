//! The infinite mixture for replicates (after Medvedovic, Yeung and Bumgarner 2004).
//!
//! A replicate is N(x, psi), and a row's true profile x is N(mu, floor + s) in its cluster. With
//! values centred and scaled by the caller, mu ~ N(0, 1), s ~ IG(2, bs), psi ~ IG(2, bp), and bs
//! and bp are Exponential(1). So the mean of R replicates has the variance u = floor + s + psi / R.

mod cluster_variance;
mod density;
#[cfg(test)]
mod geweke;
mod replicate_variance;
mod sampler;

use super::{Chain, Schedule, run_chains};
use crate::Rows;
use crate::error::{CancelToken, Result, require};
use crate::lanes::Grid;
use crate::simd::any;

/// The number of replicate variances psi that a row has.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ErrorModel {
    /// One for the row.
    Spherical,
    /// One for each column.
    Elliptical,
}

#[derive(Clone)]
struct Replicates {
    error_model: ErrorModel,
    counts: Grid,
    /// The sum of squares of each value's replicates about their mean.
    squares: Grid,
    /// The maximum replicate count. The next field is the variance pooled over all values.
    max_count: f64,
    pooled_variance: f64,
}

#[derive(Clone)]
pub struct Data {
    means: Grid,
    column_count: usize,
    observed_count: f64,
    variance_floor: f64,
    /// Without replicates, psi is 0.
    replicates: Option<Replicates>,
}

impl Data {
    pub fn new(means: Rows, variance_floor: f64) -> Result<Self> {
        require(
            !any(means.values(), |v| v.abs() > 1e5),
            "a value exceeds 1e5 in magnitude; scale the values first",
        )?;
        require(
            (0.0..=1e6).contains(&variance_floor),
            "the variance floor must be between 0 and 1e6",
        )?;
        Ok(Self {
            observed_count: means.values().iter().filter(|v| !v.is_nan()).count() as f64,
            column_count: means.column_count(),
            means: Grid::from_padded_rows(means.values(), means.column_count()),
            variance_floor,
            replicates: None,
        })
    }

    /// Adds each value's replicate `counts` and sum of `squares` about the mean. Both are 0 where
    /// the mean is missing.
    pub fn with_replicates(
        self,
        error_model: ErrorModel,
        counts: Rows,
        squares: Rows,
    ) -> Result<Self> {
        let has_same_shape = |rows: Rows| {
            (rows.row_count(), rows.column_count()) == (self.means.row_count(), self.column_count)
        };
        require(
            has_same_shape(counts) && has_same_shape(squares),
            "the replicates differ in shape from the means",
        )?;
        let is_valid = (0..counts.row_count()).all(|i| {
            let means = crate::lanes::as_scalars(&self.means[i]);
            counts.row(i).iter().zip(squares.row(i)).zip(means).all(|((&n, &w), y)| {
                n.fract() == 0.0 && (0.0..1e9).contains(&n) && w >= 0.0 && (n == 0.0) == y.is_nan()
            })
        });
        require(
            is_valid,
            "each observed mean needs a positive integer count and a non-negative sum of squares",
        )?;
        let degrees_of_freedom = counts.values().iter().sum::<f64>() - self.observed_count;
        let replicates = Replicates {
            error_model,
            counts: Grid::from_padded_rows(counts.values(), self.column_count),
            squares: Grid::from_padded_rows(squares.values(), self.column_count),
            max_count: counts.values().iter().copied().fold(0.0, f64::max),
            pooled_variance: squares.values().iter().sum::<f64>() / degrees_of_freedom.max(1.0),
        };
        Ok(Self { replicates: Some(replicates), ..self })
    }

    pub fn sample_chains(
        &self,
        schedule: &Schedule,
        cancel: &CancelToken,
    ) -> Result<(Vec<Chain>, Vec<i32>)> {
        let create_model = || sampler::Sampler::new(std::borrow::Cow::Borrowed(self));
        run_chains(self.means.row_count(), create_model, schedule, cancel)
    }
}
