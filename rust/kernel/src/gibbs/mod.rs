//! Markov chains over partitions, under the Chinese restaurant process prior.
//!
//! A [`Model`] supplies the likelihoods. The moves, the chains and their traces are common to all
//! models: a sweep is some split-merge proposals, a Gibbs reassignment of each row, and the model's
//! update of its other parameters.

mod chain;
pub mod crc;
pub mod imm;
mod marginal;
mod partition;
pub mod shared_covariance;
mod split_merge;
pub mod two_way;

pub use chain::{Chain, Schedule, run_chain, run_chains};
pub use marginal::MarginalModel;
pub use partition::Partition;

use crate::lanes::Lanes;
use crate::random::RandomStream;

/// The row that is being reassigned. The model's statistics still include it.
#[derive(Clone, Copy)]
pub struct CurrentRow<'a> {
    pub row: usize,
    pub slot: usize,
    /// The empty slots that represent a new cluster. They include `slot` if the row was a
    /// singleton.
    pub new_slots: &'a [usize],
}

/// The likelihood of a mixture. Clusters occupy the numbered slots of a [`Partition`], and all
/// likelihoods are logarithms.
///
/// [`Self::score_row`] and [`Self::assign_row`] are vectorised if they are `#[inline(always)]`.
pub trait Model {
    /// The number of empty slots that share the weight of a new cluster (Neal 2000, algorithm 8).
    const NEW_SLOT_COUNT: usize = 1;
    /// Whether the likelihood depends on the assignments alone, so that states can be ranked by it.
    const COLLAPSED: bool = true;
    /// The two parts of a proposed split, while rows are allocated to them.
    type SplitState;

    /// Returns the number of equally likely ways in which a row can be aligned to a cluster.
    fn variant_count(&self) -> usize {
        1
    }

    fn variant(&self, _row: usize) -> usize {
        0
    }

    /// Returns each row's slot at the start of a chain, or `None` for random slots.
    fn get_initial_slots(&self, _chain_index: usize) -> Option<Vec<usize>> {
        None
    }

    /// Notifies the model that the warm-up, in which it may restrict itself to simpler moves, is
    /// over.
    fn finish_warm_up(&mut self) {}

    /// Recomputes all statistics, and returns the log likelihood. Slot `k` was `previous_slots[k]`.
    fn rebuild(
        &mut self,
        partition: &Partition,
        previous_slots: &[usize],
        rng: &mut RandomStream,
    ) -> f64;

    /// Resizes the model to `block_count` vectors of slots. New slots are empty.
    fn resize_slots(&mut self, block_count: usize);

    /// Writes the log predictive density of `current` in each slot, given the other rows there, to
    /// `out`: all slots for one variant, then all for the next. Only occupied and new slots are
    /// read.
    fn score_row(&mut self, current: CurrentRow, out: &mut [Lanes], rng: &mut RandomStream);

    /// Notifies the model that `current` is assigned to `slot` and `variant`, which may be
    /// unchanged.
    fn assign_row(
        &mut self,
        current: CurrentRow,
        slot: usize,
        variant: usize,
        rng: &mut RandomStream,
    );

    /// Returns the log likelihood ratio of the clusters in `slots` to their merger into the first.
    fn compute_separation_gain(&mut self, slots: [usize; 2], partition: &Partition) -> f64;

    /// Returns two empty parts for the rows of `slots`. In a split, the second slot is empty.
    fn begin_split(
        &mut self,
        slots: [usize; 2],
        partition: &Partition,
        rng: &mut RandomStream,
    ) -> Self::SplitState;

    /// Returns the log odds of the second part for up to eight `rows`, ignoring the parts' sizes.
    /// Any rule gives a valid proposal.
    fn compute_split_log_odds(&mut self, split: &Self::SplitState, rows: &[usize]) -> Lanes;

    fn allocate_rows(&mut self, split: &mut Self::SplitState, rows: &[usize], in_second: &[bool]);

    /// Returns the log likelihood ratio of the completed `split` to the cluster in `slot`.
    fn compute_split_gain(&mut self, split: &Self::SplitState, slot: usize) -> f64;

    /// Draws the model's other parameters. Rows have moved since the last rebuild, and another
    /// follows.
    fn draw_parameters(&mut self, _partition: &mut Partition, _rng: &mut RandomStream) {}
}

/// Iterates cyclically over all blocks of slots but `first_block`. Scoring a row's current block
/// first and then these avoids an unpredictable branch.
#[inline(always)]
fn iter_other_blocks(first_block: usize, block_count: usize) -> impl Iterator<Item = usize> {
    (first_block + 1..first_block + block_count)
        .map(move |index| if index < block_count { index } else { index - block_count })
}

/// Writes one slot's two parameters for eight columns to `lane` of `columns`, whose lanes are
/// slots.
#[inline(always)]
fn set_lane(columns: &mut [[Lanes; 2]], lane: usize, [first, second]: [Lanes; 2]) {
    for (index, [a, b]) in columns.iter_mut().enumerate() {
        (a.0[lane], b.0[lane]) = (first.0[index], second.0[index]);
    }
}
