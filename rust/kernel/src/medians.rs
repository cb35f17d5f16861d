//! k-medians: each row is assigned to the nearest centre by Manhattan distance over its observed
//! values, and each centre is the column-wise median of its rows. Neither step raises the cost.

use crate::Rows;
use crate::error::{CancelToken, Result, require, require_k};
use crate::kmeans::{Solution, find_farthest_row, require_centres};
use crate::random::RandomStream;
use crate::simd::{manhattan_distance, nan_to_zero, run_vectorized, sum_pairs};
use rayon::prelude::*;

/// The number of rows in one parallel task.
const BLOCK_ROWS: usize = 512;
/// A cluster caches the values near its medians when it has more than this many rows per moved row.
const WINDOW_MIN_ROWS_PER_MOVE: usize = 12;
/// An upper bound on the relative rounding error of a distance.
const ROUNDING_TOLERANCE: f64 = 1e-9;

/// Returns the lowest-cost of `restart_count` fits; the earliest wins a tie.
pub fn fit_best(
    rows: Rows,
    k: usize,
    restart_count: usize,
    seed: u64,
    max_iterations: usize,
    cancel: &CancelToken,
) -> Result<Solution> {
    require_k(k, rows.row_count())?;
    require(
        restart_count > 0 && max_iterations > 0,
        "k-medians needs at least one restart and one iteration",
    )?;
    let column_medians = rows.estimate_medians();
    let impute_row = |i: usize| -> Vec<f64> {
        rows.row(i)
            .iter()
            .zip(&column_medians)
            .map(|(&v, &m)| if v.is_nan() { m } else { v })
            .collect()
    };
    let compute_distances = |trials: &[usize]| {
        let compute_row_distances =
            |centre: Vec<f64>| rows.iter().map(move |row| manhattan_distance(row, &centre));
        Ok(trials.iter().map(|&i| impute_row(i)).flat_map(compute_row_distances).collect())
    };
    let fit_restart = |restart: usize| {
        let centre_rows = RandomStream::new(seed, restart as u64).select_initial_centres(
            rows.row_count(),
            k,
            cancel,
            compute_distances,
        )?;
        run_iterations(
            rows,
            centre_rows.into_iter().flat_map(impute_row).collect(),
            max_iterations,
            cancel,
        )
    };
    (0..restart_count)
        .into_par_iter()
        .map(fit_restart)
        .try_reduce_with(Solution::select_better)
        .expect("restart_count is positive")
}

/// Returns the index of each row's nearest centre over its observed values, the lowest on a tie.
pub fn assign_nearest(rows: Rows, centres: Rows, cancel: &CancelToken) -> Result<Vec<i32>> {
    require_centres(rows, centres)?;
    let (mut labels, mut distance_slacks) =
        (vec![-1; rows.row_count()], vec![0.0; rows.row_count()]);
    assign_rows(
        rows,
        centres,
        &vec![0.0; centres.row_count()],
        &mut labels,
        &mut distance_slacks,
        cancel,
    )?;
    Ok(labels)
}

