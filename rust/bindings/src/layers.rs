//! The plaid model.

use crate::convert::{Matrix, Vector, to_matrix, to_rows};
use crate::workers::ThreadPool;
use genekin_kernel::layers::{self, ChainSettings, EffectFlags, Members, SearchSettings};
use numpy::{IntoPyArray, PyReadonlyArray2};
use pyo3::prelude::*;

/// One vector for the rows, and one for the columns.
type AxisVectors<'py> = [Vector<'py, f64>; 2];
/// A layer's mean and its effects.
type Effects<'py> = (f64, AxisVectors<'py>);
/// The effects of the background and each layer, each layer's membership probabilities, and the two
/// traces.
type ChainArrays<'py> =
    (Vec<Effects<'py>>, Vec<AxisVectors<'py>>, Vector<'py, f64>, Vector<'py, f64>);

fn to_effects<'py>(
    py: Python<'py>,
    background: &layers::Layer,
    layers: &[layers::Layer],
) -> Vec<Effects<'py>> {
    let all_layers = std::iter::once(background).chain(layers);
    all_layers
        .map(|layer| {
            (layer.mean, layer.effects.clone().map(|axis_values| axis_values.into_pyarray(py)))
        })
        .collect()
}

#[pyclass(frozen)]
pub struct Plaid(layers::Plaid);

#[pymethods]
impl Plaid {
    #[new]
    fn new(
        py: Python,
        workers: &ThreadPool,
        values: PyReadonlyArray2<f64>,
        background_flags: EffectFlags,
        effect_flags: EffectFlags,
    ) -> PyResult<Self> {
        let values = to_rows(&values)?;
        workers
            .run(py, |cancel| layers::Plaid::new(values, background_flags, effect_flags, cancel))
            .map(Self)
    }

    fn with_layers(
        &self,
        py: Python,
        workers: &ThreadPool,
        layers: Vec<Members>,
        backfit_count: usize,
    ) -> PyResult<Self> {
        workers.run(py, |cancel| {
            let mut plaid = self.0.clone();
            plaid.add_layers(layers, backfit_count, cancel).map(|()| Self(plaid))
        })
    }

    fn search_layers(
        &self,
        py: Python,
        workers: &ThreadPool,
        release_threshold: f64,
        restart_count: usize,
        seed: u64,
    ) -> PyResult<Vec<(f64, Members)>> {
        let search = SearchSettings { release_threshold, restart_count, seed };
        let candidates = workers.run(py, |cancel| self.0.search_layers(search, cancel))?;
        Ok(candidates.into_iter().map(|candidate| (candidate.size, candidate.members)).collect())
    }

    fn sample_null_sizes(
        &self,
        py: Python,
        workers: &ThreadPool,
        release_threshold: f64,
        restart_count: usize,
        seed: u64,
        permutation_count: usize,
    ) -> PyResult<Vec<f64>> {
        workers.run(py, |cancel| {
            self.0.sample_null_sizes(
                SearchSettings { release_threshold, restart_count, seed },
                permutation_count,
                cancel,
            )
        })
    }

    fn sample_chains<'py>(
        &self,
        py: Python<'py>,
        workers: &ThreadPool,
        initializations: Vec<(Vec<Members>, u64)>,
        sweep_count: usize,
        retained_count: usize,
    ) -> PyResult<Vec<ChainArrays<'py>>> {
        let runs = initializations
            .into_iter()
            .map(|(layers, seed)| (layers, ChainSettings { seed, sweep_count, retained_count }));
        let chains = workers.run(py, |cancel| self.0.sample_chains(runs.collect(), cancel))?;
        let converted = chains.into_iter().map(|chain| {
            let probabilities = chain.probabilities.into_iter();
            (
                to_effects(py, &chain.background, &chain.layers),
                probabilities
                    .map(|axes| axes.map(|axis_values| axis_values.into_pyarray(py)))
                    .collect(),
                chain.variances.into_pyarray(py),
                chain.evidences.into_pyarray(py),
            )
        });
        Ok(converted.collect())
    }

    fn get_effects<'py>(&self, py: Python<'py>) -> Vec<Effects<'py>> {
        to_effects(py, &self.0.background, &self.0.layers)
    }

    fn get_residuals<'py>(&self, py: Python<'py>) -> Matrix<'py, f64> {
        to_matrix(py, self.0.residuals(), self.0.background.effects.each_ref().map(Vec::len).into())
    }
}
