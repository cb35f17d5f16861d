//! The moves of one chain, with x and mu integrated out.

use super::Data;
use super::cluster_variance::ClusterVariances;
use super::density::{CHUNK_LENGTH, CollapsedCluster, Density, MIN_VARIANCE, MeanPosterior};
use super::replicate_variance::ReplicateVariances;
use crate::gibbs::{CurrentRow, Model, Partition, iter_other_blocks, set_lane};
use crate::lanes::{Grid, LANES, Lanes, Product, as_scalars, as_scalars_mut};
use crate::random::RandomStream;
use crate::simd::run_vectorized;
use std::borrow::Cow;
use std::f64::consts::TAU;

pub struct Sampler<'a> {
    pub(super) data: Cow<'a, Data>,
    pub(super) cluster_variances: ClusterVariances,
    pub(super) noise: ReplicateVariances,
    /// Indexed by slot. Between two rebuilds, only the posteriors of mu are updated as rows move.
    clusters: Vec<CollapsedCluster>,
    log_marginals: Vec<f64>,
    /// Indexed by block of eight slots and column: the mean and the variance of mu.
    predictives: Grid<[Lanes; 2]>,
}

impl<'a> Sampler<'a> {
    pub fn new(data: Cow<'a, Data>) -> Self {
        Self {
            cluster_variances: ClusterVariances::new(&data),
            noise: ReplicateVariances::new(&data),
            clusters: Vec::new(),
            log_marginals: Vec::new(),
            predictives: Grid::new(
                0,
                data.column_count.next_multiple_of(2),
                [Lanes::ZERO, Lanes::ONE],
            ),
            data,
        }
    }

    fn create_cluster(&self, slot: usize) -> CollapsedCluster {
        CollapsedCluster::new(
            self.data.means.row_length(),
            self.data.variance_floor + as_scalars(&self.cluster_variances.within)[slot],
        )
    }

    #[inline(always)]
    fn add_rows(&self, cluster: &mut CollapsedCluster, rows: &[usize]) {
        for &row in rows {
            cluster.add_row(&self.data.means[row], self.noise.row(row));
        }
    }

    /// Adds `row` to the posteriors of `slot` or, at a `sign` of -1, removes it.
    #[inline(always)]
    fn update_posteriors(&mut self, slot: usize, row: usize, sign: f64) {
        let within_variance =
            self.data.variance_floor + as_scalars(&self.cluster_variances.within)[slot];
        let observations = self.data.means[row].iter().zip(self.noise.row(row));
        for (posterior, (&y, &noise)) in
            self.clusters[slot].mean_posteriors.iter_mut().zip(observations)
        {
            *posterior = posterior.with_observation(y, sign / (noise + within_variance));
        }
    }

    #[inline(always)]
    fn refresh_predictive(&mut self, slot: usize) {
        let columns = self.predictives[slot / LANES].chunks_mut(LANES);
        for (posterior, columns) in self.clusters[slot].mean_posteriors.iter().zip(columns) {
            set_lane(columns, slot % LANES, posterior.mean_and_variance());
        }
    }

