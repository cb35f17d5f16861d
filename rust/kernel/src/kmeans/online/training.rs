//! Passes of Hartigan's (1975) moves, with the centres updated after each batch of rows.
//!
//! A row of weight w adds N / (N + w) of its cost to a cluster of total weight N. Unlike Lloyd's
//! rule, this accounts for the row's effect on the centres, which matters with many columns. A
//! batch's weight grows with time, so that outdated labels have little effect on the centres.

use crate::error::{CancelToken, Result};
use crate::kmeans::centres::UNASSIGNED;
use crate::product::{Strips, TILE};
use crate::quantized_product::{Dot16, ValuePair, convert_to_f32s, quantize_row};
use crate::quantized_rows::{QuantizedRows, Targets};
use crate::simd::{ARCH, run_vectorized, sum_pairs};
use pulp::Simd;
use rayon::prelude::*;

/// The number of rows in a parallel task.
const BLOCK_ROWS: usize = 42 * TILE;
/// A batch amortises the update of the centres, and the synchronisation of the threads.
const BATCH_ROWS_PER_CENTRE: usize = 5;
const MIN_BATCH_ROWS: usize = 4096;
/// The sum of this many quantized values fits in 32 bits.
const MAX_BATCH_ROWS: usize = 65_536;
/// Simultaneous moves of a larger fraction of the rows would oscillate.
const MIN_BATCH_COUNT: usize = 8;
/// Unequal weights add sampling noise, so they grow slowly up to this many visits per centre.
const WEIGHT_GROWTH_VISITS: f64 = 300.0;
/// Weights are integers, so that the total weight of an empty cluster is exactly 0.
const INITIAL_WEIGHT: f64 = 16.0;

pub struct Training<'a> {
    pub rows: &'a QuantizedRows,
    spherical: bool,
    /// Indexed by position, as is `costs`.
    pub labels: Vec<i32>,
    /// The cost of each row's centre at the row's last visit.
    pub costs: Vec<f32>,
    /// The quantized centres, row-major. An empty cluster retains its last centre.
    pub centres: Vec<ValuePair>,
    pub targets: Targets,
    batch_rows: usize,
    batch_weights: Vec<f64>,
    /// Indexed by batch and cluster: the sum of each column, followed by the row count.
    batch_sums: Vec<Vec<i32>>,
    /// The weighted sum of `batch_sums`.
    weighted_sums: Vec<f64>,
    /// The factor on each cluster's weight that accounts for the normalisation of its centre.
    size_factors: Vec<f64>,
    visit_count: usize,
}

impl<'a> Training<'a> {
    pub fn new(rows: &'a QuantizedRows, spherical: bool, centres: Vec<ValuePair>) -> Self {
        let (row_count, k) = (rows.row_count(), centres.len() / rows.depth);
        let mut targets = Targets::new(k, rows.depth);
        centres
            .chunks(rows.depth)
            .enumerate()
            .for_each(|(c, centre)| targets.set_target(c, centre));
        let max_batch_rows = (BATCH_ROWS_PER_CENTRE * k).clamp(MIN_BATCH_ROWS, MAX_BATCH_ROWS);
        let batch_count = row_count.div_ceil(max_batch_rows).max(MIN_BATCH_COUNT);
        let sum_count = k * (rows.column_count + 1);
        Self {
            rows,
            spherical,
            labels: vec![UNASSIGNED; row_count],
            costs: vec![0.0; row_count],
            centres,
            targets,
            batch_rows: row_count.div_ceil(batch_count),
            batch_weights: vec![0.0; batch_count],
            batch_sums: vec![vec![0; sum_count]; batch_count],
            weighted_sums: vec![0.0; sum_count],
            size_factors: vec![1.0; k],
            visit_count: 0,
        }
    }

    /// Visits each row once. With `fixes_centres`, which is only for the first pass, rows take
    /// their nearest centre and the centres move only at the end. That preserves trained centres.
    pub fn run_pass(&mut self, fixes_centres: bool, cancel: &CancelToken) -> Result<()> {
        let row_count = self.rows.row_count();
        for (batch, start) in (0..row_count).step_by(self.batch_rows).enumerate() {
            let positions = start..row_count.min(start + self.batch_rows);
            self.visit_count += positions.len();
            let growth = self.visit_count as f64 / self.targets.count as f64 / WEIGHT_GROWTH_VISITS;
            let weight = (INITIAL_WEIGHT * (1.0 + growth).powi(2)).round();
            let mut factors = self.compute_move_factors(self.batch_weights[batch], weight);
            if fixes_centres {
                factors.join[..self.targets.count].fill(1.0);
            }
            let is_last = positions.end == row_count;
            let step = Step { rows: self.rows, targets: &self.targets, factors };
            let blocks = self.labels[positions.clone()]
                .par_chunks_mut(BLOCK_ROWS)
                .zip(self.costs[positions].par_chunks_mut(BLOCK_ROWS));
            let relabel_block = |(block, (labels, costs))| {
                cancel.check().map(|()| relabel(&step, start + block * BLOCK_ROWS, labels, costs))
            };
            let moves: Vec<Vec<Move>> =
                blocks.enumerate().map(relabel_block).collect::<Result<_>>()?;
            run_vectorized(
                #[inline(always)]
                || self.apply_moves(batch, weight, &moves),
            );
            if is_last || !fixes_centres {
                self.update_centres();
            }
        }
        Ok(())
    }

