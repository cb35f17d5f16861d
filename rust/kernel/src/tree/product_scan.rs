//! Fills the candidate lists of queries from screened strips of targets.

use super::candidates::{Candidate, CandidateList};
use super::neighbours::Points;
use super::screening::{PackedPoints, SLOT_ALIGNMENT, ScreenedStrip};
use super::screening_simd::mask_other_groups;
use crate::error::{CancelToken, Result};
use crate::product::{STRIP, TILE};
use crate::simd::run_vectorized;
use rayon::prelude::*;
use std::ops::Range;

/// The block length of a symmetric scan is a multiple of this, and so of `TILE` and
/// `SLOT_ALIGNMENT`.
const BLOCK_ALIGNMENT: usize = 96;
const MAX_BLOCK_LENGTH: usize = 16 * BLOCK_ALIGNMENT;
/// Blocks are shortened until there are this many, since half as many tasks run in parallel.
const MIN_BLOCK_COUNT: usize = 32;

pub struct Query {
    pub slot: usize,
    pub candidates: CandidateList,
}

impl Query {
    pub fn new(slot: usize) -> Self {
        Self { slot, candidates: CandidateList::empty(f64::INFINITY) }
    }

    /// Returns the best listed candidate, at its exact cost.
    pub fn find_best(&mut self, points: Points, packed: &PackedPoints) -> Candidate {
        let point = packed.points[self.slot];
        self.candidates.find_best(|other| Some((points.cost(point, other), other)))
    }
}

#[derive(Clone, Copy)]
pub struct Scanner<'a> {
    pub points: Points<'a>,
    pub packed: &'a PackedPoints,
    /// The factor from costs to encoded units.
    pub squared_scale: f64,
    /// Whether a target that passes is listed at its exact cost, instead of its lower bound.
    pub lists_exact_costs: bool,
}

