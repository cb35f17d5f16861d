//! Any linkage, on a condensed matrix: merge the closest pair, then update its distances.
//!
//! Each cluster keeps a lower bound on its distance to the later clusters, and searches its row
//! again only when that bound is the minimum and is stale (Müllner 2011, "generic" algorithm).
//! That holds for centroid and median linkage too, whose heights can fall. A merged cluster takes
//! the earlier row, so large clusters drift to where their distances are contiguous.

use super::Linkage;
use super::merges::{Link, Merge, number_merges};
use crate::distance::{pair_index, require_condensed, require_defined, split_rows};
use crate::error::{CancelToken, Result};
use crate::simd::{argmin, as_atomics, prefetch};
use rayon::prelude::*;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The number of clusters in one parallel update task.
const TASK_CLUSTERS: usize = 1024;
/// The number of clusters by which the strided entries are prefetched.
const PREFETCH_DISTANCE: usize = 24;

/// Builds the tree of `row_count` rows, and overwrites `condensed`.
pub fn from_condensed(
    condensed: &mut [f64],
    row_count: usize,
    linkage: Linkage,
    cancel: &CancelToken,
) -> Result<Vec<Merge>> {
    let squared = matches!(linkage, Linkage::Centroid | Linkage::Median | Linkage::Ward);
    let clusters = Clusters::new(condensed, row_count, squared, cancel)?;
    // The Lance-Williams formulas: the distance from a cluster of size k to the union of two of
    // sizes i and j, which were at distances a and b from it and c from each other.
    let mut links =
        match linkage {
            Linkage::Single => clusters.merge_with_formula(cancel, |[a, b, _], _| a.min(b)),
            Linkage::Complete => clusters.merge_with_formula(cancel, |[a, b, _], _| a.max(b)),
            Linkage::Average => clusters
                .merge_with_formula(cancel, |[a, b, _], [i, j, _]| a + (b - a) * (j / (i + j))),
            Linkage::Weighted => clusters.merge_with_formula(cancel, |[a, b, _], _| 0.5 * (a + b)),
            Linkage::Centroid => clusters.merge_with_formula(cancel, |[a, b, c], [i, j, _]| {
                let fraction = j / (i + j);
                (a + (b - a) * fraction - fraction * (1.0 - fraction) * c).max(0.0)
            }),
            Linkage::Median => clusters
                .merge_with_formula(cancel, |[a, b, c], _| (0.5 * (a + b) - 0.25 * c).max(0.0)),
            Linkage::Ward => clusters.merge_with_formula(cancel, |[a, b, c], [i, j, k]| {
                // Written as an increment over c, so that rounding cannot make a height decrease.
                c + ((i + k) * (a - c) + (j + k) * (b - c)) / (i + j + k)
            }),
        }?;
    if squared {
        links.iter_mut().for_each(|link| link.cost = link.cost.sqrt());
    }
    Ok(number_merges(&links))
}

/// The update of the distances when two clusters merge. A cluster is identified by its first row.
pub(super) trait UpdateRule: Sync {
    /// Notifies the rule that `b` was merged into `a`.
    fn record_merge(&mut self, _a: usize, _b: usize) {}

    /// Returns the distance from the union `a` to `other`, given the three `old_distances` and
    /// `sizes`.
    fn compute_union_distance(
        &self,
        a: usize,
        other: usize,
        old_distances: [f64; 3],
        sizes: [f64; 3],
    ) -> f64;
}

impl<F: Fn([f64; 3], [f64; 3]) -> f64 + Sync> UpdateRule for F {
    #[inline(always)]
    fn compute_union_distance(
        &self,
        _: usize,
        _: usize,
        old_distances: [f64; 3],
        sizes: [f64; 3],
    ) -> f64 {
        self(old_distances, sizes)
    }
}

/// The condensed matrix. Threads update distinct entries; relaxed atomics let them share it.
#[derive(Clone, Copy)]
struct AtomicMatrix<'a> {
    entries: &'a [AtomicU64],
    row_count: usize,
}

impl<'a> AtomicMatrix<'a> {
    /// Returns an accessor for the entries of row `earlier` by their later row, so that its offset
    /// is computed once.
    #[inline(always)]
    fn row(self, earlier: u32) -> impl Fn(u32) -> &'a AtomicU64 + Copy {
        let earlier = earlier as usize;
        let start = pair_index(self.row_count, earlier, earlier + 1).wrapping_sub(earlier + 1);
        move |later| &self.entries[start.wrapping_add(later as usize)]
    }
}

#[inline(always)]
fn load_distance(entry: &AtomicU64) -> f64 {
    f64::from_bits(entry.load(Relaxed))
}

/// A distance, and the row at that distance.
type Nearest = (f64, u32);
const NO_NEIGHBOUR: Nearest = (f64::INFINITY, u32::MAX);

#[inline(always)]
fn select_nearer(earlier: Nearest, later: Nearest) -> Nearest {
    if later.0 < earlier.0 { later } else { earlier }
}

pub(super) struct Clusters<'a> {
    entries: AtomicMatrix<'a>,
    /// Indexed by row; 0 once the row's cluster has been merged into an earlier one.
    sizes: Vec<f64>,
    /// The rows of the remaining clusters, in order. The next two fields are parallel to it.
    rows: Vec<u32>,
    bounds: Vec<f64>,
    nearest: Vec<u32>,
}

