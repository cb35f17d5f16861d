//! A partition, and the Gibbs step that reassigns one row.

use super::{CurrentRow, Model};
use crate::lanes::{LANES, Lanes, as_scalars, as_scalars_mut};
use crate::random::{RandomStream, find_weighted_index};

/// The slot of each row. A slot keeps its index, also while empty, until the next rebuild.
pub struct Partition {
    slots: Vec<usize>,
    sizes: Vec<Lanes>,
    empty_slots: Vec<usize>,
    /// The rows, grouped by slot; `member_offsets` has the start of each group.
    members: Vec<usize>,
    member_offsets: Vec<usize>,
    scores: Vec<Lanes>,
}

impl Partition {
    /// Creates a partition from each row's slot. [`Self::rebuild`] must be called before use.
    pub fn new(slots: Vec<usize>) -> Self {
        let (members, member_offsets) = (vec![0; slots.len()], Vec::new());
        Self {
            slots,
            sizes: Vec::new(),
            empty_slots: Vec::new(),
            members,
            member_offsets,
            scores: Vec::new(),
        }
    }

    pub fn slots(&self) -> &[usize] {
        &self.slots
    }

    /// Returns the number of clusters at the last rebuild, which moved them to the first slots.
    pub fn cluster_count(&self) -> usize {
        self.member_offsets.len() - 1
    }

    /// Returns the rows of `slot` at the last rebuild or [`Self::update_members`].
    pub fn members(&self, slot: usize) -> &[usize] {
        self.member_offsets.get(slot..slot + 2).map_or(&[], |ends| &self.members[ends[0]..ends[1]])
    }

    /// Recomputes [`Self::members`], and returns the occupied slots.
    pub fn update_members(&mut self) -> Vec<usize> {
        self.member_offsets.clear();
        self.member_offsets.resize(self.slots.iter().max().map_or(0, |last| last + 2), 0);
        self.slots.iter().for_each(|&slot| self.member_offsets[slot] += 1);
        let occupied =
            (0..self.member_offsets.len()).filter(|&slot| self.member_offsets[slot] > 0).collect();
        (1..self.member_offsets.len())
            .for_each(|slot| self.member_offsets[slot] += self.member_offsets[slot - 1]);
        for (row, &slot) in self.slots.iter().enumerate().rev() {
            self.member_offsets[slot] -= 1;
            self.members[self.member_offsets[slot]] = row;
        }
        occupied
    }

    /// Renumbers the clusters consecutively and rebuilds `model`, which also clears the rounding
    /// error of incremental updates. Returns the log likelihood.
    pub fn rebuild<M: Model>(&mut self, model: &mut M, rng: &mut RandomStream) -> f64 {
        let previous_slots = self.update_members();
        let cluster_count = previous_slots.len();
        self.member_offsets.dedup();
        for slot in (0..cluster_count).filter(|&slot| previous_slots[slot] != slot) {
            let members = &self.members[self.member_offsets[slot]..self.member_offsets[slot + 1]];
            members.iter().for_each(|&row| self.slots[row] = slot);
        }
        self.sizes.clear();
        self.sizes.resize((cluster_count + M::NEW_SLOT_COUNT).div_ceil(LANES), Lanes::ZERO);
        for (size, ends) in
            as_scalars_mut(&mut self.sizes).iter_mut().zip(self.member_offsets.windows(2))
        {
            *size = (ends[1] - ends[0]) as f64;
        }
        self.empty_slots.clear();
        self.empty_slots.extend((cluster_count..self.sizes.len() * LANES).rev());
        model.resize_slots(self.sizes.len());
        model.rebuild(self, &previous_slots, rng)
    }

    /// Returns the log of `concentration^K prod (size - 1)!`, at the last rebuild.
    pub fn log_prior(&self, concentration: f64) -> f64 {
        let compute_weight =
            |slot| concentration.ln() + libm::lgamma(self.members(slot).len() as f64);
        (0..self.cluster_count()).map(compute_weight).sum()
    }

    /// Moves `rows` to `slot` without notifying the model. A rebuild must follow.
    pub(super) fn move_rows(&mut self, rows: impl Iterator<Item = usize>, slot: usize) {
        rows.for_each(|row| self.slots[row] = slot);
    }

