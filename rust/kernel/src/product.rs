//! The matrix product that underlies every distance, neighbour search and k-means step.
//!
//! No library is used, for two reasons: one operand is packed once and reused for many small
//! products, and the caller consumes each strip of results while it is still in the L1 cache.

use crate::simd::{ARCH, CacheLine};
use bytemuck::{Pod, Zeroable};
use pulp::{Simd, WithSimd};
use rayon::prelude::*;
use std::marker::PhantomData;
use std::ops::Range;

/// The number of rows multiplied at once. With two vectors of targets they fill AVX2's 16
/// registers.
pub const TILE: usize = 6;
/// The number of targets in a strip. They stay in the L2 cache while many rows are multiplied by
/// them.
pub const STRIP: usize = 256;

/// The term that is accumulated over the columns, for a row and a vector of targets.
pub trait Term {
    type Scalar: Pod + Send + Sync + From<u8>;
    type Vector<S: Simd>: Pod;
    /// The number of registers that a tile needs against two vectors of targets.
    const REGISTERS: usize;
    /// The identity of the accumulation: the sum over no columns.
    const EMPTY: Self::Scalar;
    fn splat<S: Simd>(simd: S, value: Self::Scalar) -> Self::Vector<S>;
    /// Adds one term to `sum`. `operands` is the row's value, the targets' values and a vector of
    /// ones.
    fn add<S: Simd>(
        simd: S,
        sum: Self::Vector<S>,
        operands: [Self::Vector<S>; 3],
    ) -> Self::Vector<S>;
}

macro_rules! term {
    ($name:ident, $scalar:ty, $vector:ident, $splat:ident, $registers:literal, $empty:expr, |$simd:ident, $sum:ident, $operands:pat_param| $add:expr) => {
        pub struct $name;
        impl Term for $name {
            type Scalar = $scalar;
            type Vector<S: Simd> = S::$vector;
            const REGISTERS: usize = $registers;
            const EMPTY: $scalar = $empty;
            #[inline(always)]
            fn splat<S: Simd>(simd: S, value: $scalar) -> S::$vector {
                simd.$splat(value)
            }
            #[inline(always)]
            fn add<S: Simd>($simd: S, $sum: S::$vector, $operands: [S::$vector; 3]) -> S::$vector {
                $add
            }
        }
    };
}

term!(Dot32, f32, f32s, splat_f32s, 15, 0.0, |simd, sum, [a, b, _]| simd.mul_add_e_f32s(a, b, sum));
term!(Dot64, f64, f64s, splat_f64s, 15, 0.0, |simd, sum, [a, b, _]| simd.mul_add_e_f64s(a, b, sum));
// Adding by a fused multiplication with 1 frees the adders, on which some processors compute
// maxima.
term!(Max64, f64, f64s, splat_f64s, 17, 0.0, |simd, sum, [a, b, one]| {
    simd.mul_add_e_f64s(simd.max_f64s(a, b), one, sum)
});

// The min-plus product: the minimum over the columns of `a + b`.
term!(MinPlus64, f64, f64s, splat_f64s, 16, f64::INFINITY, |simd, minimum, [a, b, _]| {
    simd.min_f64s(simd.add_f64s(a, b), minimum)
});

/// Targets packed in panels one cache line wide: line `d` of a panel stores column `d` of each of
/// its targets. The layout is the same for every instruction set.
pub struct Panels<T> {
    lines: Vec<CacheLine>,
    depth: usize,
    scalar: PhantomData<T>,
}

impl<T: Pod + Send + Sync> Panels<T> {
    /// The number of targets in a panel.
    pub const WIDTH: usize = size_of::<CacheLine>() / size_of::<T>();

    /// Allocates `target_count` targets of `depth` columns, all zero. The count is rounded up to
    /// the 16 targets that `sum_columns` processes at once.
    pub fn zeroed(target_count: usize, depth: usize) -> Self {
        let lines =
            vec![CacheLine::zeroed(); target_count.next_multiple_of(16) / Self::WIDTH * depth];
        Self { lines, depth, scalar: PhantomData }
    }

    /// Packs the rows of a row-major matrix.
    pub fn pack(values: &[T], depth: usize) -> Self {
        Self::from_fn(values.len() / depth, depth, |target, d| values[target * depth + d])
    }

    /// Packs `target_count` targets whose values are `get_value(target, column)`.
    pub fn from_fn(
        target_count: usize,
        depth: usize,
        get_value: impl Fn(usize, usize) -> T + Sync,
    ) -> Self {
        let mut packed = Self::zeroed(target_count, depth);
        let panels = packed.lines.par_chunks_mut(depth).enumerate();
        panels.with_min_len(4096 / depth + 1).for_each(|(panel, lines)| {
            let targets = panel * Self::WIDTH..target_count.min((panel + 1) * Self::WIDTH);
            for (d, line) in lines.iter_mut().enumerate() {
                let lanes: &mut [T] = bytemuck::cast_slice_mut(&mut line.0);
                lanes.iter_mut().zip(targets.clone()).for_each(|(lane, t)| *lane = get_value(t, d));
            }
        });
        packed
    }

