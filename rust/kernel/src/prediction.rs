//! Assigns new rows to fixed centres, reading each row from memory once.
//!
//! Each tile of rows is quantized to 16 bits, searched and discarded. The score of a centre c for a
//! row a is |c|^2 / 2 - a.c. Rounding moves each of the two vectors by at most half a step in each
//! column, which bounds the error of the score. Centres within that error of the best are compared
//! in double precision, so the result is the double-precision one.

use crate::error::{CancelToken, Result};
use crate::product::{Panels, Strips, TILE};
use crate::quantized_product::{
    Dot16, MAX_QUANTIZED_NORM, MIN_RELIABLE_NORM, ValuePair, convert_to_f32s, measure_squared_norm,
    prefetch_row, quantize_row,
};
use crate::simd::{ARCH, any, run_vectorized, squared_distance};
use crate::{MAX_ABS_VALUE, Rows, kmeans};
use pulp::Simd;
use rayon::prelude::*;

/// The number of values in a parallel task.
const CHUNK_VALUE_COUNT: usize = 1 << 16;
/// A row that is this many times farther from the origin than all centres could overflow a score.
const MAX_NORM_RATIO: f64 = 1e20;
/// With more centres, their indices are not exact in single precision.
const MAX_CENTRE_COUNT: usize = 1 << 23;

/// Returns the index of each row's nearest centre over its observed columns; the lowest on a tie.
pub fn assign_nearest(
    values: &[f64],
    column_count: usize,
    centres: Rows,
    cancel: &CancelToken,
) -> Result<Vec<i32>> {
    Ok(assign_and_summarize(values, column_count, centres, cancel, |_, _| ())?.0)
}

/// Like [`assign_nearest`]. Also returns `summarize(values, labels)` for each chunk of rows, which
/// is called while the chunk is in the CPU cache.
pub(crate) fn assign_and_summarize<T: Send>(
    values: &[f64],
    column_count: usize,
    centres: Rows,
    cancel: &CancelToken,
    summarize: impl Fn(&[f64], &[i32]) -> T + Sync,
) -> Result<(Vec<i32>, Vec<T>)> {
    let mut labels = vec![0; Rows::from_shape(values, column_count)?.row_count()];
    kmeans::require_centres(Rows::new(&values[..column_count], column_count)?, centres)?;
    let search = CentreSearch::new(centres, centres.estimate_medians());
    let assign_chunk = |(chunk, labels): (&[f64], &mut [i32])| {
        cancel.check()?;
        labels.copy_from_slice(&match assign_rows(&search, chunk, None) {
            Some(labels) => labels,
            None => kmeans::assign_nearest(Rows::new(chunk, column_count)?, centres, cancel)?,
        });
        Ok(summarize(chunk, labels))
    };
    // Each chunk repeats work that is proportional to the number of centres.
    let chunk_rows =
        (CHUNK_VALUE_COUNT / column_count).max(centres.row_count()).next_multiple_of(TILE);
    let chunks =
        values.par_chunks(chunk_rows * column_count).zip(labels.par_chunks_mut(chunk_rows));
    let summaries = chunks.map(assign_chunk).collect::<Result<_>>()?;
    Ok((labels, summaries))
}

/// Complete rows, quantized once for many searches.
pub(crate) struct PreparedRows<'a> {
    rows: Rows<'a>,
    origin: Vec<f64>,
    chunks: Vec<Queries>,
    chunk_length: usize,
}

impl<'a> PreparedRows<'a> {
    /// Returns `None` if a value is missing.
    pub fn new(rows: Rows<'a>) -> Option<Self> {
        let (origin, column_count) = (rows.estimate_medians(), rows.column_count());
        let chunk_length = CHUNK_VALUE_COUNT.div_ceil(column_count * TILE) * TILE * column_count;
        let quantize_chunk = |chunk: &[f64]| {
            let mut queries = Queries::default();
            run_vectorized(
                #[inline(always)]
                || queries.quantize_rows(chunk, &origin),
            )?;
            Some(queries)
        };
        let chunks = rows.values().par_chunks(chunk_length).map(quantize_chunk);
        let chunks = chunks.collect::<Option<_>>()?;
        Some(Self { rows, origin, chunks, chunk_length })
    }

