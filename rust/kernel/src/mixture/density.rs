//! One component in the E-step: the rows' distances from it, and their contributions to its sums.
//!
//! In the diagonal form a missing value drops out. A row's unknown offset is one missing direction,
//! for which `M` is the sum of the observed precisions: see [`super::missing`].

use super::covariance::{Axes, Covariance, sum_logs};
use super::data::{BLOCK_ROWS, Data, Form};
use super::matrix::{Matrix, Product, as_vectors, as_vectors_mut, dot, lane_count, multiply};
use super::sums::ComponentSums;
use pulp::Simd;
use std::ops::Range;

pub type BlockValues = [f64; BLOCK_ROWS];

pub struct ComponentDensity<'a> {
    data: &'a Data,
    pub covariance: &'a Covariance,
    /// Rows 0, 1 and 2: the mean, the mean along the axes, and the reciprocal of each variance.
    table: Matrix,
    log_determinant: f64,
}

/// Memory that one thread reuses from block to block, in the dense form.
pub struct Scratch {
    /// A block in the coordinates of some axes.
    rotated: Matrix,
    residuals: Matrix,
}

impl Scratch {
    pub fn new(data: &Data) -> Self {
        let size = if matches!(data.form, Form::Dense { .. }) { data.column_count() } else { 0 };
        Self {
            rotated: Matrix::zeros(size, BLOCK_ROWS),
            residuals: Matrix::zeros(BLOCK_ROWS, size),
        }
    }
}

/// A row index, its membership, and that membership times its weight under Student's t.
pub type WeightedRow = (usize, f64, f64);

impl<'a> ComponentDensity<'a> {
    pub fn new(data: &'a Data, mean: &[f64], covariance: &'a Covariance) -> Self {
        let get_entry = |row, j: usize| match (row, &*covariance.axes) {
            (1, Axes::Triangular(axes) | Axes::Rotated(axes)) => {
                crate::simd::dot(&axes.row(j)[..mean.len()], mean)
            }
            (0 | 1, _) => mean[j],
            _ => covariance.variances[j].recip(),
        };
        let (table, log_determinant) =
            (Matrix::from_fn(3, mean.len(), get_entry), sum_logs(&covariance.variances));
        Self { data, covariance, table, log_determinant }
    }

    /// Writes the squared distance and the log determinant for a block's `rows`; in the dense form,
    /// as if they were complete. `is_rotated` means that the last call had the same block and axes.
    #[inline(always)]
    pub fn compute_distances<S: Simd>(
        &self,
        simd: S,
        rows: Range<usize>,
        is_rotated: bool,
        scratch: &mut Scratch,
        [distances, log_determinants]: [&mut BlockValues; 2],
    ) {
        let mut block = &self.data.blocks[rows.start / BLOCK_ROWS];
        if let Axes::Triangular(axes) | Axes::Rotated(axes) = &*self.covariance.axes {
            if !is_rotated {
                let is_triangular = matches!(*self.covariance.axes, Axes::Triangular(_));
                rotate_block(simd, &mut scratch.rotated, axes, block, is_triangular);
            }
            block = &scratch.rotated;
        }
        log_determinants.fill(self.log_determinant);
        match self.data.form {
            Form::Diagonal { contrasts: true } => {
                let mut offsets = [0.0; BLOCK_ROWS];
                self.compute_quadratic_forms::<S, true>(simd, block, distances, &mut offsets);
                self.exclude_missing_values(
                    rows.clone(),
                    distances,
                    log_determinants,
                    &mut offsets,
                );
                self.exclude_offsets(rows, distances, log_determinants, &offsets);
            }
            _ => {
                let mut unused = [0.0; BLOCK_ROWS];
                self.compute_quadratic_forms::<S, false>(simd, block, distances, &mut unused);
                if let Form::Diagonal { .. } = self.data.form {
                    self.exclude_missing_values(rows, distances, log_determinants, &mut unused);
                }
            }
        }
    }

