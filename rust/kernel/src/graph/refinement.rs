//! The refinement phase of the Leiden algorithm, which splits communities into connected parts.

use super::{Graph, Groups, WeightAccumulator, renumber_labels};
use crate::error::{CancelToken, Result};
use rayon::prelude::*;

/// A subset of one community, identified by the index of its first node within the community.
#[derive(Clone, Copy)]
struct Part {
    degree: f64,
    /// The weight of the edges to the rest of the community.
    cut_weight: f64,
    is_singleton: bool,
}

/// Returns each node's part, and the number of parts. Starting from singletons, each node that is still alone
/// joins the adjacent part of highest gain, if both are well connected to their community.
///
/// This is the limit of the paper's randomised choice as its parameter theta tends to 0.
/// Communities are independent, so they are refined in parallel.
pub fn refine_communities(
    graph: Graph,
    degrees: &[f64],
    internal_weights: &[f64],
    penalty: f64,
    order: &[u32],
    (labels, community_count): (&[u32], usize),
    cancel: &CancelToken,
) -> Result<(Vec<u32>, usize)> {
    let communities = Groups::new(labels, community_count, order.iter().copied());
    // A community occupies a range of slots, so one lookup gives membership and local index.
    let mut slots = vec![0u32; labels.len()];
    (0..).zip(&communities.nodes).for_each(|(slot, &node)| slots[node as usize] = slot);

    let refine_community = |community: usize| -> Result<Vec<u32>> {
        let (nodes, first_slot) =
            (communities.get_nodes(community), communities.offsets[community] as u32);
        let size = nodes.len() as u32;
        let create_part = |&node: &u32| Part {
            degree: degrees[node as usize],
            cut_weight: internal_weights[node as usize],
            is_singleton: true,
        };
        let mut parts: Vec<Part> = nodes.iter().map(create_part).collect();
        let total_degree: f64 = parts.iter().map(|part| part.degree).sum();
        let is_well_connected =
            |part: &Part| part.cut_weight >= penalty * part.degree * (total_degree - part.degree);
        // The extra entry collects the edges that leave the community.
        let mut part_labels: Vec<u32> = (0..=size).collect();
        let mut accumulator = WeightAccumulator::new(nodes.len() + 1);
        for (index, &node) in nodes.iter().enumerate() {
            graph.prefetch_edges(|ahead| nodes.get(index + ahead).copied());
            let singleton = parts[index];
            if !singleton.is_singleton || !is_well_connected(&singleton) {
                continue;
            }
            cancel.check()?;
            accumulator.extend(graph.iter_edges(node as usize).map(|(target, weight)| {
                (part_labels[slots[target].wrapping_sub(first_slot).min(size) as usize], weight)
            }));
            let (mut best, mut best_gain) = (None, 0.0);
            accumulator.drain(|label, weight| {
                if let Some(part) = parts.get(label as usize) {
                    let gain = weight - penalty * singleton.degree * part.degree;
                    if gain > best_gain && label as usize != index && is_well_connected(part) {
                        (best, best_gain) = (Some((label, weight)), gain);
                    }
                }
            });
            if let Some((label, weight)) = best {
                let part = &mut parts[label as usize];
                part.degree += singleton.degree;
                part.cut_weight += singleton.cut_weight - 2.0 * weight;
                part.is_singleton = false;
                part_labels[index] = label;
            }
        }
        Ok(part_labels[..nodes.len()].iter().map(|label| first_slot + label).collect())
    };
    let mut labels_by_slot = (0..community_count)
        .into_par_iter()
        .map(refine_community)
        .collect::<Result<Vec<_>>>()?
        .concat();
    // The parts of a community get consecutive labels, so the aggregated graph is cache-friendly.
    let part_count = renumber_labels(&mut labels_by_slot);
    Ok((slots.iter().map(|&slot| labels_by_slot[slot as usize]).collect(), part_count))
}

/// Returns a label for each connected component of each community.
pub fn split_disconnected(graph: Graph, labels: &[u32]) -> Vec<u32> {
    let (mut components, mut stack) = (vec![u32::MAX; labels.len()], vec![]);
    for root in 0..labels.len() {
        if components[root] != u32::MAX {
            continue;
        }
        components[root] = root as u32;
        stack.push(root);
        while let Some(node) = stack.pop() {
            for (target, weight) in graph.iter_edges(node) {
                if weight > 0.0 && labels[target] == labels[root] && components[target] == u32::MAX
                {
                    components[target] = root as u32;
                    stack.push(target);
                }
            }
        }
    }
    components
}
