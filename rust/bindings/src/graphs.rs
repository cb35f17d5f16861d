//! Neighbour search, graphs and their communities.

use crate::convert::{Vector, as_row_major, to_rows};
use crate::distances::Source;
use crate::workers::ThreadPool;
use genekin_kernel::graph::{self, Graph, OwnedGraph, leiden, shared_neighbors};
use genekin_kernel::nearest::{self, Search};
use genekin_kernel::{CancelToken, Result};
use numpy::{IntoPyArray, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;

/// The `data`, `indices` and `indptr` of a SciPy CSR matrix.
#[derive(FromPyObject)]
pub struct CsrInput<'py>(
    PyReadonlyArray1<'py, f32>,
    PyReadonlyArray1<'py, i32>,
    PyReadonlyArray1<'py, i32>,
);
type CsrOutput<'py> = (Vector<'py, f32>, Vector<'py, i32>, Vector<'py, i32>);

impl CsrInput<'_> {
    fn run<T: Send>(
        &self,
        py: Python,
        workers: &ThreadPool,
        work: impl FnOnce(Graph, &CancelToken) -> Result<T> + Send,
    ) -> PyResult<T> {
        let (weights, targets, offsets) =
            (self.0.as_slice()?, self.1.as_slice()?, self.2.as_slice()?);
        workers.run(py, |cancel| work(Graph::new(offsets, targets, weights)?, cancel))
    }
}

fn to_csr(py: Python<'_>, graph: OwnedGraph) -> CsrOutput<'_> {
    (graph.weights.into_pyarray(py), graph.targets.into_pyarray(py), graph.offsets.into_pyarray(py))
}

/// Returns the flattened indices and distances, and the recall.
#[pyfunction]
pub fn find_neighbors<'py>(
    py: Python<'py>,
    workers: &ThreadPool,
    source: Source,
    neighbor_count: usize,
    reference_count: Option<usize>,
    min_recall: f64,
    seed: u64,
) -> PyResult<(Vector<'py, i32>, Vector<'py, f64>, f64)> {
    let search = Search { neighbor_count, reference_count, min_recall, seed };
    let table = if let Source::Rows(values, metric) = &source {
        let rows = to_rows(values)?;
        workers.run(py, |cancel| nearest::find_row_neighbors(rows, metric, search, cancel))?
    } else {
        source.run(py, workers, |distances, cancel| {
            nearest::find_neighbors(distances, search, cancel)
        })?
    };
    Ok((table.indices.into_pyarray(py), table.distances.into_pyarray(py), table.recall))
}

#[pyfunction]
pub fn build_neighbor_graph<'py>(
    py: Python<'py>,
    workers: &ThreadPool,
    indices: PyReadonlyArray2<i32>,
) -> PyResult<CsrOutput<'py>> {
    let (neighbors, k) = as_row_major(&indices)?;
    Ok(to_csr(py, workers.run(py, |cancel| shared_neighbors::build_graph(neighbors, k, cancel))?))
}

#[pyfunction]
pub fn aggregate_graph<'py>(
    py: Python<'py>,
    workers: &ThreadPool,
    csr: CsrInput,
    labels: PyReadonlyArray1<i32>,
) -> PyResult<CsrOutput<'py>> {
    let labels = labels.as_slice()?;
    let aggregated = csr.run(py, workers, |graph, _| {
        let labels = graph.validate_labels(labels)?;
        let label_count = labels.iter().max().map_or(0, |&label| label as usize + 1);
        Ok(graph::aggregate(graph, &labels, label_count))
    })?;
    Ok(to_csr(py, aggregated))
}

/// Returns each node's weight within its community, and its degree.
#[pyfunction]
pub fn compute_node_degrees<'py>(
    py: Python<'py>,
    workers: &ThreadPool,
    csr: CsrInput,
    labels: PyReadonlyArray1<i32>,
) -> PyResult<(Vector<'py, f64>, Vector<'py, f64>)> {
    let labels = labels.as_slice()?;
    let (internal, total) = csr.run(py, workers, |graph, _| {
        Ok((
            graph.compute_internal_degrees(&graph.validate_labels(labels)?),
            graph.compute_degrees(),
        ))
    })?;
    Ok((internal.into_pyarray(py), total.into_pyarray(py)))
}

/// `stopping` is the maximum number of iterations and the tolerance.
#[pyfunction]
pub fn run_leiden<'py>(
    py: Python<'py>,
    workers: &ThreadPool,
    csr: CsrInput,
    initial_labels: Option<PyReadonlyArray1<i32>>,
    resolution: f64,
    seed: u64,
    stopping: (usize, f64),
) -> PyResult<(Vector<'py, i32>, f64)> {
    let initial_labels = initial_labels.as_ref().map(|labels| labels.as_slice()).transpose()?;
    let (max_iterations, tolerance) = stopping;
    let settings = leiden::Settings { resolution, seed, max_iterations, tolerance };
    let (labels, modularity) = csr.run(py, workers, |graph, cancel| {
        leiden::run_leiden(graph, initial_labels, &settings, cancel)
    })?;
    let labels: Vec<i32> = labels.into_iter().map(|label| label as i32).collect();
    Ok((labels.into_pyarray(py), modularity))
}
