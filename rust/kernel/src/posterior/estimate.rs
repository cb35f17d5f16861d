//! The partition with the minimum expected loss over the draws.
//!
//! Both losses are sum f(a) + sum f(b) - 2 sum f(n), over the marginal totals a and b and the
//! entries n of the contingency table. The search starts from the best of some draws, then moves
//! single rows and merges clusters while that lowers the loss (after Dahl, Johnson and Müller
//! 2022).

use super::gain_table::GainTable;
use super::overlaps::{Members, Overlaps};
use super::{Draws, cluster_count};
use crate::error::{CancelToken, Error, Result};
use rayon::prelude::*;
use std::collections::BTreeMap;

/// The search uses at least this many draws, and more if their labels are within the next budget.
const MIN_SEARCH_DRAWS: usize = 200;
const SEARCH_LABEL_BUDGET: usize = 500_000;
/// At least this many draws are tried as the initial partition, and more within the next budget of
/// label comparisons.
const MIN_INITIAL_CANDIDATES: usize = 4;
const INITIAL_COMPARISON_BUDGET: usize = 2_000_000;
/// Where the draws are diffuse, Binder's loss would make most rows singletons, at a quadratic cost.
/// So the search creates at most this many more clusters than any draw has.
const MAX_EXTRA_CLUSTERS: usize = 8;
/// A merge is credited with the overlaps in which one of the pair is among this many largest.
const TOP_OVERLAP_COUNT: usize = 4;
/// The search has converged when at most one row in this many moves.
const CONVERGED_ROWS_PER_MOVE: usize = 1000;
const MAX_ROUNDS: usize = 10;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Loss {
    /// The number of pairs on which two partitions disagree.
    Binder,
    /// The variation of information, in bits.
    VariationOfInformation,
}

impl std::str::FromStr for Loss {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "binder" => Ok(Self::Binder),
            "vi" => Ok(Self::VariationOfInformation),
            _ => Err(Error::Invalid(format!("the kernel has no loss {name:?}"))),
        }
    }
}

impl Loss {
    /// Returns f(n) for each n up to `row_count + 1`.
    fn tabulate(self, row_count: usize) -> Vec<f64> {
        let f = |n: f64| match self {
            Self::Binder => n * (n - 1.0) / 2.0,
            Self::VariationOfInformation => n * n.max(1.0).log2() / row_count as f64,
        };
        (0..=row_count + 1).map(|n| f(n as f64)).collect()
    }
}

impl Draws<'_> {
    pub fn expected_loss(&self, labels: &[i32], loss: Loss) -> Result<f64> {
        self.require_labels(labels)?;
        let f = loss.tabulate(self.row_count);
        let marginal_sum = self.mean_overlap(&vec![0; self.row_count], &f);
        Ok((self.varying_loss(labels, &f) + marginal_sum).max(0.0))
    }

    /// Returns the mean over the draws of sum f(n).
    fn mean_overlap(&self, labels: &[i32], f: &[f64]) -> f64 {
        let members = Members::from_labels(labels);
        let sums = self.draws.par_iter().with_min_len(32).map(|draw| {
            let mut sum = 0.0;
            members.for_each_overlap(draw, |_, _, n| sum += f[n as usize]);
            sum
        });
        sums.collect::<Vec<f64>>().iter().sum::<f64>() / self.draws.len() as f64
    }

    /// Returns the expected loss of `labels`, without the term for the draws' marginal totals.
    fn varying_loss(&self, labels: &[i32], f: &[f64]) -> f64 {
        let marginal_sum: f64 =
            Members::from_labels(labels).0.iter().map(|rows| f[rows.len()]).sum();
        marginal_sum - 2.0 * self.mean_overlap(labels, f)
    }

    /// Returns a partition whose expected `loss` is at most that of `initial_labels`. Some labels
    /// may be unused.
    pub fn estimate_partition(
        &self,
        initial_labels: &[i32],
        loss: Loss,
        cancel: &CancelToken,
    ) -> Result<Vec<i32>> {
        self.require_labels(initial_labels)?;
        let f = &loss.tabulate(self.row_count);
        let search_draws = self.thin_to(MIN_SEARCH_DRAWS.max(SEARCH_LABEL_BUDGET / self.row_count));
        let initial_draws = self.thin_to(
            MIN_INITIAL_CANDIDATES
                .max(INITIAL_COMPARISON_BUDGET / (search_draws.draws.len() * self.row_count)),
        );
        let select_best = |draws: &Draws, candidates: &[&[i32]]| {
            let (mut best_labels, mut min_loss) = (candidates[0], f64::INFINITY);
            for &labels in candidates {
                cancel.check()?;
                let value = draws.varying_loss(labels, f);
                if value < min_loss - 1e-9 {
                    (best_labels, min_loss) = (labels, value);
                }
            }
            Ok(best_labels.to_vec())
        };
        let mut labels =
            select_best(&search_draws, &[&[initial_labels], &initial_draws.draws[..]].concat())?;
        let max_draw_clusters =
            search_draws.draws.iter().map(|draw| cluster_count(draw)).max().unwrap_or(0);
        let max_clusters = (max_draw_clusters + MAX_EXTRA_CLUSTERS).min(self.row_count);
        for _ in 0..MAX_ROUNDS {
            let mut search = Search::new(&search_draws, labels, f);
            let (moved, merged) =
                (search.move_rows(max_clusters, cancel)?, search.merge_clusters());
            labels = search.labels;
            if moved <= self.row_count / CONVERGED_ROWS_PER_MOVE && !merged {
                break;
            }
        }
        select_best(self, &[initial_labels, &labels])
    }
}

