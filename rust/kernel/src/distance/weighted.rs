//! Error-weighted distances (Hughes et al. 2000; Yeung, Medvedovic and Bumgarner 2003).
//!
//! A value's weight is the reciprocal of its error. With equal errors these are the Euclidean
//! distance divided by the square root of the column count, and Pearson's distance.

use super::complete::{CANCELLATION_THRESHOLD, CompleteDistances};
use super::pairwise_complete::{self, MIN_SHARED_COLUMNS, Pairwise, PairwiseDistances};
use super::{Distances, Metric};
use crate::Rows;
use crate::error::{Error, Result, require};
use crate::lanes::{Grid, Lanes, as_scalars};
use crate::profile::{is_degenerate, normalize_row};
use crate::simd::run_vectorized;

/// Returns the distance source of `rows` with one of `weights` per value. `metric` must be
/// Euclidean or Pearson.
pub fn prepare_error_weighted<'a>(
    rows: Rows<'a>,
    weights: Rows<'a>,
    metric: Metric,
) -> Result<Box<dyn Distances + 'a>> {
    let same_shape =
        (rows.row_count(), rows.column_count()) == (weights.row_count(), weights.column_count());
    let has_weight = |(v, &w): (&f64, &f64)| v.is_nan() || w >= 0.0;
    require(
        same_shape && rows.values().iter().zip(weights.values()).all(has_weight),
        "each observed value needs a non-negative weight",
    )?;
    let pad_rows = |values: &[f64]| Grid::from_padded_rows(values, rows.column_count());
    match metric {
        Metric::Euclidean => {
            let variances: Vec<f64> = weights.values().iter().map(|w| (w * w).recip()).collect();
            let [values, variances] = [rows.values(), &variances].map(pad_rows);
            Ok(Box::new(PairwiseDistances {
                pairwise: Euclidean { values, variances },
                fast_path: None,
            }))
        }
        Metric::Correlation { centred: true, absolute: false } => {
            // An incomplete row stays NaN here, so that its pairs are centred again.
            let mut unit_values = rows.values().to_vec();
            for (row, weights) in unit_values.chunks_mut(rows.column_count()).zip(weights.iter()) {
                centre_and_weight(row, weights);
                normalize_row(row, false);
            }
            let fast_path = Box::new(CompleteDistances::from_unit_rows(
                unit_values,
                rows.column_count(),
                false,
            ));
            let [values, weights] = [rows.values(), weights.values()].map(pad_rows);
            Ok(Box::new(PairwiseDistances {
                pairwise: Pearson { values, weights },
                fast_path: Some(fast_path),
            }))
        }
        _ => Err(Error::Invalid("only euclidean and pearson have a weighted form".into())),
    }
}

/// Replaces each value `x` of `row` by `(x - m) w`, with the centre `m = sum(x w) / sum(w)`.
fn centre_and_weight(row: &mut [f64], weights: &[f64]) {
    let anchor = row[0];
    let offset = row.iter().zip(weights).map(|(v, w)| (v - anchor) * w).sum::<f64>()
        / weights.iter().sum::<f64>();
    let offset = if is_degenerate(row, true) { f64::NAN } else { offset };
    row.iter_mut().zip(weights).for_each(|(v, w)| *v = (*v - anchor - offset) * w);
}

struct Euclidean {
    values: Grid,
    variances: Grid,
}

impl Pairwise for Euclidean {
    type Scratch = ();

    fn row_count(&self) -> usize {
        self.values.row_count()
    }

    fn compute_distance(&self, i: usize, j: usize, (): &mut ()) -> f64 {
        let values = self.values[i].iter().zip(&self.values[j]);
        let variances = self.variances[i].iter().zip(&self.variances[j]);
        run_vectorized(
            #[inline(always)]
            || {
                let (mut squares, mut total_weight) = (Lanes::ZERO, Lanes::ZERO);
                for ((&a, &b), (&var_a, &var_b)) in values.zip(variances) {
                    let weight = (1.0 / (var_a + var_b)).fill_where_missing(a - b, 0.0);
                    squares = squares + weight * (a - b).nan_to_zero().squared();
                    total_weight = total_weight + weight;
                }
                (squares.sum() / total_weight.sum()).sqrt()
            },
        )
    }
}

