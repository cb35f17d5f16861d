//! Tables of text.

use crate::convert::{Matrix, as_row_major, to_matrix, to_py_error};
use crate::workers::ThreadPool;
use genekin_kernel::table::formatting::{self, Column};
use genekin_kernel::{matrix_market, table};
use numpy::{IntoPyArray, PyArray1, PyArray2, PyArrayMethods, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::exceptions::PyIndexError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::{PyBytes, PyFloat, PyList, PyTuple};
use std::io::Write;

#[pyclass(frozen)]
pub struct TextTable(table::TextTable);

#[pymethods]
impl TextTable {
    #[new]
    fn new(rows: Vec<Vec<Bound<PyAny>>>) -> PyResult<Self> {
        let to_text = |field: &Bound<PyAny>| match field.cast::<PyFloat>() {
            Ok(number) => Ok(table::format_number(number.value())),
            Err(_) => field.extract(),
        };
        let mut table = table::TextTable::default();
        for (line, row) in (1..).zip(rows) {
            let fields: Vec<String> = row.iter().map(to_text).collect::<PyResult<_>>()?;
            table.push_row(line, fields.iter()).map_err(to_py_error)?;
        }
        Ok(Self(table))
    }

    #[staticmethod]
    fn parse(py: Python, workers: &ThreadPool, text: PyBackedStr, separator: u8) -> PyResult<Self> {
        workers.run(py, move |cancel| table::TextTable::parse(text, separator, cancel)).map(Self)
    }

    fn get_line_numbers<'py>(&self, py: Python<'py>) -> Vector<'py, i64> {
        PyArray1::from_iter(py, (0..self.0.row_count()).map(|row| self.0.line_number(row) as i64))
    }

    fn get_field_counts<'py>(&self, py: Python<'py>) -> Vector<'py, i64> {
        PyArray1::from_iter(py, (0..self.0.row_count()).map(|row| self.0.field_count(row) as i64))
    }

    /// Returns the text of the fields in `rows` x `columns`, row-major.
    fn get_fields(&self, rows: Vec<usize>, columns: Vec<usize>) -> PyResult<Vec<&str>> {
        if rows.iter().any(|&row| row >= self.0.row_count()) {
            return Err(PyIndexError::new_err("a row index is out of range"));
        }
        Ok(rows
            .iter()
            .flat_map(|&row| columns.iter().map(move |&column| self.0.field(row, column)))
            .collect())
    }

    fn classify_fields<'py>(
        &self,
        py: Python<'py>,
        workers: &ThreadPool,
        column_count: usize,
        missing_markers: Vec<String>,
    ) -> PyResult<Matrix<'py, u8>> {
        let kinds = workers
            .run(py, |cancel| self.0.classify_fields(column_count, &missing_markers, cancel))?;
        Ok(to_matrix(py, kinds, (self.0.row_count(), column_count)))
    }

    #[staticmethod]
    fn count_kinds<'py>(
        py: Python<'py>,
        workers: &ThreadPool,
        kinds: PyReadonlyArray2<u8>,
        rows: PyReadonlyArray1<i64>,
    ) -> PyResult<Matrix<'py, i64>> {
        let ((kinds, column_count), rows) = (as_row_major(&kinds)?, rows.as_slice()?);
        let counts = workers.run(py, |_| table::count_kinds(kinds, column_count, rows))?;
        Ok(to_matrix(py, counts, (table::KIND_COUNT, column_count)))
    }

    fn parse_numbers<'py>(
        &self,
        py: Python<'py>,
        workers: &ThreadPool,
        rows: Vec<usize>,
        columns: Vec<usize>,
        decimal: char,
    ) -> PyResult<Matrix<'py, f64>> {
        // NumPy requests huge pages, which makes the first write to a large array much faster.
        let matrix = PyArray2::<f64>::zeros(py, [rows.len(), columns.len()], false);
        let mut writable = matrix.readwrite();
        let values = writable.as_slice_mut()?;
        workers.run(py, |cancel| self.0.parse_numbers(&rows, &columns, decimal, values, cancel))?;
        drop(writable);
        Ok(matrix)
    }
}

