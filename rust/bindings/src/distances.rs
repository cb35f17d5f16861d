//! Distances, and what is built on them alone: internal measures and imputation.

use crate::convert::{
    Matrix, Vector, as_row_major, to_labellings, to_matrix, to_py_error, to_rows,
};
use crate::workers::ThreadPool;
use genekin_kernel::distance::{self, CondensedDistances, Distances, wide};
use genekin_kernel::{CancelToken, Result, RowSelection, Rows, dunn, impute, profile, silhouette};
use numpy::{IntoPyArray, PyReadonlyArray1, PyReadonlyArray2, PyReadwriteArray1};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

/// The input of a distance source: rows and the name of a metric, the same with a weight for each
/// value or for each column, or a condensed matrix and its number of rows.
#[derive(FromPyObject)]
pub enum Source<'py> {
    Rows(PyReadonlyArray2<'py, f64>, String),
    Weighted(PyReadonlyArray2<'py, f64>, String, PyReadonlyArray2<'py, f64>),
    Columns(PyReadonlyArray2<'py, f64>, String, PyReadonlyArray1<'py, f64>),
    Stored(PyReadonlyArray1<'py, f64>, usize),
}

impl Source<'_> {
    pub fn run<T: Send>(
        &self,
        py: Python,
        workers: &ThreadPool,
        work: impl FnOnce(&dyn Distances, &CancelToken) -> Result<T> + Send,
    ) -> PyResult<T> {
        match self {
            Self::Rows(values, metric) => {
                let rows = to_rows(values)?;
                workers
                    .run(py, |cancel| work(&*distance::prepare_named_metric(rows, metric)?, cancel))
            }
            Self::Weighted(values, metric, weights) => {
                let (rows, weights) = (to_rows(values)?, to_rows(weights)?);
                workers.run(py, |cancel| {
                    work(
                        &*distance::prepare_error_weighted(rows, weights, metric.parse()?)?,
                        cancel,
                    )
                })
            }
            Self::Columns(values, metric, weights) => {
                let (rows, weights) = (to_rows(values)?, weights.as_slice()?);
                workers.run(py, |cancel| {
                    work(
                        &*distance::prepare_column_weighted(rows, weights, metric.parse()?)?,
                        cancel,
                    )
                })
            }
            Self::Stored(condensed, row_count) => {
                let stored = CondensedDistances::new(condensed.as_slice()?, *row_count)
                    .map_err(to_py_error)?;
                workers.run(py, |cancel| work(&stored, cancel))
            }
        }
    }
}

/// `order` permutes the rows, and requires a source of rows without weights.
#[pyfunction]
pub fn fill_condensed(
    py: Python,
    workers: &ThreadPool,
    source: Source,
    order: Option<PyReadonlyArray1<i32>>,
    mut out: PyReadwriteArray1<f64>,
) -> PyResult<()> {
    let out = out.as_slice_mut()?;
    let order = order.as_ref().map(|order| order.as_slice()).transpose()?;
    let Source::Rows(values, name) = &source else {
        if order.is_some() {
            return Err(PyValueError::new_err("order requires rows without weights"));
        }
        return source.run(py, workers, |distances, cancel| {
            distance::fill_condensed(distances, out, cancel)
        });
    };
    let (values, column_count) = as_row_major(values)?;
    workers.run(py, |cancel| {
        let rows = RowSelection::from_permutation(values, column_count, order)?;
        if let Ok(metric) = name.parse::<distance::Metric>()
            && wide::try_fill_condensed(rows, metric, out, cancel)?
        {
            return Ok(());
        }
        let values = rows.to_values()?;
        let distances = distance::prepare_named_metric(Rows::new(&values, column_count)?, name)?;
        distance::fill_condensed(&*distances, out, cancel)
    })
}

#[pyfunction]
pub fn find_incomparable_rows(
    py: Python,
    workers: &ThreadPool,
    source: Source,
    priority: Vec<i64>,
) -> PyResult<Vec<usize>> {
    source.run(py, workers, |distances, cancel| {
        distance::find_incomparable_rows(distances, &priority, cancel)
    })
}