fn run_iterations(
    rows: Rows,
    mut centres: Vec<f64>,
    max_iterations: usize,
    cancel: &CancelToken,
) -> Result<Solution> {
    let (column_count, k) = (rows.column_count(), centres.len() / rows.column_count());
    let (mut labels, mut distance_slacks) =
        (vec![-1; rows.row_count()], vec![0.0; rows.row_count()]);
    let (mut windows, mut drifts) = (vec![vec![]; k], vec![0.0; k]);
    let (mut iterations, mut converged) = (0, false);
    while iterations < max_iterations && !converged {
        iterations += 1;
        let (targets, previous_labels) =
            (Rows::from_validated(&centres, column_count), labels.clone());
        assign_rows(rows, targets, &drifts, &mut labels, &mut distance_slacks, cancel)?;
        let mut sizes = vec![0; k];
        labels.iter().for_each(|&label| sizes[label as usize] += 1);
        while let Some(empty) = sizes.iter().position(|&size| size == 0) {
            let row = find_farthest_row(&labels, &sizes, |i, c| {
                manhattan_distance(rows.row(i), targets.row(c))
            })?;
            sizes[labels[row] as usize] -= 1;
            (labels[row], sizes[empty], distance_slacks[row]) = (empty as i32, 1, 0.0);
        }
        converged = labels == previous_labels;
        let (mut members, mut moves) = (vec![vec![]; k], vec![vec![]; k]);
        for (i, (&new_label, &old_label)) in labels.iter().zip(&previous_labels).enumerate() {
            members[new_label as usize].push(i);
            for (cluster, sign) in [(new_label, 1), (old_label, -1)] {
                if new_label != old_label && cluster >= 0 {
                    moves[cluster as usize].push((i, sign));
                }
            }
        }
        let clusters = centres.par_chunks_mut(column_count).zip(&mut windows).enumerate();
        let update_cluster = |(c, (centre, windows)): (usize, (&mut [f64], _))| match moves[c].len()
        {
            0 => 0.0,
            _ => update_centre(rows, &members[c], &moves[c], windows, centre),
        };
        drifts = clusters.map(update_cluster).collect();
    }
    let compute_cost = |(row, &label): (_, &i32)| {
        manhattan_distance(row, &centres[label as usize * column_count..][..column_count])
    };
    let cost = rows.iter().zip(&labels).map(compute_cost).sum();
    Ok(Solution { labels, centres, cost, iterations, converged })
}

fn assign_rows(
    rows: Rows,
    centres: Rows,
    drifts: &[f64],
    labels: &mut [i32],
    distance_slacks: &mut [f64],
    cancel: &CancelToken,
) -> Result<()> {
    let blocks = labels.par_chunks_mut(BLOCK_ROWS).zip(distance_slacks.par_chunks_mut(BLOCK_ROWS));
    let blocks = blocks.zip(rows.values().par_chunks(BLOCK_ROWS * rows.column_count()));
    blocks.try_for_each(|((labels, distance_slacks), values)| {
        let block = Rows::from_validated(values, rows.column_count());
        cancel.check().map(|()| assign_block(block, centres, drifts, labels, distance_slacks))
    })
}

/// Assigns a block of rows. A row's distance slack is a lower bound on how much farther its second
/// nearest centre is than its nearest. Distances are recomputed only for rows whose slack the
/// centres' `drifts` have exhausted (Hamerly 2010).
fn assign_block(
    rows: Rows,
    centres: Rows,
    drifts: &[f64],
    labels: &mut [i32],
    distance_slacks: &mut [f64],
) {
    let max_drift = drifts.iter().copied().fold(0.0, f64::max);
    run_vectorized(
        #[inline(always)]
        || {
            for ((row, label), distance_slack) in rows.iter().zip(labels).zip(distance_slacks) {
                *distance_slack -= max_drift + drifts[(*label).max(0) as usize];
                if *distance_slack > 0.0 {
                    continue;
                }
                let (mut best, mut second) = ((f64::INFINITY, 0), f64::INFINITY);
                for (centre, c) in centres.iter().zip(0..) {
                    let distance = sum_pairs(row, centre, |a, b| nan_to_zero((a - b).abs()));
                    second = second.min(distance.max(best.0));
                    best = if distance < best.0 { (distance, c) } else { best };
                }
                (*label, *distance_slack) = (best.1, (1.0 - ROUNDING_TOLERANCE) * second - best.0);
            }
        },
    )
}

