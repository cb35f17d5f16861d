//! Summaries of drawn partitions, which come as draws x rows.

use crate::convert::{
    Matrix, Vector, as_row_major, to_labellings, to_matrix, to_py_error, to_rows,
};
use crate::trees::to_linkage_matrix;
use crate::workers::ThreadPool;
use genekin_kernel::posterior::{self, Draws};
use genekin_kernel::{consensus, tree};
use numpy::{IntoPyArray, PyReadonlyArray1, PyReadonlyArray2, PyReadwriteArray1};
use pyo3::prelude::*;

fn to_draws<'a>(draws: &'a PyReadonlyArray2<i32>) -> PyResult<Draws<'a>> {
    let (labels, row_count) = as_row_major(draws)?;
    Draws::new(labels, row_count).map_err(to_py_error)
}

#[pyfunction]
pub fn fill_consensus_matrix(
    py: Python,
    workers: &ThreadPool,
    row_labels: PyReadonlyArray2<i32>,
    column_labels: PyReadonlyArray2<i32>,
    mut out: PyReadwriteArray1<f64>,
) -> PyResult<()> {
    let (row_labels, column_labels) =
        (to_labellings(&row_labels)?.0, to_labellings(&column_labels)?.0);
    let out = out.as_slice_mut()?;
    workers.run(py, |cancel| consensus::compute_matrix(&row_labels, &column_labels, out, cancel))
}

#[pyfunction]
pub fn build_consensus_tree<'py>(
    py: Python<'py>,
    workers: &ThreadPool,
    draws: PyReadonlyArray2<i32>,
    profiles: PyReadonlyArray2<f64>,
    max_exact_rows: usize,
) -> PyResult<Matrix<'py, f64>> {
    let (draws, profiles) = (to_draws(&draws)?, to_rows(&profiles)?);
    Ok(to_linkage_matrix(
        py,
        &workers.run(py, |cancel| {
            tree::build_consensus_tree(&draws, profiles, max_exact_rows, cancel)
        })?,
    ))
}

#[pyfunction]
pub fn compute_affinities<'py>(
    py: Python<'py>,
    workers: &ThreadPool,
    draws: PyReadonlyArray2<i32>,
    labels: PyReadonlyArray1<i32>,
) -> PyResult<Matrix<'py, f64>> {
    let (draws, labels) = (to_draws(&draws)?, labels.as_slice()?);
    let result = workers.run(py, |cancel| draws.compute_affinities(labels, cancel))?;
    let shape = (labels.len(), result.len() / labels.len());
    Ok(to_matrix(py, result, shape))
}

#[pyfunction]
pub fn compute_expected_loss(
    py: Python,
    workers: &ThreadPool,
    draws: PyReadonlyArray2<i32>,
    labels: PyReadonlyArray1<i32>,
    loss: &str,
) -> PyResult<f64> {
    let (draws, labels) = (to_draws(&draws)?, labels.as_slice()?);
    workers.run(py, |_| draws.expected_loss(labels, loss.parse()?))
}

#[pyfunction]
pub fn estimate_partition<'py>(
    py: Python<'py>,
    workers: &ThreadPool,
    draws: PyReadonlyArray2<i32>,
    initial_labels: PyReadonlyArray1<i32>,
    loss: &str,
) -> PyResult<Vector<'py, i32>> {
    let (draws, initial_labels) = (to_draws(&draws)?, initial_labels.as_slice()?);
    Ok(workers
        .run(py, |cancel| draws.estimate_partition(initial_labels, loss.parse()?, cancel))?
        .into_pyarray(py))
}

#[pyfunction]
pub fn count_coclustered_pairs(
    first: PyReadonlyArray1<i32>,
    second: PyReadonlyArray1<i32>,
) -> PyResult<u64> {
    posterior::count_coclustered_pairs(first.as_slice()?, second.as_slice()?).map_err(to_py_error)
}
