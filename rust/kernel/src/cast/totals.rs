//! The summed distances from rows to clusters, updated as rows move.

use super::{add_row, dot, summed_distance};
use crate::Rows;
use crate::distance::{Distances, Sink, fill_rows};
use crate::product::{Dot32, Dot64, Panels, STRIP, Strips, TILE};
use crate::simd::run_vectorized;
use rayon::prelude::*;
use std::ops::Range;

#[derive(Clone, Copy)]
pub struct Move {
    pub row: usize,
    pub from: usize,
    pub to: usize,
}

pub trait ClusterTotals: Sync {
    /// Returns the distances from `row` to `others`, which are in `strip`.
    fn compute_distances(&self, row: usize, others: &[usize], strip: &Range<usize>) -> Vec<f64>;

    /// Writes the exact sums from `rows`, which are in one strip, to all clusters to `out`,
    /// row-major.
    fn compute_row_sums(&self, rows: &[usize], sizes: &[f64], out: &mut [f64]);

    /// Passes `sink` the sums from each of `clusters` to the rows of `strip`. They may be
    /// approximate.
    fn compute_cluster_sums(
        &self,
        clusters: &[usize],
        sizes: &[f64],
        strip: &Range<usize>,
        sink: &mut Sink,
    );

    /// Returns the maximum error of a mean computed from those approximate sums.
    fn error_bound(&self) -> f64 {
        0.0
    }

    fn apply_move(&mut self, row_move: Move);

    /// Applies to `strip` the `moves` since its last query; `None` on its first.
    fn replay_moves(&mut self, _moves: Option<&[Move]>, _strip: &Range<usize>) {}
}

/// The totals for unit rows, from the sum of each cluster's rows.
pub struct UnitRowTotals<'a> {
    unit_rows: Rows<'a>,
    /// The sum of each cluster's rows, row-major. The next field is the same in panels.
    sums: Vec<f64>,
    packed_sums: Panels<f64>,
    /// The same sums in single precision. The next field is the rows in single precision.
    sums_f32: Vec<f32>,
    rows_f32: Panels<f32>,
}

impl<'a> UnitRowTotals<'a> {
    pub fn new(unit_rows: Rows<'a>, labels: &[i32], k: usize) -> Self {
        let column_count = unit_rows.column_count();
        let mut sums = vec![0.0; k * column_count];
        for (row, &label) in unit_rows.iter().zip(labels) {
            add_row(&mut sums[label as usize * column_count..], row, 1.0);
        }
        Self {
            unit_rows,
            packed_sums: Panels::pack(&sums, column_count),
            sums_f32: sums.iter().map(|&sum| sum as f32).collect(),
            rows_f32: Panels::from_fn(unit_rows.row_count(), column_count, |i, j| {
                unit_rows.row(i)[j] as f32
            }),
            sums,
        }
    }
}

/// The sums from rows to clusters of the paired sizes, with the clusters as targets.
impl Distances for (&UnitRowTotals<'_>, &[f64]) {
    fn row_count(&self) -> usize {
        self.1.len()
    }

    fn compute_block(&self, rows: &[usize], clusters: Range<usize>, sink: &mut Sink) {
        let (&(totals, sizes), mut products) = (self, Strips::new(clusters.len()));
        for (first, tile) in (0..).step_by(TILE).zip(rows.chunks(TILE)) {
            let rows = tile.iter().map(|&row| totals.unit_rows.row(row));
            products.fill::<Dot64>(rows, &totals.packed_sums, clusters.clone());
            for r in 0..tile.len() {
                let sums = &mut products.row(r)[..clusters.len()];
                run_vectorized(
                    #[inline(always)]
                    || {
                        for (sum, &size) in sums.iter_mut().zip(&sizes[clusters.start..]) {
                            *sum = summed_distance(size, *sum);
                        }
                    },
                );
                sink(first + r, sums);
            }
        }
    }
}

