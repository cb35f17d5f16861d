//! Lower bounds on the costs between packed points, with the comparison fused into the product.
//!
//! Points are stored in single precision (see `lower_bounds.rs`), or quantized to 16-bit integers,
//! of which x86 processors multiply twice as many per instruction.
//!
//! A quantized point `a` is rounded to multiples of its own step `|a| / 32767`. In `d` columns that
//! moves it by at most `r |a|`, with `r = sqrt(d) / 65534`. The integer product is exact, so `2 a.b`
//! changes by at most `(2r + r^2) 2|a||b| <= (2r + r^2) (|a|^2 + |b|^2)`. Each squared norm is
//! reduced by that fraction, which keeps the result a lower bound.

use super::neighbours::Points;
use super::screening_simd::{ScreeningSimd, ScreeningWork, dispatch_screening};
use crate::lower_bounds::BoundEncoder;
use crate::product::{Panels, STRIP, TILE};
use crate::simd::{ARCH, run_vectorized};
use bytemuck::{cast_slice, cast_slice_mut};
use rayon::prelude::*;
use std::ops::Range;

/// The slot count is a multiple of this, and so are the limits of a range of targets.
pub const SLOT_ALIGNMENT: usize = 32;
/// The point of an empty slot.
pub const NO_POINT: usize = usize::MAX;
const PANEL_WIDTH: usize = Panels::<u32>::WIDTH;
const QUANTIZED_NORM: f64 = i16::MAX as f64;
/// The step of a shorter point is that of this norm. `BoundEncoder`'s absolute tolerance covers it.
const MIN_NORM: f64 = 1e-33;

#[derive(Clone, Copy, PartialEq)]
pub enum Precision {
    /// A word is one `f32`.
    Single,
    /// A word is a pair of `i16`.
    Quantized,
}

impl Precision {
    /// Returns the precision with the highest throughput on the selected instruction set.
    pub fn select_fastest() -> Self {
        match *ARCH {
            #[cfg(target_arch = "x86_64")]
            pulp::Arch::V3(_) | pulp::Arch::V4(_) => Self::Quantized,
            _ => Self::Single,
        }
    }
}

/// The scalar terms of a packed point.
#[derive(Clone, Copy, Default)]
struct Terms {
    step: f32,
    /// A lower bound on the squared norm plus the variance.
    squared_norm: f32,
    weight: f32,
}

/// Points in slots. All vectors are indexed by slot, and an empty slot's weight is NaN.
pub struct PackedPoints {
    precision: Precision,
    /// The number of words per point.
    depth: usize,
    panels: Panels<u32>,
    steps: Vec<f32>,
    squared_norms: Vec<f32>,
    pub weights: Vec<f32>,
    pub groups: Vec<u32>,
    pub points: Vec<usize>,
}

/// Up to [`TILE`] queries, copied from their slots.
pub struct QueryTile {
    words: Vec<[u32; TILE]>,
    terms: [Terms; TILE],
}

/// The result of screening a tile of queries against a strip of targets.
pub struct ScreenedStrip {
    /// For each query and target, a lower bound on the numerator of the cost, in encoded units.
    pub numerators: [[f32; STRIP]; TILE],
    masks: [[u8; STRIP / 8]; TILE],
}

impl ScreenedStrip {
    pub fn new() -> Self {
        Self { numerators: [[0.0; STRIP]; TILE], masks: [[0; STRIP / 8]; TILE] }
    }

    /// Returns one bit for each of 64 targets from `first_target` on: whether it passed for `query`.
    #[inline(always)]
    pub fn get_mask(&self, query: usize, first_target: usize) -> u64 {
        u64::from_le_bytes(self.masks[query].as_chunks().0[first_target / 8 / 8])
    }
}

impl PackedPoints {
    /// Allocates a slot for each of `points`, followed by padding. All are empty until stored.
    pub fn allocate(precision: Precision, column_count: usize, mut points: Vec<usize>) -> Self {
        let depth = match precision {
            Precision::Single => column_count,
            Precision::Quantized => column_count.div_ceil(2),
        };
        let slot_count = points.len().next_multiple_of(SLOT_ALIGNMENT);
        points.resize(slot_count, NO_POINT);
        Self {
            precision,
            depth,
            panels: Panels::zeroed(slot_count, depth),
            steps: vec![0.0; slot_count],
            squared_norms: vec![0.0; slot_count],
            weights: vec![f32::NAN; slot_count],
            groups: vec![0; slot_count],
            points,
        }
    }