impl<'a> Clusters<'a> {
    pub fn new(
        condensed: &'a mut [f64],
        row_count: usize,
        square: bool,
        cancel: &CancelToken,
    ) -> Result<Self> {
        require_condensed(condensed, row_count)?;
        let search = |(i, row): (usize, &mut [f64])| {
            cancel.check()?;
            require_defined(i, i + 1, row)?;
            if square {
                row.iter_mut().for_each(|d| *d *= *d);
            }
            let j = argmin(row);
            Ok(row.get(j).map_or(NO_NEIGHBOUR, |&d| (d, (i + 1 + j) as u32)))
        };
        let rows = split_rows(condensed, row_count).into_par_iter().enumerate().with_min_len(256);
        let results: Vec<Result<Nearest>> = rows.map(search).collect();
        let (bounds, nearest) = results.into_iter().collect::<Result<_>>()?;
        let entries = as_atomics(condensed);
        let (sizes, rows) = (vec![1.0; row_count], (0..row_count as u32).collect());
        Ok(Self { entries: AtomicMatrix { entries, row_count }, sizes, rows, bounds, nearest })
    }

    pub fn merge_with_formula(
        self,
        cancel: &CancelToken,
        formula: impl Fn([f64; 3], [f64; 3]) -> f64 + Sync,
    ) -> Result<Vec<Link>> {
        self.merge_all(cancel, formula)
    }

    pub fn merge_all(
        mut self,
        cancel: &CancelToken,
        mut rule: impl UpdateRule,
    ) -> Result<Vec<Link>> {
        let mut links = Vec::with_capacity(self.rows.len());
        while self.rows.len() > 1 {
            cancel.check()?;
            let index = argmin(&self.bounds);
            let (a, b, cost) = (self.rows[index], self.nearest[index], self.bounds[index]);
            let from_a = self.entries.row(a);
            if self.sizes[b as usize] > 0.0 && load_distance(from_a(b)) == cost {
                links.push(Link { a: a as usize, b: b as usize, cost });
                rule.record_merge(a as usize, b as usize);
                self.merge(index, &rule);
            } else {
                let later = self.rows[index + 1..].iter().map(|&x| (load_distance(from_a(x)), x));
                (self.bounds[index], self.nearest[index]) = later.fold(NO_NEIGHBOUR, select_nearer);
            }
        }
        Ok(links)
    }

    /// Merges the cluster at `index` with its nearest neighbour.
    fn merge(&mut self, index: usize, rule: &impl UpdateRule) {
        let (a, b, cost) = (self.rows[index], self.nearest[index], self.bounds[index]);
        let removed_index = self.rows.partition_point(|&x| x < b);
        self.rows.remove(removed_index);
        self.bounds.remove(removed_index);
        self.nearest.remove(removed_index);

        let (entries, sizes) = (self.entries, &self.sizes[..]);
        let update_chunk = |((rows, bounds), nearest): ((&[u32], &mut [f64]), &mut [u32])| {
            // Local copies stay in registers, whereas borrowed values are reloaded after every
            // store.
            let (a, b, cost, entries, sizes) = (a, b, cost, entries, sizes);
            let (size_a, size_b) = (sizes[a as usize], sizes[b as usize]);
            let (from_a, from_b) = (entries.row(a), entries.row(b));
            let update = move |x: u32, to_a: &AtomicU64, to_b: &AtomicU64| {
                let (old_distances, x) =
                    ([load_distance(to_a), load_distance(to_b), cost], x as usize);
                let d = rule.compute_union_distance(
                    a as usize,
                    x,
                    old_distances,
                    [size_a, size_b, sizes[x]],
                );
                to_a.store(d.to_bits(), Relaxed);
                d
            };
            let (before, after) =
                (rows.partition_point(|&x| x < a), rows.partition_point(|&x| x <= a));
            let (between, beyond) =
                rows[after..].split_at(rows[after..].partition_point(|&x| x < b));
            for (t, &x) in rows[..before].iter().enumerate() {
                if let Some(&next) = rows[..before].get(t + PREFETCH_DISTANCE) {
                    prefetch(entries.row(next)(a));
                    prefetch(entries.row(next)(b));
                }
                let d = update(x, entries.row(x)(a), entries.row(x)(b));
                // The first test is faster, and nearly always false.
                if d <= bounds[t] && (d, a) < (bounds[t], nearest[t]) {
                    (bounds[t], nearest[t]) = (d, a);
                }
            }
            let mut best = NO_NEIGHBOUR;
            for (t, &x) in between.iter().enumerate() {
                if let Some(&next) = between.get(t + PREFETCH_DISTANCE) {
                    prefetch(entries.row(next)(b));
                }
                best = select_nearer(best, (update(x, from_a(x), entries.row(x)(b)), x));
            }
            beyond.iter().map(|&x| (update(x, from_a(x), from_b(x)), x)).fold(best, select_nearer)
        };
        (self.bounds[index], self.nearest[index]) = if self.rows.len() < 2 * TASK_CLUSTERS {
            update_chunk(((&self.rows, &mut self.bounds), &mut self.nearest))
        } else {
            let chunks =
                self.rows.par_chunks(TASK_CLUSTERS).zip(self.bounds.par_chunks_mut(TASK_CLUSTERS));
            chunks
                .zip(self.nearest.par_chunks_mut(TASK_CLUSTERS))
                .map(update_chunk)
                .reduce(|| NO_NEIGHBOUR, select_nearer)
        };
        self.sizes[a as usize] += std::mem::take(&mut self.sizes[b as usize]);
    }
}