impl ClusterTotals for UnitRowTotals<'_> {
    fn compute_distances(&self, row: usize, others: &[usize], _: &Range<usize>) -> Vec<f64> {
        others
            .iter()
            .map(|&other| {
                summed_distance(1.0, dot(self.unit_rows.row(row), self.unit_rows.row(other)))
            })
            .collect()
    }

    fn compute_row_sums(&self, rows: &[usize], sizes: &[f64], out: &mut [f64]) {
        fill_rows(&(self, sizes), rows, out.chunks_mut(sizes.len()));
    }

    fn compute_cluster_sums(
        &self,
        clusters: &[usize],
        sizes: &[f64],
        strip: &Range<usize>,
        sink: &mut Sink,
    ) {
        let (column_count, mut products, mut sums) =
            (self.unit_rows.column_count(), Strips::new(STRIP), [0.0; STRIP]);
        for (first, tile) in (0..).step_by(TILE).zip(clusters.chunks(TILE)) {
            let rows = tile.iter().map(|&c| &self.sums_f32[c * column_count..][..column_count]);
            products.fill::<Dot32>(rows, &self.rows_f32, strip.clone());
            for (r, &cluster) in tile.iter().enumerate() {
                let size = sizes[cluster];
                run_vectorized(
                    #[inline(always)]
                    || {
                        for (sum, product) in sums.iter_mut().zip(products.row(r)) {
                            *sum = size - f64::from(*product);
                        }
                    },
                );
                sink(first + r, &sums[..strip.len()]);
            }
        }
    }

    fn error_bound(&self) -> f64 {
        (self.unit_rows.column_count() + 4) as f64 * f64::from(f32::EPSILON)
    }

    fn apply_move(&mut self, Move { row, from, to }: Move) {
        let column_count = self.unit_rows.column_count();
        for (cluster, sign) in [(from, -1.0), (to, 1.0)] {
            let sum = &mut self.sums[cluster * column_count..][..column_count];
            add_row(sum, self.unit_rows.row(row), sign);
            self.packed_sums.set_target(cluster, sum);
            self.sums_f32[cluster * column_count..]
                .iter_mut()
                .zip(sum)
                .for_each(|(r, sum)| *r = *sum as f32);
        }
    }
}

/// The totals for any metric. Sums are cached for the largest clusters and recomputed for the
/// others.
pub struct PairwiseTotals<'a> {
    distances: &'a dyn Distances,
    members: Vec<Vec<usize>>,
    /// Indexed by cluster and then row; empty for an uncached cluster.
    cached_sums: Vec<Vec<f64>>,
}

impl<'a> PairwiseTotals<'a> {
    const MAX_CACHED_SUMS: usize = 1 << 23;

    pub fn new(distances: &'a dyn Distances, labels: &[i32], k: usize) -> Self {
        let (mut members, mut cached_sums) = (vec![Vec::new(); k], vec![Vec::new(); k]);
        labels.iter().enumerate().for_each(|(row, &label)| members[label as usize].push(row));
        let mut by_size: Vec<usize> = (0..k).collect();
        by_size.sort_by_key(|&c| std::cmp::Reverse(members[c].len()));
        for cluster in by_size.into_iter().take(Self::MAX_CACHED_SUMS / labels.len()) {
            cached_sums[cluster] = vec![0.0; labels.len()];
        }
        Self { distances, members, cached_sums }
    }
}

