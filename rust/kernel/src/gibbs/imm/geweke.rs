//! Geweke's (2004) test: a chain whose data are redrawn after each sweep must follow the prior.

use super::sampler::Sampler;
use super::{Data, ErrorModel};
use crate::gibbs::{Model, Schedule, chain};
use crate::lanes::{as_scalars, as_scalars_mut};
use crate::{CancelToken, Rows};
use std::borrow::Cow;

const SWEEP_COUNT: usize = 400_000;
/// The batches are few and long, since bp mixes slowly.
const BATCH_COUNT: usize = 25;
/// In standard errors. With so few batches, a correct sampler passes all 33 means 199 times in 200.
const MAX_DEVIATION: f64 = 4.5;
const FLOOR: f64 = 0.1;
/// The replicate counts of five rows in two columns: odd, even, single and one missing value.
const COUNTS: [f64; 10] = [2.0, 2.0, 1.0, 3.0, 4.0, 0.0, 2.0, 5.0, 1.0, 2.0];

/// A deliberate disagreement between the sampler and the model that draws the data.
#[derive(Clone, Copy, PartialEq)]
enum Mismatch {
    None,
    Concentration,
    Floor,
    Counts,
}

/// Returns the maximum deviation of a mean from its expectation under the prior, in standard
/// errors.
fn compute_max_deviation(
    error_model: Option<ErrorModel>,
    proposal_count: usize,
    gibbs_scan: bool,
    mismatch: Mismatch,
) -> f64 {
    let means = COUNTS.map(|n| if n > 0.0 { 0.0 } else { f64::NAN });
    let rows = |values| Rows::new(values, 2).unwrap();
    let floor = if mismatch == Mismatch::Floor { 1.5 * FLOOR } else { FLOOR };
    let mut data = Data::new(rows(&means), floor).unwrap();
    if let Some(error_model) = error_model {
        data = data.with_replicates(error_model, rows(&COUNTS), rows(&[1.0; 10])).unwrap();
    }
    let schedule = Schedule {
        seed: 1,
        chain_count: 1,
        sweep_count: SWEEP_COUNT,
        draw_count: 1,
        thin: 1,
        initial_cluster_count: 2,
        concentration: if mismatch == Mismatch::Concentration { 1.2 } else { 1.0 },
        proposal_count,
        gibbs_scan,
    };
    let mut state = chain::Sampler::new(5, 0, Sampler::new(Cow::Owned(data)), &schedule);
    let mut batches = [[0.0; 7]; BATCH_COUNT];
    for sweep in 0..SWEEP_COUNT {
        state.run_sweep(&CancelToken::default()).unwrap();
        // The rebuild renumbered the slots, so mu is drawn again under their new indices.
        state.model.draw_parameters(&mut state.partition, &mut state.rng);
        let (slots, rng) = (state.partition.slots(), &mut state.rng);
        let (data, cluster_variances, noise) =
            (state.model.data.to_mut(), &state.model.cluster_variances, &state.model.noise);
        for (value_index, &n) in COUNTS.iter().enumerate().filter(|pair| *pair.1 > 0.0) {
            let (row, column) = (value_index / 2, value_index % 2);
            let (s, mu) = (
                as_scalars(&cluster_variances.within)[slots[row]],
                &cluster_variances.centres[slots[row]],
            );
            let x = as_scalars(mu)[column] + (FLOOR + s).sqrt() * rng.draw_normal();
            let psi = n * as_scalars(noise.row(row))[column];
            let replicate_count =
                n as usize + usize::from(mismatch == Mismatch::Counts && value_index == 0);
            let draws: Vec<f64> =
                (0..replicate_count).map(|_| x + psi.sqrt() * rng.draw_normal()).collect();
            let mean = draws.iter().sum::<f64>() / replicate_count as f64;
            as_scalars_mut(&mut data.means[row])[column] = mean;
            if let Some(replicates) = &mut data.replicates {
                as_scalars_mut(&mut replicates.squares[row])[column] =
                    draws.iter().map(|v| (v - mean).powi(2)).sum();
            }
        }
        let psi = 3.0 * as_scalars(noise.row(1))[1];
        let values = [
            state.partition.cluster_count() as f64,
            f64::from(slots[0] == slots[1]),
            as_scalars(&cluster_variances.centres[slots[2]])[0].powi(2),
            cluster_variances.scale,
            as_scalars(&cluster_variances.within)[slots[0]].ln(),
            noise.scale,
            psi.ln(),
        ];
        let batch = &mut batches[sweep * BATCH_COUNT / SWEEP_COUNT];
        batch
            .iter_mut()
            .zip(values)
            .for_each(|(sum, v)| *sum += v * (BATCH_COUNT as f64 / SWEEP_COUNT as f64));
        state.rebuild();
    }
    // E[K] is the harmonic number of 5, and E[ln s] is digamma(1) - digamma(2).
    let expected = [137.0 / 60.0, 0.5, 1.0, 1.0, -1.0, 1.0, -1.0];
    let deviations = (0..if error_model.is_some() { 7 } else { 5 }).map(|index| {
        let mean = batches.iter().map(|batch| batch[index]).sum::<f64>() / BATCH_COUNT as f64;
        let squares: f64 = batches.iter().map(|batch| (batch[index] - mean).powi(2)).sum();
        (mean - expected[index]).abs() / (squares / (BATCH_COUNT * (BATCH_COUNT - 1)) as f64).sqrt()
    });
    let max_deviation = deviations.max_by(f64::total_cmp).unwrap();
    println!(
        "{error_model:?}, {proposal_count} proposals, Gibbs scan {gibbs_scan}: {max_deviation:.1} standard errors"
    );
    max_deviation
}

#[test]
fn chain_follows_the_prior() {
    for error_model in [Some(ErrorModel::Elliptical), Some(ErrorModel::Spherical), None] {
        assert!(compute_max_deviation(error_model, 2, true, Mismatch::None) < MAX_DEVIATION);
    }
}

#[test]
fn each_move_alone_follows_the_prior() {
    assert!(
        compute_max_deviation(Some(ErrorModel::Elliptical), 0, true, Mismatch::None)
            < MAX_DEVIATION
    );
    assert!(
        compute_max_deviation(Some(ErrorModel::Elliptical), 3, false, Mismatch::None)
            < MAX_DEVIATION
    );
}

#[test]
fn mismatched_sampler_deviates_from_the_prior() {
    for mismatch in [Mismatch::Concentration, Mismatch::Floor, Mismatch::Counts] {
        assert!(
            compute_max_deviation(Some(ErrorModel::Elliptical), 2, true, mismatch)
                > 2.0 * MAX_DEVIATION
        );
    }
}
