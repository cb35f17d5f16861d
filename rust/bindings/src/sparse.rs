//! Statistics and products of sparse matrices.

use crate::convert::{Matrix, Vector, as_row_major, to_matrix, to_py_error};
use crate::workers::ThreadPool;
use genekin_kernel::sparse::{Csr, Indices, SparseView, Values, products, statistics};
use numpy::{IntoPyArray, PyArray2, PyArrayMethods, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;

#[derive(FromPyObject)]
enum IndexArray<'py> {
    I32(PyReadonlyArray1<'py, i32>),
    I64(PyReadonlyArray1<'py, i64>),
}

impl IndexArray<'_> {
    fn to_indices(&self) -> PyResult<Indices<'_>> {
        Ok(match self {
            Self::I32(array) => Indices::I32(array.as_slice()?),
            Self::I64(array) => Indices::I64(array.as_slice()?),
        })
    }
}

#[derive(FromPyObject)]
enum ValueArray<'py> {
    F32(PyReadonlyArray1<'py, f32>),
    F64(PyReadonlyArray1<'py, f64>),
    I32(PyReadonlyArray1<'py, i32>),
    I64(PyReadonlyArray1<'py, i64>),
    U16(PyReadonlyArray1<'py, u16>),
    U32(PyReadonlyArray1<'py, u32>),
}

/// An object with the attributes of a SciPy CSR matrix.
#[derive(FromPyObject)]
pub struct CsrArgument<'py> {
    indptr: IndexArray<'py>,
    indices: IndexArray<'py>,
    data: ValueArray<'py>,
}

impl CsrArgument<'_> {
    fn to_csr(&self) -> PyResult<Csr<'_>> {
        let data = match &self.data {
            ValueArray::F32(array) => Values::F32(array.as_slice()?),
            ValueArray::F64(array) => Values::F64(array.as_slice()?),
            ValueArray::I32(array) => Values::I32(array.as_slice()?),
            ValueArray::I64(array) => Values::I64(array.as_slice()?),
            ValueArray::U16(array) => Values::U16(array.as_slice()?),
            ValueArray::U32(array) => Values::U32(array.as_slice()?),
        };
        Csr::new(self.indptr.to_indices()?, self.indices.to_indices()?, data).map_err(to_py_error)
    }
}

/// A Python `SparseValues`. A binding declares a parameter of this type, and calls `to_view`.
#[derive(FromPyObject)]
pub struct SparseArgument<'py> {
    csr: CsrArgument<'py>,
    sample_indices: PyReadonlyArray1<'py, i64>,
    gene_map: PyReadonlyArray1<'py, i32>,
    size_factors: PyReadonlyArray1<'py, f64>,
    is_logged: bool,
}

impl SparseArgument<'_> {
    pub fn to_view(&self) -> PyResult<SparseView<'_>> {
        SparseView::new(
            self.csr.to_csr()?,
            self.sample_indices.as_slice()?,
            self.gene_map.as_slice()?,
            self.size_factors.as_slice()?,
            self.is_logged,
        )
        .map_err(to_py_error)
    }
}

fn to_table<const N: usize>(py: Python<'_>, rows: Vec<[f64; N]>) -> Matrix<'_, f64> {
    let shape = (rows.len(), N);
    to_matrix(py, rows.into_flattened(), shape)
}

/// Returns a zeroed matrix after `fill` has written to it.
fn create_matrix(
    py: Python<'_>,
    shape: (usize, usize),
    fill: impl FnOnce(&mut [f64]) -> PyResult<()>,
) -> PyResult<Matrix<'_, f64>> {
    let matrix = PyArray2::zeros(py, shape, false);
    fill(matrix.readwrite().as_slice_mut()?)?;
    Ok(matrix)
}

/// Returns the fields of `sparse::Inspection`.
#[pyfunction]
pub fn inspect_csr(
    py: Python,
    workers: &ThreadPool,
    csr: CsrArgument,
    column_count: usize,
) -> PyResult<(bool, bool, bool, f64, f64)> {
    let csr = csr.to_csr()?;
    let result = workers.run(py, |cancel| csr.inspect(column_count, cancel))?;
    Ok((
        result.is_canonical,
        result.has_valid_indices,
        result.has_nan,
        result.minimum,
        result.maximum,
    ))
}