    /// Writes each row's `r'Pr` to `squares` and, if `WITH_OFFSETS`, the sum of `Pr` to `offsets`.
    #[inline(always)]
    fn compute_quadratic_forms<S: Simd, const WITH_OFFSETS: bool>(
        &self,
        simd: S,
        block: &Matrix,
        squares: &mut BlockValues,
        offsets: &mut BlockValues,
    ) {
        const CHUNK_LENGTH: usize = 6;
        let (centre, precisions) = (self.table.row(1), self.table.row(2));
        let outputs = as_vectors_mut::<S>(squares).as_chunks_mut::<CHUNK_LENGTH>().0.iter_mut();
        for (chunk, (squares, offsets)) in
            outputs.zip(as_vectors_mut::<S>(offsets).as_chunks_mut::<CHUNK_LENGTH>().0).enumerate()
        {
            let [mut second, mut first] = [[simd.splat_f64s(0.0); CHUNK_LENGTH]; 2];
            for ((values, &centre), &precision) in block.values().as_chunks::<BLOCK_ROWS>().0
                [..block.row_count]
                .iter()
                .zip(centre)
                .zip(precisions)
            {
                let (centre, precision) = (simd.splat_f64s(centre), simd.splat_f64s(precision));
                for (n, &value) in
                    as_vectors::<S>(values).as_chunks::<CHUNK_LENGTH>().0[chunk].iter().enumerate()
                {
                    let residual = simd.sub_f64s(value, centre);
                    let scaled_residual = simd.mul_f64s(residual, precision);
                    second[n] = simd.mul_add_e_f64s(scaled_residual, residual, second[n]);
                    if WITH_OFFSETS {
                        first[n] = simd.add_f64s(scaled_residual, first[n]);
                    }
                }
            }
            (*squares, *offsets) = (second, first);
        }
    }

    /// Subtracts the contribution of the 0 that replaces each missing value.
    #[inline(always)]
    fn exclude_missing_values(
        &self,
        rows: Range<usize>,
        distances: &mut BlockValues,
        log_determinants: &mut BlockValues,
        offsets: &mut BlockValues,
    ) {
        if !self.data.has_missing {
            return;
        }
        let (mean, precisions) = (self.table.row(0), self.table.row(2));
        for (t, missing_columns) in
            self.data.missing[rows].iter().enumerate().filter(|row| !row.1.is_empty())
        {
            for &j in missing_columns {
                let scaled_residual = mean[j as usize] * precisions[j as usize];
                distances[t] -= scaled_residual * mean[j as usize];
                offsets[t] += scaled_residual;
            }
            log_determinants[t] +=
                sum_logs(missing_columns.iter().map(|&j| &precisions[j as usize]));
        }
    }

    /// Returns `M` for the offset of a row with `missing_columns`; it is `total_precision` for a
    /// complete row.
    #[inline(always)]
    fn offset_precision(&self, total_precision: f64, missing_columns: &[u32]) -> f64 {
        total_precision
            - missing_columns.iter().map(|&j| self.table.row(2)[j as usize]).sum::<f64>()
    }

    #[inline(always)]
    fn exclude_offsets(
        &self,
        rows: Range<usize>,
        distances: &mut BlockValues,
        log_determinants: &mut BlockValues,
        offsets: &BlockValues,
    ) {
        let total_precision: f64 = self.table.row(2).iter().sum();
        let (mut precisions, mut log_precisions) =
            ([total_precision; BLOCK_ROWS], [total_precision.ln(); BLOCK_ROWS]);
        for (t, missing_columns) in
            self.data.missing[rows].iter().enumerate().filter(|row| !row.1.is_empty())
        {
            precisions[t] = self.offset_precision(total_precision, missing_columns);
            log_precisions[t] = precisions[t].ln();
        }
        for t in 0..BLOCK_ROWS {
            distances[t] -= offsets[t] / precisions[t] * offsets[t];
            log_determinants[t] += log_precisions[t];
        }
    }

