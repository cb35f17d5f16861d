//! All distances between few rows of many columns, such as the samples of a cohort.
//!
//! Such rows exceed the CPU cache, so they are read once, in blocks of columns, and never copied.
//! Each block is shifted by an estimate of its centre when it is packed. Correlations follow from
//! the products `g` and the sums `s` of the shifted rows: over `d` columns, the centred product is
//! `g_ij - s_i s_j / d`.

use super::complete::DistanceFormula;
use super::pairwise_complete::unit_distance;
use super::{Metric, pair_index, require_condensed, split_rows};
use crate::error::{CancelToken, Result};
use crate::product::{Dot64, Max64, Panels, Strips, TILE};
use crate::profile::{is_degenerate, normalize_rows};
use crate::simd::{prefetch, run_vectorized, sum_terms};
use crate::{MAX_ABS_VALUE, RowSelection, Rows};
use rayon::prelude::*;
use std::ops::Range;
use std::sync::OnceLock;

const BLOCK_COLUMNS: usize = 128;
const PANEL_WIDTH: usize = Panels::<f64>::WIDTH;
const MIN_COLUMN_COUNT: usize = 1024;
/// The sums of all pairs are read for each block, which is slow once they exceed the CPU cache.
const MAX_ROW_COUNT: usize = 1500;
/// Up to this many rows, a block is too little work to share, so threads take ranges of columns.
const MAX_PARTITIONED_ROWS: usize = 400;
const PARTITION_COUNT: usize = 8;
/// The number of values from which a row's median is estimated.
const SAMPLE_SIZE: usize = 31;
/// Centring a row may cancel 4 bits of its sum of squares, which must be far from underflow.
const MIN_CENTRED_FRACTION: f64 = 1.0 / 16.0;
const MIN_SQUARED_NORM: f64 = 1e-200;

/// Fills `out` with the distances of all pairs `i < j` of `permuted`, and returns true. Returns false
/// if the general function is needed: for another shape, a missing or excessive value, or an
/// ill-conditioned row.
pub fn try_fill_condensed(
    permuted: RowSelection,
    metric: Metric,
    out: &mut [f64],
    cancel: &CancelToken,
) -> Result<bool> {
    // Given the shift, a distance does not depend on the positions of its two rows. So the rows are
    // read in the order of the source, and the distances are permuted.
    let rows = permuted.source();
    require_condensed(out, rows.row_count())?;
    if rows.column_count() < MIN_COLUMN_COUNT || rows.row_count() > MAX_ROW_COUNT {
        return Ok(false);
    }
    let shift = Shift::fit(permuted, metric);
    let (Shift::ByColumn(offsets) | Shift::ByRow(offsets)) = &shift;
    if offsets.iter().any(|offset| offset.abs() > MAX_ABS_VALUE) {
        return Ok(false);
    }
    let Some(mut sums) = accumulate_all_columns(rows, &shift, metric, cancel)? else {
        return Ok(false);
    };
    let diagonal: Vec<f64> = (0..rows.row_count()).map(|i| sums.get_products(i)[0]).collect();
    let is_centred = matches!(metric, Metric::Correlation { centred: true, .. });
    let mut scalings = vec![];
    if let Metric::Correlation { .. } = metric {
        let fit_scaling =
            |i| fit_scaling(rows.row(i), is_centred, sums.row_sums[i][0], diagonal[i]);
        match (0..rows.row_count()).map(fit_scaling).collect() {
            Some(fitted) => scalings = fitted,
            None => return Ok(false),
        }
    }
    let terms =
        diagonal.iter().zip(&sums.row_sums).map(|(&product, &[_, magnitude])| match metric {
            Metric::Euclidean => (product, product),
            Metric::Manhattan => (product, magnitude),
            Metric::Correlation { .. } => DistanceFormula::compute_terms(metric, &[]),
        });
    let formula = DistanceFormula::new(rows, metric, terms);
    // Only pairs whose formula cancels need the unit rows.
    let unit_values = OnceLock::new();
    let compute_unit_distance = |i, j, absolute| {
        let values: &Vec<f64> = unit_values.get_or_init(|| normalize_rows(rows, is_centred));
        let unit_rows = Rows::from_validated(values, rows.column_count());
        unit_distance(unit_rows.row(i), unit_rows.row(j), absolute)
    };
    for (i, distances) in split_rows(out, rows.row_count()).into_iter().enumerate() {
        cancel.check()?;
        distances.copy_from_slice(&sums.get_products(i)[1..]);
        if let Some([row, others @ ..]) = scalings.get(i..) {
            for (product, other) in distances.iter_mut().zip(others) {
                *product = (*product - row.offset * other.offset)
                    * (row.inverse_norm * other.inverse_norm);
            }
        }
        formula.convert_to_distances(i, i + 1, distances, compute_unit_distance);
    }
    permute_condensed(permuted, out);
    Ok(true)
}

