//! A borrowed CSR matrix of samples x genes, with lazy selection, scaling and logarithm.
//!
//! A kernel reads one row at a time with [`SparseView::read_row`], so it is independent of the
//! stored types and never copies the matrix.

pub mod products;
pub mod statistics;

use crate::error::{CancelToken, Result, require};
use rayon::prelude::*;
use std::ops::Range;

/// The number of logs that are memoized within a row. Counts have few distinct values.
const LOG_TABLE_SIZE: usize = 64;
const MAX_PARTITION_COUNT: usize = 32;
const MIN_PARTITION_SIZE: usize = 1024;

/// An index array in one of SciPy's index types.
#[derive(Debug, Clone, Copy)]
pub enum Indices<'a> {
    I32(&'a [i32]),
    I64(&'a [i64]),
}

/// The stored values, in the input's type.
#[derive(Debug, Clone, Copy)]
pub enum Values<'a> {
    F32(&'a [f32]),
    F64(&'a [f64]),
    I32(&'a [i32]),
    I64(&'a [i64]),
    U16(&'a [u16]),
    U32(&'a [u32]),
}

/// Evaluates `$body` with `$slice` bound to the typed slice of an [`Indices`].
macro_rules! with_indices {
    ($indices:expr, $slice:ident => $body:expr) => {
        match $indices {
            Indices::I32($slice) => $body,
            Indices::I64($slice) => $body,
        }
    };
}

/// Evaluates `$body` with `$slice` bound to the typed slice of a [`Values`].
macro_rules! with_values {
    ($values:expr, $slice:ident => $body:expr) => {
        match $values {
            Values::F32($slice) => $body,
            Values::F64($slice) => $body,
            Values::I32($slice) => $body,
            Values::I64($slice) => $body,
            Values::U16($slice) => $body,
            Values::U32($slice) => $body,
        }
    };
}

// Declared after the macros, which it uses.
mod columns;

trait Scalar: Copy {
    fn to_f64(self) -> f64;
    /// A negative number becomes an index that is out of every range.
    fn to_index(self) -> usize;
}

macro_rules! implement_scalar {
    ($($type:ty),*) => {$(
        impl Scalar for $type {
            #[inline(always)]
            fn to_f64(self) -> f64 {
                self as f64
            }
            #[inline(always)]
            fn to_index(self) -> usize {
                self as usize
            }
        }
    )*};
}
implement_scalar!(f32, f64, i32, i64, u16, u32);

/// The three arrays of a CSR matrix.
#[derive(Debug, Clone, Copy)]
pub struct Csr<'a> {
    indptr: Indices<'a>,
    indices: Indices<'a>,
    data: Values<'a>,
}

/// The properties of the stored entries of a [`Csr`].
#[derive(Debug, Clone, Copy)]
pub struct Inspection {
    /// Whether the indices of each row strictly increase.
    pub is_canonical: bool,
    pub has_valid_indices: bool,
    pub has_nan: bool,
    /// At most 0.
    pub minimum: f64,
    /// At least 0.
    pub maximum: f64,
}

impl Inspection {
    const EMPTY: Self = Self {
        is_canonical: true,
        has_valid_indices: true,
        has_nan: false,
        minimum: 0.0,
        maximum: 0.0,
    };

    fn merge(self, other: Self) -> Self {
        Self {
            is_canonical: self.is_canonical && other.is_canonical,
            has_valid_indices: self.has_valid_indices && other.has_valid_indices,
            has_nan: self.has_nan || other.has_nan,
            minimum: self.minimum.min(other.minimum),
            maximum: self.maximum.max(other.maximum),
        }
    }
}

impl<'a> Csr<'a> {
    /// Checks that `indptr` delimits ranges of `indices` and `data`.
    pub fn new(indptr: Indices<'a>, indices: Indices<'a>, data: Values<'a>) -> Result<Self> {
        let entry_count = with_indices!(indices, slice => slice.len())
            .min(with_values!(data, slice => slice.len()));
        let is_valid = with_indices!(indptr, offsets => {
            offsets.first() == Some(&0)
                && offsets.is_sorted()
                && offsets[offsets.len() - 1].to_index() <= entry_count
        });
        require(is_valid, "indptr must increase from 0 to the number of stored values")?;
        Ok(Self { indptr, indices, data })
    }

    pub fn row_count(&self) -> usize {
        with_indices!(self.indptr, offsets => offsets.len() - 1)
    }

    fn get_entry_range(&self, row: usize) -> Range<usize> {
        with_indices!(self.indptr, offsets => offsets[row].to_index()..offsets[row + 1].to_index())
    }

    /// Scans all entries once.
    pub fn inspect(&self, column_count: usize, cancel: &CancelToken) -> Result<Inspection> {
        let inspect_row = |row| {
            cancel.check()?;
            let range = self.get_entry_range(row);
            let (is_canonical, has_valid_indices) = with_indices!(self.indices, slice => inspect_indices(&slice[range.clone()], column_count));
            let values = with_values!(self.data, slice => inspect_values(&slice[range]));
            Ok(Inspection { is_canonical, has_valid_indices, ..values })
        };
        (0..self.row_count())
            .into_par_iter()
            .map(inspect_row)
            .try_reduce(|| Inspection::EMPTY, |a, b| Ok(a.merge(b)))
    }
}

/// Returns whether `indices` strictly increase, and whether all are in `0..column_count`.
fn inspect_indices<I: Scalar + Ord>(indices: &[I], column_count: usize) -> (bool, bool) {
    let is_valid = |index: &I| index.to_index() < column_count;
    let successors = indices.iter().skip(1);
    if indices.iter().zip(successors).fold(true, |is_sorted, (a, b)| is_sorted & (a < b)) {
        (true, indices.first().is_none_or(is_valid) && indices.last().is_none_or(is_valid))
    } else {
        (false, indices.iter().all(is_valid))
    }
}

fn inspect_values<V: Scalar>(values: &[V]) -> Inspection {
    let (mut minima, mut maxima, mut has_nan) = ([0.0; 4], [0.0; 4], false);
    let mut update_lanes = |chunk: &[V]| {
        for (lane, value) in chunk.iter().map(|value| value.to_f64()).enumerate() {
            minima[lane] = if value < minima[lane] { value } else { minima[lane] };
            maxima[lane] = if value > maxima[lane] { value } else { maxima[lane] };
            has_nan |= value.is_nan();
        }
    };
    let (chunks, remainder) = values.as_chunks::<4>();
    chunks.iter().for_each(|chunk| update_lanes(chunk));
    update_lanes(remainder);
    let minimum = minima.into_iter().fold(0.0, f64::min);
    let maximum = maxima.into_iter().fold(0.0, f64::max);
    Inspection { minimum, maximum, has_nan, ..Inspection::EMPTY }
}

/// Scratch memory for [`SparseView::read_row`]. Keep one for each task.
#[derive(Debug, Default)]
pub struct RowBuffer {
    genes: Vec<u32>,
    values: Vec<f64>,
}

/// The retained samples and genes of a canonical [`Csr`]. A stored value x reads as
/// x / size factor, or as log2(1 + x / size factor).
#[derive(Debug, Clone, Copy)]
pub struct SparseView<'a> {
    csr: Csr<'a>,
    sample_indices: &'a [i64],
    gene_map: &'a [i32],
    gene_count: usize,
    size_factors: &'a [f64],
    is_logged: bool,
}

impl<'a> SparseView<'a> {
    /// `sample_indices` has the stored row of each retained sample, and `size_factors` its factor.
    /// `gene_map` has the retained index of each stored column, or -1.
    pub fn new(
        csr: Csr<'a>,
        sample_indices: &'a [i64],
        gene_map: &'a [i32],
        size_factors: &'a [f64],
        is_logged: bool,
    ) -> Result<Self> {
        let gene_count = gene_map.iter().filter(|&&gene| gene >= 0).count();
        require(
            sample_indices.iter().all(|row| row.to_index() < csr.row_count()),
            "sample_indices has an index outside the matrix",
        )?;
        require(
            gene_map.iter().all(|&gene| gene < 0 || gene.to_index() < gene_count),
            "gene_map must number the retained genes from 0",
        )?;
        require(
            size_factors.len() == sample_indices.len(),
            "size_factors must have the length of sample_indices",
        )?;
        Ok(Self { csr, sample_indices, gene_map, gene_count, size_factors, is_logged })
    }

    pub fn sample_count(&self) -> usize {
        self.sample_indices.len()
    }

    pub fn gene_count(&self) -> usize {
        self.gene_count
    }

    /// Returns the gene indices and the values of a sample's nonzero entries, in stored order.
    /// That order is ascending unless `gene_map` permutes the genes.
    pub fn read_row<'b>(&self, sample: usize, buffer: &'b mut RowBuffer) -> (&'b [u32], &'b [f64]) {
        let range = self.csr.get_entry_range(self.sample_indices[sample].to_index());
        if buffer.genes.len() < range.len() {
            buffer.genes.resize(range.len(), 0);
            buffer.values.resize(range.len(), 0.0);
        }
        let entry_count = with_indices!(self.csr.indices, indices => with_values!(self.csr.data, data => {
            select_entries(&indices[range.clone()], &data[range], self.gene_map, buffer)
        }));
        let (values, size_factor) = (&mut buffer.values[..entry_count], self.size_factors[sample]);
        if self.is_logged {
            apply_log(values, size_factor);
        } else if size_factor != 1.0 {
            values.iter_mut().for_each(|value| *value /= size_factor);
        }
        (&buffer.genes[..entry_count], values)
    }

    /// Folds the rows of each partition of the samples in parallel, and returns the states in
    /// order. The partitions depend only on the number of samples.
    pub fn fold_partitions<T: Send>(
        &self,
        create_state: impl Fn() -> T + Sync,
        add_row: impl Fn(&mut T, usize, &[u32], &[f64]) + Sync,
        cancel: &CancelToken,
    ) -> Result<Vec<T>> {
        let sample_count = self.sample_count();
        let size = sample_count.div_ceil(MAX_PARTITION_COUNT).max(MIN_PARTITION_SIZE);
        let fold_partition = |partition: usize| {
            let (mut state, mut buffer) = (create_state(), RowBuffer::default());
            for sample in partition * size..sample_count.min((partition + 1) * size) {
                cancel.check()?;
                let (genes, values) = self.read_row(sample, &mut buffer);
                add_row(&mut state, sample, genes, values);
            }
            Ok(state)
        };
        (0..sample_count.div_ceil(size).max(1)).into_par_iter().map(fold_partition).collect()
    }

    /// Calls `fill_row` in parallel with each sample's entries and its row of `output`.
    pub fn map_rows<T: Send>(
        &self,
        output: &mut [T],
        fill_row: impl Fn(&[u32], &[f64], &mut [T]) + Sync,
        cancel: &CancelToken,
    ) -> Result<()> {
        if output.is_empty() {
            return Ok(());
        }
        require(
            output.len().is_multiple_of(self.sample_count()),
            "output must have one row for each sample",
        )?;
        let rows = output.par_chunks_mut(output.len() / self.sample_count());
        rows.enumerate().try_for_each_init(RowBuffer::default, |buffer, (sample, row)| {
            let (genes, values) = self.read_row(sample, buffer);
            fill_row(genes, values, row);
            cancel.check()
        })
    }

    /// Returns `indptr`, `indices` and `data` of the view as a new CSR matrix.
    pub fn materialize(&self, cancel: &CancelToken) -> Result<(Vec<i64>, Vec<i32>, Vec<f64>)> {
        let (mut indptr, mut indices, mut data) = (vec![0], vec![], vec![]);
        let mut buffer = RowBuffer::default();
        for sample in 0..self.sample_count() {
            cancel.check()?;
            let (genes, values) = self.read_row(sample, &mut buffer);
            indices.extend(genes.iter().map(|&gene| gene as i32));
            data.extend_from_slice(values);
            indptr.push(data.len() as i64);
        }
        Ok((indptr, indices, data))
    }
}

/// Copies the nonzero entries of retained genes to `buffer`, and returns their number.
fn select_entries<I: Scalar, V: Scalar>(
    indices: &[I],
    data: &[V],
    gene_map: &[i32],
    buffer: &mut RowBuffer,
) -> usize {
    let (genes, values) = (&mut buffer.genes[..data.len()], &mut buffer.values[..data.len()]);
    let mut entry_count = 0;
    // Every entry is written, since a branch on the selection would be mispredicted.
    for (index, value) in indices.iter().zip(data) {
        let (gene, value) = (gene_map.get(index.to_index()).map_or(-1, |&g| g), value.to_f64());
        (genes[entry_count], values[entry_count]) = (gene as u32, value);
        entry_count += usize::from((gene >= 0) & (value != 0.0));
    }
    entry_count
}

fn apply_log(values: &mut [f64], size_factor: f64) {
    let compute_log = |value: f64| libm::log2(1.0 + value / size_factor);
    // Each slot is a value and its log. No value is 0, so 0 marks an empty slot.
    let mut table = [(0.0, 0.0); LOG_TABLE_SIZE];
    for value in values {
        // Adding 2^52 moves an integer into the low bits of the mantissa.
        let slot = &mut table[(*value + (1u64 << 52) as f64).to_bits() as usize % LOG_TABLE_SIZE];
        if slot.0 != *value {
            *slot = (*value, compute_log(*value));
        }
        *value = slot.1;
    }
}
