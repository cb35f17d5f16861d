//! Rows quantized to 16 bits under one shift and scale. A cost is half of a squared distance, in
//! quantized units and rounded up.

use crate::product::{Panels, Strips};
use crate::quantized_product::{
    Dot16, MAX_QUANTIZED_NORM, MIN_RELIABLE_NORM, ValuePair, measure_squared_norm, quantize_row,
};
use crate::simd::run_vectorized;
use crate::{MAX_ABS_VALUE, RowSelection};
use rayon::prelude::*;

/// The number of rows in a parallel task.
const BLOCK_ROWS: usize = 1024;
/// Multiples of this fraction, the inverse of the golden ratio, are evenly spread modulo 1.
const STRIDE_FRACTION: f64 = 0.618_033_988_749_895;

/// Complete rows, permuted so that each range of positions is an evenly spread sample.
pub struct QuantizedRows {
    pub origin: Vec<f64>,
    pub scale: f64,
    pub column_count: usize,
    /// The number of [`ValuePair`] in a row.
    pub depth: usize,
    /// The sum of the squared norms of the quantized rows.
    pub squared_norm_sum: f64,
    /// Each position's cost at the origin.
    pub origin_costs: Vec<i32>,
    pairs: Vec<ValuePair>,
    stride: usize,
}

impl QuantizedRows {
    /// Returns `None` if a value is missing or excessive. If `spherical`, the origin is 0 and the
    /// range includes the unit sphere.
    pub fn new<'a>(rows: impl Into<RowSelection<'a>>, spherical: bool) -> Option<Self> {
        let rows = rows.into();
        let (row_count, column_count) = (rows.row_count(), rows.column_count());
        let origin = if spherical { vec![0.0; column_count] } else { rows.estimate_medians() };
        let min_norm = if spherical { 1.0 } else { MIN_RELIABLE_NORM };
        let scale = MAX_QUANTIZED_NORM / find_max_norm(rows, &origin)?.max(min_norm);
        let (depth, stride) = (column_count.div_ceil(2), find_coprime_stride(row_count));
        let (mut pairs, mut origin_costs) = (vec![0; row_count * depth], vec![0; row_count]);
        let quantize_block = |(block, (pairs, costs)): (usize, (&mut [ValuePair], &mut [i32]))| {
            let get_index = |position| rows.get_source_index(position * stride % row_count) as i32;
            let indices: Vec<i32> =
                (block * BLOCK_ROWS..).take(costs.len()).map(get_index).collect();
            let block_rows = rows.with_indices(&indices);
            run_vectorized(
                #[inline(always)]
                || {
                    let mut sum = 0;
                    let outputs = pairs.chunks_exact_mut(depth).zip(costs);
                    for (i, (out, cost)) in outputs.enumerate() {
                        quantize_row(block_rows.read_row(i), &origin, scale, out);
                        let squared_norm = compute_squared_norm(out);
                        *cost = (squared_norm + 1) / 2;
                        sum += i64::from(squared_norm);
                    }
                    sum
                },
            )
        };
        let blocks =
            pairs.par_chunks_mut(BLOCK_ROWS * depth).zip(origin_costs.par_chunks_mut(BLOCK_ROWS));
        let squared_norm_sum = blocks.enumerate().map(quantize_block).sum::<i64>() as f64;
        Some(Self {
            origin,
            scale,
            column_count,
            depth,
            squared_norm_sum,
            origin_costs,
            pairs,
            stride,
        })
    }

    pub fn row_count(&self) -> usize {
        self.origin_costs.len()
    }

    #[inline(always)]
    pub fn row(&self, position: usize) -> &[ValuePair] {
        &self.pairs[position * self.depth..][..self.depth]
    }

    /// Returns the index of the input row at `position`.
    pub fn get_row_index(&self, position: usize) -> usize {
        position * self.stride % self.row_count()
    }

    /// Returns `values`, which are indexed by position, in the order of the input rows.
    pub fn restore_order(&self, values: &[i32]) -> Vec<i32> {
        let (mut restored, mut row) = (vec![0; values.len()], 0);
        for &value in values {
            restored[row] = value;
            row += self.stride;
            row -= if row >= values.len() { values.len() } else { 0 };
        }
        restored
    }
}

