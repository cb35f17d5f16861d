//! A borrowed row-major matrix.

use crate::error::{Result, require};
use crate::simd::{any, run_vectorized, select_min};
use rayon::prelude::*;

/// Sums of squares of larger values could overflow.
pub const MAX_ABS_VALUE: f64 = 1e100;
/// The number of values in a parallel task of a scan. They fit the L2 cache.
const SCAN_CHUNK_LENGTH: usize = 1 << 14;
const MIN_CHUNKS_PER_THREAD: usize = 16;
pub(crate) const MEDIAN_SAMPLE_SIZE: usize = 31;

/// Returns the minimum and the maximum of `values`, ignoring NaN.
pub fn find_value_range(values: &[f64]) -> (f64, f64) {
    const EMPTY_RANGE: (f64, f64) = (f64::INFINITY, f64::NEG_INFINITY);
    let merge_ranges =
        |a: (f64, f64), b: (f64, f64)| (select_min(a.0, b.0), if a.1 > b.1 { a.1 } else { b.1 });
    let find_range = |chunk: &[f64]| {
        run_vectorized(
            #[inline(always)]
            || {
                let (groups, remainder) = chunk.as_chunks::<8>();
                let (mut lows, mut highs) = ([EMPTY_RANGE.0; 8], [EMPTY_RANGE.1; 8]);
                for group in groups {
                    lows = std::array::from_fn(|i| select_min(group[i], lows[i]));
                    highs =
                        std::array::from_fn(
                            |i| if group[i] > highs[i] { group[i] } else { highs[i] },
                        );
                }
                let (lows, highs) = std::hint::black_box((lows, highs));
                let ranges = lows.into_iter().zip(highs).chain(remainder.iter().map(|&v| (v, v)));
                ranges.fold(EMPTY_RANGE, |merged, range| merge_ranges(range, merged))
            },
        )
    };
    let chunks = values.par_chunks(SCAN_CHUNK_LENGTH).with_min_len(MIN_CHUNKS_PER_THREAD);
    chunks.map(find_range).reduce(|| EMPTY_RANGE, merge_ranges)
}

#[derive(Debug, Clone, Copy)]
pub struct Rows<'a> {
    values: &'a [f64],
    column_count: usize,
}

impl<'a> Rows<'a> {
    /// Wraps row-major `values`. There must be at least one row and one column, and no magnitude
    /// above [`MAX_ABS_VALUE`].
    pub fn new(values: &'a [f64], column_count: usize) -> Result<Self> {
        let rows = Self::from_shape(values, column_count)?;
        require(!rows.any(|v| v.abs() > MAX_ABS_VALUE), "a value is infinite or beyond 1e100")?;
        Ok(rows)
    }

    /// Like [`Self::new`], but checks only the shape.
    pub(crate) fn from_shape(values: &'a [f64], column_count: usize) -> Result<Self> {
        require(column_count > 0 && !values.is_empty(), "the matrix is empty")?;
        require(values.len().is_multiple_of(column_count), "the rows differ in length")?;
        require(values.len() / column_count < i32::MAX as usize, "the matrix has too many rows")?;
        Ok(Self { values, column_count })
    }

    /// Wraps `values` without checks. They must be derived from rows that passed those of
    /// [`Self::new`].
    pub(crate) fn from_validated(values: &'a [f64], column_count: usize) -> Self {
        Self { values, column_count }
    }

    pub fn row_count(&self) -> usize {
        self.values.len() / self.column_count
    }

    pub fn column_count(&self) -> usize {
        self.column_count
    }

    pub fn values(&self) -> &'a [f64] {
        self.values
    }

    #[inline(always)]
    pub fn row(&self, i: usize) -> &'a [f64] {
        &self.values[i * self.column_count..][..self.column_count]
    }

    pub fn iter(&self) -> std::slice::ChunksExact<'a, f64> {
        self.values.chunks_exact(self.column_count)
    }

    pub fn has_missing(&self) -> bool {
        self.any(f64::is_nan)
    }

    fn any(&self, predicate: impl Fn(f64) -> bool + Sync) -> bool {
        let scan_chunk = |chunk: &[f64]| {
            run_vectorized(
                #[inline(always)]
                || any(chunk, |&v| predicate(v)),
            )
        };
        // Outside a pool, rayon would start its global one, which ignores the thread limit.
        let is_large = self.values.len() >= 4 * MIN_CHUNKS_PER_THREAD * SCAN_CHUNK_LENGTH;
        match is_large && rayon::current_thread_index().is_some() {
            true => self.values.par_chunks(SCAN_CHUNK_LENGTH).any(scan_chunk),
            false => scan_chunk(self.values),
        }
    }

    /// Returns each column's median over a sample of rows, to subtract before forming products.
    /// Unlike the mean, it is robust to outliers and keeps integers integral.
    pub(crate) fn estimate_medians(&self) -> Vec<f64> {
        let step = self.row_count().div_ceil(MEDIAN_SAMPLE_SIZE);
        let mut sample = Vec::with_capacity(MEDIAN_SAMPLE_SIZE);
        let compute_median = |j: usize| {
            let get_observed =
                |step| self.iter().step_by(step).map(|r| r[j]).filter(|v| !v.is_nan());
            sample.clear();
            sample.extend(get_observed(step));
            if sample.is_empty() {
                return get_observed(1).next().unwrap_or(0.0);
            }
            let half = sample.len() / 2;
            *sample.select_nth_unstable_by(half, f64::total_cmp).1
        };
        (0..self.column_count).map(compute_median).collect()
    }

    /// Returns a copy of the values with [`Self::estimate_medians`] subtracted.
    pub(crate) fn subtract_medians(&self) -> Vec<f64> {
        let medians = self.estimate_medians();
        let mut out = Vec::with_capacity(self.values.len());
        for row in self.iter() {
            out.extend(row.iter().zip(&medians).map(|(v, median)| v - median));
        }
        out
    }

    /// Returns the point of the rows' bounding box that is nearest to zero. Subtracting it
    /// increases no magnitude, so it costs no precision, and means of values near 1e8 keep their
    /// small differences.
    pub(crate) fn find_origin(&self) -> Vec<f64> {
        let (mut low, mut high) = (self.row(0).to_vec(), self.row(0).to_vec());
        run_vectorized(
            #[inline(always)]
            || {
                for row in self.iter() {
                    for ((low, high), &v) in low.iter_mut().zip(&mut high).zip(row) {
                        (*low, *high) = (low.min(v), high.max(v));
                    }
                }
            },
        );
        low.iter().zip(high).map(|(&low, high)| 0f64.max(low).min(high)).collect()
    }
}
