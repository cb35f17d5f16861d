//! The E-step of a mixture of spherical Student's t components.

use crate::convert::{Matrix, Vector, as_row_major, to_matrix, to_py_error};
use genekin_kernel::student_t;
use numpy::{IntoPyArray, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;

/// The log densities, the memberships, the precisions and the log-likelihood.
type ExpectationArrays<'py> = (Matrix<'py, f32>, Matrix<'py, f32>, Vector<'py, f32>, f64);

#[pyfunction]
pub fn compute_t_expectation<'py>(
    py: Python<'py>,
    distances: PyReadonlyArray2<f32>,
    offsets: PyReadonlyArray1<f32>,
    background: PyReadonlyArray1<f32>,
    freedom: f32,
    power: f32,
) -> PyResult<ExpectationArrays<'py>> {
    let (distances, offsets) = (as_row_major(&distances)?.0, offsets.as_slice()?);
    let background = background.as_slice()?;
    let expectation = py
        .detach(|| student_t::compute_expectation(distances, offsets, background, freedom, power))
        .map_err(to_py_error)?;
    let shape = (offsets.len() + 1, background.len());
    Ok((
        to_matrix(py, expectation.log_densities, shape),
        to_matrix(py, expectation.memberships, shape),
        expectation.precisions.into_pyarray(py),
        expectation.log_likelihood,
    ))
}
