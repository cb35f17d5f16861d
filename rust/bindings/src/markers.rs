//! The sums by cluster from which marker genes are scored, and the layout of the report's figure.

use crate::convert::{Matrix, Vector, as_row_major, to_labellings, to_matrix, to_rows};
use crate::sparse::SparseArgument;
use crate::workers::ThreadPool;
use genekin_kernel::graph::layout;
use genekin_kernel::markers::{self, SampleGroups};
use numpy::{IntoPyArray, PyReadonlyArray2};
use pyo3::prelude::*;

#[derive(FromPyObject)]
pub enum GeneValues<'py> {
    Dense(PyReadonlyArray2<'py, f64>),
    Sparse(SparseArgument<'py>),
}

/// Returns the flattened array of genes x (clusters + 1) x the fields of `GeneSums`.
#[pyfunction]
pub fn sum_genes_by_cluster<'py>(
    py: Python<'py>,
    workers: &ThreadPool,
    values: GeneValues,
    labellings: PyReadonlyArray2<i32>,
    cluster_counts: Vec<usize>,
) -> PyResult<Vector<'py, f64>> {
    let (labellings, _) = to_labellings(&labellings)?;
    let build_groups = || SampleGroups::new(&labellings, &cluster_counts);
    let sums = match &values {
        GeneValues::Dense(array) => {
            let genes = to_rows(array)?;
            workers.run(py, |cancel| markers::sum_dense_genes(genes, &build_groups()?, cancel))?
        }
        GeneValues::Sparse(argument) => {
            let view = argument.to_view()?;
            workers.run(py, |cancel| markers::sum_sparse_genes(&view, &build_groups()?, cancel))?
        }
    };
    Ok(sums.into_pyarray(py))
}

#[pyfunction]
pub fn optimize_layout<'py>(
    py: Python<'py>,
    workers: &ThreadPool,
    initial_points: PyReadonlyArray2<f32>,
    neighbors: PyReadonlyArray2<i32>,
    epoch_count: usize,
) -> PyResult<Matrix<'py, f32>> {
    let mut points = as_row_major(&initial_points)?.0.as_chunks::<2>().0.to_vec();
    let (neighbors, _) = as_row_major(&neighbors)?;
    workers
        .run(py, |cancel| layout::optimize_layout(&mut points, neighbors, epoch_count, cancel))?;
    let shape = (points.len(), 2);
    Ok(to_matrix(py, points.into_flattened(), shape))
}
