//! The M-step: from the E-step's sums to the next parameters.

use super::covariance::{Axes, Covariance, FitInput};
use super::data::Form;
use super::embedding::Embedding;
use super::expectation::Expectation;
use super::matrix::Matrix;
use super::sums::ComponentSums;
use super::{Failure, Mixture, Options, Parameters};
use crate::error::CancelToken;
use std::sync::Arc;

impl Mixture {
    pub(super) fn run_m_step(
        &self,
        options: &Options,
        cancel: &CancelToken,
    ) -> Result<Parameters, Failure> {
        let Expectation { sums, noise, .. } = &self.expectation;
        let mut weights: Vec<f64> = sums.iter().map(|sums| sums.count).collect();
        let min_count = weights.iter().copied().fold(f64::INFINITY, f64::min);
        if min_count <= f64::EPSILON.sqrt() {
            return Err(Failure::Empty);
        }
        // With missing values, such a component would collapse too slowly for the collapse to be
        // detected.
        let count_block_columns = |&block_label: &usize| {
            options.blocks.iter().filter(|&&other| other == block_label).count()
        };
        let max_block_size = options
            .blocks
            .iter()
            .map(count_block_columns)
            .max()
            .unwrap_or(usize::MAX)
            .min(self.data.column_count());
        if options.prior.is_none()
            && options.model.needs_full_scatters(self.data.has_missing)
            && min_count <= max_block_size as f64 + 0.5
        {
            return Err(Failure::TooFewRows);
        }

        let (means, scatters) = self
            .compute_moments(options.prior.as_ref().map_or(0.0, |prior| prior.shrinkage), cancel)?;
        let (covariances, column_covariances) = match &options.embedding {
            None => (
                options.fit_covariances(
                    scatters,
                    &weights,
                    &self.parameters.covariances,
                    cancel,
                )?,
                Vec::new(),
            ),
            Some(embedding) => {
                self.fit_in_columns(options, embedding, &scatters, &weights, cancel)?
            }
        };
        if !covariances.iter().all(|covariance| self.is_regular(covariance)) {
            return Err(Failure::Singular);
        }
        weights.resize(self.parameters.weights.len(), *noise);
        let total: f64 = weights.iter().sum();
        weights.iter_mut().for_each(|weight| *weight /= total);
        Ok(Parameters { weights, means, covariances, column_covariances })
    }

    /// Returns the projected covariances and those in the columns, after a few rounds of an inner
    /// EM.
    fn fit_in_columns(
        &self,
        options: &Options,
        embedding: &Embedding,
        scatters: &[Matrix],
        counts: &[f64],
        cancel: &CancelToken,
    ) -> Result<(Vec<Covariance>, Vec<Covariance>), Failure> {
        let mut column_covariances = self.parameters.column_covariances.clone();
        if column_covariances.is_empty() {
            let variances =
                vec![self.parameters.covariances[0].variances[0]; embedding.full_dimension()];
            column_covariances =
                vec![Covariance { axes: Arc::new(Axes::Columns), variances }; counts.len()];
        }
        let project = |column_covariances: &[Covariance]| -> Result<Vec<_>, _> {
            column_covariances
                .iter()
                .map(|component| embedding.project(component, cancel))
                .collect()
        };
        let mut projections = project(&column_covariances)?;
        // The more dimensions are hidden, the slower the rounds converge.
        for _ in 0..=(embedding.full_dimension() - embedding.subspace_dimension()).min(8) {
            let components = projections.iter().zip(scatters).zip(counts);
            let expected = components.map(|((component, scatter), &count)| {
                component.expected_scatter(scatter, count, cancel)
            });
            column_covariances = options.fit_covariances(
                expected.collect::<Result<_, _>>()?,
                counts,
                &column_covariances,
                cancel,
            )?;
            projections = project(&column_covariances)?;
        }
        Ok((
            projections.into_iter().map(|component| component.covariance).collect(),
            column_covariances,
        ))
    }

