//! k-means on many subsets of the same rows, from their squared Euclidean distances alone.
//!
//! For a cluster of n rows, let S be a row's summed squared distance to them, and T the sum over
//! their pairs. The cluster's sum of squares is T / n, and the row's squared distance to its centre
//! is (S - T / n) / n. A move therefore costs one pass over the rows, at any number of columns.
//! Rows move one at a time (Hartigan 1975); every such optimum is a fixed point of Lloyd's too.

use crate::Rows;
use crate::error::{CancelToken, Result, require, require_k};
use crate::lanes::{Grid, LANES, Lanes, as_scalars, as_scalars_mut};
use crate::random::RandomStream;
use crate::simd::{run_vectorized, select_min};
use rayon::prelude::*;

/// Candidate rows drawn for each centre of greedy k-means++.
const TRIAL_COUNT: usize = 6;
/// A move must lower the cost by more than rounding error.
const MIN_RELATIVE_GAIN: f64 = 1e-10;

#[derive(Debug, Clone, Copy)]
pub struct Settings {
    pub restart_count: usize,
    pub max_iterations: usize,
    pub seed: u64,
}

/// Returns labels as subsets x `ks` x rows, with -1 for a row outside the subset.
///
/// A subset with fewer than k distinct rows gets one cluster for each distinct row.
pub fn fit_subsets(
    squared_distances: Rows,
    subsets: &[&[i32]],
    ks: &[usize],
    settings: Settings,
    cancel: &CancelToken,
) -> Result<Vec<i32>> {
    let row_count = squared_distances.row_count();
    let is_square =
        squared_distances.column_count() == row_count && !squared_distances.has_missing();
    require(is_square, "squared_distances must be a square matrix without missing values")?;
    require(
        settings.restart_count > 0 && !ks.is_empty(),
        "k-means needs at least one restart and one k",
    )?;
    let mut labels = vec![-1; subsets.len() * ks.len() * row_count];
    let tasks = labels.par_chunks_mut(ks.len() * row_count).zip(subsets).enumerate();
    tasks.try_for_each(|(subset_index, (labels, subset))| {
        let in_range = |&row: &i32| usize::try_from(row).is_ok_and(|row| row < row_count);
        require(subset.iter().all(in_range), "a subset contains an index that is out of range")?;
        ks.iter().try_for_each(|&k| require_k(k, subset.len()))?;
        let distances = select_distances(squared_distances, subset);
        for (labels, &k) in labels.chunks_mut(row_count).zip(ks) {
            let mut rng =
                RandomStream::new(settings.seed, ((subset_index as u64) << 32) | k as u64);
            let mut best = (f64::INFINITY, Vec::new());
            for _ in 0..settings.restart_count {
                cancel.check()?;
                let fit = run_vectorized(
                    #[inline(always)]
                    || {
                        let initial_labels = seed_labels(&distances, k, &mut rng);
                        refine_labels(&distances, initial_labels, settings.max_iterations)
                    },
                );
                best = if fit.0 < best.0 { fit } else { best };
            }
            subset.iter().zip(best.1).for_each(|(&row, c)| labels[row as usize] = c as i32);
        }
        Ok(())
    })?;
    Ok(labels)
}

/// Returns the submatrix of `subset`, with each row zero-padded to full vectors.
fn select_distances(distances: Rows, subset: &[i32]) -> Grid {
    let mut selected = Grid::new(subset.len(), subset.len().div_ceil(LANES), Lanes::ZERO);
    for (index, &row) in subset.iter().enumerate() {
        let source = distances.row(row as usize);
        for (value, &column) in as_scalars_mut(&mut selected[index]).iter_mut().zip(subset) {
            *value = source[column as usize];
        }
    }
    selected
}

