//! Each row's mean distance to its cluster and to the nearest other cluster (Rousseeuw 1987).
//!
//! Distances are computed a block at a time and serve every labelling at once. Means are over the
//! defined distances.

use crate::distance::{Distances, split_into_strips};
use crate::error::{CancelToken, Result, require};
use crate::product::STRIP;
use crate::simd::{any, nan_to_zero, run_vectorized};
use rayon::prelude::*;
use std::ops::Range;
use std::sync::Mutex;

/// Storing every row's sum for every cluster halves the distances to compute, up to this many sums.
const MAX_CACHED_SUMS: usize = 1 << 24;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct SilhouetteStatistics {
    /// The mean distance to the other rows of its cluster; NaN for a singleton or an unassigned
    /// row.
    pub within_mean: f64,
    /// The minimum mean distance to another cluster, which is `neighbour`; NaN and -1 if there is
    /// none.
    pub neighbour_mean: f64,
    pub neighbour: i32,
}

/// Returns the statistics of each row under each of `labellings`, row-major. A negative label means
/// unassigned. Clusters are represented by their rows in `sample`, which must be strictly
/// increasing, or by all their rows if it is `None`.
pub fn compute_statistics(
    distances: &dyn Distances,
    labellings: &[&[i32]],
    sample: Option<&[usize]>,
    cancel: &CancelToken,
) -> Result<Vec<SilhouetteStatistics>> {
    accumulate_strips(distances, labellings, sample, cancel, |accumulator, strip, sums| {
        accumulator.finish_strip(strip, sums)
    })
}

/// Returns each row's mean distance to each cluster of each of `labellings`, row-major. The
/// distance 0 from a row to itself is included.
pub fn compute_mean_distances(
    distances: &dyn Distances,
    labellings: &[&[i32]],
    cancel: &CancelToken,
) -> Result<Vec<f64>> {
    accumulate_strips(distances, labellings, None, cancel, |accumulator, strip, sums| {
        let entries = (0..strip.len())
            .flat_map(|index| (0..accumulator.sizes.len()).map(move |c| (index, c)));
        entries
            .map(|(index, c)| accumulator.get_sum_and_count(sums, c, index))
            .map(|(sum, size)| sum / size)
            .collect()
    })
}

/// Calls `finish` on the sums of each strip, and concatenates the results.
fn accumulate_strips<T: Clone + Send>(
    distances: &dyn Distances,
    labellings: &[&[i32]],
    sample: Option<&[usize]>,
    cancel: &CancelToken,
    finish: impl Fn(&Accumulator, Range<usize>, &DistanceSums) -> Vec<T> + Sync,
) -> Result<Vec<T>> {
    let row_count = distances.row_count();
    let is_valid =
        |labels: &&[i32]| labels.len() == row_count && labels.iter().all(|&l| l < row_count as i32);
    require(labellings.iter().all(is_valid), "each row needs a label below the number of rows")?;
    let all_rows: Vec<usize> = (0..row_count).collect();
    let members = sample.unwrap_or(&all_rows);
    let is_sorted =
        members.is_sorted_by(|a, b| a < b) && members.last().is_none_or(|&i| i < row_count);
    require(is_sorted, "sample must list valid row indices in strictly increasing order")?;

    let accumulator = Accumulator::new(labellings, members);
    let strips = split_into_strips(row_count);
    let strip_results: Vec<Vec<T>> =
        if members.len() == row_count && accumulator.sizes.len() * row_count <= MAX_CACHED_SUMS {
            let sums = accumulate_symmetric(distances, &accumulator, &strips, cancel)?;
            strips
                .into_par_iter()
                .zip(sums)
                .map(|(strip, sums)| finish(&accumulator, strip, &sums))
                .collect()
        } else {
            let process_strip = |strip: Range<usize>| {
                let mut sums = accumulator.create_sums();
                for rows in members.chunks(4 * STRIP) {
                    cancel.check()?;
                    distances.compute_block(rows, strip.clone(), &mut |r, values| {
                        accumulator.add_row(&mut sums, rows[r], 0, values)
                    });
                }
                Ok(finish(&accumulator, strip, &sums))
            };
            strips.into_par_iter().map(process_strip).collect::<Result<_>>()?
        };
    Ok(strip_results.concat())
}

