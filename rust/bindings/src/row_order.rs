//! The canonical row order, and copies of a matrix.

use crate::convert::{Vector, as_row_major};
use crate::workers::ThreadPool;
use genekin_kernel::{RowSelection, copying, row_order};
use numpy::{IntoPyArray, PyReadonlyArray1, PyReadonlyArray2, PyReadwriteArray2};
use pyo3::prelude::*;

/// Returns the order, the positions of its tied rows, and their groups.
#[pyfunction]
pub fn sort_rows<'py>(
    py: Python<'py>,
    workers: &ThreadPool,
    values: PyReadonlyArray2<f64>,
) -> PyResult<(Vector<'py, i32>, Vector<'py, i64>, Vector<'py, i64>)> {
    let (values, column_count) = as_row_major(&values)?;
    let row_order::CanonicalOrder { order, tied_positions, tie_groups } =
        workers.run(py, |_| row_order::sort_rows(values, column_count))?;
    Ok((order.into_pyarray(py), tied_positions.into_pyarray(py), tie_groups.into_pyarray(py)))
}

#[pyfunction]
pub fn take_rows(
    py: Python,
    workers: &ThreadPool,
    values: PyReadonlyArray2<f64>,
    indices: PyReadonlyArray1<i32>,
    mut out: PyReadwriteArray2<f64>,
) -> PyResult<()> {
    let (values, column_count) = as_row_major(&values)?;
    let (indices, out) = (indices.as_slice()?, out.as_slice_mut()?);
    workers.run(py, |_| RowSelection::new(values, column_count, Some(indices))?.copy_to(out))
}

/// Returns whether a value is missing, and whether one is excessive.
#[pyfunction]
pub fn copy_matrix(
    py: Python,
    workers: &ThreadPool,
    values: PyReadonlyArray2<f64>,
    mut out: PyReadwriteArray2<f64>,
    transpose: bool,
) -> PyResult<(bool, bool)> {
    let ((values, column_count), out) = (as_row_major(&values)?, out.as_slice_mut()?);
    let flags = workers.run(py, |_| match transpose {
        true => copying::transpose_values(values, column_count, out),
        false => copying::copy_values(values, out),
    })?;
    Ok((flags.has_missing, flags.has_excessive))
}
