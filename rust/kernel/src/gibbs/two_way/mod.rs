//! Row and column effects, plus mixtures on one axis or both (after Ambler and Green 2003).
//!
//! All effects have Zellner's prior and are integrated out. The two axes are sampled alternately.

mod decomposition;
mod points;

use super::chain::{MAX_GREEDY_SWEEPS, Sampler};
use super::{Chain, Schedule};
use crate::error::{CancelToken, Result, require};
use crate::random::{RandomStream, find_weighted_index};
use crate::rows::Rows;
use decomposition::{Decomposition, Scales, Weights, double_centre, shrinkage};
use points::AxisModel;
use rayon::prelude::*;

/// The number of sweeps of each axis alone, before both are clustered jointly.
const SINGLE_AXIS_SWEEPS: usize = 10;
/// Sweeps between reimputations. They occur in the burn-in only, since they are not valid MCMC
/// moves.
const REIMPUTATION_INTERVAL: usize = 4;
const MAX_IMPUTATION_ROUNDS: usize = 200;

pub struct TwoWay {
    raw_values: Vec<f64>,
    /// The values, doubly centred after missing ones are replaced by 0.
    values: Vec<f64>,
    weights: Weights,
    shape: [usize; 2],
    missing_indices: Vec<usize>,
    /// The equally likely values of the three g, each with its ln(1 + g).
    grid: Vec<(Scales, [f64; 3])>,
    clustered: [bool; 2],
}

/// Posterior means, given the partitions of both axes.
pub struct Effects {
    /// The total contribution of the clusters to each value.
    pub interaction: Vec<f64>,
    /// The noise variance at the weight 1.
    pub variance: f64,
    pub log_likelihood: f64,
}

impl TwoWay {
    /// Prepares `rows`. `grid` lists the joint values that the three g may take.
    ///
    /// A value's noise variance is inversely proportional to the `weights` of its row and column.
    pub fn new(rows: Rows, grid: Vec<Scales>, weights: [Vec<u32>; 2]) -> Result<Self> {
        let shape = [rows.row_count(), rows.column_count()];
        require(shape[0] > 1 && shape[1] > 1, "two rows and two columns are needed")?;
        require(
            weights.iter().zip(shape).all(|(w, length)| w.len() == length && !w.contains(&0)),
            "the weights must have one positive integer for each row and each column",
        )?;
        let weights: Weights = weights.map(|w| w.into_iter().map(f64::from).collect());
        let is_valid = |g: &Scales| g.iter().all(|g| (0.0..1e30).contains(g));
        require(!grid.is_empty() && grid.iter().all(is_valid), "each g must be 0 or more")?;
        let clustered = [0, 1].map(|axis| grid[0][axis] > 0.0 || grid[0][2] > 0.0);
        let missing_indices =
            (0..rows.values().len()).filter(|&index| rows.values()[index].is_nan()).collect();
        let mut values: Vec<f64> =
            rows.values().iter().map(|&v| crate::simd::nan_to_zero(v)).collect();
        double_centre(&mut values, &weights);
        require(
            values.iter().any(|v| v.abs() > 1e-100),
            "additive row and column effects explain everything",
        )?;
        let grid = grid.into_iter().map(|g| (g, g.map(f64::ln_1p))).collect();
        Ok(Self {
            raw_values: rows.values().to_vec(),
            values,
            weights,
            shape,
            missing_indices,
            grid,
            clustered,
        })
    }

    /// Returns the chains and their draws for each axis, under that axis's entry of `schedules`.
    pub fn sample_chains(
        &self,
        schedules: [Schedule; 2],
        cancel: &CancelToken,
    ) -> Result<[(Vec<Chain>, Vec<i32>); 2]> {
        let lengths = schedules.map(|s| (s.chain_count, s.sweep_count, s.draw_count, s.thin));
        require(lengths[0] == lengths[1], "both axes need chains of the same length")?;
        let schedules = [0, 1].map(|axis| Schedule {
            initial_cluster_count: if self.clustered[axis] {
                schedules[axis].initial_cluster_count
            } else {
                1
            },
            ..schedules[axis]
        });
        let (mut rows, mut columns) = (
            schedules[0].allocate_draws(self.shape[0])?,
            schedules[1].allocate_draws(self.shape[1])?,
        );
        let [a, b] = self.shape.map(|length| schedules[0].draw_count * length);
        let chain_buffers = rows.par_chunks_mut(a).zip(columns.par_chunks_mut(b)).with_max_len(1);
        let chains = chain_buffers
            .enumerate()
            .map(|(n, out)| self.run_chain(n, &schedules, out.into(), cancel));
        let (first, second) = chains.collect::<Result<Vec<_>>>()?.into_iter().unzip();
        Ok([(first, rows), (second, columns)])
    }

