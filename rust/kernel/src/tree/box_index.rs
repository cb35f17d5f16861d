//! Exact nearest neighbours among few columns, from a hierarchy of bounding boxes.
//!
//! The points are ordered as in a k-d tree. Three of its levels form one node here, so that the
//! bounds of eight boxes are computed in vector registers. `box_search.rs` has the traversal.

use super::box_search::search_batch;
use super::candidates::{Candidate, CandidateList, NO_CANDIDATE};
use super::kd_order::{LEAF_SIZE, sort_in_kd_order};
use super::neighbours::{CostLimit, NeighbourIndex, Points};
use crate::error::{CancelToken, Result};
use crate::simd::select_min;
use rayon::prelude::*;

pub const FAN_OUT: usize = 8;
/// The group of a box whose points are in several groups.
const MIXED: u32 = u32::MAX;
const BATCH_QUERIES: usize = 256;
/// The time that empty slots add to a search, when they equal the points in number, in units of
/// the time to pack one point.
const EMPTY_SLOT_COST: usize = 4;

/// One value of each slot of a leaf.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub struct LeafLine(pub [f32; LEAF_SIZE]);

/// The minima and the maxima of one value, for each box of a node.
pub type NodeLine = [[f64; FAN_OUT]; 2];

pub struct BoxIndex {
    pub column_count: usize,
    pub encoding: LeafEncoding,
    /// For each leaf: a line for each column, one of variances, and one of weights. An empty
    /// slot's weight is NaN.
    pub leaves: Vec<LeafLine>,
    /// Indexed by slot, as is the next field; padded to full leaves.
    pub groups: Vec<u32>,
    pub points: Vec<usize>,
    /// The slot of each point.
    pub slots: Vec<usize>,
    /// The boxes of the leaves first, and last those of the root's children.
    pub levels: Vec<Level>,
}

pub struct Level {
    /// For each node: a line for each column, then one of minimum variances and maximum weights.
    /// An empty box has an infinite distance.
    pub lines: Vec<NodeLine>,
    /// Each box's common group, or `MIXED`.
    pub groups: Vec<u32>,
}

/// The shift and the scale under which leaves store points in single precision. They leave no
/// magnitude above 1.
pub struct LeafEncoding {
    origin: Vec<f64>,
    pub scale: f64,
}

impl LeafEncoding {
    fn new(points: Points) -> Self {
        let origin = points.rows.estimate_medians();
        let deviations = points.rows.iter().flat_map(|row| row.iter().zip(&origin));
        let max_deviation =
            deviations.fold(1e-150, |max, (v, origin)| -select_min(-(v - origin).abs(), -max));
        Self { origin, scale: max_deviation.recip() }
    }

    /// Returns the coordinates of `point`, then its variance, then its weight.
    #[inline(always)]
    pub fn encode_point(&self, points: Points, point: usize) -> impl Iterator<Item = f32> {
        let row = points.rows.row(point).iter().zip(&self.origin);
        let extras = [points.variances[point] * self.scale * self.scale, points.weights[point]];
        row.map(|(v, origin)| (v - origin) * self.scale).chain(extras).map(|value| value as f32)
    }

    fn store_point(&self, points: Points, point: usize, leaf: &mut [LeafLine], lane: usize) {
        self.encode_point(points, point).enumerate().for_each(|(d, value)| leaf[d].0[lane] = value);
    }
}

/// Enlarges box `lane` of `node` to contain `point`. Returns whether the box changed.
#[inline(always)]
fn enlarge_box(node: &mut [NodeLine], lane: usize, points: Points, point: usize) -> bool {
    let (row, mut is_enlarged) = (points.rows.row(point), false);
    let mut enlarge = |[lows, highs]: &mut NodeLine, low: f64, high: f64| {
        is_enlarged |= (low < lows[lane]) | (high > highs[lane]);
        lows[lane] = select_min(low, lows[lane]);
        highs[lane] = if high > highs[lane] { high } else { highs[lane] };
    };
    node.iter_mut().zip(row).for_each(|(line, &value)| enlarge(line, value, value));
    enlarge(&mut node[row.len()], points.variances[point], points.weights[point]);
    is_enlarged
}

impl BoxIndex {
    /// Packs `members`, which should be in k-d order.
    pub fn new(points: Points, members: Vec<usize>) -> Self {
        let mut index = Self {
            column_count: points.rows.column_count(),
            encoding: LeafEncoding::new(points),
            leaves: vec![],
            groups: vec![],
            points: members,
            slots: vec![0; points.rows.row_count()],
            levels: vec![],
        };
        index.pack_points(points);
        index
    }

