//! Kohonen's self-organising map on a rectangular grid. Node `u` is at
//! `(u / column_count, u % column_count)`.

use super::KMeans;
use super::lloyd::Partition;
use crate::Rows;
use crate::error::{CancelToken, Result, require};
use crate::prediction::PreparedRows;
use crate::simd::{argmin, nan_to_zero, run_vectorized, squared_distance};

/// With this many columns, Hamerly's bound skips few rows, so a 16-bit search of all is faster.
const MIN_QUANTIZED_COLUMNS: usize = 32;

#[derive(Debug, Clone, Copy)]
pub struct Grid {
    pub row_count: usize,
    pub column_count: usize,
    /// Whether the neighbourhood weight decays with distance, instead of ending at the radius.
    pub gaussian: bool,
}

impl Grid {
    /// Returns the neighbourhood function at `radius`: the weight of a row for one node when
    /// another is its best match.
    fn create_neighbourhood(self, radius: f64) -> impl Fn(usize, usize) -> f64 {
        let coordinates: Vec<_> = (0..self.row_count * self.column_count)
            .map(|u| (u / self.column_count, u % self.column_count))
            .collect();
        let compute_weight = |&(row_offset, column_offset): &(usize, usize)| {
            let squared = (row_offset * row_offset + column_offset * column_offset) as f64;
            match self.gaussian && radius > 0.0 {
                // Below e^-600 the product with a value could lose precision to underflow.
                true if squared < 1200.0 * radius * radius => {
                    (-0.5 * squared / (radius * radius)).exp()
                }
                true => 0.0,
                false => f64::from(squared <= radius * radius),
            }
        };
        let weights: Vec<f64> = coordinates.iter().map(compute_weight).collect();
        move |u, c| {
            let (u, c) = (coordinates[u], coordinates[c]);
            weights[u.0.abs_diff(c.0) * self.column_count + u.1.abs_diff(c.1)]
        }
    }
}

pub struct Map {
    /// Each row's nearest node. Nodes may stay empty.
    pub labels: Vec<i32>,
    /// The prototypes, row-major.
    pub prototypes: Vec<f64>,
}

/// One step of online training.
#[derive(Debug, Clone, Copy)]
pub struct Step {
    pub row: usize,
    pub rate: f64,
    pub radius: f64,
}

/// Runs one epoch for each of `radii`: every prototype becomes the neighbourhood-weighted mean of
/// all rows.
pub fn train_batch(
    rows: Rows,
    initial: Rows,
    grid: Grid,
    radii: &[f64],
    cancel: &CancelToken,
) -> Result<Map> {
    let (data, mut prototypes) = prepare_training(rows, initial, grid)?;
    let mut partition = Partition::new(&data, &prototypes);
    let is_quantized = rows.column_count() >= MIN_QUANTIZED_COLUMNS && !radii.is_empty();
    let prepared_rows = is_quantized.then(|| PreparedRows::new(rows)).flatten();
    for &radius in radii {
        if let Some(prepared_rows) = &prepared_rows {
            let centres = Rows::from_validated(&prototypes, rows.column_count());
            partition.set_labels(prepared_rows.assign_nearest(centres, cancel)?);
        } else {
            partition.assign_rows(&prototypes, cancel)?;
        }
        partition
            .sums
            .blend_clusters(grid.create_neighbourhood(radius), cancel)?
            .update_centres(&mut prototypes);
    }
    Ok(Map { labels: partition.into_labels(&prototypes, cancel)?, prototypes })
}

/// Runs `steps`. In each, every prototype moves toward one row by the rate times the neighbourhood
/// weight.
pub fn train_online(
    rows: Rows,
    initial: Rows,
    grid: Grid,
    steps: &[Step],
    cancel: &CancelToken,
) -> Result<Map> {
    require(
        steps.iter().all(|step| step.row < rows.row_count()),
        "a step has a row index that is out of range",
    )?;
    let (_, mut prototypes) = prepare_training(rows, initial, grid)?;
    let column_count = rows.column_count();
    for step in steps {
        cancel.check()?;
        let row = rows.row(step.row);
        let node_distances: Vec<f64> =
            prototypes.chunks(column_count).map(|m| squared_distance(row, m)).collect();
        let (winner, neighbourhood) =
            (argmin(&node_distances), grid.create_neighbourhood(step.radius));
        run_vectorized(
            #[inline(always)]
            || {
                for (node, prototype) in prototypes.chunks_mut(column_count).enumerate() {
                    let step_size = step.rate * neighbourhood(node, winner);
                    if step_size > 0.0 {
                        for (m, x) in prototype.iter_mut().zip(row) {
                            *m += step_size * nan_to_zero(x - *m);
                        }
                    }
                }
            },
        );
    }
    train_batch(rows, Rows::new(&prototypes, column_count)?, grid, &[], cancel)
}

fn prepare_training<'a>(
    rows: Rows<'a>,
    initial: Rows,
    grid: Grid,
) -> Result<(KMeans<'a>, Vec<f64>)> {
    let is_valid = initial.column_count() == rows.column_count()
        && initial.row_count() == grid.row_count * grid.column_count;
    require(is_valid, "each node needs a prototype as long as the rows")?;
    let data = KMeans::new(rows, false, 1)?;
    let prototypes = initial.iter().flat_map(|prototype| data.impute_row(prototype)).collect();
    Ok((data, prototypes))
}
