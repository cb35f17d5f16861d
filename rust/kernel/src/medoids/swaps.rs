//! The state of one restart, and the change in its cost when a row replaces a medoid.

use super::{BAND_ROWS, MIN_TASK_DISTANCES};
use crate::product::STRIP;
use crate::simd::{argmin, run_vectorized, select_min, sum_pairs};
use rayon::prelude::*;

/// One row in this many is a swap candidate in each round.
const ROWS_PER_CANDIDATE: usize = 32;
/// A swap must save more than this fraction of the cost, which exceeds the rounding error.
const TIE_TOLERANCE: f64 = 1e-12;

/// The change in a search's cost under each row's best swap.
pub struct SwapScan<'a> {
    pub search: &'a SwapSearch,
    /// One value for each row added so far; rows are added in order.
    pub cost_changes: Vec<f64>,
    /// The losses of the added rows, indexed by strip of candidates and then medoid. The last line
    /// of each strip has their gains.
    partial_sums: Vec<[f64; STRIP]>,
}

impl<'a> SwapScan<'a> {
    pub fn new(search: &'a SwapSearch) -> Self {
        let line_count = search.nearest.len().div_ceil(STRIP) * (search.rows.len() + 1);
        Self { search, cost_changes: Vec::new(), partial_sums: vec![[0.0; STRIP]; line_count] }
    }

    /// Adds the rows of `band`. `row_distances` starts at the strip of the band's first row.
    pub fn add_band(&mut self, band: &[usize], row_distances: &[f64]) {
        let (search, k, target_count) =
            (self.search, self.search.rows.len(), row_distances.len() / band.len());
        let compute_cost_change = |(&row, row_distances): (&usize, &[f64])| {
            let (mut losses, gain) =
                search.evaluate_swaps(band[0], &row_distances[band[0] % STRIP..]);
            let earlier_sums = &self.partial_sums[row / STRIP * (k + 1)..];
            losses.iter_mut().zip(earlier_sums).for_each(|(loss, line)| *loss += line[row % STRIP]);
            losses[argmin(&losses)] - (gain + earlier_sums[k][row % STRIP])
        };
        let rows = band
            .par_iter()
            .zip(row_distances.par_chunks(target_count))
            .with_min_len(MIN_TASK_DISTANCES / target_count + 1);
        self.cost_changes.par_extend(rows.map(compute_cost_change));

        let strips = self.partial_sums.par_chunks_mut(k + 1).skip(band[0] / STRIP).enumerate();
        strips.with_min_len(MIN_TASK_DISTANCES / (BAND_ROWS * STRIP) + 1).for_each(
            |(strip, lines)| {
                let (gains, losses) = lines.split_last_mut().expect("there is a line of gains");
                run_vectorized(
                    #[inline(always)]
                    || {
                        for (&row, row_distances) in
                            band.iter().zip(row_distances.chunks(target_count))
                        {
                            let (nearest_distance, second_distance) =
                                (search.nearest_distance[row], search.second_distance[row]);
                            let partial_sums =
                                losses[search.nearest[row] as usize].iter_mut().zip(&mut *gains);
                            for ((loss, gain), &d) in
                                partial_sums.zip(&row_distances[strip * STRIP..])
                            {
                                *loss += compute_loss(d, nearest_distance, second_distance);
                                *gain += compute_gain(d, nearest_distance);
                            }
                        }
                    },
                )
            },
        );
    }
}

/// Returns a row's gain from a new medoid at distance `d`, whichever medoid is removed.
#[inline(always)]
fn compute_gain(d: f64, nearest_distance: f64) -> f64 {
    nearest_distance - select_min(d, nearest_distance)
}

/// Returns a row's loss if its medoid is removed and it moves to the new one or to its second
/// nearest.
#[inline(always)]
fn compute_loss(d: f64, nearest_distance: f64, second_distance: f64) -> f64 {
    select_min(d, second_distance) - select_min(d, nearest_distance)
}

pub struct SwapSearch {
    pub rows: Vec<usize>,
    /// The distances from the medoids, indexed by medoid and then row.
    row_distances: Vec<f64>,
    /// Indexed by row, as are the next two fields: the nearest medoid.
    pub nearest: Vec<u32>,
    pub nearest_distance: Vec<f64>,
    second_distance: Vec<f64>,
    pub cost: f64,
    pub swap_count: usize,
}

impl SwapSearch {
    pub fn new(row_distances: Vec<f64>, rows: Vec<usize>) -> Self {
        let row_count = row_distances.len() / rows.len();
        let (nearest, nearest_distance, second_distance) =
            (vec![0; row_count], vec![0.0; row_count], vec![0.0; row_count]);
        let mut search = Self {
            rows,
            row_distances,
            nearest,
            nearest_distance,
            second_distance,
            cost: 0.0,
            swap_count: 0,
        };
        (0..row_count).for_each(|row| search.update_nearest(row));
        search.cost = search.nearest_distance.iter().sum();
        search
    }

