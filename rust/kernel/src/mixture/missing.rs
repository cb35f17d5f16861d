//! The missing directions of rows in the dense form.
//!
//! With precision `P`, residual `r` and missing directions `U`, let `M = U'PU` and `y = U'Pr`. The
//! observed part has the squared distance `r'Pr - y'M⁻¹y`, and `ln det M` is added to its log
//! determinant. The complete row then has the expectation `r - UM⁻¹y` and the covariance `UM⁻¹U'`.
//!
//! A row's system has the same size under every component, so the components share a vector's
//! lanes.

use super::data::{BLOCK_ROWS, Data};
use super::density::BlockValues;
use super::matrix::{Matrix, add_row, as_vectors, as_vectors_mut, lane_count};
use super::sweep::{Sweeper, triangle_length};
use super::{Failure, Parameters};
use crate::error::CancelToken;
use crate::simd::{ARCH, dot};
use pulp::Simd;
use std::ops::Range;

/// Precomputed terms for all directions. The last index of each matrix is the component.
pub struct MissingTables<'a> {
    data: &'a Data,
    directions: &'a Matrix,
    /// Whether `directions` is the identity matrix.
    is_identity: bool,
    /// `U'P`, with one row per direction and vector of components, and in it one vector per column.
    /// `offsets` is its product with the mean.
    precision_products: Matrix,
    offsets: Matrix,
    /// The lower triangle of `U'PU`, indexed by both directions. The next field is the
    /// logarithm of its diagonal.
    gram: Matrix,
    log_diagonals: Matrix,
}

/// A block's solved systems. Each is the lower triangle of `[-M⁻¹ M⁻¹y; . -y'M⁻¹y]`, packed by rows.
pub struct SolvedSystems<S: Simd> {
    /// Indexed by row and then by vector of components.
    entries: Vec<S::f64s>,
    row_offsets: [usize; BLOCK_ROWS],
    sweeper: Sweeper<S>,
    /// Indexed by row and then component.
    log_determinants: Matrix,
}

#[pulp::with_simd(get_lane_count = *ARCH)]
#[inline(always)]
fn get_lane_count_with<S: Simd>(_simd: S) -> usize {
    lane_count::<S>()
}

impl<'a> MissingTables<'a> {
    pub fn new(
        data: &'a Data,
        directions: &'a Matrix,
        parameters: &Parameters,
        cancel: &CancelToken,
    ) -> Result<Self, Failure> {
        let (direction_count, column_count, k) =
            (directions.row_count, directions.column_count, parameters.means.len());
        let precision_products: Vec<Matrix> = parameters
            .covariances
            .iter()
            .map(|component| directions.multiply(&component.compute_precision(cancel)?, cancel))
            .collect::<Result<_, _>>()?;
        let transposed = directions.transpose();
        let gram: Vec<Matrix> = precision_products
            .iter()
            .map(|precision_products| precision_products.multiply(&transposed, cancel))
            .collect::<Result<_, _>>()?;
        let lanes = get_lane_count();
        let vector_count = k.div_ceil(lanes);
        let mut interleaved_products =
            Matrix::zeros(direction_count * vector_count, column_count.next_multiple_of(4) * lanes);
        let mut interleaved_gram = Matrix::zeros(direction_count * direction_count, k);
        for i in 0..direction_count {
            for c in 0..k {
                let out = interleaved_products.row_mut(i * vector_count + c / lanes);
                let products = &precision_products[c].row(i)[..column_count];
                for (vector, &entry) in out.chunks_exact_mut(lanes).zip(products) {
                    vector[c % lanes] = entry;
                }
                for (j, &entry) in gram[c].row(i)[..=i].iter().enumerate() {
                    interleaved_gram.row_mut(i * direction_count + j)[c] = entry;
                }
            }
        }
        Ok(Self {
            data,
            directions,
            is_identity: direction_count == column_count
                && directions.values() == Matrix::identity(column_count).values(),
            offsets: Matrix::from_fn(direction_count, k, |i, c| {
                dot(&precision_products[c].row(i)[..column_count], &parameters.means[c])
            }),
            log_diagonals: Matrix::from_fn(direction_count, k, |i, c| gram[c].row(i)[i].ln()),
            precision_products: interleaved_products,
            gram: interleaved_gram,
        })
    }

