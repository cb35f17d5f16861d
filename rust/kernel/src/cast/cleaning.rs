//! The final cleaning stage: in row order, each row moves to the cluster at the minimum mean
//! distance.
//!
//! There are many passes, and the late ones move few rows. So each row keeps a lower bound on its
//! mean distance to any other cluster, which only changed clusters can lower, and is re-evaluated
//! only if that bound allows a move.

use super::TIE_TOLERANCE;
use super::totals::{ClusterTotals, Move, PairwiseTotals, UnitRowTotals};
use crate::distance::{Distances, split_into_strips};
use crate::error::{CancelToken, Result, require};
use crate::product::{STRIP, TILE};
use crate::simd::{argmin, run_vectorized, select_min};
use rayon::prelude::*;
use std::ops::Range;

/// This stage has no proof of termination.
const MAX_PASSES: usize = 100;

/// Updates `labels`, and returns whether a pass ended without a move. A singleton never moves, so
/// no cluster is lost.
pub fn clean_clusters(
    distances: &dyn Distances,
    labels: &mut [i32],
    cancel: &CancelToken,
) -> Result<bool> {
    let row_count = distances.row_count();
    let is_valid =
        labels.len() == row_count && labels.iter().all(|l| (0..row_count as i32).contains(l));
    require(is_valid, "each row needs a label below the number of rows")?;
    let mut sizes = vec![0.0; labels.iter().fold(0, |k, &label| k.max(label + 1)) as usize];
    labels.iter().for_each(|&label| sizes[label as usize] += 1.0);
    let mut cleaning = CleaningState {
        totals: match distances.unit_rows() {
            Some(unit_rows) => Box::new(UnitRowTotals::new(unit_rows, labels, sizes.len())),
            None => Box::new(PairwiseTotals::new(distances, labels, sizes.len())),
        },
        labels,
        sizes,
        within_sums: vec![0.0; row_count],
        other_bounds: vec![f64::NEG_INFINITY; row_count],
        moves: Vec::new(),
        applied_move_counts: vec![None; row_count.div_ceil(STRIP)],
        sums: Vec::new(),
    };
    for _ in 0..MAX_PASSES {
        let previous_move_count = cleaning.moves.len();
        for strip in split_into_strips(row_count) {
            let mut next_row = strip.start;
            while next_row < strip.end {
                cancel.check()?;
                next_row = cleaning.reassign_rows(next_row, &strip);
            }
        }
        if cleaning.moves.len() == previous_move_count {
            return Ok(true);
        }
    }
    Ok(false)
}

struct CleaningState<'a> {
    totals: Box<dyn ClusterTotals + 'a>,
    labels: &'a mut [i32],
    sizes: Vec<f64>,
    /// Indexed by row, to within the error bound: the summed distance to its cluster. The next
    /// field is a lower bound on its mean distance to any other cluster.
    within_sums: Vec<f64>,
    other_bounds: Vec<f64>,
    moves: Vec<Move>,
    /// Indexed by strip: the number of moves that its rows' bounds reflect.
    applied_move_counts: Vec<Option<usize>>,
    /// A buffer for the sums of a band of rows.
    sums: Vec<f64>,
}

