//! The growth stage. One cluster at a time is opened, at the unassigned row with the most
//! neighbours within the threshold. It adds the nearest row while that is within the threshold,
//! removes the farthest while that is not, and repeats both phases.

use super::quantized::QuantizedRows;
use super::unassigned::{CachedSource, PrefetchHint, QuantizedSource, UnassignedDistances};
use crate::distance::{Distances, for_each_later, require_defined};
use crate::error::{CancelToken, Result, require};
use crate::simd::{argmin, find_min, for_each_at_most, run_vectorized};
use std::sync::Mutex;

/// Rounding could add and remove a row indefinitely, so a cluster's moves are limited to this many
/// per row.
const MAX_MOVES_PER_ROW: usize = 100;

pub struct GrownClusters {
    /// Clusters are numbered from 0, in the order in which they were closed.
    pub labels: Vec<i32>,
    /// Whether no cluster reached the move limit.
    pub converged: bool,
}

/// Returns the clusters before the cleaning stage, or `None` as soon as there are more than
/// `max_clusters`.
pub fn grow_clusters(
    distances: &dyn Distances,
    threshold: f64,
    max_clusters: usize,
    cancel: &CancelToken,
) -> Result<Option<GrownClusters>> {
    require(threshold >= 0.0, "the distance threshold must not be negative")?;
    let row_count = distances.row_count();
    let quantized = distances
        .unit_rows()
        .filter(|unit_rows| !unit_rows.has_missing())
        .map(|unit_rows| QuantizedRows::new(unit_rows, threshold));
    let neighbours = count_neighbours(
        quantized.as_ref().map_or(distances, |quantized| quantized),
        threshold,
        cancel,
    )?;
    let mut growth = GrowthState {
        source: match quantized {
            Some(quantized) => Box::new(QuantizedSource::new(quantized)),
            None => Box::new(CachedSource::new(distances)),
        },
        threshold,
        rows: (0..row_count).collect(),
        seed_scores: neighbours.into_iter().map(|n| -f64::from(n)).collect(),
        sums: vec![0.0; row_count],
        members: Vec::new(),
        unassigned_count: row_count,
    };
    let (mut result, mut cluster_count) =
        (GrownClusters { labels: vec![-1; row_count], converged: true }, 0);
    while growth.open_cluster() {
        if cluster_count == max_clusters {
            return Ok(None);
        }
        result.converged &= growth.converge_cluster(cancel)?;
        growth.close_cluster(|row| result.labels[row] = cluster_count as i32);
        cluster_count += 1;
    }
    // No remaining row has a neighbour within the threshold.
    for label in result.labels.iter_mut().filter(|label| **label < 0) {
        *label = cluster_count as i32;
        cluster_count += 1;
    }
    Ok((cluster_count <= max_clusters).then_some(result))
}

/// Returns the number of other rows within `threshold` of each row.
fn count_neighbours(
    distances: &dyn Distances,
    threshold: f64,
    cancel: &CancelToken,
) -> Result<Vec<u32>> {
    let count = distances.row_count();
    // Each pair is visited once, from its earlier row. Each thread counts the later rows
    // separately.
    let thread_counts: Vec<_> =
        (0..rayon::current_num_threads()).map(|_| Mutex::new(vec![0; count])).collect();
    let mut states = vec![(0, Ok(())); count];
    for_each_later(
        distances,
        &mut states,
        cancel,
        |(neighbour_count, status), i, first_target, values| {
            let target_counts = &thread_counts[rayon::current_thread_index().unwrap_or(0)];
            let mut target_counts = target_counts.lock().expect("no task panics");
            run_vectorized(
                #[inline(always)]
                || {
                    let mut new_count = 0;
                    for (target_count, &d) in target_counts[first_target..].iter_mut().zip(values) {
                        *target_count += u32::from(d <= threshold);
                        new_count += u32::from(d <= threshold);
                    }
                    *neighbour_count += new_count;
                    if status.is_ok() {
                        *status = require_defined(i, first_target, values);
                    }
                },
            )
        },
    )?;
    let mut counts: Vec<u32> = states
        .into_iter()
        .map(|(neighbour_count, status)| status.map(|()| neighbour_count))
        .collect::<Result<_>>()?;
    for target_counts in thread_counts {
        let target_counts = target_counts.into_inner().expect("no task panics");
        counts.iter_mut().zip(target_counts).for_each(|(count, increment)| *count += increment);
    }
    Ok(counts)
}

/// The state of the growth stage. Rows are identified by their positions in `source`.
struct GrowthState<'a> {
    source: Box<dyn UnassignedDistances + 'a>,
    threshold: f64,
    /// The row index at each position. The next two fields are indexed by position too.
    rows: Vec<usize>,
    /// Minus the number of unassigned rows within the threshold; infinite for a row in a closed
    /// cluster.
    seed_scores: Vec<f64>,
    /// An unassigned row's summed distance to the open cluster, to within the source's error bound;
    /// infinite for other rows.
    sums: Vec<f64>,
    /// The positions in the open cluster, each with its summed distance.
    members: Vec<(usize, f64)>,
    /// The number of rows in no closed cluster.
    unassigned_count: usize,
}