/// Labels each row by its nearest centre of greedy k-means++.
#[inline(always)]
fn seed_labels(distances: &Grid, k: usize, rng: &mut RandomStream) -> Vec<usize> {
    let row_count = distances.row_count();
    let (mut labels, mut costs) =
        (vec![0; row_count], distances[rng.draw_index(row_count)].to_vec());
    let mut cumulative = vec![0.0; row_count];
    for cluster in 1..k {
        let mut total = 0.0;
        for (sum, cost) in cumulative.iter_mut().zip(as_scalars(&costs)) {
            total += cost;
            *sum = total;
        }
        if total <= 0.0 {
            break;
        }
        let mut best = (f64::INFINITY, 0);
        for _ in 0..TRIAL_COUNT {
            let target = rng.draw_uniform() * total;
            let row = cumulative.partition_point(|&sum| sum <= target && sum < total);
            let mut sums = Lanes::ZERO;
            for (cost, &distance) in costs.iter().zip(&distances[row]) {
                sums = sums + cost.zip(distance, select_min);
            }
            best = if sums.sum() < best.0 { (sums.sum(), row) } else { best };
        }
        let rows =
            labels.iter_mut().zip(as_scalars_mut(&mut costs)).zip(as_scalars(&distances[best.1]));
        for ((label, cost), &distance) in rows {
            *label = if distance < *cost { cluster } else { *label };
            *cost = select_min(distance, *cost);
        }
    }
    labels
}

/// A cluster's size n and pair sum T, with the terms that the scan over rows reads.
#[derive(Clone, Copy)]
struct Cluster {
    size: f64,
    pair_sum: f64,
    /// The cluster's sum of squares, T / n.
    cost: f64,
    /// The factor 1 / (n + 1) in the cost of joining the cluster.
    join_weight: f64,
}

impl Cluster {
    #[inline(always)]
    fn new(size: f64, pair_sum: f64) -> Self {
        Self { size, pair_sum, cost: pair_sum / size, join_weight: 1.0 / (size + 1.0) }
    }
}

/// Moves single rows while that lowers the sum of squares. Returns that sum and the labels.
#[inline(always)]
fn refine_labels(
    distances: &Grid,
    mut labels: Vec<usize>,
    max_iterations: usize,
) -> (f64, Vec<usize>) {
    let (row_count, k) = (labels.len(), labels.iter().max().map_or(1, |label| label + 1));
    let mut sums = Grid::new(k, distances.row_length(), Lanes::ZERO);
    let mut totals = vec![(0.0, 0.0); k];
    for (row, &label) in labels.iter().enumerate() {
        totals[label] = (totals[label].0 + 1.0, totals[label].1 + as_scalars(&sums[label])[row]);
        add_scaled(&mut sums[label], &distances[row], 1.0);
    }
    let mut clusters: Vec<_> = totals.iter().map(|&(size, sum)| Cluster::new(size, sum)).collect();
    let (stride, mut unmoved_count) = (distances.row_length() * LANES, 0);
    for row in (0..row_count).cycle().take(row_count.saturating_mul(max_iterations)) {
        if unmoved_count == row_count {
            break;
        }
        unmoved_count += 1;
        let (source, row_sums) = (labels[row], &as_scalars(sums.rows(0..k))[row..]);
        let current = clusters[source];
        let mut lowest_cost = f64::INFINITY;
        let get_join_cost =
            |c: usize| (row_sums[c * stride] - clusters[c].cost) * clusters[c].join_weight;
        for c in 0..k {
            let excluded = if c == source { f64::INFINITY } else { 0.0 };
            lowest_cost = select_min(get_join_cost(c) + excluded, lowest_cost);
        }
        let scaled_gain = (row_sums[source * stride] - current.cost) * (1.0 - MIN_RELATIVE_GAIN);
        if current.size < 2.0 || lowest_cost * (current.size - 1.0) >= scaled_gain {
            continue;
        }
        let Some(target) = (0..k).find(|&c| c != source && get_join_cost(c) == lowest_cost) else {
            continue;
        };
        for (c, sign) in [(source, -1.0), (target, 1.0)] {
            let pair_sum = clusters[c].pair_sum + sign * as_scalars(&sums[c])[row];
            clusters[c] = Cluster::new(clusters[c].size + sign, pair_sum);
            add_scaled(&mut sums[c], &distances[row], sign);
        }
        (labels[row], unmoved_count) = (target, 0);
    }
    (clusters.iter().filter(|c| c.size > 0.0).map(|c| c.cost).sum(), labels)
}

#[inline(always)]
fn add_scaled(sums: &mut [Lanes], values: &[Lanes], scale: f64) {
    for (sum, value) in as_scalars_mut(sums).iter_mut().zip(as_scalars(values)) {
        *sum += scale * value;
    }
}
