//! Exact Euclidean neighbours from all pairs, for rows on which an index excludes little.
//!
//! Each pair is multiplied once, in 16 bits. Rounding changes a distance by at most `sqrt(columns)`
//! units, so the true neighbours are within twice that of the k-th quantized distance. Those
//! candidates are then ranked in double precision.

use super::{NeighborTable, Neighbour, compare_neighbours};
use crate::Rows;
use crate::error::{CancelToken, Result};
use crate::product::{Strips, TILE};
use crate::quantized_product::{Dot16, prefetch_row};
use crate::quantized_rows::{QuantizedRows, Targets};
use crate::simd::{run_vectorized, squared_distance};
use rayon::prelude::*;
use std::sync::Mutex;

/// The number of targets tested with one branch.
const CHUNK_LENGTH: usize = 32;
const BLOCK_ROWS: usize = 2 * TILE * CHUNK_LENGTH;
/// The search is abandoned if a row has this many candidates beyond `2 * k`.
const MAX_EXTRA_CANDIDATES: usize = 64;

/// The candidates of a block of positions.
struct Block {
    first_position: usize,
    /// For each row, pairs of cost and position.
    candidates: Vec<Vec<(i32, u32)>>,
    /// The maximum cost of each row's candidates, padded with -1.
    limits: [i32; BLOCK_ROWS],
    k: usize,
    distance_margin: f64,
    has_overflowed: bool,
}

impl Block {
    #[inline(always)]
    fn add_candidate(&mut self, row: usize, cost: i32, position: usize) {
        if cost <= self.limits[row] {
            let candidates = &mut self.candidates[row];
            candidates.push((cost, position as u32));
            if candidates.len() == candidates.capacity() {
                self.prune_candidates(row);
            }
        }
    }

    fn prune_candidates(&mut self, row: usize) {
        let candidates = &mut self.candidates[row];
        let cost = candidates.select_nth_unstable_by_key(self.k - 1, |pair| pair.0).1.0;
        // A cost is half of a squared distance, rounded up by at most 1.
        let max_distance = (2.0 * f64::from(cost)).sqrt() + self.distance_margin;
        let limit = (max_distance * max_distance / 2.0 + 2.0) as i32;
        candidates.retain(|pair| pair.0 <= limit);
        candidates.reserve_exact(self.k.div_ceil(2) + 2);
        let is_full = candidates.len() > 2 * self.k + MAX_EXTRA_CANDIDATES;
        self.limits[row] = if is_full { -1 } else { limit };
        self.has_overflowed |= is_full;
    }
}

