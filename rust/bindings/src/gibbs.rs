//! Samplers of partitions.

use crate::convert::{Matrix, Vector, to_matrix, to_py_error, to_rows};
use crate::trees::to_linkage_matrix;
use crate::workers::ThreadPool;
use genekin_kernel::CancelToken;
use genekin_kernel::gibbs::{self, Chain, MarginalModel, crc, imm, shared_covariance, two_way};
use numpy::{Element, IntoPyArray, PyReadonlyArray2};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Schedule {
    seed: u64,
    chains: usize,
    sweeps: usize,
    draws: usize,
    thin: usize,
    start: usize,
    concentration: f64,
    proposals: usize,
    gibbs_scan: bool,
}

impl From<Schedule> for gibbs::Schedule {
    fn from(schedule: Schedule) -> Self {
        let Schedule {
            seed,
            chains,
            sweeps,
            draws,
            thin,
            start,
            concentration,
            proposals,
            gibbs_scan,
        } = schedule;
        Self {
            seed,
            chain_count: chains,
            sweep_count: sweeps,
            draw_count: draws,
            thin,
            initial_cluster_count: start,
            concentration,
            proposal_count: proposals,
            gibbs_scan,
        }
    }
}

/// For each chain: the two traces, and the best state's log posterior, labels and variants. The
/// last array has all draws.
type ChainArrays<'py> = (
    Matrix<'py, f64>,
    Matrix<'py, i32>,
    Vec<f64>,
    Matrix<'py, i32>,
    Matrix<'py, i32>,
    Matrix<'py, i32>,
);

fn to_chain_arrays(py: Python<'_>, (chains, draws): (Vec<Chain>, Vec<i32>)) -> ChainArrays<'_> {
    fn stack_chains<'py, T: Element + Copy>(
        py: Python<'py>,
        chains: &[Chain],
        part: impl Fn(&Chain) -> &[T],
    ) -> Matrix<'py, T> {
        let values = chains.iter().flat_map(&part).copied().collect();
        to_matrix(py, values, (chains.len(), part(&chains[0]).len()))
    }
    let row_count = chains[0].best_labels.len();
    let shape = (draws.len() / row_count, row_count);
    (
        stack_chains(py, &chains, |chain| &chain.log_posteriors),
        stack_chains(py, &chains, |chain| &chain.cluster_counts),
        chains.iter().map(|chain| chain.best_log_posterior).collect(),
        stack_chains(py, &chains, |chain| &chain.best_labels),
        stack_chains(py, &chains, |chain| &chain.best_variants),
        to_matrix(py, draws, shape),
    )
}

/// Runs on the caller's thread, where `log_marginal` may call the kernel and receives Ctrl-C.
#[pyfunction]
pub fn sample_partitions<'py>(
    log_marginal: &Bound<'py, PyAny>,
    row_count: usize,
    schedule: Schedule,
) -> PyResult<ChainArrays<'py>> {
    let (py, schedule): (_, gibbs::Schedule) = (log_marginal.py(), schedule.into());
    let (cancel, mut failure) = (CancelToken::default(), None);
    let call = |rows: &[usize]| -> PyResult<f64> {
        let rows: Vec<isize> = rows.iter().map(|&row| row as isize).collect();
        match log_marginal.call1((rows.into_pyarray(py),))?.extract()? {
            value if f64::is_finite(value) => Ok(value),
            value => Err(PyValueError::new_err(format!("a log marginal likelihood is {value}"))),
        }
    };
    let mut evaluate = |rows: &[usize]| {
        if failure.is_some() {
            return 0.0;
        }
        call(rows).unwrap_or_else(|error| {
            cancel.cancel();
            failure = Some(error);
            0.0
        })
    };
    let mut draws = schedule.allocate_draws(row_count).map_err(to_py_error)?;
    let chains =
        draws.chunks_mut(schedule.draw_count * row_count).enumerate().map(|(chain_index, out)| {
            gibbs::run_chain(
                chain_index,
                MarginalModel::new(&mut evaluate),
                &schedule,
                out,
                &cancel,
            )
        });
    let chains: Result<Vec<Chain>, _> = chains.collect();
    match failure {
        Some(error) => Err(error),
        None => Ok(to_chain_arrays(py, (chains.map_err(to_py_error)?, draws))),
    }
}

