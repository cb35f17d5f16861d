//! Rows as ranks, and Spearman's correlation. With missing values, each pair is ranked on its
//! shared columns.

use super::complete::CompleteDistances;
use super::pairwise_complete::{MIN_SHARED_COLUMNS, Pairwise, PairwiseDistances};
use super::{Distances, Sink};
use crate::Rows;
use crate::product::{Dot32, Panels, STRIP, Strips, TILE};
use crate::profile::normalize_row;
use crate::simd::{run_vectorized, select_min};
use rayon::prelude::*;
use std::ops::Range;

/// The index range that a value and its ties occupy in the sorted row; empty for a missing value.
#[derive(Clone, Copy, Default)]
pub struct RankSpan {
    pub start: u32,
    pub end: u32,
}

impl RankSpan {
    #[inline(always)]
    pub fn is_observed(self) -> bool {
        self.end > 0
    }
}

pub struct RankedRow {
    /// The observed columns, by increasing value.
    pub order: Vec<u32>,
    /// The span of each column.
    pub spans: Vec<RankSpan>,
}

impl RankedRow {
    fn new(row: &[f64]) -> Self {
        let mut sorted: Vec<(f64, u32)> =
            row.iter().copied().zip(0..).filter(|entry| !entry.0.is_nan()).collect();
        sorted.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        let (mut spans, mut start) = (vec![RankSpan::default(); row.len()], 0);
        for tied in sorted.chunk_by(|a, b| a.0 == b.0) {
            let end = start + tied.len() as u32;
            tied.iter().for_each(|entry| spans[entry.1 as usize] = RankSpan { start, end });
            start = end;
        }
        Self { order: sorted.iter().map(|entry| entry.1).collect(), spans }
    }

    pub fn rank_rows(rows: Rows) -> Vec<Self> {
        rows.values().par_chunks(rows.column_count()).map(Self::new).collect()
    }

    /// Writes, for each index of this sorted row, how many earlier columns are also observed in
    /// `other`.
    fn count_shared_prefixes(&self, other: &Self, out: &mut Vec<u32>) {
        out.resize(self.order.len() + 1, 0);
        let mut shared_count = 0;
        for (out, &column) in out[1..].iter_mut().zip(&self.order) {
            shared_count += u32::from(other.spans[column as usize].is_observed());
            *out = shared_count;
        }
    }
}

pub fn prepare_spearman(rows: Rows) -> Box<dyn Distances> {
    let (ranked, column_count) = (RankedRow::rank_rows(rows), rows.column_count());
    // Twice a value's mean rank, minus twice the mean of all ranks, is an integer. An incomplete
    // row stays NaN here, so that its pairs are ranked again.
    let mut ranks = vec![f64::NAN; rows.values().len()];
    let complete = ranks
        .par_chunks_mut(column_count)
        .zip(&ranked)
        .filter(|(_, row)| row.order.len() == column_count);
    complete.for_each(|(ranks, row)| {
        for (rank, span) in ranks.iter_mut().zip(&row.spans) {
            *rank = f64::from(span.start) + f64::from(span.end) - column_count as f64;
        }
    });
    let fast_path: Box<dyn Distances> = if column_count <= MAX_F32_COLUMNS {
        Box::new(IntegerRanks::new(Rows::from_validated(&ranks, column_count)))
    } else {
        ranks.par_chunks_mut(column_count).for_each(|row| normalize_row(row, false));
        Box::new(CompleteDistances::from_unit_rows(ranks, column_count, false))
    };
    if rows.has_missing() {
        Box::new(PairwiseDistances {
            pairwise: Spearman::new(ranked, column_count),
            fast_path: Some(fast_path),
        })
    } else {
        fast_path
    }
}

/// A sum of products of `p` doubled ranks is at most `p (p^2 - 1) / 3`. Up to this `p` that is
/// below 2^24, so single precision represents it exactly, at twice the speed.
const MAX_F32_COLUMNS: usize = 369;

/// The cosine distances of rows of small integers.
struct IntegerRanks {
    column_count: usize,
    values: Vec<f32>,
    panels: Panels<f32>,
    /// The reciprocal of each row's norm.
    scales: Vec<f64>,
}

