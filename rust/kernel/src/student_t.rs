//! The E-step of a mixture of spherical Student's t components and a background, in single
//! precision.

use crate::error::{Result, require};
use crate::simd::run_vectorized;
use std::f32::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

/// The number of rows whose values for all components stay in the cache.
const BLOCK_ROWS: usize = 256;
/// A lower limit on the log of a relative density, so that memberships are positive and normal.
const MIN_LOG_RATIO: f32 = -60.0;

/// Arrays of components x rows, with the background as the last component.
pub struct Expectation {
    pub log_densities: Vec<f32>,
    pub memberships: Vec<f32>,
    /// Each row's expected precision, given that it is not background.
    pub precisions: Vec<f32>,
    pub log_likelihood: f64,
}

/// The log density of a row in component c is `offsets[c] - power ln(freedom + distance)`, where
/// `distances` has the squared Mahalanobis distances as components x rows.
pub fn compute_expectation(
    distances: &[f32],
    offsets: &[f32],
    background: &[f32],
    freedom: f32,
    power: f32,
) -> Result<Expectation> {
    let (k, row_count) = (offsets.len(), background.len());
    require(
        k > 0 && distances.len() == k * row_count,
        "distances must have one row for each offset, and one column for each background value",
    )?;
    let mut out = Expectation {
        log_densities: vec![0.0; (k + 1) * row_count],
        memberships: vec![0.0; (k + 1) * row_count],
        precisions: vec![0.0; row_count],
        log_likelihood: 0.0,
    };
    out.log_densities[k * row_count..].copy_from_slice(background);
    run_vectorized(
        #[inline(always)]
        || {
            for start in (0..row_count).step_by(BLOCK_ROWS) {
                let length = BLOCK_ROWS.min(row_count - start);
                let get_range = |c: usize| c * row_count + start..c * row_count + start + length;
                let mut maxima = [0.0; BLOCK_ROWS];
                maxima[..length].copy_from_slice(&background[get_range(0)]);
                for (c, offset) in offsets.iter().enumerate() {
                    let logs = out.log_densities[get_range(c)].iter_mut().zip(&mut maxima);
                    for ((log, maximum), distance) in logs.zip(&distances[get_range(c)]) {
                        *log = offset - power * compute_log(freedom + distance);
                        *maximum = if *log > *maximum { *log } else { *maximum };
                    }
                }
                for c in 0..=k {
                    let logs = out.log_densities[get_range(c)].iter().zip(&maxima);
                    for (ratio, (log, maximum)) in
                        out.memberships[get_range(c)].iter_mut().zip(logs)
                    {
                        *ratio = compute_exp_of_negative(log - maximum);
                    }
                }
                let (mut totals, mut scatters) = ([0f32; BLOCK_ROWS], [0f32; BLOCK_ROWS]);
                for c in 0..k {
                    let terms = out.memberships[get_range(c)].iter().zip(&distances[get_range(c)]);
                    for ((total, scatter), (ratio, distance)) in
                        totals.iter_mut().zip(&mut scatters).zip(terms)
                    {
                        *total += ratio;
                        *scatter += ratio * (freedom + distance);
                    }
                }
                for (i, background_ratio) in out.memberships[get_range(k)].iter().enumerate() {
                    out.precisions[start + i] = 2.0 * power * totals[i] / scatters[i];
                    totals[i] += background_ratio;
                    out.log_likelihood += f64::from(maxima[i] + compute_log(totals[i]));
                }
                for c in 0..=k {
                    for (ratio, total) in out.memberships[get_range(c)].iter_mut().zip(&totals) {
                        *ratio /= total;
                    }
                }
            }
        },
    );
    Ok(out)
}

/// Returns the logarithm of a positive, normal `x`, in a form that vectorises: ln m is
/// 2 atanh((m - 1) / (m + 1)), where the mantissa m is within a factor √2 of 1.
#[inline(always)]
fn compute_log(x: f32) -> f32 {
    const LOW: i32 = FRAC_1_SQRT_2.to_bits() as i32;
    let bits = (x.to_bits() as i32).wrapping_sub(LOW);
    let mantissa = f32::from_bits(((bits & ((1 << 23) - 1)) + LOW) as u32);
    let s = (mantissa - 1.0) / (mantissa + 1.0);
    let z = s * s;
    (bits >> 23) as f32 * LN_2 + s * (2.0 + z * (2.0 / 3.0 + z * (2.0 / 5.0 + z * (2.0 / 7.0))))
}

/// Returns `exp(x)` for `x <= 0`, with `x` raised to [`MIN_LOG_RATIO`], in a form that vectorises.
#[inline(always)]
fn compute_exp_of_negative(x: f32) -> f32 {
    /// Adding this rounds to an integer, which then occupies the lowest bits.
    const SHIFT: f32 = (3 << 22) as f32;
    let x = if x < MIN_LOG_RATIO { MIN_LOG_RATIO } else { x };
    let shifted = x * LOG2_E + SHIFT;
    let r = x - (shifted - SHIFT) * LN_2;
    // The Padé approximant of order 3, which is exact to 1e-8 for |r| <= ln 2 / 2.
    let (even, odd) = (120.0 + 12.0 * r * r, r * (60.0 + r * r));
    (even + odd) / (even - odd) * f32::from_bits(shifted.to_bits().wrapping_add(127) << 23)
}
