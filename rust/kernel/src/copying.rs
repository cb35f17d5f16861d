//! Copies or transposes a matrix, and checks its values while they are in the CPU cache.

use crate::error::{Result, require};
use crate::simd::{any, run_vectorized};
use crate::{MAX_ABS_VALUE, Rows};
use rayon::prelude::*;

/// The number of values that are checked with one branch. They fit the L1 cache.
const CHUNK_LENGTH: usize = 1 << 11;
const MIN_TASK_VALUE_COUNT: usize = 1 << 18;
/// The shape of the transposed blocks of the source. A column's cache lines fit the L1 cache.
const BLOCK_ROWS: usize = 512;
const MAX_BLOCK_COLUMNS: usize = 128;

#[derive(Debug, Clone, Copy, Default)]
pub struct ValueFlags {
    pub has_missing: bool,
    /// Whether a magnitude exceeds [`MAX_ABS_VALUE`].
    pub has_excessive: bool,
}

impl ValueFlags {
    /// Copies `values` to `out`, and records their flags.
    #[inline(always)]
    fn copy_values(&mut self, values: &[f64], out: &mut [f64]) {
        let mut is_invalid = false;
        for (out, &v) in out.iter_mut().zip(values) {
            *out = v;
            is_invalid |= is_missing_or_excessive(v);
        }
        if is_invalid {
            self.include_values(values);
        }
    }

    #[inline(always)]
    fn include_values(&mut self, values: &[f64]) {
        if any(values, |&v| is_missing_or_excessive(v)) {
            self.has_missing |= any(values, |v| v.is_nan());
            self.has_excessive |= any(values, |v| v.abs() > MAX_ABS_VALUE);
        }
    }

    fn merge(self, other: Self) -> Self {
        Self {
            has_missing: self.has_missing || other.has_missing,
            has_excessive: self.has_excessive || other.has_excessive,
        }
    }
}

#[inline(always)]
fn is_missing_or_excessive(value: f64) -> bool {
    value.is_nan() | (value.abs() > MAX_ABS_VALUE)
}

pub fn copy_values(values: &[f64], out: &mut [f64]) -> Result<ValueFlags> {
    require(out.len() == values.len(), "out and values differ in length")?;
    let copy_task = |(values, out): (&[f64], &mut [f64])| {
        let mut flags = ValueFlags::default();
        run_vectorized(
            #[inline(always)]
            || {
                for (chunk, out) in values.chunks(CHUNK_LENGTH).zip(out.chunks_mut(CHUNK_LENGTH)) {
                    flags.copy_values(chunk, out);
                }
            },
        );
        flags
    };
    let tasks =
        values.par_chunks(MIN_TASK_VALUE_COUNT).zip(out.par_chunks_mut(MIN_TASK_VALUE_COUNT));
    Ok(tasks.map(copy_task).reduce(ValueFlags::default, ValueFlags::merge))
}

/// Each task writes whole rows of `out`, so that no two threads fault the same page.
pub fn transpose_values(
    values: &[f64],
    column_count: usize,
    out: &mut [f64],
) -> Result<ValueFlags> {
    require(out.len() == values.len(), "out and values differ in length")?;
    let row_count = Rows::from_shape(values, column_count)?.row_count();
    let task_count =
        column_count.div_ceil(MAX_BLOCK_COLUMNS).next_multiple_of(rayon::current_num_threads());
    let task_columns = column_count.div_ceil(task_count);
    let transpose_task = |(task, out): (usize, &mut [f64])| {
        let first_column = task * task_columns;
        let mut flags = ValueFlags::default();
        run_vectorized(
            #[inline(always)]
            || {
                for (block_index, block) in values.chunks(BLOCK_ROWS * column_count).enumerate() {
                    let (start, height) = (block_index * BLOCK_ROWS, block.len() / column_count);
                    for (j, out) in (first_column..).zip(out.chunks_exact_mut(row_count)) {
                        let out = &mut out[start..][..height];
                        for (out, row) in out.iter_mut().zip(block.chunks_exact(column_count)) {
                            *out = row[j];
                        }
                        flags.include_values(out);
                    }
                }
            },
        );
        flags
    };
    let tasks = out.par_chunks_mut(task_columns * row_count).enumerate();
    let tasks = tasks.with_min_len(MIN_TASK_VALUE_COUNT.div_ceil(task_columns * row_count));
    Ok(tasks.map(transpose_task).reduce(ValueFlags::default, ValueFlags::merge))
}
