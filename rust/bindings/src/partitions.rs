//! The methods that find partitions, and their statistics.

use crate::convert::{
    Matrix, Vector, as_row_major, to_labellings, to_matrix, to_py_error, to_rows,
};
use crate::distances::Source;
use crate::workers::ThreadPool;
use genekin_kernel::kmeans::{self, KMeans, Solution, resampled, som};
use genekin_kernel::{Error, Result, RowSelection, cast, medians, medoids, prediction, summary};
use numpy::{IntoPyArray, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;

/// The labels, centres, cost, iteration count and convergence; `None` if k exceeds the number of
/// distinct rows.
type FitArrays<'py> = Option<(Vector<'py, i32>, Matrix<'py, f64>, f64, usize, bool)>;

/// Converts `fit` to `None` if k exceeds the number of distinct rows.
fn to_optional_fit<T>(fit: Result<T>) -> PyResult<Option<T>> {
    match fit {
        Err(Error::TooFewDistinct(_)) => Ok(None),
        _ => fit.map(Some).map_err(to_py_error),
    }
}

fn to_fit_arrays(
    py: Python<'_>,
    solution: Result<Solution>,
    column_count: usize,
) -> PyResult<FitArrays<'_>> {
    Ok(to_optional_fit(solution)?.map(
        |Solution { labels, centres, cost, iterations, converged }| {
            let shape = (centres.len() / column_count, column_count);
            (labels.into_pyarray(py), to_matrix(py, centres, shape), cost, iterations, converged)
        },
    ))
}

#[pyfunction]
pub fn fit_kmeans<'py>(
    py: Python<'py>,
    workers: &ThreadPool,
    values: PyReadonlyArray2<f64>,
    order: Option<PyReadonlyArray1<i32>>,
    tasks: Vec<(usize, u64)>,
    settings: (usize, bool, usize, f64),
) -> PyResult<Vec<FitArrays<'py>>> {
    let (values, column_count) = as_row_major(&values)?;
    let (restart_count, spherical, max_iterations, tolerance) = settings;
    let settings = kmeans::Settings { restart_count, spherical, max_iterations, tolerance };
    let order = order.as_ref().map(|order| order.as_slice()).transpose()?;
    let solutions = workers.run(py, |cancel| {
        let rows = RowSelection::from_permutation(values, column_count, order)?;
        kmeans::fit_tasks(rows, &tasks, settings, cancel)
    })?;
    solutions.into_iter().map(|solution| to_fit_arrays(py, solution, column_count)).collect()
}

#[pyfunction]
pub fn fit_kmeans_from_centres<'py>(
    py: Python<'py>,
    workers: &ThreadPool,
    values: PyReadonlyArray2<f64>,
    centres: PyReadonlyArray2<f64>,
    spherical: bool,
    max_iterations: usize,
) -> PyResult<FitArrays<'py>> {
    let (rows, centres) = (to_rows(&values)?, to_rows(&centres)?);
    let solution = workers.run(py, |cancel| {
        Ok(KMeans::new(rows, spherical, max_iterations)?.fit_from_centres(centres, cancel))
    })?;
    to_fit_arrays(py, solution, rows.column_count())
}

/// Returns labels as subsets x `ks` x rows, flattened.
#[pyfunction]
pub fn fit_kmeans_subsets<'py>(
    py: Python<'py>,
    workers: &ThreadPool,
    squared_distances: PyReadonlyArray2<f64>,
    subsets: PyReadonlyArray2<i32>,
    ks: Vec<usize>,
    settings: (usize, usize, u64),
) -> PyResult<Vector<'py, i32>> {
    let (distances, subsets) = (to_rows(&squared_distances)?, to_labellings(&subsets)?.0);
    let (starts, max_iterations, seed) = settings;
    let settings = resampled::Settings { restart_count: starts, max_iterations, seed };
    let labels = workers
        .run(py, |cancel| resampled::fit_subsets(distances, &subsets, &ks, settings, cancel))?;
    Ok(labels.into_pyarray(py))
}

#[pyfunction]
pub fn fit_kmedians<'py>(
    py: Python<'py>,
    workers: &ThreadPool,
    values: PyReadonlyArray2<f64>,
    k: usize,
    seed: u64,
    restart_count: usize,
    max_iterations: usize,
) -> PyResult<FitArrays<'py>> {
    let rows = to_rows(&values)?;
    let solution = workers.run(py, |cancel| {
        Ok(medians::fit_best(rows, k, restart_count, seed, max_iterations, cancel))
    })?;
    to_fit_arrays(py, solution, rows.column_count())
}

#[pyfunction]
pub fn assign_nearest_centres<'py>(
    py: Python<'py>,
    workers: &ThreadPool,
    values: PyReadonlyArray2<f64>,
    centres: PyReadonlyArray2<f64>,
    manhattan: bool,
) -> PyResult<Vector<'py, i32>> {
    let centres = to_rows(&centres)?;
    let labels = if manhattan {
        let rows = to_rows(&values)?;
        workers.run(py, |cancel| medians::assign_nearest(rows, centres, cancel))?
    } else {
        let (values, column_count) = as_row_major(&values)?;
        workers
            .run(py, |cancel| prediction::assign_nearest(values, column_count, centres, cancel))?
    };
    Ok(labels.into_pyarray(py))
}

