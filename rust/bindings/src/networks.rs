//! Weighted co-expression networks, and the biweight transform.

use crate::convert::{Matrix, Vector, to_matrix, to_rows};
use crate::distances::Source;
use crate::workers::ThreadPool;
use genekin_kernel::distance::{self, overlap};
use numpy::{IntoPyArray, PyReadonlyArray1, PyReadonlyArray2, PyReadwriteArray1};
use pyo3::prelude::*;

#[pyfunction]
pub fn compute_biweight_rows<'py>(
    py: Python<'py>,
    workers: &ThreadPool,
    values: PyReadonlyArray2<f64>,
) -> PyResult<Matrix<'py, f64>> {
    let rows = to_rows(&values)?;
    let unit_rows = workers.run(py, |_| Ok(distance::compute_biweight_rows(rows)))?;
    Ok(to_matrix(py, unit_rows, (rows.row_count(), rows.column_count())))
}

#[pyfunction]
pub fn compute_distance_rows<'py>(
    py: Python<'py>,
    workers: &ThreadPool,
    source: Source,
    rows: Vec<usize>,
) -> PyResult<Vector<'py, f64>> {
    let values = source
        .run(py, workers, |distances, cancel| distance::compute_rows(distances, &rows, cancel))?;
    Ok(values.into_pyarray(py))
}

#[pyfunction]
pub fn compute_connectivities<'py>(
    py: Python<'py>,
    workers: &ThreadPool,
    condensed: PyReadonlyArray1<f64>,
    row_count: usize,
    network: &str,
    max_power: usize,
) -> PyResult<Matrix<'py, f64>> {
    let condensed = condensed.as_slice()?;
    let sums = workers.run(py, |cancel| {
        overlap::compute_connectivities(condensed, row_count, network.parse()?, max_power, cancel)
    })?;
    Ok(to_matrix(py, sums, (max_power, row_count)))
}

#[pyfunction]
pub fn convert_to_overlap_distances<'py>(
    py: Python<'py>,
    workers: &ThreadPool,
    mut condensed: PyReadwriteArray1<f64>,
    row_count: usize,
    network: &str,
    power: f64,
    signed_overlap: bool,
) -> PyResult<Vector<'py, f64>> {
    let condensed = condensed.as_slice_mut()?;
    let connectivities = workers.run(py, |cancel| {
        let network = network.parse()?;
        overlap::convert_to_overlap_distances(
            condensed,
            row_count,
            network,
            power,
            signed_overlap,
            cancel,
        )
    })?;
    Ok(connectivities.into_pyarray(py))
}
