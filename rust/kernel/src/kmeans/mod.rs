//! Lloyd's k-means on the observed values, from greedy k-means++ or from supplied centres.
//! Large inputs may use online k-means instead.

mod centres;
mod lloyd;
mod online;
pub mod resampled;
mod seeding;
pub mod som;

pub(crate) use lloyd::find_farthest_row;

use crate::error::{CancelToken, Result, require, require_k};
use crate::lower_bounds::BoundEncoder;
use crate::product::{Dot32, Panels, Strips, TILE};
use crate::simd::run_vectorized;
use crate::{RowSelection, Rows};
use rayon::prelude::*;

/// The number of rows in one task. Sums are taken block by block, whatever the number of threads.
const BLOCK_ROWS: usize = 170 * TILE;

#[derive(Debug, Clone)]
pub struct Solution {
    /// Labels from 0 to k - 1; no cluster is empty.
    pub labels: Vec<i32>,
    /// The centres, row-major.
    pub centres: Vec<f64>,
    /// The sum of the rows' distances to their centres, which k-means squares.
    pub cost: f64,
    pub iterations: usize,
    pub converged: bool,
}

impl Solution {
    pub(crate) fn select_better(self, later: Self) -> Result<Self> {
        Ok(if later.cost < self.cost { later } else { self })
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Settings {
    pub restart_count: usize,
    /// Whether centres are constrained to norm 1.
    pub spherical: bool,
    pub max_iterations: usize,
    /// On large, complete rows, passes continue at least while the estimated remaining gain
    /// exceeds this fraction of the sum of squares.
    /// It also determines the size of the training sample. At 0, each fit is Lloyd's iteration to a fixed point.
    pub tolerance: f64,
}

/// Returns the best of the restarts for each of `tasks`, a pair of k and seed.
pub fn fit_tasks(
    rows: RowSelection,
    tasks: &[(usize, u64)],
    settings: Settings,
    cancel: &CancelToken,
) -> Result<Vec<Result<Solution>>> {
    require(settings.max_iterations > 0, "k-means needs at least one iteration")?;
    require(settings.restart_count > 0, "k-means needs at least one restart")?;
    let mut online = online::OnlineKMeans::new(rows, settings, cancel);
    let mut solutions: Vec<Option<Result<Solution>>> =
        tasks.iter().map(|&(k, seed)| online.fit_best(k, seed).transpose()).collect();
    drop(online);
    if solutions.iter().any(Option::is_none) {
        let values = rows.to_values()?;
        let rows = Rows::new(&values, rows.column_count())?;
        let data = KMeans::new(rows, settings.spherical, settings.max_iterations)?;
        let pending = solutions.par_iter_mut().zip(tasks).with_min_len(data.min_fits_per_task());
        pending.for_each(|(solution, &(k, seed))| {
            solution.get_or_insert_with(|| data.fit_best(k, settings.restart_count, seed, cancel));
        });
    }
    Ok(solutions.into_iter().flatten().collect())
}

/// Rows prepared once for any number of fits.
pub struct KMeans<'a> {
    rows: Rows<'a>,
    /// Whether centres are constrained to norm 1. On unit rows that is k-means by correlation.
    spherical: bool,
    max_iterations: usize,
    has_missing: bool,
    origin: Vec<f64>,
    /// Each column's mean if any value is missing, to impute an initial centre.
    column_means: Vec<f64>,
    encoder: BoundEncoder,
    /// The encoded rows, each of `depth` values.
    queries: Vec<f32>,
    depth: usize,
    squared_norms: Vec<f32>,
}

impl<'a> KMeans<'a> {
    pub fn new(rows: Rows<'a>, spherical: bool, max_iterations: usize) -> Result<Self> {
        require(max_iterations > 0, "k-means needs at least one iteration")?;
        let encoder = BoundEncoder::new(rows);
        let depth = encoder.depth();
        let (mut queries, mut squared_norms) =
            (vec![0.0; rows.row_count() * depth], vec![0.0; rows.row_count()]);
        let blocks = queries
            .par_chunks_mut(BLOCK_ROWS * depth)
            .zip(squared_norms.par_chunks_mut(BLOCK_ROWS));
        blocks.enumerate().for_each(|(block, (queries, squared_norms))| {
            run_vectorized(
                #[inline(always)]
                || {
                    for (i, (out, squared_norm)) in
                        (block * BLOCK_ROWS..).zip(queries.chunks_mut(depth).zip(squared_norms))
                    {
                        *squared_norm = encoder.encode_query(rows.row(i), 0.0, out);
                    }
                },
            )
        });
        let has_missing = rows.has_missing();
        let column_means = match has_missing {
            true => crate::summary::compute_cluster_means(rows, &vec![0; rows.row_count()], 1)?,
            false => vec![0.0; rows.column_count()],
        };
        Ok(Self {
            rows,
            spherical,
            max_iterations,
            has_missing,
            origin: rows.find_origin(),
            column_means,
            encoder,
            queries,
            depth,
            squared_norms,
        })
    }

