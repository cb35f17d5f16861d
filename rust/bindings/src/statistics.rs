//! Step fits, tail probabilities and pairs of rows that share a group.

use crate::convert::{Matrix, Vector, as_row_major, to_labellings, to_matrix, to_rows};
use crate::workers::ThreadPool;
use genekin_kernel::steps::{self, FIELD_COUNT, Test};
use genekin_kernel::{shared_groups, tail_probabilities};
use numpy::{IntoPyArray, PyArray2, PyArrayMethods, PyReadonlyArray2};
use pyo3::prelude::*;

/// Returns the fields of `steps::StepFit` x the rows. `permutation` is the number of permutations
/// and their seed.
#[pyfunction]
pub fn fit_steps<'py>(
    py: Python<'py>,
    workers: &ThreadPool,
    values: PyReadonlyArray2<f64>,
    times: Vec<f64>,
    calibrated: bool,
    permutation: Option<(usize, u64)>,
) -> PyResult<Matrix<'py, f64>> {
    let test = match permutation {
        Some((shuffles, seed)) => Test::Permutation { permutation_count: shuffles, seed },
        None if calibrated => Test::Calibrated,
        None => Test::Original,
    };
    let values = to_rows(&values)?;
    // numpy requests huge pages, which avoids most page faults.
    let out = PyArray2::zeros(py, (FIELD_COUNT, values.row_count()), false);
    let mut fields = out.readwrite();
    let fields = fields.as_slice_mut()?;
    workers.run(py, |cancel| steps::fit_steps(values, &times, test, fields, cancel))?;
    Ok(out)
}

#[pyfunction]
pub fn compute_hypergeometric_tails<'py>(
    py: Python<'py>,
    workers: &ThreadPool,
    cases: PyReadonlyArray2<u32>,
    population_size: u32,
) -> PyResult<Vector<'py, f64>> {
    let cases = as_row_major(&cases)?.0.as_chunks().0;
    Ok(workers
        .run(py, |_| tail_probabilities::compute_hypergeometric_tails(cases, population_size))?
        .into_pyarray(py))
}

#[pyclass(frozen)]
pub struct SharedGroups(shared_groups::SharedGroups);

#[pymethods]
impl SharedGroups {
    #[new]
    fn new(
        py: Python,
        workers: &ThreadPool,
        memberships: PyReadonlyArray2<u32>,
        row_count: usize,
    ) -> PyResult<Self> {
        let memberships = as_row_major(&memberships)?.0.as_chunks().0;
        workers
            .run(py, |cancel| shared_groups::SharedGroups::new(memberships, row_count, cancel))
            .map(Self)
    }

    fn count_within_clusters<'py>(
        &self,
        py: Python<'py>,
        workers: &ThreadPool,
        labels: PyReadonlyArray2<i32>,
    ) -> PyResult<Matrix<'py, i32>> {
        let (labels, row_count) = to_labellings(&labels)?;
        let link_counts =
            workers.run(py, |cancel| self.0.count_within_clusters(&labels, cancel))?;
        Ok(to_matrix(py, link_counts, (labels.len(), row_count)))
    }
}
