//! Small matrices whose rows are padded to full vectors, and the few operations that EM needs.
//!
//! A grid of mixtures does some hundred thousand of these operations at about 20 x 20. At that size
//! a library's overhead exceeds the arithmetic, and none can warm-start from the previous axes. At
//! some thousand columns the cubic operations take seconds, so they can be cancelled.

use super::{Failure, check_cancelled};
use crate::error::CancelToken;
use crate::simd::{ARCH, CacheLine};
use bytemuck::Zeroable;
use pulp::Simd;

/// A row-major matrix. Both dimensions are padded with zeros to a multiple of 8.
#[derive(Clone)]
pub struct Matrix {
    lines: Vec<CacheLine>,
    pub row_count: usize,
    pub column_count: usize,
    stride: usize,
}

impl Matrix {
    pub fn zeros(row_count: usize, column_count: usize) -> Self {
        let stride = column_count.next_multiple_of(8);
        let padded_row_count = if row_count == 1 { 1 } else { row_count.next_multiple_of(8) };
        Self {
            lines: vec![CacheLine::zeroed(); padded_row_count.max(4) * stride / 8],
            row_count,
            column_count,
            stride,
        }
    }

    pub fn from_fn(
        row_count: usize,
        column_count: usize,
        get_value: impl Fn(usize, usize) -> f64,
    ) -> Self {
        let mut out = Self::zeros(row_count, column_count);
        for i in 0..row_count {
            out.row_mut(i)[..column_count]
                .iter_mut()
                .zip(0..)
                .for_each(|(v, j)| *v = get_value(i, j));
        }
        out
    }

    pub fn identity(size: usize) -> Self {
        Self::from_fn(size, size, |i, j| f64::from(i == j))
    }

    #[inline(always)]
    pub fn values(&self) -> &[f64] {
        bytemuck::cast_slice(&self.lines)
    }

    #[inline(always)]
    pub fn values_mut(&mut self) -> &mut [f64] {
        bytemuck::cast_slice_mut(&mut self.lines)
    }

    /// Returns row `i`, including its padding.
    #[inline(always)]
    pub fn row(&self, i: usize) -> &[f64] {
        &self.values()[i * self.stride..][..self.stride]
    }

    #[inline(always)]
    pub fn row_mut(&mut self, i: usize) -> &mut [f64] {
        let stride = self.stride;
        &mut self.values_mut()[i * stride..][..stride]
    }

    /// Returns the rows `a` and `b`, where `a < b`.
    #[inline(always)]
    pub fn row_pair_mut(&mut self, a: usize, b: usize) -> (&mut [f64], &mut [f64]) {
        let stride = self.stride;
        let (head, tail) = self.values_mut().split_at_mut(b * stride);
        (&mut head[a * stride..][..stride], &mut tail[..stride])
    }

    /// Returns the diagonal. A matrix of one row represents a diagonal matrix.
    pub fn diagonal(&self) -> Vec<f64> {
        (0..self.column_count).map(|j| self.row(j.min(self.row_count - 1))[j]).collect()
    }

    /// Adds `other` times `factor`.
    pub fn add_scaled(&mut self, other: &Self, factor: f64) {
        add_scaled_values(self.values_mut(), other.values(), factor);
    }

    pub fn multiply(&self, other: &Self, cancel: &CancelToken) -> Result<Self, Failure> {
        let mut out = Self::zeros(self.row_count, other.column_count);
        compute_product(&mut out, self, other, cancel).map(|()| out)
    }

    pub fn transpose(&self) -> Self {
        Self::from_fn(self.column_count, self.row_count, |i, j| self.row(j)[i])
    }

    /// Returns `A' diag(1 / variances) A`, where `self` is `A`.
    pub fn compute_precision(
        &self,
        variances: &[f64],
        cancel: &CancelToken,
    ) -> Result<Self, Failure> {
        let inverses: Vec<f64> = variances.iter().map(|v| v.recip()).collect();
        Self::from_fn(self.column_count, self.row_count, |i, j| self.row(j)[i] * inverses[j])
            .multiply(self, cancel)
    }

