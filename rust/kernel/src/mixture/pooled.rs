//! The E-step of the EEE model, in time linear in the columns.
//!
//! With the shared precision `P`, the term `x'Px` cancels from a row's memberships, and its sum over
//! the rows is `tr(P X'X)`. Each row's memberships sum to 1. With a component's mean `m`, count `n`
//! and residual sum `s`, the products of the residuals therefore total
//! `X'X - Σ (n m m' + s m' + m s')`.

use super::Parameters;
use super::covariance::{inner_product, sum_logs};
use super::data::{BLOCK_ROWS, Data, OutlierModel};
use super::expectation::{Expectation, normalise_scores, sum_over_parts};
use super::matrix::{Matrix, Product, multiply};
use super::sums::ComponentSums;
use crate::error::{CancelToken, Error, Result};
use crate::simd::{ARCH, dot};
use pulp::Simd;
use std::ops::Range;

/// The subtraction multiplies the rounding error by a column's total variance over its conditional
/// variance within a component. Above this ratio, the products are summed per component.
const MAX_VARIANCE_RATIO: f64 = 1e3;

/// Returns whether the identity holds for `data`, and is accurate under the tied `parameters`.
pub(super) fn can_pool_products(data: &Data, parameters: &Parameters) -> bool {
    let mut variances = data.variances.iter().zip(&parameters.covariances[0].variances);
    !data.has_missing
        && matches!(data.outliers, OutlierModel::None)
        && variances.all(|(&total, &within)| total < MAX_VARIANCE_RATIO * within)
}

/// Each component's log weight plus log density, without the terms that all components share.
struct Discriminants {
    slopes: Matrix,
    intercepts: Vec<f64>,
}

/// Returns the expectation under the tied `parameters`, for which [`can_pool_products`] must hold.
pub(super) fn run_pooled_e_step(
    data: &Data,
    parameters: &Parameters,
    cancel: &CancelToken,
) -> Result<Expectation> {
    let (Parameters { means, weights, covariances, .. }, column_count) =
        (parameters, data.column_count());
    let precision = covariances[0].compute_precision(cancel).map_err(|_| Error::Cancelled)?;
    let slopes = Matrix::from_fn(means.len(), column_count, |c, j| means[c][j])
        .multiply(&precision, cancel)
        .map_err(|_| Error::Cancelled)?;
    let compute_intercept =
        |c: usize| weights[c].ln() - 0.5 * dot(&slopes.row(c)[..column_count], &means[c]);
    let intercepts = (0..means.len()).map(compute_intercept).collect();
    let discriminants = Discriminants { slopes, intercepts };
    let mut out = sum_over_parts(data, |part| run_part(data, &discriminants, part, cancel))?;
    out.log_likelihood += data.constants.iter().sum::<f64>()
        - 0.5 * inner_product(&precision, get_total_products(data, cancel)?)
        - 0.5 * data.row_count() as f64 * sum_logs(&covariances[0].variances);
    for (sums, mean) in out.sums.iter_mut().zip(means) {
        sums.weight = sums.count;
        let count = sums.count;
        sums.residuals.row_mut(0).iter_mut().zip(mean).for_each(|(sum, mean)| *sum -= count * mean);
    }
    set_pooled_products(data, means, &mut out.sums, cancel)?;
    Ok(Expectation { is_pooled: true, ..out })
}

/// Returns the counts, the sums about the origin, and the part of the log-likelihood that is due to
/// `discriminants`.
#[pulp::with_simd(run_part = *ARCH)]
#[inline(always)]
fn run_part_with<'a, S: Simd>(
    simd: S,
    data: &'a Data,
    discriminants: &'a Discriminants,
    part: Range<usize>,
    cancel: &'a CancelToken,
) -> Result<Expectation> {
    let k = discriminants.intercepts.len();
    let mut out = Expectation::new(data, k);
    let (mut scores, mut memberships) =
        (Matrix::zeros(k, BLOCK_ROWS), Matrix::zeros(BLOCK_ROWS, k));
    let mut block_sums = Matrix::zeros(data.column_count(), k);
    let mut totals = block_sums.clone();
    for first in part.clone().step_by(BLOCK_ROWS) {
        cancel.check()?;
        let (block, row_count) =
            (&data.blocks[first / BLOCK_ROWS], BLOCK_ROWS.min(part.end - first));
        multiply(simd, &mut scores, &discriminants.slopes, block, Product::General);
        let scores = &mut scores.values_mut().as_chunks_mut::<BLOCK_ROWS>().0[..k];
        for (scores, intercept) in scores.iter_mut().zip(&discriminants.intercepts) {
            scores.iter_mut().for_each(|score| *score += intercept);
        }
        let (max_score_sum, log_certainty) = normalise_scores(scores, row_count);
        out.log_likelihood += max_score_sum - log_certainty;
        out.log_certainty += log_certainty;
        for t in 0..row_count {
            let entries = memberships.row_mut(t).iter_mut().zip(&mut out.sums);
            for ((membership, sums), scores) in entries.zip(&*scores) {
                *membership = scores[t];
                sums.count += scores[t];
            }
        }
        // The last block is padded with zeros, so stale memberships add nothing.
        multiply(simd, &mut block_sums, block, &memberships, Product::General);
        totals.add_scaled(&block_sums, 1.0);
    }
    for (c, sums) in out.sums.iter_mut().enumerate() {
        for j in 0..data.column_count() {
            sums.residuals.row_mut(0)[j] = totals.row(j)[c];
        }
    }
    Ok(out)
}

/// Stores the total of all components' products in `sums[0]`; the others remain zero.
fn set_pooled_products(
    data: &Data,
    means: &[Vec<f64>],
    sums: &mut [ComponentSums],
    cancel: &CancelToken,
) -> Result<()> {
    let mut pooled = get_total_products(data, cancel)?.clone();
    for (mean, sums) in means.iter().zip(&*sums) {
        let residuals = sums.residuals.row(0);
        for i in 0..data.column_count() {
            let row_sum = sums.count * mean[i] + residuals[i];
            for (j, entry) in pooled.row_mut(i)[..=i].iter_mut().enumerate() {
                *entry -= row_sum * mean[j] + mean[i] * residuals[j];
            }
        }
    }
    sums[0].products = pooled;
    Ok(())
}

fn get_total_products<'a>(data: &'a Data, cancel: &CancelToken) -> Result<&'a Matrix> {
    if let Some(total) = data.total_products.get() {
        return Ok(total);
    }
    let mut total = Matrix::zeros(data.column_count(), data.column_count());
    for block in &data.blocks {
        let products = block.multiply(&block.transpose(), cancel).map_err(|_| Error::Cancelled)?;
        total.add_scaled(&products, 1.0);
    }
    Ok(data.total_products.get_or_init(|| total))
}
