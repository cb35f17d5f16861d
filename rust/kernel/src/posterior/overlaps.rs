//! The overlaps between the clusters of one partition and those of others.

use super::{Draws, cluster_count};
use crate::error::{CancelToken, Result, require};
use rayon::prelude::*;

/// The rows of each cluster.
pub(super) struct Members(pub Vec<Vec<u32>>);

impl Members {
    /// Groups the rows by `labels`. Rows with a negative label are excluded.
    pub fn from_labels(labels: &[i32]) -> Self {
        let mut members =
            vec![Vec::new(); labels.iter().max().map_or(0, |&k| (k + 1).max(0)) as usize];
        for (row, &label) in labels.iter().enumerate().filter(|pair| *pair.1 >= 0) {
            members[label as usize].push(row as u32);
        }
        Self(members)
    }

    /// Calls `visit` for each non-zero entry of the contingency table, with the cluster, the label
    /// in `other` and the count.
    pub fn for_each_overlap(&self, other: &[i32], mut visit: impl FnMut(usize, usize, u32)) {
        let (mut counts, mut overlapping) =
            (vec![0; cluster_count(other)], vec![0; other.len() + 1]);
        for (cluster, rows) in self.0.iter().enumerate() {
            let mut overlap_count = 0;
            for &row in rows {
                let label = other[row as usize] as usize;
                overlapping[overlap_count] = label as u32;
                overlap_count += usize::from(counts[label] == 0);
                counts[label] += 1;
            }
            for &label in &overlapping[..overlap_count] {
                visit(cluster, label as usize, std::mem::take(&mut counts[label as usize]));
            }
        }
    }

    /// Returns, for each cluster of `draw`, the clusters that it overlaps and the number of shared
    /// rows.
    pub fn count_overlaps(&self, draw: &[i32]) -> Overlaps {
        let mut overlaps = vec![Vec::new(); cluster_count(draw)];
        self.for_each_overlap(draw, |cluster, label, n| overlaps[label].push((cluster as u32, n)));
        overlaps
    }
}

pub(super) type Overlaps = Vec<Vec<(u32, u32)>>;

/// Counts the pairs of rows that are co-clustered in both labellings. A row with a negative label
/// in `first` is a singleton.
pub fn count_coclustered_pairs(first: &[i32], second: &[i32]) -> Result<u64> {
    require(first.len() == second.len(), "the labelings differ in length")?;
    let are_in_range = first.iter().chain(second).all(|&label| label < 1 << 26);
    require(are_in_range, "labels must count from 0")?;
    require(second.iter().all(|&label| label >= 0), "the second labeling has a negative label")?;
    let mut pair_count = 0;
    Members::from_labels(first)
        .for_each_overlap(second, |_, _, n| pair_count += u64::from(n) * u64::from(n - 1) / 2);
    Ok(pair_count)
}

impl Draws<'_> {
    /// Returns rows x clusters: the mean probability that the row co-clusters with a member of the
    /// cluster, which may be itself.
    pub fn compute_affinities(&self, labels: &[i32], cancel: &CancelToken) -> Result<Vec<f64>> {
        const TASK_ROWS: usize = 128;
        self.require_labels(labels)?;
        let members = Members::from_labels(labels);
        let draw_overlaps: Vec<Overlaps> =
            self.draws.par_iter().map(|draw| members.count_overlaps(draw)).collect();
        let k = members.0.len();
        let mut out = vec![0.0; self.row_count * k];
        out.par_chunks_mut(TASK_ROWS * k).enumerate().try_for_each(|(task, out)| {
            for (draw, overlaps) in self.draws.iter().zip(&draw_overlaps) {
                for (sums, &label) in out.chunks_mut(k).zip(&draw[task * TASK_ROWS..]) {
                    for &(cluster, n) in &overlaps[label as usize] {
                        sums[cluster as usize] += f64::from(n);
                    }
                }
            }
            for (sum, rows) in out.iter_mut().zip(members.0.iter().cycle()) {
                *sum /= (rows.len().max(1) * self.draws.len()) as f64;
            }
            cancel.check()
        })?;
        Ok(out)
    }
}
