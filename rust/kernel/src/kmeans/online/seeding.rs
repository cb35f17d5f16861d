//! Greedy k-means++ on a sample of the quantized rows.

use crate::error::{CancelToken, Result};
use crate::product::{Strips, TILE};
use crate::quantized_rows::{QuantizedRows, Targets};
use crate::random::{RandomStream, find_weighted_index};
use crate::simd::run_vectorized;

const MIN_SAMPLE_ROWS_PER_CENTRE: usize = 4;
/// With this many rows for each sampled one, the seeding costs a quarter of a pass over all rows.
const ROWS_PER_SAMPLED_ROW: usize = 4 * TILE;
/// A draw first selects a block of this many rows by its summed cost.
const BLOCK_ROWS: usize = 128;

/// Returns the positions of `k` initial centres. They repeat if the sample has too few distinct rows.
pub fn select_initial_positions(
    rows: &QuantizedRows,
    k: usize,
    rng: &mut RandomStream,
    cancel: &CancelToken,
) -> Result<Vec<usize>> {
    let row_count = rows.row_count();
    let sample_size = (row_count / ROWS_PER_SAMPLED_ROW).max(MIN_SAMPLE_ROWS_PER_CENTRE * k);
    let sample: Vec<usize> =
        (rng.draw_index(row_count)..).take(sample_size).map(|p| p % row_count).collect();
    let (targets, mut strips) = (Targets::from_positions(rows, &sample), Strips::new(sample_size));
    let (mut costs, mut block_costs) = (vec![i32::MAX; sample_size], Vec::new());
    let (mut trials, mut positions) = ([sample[0]; TILE], Vec::with_capacity(k));
    while positions.len() < k {
        cancel.check()?;
        run_vectorized(
            #[inline(always)]
            || {
                targets.fill_costs(trials.iter().map(|&p| rows.row(p)), &mut strips);
                let mut best = (i64::MAX, 0);
                for trial in 0..TILE {
                    best = best.min((sum_minima(&costs, strips.row(trial)), trial));
                }
                positions.push(trials[best.1]);
                for (cost, &trial_cost) in costs.iter_mut().zip(&*strips.row(best.1)) {
                    *cost = trial_cost.min(*cost);
                }
                block_costs.clear();
                for block in costs.chunks(BLOCK_ROWS) {
                    block_costs.push(sum_minima(block, block) as f64);
                }
            },
        );
        let total_cost: f64 = block_costs.iter().sum();
        if total_cost > 0.0 {
            trials = std::array::from_fn(|_| {
                let threshold = rng.draw_uniform() * total_cost;
                let (block, remainder) =
                    find_weighted_index(threshold, block_costs.iter().copied());
                let weights = costs[block * BLOCK_ROWS..].iter().take(BLOCK_ROWS);
                let offset = find_weighted_index(remainder, weights.map(|&c| f64::from(c))).0;
                sample[block * BLOCK_ROWS + offset]
            });
        }
    }
    Ok(positions)
}

#[inline(always)]
fn sum_minima(first: &[i32], second: &[i32]) -> i64 {
    let mut sum = 0;
    for (&a, &b) in first.iter().zip(second) {
        sum += i64::from(a.min(b));
    }
    sum
}
