//! Finds the rows to exclude so that every remaining distance is defined.

use super::{Distances, for_each_later};
use crate::error::{CancelToken, Result, require};

/// Repeatedly excludes the row with the most undefined distances, until none remain, and returns
/// those rows. A tie goes to the row with the highest `priority`, and then to the last.
pub fn find_incomparable_rows(
    distances: &dyn Distances,
    priority: &[i64],
    cancel: &CancelToken,
) -> Result<Vec<usize>> {
    let row_count = distances.row_count();
    require(priority.len() == row_count, "each row needs a priority")?;
    // Bit j of row i is set if their distance is undefined, for j > i. A row without any stays
    // empty.
    let mut bits: Vec<Vec<u64>> = vec![Vec::new(); row_count];
    for_each_later(distances, &mut bits, cancel, |bits, _, first_target, values| {
        for (j, _) in (first_target..).zip(values).filter(|(_, d)| d.is_nan()) {
            bits.resize(row_count.div_ceil(64), 0);
            bits[j / 64] |= 1 << (j % 64);
        }
    })?;
    let is_undefined = |a: usize, b: usize| {
        let (i, j) = (a.min(b), a.max(b));
        bits[i].get(j / 64).is_some_and(|word| word >> (j % 64) & 1 == 1)
    };
    let mut degrees = vec![0usize; row_count];
    for (i, words) in bits.iter().enumerate() {
        for (word_index, _) in words.iter().enumerate().filter(|&(_, &word)| word != 0) {
            for j in (64 * word_index..row_count.min(64 * word_index + 64))
                .filter(|&j| j > i && is_undefined(i, j))
            {
                degrees[i] += 1;
                degrees[j] += 1;
            }
        }
    }
    let mut excluded = Vec::new();
    while let Some(worst_row) =
        (0..row_count).filter(|&i| degrees[i] > 0).max_by_key(|&i| (degrees[i], priority[i]))
    {
        cancel.check()?;
        degrees[worst_row] = 0;
        for (i, degree) in degrees.iter_mut().enumerate() {
            *degree -= usize::from(*degree > 0 && is_undefined(i, worst_row));
        }
        excluded.push(worst_row);
    }
    Ok(excluded)
}
