//! Dot products of rows quantized to 16 bits, at twice the speed of single precision on x86-64.

use crate::product::Term;
use crate::simd::{prefetch, sum_terms};
use bytemuck::{Zeroable, cast, cast_slice, cast_slice_mut};
use pulp::Simd;
use std::slice::{from_mut, from_ref};

/// The maximum norm of a quantized row. Half of a squared distance then fits in 31 bits.
pub const MAX_QUANTIZED_NORM: f64 = 32_000.0;
/// A smaller norm could have underflowed when it was squared.
pub const MIN_RELIABLE_NORM: f64 = 1e-150;
/// Adding this rounds to an integer, which then occupies the lowest bits.
const ROUNDING_SHIFT: f64 = (3u64 << 51) as f64;

/// The 16-bit values of two adjacent columns.
pub type ValuePair = i32;

/// The dot product of rows of [`ValuePair`], accumulated in 32 bits.
pub struct Dot16;

impl Term for Dot16 {
    type Scalar = ValuePair;
    type Vector<S: Simd> = S::i32s;
    const REGISTERS: usize = 16;
    const EMPTY: i32 = 0;

    #[inline(always)]
    fn splat<S: Simd>(simd: S, value: ValuePair) -> S::i32s {
        simd.splat_i32s(value)
    }

    #[inline(always)]
    fn add<S: Simd>(_: S, mut sum: S::i32s, [a, b, _]: [S::i32s; 3]) -> S::i32s {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: products run on `ARCH`, whose vectors have 32 bytes only with AVX2, and 64 bytes
        // only with AVX-512BW.
        unsafe {
            use std::arch::x86_64::*;
            if size_of::<S::i32s>() == 32 {
                return cast(_mm256_add_epi32(cast(sum), _mm256_madd_epi16(cast(a), cast(b))));
            }
            if size_of::<S::i32s>() == 64 {
                return cast(_mm512_add_epi32(cast(sum), _mm512_madd_epi16(cast(a), cast(b))));
            }
        }
        let (a, b): (&[i32], &[i32]) = (cast_slice(from_ref(&a)), cast_slice(from_ref(&b)));
        for ((sum, &a), &b) in cast_slice_mut::<_, i32>(from_mut(&mut sum)).iter_mut().zip(a).zip(b)
        {
            let (a, b): ([i16; 2], [i16; 2]) = (cast(a), cast(b));
            *sum += i32::from(a[0]) * i32::from(b[0]) + i32::from(a[1]) * i32::from(b[1]);
        }
        sum
    }
}

/// Returns the squared distance from `origin` to `row`; NaN if a value is missing.
#[inline(always)]
pub fn measure_squared_norm(row: &[f64], origin: &[f64]) -> f64 {
    sum_terms([row, origin], |[v, origin]| [(v - origin) * (v - origin)])[0]
}

/// Writes `(row - origin) * scale`, rounded, to `out`. The norm must be at most
/// [`MAX_QUANTIZED_NORM`]. With an odd column count, the last half of `out` must already be zero.
#[inline(always)]
pub fn quantize_row(row: &[f64], origin: &[f64], scale: f64, out: &mut [ValuePair]) {
    let out = cast_slice_mut::<_, i16>(out);
    #[cfg(target_arch = "x86_64")]
    if row.len() >= 16 && matches!(*crate::simd::ARCH, pulp::Arch::V3(_) | pulp::Arch::V4(_)) {
        // SAFETY: both instruction sets include AVX2.
        return unsafe { quantize_row_avx2(row, origin, scale, out) };
    }
    for ((out, v), origin) in out.iter_mut().zip(row).zip(origin) {
        *out = ((v - origin) * scale + ROUNDING_SHIFT).to_bits() as i16;
    }
}

/// Quantizes at least 16 values, with under a third of the shuffles that the compiler emits.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
#[inline]
fn quantize_row_avx2(row: &[f64], origin: &[f64], scale: f64, out: &mut [i16]) {
    use std::arch::x86_64::*;
    let (scale, shift) = (_mm256_set1_pd(scale), _mm256_set1_pd(ROUNDING_SHIFT));
    let pair_order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    let (origin, out) = (&origin[..row.len()], &mut out[..row.len()]);
    for start in (0..row.len()).step_by(16) {
        // The last group overlaps the previous one.
        let start = start.min(row.len() - 16);
        let values: [__m256d; 4] = bytemuck::pod_read_unaligned(cast_slice(&row[start..][..16]));
        let origins: [__m256d; 4] =
            bytemuck::pod_read_unaligned(cast_slice(&origin[start..][..16]));
        let mut rounded = [_mm256_setzero_ps(); 4];
        for ((rounded, values), origins) in rounded.iter_mut().zip(values).zip(origins) {
            let scaled = _mm256_mul_pd(_mm256_sub_pd(values, origins), scale);
            *rounded = _mm256_castpd_ps(_mm256_add_pd(scaled, shift));
        }
        let first = _mm256_castps_si256(_mm256_shuffle_ps::<0x88>(rounded[0], rounded[1]));
        let second = _mm256_castps_si256(_mm256_shuffle_ps::<0x88>(rounded[2], rounded[3]));
        let packed = _mm256_permutevar8x32_epi32(_mm256_packs_epi32(first, second), pair_order);
        out[start..][..16].copy_from_slice(&cast::<_, [i16; 16]>(packed));
    }
}

/// Converts each lane of `integers` to single precision.
#[inline(always)]
pub fn convert_to_f32s<S: Simd>(integers: S::i32s) -> S::f32s {
    let mut floats = S::f32s::zeroed();
    let lanes = cast_slice_mut::<_, f32>(from_mut(&mut floats)).iter_mut();
    for (float, &integer) in lanes.zip(cast_slice::<_, i32>(from_ref(&integers))) {
        *float = integer as f32;
    }
    floats
}

/// Prefetches the cache lines of the first kilobyte of `row`. The processor predicts the rest.
#[inline(always)]
pub fn prefetch_row<T>(row: &[T]) {
    let row = &row[..row.len().min(1024 / size_of::<T>())];
    for value in row.iter().step_by(64 / size_of::<T>()) {
        prefetch(value);
    }
    if let Some(last) = row.last() {
        prefetch(last);
    }
}
