//! Gibbs sampling of a fixed number of layers, after Caldas and Kaski 2008.
//!
//! The values are scaled so that the background leaves a variance of 1. The background has a flat
//! prior, a layer's mean is N(0, 9), its effects are N(0, t) with t ~ IG(2, 1/4), the noise has a
//! variance from IG(1, 1/2), and the fraction of members on each axis is uniform.

use super::implicit::ImplicitResiduals;
use super::table::LineFit;
use super::{EffectFlags, Layer, Members, Plaid};
use crate::error::{CancelToken, Result, require};
use crate::random::RandomStream;
use rayon::prelude::*;
use std::borrow::Cow;

const MEAN_VARIANCE: f64 = 9.0;
const BACKFIT_COUNT: usize = 4;
/// Lower log odds give a probability below the resolution of a uniform draw.
const MIN_LOG_ODDS: f64 = -37.0;

#[derive(Debug, Clone, Copy)]
pub struct ChainSettings {
    pub seed: u64,
    pub sweep_count: usize,
    pub retained_count: usize,
}

/// Means over the retained sweeps, and traces of all sweeps.
pub struct ChainSummary {
    pub background: Layer,
    /// An effect counts as 0 in the sweeps in which its row or column is not a member.
    pub layers: Vec<Layer>,
    pub probabilities: Vec<[Vec<f64>; 2]>,
    pub variances: Vec<f64>,
    /// The fit minus the cost of the members and their effects. Its mean approximates a lower bound
    /// on the log marginal likelihood, and so can compare sets of layers.
    pub evidences: Vec<f64>,
}

/// The posterior of one row's or column's effect, which has the prior N(0, prior_variance).
struct EffectPosterior {
    mean: f64,
    variance: f64,
}

impl EffectPosterior {
    fn from_sums(sums: &LineFit, prior_variance: f64, noise_variance: f64) -> Self {
        let variance = prior_variance / (1.0 + prior_variance * sums.count / noise_variance);
        Self { mean: variance * sums.sum / noise_variance, variance }
    }

    fn draw(&self, rng: &mut RandomStream) -> f64 {
        self.mean + self.variance.sqrt() * rng.draw_normal()
    }

    /// Returns the Kullback-Leibler divergence from the prior.
    fn kl_divergence(&self, prior_variance: f64) -> f64 {
        let ratio = self.variance / prior_variance;
        (self.mean * self.mean / prior_variance + ratio - 1.0 - ratio.ln()) / 2.0
    }
}

/// The log likelihood ratio of a member to a non-member, with its effect integrated out, for lines
/// with the same number of observed values.
#[derive(Clone, Copy)]
struct MembershipRatio {
    fit_factor: f64,
    sum_factor: f64,
    penalty: f64,
}

impl MembershipRatio {
    fn new(count: f64, prior_variance: f64, noise_variance: f64) -> Self {
        let (fit_factor, variance_ratio) = (0.5 / noise_variance, prior_variance / noise_variance);
        let sum_factor = fit_factor * variance_ratio / (1.0 + variance_ratio * count);
        Self { fit_factor, sum_factor, penalty: (variance_ratio * count).ln_1p() / 2.0 }
    }

    fn evaluate(&self, sums: &LineFit) -> f64 {
        self.fit_factor * sums.gain + self.sum_factor * sums.sum * sums.sum - self.penalty
    }
}

impl Plaid {
    /// Runs one chain for each of `initializations`, whose layers are added to those of `self`.
    pub fn sample_chains(
        &self,
        initializations: Vec<(Vec<Members>, ChainSettings)>,
        cancel: &CancelToken,
    ) -> Result<Vec<ChainSummary>> {
        let (mut base, shape) = (Cow::Borrowed(&self.residuals), self.residuals.shape);
        self.layers.iter().for_each(|layer| base.to_mut().add_layer(layer, 1.0));
        let missing = base.find_missing();
        let mut initial = Chain {
            residuals: ImplicitResiduals::new(&base, &missing),
            layers: vec![Layer::from_members(self.background.members.clone(), shape)],
            effect_flags: self.effect_flags,
            background_flags: self.background_flags,
        };
        for layer in &self.layers {
            initial.residuals.record_subtraction(layer, 1.0);
            initial.layers.push(layer.clone());
        }
        let run_chain = |(layers, settings)| {
            let mut chain = initial.clone();
            chain.add_layers(layers, cancel)?;
            let mut summary = chain.run_sweeps(settings, cancel)?;
            summary.background.add(&self.background, 1.0);
            Ok(summary)
        };
        initializations.into_par_iter().with_max_len(1).map(run_chain).collect()
    }
}

