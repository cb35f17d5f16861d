//! Finds the rows that are equal.

use rayon::prelude::*;

/// Returns, for each of `row_count` rows, the index of the first row with the same bytes.
pub fn find_first_equal_rows<'a, T: bytemuck::Pod>(
    row_count: usize,
    get_row: impl Fn(usize) -> &'a [T] + Sync,
) -> Vec<usize> {
    let get_bytes = |i: usize| bytemuck::cast_slice::<T, u8>(get_row(i));
    // A key is 32 bits of a row's hash, followed by its index.
    let compute_key = |i: usize| {
        let mix = |hash: u64, &word: &[u8; 8]| {
            let product = u128::from(hash ^ u64::from_le_bytes(word)) * 0x9e37_79b9_7f4a_7c15;
            product as u64 ^ (product >> 64) as u64
        };
        get_bytes(i).as_chunks().0.iter().fold(1, mix) << 32 | i as u64
    };
    let mut keys: Vec<u64> = (0..row_count).into_par_iter().map(compute_key).collect();
    keys.par_sort_unstable();
    let mut first_equal_rows: Vec<usize> = (0..row_count).collect();
    let get_index = |key: &u64| *key as u32 as usize;
    for run in keys.chunk_by_mut(|a, b| a >> 32 == b >> 32).filter(|run| run.len() > 1) {
        // Distinct rows may share a hash. The sort is stable, so equal rows stay in index order.
        run.sort_by_key(|key| get_bytes(get_index(key)));
        for equal in run.chunk_by(|a, b| get_bytes(get_index(a)) == get_bytes(get_index(b))) {
            equal.iter().for_each(|key| first_equal_rows[get_index(key)] = get_index(&equal[0]));
        }
    }
    first_equal_rows
}
