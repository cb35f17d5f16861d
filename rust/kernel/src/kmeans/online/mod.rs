//! k-means for large inputs: online passes over 16-bit rows until the sum of squares barely
//! improves, then the means and each row's nearest centre in double precision.
//!
//! A very large input is trained in up to three stages: each restart on one sample; the best restart
//! on as many rows as all restarts together; and on all rows, if the sample proves insufficient.

mod relocation;
mod sampling;
mod seeding;
mod training;

use super::{KMeans, Settings, Solution};
use crate::error::{CancelToken, Result};
use crate::prediction;
use crate::quantized_product::{ValuePair, quantize_row};
use crate::quantized_rows::QuantizedRows;
use crate::random::RandomStream;
use crate::simd::{dot, run_vectorized, squared_distance, sum_terms};
use crate::{RowSelection, Rows};
use rayon::prelude::*;
use std::sync::Arc;
use training::Training;

/// Below any of these three limits, Lloyd's iteration to a fixed point is fast enough.
const MIN_ROW_COUNT: usize = 10_000;
const MIN_ROWS_PER_CENTRE: usize = 10;
/// The number of operations in one pass.
const MIN_PASS_OPERATIONS: f64 = 5e7;
/// Comparing one distance with the others costs about as much as this many columns.
const COMPARISON_COLUMNS: usize = 8;
/// The squared rounding error of 16 bits may be this fraction of the sum of squares.
const MAX_ROUNDING_FRACTION: f64 = 1e-4;
/// A pass of fewer operations is worth running for a smaller gain.
const EXPENSIVE_PASS_OPERATIONS: f64 = 4e9;
/// The remaining gain is estimated over at most this many further passes.
const MAX_FORECAST_PASSES: usize = 10;

fn count_pass_operations(rows: RowSelection, k: usize) -> f64 {
    (rows.row_count() * (rows.column_count() + COMPARISON_COLUMNS)) as f64 * k as f64
}

/// Returns the relative remaining gain below which the passes stop, at most `max_tolerance`.
///
/// The sum of squares of k means is lower on the fitted rows than on new ones, by the fraction
/// 2 k / rows (as in Mallows's Cp). A smaller gain is mostly overfitting, and is worthless to the
/// rows outside a sample.
fn select_tolerance(rows: RowSelection, k: usize, max_tolerance: f64) -> f64 {
    let cost_factor = match rows.is_exhaustive() {
        true => (count_pass_operations(rows, k) / EXPENSIVE_PASS_OPERATIONS).min(1.0).cbrt(),
        false => 1.0,
    };
    (cost_factor * 2.0 * k as f64 / rows.row_count() as f64).min(max_tolerance)
}

pub struct OnlineKMeans<'a> {
    rows: RowSelection<'a>,
    settings: Settings,
    cancel: &'a CancelToken,
    /// The result of quantizing all rows, once a fit has needed it.
    quantized: Option<Option<Arc<QuantizedRows>>>,
}

impl<'a> OnlineKMeans<'a> {
    pub fn new(rows: RowSelection<'a>, settings: Settings, cancel: &'a CancelToken) -> Self {
        Self { rows, settings, cancel, quantized: None }
    }

    fn is_applicable(&self, k: usize) -> bool {
        self.settings.tolerance > 0.0
            && self.rows.row_count() >= MIN_ROW_COUNT
            && (2..=self.rows.row_count() / MIN_ROWS_PER_CENTRE).contains(&k)
            && count_pass_operations(self.rows, k) >= MIN_PASS_OPERATIONS
    }

    /// Returns the best of the restarts. Returns `None` if the input is small or incomplete, or if
    /// 16 bits cannot resolve the clusters.
    pub fn fit_best(&mut self, k: usize, seed: u64) -> Result<Option<Solution>> {
        if !self.is_applicable(k) {
            return Ok(None);
        }
        let (rows, settings, cancel) = (self.rows, self.settings, self.cancel);
        let row_count = rows.row_count();
        let [restart_size, refinement_size] = [1, settings.restart_count].map(|multiple| {
            sampling::select_sample_size(row_count, k, settings.tolerance, multiple)
        });
        let mut sizes = vec![restart_size, refinement_size, row_count];
        sizes.dedup();
        let mut centres: Option<Vec<f64>> = None;
        for size in sizes {
            let indices = (size < row_count).then(|| sampling::select_sample(rows, size));
            let sample = indices.as_deref().map_or(rows, |indices| rows.with_indices(indices));
            let tolerance = select_tolerance(sample, k, settings.tolerance);
            let stage_settings = Settings { tolerance, ..settings };
            let trained =
                self.train_stage(sample, (k, seed), centres.as_deref(), stage_settings)?;
            let Some(trained) = trained else {
                // A sample can have a sum of squares of 0, although the other rows do not.
                centres = None;
                continue;
            };
            if size == row_count {
                return finish_solution(rows, trained, stage_settings, cancel).map(Some);
            }
            let update =
                update_centres(sample, &trained.labels, &trained.centres, settings, cancel)?;
            let fit = Solution { centres: update.centres, cost: update.initial_cost, ..trained };
            if size == refinement_size
                && let Some(solution) =
                    sampling::extend_to_all_rows(rows, &fit, settings.tolerance, cancel)?
            {
                return Ok(Some(solution));
            }
            centres = Some(fit.centres);
        }
        Ok(None)
    }

