//! Exact and approximate Euclidean neighbours of complete rows, from an inverted-list index.

use super::all_pairs::search_all_pairs;
use super::batch::search_batch;
use super::index::InvertedIndex;
use super::{NeighborTable, Neighbour, Search};
use crate::Rows;
use crate::error::{CancelToken, Result};
use crate::random::RandomStream;
use crate::simd::squared_distance;
use rayon::prelude::*;
use std::sync::Mutex;

const MAX_BATCH_QUERIES: usize = 768;
const SAMPLE_BATCH_QUERIES: usize = 48;
/// A sample has at least this many queries, and this many neighbours in total.
const MIN_SAMPLE_QUERIES: usize = 400;
const MIN_SAMPLE_NEIGHBORS: usize = 6000;
/// The calibration aims at this fraction of the allowed misses, to cover its sampling error.
const MISS_FRACTION: f64 = 0.75;
/// Comparing all pairs is faster than an exact search that scans more than this fraction of them.
const MAX_SCANNED_FRACTION: f64 = 0.4;

/// Random queries and their exact neighbours.
struct Sample {
    queries: Vec<u32>,
    neighbors: Vec<Neighbour>,
    k: usize,
}

/// Returns the neighbours, with squared distances.
pub fn find_euclidean_neighbors(
    rows: Rows,
    search: Search,
    cancel: &CancelToken,
) -> Result<NeighborTable> {
    let (reference_count, queries) = search.split_rows(rows.row_count())?;
    let (k, mut random) = (search.neighbor_count, RandomStream::new(search.seed, 0));
    let index = InvertedIndex::new(rows, reference_count, k, &mut random, cancel)?;
    let mut queries_by_list = vec![vec![]; index.lists.len()];
    for row in queries.clone() {
        queries_by_list[index.list_of_row[row] as usize].push(row as u32);
    }
    let search_all = |probe_ratio: f32| -> Result<NeighborTable> {
        let table = Mutex::new(NeighborTable::new(queries.len(), k));
        let batches = queries_by_list
            .par_iter()
            .with_max_len(1)
            .flat_map(|list| list.par_chunks(MAX_BATCH_QUERIES));
        batches.try_for_each(|batch| {
            let neighbors = search_batch(&index, batch, k, probe_ratio, cancel)?;
            let mut table = table.lock().expect("no writer panics");
            for (&row, neighbors) in batch.iter().zip(neighbors.chunks(k)) {
                table.set_row(row as usize - queries.start, neighbors);
            }
            Ok(())
        })?;
        Ok(table.into_inner().expect("no writer panics"))
    };
    if search.min_recall >= 1.0 {
        if search.reference_count.is_none() {
            let queries =
                (0..SAMPLE_BATCH_QUERIES).map(|_| random.draw_index(reference_count) as u32);
            let sample = Sample::new(&index, queries.collect(), k, cancel)?;
            if sample.estimate_scanned_fraction(&index) > MAX_SCANNED_FRACTION
                && let Some(table) = search_all_pairs(rows, k, cancel)?
            {
                return Ok(table);
            }
        }
        return search_all(f32::INFINITY);
    }
    let mut draw_sample = || {
        let sample_size = MIN_SAMPLE_QUERIES.max(MIN_SAMPLE_NEIGHBORS / k);
        let rows =
            (0..sample_size).map(|_| (queries.start + random.draw_index(queries.len())) as u32);
        Sample::new(&index, rows.collect(), k, cancel)
    };
    let calibration_sample = draw_sample()?;
    let validation_sample = draw_sample()?;
    let max_miss_rate = 1.0 - search.min_recall;
    let mut probe_ratio =
        calibration_sample.calibrate_probe_ratio(&index, MISS_FRACTION * max_miss_rate);
    // On the validation sample, the ratio needs no margin.
    probe_ratio = probe_ratio.max(validation_sample.calibrate_probe_ratio(&index, max_miss_rate));
    let mut table = search_all(probe_ratio)?;
    table.recall = validation_sample.measure_recall(&table, queries.start);
    if table.recall < search.min_recall {
        // The probed lists hold enough neighbours, so single precision has misranked near-ties.
        drop(table);
        return search_all(f32::INFINITY);
    }
    Ok(table)
}

impl Sample {
    fn new(
        index: &InvertedIndex,
        mut queries: Vec<u32>,
        k: usize,
        cancel: &CancelToken,
    ) -> Result<Self> {
        queries.sort_unstable();
        let batches = queries
            .par_chunks(SAMPLE_BATCH_QUERIES)
            .map(|batch| search_batch(index, batch, k, f32::INFINITY, cancel))
            .collect::<Result<Vec<_>>>()?;
        Ok(Self { queries, neighbors: batches.concat(), k })
    }

    /// Returns the fraction of the rows that are in lists which an exact search cannot skip.
    fn estimate_scanned_fraction(&self, index: &InvertedIndex) -> f64 {
        let mut scanned_count = 0;
        for (&query, neighbors) in self.queries.iter().zip(self.neighbors.chunks(self.k)) {
            let (row, radius) = (index.rows.row(query as usize), neighbors[self.k - 1].0.sqrt());
            let list_centre = index.get_centre(index.list_of_row[query as usize] as usize);
            let list_centre_square = squared_distance(row, list_centre);
            for (c, list) in index.lists.iter().enumerate() {
                let square = squared_distance(row, index.get_centre(c));
                let max_excess =
                    2.0 * radius * squared_distance(list_centre, index.get_centre(c)).sqrt();
                if square.sqrt() <= radius + list.radius
                    && square - list_centre_square <= max_excess
                {
                    scanned_count += list.members.len();
                }
            }
        }
        scanned_count as f64 / (self.queries.len() * index.rows.row_count()) as f64
    }

    /// Returns the smallest probe ratio at which at most `miss_rate` of the sample's neighbours are
    /// in lists that their query might skip.
    fn calibrate_probe_ratio(&self, index: &InvertedIndex, miss_rate: f64) -> f32 {
        let mut ratios = Vec::with_capacity(self.neighbors.len());
        for (&query, neighbors) in self.queries.iter().zip(self.neighbors.chunks(self.k)) {
            let measure_to_centre = |row: usize| {
                let centre = index.get_centre(index.list_of_row[row] as usize);
                squared_distance(index.rows.row(query as usize), centre)
            };
            let (list_centre_square, limit) =
                (measure_to_centre(query as usize), neighbors[self.k - 1].0);
            // `max` turns the NaN of 0 / 0 into 0.
            ratios.extend(
                neighbors
                    .iter()
                    .map(|n| ((measure_to_centre(n.1) - list_centre_square) / limit).max(0.0)),
            );
        }
        let rank = (ratios.len() - 1).saturating_sub((miss_rate * ratios.len() as f64) as usize);
        (*ratios.select_nth_unstable_by(rank, f64::total_cmp).1 as f32).max(f32::EPSILON)
    }

    /// Returns the fraction of the sample's entries in `table` that are within the exact k-th
    /// distance, so that tied rows are interchangeable.
    fn measure_recall(&self, table: &NeighborTable, first_query: usize) -> f64 {
        let count_hits = |(&query, exact): (&u32, &[Neighbour])| {
            let squares = &table.distances[(query as usize - first_query) * self.k..][..self.k];
            squares.iter().filter(|&&square| square <= exact[self.k - 1].0).count()
        };
        let hit_count: usize =
            self.queries.iter().zip(self.neighbors.chunks(self.k)).map(count_hits).sum();
        hit_count as f64 / self.neighbors.len() as f64
    }
}
