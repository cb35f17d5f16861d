//! The Leiden algorithm for modularity (Traag, Waltman and van Eck 2019, Scientific Reports 9:5233).

use super::local_moving::move_nodes;
use super::refinement::{refine_communities, split_disconnected};
use super::{Graph, OwnedGraph, aggregate, renumber_labels};
use crate::error::{CancelToken, Result, require};
use crate::random::RandomStream;

pub struct Settings {
    pub resolution: f64,
    pub seed: u64,
    pub max_iterations: usize,
    /// The iterations stop once one raises the modularity by at most this fraction.
    pub tolerance: f64,
}

/// Returns connected communities, numbered by their first node, and their modularity.
pub fn run_leiden(
    graph: Graph,
    initial_labels: Option<&[i32]>,
    settings: &Settings,
    cancel: &CancelToken,
) -> Result<(Vec<u32>, f64)> {
    require(
        (0.0..f64::INFINITY).contains(&settings.resolution) && settings.max_iterations > 0,
        "resolution must be finite and non-negative, and max_iterations at least 1",
    )?;
    let singletons = || (0..graph.node_count() as u32).collect();
    let mut labels =
        initial_labels.map_or_else(|| Ok(singletons()), |labels| graph.validate_labels(labels))?;
    let degrees = graph.compute_degrees();
    let total_degree: f64 = degrees.iter().sum();
    if total_degree == 0.0 {
        return Ok((singletons(), 0.0));
    }
    let mut random = RandomStream::new(settings.seed, 0);
    let mut modularity = f64::NEG_INFINITY;
    for _ in 0..settings.max_iterations {
        labels = run_iteration(
            graph,
            &degrees,
            settings.resolution / total_degree,
            labels,
            &mut random,
            cancel,
        )?;
        let previous = modularity;
        modularity = compute_modularity(graph, &degrees, &labels, settings.resolution);
        if modularity - previous <= settings.tolerance * modularity.abs() {
            break;
        }
    }
    Ok((labels, modularity))
}

/// Moves, refines and aggregates until the graph stops shrinking. Returns the new labels.
fn run_iteration(
    base_graph: Graph,
    base_degrees: &[f64],
    penalty: f64,
    mut labels: Vec<u32>,
    random: &mut RandomStream,
    cancel: &CancelToken,
) -> Result<Vec<u32>> {
    let mut aggregated: Option<OwnedGraph> = None;
    let mut degrees = base_degrees.to_vec();
    // The node of the current graph that contains each node of the base graph.
    let mut containing_nodes: Vec<u32> = (0..labels.len() as u32).collect();
    loop {
        let graph = aggregated.as_ref().map_or(base_graph, OwnedGraph::as_graph);
        let order = draw_node_order(graph.node_count(), random);
        let internal_weights = move_nodes(graph, &degrees, penalty, &order, &mut labels, cancel)?;
        let community_count = renumber_labels(&mut labels);
        let (parts, part_count) = refine_communities(
            graph,
            &degrees,
            &internal_weights,
            penalty,
            &order,
            (&labels, community_count),
            cancel,
        )?;
        if part_count == graph.node_count() {
            // Each node is a connected set of base nodes, so these communities are connected.
            let components = split_disconnected(graph, &labels);
            containing_nodes.iter_mut().for_each(|node| *node = components[*node as usize]);
            renumber_labels(&mut containing_nodes);
            return Ok(containing_nodes);
        }
        let (mut part_labels, mut part_degrees) = (vec![0; part_count], vec![0.0; part_count]);
        for ((&part, &label), degree) in parts.iter().zip(&labels).zip(&degrees) {
            part_labels[part as usize] = label;
            part_degrees[part as usize] += degree;
        }
        containing_nodes.iter_mut().for_each(|node| *node = parts[*node as usize]);
        aggregated = Some(aggregate(graph, &parts, part_count));
        (labels, degrees) = (part_labels, part_degrees);
    }
}

/// Returns a random order that keeps blocks of consecutive nodes together, so that a traversal
/// reads the graph almost sequentially.
fn draw_node_order(node_count: usize, random: &mut RandomStream) -> Vec<u32> {
    const BLOCK_LENGTH: usize = 256;
    let mut block_starts: Vec<usize> = (0..node_count).step_by(BLOCK_LENGTH).collect();
    random.shuffle(&mut block_starts);
    let mut order = Vec::with_capacity(node_count);
    for start in block_starts {
        let position = order.len();
        order.extend(start as u32..node_count.min(start + BLOCK_LENGTH) as u32);
        random.shuffle(&mut order[position..]);
    }
    order
}

/// Returns the sum over communities of `internal / total - resolution * (degree / total)^2`.
fn compute_modularity(graph: Graph, degrees: &[f64], labels: &[u32], resolution: f64) -> f64 {
    let mut community_degrees = vec![0.0; labels.len()];
    labels
        .iter()
        .zip(degrees)
        .for_each(|(&label, degree)| community_degrees[label as usize] += degree);
    let total_degree: f64 = degrees.iter().sum();
    let internal_degree: f64 = graph.compute_internal_degrees(labels).iter().sum();
    let expected: f64 =
        community_degrees.iter().map(|degree| (degree / total_degree).powi(2)).sum();
    internal_degree / total_degree - resolution * expected
}
