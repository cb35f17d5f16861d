//! Runs Markov chains, and records their traces and draws.

use super::{Model, Partition, split_merge};
use crate::error::{CancelToken, Result, require};
use crate::random::RandomStream;
use crate::simd::run_vectorized;
use rayon::prelude::*;

/// The maximum number of warm-up sweeps. The warm-up takes at most half of the burn-in.
const MAX_WARM_UP_SWEEPS: usize = 15;
/// The maximum number of greedy sweeps at the end of a chain.
pub(super) const MAX_GREEDY_SWEEPS: usize = 10;

#[derive(Debug, Clone, Copy)]
pub struct Schedule {
    pub seed: u64,
    pub chain_count: usize,
    pub sweep_count: usize,
    /// The number of retained draws: the last sweep, and every `thin`-th sweep before it.
    pub draw_count: usize,
    pub thin: usize,
    /// The rows are initially assigned at random to this many clusters.
    pub initial_cluster_count: usize,
    pub concentration: f64,
    /// The number of split-merge proposals in a sweep.
    pub proposal_count: usize,
    /// Whether a sweep reassigns the rows one by one.
    pub gibbs_scan: bool,
}

impl Schedule {
    /// Returns the number of sweeps before the first draw.
    pub(super) fn burn_in(&self) -> usize {
        self.sweep_count - 1 - (self.draw_count - 1) * self.thin
    }

    /// Validates the schedule, and allocates one buffer for the draws of all chains over
    /// `row_count` rows.
    pub fn allocate_draws(&self, row_count: usize) -> Result<Vec<i32>> {
        let counts = [
            row_count,
            self.chain_count,
            self.sweep_count,
            self.draw_count,
            self.thin,
            self.initial_cluster_count,
        ];
        require(
            !counts.contains(&0),
            "rows, chains, sweeps, draws, thin and start must each be at least 1",
        )?;
        require(
            self.draw_count <= self.sweep_count.div_ceil(self.thin),
            "there are too few sweeps: draws must not exceed sweeps / thin",
        )?;
        let is_positive = self.concentration > 0.0 && self.concentration.is_finite();
        require(is_positive, "the concentration must be above 0")?;
        let label_count = self.chain_count as f64 * self.draw_count as f64 * row_count as f64;
        require(label_count < 1e9, "the draws would contain over a billion labels; increase thin")?;
        Ok(vec![0; label_count as usize])
    }
}

#[derive(Debug, Default)]
pub struct Chain {
    /// One value per sweep, as in the next field.
    pub log_posteriors: Vec<f64>,
    pub cluster_counts: Vec<i32>,
    /// The log posterior of the most probable state visited, in the sweeps or in the final greedy
    /// sweeps.
    pub best_log_posterior: f64,
    pub best_labels: Vec<i32>,
    pub best_variants: Vec<i32>,
}

impl Chain {
    pub(super) fn new() -> Self {
        Self { best_log_posterior: f64::NEG_INFINITY, ..Self::default() }
    }
}

/// Runs the chains of `schedule`, each with a separate model and random stream. Returns the chains
/// and their draws.
pub fn run_chains<M: Model>(
    row_count: usize,
    create_model: impl Fn() -> M + Sync,
    schedule: &Schedule,
    cancel: &CancelToken,
) -> Result<(Vec<Chain>, Vec<i32>)> {
    let mut draws = schedule.allocate_draws(row_count)?;
    let chain_buffers =
        draws.par_chunks_mut(schedule.draw_count * row_count).with_max_len(1).enumerate();
    let chains = chain_buffers
        .map(|(chain_index, out)| run_chain(chain_index, create_model(), schedule, out, cancel));
    Ok((chains.collect::<Result<_>>()?, draws))
}

/// Runs one chain. `draws` is its part of the buffer from [`Schedule::allocate_draws`].
pub fn run_chain<M: Model>(
    chain_index: usize,
    model: M,
    schedule: &Schedule,
    draws: &mut [i32],
    cancel: &CancelToken,
) -> Result<Chain> {
    let row_count = draws.len() / schedule.draw_count;
    let mut sampler = Sampler::new(row_count, chain_index, model, schedule);
    let mut chain = Chain::new();
    // A given initial partition can be more probable than every state that the chain visits.
    sampler.record_state(&mut chain, sampler.log_posterior(), None, draws);
    let warm_up = (schedule.burn_in() / 2).min(MAX_WARM_UP_SWEEPS);
    for remaining_sweeps in (0..schedule.sweep_count).rev() {
        if schedule.sweep_count - 1 - remaining_sweeps == warm_up {
            sampler.model.finish_warm_up();
        }
        sampler.run_sweep(cancel)?;
        sampler.record_state(&mut chain, sampler.log_posterior(), Some(remaining_sweeps), draws);
    }
    // In any draw, some rows at cluster boundaries are randomly in their second-best cluster.
    if !M::COLLAPSED {
        chain.best_labels.clear();
    }
    for _ in 0..MAX_GREEDY_SWEEPS {
        let moved = sampler.run_greedy_sweep(cancel)?;
        sampler.record_state(&mut chain, sampler.log_posterior(), None, draws);
        if !moved {
            break;
        }
    }
    Ok(chain)
}

