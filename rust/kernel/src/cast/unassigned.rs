//! The distances from each moved row to all rows that are not yet in a closed cluster.

use super::quantized::QuantizedRows;
use super::{add_row, dot, summed_distance};
use crate::distance::{Distances, fill_rows};
use crate::nearest::select_nearest;
use crate::product::TILE;

/// Identifies the rows likely to move next: those with the lowest `scores`, up to `limit`.
pub struct PrefetchHint<'a> {
    pub scores: &'a [f64],
    pub limit: f64,
}

pub trait UnassignedDistances {
    /// Records that the row at `position` joins the open cluster (`sign` 1) or leaves it (-1), and
    /// returns its distances to all positions. They may be approximate, but each compares correctly
    /// with the threshold.
    fn record_move(&mut self, position: usize, sign: f64, hint: PrefetchHint) -> &[f64];

    /// Returns the maximum error of a sum of those distances over the open cluster.
    fn error_bound(&self) -> f64 {
        0.0
    }

    /// Returns the exact summed distance from `position` to the open cluster.
    fn compute_exact_sum(&self, _position: usize, approximate_sum: f64) -> f64 {
        approximate_sum
    }

    /// Records that the cluster is closed. Returns whether the positions that are infinite in
    /// `seed_scores` were dropped, which leaves `unassigned_count` of them.
    fn close_cluster(&mut self, _unassigned_count: usize, _seed_scores: &[f64]) -> bool {
        false
    }
}

const MAX_BATCH_ROWS: usize = 2 * TILE;

/// The distances from recently requested positions to all positions.
struct RowCache {
    /// The cache slot of each position.
    slots: Vec<Option<usize>>,
    /// The position whose distances each slot of `values` stores. Slots are reused cyclically.
    slot_positions: Vec<Option<usize>>,
    values: Vec<f64>,
    next_slot: usize,
}

impl RowCache {
    fn new(row_count: usize, slot_count: usize) -> Self {
        let (slots, slot_positions) = (vec![None; row_count], vec![None; slot_count]);
        Self { slots, slot_positions, values: vec![0.0; slot_count * row_count], next_slot: 0 }
    }

    /// Evicts all rows, and lowers the number of positions to `row_count`.
    fn reset(&mut self, row_count: usize) {
        self.slots = vec![None; row_count];
        self.slot_positions.fill(None);
    }

    /// Returns the distances from `position`. On a miss, `fill(positions, out)` computes them,
    /// together with those of up to `prefetch_count` positions that `hint` identifies.
    fn get_or_fill(
        &mut self,
        position: usize,
        hint: PrefetchHint,
        prefetch_count: usize,
        fill: impl FnOnce(&[usize], &mut [f64]),
    ) -> &[f64] {
        let row_count = self.slots.len();
        if let Some(slot) = self.slots[position] {
            return &self.values[slot * row_count..][..row_count];
        }
        let mut batch = vec![position];
        if prefetch_count > 0 {
            let is_uncached = |other: usize| other != position && self.slots[other].is_none();
            let prefetched = select_nearest(hint.scores, prefetch_count, is_uncached);
            batch.extend(
                prefetched.iter().filter(|other| other.0 <= hint.limit).map(|other| other.1),
            );
        }
        if self.next_slot + batch.len() > self.slot_positions.len() {
            self.next_slot = 0;
        }
        for (slot, &position) in (self.next_slot..).zip(&batch) {
            if let Some(evicted) = self.slot_positions[slot].replace(position) {
                self.slots[evicted] = None;
            }
            self.slots[position] = Some(slot);
        }
        let out = &mut self.values[self.next_slot * row_count..][..batch.len() * row_count];
        fill(&batch, out);
        self.next_slot += batch.len();
        &out[..row_count]
    }
}

/// The source for any metric. One row's distances cost as much as a tile's, so those of the likely
/// next rows are fetched with it.
pub struct CachedSource<'a> {
    distances: &'a dyn Distances,
    cache: RowCache,
}

impl<'a> CachedSource<'a> {
    const MAX_CACHED_DISTANCES: usize = 1 << 22;

    pub fn new(distances: &'a dyn Distances) -> Self {
        let row_count = distances.row_count();
        let slot_count = (Self::MAX_CACHED_DISTANCES / row_count)
            .max(8 * MAX_BATCH_ROWS)
            .min(row_count + MAX_BATCH_ROWS);
        Self { distances, cache: RowCache::new(row_count, slot_count) }
    }
}

impl UnassignedDistances for CachedSource<'_> {
    fn record_move(&mut self, position: usize, _: f64, hint: PrefetchHint) -> &[f64] {
        self.cache.get_or_fill(position, hint, MAX_BATCH_ROWS - 1, |batch, out| {
            fill_rows(self.distances, batch, out.chunks_mut(self.distances.row_count()))
        })
    }
}

/// The source for unit rows. Reading the quantized rows takes longer than multiplying by them,
/// so the likely next rows share that read.
pub struct QuantizedSource<'a> {
    quantized: QuantizedRows<'a>,
    cache: RowCache,
    /// The sum of the open cluster's rows; `size` is their number.
    sum: Vec<f64>,
    size: f64,
}

impl<'a> QuantizedSource<'a> {
    pub fn new(quantized: QuantizedRows<'a>) -> Self {
        let cache = RowCache::new(quantized.row_count(), 4 * MAX_BATCH_ROWS);
        let sum = vec![0.0; quantized.row(0).len()];
        Self { quantized, cache, sum, size: 0.0 }
    }
}

impl UnassignedDistances for QuantizedSource<'_> {
    fn record_move(&mut self, position: usize, sign: f64, hint: PrefetchHint) -> &[f64] {
        add_row(&mut self.sum, self.quantized.row(position), sign);
        self.size += sign;
        // A small cluster may close at any move, which would waste the prefetched rows.
        let prefetch_count =
            ((self.size as usize / 8 * TILE).min(MAX_BATCH_ROWS)).saturating_sub(1);
        self.cache.get_or_fill(position, hint, prefetch_count, |batch, out| {
            self.quantized.fill_rows(batch, out)
        })
    }

    fn error_bound(&self) -> f64 {
        // A row that joined and left subtracted the same quantized distances that it added.
        self.size * self.quantized.error_bound
    }

    fn compute_exact_sum(&self, position: usize, _: f64) -> f64 {
        summed_distance(self.size, dot(self.quantized.row(position), &self.sum))
    }

    fn close_cluster(&mut self, unassigned_count: usize, seed_scores: &[f64]) -> bool {
        self.sum.fill(0.0);
        self.size = 0.0;
        let should_compact =
            unassigned_count > 0 && 8 * unassigned_count < 7 * self.quantized.row_count();
        if should_compact {
            self.quantized.retain(|position| seed_scores[position].is_finite());
            self.cache.reset(unassigned_count);
        }
        should_compact
    }
}
