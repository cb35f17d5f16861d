//! The M-step of each covariance model (Celeux and Govaert 1995), from the components' scatters.

use super::Failure;
use super::matrix::Matrix;
use super::rotation::Rotation;
use crate::error::{CancelToken, Error, Result};
use std::sync::Arc;

/// An inner iteration ends at this relative change, as mclust's do, or after [`MAX_ROUNDS`].
const CONVERGENCE_TOLERANCE: f64 = 1.5e-8;
const MAX_ROUNDS: usize = 1000;
/// Common axes that have not converged after this many rounds are in a nearly flat direction, which
/// takes hundreds of rounds on many columns. Successive over-relaxation takes longer steps there.
const UNRELAXED_ROUNDS: usize = 10;
const RELAXATION: f64 = 1.8;
/// After this many rounds, the common axes are accepted once a round adds less than
/// [`MIN_RELATIVE_GAIN`] of the M-step's gain. The next M-step continues from them.
const EXACT_ROUNDS: usize = 20;
const MIN_RELATIVE_GAIN: f64 = 0.01;

/// The constraint on a property across components: that of the identity matrix, equal, or variable.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Constraint {
    I,
    E,
    V,
}
use Constraint::{E, I, V};

#[derive(Debug, Clone, Copy)]
pub struct Model {
    volume: Constraint,
    shape: Constraint,
    orientation: Constraint,
}

impl std::str::FromStr for Model {
    type Err = Error;

    /// Parses one of mclust's 14 model names.
    fn from_str(name: &str) -> Result<Self> {
        let parse_letter = |c| [('I', I), ('E', E), ('V', V)].into_iter().find(|pair| pair.0 == c);
        match name.chars().map(|c| parse_letter(c).map(|pair| pair.1)).collect::<Vec<_>>()[..] {
            [Some(volume @ (E | V)), Some(shape), Some(orientation)]
                if shape != I || orientation == I =>
            {
                Ok(Self { volume, shape, orientation })
            }
            _ => Err(Error::Invalid(format!("the kernel has no covariance model {name:?}"))),
        }
    }
}

/// The axes along which a component's coordinates are independent. Their determinant is 1 or -1.
pub enum Axes {
    Columns,
    Triangular(Matrix),
    Rotated(Matrix),
}

/// The axes, which components may share, and the variance along each.
#[derive(Clone)]
pub struct Covariance {
    pub axes: Arc<Axes>,
    pub variances: Vec<f64>,
}

impl Covariance {
    /// Returns the inverse of the covariance matrix.
    pub fn compute_precision(&self, cancel: &CancelToken) -> FitResult<Matrix> {
        self.axes_matrix().compute_precision(&self.variances, cancel)
    }

    fn axes_matrix(&self) -> Matrix {
        match &*self.axes {
            Axes::Columns => Matrix::identity(self.variances.len()),
            Axes::Triangular(axes) | Axes::Rotated(axes) => axes.clone(),
        }
    }
}

type FitResult<T> = std::result::Result<T, Failure>;

/// The axes, per component or shared by all, and each component's scatter along them.
type AxisScatters = (Vec<Arc<Axes>>, Vec<Vec<f64>>);

/// The input of the covariance fit: each component's scatter matrix and effective row count.
#[derive(Clone, Copy)]
pub struct FitInput<'a> {
    pub scatters: &'a [Matrix],
    pub counts: &'a [f64],
    /// The result of the last M-step. Iterations continue from it, so that the likelihood never
    /// decreases.
    pub previous: &'a [Covariance],
    pub cancel: &'a CancelToken,
}

impl Model {
    pub fn is_diagonal(self) -> bool {
        self.orientation == I
    }

    /// Returns whether the model is EEE, whose M-step uses only the sum of the scatter matrices.
    pub fn is_tied(self) -> bool {
        [self.volume, self.shape, self.orientation] == [E; 3]
    }

    /// Returns whether a component's covariance is singular if its scatter is, or drifts to
    /// singularity while missing values (`has_missing`) conceal that.
    pub fn needs_full_scatters(self, has_missing: bool) -> bool {
        self.shape == V && (self.orientation == V || self.orientation == E && has_missing)
    }

