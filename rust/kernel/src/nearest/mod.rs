//! The nearest neighbours of each row, under any metric.

mod all_pairs;
mod batch;
mod euclidean;
mod index;

use crate::Rows;
use crate::distance::{Distances, prepare_named_metric, split_into_strips};
use crate::error::{CancelToken, Result, require};
use crate::product::STRIP;
use crate::profile::{is_degenerate, normalize_rows};
use crate::simd::{any, run_vectorized};
use euclidean::find_euclidean_neighbors;
use rayon::prelude::*;
use std::ops::Range;
use std::sync::Mutex;

/// The number of rows whose distances are computed together.
const BAND_ROWS: usize = 48;
/// With fewer rows, building an index costs more than it saves.
const MIN_INDEXED_ROWS: usize = 1000;

/// A distance and a row index. The index breaks ties.
pub(crate) type Neighbour = (f64, usize);

fn compare_neighbours(a: &Neighbour, b: &Neighbour) -> std::cmp::Ordering {
    a.0.total_cmp(&b.0).then(a.1.cmp(&b.1))
}

/// The parameters of a neighbour search.
#[derive(Clone, Copy)]
pub struct Search {
    pub neighbor_count: usize,
    /// If given, the rows from this index on are the queries, and the earlier rows the candidates.
    /// Otherwise each row is a query, and all other rows are its candidates.
    pub reference_count: Option<usize>,
    /// The required fraction of true neighbours. At 1, the search is exact.
    pub min_recall: f64,
    pub seed: u64,
}

impl Search {
    /// Validates the parameters, and returns the number of candidate rows and the query rows.
    fn split_rows(&self, row_count: usize) -> Result<(usize, Range<usize>)> {
        let first_query = self.reference_count.unwrap_or(0);
        require(first_query < row_count, "reference_count must be below the number of rows")?;
        require(
            (1..=self.reference_count.unwrap_or(row_count - 1)).contains(&self.neighbor_count),
            "the number of neighbors must be at least 1 and below the number of rows",
        )?;
        Ok((self.reference_count.unwrap_or(row_count), first_query..row_count))
    }
}

/// The neighbours of each query, nearest first, in row-major order. The lowest index wins a tie.
pub struct NeighborTable {
    /// Padded with -1 where too few distances are defined.
    pub indices: Vec<i32>,
    /// Padded with infinity.
    pub distances: Vec<f64>,
    /// The fraction of true neighbours, measured on a sample; 1 for an exact search.
    pub recall: f64,
    neighbor_count: usize,
}

impl NeighborTable {
    fn new(query_count: usize, neighbor_count: usize) -> Self {
        let length = query_count * neighbor_count;
        let (indices, distances) = (vec![-1; length], vec![f64::INFINITY; length]);
        Self { indices, distances, recall: 1.0, neighbor_count }
    }

    fn set_row(&mut self, query: usize, neighbors: &[Neighbour]) {
        for (slot, &(distance, row)) in (query * self.neighbor_count..).zip(neighbors) {
            (self.distances[slot], self.indices[slot]) = (distance, row as i32);
        }
    }
}

/// Finds the neighbours of `rows` under the metric called `metric`. It uses an index where the
/// metric reduces to Euclidean distances, and otherwise compares all pairs.
pub fn find_row_neighbors(
    rows: Rows,
    metric: &str,
    search: Search,
    cancel: &CancelToken,
) -> Result<NeighborTable> {
    if rows.row_count() >= MIN_INDEXED_ROWS && !rows.has_missing() {
        let centre = metric == "pearson";
        if metric == "euclidean" {
            let mut table = find_euclidean_neighbors(rows, search, cancel)?;
            table.distances.par_iter_mut().for_each(|square| *square = square.sqrt());
            return Ok(table);
        }
        if (centre || metric == "cosine") && !rows.iter().any(|row| is_degenerate(row, centre)) {
            let unit_values = normalize_rows(rows, centre);
            let unit_rows = Rows::from_validated(&unit_values, rows.column_count());
            let mut table = find_euclidean_neighbors(unit_rows, search, cancel)?;
            // Between unit rows, |a - b|^2 = 2 (1 - r).
            table.distances.par_iter_mut().for_each(|square| *square = (*square / 2.0).min(2.0));
            return Ok(table);
        }
    }
    find_neighbors(&*prepare_named_metric(rows, metric)?, search, cancel)
}

