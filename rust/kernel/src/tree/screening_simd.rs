//! The vector operations for screening in low precision that `pulp::Simd` lacks.

use crate::simd::ARCH;
use bytemuck::{cast, cast_slice, cast_slice_mut};
use pulp::Simd;

/// Work that is compiled for each instruction set. Its `run` must be `#[inline(always)]`.
pub trait ScreeningWork {
    fn run<S: ScreeningSimd>(self, simd: S);
}

/// Runs `work` with the selected instruction set. Its vectors have 4, 8 or 16 lanes of `f32`.
pub fn dispatch_screening(work: impl ScreeningWork) {
    struct Call<S, W>(S, W);
    impl<S: ScreeningSimd, W: ScreeningWork> pulp::WithSimd for Call<S, W> {
        type Output = ();
        #[inline(always)]
        fn with_simd<T: Simd>(self, _: T) {
            self.1.run(self.0);
        }
    }
    match *ARCH {
        #[cfg(target_arch = "x86_64")]
        pulp::Arch::V4(simd) => Simd::vectorize(simd, Call(simd, work)),
        #[cfg(target_arch = "x86_64")]
        pulp::Arch::V3(simd) => Simd::vectorize(simd, Call(simd, work)),
        #[cfg(target_arch = "aarch64")]
        pulp::Arch::Neon(simd) => Simd::vectorize(simd, Call(simd, work)),
        _ => work.run(pulp::Scalar128b),
    }
}

/// Returns one bit for each of `groups`: whether it differs from `group`.
#[inline(always)]
pub fn mask_other_groups(groups: &[u32; 32], group: u32) -> u32 {
    let mut mask = 0;
    for (lane, &other) in groups.iter().enumerate() {
        mask |= u32::from(other != group) << lane;
    }
    mask
}

/// Integer operands are passed as the bits of `f32s`, so that one loop serves both precisions. The
/// default methods are the portable definitions.
pub trait ScreeningSimd: Simd {
    /// Adds to each `i32` of `sums` the dot product of the pairs of `i16` in `a` and `b`.
    #[inline(always)]
    fn add_pair_products(self, a: Self::f32s, b: Self::f32s, sums: Self::f32s) -> Self::f32s {
        let (a, b, mut sums) = ([a], [b], [sums]);
        let pairs = cast_slice::<_, [i16; 2]>(&a).iter().zip(cast_slice::<_, [i16; 2]>(&b));
        for (sum, (a, b)) in cast_slice_mut::<_, i32>(&mut sums).iter_mut().zip(pairs) {
            *sum += i32::from(a[0]) * i32::from(b[0]) + i32::from(a[1]) * i32::from(b[1]);
        }
        sums[0]
    }

    /// Converts each `i32` of `integers` to `f32`.
    #[inline(always)]
    fn convert_integers(self, integers: Self::f32s) -> Self::f32s {
        let mut vectors = [integers];
        for lane in cast_slice_mut::<_, f32>(&mut vectors) {
            *lane = cast::<f32, i32>(*lane) as f32;
        }
        vectors[0]
    }

    /// Returns one bit per lane: whether `a < b`.
    #[inline(always)]
    fn mask_less_than(self, a: Self::f32s, b: Self::f32s) -> u32 {
        let (a, b, mut mask) = ([a], [b], 0);
        let lanes = cast_slice::<_, f32>(&a).iter().zip(cast_slice::<_, f32>(&b));
        for (lane, (a, b)) in lanes.enumerate() {
            mask |= u32::from(a < b) << lane;
        }
        mask
    }
}

impl ScreeningSimd for pulp::Scalar128b {}

#[cfg(target_arch = "aarch64")]
impl ScreeningSimd for pulp::aarch64::Neon {}

#[cfg(target_arch = "x86_64")]
impl ScreeningSimd for pulp::x86::V3 {
    #[inline(always)]
    fn add_pair_products(self, a: Self::f32s, b: Self::f32s, sums: Self::f32s) -> Self::f32s {
        cast(self.avx2._mm256_add_epi32(cast(sums), self.avx2._mm256_madd_epi16(cast(a), cast(b))))
    }

    #[inline(always)]
    fn convert_integers(self, integers: Self::f32s) -> Self::f32s {
        cast(self.avx._mm256_cvtepi32_ps(cast(integers)))
    }

    #[inline(always)]
    fn mask_less_than(self, a: Self::f32s, b: Self::f32s) -> u32 {
        use std::arch::x86_64::_CMP_LT_OQ;
        self.avx._mm256_movemask_ps(self.avx._mm256_cmp_ps::<_CMP_LT_OQ>(cast(a), cast(b))) as u32
    }
}

#[cfg(target_arch = "x86_64")]
impl ScreeningSimd for pulp::x86::V4 {
    #[inline(always)]
    fn add_pair_products(self, a: Self::f32s, b: Self::f32s, sums: Self::f32s) -> Self::f32s {
        let products = self.avx512bw._mm512_madd_epi16(cast(a), cast(b));
        cast(self.avx512f._mm512_add_epi32(cast(sums), products))
    }

    #[inline(always)]
    fn convert_integers(self, integers: Self::f32s) -> Self::f32s {
        cast(self.avx512f._mm512_cvtepi32_ps(cast(integers)))
    }

    #[inline(always)]
    fn mask_less_than(self, a: Self::f32s, b: Self::f32s) -> u32 {
        self.less_than_f32s(a, b).0.into()
    }
}