    /// Encodes the current state of the points in `slots`, each in a separate group.
    pub fn store_points(&mut self, points: Points, encoder: &BoundEncoder, slots: &[usize]) {
        const BATCH_POINTS: usize = 4096;
        const TASK_POINTS: usize = 128;
        let mut words = vec![0; slots.len().min(BATCH_POINTS) * self.depth];
        let mut terms = vec![Terms::default(); slots.len().min(BATCH_POINTS)];
        for slots in slots.chunks(BATCH_POINTS) {
            let outputs = words
                .par_chunks_mut(TASK_POINTS * self.depth)
                .zip(terms.par_chunks_mut(TASK_POINTS));
            outputs.zip(slots.par_chunks(TASK_POINTS)).for_each(|((words, terms), slots)| {
                let mut buffer = vec![0.0; encoder.depth()];
                run_vectorized(
                    #[inline(always)]
                    || {
                        for ((out, terms), &slot) in
                            words.chunks_mut(self.depth).zip(terms).zip(slots)
                        {
                            *terms = self.encode_point(points, encoder, slot, &mut buffer, out);
                        }
                    },
                )
            });
            for ((words, terms), &slot) in words.chunks(self.depth).zip(&terms).zip(slots) {
                self.panels.set_target(slot, words);
                (self.steps[slot], self.squared_norms[slot]) = (terms.step, terms.squared_norm);
                (self.weights[slot], self.groups[slot]) = (terms.weight, self.points[slot] as u32);
            }
        }
    }

    #[inline(always)]
    fn encode_point(
        &self,
        points: Points,
        encoder: &BoundEncoder,
        slot: usize,
        buffer: &mut [f32],
        out: &mut [u32],
    ) -> Terms {
        let point = self.points[slot];
        let (row, weight) = (points.rows.row(point), points.weights[point] as f32);
        let squared_norm = encoder.encode_query(row, points.variances[point], buffer);
        let coordinates = &buffer[..row.len()];
        if self.precision == Precision::Single {
            out.copy_from_slice(cast_slice(coordinates));
            return Terms { step: 1.0, squared_norm, weight };
        }
        let squares: f64 = coordinates.iter().map(|&v| f64::from(v) * f64::from(v)).sum();
        let inverse_step = QUANTIZED_NORM / squares.sqrt().max(MIN_NORM);
        // An odd column count leaves the last half of a word at zero.
        for (out, &value) in cast_slice_mut::<u32, i16>(out).iter_mut().zip(coordinates) {
            // Adding this rounds to an integer, which then occupies the lowest bits.
            const SHIFT: f64 = (3u64 << 51) as f64;
            *out = (f64::from(value) * inverse_step + SHIFT).to_bits() as i16;
        }
        let shift = 0.5 * (row.len() as f64).sqrt() / QUANTIZED_NORM;
        let error_bound = 1.001 * (2.0 * shift + shift * shift) * squares;
        let step = inverse_step.recip() as f32;
        Terms { step, squared_norm: squared_norm - error_bound as f32, weight }
    }

    #[inline(always)]
    fn iter_words(&self, slot: usize) -> impl Iterator<Item = u32> {
        let lines = self.panels.get_panel(slot / PANEL_WIDTH).as_chunks::<PANEL_WIDTH>().0;
        lines.iter().map(move |line| line[slot % PANEL_WIDTH])
    }

    /// Returns a copy that has the contents of `slots`, in that order.
    pub fn gather_slots(&self, slots: &[usize]) -> Self {
        fn gather<T: Copy>(values: &[T], slots: &[usize], padding: T) -> Vec<T> {
            let mut out: Vec<T> = slots.iter().map(|&slot| values[slot]).collect();
            out.resize(slots.len().next_multiple_of(SLOT_ALIGNMENT), padding);
            out
        }
        let mut panels = Panels::zeroed(slots.len().next_multiple_of(SLOT_ALIGNMENT), self.depth);
        panels.par_iter_panels_mut().zip(slots.par_chunks(PANEL_WIDTH)).for_each(
            |(panel, slots)| {
                for (lane, &slot) in slots.iter().enumerate() {
                    let lines = panel.chunks_exact_mut(PANEL_WIDTH);
                    lines.zip(self.iter_words(slot)).for_each(|(line, word)| line[lane] = word);
                }
            },
        );
        Self {
            precision: self.precision,
            depth: self.depth,
            panels,
            steps: gather(&self.steps, slots, 0.0),
            squared_norms: gather(&self.squared_norms, slots, 0.0),
            weights: gather(&self.weights, slots, f32::NAN),
            groups: gather(&self.groups, slots, 0),
            points: gather(&self.points, slots, NO_POINT),
        }
    }

    /// Returns the tile of the queries in `slots`, of which there are at most [`TILE`].
    pub fn load_tile(&self, slots: impl Iterator<Item = usize>) -> QueryTile {
        let mut tile = QueryTile {
            words: vec![[0; TILE]; self.depth],
            terms: [Terms { weight: f32::NAN, ..Terms::default() }; TILE],
        };
        for (query, slot) in slots.enumerate() {
            tile.words
                .iter_mut()
                .zip(self.iter_words(slot))
                .for_each(|(out, word)| out[query] = word);
            tile.terms[query] = Terms {
                step: -2.0 * self.steps[slot],
                squared_norm: self.squared_norms[slot],
                weight: self.weights[slot],
            };
        }
        tile
    }

