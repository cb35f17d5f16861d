//! Diagonal and block models for rows that lie in a subspace of their columns.
//!
//! The rows are expressed in an orthonormal basis `B`, and are treated as projections of rows whose
//! covariance `S` has the model's form. With `K = S B (B'SB)⁻¹`, a scatter `W` of `n` projections
//! has the expected scatter `K W K' + n (S - K B'S)` in the columns.

use super::Failure;
use super::covariance::{Axes, Covariance};
use super::matrix::Matrix;
use crate::Rows;
use crate::error::CancelToken;
use std::sync::Arc;

#[derive(Clone)]
pub struct Embedding {
    /// `B`; the next field is `B'`.
    basis: Matrix,
    transposed: Matrix,
}

/// A covariance in the columns, as `B'S`, `S` and the decorrelated `B'SB`.
pub struct Projection {
    cross_covariance: Matrix,
    full_covariance: Matrix,
    pub covariance: Covariance,
}

impl Embedding {
    /// Creates the embedding from `basis`, which has one row for each column.
    pub fn new(basis: Rows) -> Self {
        let basis =
            Matrix::from_fn(basis.row_count(), basis.column_count(), |i, j| basis.row(i)[j]);
        Self { transposed: basis.transpose(), basis }
    }

    pub fn full_dimension(&self) -> usize {
        self.basis.row_count
    }

    pub fn subspace_dimension(&self) -> usize {
        self.basis.column_count
    }

    pub(super) fn project(
        &self,
        covariance: &Covariance,
        cancel: &CancelToken,
    ) -> Result<Projection, Failure> {
        let (axes, precisions) = covariance.compute_precision(cancel)?.decorrelate(cancel)?;
        let full_covariance = axes.compute_precision(&precisions, cancel)?;
        let cross_covariance = self.transposed.multiply(&full_covariance, cancel)?;
        let (axes, variances) =
            cross_covariance.multiply(&self.basis, cancel)?.decorrelate(cancel)?;
        Ok(Projection {
            cross_covariance,
            full_covariance,
            covariance: Covariance { axes: Arc::new(Axes::Triangular(axes)), variances },
        })
    }
}

impl Projection {
    pub(super) fn expected_scatter(
        &self,
        scatter: &Matrix,
        count: f64,
        cancel: &CancelToken,
    ) -> Result<Matrix, Failure> {
        let slopes =
            self.covariance.compute_precision(cancel)?.multiply(&self.cross_covariance, cancel)?;
        let mut inner = scatter.multiply(&slopes, cancel)?;
        inner.add_scaled(&self.cross_covariance, -count);
        let mut expected = slopes.transpose().multiply(&inner, cancel)?;
        expected.add_scaled(&self.full_covariance, count);
        Ok(expected)
    }
}
