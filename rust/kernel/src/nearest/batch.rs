//! Searches an [`InvertedIndex`] for a batch of queries, which share each matrix product.
//!
//! Let `h` be the batch's list centre, and `r` the distance from a query `q` to its k-th neighbour
//! so far. The list with centre `c` can hold a nearer row only if
//!
//! - `|q - c| <= r + radius(c)`, by the triangle inequality, and
//! - `|q - c|^2 - |q - h|^2 <= 2 r |c - h|`, as its rows lie beyond the bisector of `c` and `h`.
//!
//! An approximate search also requires `|q - c|^2 - |q - h|^2 <= probe_ratio r^2`.

use super::Neighbour;
use super::index::{InvertedIndex, InvertedList, pack_targets};
use crate::error::{CancelToken, Result};
use crate::product::{Dot32, STRIP, Strips, TILE};
use crate::simd::{prefetch, run_vectorized, select_min, squared_distance};

/// The number of targets tested with one branch.
const CHUNK_LENGTH: usize = 64;
/// An approximate search ranks by a lower bound whose relative error is at most this.
const RANKING_TOLERANCE: f32 = 1e-3;
/// Inflates a limit to cover its rounding to single precision.
const ROUNDING_MARGIN: f32 = 1.0 + 16.0 * f32::EPSILON;

struct Batch<'a> {
    index: &'a InvertedIndex<'a>,
    queries: &'a [u32],
    k: usize,
    ranking_tolerance: f32,
    encoded_queries: Vec<f32>,
    /// The term that turns a query's products into lower bounds.
    offsets: Vec<f32>,
    /// For each query, the `k` best squared distances and rows so far, in ascending order.
    neighbors: Vec<Neighbour>,
    /// The squared distance to each query's k-th neighbour, in encoded units.
    limits: Vec<f32>,
    strips: Strips<f32>,
}

/// Returns the `k` neighbours of each of `queries`, nearest first, with squared distances. The
/// search is exact if `probe_ratio` is infinite, and fastest if the queries belong to one list.
pub fn search_batch(
    index: &InvertedIndex,
    queries: &[u32],
    k: usize,
    probe_ratio: f32,
    cancel: &CancelToken,
) -> Result<Vec<Neighbour>> {
    let (rows, depth) = (index.rows, index.encoder.depth());
    let squared_scale = index.encoder.squared_scale();
    let list_centre = index.get_centre(index.list_of_row[queries[0] as usize] as usize);
    let measure_from_list_centre = |row: &[f64]| squared_distance(row, list_centre) * squared_scale;
    let list_centre_squares: Vec<f32> = queries
        .iter()
        .map(|&row| measure_from_list_centre(rows.row(row as usize)) as f32)
        .collect();
    let mut batch = Batch::new(index, queries, k, probe_ratio.is_infinite());

    // Nearer lists come first, so that the limits decrease early.
    let mut remaining: Vec<(f32, usize)> = (0..index.lists.len())
        .filter(|&list| !index.lists[list].members.is_empty())
        .map(|list| (measure_from_list_centre(index.get_centre(list)).sqrt() as f32, list))
        .collect();
    remaining.sort_unstable_by_key(|&(distance, list)| {
        u64::from(distance.to_bits()) << 32 | list as u64
    });

    let query_panels = pack_targets(rows, &index.encoder, queries);
    let mut centre_products = Strips::new(queries.len());
    let (mut is_selected, mut selected) = (vec![false; queries.len()], vec![0; queries.len()]);
    for tile in remaining.chunks(TILE) {
        cancel.check()?;
        if tile[0].0 > bound_centre_distance(&list_centre_squares, &batch.limits, probe_ratio) {
            break;
        }
        let centres = tile.iter().map(|entry| &index.encoded_centres[entry.1 * depth..][..depth]);
        centre_products.fill::<Dot32>(centres, &query_panels, 0..queries.len());
        for (r, &(centre_distance, list)) in tile.iter().enumerate() {
            let (offset, list) = (index.centre_offsets[list], &index.lists[list]);
            let radius = (list.radius * squared_scale.sqrt()) as f32;
            let terms = centre_products.row(r).iter().zip(&list_centre_squares).zip(&batch.limits);
            let has_selection = run_vectorized(
                #[inline(always)]
                || {
                    let mut has_selection = false;
                    for (is_selected, ((product, list_centre_square), limit)) in
                        is_selected.iter_mut().zip(terms)
                    {
                        // An infinite limit times 0 is NaN, which `select_min` ignores.
                        let distance = limit.sqrt();
                        let excess =
                            select_min(2.0 * distance * centre_distance, probe_ratio * limit);
                        let max_square = select_min(
                            list_centre_square + excess,
                            (distance + radius) * (distance + radius),
                        );
                        *is_selected = product + offset <= max_square * ROUNDING_MARGIN;
                        has_selection |= *is_selected;
                    }
                    has_selection
                },
            );
            if has_selection {
                let mut selected_count = 0;
                for (query, &is_selected) in is_selected.iter().enumerate() {
                    selected[selected_count] = query;
                    selected_count += usize::from(is_selected);
                }
                batch.scan_list(list, &selected[..selected_count], cancel)?;
            }
        }
    }
    if probe_ratio.is_finite() {
        batch.recompute_distances();
    }
    Ok(batch.neighbors)
}

