//! Axes that diagonalise one or several scatter matrices, by Jacobi rotations of two axes at a
//! time.

use super::eigenvectors::compute_eigenvectors;
use super::matrix::{Matrix, as_vectors_mut, dot};
use super::{Failure, check_cancelled};
use crate::error::CancelToken;
use crate::simd::ARCH;
use pulp::Simd;
use std::ops::Range;

pub struct Rotation {
    /// The axes, as orthonormal rows.
    pub axes: Matrix,
    /// The axes times each scatter matrix.
    rotated_scatters: Vec<Matrix>,
    /// The scatter of each matrix along each axis.
    pub axis_scatters: Vec<Vec<f64>>,
}

impl Rotation {
    pub fn new(axes: Matrix, scatters: &[Matrix], cancel: &CancelToken) -> Result<Self, Failure> {
        let rotate = |scatter| axes.multiply(scatter, cancel);
        let rotated_scatters: Vec<Matrix> =
            scatters.iter().map(rotate).collect::<Result<_, _>>()?;
        let project = |rotated_scatters: &Matrix| {
            let axis_scatter =
                |i| rotated_scatters.row(i).iter().zip(axes.row(i)).map(|(a, b)| a * b).sum();
            (0..axes.row_count).map(axis_scatter).collect()
        };
        Ok(Self {
            axis_scatters: rotated_scatters.iter().map(project).collect(),
            axes,
            rotated_scatters,
        })
    }

    /// Returns the eigenvectors of `scatter`, by decreasing eigenvalue. They converge faster from
    /// `initial_axes` near them.
    pub fn find_principal_axes(
        initial_axes: Matrix,
        scatter: &Matrix,
        cancel: &CancelToken,
    ) -> Result<Self, Failure> {
        const MAX_SWEEPS: usize = 40;
        /// From this size on, QR steps are faster than warm-started sweeps. The sweeps then only
        /// refine the axes of small eigenvalues.
        const MIN_QR_SIZE: usize = 40;
        let is_large = scatter.column_count >= MIN_QR_SIZE;
        let initial_axes =
            if is_large { compute_eigenvectors(scatter, cancel)? } else { initial_axes };
        let mut rotation = Self::new(initial_axes, std::slice::from_ref(scatter), cancel)?;
        let trace: f64 = rotation.axis_scatters[0].iter().sum();
        // Any weights that increase from axis to axis give the minimum sum on the sorted
        // eigenvectors.
        let weights = [(0..scatter.column_count).map(|i| i as f64 / trace).collect()];
        for _ in 0..MAX_SWEEPS {
            // The sweeps converge quadratically, so the error after such small rotations is
            // negligible.
            if rotation.run_sweep(&weights, 1.0, cancel)? < 1e-4 {
                break;
            }
        }
        Ok(rotation)
    }

    /// Rotates each pair of axes to minimise the sum of `weights` times `axis_scatters`. Returns
    /// the sine of the largest rotation.
    ///
    /// The rotation's tangent is multiplied by `relaxation`, from 1 to 2. The sum is symmetric
    /// about its minimum, and the angle grows by less than that factor, so the sum still decreases.
    pub fn run_sweep(
        &mut self,
        weights: &[Vec<f64>],
        relaxation: f64,
        cancel: &CancelToken,
    ) -> Result<f64, Failure> {
        sweep(self, weights, relaxation, cancel)
    }
}

/// Iterates over all pairs `a < b`, in waves whose pairs share no axis, so that the processor can
/// overlap them. Each axis is paired with the others in order. A wave is its range of `a`, and the
/// sum `a + b`.
fn iter_waves(axis_count: usize) -> impl Iterator<Item = (Range<usize>, usize)> {
    /// The rows of two such chunks of axes stay in the cache while all their pairs are rotated.
    const CHUNK_LENGTH: usize = 12;
    let iter_chunks = move |from| {
        (from..axis_count)
            .step_by(CHUNK_LENGTH)
            .map(move |index| (index, axis_count.min(index + CHUNK_LENGTH) - 1))
    };
    iter_chunks(0).flat_map(move |(a_first, a_last)| {
        iter_chunks(a_first).flat_map(move |(b_first, b_last)| {
            (a_first + b_first..=a_last + b_last).map(move |sum| {
                let end = (a_last + 1).min(sum - b_first + 1).min(sum.div_ceil(2));
                (a_first.max(sum.saturating_sub(b_last))..end, sum)
            })
        })
    })
}

