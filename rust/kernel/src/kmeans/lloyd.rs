//! Lloyd's iteration, with Hamerly's (2010) bound to skip rows that cannot change cluster.

use super::centres::{CentreSums, UNASSIGNED};
use super::{BLOCK_ROWS, EncodedCentres, KMeans, Solution};
use crate::Rows;
use crate::error::{CancelToken, Error, Result};
use crate::product::{Strips, TILE};
use crate::quantized_product::prefetch_row;
use crate::simd::{ARCH, select_min, squared_distance};
use pulp::Simd;
use rayon::prelude::*;
use std::hint::select_unpredictable;

/// Each row's nearest centre, and the sums of each centre's rows, updated as the centres move.
pub struct Partition<'a> {
    data: &'a KMeans<'a>,
    pub labels: Vec<i32>,
    pub sums: CentreSums<'a>,
    /// A lower bound on how much nearer each row is to its centre than to any other, in encoded
    /// units.
    distance_slacks: Vec<f64>,
    /// The centres at the last assignment.
    centres: Vec<f64>,
}

impl<'a> Partition<'a> {
    pub fn new(data: &'a KMeans, centres: &[f64]) -> Self {
        let (row_count, k) = (data.rows.row_count(), centres.len() / data.rows.column_count());
        let (labels, distance_slacks) = (vec![UNASSIGNED; row_count], vec![0.0; row_count]);
        Self {
            data,
            labels,
            sums: CentreSums::new(data, k),
            distance_slacks,
            centres: centres.to_vec(),
        }
    }

    /// Assigns each row to the nearest of `centres`, and returns whether any row moved.
    pub fn assign_rows(&mut self, centres: &[f64], cancel: &CancelToken) -> Result<bool> {
        let moves = self.find_moves(centres, cancel)?;
        let moved = !moves.iter().all(Vec::is_empty);
        self.sums.apply_moves(moves.into_iter().flatten());
        Ok(moved)
    }

    /// Adopts `labels` from another search, and updates the sums. The distance slacks must not
    /// have been set by [`Self::assign_rows`].
    pub fn set_labels(&mut self, labels: Vec<i32>) {
        let pairs = self.labels.iter().zip(&labels).enumerate();
        let moves = pairs.map(|(row, (&old, &new))| (row, old, new));
        self.sums.apply_moves(moves.filter(|(_, old, new)| old != new));
        self.labels = labels;
    }

    /// Returns the index of the nearest of `centres` for each row, without updating the sums.
    pub fn into_labels(mut self, centres: &[f64], cancel: &CancelToken) -> Result<Vec<i32>> {
        self.find_moves(centres, cancel).map(|_| self.labels)
    }

    /// Updates the labels but not the sums. Returns, by block, each moved row with its old and new
    /// label.
    fn find_moves(
        &mut self,
        centres: &[f64],
        cancel: &CancelToken,
    ) -> Result<Vec<Vec<(usize, i32, i32)>>> {
        let data = self.data;
        let slack_decrements = compute_slack_decrements(data, &self.centres, centres);
        self.centres.copy_from_slice(centres);
        let step = Assignment {
            data,
            targets: data.encode_centres(centres),
            centres: Rows::from_validated(centres, data.rows.column_count()),
        };
        let blocks = self
            .labels
            .par_chunks_mut(BLOCK_ROWS)
            .zip(self.distance_slacks.par_chunks_mut(BLOCK_ROWS));
        let assign = |(block, (labels, distance_slacks))| {
            cancel.check().map(|()| {
                step.assign_rows(block * BLOCK_ROWS, labels, distance_slacks, &slack_decrements)
            })
        };
        blocks.enumerate().map(assign).collect()
    }

    fn fill_empty_clusters(&mut self) -> Result<()> {
        let centres = Rows::from_validated(&self.centres, self.data.rows.column_count());
        while let Some(empty) = self.sums.sizes.iter().position(|&size| size == 0) {
            let compute_cost = |i, c| squared_distance(self.data.rows.row(i), centres.row(c));
            let row = find_farthest_row(&self.labels, &self.sums.sizes, compute_cost)?;
            self.sums.apply_moves([(row, self.labels[row], empty as i32)].into_iter());
            (self.labels[row], self.distance_slacks[row]) = (empty as i32, 0.0);
        }
        Ok(())
    }
}