    /// Returns the values of one panel, indexed by column and then by target.
    pub fn get_panel(&self, panel: usize) -> &[T] {
        bytemuck::cast_slice(&self.lines[panel * self.depth..][..self.depth])
    }

    /// Returns each panel's values, laid out as by [`Self::get_panel`].
    pub fn par_iter_panels_mut(&mut self) -> impl IndexedParallelIterator<Item = &mut [T]> {
        self.lines.par_chunks_mut(self.depth).map(bytemuck::cast_slice_mut::<CacheLine, T>)
    }

    pub fn set_target(&mut self, target: usize, row: &[T]) {
        let panel = &mut self.lines[target / Self::WIDTH * self.depth..][..self.depth];
        for (line, &value) in panel.iter_mut().zip(row) {
            bytemuck::cast_slice_mut(&mut line.0)[target % Self::WIDTH] = value;
        }
    }
}

impl Panels<f64> {
    /// Writes `N` sums of `terms` over `columns` to `out`, for each of `targets`, which must start
    /// at a pair of panels.
    #[inline(always)]
    pub fn sum_columns<const N: usize>(
        &self,
        targets: Range<usize>,
        columns: &[u32],
        terms: impl Fn(f64) -> [f64; N],
        mut out: [&mut [f64]; N],
    ) {
        let lines: &[[f64; 8]] = bytemuck::cast_slice(&self.lines);
        let pairs = lines[targets.start / 8 * self.depth..].chunks_exact(2 * self.depth);
        for (offset, pair) in (0..targets.len()).step_by(16).zip(pairs) {
            let panels: [_; 2] = pair.split_at(self.depth).into();
            let mut sums = [[[0.0; 8]; N]; 2];
            for &column in columns {
                for (sums, panel) in sums.iter_mut().zip(panels) {
                    let terms = panel[column as usize].map(&terms);
                    *sums = std::array::from_fn(|n| {
                        std::array::from_fn(|lane| sums[n][lane] + terms[lane][n])
                    });
                }
            }
            for (n, out) in out.iter_mut().enumerate() {
                out[offset..offset + 16].copy_from_slice([sums[0][n], sums[1][n]].as_flattened());
            }
        }
    }
}

/// The output buffer for one tile of rows.
pub struct Strips<T> {
    lines: Vec<CacheLine>,
    scalar: PhantomData<T>,
}

impl<T: Pod + Send + Sync> Strips<T> {
    pub fn new(target_count: usize) -> Self {
        let lines = vec![CacheLine::zeroed(); TILE * target_count.div_ceil(Panels::<T>::WIDTH)];
        Self { lines, scalar: PhantomData }
    }

    /// Returns the results of row `r` of the tile, followed by padding.
    #[inline(always)]
    pub fn row(&mut self, r: usize) -> &mut [T] {
        let length = self.lines.len() / TILE;
        bytemuck::cast_slice_mut(&mut self.lines[r * length..][..length])
    }

    /// Accumulates `K` over the columns, for each of one to [`TILE`] `rows` and each of `targets`,
    /// which must start at a panel boundary.
    #[inline(always)]
    pub fn fill<'a, K: Term<Scalar = T>>(
        &mut self,
        rows: impl Iterator<Item = &'a [T]>,
        panels: &Panels<T>,
        targets: Range<usize>,
    ) {
        self.multiply::<K, false>(rows, panels, targets);
    }

    /// Like [`Self::fill`], but continues from the stored results, which are initially zero.
    #[inline(always)]
    pub fn accumulate<'a, K: Term<Scalar = T>>(
        &mut self,
        rows: impl Iterator<Item = &'a [T]>,
        panels: &Panels<T>,
        targets: Range<usize>,
    ) {
        self.multiply::<K, true>(rows, panels, targets);
    }

    #[inline(always)]
    fn multiply<'a, K: Term<Scalar = T>, const ACCUMULATES: bool>(
        &mut self,
        mut rows: impl Iterator<Item = &'a [T]>,
        panels: &Panels<T>,
        targets: Range<usize>,
    ) {
        let first = rows.next().expect("a tile has a row");
        let mut tile = [first; TILE];
        tile[1..].iter_mut().zip(rows).for_each(|(slot, row)| *slot = row);
        ARCH.dispatch(Product::<K, ACCUMULATES> { tile, panels, targets, out: self });
    }
}

struct Product<'a, K: Term, const ACCUMULATES: bool> {
    tile: [&'a [K::Scalar]; TILE],
    panels: &'a Panels<K::Scalar>,
    targets: Range<usize>,
    out: &'a mut Strips<K::Scalar>,
}