/// Moves `centre` to the medians of `members`, and returns the Manhattan distance moved. A column
/// with no observed value is unchanged. `moves` lists the rows that joined (1) or left (-1).
fn update_centre(
    rows: Rows,
    members: &[usize],
    moves: &[(usize, isize)],
    windows: &mut Vec<MedianWindow>,
    centre: &mut [f64],
) -> f64 {
    let use_windows = moves.len() * WINDOW_MIN_ROWS_PER_MOVE < members.len();
    windows.resize(if use_windows { centre.len() } else { 0 }, MedianWindow::default());
    for &(i, sign) in moves {
        windows.iter_mut().zip(rows.row(i)).for_each(|(window, &v)| window.update_count(v, sign));
    }
    let (mut column, mut drift) = (Vec::with_capacity(members.len()), 0.0);
    for (j, centre) in centre.iter_mut().enumerate() {
        let new_median = windows.get(j).and_then(MedianWindow::median).or_else(|| {
            column.clear();
            column.extend(members.iter().map(|&i| rows.row(i)[j]).filter(|v| !v.is_nan()));
            match windows.get_mut(j) {
                _ if column.is_empty() => None,
                Some(window) => window.reset(&mut column),
                None => Some(compute_median(&mut column)),
            }
        });
        drift += new_median
            .map_or(0.0, |new_median| (std::mem::replace(centre, new_median) - new_median).abs());
    }
    drift
}

fn compute_median(values: &mut [f64]) -> f64 {
    let value_count = values.len();
    let (below, &mut upper, _) = values.select_nth_unstable_by(value_count / 2, f64::total_cmp);
    let lower = below.iter().copied().reduce(f64::max).filter(|_| value_count.is_multiple_of(2));
    0.5 * (lower.unwrap_or(upper) + upper)
}

/// The values near a median, from which it can be updated after a few insertions and removals.
#[derive(Clone, Default)]
struct MedianWindow {
    bounds: Option<[f64; 2]>,
    /// The values strictly between the bounds, sorted.
    interior: Vec<f64>,
    /// The number of values below the lower bound, equal to it, equal to the upper bound, and above
    /// it.
    counts: [isize; 4],
}

impl MedianWindow {
    /// Rebuilds the window from `values`, and returns their median.
    fn reset(&mut self, values: &mut [f64]) -> Option<f64> {
        let (last, half_width) = (values.len() - 1, values.len().isqrt());
        let (low, high) = ((last / 2).saturating_sub(half_width), last.min(last / 2 + half_width));
        let (_, &mut upper, _) = values.select_nth_unstable_by(high, f64::total_cmp);
        let (_, &mut lower, _) = values[..=high].select_nth_unstable_by(low, f64::total_cmp);
        values[low..=high].sort_unstable_by(f64::total_cmp);
        *self = Self { bounds: Some([lower, upper]), ..Self::default() };
        values.iter().for_each(|&v| self.update_count(v, 1));
        self.median()
    }

    fn update_count(&mut self, value: f64, sign: isize) {
        let Some([low, high]) = self.bounds.filter(|_| !value.is_nan()) else { return };
        if (low < value) & (value < high) {
            let index = self.interior.partition_point(|&v| v < value);
            if sign > 0 {
                self.interior.insert(index, value)
            } else {
                _ = self.interior.remove(index)
            }
        } else {
            let bin = usize::from(value >= low) + usize::from(value > low);
            self.counts[bin + usize::from(value > high)] += sign;
        }
    }

    /// Returns the median, or `None` if it has moved outside the bounds.
    fn median(&self) -> Option<f64> {
        let ([low, high], interior_count) = (self.bounds?, self.interior.len());
        let [below_count, low_count, high_count, above_count] =
            self.counts.map(|count| count as usize);
        let get_value = |rank: usize| match rank.checked_sub(below_count)?.checked_sub(low_count) {
            None => Some(low),
            Some(index) => self
                .interior
                .get(index)
                .copied()
                .or((index < interior_count + high_count).then_some(high)),
        };
        let value_count = below_count + low_count + interior_count + high_count + above_count;
        Some(0.5 * (get_value(value_count.checked_sub(1)? / 2)? + get_value(value_count / 2)?))
    }
}