    /// Adds up to a block of rows to `sums`, each completed by its expectation under this
    /// component. In the dense form, `impute` completes a row's residual.
    #[inline(always)]
    pub fn accumulate<S: Simd>(
        &self,
        simd: S,
        weighted_rows: &[WeightedRow],
        scratch: &mut Scratch,
        sums: &mut ComponentSums,
        impute: impl Fn(usize, &mut [f64]),
    ) {
        for &(_, membership, weight) in weighted_rows {
            sums.count += membership;
            sums.weight += weight;
        }
        match &self.data.form {
            Form::Dense { .. } => self.accumulate_dense(simd, weighted_rows, scratch, sums, impute),
            &Form::Diagonal { contrasts } => {
                self.accumulate_diagonal(simd, contrasts, weighted_rows, sums)
            }
        }
    }

    #[inline(always)]
    fn accumulate_dense<S: Simd>(
        &self,
        simd: S,
        weighted_rows: &[WeightedRow],
        scratch: &mut Scratch,
        sums: &mut ComponentSums,
        impute: impl Fn(usize, &mut [f64]),
    ) {
        for (index, &(row, _, weight)) in weighted_rows.iter().enumerate() {
            let values = as_vectors::<S>(self.data.rows.row(row))
                .iter()
                .zip(as_vectors::<S>(self.table.row(0)));
            for (out, (&value, &mean)) in
                as_vectors_mut::<S>(scratch.residuals.row_mut(index)).iter_mut().zip(values)
            {
                *out = simd.sub_f64s(value, mean);
            }
            impute(row, scratch.residuals.row_mut(index));
            let (root, weight) = (simd.splat_f64s(weight.sqrt()), simd.splat_f64s(weight));
            let values = as_vectors_mut::<S>(scratch.residuals.row_mut(index)).iter_mut();
            for (value, sum) in values.zip(as_vectors_mut::<S>(sums.residuals.row_mut(0))) {
                (*value, *sum) =
                    (simd.mul_f64s(root, *value), simd.mul_add_e_f64s(weight, *value, *sum));
            }
        }
        multiply(
            simd,
            &mut sums.products,
            &scratch.residuals,
            &scratch.residuals,
            Product::Scatter(weighted_rows.len()),
        );
    }

    #[inline(always)]
    fn accumulate_diagonal<S: Simd>(
        &self,
        simd: S,
        contrasts: bool,
        weighted_rows: &[WeightedRow],
        sums: &mut ComponentSums,
    ) {
        let (mean, precisions, mut offsets) =
            (self.table.row(0), self.table.row(2), [0.0; BLOCK_ROWS]);
        if contrasts || self.data.has_missing {
            let (total_precision, mean_term) =
                (precisions.iter().sum(), dot(simd, mean, precisions));
            for (offset, &(row, membership, weight)) in offsets.iter_mut().zip(weighted_rows) {
                let (missing_columns, mut offset_variance) = (&self.data.missing[row], 0.0);
                if contrasts {
                    let missing_term: f64 = missing_columns
                        .iter()
                        .map(|&j| mean[j as usize] * precisions[j as usize])
                        .sum();
                    offset_variance =
                        self.offset_precision(total_precision, missing_columns).recip();
                    *offset = (dot(simd, self.data.rows.row(row), precisions) - mean_term
                        + missing_term)
                        * offset_variance;
                    sums.offset_variance_sum += membership * offset_variance;
                }
                // A missing value is expected at the mean. This cancels what its 0 will add.
                for j in missing_columns.iter().map(|&j| j as usize) {
                    let (spurious, variance) = (mean[j] + *offset, self.covariance.variances[j]);
                    sums.residuals.row_mut(0)[j] += weight * spurious;
                    sums.products.row_mut(0)[j] +=
                        membership * (variance - offset_variance) - weight * spurious * spurious;
                }
            }
        }
        let vector_count = as_vectors::<S>(mean).len();
        for first in (0..vector_count).step_by(4) {
            match vector_count - first {
                1 => self.add_residuals::<S, 1>(simd, first, weighted_rows, &offsets, sums),
                2 => self.add_residuals::<S, 2>(simd, first, weighted_rows, &offsets, sums),
                3 => self.add_residuals::<S, 3>(simd, first, weighted_rows, &offsets, sums),
                _ => self.add_residuals::<S, 4>(simd, first, weighted_rows, &offsets, sums),
            }
        }
    }