    /// Returns the factors for a row that has `old_weight` in its cluster, and gets `weight`.
    fn compute_move_factors(&self, old_weight: f64, weight: f64) -> MoveFactors {
        let padding = vec![f32::INFINITY; self.targets.origin_costs.len()];
        let mut factors = MoveFactors { join: padding.clone(), stay: padding };
        for (c, sums) in self.weighted_sums.chunks(self.rows.column_count + 1).enumerate() {
            let (size, size_factor) = (sums[self.rows.column_count], self.size_factors[c]);
            let join_size = (size * size_factor).max(weight);
            factors.join[c] = (join_size / (join_size + weight)) as f32;
            // Removing the row moves the centre away from it, and then it joins again.
            let remainder = (size - old_weight) * size_factor;
            factors.stay[c] = match remainder > 0.0 {
                true => {
                    ((remainder + old_weight).powi(2) / remainder / (remainder + weight)) as f32
                }
                false => 0.0,
            };
        }
        factors
    }

    #[inline(always)]
    fn apply_moves(&mut self, batch: usize, weight: f64, moves: &[Vec<Move>]) {
        let (column_count, sums) = (self.rows.column_count, &mut self.batch_sums[batch]);
        let old_weight = std::mem::replace(&mut self.batch_weights[batch], weight);
        add_scaled(&mut self.weighted_sums, sums, -old_weight);
        for &(position, source, target) in moves.iter().flatten() {
            let values = &bytemuck::cast_slice::<_, i16>(self.rows.row(position))[..column_count];
            for (label, sign) in [(source, -1), (target, 1)] {
                let Ok(label) = usize::try_from(label) else { continue };
                let sums = &mut sums[label * (column_count + 1)..][..=column_count];
                for (sum, &value) in sums.iter_mut().zip(values) {
                    *sum += sign * i32::from(value);
                }
                sums[column_count] += sign;
            }
        }
        add_scaled(&mut self.weighted_sums, sums, weight);
    }

    /// Moves the centre of each nonempty cluster to its weighted mean.
    pub fn update_centres(&mut self) {
        let column_count = self.rows.column_count;
        let zeros = vec![0.0; column_count];
        run_vectorized(
            #[inline(always)]
            || {
                let sums = self.weighted_sums.chunks(column_count + 1);
                for (c, (centre, sums)) in
                    self.centres.chunks_mut(self.rows.depth).zip(sums).enumerate()
                {
                    let (totals, size) = (&sums[..column_count], sums[column_count]);
                    let mut divisor = size;
                    if self.spherical && size > 0.0 {
                        // With mean resultant length r, a row moves a unit centre (1 + r) / 2r
                        // times as much as it moves a mean, in terms of its cost.
                        divisor = sum_pairs(totals, totals, |a, b| a * b).sqrt() / self.rows.scale;
                        self.size_factors[c] = 2.0 * divisor / (size + divisor);
                    }
                    if divisor > 0.0 {
                        quantize_row(totals, &zeros, divisor.recip(), centre);
                    }
                    self.targets.set_target(c, centre);
                }
            },
        )
    }

    /// Returns the sum of squares of the current labels, in quantized units, and the cluster sizes.
    pub fn measure_clusters(&self) -> (f64, Vec<f64>) {
        let (column_count, radius) = (self.rows.column_count, self.rows.scale);
        let mut sums = vec![0.0; self.weighted_sums.len()];
        run_vectorized(
            #[inline(always)]
            || {
                for batch_sums in &self.batch_sums {
                    add_scaled(&mut sums, batch_sums, 1.0);
                }
            },
        );
        let (mut cost, mut sizes) = (self.rows.squared_norm_sum, Vec::new());
        for sums in sums.chunks(column_count + 1) {
            let (totals, size) = (&sums[..column_count], sums[column_count]);
            let squared_norm = sum_pairs(totals, totals, |a, b| a * b);
            cost -= match self.spherical {
                true => radius * (2.0 * squared_norm.sqrt() - size * radius),
                false => squared_norm / size.max(1.0),
            };
            sizes.push(size);
        }
        (cost, sizes)
    }