/// Converts `distances` from the order of the source of `rows` to the order of `rows`.
fn permute_condensed(rows: RowSelection, distances: &mut [f64]) {
    let row_count = rows.row_count();
    if (0..row_count).all(|i| rows.get_source_index(i) == i) {
        return;
    }
    let source_distances = distances.to_vec();
    for (i, distances) in split_rows(distances, row_count).into_iter().enumerate() {
        for (j, distance) in (i + 1..).zip(distances) {
            let (a, b) = (rows.get_source_index(i), rows.get_source_index(j));
            *distance = match a == b {
                true => 0.0,
                false => source_distances[pair_index(row_count, a.min(b), a.max(b))],
            };
        }
    }
}

/// The terms that convert a row's products to correlations.
struct RowScaling {
    /// `s / sqrt(d)`, or 0 for the cosine.
    offset: f64,
    /// NaN for a row without a defined correlation.
    inverse_norm: f64,
}

/// Returns the scaling of `row` from the sums of its shifted values and of their squares; `None` if
/// it would be inaccurate.
fn fit_scaling(row: &[f64], is_centred: bool, sum: f64, squares: f64) -> Option<RowScaling> {
    if is_degenerate(row, is_centred) {
        return Some(RowScaling { offset: 0.0, inverse_norm: f64::NAN });
    }
    let offset = if is_centred { sum / (row.len() as f64).sqrt() } else { 0.0 };
    let squared_norm = squares - offset * offset;
    (squared_norm >= (MIN_CENTRED_FRACTION * squares).max(MIN_SQUARED_NORM))
        .then(|| RowScaling { offset, inverse_norm: squared_norm.sqrt().recip() })
}

/// The values that are subtracted before the product.
enum Shift {
    ByColumn(Vec<f64>),
    ByRow(Vec<f64>),
}

impl Shift {
    fn fit(permuted: RowSelection, metric: Metric) -> Self {
        let rows = permuted.source();
        let estimate_median = |row: &[f64]| {
            let mut sample: [f64; SAMPLE_SIZE] =
                std::array::from_fn(|n| row[n * row.len() / SAMPLE_SIZE]);
            *sample.select_nth_unstable_by(SAMPLE_SIZE / 2, f64::total_cmp).1
        };
        match metric {
            Metric::Correlation { centred: true, .. } => {
                Self::ByRow(rows.iter().map(estimate_median).collect())
            }
            Metric::Correlation { .. } => Self::ByRow(vec![0.0; rows.row_count()]),
            _ => Self::ByColumn(permuted.estimate_medians()),
        }
    }

    /// Fills `out` with row `i` from `first_column` on, and with zeros after the last column.
    #[inline(always)]
    fn apply(&self, rows: Rows, i: usize, first_column: usize, out: &mut [f64]) {
        let values = &rows.row(i)[first_column..];
        let (out, padding) = out.split_at_mut(values.len().min(out.len()));
        padding.fill(0.0);
        match self {
            Self::ByColumn(medians) => {
                for ((out, v), median) in out.iter_mut().zip(values).zip(&medians[first_column..]) {
                    *out = v - median;
                }
            }
            Self::ByRow(medians) => {
                let median = medians[i];
                for (out, v) in out.iter_mut().zip(values) {
                    *out = v - median;
                }
            }
        }
    }
}

/// Sums of shifted values over a range of columns.
struct Sums {
    /// Each tile's targets, which include its own and all later rows, and its products with them.
    tiles: Vec<(Range<usize>, Strips<f64>)>,
    /// Each row's sum of values, and of their magnitudes; padded to full panels.
    row_sums: Vec<[f64; 2]>,
}

impl Sums {
    /// Returns the products of row `i` with itself and all later rows.
    fn get_products(&mut self, i: usize) -> &mut [f64] {
        let (targets, products) = &mut self.tiles[i / TILE];
        &mut products.row(i % TILE)[i - targets.start..targets.len()]
    }
}