/// Finds the exact neighbours by comparing each query with all candidates.
pub fn find_neighbors(
    distances: &dyn Distances,
    search: Search,
    cancel: &CancelToken,
) -> Result<NeighborTable> {
    let (reference_count, queries) = search.split_rows(distances.row_count())?;
    let (k, queries) = (search.neighbor_count, queries.collect::<Vec<_>>());
    let strips = split_into_strips(distances.row_count());
    let table = Mutex::new(NeighborTable::new(queries.len(), k));
    queries.par_chunks(BAND_ROWS).try_for_each(|band| {
        let mut lists = vec![NeighbourList::new(k); band.len()];
        for targets in &strips[..reference_count.div_ceil(STRIP)] {
            cancel.check()?;
            distances.compute_block(band, targets.clone(), &mut |r, row_distances| {
                lists[r].add_distances(targets.start, row_distances, |j| {
                    j != band[r] && j < reference_count
                });
            });
        }
        for (row, list) in band.iter().zip(lists) {
            let neighbors = list.into_sorted();
            table.lock().expect("no writer panics").set_row(row - queries[0], &neighbors);
        }
        Ok(())
    })?;
    Ok(table.into_inner().expect("no writer panics"))
}

/// Calls `visit` with each of `requested_rows` and its distances to all rows, and collects the
/// results.
pub(crate) fn map_rows<T: Send>(
    distances: &dyn Distances,
    requested_rows: &[usize],
    cancel: &CancelToken,
    visit: impl Fn(usize, &[f64]) -> T + Sync,
) -> Result<Vec<T>> {
    let row_count = distances.row_count();
    let strips = split_into_strips(row_count);
    let map_band = |buffer: &mut Vec<f64>, band: &[usize]| {
        buffer.resize(BAND_ROWS * row_count, 0.0);
        for targets in &strips {
            cancel.check()?;
            distances.compute_block(band, targets.clone(), &mut |r, values| {
                buffer[r * row_count..][targets.clone()].copy_from_slice(values);
            });
        }
        Ok(band
            .iter()
            .zip(buffer.chunks(row_count))
            .map(|(&i, row_distances)| visit(i, row_distances))
            .collect())
    };
    let bands: Vec<Vec<T>> =
        requested_rows.par_chunks(BAND_ROWS).map_init(Vec::new, map_band).collect::<Result<_>>()?;
    Ok(bands.into_iter().flatten().collect())
}

/// The `k` nearest rows so far, in a buffer of up to `2 * k` candidates.
#[derive(Clone)]
struct NeighbourList {
    k: usize,
    neighbours: Vec<Neighbour>,
    distance_limit: f64,
}

impl NeighbourList {
    fn new(k: usize) -> Self {
        Self { k, neighbours: Vec::with_capacity(2 * k), distance_limit: f64::INFINITY }
    }

    /// Adds the distances to the rows from `first_row` on. Calls must come in row order.
    fn add_distances(
        &mut self,
        first_row: usize,
        row_distances: &[f64],
        is_allowed: impl Fn(usize) -> bool,
    ) {
        /// The number of distances tested with one branch.
        const CHUNK_LENGTH: usize = 32;
        let Self { k, neighbours, distance_limit } = self;
        run_vectorized(
            #[inline(always)]
            || {
                for (first_row, chunk) in
                    (first_row..).step_by(CHUNK_LENGTH).zip(row_distances.chunks(CHUNK_LENGTH))
                {
                    if !any(chunk, |d| d < distance_limit) {
                        continue;
                    }
                    for (j, &d) in (first_row..).zip(chunk) {
                        if d < *distance_limit && is_allowed(j) {
                            neighbours.push((d, j));
                            if neighbours.len() == 2 * *k {
                                *distance_limit = neighbours
                                    .select_nth_unstable_by(*k - 1, compare_neighbours)
                                    .1
                                    .0;
                                neighbours.truncate(*k);
                            }
                        }
                    }
                }
            },
        );
    }

    /// Returns the neighbours, nearest first. Rows at an undefined distance are excluded.
    fn into_sorted(mut self) -> Vec<Neighbour> {
        self.neighbours.sort_unstable_by(compare_neighbours);
        self.neighbours.truncate(self.k);
        self.neighbours
    }
}

/// Returns the `k` nearest of the rows that satisfy `is_allowed`.
pub(crate) fn select_nearest(
    row_distances: &[f64],
    k: usize,
    is_allowed: impl Fn(usize) -> bool,
) -> Vec<Neighbour> {
    let mut list = NeighbourList::new(k);
    list.add_distances(0, row_distances, is_allowed);
    list.into_sorted()
}