    pub fn fit_covariances(self, input: FitInput) -> FitResult<Vec<Covariance>> {
        let FitInput { scatters, counts, previous, cancel } = input;
        let mut volumes: Vec<f64> = previous
            .iter()
            .map(|previous_covariance| geometric_mean(&previous_covariance.variances))
            .collect();
        let (axes, axis_scatters): AxisScatters = match (self.shape, self.orientation) {
            (_, I) => {
                (vec![Arc::new(Axes::Columns)], scatters.iter().map(Matrix::diagonal).collect())
            }
            (E, E) => return self.fit_proportional(input, volumes),
            (_, E) => self.fit_common_axes(input)?,
            (V, _) => {
                let fit_axes = |scatter: &Matrix| scatter.decorrelate(cancel);
                let decompositions: Vec<_> =
                    scatters.iter().map(fit_axes).collect::<FitResult<_>>()?;
                decompositions
                    .into_iter()
                    .map(|(axes, axis_scatters)| (Arc::new(Axes::Triangular(axes)), axis_scatters))
                    .unzip()
            }
            _ => {
                let fit_axes = |(scatter, previous_covariance): (_, &Covariance)| {
                    let Rotation { axes, mut axis_scatters, .. } = Rotation::find_principal_axes(
                        previous_covariance.axes_matrix(),
                        scatter,
                        cancel,
                    )?;
                    Ok((Arc::new(Axes::Rotated(axes)), axis_scatters.swap_remove(0)))
                };
                scatters.iter().zip(previous).map(fit_axes).collect::<FitResult<_>>()?
            }
        };
        let variances = self.fit_variances(&axis_scatters, counts, &mut volumes);
        Ok(axes
            .into_iter()
            .cycle()
            .zip(variances)
            .map(|(axes, variances)| Covariance { axes, variances })
            .collect())
    }

    /// Returns the variances along fixed axes, from the components' `axis_scatters`.
    fn fit_variances(
        self,
        axis_scatters: &[Vec<f64>],
        counts: &[f64],
        volumes: &mut [f64],
    ) -> Vec<Vec<f64>> {
        let (dimension_count, total) = (axis_scatters[0].len(), counts.iter().sum::<f64>());
        let compute_pooled = |divisors: &[f64]| {
            let mut sum = vec![0.0; dimension_count];
            for (axis_scatters, divisor) in axis_scatters.iter().zip(divisors) {
                sum.iter_mut()
                    .zip(axis_scatters)
                    .for_each(|(sum, axis_scatter)| *sum += axis_scatter / divisor);
            }
            sum
        };
        let iter_unconstrained = || {
            axis_scatters
                .iter()
                .zip(counts)
                .map(|(axis_scatters, count)| scale_values(axis_scatters, count.recip()))
        };
        let make_spherical = |variances: Vec<f64>| {
            vec![variances.iter().sum::<f64>() / dimension_count as f64; dimension_count]
        };
        match (self.volume, self.shape) {
            (E, I) => {
                vec![make_spherical(compute_pooled(&vec![total; counts.len()])); counts.len()]
            }
            (E, E) => vec![compute_pooled(&vec![total; counts.len()]); counts.len()],
            (_, I) => iter_unconstrained().map(make_spherical).collect(),
            (E, _) => {
                let sizes: Vec<f64> = axis_scatters
                    .iter()
                    .map(|axis_scatters| geometric_mean(axis_scatters))
                    .collect();
                let volume = sizes.iter().sum::<f64>() / total;
                axis_scatters
                    .iter()
                    .zip(sizes)
                    .map(|(axis_scatters, determinant_root)| {
                        scale_values(axis_scatters, volume / determinant_root)
                    })
                    .collect()
            }
            (_, V) => iter_unconstrained().collect(),
            _ => {
                let shape = fit_shape_and_volumes(volumes, counts, |volumes| {
                    let shape = scale_to_unit_volume(&compute_pooled(volumes));
                    let compute_mean_ratio = |axis_scatters: &Vec<f64>| {
                        sum_ratios(axis_scatters, &shape) / dimension_count as f64
                    };
                    Ok((axis_scatters.iter().map(compute_mean_ratio).collect(), shape))
                });
                let shape = shape.unwrap_or_else(|_| vec![f64::NAN; dimension_count]);
                volumes.iter().map(|&volume| scale_values(&shape, volume)).collect()
            }
        }
    }

    /// Fits EEE and VEE: one matrix, times each component's volume.
    fn fit_proportional(
        self,
        input: FitInput,
        mut volumes: Vec<f64>,
    ) -> FitResult<Vec<Covariance>> {
        let FitInput { scatters, counts, cancel, .. } = input;
        let (axes, shape) = if self.volume == E {
            volumes.fill(1.0);
            pool_scatters(scatters, &vec![counts.iter().sum(); counts.len()]).decorrelate(cancel)?
        } else {
            fit_shape_and_volumes(&mut volumes, counts, |volumes| {
                let (axes, axis_scatters) = pool_scatters(scatters, volumes).decorrelate(cancel)?;
                let shape = scale_to_unit_volume(&axis_scatters);
                let inverse = axes.compute_precision(&shape, cancel)?;
                let compute_mean_ratio =
                    |scatter: &Matrix| inner_product(&inverse, scatter) / shape.len() as f64;
                Ok((scatters.iter().map(compute_mean_ratio).collect(), (axes, shape)))
            })?
        };
        let axes = Arc::new(Axes::Triangular(axes));
        Ok(volumes
            .iter()
            .map(|&volume| Covariance {
                axes: axes.clone(),
                variances: scale_values(&shape, volume),
            })
            .collect())
    }