    fn run_chain(
        &self,
        chain_index: usize,
        schedules: &[Schedule; 2],
        mut draws: [&mut [i32]; 2],
        cancel: &CancelToken,
    ) -> Result<(Chain, Chain)> {
        let (mut values, mut chains) = (self.values.clone(), [Chain::new(), Chain::new()]);
        let unclustered = Decomposition::new(
            &values,
            &self.weights,
            [&vec![0; self.shape[0]], &vec![0; self.shape[1]]],
        );
        let [rows, columns] = self.shape.map(|length| length as f64);
        let single_axis_scales = [rows, (columns / 16.0).max(1.0), 0.0];
        let mut samplers = [0, 1].map(|axis| {
            let (model, stream) = (
                unclustered.create_axis_model(&values, axis, single_axis_scales),
                2 * chain_index + axis,
            );
            Sampler::new(self.shape[axis], stream, model, &schedules[axis])
        });
        let decompose = |values: &[f64], [a, b]: &[Sampler<AxisModel>; 2]| {
            Decomposition::new(values, &self.weights, [a.partition.slots(), b.partition.slots()])
        };
        // The random initialization explains nothing, and would draw the smallest g.
        let mut scales = self.grid[self.grid.len() / 2].0;
        if self.clustered == [true; 2] {
            for sampler in &mut samplers {
                (0..SINGLE_AXIS_SWEEPS).try_for_each(|_| sampler.run_sweep(cancel))?;
            }
            // With one cluster on an axis, all blocks are 0 and the other axis's clusters merge
            // irreversibly. So the axis with fewer clusters is first resampled, given the other's.
            let decomposition = decompose(&values, &samplers);
            let [rows, columns] = decomposition.cluster_counts();
            if rows != columns {
                let axis = usize::from(columns < rows);
                samplers[axis].model = decomposition.create_axis_model(&values, axis, scales);
                samplers[axis].rebuild();
                (0..SINGLE_AXIS_SWEEPS).try_for_each(|_| samplers[axis].run_sweep(cancel))?;
            }
        }
        let mut decomposition = decompose(&values, &samplers);
        for (completed_sweeps, remaining_sweeps) in
            (0..schedules[0].sweep_count + MAX_GREEDY_SWEEPS).rev().enumerate()
        {
            let (remaining_sweeps, mut moved) =
                (remaining_sweeps.checked_sub(MAX_GREEDY_SWEEPS), false);
            for axis in (0..2).filter(|&axis| self.clustered[axis]) {
                samplers[axis].model = decomposition.create_axis_model(&values, axis, scales);
                samplers[axis].rebuild();
                if remaining_sweeps.is_some() {
                    samplers[axis].run_sweep(cancel)?;
                } else {
                    moved |= samplers[axis].run_greedy_sweep(cancel)?;
                }
                decomposition = decompose(&values, &samplers);
            }
            let (probabilities, log_likelihood) = self.compute_grid_posterior(&decomposition);
            let log_posterior = log_likelihood + samplers[0].log_prior() + samplers[1].log_prior();
            for ((sampler, chain), draws) in samplers.iter().zip(&mut chains).zip(&mut draws) {
                sampler.record_state(chain, log_posterior, remaining_sweeps, draws);
            }
            if remaining_sweeps.is_none() && !moved {
                break;
            }
            let rng = &mut samplers[0].rng;
            scales =
                self.grid[find_weighted_index(rng.draw_uniform(), probabilities.into_iter()).0].0;
            if remaining_sweeps.is_some() && !self.missing_indices.is_empty() {
                self.draw_missing_values(&mut values, &decomposition, scales, &mut samplers);
                if completed_sweeps < schedules[0].burn_in() * 3 / 4
                    && completed_sweeps % REIMPUTATION_INTERVAL == 0
                {
                    let (decomposition, preferred_axis) = (
                        decompose(&values, &samplers),
                        completed_sweeps / REIMPUTATION_INTERVAL % 2,
                    );
                    let axis = if self.clustered[preferred_axis] {
                        preferred_axis
                    } else {
                        1 - preferred_axis
                    };
                    let variance =
                        decomposition.residual_squares(scales) / decomposition.degrees_of_freedom();
                    decomposition.reimpute_missing(
                        &mut values,
                        &self.raw_values,
                        axis,
                        scales,
                        variance,
                    );
                    double_centre(&mut values, &self.weights);
                }
                decomposition = decompose(&values, &samplers);
            }
        }
        Ok(chains.into())
    }

