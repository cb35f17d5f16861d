//! Distances between rows, computed a block at a time. With missing values, a pair of rows uses the
//! columns observed in both.

mod biweight;
mod complete;
mod kendall;
mod missing;
pub mod overlap;
mod overlap_product;
mod pair;
mod pairwise_complete;
mod ranks;
mod stored;
mod undefined;
mod weighted;
pub mod wide;

pub use biweight::compute_biweight_rows;
pub(crate) use complete::CANCELLATION_THRESHOLD;
pub(crate) use pair::PairMetric;
pub use pair::prepare_column_weighted;
pub use stored::CondensedDistances;
pub use undefined::find_incomparable_rows;
pub use weighted::prepare_error_weighted;

use crate::Rows;
use crate::error::{CancelToken, Error, Result, require};
use crate::product::STRIP;
use crate::simd::any;
use rayon::prelude::*;
use std::ops::Range;

/// The metrics that can be computed by a matrix product.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Metric {
    Euclidean,
    Manhattan,
    /// 1 - r, or 1 - |r| if `absolute`; r is Pearson's if `centred`, otherwise the cosine.
    Correlation {
        centred: bool,
        absolute: bool,
    },
}

impl std::str::FromStr for Metric {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Ok(match name {
            "euclidean" => Self::Euclidean,
            "manhattan" => Self::Manhattan,
            "pearson" => Self::Correlation { centred: true, absolute: false },
            "cosine" => Self::Correlation { centred: false, absolute: false },
            "abs_pearson" => Self::Correlation { centred: true, absolute: true },
            "abs_cosine" => Self::Correlation { centred: false, absolute: true },
            _ => return Err(Error::Invalid(format!("the kernel has no metric {name:?}"))),
        })
    }
}

/// A callback that receives a row's index among the requested rows, and its distances to the
/// targets.
pub type Sink<'a> = dyn FnMut(usize, &[f64]) + 'a;

/// A source of distances. An undefined distance is NaN.
pub trait Distances: Sync {
    /// Returns the number of rows.
    fn row_count(&self) -> usize;

    /// Passes `sink` the distances from each of `rows`, in order, to `targets`, which must be a
    /// range from [`split_into_strips`].
    fn compute_block(&self, rows: &[usize], targets: Range<usize>, sink: &mut Sink);

    /// Returns rows of norm 1 between which the distance is `1 - a.b`, if the metric has that form.
    /// The mean distance to a cluster then follows from the sum of its rows.
    fn unit_rows(&self) -> Option<Rows<'_>> {
        None
    }
}

/// Returns the ranges of targets that [`Distances::compute_block`] accepts.
pub fn split_into_strips(row_count: usize) -> Vec<Range<usize>> {
    (0..row_count).step_by(STRIP).map(|start| start..row_count.min(start + STRIP)).collect()
}

/// Returns the distance source of `rows` under `metric`.
pub fn prepare_metric<'a>(rows: Rows<'a>, metric: Metric) -> Box<dyn Distances + 'a> {
    match rows.has_missing() {
        true => Box::new(missing::IncompleteDistances::new(rows, metric)),
        false => Box::new(complete::CompleteDistances::new(rows, metric)),
    }
}

/// Returns the distance source of `rows` under the [`Metric`] called `name`, or `spearman`,
/// `kendall` or `bicor`.
pub fn prepare_named_metric<'a>(rows: Rows<'a>, name: &str) -> Result<Box<dyn Distances + 'a>> {
    Ok(match name {
        "spearman" => ranks::prepare_spearman(rows),
        "bicor" => biweight::prepare_bicor(rows),
        "kendall" => kendall::prepare_kendall(rows),
        _ => prepare_metric(rows, name.parse()?),
    })
}

pub fn pair_count(row_count: usize) -> usize {
    row_count * row_count.saturating_sub(1) / 2
}

pub(crate) fn require_condensed(condensed: &[f64], row_count: usize) -> Result<()> {
    require(
        row_count > 0 && condensed.len() == pair_count(row_count),
        "a condensed matrix of n rows must have n (n - 1) / 2 distances, with n at least 1",
    )
}

/// Returns the index of the pair `i < j` in a condensed matrix of `row_count` rows.
#[inline(always)]
pub(crate) fn pair_index(row_count: usize, i: usize, j: usize) -> usize {
    i * (2 * row_count - i - 1) / 2 + j - i - 1
}