impl GrowthState<'_> {
    /// Seeds a cluster. Returns false if no unassigned row has a neighbour within the threshold.
    fn open_cluster(&mut self) -> bool {
        let seed = argmin(&self.seed_scores);
        let has_neighbours = self.seed_scores[seed] < 0.0;
        if has_neighbours {
            self.members.push((seed, std::mem::replace(&mut self.sums[seed], f64::INFINITY)));
            self.update_sums(seed, 1.0);
        }
        has_neighbours
    }

    /// Adds and removes rows, and returns whether the cluster converged within the move limit.
    fn converge_cluster(&mut self, cancel: &CancelToken) -> Result<bool> {
        let (mut is_adding, mut other_phase_converged) = (true, false);
        for _ in 0..MAX_MOVES_PER_ROW * self.rows.len() {
            cancel.check()?;
            let moved = if is_adding { self.try_add() } else { self.try_remove() };
            if !moved && other_phase_converged {
                return Ok(true);
            }
            (is_adding, other_phase_converged) = (is_adding == moved, !moved);
        }
        Ok(false)
    }

    /// Returns the maximum summed distance at which a row belongs to the open cluster.
    fn max_sum(&self) -> f64 {
        self.threshold * self.members.len() as f64
    }

    fn try_add(&mut self) -> bool {
        let (error_bound, mut best) = (self.source.error_bound(), (f64::INFINITY, 0));
        let min_approximate_sum = run_vectorized(
            #[inline(always)]
            || find_min(&self.sums, f64::INFINITY),
        );
        for_each_at_most(
            &self.sums,
            (min_approximate_sum + error_bound).min(self.max_sum()) + error_bound,
            |position| {
                let exact_sum = self.source.compute_exact_sum(position, self.sums[position]);
                best = if exact_sum < best.0 { (exact_sum, position) } else { best };
            },
        );
        let (belongs, position) = (best.0 <= self.max_sum(), best.1);
        if belongs {
            self.members
                .push((position, std::mem::replace(&mut self.sums[position], f64::INFINITY)));
            self.update_sums(position, 1.0);
        }
        belongs
    }

    fn try_remove(&mut self) -> bool {
        let (error_bound, limit) = (self.source.error_bound(), self.max_sum());
        let max_sum = self.members.iter().fold(0.0, |max_sum, member| member.1.max(max_sum));
        let min_sum = (max_sum - error_bound).max(limit) - error_bound;
        let candidates = self.members.iter().enumerate().filter(|(_, member)| member.1 >= min_sum);
        let candidates = candidates.map(|(index, &(position, sum))| {
            (self.source.compute_exact_sum(position, sum), position, index)
        });
        match candidates.max_by(|a, b| a.0.total_cmp(&b.0).then(b.1.cmp(&a.1))) {
            Some((sum, position, index)) if sum > limit && self.members.len() > 1 => {
                self.sums[position] = self.members.swap_remove(index).1;
                self.update_sums(position, -1.0);
                true
            }
            _ => false,
        }
    }

    /// Updates the sums after the row at `position` joins the cluster (`sign` 1) or leaves it (-1).
    fn update_sums(&mut self, position: usize, sign: f64) {
        let hint = match self.members.len() {
            1 => PrefetchHint { scores: &self.seed_scores, limit: -1.0 },
            _ => PrefetchHint { scores: &self.sums, limit: self.max_sum() },
        };
        let (row_distances, threshold) =
            (self.source.record_move(position, sign, hint), self.threshold);
        run_vectorized(
            #[inline(always)]
            || {
                for ((sum, seed_scores), &d) in
                    self.sums.iter_mut().zip(&mut self.seed_scores).zip(row_distances)
                {
                    *sum += sign * d;
                    *seed_scores += if d <= threshold { sign } else { 0.0 };
                }
            },
        );
        self.members.iter_mut().for_each(|(member, sum)| *sum += sign * row_distances[*member]);
    }

    /// Closes the open cluster, and calls `assign_label` with each of its rows.
    fn close_cluster(&mut self, mut assign_label: impl FnMut(usize)) {
        self.unassigned_count -= self.members.len();
        for (position, _) in self.members.drain(..) {
            self.seed_scores[position] = f64::INFINITY;
            assign_label(self.rows[position]);
        }
        if self.source.close_cluster(self.unassigned_count, &self.seed_scores) {
            let unassigned =
                self.rows.iter().zip(&self.seed_scores).filter(|pair| pair.1.is_finite());
            (self.rows, self.seed_scores) =
                unassigned.map(|(&row, &seed_scores)| (row, seed_scores)).unzip();
        }
        self.sums.clear();
        self.sums.extend(self.seed_scores.iter().map(|&s| if s < f64::INFINITY { 0.0 } else { s }));
    }
}