/// Returns each row's `k` neighbours among the other rows, with squared distances. Returns `None`
/// if 16 bits leave too many ties, as duplicates and extreme outliers do.
pub fn search_all_pairs(
    rows: Rows,
    k: usize,
    cancel: &CancelToken,
) -> Result<Option<NeighborTable>> {
    let Some(quantized) = QuantizedRows::new(rows, false) else { return Ok(None) };
    let row_count = rows.row_count();
    let create_block = |first_position: usize| {
        let positions: Vec<usize> = (first_position..row_count).take(BLOCK_ROWS).collect();
        let block = Block {
            first_position,
            candidates: positions.iter().map(|_| Vec::with_capacity(2 * k)).collect(),
            limits: std::array::from_fn(|row| if row < positions.len() { i32::MAX } else { -1 }),
            k,
            distance_margin: 2.002 * (rows.column_count() as f64).sqrt(),
            has_overflowed: false,
        };
        (Mutex::new(block), Targets::from_positions(&quantized, &positions))
    };
    let blocks: Vec<_> =
        (0..row_count).into_par_iter().step_by(BLOCK_ROWS).map(create_block).collect();
    let lock_block = |index: usize| blocks[index].0.lock().expect("no task panics");
    let compare_pair = |(a, b): (usize, usize)| {
        let (mut queries, mut others) = (lock_block(a), (a != b).then(|| lock_block(b)));
        cancel.check().map(|()| {
            run_vectorized(
                #[inline(always)]
                || compare_blocks(&quantized, &mut queries, &blocks[b].1, others.as_deref_mut()),
            )
        })
    };
    // The pairs of a round have the same sum of indices, so no two of them share a block.
    for round in 0..blocks.len() {
        let partners = (0..blocks.len()).map(|a| (a, (round + blocks.len() - a) % blocks.len()));
        let pairs: Vec<(usize, usize)> = partners.filter(|(a, b)| a <= b).collect();
        pairs.into_par_iter().with_max_len(1).try_for_each(compare_pair)?;
        if (0..blocks.len()).any(|index| lock_block(index).has_overflowed) {
            return Ok(None);
        }
    }
    let table = Mutex::new(NeighborTable::new(row_count, k));
    (0..blocks.len()).into_par_iter().try_for_each(|index| {
        let (mut block, mut neighbors) = (lock_block(index), Vec::<Neighbour>::new());
        for (position, candidates) in (block.first_position..).zip(&mut block.candidates) {
            cancel.check()?;
            let row = quantized.get_row_index(position);
            neighbors.clear();
            for (_, other) in std::mem::take(candidates) {
                let other = quantized.get_row_index(other as usize);
                prefetch_row(rows.row(other));
                neighbors.push((0.0, other));
            }
            for (distance, other) in &mut neighbors {
                *distance = squared_distance(rows.row(row), rows.row(*other));
            }
            neighbors.sort_unstable_by(compare_neighbours);
            table.lock().expect("no writer panics").set_row(row, &neighbors[..k]);
        }
        Ok(())
    })?;
    Ok(Some(table.into_inner().expect("no writer panics")))
}

/// Offers each pair of a query and a target to both rows. `others` has the candidates of `targets`,
/// and is `None` if these are the queries themselves.
#[inline(always)]
fn compare_blocks(
    rows: &QuantizedRows,
    queries: &mut Block,
    targets: &Targets,
    mut others: Option<&mut Block>,
) {
    let (mut strips, first_query) = (Strips::new(BLOCK_ROWS), queries.first_position);
    let first_target = others.as_ref().map_or(first_query, |block| block.first_position);
    let mut target_costs = [0; BLOCK_ROWS];
    target_costs[..targets.count].copy_from_slice(&targets.origin_costs[..targets.count]);
    for first_row in (0..queries.candidates.len()).step_by(TILE) {
        let tile = first_row..queries.candidates.len().min(first_row + TILE);
        let points = tile.clone().map(|row| rows.row(first_query + row));
        strips.fill::<Dot16>(points, &targets.panels, 0..targets.count);
        for row in tile {
            let (position, products) = (first_query + row, &*strips.row(row - first_row));
            let row_cost = rows.origin_costs[position];
            for start in (0..targets.count).step_by(CHUNK_LENGTH) {
                let products = &products[start..][..CHUNK_LENGTH];
                let costs = &target_costs[start..][..CHUNK_LENGTH];
                let limits = match &others {
                    Some(block) => &block.limits[start..][..CHUNK_LENGTH],
                    None => &[-1; CHUNK_LENGTH],
                };
                let (row_limit, mut mask) = (queries.limits[row], 0u32);
                for lane in 0..CHUNK_LENGTH {
                    let cost = row_cost + costs[lane] - products[lane];
                    mask |= u32::from(cost <= limits[lane].max(row_limit)) << lane;
                }
                while mask != 0 {
                    let lane = mask.trailing_zeros() as usize;
                    mask &= mask - 1;
                    let (target, cost) = (start + lane, row_cost + costs[lane] - products[lane]);
                    if target < targets.count && first_target + target != position {
                        queries.add_candidate(row, cost, first_target + target);
                        if let Some(others) = &mut others {
                            others.add_candidate(target, cost, position);
                        }
                    }
                }
            }
        }
    }
}