impl Scanner<'_> {
    /// Inserts the candidates in `strips` into `queries`. A strip is skipped for a query unless
    /// `is_needed(query_index, query, strip)`.
    pub fn scan_strips(
        &self,
        queries: &mut [Query],
        strips: &[Range<usize>],
        is_needed: impl Fn(usize, &Query, &Range<usize>) -> bool,
    ) {
        let load_tile = |tile: &[Query]| self.packed.load_tile(tile.iter().map(|query| query.slot));
        let tiles: Vec<_> = queries.chunks(TILE).map(load_tile).collect();
        let (mut screened, target_limits) = (ScreenedStrip::new(), [f32::NEG_INFINITY; STRIP]);
        for strip in strips {
            for (t, (queries, tile)) in queries.chunks_mut(TILE).zip(&tiles).enumerate() {
                let mut limits = [f32::NEG_INFINITY; TILE];
                for (r, query) in queries.iter().enumerate() {
                    if is_needed(t * TILE + r, query, strip) {
                        limits[r] = self.encode_limit(query);
                    }
                }
                if limits != [f32::NEG_INFINITY; TILE] {
                    self.packed.screen_strip(
                        tile,
                        &limits,
                        strip.clone(),
                        &target_limits,
                        &mut screened,
                    );
                    self.insert_passed(&screened, queries, strip, |_, _, _| {});
                }
            }
        }
    }

    /// Scans all pairs of `queries`, which occupy the first slots in order, and computes each pair
    /// once. Returns the strips that all queries have yet to scan.
    ///
    /// Every query receives its candidates in an order that does not depend on the thread count.
    pub fn scan_query_pairs(
        &self,
        queries: &mut [Query],
        cancel: &CancelToken,
    ) -> Result<Vec<Range<usize>>> {
        let scanned_count = queries.len().next_multiple_of(SLOT_ALIGNMENT);
        let block_length =
            queries.len().div_ceil(MIN_BLOCK_COUNT).next_multiple_of(BLOCK_ALIGNMENT);
        let mut blocks: Vec<_> = queries.chunks_mut(block_length.min(MAX_BLOCK_LENGTH)).collect();
        blocks.par_iter_mut().with_max_len(1).for_each(|block| {
            let strips = split_block_into_strips(block);
            self.scan_strips(block, &strips, |_, _, _| true);
        });
        // The circle method: each round pairs all blocks, and then rotates all but the first.
        if !blocks.len().is_multiple_of(2) {
            blocks.push(&mut []);
        }
        let pair_count = blocks.len() / 2;
        for _ in 1..blocks.len() {
            let (first_half, second_half) = blocks.split_at_mut(pair_count);
            let pairs = first_half.par_iter_mut().zip(second_half.par_iter_mut().rev());
            pairs.with_max_len(1).try_for_each(|(a, b)| {
                // The last block's strips may extend past the queries, so it provides the targets.
                match (a.first(), b.first()) {
                    (Some(x), Some(y)) if x.slot < y.slot => self.scan_block_pair(a, b),
                    (Some(_), Some(_)) => self.scan_block_pair(b, a),
                    _ => {}
                }
                cancel.check()
            })?;
            blocks[1..].rotate_right(1);
        }
        Ok(split_slots_into_strips(scanned_count..self.packed.points.len()))
    }

    /// Inserts the candidates among `targets` into `queries`, and vice versa.
    fn scan_block_pair(&self, queries: &mut [Query], targets: &mut [Query]) {
        let load_tile = |tile: &[Query]| self.packed.load_tile(tile.iter().map(|query| query.slot));
        let tiles: Vec<_> = queries.chunks(TILE).map(load_tile).collect();
        let (mut screened, strips) = (ScreenedStrip::new(), split_block_into_strips(targets));
        for (strip, targets) in strips.iter().zip(targets.chunks_mut(STRIP)) {
            let mut target_limits: [f32; STRIP] = self.encode_limits(targets);
            for (queries, tile) in queries.chunks_mut(TILE).zip(&tiles) {
                let limits = self.encode_limits(queries);
                self.packed.screen_strip(
                    tile,
                    &limits,
                    strip.clone(),
                    &target_limits,
                    &mut screened,
                );
                self.insert_passed(&screened, queries, strip, |t, query_slot, numerator| {
                    if let Some(target) = targets.get_mut(t) {
                        self.insert_candidate(target, &mut target_limits[t], query_slot, numerator);
                    }
                });
            }
        }
    }

    #[inline(always)]
    fn encode_limit(&self, query: &Query) -> f32 {
        (query.candidates.unlisted_bound * self.squared_scale) as f32
    }

    #[inline(always)]
    fn encode_limits<const N: usize>(&self, queries: &[Query]) -> [f32; N] {
        std::array::from_fn(|q| {
            queries.get(q).map_or(f32::NEG_INFINITY, |query| self.encode_limit(query))
        })
    }

    /// Inserts each target that passed and is in another group, and calls
    /// `visit(target_offset, query_slot, numerator)` for it.
    #[inline(always)]
    fn insert_passed(
        &self,
        screened: &ScreenedStrip,
        queries: &mut [Query],
        strip: &Range<usize>,
        mut visit: impl FnMut(usize, usize, f32),
    ) {
        let groups = &self.packed.groups[strip.clone()];
        for (r, query) in queries.iter_mut().enumerate() {
            for first_target in (0..STRIP).step_by(64) {
                let mut passed = screened.get_mask(r, first_target);
                if passed == 0 {
                    continue;
                }
                let (group, mut limit) = (self.packed.groups[query.slot], self.encode_limit(query));
                if passed.count_ones() > 8 {
                    passed &= mask_other_groups_from(&groups[first_target..], group);
                }
                while passed != 0 {
                    let t = first_target + passed.trailing_zeros() as usize;
                    passed &= passed - 1;
                    if groups[t] != group {
                        let numerator = screened.numerators[r][t];
                        self.insert_candidate(query, &mut limit, strip.start + t, numerator);
                        visit(t, query.slot, numerator);
                    }
                }
            }
        }
    }

    /// Inserts the point in `slot` if its bound is below the encoded `limit`, and updates `limit`.
    #[inline(always)]
    fn insert_candidate(&self, query: &mut Query, limit: &mut f32, slot: usize, numerator: f32) {
        let PackedPoints { weights, points, .. } = self.packed;
        let weight = weights[query.slot] + weights[slot];
        if numerator < *limit * weight {
            let cost = match self.lists_exact_costs {
                true => self.points.cost(points[query.slot], points[slot]),
                false => f64::from(numerator) / (f64::from(weight) * self.squared_scale),
            };
            query.candidates.insert((cost, points[slot]));
            *limit = self.encode_limit(query);
        }
    }
}

/// Returns one bit for each of the first 64 `groups`: whether it differs from `group`.
fn mask_other_groups_from(groups: &[u32], group: u32) -> u64 {
    run_vectorized(
        #[inline(always)]
        || {
            let mut mask = 0;
            for (half, chunk) in groups.as_chunks::<32>().0.iter().take(2).enumerate() {
                mask |= u64::from(mask_other_groups(chunk, group)) << (32 * half);
            }
            mask
        },
    )
}

fn split_slots_into_strips(slots: Range<usize>) -> Vec<Range<usize>> {
    slots.clone().step_by(STRIP).map(|start| start..slots.end.min(start + STRIP)).collect()
}

/// Returns aligned strips that cover `block`, whose queries are in consecutive slots.
fn split_block_into_strips(block: &[Query]) -> Vec<Range<usize>> {
    split_slots_into_strips(
        block[0].slot..block[0].slot + block.len().next_multiple_of(SLOT_ALIGNMENT),
    )
}
