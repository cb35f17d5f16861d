//! The biweight midcorrelation (Langfelder and Horvath 2012, Journal of Statistical Software 46:11).
//!
//! A value `x` becomes `(x - median) (1 - u^2)^2`, where `u = (x - median) / (9 MAD)`, or 0 if
//! `|u| >= 1`. The correlation is the cosine of two such rows. A row whose MAD is 0 is centred on
//! its mean instead. With missing values, each pair uses the medians and MADs of its shared columns.

use super::Distances;
use super::complete::CompleteDistances;
use super::pairwise_complete::{MIN_SHARED_COLUMNS, Pairwise, PairwiseDistances};
use crate::Rows;
use crate::profile::{ROUNDING_TOLERANCE, normalize_row};
use crate::simd::{nan_to_zero, run_vectorized, select_min, sum_terms};
use rayon::prelude::*;

/// The distance from the median, in MADs, at which a value's weight reaches 0.
const CUTOFF_MADS: f64 = 9.0;

/// The parameters that map a row's values to weighted deviations.
#[derive(Clone, Copy)]
struct Biweight {
    centre: f64,
    /// NaN for a constant or empty row.
    inverse_scale: f64,
    /// 1 for the biweight, or 0 for the unweighted fallback.
    robustness: f64,
}

impl Biweight {
    const UNDEFINED: Self = Self { centre: 0.0, inverse_scale: f64::NAN, robustness: 0.0 };

    fn from_sorted(sorted: &[f64]) -> Self {
        let count = sorted.len();
        if count == 0 {
            return Self::UNDEFINED;
        }
        let median = 0.5 * (sorted[(count - 1) / 2] + sorted[count / 2]);
        let mut mad = select_deviation(sorted, median, count / 2);
        if count.is_multiple_of(2) {
            mad = 0.5 * (mad + select_deviation(sorted, median, count / 2 - 1));
        }
        if mad > (ROUNDING_TOLERANCE * median.abs()).max(f64::MIN_POSITIVE) {
            return Self {
                centre: median,
                inverse_scale: 1.0 / (CUTOFF_MADS * mad),
                robustness: 1.0,
            };
        }
        let range = sorted[count - 1] - sorted[0];
        if range <= ROUNDING_TOLERANCE * sorted[count - 1].max(-sorted[0]) {
            return Self::UNDEFINED;
        }
        let mean = median + sorted.iter().map(|v| v - median).sum::<f64>() / count as f64;
        Self { centre: mean, inverse_scale: 1.0 / range, robustness: 0.0 }
    }

    /// Returns the weighted deviation of `value`, or NaN if it is missing.
    #[inline(always)]
    fn transform_value(self, value: f64) -> f64 {
        let deviation = (value - self.centre) * self.inverse_scale;
        let clamped = select_min(1.0, -select_min(1.0, -deviation));
        let weight_root = 1.0 - self.robustness * clamped * clamped;
        clamped * weight_root * weight_root
    }
}

/// Returns the absolute deviation from `centre` of zero-based `rank`. The `rank + 1` values nearest
/// to `centre` are contiguous in `sorted`, so a binary search finds them.
fn select_deviation(sorted: &[f64], centre: f64, rank: usize) -> f64 {
    let (mut start, mut end) = (0, sorted.len() - rank - 1);
    while start < end {
        let middle = (start + end) / 2;
        let is_later = centre - sorted[middle] > sorted[middle + rank + 1] - centre;
        (start, end) =
            std::hint::select_unpredictable(is_later, (middle + 1, end), (start, middle));
    }
    (centre - sorted[start]).max(sorted[start + rank] - centre)
}

struct SortedRow {
    /// The observed values, in ascending order.
    values: Vec<f64>,
    /// The index in `values` of each column, or `u32::MAX` for a missing value.
    ranks: Vec<u32>,
    missing_columns: Vec<u32>,
    biweight: Biweight,
}

impl SortedRow {
    fn new(row: &[f64]) -> Self {
        let (missing_columns, mut order): (Vec<u32>, Vec<u32>) =
            (0..row.len() as u32).partition(|&column| row[column as usize].is_nan());
        order.sort_unstable_by(|&a, &b| row[a as usize].total_cmp(&row[b as usize]));
        let mut ranks = vec![u32::MAX; row.len()];
        order.iter().zip(0..).for_each(|(&column, rank)| ranks[column as usize] = rank);
        let values: Vec<f64> = order.iter().map(|&column| row[column as usize]).collect();
        Self { biweight: Biweight::from_sorted(&values), values, ranks, missing_columns }
    }

