//! The tail probabilities of an F test with integer degrees of freedom, for eight rows at once.

use crate::lanes::Lanes;
use crate::tail_probabilities::Beta;
use std::f64::consts::PI;

const NODE_COUNT: usize = 32;
/// Beyond this, `NODE_COUNT` terms are too few, and the continued fraction is evaluated instead.
const MAX_SERIES_ERROR_DF: u32 = 32;
/// Smaller coefficients are within the error of the continued fraction at the nodes.
const MIN_COEFFICIENT: f64 = 1e-12;

/// The p-value is I_x(a, b) at the ratio x of the residual sums of squares, where a and b are half
/// of the error's and the model's degrees of freedom. I_x(a, b) / x^a is analytic in sqrt(1 - x),
/// so a short Chebyshev series gives even the smallest p-values to about 10 digits.
pub struct FTest {
    distribution: Beta,
    error_df: u32,
    /// Empty above `MAX_SERIES_ERROR_DF`.
    coefficients: Vec<f64>,
}

impl FTest {
    pub fn new(model_df: u32, error_df: u32) -> Self {
        let shape = f64::from(error_df) / 2.0;
        let (distribution, mut coefficients) =
            (Beta::new(shape, f64::from(model_df) / 2.0), Vec::new());
        if error_df <= MAX_SERIES_ERROR_DF {
            coefficients.resize(NODE_COUNT, 0.0);
            for index in 0..NODE_COUNT {
                let node = libm::cos(PI * (index as f64 + 0.5) / NODE_COUNT as f64);
                let ratio = (1.0 - node) * (3.0 + node) / 4.0;
                let value = distribution.cdf(ratio) / libm::pow(ratio, shape);
                let (mut current, mut next) = (1.0, node);
                for coefficient in &mut coefficients {
                    *coefficient += 2.0 / NODE_COUNT as f64 * value * current;
                    (current, next) = (next, 2.0 * node * next - current);
                }
            }
            while coefficients.pop_if(|last| last.abs() < MIN_COEFFICIENT).is_some() {}
        }
        Self { distribution, error_df, coefficients }
    }

    /// Returns the p-values at `ratios`, which are from 0 to 1, or NaN.
    #[inline(always)]
    pub fn compute_p_values(&self, ratios: Lanes) -> Lanes {
        let Some((first, others)) = self.coefficients.split_first() else {
            return self.distribution.cdf_lanes(ratios);
        };
        // Clenshaw's recurrence.
        let doubled = (4.0 * (1.0 - ratios).map(f64::sqrt) - 2.0).force_vector();
        let (mut current, mut previous) = (Lanes::ZERO, Lanes::ZERO);
        for &coefficient in others.iter().rev() {
            (current, previous) = ((coefficient - previous) + doubled * current, current);
        }
        let mut p = ((0.5 * first - previous) + 0.5 * doubled * current).force_vector();
        let (mut base, mut exponent) = (ratios.map(f64::sqrt), self.error_df);
        while exponent > 0 {
            if exponent % 2 == 1 {
                p = (p * base).force_vector();
            }
            (base, exponent) = (base.squared(), exponent / 2);
        }
        p.zip(ratios, |p, ratio| if (ratio >= 1.0) | (p > 1.0) { 1.0 } else { p })
    }
}