/// Returns the maximum distance of a row from `origin`; `None` if a value is missing or excessive.
fn find_max_norm(rows: RowSelection, origin: &[f64]) -> Option<f64> {
    origin.iter().all(|v| v.abs() <= MAX_ABS_VALUE).then_some(())?;
    // The order does not affect the maximum, and a sequential scan is faster.
    let rows = if rows.is_exhaustive() { rows.source().into() } else { rows };
    let row_count = rows.row_count();
    let scan_block = |first_row: usize| {
        run_vectorized(
            #[inline(always)]
            || {
                let mut max_squared_norm = 0f64;
                for i in first_row..row_count.min(first_row + BLOCK_ROWS) {
                    let squared_norm = measure_squared_norm(rows.read_row(i), origin);
                    (squared_norm <= MAX_ABS_VALUE * MAX_ABS_VALUE).then_some(())?;
                    max_squared_norm = max_squared_norm.max(squared_norm);
                }
                Some(max_squared_norm)
            },
        )
    };
    let maxima = (0..row_count).into_par_iter().step_by(BLOCK_ROWS).map(scan_block);
    maxima.try_reduce(|| 0.0, |a, b| Some(a.max(b))).map(f64::sqrt)
}

/// Returns a stride whose multiples modulo `row_count` visit each row once.
fn find_coprime_stride(row_count: usize) -> usize {
    let is_coprime = |&stride: &usize| {
        let (mut a, mut b) = (row_count, stride);
        while b > 0 {
            (a, b) = (b, a % b);
        }
        a == 1
    };
    ((STRIDE_FRACTION * row_count as f64) as usize..row_count).find(is_coprime).unwrap_or(1)
}

#[inline(always)]
fn compute_squared_norm(row: &[ValuePair]) -> i32 {
    let mut sum = 0;
    for &value in bytemuck::cast_slice::<_, i16>(row) {
        sum += i32::from(value) * i32::from(value);
    }
    sum
}

/// Quantized points, packed for products with rows.
pub struct Targets {
    pub panels: Panels<ValuePair>,
    /// Each target's cost at the origin. The padding to a full panel has the cost 1.
    pub origin_costs: Vec<i32>,
    pub count: usize,
}

impl Targets {
    pub fn new(count: usize, depth: usize) -> Self {
        let origin_costs = vec![1; count.next_multiple_of(Panels::<ValuePair>::WIDTH)];
        Self { panels: Panels::zeroed(count, depth), origin_costs, count }
    }

    pub fn from_positions(rows: &QuantizedRows, positions: &[usize]) -> Self {
        let mut targets = Self::new(positions.len(), rows.depth);
        for (target, &position) in positions.iter().enumerate() {
            targets.set_target(target, rows.row(position));
        }
        targets
    }

    #[inline(always)]
    pub fn set_target(&mut self, target: usize, point: &[ValuePair]) {
        self.panels.set_target(target, point);
        self.origin_costs[target] = (compute_squared_norm(point) + 1) / 2;
    }

    /// Writes the cost from each of a tile of `points` to each target to `out`.
    #[inline(always)]
    pub fn fill_costs<'a>(
        &self,
        points: impl Iterator<Item = &'a [ValuePair]> + Clone,
        out: &mut Strips<i32>,
    ) {
        out.fill::<Dot16>(points.clone(), &self.panels, 0..self.count);
        for (r, point) in points.enumerate() {
            let point_cost = (compute_squared_norm(point) + 1) / 2;
            for (value, cost) in out.row(r).iter_mut().zip(&self.origin_costs[..self.count]) {
                *value = point_cost + cost - *value;
            }
        }
    }
}
