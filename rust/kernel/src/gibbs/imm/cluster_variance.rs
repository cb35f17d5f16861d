//! A chain's within-cluster variances s, and their draws given the partition.

use super::Data;
use super::density::{CHUNK_LENGTH, CollapsedCluster, Density, clamp_variance};
use super::replicate_variance::ReplicateVariances;
use crate::gibbs::Partition;
use crate::lanes::{Grid, Lanes, as_scalars, as_scalars_mut};
use crate::random::RandomStream;
use crate::simd::run_vectorized;

pub struct ClusterVariances {
    /// s, indexed by slot. The vector never shrinks, so a rebuild can read the previous slots.
    pub within: Vec<Lanes>,
    /// The hyperparameter bs.
    pub scale: f64,
    /// The last draw of mu, indexed by slot.
    pub centres: Grid,
    /// Buffered draws of IG(2, 1).
    unused_draws: Vec<f64>,
}

impl ClusterVariances {
    pub fn new(data: &Data) -> Self {
        let centres = Grid::new(0, data.means.row_length(), Lanes::ZERO);
        Self { within: Vec::new(), scale: 1.0, centres, unused_draws: Vec::new() }
    }

    pub fn resize_slots(&mut self, block_count: usize) {
        self.within.resize(block_count.max(self.within.len()), Lanes::ONE * 0.5);
    }

    /// Draws s from its prior for `slot`, which is empty.
    #[inline(always)]
    pub fn draw_from_prior(&mut self, slot: usize, rng: &mut RandomStream) {
        if self.unused_draws.is_empty() {
            run_vectorized(
                #[inline(always)]
                || {
                    let mut gammas = [Lanes::ZERO; 32];
                    rng.add_gammas(&mut gammas, &[Lanes::ONE * 2.0; 32], 2);
                    self.unused_draws.extend(as_scalars(&gammas).iter().map(|gamma| 1.0 / gamma));
                },
            );
        }
        let draw = self.unused_draws.pop().expect("it was refilled");
        as_scalars_mut(&mut self.within)[slot] = clamp_variance(self.scale * draw);
    }

    /// Draws mu, s and bs.
    pub fn draw_parameters(
        &mut self,
        data: &Data,
        noise: &ReplicateVariances,
        partition: &mut Partition,
        clusters: &[CollapsedCluster],
        rng: &mut RandomStream,
    ) {
        let occupied = partition.update_members();
        self.centres.resize(clusters.len(), Lanes::ZERO);
        run_vectorized(
            #[inline(always)]
            || {
                let centres = self.centres.rows_mut(0..clusters.len());
                let mut unused = centres.to_vec();
                rng.fill_normals(centres, &mut unused);
                for (slot, cluster) in clusters.iter().enumerate() {
                    for (mu, posterior) in
                        self.centres[slot].iter_mut().zip(&cluster.mean_posteriors)
                    {
                        let [mean, variance] = posterior.mean_and_variance();
                        *mu = mean + variance.map(f64::sqrt) * *mu;
                    }
                }
                // Where the floor explains the variance, s and bs are strongly coupled, and can
                // only move jointly.
                let is_joint = rng.draw_uniform() < 0.5;
                for slots in occupied.chunks(if is_joint { occupied.len() } else { 1 }) {
                    self.draw_within(data, noise, partition, slots, is_joint, rng);
                }
            },
        );
        let precision_sum: f64 =
            occupied.iter().map(|&slot| 1.0 / as_scalars(&self.within)[slot]).sum();
        self.scale = clamp_variance(
            rng.draw_gamma(1.0 + 2.0 * occupied.len() as f64) / (1.0 + precision_sum),
        );
    }

    /// Takes two random-walk Metropolis steps on a common factor of the s of `slots` and, if
    /// `is_joint`, of bs. One step size suits the likelihood and one the prior. The four factors
    /// that the steps can produce are evaluated in one pass.
    #[inline(always)]
    fn draw_within(
        &mut self,
        data: &Data,
        noise: &ReplicateVariances,
        partition: &Partition,
        slots: &[usize],
        is_joint: bool,
        rng: &mut RandomStream,
    ) {
        let row_count: usize = slots.iter().map(|&slot| partition.members(slot).len()).sum();
        let (short_step, long_step) =
            (2.4 * (2.0 / (row_count * data.column_count) as f64).sqrt(), 1.5);
        let (short_step, long_step) =
            (short_step * rng.draw_normal(), long_step * rng.draw_normal());
        let log_factors = [0.0, short_step, long_step, short_step + long_step];
        let factors = log_factors.map(f64::exp);
        let (scale, s) = (self.scale, as_scalars(&self.within)[slots[0]]);
        let mut log_targets: [f64; 4] = std::array::from_fn(|index| {
            if is_joint {
                log_factors[index] - scale * factors[index]
            } else {
                -2.0 * log_factors[index] - scale / (s * factors[index])
            }
        });
        let ([mut a, mut b, mut c, mut d], mut pending_count) = ([Density::EMPTY; 4], 0);
        for &slot in slots {
            let s = as_scalars(&self.within)[slot];
            let variances = factors.map(|factor| data.variance_floor + clamp_variance(s * factor));
            for &row in partition.members(slot) {
                let observations = data.means[row].iter().zip(noise.row(row));
                for ((&y, &noise), &mu) in observations.zip(&self.centres[slot]) {
                    // Unrolled by hand, or the compiler would vectorise across the four.
                    a.add_observed(y - mu, noise + variances[0]);
                    b.add_observed(y - mu, noise + variances[1]);
                    c.add_observed(y - mu, noise + variances[2]);
                    d.add_observed(y - mu, noise + variances[3]);
                    pending_count += 1;
                    if pending_count == CHUNK_LENGTH {
                        (a, b, c, d) = (a.flush(), b.flush(), c.flush(), d.flush());
                        pending_count = 0;
                    }
                }
            }
        }
        for (log_target, density) in log_targets.iter_mut().zip([a, b, c, d]) {
            *log_target += density.flush().ln().sum();
        }
        let mut index = 0;
        for step in [1, 2] {
            if (1.0 - rng.draw_uniform()).ln() < log_targets[index + step] - log_targets[index] {
                index += step;
            }
        }
        let within = as_scalars_mut(&mut self.within);
        slots.iter().for_each(|&slot| within[slot] = clamp_variance(within[slot] * factors[index]));
        if is_joint {
            self.scale = clamp_variance(scale * factors[index]);
        }
    }
}