    /// Returns whether every variance exceeds rounding error, relative to the data and to the other
    /// variances.
    fn is_regular(&self, Covariance { axes, variances }: &Covariance) -> bool {
        // Subtracting the contribution of a missing value or an unknown offset costs precision.
        let has_contrasts = matches!(self.data.form, Form::Diagonal { contrasts: true });
        let relative_floor = if self.data.has_missing || has_contrasts { 1e-12 } else { 1e-16 };
        if matches!(**axes, Axes::Rotated(_)) {
            let min_variance = self.data.variances.iter().copied().fold(f64::INFINITY, f64::min);
            let min_allowed = (1e-13 * variances.iter().copied().fold(0.0, f64::max))
                .max(relative_floor * min_variance);
            variances.iter().all(|&variance| variance > min_allowed && variance.is_finite())
        } else {
            variances.iter().zip(&self.data.variances).all(|(&variance, data_variance)| {
                variance > relative_floor * data_variance && variance.is_finite()
            })
        }
    }

    /// Returns each component's new mean, and its expected scatter about that mean.
    pub(super) fn compute_moments(
        &self,
        shrinkage: f64,
        cancel: &CancelToken,
    ) -> Result<(Vec<Vec<f64>>, Vec<Matrix>), Failure> {
        let column_count = self.data.column_count();
        let compute_component =
            |(c, (sums, previous_mean)): (usize, (&ComponentSums, &Vec<f64>))| {
                let shift: Vec<f64> = sums.residuals.row(0)[..column_count]
                    .iter()
                    .map(|sum| sum / sums.weight)
                    .collect();
                let mean: Vec<f64> = previous_mean
                    .iter()
                    .zip(&shift)
                    .map(|(previous_mean, shift)| previous_mean + shift)
                    .collect();
                let shrinkage_factor = sums.weight / (sums.weight + shrinkage);
                let compute_change = |i: usize, j: usize| {
                    shrinkage * shrinkage_factor * mean[i] * mean[j]
                        - sums.weight * shift[i] * shift[j]
                };
                let get_lower =
                    |matrix: &Matrix, i: usize, j: usize| matrix.row(i.max(j))[i.min(j)];
                let scatter = match &self.data.form {
                    Form::Diagonal { .. } => Matrix::from_fn(1, column_count, |_, j| {
                        sums.products.row(0)[j] + sums.offset_variance_sum + compute_change(j, j)
                    }),
                    Form::Dense { directions } => {
                        let get_entry =
                            |i, j| get_lower(&sums.products, i, j) + compute_change(i, j);
                        let mut scatter = Matrix::from_fn(column_count, column_count, get_entry);
                        if let Some(missing_covariances) = &self.expectation.missing_covariances {
                            let direction_count = directions.row_count;
                            let missing_covariances =
                                Matrix::from_fn(direction_count, direction_count, |i, j| {
                                    missing_covariances.row(i.max(j) * direction_count + i.min(j))
                                        [c]
                                });
                            let missing_covariances =
                                missing_covariances.multiply(directions, cancel)?;
                            scatter.add_scaled(
                                &directions.transpose().multiply(&missing_covariances, cancel)?,
                                1.0,
                            );
                        }
                        scatter
                    }
                };
                Ok((mean.iter().map(|mean| shrinkage_factor * mean).collect::<Vec<_>>(), scatter))
            };
        self.expectation
            .sums
            .iter()
            .zip(&self.parameters.means)
            .enumerate()
            .map(compute_component)
            .collect()
    }
}

impl Options {
    /// Returns the model's covariances, after adding the prior to `scatters` and zeroing the
    /// entries between blocks.
    fn fit_covariances(
        &self,
        mut scatters: Vec<Matrix>,
        counts: &[f64],
        previous: &[Covariance],
        cancel: &CancelToken,
    ) -> Result<Vec<Covariance>, Failure> {
        let mut counts = counts.to_vec();
        if let Some(prior) = &self.prior {
            let (row_count, column_count) = (scatters[0].row_count, scatters[0].column_count);
            let prior_scatter = Matrix::from_fn(row_count, column_count, |i, j| {
                prior.scatter[i * column_count + j]
            });
            scatters.iter_mut().for_each(|scatter| scatter.add_scaled(&prior_scatter, 1.0));
            counts.iter_mut().for_each(|count| *count += prior.count);
        }
        for scatter in &mut scatters {
            for (i, block_label) in self.blocks.iter().enumerate() {
                let entries = scatter.row_mut(i).iter_mut().zip(&self.blocks);
                entries.filter(|entry| entry.1 != block_label).for_each(|entry| *entry.0 = 0.0);
            }
        }
        self.model.fit_covariances(FitInput {
            scatters: &scatters,
            counts: &counts,
            previous,
            cancel,
        })
    }
}
