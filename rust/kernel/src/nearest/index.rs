//! An inverted-list index for Euclidean distances: k-means lists, packed in single precision.

use crate::Rows;
use crate::error::{CancelToken, Result};
use crate::kmeans::assign_nearest;
use crate::lower_bounds::BoundEncoder;
use crate::product::Panels;
use crate::random::RandomStream;
use crate::simd::{run_vectorized, squared_distance};
use rayon::prelude::*;
use std::collections::HashMap;

/// Shorter lists would not amortise the setup of a matrix product.
const MIN_MEAN_LIST_LENGTH: f64 = 128.0;
const TRAINING_ROWS_PER_LIST: usize = 32;
const TRAINING_ITERATIONS: usize = 4;
/// The number of rows assigned in one call, which bounds the temporary memory.
const ASSIGNMENT_BLOCK_ROWS: usize = 1 << 16;

/// The reference rows that are nearest to one centre.
pub struct InvertedList {
    /// Ascending row indices.
    pub members: Vec<u32>,
    /// The encoded members. The padding of the last panel gives NaN products.
    pub panels: Panels<f32>,
    /// The maximum distance from the centre to a member.
    pub radius: f64,
}

pub struct InvertedIndex<'a> {
    pub rows: Rows<'a>,
    pub encoder: BoundEncoder,
    pub lists: Vec<InvertedList>,
    /// The list of each row's nearest centre, for reference and query rows alike.
    pub list_of_row: Vec<i32>,
    centres: Vec<f64>,
    /// The centres encoded as queries, and the term to add to each one's products.
    pub encoded_centres: Vec<f32>,
    pub centre_offsets: Vec<f32>,
}

impl<'a> InvertedIndex<'a> {
    /// Indexes the first `reference_count` of `rows` for searches of at most `k` neighbours.
    pub fn new(
        rows: Rows<'a>,
        reference_count: usize,
        k: usize,
        random: &mut RandomStream,
        cancel: &CancelToken,
    ) -> Result<Self> {
        let column_count = rows.column_count();
        // Lists of O(sqrt n) rows balance the scan of the centres against that of the lists.
        let mean_length = MIN_MEAN_LIST_LENGTH.max(0.4 * (reference_count as f64).sqrt()) as usize;
        let list_count = reference_count.div_ceil(mean_length);
        let centres = train_centres(rows, reference_count, list_count, random, cancel)?;
        let centre_rows = Rows::from_validated(&centres, column_count);
        let mut list_of_row = Vec::with_capacity(rows.row_count());
        for block in rows.values().chunks(ASSIGNMENT_BLOCK_ROWS * column_count) {
            let block = Rows::from_validated(block, column_count);
            list_of_row.extend(assign_nearest(block, centre_rows, cancel)?);
        }
        let mut members = vec![vec![]; list_count];
        for (row, &list) in (0..).zip(&list_of_row[..reference_count]) {
            members[list as usize].push(row);
        }
        let encoder = BoundEncoder::new(rows);
        let build_list = |(list, mut members): (usize, Vec<u32>)| {
            if members.len() > 4 * mean_length {
                limit_duplicates(rows, &mut members, k + 1);
            }
            let squared_radius = members
                .iter()
                .map(|&row| squared_distance(rows.row(row as usize), centre_rows.row(list)))
                .fold(0.0, f64::max);
            let panels = pack_targets(rows, &encoder, &members);
            InvertedList { members, panels, radius: squared_radius.sqrt() }
        };
        let lists = members.into_par_iter().enumerate().map(build_list).collect();
        let mut encoded_centres = vec![0.0; list_count * encoder.depth()];
        let centre_offsets = centre_rows
            .iter()
            .zip(encoded_centres.chunks_mut(encoder.depth()))
            .map(|(centre, out)| encoder.encode_query(centre, 0.0, out))
            .collect();
        Ok(Self { rows, encoder, lists, list_of_row, centres, encoded_centres, centre_offsets })
    }

    pub fn get_centre(&self, list: usize) -> &[f64] {
        &self.centres[list * self.rows.column_count()..][..self.rows.column_count()]
    }
}

/// Runs a few Lloyd iterations on a sample. An empty list keeps its centre, so duplicates are safe.
fn train_centres(
    rows: Rows,
    reference_count: usize,
    list_count: usize,
    random: &mut RandomStream,
    cancel: &CancelToken,
) -> Result<Vec<f64>> {
    let column_count = rows.column_count();
    let mut sample = Vec::with_capacity(list_count * TRAINING_ROWS_PER_LIST * column_count);
    for _ in 0..list_count * TRAINING_ROWS_PER_LIST {
        sample.extend_from_slice(rows.row(random.draw_index(reference_count)));
    }
    let mut centres = sample[..list_count * column_count].to_vec();
    let sample = Rows::from_validated(&sample, column_count);
    for _ in 0..TRAINING_ITERATIONS {
        let labels = assign_nearest(sample, Rows::from_validated(&centres, column_count), cancel)?;
        let mut sizes = vec![0.0; list_count];
        for (row, label) in sample.iter().zip(labels) {
            let label = label as usize;
            sizes[label] += 1.0;
            let step = 1.0 / sizes[label];
            let centre = &mut centres[label * column_count..][..column_count];
            centre.iter_mut().zip(row).for_each(|(mean, v)| *mean += (v - *mean) * step);
        }
    }
    Ok(centres)
}

/// Retains the first `max_copies` of identical rows. Later copies lose every tie, and scanning them
/// would take quadratic time.
fn limit_duplicates(rows: Rows, members: &mut Vec<u32>, max_copies: usize) {
    let mut copy_counts: HashMap<&[u64], usize> = HashMap::new();
    members.retain(|&row| {
        let count = copy_counts.entry(bytemuck::cast_slice(rows.row(row as usize))).or_default();
        *count += 1;
        *count <= max_copies
    });
}

/// Encodes `members` as targets, padded with NaN to full panels.
pub fn pack_targets(rows: Rows, encoder: &BoundEncoder, members: &[u32]) -> Panels<f32> {
    let mut panels = Panels::zeroed(members.len(), encoder.depth());
    let mut encoded = vec![0.0; encoder.depth()];
    run_vectorized(
        #[inline(always)]
        || {
            for (slot, &row) in members.iter().enumerate() {
                encoder.encode_target(rows.row(row as usize), 0.0, &mut encoded);
                panels.set_target(slot, &encoded);
            }
        },
    );
    encoded.fill(f32::NAN);
    for slot in members.len()..members.len().next_multiple_of(Panels::<f32>::WIDTH) {
        panels.set_target(slot, &encoded);
    }
    panels
}
