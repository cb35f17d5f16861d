//! Ward's linkage, and average linkage of unit rows, from the clusters' means alone.
//!
//! The mean squared distance between the rows of two clusters is `|a - b|^2 + v_a + v_b`,
//! where `v` is a cluster's variance about its mean, summed over columns.
//! Ward's squared height is
//! `|a - b|^2 / (1 / 2n_a + 1 / 2n_b)`. Under both, a union is never nearer to a third cluster than
//! the nearer of its parts, so all pairs of mutual nearest neighbours merge in the same round.

use super::candidates::{Candidate, CandidateList, NO_CANDIDATE};
use super::merges::{Link, UnionFind};
use super::neighbours::{Points, build_index};
use crate::Rows;
use crate::error::{CancelToken, Result};
use crate::simd::squared_distance;
use rayon::prelude::*;

/// Returns the merges, with squared heights, of points that each represent `sizes` equal rows.
pub fn find_links(
    mut means: Vec<f64>,
    sizes: Vec<f64>,
    ward: bool,
    cancel: &CancelToken,
) -> Result<Vec<Link>> {
    let (point_count, column_count) = (sizes.len(), means.len() / sizes.len());
    let origin = Rows::from_validated(&means, column_count).find_origin();
    for mean in means.chunks_mut(column_count) {
        mean.iter_mut().zip(&origin).for_each(|(v, origin)| *v -= origin);
    }
    let weights = sizes.iter().map(|size| if ward { 0.5 / size } else { 0.5 }).collect();
    let (variances, heights) = (vec![0.0; point_count], vec![0.0; point_count]);
    let mut clusters = Clusters { ward, column_count, means, sizes, variances, weights, heights };

    let mut unresolved: Vec<usize> = (0..point_count).collect();
    let mut index = build_index(clusters.points());
    let mut components = UnionFind::new(point_count);
    let mut lists = vec![CandidateList::empty(0.0); point_count];
    let mut nearest = NeighbourGraph::new(point_count);
    let mut partner = vec![UNRESOLVED; point_count];
    let mut links: Vec<Link> = Vec::with_capacity(point_count);
    let (mut last_merge_count, mut changed) = (0, vec![]);

    // In a chain of clusters a round has one merge, so a round examines only what has changed.
    while links.len() + 1 < point_count {
        cancel.check()?;
        // A search costs less later, among fewer clusters, so it is deferred while rounds have many
        // merges.
        if unresolved.len() > SEARCH_RATIO_THRESHOLD * last_merge_count {
            unresolved.sort_unstable();
            if index.should_repack(point_count - links.len(), unresolved.len()) {
                let active: Vec<usize> =
                    (0..point_count).filter(|&a| components.find_root(a) == a).collect();
                index.repack(clusters.points(), &active);
            }
            let results =
                index.find_nearest(clusters.points(), &unresolved, &|_| f64::INFINITY, cancel)?;
            for (&a, (best, list)) in unresolved.iter().zip(results) {
                nearest.set_neighbour(a, best);
                lists[a] = list;
            }
            changed.append(&mut unresolved);
        }

        let mut moved = vec![];
        for a in nearest.expand_with_reverse_neighbours(&changed) {
            let (cost, b) = nearest.neighbours[a];
            // Costs are compared, not indices, so that ties merge too and every round has a merge.
            if b != UNRESOLVED
                && cost <= nearest.neighbours[b].0
                && partner[a] == UNRESOLVED
                && partner[b] == UNRESOLVED
            {
                (partner[a], partner[b]) = (b, a);
                let (a, b) = components.union(a, b).expect("both clusters are active");
                lists[a].unlisted_bound = clusters.bound_union_cost(
                    [a, b],
                    [lists[a].unlisted_bound, lists[b].unlisted_bound],
                    cost,
                );
                links.push(clusters.merge(a, b, cost));
                index.remove(b);
                moved.extend([a, b]);
            }
        }
        last_merge_count = moved.len() / 2;
        let unions: Vec<usize> = moved.iter().copied().step_by(2).collect();
        index.update_points(clusters.points(), &unions);
        changed = nearest.expand_with_reverse_neighbours(&moved);
        let roots =
            components.find_roots_of(changed.iter().flat_map(|&a| lists[a].points().chain([a])));
        moved.iter().for_each(|&a| nearest.set_neighbour(a, NO_CANDIDATE));
        changed.retain(|&a| roots[a] == a);

        let points = clusters.points();
        let refresh = |&a: &usize| {
            let get_current =
                |b: usize| (roots[b] != a).then(|| (points.cost(a, roots[b]), roots[b]));
            let mut list = lists[a].clone();
            if partner[a] != UNRESOLVED {
                let mut others: Vec<usize> =
                    list.points().chain(lists[partner[a]].points()).map(|b| roots[b]).collect();
                others.sort_unstable();
                others.dedup();
                list = CandidateList::empty(list.unlisted_bound);
                others.into_iter().filter_map(get_current).for_each(|other| list.insert(other));
            }
            let best = list.find_best(get_current);
            (
                if best.0 <= list.unlisted_bound {
                    best
                } else {
                    (list.unlisted_bound, UNRESOLVED)
                },
                list,
            )
        };
        let refreshed: Vec<_> = changed.par_iter().with_min_len(64).map(refresh).collect();
        unresolved.retain(|&a| partner[a] == UNRESOLVED);
        for (&a, (best, list)) in changed.iter().zip(refreshed) {
            nearest.set_neighbour(a, best);
            lists[a] = list;
            unresolved.extend((best.1 == UNRESOLVED).then_some(a));
        }
        moved.iter().for_each(|&a| partner[a] = UNRESOLVED);
    }
    Ok(links)
}

