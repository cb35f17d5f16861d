//! Weighted undirected graphs in compressed sparse row (CSR) form, and their communities.
//!
//! A graph is a symmetric matrix. A node's degree is its row sum, so the diagonal counts once and
//! [`aggregate`] preserves modularity.

pub mod layout;
pub mod leiden;
mod local_moving;
mod refinement;
pub mod shared_neighbors;

use crate::error::{Result, require};
use crate::simd::prefetch;
use rayon::prelude::*;

/// The number of nodes in a parallel task. It is fixed, so sums ignore the thread count.
const BLOCK_NODES: usize = 1024;

/// A borrowed CSR matrix.
#[derive(Clone, Copy)]
pub struct Graph<'a> {
    offsets: &'a [i32],
    targets: &'a [i32],
    weights: &'a [f32],
}

/// An owned CSR matrix, with SciPy's `indptr`, `indices` and `data`.
#[derive(Default)]
pub struct OwnedGraph {
    pub offsets: Vec<i32>,
    pub targets: Vec<i32>,
    pub weights: Vec<f32>,
}

impl OwnedGraph {
    fn as_graph(&self) -> Graph<'_> {
        Graph { offsets: &self.offsets, targets: &self.targets, weights: &self.weights }
    }
}

impl<'a> Graph<'a> {
    /// Wraps a square, symmetric CSR matrix with finite, non-negative weights.
    pub fn new(offsets: &'a [i32], targets: &'a [i32], weights: &'a [f32]) -> Result<Self> {
        require(offsets.len() > 1, "the graph has no nodes")?;
        require(
            offsets[0] == 0
                && offsets.is_sorted()
                && offsets[offsets.len() - 1] as usize == targets.len()
                && targets.len() == weights.len(),
            "the graph's indptr, indices and data are inconsistent",
        )?;
        let graph = Self { offsets, targets, weights };
        let node_count = graph.node_count();
        // Each weight gets a pseudo-random coefficient that changes sign under transposition, so
        // the sum cancels for a symmetric matrix, with no random memory access.
        let summarize_block = |block: usize| {
            let (mut is_valid, mut asymmetry, mut squares) = (true, 0.0, 0.0);
            for node in block * BLOCK_NODES..node_count.min((block + 1) * BLOCK_NODES) {
                for (target, weight) in graph.iter_edges(node) {
                    is_valid &= (target < node_count) & (0.0..f64::INFINITY).contains(&weight);
                    let pair = (node.min(target) as u64) << 32 | node.max(target) as u64;
                    let hash = pair.wrapping_mul(0x9e37_79b9_7f4a_7c15);
                    let hash = (hash ^ hash >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 44;
                    let sign = i64::from(node < target) - i64::from(node > target);
                    asymmetry += weight * (sign * (hash as i64 - (1 << 19))) as f64;
                    squares += weight * weight;
                }
            }
            (is_valid, asymmetry / f64::from(1 << 19), squares)
        };
        let blocks: Vec<_> =
            (0..node_count.div_ceil(BLOCK_NODES)).into_par_iter().map(summarize_block).collect();
        require(
            blocks.iter().all(|block| block.0),
            "the graph's weights must be finite and non-negative, and its indices below its node count",
        )?;
        let (asymmetry, squares) =
            blocks.iter().fold((0f64, 0f64), |sums, block| (sums.0 + block.1, sums.1 + block.2));
        require(
            asymmetry.abs() <= 1e-6 * squares.sqrt(),
            "the graph must be symmetric. Pass graph + graph.T.",
        )?;
        Ok(graph)
    }

    pub fn node_count(&self) -> usize {
        self.offsets.len() - 1
    }

    /// Iterates over the target and weight of each edge of `node`.
    #[inline(always)]
    fn iter_edges(&self, node: usize) -> impl Iterator<Item = (usize, f64)> + use<'a> {
        let range = self.offsets[node] as usize..self.offsets[node + 1] as usize;
        let edges = self.targets[range.clone()].iter().zip(&self.weights[range]);
        edges.map(|(&target, &weight)| (target as u32 as usize, f64::from(weight)))
    }

    /// Prefetches the edges of nodes that are a few steps ahead in a traversal.
    #[inline(always)]
    fn prefetch_edges(&self, get_upcoming: impl Fn(usize) -> Option<u32>) {
        if let Some(node) = get_upcoming(8) {
            prefetch(&self.offsets[node as usize]);
        }
        if let Some(node) = get_upcoming(4) {
            let start = self.offsets[node as usize] as usize;
            for edge in [start, start + 16] {
                if edge < self.targets.len() {
                    prefetch(&self.targets[edge]);
                    prefetch(&self.weights[edge]);
                }
            }
        }
    }

    /// Returns the total weight of the edges of `node` to targets that satisfy `predicate`.
    #[inline(always)]
    fn sum_node_weights(&self, node: usize, predicate: impl Fn(usize) -> bool) -> f64 {
        self.iter_edges(node).fold(0.0, |sum, (target, weight)| {
            sum + weight * f64::from(u8::from(predicate(target)))
        })
    }

    /// Applies [`Self::sum_node_weights`] to every node; `predicate` receives the node and a target.
    fn sum_weights(&self, predicate: impl Fn(usize, usize) -> bool + Sync) -> Vec<f64> {
        let sum_node = |node| self.sum_node_weights(node, |target| predicate(node, target));
        (0..self.node_count()).into_par_iter().with_min_len(BLOCK_NODES).map(sum_node).collect()
    }

