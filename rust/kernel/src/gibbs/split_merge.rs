//! Splits a cluster or merges two in one step, by sequential allocation (after Dahl 2003).

use super::{Model, Partition};
use crate::lanes::{LANES, Lanes, Product};
use crate::random::RandomStream;
use crate::simd::run_vectorized;

/// Makes one proposal on `partition`, which has just been rebuilt. Returns whether it was accepted.
pub fn propose_split_merge<M: Model>(
    partition: &mut Partition,
    model: &mut M,
    concentration: f64,
    rng: &mut RandomStream,
) -> bool {
    let row_count = partition.slots().len();
    if row_count < 2 {
        return false;
    }
    let first = rng.draw_index(row_count);
    let anchors = [first, (first + 1 + rng.draw_index(row_count - 1)) % row_count];
    let [a, b] = anchors.map(|row| partition.slots()[row]);
    let (is_split, log_uniform) = (a == b, (1.0 - rng.draw_uniform()).ln());
    let slots = [a, if is_split { partition.cluster_count() } else { b }];
    let compute_prior_gain = |[a, b]: [f64; 2]| {
        concentration.ln() + libm::lgamma(a) + libm::lgamma(b) - libm::lgamma(a + b)
    };
    let mut separation_gain = 0.0;
    if !is_split {
        let sizes = slots.map(|slot| partition.members(slot).len() as f64);
        separation_gain =
            compute_prior_gain(sizes) + model.compute_separation_gain(slots, partition);
        // The probability of proposing the reverse split can only lower the merge's acceptance
        // ratio.
        if -separation_gain < log_uniform {
            return false;
        }
    }
    let others = slots.iter().flat_map(|&slot| partition.members(slot));
    let mut rows = anchors.to_vec();
    rows.extend(others.filter(|row| !anchors.contains(row)));
    rng.shuffle(&mut rows[2..]);
    let mut split = model.begin_split(slots, partition, rng);
    let (in_second, log_proposal_probability) =
        allocate_sequentially(model, &mut split, &rows, |row, probability| {
            if is_split { rng.draw_uniform() < probability } else { partition.slots()[row] == b }
        });
    let moved = rows.iter().zip(&in_second).filter(|pair| *pair.1).map(|pair| *pair.0);
    let log_ratio = if is_split {
        let size = moved.clone().count();
        let sizes = [(rows.len() - size) as f64, size as f64];
        compute_prior_gain(sizes) + model.compute_split_gain(&split, a) - log_proposal_probability
    } else {
        log_proposal_probability - separation_gain
    };
    if log_ratio >= log_uniform {
        partition.move_rows(moved, slots[usize::from(is_split)]);
    }
    log_ratio >= log_uniform
}

/// Allocates `rows`, of which the first two anchor the parts. `choose` receives a row and its
/// probability of the second part. Returns the choices and the log of their joint probability.
fn allocate_sequentially<M: Model>(
    model: &mut M,
    split: &mut M::SplitState,
    rows: &[usize],
    mut choose: impl FnMut(usize, f64) -> bool,
) -> (Vec<bool>, f64) {
    let (mut in_second, mut sizes, mut probability) = (vec![false, true], [1.0, 1.0], Product::ONE);
    model.allocate_rows(split, &rows[..2], &in_second);
    while in_second.len() < rows.len() {
        // Large parts change slowly, so several rows can be allocated at once.
        let allocated_count = in_second.len();
        let batch = &rows[allocated_count
            ..rows.len().min(allocated_count + (allocated_count / 4).clamp(1, LANES))];
        let log_odds = model.compute_split_log_odds(split, batch);
        run_vectorized(
            #[inline(always)]
            || {
                // The likelier part has weight 1 and the other at least e^-500, which a `Product`
                // can represent.
                let relative_weight = |row_log_odds: Lanes| {
                    row_log_odds.map(|v| v.clamp(-500.0, 0.0)).exp_of_negative()
                };
                let (first, other) = (
                    relative_weight(0.0 - log_odds) * sizes[0],
                    relative_weight(log_odds) * sizes[1],
                );
                let (probabilities, mut chosen_probabilities) =
                    ([first / (first + other), other / (first + other)], Lanes::ONE);
                for (index, &row) in batch.iter().enumerate() {
                    let choice = choose(row, probabilities[1].0[index]);
                    in_second.push(choice);
                    sizes[usize::from(choice)] += 1.0;
                    chosen_probabilities.0[index] = probabilities[usize::from(choice)].0[index];
                }
                probability.multiply(chosen_probabilities);
            },
        );
        model.allocate_rows(split, batch, &in_second[allocated_count..]);
    }
    (in_second, probability.ln().sum())
}
