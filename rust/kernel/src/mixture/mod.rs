//! Gaussian mixtures by EM, under mclust's covariance models, on the observed part of each row.
//!
//! An iteration is an M-step and then an E-step, as in mclust. A fit can be paused and resumed, so
//! that a caller can compare several initializations and continue the best.

mod covariance;
mod data;
mod density;
mod eigenvectors;
mod embedding;
mod expectation;
mod matrix;
mod maximisation;
mod missing;
mod pooled;
mod rotation;
mod sums;
mod sweep;

pub use covariance::Model;
pub use data::{Data, OutlierModel};
pub use embedding::Embedding;

use crate::Rows;
use crate::error::{CancelToken, Error, Result, require};
use covariance::{Axes, Covariance};
use data::Form;
use expectation::{Expectation, Output, run_e_step};
use matrix::Matrix;
use std::sync::Arc;

/// The reason why a fit has no valid maximum.
#[derive(Debug, Clone, Copy, PartialEq, thiserror::Error)]
pub enum Failure {
    #[error("a component is empty")]
    Empty,
    #[error("a component has too few rows for a covariance of its own")]
    TooFewRows,
    #[error("a component has collapsed: its covariance is singular")]
    Singular,
    /// Only propagated out of a step, which takes minutes at some thousand columns.
    #[error("cancelled")]
    Cancelled,
}

fn check_cancelled(cancel: &CancelToken) -> std::result::Result<(), Failure> {
    cancel.check().map_err(|_| Failure::Cancelled)
}

#[derive(Clone)]
struct Parameters {
    /// The weight of each component, with that of the noise last, if any.
    weights: Vec<f64>,
    means: Vec<Vec<f64>>,
    covariances: Vec<Covariance>,
    /// Under an embedding, the covariances of which `covariances` are the projections.
    column_covariances: Vec<Covariance>,
}

/// The conjugate prior (Fraley and Raftery 2007), as its contribution to each component.
#[derive(Clone)]
pub struct Prior {
    /// The prior on the mean counts as this many rows at the origin.
    pub shrinkage: f64,
    /// A scatter matrix, row-major or as its diagonal; it counts as `count` rows.
    pub scatter: Vec<f64>,
    pub count: f64,
}

#[derive(Clone)]
pub struct Options {
    pub model: Model,
    /// Each column's block, or empty. Columns in different blocks are independent within a
    /// component.
    pub blocks: Vec<usize>,
    /// Present if the model, the blocks and the prior's scatter refer to more columns than the rows
    /// have.
    pub embedding: Option<Embedding>,
    pub prior: Option<Prior>,
    /// EM ends when the relative change of the log-likelihood is at most this.
    pub tolerance: f64,
}

#[derive(Clone)]
pub struct Mixture {
    data: Arc<Data>,
    parameters: Parameters,
    expectation: Expectation,
    /// The log-likelihood after each iteration.
    pub trace: Vec<f64>,
    pub converged: bool,
    pub failure: Option<Failure>,
}

impl Mixture {
    /// Prepares the first M-step from `labels`. The label `k` is the noise, and -1 excludes a row
    /// from that step.
    pub fn from_labels(
        data: Arc<Data>,
        labels: &[i32],
        k: usize,
        cancel: &CancelToken,
    ) -> Result<Self> {
        require(labels.len() == data.row_count() && k > 0, "each row needs a label")?;
        let min_variance =
            data.variances.iter().fold(f64::MIN_POSITIVE, |max_variance, &v| max_variance.max(v))
                * 1e-12;
        // Missing values are first imputed as if the coordinates were independent. Where those are
        // not the columns, the choice of basis must not matter, and so their variances are all
        // equal.
        let is_in_basis = match &data.form {
            Form::Dense { directions } => directions.row_count != directions.column_count,
            Form::Diagonal { .. } => false,
        };
        let create_independent = |mut variances: Vec<f64>| {
            let mean = variances.iter().sum::<f64>() / variances.len() as f64;
            variances
                .iter_mut()
                .for_each(|v| *v = if is_in_basis { mean } else { *v }.max(min_variance));
            vec![Covariance { axes: Arc::new(Axes::Columns), variances }; k]
        };
        let parameters = Parameters {
            weights: vec![1.0; k + usize::from(matches!(data.outliers, OutlierModel::Noise(_)))],
            means: vec![vec![0.0; data.column_count()]; k],
            covariances: create_independent(data.variances.clone()),
            column_covariances: Vec::new(),
        };
        let mut mixture = Self::new(data, parameters, Output::SumsForLabels(labels), cancel)?;
        if mixture.expectation.sums.iter().any(|sums| sums.count == 0.0) {
            return Ok(mixture);
        }
        // Sums about the means lose no precision. Missing values need a few rounds to approach the
        // means.
        for _ in 0..if mixture.data.has_missing { 3 } else { 1 } {
            let (means, scatters) =
                mixture.compute_moments(0.0, cancel).map_err(|_| Error::Cancelled)?;
            let total: f64 = mixture.expectation.sums.iter().map(|sums| sums.count).sum();
            let diagonals: Vec<_> = scatters.iter().map(Matrix::diagonal).collect();
            let compute_pooled =
                |j: usize| diagonals.iter().map(|diagonal| diagonal[j]).sum::<f64>() / total;
            mixture.parameters.covariances =
                create_independent((0..mixture.data.column_count()).map(compute_pooled).collect());
            mixture.parameters.means = means;
            mixture.expectation = run_e_step(
                &mixture.data,
                &mixture.parameters,
                Output::SumsForLabels(labels),
                cancel,
            )?;
        }
        Ok(mixture)
    }

