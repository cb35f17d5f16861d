//! The instruction set, chosen at run time, and the reductions over one or two rows.

use bytemuck::{Pod, Zeroable};
use pulp::{Arch, Simd, WithSimd};
use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;

/// The best instruction set of the processor, unless `GENEKIN_INSTRUCTION_SET` requests a lower one
/// to match another machine.
pub(crate) static ARCH: LazyLock<Arch> =
    LazyLock::new(|| match std::env::var("GENEKIN_INSTRUCTION_SET").as_deref() {
        Ok("scalar") => Arch::Scalar,
        #[cfg(target_arch = "x86_64")]
        Ok("avx2") => pulp::x86::V3::try_new().map_or(Arch::Scalar, Arch::V3),
        _ => Arch::new(),
    });

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub(crate) struct CacheLine(pub [u64; 8]);

/// Returns the name of the instruction set in use. Results are bit-identical only within one set.
pub fn instruction_set() -> &'static str {
    match *ARCH {
        #[cfg(target_arch = "x86_64")]
        Arch::V4(_) => "avx512",
        #[cfg(target_arch = "x86_64")]
        Arch::V3(_) => "avx2",
        #[cfg(target_arch = "aarch64")]
        Arch::Neon(_) => "neon",
        _ => "scalar",
    }
}

/// Compiles `work` for each instruction set and runs the selected one. Only code that is inlined
/// into it benefits, so mark the closure and its callees `#[inline(always)]`.
#[inline(always)]
pub(crate) fn run_vectorized<R>(work: impl FnOnce() -> R) -> R {
    struct Work<F>(F);
    impl<R, F: FnOnce() -> R> WithSimd for Work<F> {
        type Output = R;
        #[inline(always)]
        fn with_simd<S: Simd>(self, _: S) -> R {
            (self.0)()
        }
    }
    ARCH.dispatch(Work(work))
}

/// Returns the sum of `term` over the paired values of `a` and `b`, in independent lanes that the
/// compiler can vectorise.
#[inline(always)]
pub(crate) fn sum_pairs(a: &[f64], b: &[f64], term: impl Fn(f64, f64) -> f64) -> f64 {
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<8>(), b.as_chunks::<8>());
    let mut lanes = [0.0; 8];
    for (a, b) in a.iter().zip(b) {
        for lane in 0..8 {
            lanes[lane] += term(a[lane], b[lane]);
        }
    }
    let remainder: f64 = a_rest.iter().zip(b_rest).map(|(&a, &b)| term(a, b)).sum();
    let halves: [f64; 4] = std::array::from_fn(|lane| lanes[lane] + lanes[lane + 4]);
    (halves[0] + halves[2]) + (halves[1] + halves[3]) + remainder
}

#[inline(always)]
pub(crate) fn nan_to_zero(v: f64) -> f64 {
    if v.is_nan() { 0.0 } else { v }
}

/// Returns `N` sums of `terms` over the columns of `M` `rows`, accumulated in independent lanes.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "each index runs along all of the rows")]
pub(crate) fn sum_terms<const M: usize, const N: usize>(
    rows: [&[f64]; M],
    terms: impl Fn([f64; M]) -> [f64; N],
) -> [f64; N] {
    let chunk_count = rows[0].len() / 8;
    let chunks: [&[[f64; 8]]; M] = std::array::from_fn(|m| &rows[m].as_chunks().0[..chunk_count]);
    let mut lanes = [[0.0; 8]; N];
    for chunk in 0..chunk_count {
        let values: [[f64; 8]; M] = std::array::from_fn(|m| chunks[m][chunk]);
        for lane in 0..8 {
            let terms = terms(std::array::from_fn(|m| values[m][lane]));
            for n in 0..N {
                lanes[n][lane] += terms[n];
            }
        }
    }
    let mut sums = [0.0; N];
    for (sum, lanes) in sums.iter_mut().zip(std::hint::black_box(lanes)) {
        let halves: [f64; 4] = std::array::from_fn(|lane| lanes[lane] + lanes[lane + 4]);
        *sum = (halves[0] + halves[2]) + (halves[1] + halves[3]);
    }
    for c in 8 * chunk_count..rows[0].len() {
        let terms = terms(std::array::from_fn(|m| rows[m][c]));
        sums = std::array::from_fn(|n| sums[n] + terms[n]);
    }
    sums
}

/// Returns whether any of `items` satisfies `predicate`. It has no early exit, so that it
/// vectorises; `fold` is not always inlined.
#[inline(always)]
pub(crate) fn any<T>(items: impl IntoIterator<Item = T>, predicate: impl Fn(T) -> bool) -> bool {
    let mut any_match = false;
    for item in items {
        any_match |= predicate(item);
    }
    any_match
}

/// Returns the squared Euclidean distance over the columns observed in both `a` and `b`.
pub(crate) fn squared_distance(a: &[f64], b: &[f64]) -> f64 {
    run_vectorized(
        #[inline(always)]
        || sum_pairs(a, b, |a, b| nan_to_zero((a - b) * (a - b))),
    )
}

