//! Single linkage as a minimum spanning tree (Gower and Ross 1969), grown by Borůvka's rounds:
//! every component takes its shortest edge to another.

use super::candidates::{Candidate, NO_CANDIDATE};
use super::merges::{Link, UnionFind};
use super::neighbours::{Points, build_index};
use crate::Rows;
use crate::error::{CancelToken, Result};
use crate::simd::select_min;
use rayon::prelude::*;

/// A search looks this far beyond its component's shortest edge, which spares later searches.
const LIMIT_FACTOR: f64 = 2.0;

/// Returns the edges of the tree, with squared lengths.
pub fn find_links(rows: Rows, cancel: &CancelToken) -> Result<Vec<Link>> {
    let point_count = rows.row_count();
    let points =
        Points { rows, variances: &vec![0.0; point_count], weights: &vec![0.5; point_count] };
    let mut index = build_index(points);
    let all_points: Vec<usize> = (0..point_count).collect();
    let mut results = index.find_nearest(points, &all_points, &|_| f64::INFINITY, cancel)?;
    // The parts of `results` that every round reads, stored densely.
    let (mut outgoing, mut unlisted_bounds): (Vec<Candidate>, Vec<f64>) =
        results.par_iter().map(|(best, list)| (*best, list.unlisted_bound)).unzip();
    let mut components = UnionFind::new(point_count);
    let mut links: Vec<Link> = Vec::with_capacity(point_count);
    // The roots of the components. The next two vectors are indexed by root.
    let mut active_roots = all_points;
    let mut shortest = vec![(f64::INFINITY, 0); point_count];
    let mut min_unlisted_bounds = unlisted_bounds.clone();

    while links.len() + 1 < point_count {
        cancel.check()?;
        let roots = components.find_all_roots();
        let entries = outgoing.par_iter_mut().zip(&mut results).enumerate();
        entries.with_min_len(1024).for_each(|(a, (best, (_, list)))| {
            if best.1 != NO_CANDIDATE.1 && roots[best.1] == roots[a] {
                *best = list.find_best(|b| (roots[b] != roots[a]).then(|| (points.cost(a, b), b)));
            }
        });
        active_roots.retain(|&root| roots[root] == root);
        active_roots.iter().for_each(|&root| shortest[root] = (f64::INFINITY, 0));
        for (a, (&root, best)) in roots.iter().zip(&outgoing).enumerate() {
            record_edge(&mut shortest[root], (best.0, a));
        }

        // A point whose unlisted bound is below its component's shortest edge may have a shorter
        // one.
        let resolved_count = active_roots
            .iter()
            .filter(|&&root| min_unlisted_bounds[root] >= shortest[root].0)
            .count();
        if resolved_count * 8 < active_roots.len() {
            let mut queries: Vec<usize> =
                (0..point_count).filter(|&a| unlisted_bounds[a] < shortest[roots[a]].0).collect();
            let mut query_counts = vec![0u32; point_count];
            queries.iter().for_each(|&a| query_counts[roots[a]] += 1);
            // One component can always be skipped in a round: the other components' edges connect
            // it.
            let skipped_root = active_roots.iter().max_by_key(|&&root| query_counts[root]);
            queries.retain(|&a| Some(&roots[a]) != skipped_root);
            index.set_groups(roots);
            let limit = |a: usize| LIMIT_FACTOR * shortest[roots[a]].0;
            let new_results = index.find_nearest(points, &queries, &limit, cancel)?;
            for (&a, result) in queries.iter().zip(new_results) {
                (outgoing[a], unlisted_bounds[a]) = (result.0, result.1.unlisted_bound);
                record_edge(&mut shortest[roots[a]], (outgoing[a].0, a));
                results[a] = result;
            }
            active_roots.iter().for_each(|&root| min_unlisted_bounds[root] = f64::INFINITY);
            for (&root, &bound) in roots.iter().zip(&unlisted_bounds) {
                min_unlisted_bounds[root] = select_min(bound, min_unlisted_bounds[root]);
            }
        }
        let edges: Vec<Link> = active_roots
            .iter()
            .filter(|&&root| min_unlisted_bounds[root] >= shortest[root].0)
            .map(|&root| shortest[root])
            .map(|(cost, a)| Link { a, b: outgoing[a].1, cost })
            .collect();
        // Edges that close a cycle all tie, so dropping any one of them leaves a minimal tree.
        for edge in edges {
            if let Some((root, other)) = components.union(edge.a, edge.b) {
                min_unlisted_bounds[root] =
                    min_unlisted_bounds[root].min(min_unlisted_bounds[other]);
                links.push(edge);
            }
        }
    }
    Ok(links)
}

/// Replaces `shortest` by `edge` if that is shorter. Each is a cost and the point that it leaves.
#[inline(always)]
fn record_edge(shortest: &mut Candidate, edge: Candidate) {
    shortest.1 = std::hint::select_unpredictable(edge.0 < shortest.0, edge.1, shortest.1);
    shortest.0 = select_min(edge.0, shortest.0);
}
