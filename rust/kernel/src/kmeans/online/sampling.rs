//! Selects the training sample of a very large matrix, and tests whether its centres fit all rows.

use crate::error::{CancelToken, Result};
use crate::kmeans::Solution;
use crate::quantized_product::measure_squared_norm;
use crate::simd::{run_vectorized, squared_distance};
use crate::{RowSelection, Rows, prediction};
use rayon::prelude::*;

/// A mean of m rows has a sum of squares that is higher than the minimum by the fraction 1 / m. That
/// may be the tolerance for the smallest cluster, and this fraction of it for an average cluster.
const MEAN_TOLERANCE_FRACTION: f64 = 0.1;
/// A smaller sample would save little of the total time.
const MIN_SAMPLE_SIZE: usize = 50_000;
/// A sample is used only if the matrix has this many times its rows.
const MIN_REDUCTION: usize = 2;
/// A group with this many expected rows in the sample is absent with the probability 0.0003.
const MIN_EXPECTED_ROWS: f64 = 8.0;
/// Costs are summed as integers, so that the order of the rows cannot change the sum. This is the
/// integer for the mean cost of the sample.
const MEAN_COST_UNITS: f64 = (1u64 << 40) as f64;

/// Returns the number of rows in `multiple` samples, or `row_count` if sampling would save little.
pub fn select_sample_size(row_count: usize, k: usize, tolerance: f64, multiple: usize) -> usize {
    let size = (k as f64 / (MEAN_TOLERANCE_FRACTION * tolerance)).round() as usize;
    let size = size.max(MIN_SAMPLE_SIZE).saturating_mul(multiple);
    if size <= row_count / MIN_REDUCTION { size } else { row_count }
}

/// Returns the source indices of `size` evenly spaced rows. They include those of any sample whose
/// size divides `size`.
pub fn select_sample(rows: RowSelection, size: usize) -> Vec<i32> {
    let row_count = rows.row_count();
    (0..size).map(|i| rows.get_source_index(i * row_count / size) as i32).collect()
}

/// Assigns all `rows` to the centres of `sample_fit`. Returns `None` if the centres need training on
/// more rows: a cluster has too few sampled rows, or a group of distant rows could deserve a centre.
pub fn extend_to_all_rows(
    rows: RowSelection,
    sample_fit: &Solution,
    tolerance: f64,
    cancel: &CancelToken,
) -> Result<Option<Solution>> {
    let column_count = rows.column_count();
    let centres = Rows::from_validated(&sample_fit.centres, column_count);
    let sizes = count_labels(&sample_fit.labels, centres.row_count());
    if sizes.iter().any(|&size| (size as f64) * tolerance < 1.0) {
        return Ok(None);
    }
    let sample_size = sample_fit.labels.len() as f64;
    let expansion = rows.row_count() as f64 / sample_size;
    let scale = MEAN_COST_UNITS * sample_size / sample_fit.cost;
    // A centre for an unsampled group gains about the group's cost in excess of the mean cost. Up
    // to `threshold`, that excess is at most half the cost of freeing a centre by a merge.
    let max_excess = scale * expansion * find_min_merge_cost(centres, &sizes) / 2.0;
    let threshold = (MEAN_COST_UNITS + max_excess / (MIN_EXPECTED_ROWS * expansion)) as u64;
    let sum_costs = |chunk: &[f64], labels: &[i32]| {
        run_vectorized(
            #[inline(always)]
            || {
                let (mut total, mut excess) = (0u128, 0u128);
                for (row, &label) in chunk.chunks_exact(column_count).zip(labels) {
                    let cost = scale * measure_squared_norm(row, centres.row(label as usize)) + 0.5;
                    // A missing value fails this test too.
                    (cost < i64::MAX as f64).then_some(())?;
                    total += u128::from(cost as i64 as u64);
                    excess += u128::from((cost as i64 as u64).saturating_sub(threshold));
                }
                Some((total, excess))
            },
        )
    };
    let values = rows.source().values();
    let (labels, sums) =
        prediction::assign_and_summarize(values, column_count, centres, cancel, sum_costs)?;
    let sums = sums.into_iter().try_fold((0, 0), |a, b| b.map(|b| (a.0 + b.0, a.1 + b.1)));
    let Some((total, excess)) = sums else { return Ok(None) };
    if excess as f64 > max_excess || count_labels(&labels, sizes.len()).contains(&0) {
        return Ok(None);
    }
    Ok(Some(Solution {
        labels: rows.select_labels(labels),
        centres: sample_fit.centres.clone(),
        cost: total as f64 / scale,
        ..*sample_fit
    }))
}

fn count_labels(labels: &[i32], k: usize) -> Vec<usize> {
    let mut sizes = vec![0; k];
    labels.iter().for_each(|&label| sizes[label as usize] += 1);
    sizes
}

/// Returns the minimum increase of the sum of squares from a merge, by Ward's formula.
fn find_min_merge_cost(centres: Rows, sizes: &[usize]) -> f64 {
    let find_for_cluster = |a: usize| {
        let compute_cost = |b: usize| {
            let weight = (sizes[a] * sizes[b]) as f64 / (sizes[a] + sizes[b]) as f64;
            weight * squared_distance(centres.row(a), centres.row(b))
        };
        (0..a).map(compute_cost).fold(f64::INFINITY, f64::min)
    };
    (0..sizes.len()).into_par_iter().map(find_for_cluster).reduce(|| f64::INFINITY, f64::min)
}
