//! Distances between unit rows quantized to 16 bits per value, recomputed exactly near the
//! threshold.
//!
//! Each move of CAST reads all unassigned rows, and at this size they stay in the processor's
//! cache.

use super::{dot, summed_distance};
use crate::Rows;
use crate::distance::{Distances, Sink};
use crate::product::TILE;
use crate::tree::screening_simd::{ScreeningSimd, ScreeningWork, dispatch_screening};
use bytemuck::{cast, cast_slice};
use rayon::prelude::*;
use std::ops::Range;

/// The number of rows interleaved in one panel.
const PANEL_ROWS: usize = 64;
/// The quantized form of 1. The product of two unit rows then fits in 31 bits.
const SCALE: f64 = 32_000.0;

/// Two adjacent values, which processors multiply and add in one instruction.
type ValuePair = [i16; 2];

/// One pair of columns of a panel.
#[derive(Clone)]
#[repr(align(64))]
struct Line([ValuePair; PANEL_ROWS]);

pub struct QuantizedRows<'a> {
    unit_rows: Rows<'a>,
    /// The first and last product whose distance may be on either side of the threshold.
    ambiguous_products: [i32; 2],
    /// The maximum error of a distance.
    pub error_bound: f64,
    /// The quantized rows, each of `depth` pairs.
    quantized_pairs: Vec<ValuePair>,
    depth: usize,
    /// The row index at each position.
    rows: Vec<usize>,
    /// Indexed by panel of positions and then by pair of columns.
    panels: Vec<Line>,
}

impl<'a> QuantizedRows<'a> {
    pub fn new(unit_rows: Rows<'a>, threshold: f64) -> Self {
        let quantize = |v: &f64| (v * SCALE + 0.5f64.copysign(*v)) as i16;
        let depth = unit_rows.column_count().div_ceil(2);
        let mut quantized_pairs = vec![[0; 2]; unit_rows.row_count() * depth];
        quantized_pairs.par_chunks_mut(depth).enumerate().with_min_len(256).for_each(
            |(i, pairs)| {
                let values = pairs.as_flattened_mut().iter_mut().zip(unit_rows.row(i));
                values.for_each(|(out, value)| *out = quantize(value));
            },
        );
        // Rounding moves a row by at most half a step in each column.
        let max_shift = 0.5 / SCALE * (unit_rows.column_count() as f64).sqrt();
        let error_bound = 2.001 * max_shift + max_shift * max_shift;
        // The casts saturate. The margin of one covers their truncation.
        let to_product = |distance: f64| (1.0 - distance) * (SCALE * SCALE);
        let ambiguous_products = [
            (to_product(threshold + error_bound) - 1.0) as i32,
            (to_product(threshold - error_bound) + 1.0) as i32,
        ];
        let mut quantized = Self {
            unit_rows,
            ambiguous_products,
            error_bound,
            quantized_pairs,
            depth,
            rows: (0..unit_rows.row_count()).collect(),
            panels: Vec::new(),
        };
        quantized.retain(|_| true);
        quantized
    }

    pub fn row(&self, position: usize) -> &'a [f64] {
        self.unit_rows.row(self.rows[position])
    }

    /// Retains the positions that satisfy `predicate`, and renumbers them consecutively.
    pub fn retain(&mut self, predicate: impl Fn(usize) -> bool) {
        self.rows = (0..self.rows.len()).filter(|&p| predicate(p)).map(|p| self.rows[p]).collect();
        self.panels
            .resize(self.rows.len().div_ceil(PANEL_ROWS) * self.depth, Line([[0; 2]; PANEL_ROWS]));
        let panels = self.panels.par_chunks_mut(self.depth).zip(self.rows.par_chunks(PANEL_ROWS));
        panels.with_min_len(4).for_each(|(panel, rows)| {
            for (lane, row) in rows.iter().enumerate() {
                let pairs = &self.quantized_pairs[row * self.depth..];
                panel.iter_mut().zip(pairs).for_each(|(line, &pair)| line.0[lane] = pair);
            }
        });
    }

    /// Writes the distances from each of `positions` to all positions to `out`, row-major.
    pub fn fill_rows(&self, positions: &[usize], out: &mut [f64]) {
        /// The minimum number of products that justifies a parallel task.
        const MIN_TASK_PRODUCTS: usize = 1 << 17;
        let row_count = self.rows.len();
        let task_length = row_count
            .div_ceil(rayon::current_num_threads())
            .max(MIN_TASK_PRODUCTS / (self.depth * positions.len()) + 1)
            .next_multiple_of(PANEL_ROWS);
        let mut tasks: Vec<Vec<&mut [f64]>> =
            (0..row_count).step_by(task_length).map(|_| vec![]).collect();
        for row in out.chunks_mut(row_count) {
            tasks
                .iter_mut()
                .zip(row.chunks_mut(task_length))
                .for_each(|(task, part)| task.push(part));
        }
        tasks
            .par_iter_mut()
            .enumerate()
            .for_each(|(n, outputs)| self.fill_distances(positions, n * task_length, outputs));
    }

    /// Writes the distances from each of `positions` to those from `first_position` on, which must
    /// start a panel, to the paired slice of `outputs`. All of `positions` use a panel while it is
    /// in the L1 cache.
    fn fill_distances(
        &self,
        positions: &[usize],
        first_position: usize,
        outputs: &mut [&mut [f64]],
    ) {
        dispatch_screening(DistanceBatch { quantized: self, positions, first_position, outputs });
    }

    #[inline(always)]
    fn get_pairs(&self, position: usize) -> &[ValuePair] {
        &self.quantized_pairs[self.rows[position] * self.depth..][..self.depth]
    }

    /// Converts `products`, of `position` with those from `first_position` on, to distances.
    #[inline(always)]
    fn convert_products(
        &self,
        position: usize,
        first_position: usize,
        products: &[i32; PANEL_ROWS],
        out: &mut [f64],
    ) {
        for (d, &product) in out.iter_mut().zip(products) {
            *d = (1.0 - f64::from(product) * (1.0 / (SCALE * SCALE))).abs();
        }
        let [min_product, max_product] = self.ambiguous_products;
        for (first_lane, products) in (0..).step_by(32).zip(products.as_chunks::<32>().0) {
            let mut ambiguous = 0;
            for (lane, &product) in products.iter().enumerate() {
                ambiguous |= u32::from((min_product <= product) & (product <= max_product)) << lane;
            }
            while ambiguous != 0 {
                let lane = first_lane + ambiguous.trailing_zeros() as usize;
                ambiguous &= ambiguous - 1;
                if let Some(d) = out.get_mut(lane) {
                    *d = summed_distance(
                        1.0,
                        dot(self.row(position), self.row(first_position + lane)),
                    );
                }
            }
        }
    }
}

