//! The traversal of a [`BoxIndex`]. Leaves are screened in single precision, and each point that
//! passes is listed at its exact cost.
//!
//! Rounding moves an encoded point `a` by at most `u |a|` (u = 2^-24). A target at distance `d` has
//! a norm of at most `|a| + d`, so the rounded points are at most `(1 + u) d + 2u |a|` apart. By
//! `(x + y)^2 <= (1 + t) x^2 + (1 + 1 / t) y^2` at `t = 1 / 1024`, the square of that is below
//! `1.001 d^2 + 4100 u^2 |a|^2`.

use super::box_index::{BoxIndex, FAN_OUT, Level};
use super::candidates::{Candidate, CandidateList, NO_CANDIDATE};
use super::kd_order::LEAF_SIZE;
use super::neighbours::{CostLimit, Points};
use super::screening_simd::{ScreeningSimd, ScreeningWork, dispatch_screening, mask_other_groups};
use crate::simd::select_min;
use bytemuck::cast_slice;

/// The factors of `d^2` and `|a|^2` in that bound, enlarged to cover the rounding of the sums.
const DISTANCE_FACTOR: f64 = 1.002;
const NORM_FACTOR: f32 = 1100.0 * f32::EPSILON * f32::EPSILON;
/// An absolute tolerance that covers underflow in single precision.
const UNDERFLOW_TOLERANCE: f32 = 1e-30;
/// A query's initial limit, relative to the final limit of the previous query.
const LIMIT_GROWTH: f64 = 1.25;

/// Writes the nearest point and the candidate list of each of `queries` to `out`.
pub fn search_batch(
    index: &BoxIndex,
    points: Points,
    queries: &[usize],
    limit: CostLimit,
    out: &mut [(Candidate, CandidateList)],
) {
    dispatch_screening(Batch { index, points, queries, limit, out });
}

struct Batch<'a> {
    index: &'a BoxIndex,
    points: Points<'a>,
    queries: &'a [usize],
    limit: CostLimit<'a>,
    out: &'a mut [(Candidate, CandidateList)],
}

impl ScreeningWork for Batch<'_> {
    #[inline(always)]
    fn run<S: ScreeningSimd>(self, simd: S) {
        let Self { index, points, .. } = self;
        let stack = vec![(0, [0.0; FAN_OUT]); index.levels.len()];
        let encoded = vec![0.0; index.column_count + 2];
        let mut search =
            BoxSearch { simd, index, points, stack, encoded, estimated_limit: f64::INFINITY };
        for (out, &point) in self.out.iter_mut().zip(self.queries) {
            let candidates = search.find_candidates(point, (self.limit)(point));
            *out = (candidates.get_first(), candidates);
        }
    }
}

/// The state of a series of queries.
struct BoxSearch<'a, S> {
    simd: S,
    index: &'a BoxIndex,
    points: Points<'a>,
    /// For each level: the node being visited, and the cost bounds of its remaining boxes.
    stack: Vec<(usize, [f64; FAN_OUT])>,
    /// The query's coordinates, variance and weight, encoded as in the leaves.
    encoded: Vec<f32>,
    /// An estimate of the cost below which the next query has enough candidates.
    estimated_limit: f64,
}

struct Query {
    point: usize,
    group: u32,
    /// The absolute part of the screening error.
    tolerance: f32,
    candidates: CandidateList,
}

