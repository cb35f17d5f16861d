//! Eigenvectors of a symmetric matrix, by Householder reflections and implicit QR steps (Golub and
//! Van Loan 2013, section 8.3). Their error is relative to the largest eigenvalue.

use super::matrix::{Matrix, add_row, dot};
use super::rotation::rotate_pair;
use super::{Failure, check_cancelled};
use crate::error::CancelToken;
use crate::simd::ARCH;
use pulp::Simd;

/// An eigenvalue needs about two steps. The limit only ends the loop on non-finite input.
const MAX_STEPS_PER_EIGENVALUE: usize = 30;

/// The tridiagonal matrix `axes A axes'` of a symmetric matrix `A`.
struct Tridiagonal {
    diagonal: Vec<f64>,
    /// The entry between each index and the next.
    off_diagonal: Vec<f64>,
    axes: Matrix,
}

/// Returns the eigenvectors of the positive semidefinite `matrix` as rows, by decreasing eigenvalue.
#[pulp::with_simd(compute_eigenvectors = *ARCH)]
#[inline(always)]
pub fn compute_eigenvectors_with<'a, S: Simd>(
    simd: S,
    matrix: &'a Matrix,
    cancel: &'a CancelToken,
) -> Result<Matrix, Failure> {
    let size = matrix.column_count;
    let mut unit_trace = Matrix::zeros(size, size);
    unit_trace.add_scaled(matrix, matrix.diagonal().iter().sum::<f64>().recip());
    let mut reduced = Tridiagonal::reduce(simd, unit_trace, cancel)?;
    for last in (1..size).rev() {
        check_cancelled(cancel)?;
        for _ in 0..MAX_STEPS_PER_EIGENVALUE {
            let coupled = reduced.off_diagonal[..last].iter().rev();
            match coupled.take_while(|entry| entry.abs() > 0.25 * f64::EPSILON).count() {
                0 => break,
                count => reduced.run_qr_step(simd, last - count, last),
            }
        }
    }
    let mut order: Vec<usize> = (0..size).collect();
    order.sort_by(|&a, &b| reduced.diagonal[b].total_cmp(&reduced.diagonal[a]));
    Ok(Matrix::from_fn(size, size, |i, j| reduced.axes.row(order[i])[j]))
}

impl Tridiagonal {
    #[inline(always)]
    fn reduce<S: Simd>(simd: S, mut matrix: Matrix, cancel: &CancelToken) -> Result<Self, Failure> {
        let size = matrix.column_count;
        let (mut axes, mut off_diagonal) = (Matrix::identity(size), vec![0.0; size - 1]);
        let mut buffers = Matrix::zeros(2, size);
        for i in (1..size).rev() {
            check_cancelled(cancel)?;
            // The reflection is `I - v v'`, where `v` is `normal`. It acts on the first `i` indices.
            let (normal, update) = buffers.row_pair_mut(0, 1);
            let normal = &mut normal[..i.next_multiple_of(8)];
            normal.fill(0.0);
            normal[..i].copy_from_slice(&matrix.row(i)[..i]);
            let norm = dot(simd, normal, normal).sqrt().copysign(normal[i - 1]);
            if norm.abs() < f64::EPSILON * f64::EPSILON {
                continue;
            }
            off_diagonal[i - 1] = -norm;
            normal[i - 1] += norm;
            let scale = (norm * normal[i - 1]).sqrt().recip();
            normal.iter_mut().for_each(|v| *v *= scale);

            combine_rows(simd, &axes, &normal[..i], update);
            for (j, &v) in normal[..i].iter().enumerate() {
                add_row(simd, axes.row_mut(j), update, -v);
            }
            let update = &mut update[..normal.len()];
            combine_rows(simd, &matrix, &normal[..i], update);
            update[i..].fill(0.0);
            let projection = dot(simd, normal, update);
            add_row(simd, update, normal, -0.5 * projection);
            for j in 0..i {
                add_row(simd, matrix.row_mut(j), update, -normal[j]);
                add_row(simd, matrix.row_mut(j), normal, -update[j]);
            }
        }
        Ok(Self { diagonal: matrix.diagonal(), off_diagonal, axes })
    }

    /// Runs one QR step with Wilkinson's shift on the indices `first..=last`.
    #[inline(always)]
    fn run_qr_step<S: Simd>(&mut self, simd: S, first: usize, last: usize) {
        let Self { diagonal, off_diagonal, axes } = self;
        let (half_gap, coupling) =
            (0.5 * (diagonal[last - 1] - diagonal[last]), off_diagonal[last - 1]);
        let shift = diagonal[last]
            - coupling * coupling / (half_gap + half_gap.hypot(coupling).copysign(half_gap));
        let (mut pivot, mut bulge) = (diagonal[first] - shift, off_diagonal[first]);
        for i in first..last {
            let norm = (pivot * pivot + bulge * bulge).sqrt();
            let (cos, sin) = if norm > 0.0 { (pivot / norm, bulge / norm) } else { (1.0, 0.0) };
            if i > first {
                off_diagonal[i - 1] = norm;
            }
            let (gap, coupling) = (diagonal[i + 1] - diagonal[i], off_diagonal[i]);
            let change = sin * (sin * gap + 2.0 * cos * coupling);
            diagonal[i] += change;
            diagonal[i + 1] -= change;
            off_diagonal[i] = cos * sin * gap + (cos * cos - sin * sin) * coupling;
            if i + 1 < last {
                (pivot, bulge) = (off_diagonal[i], sin * off_diagonal[i + 1]);
                off_diagonal[i + 1] *= cos;
            }
            rotate_pair(simd, axes.row_pair_mut(i, i + 1), cos, sin);
        }
    }
}

/// Writes the sum of the first rows of `matrix`, times `weights`, to `out`.
#[inline(always)]
fn combine_rows<S: Simd>(simd: S, matrix: &Matrix, weights: &[f64], out: &mut [f64]) {
    out.fill(0.0);
    for (i, &weight) in weights.iter().enumerate() {
        add_row(simd, out, matrix.row(i), weight);
    }
}
