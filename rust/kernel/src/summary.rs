//! Statistics of a partition, over the observed values. A negative label means unassigned.

use crate::error::{Result, require};
use crate::simd::{any, nan_to_zero, run_vectorized, select_min};
use crate::{MAX_ABS_VALUE, Rows};
use rayon::prelude::*;
use std::ops::Range;

/// The means of at most this many values are computed on the calling thread.
pub const MAX_SERIAL_VALUE_COUNT: usize = 1 << 19;
/// The maximum number of columns in a parallel task.
const TASK_COLUMNS: usize = 1024;
/// This bounds the memory of the partial sums.
const MIN_TASK_ROWS_PER_CLUSTER: usize = 32;

fn require_labels(labels: &[i32], row_count: usize, k: usize) -> Result<()> {
    let in_range = labels.iter().copied().max().is_none_or(|label| i64::from(label) < k as i64);
    require(labels.len() == row_count && in_range, "each row needs a label below k")
}

/// Returns the `k` mean rows under `labels`; NaN where a cluster has no observed value in a column.
pub fn compute_cluster_means(rows: Rows, labels: &[i32], k: usize) -> Result<Vec<f64>> {
    compute_validated_means(rows.values(), rows.column_count(), labels, k)
}

/// Like [`compute_cluster_means`], for `values` that have not passed [`Rows::new`].
pub fn compute_validated_means(
    values: &[f64],
    column_count: usize,
    labels: &[i32],
    k: usize,
) -> Result<Vec<f64>> {
    let rows = Rows::from_shape(values, column_count)?;
    require_labels(labels, rows.row_count(), k)?;
    let width = column_count.min(TASK_COLUMNS);
    let task_rows = (MAX_SERIAL_VALUE_COUNT / width).max(MIN_TASK_ROWS_PER_CLUSTER * k);
    let first_rows = (0..rows.row_count()).step_by(task_rows);
    let split_columns = |first_row: usize| {
        (0..column_count).step_by(width).map(move |j| (first_row, j..column_count.min(j + width)))
    };
    let tasks: Vec<(usize, Range<usize>)> = first_rows.flat_map(split_columns).collect();
    let run_task = |(first_row, columns): &(usize, Range<usize>)| {
        let labels = &labels[*first_row..labels.len().min(first_row + task_rows)];
        sum_by_cluster(&values[first_row * column_count..], column_count, columns, labels, k)
    };
    let parts: Vec<[Vec<f64>; 2]> = match values.len() <= MAX_SERIAL_VALUE_COUNT {
        true => tasks.iter().map(run_task).collect::<Result<_>>()?,
        false => tasks.par_iter().map(run_task).collect::<Result<_>>()?,
    };
    let mut totals = [vec![0.0; k * column_count], vec![0.0; k * column_count]];
    for ((_, columns), part) in tasks.iter().zip(&parts) {
        for (totals, part) in totals.iter_mut().zip(part) {
            for (totals, part) in totals.chunks_mut(column_count).zip(part.chunks(columns.len())) {
                totals[columns.clone()].iter_mut().zip(part).for_each(|(total, v)| *total += v);
            }
        }
    }
    let [mut sums, counts] = totals;
    sums.iter_mut().zip(counts).for_each(|(sum, count)| *sum /= count);
    Ok(sums)
}

/// Returns the sums and the counts of the observed values, indexed by cluster and by `columns`.
fn sum_by_cluster(
    values: &[f64],
    column_count: usize,
    columns: &Range<usize>,
    labels: &[i32],
    k: usize,
) -> Result<[Vec<f64>; 2]> {
    let width = columns.len();
    let iter_rows = || {
        let rows = values.chunks_exact(column_count).zip(labels).filter(|pair| *pair.1 >= 0);
        rows.map(|(row, &label)| (&row[columns.clone()], label as usize * width))
    };
    let (mut sums, mut counts) = (vec![0.0; k * width], vec![0.0; k * width]);
    run_vectorized(
        #[inline(always)]
        || {
            for (row, start) in iter_rows() {
                for (sum, v) in sums[start..].iter_mut().zip(row) {
                    *sum += v;
                }
                counts[start] += 1.0;
            }
        },
    );
    // A missing or an infinite value propagates to its sum.
    if sums.iter().all(|sum: &f64| sum.abs() <= MAX_ABS_VALUE) {
        for counts in counts.chunks_mut(width) {
            let size = counts[0];
            counts.fill(size);
        }
        return Ok([sums, counts]);
    }
    sums.fill(0.0);
    counts.fill(0.0);
    let mut is_excessive = false;
    run_vectorized(
        #[inline(always)]
        || {
            for (row, start) in iter_rows() {
                let outputs = sums[start..].iter_mut().zip(&mut counts[start..]);
                for ((sum, count), &v) in outputs.zip(row) {
                    *sum += nan_to_zero(v);
                    *count += if v.is_nan() { 0.0 } else { 1.0 };
                }
                is_excessive |= any(row, |v| v.abs() > MAX_ABS_VALUE);
            }
        },
    );
    require(!is_excessive, "a value is infinite or beyond 1e100")?;
    Ok([sums, counts])
}

/// The scatter of one column about its cluster means.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Scatter {
    /// The number of assigned rows with an observed value. The next field counts their clusters.
    pub row_count: usize,
    pub cluster_count: usize,
    /// The sum over those rows of the squared residuals. The next field sums the absolute
    /// residuals.
    pub squared_sum: f64,
    pub absolute_sum: f64,
    /// The sum over those clusters of the maximum value minus the minimum.
    pub range_sum: f64,
    /// The maximum cluster mean minus the minimum.
    pub separation: f64,
}

pub fn compute_scatter(column: &[f64], labels: &[i32]) -> Result<Scatter> {
    let k = labels.iter().fold(0, |k, &label| k.max(label as i64 + 1)) as usize;
    require_labels(labels, column.len(), k.min(column.len()))?;
    // Values are taken relative to one of them, so that a large common offset costs no precision.
    let anchor = column.iter().copied().find(|v| !v.is_nan()).unwrap_or(0.0);
    let iter_observations = || {
        let scored = column.iter().zip(labels).filter(|&(v, &label)| label >= 0 && !v.is_nan());
        scored.map(|(v, &label)| (v - anchor, label as usize))
    };
    let mut clusters = vec![(0usize, 0.0, f64::INFINITY, f64::INFINITY); k];
    for (v, label) in iter_observations() {
        let (size, sum, low, minus_high) = clusters[label];
        clusters[label] = (size + 1, sum + v, select_min(v, low), select_min(-v, minus_high));
    }
    let means: Vec<f64> = clusters.iter().map(|&(size, sum, ..)| sum / size as f64).collect();
    let mut out = Scatter::default();
    for (v, label) in iter_observations() {
        out.squared_sum += (v - means[label]) * (v - means[label]);
        out.absolute_sum += (v - means[label]).abs();
    }
    for &(size, _, low, minus_high) in clusters.iter().filter(|cluster| cluster.0 > 0) {
        out.row_count += size;
        out.cluster_count += 1;
        out.range_sum += -minus_high - low;
    }
    let find_extreme = |select: fn(f64, f64) -> f64| means.iter().copied().fold(f64::NAN, select);
    out.separation = find_extreme(f64::max) - find_extreme(f64::min);
    Ok(out)
}
