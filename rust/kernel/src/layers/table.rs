//! A matrix stored in both layouts, so that either axis is read at the same speed. Axis 0 is the
//! rows, and axis 1 the columns.

use super::Layer;
use crate::lanes::{Grid, LANES, Lanes, as_scalars, as_scalars_mut};
use crate::simd::run_vectorized;

#[derive(Clone)]
pub struct DualLayoutMatrix {
    /// `lines[axis][index]` runs along `axis`, at `index` on the other axis.
    lines: [Grid; 2],
    pub shape: [usize; 2],
}

/// Sums over the observed values `z` of one row or column, where `e` is `z` minus an offset.
#[derive(Clone, Copy)]
pub struct LineSums {
    pub count: f64,
    /// The sum of `e`. The next two fields sum `e^2` and `z^2`.
    pub sum: f64,
    pub residual_squares: f64,
    pub squares: f64,
}

/// The part of [`LineSums`] that fitting and sampling a layer need.
#[derive(Clone, Copy)]
pub struct LineFit {
    pub count: f64,
    pub sum: f64,
    /// The sum of `z^2 - e^2`.
    pub gain: f64,
}

impl LineFit {
    pub fn mean(&self) -> f64 {
        self.sum / self.count.max(1.0)
    }
}

impl LineSums {
    /// Returns the sum of `(e - effect)^2`.
    pub fn residual_squares_after(&self, effect: f64) -> f64 {
        self.residual_squares + effect * (self.count * effect - 2.0 * self.sum)
    }
}

/// Returns each member of `layer` on `axis`, with the layer's mean plus its effect.
fn list_offsets(layer: &Layer, axis: usize) -> Vec<(usize, f64)> {
    let get_offset = |&index: &usize| (index, layer.mean + layer.effects[axis][index]);
    layer.members[axis].iter().map(get_offset).collect()
}

impl DualLayoutMatrix {
    pub fn new(values: &[f64], column_count: usize) -> Self {
        let row_count = values.len() / column_count;
        let mut columns = Grid::new(column_count, row_count.div_ceil(LANES), Lanes::MISSING);
        for (block, rows) in values.chunks(LANES * column_count).enumerate() {
            for j in 0..column_count {
                let get_value =
                    |lane| rows.get(lane * column_count + j).copied().unwrap_or(f64::NAN);
                columns[j][block] = Lanes::from_fn(get_value);
            }
        }
        Self {
            lines: [columns, Grid::from_padded_rows(values, column_count)],
            shape: [row_count, column_count],
        }
    }

    /// Returns a row-major copy of the values.
    pub fn to_row_major(&self) -> Vec<f64> {
        let rows = (0..self.shape[0]).map(|i| &as_scalars(&self.lines[1][i])[..self.shape[1]]);
        rows.collect::<Vec<_>>().concat()
    }

    pub fn line(&self, axis: usize, index: usize) -> &[f64] {
        &as_scalars(&self.lines[axis][index])[..self.shape[axis]]
    }

    /// Returns, for each index of `axis`, the sums of `terms(values, parameter)` over
    /// `other_lines`, each an index of the other axis and its parameter.
    #[inline(always)]
    fn sum_terms<const N: usize>(
        &self,
        axis: usize,
        other_lines: &[(usize, f64)],
        terms: impl Fn(Lanes, f64) -> [Lanes; N],
    ) -> Vec<[Lanes; N]> {
        /// The number of lines read at a time: few enough for the processor to prefetch each.
        const CHUNK_LENGTH: usize = 16;
        let lines = &self.lines[axis];
        let mut out = vec![[Lanes::ZERO; N]; lines.row_length()];
        run_vectorized(
            #[inline(always)]
            || {
                let mut chunk = Vec::with_capacity(CHUNK_LENGTH);
                for indices in other_lines.chunks(CHUNK_LENGTH) {
                    chunk.clear();
                    chunk.extend(
                        indices.iter().map(|&(index, parameter)| (&lines[index], parameter)),
                    );
                    for (block, out) in out.iter_mut().enumerate() {
                        let mut sums = *out;
                        for &(line, parameter) in &chunk {
                            let terms = terms(line[block], parameter);
                            for n in 0..N {
                                sums[n] = sums[n] + terms[n];
                            }
                        }
                        *out = sums;
                    }
                }
            },
        );
        out
    }

