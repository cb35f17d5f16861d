//! Pairs of rows that share a group, such as two genes that one transcription factor binds.

use crate::error::{CancelToken, Result, require};
use crate::simd::run_vectorized;
use rayon::prelude::*;

/// A bit matrix in which bit (i, j) is set if the distinct rows i and j share a group.
pub struct SharedGroups {
    bits: Vec<u64>,
    row_count: usize,
    words_per_row: usize,
}

#[inline(always)]
fn toggle_bit(bits: &mut [u64], row: usize) {
    bits[row / 64] ^= 1 << (row % 64);
}

impl SharedGroups {
    /// Builds the matrix from `memberships`, pairs of a row and a group. It takes `row_count^2 / 8`
    /// bytes.
    pub fn new(memberships: &[[u32; 2]], row_count: usize, cancel: &CancelToken) -> Result<Self> {
        require(row_count <= 200_000, "row_count must be at most 200,000")?;
        require(
            memberships.iter().all(|pair| (pair[0] as usize) < row_count),
            "a group membership has a row index that is out of range",
        )?;
        let words_per_row = row_count.div_ceil(64).max(1);
        let (mut bits, mut group_bits, mut memberships) =
            (vec![0; row_count * words_per_row], vec![0; words_per_row], memberships.to_vec());
        memberships.sort_unstable_by_key(|&[row, group]| (group, row));
        memberships.dedup();
        for rows in memberships.chunk_by(|a, b| a[1] == b[1]) {
            cancel.check()?;
            group_bits.fill(0);
            rows.iter().for_each(|pair| toggle_bit(&mut group_bits, pair[0] as usize));
            for pair in rows {
                let row_bits = &mut bits[pair[0] as usize * words_per_row..][..words_per_row];
                row_bits
                    .iter_mut()
                    .zip(&group_bits)
                    .for_each(|(row_bits, group_word)| *row_bits |= group_word);
            }
        }
        for (row, row_bits) in bits.chunks_mut(words_per_row).enumerate() {
            row_bits[row / 64] &= !(1 << (row % 64));
        }
        Ok(Self { bits, row_count, words_per_row })
    }

    /// Returns, for each of `labellings` and each row, how many rows of its cluster share a group
    /// with it. A row with a negative label gets 0.
    pub fn count_within_clusters(
        &self,
        labellings: &[&[i32]],
        cancel: &CancelToken,
    ) -> Result<Vec<i32>> {
        require(
            labellings.iter().all(|labels| labels.len() == self.row_count),
            "each labeling needs one label per row",
        )?;
        let mut out = vec![0; labellings.len() * self.row_count];
        out.par_chunks_mut(self.row_count.max(1)).zip(labellings).try_for_each(
            |(out, labels)| {
                let mut rows: Vec<usize> =
                    (0..self.row_count).filter(|&row| labels[row] >= 0).collect();
                rows.sort_unstable_by_key(|&row| labels[row]);
                let mut cluster_bits = vec![0u64; self.words_per_row];
                for rows in rows.chunk_by(|&a, &b| labels[a] == labels[b]) {
                    rows.iter().for_each(|&row| toggle_bit(&mut cluster_bits, row));
                    run_vectorized(
                        #[inline(always)]
                        || {
                            for &row in rows {
                                for (row_word, cluster_word) in
                                    self.bits[row * self.words_per_row..].iter().zip(&cluster_bits)
                                {
                                    out[row] += (row_word & cluster_word).count_ones() as i32;
                                }
                            }
                        },
                    );
                    rows.iter().for_each(|&row| toggle_bit(&mut cluster_bits, row));
                }
                cancel.check()
            },
        )?;
        Ok(out)
    }
}