type Vector<'py, T> = Bound<'py, PyArray1<T>>;
type ParsedEntries<'py> = (Vector<'py, i32>, Vector<'py, i32>, Vector<'py, f64>, usize, bool);

#[pyfunction]
pub fn parse_matrix_entries<'py>(
    py: Python<'py>,
    workers: &ThreadPool,
    text: &[u8],
    shape: Option<[i32; 2]>,
    has_values: bool,
) -> PyResult<ParsedEntries<'py>> {
    let layout = matrix_market::Layout { shape, has_values };
    let entries = workers.run(py, |_| Ok(matrix_market::parse_entries(text, layout)))?;
    let [rows, columns] = entries.indices.map(|indices| indices.into_pyarray(py));
    let values = entries.values.into_pyarray(py);
    Ok((rows, columns, values, entries.line_count, entries.has_invalid_line))
}

/// The Python objects that a [`Column`] borrows.
enum ColumnArgument<'py> {
    Constant(PyBackedStr),
    Texts(Vec<PyBackedStr>),
    Integers(PyReadonlyArray1<'py, i64>),
    Floats(PyReadonlyArray1<'py, f64>),
    Matrix(PyReadonlyArray2<'py, f64>, String),
}

impl<'py> ColumnArgument<'py> {
    fn from_object(object: &Bound<'py, PyAny>) -> PyResult<Self> {
        Ok(if object.is_instance_of::<PyList>() {
            Self::Texts(object.extract()?)
        } else if let Ok(integers) = object.cast::<PyArray1<i64>>() {
            Self::Integers(integers.readonly())
        } else if let Ok(floats) = object.cast::<PyArray1<f64>>() {
            Self::Floats(floats.readonly())
        } else if object.is_instance_of::<PyTuple>() {
            let (matrix, missing_marker) = object.extract()?;
            Self::Matrix(matrix, missing_marker)
        } else {
            Self::Constant(object.extract()?)
        })
    }

    fn to_column(&self) -> PyResult<Column<'_>> {
        Ok(match self {
            Self::Constant(text) => Column::Constant(text),
            Self::Texts(texts) => Column::Texts(texts.iter().map(|text| &**text).collect()),
            Self::Integers(integers) => Column::Integers(integers.as_slice()?),
            Self::Floats(floats) => Column::Floats(floats.as_slice()?),
            Self::Matrix(matrix, missing_marker) => {
                let (values, column_count) = as_row_major(matrix)?;
                Column::Matrix { values, column_count, missing_marker }
            }
        })
    }
}

/// Returns the UTF-8 text of `row_count` rows, each the concatenation of its entries in `columns`.
#[pyfunction]
pub fn format_rows<'py>(
    py: Python<'py>,
    workers: &ThreadPool,
    columns: Vec<Bound<'py, PyAny>>,
    row_count: usize,
) -> PyResult<Bound<'py, PyBytes>> {
    let arguments: Vec<_> =
        columns.iter().map(ColumnArgument::from_object).collect::<PyResult<_>>()?;
    let columns: Vec<_> =
        arguments.iter().map(ColumnArgument::to_column).collect::<PyResult<_>>()?;
    let chunks = workers.run(py, |_| formatting::format_rows(&columns, row_count))?;
    PyBytes::new_with(py, chunks.iter().map(String::len).sum(), |mut buffer| {
        Ok(chunks.iter().try_for_each(|chunk| buffer.write_all(chunk.as_bytes()))?)
    })
}

/// Requests huge pages for `buffer`, as NumPy does for its arrays. If `buffer` is large and not yet
/// written to, that avoids nearly all of its page faults.
#[pyfunction]
pub fn advise_huge_pages(buffer: &[u8]) {
    #[cfg(target_os = "linux")]
    {
        const HUGE_PAGE_BYTES: usize = 1 << 21;
        let offset = buffer.as_ptr().align_offset(HUGE_PAGE_BYTES);
        if let Some(aligned) = buffer.get(offset..) {
            let length = aligned.len() / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES;
            // SAFETY: the range is within `buffer`, and the advice does not change its content.
            unsafe {
                libc::madvise(aligned.as_ptr().cast_mut().cast(), length, libc::MADV_HUGEPAGE)
            };
        }
    }
    #[cfg(not(target_os = "linux"))]
    let _ = buffer;
}
