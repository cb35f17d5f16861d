//! Sorts rows into the canonical order: by distance from the mean row, and then by value.

use crate::error::Result;
use crate::simd::{nan_to_zero, run_vectorized, sum_terms};
use crate::{Rows, summary};
use rayon::prelude::*;

/// The number of values in a parallel task.
const BLOCK_VALUE_COUNT: usize = 1 << 16;
/// A mantissa from 0.5 to 1 is rounded to a multiple of the inverse of this, since the order of
/// summation changes its last digits.
const MANTISSA_SCALE: u64 = 100_000_000;
/// The bit length of the largest result of [`compute_sort_key`].
const KEY_BITS: u32 = 37;
/// A shorter slice is sorted on one thread.
const MIN_PARALLEL_SORT_LENGTH: usize = 1 << 15;

pub struct CanonicalOrder {
    pub order: Vec<i32>,
    /// The ascending positions in `order` of the rows that share their distance with another row.
    pub tied_positions: Vec<i64>,
    /// For each of `tied_positions`, the first position that has the same distance.
    pub tie_groups: Vec<i64>,
}

/// Distances are taken over the observed values. Identical rows keep their input order.
pub fn sort_rows(values: &[f64], column_count: usize) -> Result<CanonicalOrder> {
    let rows = Rows::from_shape(values, column_count)?;
    let row_count = rows.row_count();
    let means = summary::compute_validated_means(values, column_count, &vec![0; row_count], 1)?;
    // An entry has the key in its high bits, and the row index in its low bits.
    let index_bits = (u64::BITS - KEY_BITS).max(row_count.ilog2() + 1);
    let index_mask = (1u64 << index_bits) - 1;
    let mut entries = vec![0; row_count];
    let block_rows = BLOCK_VALUE_COUNT.div_ceil(column_count);
    entries.par_chunks_mut(block_rows).enumerate().for_each(|(block, entries)| {
        run_vectorized(
            #[inline(always)]
            || {
                for (i, entry) in (block * block_rows..).zip(entries) {
                    let [deviation] =
                        sum_terms([rows.row(i), &means], |[v, m]| [nan_to_zero((v - m) * (v - m))]);
                    let key = compute_sort_key(deviation) << (u64::BITS - KEY_BITS);
                    *entry = (key & !index_mask) | i as u64;
                }
            },
        )
    });
    sort_entries(&mut entries, rayon::current_num_threads());
    let get_bytes = |entry: u64| {
        // Adding 0.0 turns -0.0 into 0.0.
        rows.row((entry & index_mask) as usize).iter().map(|v| (v + 0.0).to_bits().swap_bytes())
    };
    let (mut tied_positions, mut tie_groups, mut position) = (vec![], vec![], 0);
    for group in entries.chunk_by_mut(|a, b| a ^ b <= index_mask) {
        let end = position + group.len() as i64;
        if group.len() > 1 {
            group.sort_by(|&a, &b| get_bytes(a).cmp(get_bytes(b)));
            tied_positions.extend(position..end);
            tie_groups.resize(tied_positions.len(), position);
        }
        position = end;
    }
    let order = entries.iter().map(|entry| (entry & index_mask) as i32).collect();
    Ok(CanonicalOrder { order, tied_positions, tie_groups })
}

/// Returns an integer that increases with the rounded `deviation`, which must not be negative.
#[inline(always)]
fn compute_sort_key(deviation: f64) -> u64 {
    const FRACTION_BITS: u32 = f64::MANTISSA_DIGITS - 1;
    let bits = deviation.to_bits();
    let mantissa = f64::from_bits((bits & ((1 << FRACTION_BITS) - 1)) | 0.5f64.to_bits());
    let rounded = (mantissa * MANTISSA_SCALE as f64).round_ties_even() as u32;
    (bits >> FRACTION_BITS) * (MANTISSA_SCALE / 2) + u64::from(rounded)
}

/// Sorts `entries` in `part_count` parallel parts. The standard library's sort is faster than
/// rayon's on each of them.
fn sort_entries(entries: &mut [u64], part_count: usize) {
    if part_count < 2 || entries.len() < MIN_PARALLEL_SORT_LENGTH {
        return entries.sort_unstable();
    }
    let (lower, _, upper) = entries.select_nth_unstable(entries.len() / 2);
    let part_count = part_count.div_ceil(2);
    rayon::join(|| sort_entries(lower, part_count), || sort_entries(upper, part_count));
}