/// Returns the distance from the list centre beyond which no query selects a list.
fn bound_centre_distance(list_centre_squares: &[f32], limits: &[f32], probe_ratio: f32) -> f32 {
    // Non-negative floats order as their bits do, and an integer maximum vectorises.
    let mut max_bits = 0;
    run_vectorized(
        #[inline(always)]
        || {
            for (list_centre_square, limit) in list_centre_squares.iter().zip(limits) {
                let list_centre_distance = list_centre_square.sqrt();
                let max_query_distance = select_min(
                    (list_centre_square + probe_ratio * limit).sqrt(),
                    list_centre_distance + 2.0 * limit.sqrt(),
                );
                max_bits = max_bits.max((list_centre_distance + max_query_distance).to_bits());
            }
        },
    );
    // The constant covers squares that underflow in single precision.
    f32::from_bits(max_bits) * ROUNDING_MARGIN + 1e-15
}

impl<'a> Batch<'a> {
    fn new(index: &'a InvertedIndex, queries: &'a [u32], k: usize, is_exact: bool) -> Self {
        let mut encoded_queries = vec![0.0; queries.len() * index.encoder.depth()];
        let offsets = queries
            .iter()
            .zip(encoded_queries.chunks_mut(index.encoder.depth()))
            .map(|(&row, out)| index.encoder.encode_query(index.rows.row(row as usize), 0.0, out))
            .collect();
        Self {
            index,
            queries,
            k,
            ranking_tolerance: if is_exact { 0.0 } else { RANKING_TOLERANCE },
            encoded_queries,
            offsets,
            neighbors: vec![(f64::INFINITY, usize::MAX); queries.len() * k],
            limits: vec![f32::INFINITY; queries.len()],
            strips: Strips::new(STRIP),
        }
    }

    /// Updates the neighbours of the `selected` queries with the members of `list`.
    fn scan_list(
        &mut self,
        list: &InvertedList,
        selected: &[usize],
        cancel: &CancelToken,
    ) -> Result<()> {
        let depth = self.index.encoder.depth();
        for (start, members) in (0..).step_by(STRIP).zip(list.members.chunks(STRIP)) {
            cancel.check()?;
            let length = members.len().next_multiple_of(16);
            for tile in selected.chunks(TILE) {
                let rows =
                    tile.iter().map(|&query| &self.encoded_queries[query * depth..][..depth]);
                self.strips.fill::<Dot32>(rows, &list.panels, start..start + length);
                run_vectorized(
                    #[inline(always)]
                    || {
                        for (r, &query) in tile.iter().enumerate() {
                            self.insert_candidates(query, r, members);
                        }
                    },
                );
            }
        }
        Ok(())
    }

