//! The consensus matrix (Monti et al. 2003) of partitions that each cover a subset of the rows.

use crate::error::{CancelToken, Result, require};
use crate::simd::run_vectorized;
use rayon::prelude::*;

/// The number of columns whose 8-bit counters stay in vector registers.
const TILE_WIDTH: usize = 64;
type Tile = [i8; TILE_WIDTH];

/// Writes the rows x columns consensus matrix to `out`: among the resamples that contain both
/// items, the fraction that co-cluster them.
///
/// Each resample has a slice of labels in `row_labels` and in `column_labels`, in which a negative
/// label marks an absent item. A pair that no resample contains gets 0.
pub fn compute_matrix(
    row_labels: &[&[i32]],
    column_labels: &[&[i32]],
    out: &mut [f64],
    cancel: &CancelToken,
) -> Result<()> {
    let get_length = |labels: &[&[i32]]| labels.first().map_or(0, |labels| labels.len());
    let (row_count, column_count) = (get_length(row_labels), get_length(column_labels));
    let shapes_agree = row_labels.len() == column_labels.len()
        && !out.is_empty()
        && out.len() == row_count * column_count;
    require(
        shapes_agree,
        "row_labels and column_labels must have the same resamples, and out one value per pair",
    )?;
    require(row_labels.len() <= 0xFFFF, "a consensus matrix takes at most 65,535 resamples")?;
    let tiles = pack_tiles(row_labels, column_labels, column_count);
    let rows = out.par_chunks_mut(column_count).enumerate().with_min_len(32);
    rows.try_for_each(|(row, out)| {
        cancel.check()?;
        if let Some(tiles) = &tiles {
            let labels = row_labels.iter().map(|labels| labels[row]).enumerate();
            let present: Vec<_> = labels
                .filter(|&(_, label)| label >= 0)
                .map(|(i, label)| (i, label as i8))
                .collect();
            run_vectorized(
                #[inline(always)]
                || fill_row(&present, tiles, row_labels.len(), out),
            );
            return Ok(());
        }
        // The high 16 bits count co-clusterings, and the low 16 the resamples with both items.
        let mut counts = vec![0u32; column_count];
        run_vectorized(
            #[inline(always)]
            || {
                for (labels, others) in row_labels.iter().zip(column_labels) {
                    let label = labels[row];
                    if label >= 0 {
                        for (count, &other) in counts.iter_mut().zip(*others) {
                            *count += (u32::from(other == label) << 16) | u32::from(other >= 0);
                        }
                    }
                }
                for (fraction, &count) in out.iter_mut().zip(&counts) {
                    *fraction = f64::from(count >> 16) / f64::from((count & 0xFFFF).max(1));
                }
            },
        );
        Ok(())
    })
}

/// Returns `column_labels` as tiles x resamples, or `None` if a label or a count exceeds 8 bits.
fn pack_tiles(
    row_labels: &[&[i32]],
    column_labels: &[&[i32]],
    column_count: usize,
) -> Option<Vec<Tile>> {
    let resample_count = column_labels.len();
    let is_narrow = |labels: &&[i32]| labels.iter().all(|&label| label <= i8::MAX.into());
    if resample_count > u8::MAX.into() || !row_labels.iter().chain(column_labels).all(is_narrow) {
        return None;
    }
    let mut tiles = vec![[-1; TILE_WIDTH]; column_count.div_ceil(TILE_WIDTH) * resample_count];
    for (resample, labels) in column_labels.iter().enumerate() {
        for (index, labels) in labels.chunks(TILE_WIDTH).enumerate() {
            let tile = &mut tiles[index * resample_count + resample];
            tile.iter_mut().zip(labels).for_each(|(packed, &label)| *packed = label.max(-1) as i8);
        }
    }
    Some(tiles)
}

/// Writes one row of the matrix. `present` has each resample that contains the row, and its label.
#[inline(always)]
fn fill_row(present: &[(usize, i8)], tiles: &[Tile], resample_count: usize, out: &mut [f64]) {
    for (out, tiles) in out.chunks_mut(TILE_WIDTH).zip(tiles.chunks(resample_count)) {
        let (mut match_counts, mut pair_counts) = ([0u8; TILE_WIDTH], [0u8; TILE_WIDTH]);
        for &(resample, label) in present {
            let tile = &tiles[resample];
            for index in 0..TILE_WIDTH {
                match_counts[index] += u8::from(tile[index] == label);
                pair_counts[index] += u8::from(tile[index] >= 0);
            }
        }
        for ((fraction, matches), pairs) in out.iter_mut().zip(match_counts).zip(pair_counts) {
            *fraction = f64::from(matches) / f64::from(pairs.max(1));
        }
    }
}
