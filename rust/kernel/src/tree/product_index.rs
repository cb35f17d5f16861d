//! Exact nearest neighbours, from a matrix product of lower bounds.
//!
//! Where most of the points' variance is along one line, each strip covers an interval of it. A
//! query starts with the strip that contains it, and skips the strips that are too distant along
//! the line. Otherwise a search for many of the points computes each pair of queries once.

use super::candidates::{Candidate, CandidateList, NO_CANDIDATE};
use super::neighbours::{CostLimit, NeighbourIndex, Points};
use super::product_scan::{Query, Scanner};
use super::projection::Projection;
use super::screening::{PackedPoints, Precision};
use crate::distance::split_into_strips;
use crate::error::{CancelToken, Result};
use crate::lower_bounds::BoundEncoder;
use crate::product::{STRIP, TILE};
use rayon::prelude::*;

/// The number of queries multiplied by a strip of targets while it is in the cache.
const BATCH_QUERIES: usize = 16 * TILE;
/// Packing a point costs as much as this many products with it.
const REPACK_COST: usize = 200;
/// The number of queries that test whether quantized bounds are tight enough.
const PROBE_QUERIES: usize = 4 * TILE;

/// The searchable points, packed for the lower bounds.
pub struct ProductIndex {
    encoder: BoundEncoder,
    precision: Precision,
    packed: PackedPoints,
    /// The slot of each point.
    slots: Vec<usize>,
    projection: Option<Projection>,
    /// Indexed by strip.
    strip_bounds: Vec<StripBounds>,
}

/// The interval of the projection that contains a strip's points, and their maximum weight.
#[derive(Clone)]
struct StripBounds {
    span: [f64; 2],
    weight: f64,
}

impl ProductIndex {
    /// Packs `members`, each in a separate group.
    pub fn new(points: Points, members: &[usize]) -> Self {
        let precision = Precision::select_fastest();
        let mut index = Self {
            encoder: BoundEncoder::new(points.rows),
            precision,
            packed: PackedPoints::allocate(precision, points.rows.column_count(), vec![]),
            slots: vec![0; points.rows.row_count()],
            projection: Projection::find_dominant(points.rows),
            strip_bounds: vec![],
        };
        index.repack(points, members);
        if precision == Precision::Quantized && index.has_loose_bounds(points, members) {
            index.precision = Precision::Single;
            index.repack(points, members);
        }
        index
    }

    /// Returns whether the bounds fail to identify the nearest neighbour of many of `members`.
    fn has_loose_bounds(&self, points: Points, members: &[usize]) -> bool {
        let sample = members.iter().step_by(members.len().div_ceil(PROBE_QUERIES));
        let mut queries: Vec<Query> = sample.map(|&point| Query::new(self.slots[point])).collect();
        self.scan_all_strips(self.create_scanner(points, &self.packed), &mut queries);
        let mut ambiguous_count = 0;
        for query in &mut queries {
            let best = query.find_best(points, &self.packed);
            ambiguous_count += usize::from(best.0 > query.candidates.unlisted_bound);
        }
        8 * ambiguous_count > queries.len()
    }

    fn create_scanner<'a>(&self, points: Points<'a>, packed: &'a PackedPoints) -> Scanner<'a> {
        let squared_scale = self.encoder.squared_scale();
        Scanner { points, packed, squared_scale, lists_exact_costs: false }
    }

    /// Scans all strips that the projection does not exclude.
    fn scan_all_strips(&self, scanner: Scanner, queries: &mut [Query]) {
        let strips = split_into_strips(scanner.packed.points.len());
        let Some(projection) = &self.projection else {
            return scanner.scan_strips(queries, &strips, |_, _, _| true);
        };
        let get_point = |query: &Query| self.packed.points[query.slot];
        let project = |query| projection.project(scanner.points.rows.row(get_point(query)));
        let coordinates: Vec<f64> = queries.iter().map(project).collect();
        for is_query_strip in [true, false] {
            scanner.scan_strips(queries, &strips, |query_index, query, slots| {
                let bounds = &self.strip_bounds[slots.start / STRIP];
                let max_squared_distance = query.candidates.unlisted_bound
                    * (scanner.points.weights[get_point(query)] + bounds.weight);
                slots.contains(&query.slot) == is_query_strip
                    && projection.bound_squared_distance(coordinates[query_index], bounds.span)
                        <= max_squared_distance
            });
        }
    }

    /// Returns the nearest neighbour of each of `queries`, which have scanned all targets.
    fn resolve_queries(&self, scanner: Scanner, queries: &mut [Query]) -> Vec<Candidate> {
        let find_best = |query: &mut Query| query.find_best(scanner.points, scanner.packed);
        let mut nearest: Vec<Candidate> = queries.iter_mut().map(find_best).collect();
        // Where the bounds cannot order the candidates, list exact costs.
        let ambiguous: Vec<usize> = (0..queries.len())
            .filter(|&q| nearest[q].0 > queries[q].candidates.unlisted_bound)
            .collect();
        if !ambiguous.is_empty() {
            let mut retries: Vec<_> =
                ambiguous.iter().map(|&q| Query::new(queries[q].slot)).collect();
            self.scan_all_strips(Scanner { lists_exact_costs: true, ..scanner }, &mut retries);
            for (q, mut query) in ambiguous.into_iter().zip(retries) {
                nearest[q] = find_best(&mut query);
                queries[q] = query;
            }
        }
        nearest
    }