struct Search<'a> {
    draws: &'a [&'a [i32]],
    f: &'a [f64],
    labels: Vec<i32>,
    sizes: Vec<usize>,
    overlaps: Vec<Overlaps>,
}

/// A change must lower the loss by more than rounding error.
const MIN_GAIN: f64 = 1e-12;

impl<'a> Search<'a> {
    fn new(draws: &'a Draws, labels: Vec<i32>, f: &'a [f64]) -> Self {
        let members = Members::from_labels(&labels);
        let overlaps = draws.draws.iter().map(|draw| members.count_overlaps(draw)).collect();
        let sizes = members.0.iter().map(Vec::len).collect();
        Self { draws: &draws.draws, f, labels, sizes, overlaps }
    }

    /// Moves each row to its best cluster, and returns the number of rows moved.
    fn move_rows(&mut self, max_clusters: usize, cancel: &CancelToken) -> Result<usize> {
        let (f, weight, mut moved_count) = (self.f, 2.0 / self.draws.len() as f64, 0);
        let mut overlap_gains = Vec::new();
        let mut table =
            GainTable::from_overlaps(&self.overlaps, max_clusters.max(self.sizes.len()), f);
        for row in 0..self.labels.len() {
            cancel.check()?;
            let current_cluster = self.labels[row] as usize;
            if self.sizes.len() < max_clusters && !self.sizes.contains(&0) {
                self.sizes.push(0);
            }
            overlap_gains.clear();
            overlap_gains.resize(self.sizes.len(), 0.0);
            match &mut table {
                Some(table) => {
                    table.sum_gains(self.draws, row, current_cluster, &mut overlap_gains)
                }
                None => self.add_sparse_gains(row, &mut overlap_gains),
            }
            self.sizes[current_cluster] -= 1;
            let compute_cost =
                |c: usize| f[self.sizes[c] + 1] - f[self.sizes[c]] - weight * overlap_gains[c];
            let to = (0..overlap_gains.len()).fold(current_cluster, |a, b| {
                if compute_cost(b) < compute_cost(a) - MIN_GAIN { b } else { a }
            });
            self.sizes[to] += 1;
            if to != current_cluster {
                (self.labels[row], moved_count) = (to as i32, moved_count + 1);
                if let Some(table) = &mut table {
                    table.transfer_row(self.draws, row, current_cluster, to);
                    continue;
                }
                for (draw, overlaps) in self.draws.iter().zip(&mut self.overlaps) {
                    transfer_row(
                        &mut overlaps[draw[row] as usize],
                        current_cluster as u32,
                        to as u32,
                    );
                }
            }
        }
        if table.is_some() && moved_count > 0 {
            let members = Members::from_labels(&self.labels);
            self.overlaps = self.draws.iter().map(|draw| members.count_overlaps(draw)).collect();
        }
        Ok(moved_count)
    }

    /// Adds the sums of [`GainTable::sum_gains`] to `gains`, from the lists of overlaps.
    fn add_sparse_gains(&self, row: usize, gains: &mut [f64]) {
        let current_cluster = self.labels[row] as u32;
        for (draw, overlaps) in self.draws.iter().zip(&self.overlaps) {
            for &(cluster, n) in &overlaps[draw[row] as usize] {
                let others = n as usize - usize::from(cluster == current_cluster);
                gains[cluster as usize] += self.f[others + 1] - self.f[others];
            }
        }
    }

    /// Merges the disjoint pairs of clusters that gain most, and returns whether there were any.
    /// Only `labels` is valid afterwards.
    fn merge_clusters(&mut self) -> bool {
        let f = self.f;
        let compute_increase = |a: usize, b: usize| f[a + b] - f[a] - f[b];
        // Indexed by the lower cluster of a pair, and then by the higher.
        let mut overlap_gains = vec![BTreeMap::<usize, f64>::new(); self.sizes.len()];
        for entries in self.overlaps.iter_mut().flatten() {
            entries.sort_by_key(|entry| std::cmp::Reverse(entry.1));
            for (index, &(a, m)) in entries.iter().enumerate().take(TOP_OVERLAP_COUNT) {
                for &(b, n) in &entries[index + 1..] {
                    *overlap_gains[a.min(b) as usize].entry(a.max(b) as usize).or_default() +=
                        compute_increase(m as usize, n as usize);
                }
            }
        }
        let weight = 2.0 / self.draws.len() as f64;
        let compute_cost = |((a, b), overlap_gain): ((usize, usize), f64)| {
            (compute_increase(self.sizes[a], self.sizes[b]) - weight * overlap_gain, a, b)
        };
        let pair_gains = overlap_gains
            .into_iter()
            .enumerate()
            .flat_map(|(a, gains)| gains.into_iter().map(move |(b, gain)| ((a, b), gain)));
        let mut merges: Vec<_> = pair_gains.map(compute_cost).filter(|m| m.0 < -MIN_GAIN).collect();
        merges.sort_by(|x, y| x.0.total_cmp(&y.0));
        let mut targets = vec![None; cluster_count(&self.labels)];
        for &(_, a, b) in &merges {
            if targets[a].is_none() && targets[b].is_none() {
                (targets[a], targets[b]) = (Some(a as i32), Some(a as i32));
            }
        }
        self.labels
            .iter_mut()
            .for_each(|label| *label = targets[*label as usize].unwrap_or(*label));
        !merges.is_empty()
    }
}

fn transfer_row(entries: &mut Vec<(u32, u32)>, from: u32, to: u32) {
    entries.retain_mut(|(cluster, n)| {
        *n -= u32::from(*cluster == from);
        *n > 0
    });
    match entries.iter_mut().find(|entry| entry.0 == to) {
        Some(entry) => entry.1 += 1,
        None => entries.push((to, 1)),
    }
}
