//! The sufficient statistics that the E-step accumulates for the M-step.

use super::data::{Data, Form};
use super::matrix::Matrix;

/// A component's membership-weighted sums over the rows, about its last mean.
#[derive(Clone)]
pub struct ComponentSums {
    /// The sum of the memberships. `weight` is the same, downweighted under Student's t.
    pub count: f64,
    pub weight: f64,
    pub residuals: Matrix,
    /// The residuals' products: the diagonal as one row, or else at least the lower triangle.
    pub products: Matrix,
    /// The sum of the variances of the rows' unknown offsets.
    pub offset_variance_sum: f64,
}

impl ComponentSums {
    pub fn new(data: &Data) -> Self {
        let product_row_count =
            if matches!(data.form, Form::Dense { .. }) { data.column_count() } else { 1 };
        Self {
            count: 0.0,
            weight: 0.0,
            residuals: Matrix::zeros(1, data.column_count()),
            products: Matrix::zeros(product_row_count, data.column_count()),
            offset_variance_sum: 0.0,
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.count += other.count;
        self.weight += other.weight;
        self.residuals.add_scaled(&other.residuals, 1.0);
        self.products.add_scaled(&other.products, 1.0);
        self.offset_variance_sum += other.offset_variance_sum;
    }
}
