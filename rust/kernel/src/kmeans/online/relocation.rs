//! Moves redundant centres to groups of rows that have none, such as a small cluster that the
//! seeding sample missed.
//!
//! Rows are sampled in proportion to their cost. A sampled row becomes a centre if its estimated
//! gain clearly exceeds the cost of the cheapest merge of two clusters, by Ward's formula.

use super::training::Training;
use crate::error::{CancelToken, Result};
use crate::product::{Strips, TILE};
use crate::quantized_rows::Targets;
use crate::random::RandomStream;
use crate::simd::{any, run_vectorized};
use rayon::prelude::*;

const MIN_SAMPLE_ROWS_PER_CENTRE: usize = 4;
/// The pairs of the sample cost this fraction of a pass over all rows.
const PASS_FRACTION: f64 = 0.25;
/// A gain must be this multiple of the merge cost, which covers its sampling error.
const MIN_GAIN_RATIO: f64 = 2.0;

/// Relocates centres, given the cluster `sizes`. Returns whether any has moved.
pub fn relocate_centres(
    training: &mut Training,
    sizes: &[f64],
    rng: &mut RandomStream,
    cancel: &CancelToken,
) -> Result<bool> {
    let (rows, k) = (training.rows, sizes.len());
    let mut sample = Sample::draw(training, rng);
    if sample.positions.is_empty() {
        return Ok(false);
    }
    let targets = Targets::from_positions(rows, &sample.positions);
    let get_row = |index: usize| rows.row(sample.positions[index]);
    let mut candidates = map_costs(&targets, get_row, cancel, |index, costs| {
        (sample.estimate_gain(index, costs), index)
    })?;
    candidates.sort_by(|a, b| b.0.total_cmp(&a.0));
    let get_centre = |c: usize| &training.centres[c * rows.depth..][..rows.depth];
    let mut merges = map_costs(&training.targets, get_centre, cancel, |source, costs| {
        let score_merge = |c: usize| {
            let weight = sizes[source] * sizes[c] / (sizes[source] + sizes[c]).max(1.0);
            (weight * f64::from(costs[c]), source, c)
        };
        let partners = (0..k).filter(|&c| c != source && sizes[c] > 0.0);
        partners.map(score_merge).min_by(|a, b| a.0.total_cmp(&b.0))
    })?
    .into_iter()
    .flatten()
    .collect::<Vec<_>>();
    merges.sort_by(|a, b| a.0.total_cmp(&b.0));

    let mut new_labels: Vec<i32> = (0..k as i32).collect();
    let (mut is_merged, mut strips) = (vec![false; k], Strips::new(targets.count));
    let mut candidates = candidates.into_iter();
    'merges: for (merge_cost, source, target) in merges {
        if is_merged[source] || (is_merged[target] && sizes[source] > 0.0) {
            continue;
        }
        // Earlier relocations only lower a gain, so the first estimates bound the current ones.
        let min_gain = MIN_GAIN_RATIO * merge_cost;
        let index = loop {
            cancel.check()?;
            let Some((_, index)) = candidates.next().filter(|pair| pair.0 > min_gain) else {
                break 'merges;
            };
            targets.fill_costs([rows.row(sample.positions[index])].into_iter(), &mut strips);
            if sample.estimate_gain(index, strips.row(0)) > min_gain {
                break index;
            }
        };
        for (cost, &new_cost) in sample.costs.iter_mut().zip(&*strips.row(0)) {
            *cost = new_cost.min(*cost);
        }
        training.relocate_centre(source, target, sample.positions[index]);
        new_labels[source] = target as i32;
        (is_merged[source], is_merged[target]) = (true, true);
    }
    let has_moved = is_merged.contains(&true);
    if has_moved {
        training.labels.iter_mut().for_each(|label| *label = new_labels[*label as usize]);
        training.update_centres();
    }
    Ok(has_moved)
}

/// Calls `visit` with each target's index and its costs to all `targets`, and collects the results.
fn map_costs<'a, T: Send>(
    targets: &Targets,
    get_point: impl Fn(usize) -> &'a [i32] + Sync,
    cancel: &CancelToken,
    visit: impl Fn(usize, &[i32]) -> T + Sync,
) -> Result<Vec<T>> {
    let map_tile = |strips: &mut Strips<i32>, first: usize| {
        cancel.check()?;
        let tile = first..targets.count.min(first + TILE);
        run_vectorized(
            #[inline(always)]
            || targets.fill_costs(tile.clone().map(&get_point), strips),
        );
        Ok(tile.map(|index| visit(index, strips.row(index - first))).collect())
    };
    let firsts = (0..targets.count).into_par_iter().step_by(TILE);
    let tiles: Vec<Vec<T>> =
        firsts.map_init(|| Strips::new(targets.count), map_tile).collect::<Result<_>>()?;
    Ok(tiles.into_iter().flatten().collect())
}

#[derive(Default)]
struct Sample {
    positions: Vec<usize>,
    costs: Vec<i32>,
    /// The inverse of each row's inclusion probability.
    weights: Vec<f64>,
}

impl Sample {
    /// Draws a systematic sample, with probabilities proportional to the costs.
    fn draw(training: &Training, rng: &mut RandomStream) -> Self {
        let (row_count, k) = (training.costs.len(), training.targets.count);
        let size = (PASS_FRACTION * (row_count * k) as f64).sqrt();
        let size = size.max((MIN_SAMPLE_ROWS_PER_CENTRE * k) as f64);
        let interval = training.costs.iter().map(|&cost| f64::from(cost)).sum::<f64>() / size;
        let (mut sample, mut remainder) = (Self::default(), rng.draw_uniform() * interval);
        for (position, &cost) in training.costs.iter().enumerate() {
            remainder -= f64::from(cost);
            if remainder < 0.0 {
                remainder = remainder.rem_euclid(interval);
                sample.positions.push(position);
                sample.costs.push(cost as i32);
                sample.weights.push((interval / f64::from(cost)).max(1.0));
            }
        }
        sample
    }

    /// Estimates the decrease of the total cost from a new centre at the sampled row `candidate`,
    /// whose costs to the sample are `new_costs`. The largest term is omitted as noise.
    fn estimate_gain(&self, candidate: usize, new_costs: &[i32]) -> f64 {
        /// The number of rows tested with one branch.
        const CHUNK_LENGTH: usize = 64;
        let (mut sum, mut max_term) = (0.0, 0f64);
        let chunks = self.costs.chunks(CHUNK_LENGTH).zip(new_costs.chunks(CHUNK_LENGTH));
        for (first, (costs, new_costs)) in (0..).step_by(CHUNK_LENGTH).zip(chunks) {
            if !any(costs.iter().zip(new_costs), |(old, new)| new < old) {
                continue;
            }
            for (index, (&old, &new)) in (first..).zip(costs.iter().zip(new_costs)) {
                if new < old && index != candidate {
                    let term = self.weights[index] * f64::from(old - new);
                    (sum, max_term) = (sum + term, max_term.max(term));
                }
            }
        }
        sum - max_term + f64::from(self.costs[candidate] - new_costs[candidate])
    }
}
