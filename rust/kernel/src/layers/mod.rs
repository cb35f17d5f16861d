//! The plaid model (Lazzeroni and Owen 2002): a background, plus layers that may overlap.
//!
//! A layer adds a mean, a row effect and a column effect to the values of its members. Missing
//! values are excluded from every sum and count.

mod implicit;
mod sampler;
mod search;
mod table;

pub use sampler::{ChainSettings, ChainSummary};
pub use search::{LayerCandidate, SearchSettings};

use crate::error::{CancelToken, Result, require};
use crate::rows::Rows;
use table::{DualLayoutMatrix, LineFit};

const MAX_ITERATIONS: usize = 500;

/// Whether a layer has row effects, and whether it has column effects.
pub type EffectFlags = [bool; 2];
/// The indices of a layer's rows, and those of its columns.
pub type Members = [Vec<usize>; 2];

#[derive(Debug, Clone, Default)]
pub struct Layer {
    pub members: Members,
    pub mean: f64,
    /// The effect of every row and of every column; 0 for non-members.
    pub effects: [Vec<f64>; 2],
}

impl Layer {
    fn from_members(members: Members, shape: [usize; 2]) -> Self {
        Self { members, mean: 0.0, effects: shape.map(|length| vec![0.0; length]) }
    }

    /// Returns a layer with no effects, after validating `members`.
    fn from_unchecked_members(members: Members, shape: [usize; 2]) -> Result<Self> {
        for (members, &length) in members.iter().zip(&shape) {
            let is_valid = members.is_sorted_by(|a, b| a < b) && members.last() < Some(&length);
            require(
                is_valid,
                "a layer's members must be valid indices in strictly increasing order",
            )?;
        }
        Ok(Self::from_members(members, shape))
    }

    /// Returns the least-squares fit to `table` over `members`, which is exact if no value is
    /// missing.
    fn fit_least_squares(
        table: &DualLayoutMatrix,
        members: Members,
        effect_flags: EffectFlags,
    ) -> Self {
        Self::from_members(members, table.shape)
            .fit_effects(effect_flags, |axis, layer| table.compute_line_totals(axis, layer))
    }

    /// Returns this layer, whose effects must be 0, fitted to the sums of `compute_sums(axis, layer)`.
    fn fit_effects<F: Fn(usize) -> LineFit>(
        self,
        effect_flags: EffectFlags,
        compute_sums: impl Fn(usize, &Self) -> F,
    ) -> Self {
        let mut layer = self;
        let (rows, totals) = (&layer.members[0], compute_sums(0, &layer));
        let observed_count: f64 = rows.iter().map(|&index| totals(index).count).sum();
        layer.mean =
            rows.iter().map(|&index| totals(index).sum).sum::<f64>() / observed_count.max(1.0);
        for &index in rows.iter().filter(|&&index| effect_flags[0] && totals(index).count > 0.0) {
            layer.effects[0][index] = totals(index).mean() - layer.mean;
        }
        if effect_flags[1] {
            let totals = compute_sums(1, &layer);
            layer.members[1]
                .iter()
                .for_each(|&index| layer.effects[1][index] = totals(index).mean());
        }
        layer
    }

    /// Moves the fit of `residuals` into this layer. Returns the maximum change in an effect.
    fn absorb_residuals(
        &mut self,
        residuals: &mut DualLayoutMatrix,
        effect_flags: EffectFlags,
    ) -> f64 {
        let step = Self::fit_least_squares(residuals, self.members.clone(), effect_flags);
        residuals.add_layer(&step, -1.0);
        self.add(&step, 1.0);
        step.effects.iter().flatten().fold(step.mean.abs(), |max_change, v| max_change.max(v.abs()))
    }

    fn add(&mut self, other: &Self, weight: f64) {
        self.mean += weight * other.mean;
        let effects = self.effects.iter_mut().flatten();
        effects.zip(other.effects.iter().flatten()).for_each(|(effect, v)| *effect += weight * v);
    }
}

#[derive(Clone)]
pub struct Plaid {
    residuals: DualLayoutMatrix,
    effect_flags: EffectFlags,
    background_flags: EffectFlags,
    pub background: Layer,
    pub layers: Vec<Layer>,
}

impl Plaid {
    /// Fits the background alone to `rows`.
    pub fn new(
        rows: Rows,
        background_flags: EffectFlags,
        effect_flags: EffectFlags,
        cancel: &CancelToken,
    ) -> Result<Self> {
        let mut residuals = DualLayoutMatrix::new(rows.values(), rows.column_count());
        let all_members = residuals.shape.map(|length| (0..length).collect());
        let mut background = Layer::from_members(all_members, residuals.shape);
        let first_change = background.absorb_residuals(&mut residuals, background_flags);
        for _ in 0..MAX_ITERATIONS {
            cancel.check()?;
            if background.absorb_residuals(&mut residuals, background_flags) <= 1e-12 * first_change
            {
                break;
            }
        }
        Ok(Self { residuals, effect_flags, background_flags, background, layers: Vec::new() })
    }

    /// Fits `layers` to the residuals, and then refits all layers in turn, `backfit_count` times.
    pub fn add_layers(
        &mut self,
        layers: Vec<Members>,
        backfit_count: usize,
        cancel: &CancelToken,
    ) -> Result<()> {
        for members in layers {
            let mut layer = Layer::from_unchecked_members(members, self.residuals.shape)?;
            layer.absorb_residuals(&mut self.residuals, self.effect_flags);
            self.layers.push(layer);
        }
        for _ in 0..backfit_count {
            cancel.check()?;
            self.background.absorb_residuals(&mut self.residuals, self.background_flags);
            for layer in &mut self.layers {
                layer.absorb_residuals(&mut self.residuals, self.effect_flags);
            }
        }
        Ok(())
    }

    pub fn residuals(&self) -> Vec<f64> {
        self.residuals.to_row_major()
    }
}