impl IntegerRanks {
    fn new(ranks: Rows) -> Self {
        let values: Vec<f32> = ranks.values().iter().map(|&v| v as f32).collect();
        let compute_scale = |row: &[f64]| row.iter().map(|v| v * v).sum::<f64>().sqrt().recip();
        let (column_count, scales) =
            (ranks.column_count(), ranks.iter().map(compute_scale).collect());
        Self { column_count, panels: Panels::pack(&values, column_count), values, scales }
    }
}

impl Distances for IntegerRanks {
    fn row_count(&self) -> usize {
        self.scales.len()
    }

    fn compute_block(&self, rows: &[usize], targets: Range<usize>, sink: &mut Sink) {
        let (mut strips, mut out) = (Strips::new(STRIP), vec![0.0; targets.len()]);
        let scales = &self.scales[targets.clone()];
        for (first, tile) in (0..).step_by(TILE).zip(rows.chunks(TILE)) {
            let values =
                tile.iter().map(|&i| &self.values[i * self.column_count..][..self.column_count]);
            strips.fill::<Dot32>(values, &self.panels, targets.clone());
            for (r, &i) in tile.iter().enumerate() {
                let (row_scale, products) = (self.scales[i], strips.row(r));
                run_vectorized(
                    #[inline(always)]
                    || {
                        for ((out, &product), scale) in out.iter_mut().zip(&*products).zip(scales) {
                            let d = select_min(2.0, 1.0 - f64::from(product) * (row_scale * scale));
                            // Rows that differ in their ranks have a distance above 1e-8.
                            *out = if d < 1e-12 { 0.0 } else { d };
                        }
                    },
                );
                sink(first + r, &out);
            }
        }
    }
}

/// Up to this many columns, sums of products of doubled ranks fit in 32 bits.
const MAX_I16_COLUMNS: usize = 1024;
/// With more missing values in a pair than this, ranking again is faster than correcting for each.
const MAX_CORRECTED_MISSING: usize = 128;

struct Spearman {
    ranked: Vec<RankedRow>,
    /// Empty if the rows have more than [`MAX_I16_COLUMNS`] columns.
    compact: Vec<CompactRanks>,
}

/// A row's doubled, centred ranks and the mask of its observed values, padded to full vectors.
struct CompactRanks {
    ranks: Vec<i16>,
    observed: Vec<i16>,
    missing_columns: Vec<usize>,
}

impl CompactRanks {
    fn new(row: &RankedRow) -> Self {
        let map_columns = |encode: &dyn Fn(RankSpan) -> i16| {
            let mut values: Vec<i16> = row.spans.iter().copied().map(encode).collect();
            values.resize(values.len().next_multiple_of(32), 0);
            values
        };
        Self {
            ranks: map_columns(&|span| (span.start + span.end) as i16 - row.order.len() as i16),
            observed: map_columns(&|span| -i16::from(span.is_observed())),
            missing_columns: (0..row.spans.len())
                .filter(|&c| !row.spans[c].is_observed())
                .collect(),
        }
    }

    /// Writes this row's ranks among the columns also observed in `other` to `out`, and returns the
    /// number of excluded columns. Such a rank is the sum of the signs of a value's differences
    /// from all others, so each excluded value subtracts one sign.
    #[inline(always)]
    fn rank_shared_columns(
        &self,
        other: &Self,
        excluded: &mut Vec<i16>,
        out: &mut Vec<i16>,
    ) -> usize {
        excluded.clear();
        excluded.extend(
            other
                .missing_columns
                .iter()
                .filter(|&&c| self.observed[c] != 0)
                .map(|&c| self.ranks[c]),
        );
        // They are processed four at a time. A padding value exceeds all ranks, and its sign is
        // compensated.
        let excluded_count = excluded.len();
        excluded.resize(excluded_count.next_multiple_of(4), 2 * MAX_I16_COLUMNS as i16);
        out.clear();
        out.extend(self.ranks.iter().map(|rank| rank - (excluded.len() - excluded_count) as i16));
        for &[a, b, c, d] in excluded.as_chunks::<4>().0 {
            for (out, rank) in out.iter_mut().zip(&self.ranks) {
                let get_sign = |excluded: i16| (rank - excluded).clamp(-1, 1);
                *out -= get_sign(a) + get_sign(b) + get_sign(c) + get_sign(d);
            }
        }
        excluded_count
    }
}

