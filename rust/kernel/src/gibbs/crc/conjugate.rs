//! The normal-inverse-gamma model of a cluster's columns.
//!
//! A column with n values, their sum S and their sum of squares Q has kn = shrinkage + n,
//! an = shape + n / 2, the mean m = S / kn and the scale bn = 1 + (Q - S m) / 2.

use crate::lanes::{Lanes, Product};
use crate::random::RandomStream;
use crate::simd::run_vectorized;
use std::f64::consts::{PI, TAU};

/// The sufficient statistics of eight columns, over their observed values.
#[derive(Clone, Copy, Default)]
pub struct ColumnSums {
    pub count: Lanes,
    pub sum: Lanes,
    pub squares: Lanes,
}

impl ColumnSums {
    /// Returns the sums with `values` added or, at a `weight` of -1, removed.
    #[inline(always)]
    pub fn with_values(self, values: Lanes, weight: f64) -> Self {
        let weighted = (values.nan_to_zero() * weight).force_vector();
        Self {
            count: self.count + (Lanes::ONE * weight).fill_where_missing(values, 0.0),
            sum: self.sum + weighted,
            squares: self.squares + weighted * values.nan_to_zero(),
        }
    }

    #[inline(always)]
    pub fn combine(self, other: Self) -> Self {
        Self {
            count: self.count + other.count,
            sum: self.sum + other.sum,
            squares: self.squares + other.squares,
        }
    }

    /// Returns m and bn, given `inverse_kn`.
    #[inline(always)]
    pub fn mean_and_scale(self, inverse_kn: Lanes) -> (Lanes, Lanes) {
        let mean = self.sum * inverse_kn;
        (mean, (1.0 + 0.5 * (self.squares - self.sum * mean)).clamp_min(1.0))
    }
}

#[inline(always)]
pub fn add_row(sums: &mut [ColumnSums], row: &[Lanes], weight: f64) {
    for (sums, &values) in sums.iter_mut().zip(row) {
        *sums = sums.with_values(values, weight);
    }
}

/// The terms that depend only on n.
#[derive(Clone, Copy)]
pub struct SizeTerms {
    /// The reciprocal of kn.
    pub inverse_kn: f64,
    /// The posterior shape an.
    pub posterior_shape: f64,
    /// The predictive density is proportional to (1 + precision_factor (x - m)^2 / bn)^-(an + 1/2).
    pub precision_factor: f64,
    /// The ratio (kn + 1) / (kn - 1), which removing a value applies to its term of bn.
    pub removal_factor: f64,
    /// The log of the predictive's normalising constant, where precision_factor / bn is 1.
    pub log_gamma_ratio: f64,
    /// The log of the predictive's normalising constant, where bn is 1.
    pub log_constant: f64,
    /// The log marginal likelihood where bn is 1.
    log_marginal: f64,
}

pub struct Prior {
    shrinkage: f64,
    shape: f64,
    pub terms: Vec<SizeTerms>,
}

impl Prior {
    pub fn new(shrinkage: f64, shape: f64, row_count: usize) -> Self {
        let terms = (0..=row_count).map(|n| {
            let (n, lgamma) = (n as f64, libm::lgamma);
            let (kn, an) = (shrinkage + n, shape + 0.5 * n);
            let precision_factor = kn / (2.0 * (kn + 1.0));
            let log_gamma_ratio = lgamma(an + 0.5) - lgamma(an) - 0.5 * PI.ln();
            SizeTerms {
                inverse_kn: 1.0 / kn,
                posterior_shape: an,
                precision_factor,
                removal_factor: (kn + 1.0) / (kn - 1.0),
                log_gamma_ratio,
                log_constant: log_gamma_ratio + 0.5 * precision_factor.ln(),
                log_marginal: lgamma(an) - lgamma(shape)
                    + 0.5 * ((shrinkage / kn).ln() - n * TAU.ln()),
            }
        });
        Self { shrinkage, shape, terms: terms.collect() }
    }

    pub fn log_prior_predictive(&self, x: f64) -> f64 {
        let SizeTerms { log_constant, posterior_shape, precision_factor, .. } = self.terms[0];
        log_constant - (posterior_shape + 0.5) * (precision_factor * x * x).ln_1p()
    }

    /// Returns m, bn and an of columns whose counts may differ.
    #[inline(always)]
    pub fn compute_posterior(&self, sums: ColumnSums) -> (Lanes, Lanes, Lanes) {
        let (mean, scale) = sums.mean_and_scale(1.0 / (sums.count + self.shrinkage));
        (mean, scale, self.shape + 0.5 * sums.count)
    }

    /// Returns the log marginal likelihood of the cluster whose `vector_count` sums `get_sums`
    /// returns by index.
    #[inline(always)]
    pub fn log_marginal(&self, vector_count: usize, get_sums: impl Fn(usize) -> ColumnSums) -> f64 {
        run_vectorized(
            #[inline(always)]
            || {
                let mut total = Lanes::ZERO;
                for index in 0..vector_count {
                    let sums = get_sums(index);
                    let (_, scale, posterior_shape) = self.compute_posterior(sums);
                    let constants = sums.count.map(|n| self.terms[n as u32 as usize].log_marginal);
                    total = total + (constants - posterior_shape * scale.ln());
                }
                total.sum()
            },
        )
    }

    /// Returns the log predictive density of `row`, given a complete cluster's `sums` without its
    /// `member`.
    #[inline(always)]
    pub fn log_leave_one_out_predictive(
        &self,
        sums: &[ColumnSums],
        member: &[Lanes],
        row: &[Lanes],
    ) -> f64 {
        let terms = self.terms[sums[0].count.0[0] as usize - 1];
        let (mut prior_scales, mut updated_scales, mut observed_count) =
            (Product::ONE, Product::ONE, Lanes::ZERO);
        for ((sums, &member), &values) in sums.iter().zip(member).zip(row) {
            let (mean, scale) =
                sums.with_values(member, -1.0).mean_and_scale(Lanes::ONE * terms.inverse_kn);
            let updated_scale = scale + terms.precision_factor * (values - mean).squared();
            prior_scales.multiply(scale.fill_where_missing(values, 1.0));
            updated_scales.multiply(updated_scale.fill_where_missing(values, 1.0));
            observed_count = observed_count + Lanes::ONE.fill_where_missing(values, 0.0);
        }
        (observed_count * terms.log_constant + terms.posterior_shape * prior_scales.ln()
            - (terms.posterior_shape + 0.5) * updated_scales.ln())
        .sum()
    }

    /// Draws from the predictive distribution of the column in `lane`.
    pub fn draw_predictive(&self, sums: &ColumnSums, lane: usize, rng: &mut RandomStream) -> f64 {
        let terms = self.terms[sums.count.0[lane] as usize];
        let mean = sums.sum.0[lane] * terms.inverse_kn;
        let scale = (1.0 + 0.5 * (sums.squares.0[lane] - sums.sum.0[lane] * mean)).max(1.0);
        let variance =
            scale / (2.0 * terms.precision_factor * rng.draw_gamma(terms.posterior_shape));
        // An empty cluster's predictive can be a Cauchy, whose extreme draws would dominate the
        // sums.
        (mean + variance.sqrt() * rng.draw_normal()).clamp(-1e7, 1e7)
    }
}
