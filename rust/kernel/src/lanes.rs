//! A vector of eight floats, in scalar arithmetic that the compiler vectorises.
//!
//! No operation is fused or reordered, so every instruction set gives bit-identical results.

use crate::simd::{exp_of_negative, nan_to_zero};
use bytemuck::{Pod, Zeroable};
use std::f64::consts::{FRAC_1_SQRT_2, LN_2};
use std::ops::{Add, Div, Index, IndexMut, Mul, Range, Sub};

pub const LANES: usize = 8;

#[derive(Debug, Clone, Copy, Default, PartialEq, Pod, Zeroable)]
#[repr(C, align(64))]
pub struct Lanes(pub [f64; LANES]);

impl Lanes {
    pub const ZERO: Self = Self([0.0; LANES]);
    pub const ONE: Self = Self([1.0; LANES]);
    pub const MISSING: Self = Self([f64::NAN; LANES]);

    #[inline(always)]
    pub fn from_fn(mut value: impl FnMut(usize) -> f64) -> Self {
        let mut out = Self::ZERO;
        for lane in 0..LANES {
            out.0[lane] = value(lane);
        }
        out
    }

    /// Returns a copy with `lane` set to `value`. Unlike a store to the lane, this keeps the vector
    /// in its register.
    #[inline(always)]
    pub fn with_lane(self, lane: usize, value: f64) -> Self {
        let (lane_indices, lane) =
            (Self::from_fn(|lane_index| lane_index as f64), f64::from(lane as u8));
        self.zip(lane_indices, |v, lane_index| if lane_index == lane { value } else { v })
    }

    #[inline(always)]
    pub fn map(self, transform: impl Fn(f64) -> f64) -> Self {
        Self::from_fn(
            #[inline(always)]
            |lane| transform(self.0[lane]),
        )
    }

    #[inline(always)]
    pub fn zip(self, other: Self, combine: impl Fn(f64, f64) -> f64) -> Self {
        Self::from_fn(
            #[inline(always)]
            |lane| combine(self.0[lane], other.0[lane]),
        )
    }

    /// Forces the compiler to compute `self` as one vector. It would otherwise scalarise long
    /// chains of arithmetic, and every chain that ends in single lanes.
    #[inline(always)]
    pub fn force_vector(self) -> Self {
        std::hint::black_box(self)
    }

    #[inline(always)]
    pub fn reduce(self, combine: impl Fn(f64, f64) -> f64) -> f64 {
        let [a, b, c, d, e, f, g, h] = self.force_vector().0;
        combine(combine(combine(a, e), combine(c, g)), combine(combine(b, f), combine(d, h)))
    }

    #[inline(always)]
    pub fn sum(self) -> f64 {
        self.reduce(|a, b| a + b)
    }

    #[inline(always)]
    pub fn squared(self) -> Self {
        self * self
    }

    #[inline(always)]
    pub fn nan_to_zero(self) -> Self {
        self.map(nan_to_zero)
    }

    /// Returns a copy with `fill` in the lanes where `reference` is NaN.
    #[inline(always)]
    pub fn fill_where_missing(self, reference: Self, fill: f64) -> Self {
        self.zip(reference, |v, reference_value| if reference_value.is_nan() { fill } else { v })
    }

    #[inline(always)]
    pub fn clamp_min(self, minimum: f64) -> Self {
        self.map(|v| if v > minimum { v } else { minimum })
    }

    #[inline(always)]
    pub fn exp_of_negative(self) -> Self {
        self.map(exp_of_negative)
    }

    /// Returns the natural logarithm of each lane, which must be a positive, normal float.
    #[inline(always)]
    pub fn ln(self) -> Self {
        let mut product = Product::ONE;
        product.multiply(self);
        product.ln()
    }
}

macro_rules! operators {
    ($($name:ident $method:ident),*) => {$(
        impl $name for Lanes {
            type Output = Lanes;
            #[inline(always)]
            fn $method(self, other: Lanes) -> Lanes {
                self.zip(other, f64::$method)
            }
        }
        impl $name<f64> for Lanes {
            type Output = Lanes;
            #[inline(always)]
            fn $method(self, other: f64) -> Lanes {
                self.$method(Lanes([other; LANES]))
            }
        }
        impl $name<Lanes> for f64 {
            type Output = Lanes;
            #[inline(always)]
            fn $method(self, other: Lanes) -> Lanes {
                Lanes([self; LANES]).$method(other)
            }
        }
    )*};
}
operators!(Add add, Sub sub, Mul mul, Div div);

#[inline(always)]
pub fn as_scalars(lanes: &[Lanes]) -> &[f64] {
    bytemuck::cast_slice(lanes)
}

#[inline(always)]
pub fn as_scalars_mut(lanes: &mut [Lanes]) -> &mut [f64] {
    bytemuck::cast_slice_mut(lanes)
}

