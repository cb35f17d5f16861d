//! The fraction of draws in which two rows are in different clusters.

use super::Draws;
use crate::distance::{require_condensed, split_rows};
use crate::error::{CancelToken, Result, require};
use crate::simd::run_vectorized;
use rayon::prelude::*;

/// The number of rows that are compared with all others while they are in the cache.
const TILE_ROWS: usize = 16;
/// The number of labels in a vector.
const LABELS_PER_VECTOR: usize = 32;

/// Each row's labels in all draws, stored contiguously.
pub(crate) struct Signatures {
    labels: Vec<[u16; LABELS_PER_VECTOR]>,
    vector_count: usize,
    draw_count: usize,
}

impl Signatures {
    pub fn new(draws: &Draws) -> Result<Self> {
        let vector_count = draws.draws.len().div_ceil(LABELS_PER_VECTOR);
        require(vector_count <= usize::from(u16::MAX), "there are too many draws")?;
        let is_valid = draws.draws.iter().all(|draw| super::cluster_count(draw) <= 1 << 16);
        require(is_valid, "a draw has more than 65,536 clusters")?;
        let mut labels = vec![[0; LABELS_PER_VECTOR]; draws.row_count * vector_count];
        labels.par_chunks_mut(TILE_ROWS * vector_count).enumerate().for_each(|(tile, out)| {
            for (index, draw) in draws.draws.iter().enumerate() {
                for (row, &label) in out.chunks_mut(vector_count).zip(&draw[tile * TILE_ROWS..]) {
                    row[index / LABELS_PER_VECTOR][index % LABELS_PER_VECTOR] = label as u16;
                }
            }
        });
        Ok(Self { labels, vector_count, draw_count: draws.draws.len() })
    }

    #[inline(always)]
    pub fn row(&self, row: usize) -> &[[u16; LABELS_PER_VECTOR]] {
        &self.labels[row * self.vector_count..][..self.vector_count]
    }

    /// Returns the fraction of draws in which rows `a` and `b` are in different clusters.
    #[inline(always)]
    fn compute_distance(&self, a: usize, b: usize) -> f64 {
        /// The count over this many labels fits in 16 bits.
        const CHUNK_LENGTH: usize = 1 << 15;
        let (a, b) = (self.row(a).as_flattened(), self.row(b).as_flattened());
        let (mut total, mut start) = (0, 0);
        while start < a.len() {
            let end = a.len().min(start + CHUNK_LENGTH);
            // The compiler vectorises a flat reduction, but not one with a counter per lane.
            let mut count = 0u16;
            for (a, b) in a[start..end].iter().zip(&b[start..end]) {
                count = count.wrapping_add(u16::from(a != b));
            }
            (total, start) = (total + u32::from(count), end);
        }
        f64::from(total) / self.draw_count as f64
    }

    /// Writes the distances among `rows` to `out`, as a condensed matrix.
    pub fn fill_condensed(
        &self,
        rows: &[usize],
        out: &mut [f64],
        cancel: &CancelToken,
    ) -> Result<()> {
        require_condensed(out, rows.len())?;
        split_rows(out, rows.len()).par_chunks_mut(TILE_ROWS).enumerate().try_for_each(
            |(tile, out)| {
                run_vectorized(
                    #[inline(always)]
                    || {
                        for j in tile * TILE_ROWS + 1..rows.len() {
                            for (i, distances) in (tile * TILE_ROWS..j).zip(out.iter_mut()) {
                                distances[j - i - 1] = self.compute_distance(rows[i], rows[j]);
                            }
                        }
                    },
                );
                cancel.check()
            },
        )
    }

    /// Updates `entries`, each a row, its nearest row and their distance, with further
    /// `candidates`.
    pub fn update_nearest(
        &self,
        entries: &mut [(usize, usize, f64)],
        candidates: &[usize],
        cancel: &CancelToken,
    ) -> Result<()> {
        entries.par_chunks_mut(TILE_ROWS).try_for_each(|tile| {
            run_vectorized(
                #[inline(always)]
                || {
                    for &candidate in candidates {
                        for (row, nearest, min_distance) in tile.iter_mut() {
                            let distance = self.compute_distance(*row, candidate);
                            if distance < *min_distance {
                                (*nearest, *min_distance) = (candidate, distance);
                            }
                        }
                    }
                },
            );
            cancel.check()
        })
    }
}
