//! Finds the next layer, as in Turner, Bailey and Krzanowski 2005.

use super::{DualLayoutMatrix, EffectFlags, Layer, Members, Plaid};
use crate::error::{CancelToken, Result};
use crate::random::RandomStream;
use rayon::prelude::*;

const MAX_INITIALIZATION_ROUNDS: usize = 5;
const MAX_GROWING_ROUNDS: usize = 30;
const MAX_PRUNING_ROUNDS: usize = 15;

#[derive(Debug, Clone, Copy)]
pub struct SearchSettings {
    /// The fraction of a member's sum of squares that the layer must explain.
    pub release_threshold: f64,
    pub restart_count: usize,
    pub seed: u64,
}

/// The result of one restart. A size of 0 means that there is no layer.
#[derive(Default)]
pub struct LayerCandidate {
    pub members: Members,
    /// The sum of the layer's squared values.
    pub size: f64,
}

impl Plaid {
    /// Returns the layer that each restart finds in the residuals.
    pub fn search_layers(
        &self,
        settings: SearchSettings,
        cancel: &CancelToken,
    ) -> Result<Vec<LayerCandidate>> {
        run_restarts(&self.residuals, self.effect_flags, settings, 0, cancel)
    }

    /// Returns the size of the best layer in each of `permutation_count` permutations of the
    /// residuals.
    pub fn sample_null_sizes(
        &self,
        settings: SearchSettings,
        permutation_count: usize,
        cancel: &CancelToken,
    ) -> Result<Vec<f64>> {
        let values = self.residuals.to_row_major();
        let has_missing = crate::simd::any(&values, |v| v.is_nan());
        let find_max_size = |permutation: usize| {
            let (mut shuffled, first_stream) =
                (values.clone(), permutation * (settings.restart_count + 1));
            let mut rng =
                RandomStream::new(settings.seed, (first_stream + settings.restart_count) as u64);
            if has_missing {
                let mut observed: Vec<f64> =
                    values.iter().copied().filter(|v| !v.is_nan()).collect();
                rng.shuffle(&mut observed);
                shuffled
                    .iter_mut()
                    .filter(|v| !v.is_nan())
                    .zip(observed)
                    .for_each(|(to, v)| *to = v);
            } else {
                rng.shuffle(&mut shuffled);
            }
            let table = DualLayoutMatrix::new(&shuffled, self.residuals.shape[1]);
            drop(shuffled);
            let candidates =
                run_restarts(&table, self.effect_flags, settings, first_stream, cancel)?;
            Ok(candidates.iter().fold(0.0, |max_size, candidate| candidate.size.max(max_size)))
        };
        (1..permutation_count + 1).into_par_iter().with_max_len(1).map(find_max_size).collect()
    }
}

fn run_restarts(
    table: &DualLayoutMatrix,
    effect_flags: EffectFlags,
    settings: SearchSettings,
    first_stream: usize,
    cancel: &CancelToken,
) -> Result<Vec<LayerCandidate>> {
    let run_restart = |restart: usize| {
        let mut rng = RandomStream::new(settings.seed, (first_stream + restart) as u64);
        let members = [0, 1].map(|axis| select_initial_members(table, axis, &mut rng));
        prune_layer(
            table,
            grow_layer(table, members, effect_flags, cancel)?,
            effect_flags,
            settings.release_threshold,
            cancel,
        )
    };
    (0..settings.restart_count).into_par_iter().map(run_restart).collect()
}