    /// Creates a mixture from each component's weight, mean, variances and, in the dense form,
    /// `axes`.
    pub fn from_parameters(
        data: Arc<Data>,
        weights: Vec<f64>,
        [means, variances]: [Rows; 2],
        axes: Option<Rows>,
        cancel: &CancelToken,
    ) -> Result<Self> {
        let (k, column_count) = (means.row_count(), data.column_count());
        let is_valid = weights.len()
            == k + usize::from(matches!(data.outliers, OutlierModel::Noise(_)))
            && [means, variances]
                .iter()
                .all(|rows| (rows.row_count(), rows.column_count()) == (k, column_count))
            && axes.is_none_or(|axes| {
                matches!(data.form, Form::Dense { .. })
                    && (axes.row_count(), axes.column_count()) == (k * column_count, column_count)
            });
        require(is_valid, "the parameters do not fit the data")?;
        let build_covariance = |(c, variances): (usize, &[f64])| {
            let component_axes = axes.map(|axes| {
                Matrix::from_fn(column_count, column_count, |i, j| {
                    axes.row(c * column_count + i)[j]
                })
            });
            Covariance {
                axes: Arc::new(component_axes.map_or(Axes::Columns, Axes::Rotated)),
                variances: variances.to_vec(),
            }
        };
        let covariances = variances.iter().enumerate().map(build_covariance).collect();
        let parameters = Parameters {
            weights,
            means: means.iter().map(<[f64]>::to_vec).collect(),
            covariances,
            column_covariances: Vec::new(),
        };
        Self::new(data, parameters, Output::Sums, cancel)
    }

    fn new(
        data: Arc<Data>,
        parameters: Parameters,
        output: Output,
        cancel: &CancelToken,
    ) -> Result<Self> {
        let expectation = run_e_step(&data, &parameters, output, cancel)?;
        Ok(Self {
            data,
            parameters,
            expectation,
            trace: Vec::new(),
            converged: false,
            failure: None,
        })
    }

    /// Iterates until the fit converges, fails, or has run `max_iterations` in total.
    pub fn run_iterations(
        &mut self,
        options: &Options,
        max_iterations: usize,
        cancel: &CancelToken,
    ) -> Result<()> {
        let is_dense = matches!(self.data.form, Form::Dense { .. });
        let column_count =
            options.embedding.as_ref().map_or(self.data.column_count(), Embedding::full_dimension);
        let matches_data = |basis: &Embedding| {
            is_dense
                && basis.subspace_dimension() == self.data.column_count()
                && basis.subspace_dimension() <= column_count
        };
        let scatter_length = if is_dense { column_count * column_count } else { column_count };
        let is_valid = (is_dense || options.model.is_diagonal() && options.blocks.is_empty())
            && options.embedding.as_ref().is_none_or(matches_data)
            && [0, column_count].contains(&options.blocks.len())
            && options.prior.as_ref().is_none_or(|prior| prior.scatter.len() == scatter_length);
        require(is_valid, "the model does not fit the data")?;
        let is_tied = options.model.is_tied() && options.embedding.is_none();
        if self.expectation.is_pooled && !is_tied {
            self.expectation = run_e_step(&self.data, &self.parameters, Output::Sums, cancel)?;
        }
        while self.trace.len() < max_iterations && !self.converged && self.failure.is_none() {
            let next = self.run_m_step(options, cancel);
            cancel.check()?;
            match next {
                Ok(parameters) => self.parameters = parameters,
                Err(failure) => {
                    self.failure = Some(failure);
                    break;
                }
            }
            let is_pooled = is_tied && pooled::can_pool_products(&self.data, &self.parameters);
            self.expectation = if is_pooled {
                pooled::run_pooled_e_step(&self.data, &self.parameters, cancel)?
            } else {
                run_e_step(&self.data, &self.parameters, Output::Sums, cancel)?
            };
            let log_likelihood = self.expectation.log_likelihood;
            let is_within_tolerance = |previous: &f64| {
                (log_likelihood - previous).abs()
                    <= options.tolerance * (1.0 + log_likelihood.abs())
            };
            self.converged = self.trace.last().is_some_and(is_within_tolerance);
            self.failure = (!log_likelihood.is_finite()).then_some(Failure::Singular);
            self.trace.push(log_likelihood);
        }
        Ok(())
    }

    pub fn log_likelihood(&self) -> f64 {
        self.expectation.log_likelihood
    }

    /// Returns the sum of the logarithms of each row's largest membership, which ICL adds to BIC
    /// twice.
    pub fn log_certainty(&self) -> f64 {
        self.expectation.log_certainty
    }

    /// Returns the memberships, row-major with the noise last.
    pub fn compute_memberships(&self, cancel: &CancelToken) -> Result<Vec<f64>> {
        Ok(run_e_step(&self.data, &self.parameters, Output::Memberships, cancel)?.memberships)
    }

    pub fn weights(&self) -> &[f64] {
        &self.parameters.weights
    }

    pub fn means(&self) -> &[Vec<f64>] {
        &self.parameters.means
    }

    /// Yields each component's variances along its axes, and those axes as rows unless they are the
    /// columns.
    pub fn covariances(&self) -> impl Iterator<Item = (&[f64], Option<Vec<f64>>)> {
        let Parameters { covariances, column_covariances, .. } = &self.parameters;
        if column_covariances.is_empty() { covariances } else { column_covariances }.iter().map(
            |Covariance { axes, variances }| {
                let rows = match &**axes {
                    Axes::Columns => None,
                    Axes::Triangular(axes) | Axes::Rotated(axes) => Some(
                        (0..axes.row_count)
                            .flat_map(|i| &axes.row(i)[..axes.column_count])
                            .copied()
                            .collect(),
                    ),
                };
                (&variances[..], rows)
            },
        )
    }
}
