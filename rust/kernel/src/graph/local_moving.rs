//! The local moving phase of the Leiden algorithm.

use super::{BLOCK_NODES, Graph, WeightAccumulator};
use crate::error::{CancelToken, Result};
use crate::simd::prefetch;
use rayon::prelude::*;

/// A move must gain this fraction of the node's degree, so that rounding cannot cause a cycle.
const MIN_RELATIVE_GAIN: f64 = 1e-6;
/// Further sweeps only grow communities node by node, which the aggregated levels do faster.
const MAX_SWEEPS: usize = 3;
/// With more nodes, the arrays that are indexed by node or label exceed the L2 cache.
const MAX_CACHED_NODES: usize = 50_000;

/// The flags of a node: it awaits a visit; it or a neighbour has moved.
const QUEUED: u8 = 1;
const STALE: u8 = 2;

/// Moves nodes to their best community, in sweeps over `order` that skip the stable nodes. Returns
/// each node's weight to the other nodes of its community.
///
/// `penalty` is the resolution divided by the total degree. Up to a constant factor, a node of
/// degree `d` gains `weight to the community - penalty * d * degree of the community` by joining.
pub fn move_nodes(
    graph: Graph,
    degrees: &[f64],
    penalty: f64,
    order: &[u32],
    labels: &mut [u32],
    cancel: &CancelToken,
) -> Result<Vec<f64>> {
    let node_count = graph.node_count();
    let mut partition = Partition::new(degrees, penalty, labels);
    let (mut internal_weights, mut flags) = (vec![0.0; node_count], vec![STALE; node_count]);
    if partition.unused_labels.is_empty() {
        flags.fill(QUEUED);
    } else {
        partition.update_internal_weights(graph, &flags, &mut internal_weights);
        for (node, (flag, &weight)) in flags.iter_mut().zip(&internal_weights).enumerate() {
            *flag = if partition.is_stable(node, weight) { 0 } else { QUEUED };
        }
    }
    let mut accumulator = WeightAccumulator::new(node_count);
    for _ in 0..MAX_SWEEPS {
        let queue: Vec<u32> =
            order.iter().copied().filter(|&node| flags[node as usize] & QUEUED != 0).collect();
        for (position, &node) in queue.iter().enumerate() {
            cancel.check()?;
            graph.prefetch_edges(|ahead| queue.get(position + ahead).copied());
            if node_count > MAX_CACHED_NODES && position + 2 < queue.len() {
                for (target, _) in graph.iter_edges(queue[position + 2] as usize) {
                    prefetch(&partition.labels[target]);
                }
                for (target, _) in graph.iter_edges(queue[position + 1] as usize) {
                    let label = partition.labels[target] as usize;
                    prefetch(&accumulator.sums[label]);
                    prefetch(&partition.community_degrees[label]);
                }
            }
            let node = node as usize;
            if let Some(label) = partition.move_node(graph, node, &mut accumulator) {
                for (target, _) in graph.iter_edges(node) {
                    flags[target] |= STALE | (QUEUED * u8::from(partition.labels[target] != label));
                }
                flags[node] |= STALE;
            }
            flags[node] &= !QUEUED;
        }
    }
    partition.update_internal_weights(graph, &flags, &mut internal_weights);
    Ok(internal_weights)
}

struct Partition<'a> {
    degrees: &'a [f64],
    penalty: f64,
    labels: &'a mut [u32],
    community_degrees: Vec<f64>,
    sizes: Vec<u32>,
    unused_labels: Vec<u32>,
}

impl<'a> Partition<'a> {
    fn new(degrees: &'a [f64], penalty: f64, labels: &'a mut [u32]) -> Self {
        let (mut community_degrees, mut sizes) = (vec![0.0; labels.len()], vec![0; labels.len()]);
        for (&label, degree) in labels.iter().zip(degrees) {
            community_degrees[label as usize] += degree;
            sizes[label as usize] += 1;
        }
        let unused_labels =
            (0..labels.len() as u32).filter(|&label| sizes[label as usize] == 0).collect();
        Self { degrees, penalty, labels, community_degrees, sizes, unused_labels }
    }

    /// Recomputes the `internal_weights` of the stale nodes.
    fn update_internal_weights(&self, graph: Graph, flags: &[u8], internal_weights: &mut [f64]) {
        let labels = &*self.labels;
        let nodes = internal_weights.par_iter_mut().enumerate().with_min_len(BLOCK_NODES);
        nodes.filter(|entry| flags[entry.0] & STALE != 0).for_each(|(node, weight)| {
            *weight = graph.sum_node_weights(node, |target| {
                (labels[target] == labels[node]) & (target != node)
            });
        });
    }

    /// Returns whether staying beats even a community that had all of the node's other edges.
    fn is_stable(&self, node: usize, internal_weight: f64) -> bool {
        let degree = self.degrees[node];
        let other_degrees = self.community_degrees[self.labels[node] as usize] - degree;
        internal_weight - self.penalty * degree * other_degrees >= degree - internal_weight
    }

    /// Moves `node` to the community of highest gain. Returns its label, if it has changed.
    #[inline(always)]
    fn move_node(
        &mut self,
        graph: Graph,
        node: usize,
        accumulator: &mut WeightAccumulator,
    ) -> Option<u32> {
        let Self { labels, community_degrees, sizes, unused_labels, .. } = self;
        let (old_label, degree) = (labels[node], self.degrees[node]);
        let edges = graph.iter_edges(node).filter(|edge| edge.0 != node);
        accumulator.extend(edges.map(|(target, weight)| (labels[target], weight)));

        community_degrees[old_label as usize] -= degree;
        sizes[old_label as usize] -= 1;
        let node_penalty = self.penalty * degree;
        let compute_gain =
            |label: u32, weight: f64| weight - node_penalty * community_degrees[label as usize];
        let old_gain = compute_gain(old_label, accumulator.sums[old_label as usize]);
        let (mut best_label, mut best_gain) = (old_label, old_gain + MIN_RELATIVE_GAIN * degree);
        accumulator.drain(|label, weight| {
            let gain = compute_gain(label, weight);
            best_label = std::hint::select_unpredictable(gain > best_gain, label, best_label);
            best_gain = if gain > best_gain { gain } else { best_gain };
        });
        if best_gain < 0.0 && sizes[old_label as usize] > 0 {
            best_label =
                unused_labels.pop().expect("a community of two nodes leaves a label unused");
        }
        community_degrees[best_label as usize] += degree;
        sizes[best_label as usize] += 1;
        labels[node] = best_label;
        if sizes[old_label as usize] == 0 {
            community_degrees[old_label as usize] = 0.0;
            unused_labels.push(old_label);
        }
        (best_label != old_label).then_some(best_label)
    }
}
