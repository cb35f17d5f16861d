//! Random draws that depend only on a seed and a stream index, such as that of a restart.

use crate::error::{CancelToken, Error, Result};
use crate::lanes::{Lanes, as_scalars, as_scalars_mut};
use crate::product::TILE;
use crate::simd::{select_min, sum_pairs};
use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};
use rand_distr::{Distribution, Gamma, StandardNormal};

pub struct RandomStream(ChaCha8Rng);

impl RandomStream {
    pub fn new(seed: u64, stream: u64) -> Self {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        rng.set_stream(stream);
        Self(rng)
    }

    /// Draws uniformly from [0, 1).
    #[inline(always)]
    pub fn draw_uniform(&mut self) -> f64 {
        (self.0.next_u64() >> 11) as f64 / (1u64 << 53) as f64
    }

    pub fn draw_index(&mut self, length: usize) -> usize {
        (self.draw_uniform() * length as f64) as usize
    }

    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        (1..items.len()).for_each(|last| items.swap(last, self.draw_index(last + 1)));
    }

    pub fn draw_normal(&mut self) -> f64 {
        StandardNormal.sample(&mut self.0)
    }

    /// Draws from Gamma(`shape`) at rate 1. `shape` must be positive.
    pub fn draw_gamma(&mut self, shape: f64) -> f64 {
        Gamma::new(shape, 1.0).expect("the shape is above 0").sample(&mut self.0)
    }

    /// Selects `k` of `row_count` rows as initial centres, by greedy k-means++ on unsquared
    /// distances, which is less sensitive to outliers. `compute_distances` returns the row-major
    /// distances from the rows it receives to all rows.
    pub fn select_initial_centres(
        &mut self,
        row_count: usize,
        k: usize,
        cancel: &CancelToken,
        compute_distances: impl Fn(&[usize]) -> Result<Vec<f64>>,
    ) -> Result<Vec<usize>> {
        let mut centre_rows = vec![self.draw_index(row_count)];
        let mut costs = compute_distances(&centre_rows)?;
        while centre_rows.len() < k {
            cancel.check()?;
            let total: f64 = costs.iter().sum();
            if total == 0.0 {
                return Err(Error::TooFewDistinct(k));
            }
            let trial_rows = [(); TILE].map(|()| {
                find_weighted_index(self.draw_uniform() * total, costs.iter().copied()).0
            });
            let trial_distances = compute_distances(&trial_rows)?;
            let totals = trial_distances
                .chunks(row_count)
                .map(|row_distances| (sum_pairs(row_distances, &costs, select_min), row_distances));
            let best = totals.zip(trial_rows).min_by(|a, b| a.0.0.total_cmp(&b.0.0));
            let ((_, row_distances), row) = best.expect("there are trials");
            costs.iter_mut().zip(row_distances).for_each(|(cost, &d)| *cost = select_min(d, *cost));
            centre_rows.push(row);
        }
        Ok(centre_rows)
    }
}