    /// Returns the biweight of the columns that `other` observes too.
    fn fit_shared_columns(&self, other: &Self, scratch: &mut Scratch) -> Biweight {
        let Scratch { excluded_ranks, shared_values } = scratch;
        excluded_ranks.clear();
        let ranks = other.missing_columns.iter().map(|&column| self.ranks[column as usize]);
        excluded_ranks.extend(ranks.filter(|&rank| rank != u32::MAX));
        if self.values.len() - excluded_ranks.len() < MIN_SHARED_COLUMNS.min(self.ranks.len()) {
            return Biweight::UNDEFINED;
        }
        if excluded_ranks.is_empty() {
            return self.biweight;
        }
        excluded_ranks.sort_unstable();
        shared_values.clear();
        let mut start = 0;
        for &rank in excluded_ranks.iter() {
            shared_values.extend_from_slice(&self.values[start..rank as usize]);
            start = rank as usize + 1;
        }
        shared_values.extend_from_slice(&self.values[start..]);
        Biweight::from_sorted(shared_values)
    }
}

#[derive(Default)]
struct Scratch {
    excluded_ranks: Vec<u32>,
    shared_values: Vec<f64>,
}

struct IncompleteBicor<'a> {
    rows: Rows<'a>,
    sorted_rows: Vec<SortedRow>,
}

impl Pairwise for IncompleteBicor<'_> {
    type Scratch = Scratch;

    fn row_count(&self) -> usize {
        self.rows.row_count()
    }

    fn compute_distance(&self, i: usize, j: usize, scratch: &mut Scratch) -> f64 {
        let left = self.sorted_rows[i].fit_shared_columns(&self.sorted_rows[j], scratch);
        let right = self.sorted_rows[j].fit_shared_columns(&self.sorted_rows[i], scratch);
        let [left_squares, right_squares, product] = run_vectorized(
            #[inline(always)]
            || {
                sum_terms(
                    [self.rows.row(i), self.rows.row(j)],
                    #[inline(always)]
                    |[a, b]| {
                        let (a, b) = (left.transform_value(a), right.transform_value(b));
                        [
                            nan_to_zero(a * a + 0.0 * b),
                            nan_to_zero(b * b + 0.0 * a),
                            nan_to_zero(a * b),
                        ]
                    },
                )
            },
        );
        1.0 - (product / (left_squares * right_squares).sqrt()).clamp(-1.0, 1.0)
    }
}

/// Returns the weighted deviations of each row, scaled to norm 1 over its observed values. A
/// constant row becomes all NaN.
pub fn compute_biweight_rows(rows: Rows) -> Vec<f64> {
    let mut out = rows.values().to_vec();
    out.par_chunks_mut(rows.column_count()).for_each(|row| {
        let biweight = SortedRow::new(row).biweight;
        row.iter_mut().for_each(|value| *value = biweight.transform_value(*value));
        normalize_row(row, false);
    });
    out
}

/// Returns the source of the distances 1 - bicor between `rows`.
pub fn prepare_bicor<'a>(rows: Rows<'a>) -> Box<dyn Distances + 'a> {
    // An incomplete row gives NaN in the product, so its pairs are computed individually.
    let unit_rows = compute_biweight_rows(rows);
    let product =
        Box::new(CompleteDistances::from_unit_rows(unit_rows, rows.column_count(), false));
    if !rows.has_missing() {
        return product;
    }
    let sorted_rows = rows.values().par_chunks(rows.column_count()).map(SortedRow::new).collect();
    Box::new(PairwiseDistances {
        pairwise: IncompleteBicor { rows, sorted_rows },
        fast_path: Some(product),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selected_deviations_match_sorting_with_ties() {
        for count in 1..40 {
            let mut sorted: Vec<f64> = (0..count).map(|i| f64::from(i * i * 7 % 11)).collect();
            sorted.sort_by(f64::total_cmp);
            let centre = sorted[sorted.len() / 2];
            let mut expected: Vec<f64> = sorted.iter().map(|v| (v - centre).abs()).collect();
            expected.sort_by(f64::total_cmp);
            for (rank, &deviation) in expected.iter().enumerate() {
                assert_eq!(select_deviation(&sorted, centre, rank), deviation);
            }
        }
    }
}
