//! Weighted co-expression networks and their topological overlap (Zhang and Horvath 2005).
//!
//! The input is a condensed matrix of the distances 1 - r, for any correlation r.

use super::overlap_product::convert_adjacencies;
use super::{CondensedDistances, split_rows};
use crate::error::{CancelToken, Error, Result, require};
use crate::product::Dot32;
use crate::quantized_product::Dot16;
use crate::simd::run_vectorized;
use rayon::prelude::*;

/// From this row count, the product takes most of the time, and uses 16-bit adjacencies.
const MIN_QUANTIZED_ROWS: usize = 4096;
/// Smaller adjacencies become 0, because their products would be subnormal in single precision.
const MIN_ADJACENCY: f64 = 1e-18;
/// The number of partial sums of a connectivity. It is fixed, so that rounding does not depend on
/// the thread count.
const PARTIAL_SUM_COUNT: usize = 8;

/// The map from a correlation r to the similarity that is raised to the power.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum NetworkType {
    /// (1 + r) / 2.
    Signed,
    /// |r|.
    Unsigned,
    /// max(r, 0).
    SignedHybrid,
}

impl std::str::FromStr for NetworkType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Ok(match name {
            "signed" => Self::Signed,
            "unsigned" => Self::Unsigned,
            "signed_hybrid" => Self::SignedHybrid,
            _ => return Err(Error::Invalid(format!("unknown network type {name:?}"))),
        })
    }
}

impl NetworkType {
    #[inline(always)]
    fn compute_similarity(self, distance: f64) -> f64 {
        match self {
            Self::Signed => (1.0 - 0.5 * distance).max(0.0),
            Self::Unsigned => (1.0 - distance).abs(),
            Self::SignedHybrid => (1.0 - distance).max(0.0),
        }
    }
}

/// Returns each row's summed adjacency to the other rows at each of the powers `1..=max_power`, as
/// a row-major matrix with one row per power.
pub fn compute_connectivities(
    condensed: &[f64],
    row_count: usize,
    network: NetworkType,
    max_power: usize,
    cancel: &CancelToken,
) -> Result<Vec<f64>> {
    let distances = CondensedDistances::new(condensed, row_count)?;
    distances.require_defined()?;
    let sum_interleaved_rows = |first_row: usize| {
        let mut sums = vec![0.0; max_power * row_count];
        for i in (first_row..row_count).step_by(PARTIAL_SUM_COUNT) {
            cancel.check()?;
            run_vectorized(
                #[inline(always)]
                || {
                    add_adjacencies(
                        i,
                        distances.get_later_distances(i),
                        network,
                        row_count,
                        &mut sums,
                    )
                },
            );
        }
        Ok(sums)
    };
    let partial_sums: Vec<Vec<f64>> =
        (0..PARTIAL_SUM_COUNT).into_par_iter().map(sum_interleaved_rows).collect::<Result<_>>()?;
    Ok((0..max_power * row_count).map(|i| partial_sums.iter().map(|sums| sums[i]).sum()).collect())
}

/// Adds the adjacencies of row `i` with the later rows, at each power, to the `sums` of both.
#[inline(always)]
fn add_adjacencies(
    i: usize,
    later_distances: &[f64],
    network: NetworkType,
    row_count: usize,
    sums: &mut [f64],
) {
    const CHUNK_LENGTH: usize = 256;
    for (start, chunk) in (i + 1..).step_by(CHUNK_LENGTH).zip(later_distances.chunks(CHUNK_LENGTH))
    {
        let (mut similarities, mut adjacencies) = ([0.0; CHUNK_LENGTH], [1.0; CHUNK_LENGTH]);
        for (similarity, &distance) in similarities.iter_mut().zip(chunk) {
            *similarity = network.compute_similarity(distance);
        }
        for sums in sums.chunks_mut(row_count) {
            for (adjacency, similarity) in adjacencies.iter_mut().zip(&similarities) {
                *adjacency *= similarity;
            }
            for (sum, adjacency) in sums[start..].iter_mut().zip(&adjacencies[..chunk.len()]) {
                *sum += adjacency;
            }
            sums[i] += crate::simd::sum_pairs(&adjacencies, &adjacencies, |a, _| a);
        }
    }
}

/// Replaces the distances 1 - r in `condensed` by 1 - topological overlap, and returns each row's
/// connectivity. With `signed_overlap`, the adjacencies of an unsigned network keep the sign of r.
///
/// It allocates the square adjacency matrix in at most 4 bytes per value.
pub fn convert_to_overlap_distances(
    condensed: &mut [f64],
    row_count: usize,
    network: NetworkType,
    power: f64,
    signed_overlap: bool,
    cancel: &CancelToken,
) -> Result<Vec<f64>> {
    require(power > 0.0 && power <= 1000.0, "power must be above 0 and at most 1000")?;
    CondensedDistances::new(condensed, row_count)?.require_defined()?;
    let keeps_sign = signed_overlap && network == NetworkType::Unsigned;
    split_rows(condensed, row_count).into_par_iter().try_for_each(|row| {
        run_vectorized(
            #[inline(always)]
            || convert_to_adjacencies(row, network, power, keeps_sign),
        );
        cancel.check()
    })?;
    if row_count < MIN_QUANTIZED_ROWS {
        convert_adjacencies::<Dot32>(condensed, row_count, cancel)
    } else {
        convert_adjacencies::<Dot16>(condensed, row_count, cancel)
    }
}

#[inline(always)]
fn convert_to_adjacencies(row: &mut [f64], network: NetworkType, power: f64, keeps_sign: bool) {
    const CHUNK_LENGTH: usize = 64;
    for chunk in row.chunks_mut(CHUNK_LENGTH) {
        let (mut bases, mut adjacencies) = ([0.0; CHUNK_LENGTH], [1.0; CHUNK_LENGTH]);
        for (base, &distance) in bases.iter_mut().zip(chunk.iter()) {
            *base = network.compute_similarity(distance);
        }
        if power.fract() == 0.0 {
            // Exponentiation by squaring, which vectorises.
            let mut exponent = power as u32;
            while exponent > 0 {
                for (adjacency, base) in adjacencies.iter_mut().zip(&mut bases) {
                    *adjacency *= if exponent % 2 == 1 { *base } else { 1.0 };
                    *base *= *base;
                }
                exponent /= 2;
            }
        } else {
            adjacencies = bases.map(|base| libm::pow(base, power));
        }
        for (value, adjacency) in chunk.iter_mut().zip(adjacencies) {
            let magnitude = if adjacency < MIN_ADJACENCY { 0.0 } else { adjacency };
            *value = if keeps_sign && *value > 1.0 { -magnitude } else { magnitude };
        }
    }
}
