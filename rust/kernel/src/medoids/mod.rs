//! k-medoids under any metric, by eager swaps (FasterPAM: Schubert and Rousseeuw 2021).
//!
//! A candidate row is evaluated against all medoids at once, and replaces the best one if that
//! lowers the summed distance. A scan evaluates every swap and applies none, so it needs each pair
//! of rows only once. Its best rows become the candidates, and the search ends where PAM's does:
//! when no single swap lowers the cost. All restarts share each band of distances, and no matrix is
//! stored.

mod swaps;

use crate::distance::{Distances, fill_rows_from, require_defined};
use crate::error::{CancelToken, Result, require, require_k};
use crate::product::STRIP;
use crate::random::RandomStream;
use crate::simd::run_vectorized;
use rayon::prelude::*;
use swaps::{SwapScan, SwapSearch};

/// The number of rows whose distances to all rows are in memory at once.
const BAND_ROWS: usize = 48;
/// The minimum number of distances in one parallel task.
const MIN_TASK_DISTANCES: usize = 1 << 15;

pub struct Medoids {
    /// The row index of each cluster's medoid.
    pub rows: Vec<usize>,
    pub labels: Vec<i32>,
    /// The sum of the rows' distances to their medoids.
    pub cost: f64,
}

/// Returns the lowest-cost of `restart_count` fits.
pub fn fit_best(
    distances: &dyn Distances,
    k: usize,
    restart_count: usize,
    seed: u64,
    cancel: &CancelToken,
) -> Result<Medoids> {
    let row_count = distances.row_count();
    require_k(k, row_count)?;
    require(restart_count > 0, "k-medoids needs at least one restart")?;
    let compute_distances = |rows: &[usize]| {
        let mut out = Vec::new();
        fill_distances(distances, rows, 0, &mut out).map(|()| out)
    };
    let initialize = |restart: usize| {
        let rows = RandomStream::new(seed, restart as u64).select_initial_centres(
            row_count,
            k,
            cancel,
            compute_distances,
        )?;
        Ok(SwapSearch::new(compute_distances(&rows)?, rows))
    };
    let mut searches: Vec<SwapSearch> =
        (0..restart_count).map(initialize).collect::<Result<_>>()?;

    let mut finished = Vec::new();
    while !searches.is_empty() {
        // Most swaps replace a medoid by a nearby row, and those need no full scan.
        let select_nearby = |searches: &[SwapSearch]| {
            searches.iter().flat_map(|s| s.select_candidates(&s.nearest_distance)).collect()
        };
        let mut rows = select_nearby(&searches);
        while swap_until_converged(distances, &mut searches, rows, cancel)? {
            rows = select_nearby(&searches);
        }
        let scans = scan_swaps(distances, &searches, cancel)?;
        let rows = scans
            .iter()
            .flat_map(|scan| scan.search.select_candidates(&scan.cost_changes))
            .collect();
        swap_until_converged(distances, &mut searches, rows, cancel)?;
        finished.extend(searches.extract_if(.., |search| search.swap_count == 0));
    }
    let best = finished.into_iter().min_by(|a, b| a.cost.total_cmp(&b.cost));
    let SwapSearch { rows, nearest, cost, .. } = best.expect("restart_count is positive");
    let mut labels: Vec<i32> = nearest.iter().map(|&medoid| medoid as i32).collect();
    // With missing values, two medoids can be at distance 0 from each other.
    rows.iter().zip(0..).for_each(|(&row, label)| labels[row] = label);
    Ok(Medoids { rows, labels, cost })
}

/// Writes the distances from each of `rows` to the rows from `first_row` on to `out`, row-major.
fn fill_distances(
    distances: &dyn Distances,
    rows: &[usize],
    first_row: usize,
    out: &mut Vec<f64>,
) -> Result<()> {
    let target_count = distances.row_count() - first_row;
    out.resize(rows.len() * target_count, 0.0);
    fill_rows_from(distances, rows, first_row, out.chunks_mut(target_count));
    let check = |(&i, row_distances)| {
        run_vectorized(
            #[inline(always)]
            || require_defined(i, first_row, row_distances),
        )
    };
    let checks = rows
        .par_iter()
        .zip(out.par_chunks(target_count))
        .with_min_len(MIN_TASK_DISTANCES / target_count + 1);
    checks.map(check).find_first(Result::is_err).unwrap_or(Ok(()))
}

/// Cycles through the candidate `rows` until no search accepts one. Returns whether any swap was
/// made.
fn swap_until_converged(
    distances: &dyn Distances,
    searches: &mut [SwapSearch],
    mut rows: Vec<usize>,
    cancel: &CancelToken,
) -> Result<bool> {
    rows.sort_unstable();
    rows.dedup();
    searches.iter_mut().for_each(|search| search.swap_count = 0);
    let count_swaps =
        |searches: &[SwapSearch]| searches.iter().map(|search| search.swap_count).sum::<usize>();
    let (mut row_distances, mut rows_since_swap) = (Vec::new(), 0);
    for band in rows.chunks(BAND_ROWS).cycle() {
        cancel.check()?;
        fill_distances(distances, band, 0, &mut row_distances)?;
        let previous_swap_count = count_swaps(searches);
        searches.par_iter_mut().for_each(|search| search.try_swaps(band, &row_distances));
        rows_since_swap = if count_swaps(searches) > previous_swap_count {
            0
        } else {
            rows_since_swap + band.len()
        };
        if rows_since_swap == rows.len() {
            break;
        }
    }
    Ok(count_swaps(searches) > 0)
}

fn scan_swaps<'a>(
    distances: &dyn Distances,
    searches: &'a [SwapSearch],
    cancel: &CancelToken,
) -> Result<Vec<SwapScan<'a>>> {
    let mut scans: Vec<SwapScan> = searches.iter().map(SwapScan::new).collect();
    let (mut row_distances, all_rows): (_, Vec<usize>) =
        (Vec::new(), (0..distances.row_count()).collect());
    for band in all_rows.chunks(BAND_ROWS) {
        cancel.check()?;
        fill_distances(distances, band, band[0] - band[0] % STRIP, &mut row_distances)?;
        scans.par_iter_mut().for_each(|scan| scan.add_band(band, &row_distances));
    }
    Ok(scans)
}