#[pyfunction]
pub fn impute_knn<'py>(
    py: Python<'py>,
    workers: &ThreadPool,
    values: PyReadonlyArray2<f64>,
    requested_rows: Vec<usize>,
    k: usize,
    weighted: bool,
) -> PyResult<Matrix<'py, f64>> {
    let rows = to_rows(&values)?;
    let imputed =
        workers.run(py, |cancel| impute::impute_knn(rows, &requested_rows, k, weighted, cancel))?;
    Ok(to_matrix(py, imputed, (rows.row_count(), rows.column_count())))
}

/// Returns three arrays of rows x labellings: the mean distance within the row's cluster, the
/// minimum mean distance to another cluster, and that cluster.
#[pyfunction]
pub fn compute_silhouette_statistics<'py>(
    py: Python<'py>,
    workers: &ThreadPool,
    source: Source,
    labels: PyReadonlyArray2<i32>,
    sample: Option<Vec<usize>>,
) -> PyResult<(Matrix<'py, f64>, Matrix<'py, f64>, Matrix<'py, i32>)> {
    let (labellings, row_count) = to_labellings(&labels)?;
    let results = source.run(py, workers, |distances, cancel| {
        silhouette::compute_statistics(distances, &labellings, sample.as_deref(), cancel)
    })?;
    let shape = (row_count, labellings.len());
    Ok((
        to_matrix(py, results.iter().map(|s| s.within_mean).collect(), shape),
        to_matrix(py, results.iter().map(|s| s.neighbour_mean).collect(), shape),
        to_matrix(py, results.iter().map(|s| s.neighbour).collect(), shape),
    ))
}

/// Returns rows x the clusters of all labellings, flattened.
#[pyfunction]
pub fn compute_mean_distances<'py>(
    py: Python<'py>,
    workers: &ThreadPool,
    source: Source,
    labels: PyReadonlyArray2<i32>,
) -> PyResult<Vector<'py, f64>> {
    let (labellings, _) = to_labellings(&labels)?;
    let means = source.run(py, workers, |distances, cancel| {
        silhouette::compute_mean_distances(distances, &labellings, cancel)
    })?;
    Ok(means.into_pyarray(py))
}

#[pyfunction]
pub fn compute_dunn_extremes(
    py: Python,
    workers: &ThreadPool,
    source: Source,
    labels: PyReadonlyArray2<i32>,
) -> PyResult<Vec<[f64; 2]>> {
    let (labellings, _) = to_labellings(&labels)?;
    source.run(py, workers, |distances, cancel| {
        dunn::compute_extremes(distances, &labellings, cancel)
    })
}

#[pyfunction]
pub fn normalize_rows<'py>(
    py: Python<'py>,
    workers: &ThreadPool,
    values: PyReadonlyArray2<f64>,
    centre: bool,
) -> PyResult<Matrix<'py, f64>> {
    let rows = to_rows(&values)?;
    let normalized = workers.run(py, |_| Ok(profile::normalize_rows(rows, centre)))?;
    Ok(to_matrix(py, normalized, (rows.row_count(), rows.column_count())))
}

#[pyfunction]
pub fn find_degenerate_rows<'py>(
    py: Python<'py>,
    workers: &ThreadPool,
    values: PyReadonlyArray2<f64>,
    centre: bool,
) -> PyResult<Vector<'py, bool>> {
    let (values, column_count) = as_row_major(&values)?;
    let mask = workers.run(py, |_| profile::find_degenerate_rows(values, column_count, centre))?;
    Ok(mask.into_pyarray(py))
}

#[pyfunction]
pub fn find_value_range(
    py: Python,
    workers: &ThreadPool,
    values: PyReadonlyArray2<f64>,
) -> PyResult<(f64, f64)> {
    let (values, _) = as_row_major(&values)?;
    workers.run(py, |_| Ok(genekin_kernel::find_value_range(values)))
}