    /// Adds the sums of cluster `source` to those of `target`, and moves the centre of `source` to
    /// the row at `position`. The caller must update `labels`, and call [`Self::update_centres`].
    pub fn relocate_centre(&mut self, source: usize, target: usize, position: usize) {
        fn transfer_sums<T: Default + std::ops::AddAssign>(
            sums: &mut [T],
            [source, target]: [usize; 2],
            length: usize,
        ) {
            for j in 0..length {
                let value = std::mem::take(&mut sums[source * length + j]);
                sums[target * length + j] += value;
            }
        }
        let (length, depth) = (self.rows.column_count + 1, self.rows.depth);
        self.batch_sums.iter_mut().for_each(|sums| transfer_sums(sums, [source, target], length));
        transfer_sums(&mut self.weighted_sums, [source, target], length);
        self.centres[source * depth..][..depth].copy_from_slice(self.rows.row(position));
    }
}

#[inline(always)]
fn add_scaled(totals: &mut [f64], values: &[i32], weight: f64) {
    for (total, &value) in totals.iter_mut().zip(values) {
        *total += weight * f64::from(value);
    }
}

/// A position, its old label and its new label.
type Move = (usize, i32, i32);

/// By cluster, the factors on the cost of a row that joins it and of one that stays in it.
struct MoveFactors {
    join: Vec<f32>,
    stay: Vec<f32>,
}

struct Step<'a> {
    rows: &'a QuantizedRows,
    targets: &'a Targets,
    factors: MoveFactors,
}

/// Moves each row from `first_position` on to the cluster to which it adds the least cost.
#[pulp::with_simd(relabel = *ARCH)]
#[inline(always)]
fn relabel_with<'a, S: Simd>(
    simd: S,
    step: &'a Step<'a>,
    first_position: usize,
    labels: &'a mut [i32],
    costs: &'a mut [f32],
) -> Vec<Move> {
    let Step { rows, targets, factors } = step;
    let (k, lane_count) = (targets.count, S::I32_LANES);
    let (mut strips, mut moves) = (Strips::new(k), Vec::with_capacity(labels.len()));
    let length = k.next_multiple_of(lane_count);
    let centre_costs = S::as_simd_i32s(&targets.origin_costs[..length]).0;
    let join_factors = S::as_simd_f32s(&factors.join[..length]).0;
    let lane_indices: [f32; 16] = std::array::from_fn(|lane| lane as f32);
    let first_indices = S::as_simd_f32s(&lane_indices).0[0];
    let (infinity, index_step) =
        (simd.splat_f32s(f32::INFINITY), simd.splat_f32s(lane_count as f32));
    let tiles = labels.chunks_mut(TILE).zip(costs.chunks_mut(TILE));
    for (first, (labels, costs)) in (first_position..).step_by(TILE).zip(tiles) {
        let tile = (first..first + labels.len()).map(|position| rows.row(position));
        strips.fill::<Dot16>(tile, &targets.panels, 0..k);
        let mut stay_costs = [f32::INFINITY; TILE];
        for (r, &label) in labels.iter().enumerate() {
            let Ok(label) = usize::try_from(label) else { continue };
            let norms = rows.origin_costs[first + r] + targets.origin_costs[label];
            // The replaced product gives the maximum cost, which excludes the row's own cluster.
            let product = std::mem::replace(&mut strips.row(r)[label], norms - i32::MAX);
            costs[r] = (norms - product) as f32;
            stay_costs[r] = costs[r] * factors.stay[label];
        }
        for (r, label) in labels.iter_mut().enumerate() {
            let negated_cost = simd.splat_i32s(-rows.origin_costs[first + r]);
            let (mut minima, mut min_indices, mut indices) =
                (infinity, first_indices, first_indices);
            let products = S::as_simd_i32s(strips.row(r)).0.iter();
            for ((&products, &centre_costs), &factors) in
                products.zip(centre_costs).zip(join_factors)
            {
                let costs = simd.sub_i32s(simd.sub_i32s(centre_costs, products), negated_cost);
                let costs = simd.mul_f32s(convert_to_f32s::<S>(costs), factors);
                min_indices =
                    simd.select_f32s(simd.less_than_f32s(costs, minima), indices, min_indices);
                minima = simd.min_f32s(costs, minima);
                indices = simd.add_f32s(indices, index_step);
            }
            let minimum = simd.reduce_min_f32s(minima);
            if minimum < stay_costs[r] {
                let is_minimum = simd.equal_f32s(minima, simd.splat_f32s(minimum));
                let best =
                    simd.reduce_min_f32s(simd.select_f32s(is_minimum, min_indices, infinity));
                moves.push((first + r, *label, best as i32));
                (*label, costs[r]) = (best as i32, minimum / factors.join[best as usize]);
            }
        }
    }
    moves
}