    /// Inserts each of `members` whose lower bound, in row `tile_row` of the strips, is within the
    /// limit of `query`.
    #[inline(always)]
    fn insert_candidates(&mut self, query: usize, tile_row: usize, members: &[u32]) {
        let products = &self.strips.row(tile_row)[..members.len().next_multiple_of(16)];
        let offset = self.offsets[query];
        let mut max_product = self.limits[query] - offset;
        let (rows, encoder) = (self.index.rows, &self.index.encoder);
        let (squared_scale, query_row) = (encoder.squared_scale(), self.queries[query] as usize);
        let inverse_scale = squared_scale.recip();
        // Only targets of about the query's norm can be too close for single precision.
        let error = encoder.bound_error(offset.abs(), 2.0 * offset.abs());
        let min_reliable_bound = error / self.ranking_tolerance;
        let neighbors = &mut self.neighbors[query * self.k..][..self.k];
        for (chunk, products) in products.chunks(CHUNK_LENGTH).enumerate() {
            let mut mask = 0u64;
            for (panel, products) in products.as_chunks().0.iter().enumerate() {
                mask |= u64::from(compare_at_most(products, max_product)) << (16 * panel);
            }
            if mask == 0 {
                continue;
            }
            while mask != 0 {
                let lane = mask.trailing_zeros() as usize;
                mask &= mask - 1;
                let (row, bound) =
                    (members[chunk * CHUNK_LENGTH + lane] as usize, products[lane] + offset);
                if row == query_row {
                    continue;
                }
                let square = match bound > min_reliable_bound {
                    true => f64::from(bound) * inverse_scale,
                    false => squared_distance(rows.row(query_row), rows.row(row)),
                };
                insert_sorted(neighbors, (square, row));
            }
            self.limits[query] = (neighbors[self.k - 1].0 * squared_scale) as f32 * ROUNDING_MARGIN;
            max_product = self.limits[query] - offset;
        }
    }

    /// Replaces the lower bounds by double-precision distances, and restores the order.
    fn recompute_distances(&mut self) {
        let rows = self.index.rows;
        for (slot, &query) in self.queries.iter().enumerate() {
            let (neighbors, following) = self.neighbors[slot * self.k..].split_at_mut(self.k);
            for neighbor in following.iter().take(self.k) {
                rows.row(neighbor.1).iter().step_by(8).take(8).for_each(prefetch);
            }
            for neighbor in neighbors.iter_mut() {
                neighbor.0 = squared_distance(rows.row(query as usize), rows.row(neighbor.1));
            }
            neighbors.sort_unstable_by(super::compare_neighbours);
        }
    }
}

/// Returns a mask whose bit `i` tells whether `values[i] <= limit`.
#[inline(always)]
fn compare_at_most(values: &[f32; 16], limit: f32) -> u16 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE2 is part of x86-64. The compiler's own code for this mask is several times slower.
    unsafe {
        use std::arch::x86_64::*;
        let [a, b, c, d]: [__m128; 4] = bytemuck::cast(*values);
        let compare = |quarter| _mm_castps_si128(_mm_cmple_ps(quarter, _mm_set1_ps(limit)));
        let (low, high) =
            (_mm_packs_epi32(compare(a), compare(b)), _mm_packs_epi32(compare(c), compare(d)));
        _mm_movemask_epi8(_mm_packs_epi16(low, high)) as u16
    }
    #[cfg(not(target_arch = "x86_64"))]
    (0..16).fold(0, |mask, lane| mask | u16::from(values[lane] <= limit) << lane)
}

/// Inserts `candidate` into the ascending `neighbors`, and drops the last entry.
#[inline(always)]
fn insert_sorted(neighbors: &mut [Neighbour], candidate: Neighbour) {
    // Non-negative floats order as their bits do.
    let to_key = |(square, row): Neighbour| u128::from(square.to_bits()) << 64 | row as u128;
    let (key, mut slot) = (to_key(candidate), neighbors.len() - 1);
    if key >= to_key(neighbors[slot]) {
        return;
    }
    while slot > 0 && key < to_key(neighbors[slot - 1]) {
        neighbors[slot] = neighbors[slot - 1];
        slot -= 1;
    }
    neighbors[slot] = candidate;
}