impl CleaningState<'_> {
    /// Reassigns the rows of `strip` from `first_row` on, until one needs sums that were not
    /// precomputed. Returns that row, or the end of the strip.
    fn reassign_rows(&mut self, first_row: usize, strip: &Range<usize>) -> usize {
        if (first_row..strip.end).all(|row| self.sizes[self.labels[row] as usize] == 1.0) {
            return strip.end;
        }
        self.update_bounds(strip);
        let k = self.sizes.len();
        let band: Vec<usize> = (first_row..strip.end).filter(|&row| self.may_move(row)).collect();
        self.sums.resize(self.sums.len().max(band.len() * k), 0.0);
        self.totals.compute_row_sums(&band, &self.sizes, &mut self.sums[..band.len() * k]);
        let mut index = 0;
        for row in first_row..strip.end {
            let is_in_band = band.get(index) == Some(&row);
            index += usize::from(is_in_band);
            if !self.may_move(row) {
                continue;
            }
            if !is_in_band {
                return row;
            }
            let (from, to) = (self.labels[row] as usize, self.find_best_cluster(row, index - 1));
            if to != from {
                let row_distances = self.totals.compute_distances(row, &band[index..], strip);
                for (sums, d) in self.sums.chunks_mut(k).skip(index).zip(row_distances) {
                    sums[from] -= d;
                    sums[to] += d;
                }
                self.sizes[from] -= 1.0;
                self.sizes[to] += 1.0;
                self.labels[row] = to as i32;
                self.moves.push(Move { row, from, to });
                self.totals.apply_move(Move { row, from, to });
                self.update_bounds(strip);
            }
        }
        strip.end
    }

    fn may_move(&self, row: usize) -> bool {
        let other_member_count = self.sizes[self.labels[row] as usize] - 1.0;
        other_member_count > 0.0
            && self.other_bounds[row]
                < self.within_sums[row] / other_member_count + 3.0 * self.totals.error_bound()
    }

    /// Returns the current cluster of `row`, unless another is strictly nearer than its other
    /// members. Overwrites the row's sums, which are at `index` in the band.
    fn find_best_cluster(&mut self, row: usize, index: usize) -> usize {
        let (current_cluster, k) = (self.labels[row] as usize, self.sizes.len());
        let means = &mut self.sums[index * k..][..k];
        self.within_sums[row] = std::mem::replace(&mut means[current_cluster], f64::INFINITY);
        let current_mean = self.within_sums[row] / (self.sizes[current_cluster] - 1.0);
        run_vectorized(
            #[inline(always)]
            || {
                for (mean, size) in means.iter_mut().zip(&self.sizes) {
                    *mean /= size;
                }
            },
        );
        let nearest = argmin(means);
        if means[nearest] >= current_mean - TIE_TOLERANCE * current_mean.abs() {
            self.other_bounds[row] = means[nearest];
            return current_cluster;
        }
        means[nearest] = current_mean;
        self.other_bounds[row] = means[argmin(means)];
        nearest
    }

    /// Updates the bounds of the rows of `strip` for the clusters that changed since its last
    /// update.
    fn update_bounds(&mut self, strip: &Range<usize>) {
        let applied_count = self.applied_move_counts[strip.start / STRIP].replace(self.moves.len());
        let moves = applied_count.map(|applied_count| &self.moves[applied_count..]);
        let mut changed: Vec<usize> =
            moves.into_iter().flatten().flat_map(|row_move| [row_move.from, row_move.to]).collect();
        changed.sort_unstable();
        changed.dedup();
        self.totals.replay_moves(moves, strip);
        let (totals, labels, sizes) = (&*self.totals, &self.labels[strip.clone()], &self.sizes);
        let compute_bounds = |clusters: &[usize]| {
            let (mut within_sum, mut other_bound) = ([f64::NAN; STRIP], [f64::INFINITY; STRIP]);
            totals.compute_cluster_sums(clusters, sizes, strip, &mut |index, sums| {
                let (cluster, inverse_size) =
                    (clusters[index] as i32, sizes[clusters[index]].recip());
                run_vectorized(
                    #[inline(always)]
                    || {
                        for ((within_sum, other_bound), (&sum, &label)) in
                            within_sum.iter_mut().zip(&mut other_bound).zip(sums.iter().zip(labels))
                        {
                            *within_sum = if label == cluster { sum } else { *within_sum };
                            *other_bound = select_min(
                                if label == cluster { *other_bound } else { sum * inverse_size },
                                *other_bound,
                            );
                        }
                    },
                )
            });
            Box::new((within_sum, other_bound))
        };
        let chunk_results: Vec<_> = changed.par_chunks(8 * TILE).map(compute_bounds).collect();
        for (within_sum, other_bound) in chunk_results.iter().map(|pair| &**pair) {
            for (row, (&within_sum, &other_bound)) in
                strip.clone().zip(within_sum.iter().zip(other_bound))
            {
                self.within_sums[row] =
                    if within_sum.is_nan() { self.within_sums[row] } else { within_sum };
                self.other_bounds[row] = select_min(other_bound, self.other_bounds[row]);
            }
        }
    }
}