impl ClusterTotals for PairwiseTotals<'_> {
    fn compute_distances(&self, row: usize, others: &[usize], strip: &Range<usize>) -> Vec<f64> {
        let mut results = Vec::new();
        self.distances.compute_block(&[row], strip.clone(), &mut |_, row_distances| {
            results.extend(others.iter().map(|other| row_distances[other - strip.start]));
        });
        results
    }

    fn compute_row_sums(&self, rows: &[usize], sizes: &[f64], out: &mut [f64]) {
        const BAND_ROWS: usize = 8 * TILE;
        let (row_count, k) = (self.distances.row_count(), sizes.len());
        let uncached = self.members.iter().zip(&self.cached_sums).filter(|pair| pair.1.is_empty());
        if uncached.map(|pair| pair.0.len()).sum::<usize>() * STRIP < rows.len() * row_count {
            let (start, all_clusters): (_, Vec<usize>) =
                (rows[0] / STRIP * STRIP, (0..k).collect());
            return self.compute_cluster_sums(
                &all_clusters,
                sizes,
                &(start..row_count.min(start + STRIP)),
                &mut |c, sums| {
                    out.chunks_mut(k).zip(rows).for_each(|(out, row)| out[c] = sums[row - start]);
                },
            );
        }
        let mut row_distances = vec![0.0; rows.len().min(BAND_ROWS) * row_count];
        for (rows, out) in rows.chunks(BAND_ROWS).zip(out.chunks_mut(BAND_ROWS * k)) {
            fill_rows(self.distances, rows, row_distances.chunks_mut(row_count));
            out.par_chunks_mut(k).zip(row_distances.par_chunks(row_count)).for_each(
                |(sums, row_distances)| {
                    for (sum, members) in sums.iter_mut().zip(&self.members) {
                        *sum = members.iter().map(|&member| row_distances[member]).sum();
                    }
                },
            );
        }
    }

    fn compute_cluster_sums(
        &self,
        clusters: &[usize],
        _: &[f64],
        strip: &Range<usize>,
        sink: &mut Sink,
    ) {
        let (mut rows, mut cluster_indices) = (Vec::new(), Vec::new());
        for (index, &cluster) in clusters.iter().enumerate() {
            match self.cached_sums[cluster].get(strip.clone()) {
                Some(sums) => sink(index, sums),
                None => rows.extend(&self.members[cluster]),
            }
            cluster_indices.resize(rows.len(), index);
        }
        let mut sums = vec![0.0; strip.len()];
        self.distances.compute_block(&rows, strip.clone(), &mut |r, row_distances| {
            add_row(&mut sums, row_distances, 1.0);
            if cluster_indices.get(r + 1) != Some(&cluster_indices[r]) {
                sink(cluster_indices[r], &sums);
                sums.fill(0.0);
            }
        });
    }

    fn apply_move(&mut self, Move { row, from, to }: Move) {
        self.members[from].retain(|&member| member != row);
        self.members[to].push(row);
    }

    fn replay_moves(&mut self, moves: Option<&[Move]>, strip: &Range<usize>) {
        let is_cached = |cluster: usize| !self.cached_sums[cluster].is_empty();
        // Each transfer is a row, the cluster that it joined and the one that it left.
        let transfers: Vec<(usize, usize, Option<usize>)> = match moves {
            Some(moves) => moves
                .iter()
                .map(|row_move| (row_move.row, row_move.to, Some(row_move.from)))
                .collect(),
            None => {
                let clusters = self.members.iter().enumerate();
                clusters.flat_map(|(c, rows)| rows.iter().map(move |&row| (row, c, None))).collect()
            }
        };
        let transfers: Vec<_> = transfers
            .into_iter()
            .filter(|s| is_cached(s.1) || s.2.is_some_and(is_cached))
            .collect();
        let compute_distances = |transfers: &[(usize, usize, Option<usize>)]| {
            let (rows, mut strip_distances): (Vec<_>, _) =
                (transfers.iter().map(|s| s.0).collect(), Vec::new());
            self.distances.compute_block(&rows, strip.clone(), &mut |_, row_distances| {
                strip_distances.extend(row_distances)
            });
            strip_distances
        };
        for transfers in transfers.chunks(4 * STRIP) {
            let results: Vec<Vec<f64>> =
                transfers.par_chunks(8 * TILE).map(compute_distances).collect();
            for (&(_, to, from), row_distances) in transfers
                .iter()
                .zip(results.iter().flat_map(|strip_distances| strip_distances.chunks(strip.len())))
            {
                for (cluster, sign) in from.map(|from| (from, -1.0)).into_iter().chain([(to, 1.0)])
                {
                    add_row(
                        self.cached_sums[cluster].get_mut(strip.clone()).unwrap_or(&mut []),
                        row_distances,
                        sign,
                    );
                }
            }
        }
    }
}
