//! The basic metrics, one pair at a time, with column weights: a weight of 2 counts a column twice.

use super::pairwise_complete::{MIN_SHARED_COLUMNS, Pairwise, PairwiseDistances};
use super::{Distances, Metric};
use crate::Rows;
use crate::error::{Result, require};
use crate::profile::ROUNDING_TOLERANCE;
use crate::simd::{nan_to_zero, run_vectorized, sum_terms};

/// Returns the distance source of `rows` under `metric`, with one positive weight per column in
/// `weights`.
pub fn prepare_column_weighted<'a>(
    rows: Rows<'a>,
    weights: &'a [f64],
    metric: Metric,
) -> Result<Box<dyn Distances + 'a>> {
    Ok(Box::new(PairwiseDistances {
        pairwise: (rows, PairMetric::new(metric, weights, rows)?),
        fast_path: None,
    }))
}

pub struct PairMetric<'a> {
    metric: Metric,
    weights: &'a [f64],
    total_weight: f64,
}

impl<'a> PairMetric<'a> {
    pub fn new(metric: Metric, weights: &'a [f64], rows: Rows) -> Result<Self> {
        let all_positive = weights.iter().all(|&w| 0.0 < w && w < 1e30);
        require(
            weights.len() == rows.column_count() && all_positive,
            "each column needs a weight above 0",
        )?;
        Ok(Self { metric, weights, total_weight: weights.iter().sum() })
    }

    /// Returns the distance over the columns observed in both `a` and `b`; NaN if it is undefined.
    pub fn compute_distance(&self, a: &[f64], b: &[f64]) -> f64 {
        let rows = [a, b, self.weights];
        run_vectorized(
            #[inline(always)]
            || match self.metric {
                Metric::Euclidean => self.sum_scaled_differences(rows, |d| d * d).sqrt(),
                Metric::Manhattan => self.sum_scaled_differences(rows, f64::abs),
                Metric::Correlation { centred, absolute } => {
                    let r = compute_correlation(rows, centred).clamp(-1.0, 1.0);
                    1.0 - if absolute { r.abs() } else { r }
                }
            },
        )
    }

    /// Returns the weighted sum of the `magnitude` of each difference, scaled up to all columns.
    #[inline(always)]
    fn sum_scaled_differences(&self, rows: [&[f64]; 3], magnitude: impl Fn(f64) -> f64) -> f64 {
        let [sum, weight] = sum_terms(
            rows,
            #[inline(always)]
            |[a, b, w]| [nan_to_zero(w * magnitude(a - b)), if (a - b).is_nan() { 0.0 } else { w }],
        );
        sum * (self.total_weight / weight)
    }
}

#[inline(always)]
fn compute_correlation(rows: [&[f64]; 3], centred: bool) -> f64 {
    let [shared_count, weight, sum_a, sum_b] = sum_terms(
        rows,
        #[inline(always)]
        |[a, b, w]| {
            let shared = if (a - b).is_nan() { 0.0 } else { 1.0 };
            [shared, shared * w, shared * w * nan_to_zero(a), shared * w * nan_to_zero(b)]
        },
    );
    let [mean_a, mean_b] = if centred { [sum_a / weight, sum_b / weight] } else { [0.0; 2] };
    let [aa, bb, ab] = sum_terms(
        rows,
        #[inline(always)]
        |[a, b, w]| {
            let w = if (a - b).is_nan() { 0.0 } else { w };
            let (a, b) = (nan_to_zero(a - mean_a), nan_to_zero(b - mean_b));
            [w * a * a, w * b * b, w * a * b]
        },
    );
    let is_nonconstant =
        |squares: f64, mean: f64| squares > weight * (4.0 * ROUNDING_TOLERANCE * mean).powi(2);
    let has_enough_columns = shared_count >= MIN_SHARED_COLUMNS.min(rows[0].len()) as f64;
    match has_enough_columns && is_nonconstant(aa, mean_a) && is_nonconstant(bb, mean_b) {
        true => ab / (aa.sqrt() * bb.sqrt()),
        false => f64::NAN,
    }
}

impl Pairwise for (Rows<'_>, PairMetric<'_>) {
    type Scratch = ();

    fn row_count(&self) -> usize {
        self.0.row_count()
    }

    fn compute_distance(&self, i: usize, j: usize, (): &mut ()) -> f64 {
        let (a, b) = (self.0.row(i), self.0.row(j));
        let distance = self.1.compute_distance(a, b);
        // Identical rows have a distance of exactly 0, whatever the rounding error of r.
        let are_identical = || bytemuck::cast_slice::<_, u64>(a) == bytemuck::cast_slice(b);
        if distance < 1e-14 && are_identical() { 0.0 } else { distance }
    }
}