impl<S: ScreeningSimd> BoxSearch<'_, S> {
    /// Returns the nearest points in other groups than that of `point`, at their exact costs. The
    /// list is empty only if no cost is below `limit`.
    #[inline(always)]
    fn find_candidates(&mut self, point: usize, limit: f64) -> CandidateList {
        let values = self.index.encoding.encode_point(self.points, point);
        self.encoded.iter_mut().zip(values).for_each(|(out, value)| *out = value);
        let squared_norm: f32 = self.encoded[..self.index.column_count].iter().map(|v| v * v).sum();
        // Consecutive queries are usually neighbours, with similar costs. Starting from the previous
        // limit avoids most of the insertions that would be evicted again.
        let mut query = Query {
            point,
            group: self.index.groups[self.index.slots[point]],
            tolerance: NORM_FACTOR * squared_norm + UNDERFLOW_TOLERANCE,
            candidates: CandidateList::empty(select_min(self.estimated_limit, limit)),
        };
        loop {
            self.visit_boxes(&mut query);
            if query.candidates.get_first() != NO_CANDIDATE
                || query.candidates.unlisted_bound >= limit
            {
                break;
            }
            query.candidates.unlisted_bound = limit;
        }
        // A finite `limit` is already close to the costs of interest.
        if limit == f64::INFINITY {
            self.estimated_limit = LIMIT_GROWTH * query.candidates.unlisted_bound;
        }
        query.candidates
    }

    /// Visits the boxes depth first and nearest first, until none can improve the candidates.
    #[inline(always)]
    fn visit_boxes(&mut self, query: &mut Query) {
        let levels = &self.index.levels;
        let mut depth = levels.len() - 1;
        self.stack[depth] = (0, self.bound_costs(&levels[depth], 0, query));
        while let Some((node, bounds)) = self.stack.get_mut(depth) {
            let (mut nearest, mut min_bound) = (0, bounds[0]);
            for (lane, &bound) in bounds.iter().enumerate().skip(1) {
                nearest = std::hint::select_unpredictable(bound < min_bound, lane, nearest);
                min_bound = select_min(bound, min_bound);
            }
            if min_bound >= query.candidates.unlisted_bound {
                depth += 1;
                continue;
            }
            bounds[nearest] = f64::INFINITY;
            let (first_child, bounds) = (*node * FAN_OUT, *bounds);
            if depth > 0 {
                depth -= 1;
                let child = first_child + nearest;
                self.stack[depth] = (child, self.bound_costs(&levels[depth], child, query));
                continue;
            }
            // After the nearest leaf, the order saves less than it costs.
            let (mut leaf, mut remaining) = (first_child + nearest, u32::MAX);
            loop {
                self.scan_leaf(leaf, query);
                let mut passed = 0;
                for (lane, &bound) in bounds.iter().enumerate() {
                    passed |= u32::from(bound < query.candidates.unlisted_bound) << lane;
                }
                remaining &= passed;
                if remaining == 0 {
                    break;
                }
                leaf = first_child + remaining.trailing_zeros() as usize;
                remaining &= remaining - 1;
            }
            depth += 1;
        }
    }

    /// Returns a lower bound on the cost to each box of `node`; infinity for one to skip.
    #[inline(always)]
    fn bound_costs(&self, level: &Level, node: usize, query: &Query) -> [f64; FAN_OUT] {
        let row = self.points.rows.row(query.point);
        let lines = &level.lines[node * (row.len() + 1)..][..=row.len()];
        let mut sums = [0.0; FAN_OUT];
        for ([lows, highs], &value) in lines.iter().zip(row) {
            for lane in 0..FAN_OUT {
                let gap = select_min(select_min(value - lows[lane], highs[lane] - value), 0.0);
                sums[lane] += gap * gap;
            }
        }
        let [variances, weights] = &lines[row.len()];
        let (variance, weight) =
            (self.points.variances[query.point], self.points.weights[query.point]);
        let groups = &level.groups[node * FAN_OUT..][..FAN_OUT];
        for lane in 0..FAN_OUT {
            let bound = (sums[lane] + (variance + variances[lane])) / (weight + weights[lane]);
            sums[lane] = if groups[lane] == query.group { f64::INFINITY } else { bound };
        }
        sums
    }

    #[inline(always)]
    fn scan_leaf(&self, leaf: usize, query: &mut Query) {
        let (index, column_count) = (self.index, self.index.column_count);
        let lines = &index.leaves[leaf * (column_count + 2)..][..column_count + 2];
        let encoded = &self.encoded[..column_count + 2];
        let (simd, lane_count) = (self.simd, size_of::<S::f32s>() / size_of::<f32>());
        let vector_count = LEAF_SIZE / lane_count;
        let mut sums = [simd.splat_f32s(0.0); LEAF_SIZE / 4];
        sums[..vector_count].copy_from_slice(cast_slice(&lines[column_count].0));
        for (line, &value) in lines.iter().zip(&encoded[..column_count]) {
            let targets: &[S::f32s] = cast_slice(&line.0);
            for n in 0..vector_count {
                let difference = simd.sub_f32s(targets[n], simd.splat_f32s(value));
                sums[n] = simd.mul_add_e_f32s(difference, difference, sums[n]);
            }
        }
        let scale = index.encoding.scale;
        let limit = (query.candidates.unlisted_bound * (DISTANCE_FACTOR * scale * scale)) as f32;
        let offset = limit * encoded[column_count + 1] + query.tolerance - encoded[column_count];
        let weights: &[S::f32s] = cast_slice(&lines[column_count + 1].0);
        let mut passed = 0;
        for n in 0..vector_count {
            let max_sums =
                simd.mul_add_e_f32s(simd.splat_f32s(limit), weights[n], simd.splat_f32s(offset));
            passed |= simd.mask_less_than(sums[n], max_sums) << (n * lane_count);
        }
        if passed == 0 {
            return;
        }
        passed &= mask_other_groups(&index.groups.as_chunks().0[leaf], query.group);
        while passed != 0 {
            let target = index.points[leaf * LEAF_SIZE + passed.trailing_zeros() as usize];
            passed &= passed - 1;
            let cost = self.points.cost(query.point, target);
            if cost < query.candidates.unlisted_bound {
                query.candidates.insert((cost, target));
            }
        }
    }
}
