//! Distances over the pairwise-complete columns, as R's `dist` and `cor` define them.
//!
//! One product of the zero-filled rows gives every cross term. A row's sums over the shared columns
//! are its totals minus its values in the other row's missing columns, which are usually few.

use super::complete::CANCELLATION_THRESHOLD;
use super::pairwise_complete::{self, MIN_SHARED_COLUMNS};
use super::{Distances, Metric, Sink};
use crate::Rows;
use crate::product::{Dot64, Max64, Panels, STRIP, Strips, TILE};
use crate::profile::normalize_rows;
use crate::simd::{
    any, manhattan_distance, nan_to_zero, run_vectorized, select_min, squared_distance,
};
use rayon::prelude::*;
use std::array::from_fn;
use std::ops::Range;

/// The number of rows whose sums over each target's missing columns are computed together.
const BAND_ROWS: usize = 8 * TILE;

pub struct IncompleteDistances<'a> {
    metric: Metric,
    raw_rows: Rows<'a>,
    /// The centred or unit rows, with 0 for missing values.
    values: Vec<f64>,
    panels: Panels<f64>,
    /// The mask of observed values, indexed by strip of rows and then column.
    observed: Vec<[bool; STRIP]>,
    missing_columns: Vec<Vec<u32>>,
    /// Each row's sum of values. The next field sums their magnitudes: absolute values for
    /// Manhattan distance, otherwise squares.
    sums: Vec<f64>,
    magnitudes: Vec<f64>,
    observed_counts: Vec<f64>,
}

/// For each of `N` pairs, one row's sums over the columns that are missing in the other.
#[repr(align(64))]
struct ExcludedSums<const N: usize> {
    sums: [f64; N],
    magnitudes: [f64; N],
}

impl<const N: usize> ExcludedSums<N> {
    const ZERO: Self = Self { sums: [0.0; N], magnitudes: [0.0; N] };
}

impl<'a> IncompleteDistances<'a> {
    pub fn new(raw_rows: Rows<'a>, metric: Metric) -> Self {
        let column_count = raw_rows.column_count();
        let mut values = match metric {
            Metric::Correlation { centred, .. } => normalize_rows(raw_rows, centred),
            _ => raw_rows.subtract_medians(),
        };
        let find_missing =
            |row: &[f64]| (0..column_count as u32).filter(|&j| row[j as usize].is_nan()).collect();
        let missing_columns: Vec<Vec<u32>> =
            values.par_chunks(column_count).map(find_missing).collect();
        let mut observed = vec![[true; STRIP]; raw_rows.row_count().div_ceil(STRIP) * column_count];
        for (i, missing_columns) in missing_columns.iter().enumerate() {
            missing_columns
                .iter()
                .for_each(|&j| observed[i / STRIP * column_count + j as usize][i % STRIP] = false);
        }
        values.iter_mut().for_each(|v| *v = nan_to_zero(*v));
        let get_magnitude = |v: &f64| if metric == Metric::Manhattan { v.abs() } else { v * v };
        Self {
            metric,
            raw_rows,
            panels: Panels::pack(&values, column_count),
            observed,
            sums: values.par_chunks(column_count).map(|row| row.iter().sum()).collect(),
            magnitudes: values
                .par_chunks(column_count)
                .map(|row| row.iter().map(get_magnitude).sum())
                .collect(),
            observed_counts: missing_columns
                .iter()
                .map(|missing_columns| (column_count - missing_columns.len()) as f64)
                .collect(),
            values,
            missing_columns,
        }
    }

    fn row(&self, i: usize) -> &[f64] {
        &self.values[i * self.raw_rows.column_count()..][..self.raw_rows.column_count()]
    }

    /// Writes the sums of each of `targets` over `missing_columns` to `out`.
    #[inline(always)]
    fn sum_excluded<const N: usize>(
        &self,
        panels: &Panels<f64>,
        targets: Range<usize>,
        missing_columns: &[u32],
        out: &mut ExcludedSums<N>,
    ) {
        if self.metric == Metric::Manhattan {
            panels.sum_columns(targets, missing_columns, |v| [v.abs()], [&mut out.magnitudes]);
        } else if self.metric == Metric::Euclidean {
            panels.sum_columns(targets, missing_columns, |v| [v * v], [&mut out.magnitudes]);
        } else {
            panels.sum_columns(
                targets,
                missing_columns,
                |v| [v, v * v],
                [&mut out.sums, &mut out.magnitudes],
            );
        }
    }