pub fn run_lloyd(data: &KMeans, mut centres: Vec<f64>, cancel: &CancelToken) -> Result<Solution> {
    let column_count = data.rows.column_count();
    let k = centres.len() / column_count;
    let mut partition = Partition::new(data, &centres);
    let (mut iterations, mut converged) = (0, false);
    while iterations < data.max_iterations && !converged {
        iterations += 1;
        converged = !partition.assign_rows(&centres, cancel)?;
        partition.fill_empty_clusters()?;
        partition.sums.update_centres(&mut centres);
    }

    let labels = partition.labels;
    // The running sums carry the rounding error of every move, so the reported centres are
    // recomputed.
    let mut sums = CentreSums::new(data, k);
    sums.apply_moves(labels.iter().enumerate().map(|(row, &label)| (row, UNASSIGNED, label)));
    sums.update_centres(&mut centres);
    let compute_cost = |i: usize, label: i32| {
        squared_distance(
            data.rows.row(i),
            &centres[label as usize * column_count..][..column_count],
        )
    };
    let compute_block_cost = |(block, labels): (usize, &[i32])| {
        (block * BLOCK_ROWS..).zip(labels).map(|(i, &l)| compute_cost(i, l)).sum()
    };
    let cost = labels
        .par_chunks(BLOCK_ROWS)
        .enumerate()
        .map(compute_block_cost)
        .collect::<Vec<f64>>()
        .iter()
        .sum();
    Ok(Solution { labels, centres, cost, iterations, converged })
}

/// Returns, by cluster, the maximum decrease of a distance slack: the shift of its centre plus the
/// largest shift of any other.
fn compute_slack_decrements(data: &KMeans, before: &[f64], after: &[f64]) -> Vec<f64> {
    let column_count = data.rows.column_count();
    let compute_shift = |(a, b)| (squared_distance(a, b) * data.encoder.squared_scale()).sqrt();
    let shifts: Vec<f64> =
        before.chunks(column_count).zip(after.chunks(column_count)).map(compute_shift).collect();
    let update_top_two =
        |(first, second): (f64, f64), &s: &f64| (first.max(s), second.max(first.min(s)));
    let (first, second) = shifts.iter().fold((0.0, 0.0), update_top_two);
    shifts
        .iter()
        .map(|&centre_shift| centre_shift + if centre_shift == first { second } else { first })
        .collect()
}

/// Returns the row to move to an empty cluster: the farthest from its centre, among clusters of two
/// or more rows.
pub(crate) fn find_farthest_row(
    labels: &[i32],
    sizes: &[usize],
    distance: impl Fn(usize, usize) -> f64,
) -> Result<usize> {
    let mut farthest = (0.0, None);
    for (i, &label) in labels.iter().enumerate().filter(|&(_, &label)| sizes[label as usize] > 1) {
        let distance = distance(i, label as usize);
        if distance > farthest.0 {
            farthest = (distance, Some(i));
        }
    }
    farthest.1.ok_or(Error::TooFewDistinct(sizes.len()))
}

struct Assignment<'a> {
    data: &'a KMeans<'a>,
    centres: Rows<'a>,
    targets: EncodedCentres,
}

impl Assignment<'_> {
    /// Relabels the rows from `first_row` on, and returns the moves.
    fn assign_rows(
        &self,
        first_row: usize,
        labels: &mut [i32],
        distance_slacks: &mut [f64],
        slack_decrements: &[f64],
    ) -> Vec<(usize, i32, i32)> {
        let (mut pending_rows, mut pending_count) = ([0u16; BLOCK_ROWS], 0);
        for (r, (distance_slack, &label)) in distance_slacks.iter_mut().zip(&*labels).enumerate() {
            *distance_slack -= slack_decrements[label.max(0) as usize];
            pending_rows[pending_count] = r as u16;
            pending_count += usize::from(*distance_slack <= 0.0);
        }
        relabel(self, first_row, &pending_rows[..pending_count], labels, distance_slacks)
    }

    /// Returns the nearest centre of row `i`, the lowest on a tie, and its distance slack.
    #[inline(always)]
    fn find_nearest_centre<S: Simd>(&self, simd: S, i: usize, products: &[f32]) -> (i32, f64) {
        let k = self.targets.squared_norms.len();
        let (lowest, second, best) = find_two_smallest(simd, products, k);
        let squared_norm = self.data.squared_norms[i];
        let best_upper_bound = lowest
            + squared_norm
            + self.data.encoder.bound_error(squared_norm, self.targets.squared_norms[best]);
        let second_lower_bound = second + squared_norm;
        if best_upper_bound < second_lower_bound {
            return (
                best as i32,
                f64::from(second_lower_bound).sqrt() - f64::from(best_upper_bound).sqrt(),
            );
        }
        let compute_exact =
            |c: usize| (squared_distance(self.data.rows.row(i), self.centres.row(c)), c);
        let candidates =
            (0..k).filter(|&c| products[c] + squared_norm <= best_upper_bound).map(compute_exact);
        (candidates.min_by(|a, b| a.0.total_cmp(&b.0)).map_or(best, |(_, c)| c) as i32, 0.0)
    }
}

