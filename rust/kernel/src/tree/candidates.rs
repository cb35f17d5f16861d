//! A cluster's few best candidates, which avoid most searches for its nearest neighbour.

use crate::simd::select_min;
use std::hint::select_unpredictable;

const CAPACITY: usize = 8;

/// A cost, or a lower bound on it, and the point at that cost.
pub type Candidate = (f64, usize);
pub const NO_CANDIDATE: Candidate = (f64::INFINITY, usize::MAX);

/// The cost of every other cluster is at least its minimum entry here, or at least
/// `unlisted_bound`. Merging preserves this invariant, since a union is never nearer than the
/// nearer of its parts.
#[derive(Clone)]
pub struct CandidateList {
    /// In increasing order, padded with infinity.
    costs: [f64; CAPACITY],
    points: [u32; CAPACITY],
    pub unlisted_bound: f64,
}

impl CandidateList {
    pub fn empty(unlisted_bound: f64) -> Self {
        Self { costs: [f64::INFINITY; CAPACITY], points: [0; CAPACITY], unlisted_bound }
    }

    pub fn points(&self) -> impl Iterator<Item = usize> {
        let entries = self.costs.iter().zip(self.points);
        entries.take_while(|entry| entry.0.is_finite()).map(|entry| entry.1 as usize)
    }

    /// Inserts a candidate after those of equal cost. The entry that is evicted lowers
    /// `unlisted_bound`. The index of the insertion is unpredictable, so there is no branch.
    #[inline(always)]
    pub fn insert(&mut self, (cost, point): Candidate) {
        let (mut carried_cost, mut carried_point) = (cost, point as u32);
        for (entry_cost, entry_point) in self.costs.iter_mut().zip(&mut self.points) {
            let (old_cost, old_point) = (*entry_cost, *entry_point);
            *entry_cost = select_min(carried_cost, old_cost);
            *entry_point = select_unpredictable(cost < old_cost, carried_point, old_point);
            carried_cost = if cost > old_cost { cost } else { old_cost };
            carried_point = select_unpredictable(cost < old_cost, old_point, point as u32);
        }
        self.unlisted_bound = select_min(carried_cost, self.unlisted_bound);
    }

    /// Returns the entry with the minimum listed cost.
    #[inline(always)]
    pub fn get_first(&self) -> Candidate {
        match self.costs[0].is_finite() {
            true => (self.costs[0], self.points[0] as usize),
            false => NO_CANDIDATE,
        }
    }

    /// Returns the best entry at its exact cost. It is the nearest of all unless that cost exceeds
    /// `unlisted_bound`. `update` returns the current state of a listed point, or `None` if it is
    /// no longer a candidate.
    pub fn find_best(&mut self, update: impl Fn(usize) -> Option<Candidate>) -> Candidate {
        let (mut best, mut checked_count) = (NO_CANDIDATE, 0);
        let (mut updated, mut updated_count) = ([NO_CANDIDATE; CAPACITY], 0);
        while checked_count < CAPACITY && self.costs[checked_count] < best.0 {
            if let Some(current) = update(self.points[checked_count] as usize)
                && updated[..updated_count].iter().all(|other| other.1 != current.1)
            {
                updated[updated_count] = current;
                updated_count += 1;
                best = if current.0 < best.0 { current } else { best };
            }
            checked_count += 1;
        }
        self.remove_first(checked_count);
        updated[..updated_count].iter().for_each(|&candidate| self.insert(candidate));
        best
    }

    #[inline(always)]
    fn remove_first(&mut self, count: usize) {
        let (costs, points) =
            ([self.costs, [f64::INFINITY; CAPACITY]], [self.points, [0; CAPACITY]]);
        self.costs.copy_from_slice(&costs.as_flattened()[count..][..CAPACITY]);
        self.points.copy_from_slice(&points.as_flattened()[count..][..CAPACITY]);
    }
}