/// Labels, the medoids' rows, and the cost.
type Medoids<'py> = (Vector<'py, i32>, Vec<usize>, f64);

#[pyfunction]
pub fn fit_kmedoids<'py>(
    py: Python<'py>,
    workers: &ThreadPool,
    source: Source,
    k: usize,
    seed: u64,
    restart_count: usize,
) -> PyResult<Option<Medoids<'py>>> {
    let fit = source.run(py, workers, |distances, cancel| {
        Ok(medoids::fit_best(distances, k, restart_count, seed, cancel))
    })?;
    Ok(to_optional_fit(fit)?.map(|fit| (fit.labels.into_pyarray(py), fit.rows, fit.cost)))
}

/// Returns the labels and prototypes. Training is online if `steps` has a row and a rate for each
/// radius.
#[pyfunction]
pub fn train_som<'py>(
    py: Python<'py>,
    workers: &ThreadPool,
    values: PyReadonlyArray2<f64>,
    initial_prototypes: PyReadonlyArray2<f64>,
    grid: (usize, usize, bool),
    radii: Vec<f64>,
    steps: Option<(Vec<usize>, Vec<f64>)>,
) -> PyResult<(Vector<'py, i32>, Matrix<'py, f64>)> {
    let (rows, initial_prototypes) = (to_rows(&values)?, to_rows(&initial_prototypes)?);
    let grid = som::Grid { row_count: grid.0, column_count: grid.1, gaussian: grid.2 };
    let map = workers.run(py, |cancel| match steps {
        None => som::train_batch(rows, initial_prototypes, grid, &radii, cancel),
        Some((step_rows, rates)) => {
            let create_step = |((row, rate), radius)| som::Step { row, rate, radius };
            let steps: Vec<_> =
                step_rows.into_iter().zip(rates).zip(radii).map(create_step).collect();
            som::train_online(rows, initial_prototypes, grid, &steps, cancel)
        }
    })?;
    Ok((
        map.labels.into_pyarray(py),
        to_matrix(
            py,
            map.prototypes,
            (initial_prototypes.row_count(), initial_prototypes.column_count()),
        ),
    ))
}

/// Returns the labels and whether they converged; `None` if there are more than `max_clusters` clusters.
#[pyfunction]
pub fn grow_cast_clusters<'py>(
    py: Python<'py>,
    workers: &ThreadPool,
    source: Source,
    threshold: f64,
    max_clusters: usize,
) -> PyResult<Option<(Vector<'py, i32>, bool)>> {
    let result = source.run(py, workers, |distances, cancel| {
        cast::grow_clusters(distances, threshold, max_clusters, cancel)
    })?;
    Ok(result.map(|result| (result.labels.into_pyarray(py), result.converged)))
}

#[pyfunction]
pub fn clean_cast_clusters<'py>(
    py: Python<'py>,
    workers: &ThreadPool,
    source: Source,
    labels: PyReadonlyArray1<i32>,
) -> PyResult<(Vector<'py, i32>, bool)> {
    let mut labels = labels.as_slice()?.to_vec();
    let converged = source.run(py, workers, |distances, cancel| {
        cast::clean_clusters(distances, &mut labels, cancel)
    })?;
    Ok((labels.into_pyarray(py), converged))
}

#[pyfunction]
pub fn compute_cluster_means<'py>(
    py: Python<'py>,
    workers: &ThreadPool,
    values: PyReadonlyArray2<f64>,
    labels: PyReadonlyArray1<i32>,
    k: usize,
) -> PyResult<Matrix<'py, f64>> {
    let (values, column_count) = as_row_major(&values)?;
    let labels = labels.as_slice()?;
    let compute_means = || summary::compute_validated_means(values, column_count, labels, k);
    let means = match values.len() <= summary::MAX_SERIAL_VALUE_COUNT {
        true => compute_means().map_err(to_py_error)?,
        false => workers.run(py, |_| compute_means())?,
    };
    Ok(to_matrix(py, means, (k, column_count)))
}

/// Returns six statistics for each pair of a row of `labels` and a row of `columns`.
#[pyfunction]
pub fn compute_scatter<'py>(
    py: Python<'py>,
    columns: PyReadonlyArray2<f64>,
    labels: PyReadonlyArray2<i32>,
) -> PyResult<Matrix<'py, f64>> {
    let (columns, (labels, row_count)) = (to_rows(&columns)?, as_row_major(&labels)?);
    let pairs = labels
        .chunks(row_count.max(1))
        .flat_map(|labels| columns.iter().map(move |column| (column, labels)));
    let result: Result<Vec<[f64; 6]>> = py.detach(|| {
        let statistics = pairs.map(|(column, labels)| summary::compute_scatter(column, labels));
        statistics
            .map(|s| {
                s.map(|s| {
                    [
                        s.row_count as f64,
                        s.cluster_count as f64,
                        s.squared_sum,
                        s.absolute_sum,
                        s.range_sum,
                        s.separation,
                    ]
                })
            })
            .collect()
    });
    let result = result.map_err(to_py_error)?;
    let shape = (result.len(), 6);
    Ok(to_matrix(py, result.into_flattened(), shape))
}