    /// Screens `tile` against `targets`, which are at most [`STRIP`] slots. A pair passes if its
    /// cost bound is below the query's limit or the target's, both in encoded units.
    pub fn screen_strip(
        &self,
        tile: &QueryTile,
        query_limits: &[f32; TILE],
        targets: Range<usize>,
        target_limits: &[f32],
        out: &mut ScreenedStrip,
    ) {
        let task = ScreeningTask { packed: self, tile, query_limits, targets, target_limits };
        dispatch_screening((&task, out));
    }
}

struct ScreeningTask<'a> {
    packed: &'a PackedPoints,
    tile: &'a QueryTile,
    query_limits: &'a [f32; TILE],
    targets: Range<usize>,
    target_limits: &'a [f32],
}

impl ScreeningWork for (&ScreeningTask<'_>, &mut ScreenedStrip) {
    #[inline(always)]
    fn run<S: ScreeningSimd>(self, simd: S) {
        let (task, out) = self;
        match (task.packed.precision, size_of::<S::f32s>() >= 32) {
            (Precision::Single, true) => task.screen::<S, 2, false>(simd, out),
            (Precision::Single, false) => task.screen::<S, 4, false>(simd, out),
            (Precision::Quantized, true) => task.screen::<S, 2, true>(simd, out),
            (Precision::Quantized, false) => task.screen::<S, 4, true>(simd, out),
        }
    }
}

impl ScreeningTask<'_> {
    /// Processes `N` vectors of targets at a time, which must be one or two panels.
    #[inline(always)]
    fn screen<S: ScreeningSimd, const N: usize, const IS_QUANTIZED: bool>(
        &self,
        simd: S,
        out: &mut ScreenedStrip,
    ) {
        let Self { packed, tile, query_limits, .. } = *self;
        let lane_count = size_of::<S::f32s>() / size_of::<f32>();
        let vectors_per_line = PANEL_WIDTH / lane_count;
        let load = |values: &[f32], n: usize| -> S::f32s {
            bytemuck::pod_read_unaligned(cast_slice(&values[n * lane_count..][..lane_count]))
        };
        out.masks = [[0; STRIP / 8]; TILE];
        let chunk_length = N * lane_count;
        for chunk in 0..(self.targets.len() / chunk_length).min(STRIP / chunk_length) {
            let offset = chunk * chunk_length;
            let slot = self.targets.start + offset;
            let stream_length = (tile.words.len() - 1) * vectors_per_line + 1;
            let mut streams: [&[S::f32s]; N] = [&[]; N];
            for (n, stream) in streams.iter_mut().enumerate() {
                let panel = packed.panels.get_panel(slot / PANEL_WIDTH + n / vectors_per_line);
                *stream = &cast_slice(panel)[n % vectors_per_line..][..stream_length];
            }
            let steps = &packed.steps[slot..][..chunk_length];
            let squared_norms = &packed.squared_norms[slot..][..chunk_length];
            let weights = &packed.weights[slot..][..chunk_length];
            let limits = &self.target_limits[offset..][..chunk_length];
            let mut sums = [[simd.splat_f32s(0.0); N]; TILE];
            for (d, words) in tile.words.iter().enumerate() {
                // SAFETY: each stream was sliced to include the index for the last `d`.
                let b: [_; N] = std::array::from_fn(|n| unsafe {
                    *streams[n].get_unchecked(d * vectors_per_line)
                });
                for (sums, &word) in sums.iter_mut().zip(words) {
                    let a = simd.splat_f32s(f32::from_bits(word));
                    for (sum, b) in sums.iter_mut().zip(b) {
                        *sum = match IS_QUANTIZED {
                            true => simd.add_pair_products(a, b, *sum),
                            false => simd.mul_add_e_f32s(a, b, *sum),
                        };
                    }
                }
            }
            for (r, (sums, query)) in sums.iter().zip(&tile.terms).enumerate() {
                let numerators = &mut out.numerators[r][offset..offset + chunk_length];
                for (n, &sum) in sums.iter().enumerate() {
                    let product = match IS_QUANTIZED {
                        true => simd.mul_f32s(simd.convert_integers(sum), load(steps, n)),
                        false => sum,
                    };
                    let norm_sum =
                        simd.add_f32s(simd.splat_f32s(query.squared_norm), load(squared_norms, n));
                    let numerator =
                        simd.mul_add_e_f32s(simd.splat_f32s(query.step), product, norm_sum);
                    let max_numerator = simd.mul_f32s(
                        simd.max_f32s(simd.splat_f32s(query_limits[r]), load(limits, n)),
                        simd.add_f32s(simd.splat_f32s(query.weight), load(weights, n)),
                    );
                    numerators[n * lane_count..][..lane_count]
                        .copy_from_slice(cast_slice(&[numerator]));
                    let mask = simd.mask_less_than(numerator, max_numerator);
                    let first_bit = offset + n * lane_count;
                    if lane_count < 8 {
                        out.masks[r][first_bit / 8] |= (mask << (first_bit % 8)) as u8;
                    }
                    for byte in 0..lane_count / 8 {
                        out.masks[r][first_bit / 8 + byte] = mask.to_le_bytes()[byte];
                    }
                }
            }
        }
    }
}
