//! The E-step. One pass over the rows gives the likelihood and the next M-step's sums.

use super::Parameters;
use super::data::{BLOCK_ROWS, Data, Form, OutlierModel};
use super::density::{BlockValues, ComponentDensity, Scratch, WeightedRow};
use super::matrix::Matrix;
use super::missing::{MissingTables, SolvedSystems};
use super::sums::ComponentSums;
use crate::error::{CancelToken, Error, Result};
use crate::simd::{ARCH, exp_of_negative};
use pulp::Simd;
use rayon::prelude::*;
use std::ops::Range;
use std::sync::Arc;

/// A membership below this changes no sum in its first ten digits, and is skipped.
const MIN_MEMBERSHIP: f64 = 1e-13;

#[derive(Clone)]
pub struct Expectation {
    pub sums: Vec<ComponentSums>,
    /// Present in the dense form with missing directions: see [`MissingTables::add_covariances`].
    pub missing_covariances: Option<Matrix>,
    /// The summed memberships of the noise component.
    pub noise: f64,
    pub log_likelihood: f64,
    /// The sum of the logarithms of each row's largest membership.
    pub log_certainty: f64,
    /// The memberships, row-major with the noise last; empty unless requested.
    pub memberships: Vec<f64>,
    /// Whether only the total of the components' products is valid: see [`super::pooled`].
    pub is_pooled: bool,
}

#[derive(Clone, Copy)]
pub enum Output<'a> {
    Sums,
    Memberships,
    /// The sums if each row belongs entirely to its label. `k` is the noise, and -1 excludes the
    /// row.
    SumsForLabels(&'a [i32]),
}

pub fn run_e_step(
    data: &Data,
    parameters: &Parameters,
    output: Output,
    cancel: &CancelToken,
) -> Result<Expectation> {
    let pairs = parameters.means.iter().zip(&parameters.covariances);
    let densities: Vec<ComponentDensity> =
        pairs.map(|(mean, covariance)| ComponentDensity::new(data, mean, covariance)).collect();
    let missing = match &data.form {
        Form::Dense { directions } if data.has_missing => Some(
            MissingTables::new(data, directions, parameters, cancel)
                .map_err(|_| Error::Cancelled)?,
        ),
        _ => None,
    };
    let e_step = EStep {
        data,
        missing,
        densities: &densities,
        log_weights: parameters.weights.iter().map(|weight| weight.ln()).collect(),
        output,
        cancel,
    };
    sum_over_parts(data, |part| run_part(&e_step, part))
}

/// Returns the sum of `process_part` over ranges of whole blocks of rows.
pub fn sum_over_parts(
    data: &Data,
    process_part: impl Fn(Range<usize>) -> Result<Expectation> + Sync,
) -> Result<Expectation> {
    /// The rows are split into at most this many parts, whatever the number of threads.
    const MAX_PARTS: usize = 24;
    let part_length =
        data.row_count().div_ceil(MAX_PARTS).max(12 * BLOCK_ROWS).next_multiple_of(BLOCK_ROWS);
    let parts: Vec<Expectation> = (0..data.row_count().div_ceil(part_length))
        .into_par_iter()
        .map(|n| process_part(n * part_length..data.row_count().min((n + 1) * part_length)))
        .collect::<Result<_>>()?;
    let join = |mut combined: Expectation, part: Expectation| {
        combined.sums.iter_mut().zip(&part.sums).for_each(|(combined, part)| combined.add(part));
        combined
            .missing_covariances
            .iter_mut()
            .zip(&part.missing_covariances)
            .for_each(|(combined, part)| combined.add_scaled(part, 1.0));
        combined.noise += part.noise;
        combined.log_likelihood += part.log_likelihood;
        combined.log_certainty += part.log_certainty;
        combined.memberships.extend(part.memberships);
        combined
    };
    Ok(parts.into_iter().reduce(join).expect("there are rows"))
}

impl Expectation {
    pub fn new(data: &Data, k: usize) -> Self {
        Self {
            sums: vec![ComponentSums::new(data); k],
            missing_covariances: None,
            noise: 0.0,
            log_likelihood: 0.0,
            log_certainty: 0.0,
            memberships: vec![],
            is_pooled: false,
        }
    }
}

struct EStep<'a> {
    data: &'a Data,
    densities: &'a [ComponentDensity<'a>],
    missing: Option<MissingTables<'a>>,
    /// The log weight of each component, with that of the noise last, if any.
    log_weights: Vec<f64>,
    output: Output<'a>,
    cancel: &'a CancelToken,
}