    /// Returns the same labels as [`assign_nearest`].
    pub fn assign_nearest(&self, centres: Rows, cancel: &CancelToken) -> Result<Vec<i32>> {
        let search = CentreSearch::new(centres, self.origin.clone());
        let assign_chunk = |(chunk, queries): (&[f64], &Queries)| {
            cancel.check()?;
            assign_rows(&search, chunk, Some(queries))
                .map_or_else(|| assign_nearest(chunk, self.origin.len(), centres, cancel), Ok)
        };
        let chunks = self.rows.values().par_chunks(self.chunk_length).zip(&self.chunks);
        Ok(chunks.map(assign_chunk).collect::<Result<Vec<_>>>()?.concat())
    }
}

/// Rows that are each scaled to the full range of 16 bits, and their original norms.
#[derive(Default)]
struct Queries {
    pairs: Vec<ValuePair>,
    norms: Vec<f64>,
    scales: Vec<f64>,
}

impl Queries {
    /// Replaces the rows by `values`. Returns `None` if a value is missing or too large.
    #[inline(always)]
    fn quantize_rows(&mut self, values: &[f64], origin: &[f64]) -> Option<()> {
        let (rows, depth) = (values.chunks_exact(origin.len()), origin.len().div_ceil(2));
        // Separate loops let the square roots and divisions of several rows overlap.
        self.norms.resize(rows.len(), 0.0);
        self.scales.resize(rows.len(), 0.0);
        for (norm, row) in self.norms.iter_mut().zip(rows.clone()) {
            *norm = measure_squared_norm(row, origin);
            (*norm <= MAX_ABS_VALUE * MAX_ABS_VALUE).then_some(())?;
        }
        for (norm, scale) in self.norms.iter_mut().zip(&mut self.scales) {
            *norm = norm.sqrt().max(MIN_RELIABLE_NORM);
            *scale = MAX_QUANTIZED_NORM / *norm;
        }
        self.pairs.resize(self.norms.len() * depth, 0);
        for ((out, &scale), row) in self.pairs.chunks_exact_mut(depth).zip(&self.scales).zip(rows) {
            quantize_row(row, origin, scale, out);
        }
        Some(())
    }
}

struct CentreSearch<'a> {
    centres: Rows<'a>,
    origin: Vec<f64>,
    /// The maximum distance of a centre from `origin`.
    max_norm: f64,
    panels: Panels<ValuePair>,
    /// Half of each centre's squared norm in quantized units, padded with infinity.
    offsets: Vec<f32>,
    /// The value k + c for each centre c. A sum of these below 2 k identifies a single centre.
    codes: Vec<f32>,
}

impl<'a> CentreSearch<'a> {
    fn new(centres: Rows<'a>, origin: Vec<f64>) -> Self {
        let k = centres.row_count();
        let norms: Vec<f64> =
            centres.iter().map(|centre| measure_squared_norm(centre, &origin).sqrt()).collect();
        let max_norm = norms.iter().copied().fold(MIN_RELIABLE_NORM, f64::max);
        let (scale, depth) = (MAX_QUANTIZED_NORM / max_norm, centres.column_count().div_ceil(2));
        let mut pairs = vec![0; k * depth];
        let mut offsets = vec![f32::INFINITY; k.next_multiple_of(Panels::<ValuePair>::WIDTH)];
        for (c, out) in pairs.chunks_mut(depth).enumerate() {
            quantize_row(centres.row(c), &origin, scale, out);
            offsets[c] = ((norms[c] * scale).powi(2) / 2.0) as f32;
        }
        let codes = (k..).take(offsets.len()).map(|code| code as f32).collect();
        Self { centres, origin, max_norm, panels: Panels::pack(&pairs, depth), offsets, codes }
    }

    /// Returns the nearest centre to `row` in double precision, of those whose score is at most
    /// `limit`.
    #[inline(always)]
    fn find_exactly(&self, row: &[f64], scores: &[f32], limit: f32) -> i32 {
        /// The number of scores tested with one branch.
        const CHUNK_LENGTH: usize = 16;
        let mut best = (f64::INFINITY, 0);
        for (index, scores) in scores.as_chunks::<CHUNK_LENGTH>().0.iter().enumerate() {
            if any(scores, |&score| score <= limit) {
                for (c, _) in (index * CHUNK_LENGTH..).zip(scores).filter(|pair| *pair.1 <= limit) {
                    let distance = squared_distance(row, self.centres.row(c));
                    best = if distance < best.0 { (distance, c) } else { best };
                }
            }
        }
        best.1 as i32
    }
}