#[derive(Clone)]
struct Chain<'a> {
    residuals: ImplicitResiduals<'a>,
    /// The change of the background, followed by the layers.
    layers: Vec<Layer>,
    effect_flags: EffectFlags,
    background_flags: EffectFlags,
}

impl Chain<'_> {
    /// As [`Plaid::add_layers`].
    fn add_layers(&mut self, layers: Vec<Members>, cancel: &CancelToken) -> Result<()> {
        for members in layers {
            self.layers.push(Layer::from_unchecked_members(members, self.residuals.shape())?);
            self.absorb_residuals(self.layers.len() - 1);
        }
        for _ in 0..BACKFIT_COUNT {
            cancel.check()?;
            (0..self.layers.len()).for_each(|index| self.absorb_residuals(index));
        }
        Ok(())
    }

    /// Moves the least-squares fit of the residuals into the layer at `index`.
    fn absorb_residuals(&mut self, index: usize) {
        let flags = if index == 0 { self.background_flags } else { self.effect_flags };
        let step = self.create_step(index).fit_effects(flags, |axis, step| {
            let fits = self.residuals.compute_line_fits(axis, step, self.layers.iter());
            move |line| fits[line]
        });
        self.apply_step(index, &step);
    }

    /// Returns a layer with no effects, and with the members of the layer at `index`.
    fn create_step(&self, index: usize) -> Layer {
        Layer::from_members(self.layers[index].members.clone(), self.residuals.shape())
    }

    fn apply_step(&mut self, index: usize, step: &Layer) {
        self.residuals.record_subtraction(step, 1.0);
        self.layers[index].add(step, 1.0);
    }

    fn run_sweeps(mut self, settings: ChainSettings, cancel: &CancelToken) -> Result<ChainSummary> {
        require(
            (1..=settings.sweep_count).contains(&settings.retained_count),
            "the number of retained sweeps must be between 1 and the number of sweeps",
        )?;
        let (mut rng, shape) = (RandomStream::new(settings.seed, 0), self.residuals.shape());
        let empty = Layer::from_members(Default::default(), shape);
        let mut out = ChainSummary {
            background: empty.clone(),
            probabilities: vec![empty.effects.clone(); self.layers.len() - 1],
            layers: vec![empty; self.layers.len() - 1],
            variances: Vec::new(),
            evidences: Vec::new(),
        };
        let (mut noise_variance, _) = self.draw_noise(&mut rng);
        for remaining_sweeps in (0..settings.sweep_count).rev() {
            cancel.check()?;
            let weight = if remaining_sweeps < settings.retained_count {
                1.0 / settings.retained_count as f64
            } else {
                0.0
            };
            self.draw_background(noise_variance, &mut rng);
            out.background.add(&self.layers[0], weight);
            let mut evidence = 0.0;
            for (probabilities, index) in out.probabilities.iter_mut().zip(1..) {
                self.residuals.record_subtraction(&self.layers[index], -1.0);
                for (axis, probabilities) in probabilities.iter_mut().enumerate() {
                    let record_probability = |index: usize, probability: f64| {
                        probabilities[index] += weight * probability
                    };
                    evidence -=
                        self.draw_axis(index, axis, noise_variance, &mut rng, record_probability);
                }
                self.residuals.record_subtraction(&self.layers[index], 1.0);
                out.layers[index - 1].add(&self.layers[index], weight);
            }
            let fit;
            (noise_variance, fit) = self.draw_noise(&mut rng);
            out.variances.push(noise_variance);
            out.evidences.push(evidence + fit);
        }
        Ok(out)
    }

    /// Returns a draw of the noise variance, and the log likelihood at the variance that maximises
    /// it.
    fn draw_noise(&self, rng: &mut RandomStream) -> (f64, f64) {
        let (observed_count, squares) = self.residuals.compute_sum_of_squares(&self.layers);
        let squares = 1.0 + squares;
        let degrees_of_freedom =
            (observed_count - self.residuals.shape().iter().sum::<usize>() as f64).max(1.0);
        (
            squares / 2.0 / rng.draw_gamma(1.0 + observed_count / 2.0),
            -degrees_of_freedom / 2.0 * (squares / observed_count).ln(),
        )
    }

    fn draw_background(&mut self, noise_variance: f64, rng: &mut RandomStream) {
        let mut step = self.create_step(0);
        for axis in 0..2 {
            let draw_effect = |sums: LineFit| {
                sums.mean() + rng.draw_normal() * (noise_variance / sums.count.max(1.0)).sqrt()
            };
            let fits = self.residuals.compute_line_fits(axis, &step, self.layers.iter());
            step.effects[axis] = fits.into_iter().map(draw_effect).collect();
        }
        self.apply_step(0, &step);
    }

    /// Draws the members and effects on `axis`, and the mean, of `layer`, which the residuals still
    /// include. Returns their cost.
    fn draw_axis(
        &mut self,
        layer: usize,
        axis: usize,
        noise_variance: f64,
        rng: &mut RandomStream,
        mut record_probability: impl FnMut(usize, f64),
    ) -> f64 {
        let others = self.layers[..layer].iter().chain(&self.layers[layer + 1..]);
        let totals = self.residuals.compute_line_fits(axis, &self.layers[layer], others);
        let layer = &mut self.layers[layer];
        let mut ratios_by_count = vec![None; layer.members[1 - axis].len() + 1];
        let (members, effects) = (&mut layer.members[axis], &mut layer.effects[axis]);
        let (line_count, member_count) = (effects.len() as f64, members.len() as f64);
        let prior = (rng.draw_gamma(1.0 + member_count)
            / rng.draw_gamma(1.0 + line_count - member_count))
        .ln();
        let scatter = 0.25 + effects.iter().map(|v| v * v).sum::<f64>() / 2.0;
        let prior_variance = if self.effect_flags[axis] {
            scatter / rng.draw_gamma(2.0 + member_count / 2.0)
        } else {
            0.0
        };
        let (mut cost, mut pooled) = (0.0, LineFit { count: 0.0, sum: 0.0, gain: 0.0 });
        members.clear();
        effects.fill(0.0);
        for (index, sums) in totals.iter().enumerate() {
            let ratio = ratios_by_count[sums.count as usize].get_or_insert_with(|| {
                MembershipRatio::new(sums.count, prior_variance, noise_variance)
            });
            let log_odds = prior + ratio.evaluate(sums);
            let probability =
                if log_odds < MIN_LOG_ODDS { 0.0 } else { 1.0 / (1.0 + (-log_odds).exp()) };
            record_probability(index, probability);
            if rng.draw_uniform() < probability {
                members.push(index);
                // The mean is drawn with these effects integrated out, or it would mix slowly.
                let weight = 1.0 / (1.0 + prior_variance * sums.count / noise_variance);
                pooled.count += weight * sums.count;
                pooled.sum += weight * (sums.sum + sums.count * layer.mean);
            }
        }
        let mean = EffectPosterior::from_sums(&pooled, MEAN_VARIANCE, noise_variance);
        let new_mean = mean.draw(rng);
        let shift = std::mem::replace(&mut layer.mean, new_mean) - new_mean;
        for &index in members.iter().filter(|_| prior_variance > 0.0) {
            let sums =
                LineFit { sum: totals[index].sum + totals[index].count * shift, ..totals[index] };
            let effect = EffectPosterior::from_sums(&sums, prior_variance, noise_variance);
            effects[index] = effect.draw(rng);
            cost += effect.kl_divergence(prior_variance);
        }
        let member_count = members.len() as f64;
        cost + mean.kl_divergence(MEAN_VARIANCE) / 2.0 + libm::lgamma(2.0 + line_count)
            - (libm::lgamma(1.0 + member_count) + libm::lgamma(1.0 + line_count - member_count))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn membership_odds_match_a_worked_example() {
        // The residuals 2, 3 and 2.5, under a mean of 2.
        let sums = LineFit { count: 3.0, sum: 1.5, gain: 18.0 };
        assert!((MembershipRatio::new(3.0, 0.25, 1.0).evaluate(&sums) - 8.880906).abs() < 1e-6);
    }
}