    /// Converts `products` to distances in place, with -1 wherever the formula cancels. `excluded`
    /// has the sums of row `i` and of the targets from `start` on over each other's missing
    /// columns, and the targets' counts.
    #[inline(always)]
    fn convert_to_distances(
        &self,
        i: usize,
        start: usize,
        excluded: (&ExcludedSums<STRIP>, &ExcludedSums<STRIP>, &[i32; STRIP]),
        products: &mut [f64],
    ) {
        let (row_excluded, target_excluded, excluded_counts) = excluded;
        // All slices get the same length, so that the loops need no bounds checks and vectorise.
        let target_count = products.len().min(STRIP);
        let (sums, magnitudes, observed_counts) = (
            &self.sums[start..][..target_count],
            &self.magnitudes[start..][..target_count],
            &self.observed_counts[start..][..target_count],
        );
        let products = &mut products[..target_count];
        let (sum, magnitude, column_count) =
            (self.sums[i], self.magnitudes[i], self.raw_rows.column_count() as f64);
        let count_shared = |t: usize| observed_counts[t] - f64::from(excluded_counts[t]);
        let mark_if_cancelled = |d: f64, is_accurate: bool| if is_accurate { d } else { -1.0 };
        match self.metric {
            Metric::Euclidean => {
                for t in 0..target_count {
                    let squares = (magnitude - row_excluded.magnitudes[t])
                        + (magnitudes[t] - target_excluded.magnitudes[t])
                        - 2.0 * products[t];
                    products[t] = mark_if_cancelled(
                        (squares * column_count / count_shared(t)).sqrt(),
                        squares > CANCELLATION_THRESHOLD * (magnitude + magnitudes[t]),
                    );
                }
            }
            Metric::Manhattan => {
                for t in 0..target_count {
                    let total = 2.0 * products[t]
                        - (sum + sums[t])
                        - (row_excluded.magnitudes[t] + target_excluded.magnitudes[t]);
                    products[t] = mark_if_cancelled(
                        total * column_count / count_shared(t),
                        total > CANCELLATION_THRESHOLD * (magnitude + magnitudes[t]),
                    );
                }
            }
            Metric::Correlation { centred, absolute } => {
                for t in 0..target_count {
                    // Each term is scaled by the number of shared columns, which saves a division.
                    let (shared_count, centre) = (count_shared(t), f64::from(centred));
                    let n = if centred { shared_count } else { 1.0 };
                    let (a, b) = (
                        centre * (sum - row_excluded.sums[t]),
                        centre * (sums[t] - target_excluded.sums[t]),
                    );
                    let aa = n * (magnitude - row_excluded.magnitudes[t]) - a * a;
                    let bb = n * (magnitudes[t] - target_excluded.magnitudes[t]) - b * b;
                    let r = (n * products[t] - a * b) / (aa * bb).sqrt();
                    let d = select_min(2.0, 1.0 - if absolute { r.abs() } else { r });
                    let is_accurate = (shared_count >= MIN_SHARED_COLUMNS as f64)
                        & (select_min(aa, bb) > n * CANCELLATION_THRESHOLD)
                        & (d > CANCELLATION_THRESHOLD);
                    products[t] = mark_if_cancelled(d, is_accurate);
                }
            }
        }
    }

    /// Counts the observed values in `missing_columns` of each target from `start` on.
    #[inline(always)]
    fn count_excluded(&self, start: usize, missing_columns: &[u32]) -> [i32; STRIP] {
        let mut counts = [0; STRIP];
        for &column in missing_columns {
            let observed =
                &self.observed[start / STRIP * self.raw_rows.column_count() + column as usize];
            for (counts, &observed) in counts.iter_mut().zip(observed) {
                *counts += i32::from(observed);
            }
        }
        counts
    }