#[pyfunction]
pub fn materialize_sparse<'py>(
    py: Python<'py>,
    workers: &ThreadPool,
    values: SparseArgument,
) -> PyResult<(Vector<'py, i64>, Vector<'py, i32>, Vector<'py, f64>)> {
    let view = values.to_view()?;
    let (indptr, indices, data) = workers.run(py, |cancel| view.materialize(cancel))?;
    Ok((indptr.into_pyarray(py), indices.into_pyarray(py), data.into_pyarray(py)))
}

#[pyfunction]
pub fn densify_sparse<'py>(
    py: Python<'py>,
    workers: &ThreadPool,
    values: SparseArgument,
) -> PyResult<Matrix<'py, f64>> {
    let view = values.to_view()?;
    create_matrix(py, (view.sample_count(), view.gene_count()), |output| {
        workers.run(py, |cancel| products::fill_dense(&view, output, cancel))
    })
}

#[pyfunction]
pub fn compute_sparse_gene_moments<'py>(
    py: Python<'py>,
    workers: &ThreadPool,
    values: SparseArgument,
) -> PyResult<Matrix<'py, f64>> {
    let view = values.to_view()?;
    Ok(to_table(py, workers.run(py, |cancel| statistics::compute_gene_moments(&view, cancel))?))
}

#[pyfunction]
pub fn compute_sparse_gene_ranges<'py>(
    py: Python<'py>,
    workers: &ThreadPool,
    values: SparseArgument,
) -> PyResult<Matrix<'py, f64>> {
    let view = values.to_view()?;
    Ok(to_table(py, workers.run(py, |cancel| statistics::compute_gene_ranges(&view, cancel))?))
}

#[pyfunction]
pub fn compute_sparse_sample_totals<'py>(
    py: Python<'py>,
    workers: &ThreadPool,
    values: SparseArgument,
) -> PyResult<Matrix<'py, f64>> {
    let view = values.to_view()?;
    Ok(to_table(py, workers.run(py, |cancel| statistics::compute_sample_totals(&view, cancel))?))
}

#[pyfunction]
pub fn count_sparse_at_least<'py>(
    py: Python<'py>,
    workers: &ThreadPool,
    values: SparseArgument,
    level: f64,
) -> PyResult<Vector<'py, i64>> {
    let view = values.to_view()?;
    Ok(workers.run(py, |cancel| statistics::count_at_least(&view, level, cancel))?.into_pyarray(py))
}

#[pyfunction]
pub fn compute_sparse_gram<'py>(
    py: Python<'py>,
    workers: &ThreadPool,
    values: SparseArgument,
) -> PyResult<Matrix<'py, f64>> {
    let view = values.to_view()?;
    create_matrix(py, (view.gene_count(), view.gene_count()), |gram| {
        workers.run(py, |cancel| products::compute_gram(&view, gram, cancel))
    })
}

#[pyfunction]
pub fn multiply_sparse<'py>(
    py: Python<'py>,
    workers: &ThreadPool,
    values: SparseArgument,
    weights: PyReadonlyArray2<f64>,
) -> PyResult<Matrix<'py, f64>> {
    let (view, (weights, column_count)) = (values.to_view()?, as_row_major(&weights)?);
    create_matrix(py, (view.sample_count(), column_count), |output| {
        workers.run(py, |cancel| products::multiply(&view, weights, column_count, output, cancel))
    })
}

#[pyfunction]
pub fn multiply_sparse_gram<'py>(
    py: Python<'py>,
    workers: &ThreadPool,
    values: SparseArgument,
    vector: PyReadonlyArray1<f64>,
) -> PyResult<Vector<'py, f64>> {
    let (view, vector) = (values.to_view()?, vector.as_slice()?);
    Ok(workers.run(py, |cancel| products::multiply_gram(&view, vector, cancel))?.into_pyarray(py))
}
