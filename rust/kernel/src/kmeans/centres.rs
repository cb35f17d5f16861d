//! The update step: running sums that determine the centres, changed only by the rows that move.

use super::KMeans;
use crate::error::{CancelToken, Result};
use crate::quantized_product::prefetch_row;
use crate::simd::{nan_to_zero, run_vectorized, sum_pairs};

/// The label of a row that is in no cluster yet.
pub const UNASSIGNED: i32 = -1;

pub struct CentreSums<'a> {
    data: &'a KMeans<'a>,
    pub sizes: Vec<usize>,
    /// Indexed by cluster and column: the sum of the observed values relative to the origin. The
    /// next field counts them.
    totals: Vec<f64>,
    observed_counts: Vec<f64>,
}

impl<'a> CentreSums<'a> {
    pub fn new(data: &'a KMeans, k: usize) -> Self {
        let zeros = vec![0.0; k * data.rows.column_count()];
        Self { data, sizes: vec![0; k], totals: zeros.clone(), observed_counts: zeros }
    }

    /// Applies `moves`, each a row, its old label and its new label.
    pub fn apply_moves(&mut self, moves: impl Iterator<Item = (usize, i32, i32)>) {
        run_vectorized(
            #[inline(always)]
            || {
                let mut moves = moves.peekable();
                while let Some((row, from, to)) = moves.next() {
                    if let Some(next) = moves.peek() {
                        prefetch_row(self.data.rows.row(next.0));
                    }
                    if from != UNASSIGNED {
                        self.sizes[from as usize] -= 1;
                        self.add_row(row, from as usize, -1.0);
                    }
                    self.sizes[to as usize] += 1;
                    self.add_row(row, to as usize, 1.0);
                }
                if !self.data.has_missing {
                    let counts = self.observed_counts.chunks_mut(self.data.rows.column_count());
                    counts.zip(&self.sizes).for_each(|(counts, &size)| counts.fill(size as f64));
                }
            },
        )
    }

    #[inline(always)]
    fn add_row(&mut self, row: usize, cluster: usize, sign: f64) {
        let start = cluster * self.data.rows.column_count();
        let values = self.data.rows.row(row);
        for ((total, v), origin) in
            self.totals[start..].iter_mut().zip(values).zip(&self.data.origin)
        {
            *total += sign * nan_to_zero(v - origin);
        }
        if self.data.has_missing {
            for (observed_count, v) in self.observed_counts[start..].iter_mut().zip(values) {
                *observed_count += if v.is_nan() { 0.0 } else { sign };
            }
        }
    }

    /// Returns the sums in which cluster `c` contributes to cluster `u` with `weight(u, c)`.
    pub fn blend_clusters(
        &self,
        weight: impl Fn(usize, usize) -> f64,
        cancel: &CancelToken,
    ) -> Result<Self> {
        let (k, column_count) = (self.sizes.len(), self.data.rows.column_count());
        let mut out = Self::new(self.data, k);
        let entries =
            out.totals.chunks_mut(column_count).zip(out.observed_counts.chunks_mut(column_count));
        run_vectorized(
            #[inline(always)]
            || {
                for (u, (totals, observed_counts)) in entries.enumerate() {
                    cancel.check()?;
                    for c in (0..k).filter(|&c| self.sizes[c] > 0) {
                        let weight = weight(u, c);
                        let from = self.totals[c * column_count..]
                            .iter()
                            .zip(&self.observed_counts[c * column_count..]);
                        for ((total, n), (&source_total, &source_count)) in
                            totals.iter_mut().zip(&mut *observed_counts).zip(from)
                        {
                            // Rows that joined and left leave their rounding error in a total of no
                            // values.
                            *total += if source_count > 0.0 { weight * source_total } else { 0.0 };
                            *n += weight * source_count;
                        }
                    }
                }
                Ok(())
            },
        )?;
        Ok(out)
    }

    /// Moves each of `centres` to the mean of its rows. A column with no observed value is
    /// unchanged.
    pub fn update_centres(&self, centres: &mut [f64]) {
        let column_count = self.data.rows.column_count();
        for (c, centre) in centres.chunks_mut(column_count).enumerate() {
            let (totals, observed_counts) = (
                &self.totals[c * column_count..][..column_count],
                &self.observed_counts[c * column_count..][..column_count],
            );
            let compute_mean = |j: usize, old: f64| match observed_counts[j] > 0.0 {
                true => totals[j] / observed_counts[j] + self.data.origin[j],
                false => old,
            };
            if self.data.spherical {
                let means: Vec<f64> =
                    (0..column_count).map(|j| compute_mean(j, centre[j])).collect();
                update_spherical_centre(centre, &means, observed_counts, self.sizes[c] as f64);
            } else {
                centre.iter_mut().enumerate().for_each(|(j, v)| *v = compute_mean(j, *v));
            }
        }
    }
}

/// Sets `centre` to `means` scaled to norm 1. Missing values are imputed from the centre and the
/// step is repeated: a majorisation, so the sum of squares over the observed values never rises.
fn update_spherical_centre(centre: &mut [f64], means: &[f64], observed_counts: &[f64], size: f64) {
    let step_count = if observed_counts.iter().all(|&n| n == size) { 1 } else { 20 };
    for _ in 0..step_count {
        let blend = |((old, mean), n): ((&f64, &f64), &f64)| n * mean + (size - n) * old;
        let next: Vec<f64> = centre.iter().zip(means).zip(observed_counts).map(blend).collect();
        let norm = sum_pairs(&next, &next, |a, b| a * b).sqrt();
        if norm > 0.0 {
            centre.iter_mut().zip(next).for_each(|(v, next)| *v = next / norm);
        }
    }
}
