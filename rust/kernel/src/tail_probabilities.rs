//! Tail probabilities, computed directly so that the smallest keep their relative precision.

use crate::error::{Result, require};
use crate::lanes::Lanes;
use rayon::prelude::*;

/// The distribution function of Beta(a, b), prepared for many evaluations. The upper tail of F(d1,
/// d2) at f is that of Beta(d2 / 2, d1 / 2) at d2 / (d2 + d1 f).
pub struct Beta {
    shapes: [f64; 2],
    log_beta: f64,
    /// The coefficients of the continued fraction (DLMF 8.17.23), for the lower and the upper tail.
    terms: [Vec<[f64; 2]>; 2],
}

impl Beta {
    pub fn new(a: f64, b: f64) -> Self {
        let compute_terms = |a: f64, b: f64| {
            let compute_pair = |m: f64| {
                let odd = -(a + m) * (a + b + m) / ((a + 2.0 * m) * (a + 2.0 * m + 1.0));
                [odd, (m + 1.0) * (b - m - 1.0) / ((a + 2.0 * m + 1.0) * (a + 2.0 * m + 2.0))]
            };
            (0..100 + 10 * (a + b).sqrt() as u32).map(|m| compute_pair(f64::from(m))).collect()
        };
        let log_beta = libm::lgamma(a) + libm::lgamma(b) - libm::lgamma(a + b);
        Self { shapes: [a, b], log_beta, terms: [compute_terms(a, b), compute_terms(b, a)] }
    }

    pub fn cdf(&self, x: f64) -> f64 {
        if x <= 0.0 || x >= 1.0 {
            return x.clamp(0.0, 1.0);
        }
        let [a, b] = self.shapes;
        let weight = (a * x.ln() + b * (1.0 - x).ln() - self.log_beta).exp();
        if x * (a + b + 2.0) < a + 1.0 {
            weight * evaluate_continued_fraction(&self.terms[0], x) / a
        } else {
            1.0 - weight * evaluate_continued_fraction(&self.terms[1], 1.0 - x) / b
        }
    }

    /// Returns [`Self::cdf`] of each lane. The result of a lane does not depend on the others.
    #[inline(always)]
    pub fn cdf_lanes(&self, x: Lanes) -> Lanes {
        /// Beyond this, `exp_of_negative` saturates.
        const MIN_LOG_WEIGHT: f64 = -690.0;
        let [a, b] = self.shapes;
        let is_interior = |v: f64| (f64::MIN_POSITIVE..1.0).contains(&v);
        let interior = x.map(|v| if is_interior(v) { v } else { 0.5 }).force_vector();
        let select_by_tail = |lower: Lanes, upper: Lanes| {
            let is_lower = |lane: usize| interior.0[lane] * (a + b + 2.0) < a + 1.0;
            Lanes::from_fn(|lane| if is_lower(lane) { lower.0[lane] } else { upper.0[lane] })
        };
        let log_weight =
            (a * interior.ln() + b * (1.0 - interior).ln() - self.log_beta).force_vector();
        let (mut previous, mut current) = ([Lanes::ZERO, Lanes::ONE], [Lanes::ONE; 2]);
        let [mut numerator, mut denominator] = [Lanes::MISSING; 2];
        for (lower, upper) in self.terms[0].iter().zip(&self.terms[1]) {
            let odd =
                select_by_tail(interior * lower[0], (1.0 - interior) * upper[0]).force_vector();
            let even =
                select_by_tail(interior * lower[1], (1.0 - interior) * upper[1]).force_vector();
            previous = [current[0] + odd * previous[0], current[1] + odd * previous[1]];
            current = [previous[0] + even * current[0], previous[1] + even * current[1]];
            let (new, old) = (current[0] * previous[1], previous[0] * current[1]);
            let excess = ((new - old).map(f64::abs) - 1e-12 * new.map(f64::abs)).force_vector();
            // Each lane stores its first converged fraction. Near underflow it stays NaN.
            let is_new = |lane: usize| {
                denominator.0[lane].is_nan()
                    & (excess.0[lane] <= 0.0)
                    & (new.0[lane].abs() > 1e-200)
            };
            let select_new = |new: Lanes, old: Lanes| {
                Lanes::from_fn(|lane| if is_new(lane) { new.0[lane] } else { old.0[lane] })
            };
            (numerator, denominator) =
                (select_new(current[0], numerator), select_new(current[1], denominator));
            if !crate::simd::any(denominator.force_vector().0, f64::is_nan) {
                break;
            }
        }
        let tail = (log_weight.exp_of_negative() * numerator / denominator).force_vector();
        let cdf = select_by_tail(tail * a.recip(), 1.0 - tail * b.recip()).force_vector();
        Lanes::from_fn(|lane| {
            let is_accurate = is_interior(x.0[lane])
                && log_weight.0[lane] > MIN_LOG_WEIGHT
                && !cdf.0[lane].is_nan();
            if is_accurate { cdf.0[lane] } else { self.cdf(x.0[lane]) }
        })
    }
}

