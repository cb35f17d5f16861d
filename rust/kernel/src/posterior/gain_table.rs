//! A dense copy of the draws' contingency tables, from which a row's gains are summed with SIMD.

use super::overlaps::Overlaps;
use crate::lanes::{Grid, LANES, Lanes, as_scalars, as_scalars_mut};
use crate::simd::run_vectorized;

/// A table is built only if it has at most this many entries per non-zero overlap. This bounds its
/// memory, and sparser tables are faster to read as lists.
const MAX_ENTRIES_PER_OVERLAP: usize = 12;

pub(super) struct GainTable<'a> {
    f: &'a [f64],
    /// The first table row of each draw. A draw has one table row per label.
    offsets: Vec<usize>,
    /// Indexed by table row and cluster: the overlap `n`, and `f(n + 1) - f(n)`.
    counts: Grid<u32>,
    gains: Grid,
    sums: Vec<Lanes>,
}

impl<'a> GainTable<'a> {
    /// Returns the table for clusters below `max_clusters`, or `None` if `overlaps` is too sparse.
    pub fn from_overlaps(overlaps: &[Overlaps], max_clusters: usize, f: &'a [f64]) -> Option<Self> {
        let (mut offsets, mut row_count) = (Vec::new(), 0);
        for draw_overlaps in overlaps {
            offsets.push(row_count);
            row_count += draw_overlaps.len();
        }
        let overlap_count: usize = overlaps.iter().flatten().map(Vec::len).sum();
        if row_count * max_clusters > MAX_ENTRIES_PER_OVERLAP * overlap_count {
            return None;
        }
        let vector_count = max_clusters.div_ceil(LANES);
        let mut table = Self {
            f,
            offsets,
            counts: Grid::new(row_count, max_clusters, 0),
            gains: Grid::new(row_count, vector_count, Lanes::ZERO),
            sums: vec![Lanes::ZERO; vector_count],
        };
        for (index, entries) in overlaps.iter().flatten().enumerate() {
            for &(cluster, count) in entries {
                table.set_count(index, cluster as usize, count);
            }
        }
        Some(table)
    }

    fn set_count(&mut self, index: usize, cluster: usize, count: u32) {
        self.counts[index][cluster] = count;
        as_scalars_mut(&mut self.gains[index])[cluster] =
            self.f[count as usize + 1] - self.f[count as usize];
    }

    /// Writes to `out` each cluster's increase of sum f(n) over `draws`, if `row` joins it after
    /// leaving `current_cluster`.
    pub fn sum_gains(
        &mut self,
        draws: &[&[i32]],
        row: usize,
        current_cluster: usize,
        out: &mut [f64],
    ) {
        let Self { f, offsets, counts, gains, sums } = self;
        let sums = &mut sums[..out.len().div_ceil(LANES)];
        sums.fill(Lanes::ZERO);
        let mut current_gain = 0.0;
        run_vectorized(
            #[inline(always)]
            || {
                for (draw, offset) in draws.iter().zip(&*offsets) {
                    let index = offset + draw[row] as usize;
                    let row_gains = as_scalars(&gains[index]);
                    for (sum, gain) in as_scalars_mut(sums).iter_mut().zip(row_gains) {
                        *sum += gain;
                    }
                    let count = counts[index][current_cluster] as usize;
                    current_gain += f[count] - f[count - 1];
                }
            },
        );
        out.copy_from_slice(&as_scalars(sums)[..out.len()]);
        out[current_cluster] = current_gain;
    }

    /// Records that `row` moved from the cluster `from` to the cluster `to`.
    pub fn transfer_row(&mut self, draws: &[&[i32]], row: usize, from: usize, to: usize) {
        for (draw_index, draw) in draws.iter().enumerate() {
            let index = self.offsets[draw_index] + draw[row] as usize;
            self.set_count(index, from, self.counts[index][from] - 1);
            self.set_count(index, to, self.counts[index][to] + 1);
        }
    }
}