/// Finds the nearest centres of `pending_rows`, which are relative to the block at `first_row`.
#[pulp::with_simd(relabel = *ARCH)]
#[inline(always)]
fn relabel_with<'a, S: Simd>(
    simd: S,
    step: &'a Assignment<'a>,
    first_row: usize,
    pending_rows: &'a [u16],
    labels: &'a mut [i32],
    distance_slacks: &'a mut [f64],
) -> Vec<(usize, i32, i32)> {
    let (mut strips, mut moves) = (Strips::new(step.centres.row_count()), Vec::new());
    for (index, tile) in pending_rows.chunks(TILE).enumerate() {
        for &r in pending_rows.iter().skip((index + 1) * TILE).take(TILE) {
            prefetch_row(step.data.get_query(first_row + r as usize));
        }
        step.data.multiply_tile(
            tile.iter().map(|&r| first_row + r as usize),
            &step.targets,
            &mut strips,
        );
        for (t, r) in tile.iter().map(|&r| r as usize).enumerate() {
            let (label, distance_slack) =
                step.find_nearest_centre(simd, first_row + r, strips.row(t));
            if label != labels[r] {
                moves.push((first_row + r, labels[r], label));
            }
            (labels[r], distance_slacks[r]) = (label, distance_slack);
        }
    }
    moves
}

/// Returns the minimum of the first `k` of `values`, the second smallest, and the first index of
/// the minimum. The other values are padding to full vectors. No branch depends on a value.
#[inline(always)]
fn find_two_smallest<S: Simd>(simd: S, values: &[f32], k: usize) -> (f32, f32, usize) {
    if k < 16 {
        // Scalar code is faster for so few values.
        let (mut first, mut second, mut index) = (f32::INFINITY, f32::INFINITY, 0);
        for (position, &value) in values[..k].iter().enumerate() {
            second = select_min(if value < first { first } else { value }, second);
            index = select_unpredictable(value < first, position, index);
            first = select_min(value, first);
        }
        return (first, second, index);
    }
    let lanes = size_of::<S::f32s>() / size_of::<f32>();
    let [infinity, end, step] = [f32::INFINITY, k as f32, lanes as f32].map(|v| simd.splat_f32s(v));
    let lane_indices: [f32; 16] = std::array::from_fn(|lane| lane as f32);
    let mut positions: S::f32s =
        bytemuck::pod_read_unaligned(bytemuck::cast_slice(&lane_indices[..lanes]));
    let (mut firsts, mut seconds, mut min_positions) = (infinity, infinity, positions);
    for &values in S::as_simd_f32s(values).0 {
        let values = simd.select_f32s(simd.less_than_f32s(positions, end), values, infinity);
        seconds = simd.min_f32s(simd.max_f32s(values, firsts), seconds);
        min_positions =
            simd.select_f32s(simd.less_than_f32s(values, firsts), positions, min_positions);
        firsts = simd.min_f32s(values, firsts);
        positions = simd.add_f32s(positions, step);
    }
    let first = simd.reduce_min_f32s(firsts);
    let is_first = simd.equal_f32s(firsts, simd.splat_f32s(first));
    let index = simd.reduce_min_f32s(simd.select_f32s(is_first, min_positions, infinity));
    let others =
        simd.select_f32s(simd.equal_f32s(min_positions, simd.splat_f32s(index)), seconds, firsts);
    (first, simd.reduce_min_f32s(others), (index as usize).min(k - 1))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::CacheLine;

    #[test]
    fn finds_two_smallest_among_ties_at_every_vector_width() {
        for (k, distinct_count) in (1..80).flat_map(|k| [(k, 1), (k, 7), (k, 101)]) {
            let mut lines = [CacheLine([0; 8]); 5];
            let values: &mut [f32] = bytemuck::cast_slice_mut(&mut lines);
            (0..k).for_each(|i| values[i] = 1.0 + ((i * 37 + k) % distinct_count) as f32);
            let mut order: Vec<usize> = (0..k).collect();
            order.sort_by(|&a, &b| values[a].total_cmp(&values[b]));
            let second = order.get(1).map_or(f32::INFINITY, |&i| values[i]);
            let expected = (values[order[0]], second, order[0]);
            assert_eq!(find_two_smallest(pulp::Scalar, values, k), expected);
            assert_eq!(find_two_smallest(pulp::Scalar128b, values, k), expected);
            assert_eq!(find_two_smallest(pulp::Scalar256b, values, k), expected);
            assert_eq!(find_two_smallest(pulp::Scalar512b, values, k), expected);
        }
    }
}