    /// Returns the lowest-cost of `restart_count` fits; the earliest wins a tie. A restart's draws
    /// depend only on `seed` and its index.
    pub fn fit_best(
        &self,
        k: usize,
        restart_count: usize,
        seed: u64,
        cancel: &CancelToken,
    ) -> Result<Solution> {
        require(restart_count > 0, "k-means needs at least one restart")?;
        self.require_k(k)?;
        let fit_restart = |restart| {
            lloyd::run_lloyd(
                self,
                seeding::initialize_centres(self, k, seed, restart as u64, cancel)?,
                cancel,
            )
        };
        let restarts = (0..restart_count).into_par_iter().with_min_len(self.min_fits_per_task());
        restarts
            .map(fit_restart)
            .try_reduce_with(Solution::select_better)
            .expect("restart_count is positive")
    }

    pub fn fit_from_centres(&self, centres: Rows, cancel: &CancelToken) -> Result<Solution> {
        require(
            centres.column_count() == self.rows.column_count(),
            "the centers and the rows differ in length",
        )?;
        self.require_k(centres.row_count())?;
        lloyd::run_lloyd(
            self,
            centres.iter().flat_map(|centre| self.impute_row(centre)).collect(),
            cancel,
        )
    }

    fn require_k(&self, k: usize) -> Result<()> {
        require_k(k, self.rows.row_count())
    }

    /// Small fits run in parallel. Large ones run sequentially: one occupies all threads, and its
    /// memory is significant.
    fn min_fits_per_task(&self) -> usize {
        if self.rows.row_count() > 100 * BLOCK_ROWS { usize::MAX } else { 1 }
    }

    fn impute_row(&self, row: &[f64]) -> Vec<f64> {
        let impute_value =
            |(&v, &mean): (&f64, &f64)| if v.is_nan() { crate::simd::nan_to_zero(mean) } else { v };
        row.iter().zip(&self.column_means).map(impute_value).collect()
    }

    fn encode_centres(&self, centres: &[f64]) -> EncodedCentres {
        let k = centres.len() / self.rows.column_count();
        let mut panels = Panels::zeroed(k, self.encoder.depth());
        let mut encoded = vec![0.0; self.encoder.depth()];
        let mut squared_norms = Vec::with_capacity(k);
        for (c, centre) in centres.chunks(self.rows.column_count()).enumerate() {
            squared_norms.push(self.encoder.encode_target(centre, 0.0, &mut encoded));
            panels.set_target(c, &encoded);
        }
        EncodedCentres { panels, squared_norms }
    }

    /// Writes the products of the rows of `tile` with all `targets` to `out`.
    #[inline(always)]
    fn multiply_tile(
        &self,
        tile: impl Iterator<Item = usize>,
        targets: &EncodedCentres,
        out: &mut Strips<f32>,
    ) {
        let queries = tile.map(|i| self.get_query(i));
        out.fill::<Dot32>(queries, &targets.panels, 0..targets.squared_norms.len());
    }

    #[inline(always)]
    fn get_query(&self, row: usize) -> &[f32] {
        &self.queries[row * self.depth..][..self.depth]
    }
}

/// Returns the index of each row's nearest centre over its observed values, the lowest on a tie.
pub fn assign_nearest(rows: Rows, centres: Rows, cancel: &CancelToken) -> Result<Vec<i32>> {
    require_centres(rows, centres)?;
    let assign_chunk = |chunk: &[f64]| {
        // Including the centres in the rows keeps them within the encoder's range, however distant
        // they are.
        let combined = [centres.values(), chunk].concat();
        let data = KMeans::new(Rows::from_validated(&combined, rows.column_count()), false, 1)?;
        let partition = lloyd::Partition::new(&data, centres.values());
        Ok(partition.into_labels(centres.values(), cancel)?.split_off(centres.row_count()))
    };
    let chunks =
        rows.values().par_chunks((BLOCK_ROWS + 8 * centres.row_count()) * rows.column_count());
    Ok(chunks.map(assign_chunk).collect::<Result<Vec<_>>>()?.concat())
}

pub(crate) fn require_centres(rows: Rows, centres: Rows) -> Result<()> {
    let is_valid = centres.column_count() == rows.column_count() && !centres.has_missing();
    require(is_valid, "each center needs a value for each column")
}

/// Centres encoded for the single-precision lower bounds.
struct EncodedCentres {
    panels: Panels<f32>,
    squared_norms: Vec<f32>,
}
