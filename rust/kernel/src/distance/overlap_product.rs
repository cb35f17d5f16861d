//! The symmetric product of the adjacency matrix, from which the topological overlap follows.

use super::{CondensedDistances, split_rows};
use crate::error::{CancelToken, Result};
use crate::product::{Dot32, Panels, Strips, TILE, Term};
use crate::quantized_product::{Dot16, ValuePair};
use crate::simd::{prefetch, run_vectorized};
use rayon::prelude::*;
use std::ops::Range;

/// The number of 4-byte values per row in a block. The blocks' sums are added in double precision.
const BLOCK_DEPTH: usize = 384;
/// The number of rows in one task. One block of their terms stays in the L2 cache.
const BAND_ROWS: usize = 24 * TILE;
/// The number of targets that are multiplied by all rows of a band, while the next are prefetched.
const STRIP_TARGETS: usize = 2 * WIDTH;
/// The number of targets whose sums a task stores at once.
const BATCH_TARGETS: usize = 32 * STRIP_TARGETS;
/// The number of targets in a panel, and of values in a cache line.
const WIDTH: usize = Panels::<f32>::WIDTH;

/// One column of the rows of a panel.
type Line<T> = [T; WIDTH];

/// The representation of adjacencies in the product.
pub trait Encoding: Term {
    const COLUMNS_PER_VALUE: usize;
    /// Writes `columns` to the panel `out`, and returns the adjacency that 1 represents in each row.
    fn encode_panel(columns: &[Line<f32>], out: &mut [Line<Self::Scalar>]) -> Line<f64>;
    fn to_f64(sum: Self::Scalar) -> f64;
}

impl Encoding for Dot32 {
    const COLUMNS_PER_VALUE: usize = 1;

    #[inline(always)]
    fn encode_panel(columns: &[Line<f32>], out: &mut [Line<f32>]) -> Line<f64> {
        out.copy_from_slice(columns);
        [1.0; WIDTH]
    }

    #[inline(always)]
    fn to_f64(sum: f32) -> f64 {
        sum.into()
    }
}

impl Encoding for Dot16 {
    const COLUMNS_PER_VALUE: usize = 2;

    #[inline(always)]
    fn encode_panel(columns: &[Line<f32>], out: &mut [Line<ValuePair>]) -> Line<f64> {
        /// Below sqrt(2^31) by more than rounding can add, so that no dot product overflows.
        const MAX_NORM: f32 = 46_000.0;
        const MAX_VALUE: f32 = 32_000.0;
        /// Adding this rounds to an integer, which then occupies the lowest bits.
        const SHIFT: f32 = (3u32 << 22) as f32;
        let (mut squares, mut peaks) = ([0.0f32; WIDTH], [f32::MIN_POSITIVE; WIDTH]);
        for column in columns {
            for ((sum, peak), a) in squares.iter_mut().zip(&mut peaks).zip(column) {
                (*sum, *peak) = (*sum + a * a, peak.max(a * a));
            }
        }
        let scales: Line<f32> = std::array::from_fn(|lane| {
            (MAX_NORM / squares[lane].sqrt()).min(MAX_VALUE / peaks[lane].sqrt())
        });
        for (line, pair) in out.iter_mut().zip(columns.as_chunks::<2>().0) {
            for (lane, value) in line.iter_mut().enumerate() {
                let low = (pair[0][lane] * scales[lane] + SHIFT).to_bits();
                let high = (pair[1][lane] * scales[lane] + SHIFT).to_bits();
                *value = ((low & 0xffff) | (high << 16)) as ValuePair;
            }
        }
        scales.map(|scale| f64::from(scale).recip())
    }

    #[inline(always)]
    fn to_f64(sum: i32) -> f64 {
        sum.into()
    }
}

/// Replaces the adjacencies in `condensed` by 1 - overlap, and returns each row's connectivity.
pub fn convert_adjacencies<K: Encoding>(
    condensed: &mut [f64],
    row_count: usize,
    cancel: &CancelToken,
) -> Result<Vec<f64>> {
    let (adjacencies, block_columns) =
        (CondensedDistances::new(condensed, row_count)?, BLOCK_DEPTH * K::COLUMNS_PER_VALUE);
    let pack_block = |start: usize| {
        let columns = start..row_count.min(start + block_columns);
        Block::<K>::pack(&adjacencies, row_count, columns, cancel)
    };
    let starts = (0..row_count).into_par_iter().step_by(block_columns);
    let blocks = starts.map(pack_block).collect::<Result<_>>()?;
    let adjacency = AdjacencyMatrix { blocks, row_count };
    let connectivities: Vec<f64> =
        (0..row_count).map(|i| adjacency.blocks.iter().map(|block| block.sums[i]).sum()).collect();
    let mut rows = split_rows(condensed, row_count);
    // Bridging hands out the bands in order, so the most expensive ones start first.
    rows.chunks_mut(BAND_ROWS).enumerate().par_bridge().try_for_each(|(band, rows)| {
        adjacency.convert_band(band * BAND_ROWS, rows, &connectivities, cancel)
    })?;
    Ok(connectivities)
}