#[pyfunction]
pub fn sample_replicate_mixture<'py>(
    py: Python<'py>,
    workers: &ThreadPool,
    means: PyReadonlyArray2<f64>,
    variance_floor: f64,
    replicates: Option<(PyReadonlyArray2<f64>, PyReadonlyArray2<f64>)>,
    spherical: bool,
    schedule: Schedule,
) -> PyResult<ChainArrays<'py>> {
    let mut data = imm::Data::new(to_rows(&means)?, variance_floor).map_err(to_py_error)?;
    if let Some((counts, squares)) = replicates {
        let error_model =
            if spherical { imm::ErrorModel::Spherical } else { imm::ErrorModel::Elliptical };
        data = data
            .with_replicates(error_model, to_rows(&counts)?, to_rows(&squares)?)
            .map_err(to_py_error)?;
    }
    Ok(to_chain_arrays(py, workers.run(py, |cancel| data.sample_chains(&schedule.into(), cancel))?))
}

#[pyfunction]
pub fn sample_shared_covariance<'py>(
    py: Python<'py>,
    workers: &ThreadPool,
    values: PyReadonlyArray2<f64>,
    shrinkage: f64,
    prior_df: f64,
    initial_labels: Vec<Vec<usize>>,
    schedule: Schedule,
) -> PyResult<ChainArrays<'py>> {
    let data =
        shared_covariance::Data { rows: to_rows(&values)?, shrinkage, prior_df, initial_labels };
    Ok(to_chain_arrays(py, workers.run(py, |cancel| data.sample_chains(&schedule.into(), cancel))?))
}

#[pyclass(frozen)]
pub struct CrcModel(crc::Data);

/// The fields of `crc::Summary`, in order.
type Summary<'py> = (
    Vector<'py, i32>,
    Matrix<'py, f64>,
    Vector<'py, f64>,
    Matrix<'py, f64>,
    Vector<'py, f64>,
    Matrix<'py, f64>,
);

#[pymethods]
impl CrcModel {
    #[new]
    fn new(
        values: PyReadonlyArray2<f64>,
        shrinkage: f64,
        shape: f64,
        windows: Vec<Vec<usize>>,
        inversion: bool,
    ) -> PyResult<Self> {
        crc::Data::new(to_rows(&values)?, shrinkage, shape, windows, inversion)
            .map(Self)
            .map_err(to_py_error)
    }

    fn sample_chains<'py>(
        &self,
        py: Python<'py>,
        workers: &ThreadPool,
        schedule: Schedule,
    ) -> PyResult<ChainArrays<'py>> {
        Ok(to_chain_arrays(
            py,
            workers.run(py, |cancel| self.0.sample_chains(&schedule.into(), cancel))?,
        ))
    }

    fn summarise<'py>(
        &self,
        py: Python<'py>,
        workers: &ThreadPool,
        labels: Vec<usize>,
        variants: Vec<usize>,
        concentration: f64,
    ) -> PyResult<Summary<'py>> {
        let result =
            workers.run(py, |cancel| self.0.summarise(&labels, variants, concentration, cancel))?;
        let k = result.tightness.len();
        Ok((
            result.variants.into_pyarray(py),
            to_matrix(py, result.memberships, (labels.len(), k)),
            result.tightness.into_pyarray(py),
            to_matrix(py, result.profiles, (k, self.0.window_length())),
            result.distances.into_pyarray(py),
            to_linkage_matrix(py, &result.dendrogram),
        ))
    }
}

#[pyclass(frozen)]
pub struct TwoWayModel(two_way::TwoWay);

#[pymethods]
impl TwoWayModel {
    #[new]
    fn new(
        values: PyReadonlyArray2<f64>,
        grid: Vec<[f64; 3]>,
        weights: [Vec<u32>; 2],
    ) -> PyResult<Self> {
        two_way::TwoWay::new(to_rows(&values)?, grid, weights).map(Self).map_err(to_py_error)
    }

    fn sample_chains<'py>(
        &self,
        py: Python<'py>,
        workers: &ThreadPool,
        schedules: [Schedule; 2],
    ) -> PyResult<[ChainArrays<'py>; 2]> {
        let axis_results =
            workers.run(py, |cancel| self.0.sample_chains(schedules.map(Into::into), cancel))?;
        Ok(axis_results.map(|axis_result| to_chain_arrays(py, axis_result)))
    }

    fn estimate_effects<'py>(
        &self,
        py: Python<'py>,
        workers: &ThreadPool,
        rows: Vec<usize>,
        columns: Vec<usize>,
    ) -> PyResult<(Matrix<'py, f64>, f64, f64)> {
        let result =
            workers.run(py, |cancel| self.0.estimate_effects([&rows, &columns], cancel))?;
        let interaction = to_matrix(py, result.interaction, (rows.len(), columns.len()));
        Ok((interaction, result.variance, result.log_likelihood))
    }
}
