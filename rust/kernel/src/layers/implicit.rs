//! Residuals that are never stored: a constant matrix minus some layers.
//!
//! A layer is additive, so its term in a weighted sum over a line has a closed form. A chain thus
//! only reads the matrix, which all chains share, and corrects the sums for the missing values.

use super::Layer;
use super::table::{DualLayoutMatrix, LineFit};
use crate::lanes::{LANES, Lanes, as_scalars, as_scalars_mut};
use crate::simd::run_vectorized;

#[derive(Clone)]
pub struct ImplicitResiduals<'a> {
    base: &'a DualLayoutMatrix,
    /// The row and the column of each missing value.
    missing: &'a [[u32; 2]],
    /// The sum of the subtracted layers at each of `missing`.
    missing_fits: Vec<f64>,
}

/// Returns, for each index of `axis`, 1 and `offset` plus the effect for a member of `layer`, and
/// zeros for any other.
fn tabulate_members(layer: &Layer, axis: usize, offset: f64) -> Vec<[f64; 2]> {
    let mut table = vec![[0.0; 2]; layer.effects[axis].len()];
    for &index in &layer.members[axis] {
        table[index] = [1.0, offset + layer.effects[axis][index]];
    }
    table
}

impl<'a> ImplicitResiduals<'a> {
    /// `missing` must be the result of [`DualLayoutMatrix::find_missing`] on `base`.
    pub fn new(base: &'a DualLayoutMatrix, missing: &'a [[u32; 2]]) -> Self {
        Self { base, missing, missing_fits: vec![0.0; missing.len()] }
    }

    pub fn shape(&self) -> [usize; 2] {
        self.base.shape
    }

    /// Records that `layer` times `sign` is added to the layers that are subtracted.
    pub fn record_subtraction(&mut self, layer: &Layer, sign: f64) {
        if self.missing.is_empty() {
            return;
        }
        let (rows, columns) =
            (tabulate_members(layer, 0, layer.mean), tabulate_members(layer, 1, 0.0));
        for (fit, &[i, j]) in self.missing_fits.iter_mut().zip(self.missing) {
            let (row, column) = (rows[i as usize], columns[j as usize]);
            *fit += sign * (row[1] * column[0] + row[0] * column[1]);
        }
    }

    /// As [`DualLayoutMatrix::compute_line_sums`], after subtracting the layers `subtracted`. Their
    /// sum must equal that of the calls to [`Self::record_subtraction`].
    pub fn compute_line_fits<'b>(
        &self,
        axis: usize,
        layer: &Layer,
        subtracted: impl Iterator<Item = &'b Layer>,
    ) -> Vec<LineFit> {
        let other_axis = 1 - axis;
        let offsets = tabulate_members(layer, other_axis, layer.mean);
        let other_lines: Vec<_> =
            layer.members[other_axis].iter().map(|&index| (index, offsets[index][1])).collect();
        let (offset_sum, offset_squares) =
            other_lines.iter().fold((0.0, 0.0), |sums, (_, v)| (sums.0 + v, sums.1 + v * v));
        let products = self.base.sum_values_and_products(axis, &other_lines);
        let create_fit = |index: usize| {
            let [values, products] = &products[index / LANES];
            LineFit {
                count: other_lines.len() as f64,
                sum: values.0[index % LANES] - offset_sum,
                gain: 2.0 * products.0[index % LANES] - offset_squares,
            }
        };
        let mut fits: Vec<LineFit> = (0..self.base.shape[axis]).map(create_fit).collect();
        for term in subtracted {
            // Over the lines that are in both layers: the sums of 1 and of the offsets, and those
            // times the effects of `term`.
            let (mut totals, mut weighted) = ([0.0; 2], [0.0; 2]);
            for &index in &term.members[other_axis] {
                let ([indicator, offset], effect) =
                    (offsets[index], term.effects[other_axis][index]);
                totals = [totals[0] + indicator, totals[1] + offset];
                weighted = [weighted[0] + indicator * effect, weighted[1] + offset * effect];
            }
            for &index in &term.members[axis] {
                let (fit, effect) = (&mut fits[index], term.mean + term.effects[axis][index]);
                fit.sum -= effect * totals[0] + weighted[0];
                fit.gain -= 2.0 * (effect * totals[1] + weighted[1]);
            }
        }
        // So far each missing value has counted as 0 minus the subtracted layers.
        for (cell, &fitted) in self.missing.iter().zip(&self.missing_fits) {
            let (fit, [indicator, offset]) =
                (&mut fits[cell[axis] as usize], offsets[cell[other_axis] as usize]);
            fit.count -= indicator;
            fit.sum += indicator * fitted + offset;
            fit.gain += offset * (2.0 * fitted + offset);
        }
        fits
    }

    /// Returns the number of observed values, and their sum of squares after subtracting `layers`.
    pub fn compute_sum_of_squares<'b>(&self, layers: &'b [Layer]) -> (f64, f64) {
        let [row_count, column_count] = self.base.shape;
        let vector_count = column_count.div_ceil(LANES);
        let tabulate_columns = |layer: &'b Layer| {
            let [mut indicators, mut effects] = [(); 2].map(|()| vec![Lanes::ZERO; vector_count]);
            for &index in &layer.members[1] {
                as_scalars_mut(&mut indicators)[index] = 1.0;
                as_scalars_mut(&mut effects)[index] = layer.effects[1][index];
            }
            (layer, [indicators, effects], layer.members[0].iter().peekable())
        };
        let mut terms: Vec<_> = layers.iter().map(tabulate_columns).collect();
        let (mut residuals, mut squares) = (vec![Lanes::ZERO; vector_count], Lanes::ZERO);
        run_vectorized(
            #[inline(always)]
            || {
                for row in 0..row_count {
                    let values = as_scalars_mut(&mut residuals);
                    values[..column_count].copy_from_slice(self.base.line(1, row));
                    for (layer, [indicators, effects], rows) in &mut terms {
                        if rows.next_if_eq(&&row).is_some() {
                            let row_effect = layer.mean + layer.effects[0][row];
                            let columns = as_scalars(indicators).iter().zip(as_scalars(effects));
                            for (value, (indicator, effect)) in values.iter_mut().zip(columns) {
                                *value -= indicator * row_effect + effect;
                            }
                        }
                    }
                    let mut sum = Lanes::ZERO;
                    for residual in &residuals {
                        sum = sum + residual.nan_to_zero().squared();
                    }
                    squares = (squares + sum).force_vector();
                }
            },
        );
        ((row_count * column_count - self.missing.len()) as f64, squares.sum())
    }
}