#[pulp::with_simd(sweep = *ARCH)]
#[inline(always)]
fn sweep_with<'a, S: Simd>(
    simd: S,
    rotation: &'a mut Rotation,
    weights: &'a [Vec<f64>],
    relaxation: f64,
    cancel: &'a CancelToken,
) -> Result<f64, Failure> {
    let Rotation { axes, rotated_scatters, axis_scatters } = rotation;
    let (axis_count, mut max_sine) = (axes.row_count, 0f64);
    let mut cross_terms = vec![0.0; axis_count / 2 * rotated_scatters.len()];
    let mut rotations = Vec::with_capacity(axis_count / 2);
    for (first_axes, sum) in iter_waves(axis_count) {
        check_cancelled(cancel)?;
        rotations.clear();
        let pairs = first_axes.map(|a| (a, sum - a));
        for ((a, b), cross_terms) in
            pairs.clone().zip(cross_terms.chunks_mut(rotated_scatters.len()))
        {
            let (mut u, mut v) = (0.0, 0.0);
            for (((rotated_scatters, axis_scatters), weights), cross_term) in
                rotated_scatters.iter().zip(&*axis_scatters).zip(weights).zip(cross_terms)
            {
                *cross_term = dot(simd, rotated_scatters.row(a), axes.row(b));
                u += (weights[a] - weights[b]) * (axis_scatters[b] - axis_scatters[a]);
                v -= (weights[a] - weights[b]) * 2.0 * *cross_term;
            }
            rotations.push([u, v]);
        }
        for cos_sin in &mut rotations {
            *cos_sin = half_angle(*cos_sin);
        }
        if relaxation > 1.0 {
            for [cos, sin] in &mut rotations {
                let scale = (*cos * *cos + (relaxation * *sin).powi(2)).sqrt().recip();
                (*cos, *sin) = (*cos * scale, relaxation * *sin * scale);
            }
        }
        for (((a, b), cross_terms), &[cos, sin]) in
            pairs.zip(cross_terms.chunks(rotated_scatters.len())).zip(&rotations)
        {
            if sin.abs() < 1e-9 {
                continue;
            }
            max_sine = max_sine.max(sin.abs());
            rotate_pair(simd, axes.row_pair_mut(a, b), cos, sin);
            for ((rotated_scatters, axis_scatters), cross_term) in
                rotated_scatters.iter_mut().zip(&mut *axis_scatters).zip(cross_terms)
            {
                rotate_pair(simd, rotated_scatters.row_pair_mut(a, b), cos, sin);
                let change =
                    sin * (sin * (axis_scatters[b] - axis_scatters[a]) + 2.0 * cos * cross_term);
                axis_scatters[a] += change;
                axis_scatters[b] -= change;
            }
        }
    }
    Ok(max_sine)
}

/// Returns the cosine and sine of half the angle of `(u, v)`; the identity if that is only rounding
/// error.
#[inline(always)]
fn half_angle([u, v]: [f64; 2]) -> [f64; 2] {
    let length = (u * u + v * v).sqrt();
    let larger = (0.5 + 0.5 * u.abs() / length).sqrt();
    let smaller = 0.5 * v / (length * larger);
    match (length > 1e-13, u >= 0.0) {
        (false, _) => [1.0, 0.0],
        (true, true) => [larger, smaller],
        (true, false) => [smaller, larger],
    }
}

#[inline(always)]
pub fn rotate_pair<S: Simd>(simd: S, (a, b): (&mut [f64], &mut [f64]), cos: f64, sin: f64) {
    let [cos, minus_sin, sin] = [cos, -sin, sin].map(|v| simd.splat_f64s(v));
    for (a, b) in as_vectors_mut::<S>(a).iter_mut().zip(as_vectors_mut::<S>(b)) {
        (*a, *b) = (
            simd.mul_add_e_f64s(sin, *b, simd.mul_f64s(cos, *a)),
            simd.mul_add_e_f64s(minus_sin, *a, simd.mul_f64s(cos, *b)),
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_axis_pairs_with_the_others_in_order_and_once_per_wave() {
        for axis_count in 1..60 {
            let mut partners = vec![Vec::new(); axis_count];
            for (first_axes, sum) in iter_waves(axis_count) {
                assert!(first_axes.len() <= axis_count / 2);
                for a in first_axes {
                    assert!(a < sum - a);
                    partners[a].push(sum - a);
                    partners[sum - a].push(a);
                }
            }
            for (axis, partners) in partners.into_iter().enumerate() {
                assert_eq!(
                    partners,
                    (0..axis_count).filter(|&other| other != axis).collect::<Vec<_>>()
                );
            }
        }
    }

    #[test]
    fn relaxed_sweep_lowers_the_sum_and_keeps_the_axes_orthonormal() {
        let (axis_count, cancel) = (30, CancelToken::default());
        let get_value =
            |c: usize, i: usize, j: usize| ((c + 3 * i * i + 7 * j + i * j) as f64).sin();
        let roots =
            [0, 1, 2].map(|c| Matrix::from_fn(axis_count, axis_count, |i, j| get_value(c, i, j)));
        let scatters = roots.map(|root| root.transpose().multiply(&root, &cancel).unwrap());
        let weights = [0, 1, 2]
            .map(|c| (0..axis_count).map(|i| 1.5 + get_value(c, i, 0)).collect::<Vec<_>>());
        let sum = |axes: &Matrix| -> f64 {
            let recomputed =
                Rotation::new(axes.clone(), &scatters, &cancel).unwrap().axis_scatters.concat();
            recomputed
                .iter()
                .zip(weights.concat())
                .map(|(axis_scatter, weight)| axis_scatter * weight)
                .sum()
        };
        let mut rotation = Rotation::new(Matrix::identity(axis_count), &scatters, &cancel).unwrap();
        for _ in 0..10 {
            let before = sum(&rotation.axes);
            rotation.run_sweep(&weights, 1.9, &cancel).unwrap();
            assert!(sum(&rotation.axes) < before);
        }
        let mut deviation = rotation.axes.multiply(&rotation.axes.transpose(), &cancel).unwrap();
        deviation.add_scaled(&Matrix::identity(axis_count), -1.0);
        assert!(deviation.values().iter().all(|value| value.abs() < 1e-12));
    }
}