/// One chain's state, which is rebuilt after each sweep.
pub(super) struct Sampler<'a, M> {
    pub model: M,
    pub partition: Partition,
    pub rng: RandomStream,
    schedule: &'a Schedule,
    log_likelihood: f64,
}

impl<'a, M: Model> Sampler<'a, M> {
    pub fn new(row_count: usize, chain_index: usize, model: M, schedule: &'a Schedule) -> Self {
        let mut rng = RandomStream::new(schedule.seed, chain_index as u64);
        let mut slots: Vec<usize> =
            (0..row_count).map(|row| row % schedule.initial_cluster_count).collect();
        rng.shuffle(&mut slots);
        let partition = Partition::new(model.get_initial_slots(chain_index).unwrap_or(slots));
        let mut sampler = Self { model, partition, rng, schedule, log_likelihood: 0.0 };
        sampler.rebuild();
        sampler
    }

    pub fn rebuild(&mut self) {
        self.log_likelihood = self.partition.rebuild(&mut self.model, &mut self.rng);
    }

    pub fn run_sweep(&mut self, cancel: &CancelToken) -> Result<()> {
        let Schedule { concentration, proposal_count, gibbs_scan, .. } = *self.schedule;
        for _ in 0..proposal_count {
            cancel.check()?;
            if split_merge::propose_split_merge(
                &mut self.partition,
                &mut self.model,
                concentration,
                &mut self.rng,
            ) {
                self.rebuild();
            }
        }
        if gibbs_scan {
            self.reassign_rows(false, cancel)?;
        }
        self.model.draw_parameters(&mut self.partition, &mut self.rng);
        self.rebuild();
        Ok(())
    }

    /// Assigns each row to its most probable cluster. Returns whether any row moved.
    pub fn run_greedy_sweep(&mut self, cancel: &CancelToken) -> Result<bool> {
        let moved = self.reassign_rows(true, cancel)?;
        self.rebuild();
        Ok(moved)
    }

    fn reassign_rows(&mut self, greedy: bool, cancel: &CancelToken) -> Result<bool> {
        let concentration = self.schedule.concentration;
        run_vectorized(
            #[inline(always)]
            || {
                let mut moved = false;
                for row in 0..self.partition.slots().len() {
                    cancel.check()?;
                    moved |= self.partition.reassign_row(
                        row,
                        &mut self.model,
                        concentration,
                        greedy,
                        &mut self.rng,
                    );
                }
                Ok(moved)
            },
        )
    }

    pub fn log_prior(&self) -> f64 {
        self.partition.log_prior(self.schedule.concentration)
    }

    fn log_posterior(&self) -> f64 {
        self.log_likelihood + self.log_prior()
    }

    /// Records the state in `chain` if it is the best so far, and in `draws` if a draw is due.
    /// `remaining_sweeps` is `None` for a greedy sweep.
    pub fn record_state(
        &self,
        chain: &mut Chain,
        log_posterior: f64,
        remaining_sweeps: Option<usize>,
        draws: &mut [i32],
    ) {
        let (slots, thin) = (self.partition.slots(), self.schedule.thin);
        // The same partition, summed in another order, must not count as an improvement.
        if log_posterior - 1e-12 * log_posterior.abs() > chain.best_log_posterior
            || chain.best_labels.is_empty()
        {
            chain.best_log_posterior = log_posterior;
            chain.best_labels = slots.iter().map(|&slot| slot as i32).collect();
            chain.best_variants =
                (0..slots.len()).map(|row| self.model.variant(row) as i32).collect();
        }
        let Some(remaining_sweeps) = remaining_sweeps else { return };
        chain.log_posteriors.push(log_posterior);
        chain.cluster_counts.push(self.partition.cluster_count() as i32);
        if remaining_sweeps % thin == 0
            && let Some(draw) = draws.rchunks_mut(slots.len()).nth(remaining_sweeps / thin)
        {
            draw.iter_mut().zip(slots).for_each(|(label, &slot)| *label = slot as i32);
        }
    }
}