    /// Returns a copy of the packed points in which the sorted `query_slots` come first.
    fn move_to_front(&self, query_slots: &[usize]) -> PackedPoints {
        let mut is_other: Vec<bool> = self.packed.weights.iter().map(|w| !w.is_nan()).collect();
        query_slots.iter().for_each(|&slot| is_other[slot] = false);
        let other_slots = (0..is_other.len()).filter(|&slot| is_other[slot]);
        self.packed
            .gather_slots(&query_slots.iter().copied().chain(other_slots).collect::<Vec<_>>())
    }
}

impl NeighbourIndex for ProductIndex {
    fn repack(&mut self, points: Points, members: &[usize]) {
        // In sorted data every next point would be a new best, so the order is shuffled.
        let (mut order, mut shuffle_length) = (members.to_vec(), members.len());
        if let Some(projection) = &self.projection {
            let mut projected: Vec<_> = members
                .iter()
                .map(|&point| (projection.project(points.rows.row(point)), point))
                .collect();
            projected.sort_by(|a, b| a.0.total_cmp(&b.0));
            (order, shuffle_length) = (projected.into_iter().map(|entry| entry.1).collect(), STRIP);
        }
        for part in order.chunks_mut(shuffle_length) {
            part.sort_unstable_by_key(|&point| (point as u32).wrapping_mul(0x9e37_79b9));
        }
        let empty_bounds = StripBounds { span: [f64::INFINITY, f64::NEG_INFINITY], weight: 0.0 };
        self.strip_bounds = vec![empty_bounds; members.len().div_ceil(STRIP)];
        for (slot, &point) in order.iter().enumerate() {
            self.slots[point] = slot;
        }
        self.packed = PackedPoints::allocate(self.precision, points.rows.column_count(), order);
        self.update_points(points, members);
    }

    fn should_repack(&self, active_count: usize, query_count: usize) -> bool {
        (self.packed.points.len() - active_count) * query_count > REPACK_COST * active_count
    }

    fn update_points(&mut self, points: Points, moved: &[usize]) {
        let mut slots: Vec<usize> = moved.iter().map(|&point| self.slots[point]).collect();
        slots.sort_unstable();
        self.packed.store_points(points, &self.encoder, &slots);
        if let Some(projection) = &self.projection {
            for &point in moved {
                let coordinate = projection.project(points.rows.row(point));
                let StripBounds { span, weight } =
                    &mut self.strip_bounds[self.slots[point] / STRIP];
                *span = [span[0].min(coordinate), span[1].max(coordinate)];
                *weight = weight.max(points.weights[point]);
            }
        }
    }

    fn remove(&mut self, point: usize) {
        self.packed.weights[self.slots[point]] = f32::NAN;
    }

    fn set_groups(&mut self, groups: &[usize]) {
        for (group, &point) in self.packed.groups.iter_mut().zip(&self.packed.points) {
            *group = groups.get(point).map_or(0, |&group| group as u32);
        }
    }

    fn find_nearest(
        &self,
        points: Points,
        queries: &[usize],
        _: CostLimit,
        cancel: &CancelToken,
    ) -> Result<Vec<(Candidate, CandidateList)>> {
        // Queries from one strip need the same target strips, so they share tiles.
        let mut order: Vec<usize> = (0..queries.len()).collect();
        order.sort_unstable_by_key(|&q| self.slots[queries[q]]);
        let mut slots: Vec<usize> = order.iter().map(|&q| self.slots[queries[q]]).collect();
        // Symmetry saves half of the products between queries, at the cost of a copy.
        let uses_symmetry = self.projection.is_none()
            && queries.len() * queries.len() / 2 > REPACK_COST * self.packed.points.len();
        let reordered = uses_symmetry.then(|| self.move_to_front(&slots));
        if uses_symmetry {
            slots = (0..queries.len()).collect();
        }
        let scanner = self.create_scanner(points, reordered.as_ref().unwrap_or(&self.packed));
        let mut states: Vec<Query> = slots.into_iter().map(Query::new).collect();
        let remaining_strips =
            uses_symmetry.then(|| scanner.scan_query_pairs(&mut states, cancel)).transpose()?;
        let search = |batch: &mut [Query]| {
            cancel.check()?;
            match &remaining_strips {
                Some(strips) => scanner.scan_strips(batch, strips, |_, _, _| true),
                None => self.scan_all_strips(scanner, batch),
            }
            Ok(self.resolve_queries(scanner, batch))
        };
        // A query's result does not depend on its batch, so the batch size may depend on the
        // threads.
        let queries_per_thread = queries.len().div_ceil(rayon::current_num_threads());
        let batch_size = queries_per_thread.next_multiple_of(TILE).clamp(TILE, BATCH_QUERIES);
        let batches = states.par_chunks_mut(batch_size).with_max_len(1);
        let nearest = batches.map(search).collect::<Result<Vec<_>>>()?;
        let mut out = vec![(NO_CANDIDATE, CandidateList::empty(0.0)); queries.len()];
        for ((q, best), state) in order.into_iter().zip(nearest.into_iter().flatten()).zip(states) {
            out[q] = (best, state.candidates);
        }
        Ok(out)
    }
}