    /// Draws the assignment of `row` given all others or, if `greedy`, takes the most probable.
    /// Returns whether it changed.
    #[inline(always)]
    pub fn reassign_row<M: Model>(
        &mut self,
        row: usize,
        model: &mut M,
        concentration: f64,
        greedy: bool,
        rng: &mut RandomStream,
    ) -> bool {
        let (current_slot, variant) = (self.slots[row], model.variant(row));
        as_scalars_mut(&mut self.sizes)[current_slot] -= 1.0;
        if as_scalars(&self.sizes)[current_slot] == 0.0 {
            self.empty_slots.push(current_slot);
        }
        if self.empty_slots.len() < M::NEW_SLOT_COUNT {
            let first_new_slot = self.sizes.len() * LANES;
            self.empty_slots.splice(..0, (first_new_slot..first_new_slot + LANES).rev());
            self.sizes.push(Lanes::ZERO);
            model.resize_slots(self.sizes.len());
        }
        let current = CurrentRow {
            row,
            slot: current_slot,
            new_slots: &self.empty_slots[self.empty_slots.len() - M::NEW_SLOT_COUNT..],
        };
        for &slot in current.new_slots {
            as_scalars_mut(&mut self.sizes)[slot] = concentration / M::NEW_SLOT_COUNT as f64;
        }
        let slot_count = self.sizes.len() * LANES;
        self.scores.resize(self.sizes.len() * model.variant_count(), Lanes::ZERO);
        model.score_row(current, &mut self.scores, rng);
        let (current_index, uniform) =
            (variant * slot_count + current_slot, if greedy { 0.0 } else { rng.draw_uniform() });
        let total_prior_weight =
            (self.slots.len() as f64 + concentration) * model.variant_count() as f64;
        let chosen_index = if as_scalars(&self.sizes)[current_slot] >= 1.0
            && is_dominant(&self.scores, current_index, (1.0 - uniform) / total_prior_weight)
        {
            current_index
        } else {
            choose_assignment(
                &mut self.scores,
                &self.sizes,
                current_index,
                (!greedy).then_some(uniform),
            )
        };
        let (slot, variant) = if chosen_index == current_index {
            (current_slot, variant)
        } else {
            (chosen_index % slot_count, chosen_index / slot_count)
        };
        model.assign_row(current, slot, variant, rng);

        let sizes = as_scalars_mut(&mut self.sizes);
        current.new_slots.iter().for_each(|&slot| sizes[slot] = 0.0);
        if sizes[slot] == 0.0 {
            self.empty_slots.retain(|&other| other != slot);
        }
        sizes[slot] += 1.0;
        self.slots[row] = slot;
        chosen_index != current_index
    }
}

/// Returns whether every other density is below `max_ratio` times that at `current_index`. This is
/// true of most rows, which then need no exponentials.
#[inline(always)]
fn is_dominant(scores: &[Lanes], current_index: usize, max_ratio: f64) -> bool {
    let exponent = (max_ratio.to_bits() >> 52) as i32 - 1023;
    let limit = as_scalars(scores)[current_index] + f64::from(exponent) * std::f64::consts::LN_2;
    let mut competitor_count = Lanes::ZERO;
    for score in scores {
        competitor_count = competitor_count + score.map(|v| if v < limit { 0.0 } else { 1.0 });
    }
    competitor_count.sum() == 1.0
}

/// Returns the assignment that the draw `uniform` selects, with `current_index` first in the
/// cumulative order, or the most probable one if `uniform` is `None`.
#[inline(always)]
fn choose_assignment(
    scores: &mut [Lanes],
    priors: &[Lanes],
    current_index: usize,
    uniform: Option<f64>,
) -> usize {
    let total = convert_to_weights(scores, priors);
    let weights = as_scalars_mut(scores);
    let Some(uniform) = uniform else {
        return (0..weights.len())
            .fold(current_index, |a, b| if weights[b] > weights[a] { b } else { a });
    };
    let remainder = uniform * total - std::mem::take(&mut weights[current_index]);
    if remainder < 0.0 {
        current_index
    } else {
        find_weighted_index(remainder, weights.iter().copied()).0
    }
}

/// Converts log densities to weights in place, with `priors` repeated for each variant. Returns
/// their sum.
#[inline(always)]
fn convert_to_weights(scores: &mut [Lanes], priors: &[Lanes]) -> f64 {
    let select_max = |a: f64, b: f64| if a > b { a } else { b };
    let mut max_score = Lanes([f64::MIN; LANES]);
    for variant in scores.chunks_mut(priors.len()) {
        for (score, &prior) in variant.iter_mut().zip(priors) {
            *score = score.zip(prior, |v, prior| if prior > 0.0 { v } else { f64::MIN });
            max_score = max_score.zip(*score, select_max);
        }
    }
    let (max_score, mut total) = (max_score.reduce(select_max), Lanes::ZERO);
    for variant in scores.chunks_mut(priors.len()) {
        for (score, &prior) in variant.iter_mut().zip(priors) {
            *score = (*score - max_score).exp_of_negative() * prior;
            total = total + *score;
        }
    }
    total.sum()
}