    /// Rebuilds the leaves and the boxes from `self.points`.
    fn pack_points(&mut self, points: Points) {
        let (leaf_length, node_length) = (self.column_count + 2, self.column_count + 1);
        let mut box_count = self.points.len().div_ceil(LEAF_SIZE);
        self.leaves = vec![LeafLine([f32::NAN; LEAF_SIZE]); box_count * leaf_length];
        self.groups = self.points.iter().map(|&point| point as u32).collect();
        self.groups.resize(box_count * LEAF_SIZE, MIXED);
        for (slot, &point) in self.points.iter().enumerate() {
            self.slots[point] = slot;
        }
        self.levels.clear();
        let mut empty_node =
            vec![[[f64::INFINITY; FAN_OUT], [-f64::INFINITY; FAN_OUT]]; node_length];
        empty_node[self.column_count][1] = [0.0; FAN_OUT];
        while self.levels.is_empty() || box_count > 1 {
            box_count = box_count.div_ceil(FAN_OUT);
            let groups = vec![MIXED; box_count * FAN_OUT];
            self.levels.push(Level { lines: empty_node.repeat(box_count), groups });
        }
        let nodes = self.levels[0].lines.par_chunks_mut(node_length);
        let leaves = self.leaves.par_chunks_mut(FAN_OUT * leaf_length);
        let members = self.points.par_chunks(FAN_OUT * LEAF_SIZE);
        nodes.zip(leaves).zip(members).for_each(|((node, leaves), members)| {
            for (offset, &point) in members.iter().enumerate() {
                let leaf = &mut leaves[offset / LEAF_SIZE * leaf_length..];
                self.encoding.store_point(points, point, leaf, offset % LEAF_SIZE);
                enlarge_box(node, offset / LEAF_SIZE, points, point);
            }
        });
        for depth in 1..self.levels.len() {
            let [children, parents] =
                self.levels.get_disjoint_mut([depth - 1, depth]).expect("levels differ");
            for (child, lines) in children.lines.chunks(node_length).enumerate() {
                let parent = &mut parents.lines[child / FAN_OUT * node_length..];
                for ([lows, highs], [child_lows, child_highs]) in parent.iter_mut().zip(lines) {
                    lows[child % FAN_OUT] =
                        child_lows.iter().copied().fold(f64::INFINITY, f64::min);
                    highs[child % FAN_OUT] =
                        child_highs.iter().copied().fold(-f64::INFINITY, f64::max);
                }
            }
        }
    }
}

impl NeighbourIndex for BoxIndex {
    fn repack(&mut self, points: Points, members: &[usize]) {
        self.points = members.to_vec();
        sort_in_kd_order(points.rows, &mut self.points);
        self.pack_points(points);
    }

    fn should_repack(&self, active_count: usize, query_count: usize) -> bool {
        let empty_count = self.points.len() - active_count;
        empty_count > active_count
            || empty_count * query_count * EMPTY_SLOT_COST > active_count * active_count
    }

    /// Boxes never shrink until a repack.
    fn update_points(&mut self, points: Points, moved: &[usize]) {
        for &point in moved {
            let slot = self.slots[point];
            let mut box_index = slot / LEAF_SIZE;
            let leaf = &mut self.leaves[box_index * (self.column_count + 2)..];
            self.encoding.store_point(points, point, leaf, slot % LEAF_SIZE);
            self.groups[slot] = point as u32;
            for level in &mut self.levels {
                let node = &mut level.lines[box_index / FAN_OUT * (self.column_count + 1)..];
                if !enlarge_box(node, box_index % FAN_OUT, points, point) {
                    break;
                }
                box_index /= FAN_OUT;
            }
        }
    }

    fn remove(&mut self, point: usize) {
        let slot = self.slots[point];
        self.leaves[(slot / LEAF_SIZE + 1) * (self.column_count + 2) - 1].0[slot % LEAF_SIZE] =
            f32::NAN;
    }

    fn set_groups(&mut self, groups: &[usize]) {
        for (group, &point) in self.groups.iter_mut().zip(&self.points) {
            *group = groups[point] as u32;
        }
        let find_common = |groups: &[u32]| match groups.iter().all(|&group| group == groups[0]) {
            true => groups[0],
            false => MIXED,
        };
        let mut common: Vec<u32> = self.groups.chunks(LEAF_SIZE).map(find_common).collect();
        for level in &mut self.levels {
            level.groups[..common.len()].copy_from_slice(&common);
            common = common.chunks(FAN_OUT).map(find_common).collect();
        }
    }

    fn find_nearest(
        &self,
        points: Points,
        queries: &[usize],
        limit: CostLimit,
        cancel: &CancelToken,
    ) -> Result<Vec<(Candidate, CandidateList)>> {
        let empty_result = (NO_CANDIDATE, CandidateList::empty(0.0));
        let mut out: Vec<_> =
            rayon::iter::repeat_n(empty_result, queries.len()).with_min_len(4096).collect();
        // A query's list depends on the previous query of its batch, so the batch size is fixed.
        let batches = out.par_chunks_mut(BATCH_QUERIES).zip(queries.par_chunks(BATCH_QUERIES));
        batches.try_for_each(|(out, queries)| {
            search_batch(self, points, queries, limit, out);
            cancel.check()
        })?;
        Ok(out)
    }
}
