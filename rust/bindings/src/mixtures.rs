//! Gaussian mixtures: prepared rows, and fits that can be resumed.

use crate::convert::{Matrix, Vector, as_row_major, to_matrix, to_py_error, to_rows};
use crate::workers::ThreadPool;
use genekin_kernel::mixture::{self, Data, Embedding, Options, OutlierModel, Prior};
use numpy::{IntoPyArray, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;
use rayon::prelude::*;
use std::sync::Arc;

#[pyclass(frozen)]
pub struct MixtureData(Arc<Data>);

#[pymethods]
impl MixtureData {
    /// For the dense form, `missing_directions` is the missing directions and each row's mask over them.
    #[new]
    fn new(
        py: Python,
        values: PyReadonlyArray2<f64>,
        missing_directions: Option<(PyReadonlyArray2<f64>, PyReadonlyArray2<bool>)>,
        contrasts: bool,
        noise: Option<PyReadonlyArray1<f64>>,
        degrees_of_freedom: Option<f64>,
    ) -> PyResult<Self> {
        let outliers = match (noise, degrees_of_freedom) {
            (Some(noise), _) => OutlierModel::Noise(noise.as_slice()?.to_vec()),
            (None, Some(degrees_of_freedom)) => OutlierModel::Student(degrees_of_freedom),
            (None, None) => OutlierModel::None,
        };
        let values = to_rows(&values)?;
        let data = match &missing_directions {
            Some((directions, mask)) => {
                let (directions, mask) = (to_rows(directions)?, as_row_major(mask)?.0);
                py.detach(|| Data::new_dense(values, directions, mask, outliers))
            }
            None => py.detach(|| Data::new_diagonal(values, contrasts, outliers)),
        };
        Ok(Self(Arc::new(data.map_err(to_py_error)?)))
    }

    fn initialize_from_labels(
        &self,
        py: Python,
        workers: &ThreadPool,
        labels: PyReadonlyArray1<i32>,
        k: usize,
    ) -> PyResult<Mixture> {
        let labels = labels.as_slice()?;
        workers
            .run(py, |cancel| mixture::Mixture::from_labels(self.0.clone(), labels, k, cancel))
            .map(Mixture)
    }

    fn initialize_from_parameters(
        &self,
        py: Python,
        workers: &ThreadPool,
        weights: Vec<f64>,
        means: PyReadonlyArray2<f64>,
        variances: PyReadonlyArray2<f64>,
        axes: Option<PyReadonlyArray2<f64>>,
    ) -> PyResult<Mixture> {
        let (moments, axes) =
            ([to_rows(&means)?, to_rows(&variances)?], axes.as_ref().map(to_rows).transpose()?);
        workers
            .run(py, |cancel| {
                mixture::Mixture::from_parameters(self.0.clone(), weights, moments, axes, cancel)
            })
            .map(Mixture)
    }
}

#[pyclass(frozen)]
pub struct MixtureModel(Options);

#[pymethods]
impl MixtureModel {
    #[new]
    fn new(
        name: &str,
        blocks: Vec<usize>,
        basis: Option<PyReadonlyArray2<f64>>,
        prior: Option<(f64, Vec<f64>, f64)>,
        tolerance: f64,
    ) -> PyResult<Self> {
        let prior = prior.map(|(shrinkage, scatter, count)| Prior { shrinkage, scatter, count });
        let embedding = basis.as_ref().map(to_rows).transpose()?.map(Embedding::new);
        Ok(Self(Options {
            model: name.parse().map_err(to_py_error)?,
            blocks,
            embedding,
            prior,
            tolerance,
        }))
    }
}

#[pyclass(frozen)]
pub struct Mixture(mixture::Mixture);

/// The weights, the means, the variances along the axes, and all axes flattened; empty if they are
/// the columns.
type Parameters<'py> = (Vec<f64>, Matrix<'py, f64>, Matrix<'py, f64>, Vector<'py, f64>);

#[pymethods]
impl Mixture {
    /// Returns the log-likelihood, the log certainty, the iteration count, convergence, and any
    /// failure.
    fn get_state(&self) -> (f64, f64, usize, bool, Option<String>) {
        let fit = &self.0;
        let failure = fit.failure.map(|failure| failure.to_string());
        (fit.log_likelihood(), fit.log_certainty(), fit.trace.len(), fit.converged, failure)
    }

    fn get_trace(&self) -> Vec<f64> {
        self.0.trace.clone()
    }

    fn get_parameters<'py>(&self, py: Python<'py>) -> Parameters<'py> {
        let means = self.0.means();
        let shape = (means.len(), means[0].len());
        let (variances, axes): (Vec<_>, Vec<_>) = self.0.covariances().unzip();
        let axes: Vec<f64> = axes.into_iter().flatten().flatten().collect();
        let variances = to_matrix(py, variances.concat(), (shape.0, variances[0].len()));
        (
            self.0.weights().to_vec(),
            to_matrix(py, means.concat(), shape),
            variances,
            axes.into_pyarray(py),
        )
    }

    fn compute_memberships<'py>(
        &self,
        py: Python<'py>,
        workers: &ThreadPool,
    ) -> PyResult<Matrix<'py, f64>> {
        let (values, k) =
            (workers.run(py, |cancel| self.0.compute_memberships(cancel))?, self.0.weights().len());
        let shape = (values.len() / k, k);
        Ok(to_matrix(py, values, shape))
    }
}

/// Resumes each mixture of `tasks` under its model, in parallel, up to `max_iterations` in total.
#[pyfunction]
pub fn run_mixture_iterations(
    py: Python,
    workers: &ThreadPool,
    tasks: Vec<(Py<Mixture>, Py<MixtureModel>)>,
    max_iterations: usize,
) -> PyResult<Vec<Mixture>> {
    workers.run(py, |cancel| {
        let advance = |(fit, model): &(Py<Mixture>, Py<MixtureModel>)| {
            let mut fit = fit.get().0.clone();
            fit.run_iterations(&model.get().0, max_iterations, cancel).map(|()| Mixture(fit))
        };
        tasks.par_iter().with_max_len(1).map(advance).collect()
    })
}