/// Returns the Manhattan distance over the columns observed in both `a` and `b`.
pub(crate) fn manhattan_distance(a: &[f64], b: &[f64]) -> f64 {
    run_vectorized(
        #[inline(always)]
        || sum_pairs(a, b, |a, b| nan_to_zero((a - b).abs())),
    )
}

pub(crate) fn dot(a: &[f64], b: &[f64]) -> f64 {
    run_vectorized(
        #[inline(always)]
        || sum_pairs(a, b, |a, b| a * b),
    )
}

/// Returns `exp(x)` for `x <= 0`, within a few rounding errors and never below `e^-700`, in a form
/// that vectorises.
#[inline(always)]
pub(crate) fn exp_of_negative(x: f64) -> f64 {
    /// Adding this rounds to an integer, which then occupies the lowest bits.
    const SHIFT: f64 = (3u64 << 51) as f64;
    const LN_2: [f64; 2] = [0.693_147_180_369_123_8, 1.908_214_929_270_587_7e-10];
    let x = if x < -700.0 { -700.0 } else { x };
    let shifted = x * std::f64::consts::LOG2_E + SHIFT;
    let r = (x - (shifted - SHIFT) * LN_2[0]) - (shifted - SHIFT) * LN_2[1];
    // The Padé approximant of order 6, which is exact to 2e-19 for |r| <= ln 2 / 2.
    let square = r * r;
    let even = 665_280.0 + square * (75_600.0 + square * (840.0 + square));
    let odd = r * (332_640.0 + square * (10_080.0 + square * 42.0));
    (even + odd) / (even - odd) * f64::from_bits((shifted.to_bits() + 1023) << 52)
}

/// Returns the minimum in one instruction, where `f64::min` needs three to handle NaN. A NaN in `a`
/// is ignored.
#[inline(always)]
pub(crate) fn select_min<T: PartialOrd>(a: T, b: T) -> T {
    if a < b { a } else { b }
}

/// Returns the minimum of `values` and `initial`.
#[inline(always)]
pub(crate) fn find_min<T: PartialOrd + Copy>(values: &[T], initial: T) -> T {
    let (chunks, remainder) = values.as_chunks::<8>();
    let mut lanes = [initial; 8];
    for chunk in chunks {
        lanes = std::array::from_fn(|lane| select_min(chunk[lane], lanes[lane]));
    }
    let halves: [T; 4] = std::array::from_fn(|lane| select_min(lanes[lane], lanes[lane + 4]));
    let minimum = select_min(select_min(halves[0], halves[2]), select_min(halves[1], halves[3]));
    remainder.iter().fold(minimum, |minimum, &v| select_min(v, minimum))
}

/// Returns the first index of the minimum of `values`; 0 if none is finite.
pub(crate) fn argmin(values: &[f64]) -> usize {
    const CHUNK_LENGTH: usize = 128;
    run_vectorized(
        #[inline(always)]
        || {
            let (mut chunk_start, mut minimum) = (0, f64::INFINITY);
            for (c, chunk) in values.chunks(CHUNK_LENGTH).enumerate() {
                let value = find_min(chunk, f64::INFINITY);
                if value < minimum {
                    (chunk_start, minimum) = (c * CHUNK_LENGTH, value);
                }
            }
            values[chunk_start..]
                .iter()
                .position(|&v| v == minimum)
                .map_or(0, |index| chunk_start + index)
        },
    )
}

/// Calls `visit` with the index of each of `values` that is at most `limit`. It is fast if few are.
pub(crate) fn for_each_at_most(values: &[f64], limit: f64, mut visit: impl FnMut(usize)) {
    const CHUNK_LENGTH: usize = 64;
    run_vectorized(
        #[inline(always)]
        || {
            for (first, chunk) in (0..).step_by(CHUNK_LENGTH).zip(values.chunks(CHUNK_LENGTH)) {
                if any(chunk, |&v| v <= limit) {
                    (first..)
                        .zip(chunk)
                        .filter(|pair| *pair.1 <= limit)
                        .for_each(|pair| visit(pair.0));
                }
            }
        },
    )
}

/// Prefetches the cache line of `value` ahead of a strided access.
#[inline(always)]
pub(crate) fn prefetch<T>(value: &T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64, and a prefetch neither reads nor writes.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(std::ptr::from_ref(value).cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = value;
}

/// Reinterprets `values` as atomics, for threads that write distinct elements with relaxed
/// ordering.
pub(crate) fn as_atomics(values: &mut [f64]) -> &[AtomicU64] {
    const { assert!(align_of::<AtomicU64>() == align_of::<f64>()) };
    // SAFETY: the two types have one size and alignment, and the borrow is exclusive.
    unsafe { &*(std::ptr::from_mut(values) as *const [AtomicU64]) }
}