/// Returns `None` if a value is missing or too large for the quantized search. `prepared` may have
/// the quantized `values`.
#[pulp::with_simd(assign_rows = *ARCH)]
#[inline(always)]
fn assign_rows_with<'a, S: Simd>(
    simd: S,
    search: &'a CentreSearch<'a>,
    values: &'a [f64],
    prepared: Option<&'a Queries>,
) -> Option<Vec<i32>> {
    let (k, column_count) = (search.centres.row_count(), search.centres.column_count());
    (k < MAX_CENTRE_COUNT).then_some(())?;
    let (rows, depth) = (Rows::from_validated(values, column_count), column_count.div_ceil(2));
    // The errors of a quantized product and of single precision, for a row of `search.max_norm`.
    let float_error = 4.0 * f64::from(f32::EPSILON) * MAX_QUANTIZED_NORM * MAX_QUANTIZED_NORM;
    let max_shift = 0.501 * (column_count as f64).sqrt();
    let product_error = max_shift * (2.0 * MAX_QUANTIZED_NORM + max_shift) + float_error;
    let length = k.next_multiple_of(S::I32_LANES);
    let offsets = S::as_simd_f32s(&search.offsets[..length]).0;
    let codes = S::as_simd_f32s(&search.codes[..length]).0;
    let mut buffer = Queries::default();
    let (mut strips, mut scores) = (Strips::new(k), Strips::<f32>::new(k));
    (0..TILE).for_each(|r| scores.row(r).fill(f32::INFINITY));
    let inverse_max_norm = search.max_norm.recip();
    let mut labels = Vec::with_capacity(rows.row_count());
    for first_row in (0..rows.row_count()).step_by(TILE) {
        let tile = first_row..rows.row_count().min(first_row + TILE);
        let (queries, offset) = match prepared {
            Some(queries) => (queries, first_row),
            None => {
                let tile_values = &values[tile.start * column_count..tile.end * column_count];
                buffer.quantize_rows(tile_values, &search.origin)?;
                for i in tile.clone() {
                    prefetch_row(rows.row((i + 2 * TILE).min(rows.row_count() - 1)));
                }
                (&buffer, 0)
            }
        };
        let pairs = queries.pairs[offset * depth..].chunks_exact(depth);
        strips.fill::<Dot16>(pairs, &search.panels, 0..k);
        // Each step ends in a reduction over the lanes. One loop per step overlaps their latencies.
        let (mut limits, mut code_sums) = ([0.0; TILE], [0.0; TILE]);
        for (r, limit) in limits.iter_mut().enumerate().take(tile.len()) {
            let norm_ratio = queries.norms[offset + r] * inverse_max_norm;
            (norm_ratio <= MAX_NORM_RATIO).then_some(())?;
            let factor = simd.splat_f32s(-norm_ratio as f32);
            let vectors = S::as_mut_simd_f32s(scores.row(r)).0;
            let terms = S::as_simd_i32s(strips.row(r)).0.iter().zip(offsets);
            let mut minima = simd.splat_f32s(f32::INFINITY);
            for (scores, (&products, &offsets)) in vectors.iter_mut().zip(terms) {
                *scores = simd.mul_add_e_f32s(convert_to_f32s::<S>(products), factor, offsets);
                minima = simd.min_f32s(*scores, minima);
            }
            let max_error = norm_ratio * product_error + float_error;
            *limit = simd.reduce_min_f32s(minima) + (2.0 * max_error) as f32;
        }
        for (r, code_sum) in code_sums.iter_mut().enumerate().take(tile.len()) {
            let (limits, zeros) = (simd.splat_f32s(limits[r]), simd.splat_f32s(0.0));
            let mut sums = zeros;
            for (&scores, &codes) in S::as_simd_f32s(scores.row(r)).0.iter().zip(codes) {
                let is_candidate = simd.less_than_or_equal_f32s(scores, limits);
                sums = simd.add_f32s(sums, simd.select_f32s(is_candidate, codes, zeros));
            }
            *code_sum = simd.reduce_sum_f32s(sums);
        }
        for (r, i) in tile.enumerate() {
            labels.push(match code_sums[r] < 2.0 * k as f32 {
                true => code_sums[r] as i32 - k as i32,
                false => search.find_exactly(rows.row(i), scores.row(r), limits[r]),
            });
        }
    }
    Some(labels)
}
