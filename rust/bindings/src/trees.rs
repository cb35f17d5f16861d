//! Trees, as SciPy's linkage matrices.

use crate::convert::{Matrix, Vector, as_row_major, to_matrix, to_py_error, to_rows};
use crate::distances::Source;
use crate::workers::ThreadPool;
use genekin_kernel::distance::{CondensedDistances, Metric};
use genekin_kernel::tree::{self, Merge};
use numpy::{IntoPyArray, PyReadonlyArray1, PyReadonlyArray2, PyReadwriteArray1};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

#[pyfunction]
pub fn needs_no_matrix(metric: &str, linkage: &str) -> PyResult<bool> {
    let linkage = linkage.parse().map_err(to_py_error)?;
    Ok(metric.parse().is_ok_and(|metric| tree::needs_no_matrix(metric, linkage)))
}

#[pyfunction]
pub fn linkage_from_rows<'py>(
    py: Python<'py>,
    workers: &ThreadPool,
    values: PyReadonlyArray2<f64>,
    metric: &str,
    linkage: &str,
) -> PyResult<Matrix<'py, f64>> {
    let (rows, metric): (_, Metric) = (to_rows(&values)?, metric.parse().map_err(to_py_error)?);
    let merges =
        workers.run(py, |cancel| tree::from_rows(rows, metric, linkage.parse()?, cancel))?;
    Ok(to_linkage_matrix(py, &merges))
}

#[pyfunction]
pub fn linkage_from_condensed<'py>(
    py: Python<'py>,
    workers: &ThreadPool,
    mut condensed: PyReadwriteArray1<f64>,
    row_count: usize,
    linkage: &str,
) -> PyResult<Matrix<'py, f64>> {
    let condensed = condensed.as_slice_mut()?;
    let merges = workers
        .run(py, |cancel| tree::from_condensed(condensed, row_count, linkage.parse()?, cancel))?;
    Ok(to_linkage_matrix(py, &merges))
}

#[pyfunction]
pub fn linkage_from_mean_profiles<'py>(
    py: Python<'py>,
    workers: &ThreadPool,
    values: PyReadonlyArray2<f64>,
    metric: &str,
    weights: Vec<f64>,
    mut condensed: PyReadwriteArray1<f64>,
) -> PyResult<Matrix<'py, f64>> {
    let (rows, condensed) = (to_rows(&values)?, condensed.as_slice_mut()?);
    let merges = workers.run(py, |cancel| {
        tree::from_mean_profiles(rows, &weights, metric.parse()?, condensed, cancel)
    })?;
    Ok(to_linkage_matrix(py, &merges))
}

#[pyfunction]
pub fn build_model_based_tree<'py>(
    py: Python<'py>,
    workers: &ThreadPool,
    values: PyReadonlyArray2<f64>,
    mut buffer: PyReadwriteArray1<f64>,
) -> PyResult<Matrix<'py, f64>> {
    let (rows, buffer) = (to_rows(&values)?, buffer.as_slice_mut()?);
    Ok(to_linkage_matrix(
        py,
        &workers.run(py, |cancel| tree::build_model_based_tree(rows, buffer, cancel))?,
    ))
}

#[pyfunction]
pub fn build_divisive_tree<'py>(
    py: Python<'py>,
    workers: &ThreadPool,
    condensed: PyReadonlyArray1<f64>,
    row_count: usize,
) -> PyResult<Matrix<'py, f64>> {
    let distances =
        CondensedDistances::new(condensed.as_slice()?, row_count).map_err(to_py_error)?;
    Ok(to_linkage_matrix(
        py,
        &workers.run(py, |cancel| tree::build_divisive_tree(&distances, cancel))?,
    ))
}

#[pyfunction]
pub fn order_leaves<'py>(
    py: Python<'py>,
    workers: &ThreadPool,
    source: Source,
    linkage: PyReadonlyArray2<f64>,
    mut buffer: PyReadwriteArray1<f64>,
) -> PyResult<Matrix<'py, f64>> {
    let (merges, buffer) = (to_merges(&linkage)?, buffer.as_slice_mut()?);
    let reordered = source.run(py, workers, |distances, cancel| {
        tree::order_leaves(&merges, distances, buffer, cancel)
    })?;
    Ok(to_linkage_matrix(py, &reordered))
}

#[pyfunction]
pub fn cut_at_height<'py>(
    py: Python<'py>,
    linkage: PyReadonlyArray2<f64>,
    height: f64,
) -> PyResult<Vector<'py, i32>> {
    Ok(tree::cut_at_height(&to_merges(&linkage)?, height).map_err(to_py_error)?.into_pyarray(py))
}

#[pyfunction]
pub fn cut_at_k<'py>(
    py: Python<'py>,
    linkage: PyReadonlyArray2<f64>,
    k: usize,
) -> PyResult<Vector<'py, i32>> {
    Ok(tree::cut_at_k(&to_merges(&linkage)?, k).map_err(to_py_error)?.into_pyarray(py))
}

#[pyfunction]
pub fn list_leaves<'py>(
    py: Python<'py>,
    linkage: PyReadonlyArray2<f64>,
) -> PyResult<Vector<'py, isize>> {
    let order = tree::list_leaves(&to_merges(&linkage)?).map_err(to_py_error)?;
    Ok(order.into_iter().map(|leaf| leaf as isize).collect::<Vec<_>>().into_pyarray(py))
}

pub fn to_linkage_matrix<'py>(py: Python<'py>, merges: &[Merge]) -> Matrix<'py, f64> {
    let values =
        merges.iter().flat_map(|m| [m.left as f64, m.right as f64, m.height, m.size as f64]);
    to_matrix(py, values.collect(), (merges.len(), 4))
}

fn to_merges(linkage: &PyReadonlyArray2<f64>) -> PyResult<Vec<Merge>> {
    let (values, 4) = as_row_major(linkage)? else {
        return Err(PyValueError::new_err("a linkage matrix has four columns"));
    };
    let create_merge = |&[left, right, height, size]: &[f64; 4]| Merge {
        left: left as usize,
        right: right as usize,
        height,
        size: size as usize,
    };
    Ok(values.as_chunks().0.iter().map(create_merge).collect())
}