    /// Fits EVE and VVE, alternating between the axes and the variances. For VVE, mclust fits the
    /// axes as if the volumes were equal, which is not the maximum.
    fn fit_common_axes(self, input: FitInput) -> FitResult<AxisScatters> {
        let FitInput { scatters, counts, previous, cancel } = input;
        scatters.iter().try_for_each(|scatter| scatter.decorrelate(cancel).map(drop))?;
        let mut initial_axes = previous[0].axes_matrix();
        if matches!(*previous[0].axes, Axes::Columns) {
            initial_axes = Rotation::find_principal_axes(
                initial_axes,
                &pool_scatters(scatters, &vec![1.0; counts.len()]),
                cancel,
            )?
            .axes;
        }
        let mut rotation = Rotation::new(initial_axes, scatters, cancel)?;
        let (mut initial_cost, mut previous_cost) = (None, f64::INFINITY);
        let value_count = counts.iter().sum::<f64>() * scatters[0].column_count as f64;
        for round in 0..MAX_ROUNDS {
            let variances = self.fit_variances(&rotation.axis_scatters, counts, &mut []);
            // Minus twice the log-likelihood per value, up to a constant.
            let logs = variances.iter().zip(counts).map(|(v, count)| count * sum_logs(v));
            let cost = logs.sum::<f64>() / value_count;
            let (gain, total_gain) =
                (previous_cost - cost, *initial_cost.get_or_insert(cost) - cost);
            let is_slow = round >= EXACT_ROUNDS && gain < MIN_RELATIVE_GAIN * total_gain;
            if cost.is_nan() || gain <= CONVERGENCE_TOLERANCE || is_slow {
                break;
            }
            previous_cost = cost;
            let weights: Vec<_> =
                variances.iter().map(|v| v.iter().map(|v| v.recip()).collect()).collect();
            rotation.run_sweep(
                &weights,
                if round < UNRELAXED_ROUNDS { 1.0 } else { RELAXATION },
                cancel,
            )?;
        }
        Ok((vec![Arc::new(Axes::Rotated(rotation.axes))], rotation.axis_scatters))
    }
}

/// Fits a shared shape and `volumes` alternately. For fixed volumes, `shape` returns each
/// component's mean ratio of scatter to the best shape, and that shape.
fn fit_shape_and_volumes<T>(
    volumes: &mut [f64],
    counts: &[f64],
    shape: impl Fn(&[f64]) -> FitResult<(Vec<f64>, T)>,
) -> FitResult<T> {
    let total: f64 = counts.iter().sum();
    for round in 1.. {
        let ((ratios, solution), mut gain) = (shape(volumes)?, 0.0);
        for ((volume, ratio), count) in volumes.iter_mut().zip(ratios).zip(counts) {
            let change = ratio / count / *volume - 1.0;
            gain += count / total * change * change;
            *volume = ratio / count;
        }
        if gain.is_nan() {
            break;
        }
        if gain <= CONVERGENCE_TOLERANCE * 1e-4 || round == MAX_ROUNDS {
            return Ok(solution);
        }
    }
    Err(Failure::Singular)
}

fn pool_scatters(scatters: &[Matrix], divisors: &[f64]) -> Matrix {
    let mut sum = Matrix::zeros(scatters[0].row_count, scatters[0].column_count);
    scatters
        .iter()
        .zip(divisors)
        .for_each(|(scatter, divisor)| sum.add_scaled(scatter, divisor.recip()));
    sum
}

pub fn inner_product(a: &Matrix, b: &Matrix) -> f64 {
    crate::simd::dot(a.values(), b.values())
}

fn scale_values(values: &[f64], factor: f64) -> Vec<f64> {
    values.iter().map(|v| v * factor).collect()
}

fn sum_ratios(values: &[f64], divisors: &[f64]) -> f64 {
    values.iter().zip(divisors).map(|(value, divisor)| value / divisor).sum()
}

fn scale_to_unit_volume(values: &[f64]) -> Vec<f64> {
    scale_values(values, geometric_mean(values).recip())
}

fn geometric_mean(values: &[f64]) -> f64 {
    (sum_logs(values) / values.len() as f64).exp()
}

/// Returns the sum of the logarithms of `values`, with few calls to `ln`.
#[inline(always)]
pub fn sum_logs<'a>(values: impl IntoIterator<Item = &'a f64>) -> f64 {
    let (mut sum, mut product) = (0.0, 1.0);
    for &value in values {
        product *= value.max(0.0);
        if !(1e-80..1e80).contains(&product) {
            (sum, product) = (sum + product.ln(), 1.0);
        }
    }
    sum + product.ln()
}