    /// For a symmetric matrix `S`, returns the unit lower triangle `A` that makes `A S A'`
    /// diagonal, and that diagonal. `S` is singular if the earlier columns determine one to ten
    /// digits.
    pub fn decorrelate(&self, cancel: &CancelToken) -> Result<(Self, Vec<f64>), Failure> {
        eliminate(self, &mut self.clone(), cancel)
    }
}

#[inline(always)]
pub fn lane_count<S: Simd>() -> usize {
    size_of::<S::f64s>() / size_of::<f64>()
}

#[inline(always)]
pub fn as_vectors<S: Simd>(values: &[f64]) -> &[S::f64s] {
    S::as_simd_f64s(values).0
}

#[inline(always)]
pub fn as_vectors_mut<S: Simd>(values: &mut [f64]) -> &mut [S::f64s] {
    S::as_mut_simd_f64s(values).0
}

/// Returns the dot product of the padded rows `a` and `b`.
#[inline(always)]
pub fn dot<S: Simd>(simd: S, a: &[f64], b: &[f64]) -> f64 {
    let mut sum = simd.splat_f64s(0.0);
    for (&a, &b) in as_vectors::<S>(a).iter().zip(as_vectors::<S>(b)) {
        sum = simd.mul_add_e_f64s(a, b, sum);
    }
    simd.reduce_sum_f64s(sum)
}

/// Adds the padded `row` times `factor` to `target`.
#[inline(always)]
pub fn add_row<S: Simd>(simd: S, target: &mut [f64], row: &[f64], factor: f64) {
    let factor = simd.splat_f64s(factor);
    for (target, &v) in as_vectors_mut::<S>(target).iter_mut().zip(as_vectors::<S>(row)) {
        *target = simd.mul_add_e_f64s(factor, v, *target);
    }
}

#[pulp::with_simd(add_scaled_values = *ARCH)]
#[inline(always)]
fn add_scaled_values_with<'a, S: Simd>(
    simd: S,
    target: &'a mut [f64],
    values: &'a [f64],
    factor: f64,
) {
    add_row(simd, target, values, factor)
}

#[pulp::with_simd(eliminate = *ARCH)]
#[inline(always)]
fn eliminate_with<'a, S: Simd>(
    simd: S,
    original: &'a Matrix,
    remainder: &'a mut Matrix,
    cancel: &'a CancelToken,
) -> Result<(Matrix, Vec<f64>), Failure> {
    let (size, mut elimination) = (original.column_count, Matrix::identity(original.column_count));
    for j in 0..size {
        check_cancelled(cancel)?;
        let pivot = remainder.row(j)[j];
        if pivot.is_nan() || pivot <= 1e-10 * original.row(j)[j] {
            return Err(Failure::Singular);
        }
        let (inverse, start) = (-pivot.recip(), j / 8 * 8);
        for i in j + 1..size {
            let (source, target) = remainder.row_pair_mut(j, i);
            let factor = source[i] * inverse;
            add_row(simd, &mut target[start..], &source[start..], factor);
            let (source, target) = elimination.row_pair_mut(j, i);
            add_row(simd, target, &source[..start + 8], factor);
        }
    }
    Ok((elimination, remainder.diagonal()))
}

