//! A chain's replicate variances psi, and their draws given the clusters' means and variances.

use super::density::clamp_variance;
use super::{Data, ErrorModel, Replicates};
use crate::lanes::{Grid, Lanes};
use crate::random::RandomStream;
use crate::simd::run_vectorized;
use std::ops::Range;

/// The number of vectors that pass through each stage together. One value's stages form so long a
/// dependency chain that the processor would otherwise mostly stall.
const BATCH_LENGTH: usize = 64;

pub struct ReplicateVariances {
    /// psi / R for each value; one row of zeros if there are no replicates.
    variances: Grid,
    /// The hyperparameter bp.
    pub scale: f64,
    /// Buffers for a batch, with the next two fields: the replicates' sums of squares about x, and
    /// the shapes and draws of the gammas for psi.
    squares: Vec<Lanes>,
    shapes: Vec<Lanes>,
    gammas: Vec<Lanes>,
}

impl ReplicateVariances {
    pub fn new(data: &Data) -> Self {
        let (mut variances, mut scale) = (Grid::new(1, data.means.row_length(), Lanes::ZERO), 1.0);
        if let Some(replicates) = &data.replicates {
            (variances, scale) =
                (replicates.counts.clone(), clamp_variance(replicates.pooled_variance));
            variances
                .rows_mut(0..data.means.row_count())
                .iter_mut()
                .for_each(|n| *n = scale / n.clamp_min(1.0));
        }
        let buffer = vec![Lanes::ZERO; BATCH_LENGTH.max(data.means.row_length())];
        Self { variances, scale, squares: buffer.clone(), gammas: buffer.clone(), shapes: buffer }
    }

    #[inline(always)]
    pub fn row(&self, row: usize) -> &[Lanes] {
        &self.variances[if self.variances.has_one_row() { 0 } else { row }]
    }

    /// Draws x, psi and bp. `get_cluster` returns a row's mu, and its floor + s.
    pub fn draw_parameters<'a>(
        &mut self,
        data: &Data,
        get_cluster: impl Fn(usize) -> (&'a [Lanes], f64),
        rng: &mut RandomStream,
    ) {
        let Some(replicates) = &data.replicates else { return };
        let (row_count, batch_rows) =
            (data.means.row_count(), self.squares.len() / data.means.row_length());
        let mut precision_sum = 0.0;
        for rows in
            (0..row_count).step_by(batch_rows).map(|first| first..row_count.min(first + batch_rows))
        {
            precision_sum += run_vectorized(
                #[inline(always)]
                || {
                    self.draw_profiles(data, replicates, rows.clone(), &get_cluster, rng);
                    match replicates.error_model {
                        ErrorModel::Elliptical => self.draw_per_value(replicates, rows, rng),
                        ErrorModel::Spherical => self.draw_per_row(replicates, rows, rng),
                    }
                },
            );
        }
        let variance_count = if replicates.error_model == ErrorModel::Spherical {
            row_count as f64
        } else {
            data.observed_count
        };
        self.scale =
            clamp_variance(rng.draw_gamma(1.0 + 2.0 * variance_count) / (1.0 + precision_sum));
    }

    /// Draws x for `rows`, and stores the sums of squares about it. It leaves draws of Gamma(1/2)
    /// in `gammas`.
    #[inline(always)]
    fn draw_profiles<'a>(
        &mut self,
        data: &Data,
        replicates: &Replicates,
        rows: Range<usize>,
        get_cluster: impl Fn(usize) -> (&'a [Lanes], f64),
        rng: &mut RandomStream,
    ) {
        let (vector_count, batch_length) =
            (data.means.row_length(), rows.len() * data.means.row_length());
        rng.fill_normals(&mut self.squares[..batch_length], &mut self.gammas[..batch_length]);
        for (row, out) in rows.zip(self.squares.chunks_mut(vector_count)) {
            let (centres, within_variance) = get_cluster(row);
            let observations =
                data.means[row].iter().zip(&replicates.counts[row]).zip(&replicates.squares[row]);
            let state = self.variances[row].iter().zip(centres).zip(out);
            for (((&y, &n), &about_mean), ((&noise, &mu), out)) in observations.zip(state) {
                // The fraction of y - mu that is attributed to the replicates' error.
                let error_fraction = noise / (noise + within_variance);
                let error = (y - mu) * error_fraction
                    + (error_fraction * within_variance).map(f64::sqrt) * *out;
                *out = (about_mean + n * error.squared()).nan_to_zero();
            }
        }
    }

    /// Draws one psi for each value of `rows`. Returns the sum of 1 / psi.
    #[inline(always)]
    fn draw_per_value(
        &mut self,
        replicates: &Replicates,
        rows: Range<usize>,
        rng: &mut RandomStream,
    ) -> f64 {
        let (counts, max_shape) =
            (replicates.counts.rows(rows.clone()), 2 + replicates.max_count as usize / 2);
        for ((gamma, shape), &n) in self.gammas.iter_mut().zip(&mut self.shapes).zip(counts) {
            let integer_shape = (0.5 * n.nan_to_zero()).map(f64::floor);
            (*gamma, *shape) = (
                ((n.nan_to_zero() - 2.0 * integer_shape) * *gamma).force_vector(),
                2.0 + integer_shape,
            );
        }
        rng.add_gammas(&mut self.gammas[..counts.len()], &self.shapes, max_shape);
        let (draws, mut precision_sum) = (self.gammas.iter().zip(&self.squares), Lanes::ZERO);
        for ((noise, &n), (&gamma, &squares)) in
            self.variances.rows_mut(rows).iter_mut().zip(counts).zip(draws)
        {
            let precision = (gamma / (self.scale + 0.5 * squares)).map(clamp_variance);
            *noise = 1.0 / (precision * n.clamp_min(1.0));
            precision_sum = precision_sum + precision.zip(n, |v, n| if n > 0.0 { v } else { 0.0 });
        }
        precision_sum.sum()
    }

    /// Draws one psi for each of `rows`. Returns the sum of 1 / psi.
    #[inline(always)]
    fn draw_per_row(
        &mut self,
        replicates: &Replicates,
        rows: Range<usize>,
        rng: &mut RandomStream,
    ) -> f64 {
        let mut precision_sum = 0.0;
        for (row, squares) in rows.zip(self.squares.chunks(self.variances.row_length())) {
            let (counts, mut total_counts, mut total_squares) =
                (&replicates.counts[row], Lanes::ZERO, Lanes::ZERO);
            for (n, &squares) in counts.iter().zip(squares) {
                (total_counts, total_squares) =
                    (total_counts + n.nan_to_zero(), total_squares + squares);
            }
            let gamma = rng.draw_gamma(2.0 + 0.5 * total_counts.sum());
            let psi = clamp_variance((self.scale + 0.5 * total_squares.sum()) / gamma);
            for (noise, n) in self.variances[row].iter_mut().zip(counts) {
                *noise = psi / n.clamp_min(1.0);
            }
            precision_sum += 1.0 / psi;
        }
        precision_sum
    }
}
