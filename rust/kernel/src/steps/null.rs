//! The null distribution of step fits.
//!
//! Under independent normal noise, the fraction R of the sum of squares that a fit explains depends
//! on neither a row's mean nor its scale. So one simulation serves all rows of a design.

use super::scan::Design;
use crate::error::{CancelToken, Result};
use crate::lanes::{LANES, Lanes};
use crate::random::RandomStream;
use crate::simd::run_vectorized;
use crate::tail_probabilities::Beta;
use rayon::prelude::*;

/// The simulated distribution is part of the method, and the same in every run.
const SEED: u64 = 2007;
/// The number of vectors of rows that are simulated from one random stream.
const VECTORS_PER_STREAM: usize = 250;
/// Above this tail probability, the union bound is too loose to matter.
const MAX_UNION_BOUND_TAIL: f64 = 0.01;

pub struct NullDistribution {
    /// The distribution of 1 - R, for one step and for two.
    fractions: [EmpiricalCdf; 2],
    /// The distribution of the minimum of their tail probabilities.
    min_tail: EmpiricalCdf,
    candidate_counts: [usize; 2],
    /// The distribution of 1 - R for a fit at fixed cuts.
    fixed_fit: Beta,
}

impl NullDistribution {
    pub fn simulate(design: &Design, row_count: usize, cancel: &CancelToken) -> Result<Self> {
        let mut fractions = vec![[0.0; 2]; row_count];
        fractions.par_chunks_mut(VECTORS_PER_STREAM * LANES).enumerate().try_for_each(
            |(stream_index, out)| {
                let mut rng = RandomStream::new(SEED, stream_index as u64);
                let [mut points, mut half_squares] =
                    [(); 2].map(|()| vec![Lanes::ZERO; design.point_count]);
                run_vectorized(
                    #[inline(always)]
                    || {
                        for (index, out) in out.chunks_mut(LANES).enumerate() {
                            cancel.check()?;
                            if index % 2 == 0 {
                                rng.fill_normals(&mut points, &mut half_squares);
                            } else {
                                restore_normals(&half_squares, &mut points, &mut rng);
                            }
                            let scan = design.scan_cuts::<false>(&mut points);
                            let [one_step, two_steps] = scan.explained;
                            let (one_step, two_steps) = (
                                (1.0 - one_step / scan.total_squares).force_vector(),
                                (1.0 - two_steps / scan.total_squares).force_vector(),
                            );
                            for (lane, out) in out.iter_mut().enumerate() {
                                *out = [one_step.0[lane], two_steps.0[lane]];
                            }
                        }
                        Ok(())
                    },
                )
            },
        )?;
        let build_cdf = |index: usize| EmpiricalCdf::new(fractions.iter().map(|pair| pair[index]));
        let mut null = Self {
            fractions: rayon::join(|| build_cdf(0), || build_cdf(1)).into(),
            min_tail: EmpiricalCdf::default(),
            candidate_counts: design.candidate_counts(),
            fixed_fit: Beta::new((design.point_count - 2) as f64 / 2.0, 0.5),
        };
        let min_tail = fractions.par_iter().with_min_len(4096).map(|pair| {
            let [one_step, two_steps] = null.tails(*pair);
            one_step.min(two_steps)
        });
        null.min_tail = EmpiricalCdf::new(min_tail.collect::<Vec<f64>>().into_iter());
        Ok(null)
    }

    /// Returns the probability that noise leaves at most the `unexplained` fractions, under one
    /// step and two.
    #[inline(always)]
    pub fn tails(&self, unexplained: [f64; 2]) -> [f64; 2] {
        [self.tail(0, unexplained[0]), self.tail(1, unexplained[1])]
    }

    #[inline(always)]
    fn tail(&self, steps: usize, unexplained: f64) -> f64 {
        if self.candidate_counts[steps] == 0 {
            return f64::NAN;
        }
        let simulated = self.fractions[steps].p_value(unexplained);
        if simulated > MAX_UNION_BOUND_TAIL {
            return simulated;
        }
        simulated.min(self.candidate_counts[steps] as f64 * self.fixed_fit.cdf(unexplained))
    }

    /// Returns the probability that the minimum of the two tail probabilities of noise is at most
    /// `min_tail`.
    pub fn either_tail(&self, min_tail: f64) -> f64 {
        self.min_tail.p_value(min_tail).min(2.0 * min_tail)
    }
}

/// Writes the second normal of each Box-Muller pair to `normals`, with a random sign.
#[inline(always)]
fn restore_normals(half_squares: &[Lanes], normals: &mut [Lanes], rng: &mut RandomStream) {
    const VECTORS_PER_DRAW: usize = 32 / LANES;
    let chunks = normals.chunks_mut(VECTORS_PER_DRAW).zip(half_squares.chunks(VECTORS_PER_DRAW));
    for (normals, half_squares) in chunks {
        let mut sign_bits = (rng.draw_uniform() * (1u64 << 32) as f64) as u64;
        for (normal, half_square) in normals.iter_mut().zip(half_squares) {
            let magnitudes = (2.0 * *half_square).clamp_min(0.0).map(f64::sqrt).force_vector();
            *normal = Lanes::from_fn(|lane| {
                f64::from_bits(magnitudes.0[lane].to_bits() | ((sign_bits >> lane) << 63))
            });
            sign_bits >>= LANES;
        }
    }
}

/// The distribution of values from 0 to 1. It is linear within bins that are far narrower than the
/// simulation's error, which makes a lookup two loads instead of a search.
#[derive(Default)]
struct EmpiricalCdf {
    /// The number of values below each bin.
    counts: Vec<u32>,
    step: f64,
}

impl EmpiricalCdf {
    const BIN_COUNT: usize = 8192;

    fn new(values: impl ExactSizeIterator<Item = f64>) -> Self {
        let (mut counts, step) = (vec![0; Self::BIN_COUNT + 1], 1.0 / (1 + values.len()) as f64);
        values.for_each(|value| counts[Self::find_bin(value) + 1] += 1);
        (0..Self::BIN_COUNT).for_each(|bin| counts[bin + 1] += counts[bin]);
        Self { counts, step }
    }

    fn find_bin(value: f64) -> usize {
        ((value * Self::BIN_COUNT as f64) as u32 as usize).min(Self::BIN_COUNT - 1)
    }

    /// Returns the lower-tail p-value of `value`: (1 + the number below it) / (1 + the total
    /// number).
    #[inline(always)]
    fn p_value(&self, value: f64) -> f64 {
        let bin = Self::find_bin(value);
        let [low, high] = [bin, bin + 1].map(|bin| f64::from(self.counts[bin]));
        (1.0 + low + (high - low) * (value * Self::BIN_COUNT as f64 - f64::from(bin as u32)))
            * self.step
    }
}
