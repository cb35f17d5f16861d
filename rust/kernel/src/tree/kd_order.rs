//! The order of the points in a k-d tree (Friedman, Bentley and Finkel 1977).

use crate::Rows;
use crate::simd::select_min;

pub const LEAF_SIZE: usize = 32;
const MIN_PARALLEL_POINTS: usize = 2048;
/// The approximate number of points from which a cell's widest column is estimated.
const SAMPLE_SIZE: usize = 16;

/// Sorts `members`, which index `rows`, so that every aligned run of [`LEAF_SIZE`] times a power of
/// two is a cell of a k-d tree.
pub fn sort_in_kd_order(rows: Rows, members: &mut [usize]) {
    let mut entries: Vec<u64> = members.iter().map(|&point| point as u64).collect();
    split_at_medians(rows, &mut entries);
    members.iter_mut().zip(entries).for_each(|(point, entry)| *point = entry as u32 as usize);
}

/// Each of `entries` has a sort key in its high half, and a point in its low half.
fn split_at_medians(rows: Rows, entries: &mut [u64]) {
    if entries.len() <= LEAF_SIZE {
        return;
    }
    let get_row = |entry: u64| rows.row(entry as u32 as usize);
    let measure_range = |column: usize| {
        let (mut low, mut negated_high) = (f64::INFINITY, f64::INFINITY);
        for &entry in entries.iter().step_by(entries.len() / SAMPLE_SIZE) {
            let value = get_row(entry)[column];
            (low, negated_high) = (select_min(value, low), select_min(-value, negated_high));
        }
        (-negated_high - low, column)
    };
    let widest = (0..rows.column_count()).map(measure_range).max_by(|a, b| a.0.total_cmp(&b.0));
    let (range, column) = widest.expect("rows have a column");
    // Keys are relative to one of the cell's values, so that single precision resolves any cell.
    let (origin, scale) = (get_row(entries[0])[column], range.max(1e-150).recip());
    for entry in entries.iter_mut() {
        let bits = (((get_row(*entry)[column] - origin) * scale) as f32).to_bits();
        let ordered_bits = bits ^ ((bits as i32 >> 31) as u32 | 1 << 31);
        *entry = u64::from(ordered_bits) << 32 | u64::from(*entry as u32);
    }
    let middle = entries.len().next_power_of_two() / 2;
    entries.select_nth_unstable(middle);
    let (lower, upper) = entries.split_at_mut(middle);
    if middle < MIN_PARALLEL_POINTS {
        split_at_medians(rows, lower);
        split_at_medians(rows, upper);
    } else {
        rayon::join(|| split_at_medians(rows, lower), || split_at_medians(rows, upper));
    }
}