/// Consecutive columns of the adjacency matrix.
struct Block<K: Term> {
    panels: Panels<K::Scalar>,
    /// For each row, the adjacency that the value 1 represents; padded by a strip.
    units: Vec<f64>,
    /// For each row, the sum of its magnitudes before encoding.
    sums: Vec<f64>,
}

impl<K: Encoding> Block<K> {
    fn pack(
        adjacencies: &CondensedDistances,
        row_count: usize,
        columns: Range<usize>,
        cancel: &CancelToken,
    ) -> Result<Self> {
        let depth = columns.len().div_ceil(K::COLUMNS_PER_VALUE);
        let mut panels = Panels::<K::Scalar>::zeroed(row_count, depth);
        let [mut units, mut sums] = [(); 2].map(|()| vec![0.0; row_count + STRIP_TARGETS]);
        let outputs = units.par_chunks_mut(WIDTH).zip(sums.par_chunks_mut(WIDTH));
        panels.par_iter_panels_mut().zip(outputs).enumerate().try_for_each(
            |(panel, (out, (units, sums)))| {
                let rows = panel * WIDTH..row_count.min((panel + 1) * WIDTH);
                let mut lines = vec![[0.0; WIDTH]; depth * K::COLUMNS_PER_VALUE];
                run_vectorized(
                    #[inline(always)]
                    || {
                        read_panel(adjacencies, rows, columns.clone(), &mut lines);
                        let mut lanes = [0.0; WIDTH];
                        for line in &lines {
                            for (sum, a) in lanes.iter_mut().zip(line) {
                                *sum += f64::from(a.abs());
                            }
                        }
                        sums.copy_from_slice(&lanes);
                        units.copy_from_slice(&K::encode_panel(&lines, out.as_chunks_mut().0));
                    },
                );
                cancel.check()
            },
        )?;
        Ok(Self { panels, units, sums })
    }
}

/// Writes the adjacencies of `rows` in each of `columns` to `lines`, except on the diagonal.
#[inline(always)]
fn read_panel(
    adjacencies: &CondensedDistances,
    rows: Range<usize>,
    columns: Range<usize>,
    lines: &mut [Line<f32>],
) {
    for (lane, i) in rows.clone().enumerate().filter(|&(_, i)| i + 1 < columns.end) {
        let first = columns.start.max(i + 1);
        let values = &adjacencies.get_later_distances(i)[first - i - 1..columns.end - i - 1];
        for (line, &value) in lines[first - columns.start..].iter_mut().zip(values) {
            line[lane] = value as f32;
        }
    }
    for (line, j) in lines.iter_mut().zip(columns.start..columns.end.min(rows.end - 1)) {
        let first = rows.start.max(j + 1);
        let values = &adjacencies.get_later_distances(j)[first - j - 1..rows.end - j - 1];
        for (out, &value) in line[first - rows.start..].iter_mut().zip(values) {
            *out = value as f32;
        }
    }
}

/// The symmetric adjacency matrix with a zero diagonal.
struct AdjacencyMatrix<K: Term> {
    blocks: Vec<Block<K>>,
    row_count: usize,
}

impl<K: Encoding> AdjacencyMatrix<K> {
    /// Returns, for each block, the row-major values of `count` rows from `first_row` on.
    fn unpack_rows(&self, first_row: usize, count: usize) -> Vec<Vec<K::Scalar>> {
        let unpack_block = |block: &Block<K>| {
            let mut values = Vec::with_capacity(count * BLOCK_DEPTH);
            for i in first_row..first_row + count {
                let lines = block.panels.get_panel(i / WIDTH).as_chunks::<WIDTH>().0;
                values.extend(lines.iter().map(|line| line[i % WIDTH]));
            }
            values
        };
        self.blocks.iter().map(unpack_block).collect()
    }