    /// Trains on `sample` from `initial_centres`, or else returns the best of the restarts.
    fn train_stage(
        &mut self,
        sample: RowSelection,
        (k, seed): (usize, u64),
        initial_centres: Option<&[f64]>,
        settings: Settings,
    ) -> Result<Option<Solution>> {
        let quantize_sample = || QuantizedRows::new(sample, settings.spherical).map(Arc::new);
        let quantized = match sample.is_exhaustive() {
            true => self.quantized.get_or_insert_with(quantize_sample).clone(),
            false => quantize_sample(),
        };
        let (Some(rows), cancel) = (quantized.as_deref(), self.cancel) else { return Ok(None) };
        if let Some(initial_centres) = initial_centres {
            // They are means of rows of `sample`, so they are within its range.
            let mut centres = vec![0; k * rows.depth];
            let inputs = initial_centres.chunks(rows.column_count);
            for (out, centre) in centres.chunks_mut(rows.depth).zip(inputs) {
                quantize_row(centre, &rows.origin, rows.scale, out);
            }
            let rng = RandomStream::new(seed, settings.restart_count as u64);
            return train_centres(rows, centres, true, rng, settings, cancel);
        }
        let fit_restart = |restart: usize| {
            let mut rng = RandomStream::new(seed, restart as u64);
            let positions = seeding::select_initial_positions(rows, k, &mut rng, cancel)?;
            let centres = positions.iter().flat_map(|&p| rows.row(p)).copied().collect();
            train_centres(rows, centres, false, rng, settings, cancel)
        };
        let restarts = (0..settings.restart_count).into_par_iter().map(fit_restart);
        restarts.filter_map(Result::transpose).try_reduce_with(Solution::select_better).transpose()
    }
}

/// Returns a solution whose cost is in quantized units, and whose centres are rounded.
fn train_centres(
    rows: &QuantizedRows,
    initial_centres: Vec<ValuePair>,
    is_pretrained: bool,
    mut rng: RandomStream,
    settings: Settings,
    cancel: &CancelToken,
) -> Result<Option<Solution>> {
    let mut training = Training::new(rows, settings.spherical, initial_centres);
    // A rounded value has an error variance of 1 / 12, and a cost is rounded too.
    let rounding_cost = rows.row_count() as f64 * (rows.column_count as f64 / 12.0 + 1.0);
    let (mut cost, mut iterations, mut converged) = (f64::INFINITY, 0, false);
    let mut is_relocating = true;
    while iterations < settings.max_iterations && !converged {
        training.run_pass(is_pretrained && iterations == 0, cancel)?;
        iterations += 1;
        let (new_cost, sizes) = training.measure_clusters();
        if rounding_cost > MAX_ROUNDING_FRACTION * new_cost {
            return Ok(None);
        }
        // The gains decay by a power law, so the last one persists for about as many passes again.
        let remaining_gain = (cost - new_cost) * (iterations - 1).min(MAX_FORECAST_PASSES) as f64;
        converged = iterations > 1 && remaining_gain <= settings.tolerance * new_cost;
        cost = new_cost;
        // The rows' costs in the first pass are those of centres that were still moving far.
        if iterations > 1 && is_relocating {
            is_relocating = (iterations == 2 || !converged)
                && iterations < settings.max_iterations
                && relocation::relocate_centres(&mut training, &sizes, &mut rng, cancel)?;
            converged &= !is_relocating;
        }
    }
    let centres = training.centres.chunks(rows.depth).flat_map(|centre| {
        let values = bytemuck::cast_slice::<_, i16>(centre).iter().zip(&rows.origin);
        values.map(|(&value, origin)| f64::from(value) / rows.scale + origin)
    });
    let labels = rows.restore_order(&training.labels);
    Ok(Some(Solution { labels, centres: centres.collect(), cost, iterations, converged }))
}