/// Returns `None` if a value is missing or excessive. The order of summation depends only on the shape.
fn accumulate_all_columns(
    rows: Rows,
    shift: &Shift,
    metric: Metric,
    cancel: &CancelToken,
) -> Result<Option<Sums>> {
    let first_columns: Vec<usize> = (0..rows.column_count()).step_by(BLOCK_COLUMNS).collect();
    let partition_count =
        if rows.row_count() <= MAX_PARTITIONED_ROWS { PARTITION_COUNT } else { 1 };
    let partitions = first_columns.par_chunks(first_columns.len().div_ceil(partition_count));
    let accumulate = |first_columns| accumulate_blocks(rows, shift, metric, first_columns, cancel);
    let parts: Option<Vec<Sums>> =
        partitions.with_max_len(1).map(accumulate).collect::<Result<_>>()?;
    let add_part = |mut total: Sums, mut part: Sums| {
        let add_values = |out: &mut [f64], values: &[f64]| {
            out.iter_mut().zip(values).for_each(|(out, v)| *out += v)
        };
        (0..rows.row_count()).for_each(|i| add_values(total.get_products(i), part.get_products(i)));
        add_values(total.row_sums.as_flattened_mut(), part.row_sums.as_flattened());
        total
    };
    Ok(parts.and_then(|parts| parts.into_iter().reduce(add_part)))
}

/// Returns the sums over the blocks that start at `first_columns`; `None` if a value is missing
/// or excessive.
fn accumulate_blocks(
    rows: Rows,
    shift: &Shift,
    metric: Metric,
    first_columns: &[usize],
    cancel: &CancelToken,
) -> Result<Option<Sums>> {
    let row_count = rows.row_count();
    let mut tiles: Vec<_> = (0..row_count)
        .step_by(TILE)
        .map(|first_row| first_row / PANEL_WIDTH * PANEL_WIDTH..row_count)
        .map(|targets| (targets.clone(), Strips::new(targets.len())))
        .collect();
    let mut block = vec![[0.0; BLOCK_COLUMNS]; row_count.next_multiple_of(PANEL_WIDTH)];
    let mut row_sums = vec![[0.0; 2]; block.len()];
    let mut panels = Panels::<f64>::zeroed(row_count, BLOCK_COLUMNS);
    let min_task_length = if row_count <= MAX_PARTITIONED_ROWS { row_count } else { 1 };
    for &first_column in first_columns {
        cancel.check()?;
        let groups = block.par_chunks_mut(PANEL_WIDTH).zip(row_sums.par_chunks_mut(PANEL_WIDTH));
        let tasks = groups.zip(panels.par_iter_panels_mut()).enumerate();
        tasks.with_min_len(min_task_length).for_each(|(p, ((group, row_sums), panel))| {
            run_vectorized(
                #[inline(always)]
                || {
                    let group = &mut group[..PANEL_WIDTH];
                    for (i, (row, sums)) in
                        (p * PANEL_WIDTH..row_count).zip(group.iter_mut().zip(row_sums))
                    {
                        shift.apply(rows, i, first_column, row);
                        let [sum, magnitude] = sum_terms([&row[..]], |[v]| [v, v.abs()]);
                        *sums = [sums[0] + sum, sums[1] + magnitude];
                    }
                    let lines = panel.as_chunks_mut::<PANEL_WIDTH>().0;
                    for (column, line) in lines[..BLOCK_COLUMNS].iter_mut().enumerate() {
                        *line = std::array::from_fn(|lane| group[lane][column]);
                    }
                },
            )
        });
        if row_sums.iter().any(|sums| sums[1].is_nan() || sums[1] > MAX_ABS_VALUE) {
            return Ok(None);
        }
        let tasks = tiles.par_iter_mut().enumerate().with_min_len(min_task_length).with_max_len(1);
        tasks.for_each(|(t, (targets, sums))| {
            for row in rows.iter().skip(t * TILE).take(TILE) {
                let next_block = row.get(first_column + BLOCK_COLUMNS..).unwrap_or_default();
                next_block.iter().take(BLOCK_COLUMNS).step_by(PANEL_WIDTH).for_each(prefetch);
            }
            let tile = block[t * TILE..].iter().take(TILE).map(|row| &row[..]);
            match metric {
                Metric::Manhattan => sums.accumulate::<Max64>(tile, &panels, targets.clone()),
                _ => sums.accumulate::<Dot64>(tile, &panels, targets.clone()),
            }
        });
    }
    Ok(Some(Sums { tiles, row_sums }))
}