/// Each cluster's nearest neighbour, and the reverse relation.
struct NeighbourGraph {
    /// A cluster's nearest neighbour or, where that is `UNRESOLVED`, a lower bound on its cost.
    neighbours: Vec<Candidate>,
    /// The clusters whose nearest neighbour is, or once was, this cluster.
    reverse_neighbours: Vec<Vec<usize>>,
}

impl NeighbourGraph {
    fn new(point_count: usize) -> Self {
        Self {
            neighbours: vec![(0.0, UNRESOLVED); point_count],
            reverse_neighbours: vec![vec![]; point_count],
        }
    }

    fn set_neighbour(&mut self, a: usize, best: Candidate) {
        if best.1 != UNRESOLVED && best.1 != self.neighbours[a].1 {
            self.reverse_neighbours[best.1].push(a);
        }
        self.neighbours[a] = best;
    }

    /// Returns `clusters` and all clusters whose nearest neighbour is one of them, sorted.
    fn expand_with_reverse_neighbours(&mut self, clusters: &[usize]) -> Vec<usize> {
        let mut expanded = clusters.to_vec();
        for &b in clusters {
            self.reverse_neighbours[b].retain(|&a| self.neighbours[a].1 == b);
            expanded.extend(&self.reverse_neighbours[b]);
        }
        expanded.sort_unstable();
        expanded.dedup();
        expanded
    }
}

const UNRESOLVED: usize = NO_CANDIDATE.1;
/// Searches are deferred until the unresolved clusters outnumber the last round's merges by this
/// ratio.
const SEARCH_RATIO_THRESHOLD: usize = 12;

struct Clusters {
    ward: bool,
    column_count: usize,
    means: Vec<f64>,
    sizes: Vec<f64>,
    variances: Vec<f64>,
    weights: Vec<f64>,
    /// The cost of each cluster's last merge.
    heights: Vec<f64>,
}

impl Clusters {
    fn points(&self) -> Points<'_> {
        let rows = Rows::from_validated(&self.means, self.column_count);
        Points { rows, variances: &self.variances, weights: &self.weights }
    }

    /// Merges `b` into `a`, where `a < b`.
    fn merge(&mut self, a: usize, b: usize, cost: f64) -> Link {
        let (head, tail) = self.means.split_at_mut(b * self.column_count);
        let (mean_a, mean_b) =
            (&mut head[a * self.column_count..][..self.column_count], &tail[..self.column_count]);
        self.sizes[a] += self.sizes[b];
        let fraction = self.sizes[b] / self.sizes[a];
        if self.ward {
            self.weights[a] = 0.5 / self.sizes[a];
        } else {
            let between_variance = fraction * (1.0 - fraction) * squared_distance(mean_a, mean_b);
            self.variances[a] +=
                fraction * (self.variances[b] - self.variances[a]) + between_variance;
        }
        mean_a.iter_mut().zip(mean_b).for_each(|(a, b)| *a += fraction * (b - *a));
        // Rounding must not put a merge below its parts, or sorting by height would reorder them.
        self.heights[a] = cost.max(self.heights[a]).max(self.heights[b]);
        Link { a, b, cost: self.heights[a] }
    }

    /// Returns a lower bound on the cost from the union of `a` and `b` to a cluster whose costs
    /// from them are at least `bounds`.
    fn bound_union_cost(&self, [a, b]: [usize; 2], bounds: [f64; 2], cost: f64) -> f64 {
        // The Lance-Williams formula. Ward's is monotonic in the third cluster's size, so its
        // minimum is at size 1 or in the limit.
        let (i, j, [x, y]) = (self.sizes[a], self.sizes[b], bounds);
        if self.ward {
            (((i + 1.0) * x + (j + 1.0) * y - cost) / (i + j + 1.0)).min(x + y - cost)
        } else {
            (i * x + j * y) / (i + j)
        }
    }
}
