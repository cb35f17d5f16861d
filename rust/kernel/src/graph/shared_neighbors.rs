//! The symmetric k-nearest-neighbour graph, weighted by shared neighbours.

use super::{BLOCK_NODES, OwnedGraph};
use crate::error::{CancelToken, Result, require};
use crate::simd::prefetch;
use rayon::prelude::*;

/// Joins each row to its `k` `neighbors` (-1 is padding), in both directions. An edge's weight is
/// the Jaccard index of the two neighbourhoods, each of which includes its own row.
pub fn build_graph(neighbors: &[i32], k: usize, cancel: &CancelToken) -> Result<OwnedGraph> {
    require(!neighbors.is_empty(), "indices must have at least one row and one column")?;
    require(
        neighbors.len() <= i32::MAX as usize / 2,
        "the graph is limited to 2^30 neighbors in total. Use fewer neighbors.",
    )?;
    let node_count = neighbors.len() / k;
    require(
        neighbors.par_iter().all(|&index| (-1..node_count as i32).contains(&index)),
        "indices must be from -1 to the row count minus 1",
    )?;
    let weights = compute_weights(neighbors, k, cancel)?;
    let iter_edges = || {
        let rows = neighbors.chunks(k).zip(weights.chunks(k)).enumerate();
        rows.flat_map(|(node, (targets, weights))| {
            let edges = targets.iter().zip(weights).filter(|edge| *edge.1 > 0.0);
            edges.map(move |(&target, &weight)| (node, target as usize, weight))
        })
    };
    let mut offsets = vec![0i32; node_count + 2];
    iter_edges().for_each(|(node, target, _)| {
        offsets[node + 2] += 1;
        offsets[target + 2] += 1;
    });
    (2..offsets.len()).for_each(|node| offsets[node] += offsets[node - 1]);
    let edge_count = offsets[node_count + 1] as usize;
    let mut graph =
        OwnedGraph { offsets, targets: vec![0; edge_count], weights: vec![0.0; edge_count] };
    cancel.check()?;

    // Each task fills and sorts the rows of a range of nodes, so the writes are disjoint.
    let nodes_per_task = node_count.div_ceil(rayon::current_num_threads().min(8));
    graph.offsets.remove(0);
    let (offsets, mut tasks) = (&graph.offsets, vec![]);
    let (mut all_targets, mut all_weights) = (&mut graph.targets[..], &mut graph.weights[..]);
    for start in (0..node_count).step_by(nodes_per_task) {
        let nodes = start..node_count.min(start + nodes_per_task);
        let length = (offsets[nodes.end] - offsets[start]) as usize;
        let slices = all_targets.split_off_mut(..length).zip(all_weights.split_off_mut(..length));
        tasks.push((nodes, slices.expect("the offsets sum to the edge count")));
    }
    tasks.into_par_iter().for_each(|(nodes, (targets, weights))| {
        let mut cursors: Vec<u32> =
            nodes.clone().map(|node| (offsets[node] - offsets[nodes.start]) as u32).collect();
        iter_edges().for_each(|(node, target, weight)| {
            for (from, to) in [(node, target), (target, node)] {
                if let Some(cursor) = cursors.get_mut(from.wrapping_sub(nodes.start)) {
                    (targets[*cursor as usize], weights[*cursor as usize]) = (to as i32, weight);
                    *cursor += 1;
                }
            }
        });
        let (mut packed, mut start) = (vec![], 0);
        for end in cursors {
            let row = start..end as usize;
            packed.clear();
            packed.extend(
                row.clone()
                    .map(|edge| (targets[edge] as u64) << 32 | u64::from(weights[edge].to_bits())),
            );
            packed.sort_unstable();
            for (edge, &entry) in row.zip(&packed) {
                (targets[edge], weights[edge]) =
                    ((entry >> 32) as i32, f32::from_bits(entry as u32));
            }
            start = end as usize;
        }
    });
    Ok(graph)
}

/// Returns the Jaccard index for each entry of `neighbors`. It is 0 for padding, and for the second
/// entry of a mutual pair, so that each edge occurs once.
fn compute_weights(neighbors: &[i32], k: usize, cancel: &CancelToken) -> Result<Vec<f32>> {
    let node_count = neighbors.len() / k;
    let get_row = |node: usize| &neighbors[node * k..][..k];
    let mut weights = vec![0.0; neighbors.len()];
    let blocks = weights.par_chunks_mut(BLOCK_NODES * k).enumerate();
    // Entry `i + 1` marks row `i` as a member of the current neighbourhood; entry 0 is for padding.
    blocks.try_for_each_init(
        || vec![false; node_count + 1],
        |is_member, (block, weights)| {
            cancel.check()?;
            for (node, weights) in (block * BLOCK_NODES..).zip(weights.chunks_mut(k)) {
                for &target in get_row((node + 2).min(node_count - 1)) {
                    prefetch(&neighbors[target.max(0) as usize * k]);
                    prefetch(&neighbors[target.max(0) as usize * k + k - 1]);
                }
                let iter_members = || {
                    get_row(node)
                        .iter()
                        .filter(|&&index| index >= 0)
                        .map(|&index| index as usize)
                        .chain([node])
                };
                let mut size = 0;
                for member in iter_members() {
                    let is_repeated = std::mem::replace(&mut is_member[member + 1], true);
                    require(
                        !is_repeated,
                        "a row of indices must not repeat an index or contain its own",
                    )?;
                    size += 1;
                }
                for (weight, &target) in
                    weights.iter_mut().zip(get_row(node)).filter(|edge| *edge.1 >= 0)
                {
                    let (mut shared_count, mut target_size, mut is_mutual) = (1, 1, false);
                    for &index in get_row(target as usize) {
                        shared_count += i32::from(is_member[(index + 1) as usize]);
                        target_size += i32::from(index >= 0);
                        is_mutual |= index == node as i32;
                    }
                    let jaccard = shared_count as f32 / (size + target_size - shared_count) as f32;
                    *weight = if is_mutual & (target < node as i32) { 0.0 } else { jaccard };
                }
                iter_members().for_each(|member| is_member[member + 1] = false);
            }
            Ok(())
        },
    )?;
    Ok(weights)
}
