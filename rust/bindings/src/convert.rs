//! Converts arrays and errors between Python and the kernel.

use genekin_kernel::{Error, Rows};
use numpy::ndarray::Array2;
use numpy::{Element, IntoPyArray, PyArray1, PyArray2, PyReadonlyArray2, PyUntypedArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

pub type Vector<'py, T> = Bound<'py, PyArray1<T>>;
pub type Matrix<'py, T> = Bound<'py, PyArray2<T>>;

pyo3::create_exception!(
    _core,
    KernelError,
    PyValueError,
    "Its arguments are a message and a list of the rows, or the line, that it refers to."
);

pub fn to_py_error(error: Error) -> PyErr {
    let locations = match error {
        Error::UndefinedDistance(i, j) => vec![i, j],
        Error::UnclosedQuote(line) => vec![line],
        _ => vec![],
    };
    KernelError::new_err((error.to_string(), locations))
}

/// Returns the values of `array` in row-major order, and its column count. `as_slice` alone would
/// accept a column-major array too.
pub fn as_row_major<'a, T: Element>(array: &'a PyReadonlyArray2<T>) -> PyResult<(&'a [T], usize)> {
    if !array.is_c_contiguous() {
        return Err(PyValueError::new_err("the array must be C-contiguous"));
    }
    Ok((array.as_slice()?, array.shape()[1]))
}

pub fn to_rows<'a>(array: &'a PyReadonlyArray2<f64>) -> PyResult<Rows<'a>> {
    let (values, column_count) = as_row_major(array)?;
    Rows::new(values, column_count).map_err(to_py_error)
}

/// Returns the rows of `array`, each a labelling, and their length.
pub fn to_labellings<'a>(array: &'a PyReadonlyArray2<i32>) -> PyResult<(Vec<&'a [i32]>, usize)> {
    let (labels, row_count) = as_row_major(array)?;
    Ok((labels.chunks(row_count.max(1)).collect(), row_count))
}

pub fn to_matrix<T: Element>(
    py: Python<'_>,
    values: Vec<T>,
    shape: (usize, usize),
) -> Matrix<'_, T> {
    Array2::from_shape_vec(shape, values).expect("the kernel fills the shape").into_pyarray(py)
}