/// Returns the sums of each strip, from one block for each pair of strips. Round `t` processes the
/// pairs whose indices add up to `t`, so no two tasks share a strip and the order of additions is
/// fixed.
fn accumulate_symmetric(
    distances: &dyn Distances,
    accumulator: &Accumulator,
    strips: &[Range<usize>],
    cancel: &CancelToken,
) -> Result<Vec<DistanceSums>> {
    /// The number of rows whose distances are transposed at once, to be added to the other strip.
    const BAND_ROWS: usize = 48;
    let sums: Vec<Mutex<DistanceSums>> =
        strips.iter().map(|_| Mutex::new(accumulator.create_sums())).collect();
    let process_pair = |(a, b): (usize, usize)| {
        cancel.check()?;
        let mut sums_b = sums[b].lock().expect("no task panics");
        let mut sums_a = (a != b).then(|| sums[a].lock().expect("no task panics"));
        let rows: Vec<usize> = strips[a].clone().collect();
        let mut transposed = vec![[0.0; BAND_ROWS]; strips[b].len()];
        for (band, rows) in rows.chunks(BAND_ROWS).enumerate() {
            distances.compute_block(rows, strips[b].clone(), &mut |r, values| {
                accumulator.add_row(&mut sums_b, rows[r], 0, values);
                transposed.iter_mut().zip(values).for_each(|(column, &d)| column[r] = d);
            });
            if let Some(sums_a) = &mut sums_a {
                for (j, values) in strips[b].clone().zip(&transposed) {
                    accumulator.add_row(sums_a, j, band * BAND_ROWS, &values[..rows.len()]);
                }
            }
        }
        Ok(())
    };
    for round in 0..strips.len() {
        let partners = (0..strips.len()).map(|a| (a, (round + strips.len() - a) % strips.len()));
        let pairs: Vec<(usize, usize)> = partners.filter(|(a, b)| a <= b).collect();
        pairs.into_par_iter().with_max_len(1).try_for_each(process_pair)?;
    }
    Ok(sums.into_iter().map(|sums| sums.into_inner().expect("no task panics")).collect())
}

/// Sums indexed by cluster and then by row of a strip.
struct DistanceSums {
    distances: Vec<f64>,
    /// The number of undefined distances; empty until the first occurs.
    undefined: Vec<f64>,
}

/// Accumulates distances to the clusters of all labellings, which are numbered consecutively.
struct Accumulator<'a> {
    labellings: &'a [&'a [i32]],
    members: &'a [usize],
    clusters: Vec<Range<usize>>,
    sizes: Vec<f64>,
}

impl<'a> Accumulator<'a> {
    fn new(labellings: &'a [&'a [i32]], members: &'a [usize]) -> Self {
        let (mut clusters, mut sizes) = (Vec::new(), Vec::new());
        for labels in labellings {
            let start = sizes.len();
            sizes.resize(start + labels.iter().fold(0, |k, &label| k.max(label + 1)) as usize, 0.0);
            for &i in members.iter().filter(|&&i| labels[i] >= 0) {
                sizes[start + labels[i] as usize] += 1.0;
            }
            clusters.push(start..sizes.len());
        }
        Self { labellings, members, clusters, sizes }
    }

    fn create_sums(&self) -> DistanceSums {
        DistanceSums { distances: vec![0.0; self.sizes.len() * STRIP], undefined: Vec::new() }
    }

    /// Adds `values`, the distances from `row` to a strip's rows from `offset` on, to the sums of
    /// the clusters of `row`.
    fn add_row(&self, sums: &mut DistanceSums, row: usize, offset: usize, values: &[f64]) {
        run_vectorized(
            #[inline(always)]
            || {
                let undefined = any(values, |d| d.is_nan());
                if undefined {
                    sums.undefined.resize(sums.distances.len(), 0.0);
                }
                for (labels, clusters) in self.labellings.iter().zip(&self.clusters) {
                    let Ok(label) = usize::try_from(labels[row]) else { continue };
                    let start = (clusters.start + label) * STRIP + offset;
                    sums.distances[start..]
                        .iter_mut()
                        .zip(values)
                        .for_each(|(sum, &d)| *sum += nan_to_zero(d));
                    if undefined {
                        sums.undefined[start..]
                            .iter_mut()
                            .zip(values)
                            .for_each(|(n, d)| *n += f64::from(d.is_nan()));
                    }
                }
            },
        )
    }

    /// Returns the sum and the number of the defined distances from the strip's row `index` to
    /// `cluster`.
    fn get_sum_and_count(&self, sums: &DistanceSums, cluster: usize, index: usize) -> (f64, f64) {
        let offset = cluster * STRIP + index;
        (sums.distances[offset], self.sizes[cluster] - sums.undefined.get(offset).unwrap_or(&0.0))
    }

    fn finish_strip(&self, strip: Range<usize>, sums: &DistanceSums) -> Vec<SilhouetteStatistics> {
        let mut out = Vec::with_capacity(strip.len() * self.labellings.len());
        for (index, row) in strip.enumerate() {
            let self_count = f64::from(self.members.binary_search(&row).is_ok());
            for (labels, clusters) in self.labellings.iter().zip(&self.clusters) {
                let mut statistics = SilhouetteStatistics {
                    within_mean: f64::NAN,
                    neighbour_mean: f64::NAN,
                    neighbour: -1,
                };
                for (label, cluster) in (0..).zip(clusters.clone()) {
                    let (sum, size) = self.get_sum_and_count(sums, cluster, index);
                    if label == labels[row] {
                        statistics.within_mean =
                            if size > self_count { sum / (size - self_count) } else { f64::NAN };
                    } else if size > 0.0
                        && (statistics.neighbour < 0 || sum / size < statistics.neighbour_mean)
                    {
                        (statistics.neighbour_mean, statistics.neighbour) = (sum / size, label);
                    }
                }
                out.push(statistics);
            }
        }
        out
    }
}