struct Pearson {
    values: Grid,
    weights: Grid,
}

impl Pearson {
    /// Returns the distance of rows `i` and `j` from masked sums, or `None` if one of them cancels.
    #[inline(always)]
    fn compute_from_sums(&self, i: usize, j: usize) -> Option<f64> {
        let values = self.values[i].iter().zip(&self.values[j]);
        let weighted_values = values.zip(self.weights[i].iter().zip(&self.weights[j]));
        let [mut shared_count, mut sum_a, mut sum_b, mut weight_sum_a, mut weight_sum_b] =
            [Lanes::ZERO; 5];
        for ((&a, &b), (&w_a, &w_b)) in weighted_values.clone() {
            let mask_shared = |terms: Lanes| terms.fill_where_missing(a + b, 0.0);
            shared_count = shared_count + mask_shared(Lanes::ONE);
            (sum_a, sum_b) = (sum_a + mask_shared(a * w_a), sum_b + mask_shared(b * w_b));
            (weight_sum_a, weight_sum_b) =
                (weight_sum_a + mask_shared(w_a), weight_sum_b + mask_shared(w_b));
        }
        let (sum_a, sum_b) = (sum_a.sum(), sum_b.sum());
        let (mean_a, mean_b) = (sum_a / weight_sum_a.sum(), sum_b / weight_sum_b.sum());
        let [mut ab, mut aa, mut bb] = [Lanes::ZERO; 3];
        for ((&a, &b), (&w_a, &w_b)) in weighted_values {
            let mask_shared = |terms: Lanes| terms.fill_where_missing(a + b, 0.0);
            let (a, b) = (mask_shared((a - mean_a) * w_a), mask_shared((b - mean_b) * w_b));
            (ab, aa, bb) = (ab + a * b, aa + a * a, bb + b * b);
        }
        let (aa, bb) = (aa.sum(), bb.sum());
        let is_nonconstant = |squares: f64, sum: f64| {
            squares > 1e-10 * sum * sum && (1e-150..1e150).contains(&squares)
        };
        let d = 1.0 - ab.sum() / (aa * bb).sqrt();
        let has_enough_columns = shared_count.sum() >= MIN_SHARED_COLUMNS as f64;
        (has_enough_columns
            && is_nonconstant(aa, sum_a)
            && is_nonconstant(bb, sum_b)
            && d > CANCELLATION_THRESHOLD)
            .then_some(d.min(2.0))
    }
}

impl Pairwise for Pearson {
    type Scratch = [[Vec<f64>; 2]; 2];

    fn row_count(&self) -> usize {
        self.values.row_count()
    }

    fn compute_distance(&self, i: usize, j: usize, scratch: &mut Self::Scratch) -> f64 {
        if let Some(d) = run_vectorized(
            #[inline(always)]
            || self.compute_from_sums(i, j),
        ) {
            return d;
        }
        for ([values, weights], row) in scratch.iter_mut().zip([i, j]) {
            values.clear();
            weights.clear();
            for c in pairwise_complete::iter_shared_columns(
                as_scalars(&self.values[i]),
                as_scalars(&self.values[j]),
            ) {
                values.push(as_scalars(&self.values[row])[c]);
                weights.push(as_scalars(&self.weights[row])[c]);
            }
            if values.len() < MIN_SHARED_COLUMNS {
                return f64::NAN;
            }
            centre_and_weight(values, weights);
        }
        let [[a, _], [b, _]] = scratch;
        pairwise_complete::correlation_distance(a, b, false, false)
    }
}