/// The arguments of [`QuantizedRows::fill_distances`].
struct DistanceBatch<'a, 'b> {
    quantized: &'a QuantizedRows<'a>,
    positions: &'a [usize],
    first_position: usize,
    outputs: &'a mut [&'b mut [f64]],
}

impl ScreeningWork for DistanceBatch<'_, '_> {
    #[inline(always)]
    fn run<S: ScreeningSimd>(self, simd: S) {
        let Self { quantized, positions, first_position, outputs } = self;
        let (target_count, depth) = (outputs[0].len(), quantized.depth);
        let panels = quantized.panels[first_position / PANEL_ROWS * depth..].chunks(depth);
        let mut products = [[0; PANEL_ROWS]; TILE];
        for (offset, panel) in (0..target_count).step_by(PANEL_ROWS).zip(panels) {
            for (positions, outputs) in positions.chunks(TILE).zip(outputs.chunks_mut(TILE)) {
                let mut tile = [quantized.get_pairs(positions[0]); TILE];
                for (pairs, &position) in tile.iter_mut().zip(positions) {
                    *pairs = quantized.get_pairs(position);
                }
                if 2 * positions.len() > TILE {
                    multiply_panel::<S, TILE, 2>(simd, tile, panel, &mut products);
                } else {
                    for r in 0..positions.len() {
                        multiply_panel::<S, 1, 8>(simd, [tile[r]], panel, &mut products[r..]);
                    }
                }
                for ((&position, out), products) in positions.iter().zip(outputs).zip(&products) {
                    let out = &mut out[offset..target_count.min(offset + PANEL_ROWS)];
                    quantized.convert_products(position, first_position + offset, products, out);
                }
            }
        }
    }
}

impl Distances for QuantizedRows<'_> {
    fn row_count(&self) -> usize {
        self.rows.len()
    }

    fn compute_block(&self, rows: &[usize], targets: Range<usize>, sink: &mut Sink) {
        const BATCH_ROWS: usize = 2 * TILE;
        let mut buffer = vec![0.0; rows.len().min(BATCH_ROWS) * targets.len()];
        let mut outputs: Vec<&mut [f64]> = buffer.chunks_mut(targets.len()).collect();
        for (first, positions) in (0..).step_by(BATCH_ROWS).zip(rows.chunks(BATCH_ROWS)) {
            self.fill_distances(positions, targets.start, &mut outputs);
            (first..).zip(&outputs[..positions.len()]).for_each(|(r, out)| sink(r, out));
        }
    }
}

/// Writes the dot products of `R` `rows` with the rows of `panel` to `out`, for up to `N` vectors of
/// the panel's rows at a time.
#[inline(always)]
fn multiply_panel<S: ScreeningSimd, const R: usize, const N: usize>(
    simd: S,
    mut rows: [&[ValuePair]; R],
    panel: &[Line],
    out: &mut [[i32; PANEL_ROWS]],
) {
    let vectors_per_line = size_of::<Line>() / size_of::<S::f32s>();
    let (vector_count, lane_count) = (N.min(vectors_per_line), PANEL_ROWS / vectors_per_line);
    for row in &mut rows {
        *row = &row[..panel.len()];
    }
    for part in 0..vectors_per_line / vector_count {
        let mut sums = [[simd.splat_f32s(0.0); N]; R];
        for (d, line) in panel.iter().enumerate() {
            let targets: &[S::f32s] = &cast_slice(&line.0)[part * vector_count..][..vector_count];
            for (sums, row) in sums.iter_mut().zip(rows) {
                // SAFETY: each row was sliced to the length of `panel`.
                let pair = simd.splat_f32s(cast(unsafe { *row.get_unchecked(d) }));
                for n in 0..vector_count {
                    sums[n] = simd.add_pair_products(pair, targets[n], sums[n]);
                }
            }
        }
        for (out, sums) in out[..R].iter_mut().zip(sums) {
            let length = vector_count * lane_count;
            out[part * length..][..length].copy_from_slice(cast_slice(&sums[..vector_count]));
        }
    }
}
