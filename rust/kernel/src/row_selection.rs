//! A selection of the rows of a matrix, which is read in place.

use crate::Rows;
use crate::error::{Result, require};
use crate::quantized_product::prefetch_row;
use crate::rows::MEDIAN_SAMPLE_SIZE;
use rayon::prelude::*;
use std::borrow::Cow;

/// The number of values in a parallel task.
const BLOCK_VALUE_COUNT: usize = 1 << 16;
/// The number of rows by which a prefetch precedes the read.
const PREFETCH_DISTANCE: usize = 6;

/// Rows of `source` in a given order. The values are not validated, since that takes a pass over
/// the memory: a reader must detect those that [`Rows::new`] rejects.
#[derive(Debug, Clone, Copy)]
pub struct RowSelection<'a> {
    source: Rows<'a>,
    /// The index in `source` of each row; `None` selects all rows in their order.
    indices: Option<&'a [i32]>,
}

impl<'a> From<Rows<'a>> for RowSelection<'a> {
    fn from(source: Rows<'a>) -> Self {
        Self { source, indices: None }
    }
}

impl<'a> RowSelection<'a> {
    pub fn new(values: &'a [f64], column_count: usize, indices: Option<&'a [i32]>) -> Result<Self> {
        let source = Rows::from_shape(values, column_count)?;
        let max_index = indices.unwrap_or_default().iter().map(|&i| i as u32).max().unwrap_or(0);
        require((max_index as usize) < source.row_count(), "a row index is out of range")?;
        Ok(Self { source, indices })
    }

    /// Like [`Self::new`], for an `order` that has an entry for each row.
    pub fn from_permutation(
        values: &'a [f64],
        column_count: usize,
        order: Option<&'a [i32]>,
    ) -> Result<Self> {
        let rows = Self::new(values, column_count, order)?;
        require(rows.is_exhaustive(), "the order must have one index for each row")?;
        Ok(rows)
    }

    /// Returns another selection from the same source. `indices` must be in range.
    pub(crate) fn with_indices(self, indices: &'a [i32]) -> Self {
        Self { indices: Some(indices), ..self }
    }

    pub(crate) fn source(&self) -> Rows<'a> {
        self.source
    }

    pub(crate) fn is_exhaustive(&self) -> bool {
        self.row_count() == self.source.row_count()
    }

    #[inline(always)]
    pub fn row_count(&self) -> usize {
        self.indices.map_or_else(|| self.source.row_count(), <[i32]>::len)
    }

    pub fn column_count(&self) -> usize {
        self.source.column_count()
    }

    #[inline(always)]
    pub(crate) fn get_source_index(&self, i: usize) -> usize {
        self.indices.map_or(i, |indices| indices[i] as usize)
    }

    /// Returns row `i`, and prefetches a later row for a sequential scan.
    #[inline(always)]
    pub(crate) fn read_row(&self, i: usize) -> &'a [f64] {
        if let Some(&next) = self.indices.and_then(|indices| indices.get(i + PREFETCH_DISTANCE)) {
            prefetch_row(self.source.row(next as usize));
        }
        self.source.row(self.get_source_index(i))
    }

    /// Returns the entries of `labels`, which has one for each row of the source, in this order.
    pub(crate) fn select_labels(&self, labels: Vec<i32>) -> Vec<i32> {
        let Some(indices) = self.indices else { return labels };
        indices.par_iter().with_min_len(BLOCK_VALUE_COUNT).map(|&i| labels[i as usize]).collect()
    }

    /// Returns [`Rows::estimate_medians`] of the selected rows, if they are complete.
    pub(crate) fn estimate_medians(&self) -> Vec<f64> {
        let Some(indices) = self.indices else { return self.source.estimate_medians() };
        let sample = indices.iter().step_by(indices.len().div_ceil(MEDIAN_SAMPLE_SIZE));
        let sample: Vec<&[f64]> = sample.map(|&i| self.source.row(i as usize)).collect();
        Rows::from_validated(&sample.concat(), self.column_count()).estimate_medians()
    }

    pub fn copy_to(&self, out: &mut [f64]) -> Result<()> {
        let column_count = self.column_count();
        require(
            out.len() == self.row_count() * column_count,
            "out must have a row for each index",
        )?;
        let block_rows = BLOCK_VALUE_COUNT.div_ceil(column_count);
        out.par_chunks_mut(block_rows * column_count).enumerate().for_each(|(block, out)| {
            for (i, out) in (block * block_rows..).zip(out.chunks_exact_mut(column_count)) {
                out.copy_from_slice(self.read_row(i));
            }
        });
        Ok(())
    }

    /// Returns the selected rows as a row-major matrix.
    pub fn to_values(&self) -> Result<Cow<'a, [f64]>> {
        if self.indices.is_none() {
            return Ok(Cow::Borrowed(self.source.values()));
        }
        let mut values = vec![0.0; self.row_count() * self.column_count()];
        self.copy_to(&mut values)?;
        Ok(Cow::Owned(values))
    }
}