    fn compute_directly(&self, i: usize, j: usize) -> f64 {
        let (a, b) = (self.raw_rows.row(i), self.raw_rows.row(j));
        let compute_scale =
            || a.len() as f64 / pairwise_complete::iter_shared_columns(a, b).count() as f64;
        match self.metric {
            // With no shared column these are 0 times infinity, which is NaN.
            Metric::Euclidean => (squared_distance(a, b) * compute_scale()).sqrt(),
            Metric::Manhattan => manhattan_distance(a, b) * compute_scale(),
            Metric::Correlation { centred, absolute } => {
                let (mut a, mut b): (Vec<f64>, Vec<f64>) =
                    pairwise_complete::iter_shared_columns(a, b).map(|c| (a[c], b[c])).unzip();
                match a.len() < MIN_SHARED_COLUMNS.min(self.raw_rows.column_count()) {
                    true => f64::NAN,
                    false => {
                        pairwise_complete::correlation_distance(&mut a, &mut b, centred, absolute)
                    }
                }
            }
        }
    }

    /// Passes `sink` the distances of `rows`, of which there are at most [`BAND_ROWS`].
    #[inline(always)]
    fn compute_band(&self, rows: &[usize], targets: Range<usize>, sink: &mut Sink) {
        let mut packed = Panels::zeroed(rows.len(), self.raw_rows.column_count());
        rows.iter().enumerate().for_each(|(r, &i)| packed.set_target(r, self.row(i)));
        // The rows' sums over each target's missing columns come by target, and are transposed in
        // 8 x 8 tiles.
        let mut row_excluded: Vec<ExcludedSums<STRIP>> =
            rows.iter().map(|_| ExcludedSums::ZERO).collect();
        let mut by_target = [ExcludedSums::<BAND_ROWS>::ZERO; 8];
        for (offset, missing_columns) in
            (0..).step_by(8).zip(self.missing_columns[targets.clone()].chunks(8))
        {
            for (excluded, missing_columns) in by_target.iter_mut().zip(missing_columns) {
                self.sum_excluded(&packed, 0..rows.len(), missing_columns, excluded);
            }
            for (r, row_excluded) in (0..BAND_ROWS).zip(&mut row_excluded) {
                if matches!(self.metric, Metric::Correlation { .. }) {
                    row_excluded.sums[offset..offset + 8]
                        .copy_from_slice(&from_fn::<_, 8, _>(|t| by_target[t].sums[r]));
                }
                row_excluded.magnitudes[offset..offset + 8]
                    .copy_from_slice(&from_fn::<_, 8, _>(|t| by_target[t].magnitudes[r]));
            }
        }
        let (mut strips, mut target_excluded) = (Strips::new(STRIP), ExcludedSums::ZERO);
        for (first, tile) in (0..).step_by(TILE).zip(rows.chunks(TILE)) {
            let values = tile.iter().map(|&i| self.row(i));
            match self.metric {
                Metric::Manhattan => strips.fill::<Max64>(values, &self.panels, targets.clone()),
                _ => strips.fill::<Dot64>(values, &self.panels, targets.clone()),
            }
            for (r, &i) in (first..).zip(tile) {
                self.sum_excluded(
                    &self.panels,
                    targets.clone(),
                    &self.missing_columns[i],
                    &mut target_excluded,
                );
                let excluded_counts = self.count_excluded(targets.start, &self.missing_columns[i]);
                let out = &mut strips.row(r - first)[..targets.len()];
                self.convert_to_distances(
                    i,
                    targets.start,
                    (&row_excluded[r], &target_excluded, &excluded_counts),
                    out,
                );
                if any(&*out, |&d| d < 0.0) {
                    for (j, d) in targets.clone().zip(out.iter_mut()).filter(|(_, d)| **d < 0.0) {
                        let is_same_row =
                            i == j && self.observed_counts[i] >= MIN_SHARED_COLUMNS as f64;
                        *d = if is_same_row { 0.0 } else { self.compute_directly(i, j) };
                    }
                }
                sink(r, out);
            }
        }
    }
}

impl Distances for IncompleteDistances<'_> {
    fn row_count(&self) -> usize {
        self.raw_rows.row_count()
    }

    fn compute_block(&self, rows: &[usize], targets: Range<usize>, sink: &mut Sink) {
        for (band, rows) in rows.chunks(BAND_ROWS).enumerate() {
            run_vectorized(
                #[inline(always)]
                || {
                    self.compute_band(rows, targets.clone(), &mut |r, values| {
                        sink(band * BAND_ROWS + r, values)
                    })
                },
            );
        }
    }
}
