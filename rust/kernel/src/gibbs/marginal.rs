//! Any model with independent clusters, defined only by a cluster's marginal likelihood.

use super::{CurrentRow, Model, Partition};
use crate::lanes::{LANES, Lanes, as_scalars_mut};
use crate::random::RandomStream;

pub struct MarginalModel<F> {
    /// Returns the log marginal likelihood of some rows as one cluster. It is never called with no
    /// rows.
    log_marginal: F,
    clusters: Vec<Cluster>,
}

#[derive(Clone, Default)]
pub struct Cluster {
    rows: Vec<usize>,
    log_marginal: f64,
}

impl<F: FnMut(&[usize]) -> f64> MarginalModel<F> {
    pub fn new(log_marginal: F) -> Self {
        Self { log_marginal, clusters: Vec::new() }
    }

    fn create_cluster(&mut self, rows: Vec<usize>) -> Cluster {
        Cluster {
            log_marginal: if rows.is_empty() { 0.0 } else { (self.log_marginal)(&rows) },
            rows,
        }
    }

    fn remove_row(&mut self, current: CurrentRow) -> Cluster {
        let rows = self.clusters[current.slot].rows.iter().filter(|&&row| row != current.row);
        self.create_cluster(rows.copied().collect())
    }
}

fn log_predictive(
    log_marginal: &mut impl FnMut(&[usize]) -> f64,
    cluster: &Cluster,
    row: usize,
) -> f64 {
    log_marginal(&[&cluster.rows[..], &[row]].concat()) - cluster.log_marginal
}

impl<F: FnMut(&[usize]) -> f64> Model for MarginalModel<F> {
    type SplitState = [Cluster; 2];

    fn rebuild(&mut self, partition: &Partition, _: &[usize], _: &mut RandomStream) -> f64 {
        for slot in 0..self.clusters.len() {
            self.clusters[slot] = self.create_cluster(partition.members(slot).to_vec());
        }
        self.clusters.iter().map(|cluster| cluster.log_marginal).sum()
    }

    fn resize_slots(&mut self, block_count: usize) {
        self.clusters.resize(block_count * LANES, Cluster::default());
    }

    fn score_row(&mut self, current: CurrentRow, out: &mut [Lanes], _: &mut RandomStream) {
        self.clusters[current.slot] = self.remove_row(current);
        for (slot, (cluster, score)) in self.clusters.iter().zip(as_scalars_mut(out)).enumerate() {
            if !cluster.rows.is_empty() || current.new_slots.contains(&slot) {
                *score = log_predictive(&mut self.log_marginal, cluster, current.row);
            }
        }
    }

    fn assign_row(&mut self, current: CurrentRow, slot: usize, _: usize, _: &mut RandomStream) {
        self.clusters[slot] =
            self.create_cluster([&self.clusters[slot].rows[..], &[current.row]].concat());
    }

    fn compute_separation_gain(&mut self, slots: [usize; 2], _: &Partition) -> f64 {
        let [a, b] = slots.map(|slot| &self.clusters[slot]);
        a.log_marginal + b.log_marginal - (self.log_marginal)(&[&a.rows[..], &b.rows].concat())
    }

    fn begin_split(
        &mut self,
        _: [usize; 2],
        _: &Partition,
        _: &mut RandomStream,
    ) -> Self::SplitState {
        Default::default()
    }

    fn compute_split_log_odds(&mut self, [a, b]: &Self::SplitState, rows: &[usize]) -> Lanes {
        let mut compute_log_odds = |row| {
            log_predictive(&mut self.log_marginal, b, row)
                - log_predictive(&mut self.log_marginal, a, row)
        };
        Lanes::from_fn(|index| rows.get(index).map_or(0.0, |&row| compute_log_odds(row)))
    }

    fn allocate_rows(&mut self, parts: &mut Self::SplitState, rows: &[usize], in_second: &[bool]) {
        rows.iter()
            .zip(in_second)
            .for_each(|(&row, &is_second)| parts[usize::from(is_second)].rows.push(row));
        parts.iter_mut().for_each(|part| part.log_marginal = (self.log_marginal)(&part.rows));
    }

    fn compute_split_gain(&mut self, [a, b]: &Self::SplitState, slot: usize) -> f64 {
        a.log_marginal + b.log_marginal - self.clusters[slot].log_marginal
    }
}
