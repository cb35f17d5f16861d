//! A projection on a line of high variance. It never increases the distance between two points.

use crate::Rows;
use crate::simd::squared_distance;

/// The minimum fraction of the variance at which sorting along the line saves more than it costs.
const MIN_VARIANCE_FRACTION: f64 = 0.3;
const SAMPLE_SIZE: usize = 256;
/// Fewer points fill too few strips for any to be skipped.
const MIN_POINTS: usize = 2048;

pub struct Projection {
    origin: Vec<f64>,
    direction: Vec<f64>,
    /// An upper bound on the rounding error of a coordinate.
    tolerance: f64,
}

impl Projection {
    /// Approximates the first principal axis of a sample of `rows`; `None` if it explains too
    /// little variance.
    pub fn find_dominant(rows: Rows) -> Option<Self> {
        if rows.row_count() < MIN_POINTS {
            return None;
        }
        let sample: Vec<&[f64]> = rows.iter().step_by(rows.row_count() / SAMPLE_SIZE).collect();
        let compute_mean =
            |d: usize| sample.iter().map(|row| row[d]).sum::<f64>() / sample.len() as f64;
        let origin: Vec<f64> = (0..rows.column_count()).map(compute_mean).collect();
        let distance_to_origin = |row: &&[f64]| squared_distance(row, &origin);
        let total: f64 = sample.iter().map(distance_to_origin).sum();
        let farthest =
            sample.iter().max_by(|a, b| distance_to_origin(a).total_cmp(&distance_to_origin(b)))?;
        let mut iterate: Vec<f64> = farthest.iter().zip(&origin).map(|(v, o)| v - o).collect();
        let mut projection = Self { origin, direction: vec![], tolerance: 0.0 };
        // Power iteration. Afterwards, the iterate's norm is the sum of squares along the
        // direction.
        let compute_norm = |v: &[f64]| v.iter().fold(0f64, |norm, v| norm.hypot(*v));
        for _ in 0..4 {
            let scale = compute_norm(&iterate);
            projection.direction = iterate.iter_mut().map(|v| std::mem::take(v) / scale).collect();
            for row in &sample {
                let coordinate = projection.project(row);
                for ((iterate, v), origin) in iterate.iter_mut().zip(*row).zip(&projection.origin) {
                    *iterate += coordinate * (v - origin);
                }
            }
        }
        (total > 1e-200 && compute_norm(&iterate) > MIN_VARIANCE_FRACTION * total).then(|| {
            let max_squared_distance = rows
                .iter()
                .map(|row| squared_distance(row, &projection.origin))
                .fold(0.0, f64::max);
            projection.tolerance =
                8.0 * (rows.column_count() + 4) as f64 * f64::EPSILON * max_squared_distance.sqrt();
            projection
        })
    }

    pub fn project(&self, row: &[f64]) -> f64 {
        row.iter().zip(&self.origin).zip(&self.direction).map(|((v, o), d)| (v - o) * d).sum()
    }

    /// Returns a lower bound on the squared distance between a point projected to `coordinate` and
    /// any point projected into `[low, high]`.
    pub fn bound_squared_distance(&self, coordinate: f64, [low, high]: [f64; 2]) -> f64 {
        ((low - coordinate).max(coordinate - high) - self.tolerance).max(0.0).powi(2)
    }
}