impl<K: Term, const ACCUMULATES: bool> WithSimd for Product<'_, K, ACCUMULATES> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        let lane_count = size_of::<K::Vector<S>>() / size_of::<K::Scalar>();
        debug_assert!(self.targets.start.is_multiple_of(Panels::<K::Scalar>::WIDTH));
        let (first_vector, total_vector_count) =
            (self.targets.start / lane_count, self.targets.len().div_ceil(lane_count));
        // A wider pass loads each value of the rows less often. Two vectors need `REGISTERS`.
        let max_vector_count = (2 * S::REGISTER_COUNT / K::REGISTERS).clamp(1, 4);
        let mut offset = 0;
        while offset < total_vector_count {
            let vector_count = max_vector_count.min(total_vector_count - offset);
            match vector_count {
                1 => self.multiply_vectors::<S, 1>(simd, first_vector, offset),
                2 => self.multiply_vectors::<S, 2>(simd, first_vector, offset),
                3 => self.multiply_vectors::<S, 3>(simd, first_vector, offset),
                _ => self.multiply_vectors::<S, 4>(simd, first_vector, offset),
            }
            offset += vector_count;
        }
    }
}

impl<K: Term, const ACCUMULATES: bool> Product<'_, K, ACCUMULATES> {
    /// Multiplies the tile by `N` vectors of targets, starting `offset` vectors after
    /// `first_vector`.
    #[inline(always)]
    fn multiply_vectors<S: Simd, const N: usize>(
        &mut self,
        simd: S,
        first_vector: usize,
        offset: usize,
    ) {
        let vectors_per_line = size_of::<CacheLine>() / size_of::<K::Vector<S>>();
        let depth = self.panels.depth;
        let packed: &[K::Vector<S>] = bytemuck::cast_slice(&self.panels.lines);
        let streams: [&[K::Vector<S>]; N] = std::array::from_fn(|n| {
            let v = first_vector + offset + n;
            &packed[v / vectors_per_line * vectors_per_line * depth + v % vectors_per_line..]
                [..(depth - 1) * vectors_per_line + 1]
        });
        let tile: [&[K::Scalar]; TILE] = std::array::from_fn(|r| &self.tile[r][..depth]);
        let mut sums = [[K::splat(simd, K::EMPTY); N]; TILE];
        if ACCUMULATES {
            let stored: &[K::Vector<S>] = bytemuck::cast_slice(&self.out.lines);
            for (r, sums) in sums.iter_mut().enumerate() {
                sums.copy_from_slice(&stored[r * (stored.len() / TILE) + offset..][..N]);
            }
        }
        // Hidden from the compiler, which would turn the multiplication back into an addition.
        let one = K::splat(simd, std::hint::black_box(1.into()));
        for d in 0..depth {
            // SAFETY: each stream was sliced to include index (depth - 1) * vectors_per_line.
            let b: [_; N] =
                std::array::from_fn(|n| unsafe { *streams[n].get_unchecked(d * vectors_per_line) });
            for (sums, row) in sums.iter_mut().zip(&tile) {
                // SAFETY: each row was sliced to `depth` values.
                let a = K::splat(simd, unsafe { *row.get_unchecked(d) });
                for (sum, b) in sums.iter_mut().zip(b) {
                    *sum = K::add(simd, *sum, [a, b, one]);
                }
            }
        }
        let out: &mut [K::Vector<S>] = bytemuck::cast_slice_mut(&mut self.out.lines);
        let length = out.len() / TILE;
        for (r, sums) in sums.iter().enumerate() {
            out[r * length + offset..][..N].copy_from_slice(sums);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Emulated vectors cover the widths that this processor lacks.
    #[test]
    fn every_vector_width_matches_the_naive_product() {
        let (target_count, depth) = (61, 7);
        let values: Vec<f32> =
            (0..target_count * depth).map(|i| (i * 37 % 19) as f32 - 9.0).collect();
        let row = |i: usize| &values[i * depth..][..depth];
        let panels = Panels::pack(&values, depth);
        for backend in 0..5 {
            let mut out = Strips::new(target_count - 16);
            let tile = std::array::from_fn(row);
            let product = Product::<Dot32, false> {
                tile,
                panels: &panels,
                targets: 16..target_count,
                out: &mut out,
            };
            match backend {
                0 => product.with_simd(pulp::Scalar),
                1 => product.with_simd(pulp::Scalar128b),
                2 => product.with_simd(pulp::Scalar256b),
                3 => product.with_simd(pulp::Scalar512b),
                _ => ARCH.dispatch(product),
            }
            for (r, j) in (0..TILE).flat_map(|r| (16..target_count).map(move |j| (r, j))) {
                let expected: f32 = row(r).iter().zip(row(j)).map(|(a, b)| a * b).sum();
                assert_eq!(out.row(r)[j - 16], expected, "backend {backend}, row {r}, target {j}");
            }
        }
    }
}