    pub fn allocate_systems<S: Simd>(&self) -> SolvedSystems<S> {
        let log_determinants = Matrix::zeros(BLOCK_ROWS, self.log_diagonals.column_count);
        SolvedSystems {
            entries: Vec::new(),
            row_offsets: [0; BLOCK_ROWS],
            sweeper: Sweeper::new(),
            log_determinants,
        }
    }

    /// Returns zeroed sums of `M⁻¹`, indexed by both directions and then component.
    pub fn allocate_covariances(&self) -> Matrix {
        Matrix::zeros(self.gram.row_count, self.gram.column_count)
    }

    #[inline(always)]
    pub fn solve_block<S: Simd>(&self, simd: S, rows: Range<usize>, solved: &mut SolvedSystems<S>) {
        solved.entries.clear();
        for (t, row) in rows.enumerate() {
            solved.row_offsets[t] = solved.entries.len();
            if !self.data.missing[row].is_empty() {
                for v in 0..self.log_diagonals.column_count.div_ceil(lane_count::<S>()) {
                    self.append_system(simd, row, v, &mut solved.entries);
                    self.sweep_system(simd, row, v, solved);
                }
            }
        }
    }

    /// Appends `[M; y' 0]` of `row` to `entries`, for the components in vector `v`.
    #[inline(always)]
    fn append_system<S: Simd>(&self, simd: S, row: usize, v: usize, entries: &mut Vec<S::f64s>) {
        let (missing, (direction_count, column_count)) =
            (&self.data.missing[row], (self.directions.row_count, self.directions.column_count));
        let gram = as_vectors::<S>(self.gram.values());
        let (stride, zero) =
            (as_vectors::<S>(self.log_diagonals.row(0)).len(), simd.splat_f64s(0.0));
        let vector_count = self.log_diagonals.column_count.div_ceil(lane_count::<S>());
        for (a, &i) in missing.iter().enumerate() {
            let gram_row = &gram[i as usize * direction_count * stride + v..];
            entries.extend(missing[..=a].iter().map(move |&j| gram_row[j as usize * stride]));
        }
        let values = self.data.rows.row(row)[..column_count.next_multiple_of(4)].as_chunks::<4>().0;
        for &i in missing {
            let mut sums = [zero; 4];
            let products =
                as_vectors::<S>(self.precision_products.row(i as usize * vector_count + v));
            for (values, products) in values.iter().zip(products.as_chunks::<4>().0) {
                for n in 0..4 {
                    sums[n] = simd.mul_add_e_f64s(simd.splat_f64s(values[n]), products[n], sums[n]);
                }
            }
            let sum =
                simd.add_f64s(simd.add_f64s(sums[0], sums[1]), simd.add_f64s(sums[2], sums[3]));
            entries.push(simd.sub_f64s(sum, as_vectors::<S>(self.offsets.row(i as usize))[v]));
        }
        entries.push(zero);
    }

    /// Sweeps the last system on the pivots of `M`. Unused lanes end as NaN.
    #[inline(always)]
    fn sweep_system<S: Simd>(&self, simd: S, row: usize, v: usize, solved: &mut SolvedSystems<S>) {
        /// A product of this many pivots, each over its initial value, is still far from underflow.
        const CHUNK_LENGTH: usize = 16;
        let (missing, one) = (&self.data.missing[row], simd.splat_f64s(1.0));
        let SolvedSystems { entries, sweeper, log_determinants, .. } = solved;
        let (size, end) = (missing.len() + 1, entries.len());
        sweeper.sweep_pivots(simd, &mut entries[end - triangle_length(size)..], size);
        let (mut log_determinant, mut product) = (simd.splat_f64s(0.0), one);
        for (p, (&direction, &inverse)) in missing.iter().zip(&sweeper.inverse_pivots).enumerate() {
            let direction = direction as usize;
            let initial_pivot =
                as_vectors::<S>(self.gram.row(direction * (self.directions.row_count + 1)))[v];
            log_determinant = simd
                .add_f64s(log_determinant, as_vectors::<S>(self.log_diagonals.row(direction))[v]);
            if p > 0 {
                product = simd.mul_f64s(product, simd.mul_f64s(initial_pivot, inverse));
            }
            if p > 0 && (p % CHUNK_LENGTH == 0 || p + 2 == size) {
                let active_lanes = (self.log_diagonals.column_count - v * lane_count::<S>())
                    .min(lane_count::<S>());
                let mut factors = [std::mem::replace(&mut product, one)];
                bytemuck::cast_slice_mut(&mut factors)[..active_lanes]
                    .iter_mut()
                    .for_each(|f: &mut f64| *f = f.ln());
                log_determinant = simd.sub_f64s(log_determinant, factors[0]);
            }
        }
        as_vectors_mut::<S>(log_determinants.row_mut(row % BLOCK_ROWS))[v] = log_determinant;
    }