/// Splits `condensed` into its rows; row `i` contains the pairs `(i, j > i)`.
pub(crate) fn split_rows(mut condensed: &mut [f64], row_count: usize) -> Vec<&mut [f64]> {
    (1..=row_count).filter_map(|i| condensed.split_off_mut(..row_count - i)).collect()
}

/// Fills `out` with the distances of all pairs `i < j`, in the order of SciPy's `pdist`.
pub fn fill_condensed(
    distances: &dyn Distances,
    out: &mut [f64],
    cancel: &CancelToken,
) -> Result<()> {
    require_condensed(out, distances.row_count())?;
    for_each_later(
        distances,
        &mut split_rows(out, distances.row_count()),
        cancel,
        |out, i, first_target, values| {
            out[first_target - i - 1..][..values.len()].copy_from_slice(values);
        },
    )
}

/// Returns the distances from each of `rows` to all rows, as a row-major matrix.
pub fn compute_rows(
    distances: &dyn Distances,
    rows: &[usize],
    cancel: &CancelToken,
) -> Result<Vec<f64>> {
    const BATCH_ROWS: usize = 48;
    let row_count = distances.row_count();
    require(rows.iter().all(|&i| i < row_count), "a row index is out of range")?;
    let mut out = vec![0.0; rows.len() * row_count];
    for (rows, out) in rows.chunks(BATCH_ROWS).zip(out.chunks_mut(BATCH_ROWS * row_count)) {
        cancel.check()?;
        fill_rows(distances, rows, out.chunks_mut(row_count));
    }
    Ok(out)
}

/// Fills each slice of `out` with the distances from one of a few `rows` to all rows.
pub(crate) fn fill_rows<'a>(
    distances: &dyn Distances,
    rows: &[usize],
    out: impl Iterator<Item = &'a mut [f64]>,
) {
    fill_rows_from(distances, rows, 0, out);
}

/// Like [`fill_rows`], for the targets from `first_target` on, which must start a strip.
pub(crate) fn fill_rows_from<'a>(
    distances: &dyn Distances,
    rows: &[usize],
    first_target: usize,
    out: impl Iterator<Item = &'a mut [f64]>,
) {
    let strips = split_into_strips(distances.row_count()).split_off(first_target / STRIP);
    let strips_per_task = strips.len().div_ceil(rayon::current_num_threads()).clamp(2, 16);
    let mut tasks: Vec<Vec<&mut [f64]>> = strips.chunks(strips_per_task).map(|_| vec![]).collect();
    for row in out.take(rows.len()) {
        tasks
            .iter_mut()
            .zip(row.chunks_mut(strips_per_task * STRIP))
            .for_each(|(task, part)| task.push(part));
    }
    tasks.into_par_iter().zip(strips.par_chunks(strips_per_task)).for_each(
        |(mut parts, strips)| {
            for targets in strips {
                distances.compute_block(rows, targets.clone(), &mut |r, values| {
                    parts[r][targets.start - strips[0].start..][..values.len()]
                        .copy_from_slice(values);
                });
            }
        },
    );
}

/// Rejects a NaN, infinite or negative distance in `values`, those from row `i` to
/// `first_target..`.
#[inline(always)]
pub(crate) fn require_defined(i: usize, first_target: usize, values: &[f64]) -> Result<()> {
    let is_defined = |d: f64| (0.0..1e140).contains(&d);
    if !any(values, |&d| !is_defined(d)) {
        return Ok(());
    }
    Err(Error::UndefinedDistance(
        i,
        first_target + values.iter().take_while(|&&d| is_defined(d)).count(),
    ))
}

/// Calls `visit(&mut states[i], i, first_target, values)` with the distances from row `i` to each
/// range of later rows.
pub(crate) fn for_each_later<T: Send>(
    distances: &dyn Distances,
    states: &mut [T],
    cancel: &CancelToken,
    visit: impl Fn(&mut T, usize, usize, &[f64]) + Sync,
) -> Result<()> {
    const BAND_ROWS: usize = 48;
    let strips = split_into_strips(distances.row_count());
    states.par_chunks_mut(BAND_ROWS).enumerate().with_max_len(1).try_for_each(|(band, states)| {
        let rows: Vec<usize> = (band * BAND_ROWS..).take(states.len()).collect();
        for targets in &strips[rows[0] / STRIP..] {
            cancel.check()?;
            distances.compute_block(&rows, targets.clone(), &mut |r, values| {
                let first_target = targets.start.max(rows[r] + 1);
                if first_target < targets.end {
                    visit(
                        &mut states[r],
                        rows[r],
                        first_target,
                        &values[first_target - targets.start..],
                    );
                }
            });
        }
        Ok(())
    })
}
