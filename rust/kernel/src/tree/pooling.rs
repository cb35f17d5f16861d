//! Trees in which the cost of a merge comes from the pooled statistics of the two groups.
//!
//! Such costs can be negative, and can fall from merge to merge.

use super::matrix::{Clusters, UpdateRule};
use super::merges::{Merge, number_merges};
use crate::distance::{require_condensed, split_rows};
use crate::error::{CancelToken, Result};
use crate::simd::find_min;
use rayon::prelude::*;

/// Fills the condensed matrix `out` with the `cost` of each pair of `groups`.
pub(crate) fn fill_pair_costs<G: Sync>(
    groups: &[G],
    cost: impl Fn(&G, &G) -> f64 + Sync,
    out: &mut [f64],
    cancel: &CancelToken,
) -> Result<()> {
    require_condensed(out, groups.len())?;
    split_rows(out, groups.len()).into_par_iter().enumerate().try_for_each(|(a, row)| {
        row.iter_mut().zip(&groups[a + 1..]).for_each(|(entry, b)| *entry = cost(&groups[a], b));
        cancel.check()
    })
}

/// Merges the cheapest pair first. `costs` comes from [`fill_pair_costs`], and is overwritten.
pub(crate) fn build_pooled_tree<G: Sync + Default>(
    groups: Vec<G>,
    cost: impl Fn(&G, &G) -> f64 + Sync,
    union: impl Fn(&G, &G) -> G + Sync,
    costs: &mut [f64],
    cancel: &CancelToken,
) -> Result<Vec<Merge>> {
    let group_count = groups.len();
    merge_by_signed_costs(Pooling { groups, cost, union }, group_count, costs, cancel)
}

/// Builds the tree of `group_count` groups under `rule`, which must not use the old distances.
/// `costs` may be negative, and is overwritten.
pub(super) fn merge_by_signed_costs(
    rule: impl UpdateRule,
    group_count: usize,
    costs: &mut [f64],
    cancel: &CancelToken,
) -> Result<Vec<Merge>> {
    // The tree algorithm requires non-negative distances.
    let offset = -find_min(costs, 0.0);
    costs.iter_mut().for_each(|cost| *cost += offset);
    let clusters = Clusters::new(costs, group_count, false, cancel)?;
    let mut links = clusters.merge_all(cancel, OffsetRule { rule, offset })?;
    links.iter_mut().for_each(|link| link.cost -= offset);
    Ok(number_merges(&links))
}

struct OffsetRule<R> {
    rule: R,
    offset: f64,
}

impl<R: UpdateRule> UpdateRule for OffsetRule<R> {
    fn record_merge(&mut self, a: usize, b: usize) {
        self.rule.record_merge(a, b);
    }

    #[inline(always)]
    fn compute_union_distance(
        &self,
        a: usize,
        other: usize,
        old_distances: [f64; 3],
        sizes: [f64; 3],
    ) -> f64 {
        self.rule.compute_union_distance(a, other, old_distances, sizes) + self.offset
    }
}

struct Pooling<G, C, U> {
    groups: Vec<G>,
    cost: C,
    union: U,
}

impl<G, C, U> UpdateRule for Pooling<G, C, U>
where
    G: Sync + Default,
    C: Fn(&G, &G) -> f64 + Sync,
    U: Fn(&G, &G) -> G + Sync,
{
    fn record_merge(&mut self, a: usize, b: usize) {
        let removed = std::mem::take(&mut self.groups[b]);
        self.groups[a] = (self.union)(&self.groups[a], &removed);
    }

    fn compute_union_distance(&self, a: usize, other: usize, _: [f64; 3], _: [f64; 3]) -> f64 {
        (self.cost)(&self.groups[a], &self.groups[other])
    }
}