    fn update_nearest(&mut self, row: usize) {
        let (mut nearest, mut nearest_distance, mut second_distance) =
            (0, f64::INFINITY, f64::INFINITY);
        for (medoid, &d) in (0..).zip(self.row_distances[row..].iter().step_by(self.nearest.len()))
        {
            second_distance = select_min(d.max(nearest_distance), second_distance);
            (nearest, nearest_distance) =
                if d < nearest_distance { (medoid, d) } else { (nearest, nearest_distance) };
        }
        (self.nearest[row], self.nearest_distance[row], self.second_distance[row]) =
            (nearest, nearest_distance, second_distance);
    }

    /// Returns the rows with the lowest `scores` in each cluster. The lowest overall would
    /// concentrate around a few medoids.
    pub fn select_candidates(&self, scores: &[f64]) -> Vec<usize> {
        let (nearest_medoids, mut rows): (_, Vec<usize>) =
            (&self.nearest, (0..scores.len()).collect());
        rows.sort_by(|&a, &b| {
            nearest_medoids[a].cmp(&nearest_medoids[b]).then(scores[a].total_cmp(&scores[b]))
        });
        let clusters = rows.chunk_by(|&a, &b| nearest_medoids[a] == nearest_medoids[b]);
        clusters
            .flat_map(|rows| &rows[..rows.len().div_ceil(ROWS_PER_CANDIDATE)])
            .copied()
            .collect()
    }

    /// Tries each of `rows` as a new medoid, given their row-major `row_distances`.
    pub fn try_swaps(&mut self, rows: &[usize], row_distances: &[f64]) {
        let row_count = self.nearest.len();
        let (mut next, mut batch_size) = (0, BAND_ROWS);
        while next < rows.len() {
            // Swaps are rare after the first few, so several rows are evaluated at once.
            let batch = (next..rows.len().min(next + batch_size)).into_par_iter();
            let evaluate_row = |index: usize| {
                self.find_best_swap(&row_distances[index * row_count..][..row_count])
            };
            let best_swaps: Vec<_> =
                batch.with_min_len(MIN_TASK_DISTANCES / row_count + 1).map(evaluate_row).collect();
            batch_size *= 2;
            for (cost_change, medoid) in best_swaps {
                let (row, index) = (rows[next], next);
                next += 1;
                if cost_change < -TIE_TOLERANCE * self.cost && !self.rows.contains(&row) {
                    self.apply_swap(medoid, row, &row_distances[index * row_count..][..row_count]);
                    batch_size = 4;
                    break;
                }
            }
        }
    }

    /// Returns the lowest cost change for a candidate with `row_distances`, and the medoid that it
    /// replaces.
    fn find_best_swap(&self, row_distances: &[f64]) -> (f64, usize) {
        let (losses, gain) = self.evaluate_swaps(0, row_distances);
        let medoid = argmin(&losses);
        (losses[medoid] - gain, medoid)
    }

    fn apply_swap(&mut self, medoid: usize, row: usize, row_distances: &[f64]) {
        let medoid_distances =
            &mut self.row_distances[medoid * row_distances.len()..][..row_distances.len()];
        let is_affected =
            |&j: &usize| medoid_distances[j].min(row_distances[j]) <= self.second_distance[j];
        let affected: Vec<usize> = (0..row_distances.len()).filter(is_affected).collect();
        medoid_distances.copy_from_slice(row_distances);
        affected.into_iter().for_each(|j| self.update_nearest(j));
        (self.rows[medoid], self.cost) = (row, self.nearest_distance.iter().sum());
        self.swap_count += 1;
    }

    /// Returns the loss per removed medoid and the total gain of the rows from `first_row` on, for
    /// a candidate with `row_distances`.
    fn evaluate_swaps(&self, first_row: usize, row_distances: &[f64]) -> (Vec<f64>, f64) {
        const CHUNK_LENGTH: usize = 256;
        // Four partial sums break the dependency chain between consecutive rows of one cluster.
        let mut partial_sums = vec![[0.0; 4]; self.rows.len()];
        let mut losses = [0.0; CHUNK_LENGTH];
        let gain = run_vectorized(
            #[inline(always)]
            || {
                for (chunk_start, row_distances) in
                    (first_row..).step_by(CHUNK_LENGTH).zip(row_distances.chunks(CHUNK_LENGTH))
                {
                    let bounds = self.nearest_distance[chunk_start..]
                        .iter()
                        .zip(&self.second_distance[chunk_start..]);
                    for ((loss, &d), (&nearest_distance, &second_distance)) in
                        losses.iter_mut().zip(row_distances).zip(bounds)
                    {
                        *loss = compute_loss(d, nearest_distance, second_distance);
                    }
                    let nearest_medoids =
                        self.nearest[chunk_start..].iter().zip(&losses[..row_distances.len()]);
                    for (t, (&medoid, loss)) in nearest_medoids.enumerate() {
                        partial_sums[medoid as usize][t % 4] += loss;
                    }
                }
                sum_pairs(row_distances, &self.nearest_distance[first_row..], compute_gain)
            },
        );
        (partial_sums.iter().map(|partial_sum| partial_sum.iter().sum()).collect(), gain)
    }
}