    pub fn compute_degrees(&self) -> Vec<f64> {
        self.sum_weights(|_, _| true)
    }

    /// Returns each node's total weight within its community, including its self-loop.
    pub fn compute_internal_degrees(&self, labels: &[u32]) -> Vec<f64> {
        self.sum_weights(|node, target| labels[node] == labels[target])
    }

    /// Converts `labels`, which must have one value from 0 to `node_count - 1` for each node.
    pub fn validate_labels(&self, labels: &[i32]) -> Result<Vec<u32>> {
        require(
            labels.len() == self.node_count()
                && labels.iter().all(|&label| (label as usize) < labels.len()),
            "labels must have one value for each node, from 0 to the node count minus 1",
        )?;
        Ok(labels.iter().map(|&label| label as u32).collect())
    }
}

/// Sums weights by key, in time proportional to the number of terms.
struct WeightAccumulator {
    sums: Vec<f64>,
    /// The first `key_count` entries are the keys with a positive sum, in order of first use.
    keys: Vec<u32>,
    key_count: usize,
}

impl WeightAccumulator {
    fn new(key_limit: usize) -> Self {
        Self { sums: vec![0.0; key_limit], keys: vec![0; key_limit + 1], key_count: 0 }
    }

    /// Adds each weight to its key's sum, without a data-dependent branch.
    #[inline(always)]
    fn extend(&mut self, terms: impl Iterator<Item = (u32, f64)>) {
        let (sums, keys, mut key_count) = (&mut self.sums[..], &mut self.keys[..], self.key_count);
        for (key, weight) in terms {
            let sum = &mut sums[key as usize];
            keys[key_count] = key;
            key_count += usize::from((sum.to_bits() == 0) & (weight > 0.0));
            *sum += weight;
        }
        self.key_count = key_count;
    }

    /// Calls `visit` with each key and its sum, and resets the accumulator.
    #[inline(always)]
    fn drain(&mut self, mut visit: impl FnMut(u32, f64)) {
        for &key in &self.keys[..self.key_count] {
            visit(key, std::mem::take(&mut self.sums[key as usize]));
        }
        self.key_count = 0;
    }
}

/// The nodes of each label.
struct Groups {
    offsets: Vec<usize>,
    nodes: Vec<u32>,
}

impl Groups {
    /// Groups `nodes` by their `labels`, preserving their order within a group.
    fn new(labels: &[u32], group_count: usize, nodes: impl Iterator<Item = u32>) -> Self {
        let mut offsets = vec![0; group_count + 2];
        labels.iter().for_each(|&label| offsets[label as usize + 2] += 1);
        (2..offsets.len()).for_each(|group| offsets[group] += offsets[group - 1]);
        let mut sorted = vec![0; labels.len()];
        for node in nodes {
            let cursor = &mut offsets[labels[node as usize] as usize + 1];
            sorted[*cursor] = node;
            *cursor += 1;
        }
        offsets.pop();
        Self { offsets, nodes: sorted }
    }

    fn get_nodes(&self, group: usize) -> &[u32] {
        &self.nodes[self.offsets[group]..self.offsets[group + 1]]
    }
}

/// Renumbers `labels`, which are below their count, in order of first occurrence. Returns the
/// number of distinct labels.
fn renumber_labels(labels: &mut [u32]) -> usize {
    let (mut new_labels, mut label_count) = (vec![u32::MAX; labels.len()], 0);
    for label in labels {
        let new_label = &mut new_labels[*label as usize];
        if *new_label == u32::MAX {
            (*new_label, label_count) = (label_count, label_count + 1);
        }
        *label = *new_label;
    }
    label_count as usize
}

/// Returns the graph with one node for each label. The weight within a label becomes a self-loop.
pub fn aggregate(graph: Graph, labels: &[u32], label_count: usize) -> OwnedGraph {
    let groups = Groups::new(labels, label_count, 0..labels.len() as u32);
    // Each row is summed by one task, so the task size may depend on the thread count.
    let labels_per_task = label_count.div_ceil(4 * rayon::current_num_threads());
    let labels_per_task = if labels.len() < BLOCK_NODES { label_count } else { labels_per_task };
    let aggregate_block = |block: usize| {
        let (mut part, mut accumulator) =
            (OwnedGraph::default(), WeightAccumulator::new(label_count));
        for label in block * labels_per_task..label_count.min((block + 1) * labels_per_task) {
            for slot in groups.offsets[label]..groups.offsets[label + 1] {
                graph.prefetch_edges(|ahead| groups.nodes.get(slot + ahead).copied());
                let edges = graph.iter_edges(groups.nodes[slot] as usize);
                accumulator.extend(edges.map(|(target, weight)| (labels[target], weight)));
            }
            accumulator.drain(|target, weight| {
                part.targets.push(target as i32);
                part.weights.push(weight as f32);
            });
            part.offsets.push(part.targets.len() as i32);
        }
        part
    };
    let parts: Vec<_> =
        (0..label_count.div_ceil(labels_per_task)).into_par_iter().map(aggregate_block).collect();
    let edge_count = parts.iter().map(|part| part.targets.len()).sum();
    let mut merged = OwnedGraph {
        offsets: vec![0],
        targets: Vec::with_capacity(edge_count),
        weights: Vec::with_capacity(edge_count),
    };
    for part in parts {
        let start = merged.targets.len() as i32;
        merged.offsets.extend(part.offsets.iter().map(|offset| start + offset));
        merged.targets.extend(part.targets);
        merged.weights.extend(part.weights);
    }
    merged
}
