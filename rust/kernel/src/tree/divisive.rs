//! DIANA (Kaufman and Rousseeuw 1990): each cluster is split by growing a splinter group.
//!
//! A split passes each row's summed distance, and a bound on its maximum distance, on to the two
//! parts. So moving one row costs a pass over the rows, not over their pairs.

use super::merges::{Link, Merge, number_merges};
use crate::distance::{CondensedDistances, Distances};
use crate::error::{CancelToken, Result};
use rayon::prelude::*;

/// Means that differ by less than this fraction of the diameter are tied.
const TIE_TOLERANCE: f64 = 1e-11;
/// Sums carry the rounding error of every subtraction, so they are recomputed once they shrink to
/// this fraction.
const RECOMPUTE_FRACTION: f64 = 1.0 / 256.0;

#[derive(Clone, Copy)]
struct Member {
    row: usize,
    /// The summed distance to the other members of its cluster.
    sum: f64,
    /// An upper bound on its distance to any later member; exact while `farthest` is a member.
    distance_bound: f64,
    farthest: usize,
}

/// A cluster, with its members in row order.
struct Cluster {
    members: Vec<Member>,
    /// The number of members times the diameter, when the sums were last recomputed.
    recomputed_scale: f64,
}

/// Returns the splits as merges, by increasing height. A split's height is the diameter of its
/// cluster.
pub fn build_divisive_tree(
    distances: &CondensedDistances,
    cancel: &CancelToken,
) -> Result<Vec<Merge>> {
    distances.require_defined()?;
    let create_member = |row| Member { row, sum: 0.0, distance_bound: 0.0, farthest: row };
    let mut root = Cluster {
        members: (0..distances.row_count()).map(create_member).collect(),
        recomputed_scale: 0.0,
    };
    root.recompute_sums(distances, cancel)?;
    let (mut pending, mut links) = (vec![root], Vec::new());
    while !pending.is_empty() {
        let divisible = pending.into_par_iter().filter(|cluster| cluster.members.len() > 1);
        let splits: Vec<_> =
            divisible.map(|cluster| cluster.split(distances, cancel)).collect::<Result<_>>()?;
        links.extend(splits.iter().map(|split| split.0));
        pending = splits.into_iter().flat_map(|split| split.1).collect();
    }
    // The sort is stable, so a split stays above the splits of its parts where heights tie.
    links.reverse();
    links.sort_by(|a, b| a.cost.total_cmp(&b.cost));
    Ok(number_merges(&links))
}

impl Cluster {
    fn recompute_sums(
        &mut self,
        distances: &CondensedDistances,
        cancel: &CancelToken,
    ) -> Result<()> {
        let rows: Vec<usize> = self.members.iter().map(|member| member.row).collect();
        let mut sums = vec![0.0; rows.len()];
        for (index, member) in self.members.iter_mut().enumerate() {
            cancel.check()?;
            let (later, mut member_sum) = (distances.get_later_distances(member.row), sums[index]);
            (member.distance_bound, member.farthest) = (0.0, member.row);
            for (sum, &row) in sums[index + 1..].iter_mut().zip(&rows[index + 1..]) {
                let d = later[row - member.row - 1];
                *sum += d;
                member_sum += d;
                if d > member.distance_bound {
                    (member.distance_bound, member.farthest) = (d, row);
                }
            }
            member.sum = member_sum;
        }
        self.recomputed_scale = rows.len() as f64 * self.compute_diameter(distances);
        Ok(())
    }

    fn compute_diameter(&mut self, distances: &CondensedDistances) -> f64 {
        let members = &mut self.members;
        let is_member =
            |members: &[Member], row| members.binary_search_by_key(&row, |m| m.row).is_ok();
        // The highest bound is tried first, since it is often exact or nearly so.
        let highest_bound = (0..members.len())
            .max_by(|&a, &b| members[a].distance_bound.total_cmp(&members[b].distance_bound));
        let mut diameter = 0.0;
        for index in highest_bound.into_iter().chain(0..members.len()) {
            let Member { row, distance_bound, farthest, .. } = members[index];
            if distance_bound > diameter && !is_member(members, farthest) {
                let later = distances.get_later_distances(row);
                let mut best = (0.0, row);
                for other in &members[index + 1..] {
                    if later[other.row - row - 1] > best.0 {
                        best = (later[other.row - row - 1], other.row);
                    }
                }
                (members[index].distance_bound, members[index].farthest) = best;
            }
            diameter = members[index].distance_bound.max(diameter);
        }
        diameter
    }

    fn split(
        mut self,
        distances: &CondensedDistances,
        cancel: &CancelToken,
    ) -> Result<(Link, [Self; 2])> {
        let diameter = self.compute_diameter(distances);
        if self.members.len() as f64 * diameter < RECOMPUTE_FRACTION * self.recomputed_scale {
            self.recompute_sums(distances, cancel)?;
        }
        // The remaining rows, with their summed distances to the cluster and to the splinter group.
        let mut remaining: Vec<(usize, f64, f64)> =
            self.members.iter().map(|member| (member.row, member.sum, 0.0)).collect();
        // The rows of the splinter group, with their summed distances within it.
        let mut splinter: Vec<(usize, f64)> = Vec::new();
        while remaining.len() > 1 {
            cancel.check()?;
            let (remaining_weight, splinter_weight) =
                (1.0 / (remaining.len() - 1) as f64, 1.0 / splinter.len().max(1) as f64);
            // The first row leaves even if all are equal.
            let mut best = (if splinter.is_empty() { f64::NEG_INFINITY } else { 0.0 }, None);
            for (index, &(_, total_sum, splinter_sum)) in remaining.iter().enumerate() {
                let gain =
                    (total_sum - splinter_sum) * remaining_weight - splinter_sum * splinter_weight;
                if gain > best.0 + TIE_TOLERANCE * diameter {
                    best = (gain, Some(index));
                }
            }
            let Some(index) = best.1 else { break };
            let (row, _, splinter_sum) = remaining.remove(index);
            remaining.iter_mut().for_each(|other| other.2 += distances.get(row, other.0));
            splinter.iter_mut().for_each(|other| other.1 += distances.get(row, other.0));
            splinter.push((row, splinter_sum));
        }

        splinter.sort_unstable_by_key(|member| member.0);
        let create_part = |sums: Vec<(usize, f64)>| {
            let mut members = self.members.iter();
            let with_sum = |(row, sum)| Member {
                sum,
                ..*members.find(|member| member.row == row).expect("both lists rise")
            };
            Self {
                members: sums.into_iter().map(with_sum).collect(),
                recomputed_scale: self.recomputed_scale,
            }
        };
        let link = Link { a: remaining[0].0, b: splinter[0].0, cost: diameter };
        let remaining = remaining
            .iter()
            .map(|&(row, total_sum, splinter_sum)| (row, total_sum - splinter_sum))
            .collect();
        Ok((link, [create_part(remaining), create_part(splinter)]))
    }
}