    /// Returns the sums for each index of `axis`, over the members of `layer` on the other axis.
    /// The offset is the layer's mean plus its effect on that other axis.
    pub fn compute_line_sums(
        &self,
        axis: usize,
        layer: &Layer,
    ) -> impl Fn(usize) -> LineSums + use<> {
        let sums = self.sum_terms(
            axis,
            &list_offsets(layer, 1 - axis),
            #[inline(always)]
            |values, offset| {
                let (observed, e) =
                    (Lanes::ONE.fill_where_missing(values, 0.0), (values - offset).nan_to_zero());
                [observed, e, e.squared(), values.nan_to_zero().squared()]
            },
        );
        move |index| {
            let [count, sum, residual_squares, squares] = &sums[index / LANES];
            let get_lane = |lanes: &Lanes| lanes.0[index % LANES];
            LineSums {
                count: get_lane(count),
                sum: get_lane(sum),
                residual_squares: get_lane(residual_squares),
                squares: get_lane(squares),
            }
        }
    }

    /// As [`Self::compute_line_sums`], but only the counts and the sums, which a least-squares fit
    /// needs. The gain is 0.
    pub fn compute_line_totals(
        &self,
        axis: usize,
        layer: &Layer,
    ) -> impl Fn(usize) -> LineFit + use<> {
        let sums = self.sum_terms(
            axis,
            &list_offsets(layer, 1 - axis),
            #[inline(always)]
            |values, offset| {
                [Lanes::ONE.fill_where_missing(values, 0.0), (values - offset).nan_to_zero()]
            },
        );
        move |index| {
            let [count, sum] = sums[index / LANES].each_ref().map(|lanes| lanes.0[index % LANES]);
            LineFit { count, sum, gain: 0.0 }
        }
    }

    /// Returns, for each index of `axis`, the sum of its values under `weights`. A missing value
    /// counts as 0.
    pub fn project(&self, axis: usize, weights: &[(usize, f64)]) -> Vec<f64> {
        let sums = self.sum_terms(
            axis,
            weights,
            #[inline(always)]
            |values, weight| [values.nan_to_zero() * weight],
        );
        as_scalars(sums.as_flattened())[..self.shape[axis]].to_vec()
    }

    /// As [`Self::project`], but returns the unweighted and the weighted sums, by block of indices.
    pub fn sum_values_and_products(
        &self,
        axis: usize,
        weights: &[(usize, f64)],
    ) -> Vec<[Lanes; 2]> {
        self.sum_terms(
            axis,
            weights,
            #[inline(always)]
            |values, weight| [values.nan_to_zero(), values.nan_to_zero() * weight],
        )
    }

    /// Returns the row and the column of each missing value.
    pub fn find_missing(&self) -> Vec<[u32; 2]> {
        let find_in_row = |i: usize| {
            let entries = self.line(1, i).iter().zip(0..);
            entries.filter(|entry| entry.0.is_nan()).map(move |(_, j)| [i as u32, j])
        };
        (0..self.shape[0]).flat_map(find_in_row).collect()
    }

    /// Adds `layer` times `sign`.
    pub fn add_layer(&mut self, layer: &Layer, sign: f64) {
        for (axis, lines) in self.lines.iter_mut().enumerate() {
            let [mut signs, mut effects] = [(); 2].map(|()| vec![Lanes::ZERO; lines.row_length()]);
            for &index in &layer.members[axis] {
                as_scalars_mut(&mut signs)[index] = sign;
                as_scalars_mut(&mut effects)[index] = layer.effects[axis][index];
            }
            run_vectorized(
                #[inline(always)]
                || {
                    for &index in &layer.members[1 - axis] {
                        let other_effect = layer.effects[1 - axis][index];
                        for ((values, &sign), &effect) in
                            lines[index].iter_mut().zip(&signs).zip(&effects)
                        {
                            // This order of additions gives bit-identical values in both layouts.
                            *values = *values + sign * ((effect + other_effect) + layer.mean);
                        }
                    }
                },
            );
        }
    }
}
