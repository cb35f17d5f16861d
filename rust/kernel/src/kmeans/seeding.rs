//! Greedy k-means++ (Arthur and Vassilvitskii 2007): draw a few rows with probability proportional
//! to their squared distance from the centres so far, and keep the one that lowers the sum most.

use super::{BLOCK_ROWS, KMeans};
use crate::error::{CancelToken, Error, Result};
use crate::product::{Strips, TILE};
use crate::random::{RandomStream, find_weighted_index};
use crate::simd::{any, run_vectorized, select_min, squared_distance};
use rayon::prelude::*;

/// The number of candidate rows for each centre: one vector, which costs no more than a single row.
const TRIAL_COUNT: usize = 8;

pub fn initialize_centres(
    data: &KMeans,
    k: usize,
    seed: u64,
    stream: u64,
    cancel: &CancelToken,
) -> Result<Vec<f64>> {
    let mut rng = RandomStream::new(seed, stream);
    let (row_count, column_count) = (data.rows.row_count(), data.rows.column_count());

    // Each row's squared distance to its nearest centre, under each of the last trials.
    let mut costs = vec![[f32::INFINITY; TRIAL_COUNT]; row_count];
    let mut best_trial = 0;
    let mut trial_rows = [rng.draw_index(row_count); TRIAL_COUNT];
    let mut centres = Vec::with_capacity(k * column_count);
    loop {
        cancel.check()?;
        let trials: Vec<f64> =
            trial_rows.iter().flat_map(|&i| data.impute_row(data.rows.row(i))).collect();
        let sums = evaluate_trials(data, &trials, best_trial, &mut costs);
        let totals: [f64; TRIAL_COUNT] =
            std::array::from_fn(|t| sums.iter().map(|sum| sum[t]).sum());
        best_trial =
            (0..TRIAL_COUNT).fold(0, |best, t| if totals[t] < totals[best] { t } else { best });
        centres.extend(&trials[best_trial * column_count..][..column_count]);
        if centres.len() == k * column_count {
            return Ok(centres);
        }
        if totals[best_trial] == 0.0 {
            return Err(Error::TooFewDistinct(k));
        }
        trial_rows = std::array::from_fn(|_| {
            let (block, remainder) = find_weighted_index(
                rng.draw_uniform() * totals[best_trial],
                sums.iter().map(|sum| sum[best_trial]),
            );
            let rows = costs[block * BLOCK_ROWS..].iter().take(BLOCK_ROWS);
            block * BLOCK_ROWS
                + find_weighted_index(remainder, rows.map(|cost| f64::from(cost[best_trial]))).0
        });
    }
}

/// Updates `costs` from the previous `best_trial` to the new `trials`. Returns each block's sums.
fn evaluate_trials(
    data: &KMeans,
    trials: &[f64],
    best_trial: usize,
    costs: &mut [[f32; TRIAL_COUNT]],
) -> Vec<[f64; TRIAL_COUNT]> {
    let (targets, column_count) = (data.encode_centres(trials), data.rows.column_count());
    let max_squared_norm = targets.squared_norms.iter().copied().fold(0.0, f32::max);
    let try_block = |(block, costs): (usize, &mut [[f32; TRIAL_COUNT]])| {
        let (mut strips, mut sums) = (Strips::new(TRIAL_COUNT), [0.0; TRIAL_COUNT]);
        run_vectorized(
            #[inline(always)]
            || {
                for (first, tile) in
                    (block * BLOCK_ROWS..).step_by(TILE).zip(costs.chunks_mut(TILE))
                {
                    data.multiply_tile(first..first + tile.len(), &targets, &mut strips);
                    for (r, cost) in tile.iter_mut().enumerate() {
                        let (products, squared_norm) =
                            (&strips.row(r)[..TRIAL_COUNT], data.squared_norms[first + r]);
                        let mut trial_costs: [f32; TRIAL_COUNT] =
                            std::array::from_fn(|t| products[t] + squared_norm);
                        // Weights need little precision, but a duplicate of a centre must get
                        // exactly 0.
                        let recompute_limit =
                            16.0 * data.encoder.bound_error(squared_norm, max_squared_norm);
                        if any(trial_costs, |d| d < recompute_limit) {
                            for (d, trial) in trial_costs
                                .iter_mut()
                                .zip(trials.chunks(column_count))
                                .filter(|(d, _)| **d < recompute_limit)
                            {
                                *d = to_sampling_weight(
                                    squared_distance(data.rows.row(first + r), trial),
                                    data,
                                );
                            }
                        }
                        *cost = trial_costs.map(|d| select_min(d, cost[best_trial]));
                        sums = std::array::from_fn(|t| sums[t] + f64::from(cost[t]));
                    }
                }
            },
        );
        sums
    };
    costs.par_chunks_mut(BLOCK_ROWS).enumerate().map(try_block).collect()
}

/// Converts the distance `squared` to encoded units. The result is 0 only if the distance is.
fn to_sampling_weight(squared: f64, data: &KMeans) -> f32 {
    if squared == 0.0 {
        0.0
    } else {
        ((squared * data.encoder.squared_scale()) as f32).max(f32::MIN_POSITIVE)
    }
}