/// A product of positive factors with an unbounded exponent, so that one logarithm serves them all.
#[derive(Clone, Copy)]
pub struct Product {
    mantissas: Lanes,
    exponents: Lanes,
}

impl Product {
    pub const ONE: Self = Self { mantissas: Lanes::ONE, exponents: Lanes::ZERO };

    /// Multiplies the product by `factors`, which must be between 1e-300 and 1e300.
    #[inline(always)]
    pub fn multiply(&mut self, factors: Lanes) {
        /// An integer written to the lowest bits of this float is added to its value.
        const SHIFT: f64 = (1u64 << 52) as f64;
        const LOW: u64 = FRAC_1_SQRT_2.to_bits();
        let bits = (self.mantissas * factors).0.map(|v| v.to_bits() + (1f64.to_bits() - LOW));
        let exponents = Lanes::from_fn(|lane| f64::from_bits(bits[lane] >> 52 | SHIFT.to_bits()));
        self.exponents = self.exponents + (exponents - (SHIFT + 1023.0));
        self.mantissas =
            Lanes::from_fn(|lane| f64::from_bits((bits[lane] & ((1 << 52) - 1)) + LOW));
    }

    /// Returns the logarithm, accurate to 1e-15: ln m = 2 atanh((m - 1) / (m + 1)), where the
    /// mantissa m is within a factor √2 of 1.
    #[inline(always)]
    pub fn ln(self) -> Lanes {
        let s = (self.mantissas - 1.0) / (self.mantissas + 1.0);
        let (z, z2) = (s * s, (s * s).squared());
        let low = (2.0 + z * (2.0 / 3.0)) + z2 * (2.0 / 5.0 + z * (2.0 / 7.0));
        let high = (2.0 / 9.0 + z * (2.0 / 11.0)) + z2 * (2.0 / 13.0 + z * (2.0 / 15.0));
        self.exponents * LN_2 + s * (low + z2.squared() * (high + z2.squared() * (2.0 / 17.0)))
    }
}

/// An owned row-major matrix.
#[derive(Clone)]
pub struct Grid<T = Lanes> {
    values: Vec<T>,
    row_length: usize,
}

impl<T: Copy> Grid<T> {
    pub fn new(row_count: usize, row_length: usize, fill: T) -> Self {
        Self { values: vec![fill; row_count * row_length], row_length }
    }

    pub fn row_count(&self) -> usize {
        self.values.len() / self.row_length
    }

    #[inline(always)]
    pub fn has_one_row(&self) -> bool {
        self.values.len() == self.row_length
    }

    pub fn row_length(&self) -> usize {
        self.row_length
    }

    #[inline(always)]
    pub fn rows(&self, rows: Range<usize>) -> &[T] {
        &self.values[rows.start * self.row_length..rows.end * self.row_length]
    }

    #[inline(always)]
    pub fn rows_mut(&mut self, rows: Range<usize>) -> &mut [T] {
        &mut self.values[rows.start * self.row_length..rows.end * self.row_length]
    }

    pub fn resize(&mut self, row_count: usize, fill: T) {
        self.values.resize(row_count * self.row_length, fill);
    }
}

impl Grid {
    /// Copies row-major `values`, and pads each row to a multiple of [`LANES`] with NaN.
    pub fn from_padded_rows(values: &[f64], column_count: usize) -> Self {
        let mut grid =
            Self::new(values.len() / column_count, column_count.div_ceil(LANES), Lanes::MISSING);
        for (i, row) in values.chunks(column_count).enumerate() {
            as_scalars_mut(&mut grid[i])[..column_count].copy_from_slice(row);
        }
        grid
    }
}

impl<T> Index<usize> for Grid<T> {
    type Output = [T];
    #[inline(always)]
    fn index(&self, row: usize) -> &[T] {
        &self.values[row * self.row_length..][..self.row_length]
    }
}

impl<T> IndexMut<usize> for Grid<T> {
    #[inline(always)]
    fn index_mut(&mut self, row: usize) -> &mut [T] {
        &mut self.values[row * self.row_length..][..self.row_length]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn logarithms_match_the_standard_library() {
        for step in -4000..4000 {
            let values = Lanes::from_fn(|lane| 1.17f64.powf(f64::from(step) + lane as f64 / 8.0));
            for (actual, v) in values.ln().0.iter().zip(values.0) {
                assert!((actual - v.ln()).abs() <= 1e-15 * v.ln().abs().max(1.0), "{v}");
            }
        }
    }

    #[test]
    fn product_exceeds_the_float_range_without_overflow() {
        let mut product = Product::ONE;
        (0..1000).for_each(|_| product.multiply(Lanes::ONE * 3e200));
        assert!((product.ln().0[0] / (1000.0 * 3e200f64.ln()) - 1.0).abs() < 1e-14);
    }
}