#[pulp::with_simd(compute_product = *ARCH)]
#[inline(always)]
fn compute_product_with<'a, S: Simd>(
    simd: S,
    out: &'a mut Matrix,
    a: &'a Matrix,
    b: &'a Matrix,
    cancel: &'a CancelToken,
) -> Result<(), Failure> {
    let width = vectors_per_tile::<S>();
    for first_vector in (0..b.column_count.div_ceil(lane_count::<S>())).step_by(width) {
        check_cancelled(cancel)?;
        multiply_columns(simd, out, a, b, Product::General, first_vector, width);
    }
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
pub enum Product {
    /// `out = a b`.
    General,
    /// `out += a' b` over this many of their rows, in at least the lower triangle.
    Scatter(usize),
}

#[inline(always)]
pub fn multiply<S: Simd>(simd: S, out: &mut Matrix, a: &Matrix, b: &Matrix, form: Product) {
    let width = vectors_per_tile::<S>();
    for first_vector in (0..b.column_count.div_ceil(lane_count::<S>())).step_by(width) {
        multiply_columns(simd, out, a, b, form, first_vector, width);
    }
}

/// Returns the tile width. A width of 3 needs all 16 AVX2 registers, and spills an accumulator.
#[inline(always)]
fn vectors_per_tile<S: Simd>() -> usize {
    if S::REGISTER_COUNT >= 32 { 4 } else { 2 }
}

/// Computes the columns of the product in `max_vector_count` vectors from `first_vector` on.
#[inline(always)]
fn multiply_columns<S: Simd>(
    simd: S,
    out: &mut Matrix,
    a: &Matrix,
    b: &Matrix,
    form: Product,
    first_vector: usize,
    max_vector_count: usize,
) {
    let lanes = lane_count::<S>();
    let vector_count = b.column_count.div_ceil(lanes);
    for first_row in (0..out.row_count).step_by(4) {
        let (strides, depth, end) = match form {
            Product::General => ([a.stride, 1], a.column_count, vector_count),
            Product::Scatter(rows) => {
                ([1, a.stride], rows, vector_count.min((first_row + 4).div_ceil(lanes)))
            }
        };
        let left = &a.values()[first_row * strides[0]..];
        let tile = Tile {
            left,
            strides,
            b,
            depth,
            first_row,
            first_vector,
            accumulates: matches!(form, Product::Scatter(_)),
        };
        match end.saturating_sub(first_vector).min(max_vector_count) {
            0 => {}
            1 => tile.multiply::<S, 1>(simd, out),
            2 => tile.multiply::<S, 2>(simd, out),
            3 => tile.multiply::<S, 3>(simd, out),
            _ => tile.multiply::<S, 4>(simd, out),
        }
    }
}

/// Four rows of a product from `first_row` on, by a few vectors from `first_vector` on.
struct Tile<'a> {
    left: &'a [f64],
    /// The strides in `left` to the next row of the product and to the next term of a sum.
    strides: [usize; 2],
    b: &'a Matrix,
    depth: usize,
    first_row: usize,
    first_vector: usize,
    accumulates: bool,
}

impl Tile<'_> {
    #[inline(always)]
    fn multiply<S: Simd, const N: usize>(&self, simd: S, out: &mut Matrix) {
        let Some(last) = self.depth.checked_sub(1) else { return };
        let vectors_per_row = as_vectors::<S>(self.b.row(0)).len();
        let left = &self.left[..=3 * self.strides[0] + last * self.strides[1]];
        let right =
            &as_vectors::<S>(self.b.values())[self.first_vector..][..last * vectors_per_row + N];
        let mut sums = [[simd.splat_f64s(0.0); N]; 4];
        for d in 0..self.depth {
            for (i, sums) in sums.iter_mut().enumerate() {
                // SAFETY: `left` and `right` were sliced to include the highest of these indices.
                let a = simd.splat_f64s(unsafe {
                    *left.get_unchecked(i * self.strides[0] + d * self.strides[1])
                });
                for (n, sum) in sums.iter_mut().enumerate() {
                    *sum = simd.mul_add_e_f64s(
                        a,
                        unsafe { *right.get_unchecked(d * vectors_per_row + n) },
                        *sum,
                    );
                }
            }
        }
        for (i, sums) in sums.into_iter().enumerate() {
            let values =
                &mut as_vectors_mut::<S>(out.row_mut(self.first_row + i))[self.first_vector..][..N];
            for (value, sum) in values.iter_mut().zip(sums) {
                *value = if self.accumulates { simd.add_f64s(*value, sum) } else { sum };
            }
        }
    }
}