    /// Adds `N` vectors of each row's residuals, from vector `first` on, and their squares to
    /// `sums`.
    #[inline(always)]
    fn add_residuals<S: Simd, const N: usize>(
        &self,
        simd: S,
        first: usize,
        weighted_rows: &[WeightedRow],
        offsets: &BlockValues,
        sums: &mut ComponentSums,
    ) {
        let load_vectors = |row: &[f64]| -> [S::f64s; N] {
            *as_vectors::<S>(row)[first..].first_chunk().expect("N vectors are left")
        };
        let (mean, mut totals, mut squares) = (
            load_vectors(self.table.row(0)),
            load_vectors(sums.residuals.row(0)),
            load_vectors(sums.products.row(0)),
        );
        for (&(row, _, weight), &offset) in weighted_rows.iter().zip(offsets) {
            let (values, weight, offset) = (
                load_vectors(self.data.rows.row(row)),
                simd.splat_f64s(weight),
                simd.splat_f64s(offset),
            );
            for n in 0..N {
                let residual = simd.sub_f64s(simd.sub_f64s(values[n], mean[n]), offset);
                let weighted = simd.mul_f64s(weight, residual);
                totals[n] = simd.add_f64s(weighted, totals[n]);
                squares[n] = simd.mul_add_e_f64s(weighted, residual, squares[n]);
            }
        }
        as_vectors_mut::<S>(sums.residuals.row_mut(0))[first..][..N].copy_from_slice(&totals);
        as_vectors_mut::<S>(sums.products.row_mut(0))[first..][..N].copy_from_slice(&squares);
    }
}

/// Writes `axes` times `block` to `out`, in tiles of two rows by six vectors. These leave one of the
/// 16 AVX2 registers free, so that no accumulator is spilled.
#[inline(always)]
fn rotate_block<S: Simd>(
    simd: S,
    out: &mut Matrix,
    axes: &Matrix,
    block: &Matrix,
    is_triangular: bool,
) {
    const TILE_WIDTH: usize = 6;
    let columns = &block.values().as_chunks::<BLOCK_ROWS>().0[..block.row_count];
    for tile in 0..BLOCK_ROWS / lane_count::<S>() / TILE_WIDTH {
        for i in (0..axes.row_count).step_by(2) {
            let depth = if is_triangular { columns.len().min(i + 2) } else { columns.len() };
            let mut sums = [[simd.splat_f64s(0.0); TILE_WIDTH]; 2];
            for ((column, &a), &b) in columns[..depth].iter().zip(axes.row(i)).zip(axes.row(i + 1))
            {
                let (a, b) = (simd.splat_f64s(a), simd.splat_f64s(b));
                let values = &as_vectors::<S>(column).as_chunks::<TILE_WIDTH>().0[tile];
                for (n, &value) in values.iter().enumerate() {
                    sums[0][n] = simd.mul_add_e_f64s(a, value, sums[0][n]);
                    sums[1][n] = simd.mul_add_e_f64s(b, value, sums[1][n]);
                }
            }
            for (row, sums) in (i..).zip(sums) {
                as_vectors_mut::<S>(out.row_mut(row)).as_chunks_mut::<TILE_WIDTH>().0[tile] = sums;
            }
        }
    }
}
