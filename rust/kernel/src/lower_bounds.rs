//! Lower bounds on squared Euclidean distances, from products in single precision.
//!
//! Searches filter candidates in f32, at twice the speed, and decide in f64, so their result is the
//! f64 one.
//!
//! A query `a` is stored as `[a, 1]` and a target `b` as `[-2b, |b|^2]`; their product plus `|a|^2`
//! is the squared distance. The error of a sum of `m` rounded products is at most `(m + 2) u` times
//! the sum of their magnitudes (u = 2^-24), which here is below `|a|^2 + 2|b|^2`. Both squared
//! norms are reduced by the fraction `relative_error = 2 (m + 24) u`, which covers that error and
//! the callers' few further roundings.
//!
//! With missing values a query is `[a, observed]` and a target `[-2b, b^2]`, element by element.

use crate::Rows;
use crate::simd::{nan_to_zero, run_vectorized, sum_pairs};

/// An absolute tolerance that covers underflow in single precision.
const UNDERFLOW_TOLERANCE: f32 = 1e-30;

/// Encodes rows in single precision, under a shift and a scale that leave no magnitude above 1.
pub struct BoundEncoder {
    origin: Vec<f64>,
    scale: f64,
    has_missing: bool,
    relative_error: f64,
}

impl BoundEncoder {
    pub fn new(rows: Rows) -> Self {
        let origin = rows.estimate_medians();
        let mut max_deviation = vec![0f64; rows.column_count()];
        run_vectorized(
            #[inline(always)]
            || {
                for row in rows.iter() {
                    for ((max_deviation, v), origin) in
                        max_deviation.iter_mut().zip(row).zip(&origin)
                    {
                        *max_deviation = max_deviation.max((v - origin).abs());
                    }
                }
            },
        );
        let scale = max_deviation.into_iter().fold(1e-150, f64::max).recip();
        let mut encoder =
            Self { origin, scale, has_missing: rows.has_missing(), relative_error: 0.0 };
        encoder.relative_error = (encoder.depth() + 24) as f64 * f64::from(f32::EPSILON);
        encoder
    }

    /// Returns the length of an encoded query or target.
    pub fn depth(&self) -> usize {
        if self.has_missing { 2 * self.origin.len() } else { self.origin.len() + 1 }
    }

    /// Returns the factor that converts a squared distance from the data's units to encoded units.
    pub fn squared_scale(&self) -> f64 {
        self.scale * self.scale
    }

    /// Encodes `row` as a query in `out`, and returns the term to add to its products to get lower
    /// bounds. `extra` is added to the squared distance, as in [`Self::encode_target`].
    #[inline(always)]
    pub fn encode_query(&self, row: &[f64], extra: f64, out: &mut [f32]) -> f32 {
        let (coordinates, remainder) = out.split_at_mut(row.len());
        for ((out, v), origin) in coordinates.iter_mut().zip(row).zip(&self.origin) {
            *out = nan_to_zero((v - origin) * self.scale) as f32;
        }
        for (out, v) in remainder.iter_mut().zip(row) {
            *out = if v.is_nan() { 0.0 } else { 1.0 };
        }
        self.bound_squared_norm(row, extra) - UNDERFLOW_TOLERANCE
    }

    /// Encodes `row`, which has no missing value, as a target in `out`. Returns its squared norm.
    #[inline(always)]
    pub fn encode_target(&self, row: &[f64], extra: f64, out: &mut [f32]) -> f32 {
        let (coordinates, remainder) = out.split_at_mut(row.len());
        let iter_shifted =
            || row.iter().zip(&self.origin).map(|(v, origin)| (v - origin) * self.scale);
        coordinates.iter_mut().zip(iter_shifted()).for_each(|(out, v)| *out = (-2.0 * v) as f32);
        let squared_norm = self.bound_squared_norm(row, extra);
        if self.has_missing {
            let discount = 1.0 - self.relative_error;
            remainder
                .iter_mut()
                .zip(iter_shifted())
                .for_each(|(out, v)| *out = (discount * v * v) as f32);
        } else {
            remainder[0] = squared_norm;
        }
        squared_norm
    }

    /// Returns the maximum excess of a squared distance over its lower bound, given both squared
    /// norms.
    #[inline(always)]
    pub fn bound_error(&self, query_squared_norm: f32, target_squared_norm: f32) -> f32 {
        (2.5 * self.relative_error / (1.0 - self.relative_error)) as f32
            * (query_squared_norm + target_squared_norm)
            + 4.0 * UNDERFLOW_TOLERANCE
    }

    #[inline(always)]
    fn bound_squared_norm(&self, row: &[f64], extra: f64) -> f32 {
        let squares =
            sum_pairs(row, &self.origin, |v, origin| nan_to_zero((v - origin) * (v - origin)));
        ((1.0 - self.relative_error) * (squares + extra) * self.squared_scale()) as f32
    }
}