/// Returns the smaller cluster of 2-means on `axis`, initialized with two random rows or columns.
fn select_initial_members(
    table: &DualLayoutMatrix,
    axis: usize,
    rng: &mut RandomStream,
) -> Vec<usize> {
    let line_count = table.shape[axis];
    let first = rng.draw_index(line_count);
    let mut groups =
        [first, (first + 1 + rng.draw_index(line_count - 1)) % line_count].map(|index| vec![index]);
    for _ in 0..MAX_INITIALIZATION_ROUNDS {
        let [a, b] = groups.each_ref().map(|group| {
            let weights: Vec<_> =
                group.iter().map(|&index| (index, 1.0 / group.len() as f64)).collect();
            table.project(1 - axis, &weights)
        });
        let direction: Vec<_> = a.iter().zip(&b).map(|(a, b)| a - b).enumerate().collect();
        let midpoint: f64 = a.iter().zip(&b).map(|(a, b)| (a * a - b * b) / 2.0).sum();
        let projections = table.project(axis, &direction);
        // Branchless, since each line is about as likely in either group.
        let (mut next, mut sizes) = ([vec![0; line_count], vec![0; line_count]], [0, 0]);
        for (index, &projection) in projections.iter().enumerate() {
            let group = usize::from(projection <= midpoint);
            next[group][sizes[group]] = index;
            sizes[group] += 1;
        }
        next.iter_mut().zip(sizes).for_each(|(group, size)| group.truncate(size));
        if std::mem::replace(&mut groups, next) == groups {
            break;
        }
    }
    groups.into_iter().min_by_key(Vec::len).unwrap_or_default()
}

/// Repeatedly selects each row, and then each column, whose sum of squares the layer reduces.
fn grow_layer(
    table: &DualLayoutMatrix,
    members: Members,
    effect_flags: EffectFlags,
    cancel: &CancelToken,
) -> Result<Layer> {
    let mut layer = Layer::fit_least_squares(table, members, effect_flags);
    for _ in 0..MAX_GROWING_ROUNDS {
        cancel.check()?;
        let previous_members = layer.members.clone();
        for axis in 0..2 {
            let (totals, effects) = (table.compute_line_sums(axis, &layer), &layer.effects[axis]);
            let improves_fit = |&index: &usize| {
                totals(index).residual_squares_after(effects[index]) < totals(index).squares
            };
            layer.members[axis] = (0..table.shape[axis]).filter(improves_fit).collect();
        }
        if layer.members == previous_members {
            break;
        }
        layer = Layer::fit_least_squares(table, layer.members, effect_flags);
    }
    Ok(layer)
}

/// Removes the members of which `layer` explains less than `release_threshold`, adjusted for its
/// degrees of freedom.
fn prune_layer(
    table: &DualLayoutMatrix,
    mut layer: Layer,
    effect_flags: EffectFlags,
    release_threshold: f64,
    cancel: &CancelToken,
) -> Result<LayerCandidate> {
    let mut unchanged_count = 0;
    for axis in [0, 1].repeat(MAX_PRUNING_ROUNDS) {
        cancel.check()?;
        let (totals, mut members) = (table.compute_line_sums(axis, &layer), layer.members.clone());
        let observed_count: f64 = members[axis].iter().map(|&index| totals(index).count).sum();
        let count_effects =
            |axis: usize| if effect_flags[axis] { members[axis].len() as f64 - 1.0 } else { 0.0 };
        let degrees_of_freedom = observed_count - 1.0 - count_effects(0) - count_effects(1);
        if degrees_of_freedom <= 0.0 || observed_count == 0.0 {
            return Ok(LayerCandidate::default());
        }
        members[axis].retain(|&index| {
            let residual_squares = totals(index).residual_squares_after(layer.effects[axis][index]);
            residual_squares / degrees_of_freedom
                < (1.0 - release_threshold) * totals(index).squares / observed_count
        });
        unchanged_count = if members == layer.members { unchanged_count + 1 } else { 0 };
        match unchanged_count {
            0 => layer = Layer::fit_least_squares(table, members, effect_flags),
            1 => {}
            _ => break,
        }
    }
    let mut size = 0.0;
    for &i in &layer.members[0] {
        let observed = layer.members[1].iter().filter(|&&j| !table.line(1, i)[j].is_nan());
        let get_value = |&j: &usize| layer.mean + layer.effects[0][i] + layer.effects[1][j];
        size += observed.map(|j| get_value(j).powi(2)).sum::<f64>();
    }
    Ok(LayerCandidate { members: layer.members, size })
}