/// Moves the centres of `trained` to the exact means, and assigns each row to the nearest. Lloyd's
/// iteration continues if a cluster is then empty, or if its next step would exceed the tolerance.
fn finish_solution(
    rows: RowSelection,
    trained: Solution,
    settings: Settings,
    cancel: &CancelToken,
) -> Result<Solution> {
    let column_count = rows.column_count();
    let centres =
        update_centres(rows, &trained.labels, &trained.centres, settings, cancel)?.centres;
    let centre_rows = Rows::from_validated(&centres, column_count);
    let values = rows.source().values();
    let labels =
        rows.select_labels(prediction::assign_nearest(values, column_count, centre_rows, cancel)?);
    let update = update_centres(rows, &labels, &centres, settings, cancel)?;
    let is_improving = trained.converged && update.gain > settings.tolerance * update.initial_cost;
    if update.has_empty_cluster || is_improving {
        let remaining_iterations = (settings.max_iterations - trained.iterations).max(1);
        let values = rows.to_values()?;
        let rows = Rows::new(&values, column_count)?;
        let solution = KMeans::new(rows, settings.spherical, remaining_iterations)?
            .fit_from_centres(centre_rows, cancel)?;
        return Ok(Solution { iterations: trained.iterations + solution.iterations, ..solution });
    }
    Ok(Solution { labels, centres, cost: update.initial_cost, ..trained })
}

struct CentreUpdate {
    centres: Vec<f64>,
    /// The sum of squares before the update, which lowers it by `gain`.
    initial_cost: f64,
    gain: f64,
    has_empty_cluster: bool,
}

/// Computes the means under `labels`, from the rows' differences to `centres`.
fn update_centres(
    rows: RowSelection,
    labels: &[i32],
    centres: &[f64],
    settings: Settings,
    cancel: &CancelToken,
) -> Result<CentreUpdate> {
    const MIN_BLOCK_ROWS: usize = 2048;
    /// This bounds the memory of the partial sums.
    const BLOCK_ROWS_PER_CENTRE: usize = 16;
    let column_count = rows.column_count();
    let k = centres.len() / column_count;
    let block_rows = MIN_BLOCK_ROWS.max(BLOCK_ROWS_PER_CENTRE * k);
    let sum_block = |(block, labels): (usize, &[i32])| {
        cancel.check()?;
        let (mut sums, mut sizes, mut cost) = (vec![0.0; centres.len()], vec![0.0; k], 0.0);
        run_vectorized(
            #[inline(always)]
            || {
                for (i, &label) in (block * block_rows..).zip(labels) {
                    let (row, start) = (rows.read_row(i), label as usize * column_count);
                    let centre = &centres[start..][..column_count];
                    for ((sum, v), c) in sums[start..].iter_mut().zip(row).zip(centre) {
                        *sum += v - c;
                    }
                    sizes[label as usize] += 1.0;
                    cost += sum_terms([row, centre], |[v, c]| [(v - c) * (v - c)])[0];
                }
            },
        );
        Ok((sums, sizes, cost))
    };
    let blocks: Vec<(Vec<f64>, Vec<f64>, f64)> =
        labels.par_chunks(block_rows).enumerate().map(sum_block).collect::<Result<_>>()?;
    let (mut means, mut sizes) = (vec![0.0; centres.len()], vec![0.0; k]);
    for (block_sums, block_sizes, _) in &blocks {
        means.iter_mut().zip(block_sums).for_each(|(sum, value)| *sum += value);
        sizes.iter_mut().zip(block_sizes).for_each(|(size, value)| *size += value);
    }
    let mut update = CentreUpdate {
        centres: centres.to_vec(),
        initial_cost: blocks.iter().map(|block| block.2).sum(),
        gain: 0.0,
        has_empty_cluster: sizes.contains(&0.0),
    };
    let clusters = update.centres.chunks_mut(column_count).zip(means.chunks_mut(column_count));
    for ((centre, mean), size) in clusters.zip(sizes).filter(|cluster| cluster.1 > 0.0) {
        mean.iter_mut().zip(&*centre).for_each(|(value, c)| *value = *value / size + c);
        let norm = if settings.spherical { dot(mean, mean).sqrt() } else { 1.0 };
        if norm > 0.0 {
            let initial_distance = squared_distance(mean, centre);
            centre.iter_mut().zip(&*mean).for_each(|(c, value)| *c = value / norm);
            update.gain += size * (initial_distance - squared_distance(mean, centre));
        }
    }
    Ok(update)
}