    /// Scores `row` in eight slots. If one of these already includes it, `current_lane` is its
    /// lane. With m and v the mean and variance of mu there, the density without the row is that of
    /// y - m under the variance u - v, times (u - v) / u.
    #[inline(always)]
    fn score_block(&self, block_index: usize, row: usize, current_lane: Option<usize>) -> Lanes {
        let (means, noise) = (as_scalars(&self.data.means[row]), as_scalars(self.noise.row(row)));
        let within_variances =
            self.cluster_variances.within[block_index] + self.data.variance_floor;
        let signs = current_lane.map_or(Lanes::ONE, |lane| Lanes::ONE.with_lane(lane, -1.0));
        let (mut density, mut current_variances) = (Density::EMPTY, Product::ONE);
        // Columns are processed in pairs, which halves the dependency chain of products.
        let (mut pending_columns, mut factors) = (0, Lanes::ONE);
        let observations = means.as_chunks::<2>().0.iter().zip(noise.as_chunks::<2>().0);
        for ((y, noise), mu) in observations.zip(self.predictives[block_index].as_chunks::<2>().0) {
            let mut pair = [[Lanes::ZERO, Lanes::ONE, Lanes::ONE]; 2];
            for (terms, ((&y, &noise), &[mean, variance])) in
                pair.iter_mut().zip(y.iter().zip(noise).zip(mu))
            {
                if !y.is_nan() {
                    let u = within_variances + noise;
                    let variance = match current_lane {
                        Some(_) => (u + signs * variance).clamp_min(MIN_VARIANCE * MIN_VARIANCE),
                        None => u + variance,
                    };
                    *terms = [(y - mean).squared(), variance, u];
                }
            }
            let [a, b] = pair;
            density.add_term(a[0] * b[1] + b[0] * a[1], a[1] * b[1]);
            (pending_columns, factors) = (pending_columns + 2, factors * (a[2] * b[2]));
            if pending_columns == CHUNK_LENGTH {
                current_variances.multiply(factors);
                (density, pending_columns, factors) = (density.flush(), 0, Lanes::ONE);
            }
        }
        current_variances.multiply(factors);
        let density = density.flush();
        if current_lane.is_none() {
            return density.ln();
        }
        let (quadratic_form, log_variances) = density.sums();
        -0.5 * (quadratic_form + signs * log_variances + (1.0 - signs) * current_variances.ln())
    }

    /// Returns the log density of `row` in one part of a split, as terms by lane.
    #[inline(always)]
    fn score_part(&self, row: usize, (cluster, mu): &SplitPart) -> Lanes {
        let mut density = Density::EMPTY;
        let observations = self.data.means[row].iter().zip(self.noise.row(row)).zip(mu);
        for (index, ((&y, &noise), &[mean, variance])) in observations.enumerate() {
            density.add_observed(y - mean, variance + (noise + cluster.within_variance));
            if index % CHUNK_LENGTH == CHUNK_LENGTH - 1 {
                density = density.flush();
            }
        }
        density.flush().ln()
    }
}

/// A cluster, with the mean and variance of its mu.
type SplitPart = (CollapsedCluster, Vec<[Lanes; 2]>);
type SplitParts = [SplitPart; 2];

