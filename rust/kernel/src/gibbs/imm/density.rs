//! Normal densities with a separate variance for each value. All omit the factor 1 / √(2π).

use crate::lanes::{Lanes, Product};

/// Variances are clamped to these bounds, so that a product of [`CHUNK_LENGTH`] cannot overflow.
pub const MIN_VARIANCE: f64 = 1e-6;
const MAX_VARIANCE: f64 = 1e9;
pub const CHUNK_LENGTH: usize = 24;

#[inline(always)]
pub fn clamp_variance(variance: f64) -> f64 {
    variance.clamp(MIN_VARIANCE, MAX_VARIANCE)
}

/// The joint density of many values, in each lane. It sums their fractions over a common
/// denominator, which is the product of variances that is needed anyway, and so seldom divides.
#[derive(Clone, Copy)]
pub struct Density {
    numerator: Lanes,
    denominator: Lanes,
    quadratic_form: Lanes,
    variances: Product,
}

impl Density {
    pub const EMPTY: Self = Self {
        numerator: Lanes::ZERO,
        denominator: Lanes::ONE,
        quadratic_form: Lanes::ZERO,
        variances: Product::ONE,
    };

    #[inline(always)]
    pub fn add_term(&mut self, squared_deviation: Lanes, variance: Lanes) {
        self.numerator = self.numerator * variance + squared_deviation * self.denominator;
        self.denominator = self.denominator * variance;
    }

    /// Adds the lanes in which `deviation` is not missing.
    #[inline(always)]
    pub fn add_observed(&mut self, deviation: Lanes, variance: Lanes) {
        self.add_term(
            deviation.squared().nan_to_zero(),
            variance.fill_where_missing(deviation, 1.0),
        );
    }

    /// Folds the pending fraction into the totals. It must follow every [`CHUNK_LENGTH`] values,
    /// and the last.
    #[inline(always)]
    pub fn flush(mut self) -> Self {
        self.variances.multiply(self.denominator);
        let quadratic_form = self.quadratic_form + self.numerator / self.denominator;
        Self { quadratic_form, variances: self.variances, ..Self::EMPTY }
    }

    /// Returns the sum of the squared deviations over their variances, and the sum of the log
    /// variances.
    #[inline(always)]
    pub fn sums(self) -> (Lanes, Lanes) {
        (self.quadratic_form, self.variances.ln())
    }

    #[inline(always)]
    pub fn ln(self) -> Lanes {
        -0.5 * (self.quadratic_form + self.variances.ln())
    }
}

/// The posterior of mu in eight columns: N(weighted_sum / precision, 1 / precision).
#[derive(Clone, Copy)]
pub struct MeanPosterior {
    pub precision: Lanes,
    pub weighted_sum: Lanes,
}

impl MeanPosterior {
    pub const PRIOR: Self = Self { precision: Lanes::ONE, weighted_sum: Lanes::ZERO };

    /// Returns the posterior after observing the means `y`, whose precisions 1 / u are `weights`.
    /// Negative weights remove an observation.
    #[inline(always)]
    pub fn with_observation(self, y: Lanes, weights: Lanes) -> Self {
        Self {
            precision: (self.precision + weights.fill_where_missing(y, 0.0)).clamp_min(1.0),
            weighted_sum: self.weighted_sum + (y * weights).nan_to_zero(),
        }
    }

    #[inline(always)]
    pub fn mean_and_variance(self) -> [Lanes; 2] {
        let variance = 1.0 / self.precision;
        [self.weighted_sum * variance, variance]
    }
}

/// A cluster with mu integrated out.
#[derive(Clone)]
pub struct CollapsedCluster {
    /// The within-cluster variance, floor + s.
    pub within_variance: f64,
    pub mean_posteriors: Vec<MeanPosterior>,
    quadratic_form: Lanes,
    variances: Product,
}

impl CollapsedCluster {
    pub fn new(vector_count: usize, within_variance: f64) -> Self {
        let mean_posteriors = vec![MeanPosterior::PRIOR; vector_count];
        Self {
            within_variance,
            mean_posteriors,
            quadratic_form: Lanes::ZERO,
            variances: Product::ONE,
        }
    }

    /// Adds a row of `means`, for which `noise` is psi / R.
    #[inline(always)]
    pub fn add_row(&mut self, means: &[Lanes], noise: &[Lanes]) {
        let (mut quadratic_form, mut variances) = (self.quadratic_form, self.variances);
        for ((posterior, &y), &noise) in self.mean_posteriors.iter_mut().zip(means).zip(noise) {
            let variance = (noise + self.within_variance).fill_where_missing(y, 1.0);
            let weights = 1.0 / variance;
            *posterior = posterior.with_observation(y, weights);
            quadratic_form = quadratic_form + (y * y * weights).nan_to_zero();
            variances.multiply(variance);
        }
        (self.quadratic_form, self.variances) = (quadratic_form, variances);
    }

    #[inline(always)]
    pub fn log_marginal(&self) -> f64 {
        let (mut quadratic_form, mut variances) = (self.quadratic_form, self.variances);
        for posterior in &self.mean_posteriors {
            quadratic_form =
                quadratic_form - posterior.weighted_sum.squared() / posterior.precision;
            variances.multiply(posterior.precision);
        }
        -0.5 * (quadratic_form + variances.ln()).sum()
    }
}