    /// Returns the entry at `packed_index` of the solved system of `row` and component `c`.
    #[inline(always)]
    fn get_entry<S: Simd>(
        &self,
        solved: &SolvedSystems<S>,
        row: usize,
        c: usize,
        packed_index: usize,
    ) -> f64 {
        let length = triangle_length(self.data.missing[row].len() + 1);
        let vector =
            solved.row_offsets[row % BLOCK_ROWS] + c / lane_count::<S>() * length + packed_index;
        bytemuck::cast_slice(&solved.entries)[vector * lane_count::<S>() + c % lane_count::<S>()]
    }

    /// Converts the distances and log determinants of complete `rows` to those of their observed
    /// parts.
    #[inline(always)]
    pub fn exclude_missing<S: Simd>(
        &self,
        solved: &SolvedSystems<S>,
        rows: Range<usize>,
        c: usize,
        [distances, log_determinants]: [&mut BlockValues; 2],
    ) {
        for (t, row) in rows.enumerate() {
            let direction_count = self.data.missing[row].len();
            if direction_count > 0 {
                distances[t] +=
                    self.get_entry(solved, row, c, triangle_length(direction_count + 1) - 1);
                log_determinants[t] += solved.log_determinants.row(t)[c];
            }
        }
    }

    /// Replaces the `residual` of `row` by its expectation under component `c`.
    #[inline(always)]
    pub fn impute_residual<S: Simd>(
        &self,
        simd: S,
        solved: &SolvedSystems<S>,
        row: usize,
        c: usize,
        residual: &mut [f64],
    ) {
        let missing = &self.data.missing[row];
        for (packed_index, &i) in (triangle_length(missing.len())..).zip(missing) {
            let correction = -self.get_entry(solved, row, c, packed_index);
            if self.is_identity {
                residual[i as usize] += correction;
            } else {
                add_row(simd, residual, self.directions.row(i as usize), correction);
            }
        }
    }

    /// Adds the `M⁻¹` of each of `rows`, times its `memberships`, to the lower triangle of
    /// `covariances`.
    #[inline(always)]
    pub fn add_covariances<S: Simd>(
        &self,
        simd: S,
        solved: &SolvedSystems<S>,
        rows: Range<usize>,
        memberships: &[BlockValues],
        covariances: &mut Matrix,
    ) {
        let stride = as_vectors::<S>(covariances.row(0)).len();
        let covariances = as_vectors_mut::<S>(covariances.values_mut());
        for (t, row) in rows.enumerate().filter(|&(_, row)| !self.data.missing[row].is_empty()) {
            let missing = &self.data.missing[row];
            let systems =
                solved.entries[solved.row_offsets[t]..].chunks(triangle_length(missing.len() + 1));
            for (v, (memberships, system)) in
                memberships.chunks(lane_count::<S>()).zip(systems).enumerate()
            {
                let mut weights = [simd.splat_f64s(0.0)];
                for (weight, component) in
                    bytemuck::cast_slice_mut::<_, f64>(&mut weights).iter_mut().zip(memberships)
                {
                    *weight = -component[t];
                }
                for (a, &i) in missing.iter().enumerate() {
                    for (&j, &entry) in missing.iter().zip(&system[triangle_length(a)..][..=a]) {
                        let sum = &mut covariances
                            [(i as usize * self.directions.row_count + j as usize) * stride + v];
                        *sum = simd.mul_add_e_f64s(weights[0], entry, *sum);
                    }
                }
            }
        }
    }
}