#[pulp::with_simd(run_part = *ARCH)]
#[inline(always)]
fn run_part_with<'a, S: Simd>(
    simd: S,
    e_step: &'a EStep<'a>,
    part: Range<usize>,
) -> Result<Expectation> {
    let (data, k) = (e_step.data, e_step.densities.len());
    let mut out = Expectation::new(data, k);
    out.missing_covariances = e_step.missing.as_ref().map(MissingTables::allocate_covariances);
    let (mut scratch, mut weighted_rows) =
        (Scratch::new(data), [WeightedRow::default(); BLOCK_ROWS]);
    // Indexed by component: the rows' memberships, and their weights under Student's t.
    let mut memberships: Vec<BlockValues> = vec![[0.0; BLOCK_ROWS]; e_step.log_weights.len()];
    let mut robust_weights: Vec<BlockValues> = vec![[1.0; BLOCK_ROWS]; k];
    let mut solved = e_step.missing.as_ref().map(MissingTables::allocate_systems::<S>);
    for first in part.clone().step_by(BLOCK_ROWS) {
        e_step.cancel.check()?;
        let rows = first..part.end.min(first + BLOCK_ROWS);
        if let Some((tables, solved)) = e_step.missing.as_ref().zip(solved.as_mut()) {
            tables.solve_block(simd, rows.clone(), solved);
        }
        let missing = e_step.missing.as_ref().zip(solved.as_ref());
        if let Output::SumsForLabels(labels) = e_step.output {
            for (component_memberships, c) in memberships.iter_mut().zip(0..) {
                component_memberships
                    .iter_mut()
                    .zip(&labels[rows.clone()])
                    .for_each(|(z, &label)| *z = f64::from(label == c));
            }
        } else {
            e_step.score_components(
                simd,
                rows.clone(),
                solved.as_ref(),
                &mut scratch,
                &mut memberships,
                &mut robust_weights,
            );
            let (max_score_sum, log_certainty) = normalise_scores(&mut memberships, rows.len());
            out.log_likelihood +=
                max_score_sum - log_certainty + data.constants[rows.clone()].iter().sum::<f64>();
            out.log_certainty += log_certainty;
        }
        if let Output::Memberships = e_step.output {
            out.memberships
                .extend((0..rows.len()).flat_map(|t| memberships.iter().map(move |z| z[t])));
            continue;
        }
        for (c, (density, sums)) in e_step.densities.iter().zip(&mut out.sums).enumerate() {
            let mut retained_count = 0;
            for ((row, &z), &weight) in rows.clone().zip(&memberships[c]).zip(&robust_weights[c]) {
                weighted_rows[retained_count] = (row, z, z * weight);
                retained_count += usize::from(z > MIN_MEMBERSHIP);
            }
            density.accumulate(
                simd,
                &weighted_rows[..retained_count],
                &mut scratch,
                sums,
                #[inline(always)]
                |row, residual| {
                    if let Some((tables, solved)) = missing {
                        tables.impute_residual(simd, solved, row, c, residual);
                    }
                },
            );
        }
        if let Some(((tables, solved), missing_covariances)) =
            missing.zip(out.missing_covariances.as_mut())
        {
            tables.add_covariances(
                simd,
                solved,
                rows.clone(),
                &memberships[..k],
                missing_covariances,
            );
        }
        out.noise += memberships.get(k).map_or(0.0, |z| z[..rows.len()].iter().sum());
    }
    Ok(out)
}

impl EStep<'_> {
    /// Writes each component's log weight plus log density at `rows`, minus each row's constant, to
    /// `scores`.
    #[inline(always)]
    fn score_components<S: Simd>(
        &self,
        simd: S,
        rows: Range<usize>,
        solved: Option<&SolvedSystems<S>>,
        scratch: &mut Scratch,
        scores: &mut [BlockValues],
        robust_weights: &mut [BlockValues],
    ) {
        let (data, mut log_determinants) = (self.data, [0.0; BLOCK_ROWS]);
        for (c, density) in self.densities.iter().enumerate() {
            let is_rotated = c > 0
                && Arc::ptr_eq(&density.covariance.axes, &self.densities[c - 1].covariance.axes);
            let scores = &mut scores[c];
            density.compute_distances(
                simd,
                rows.clone(),
                is_rotated,
                scratch,
                [scores, &mut log_determinants],
            );
            if let Some((tables, solved)) = self.missing.as_ref().zip(solved) {
                tables.exclude_missing(solved, rows.clone(), c, [scores, &mut log_determinants]);
            }
            if let OutlierModel::Student(degrees_of_freedom) = data.outliers {
                // Peel and McLachlan 2000.
                for ((distance, weight), dimensions) in scores
                    .iter_mut()
                    .zip(&mut robust_weights[c])
                    .zip(&data.dimensions[rows.clone()])
                {
                    *weight = (degrees_of_freedom + dimensions) / (degrees_of_freedom + *distance);
                    *distance = (degrees_of_freedom + dimensions)
                        * (*distance / degrees_of_freedom).ln_1p();
                }
            }
            for (score, log_determinant) in scores.iter_mut().zip(&log_determinants) {
                *score = self.log_weights[c] - 0.5 * (*score + log_determinant);
            }
        }
        if let OutlierModel::Noise(densities) = &data.outliers {
            let k = self.densities.len();
            for (score, row) in scores[k].iter_mut().zip(rows) {
                *score = self.log_weights[k] + densities[row] - data.constants[row];
            }
        }
    }
}

/// Converts `scores` to memberships in place. Returns, over the first `row_count` rows, the sum of
/// the maximum scores and the sum of the logarithms of the maximum memberships.
#[inline(always)]
pub fn normalise_scores(scores: &mut [BlockValues], row_count: usize) -> (f64, f64) {
    let (mut max_scores, mut totals) = (scores[0], [0.0; BLOCK_ROWS]);
    for scores in &scores[1..] {
        for (max_score, &score) in max_scores.iter_mut().zip(scores) {
            *max_score = if score > *max_score { score } else { *max_score };
        }
    }
    for scores in scores.iter_mut() {
        for ((score, max_score), total) in scores.iter_mut().zip(&max_scores).zip(&mut totals) {
            *score = exp_of_negative(*score - max_score);
            *total += *score;
        }
    }
    for total in &mut totals {
        *total = total.recip();
    }
    for scores in scores.iter_mut() {
        for (score, inverse_total) in scores.iter_mut().zip(&totals) {
            *score *= inverse_total;
        }
    }
    (max_scores[..row_count].iter().sum(), super::covariance::sum_logs(&totals[..row_count]))
}