    /// Replaces the adjacencies in the condensed `rows`, from `first_row` on, by 1 - overlap.
    fn convert_band(
        &self,
        first_row: usize,
        rows: &mut [&mut [f64]],
        connectivities: &[f64],
        cancel: &CancelToken,
    ) -> Result<()> {
        let band_blocks = self.unpack_rows(first_row, rows.len());
        // Indexed by the strip, and then by the row.
        let mut sums = vec![[0.0; STRIP_TARGETS]; BATCH_TARGETS / STRIP_TARGETS * rows.len()];
        for start in (first_row..self.row_count).step_by(BATCH_TARGETS) {
            let targets = start..self.row_count.min(start + BATCH_TARGETS);
            sums.fill([0.0; STRIP_TARGETS]);
            for (block, band) in self.blocks.iter().zip(&band_blocks) {
                cancel.check()?;
                let band_rows = first_row..first_row + rows.len();
                add_block_products(band, band_rows, block, targets.clone(), &mut sums);
            }
            let strip_sums = sums.chunks(rows.len());
            for (strip_start, sums) in targets.step_by(STRIP_TARGETS).zip(strip_sums) {
                run_vectorized(
                    #[inline(always)]
                    || convert_strip(first_row, rows, strip_start, sums, connectivities),
                );
            }
        }
        Ok(())
    }
}

/// Adds one block's products of `rows`, whose row-major values are `band`, with the later `targets`
/// to `sums`, which is indexed by the strip and then by the row.
fn add_block_products<K: Encoding>(
    band: &[K::Scalar],
    rows: Range<usize>,
    block: &Block<K>,
    targets: Range<usize>,
    sums: &mut [[f64; STRIP_TARGETS]],
) {
    let depth = band.len() / rows.len();
    let prefetch_length = depth.div_ceil(BAND_ROWS / TILE) * WIDTH;
    let mut products = Strips::new(STRIP_TARGETS);
    for (start, sums) in targets.clone().step_by(STRIP_TARGETS).zip(sums.chunks_mut(rows.len())) {
        let end = targets.end.min(start + STRIP_TARGETS);
        let next_panels = end.div_ceil(WIDTH)..targets.end.min(end + STRIP_TARGETS).div_ceil(WIDTH);
        let tiles = band.chunks(TILE * depth).zip(sums.chunks_mut(TILE));
        for (index, (tile, sums)) in tiles.take((end - rows.start).div_ceil(TILE)).enumerate() {
            // Each tile prefetches a part of the next strip, which hides the memory latency.
            for panel in next_panels.clone() {
                let part = block.panels.get_panel(panel).chunks(prefetch_length).nth(index);
                part.unwrap_or_default().iter().step_by(WIDTH).for_each(prefetch);
            }
            sums.as_flattened().iter().step_by(WIDTH / 2).for_each(prefetch);
            products.fill::<K>(tile.chunks(depth), &block.panels, start..end);
            run_vectorized(
                #[inline(always)]
                || {
                    let target_units = block.units[start..].as_chunks::<STRIP_TARGETS>().0[0];
                    let row_units = &block.units[rows.start + index * TILE..];
                    for (r, (sums, row_unit)) in sums.iter_mut().zip(row_units).enumerate() {
                        let terms = products.row(r).as_chunks::<STRIP_TARGETS>().0[0];
                        for ((sum, term), unit) in sums.iter_mut().zip(terms).zip(target_units) {
                            *sum += K::to_f64(term) * (unit * row_unit);
                        }
                    }
                },
            );
        }
    }
}

/// Replaces the adjacencies of `rows` with the strip of targets from `start` on by 1 - overlap.
#[inline(always)]
fn convert_strip(
    first_row: usize,
    rows: &mut [&mut [f64]],
    start: usize,
    sums: &[[f64; STRIP_TARGETS]],
    connectivities: &[f64],
) {
    for ((i, row), sums) in (first_row..).zip(rows).zip(sums) {
        let first_target = start.max(i + 1);
        let terms = sums.get(first_target - start..).unwrap_or_default();
        let (values, connectivity) = (&mut row[first_target - i - 1..], connectivities[i]);
        for ((value, sum), other) in
            values.iter_mut().zip(terms).zip(&connectivities[first_target..])
        {
            let denominator = connectivity.min(*other) + 1.0 - value.abs();
            *value = (1.0 - (sum + *value).abs() / denominator).max(0.0);
        }
    }
}