    /// Returns the posterior probability of each grid point, and the log likelihood with g summed
    /// out.
    fn compute_grid_posterior(&self, decomposition: &Decomposition) -> (Vec<f64>, f64) {
        let mut probabilities: Vec<f64> = self
            .grid
            .iter()
            .map(|&(scales, logs)| decomposition.log_likelihood(scales, logs))
            .collect();
        let max_log_likelihood = probabilities.iter().copied().fold(f64::MIN, f64::max);
        probabilities.iter_mut().for_each(|v| *v = (*v - max_log_likelihood).exp());
        let total: f64 = probabilities.iter().sum();
        probabilities.iter_mut().for_each(|v| *v /= total);
        (probabilities, max_log_likelihood + (total / self.grid.len() as f64).ln())
    }

    /// Draws the variance, then every effect as its mean plus a projection of noise, then the
    /// missing values.
    fn draw_missing_values(
        &self,
        values: &mut [f64],
        decomposition: &Decomposition,
        scales: Scales,
        [rows, columns]: &mut [Sampler<AxisModel>; 2],
    ) {
        let (rng, column_count): (&mut RandomStream, _) = (&mut rows.rng, self.shape[1]);
        let sd = (decomposition.residual_squares(scales)
            / (2.0 * rng.draw_gamma(decomposition.degrees_of_freedom() / 2.0)))
        .sqrt();
        let relative_sds: Weights =
            self.weights.each_ref().map(|w| w.iter().map(|w| w.sqrt().recip()).collect());
        let mut draw_noise =
            |i: usize, j: usize| rng.draw_normal() * relative_sds[0][i] * relative_sds[1][j];
        let mut noise: Vec<f64> = (0..values.len())
            .map(|index| draw_noise(index / column_count, index % column_count))
            .collect();
        self.missing_indices.iter().for_each(|&index| values[index] = noise[index]);
        double_centre(&mut noise, &self.weights);
        let noise_decomposition = Decomposition::new(
            &noise,
            &self.weights,
            [rows.partition.slots(), columns.partition.slots()],
        );
        let r = shrinkage(scales);
        for &index in &self.missing_indices {
            let (i, j, additive) =
                (index / column_count, index % column_count, values[index] - noise[index]);
            let error = additive
                + noise_decomposition.fitted_value(i, j, r.map(f64::sqrt))
                + draw_noise(i, j);
            values[index] = decomposition.fitted_value(i, j, r) + sd * error;
        }
        double_centre(values, &self.weights);
    }

    /// Returns the effects under `labels`, which leave no label unused. Missing values are replaced
    /// by their fitted values until those converge.
    pub fn estimate_effects(&self, labels: [&[usize]; 2], cancel: &CancelToken) -> Result<Effects> {
        for (labels, length) in labels.iter().zip(self.shape) {
            let used: std::collections::BTreeSet<_> = labels.iter().collect();
            let is_valid = labels.len() == length && used.last() == Some(&&(used.len().max(1) - 1));
            require(is_valid, "each row and each column needs a label, and none may be unused")?;
        }
        let (mut values, column_count) = (self.values.clone(), self.shape[1]);
        for round in 1.. {
            cancel.check()?;
            let decomposition = Decomposition::new(&values, &self.weights, labels);
            let (probabilities, log_likelihood) = self.compute_grid_posterior(&decomposition);
            let compute_mean = |statistic: &dyn Fn(Scales) -> f64| -> f64 {
                self.grid
                    .iter()
                    .zip(&probabilities)
                    .map(|(g, probability)| probability * statistic(g.0))
                    .sum()
            };
            let r = [0, 1, 2].map(|part| compute_mean(&|scales| shrinkage(scales)[part]));
            let get_fitted_value = |index: usize| {
                decomposition.fitted_value(index / column_count, index % column_count, r)
            };
            if round > MAX_IMPUTATION_ROUNDS
                || self
                    .missing_indices
                    .iter()
                    .all(|&index| (values[index] - get_fitted_value(index)).abs() < 1e-8)
            {
                let degrees_of_freedom =
                    (decomposition.degrees_of_freedom() - self.missing_indices.len() as f64 - 2.0)
                        .max(1.0);
                let variance = compute_mean(&|scales| decomposition.residual_squares(scales))
                    / degrees_of_freedom;
                let interaction = (0..values.len()).map(get_fitted_value).collect();
                return Ok(Effects { interaction, variance, log_likelihood });
            }
            self.missing_indices.iter().for_each(|&index| values[index] = get_fitted_value(index));
            double_centre(&mut values, &self.weights);
        }
        unreachable!("the last round returns")
    }
}