impl Spearman {
    fn new(ranked: Vec<RankedRow>, column_count: usize) -> Self {
        let compact = ranked
            .iter()
            .filter(|_| column_count <= MAX_I16_COLUMNS)
            .map(CompactRanks::new)
            .collect();
        Self { ranked, compact }
    }

    /// Returns the number of shared columns, and the sums of products of their doubled, centred
    /// ranks.
    #[inline(always)]
    fn sum_by_correction(
        &self,
        [i, j]: [usize; 2],
        [excluded, x, y]: &mut [Vec<i16>; 3],
    ) -> (usize, [f64; 3]) {
        let (a, b) = (&self.compact[i], &self.compact[j]);
        let shared_count = self.ranked[i].order.len() - a.rank_shared_columns(b, excluded, x);
        b.rank_shared_columns(a, excluded, y);
        let (mut ab, mut aa, mut bb) = (0, 0, 0);
        for ((x, y), (a, b)) in x.iter().zip(&*y).zip(a.observed.iter().zip(&b.observed)) {
            let (x, y) = (i32::from(x & a & b), i32::from(y & a & b));
            (ab, aa, bb) = (ab + x * y, aa + x * x, bb + y * y);
        }
        (shared_count, [ab.into(), aa.into(), bb.into()])
    }

    /// Like [`Self::sum_by_correction`], in a time that does not grow with the number of missing
    /// values.
    fn sum_by_reranking(
        &self,
        rows: [usize; 2],
        prefix_counts: &mut [Vec<u32>; 2],
    ) -> (usize, [f64; 3]) {
        let ([a, b], [prefix_a, prefix_b]) = (rows.map(|row| &self.ranked[row]), prefix_counts);
        a.count_shared_prefixes(b, prefix_a);
        b.count_shared_prefixes(a, prefix_b);
        let shared_count = prefix_a[a.order.len()];
        let centre_values = |span: RankSpan, prefix_counts: &[u32]| {
            i64::from(prefix_counts[span.start as usize])
                + i64::from(prefix_counts[span.end as usize])
                - i64::from(shared_count)
        };
        let (mut ab, mut aa, mut bb) = (0.0, 0.0, 0.0);
        for (&x, &y) in a.spans.iter().zip(&b.spans) {
            let both = i64::from(x.is_observed() & y.is_observed());
            let (x, y) = (
                (both * centre_values(x, prefix_a)) as f64,
                (both * centre_values(y, prefix_b)) as f64,
            );
            (ab, aa, bb) = (ab + x * y, aa + x * x, bb + y * y);
        }
        (shared_count as usize, [ab, aa, bb])
    }
}

impl Pairwise for Spearman {
    type Scratch = ([Vec<i16>; 3], [Vec<u32>; 2]);

    fn row_count(&self) -> usize {
        self.ranked.len()
    }

    fn compute_distance(
        &self,
        i: usize,
        j: usize,
        (compact, prefix_counts): &mut Self::Scratch,
    ) -> f64 {
        let count_missing = |row: usize| {
            self.compact.get(row).map_or(MAX_CORRECTED_MISSING, |ranks| ranks.missing_columns.len())
        };
        let (shared_count, [ab, aa, bb]) =
            if count_missing(i) + count_missing(j) <= MAX_CORRECTED_MISSING {
                run_vectorized(
                    #[inline(always)]
                    || self.sum_by_correction([i, j], compact),
                )
            } else {
                self.sum_by_reranking([i, j], prefix_counts)
            };
        if shared_count < MIN_SHARED_COLUMNS {
            f64::NAN
        } else {
            (1.0 - ab / (aa * bb).sqrt()).clamp(0.0, 2.0)
        }
    }
}