/// Vectorised draws, for models that need some for every matrix element.
impl RandomStream {
    /// Fills `first` and `second` with uniforms in (0, 1), in steps of 2^-32. They come from
    /// SplitMix64 (Steele, Lea and Flood 2014), seeded from this stream, since its outputs can be
    /// computed in parallel lanes.
    #[inline(always)]
    fn fill_uniforms(&mut self, first: &mut [Lanes], second: &mut [Lanes]) {
        let mut state = self.0.next_u64();
        let to_uniform = |bits: u64| f64::from_bits(1f64.to_bits() | bits << 20 | 1 << 19) - 1.0;
        for (first, second) in as_scalars_mut(first).iter_mut().zip(as_scalars_mut(second)) {
            state = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
            let z = (state ^ state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
            let z = (z ^ z >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
            let z = z ^ z >> 31;
            (*first, *second) = (to_uniform(z >> 32), to_uniform(z & 0xffff_ffff));
        }
    }

    /// Fills `normals` with standard normals by the Box-Muller transform, and `half_gammas` with
    /// independent draws of Gamma(1/2) from the other normal of each pair. The short loops let the
    /// processor overlap several vectors.
    #[inline(always)]
    pub fn fill_normals(&mut self, normals: &mut [Lanes], half_gammas: &mut [Lanes]) {
        self.fill_uniforms(normals, half_gammas);
        for exponential in half_gammas.iter_mut() {
            *exponential = (0.0 - exponential.ln()).force_vector();
        }
        for (normal, half_gamma) in normals.iter_mut().zip(half_gammas) {
            // The Taylor series of the sine, accurate to 1e-11 up to a right angle.
            let angle = (*normal - 0.5) * std::f64::consts::PI;
            let (z, z2) = (angle.squared(), angle.squared().squared());
            let low = (1.0 - z * (1.0 / 6.0)) + z2 * (1.0 / 120.0 - z * (1.0 / 5040.0));
            let high = (1.0 / 362_880.0 - z * (1.0 / 39_916_800.0))
                + z2 * (1.0 / 6_227_020_800.0 - z * (1.0 / 1_307_674_368_000.0));
            let sine = (angle * (low + z2.squared() * high)).force_vector();
            (*normal, *half_gamma) =
                ((2.0 * *half_gamma).map(f64::sqrt) * sine, *half_gamma * (1.0 - sine.squared()));
        }
    }

    /// Adds gamma draws to `out`, as sums of exponentials. `shapes` are integers of at most
    /// `max_shape`.
    #[inline(always)]
    pub fn add_gammas(&mut self, out: &mut [Lanes], shapes: &[Lanes], max_shape: usize) {
        const BATCH_LENGTH: usize = 32;
        /// A product of this many pairs of uniforms cannot underflow.
        const CHUNK_LENGTH: usize = 12;
        let [mut first, mut second] = [[Lanes::ZERO; BATCH_LENGTH]; 2];
        for (out, shapes) in out.chunks_mut(BATCH_LENGTH).zip(shapes.chunks(BATCH_LENGTH)) {
            let (mut products, pair_count) = ([Lanes::ONE; BATCH_LENGTH], max_shape.div_ceil(2));
            for pair in 0..pair_count {
                self.fill_uniforms(&mut first[..out.len()], &mut second);
                let (completed_shape, uniforms) =
                    (2.0 * pair as f64, as_scalars(&first).iter().zip(as_scalars(&second)));
                for ((product, &shape), (&u, &v)) in
                    as_scalars_mut(&mut products).iter_mut().zip(as_scalars(shapes)).zip(uniforms)
                {
                    *product *= if shape > completed_shape { u } else { 1.0 }
                        * if shape > completed_shape + 1.0 { v } else { 1.0 };
                }
                if pair % CHUNK_LENGTH == CHUNK_LENGTH - 1 || pair + 1 == pair_count {
                    for (out, product) in out.iter_mut().zip(&mut products) {
                        *out = (*out - std::mem::replace(product, Lanes::ONE).ln()).force_vector();
                    }
                }
            }
        }
    }
}

/// Returns the index at which the cumulative sum of `weights` exceeds `target`, and the offset of
/// `target` within that weight. A zero weight is never selected.
pub fn find_weighted_index(mut target: f64, weights: impl Iterator<Item = f64>) -> (usize, f64) {
    let mut selected = (0, 0.0);
    for (index, weight) in weights.enumerate().filter(|&(_, weight)| weight > 0.0) {
        selected = (index, target);
        if target < weight {
            break;
        }
        target -= weight;
    }
    selected
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns whether two samples pass the Kolmogorov-Smirnov test at a significance level near
    /// 1e-4.
    fn passes_ks_test(mut actual: Vec<f64>, mut expected: Vec<f64>) -> bool {
        actual.sort_by(f64::total_cmp);
        expected.sort_by(f64::total_cmp);
        let rank_differences =
            actual.iter().enumerate().map(|(i, v)| i.abs_diff(expected.partition_point(|t| t < v)));
        (rank_differences.max().unwrap() as f64) < 2.2 * (2.0 * actual.len() as f64).sqrt()
    }

    #[test]
    fn vector_draws_match_the_distribution_of_scalar_draws() {
        let (mut rng, draw_count) = (RandomStream::new(1, 0), 50_000);
        let [mut normals, mut half_gammas, mut gammas] =
            [(); 3].map(|()| vec![Lanes::ZERO; draw_count]);
        rng.fill_normals(&mut normals, &mut half_gammas);
        let shapes = Lanes::from_fn(|lane| (1 + lane * lane) as f64);
        rng.add_gammas(&mut gammas, &vec![shapes; draw_count], 50);
        for lane in 0..crate::lanes::LANES {
            let extract_lane = |draws: &[Lanes]| draws.iter().map(|v| v.0[lane]).collect();
            assert!(passes_ks_test(
                extract_lane(&normals),
                (0..draw_count).map(|_| rng.draw_normal()).collect()
            ));
            assert!(passes_ks_test(
                extract_lane(&half_gammas),
                (0..draw_count).map(|_| rng.draw_gamma(0.5)).collect()
            ));
            assert!(passes_ks_test(
                extract_lane(&gammas),
                (0..draw_count).map(|_| rng.draw_gamma(shapes.0[lane])).collect()
            ));
            assert!(!passes_ks_test(
                extract_lane(&half_gammas),
                (0..draw_count).map(|_| rng.draw_gamma(0.55)).collect()
            ));
        }
    }
}