/// Evaluates 1 / (1 + d1 x / (1 + d2 x / ...)) by the recurrences of its numerators and
/// denominators.
fn evaluate_continued_fraction(terms: &[[f64; 2]], x: f64) -> f64 {
    let (mut previous, mut current) = ([0.0, 1.0], [1.0, 1.0]);
    for &[odd, even] in terms {
        previous = [0, 1].map(|index| current[index] + odd * x * previous[index]);
        current = [0, 1].map(|index| previous[index] + even * x * current[index]);
        let (new, old) = (current[0] * previous[1], previous[0] * current[1]);
        if (new - old).abs() <= 1e-12 * new.abs() {
            break;
        }
        if current[1].abs() < 1e-100 {
            (previous, current) = (previous.map(|v| v * 1e100), current.map(|v| v * 1e100));
        }
    }
    current[0] / current[1]
}

/// Returns, for each of `cases` (an overlap and two set sizes), the probability that two random
/// sets of those sizes, out of `population_size` items, have at least that overlap.
pub fn compute_hypergeometric_tails(cases: &[[u32; 3]], population_size: u32) -> Result<Vec<f64>> {
    let is_valid = |&[x, a, b]: &[u32; 3]| x <= a.min(b) && a.max(b) <= population_size;
    require(
        cases.iter().all(is_valid),
        "an overlap must not exceed either set size, nor a set size the population size",
    )?;
    let log_factorials: Vec<f64> =
        (0..=population_size).map(|n| libm::lgamma(f64::from(n) + 1.0)).collect();
    let log_binomial = |n: u32, k: u32| {
        log_factorials[n as usize] - log_factorials[k as usize] - log_factorials[(n - k) as usize]
    };
    let compute_tail = |&[x, a, b]: &[u32; 3]| {
        let min_overlap = b.saturating_sub(population_size - a);
        if x <= min_overlap {
            return 1.0;
        }
        let pmf = |x| {
            (log_binomial(a, x) + log_binomial(population_size - a, b - x)
                - log_binomial(population_size, b))
            .exp()
        };
        let [first, second, population] = [a, b, population_size].map(f64::from);
        let pmf_ratio = |i: u32| {
            let i = f64::from(i);
            (first - i) * (second - i) / ((i + 1.0) * (population - first - second + i + 1.0))
        };
        // The terms are summed outward from the mode, where they decrease monotonically.
        if pmf_ratio(x - 1) < 1.0 {
            pmf(x) * sum_decreasing_series((x..a.min(b)).map(pmf_ratio))
        } else {
            1.0 - pmf(x - 1)
                * sum_decreasing_series((min_overlap..x - 1).rev().map(|i| 1.0 / pmf_ratio(i)))
        }
    };
    Ok(cases.par_iter().with_min_len(1024).map(|case| compute_tail(case).min(1.0)).collect())
}

/// Returns 1 + r1 + r1 r2 + ... for `ratios` below 1.
fn sum_decreasing_series(ratios: impl Iterator<Item = f64>) -> f64 {
    let terms = ratios.scan(1.0, |term, ratio| {
        *term *= ratio;
        (*term > 1e-18).then_some(*term)
    });
    1.0 + terms.sum::<f64>()
}