impl Model for Sampler<'_> {
    const NEW_SLOT_COUNT: usize = 3;
    const COLLAPSED: bool = false;
    type SplitState = SplitParts;

    fn rebuild(
        &mut self,
        partition: &Partition,
        previous_slots: &[usize],
        _: &mut RandomStream,
    ) -> f64 {
        let within = as_scalars_mut(&mut self.cluster_variances.within);
        for (slot, &previous_slot) in previous_slots.iter().enumerate() {
            within[slot] = within[previous_slot];
        }
        run_vectorized(
            #[inline(always)]
            || {
                for slot in 0..self.clusters.len() {
                    let mut cluster = self.create_cluster(slot);
                    self.add_rows(&mut cluster, partition.members(slot));
                    (self.log_marginals[slot], self.clusters[slot]) =
                        (cluster.log_marginal(), cluster);
                    self.refresh_predictive(slot);
                }
            },
        );
        self.log_marginals.iter().sum::<f64>() - 0.5 * self.data.observed_count * TAU.ln()
    }

    fn resize_slots(&mut self, block_count: usize) {
        self.cluster_variances.resize_slots(block_count);
        self.clusters.resize(block_count * LANES, self.create_cluster(0));
        self.log_marginals.resize(block_count * LANES, 0.0);
        self.predictives.resize(block_count, [Lanes::ZERO, Lanes::ONE]);
    }

    #[inline(always)]
    fn score_row(
        &mut self,
        CurrentRow { row, slot, new_slots }: CurrentRow,
        out: &mut [Lanes],
        rng: &mut RandomStream,
    ) {
        for &candidate in new_slots.iter().filter(|&&candidate| candidate != slot) {
            self.cluster_variances.draw_from_prior(candidate, rng);
        }
        out[slot / LANES] = self.score_block(slot / LANES, row, Some(slot % LANES));
        for block_index in iter_other_blocks(slot / LANES, out.len()) {
            out[block_index] = self.score_block(block_index, row, None);
        }
    }

    #[inline(always)]
    fn assign_row(&mut self, current: CurrentRow, slot: usize, _: usize, _: &mut RandomStream) {
        if slot == current.slot {
            return;
        }
        if current.new_slots.contains(&current.slot) {
            self.clusters[current.slot].mean_posteriors.fill(MeanPosterior::PRIOR);
        } else {
            self.update_posteriors(current.slot, current.row, -1.0);
        }
        self.update_posteriors(slot, current.row, 1.0);
        self.refresh_predictive(current.slot);
        self.refresh_predictive(slot);
    }

    fn compute_separation_gain(&mut self, [a, b]: [usize; 2], partition: &Partition) -> f64 {
        let mut merged = self.clusters[a].clone();
        run_vectorized(
            #[inline(always)]
            || {
                self.add_rows(&mut merged, partition.members(b));
                self.log_marginals[a] + self.log_marginals[b] - merged.log_marginal()
            },
        )
    }

    /// A new cluster's s is drawn from its prior, which therefore cancels from the acceptance
    /// ratio.
    fn begin_split(
        &mut self,
        slots: [usize; 2],
        partition: &Partition,
        rng: &mut RandomStream,
    ) -> SplitParts {
        if partition.members(slots[1]).is_empty() {
            self.cluster_variances.draw_from_prior(slots[1], rng);
        }
        slots.map(|slot| {
            (self.create_cluster(slot), vec![[Lanes::ZERO; 2]; self.data.means.row_length()])
        })
    }

    fn compute_split_log_odds(&mut self, [a, b]: &SplitParts, rows: &[usize]) -> Lanes {
        run_vectorized(
            #[inline(always)]
            || {
                let mut log_odds = Lanes::ZERO;
                for (row_log_odds, &row) in log_odds.0.iter_mut().zip(rows) {
                    *row_log_odds = (self.score_part(row, b) - self.score_part(row, a)).sum();
                }
                log_odds
            },
        )
    }

    fn allocate_rows(&mut self, parts: &mut SplitParts, rows: &[usize], in_second: &[bool]) {
        run_vectorized(
            #[inline(always)]
            || {
                for (&row, &is_second) in rows.iter().zip(in_second) {
                    self.add_rows(&mut parts[usize::from(is_second)].0, &[row]);
                }
                for (cluster, mu) in parts {
                    for (mu, posterior) in mu.iter_mut().zip(&cluster.mean_posteriors) {
                        *mu = posterior.mean_and_variance();
                    }
                }
            },
        );
    }

    fn compute_split_gain(&mut self, [a, b]: &SplitParts, slot: usize) -> f64 {
        a.0.log_marginal() + b.0.log_marginal() - self.log_marginals[slot]
    }

    /// The order matters, since each drawn parameter was integrated out of the steps before it.
    fn draw_parameters(&mut self, partition: &mut Partition, rng: &mut RandomStream) {
        let (data, cluster_variances) = (&*self.data, &mut self.cluster_variances);
        cluster_variances.draw_parameters(data, &self.noise, partition, &self.clusters, rng);
        let get_cluster = |row: usize| {
            let slot = partition.slots()[row];
            (
                &cluster_variances.centres[slot],
                data.variance_floor + as_scalars(&cluster_variances.within)[slot],
            )
        };
        self.noise.draw_parameters(data, get_cluster, rng);
    }
}
